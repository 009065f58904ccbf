"""Converting trials and parameter values to the arrays that the copula's kernels take."""

import numpy as np

from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import InputError
from fastproto.kernels.copula import likelihood as kernels
from fastproto.kernels.copula.likelihood import FIRST, SLOPES, TIME, LearnerTerms, Outcomes
from fastproto.models.confidence.copula import Copula
from fastproto.models.confidence.drivers import forecast
from fastproto.models.effects.coding import accuracy
from fastproto.models.learners.learner import Learner
from fastproto.models.parameters import Values
from fastproto.models.prepared import prepared
from fastproto.models.supports import Differences


def timed_out(copula: Copula, trials: Trials) -> np.ndarray:
    """[N] which trials are censored, so that only their missing the deadline is scored."""
    if trials.timed_out is None or trials.layout.deadline is None or TIME not in copula.roles:
        return np.zeros(len(trials), bool)
    return trials.timed_out & trials.selected


def outcome(copula: Copula, trials: Trials, margin: str) -> np.ndarray:
    """[N] a margin's codes or times, with `ABSENT` or NaN where missing or not scored.

    Without ``copula.binary``, the binary outcome is accuracy.
    """
    if margin != "binary":
        found = trials.column(margin)
    elif copula.binary == "choice":
        found = trials.column("response")
        if (count := len(trials.layout.categories)) != 2:
            raise InputError(
                f"binary='choice' needs two categories; got {count}. Use binary='accuracy'."
            )
    else:
        found = accuracy(trials)
    dropped = timed_out(copula, trials) | ~trials.selected
    if copula.joint:
        dropped = dropped | (trials.column("response") == ABSENT)
    return np.where(dropped, np.nan if margin == "rt" else ABSENT, found)


def outcomes_of(copula: Copula, trials: Trials) -> Outcomes:
    """The encoded outcomes, with one cell for each subject. Trials in a cell share parameters."""
    return prepared(trials, _encode_outcomes, copula)


def in_cells(outcomes: Outcomes, cell: np.ndarray, cells: int) -> Outcomes:
    """The same outcomes, with each trial in the cell ``cell[N]`` of `cells`."""
    return outcomes._replace(
        order=cell.argsort(kind="stable"),
        offsets=np.append(0, np.bincount(cell, minlength=cells).cumsum()),
        repeats=np.ones(len(cell), np.int64),
    )


def parameter_rows(copula: Copula, outcomes: Outcomes, values: Values, n: int) -> np.ndarray:
    """[C, R, n] the cells' ``values[C, n]`` in the kernels' order."""
    rows = np.zeros(
        (len(outcomes.offsets) - 1, SLOPES + outcomes.design.shape[1] + outcomes.levels, n)
    )
    rows[:, kernels.SIGMA] = 1
    wide = (p for x in copula.slopes.values() for p in x if isinstance(p.support, Differences))
    values = values | {p.name: p.support.unconstrain(values[p.name]) for p in wide}  # coefficients
    for name, at in copula.places(outcomes.levels).items():
        value = -values[name] if name == "binary_intercept" else values[name]
        value = value[:, None] if value.ndim == 2 else value.swapaxes(1, 2)
        rows[:, at : at + value.shape[1]] = value
    return rows


def learner_terms(
    copula: Copula, learner: Learner | None, trials: Trials, values: Values, n: int
) -> LearnerTerms:
    """The terms that a learner contributes under ``values[J, n]``. They are empty without one."""
    log_p, late = np.empty((0, n)), np.flatnonzero(timed_out(copula, trials))
    if learner is not None and (len(late) or copula.driven_by):
        found = forecast(copula.driven_by, learner, trials, values, n)
        scored = learner.bind(trials).scored
        return found.terms(copula.driven_by, trials.column("response"), scored, late)
    if learner is not None:
        log_p = learner.bind(trials).score_trials(values, n).T
    return LearnerTerms(np.require(log_p, float, ["C", "W"]), np.empty((0, 0, n)))


def _require_known_when_late(copula: Copula, trials: Trials, late: np.ndarray) -> None:
    for p in copula.predictors["rt"] if late.any() else ():
        if np.isnan(p.coded(trials, np.zeros_like(late))[late]).any():
            raise InputError(
                f"The predictor {p.column!r} of the time is unknown on trials that timed out, and "
                "dropping those would make people seem faster. Fill it in, or give it to the "
                f"other margins alone, as in predictors={{'confidence': {p.given!r}}}."
            )


def _encode_outcomes(trials: Trials, copula: Copula) -> Outcomes:
    count, layout, late = len(trials), trials.layout, timed_out(copula, trials)
    codes, time = np.full((count, 2), ABSENT), np.full(count, np.nan)
    designs = [np.empty((count, 0))] * 3
    for role, margin in copula.roles.items():
        found = outcome(copula, trials, margin)
        if role == TIME:
            _require_known_when_late(copula, trials, late)
            time = np.where(late, (layout.deadline or np.nan) / layout.rt_scale, found)
            present = ~np.isnan(time)
        else:
            codes[:, role], present = found, found != ABSENT
        designs[role] = copula.predictors[margin].design(trials, present)
    if copula.logged and (time <= 0).any():
        raise InputError("Lognormal times must be positive. Use rt_margin='normal' for these.")
    levels = len(layout.levels) if "confidence" in copula.predictors else 2
    if codes[:, FIRST].max(initial=0) >= levels or codes.min(initial=0) < ABSENT:
        raise InputError(f"Ratings must be codes from 0 to {levels - 1}, or {ABSENT} if absent.")
    columns, repeats = np.cumsum([0, *(x.shape[1] for x in designs)]), np.ones(count, np.int64)
    if not copula.joint and not columns[TIME]:
        # Without a time or a predictor, a subject's trials with the same levels share one term.
        untimed = np.flatnonzero(np.isnan(time))
        first, second = codes[untimed].T - ABSENT
        kinds = (trials.owner[untimed] * (levels + 1) + first) * 3 + second
        _, earliest, counts = np.unique(kinds, return_index=True, return_counts=True)
        repeats[untimed] = 0
        repeats[untimed[earliest]] = counts
    return Outcomes(
        order=np.arange(count),
        offsets=trials.offsets,
        codes=codes,
        time=time,
        y=np.log(time) if copula.logged else time,
        late=np.where(late, late.cumsum() - 1, ABSENT),
        design=np.ascontiguousarray(np.hstack(designs)),
        columns=columns,
        repeats=repeats,
        levels=levels,
        logit=copula.link == "logit",
        logged=copula.logged,
        shifted=copula.shifted,
        contaminated=copula.contaminants,
        censored=layout.deadline is not None,
        chance=1 / max(len(layout.categories), 1),
    )
