"""A user's table of cells, and the expressions that filter it and derive its columns."""
