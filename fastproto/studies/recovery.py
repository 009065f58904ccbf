"""Parameter recovery: how close do fits come to the values that made the trials?"""

from collections.abc import Sequence
from typing import Unpack

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_count
from fastproto.inference.result import Fit
from fastproto.models.grid import Grid, GridLike
from fastproto.models.model import Model
from fastproto.studies.estimates import INTERVAL, Estimates, is_shared
from fastproto.studies.rounds.plans import estimation_plan, read_length
from fastproto.studies.running.runner import Running, run

_USUAL_ROUNDS = 1000
_NOTABLE_BIAS = 0.25  # as a share of the RMSE
_BIAS_LEVEL = 0.9985  # three Monte Carlo errors, when the rounds are many


def recover(
    model: Model | Fit,
    task: Task | Trials | None = None,
    *,
    n: int | None = None,
    repeats: int | None = None,
    seed: int | None = None,
    grid: GridLike | None = None,
    trials: int | Sequence[int] | None = None,
    blocks: int | Sequence[int] | None = None,
    scenarios: str | Sequence[str] | None = None,
    fit_model: Model | None = None,
    pooling: str = "none",
    subjects: int | None = None,
    sampler: str = "auto",
    draws: int = 2000,
    **running: Unpack[Running],
) -> "Recovery":
    """Simulate and fit n rounds at each length in each scenario, and compare with the truth.

        fp.recover(fp.Prototype(), fp.Task.shepard(2), n=1000, seed=1)
        fp.recover(model, grid={"r": [0.5, 3], "q": [0.02, 0.6]}, trials=[64, 256], repeats=200)
        fp.recover(fit, n=1000, seed=1)  # each subject fitted alone, even from a pooled fit
        fp.recover(fit, n=200, pooling="partial", seed=1)  # the population and its effects

    Args:
        model: a model, whose prior gives the true values, or a fit, whose posterior does.
        task: a task or trials. By default the fit's trials, or the model's own task.
        n: the rounds at each length in each scenario; by default 1,000.
        repeats: in place of n, the rounds at each point of the grid.
        grid: true values in place of those draws: lists by parameter, which are crossed, or a
            table with a row for each point. The n rounds cycle through the points.
        trials: the lengths to try, in one subject's trials with feedback, as in `design`.
        blocks: the same in blocks.
        scenarios: by default the task's own.
        fit_model: the model to fit, if not the one that generates.
        pooling: with ``"partial"``, each round is a population of `subjects`: by default as many
            as the trials or the fit have, or else 10.
        draws: posterior draws a round. Importance sampling goes on until they are worth half that.
        running: ``workers``, ``out`` and the other options of `Running`.
    """
    points = None if grid is None else Grid(grid)
    n = _count_rounds(n, repeats, points)
    plan = estimation_plan(
        "recover",
        model,
        task,
        running,
        grid=points,
        length=read_length(blocks, trials),
        scenarios=scenarios,
        fit_model=fit_model,
        pooling=pooling,
        subjects=None if subjects is None else [subjects],
        sampler=sampler,
        draws=draws,
    )
    return Recovery(*run(plan, n, seed, running))


def _count_rounds(n: int | None, repeats: int | None, grid: Grid | None) -> int:
    """The rounds of each setup, from either of the two ways to ask for them."""
    if repeats is not None:
        if n is not None or grid is None:
            raise InputError(
                "repeats= counts the rounds at each point of a grid=, and replaces n=. "
                + ("Give a grid." if n is None else "Give only one of the two.")
            )
        return require_count("repeats", repeats) * grid.size
    n = _USUAL_ROUNDS if n is None else require_count("n", n)
    if grid is not None and n < grid.size:
        raise InputError(
            f"n counts rounds over the whole grid, which has {grid.size:,} points; got {n}. "
            f"For 5 rounds at each point, use repeats=5 or n={5 * grid.size}."
        )
    return n


class Recovery(Estimates):
    """The result of `recover`.

    fp.recover(fit).summary()
    """

    def summary(self) -> pd.DataFrame:
        """Bias, RMSE, correlation, coverage and contraction, as `accuracy` defines them."""
        return self.accuracy()

    def findings(self) -> list[str]:
        table = self.summary()
        sentences, from_fit = [], self._record["settings"].get("fit") is not None
        for name, rows in table.groupby("parameter", sort=False):
            if f"log_{name}" in self.parameters or rows["rmse"].isna().all():
                continue
            # A fitted population's own values vary too little for a correlation to mean much.
            worst = np.nan if from_fit and is_shared(name) else rows["correlation"].min()
            grade = "well" if worst >= 0.8 else "moderately" if worst >= 0.5 else "poorly"
            opening = f"is recovered {grade}: correlation {_span(rows['correlation'], '.2f')},"
            sentences.append(
                f"{name} {'has' if pd.isna(worst) else opening} RMSE {_span(rows['rmse'], '.2g')}"
                f", and its {INTERVAL:.0%} intervals hold the truth in "
                f"{_span(rows['coverage'], '.0%')} of rounds."
            )
            sentences += _biased(str(name), rows)
        vanished = [x for name in self.parameters for x in self._vanished(name)]
        return sentences + vanished + self._how_to_read(table) + self._mostly_prior(table)

    def _how_to_read(self, table: pd.DataFrame) -> list[str]:
        """Why coverage may be low though the fit is right, and what a pooled fit's rounds are."""
        settings, sentences = self._record["settings"], []
        fit = settings.get("fit") or {}
        is_low = (table["coverage"] + 2 * table["coverage_mcse"] < INTERVAL).any()
        if is_low and (fit or settings["grid"]):
            sentences.append(
                f"Coverage need not be {INTERVAL:.0%} here, since the true values do not come from "
                "the prior, which pulls the estimates towards its centre."
            )
        if fit.get("pooled") and settings["pooling"] == "none":
            sentences.append(
                "Each round is one subject, fitted alone under the model's prior. To recover the "
                "population and its effects with the pooled model, add pooling='partial'."
            )
        return sentences

    def _vanished(self, name: str) -> list[str]:
        """A sentence on the rounds in which this is the logarithm of a true 0, if there are any."""
        bounds = np.concatenate(
            [c[f"q95_{name}"][c[f"true_{name}"] == -np.inf] for c in self.cells]
        )
        if not len(bounds):
            return []
        return [
            f"Where {name.removeprefix('log_')} is 0, in {len(bounds):,} rounds, its 95% upper "
            f"bound is typically {np.exp(np.median(bounds)):.2g}. No interval can hold 0, and the "
            f"figures of {name} leave those out."
        ]


def _biased(name: str, rows: pd.DataFrame) -> list[str]:
    """A sentence on a bias that is beyond Monte Carlo error and not slight, in each direction."""
    chance = stdtrit(rows["rounds"] - rows["failed"] - 1, _BIAS_LEVEL) * rows["bias_mcse"]
    least, sentences = np.maximum(chance, _NOTABLE_BIAS * rows["rmse"]), []
    for sign, side in ((-1, "low"), (1, "high")):
        if len(clear := rows[sign * rows["bias"] > least]):
            where = f" ({', '.join(clear['scenario'])})" * (len(clear) < len(rows))
            size = _span(clear["bias"].abs(), ".2g")
            sentences.append(f"The estimates of {name} are biased: {size} too {side}{where}.")
    return sentences


def _span(values: pd.Series, style: str) -> str:
    low, high = format(values.min(), style), format(values.max(), style)
    return low if low == high else f"{low} to {high}"
