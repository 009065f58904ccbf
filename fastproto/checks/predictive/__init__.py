"""Prior and posterior predictive checks of a model's test statistics."""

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
from fastproto.checks.tables import rename_clashes
from fastproto.checks.wording import and_list, beyond_chance, caveat, count, name_some
from fastproto.data.trials import Trials
from fastproto.display import HtmlView, View
from fastproto.errors import InputError
from fastproto.inference.result import Fit
from fastproto.kernels.streams import Streams, resolve_seed

_MOST_LISTED = 6  # the most findings in a verdict, and the most subsets named for each


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Predictive(HtmlView):
    """The result of a predictive check: simulated test statistics beside the observed ones.

    Attributes:
        kind: ``"prior"`` or ``"posterior"``.
        curves: each statistic by name, such as ``"cumulative accuracy"`` or, when the trials are
            split, ``"cumulative accuracy (condition = easy)"``.
        subjects: the labels of each curve's `subjects`.
        features: the names of the features of a statistic's `stimuli`.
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
        """[statistics, subjects] the predictive p-value of each statistic for each subject."""
        return np.array([[bands.p_value for bands in c.subjects] for c in self.curves.values()])

    @property
    def consistent(self) -> bool:
        """Whether the group passes on every statistic, and no more subjects fail than by chance.

        The number of failing subjects is judged by a binomial test at 1%.
        """
        return not (
            any(curve.missed for curve in self.curves.values()) or self._too_many_subjects_fail
        )

    @property
    def can_miss(self) -> bool:
        """Whether there were enough simulations for the check to be able to fail."""
        return 1 / (self.n + 1) < ALPHA

    @property
    def learning_curves(self) -> list[Curve]:
        """Accuracy by block or by run of trials, in each subset. Empty without a learner."""
        return [curve for curve in self.curves.values() if curve.is_learning_curve]

    @property
    def rmsd(self) -> float:
        """The RMS deviation of the group's learning curve from its simulated median."""
        gaps = np.concatenate([[], *(curve.group.excess for curve in self.learning_curves)])
        return float(np.sqrt(mean_present(gaps**2)))

    @property
    def missed_subjects(self) -> np.ndarray:
        """The labels of the subjects for whom some statistic fails the check."""
        return self.subjects[(self.p_values < ALPHA).any(axis=0)]

    @property
    def _false_positive_rate(self) -> float:
        """An upper bound on the probability that a subject fails under the true model."""
        return float(np.mean(1 - (1 - ALPHA) ** np.isfinite(self.p_values).sum(axis=0)))

    @property
    def _too_many_subjects_fail(self) -> bool:
        missed = len(self.missed_subjects)
        return bool(missed) and beyond_chance(missed, len(self.subjects), self._false_positive_rate)

    def split(self) -> list[tuple[dict[str, Any], Self]]:
        """Each subset's values of the `by` columns, and its part of the check."""
        subsets = groupby(self.curves.values(), lambda curve: curve.subset)
        return [(where, replace(self, curves={x.name: x for x in own})) for where, own in subsets]

    def summary(self) -> pd.DataFrame:
        """The group's observed values and simulated quantiles, with a row for each point.

        The columns are any `by` columns, statistic, x, observed, q5, q25, q50, q75 and q95.
        """
        return _table([(curve, curve.group) for curve in self.curves.values()])

    def by_subject(self) -> pd.DataFrame:
        """`summary` for each subject, at the points where the subject has trials."""
        if not len(self.subjects):
            raise InputError("A simulated task has no subjects. Pass trials in place of the task.")
        curves = self.curves.values()
        table = _table([(x, x.subjects[j]) for j in range(len(self.subjects)) for x in curves])
        table = rename_clashes(table, ["subject"])
        table.insert(0, "subject", np.repeat(self.subjects, len(table) // len(self.subjects)))
        return table.dropna(subset="q50", ignore_index=True)

    def tests(self) -> pd.DataFrame:
        """A row for each statistic of the group.

        `p_value` is the proportion of simulations that are as far from the simulated mean as the
        data. `p_adjusted` is the proportion that are that far on any statistic. A statistic fails
        the check, and is marked `missed`, if the first is under 0.01 and the second under 0.05.
        `direction` then says where the model's values lie, such as "too high early and too low
        late". `subjects_missed` counts the subjects whose own p-value is under 0.01.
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
        return rename_clashes(pd.DataFrame([curve.subset for curve in curves]), table).join(table)

    def verdict(self) -> str:
        """Say which statistics fail and in which direction, or how simulated agents perform."""
        if not len(self.subjects):
            curve = next(iter(self.curves.values()))
            last = np.flatnonzero(~np.isnan(curve.group.quantiles[2]))[-1]
            low, _, middle, _, high = curve.group.quantiles[:, last]
            return (
                f"Among {count(self.n, 'agent')} drawn from the prior, the "
                f"{curve.statistic.y_label} at {curve.point(last)} has "
                f"median {middle:.2f}, and 90% lie between {low:.2f} and {high:.2f}."
            )
        if not self.can_miss:
            return (
                f"{self.n} simulations are too few to detect a misfit. Use n={1 / ALPHA:.0f} or "
                "more."
            )
        found = self._group_findings()
        if len(self.subjects) > 1 and len(failing := self.missed_subjects):
            judged = (
                "more than chance explains" if self._too_many_subjects_fail else "within chance"
            )
            whom = name_some(failing, len(self.subjects))
            found.append(f"Taken one by one, the check fails for {whom}, which is {judged}.")
        return " ".join(found + caveat(self.converged))

    def _group_findings(self) -> list[str]:
        curves = list(self.curves.values())
        whose = "the group's" if len(self.subjects) > 1 else "the observed"
        columns = " and ".join(curves[0].subset)
        if not (missed := [curve for curve in curves if curve.missed]):
            each = f", for each {columns}" if columns else ""
            kinds = _list_kinds(curves)
            return [f"The {self.kind} predictions are consistent with {whose} {kinds}{each}."]
        subsets_by_finding: dict[str, list[str]] = {}
        for where, same in groupby(missed, key=lambda curve: curve.where):
            own = list(same)
            first = next((curve for curve in own if curve.is_learning_curve), own[0])
            rest = [curve for curve in own if curve.kind != first.kind]
            name, what = first.statistic.name, "the model's"
            if first.is_learning_curve:
                name, what = first.kind, "the model's accuracy"
            finding = f"{name}: {what} is {first.direction()}."
            if rest:
                finding += f" The check also fails for {_list_kinds(rest)}."
            subsets_by_finding.setdefault(finding, []).append(where)
        found = []
        for finding, places in list(subsets_by_finding.items())[:_MOST_LISTED]:
            named, more = places[:_MOST_LISTED], len(places) - _MOST_LISTED
            if more > 0:
                named.append(f"in {count(more, 'more subset')}")
            opening = f"With {'; '.join(named)}, the" if places[0] else "The"
            if len(places) == len(self.split()) > 1:
                opening = f"In every {columns}, the"
            found.append(f"{opening} {self.kind} predictive check fails for {whose} {finding}")
        if more := sum(map(len, list(subsets_by_finding.values())[_MOST_LISTED:])):
            found.append(f"It also fails in {count(more, 'other subset')}.")
        return found

    def _view(self) -> View:
        table = self.tests if len(self.subjects) else self.summary
        title = f"{self.kind.capitalize()} predictive check"
        return View(title, self.verdict(), table(), f"{table.__name__}()")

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
    """Run a posterior predictive check: compare the data with replications from the posterior.

    Each replication keeps the subject's stimuli and feedback, and draws new outcomes.

    Args:
        fit: a result of `fit` or `load`.
        trials: trials of new subjects, to check in place of the fit's. Each replication then draws
            the subjects from the fitted population, given their covariates.
        by: between- or within-subject columns. Each of up to 64 combinations of their values is
            checked separately, with its trials counted from 1.
        n: the number of replications, at most one for each of the fit's draws.
        seed: the random seed; by default the fit's.
        workers: the number of threads; by default one per core.

    Returns:
        A `Predictive`, with `tests()`, `summary()`, `by_subject()` and `verdict()`.

    Examples:
        >>> fp.posterior_predictive(fit, by="group", n=200).tests()

    References:
        Gabry, J., Simpson, D., Vehtari, A., Betancourt, M., & Gelman, A. (2019). Visualization in
        Bayesian workflow. Journal of the Royal Statistical Society A, 182, 389–402.
    """
    require_fit(fit)
    theta = thinned(fit, n, "n")
    seed = resolve_seed(fit.seed if seed is None else seed)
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


def _list_kinds(curves: list[Curve]) -> str:
    return and_list(dict.fromkeys(curve.kind for curve in curves))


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
    return rename_clashes(subsets, table).join(table)
