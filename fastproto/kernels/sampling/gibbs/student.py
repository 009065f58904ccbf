"""Random numbers for the moves, and a step that leaves a standard Student-t invariant."""

import math

import numpy as np

from fastproto.kernels.jit import inlined
from fastproto.kernels.streams import child, normal_pair, uniform

DF = 6  # degrees of freedom of every Student-t in the moves


@inlined
def chi_square(key: np.uint64, df: int) -> float:
    """A draw. Two degrees of freedom are −2·log(uniform), and an odd one a normal squared."""
    total, product = 0.0, 1.0
    for i in range(df // 2):
        product *= uniform(key, i + 2)
        if product < 1e-200:
            total, product = total + math.log(product), 1.0
    odd = normal_pair(key, 0)[0] ** 2 if df % 2 else 0.0
    return odd - 2.0 * (total + math.log(product))


@inlined
def add_normals(key: np.uint64, x: np.ndarray, keep: float, scale: float) -> None:
    """Replace x by keep·x + scale·noise."""
    for i in range(0, len(x), 2):
        first, second = normal_pair(key, i // 2)
        x[i] = keep * x[i] + scale * first
        if i + 1 < len(x):
            x[i + 1] = keep * x[i + 1] + scale * second


@inlined
def squared_norm(x: np.ndarray) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * x[i]
    return total


@inlined
def crank_nicolson(key: np.uint64, z: np.ndarray, size: float) -> float:
    """Move z reversibly under a standard Student-t, and return the log ratio of the proposals.

    With a `size` of 1 or more the new point is an independent draw.
    """
    before = DF + squared_norm(z)
    if size >= 1.0:
        keep, variance = 0.0, DF / chi_square(child(key, 0), DF)
    else:
        keep = math.sqrt(1.0 - size * size)
        variance = size * size * before / chi_square(child(key, 0), DF + len(z))
    add_normals(child(key, 1), z, keep, math.sqrt(variance))
    return 0.5 * (DF + len(z)) * math.log((DF + squared_norm(z)) / before)
