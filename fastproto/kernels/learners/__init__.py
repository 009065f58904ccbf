"""The loops that score and simulate learners."""
