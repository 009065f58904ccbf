"""The inner loops of importance weights: leaving logarithms, and fitting their tail."""

import math

import numpy as np

from fastproto.kernels.jit import kernel
from fastproto.kernels.lanes import WIDE, Width, aligned, rows_of
from fastproto.kernels.lanes.elementary import exp


def scaled_exp(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``exp(x − largest)``, never below about 1e-304, and each row's largest, for ``x[..., S]``."""
    count = -(-x.size // len(WIDE))
    lanes, largest = aligned(count, WIDE), x.max(axis=-1)
    lanes[x.size :] = 0
    out = np.subtract(x, largest[..., None], out=lanes[: x.size].reshape(x.shape))
    _exp_in_place(lanes, count, WIDE)
    return out, largest


@kernel
def _exp_in_place(lanes: np.ndarray, count: int, width: Width) -> None:
    rows = rows_of(lanes, width)
    for i in range(count):
        rows[i] = exp(rows[i])


def mean_logs(rates: np.ndarray, x: np.ndarray) -> np.ndarray:
    """[J, G] the mean log(1 − rate·x) over ``x[J, M]`` in [0, 1], for ``rates[J, G]`` below 1."""
    out = np.zeros(rates.shape)
    _mean_logs(np.ascontiguousarray(rates), np.ascontiguousarray(x), np.empty(rates.shape[1]), out)
    return out


@kernel
def _mean_logs(rates: np.ndarray, x: np.ndarray, product: np.ndarray, out: np.ndarray) -> None:
    count = x.shape[1]
    for j in range(len(x)):
        # One logarithm serves as many terms as can be multiplied without leaving the range.
        most = 2.0
        for g in range(len(product)):
            most = max(most, 1 - rates[j, g], 1 / (1 - rates[j, g]))
        run = max(int(700 / math.log(most)), 1)
        for start in range(0, count, run):
            for g in range(len(product)):
                product[g] = 1.0
            for i in range(start, min(start + run, count)):
                term = x[j, i]
                for g in range(len(product)):
                    product[g] *= 1 - rates[j, g] * term
            for g in range(len(product)):
                out[j, g] += math.log(product[g]) / count
