"""Slice sampling of a mixture's weights, when each subject's likelihood by component is known.

Along any line in the simplex, each subject's mixture likelihood is linear. So a step costs one
multiply-add for each subject, however many components there are.
"""

import numpy as np

from fastproto.kernels.jit import inlined, kernel
from fastproto.kernels.lanes import Rows, Width, after, rows_of, splat, store
from fastproto.kernels.streams import uniform

_WINDOW = 8.0  # the width of a slice's first interval, in lengths of the direction


@inlined
def _likelihood(current: Rows, slope: Rows, rows: int, step: float, scratch: np.ndarray) -> float:
    """The product over subjects of ``current + step * slope``."""
    product = splat(current, 1.0)
    for i in range(rows):
        product = product * (current[i] + step * slope[i])
    store(product, scratch, 0)
    total = 1.0
    for factor in scratch:
        total *= factor
    return total


@kernel
def sample_weights(
    weights: np.ndarray,
    directions: np.ndarray,
    memory: np.ndarray,
    rows: int,
    width: Width,
    scratch: np.ndarray,
    key: np.uint64,
    draws: np.ndarray,
) -> None:
    """Fill ``draws[S, M]`` with sweeps along ``directions[D, M]``, moving ``weights[M]``.

    The prior is uniform. The interval shrinks as in Neal (2003).

    Args:
        memory: D + 1 runs of `rows` rows, with a subject in each lane. The first has each one's
            mixture likelihood, scaled to 1 at the start, and the others its slope in a direction.
        scratch: room for one row.
    """
    current, likelihood, used = rows_of(memory, width), 1.0, 0
    for s in range(len(draws)):
        for d in range(len(directions)):
            direction, slope = directions[d], after(current, (d + 1) * rows)
            level = likelihood * uniform(key, used)
            low = -_WINDOW * uniform(key, used + 1)
            high, used = low + _WINDOW, used + 2
            for k in range(len(weights)):  # stay inside the simplex
                if direction[k] > 0:
                    low = max(low, -weights[k] / direction[k])
                elif direction[k] < 0:
                    high = min(high, -weights[k] / direction[k])
            while True:
                step, used = low + (high - low) * uniform(key, used), used + 1
                likelihood = _likelihood(current, slope, rows, step, scratch)
                if level <= likelihood < np.inf:
                    break
                low, high = (step, high) if step < 0 else (low, step)
            for i in range(rows):
                current[i] = current[i] + step * slope[i]
            for k in range(len(weights)):
                weights[k] += step * direction[k]
        for k in range(len(weights)):
            draws[s, k] = weights[k]
