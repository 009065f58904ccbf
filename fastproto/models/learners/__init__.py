"""Models of choices, and the built-in ones, a file each."""
