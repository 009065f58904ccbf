"""Moving a batch of parameter values into lanes."""

import numpy as np

from fastproto.kernels.jit import step
from fastproto.kernels.lanes import Rows, load


@step
def gather(rows: Rows, values: np.ndarray, first: int) -> None:
    """Put ``values[P, first + k]`` into lane k of P rows. Spare lanes repeat the last value."""
    for p in range(len(values)):
        rows[p] = load(rows, values[p], first)
