"""Effects of a user's columns: between subjects, within them, and on an outcome."""
