"""Spreading rounds over workers, and storing and resuming them."""
