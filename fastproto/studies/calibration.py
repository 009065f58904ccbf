"""Simulation-based calibration (Talts et al. 2018; Modrák et al. 2023).

If the truth comes from the prior and the fit is right, the truth is one more posterior draw, so
its rank among the others is uniform. A fit that ignores the trials passes that test for every
parameter, and so the log-likelihood is ranked as well.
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

LEVEL = 0.01  # the chance that a right fit is called miscalibrated, over all quantities together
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
    """Draw from the prior, simulate and fit n times a scenario, and rank the truth in each fit.

        fp.sbc(fp.Prototype(), trials, n=1000, seed=1).calibrated

    With `groups`, a population's subjects form two groups, whose effects are drawn from their
    priors and ranked too. The other arguments are those of `recover`.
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
    """The result of `sbc`. Ranks run from 0 to 99.

    fp.sbc(model).verdict()
    """

    @property
    def quantities(self) -> list[str]:
        """What was ranked: the parameters, then ``log_likelihood``."""
        return [*self.parameters, LOG_LIKELIHOOD]

    @property
    def calibrated(self) -> bool:
        """Whether every quantity in every scenario stays inside its band."""
        return bool(self._tabulate(self._tests)["calibrated"].all())

    def summary(self) -> pd.DataFrame:
        """A row for each scenario and ranked quantity.

        ``calibrated`` says that the ranks' ECDF stays inside its band. ``ecdf_difference`` is its
        largest distance from uniform, positive where ranks are too low (estimates too high).
        ``band_ratio`` is how far it goes towards the band's edge, which is at 1. ``contraction``
        is a separate matter: how much the trials teach.
        """
        keys = [*self.cells[0].labels, "parameter"]
        learnt = self.accuracy()[[*keys, "coverage", "contraction"]]
        table = self._tabulate(self._tests).merge(learnt, on=keys, how="left")
        return table.merge(self._tabulate(lambda cell: [cell.counts]), on=keys[:-1])

    def ecdf(self) -> pd.DataFrame:
        """The ranks' ECDF minus the uniform one, with its simultaneous band.

        For each scenario and ``parameter``, 101 rows: ``x`` from 0 to 1, ``difference``,
        ``lower`` and ``upper``.
        """
        return self._stack(self._curves)

    def histogram(self, *, bins: int = 20) -> pd.DataFrame:
        """Rank histograms, with a band that holds all bars of all of them at the verdict's level.

        For each scenario and ``parameter``, a row a bar: the ranks from ``start`` up to but not
        including ``stop``, their ``count``, and the ``expected``, ``lower`` and ``upper`` counts.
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
            reach = self.ecdf()["upper"].max()
            opening = (
                f"Calibrated: the ranks of {', '.join(self.quantities)} stay inside their bands, "
                f"which a right fit leaves in at most {LEVEL:.0%} of studies. An error in the "
                f"ranks' distribution well under {reach:.2g} could go unseen."
            )
        else:
            where = wrong.groupby("parameter", sort=False)["scenario"].agg(", ".join)
            names = ", ".join(f"{name} ({scenarios})" for name, scenarios in where.items())
            opening = (
                f"Not calibrated: the ranks of {names} are not inside their bands, which happens "
                f"to a right fit in at most {LEVEL:.0%} of studies."
            )
        return [opening, *self._mostly_prior(table)]

    @property
    def _level(self) -> float:
        """Each band's share of the level (Bonferroni)."""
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
            half = 0.5 / max(cell.fitted.sum(), 1)  # the edge lies between two whole counts
            edge = np.where(difference > 0, upper + half, lower - half)
            yield {
                "parameter": curve["parameter"],
                "calibrated": bool(((lower <= difference) & (difference <= upper)).all()),
                "ecdf_difference": difference[np.abs(difference).argmax()],
                "band_ratio": (difference / edge).max(),
            }


def _rank_counts(cell: Cell, name: str) -> np.ndarray:
    return np.bincount(cell[f"rank_{name}"].astype(int), minlength=RANKS)
