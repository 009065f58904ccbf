"""Moving a batch between plain arrays and lanes."""

import numpy as np

from fastproto.kernels.jit import step
from fastproto.kernels.lanes import Rows, lane_count


@step
def gather(rows: Rows, values: np.ndarray, first: int) -> None:
    """Put ``values[P, first + k]`` into lane k of P rows. Spare lanes repeat the last value."""
    count, n = values.shape
    for p in range(count):
        if first + lane_count(rows) <= n:
            for k in range(lane_count(rows)):
                rows[p, k] = values[p, np.uint64(first + k)]
        else:
            for k in range(lane_count(rows)):
                rows[p, k] = values[p, min(first + k, n - 1)]


@step
def scatter(rows: Rows, row: int, out: np.ndarray, first: int) -> None:
    """Put lane k of one row into ``out[first + k]``, as far as `out` reaches."""
    for k in range(min(lane_count(rows), len(out) - first)):
        out[np.uint64(first + k)] = rows[row, k]
