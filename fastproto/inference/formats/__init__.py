"""A fit as a file, and as a tree for ArviZ. ``docs/formats.md`` describes both."""
