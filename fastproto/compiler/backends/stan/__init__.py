"""The back end for Stan."""
