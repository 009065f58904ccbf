"""Gradients, mostly by forward differences, whose d + 1 points go through a function as a batch."""

import math

import numpy as np

from fastproto.kernels.jit import kernel

STEP = 2.0**-22  # about 2e-7, where rounding and curvature cost a log-likelihood about the same


@kernel
def spread(theta: np.ndarray, points: np.ndarray) -> None:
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


@kernel
def normal_slopes(
    theta: np.ndarray, settings: np.ndarray, value: np.ndarray, gradient: np.ndarray
) -> None:
    """The same, exactly, for the log density of normals with ``settings[d, 2]`` of mean and SD."""
    for j in range(len(theta)):
        value[j] = 0.0
        for k in range(len(settings)):
            z = (theta[j, k] - settings[k, 0]) / settings[k, 1]
            value[j] -= 0.5 * z * z + math.log(settings[k, 1] * math.sqrt(2 * math.pi))
            gradient[j, k] = -z / settings[k, 1]
