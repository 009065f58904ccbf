"""Predictive checks of the statistics that a model names."""

from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self

import numpy as np
import pandas as pd

from fastproto.checks.draws import require_fit, thinned
from fastproto.checks.new_subjects import NewSubjects
from fastproto.checks.predictive.curves import QUANTILES, Bands, Curve, mean_present
from fastproto.checks.predictive.replays import ALPHA, replay_curves
from fastproto.checks.predictive.subsets import Columns
from fastproto.checks.tables import set_aside
from fastproto.checks.wording import beyond_chance, caveat, count, name_some
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.inference.result import Fit
from fastproto.kernels.streams import Streams, resolve_seed

_MOST_TOLD = 6  # kinds of miss that the verdict spells out, and subsets that it names for each


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Predictive:
    """Simulated statistics beside the observed ones.

        fp.posterior_predictive(fit).tests()

    Attributes:
        kind: ``"prior"`` or ``"posterior"``.
        curves: each statistic by name, such as ``"cumulative accuracy"`` or, when the trials are
            split, ``"cumulative accuracy (condition = easy)"``.
        subjects: the labels that go with each curve's `subjects`.
        features: the names that go with a statistic's `stimuli`.
        n: the number of simulations.
    """

    kind: str
    curves: dict[str, Curve]
    subjects: np.ndarray
    features: tuple[str, ...]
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
        return not (any(curve.missed for curve in self.curves.values()) or self._misses_too_many)

    @property
    def can_miss(self) -> bool:
        """Whether there were enough simulations for the data to stand out among them."""
        return 1 / (self.n + 1) < ALPHA

    @property
    def learning_curves(self) -> list[Curve]:
        """Accuracy by block or by run of trials, in each subset. Empty without a learner."""
        return [curve for curve in self.curves.values() if curve.is_learning_curve]

    @property
    def rmsd(self) -> float:
        """The root mean square gap between the group's learning curve and the simulated median."""
        gaps = np.concatenate([[], *(curve.group.excess for curve in self.learning_curves)])
        return float(np.sqrt(mean_present(gaps**2)))

    @property
    def missed_subjects(self) -> np.ndarray:
        """The labels of those for whom some statistic is missed."""
        return self.subjects[(self.p_values < ALPHA).any(axis=0)]

    @property
    def _chance(self) -> float:
        """That a subject is missed on some statistic under the true model, at most."""
        return float(np.mean(1 - (1 - ALPHA) ** np.isfinite(self.p_values).sum(axis=0)))

    @property
    def _misses_too_many(self) -> bool:
        missed = len(self.missed_subjects)
        return bool(missed) and beyond_chance(missed, len(self.subjects), self._chance)

    def split(self) -> list[tuple[dict[str, Any], Self]]:
        """Each subset's values of the `by` columns, and its part of the check."""
        subsets = groupby(self.curves.values(), lambda curve: curve.subset)
        return [(where, replace(self, curves={x.name: x for x in own})) for where, own in subsets]

    def summary(self) -> pd.DataFrame:
        """The group's bands: any `by` columns, statistic, x, observed, q5, q25, q50, q75, q95."""
        return _table([(curve, curve.group) for curve in self.curves.values()])

    def by_subject(self) -> pd.DataFrame:
        """`summary` for each subject, at the points where the subject has trials."""
        if not len(self.subjects):
            raise InputError("A simulated task has no subjects. Pass trials in place of the task.")
        curves = self.curves.values()
        table = _table([(x, x.subjects[j]) for j in range(len(self.subjects)) for x in curves])
        table = set_aside(table, ["subject"])
        table.insert(0, "subject", np.repeat(self.subjects, len(table) // len(self.subjects)))
        return table.dropna(subset="q50", ignore_index=True)

    def tests(self) -> pd.DataFrame:
        """A row for each statistic of the group, with the model's `direction` if it is `missed`.

        That takes a `p_value` under 0.01 and, to allow for the other rows, `p_adjusted` under 0.05.
        """
        curves = list(self.curves.values())
        table = pd.DataFrame(
            {
                "statistic": curve.statistic.name,
                "p_value": curve.group.p_value,
                "p_adjusted": curve.p_adjusted,
                "missed": curve.missed,
                "direction": curve.direction() if curve.missed else "",
                "subjects_missed": sum(x.p_value < ALPHA for x in curve.subjects),
            }
            for curve in curves
        )
        return set_aside(pd.DataFrame([curve.subset for curve in curves]), table).join(table)

    def verdict(self) -> str:
        """What is missed and in which direction or, for a simulated task, what agents do."""
        if not len(self.subjects):
            curve = next(iter(self.curves.values()))
            last = np.flatnonzero(~np.isnan(curve.group.quantiles[2]))[-1]
            low, _, middle, _, high = curve.group.quantiles[:, last]
            return (
                f"Among {count(self.n, 'agent')} drawn from the prior, the "
                f"{curve.statistic.y_label} at {curve.statistic.x_label} {curve.x[last]} has "
                f"median {middle:.2f}, and 90% lie between {low:.2f} and {high:.2f}."
            )
        if not self.can_miss:
            return (
                f"{self.n} simulations are too few to show a miss. Use n={1 / ALPHA:.0f} or more."
            )
        found = self._of_the_group()
        if len(self.subjects) > 1 and len(odd := self.missed_subjects):
            judged = "more than chance explains" if self._misses_too_many else "within chance"
            whom = name_some(odd, len(self.subjects))
            found.append(f"Taken one by one, they miss {whom}, which is {judged}.")
        return " ".join(found + caveat(self.converged))

    def _of_the_group(self) -> list[str]:
        curves = list(self.curves.values())
        whose = "the group's" if len(self.subjects) > 1 else "the observed"
        columns = " and ".join(curves[0].subset)
        if not (missed := [curve for curve in curves if curve.missed]):
            each = f", for each {columns}" * bool(columns)
            return [
                f"The {self.kind} predictions are consistent with {whose} {_list(curves)}{each}."
            ]
        alike: dict[str, list[str]] = {}
        for where, same in groupby(missed, key=lambda curve: curve.where):
            own = list(same)
            first = next((curve for curve in own if curve.is_learning_curve), own[0])
            rest = [curve for curve in own if curve.kind != first.kind]
            name, what = first.statistic.name, "the model's"
            if first.is_learning_curve:
                name, what = first.kind, "the model's accuracy"
            finding = f"{name}: {what} is {first.direction()}."
            alike.setdefault(finding + f" They also miss {_list(rest)}." * bool(rest), []).append(
                where
            )
        found = []
        for finding, places in list(alike.items())[:_MOST_TOLD]:
            named, more = places[:_MOST_TOLD], len(places) - _MOST_TOLD
            named += [f"in {count(more, 'more subset')}"] * (more > 0)
            opening = f"With {'; '.join(named)}, the" if places[0] else "The"
            if len(places) == len(self.split()) > 1:
                opening = f"In every {columns}, the"
            found.append(f"{opening} {self.kind} predictions miss {whose} {finding}")
        more = sum(map(len, list(alike.values())[_MOST_TOLD:]))
        return found + [f"They miss {count(more, 'other subset')} too."] * (more > 0)

    def __repr__(self) -> str:
        return self.verdict()


def posterior_predictive(
    fit: Fit,
    *,
    trials: Trials | None = None,
    by: Columns | None = None,
    n: int = 500,
    seed: int | None = None,
    workers: int | None = None,
) -> Predictive:
    """Replay each subject's trials under n posterior draws, and set the data beside them.

        fp.posterior_predictive(fit, by=["condition", "phase"])

    Args:
        trials: those of new people, in place of the fit's. Each replay then draws the people
            anew from the fitted population, given their covariates.
        by: columns of the trials, between or within subjects. Each combination of their values is
            checked apart, with its trials counted from 1.
        n: how many replays, at most one for each of the fit's draws.
        seed: by default the fit's.
    """
    require_fit(fit)
    theta, seed = thinned(fit, n, "n"), resolve_seed(fit.seed if seed is None else seed)
    if trials is None:
        trials, converged = fit.trials, fit.converged
    else:
        new = NewSubjects.of(fit, trials, workers)
        trials, converged = new.trials, new.converged
        theta = new.draw(theta.shape[1], Streams.from_seed(seed, trials.n_subjects).fork("new"))
    return Predictive(
        kind="posterior",
        curves=replay_curves(fit.model, trials, theta, seed, by, workers),
        subjects=trials.subjects,
        features=trials.layout.features,
        n=theta.shape[1],
        seed=seed,
        converged=converged,
    )


def _list(curves: list[Curve]) -> str:
    *others, last = [*dict.fromkeys(curve.kind for curve in curves)] or [""]
    return f"{', '.join(others)} and {last}" if others else last


def _table(parts: list[tuple[Curve, Bands]]) -> pd.DataFrame:
    points = [len(curve.x) for curve, _ in parts]
    observed = [np.full(len(c.x), np.nan) if b.observed is None else b.observed for c, b in parts]
    table = pd.DataFrame(
        {
            "statistic": np.repeat([curve.statistic.name for curve, _ in parts], points),
            "x": np.concatenate([np.array(curve.x, object) for curve, _ in parts]),
            "observed": np.concatenate(observed),
            **dict(zip(QUANTILES, np.hstack([b.quantiles for _, b in parts]), strict=True)),
        }
    )
    subsets = pd.DataFrame([curve.subset for curve, _ in parts])
    subsets = subsets.take(np.repeat(np.arange(len(parts)), points)).reset_index(drop=True)
    return set_aside(subsets, table).join(table)
