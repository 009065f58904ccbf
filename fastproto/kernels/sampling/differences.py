"""Gradients by forward differences, whose d + 1 points go through a function as a batch."""

import numpy as np

from fastproto.kernels.jit import kernel

STEP = 2.0**-22  # about 2e-7, where rounding and curvature cost a log-likelihood about the same


@kernel
def fill_points(theta: np.ndarray, points: np.ndarray) -> None:
    """Fill ``points[J, d + 1, d]``: ``theta[J, d]``, then a step along each coordinate."""
    sets, d = theta.shape
    for j in range(sets):
        for i in range(d + 1):
            for k in range(d):
                points[j, i, k] = theta[j, k] + STEP * (i == k + 1)


@kernel
def slopes(values: np.ndarray, value: np.ndarray, gradient: np.ndarray) -> None:
    """Fill ``value[J]`` and ``gradient[J, d]`` from ``values[J, d + 1]`` at those points."""
    sets, d = gradient.shape
    for j in range(sets):
        value[j] = values[j, 0]
        for k in range(d):
            gradient[j, k] = (values[j, k + 1] - values[j, 0]) / STEP
