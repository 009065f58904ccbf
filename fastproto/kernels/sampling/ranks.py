"""Rank normalisation, as R-hat and the bulk ESS use it."""

import numpy as np
from scipy import special

from fastproto.kernels.jit import kernel


def normal_scores(x: np.ndarray) -> np.ndarray:
    """The normal quantile of each rank along the last axis of ``x[P, n]``. Ties are averaged."""
    n, out = x.shape[1], np.empty(x.shape)
    by_half_rank = special.ndtri((np.arange(2, 2 * n + 1) / 2 - 3 / 8) / (n + 1 / 4))
    _look_up(np.ascontiguousarray(x), np.argsort(x), by_half_rank, out)
    return out


@kernel
def _look_up(x: np.ndarray, order: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    n = x.shape[1]
    for p in range(len(x)):
        first = 0
        for last in range(n):
            if last + 1 == n or x[p, order[p, last + 1]] != x[p, order[p, first]]:
                for i in range(first, last + 1):
                    out[p, order[p, i]] = table[first + last]
                first = last + 1
