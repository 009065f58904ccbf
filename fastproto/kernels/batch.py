"""Moving a batch between plain arrays and lanes."""

import numpy as np

from fastproto.kernels.jit import step
from fastproto.kernels.lanes import Rows, load, store


@step
def gather(rows: Rows, values: np.ndarray, first: int) -> None:
    """Put ``values[P, first + k]`` into lane k of P rows. Spare lanes repeat the last value."""
    for p in range(len(values)):
        rows[p] = load(rows, values[p], first)


@step
def scatter(rows: Rows, row: int, out: np.ndarray, first: int) -> None:
    """Put lane k of one row into ``out[first + k]``, as far as `out` reaches."""
    store(rows[row], out, first)
