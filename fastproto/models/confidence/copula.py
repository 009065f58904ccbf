"""A confidence model's trials and parameter values, as the copula's kernels and Stan take them.

The kernels know margins by role: a first ordered outcome, a second that is binary, and a time.
"""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import InputError
from fastproto.kernels.copula import likelihood as kernels
from fastproto.kernels.copula.likelihood import FIRST, SECOND, SLOPES, TIME, Outcomes
from fastproto.models.confidence.options import ConfidenceOptions
from fastproto.models.parameters import Parameter, Values
from fastproto.models.predictors import design

# A sampler scores the same trials thousands of times, so the last model's view of them is kept.
_KEPT: "WeakKeyDictionary[Trials, Copula]" = WeakKeyDictionary()


class Copula:
    """One model's view of some trials.

    Attributes:
        seen: the outcomes and predictors.
        places: the row at which each parameter begins, apart from a learner's.
    """

    def __init__(self, model: ConfidenceOptions, trials: Trials) -> None:
        self.model, self.seen = model, _read(model, trials)
        self.places = _places(model, self.seen)

    @staticmethod
    def of(model: ConfidenceOptions, trials: Trials) -> "Copula":
        copula = _KEPT.get(trials)
        if copula is None or copula.model is not model:
            copula = _KEPT[trials] = Copula(model, trials)
        return copula

    def rows(self, values: Values, n: int) -> np.ndarray:
        """[J, R, n] the values in the kernels' order."""
        seen = self.seen
        rows = np.zeros((len(seen.offsets) - 1, SLOPES + seen.design.shape[1] + seen.levels, n))
        rows[:, kernels.SIGMA] = 1
        for name, at in self.places.items():
            value = -values[name] if name == "binary_intercept" else values[name]
            value = value[:, None] if value.ndim == 2 else value.swapaxes(1, 2)
            rows[:, at : at + value.shape[1]] = value
        return rows

    def stan_data(self, parameters: Sequence[Parameter]) -> dict[str, Any]:
        """The ratings and predictors of stan/confidence.stan, and where it finds each parameter."""
        seen, places = self.seen, self.places
        starts = np.cumsum([1, *(p.size for p in parameters)]).tolist()
        at = {places[p.name]: starts[i] for i, p in enumerate(parameters) if p.name in places}
        ratings, total = seen.columns[TIME:].tolist()
        return {
            "L": seen.levels,
            "rating": seen.codes[:, FIRST] + 1,
            "timed": (~np.isnan(seen.time)).astype(int),
            "logit_link": int(seen.logit),
            "n_slopes": total,
            "n_rating_slopes": ratings,
            **({"design": seen.design} if total else {}),
            "n_learner_values": min(at.values()) - 1,
            "cutpoints_at": at.get(SLOPES + total, 0),
            "rating_p_slope_at": at.get(kernels.FIRST_ON_P, 0),
            "rating_slopes_at": at[SLOPES] if ratings else 0,
            "mu_at": at.get(kernels.MU, 0),
            "sigma_at": at.get(kernels.SIGMA, 0),
            "time_p_slope_at": at.get(kernels.TIME_ON_P, 0),
            "time_slopes_at": at[SLOPES + ratings] if total > ratings else 0,
            "rho_at": at.get(kernels.RHO, 0),
        }


def _read(model: ConfidenceOptions, trials: Trials) -> Outcomes:
    count, layout = len(trials), trials.layout
    codes, time = np.full((count, 2), ABSENT), np.full(count, np.nan)
    designs = [np.empty((count, 0))] * 3
    for role, margin in model.roles.items():
        outcome = model.outcome(trials, margin)
        if role == TIME:
            time, present = outcome, ~np.isnan(outcome)
        else:
            codes[:, role], present = outcome, outcome != ABSENT
        designs[role] = design(model.terms[margin], trials, present)
    logged = model.rt_margin == "lognormal"
    if logged and (time <= 0).any():
        raise InputError("Lognormal times must be positive. Use rt_margin='normal' for these.")
    levels = len(layout.levels) if "confidence" in model.roles.values() else 2
    if codes[:, FIRST].max(initial=0) >= levels or codes.min(initial=0) < ABSENT:
        raise InputError(f"Ratings must be codes from 0 to {levels - 1}, or {ABSENT} if absent.")
    columns, repeats = np.cumsum([0, *(x.shape[1] for x in designs)]), np.ones(count, np.int64)
    if model.learner is None and not columns[TIME]:
        # Without a time or a predictor, a subject's trials with the same levels have one term.
        alike = np.flatnonzero(np.isnan(time))
        first, second = codes[alike].T - ABSENT
        cells = (trials.owner[alike] * (levels + 1) + first) * 3 + second
        _, earliest, counts = np.unique(cells, return_index=True, return_counts=True)
        repeats[alike] = 0
        repeats[alike[earliest]] = counts
    return Outcomes(
        offsets=trials.offsets,
        codes=codes,
        time=np.log(time) if logged else time,
        log_slope=-np.log(time) if logged else np.zeros(count),
        design=np.ascontiguousarray(np.hstack(designs)),
        columns=columns,
        repeats=repeats,
        levels=levels,
        logit=model.link == "logit",
        guess=1 / max(len(layout.categories), 1),
    )


def _places(model: ConfidenceOptions, seen: Outcomes) -> dict[str, int]:
    slopes, places = (SLOPES + seen.columns).tolist(), dict[str, int]()
    for role, margin in model.roles.items():
        if role == TIME:
            places |= {"mu": kernels.MU, "sigma": kernels.SIGMA}
        else:
            name = "cutpoint" if margin == "confidence" else "binary_intercept"
            places[name] = slopes[-1] + (seen.levels - 1) * (role == SECOND)
        if model.learner is not None:
            places[f"{margin}_p_slope"] = kernels.TIME_ON_P if role == TIME else kernels.FIRST_ON_P
        at = slopes[role]
        for p in model.slopes[margin]:
            places[p.name], at = at, at + p.size
    if len(model.roles) > 1:
        places["rho"] = kernels.RHO if TIME in model.roles else kernels.PARTIAL
    if len(model.roles) == 3:
        places |= {"rho_binary_rt": kernels.RHO_SECOND, "rho_partial": kernels.PARTIAL}
    return places
