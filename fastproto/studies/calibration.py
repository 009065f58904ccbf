"""Simulation-based calibration (Talts et al. 2018; Modrák et al. 2025).

If the true value is drawn from the prior and the posterior is correct, the true value is
exchangeable with the posterior draws, so its rank among them is uniform. A fit that ignores the
data passes that test for every parameter, so the log-likelihood is ranked as well.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd

from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice
from fastproto.inference.result import Fit
from fastproto.models.model import Model
from fastproto.models.population.structure import Covariates, Names, Structure
from fastproto.studies.bands import simultaneous_band
from fastproto.studies.estimates import Estimates
from fastproto.studies.plans import estimation_plan
from fastproto.studies.rounds.estimation import LOG_LIKELIHOOD, RANKED_DRAWS
from fastproto.studies.rounds.populations import FROM_PRIOR
from fastproto.studies.running.runner import Running, run
from fastproto.studies.study import Cell

LEVEL = 0.01  # the familywise false-alarm rate, over all quantities and scenarios
RANKS = RANKED_DRAWS + 1


def sbc(
    model: Model,
    task: Task | Trials | None = None,
    *,
    n: int = 1000,
    seed: int | None = None,
    scenarios: str | Sequence[str] | None = None,
    fit_model: Model | None = None,
    pooling: str = "none",
    covariates: Covariates = (),
    correlated: bool | Names = False,
    shared: Names = (),
    reliability: str | None = None,
    subjects: int | None = None,
    groups: bool = False,
    sampler: str = "auto",
    draws: int = 2000,
    **running: Unpack[Running],
) -> "Calibration":
    """Check the posterior computation by simulation-based calibration (SBC).

    Each replication draws parameters from the prior, simulates a data set, fits it, and ranks the
    true values among the posterior draws. The ranks of a correct posterior are uniform, which is
    tested with simultaneous bands for their empirical distribution function (ECDF).

    Args:
        model: the model that generates the data.
        task: a task, or trials whose sequences are reused. By default the model's own task.
        n: the number of replications in each scenario.
        seed: the random seed. By default a new one, which the result records.
        scenarios: the scenarios to simulate. By default the task's own.
        fit_model: the model to fit, if it differs from the generating model.
        pooling: with ``"partial"`` or ``"complete"``, each replication is a whole population.
        covariates, correlated, shared, reliability: the population's structure, as in ``fit``.
        subjects: the size of each population. By default as many as the trials have, or 10.
        groups: split each population into two groups, whose differences are drawn from their
            priors and ranked too.
        sampler: the sampler of each fit, as in ``fit``.
        draws: the number of posterior draws in each replication.
        **running: ``workers``, ``out`` and the other options for running a study, as in
            ``recover``.

    Returns:
        A ``Calibration``.

    Examples:
        >>> calibration = fp.sbc(fp.Prototype(), task, n=100, seed=1, workers=1)
        >>> calibration.summary()

    References:
        Talts, S., Betancourt, M., Simpson, D., Vehtari, A., & Gelman, A. (2018). Validating
        Bayesian inference algorithms with simulation-based calibration. arXiv:1804.06788.

        Modrák, M., et al. (2025). Simulation-based calibration checking for Bayesian computation:
        The choice of test quantities shapes sensitivity. Bayesian Analysis, 20(2), 461–488.

        Säilynoja, T., Bürkner, P.-C., & Vehtari, A. (2022). Graphical test for discrete uniformity
        and its applications in goodness-of-fit evaluation and multiple sample comparison.
        Statistics and Computing, 32(2), 32.
    """
    if isinstance(model, Fit):
        raise InputError("sbc needs true values from the prior. Use sbc(fit.model, fit.trials).")
    require_choice("groups", groups, (False, True))
    if groups and pooling == "none":
        raise InputError("groups divide a population. Add pooling='partial'.")
    plan = estimation_plan(
        "sbc",
        model,
        task,
        running,
        scenarios=scenarios,
        fit_model=fit_model,
        structure=Structure.read(pooling, covariates, correlated, shared, reliability),
        subjects=None if subjects is None else [subjects],
        sampler=sampler,
        draws=draws,
        effect=FROM_PRIOR if groups else None,
    )
    return Calibration(*run(plan, n, seed, running))


class Calibration(Estimates):
    """The result of ``sbc``: the rank, from 0 to 99, of each true value in its posterior.

    Examples:
        >>> fp.sbc(fp.Prototype(), n=100, seed=1, workers=1).verdict()
    """

    @property
    def quantities(self) -> list[str]:
        """The ranked quantities, which are the parameters and then ``log_likelihood``."""
        return [*self.parameters, LOG_LIKELIHOOD]

    @property
    def calibrated(self) -> bool:
        """Whether every quantity in every scenario stays inside its band."""
        return bool(self._tabulate(self._tests)["calibrated"].all())

    def summary(self) -> pd.DataFrame:
        """A row for each scenario and ranked quantity.

        ``calibrated`` says that the ranks' ECDF stays inside its band. ``ecdf_difference`` is its
        largest distance from uniform, positive where ranks are too low (estimates too high).
        ``band_ratio`` is that distance as a fraction of the band's half-width, so 1 is the edge.
        ``contraction`` measures something else: how informative the trials are.
        """
        keys = [*self.cells[0].labels, "parameter"]
        accuracy = self.accuracy()[[*keys, "coverage", "contraction"]]
        table = self._tabulate(self._tests).merge(accuracy, on=keys, how="left")
        return table.merge(self._tabulate(lambda cell: [cell.counts]), on=keys[:-1])

    def ecdf(self) -> pd.DataFrame:
        """The ranks' ECDF minus the uniform one, with its simultaneous band.

        For each scenario and ``parameter``, 101 rows: ``x`` from 0 to 1, ``difference``,
        ``lower`` and ``upper``.
        """
        return self._stack(self._curves)

    def histogram(self, *, bins: int = 20) -> pd.DataFrame:
        """Rank histograms, with a band that is simultaneous over all bars, at the verdict's level.

        For each scenario and ``parameter``, there is one row per bar: the ranks from ``start`` up
        to but not including ``stop``, their ``count``, and the ``expected``, ``lower`` and
        ``upper`` counts.
        """
        from scipy.stats import binom

        require_choice("bins", bins, [k for k in range(2, RANKS + 1) if RANKS % k == 0])
        bins = int(bins)
        start = np.arange(0, RANKS, RANKS // bins)

        def blocks(cell: Cell) -> Iterator[dict[str, Any]]:
            n = int(cell.fitted.sum())
            lower, upper = binom.interval(1 - self._level / bins, n, 1 / bins)
            for name in self.quantities:
                count = _rank_counts(cell, name).reshape(bins, -1).sum(axis=1)
                bars = {"start": start, "stop": start + RANKS // bins, "count": count}
                band = {"expected": n / bins, "lower": lower, "upper": upper}
                yield {"parameter": name} | bars | band

        return self._stack(blocks)

    def findings(self) -> list[str]:
        table = self.summary()
        wrong = table[~table["calibrated"]]
        if wrong.empty:
            half_width = self.ecdf()["upper"].max()
            opening = (
                f"Calibrated: the ranks of {', '.join(self.quantities)} stay inside their bands, "
                f"which a correct fit leaves in at most {LEVEL:.0%} of studies. An error in the "
                f"ranks' distribution well under {half_width:.2g} could go undetected."
            )
        else:
            where = wrong.groupby("parameter", sort=False)["scenario"].agg(", ".join)
            names = ", ".join(f"{name} ({scenarios})" for name, scenarios in where.items())
            opening = (
                f"Not calibrated: the ranks of {names} are not inside their bands, which happens "
                f"to a correct fit in at most {LEVEL:.0%} of studies."
            )
        return [opening, *self._prior_dominated_findings(table)]

    @property
    def _level(self) -> float:
        """The significance level of each band, after a Bonferroni correction."""
        return LEVEL / (len(self.quantities) * len(self.cells))

    def _curves(self, cell: Cell) -> Iterator[dict[str, Any]]:
        n = int(cell.fitted.sum())
        x = np.arange(RANKS + 1) / RANKS

        def excess(cumulative: np.ndarray) -> np.ndarray:
            return np.append(0, cumulative) / n - x if n else x * np.nan

        lower, upper = simultaneous_band(max(n, 1), RANKS, self._level)
        for name in self.quantities:
            difference = excess(_rank_counts(cell, name).cumsum())
            band = {"lower": excess(lower), "upper": excess(upper)}
            yield {"parameter": name, "x": x, "difference": difference} | band

    def _tests(self, cell: Cell) -> Iterator[dict[str, Any]]:
        for curve in self._curves(cell):
            difference, lower, upper = (
                curve[key][1:-1] for key in ("difference", "lower", "upper")
            )
            half = 0.5 / max(cell.fitted.sum(), 1)  # a continuity correction
            edge = np.where(difference > 0, upper + half, lower - half)
            yield {
                "parameter": curve["parameter"],
                "calibrated": bool(((lower <= difference) & (difference <= upper)).all()),
                "ecdf_difference": difference[np.abs(difference).argmax()],
                "band_ratio": (difference / edge).max(),
            }


def _rank_counts(cell: Cell, name: str) -> np.ndarray:
    return np.bincount(cell[f"rank_{name}"].astype(int), minlength=RANKS)
