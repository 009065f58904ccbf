"""Gradients for any batched function, without derivative code.

NUTS stays exact under any deterministic gradient, because it accepts by the density itself.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastproto.kernels.sampling import prior_slopes as forms
from fastproto.kernels.sampling.differences import slopes, spread
from fastproto.models.parameters import Parameter, Space
from fastproto.models.priors import LKJ, Beta, Dirichlet, Exponential, HalfNormal, Normal
from fastproto.models.supports import (
    Correlation,
    Ordered,
    Positive,
    Simplex,
    SumToZero,
    Support,
    Unit,
    helmert,
)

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
    """The log prior and its gradient at ``theta[1, d]``; in closed form for the usual priors."""
    found = [_closed_form(p) for p, _ in space.free]
    size = max(3, *(p.size for p, _ in space.free))
    blocks, settings = np.empty((len(found), 3), np.int64), np.zeros((len(found), size))
    for i, (known, (_, at)) in enumerate(zip(found, space.free, strict=True)):
        if known is None:
            return by_differences(space.log_prior, 1, space.dimension)
        blocks[i], settings[i, : len(known[1])] = (known[0], at.start, at.stop), known[1]
    terms = forms.Terms(blocks, settings, helmert(size), np.empty(size))
    value, gradient = np.empty(1), np.empty((1, space.dimension))
    origin = np.zeros((1, space.dimension))
    constant = space.log_prior(origin)[0] - forms.prior_slopes(terms, origin, gradient)

    def evaluate(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value[0] = constant + forms.prior_slopes(terms, theta, gradient)
        return value, gradient

    return evaluate


def _closed_form(p: Parameter) -> tuple[int, Sequence[float]] | None:
    """The form of a parameter's prior, and its settings. None for a user's own prior or support."""
    prior: Any = p.prior
    known: dict[tuple[type, type], Callable[[], tuple[int, Sequence[float]]]] = {
        (Support, Normal): lambda: (forms.NORMAL, (prior.mean, prior.sd)),
        (SumToZero, Normal): lambda: (forms.NORMAL, (0, prior.sd)),
        (Ordered, Normal): lambda: (forms.ORDERED, (prior.mean, prior.sd)),
        (Positive, HalfNormal): lambda: (forms.GAMMA, (0.5 / prior.sd**2, 2)),
        (Positive, Exponential): lambda: (forms.GAMMA, (prior.rate, 1)),
        (Unit, Beta): lambda: (forms.LOGISTIC, (prior.a, prior.b, 1)),
        (Correlation, LKJ): lambda: (forms.LOGISTIC, (prior.eta, prior.eta, 2)),
        (Simplex, Dirichlet): lambda: (forms.SIMPLEX, list(np.resize(prior.concentration, p.size))),
    }
    return known.get((type(p.support), type(prior)), lambda: None)()
