"""Parameter recovery: how close do fits come to the values that made the trials?"""

from collections.abc import Sequence
from typing import Unpack

import numpy as np
import pandas as pd

from fastproto.data.tasks.task import Task
from fastproto.errors import InputError, require_count
from fastproto.models.model import Model
from fastproto.studies.estimates import INTERVAL, Estimates
from fastproto.studies.grid import Grid, GridLike
from fastproto.studies.plans import estimation_plan
from fastproto.studies.running.runner import Running, run


def recover(
    model: Model,
    task: Task | None = None,
    *,
    n: int = 1000,
    seed: int | None = None,
    grid: GridLike | None = None,
    scenarios: str | Sequence[str] | None = None,
    fit_model: Model | None = None,
    pooling: str = "none",
    subjects: int | None = None,
    sampler: str = "auto",
    draws: int = 2000,
    **running: Unpack[Running],
) -> "Recovery":
    """Simulate and fit n rounds in each scenario, and set the estimates by the truth.

    Args:
        task: by default the model's own.
        grid: true values in place of draws from the prior: lists by parameter, which are crossed,
            or a table with a row for each point. The n rounds cycle through the points, and a
            parameter left out comes from its prior.
        scenarios: by default the task's own.
        fit_model: the model to fit, if not the one that generates.
        pooling: with ``"partial"``, each round is a population of `subjects`, by default 10.
        draws: posterior draws a round. Importance sampling goes on until they are worth half that.
        running: ``workers``, ``out`` and the other options of `Running`.
    """
    points = None if grid is None else Grid(grid)
    if points is not None and require_count("n", n) < points.size:
        raise InputError(
            f"n counts rounds over the whole grid, which has {points.size:,} points; got {n}. "
            f"For 5 repeats of each point, use n={5 * points.size}."
        )
    plan = estimation_plan(
        "recover",
        model,
        task,
        grid=points,
        scenarios=scenarios,
        fit_model=fit_model,
        pooling=pooling,
        subjects=None if subjects is None else [subjects],
        sampler=sampler,
        draws=draws,
    )
    return Recovery(*run(plan, n, seed, running))


class Recovery(Estimates):
    """The result of `recover`."""

    def summary(self) -> pd.DataFrame:
        """Bias, RMSE, correlation, coverage and contraction, as `accuracy` defines them."""
        return self.accuracy()

    def findings(self) -> list[str]:
        table = self.summary()
        sentences = []
        for name, rows in table.groupby("parameter", sort=False):
            if f"log_{name}" in self.parameters:
                sentences += self._vanished(name)
                continue
            if rows["rmse"].isna().all():
                continue
            worst = rows["correlation"].min()
            grade = "well" if worst >= 0.8 else "moderately" if worst >= 0.5 else "poorly"
            opening = f"is recovered {grade}: correlation {_span(rows['correlation'], '.2f')},"
            sentences.append(
                f"{name} {'has' if pd.isna(worst) else opening} RMSE {_span(rows['rmse'], '.2g')}"
                f", and its {INTERVAL:.0%} intervals hold the truth in "
                f"{_span(rows['coverage'], '.0%')} of rounds."
            )
        return sentences + self._mostly_prior(table)

    def _vanished(self, name: str) -> list[str]:
        """A sentence on the rounds in which a parameter with a logarithm is truly 0, if any."""
        means = np.concatenate([c[f"mean_{name}"][c[f"true_{name}"] == 0] for c in self.cells])
        if not len(means):
            return []
        return [
            f"Where {name} is 0, in {len(means):,} rounds, it is estimated as {means.mean():.2g} "
            f"on average. No interval can hold 0, and the figures of log_{name} leave those out."
        ]


def _span(values: pd.Series, style: str) -> str:
    low, high = format(values.min(), style), format(values.max(), style)
    return low if low == high else f"{low} to {high}"
