"""Finite-difference gradients of any batched function.

NUTS remains exact with any deterministic gradient, because acceptance uses the density itself.
"""

from collections.abc import Callable

import numpy as np

from fastproto.kernels.sampling.differences import fill_points, slopes
from fastproto.models.parameters import Space

# From contiguous theta[J, d] to the value [J] and the gradient [J, d]. It may reuse its arrays on
# the next call, so each thread needs its own.
type Gradient = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def by_differences(function: Callable[[np.ndarray], np.ndarray], sets: int, d: int) -> Gradient:
    """Forward differences of a function from ``theta[sets, d + 1, d]`` to ``[sets, d + 1]``."""
    points, value, gradient = np.empty((sets, d + 1, d)), np.empty(sets), np.empty((sets, d))

    def evaluate(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fill_points(theta, points)
        slopes(function(points), value, gradient)
        return value, gradient

    return evaluate


def prior_gradient(space: Space) -> Gradient:
    """The log prior and its gradient at ``theta[1, d]``."""
    return by_differences(space.log_prior, 1, space.dimension)
