"""From Python source to the IR. The semantics of Python and NumPy are made explicit here."""
