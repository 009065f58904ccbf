"""Moving a batch of parameter values into lanes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastproto.kernels.jit import inlined
from fastproto.kernels.lanes import Rows, load


def pack(rows: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    """[..., P, n] for `gather`, from P numbers or arrays that broadcast to the shape [..., n]."""
    packed = np.empty((*shape[:-1], len(rows), shape[-1]))
    for p, row in enumerate(rows):
        packed[..., p, :] = row
    return packed


@inlined
def gather(rows: Rows, values: np.ndarray, first: int) -> None:
    """Put ``values[P, first + k]`` into lane k of P rows. Spare lanes repeat the last value."""
    for p in range(len(values)):
        rows[p] = load(rows, values[p], first)
