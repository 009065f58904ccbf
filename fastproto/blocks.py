"""Splitting a large job into blocks that fit in cache or in memory, and thinning draws.

A cell is one number. No result depends on the block boundaries.
"""

import numpy as np

CACHE_CELLS = 2**17  # fits in one core's cache
BLOCK_CELLS = 2**21  # small enough for each thread to allocate several arrays of this size
THREAD_CELLS = 4 * BLOCK_CELLS  # the memory budget of one thread, over all its arrays


def block_size(cells_each: float, most_cells: int, *, multiple: int = 1) -> int:
    """How many items fit in `most_cells`: a multiple of `multiple`, and at least that many."""
    return max(int(most_cells // max(cells_each, 1)) // multiple, 1) * multiple


def blocks(total: int, cells_each: float, most_cells: int, *, multiple: int = 1) -> list[slice]:
    """Cut ``range(total)`` into consecutive slices of `block_size` items."""
    return slices(total, block_size(cells_each, most_cells, multiple=multiple))


def slices(total: int, size: int) -> list[slice]:
    """Cut ``range(total)`` into consecutive slices of at most `size`."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def evenly_spaced(total: int, count: int) -> np.ndarray:
    """`count` evenly spaced indices into ``range(total)``. They repeat if `count` is the larger."""
    return np.arange(count) * total // count
