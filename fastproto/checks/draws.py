"""Taking draws from a fit, for a check."""

import numpy as np

from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_count
from fastproto.inference.result import Fit
from fastproto.models.parameters import Values


def require_fit(fit: object, name: str = "fit") -> None:
    if not isinstance(fit, Fit):
        raise InputError(f"{name} must come from fit() or load(); got {type(fit).__name__}.")


def thinned(fit: Fit, draws: int, name: str = "draws") -> np.ndarray:
    """theta[J, n, d]: at most `draws` evenly spaced draws, the same ones for every subject."""
    held = fit.posterior.theta.shape[1]
    n = min(require_count(name, draws, least=20), held)
    return fit.posterior.theta[:, np.arange(n) * held // n]


def first_draw(fit: Fit) -> tuple[Trials, Values, int]:
    """The arguments of a small call to the model, by which to see what it offers."""
    values = fit.model.space(fit.trials.layout).constrain(fit.posterior.theta[:1, :1])
    return fit.trials.take([0]), values, 1
