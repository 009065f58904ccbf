"""Restricting any model's likelihood to the trials that `score_where` selected.

The model still runs over every trial, so its state is that of the whole history. Only the terms of
the other trials are dropped. `Model` applies `restrict` to every subclass, so a model needs to know
nothing of the selection.
"""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

import numpy as np

from fastproto.data.trials import Trials
from fastproto.models.binding import skips_unscored, summed_terms
from fastproto.models.gradients import Gradient, by_differences
from fastproto.models.parameters import Values

if TYPE_CHECKING:
    from fastproto.models.model import Model

__all__ = ["restrict", "skips_unscored"]

type Method = Callable[..., Any]


def _rows(method: Method, model: "Model", trials: Trials) -> np.ndarray:
    return np.logical_and(method(model, trials), trials.selected)


def _terms(method: Method, model: "Model", trials: Trials, values: Values, n: int) -> Any:
    """The method sees no selection, since it may update its state by an inner model's terms."""
    terms = method(model, trials.unrestricted, values, n)
    return None if terms is None else np.where(trials.selected, terms, 0.0)


def _total(_: Method, model: "Model", trials: Trials, values: Values, n: int) -> np.ndarray:
    return summed_terms(partial(model.score_trials, trials), trials, values, n)


def _gradient(_: Method, model: "Model", trials: Trials) -> Gradient:
    dimension = model.space(trials.layout).dimension
    return by_differences(partial(model.likelihood, trials), trials.n_subjects, dimension)


# What takes the place of each method when only some trials are scored.
_RESTRICTED: dict[str, Method] = {
    "scored": _rows,
    "score_trials": _terms,
    "over_guessing": _terms,
    "score": _total,
    "gradient": _gradient,
}


def restrict(kind: type) -> None:
    """Make the likelihood methods of a model class leave out the trials that are not scored."""
    for name, replacement in _RESTRICTED.items():
        method = inspect.getattr_static(kind, name, None)
        if inspect.isfunction(method) and not hasattr(method, "skips_unscored"):
            setattr(kind, name, _restricted(method, replacement))


def _restricted(method: Method, replacement: Method) -> Method:
    @wraps(method)
    def restricted(model: "Model", trials: Trials, *args: Any, **named: Any) -> Any:
        if trials.scored is None:
            return method(model, trials, *args, **named)
        return replacement(method, model, trials, *args, **named)

    return skips_unscored(restricted)
