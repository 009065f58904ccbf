"""Prior and posterior predictive checks of the statistics that a model names."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.checks.draws import require_fit, thinned
from fastproto.checks.wording import beyond_chance, caveat, count, name_subjects
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_count
from fastproto.inference.result import Fit
from fastproto.kernels.lanes import WIDE
from fastproto.kernels.streams import Streams, resolve_seed
from fastproto.models.model import Model, Statistic
from fastproto.models.simulation import simulate, task_for
from fastproto.parallel import slices, thread_map, worker_count

QUANTILES = {"q5": 0.05, "q25": 0.25, "q50": 0.5, "q75": 0.75, "q95": 0.95}
LEVEL = 0.01  # a statistic is flagged if a smaller share of simulations strays as far as the data
_REPLAY_ROWS = 2**15  # trials simulated at once, few enough to stay in cache
_MOST_REPLAY_ROWS = 2**19  # or up to this many, to fill the lanes
_HELD_CELLS = 2**21  # simulated values that a thread may finish before they are summed


class Bands(NamedTuple):
    """A statistic's simulated spread at its G points, beside what was observed.

    Attributes:
        quantiles: [5, G] the 5%, 25%, 50%, 75% and 95% quantiles. NaN where there are no trials.
        observed: [G], or None when a task was simulated.
        p_value: the share of simulations as far from the simulated mean as the observed values,
            by squared standardised distance over all points. NaN without observed values.
    """

    quantiles: np.ndarray
    observed: np.ndarray | None
    p_value: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Curve:
    """One statistic of a predictive check.

    Attributes:
        x: [G] numbers for a curve, or text for separate points.
        group: the bands of the mean over subjects or, for a simulated task, of single agents.
        subjects: the bands of each subject. Empty for a simulated task.
    """

    name: str
    x_label: str
    y_label: str
    x: Any
    group: Bands
    subjects: list[Bands]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Predictive:
    """A predictive check.

    Attributes:
        kind: ``"prior"`` or ``"posterior"``.
        curves: each statistic by name, such as ``"cumulative accuracy"``.
        subjects: the labels that go with each curve's `subjects`.
        n: the number of simulations.
    """

    kind: str
    curves: dict[str, Curve]
    subjects: np.ndarray
    n: int
    seed: int
    converged: bool = True

    @property
    def p_values(self) -> np.ndarray:
        """[statistics, subjects] each subject's `Bands.p_value`."""
        return np.array([[bands.p_value for bands in c.subjects] for c in self.curves.values()])

    @property
    def consistent(self) -> bool:
        """Whether the group is never missed, and no more subjects are than chance explains."""
        return not (self._missed_statistics or self._misses_too_many)

    @property
    def _missed_statistics(self) -> list[str]:
        return [name for name, curve in self.curves.items() if curve.group.p_value < LEVEL]

    @property
    def _missed_subjects(self) -> np.ndarray:
        return self.subjects[(self.p_values < LEVEL).any(axis=0)]

    @property
    def _misses_too_many(self) -> bool:
        chance = LEVEL * len(self.curves)
        return beyond_chance(len(self._missed_subjects), len(self.subjects), chance)

    def summary(self) -> pd.DataFrame:
        """The group's bands: statistic, x, observed, q5, q25, q50, q75 and q95."""
        tables = [pd.DataFrame(_columns(curve, curve.group)) for curve in self.curves.values()]
        return pd.concat(tables, ignore_index=True)

    def by_subject(self) -> pd.DataFrame:
        """`summary` for each subject, at the points where the subject has trials."""
        if not len(self.subjects):
            raise InputError("A simulated task has no subjects. Pass trials in place of the task.")
        parts = [
            {"subject": np.full(len(curve.x), subject)} | _columns(curve, curve.subjects[j])
            for j, subject in enumerate(self.subjects)
            for curve in self.curves.values()
        ]
        table = pd.DataFrame({key: np.concatenate([p[key] for p in parts]) for key in parts[0]})
        return table.dropna(subset="q50", ignore_index=True)

    def verdict(self) -> str:
        if not len(self.subjects):
            curve = next(iter(self.curves.values()))
            low, _, middle, _, high = curve.group.quantiles[:, -1]
            return (
                f"Among {count(self.n, 'agent')} drawn from the prior, the {curve.y_label} at "
                f"{curve.x_label} {curve.x[-1]} has median {middle:.2f}, and 90% lie between "
                f"{low:.2f} and {high:.2f}."
            )
        several, found = len(self.subjects) > 1, []
        whose = "the group's" if several else "the observed"
        if missed := self._missed_statistics:
            found.append(
                f"The {self.kind} predictions miss {whose} {', '.join(missed)}: fewer than "
                f"{LEVEL:.0%} of simulations stray as far."
            )
        else:
            names = ", ".join(self.curves)
            found.append(f"The {self.kind} predictions are consistent with {whose} {names}.")
        if several and len(odd := self._missed_subjects):
            judged = "more than chance explains" if self._misses_too_many else "within chance"
            found.append(
                f"They miss some statistic of {name_subjects(odd)}. That is {len(odd):,} of "
                f"{len(self.subjects):,}, which is {judged} (up to "
                f"{LEVEL * len(self.curves):.0%} on average)."
            )
        return " ".join(found + caveat(self.converged))

    def __repr__(self) -> str:
        return self.verdict()


