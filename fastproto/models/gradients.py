"""Gradients for any batched function, without derivative code.

NUTS stays exact under any deterministic gradient, because it accepts by the density itself.
"""

from collections.abc import Callable

import numpy as np

from fastproto.kernels.differences import normal_slopes, slopes, spread
from fastproto.models.parameters import Space
from fastproto.models.priors import Normal
from fastproto.models.supports import REAL

# From contiguous theta[J, d] to the value [J] and the gradient [J, d]. It may reuse its arrays on
# the next call, so each thread needs its own.
type Gradient = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def by_differences(function: Callable[[np.ndarray], np.ndarray], sets: int, d: int) -> Gradient:
    """The gradient of a function from ``theta[sets, d + 1, d]`` to ``[sets, d + 1]``."""
    points, value, gradient = np.empty((sets, d + 1, d)), np.empty(sets), np.empty((sets, d))

    def evaluate(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spread(theta, points)
        slopes(function(points), value, gradient)
        return value, gradient

    return evaluate


def prior_gradient(space: Space) -> Gradient:
    """The log prior and its gradient at ``theta[1, d]``; in closed form if it is plainly normal."""
    normals = [
        (p.prior.mean, p.prior.sd)
        for p, _ in space.free
        for _ in range(p.dimension)
        if p.support is REAL and type(p.prior) is Normal
    ]
    if len(normals) < space.dimension:
        return by_differences(space.log_prior, 1, space.dimension)
    settings, value, gradient = np.array(normals), np.empty(1), np.empty((1, space.dimension))

    def evaluate(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        normal_slopes(theta, settings, value, gradient)
        return value, gradient

    return evaluate
