"""Gradients for any batched function, without derivative code.

NUTS stays exact under any deterministic gradient, because it accepts by the density itself.
"""

from collections.abc import Callable

import numpy as np

from fastproto.kernels.differences import slopes, spread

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