def prior_predictive(
    model: Model,
    task: Task | Trials | None = None,
    *,
    n: int = 500,
    seed: int | None = None,
    workers: int | None = None,
) -> Predictive:
    """What the model expects before it has seen any outcome.

    Args:
        task: a task, for n agents to do; by default the model's own. Or trials, to be replayed n
            times with the feedback shown and set beside what was observed. All subjects then
            share each draw from the prior, so the group's bands do not shrink with its size.
    """
    n, seed = require_count("n", n, least=20, most=limits.DRAWS), resolve_seed(seed)
    if isinstance(task, Trials):
        task_for(model, None)
        model = model.settle(task)
        theta = model.space(task.layout).draw(Streams.from_seed(seed, 1).fork("prior"), n)
        theta = np.broadcast_to(theta, (task.n_subjects, *theta.shape[1:]))
        curves = _replay(model, task, theta, seed, workers)
        return Predictive(kind="prior", curves=curves, subjects=task.subjects, n=n, seed=seed)
    agents = simulate(model, task, n=n, seed=seed)
    curves = {s.name: _curve(s, _bands(s.values, None), []) for s in _statistics(model, agents)}
    return Predictive(kind="prior", curves=curves, subjects=agents.subjects[:0], n=n, seed=seed)


def posterior_predictive(
    fit: Fit, *, n: int = 500, seed: int | None = None, workers: int | None = None
) -> Predictive:
    """Replay each subject's trials, with the feedback shown, under n posterior draws.

    `seed` defaults to the fit's.
    """
    require_fit(fit)
    theta, seed = thinned(fit, n, "n"), resolve_seed(fit.seed if seed is None else seed)
    return Predictive(
        kind="posterior",
        curves=_replay(fit.model, fit.trials, theta, seed, workers),
        subjects=fit.trials.subjects,
        n=theta.shape[1],
        seed=seed,
        converged=fit.converged,
    )


def _statistics(model: Model, trials: Trials) -> list[Statistic]:
    if not (found := model.statistics(trials, trials)):
        raise InputError(f"The {model.name} model has no statistics(), so no predictive check.")
    return found


def _replay(
    model: Model, trials: Trials, theta: np.ndarray, seed: int, workers: int | None
) -> dict[str, Curve]:
    """The curves of replays under ``theta[J, n, d]``. Only a few subjects' are held at a time."""
    observed, n = _statistics(model, trials), theta.shape[1]
    streams = Streams.from_seed(seed, trials.n_subjects).fork("replay")
    space = model.space(trials.layout)
    source = replace(trials, truth=None)

    def run(j: int) -> list[tuple[np.ndarray, Bands]]:
        own, pieces = streams[[j]].split(n), []
        rows, lanes = max(int(trials.counts[j]), 1), len(WIDE)
        size = max(_REPLAY_ROWS // rows // lanes, 1) * lanes
        size = min(size, n, max(_MOST_REPLAY_ROWS // rows, 1))
        copies = source.take([j] * size)
        for part in slices(n, size):
            if part.stop - part.start < size:
                copies = copies.take(slice(part.stop - part.start))
            again = model.replay(copies, space.constrain(theta[j, part, None]), own[part])
            pieces.append([s.values for s in model.statistics(again, trials)])
        each = map(np.concatenate, zip(*pieces, strict=True))
        return [(x, _bands(x, s.values[j])) for x, s in zip(each, observed, strict=True)]

    totals = [np.zeros((2, n, len(s.x))) for s in observed]  # sums over subjects, and counts
    subjects: list[list[Bands]] = [[] for _ in observed]
    each = int(np.clip(_HELD_CELLS // (n * sum(len(s.x) for s in observed)), 1, 16))
    for wave in slices(trials.n_subjects, each * worker_count(workers)):
        for found in thread_map(run, range(wave.start, wave.stop), workers=workers):
            for (values, bands), total, kept in zip(found, totals, subjects, strict=True):
                present = ~np.isnan(values)
                np.add(total[0], values, out=total[0], where=present)
                total[1] += present
                kept.append(bands)
    with np.errstate(invalid="ignore"):
        return {
            s.name: _curve(s, _bands(total[0] / total[1], _mean(s.values)), kept)
            for s, total, kept in zip(observed, totals, subjects, strict=True)
        }


def _curve(statistic: Statistic, group: Bands, subjects: list[Bands]) -> Curve:
    name, x_label, y_label, x, _ = statistic
    return Curve(name=name, x_label=x_label, y_label=y_label, x=x, group=group, subjects=subjects)


@np.errstate(invalid="ignore")
def _mean(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """The mean of what is not NaN, and NaN without a warning where that is nothing."""
    present = ~np.isnan(values)
    return values.sum(axis, where=present) / present.sum(axis)


def _bands(simulated: np.ndarray, observed: np.ndarray | None) -> Bands:
    """From ``simulated[n, G]``, in which NaN is skipped."""
    ordered, points = np.sort(simulated.T), np.arange(simulated.shape[1])
    last = np.maximum(np.sum(~np.isnan(ordered), axis=1) - 1, 0)
    places = np.outer(list(QUANTILES.values()), last)
    below = places.astype(int)
    low, high = ordered[points, below], ordered[points, np.minimum(below + 1, last)]
    quantiles = low + (places - below) * (high - low)
    del ordered
    if observed is None or np.isnan(observed).all():
        return Bands(quantiles, observed, np.nan)
    # The data are standardised as one of the simulations, which keeps the comparison fair.
    squares = np.vstack([observed, simulated])
    squares -= _mean(squares)
    squares **= 2
    squares /= np.maximum(_mean(squares), 1e-18)
    distance = _mean(squares, axis=1)
    return Bands(quantiles, observed, float(np.mean(distance >= distance[0])))


def _columns(curve: Curve, bands: Bands) -> dict[str, np.ndarray]:
    points = len(curve.x)
    return {
        "statistic": np.full(points, curve.name, object),
        "x": np.array(curve.x, object),
        "observed": np.full(points, np.nan) if bands.observed is None else bands.observed,
        **dict(zip(QUANTILES, bands.quantiles, strict=True)),
    }
