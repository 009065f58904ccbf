"""Parameter recovery: how close do fits come to the values that made the trials?"""

from collections.abc import Sequence
from typing import Unpack

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from fastproto.checks.contraction import LEAST_CONTRACTION
from fastproto.checks.wording import count
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_count
from fastproto.inference.result import Fit
from fastproto.models.grid import Grid, GridLike
from fastproto.models.model import Model
from fastproto.models.population.structure import Covariates, Names, Structure
from fastproto.studies.estimates import INTERVAL, Estimates, is_population_row
from fastproto.studies.plans import estimation_plan, read_length
from fastproto.studies.regions import describe_regions
from fastproto.studies.running.runner import Running, run

_USUAL_ROUNDS = 1000
_LEAST_COVERAGE = 0.8  # of a 90% interval, in a cell that is recovered
_LEAST_REPEATS = 5  # rounds in each cell, for the verdict to name regions
_MOST_LOCATED, _MOST_PAIRS = 6, 3  # parameters and trade-offs that the verdict describes
_NOTABLE_CORRELATION = 0.3  # of two parameters' errors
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
    covariates: Covariates = (),
    correlated: bool | Names = False,
    shared: Names = (),
    reliability: str | None = None,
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
        pooling: with ``"partial"`` or ``"complete"``, each round is a population of `subjects`: by
            default as many as the trials or the fit have, or else 10.
        covariates, correlated, shared, reliability: as in `fit`, for both the simulation and the
            fit of each population. Covariates are copied from the subjects of the trials. A fit
            brings its own options, and is made again if you add to them.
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
        structure=Structure.read(pooling, covariates, correlated, shared, reliability),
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

    fp.recover(model, grid={"r": [0.5, 3]}, trials=[64, 256]).summary(by="r")
    """

    def summary(
        self, *, by: str | Sequence[str] | None = None, bins: int | None = None
    ) -> pd.DataFrame:
        """Bias, RMSE, correlation, coverage and contraction, as `accuracy` defines them.

        With `by`, there are rows for each cell of those true values, and a column ``recovered``.
        A parameter is recovered in a cell if its mean posterior variance and its mean squared
        error are at most half the prior's variance, and its coverage is not below 80% by two Monte
        Carlo errors. An x is judged by its ``log_x``, and a true 0 is not judged.
        """
        table = self.accuracy(by=by, bins=bins)
        return table if by is None else table.assign(recovered=self._recovered(table))

    def _recovered(self, table: pd.DataFrame, *, lenience: float = 0) -> pd.Series:
        """The column ``recovered``, with the variances moved by so many Monte Carlo errors."""
        errors = table.filter(like="_mcse").fillna(0)
        most_rmse = (
            table["parameter"].map(self._record["prior_sd"]) * (1 - LEAST_CONTRACTION) ** 0.5
        )
        passes = (
            (table["contraction"] + lenience * errors["contraction_mcse"] >= LEAST_CONTRACTION)
            & (table["rmse"] - lenience * errors["rmse_mcse"] <= most_rmse)
            & (table["coverage"] + 2 * errors["coverage_mcse"] >= _LEAST_COVERAGE)
        )
        undefined = table["rmse"].isna() & (table["failed"] < table["rounds"])
        recovered, names = passes.astype("boolean").mask(undefined), table["parameter"]
        for plain in set(self.parameters) - set(self.main_parameters):
            recovered[names == plain] = recovered[names == f"log_{plain}"].array
        return recovered

    def findings(self) -> list[str]:
        table = self.summary()
        sentences, from_fit = self._regions(), self._record["settings"].get("fit") is not None
        if self.swept:
            sentences.append(f"The next figures pool the grid's {len(self.grid):,} points.")
        for name, rows in table.groupby("parameter", sort=False):
            if f"log_{name}" in self.parameters or rows["rmse"].isna().all():
                continue
            # A fitted population's own values vary too little for a correlation to mean much.
            worst = np.nan if from_fit and is_population_row(name) else rows["correlation"].min()
            grade = "well" if worst >= 0.8 else "moderately" if worst >= 0.5 else "poorly"
            opening = f"is recovered {grade}: correlation {_span(rows['correlation'], '.2f')},"
            opening = "has" if pd.isna(worst) else opening
            sentences.append(
                f"{name} {opening} RMSE {_span(rows['rmse'], '.2g')}"
                f", and its {INTERVAL:.0%} intervals hold the truth in "
                f"{_span(rows['coverage'], '.0%')} of rounds."
            )
            sentences += _biased(str(name), rows, self._varied)
        vanished = [x for name in self.parameters for x in self._vanished(name)]
        sentences += self._on_tradeoffs() + vanished
        return sentences + self._how_to_read(table) + self._mostly_prior(table)

    @property
    def _varied(self) -> list[str]:
        """The labels in which the setups differ."""
        labels = pd.DataFrame(self._record["conditions"])
        return [str(name) for name in labels if labels[name].nunique() > 1]

    def _regions(self) -> list[str]:
        """Where in the sweep each parameter is not recovered, and what that means."""
        factors = [*map(self.column_of, self.swept), *self._varied]
        if not self.swept and set(factors) <= {"scenario"}:
            return []
        if self.n < _LEAST_REPEATS * len(self.grid):
            return [f"To locate where recovery fails, use repeats={_LEAST_REPEATS} or more."]
        table = self.summary(by=self.swept)
        doubtful = self._recovered(table, lenience=2) != self._recovered(table, lenience=-2)
        table = table.assign(doubtful=doubtful).dropna(subset="recovered")
        table = table[table["parameter"].isin(self.main_parameters)]
        everywhere, nowhere, located = [], [], []
        for name, rows in table.groupby("parameter", sort=False):
            failing = ~rows["recovered"].to_numpy(bool)
            if not failing.any():
                everywhere.append(name)
            elif failing.all():
                nowhere.append(name)
            else:
                located.append((name, rows[factors], failing))
        sentences = [
            f"Recovered in {where} cell: {', '.join(names)}."
            for where, names in (("every", everywhere), ("no", nowhere))
            if names
        ]
        sentences += [
            f"{name} is not recovered in {failing.sum():,} of {len(failing):,} cells: "
            f"{describe_regions(cells, failing)}."
            for name, cells, failing in located[:_MOST_LOCATED]
        ]
        if others := [name for name, *_ in located[_MOST_LOCATED:]]:
            sentences.append(f"Recovery also fails in some cells for {', '.join(others)}.")
        sentences.append(
            "A parameter counts as recovered in a cell if its posterior variance and squared error "
            "average at most half the prior's variance, and its coverage is not clearly below "
            f"{_LEAST_COVERAGE:.0%}."
        )
        if close := int(table["doubtful"].sum()):
            sentences.append(
                f"Monte Carlo error could reverse {close:,} of these "
                f"{count(len(table), 'judgement')}."
            )
        return sentences

    def _on_tradeoffs(self) -> list[str]:
        """The pairs whose errors are clearly and notably correlated, the strongest first."""
        table, names = self.tradeoffs(), self.main_parameters
        table = table[table["parameter"].map(names.index) < table["other"].map(names.index)]
        # A subject's error follows that of the population's mean, which is no trade-off.
        levels = table[["parameter", "other"]].map(is_population_row)
        table = table[levels["parameter"] == levels["other"]]
        size = table["error_correlation"].astype(float).abs()
        # Fisher's z keeps the error honest when the rounds are few and r is close to 1.
        rounds = min(int(cell.fitted.sum()) for cell in self.cells)
        chance = np.maximum(
            np.tanh(3 / max(rounds - 3, 1) ** 0.5), 3 * table["error_correlation_mcse"]
        )
        table = table.assign(size=size.where(size > np.maximum(chance, _NOTABLE_CORRELATION)))
        pairs = table.groupby(["parameter", "other"])
        notable = pairs["size"].max().dropna().sort_values(ascending=False).index
        each = [
            f"{' and '.join(pair)} ({_span(pairs.get_group(pair)['error_correlation'], '.2f')})"
            for pair in notable[:_MOST_PAIRS]
        ]
        if len(notable) > _MOST_PAIRS:
            each.append(count(len(notable) - _MOST_PAIRS, "weaker pair"))
        if not each:
            return []
        return [f"These parameters trade off, as their errors are correlated: {'; '.join(each)}."]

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


def _biased(name: str, rows: pd.DataFrame, varied: list[str]) -> list[str]:
    """A sentence on a bias that is beyond Monte Carlo error and not slight, in each direction."""
    chance = stdtrit(rows["rounds"] - rows["failed"] - 1, _BIAS_LEVEL) * rows["bias_mcse"]
    least, sentences = np.maximum(chance, _NOTABLE_BIAS * rows["rmse"]), []
    for sign, side in ((-1, "low"), (1, "high")):
        if len(clear := rows[sign * rows["bias"] > least]):
            where = ""
            if len(clear) < len(rows):
                where = (
                    f" ({describe_regions(rows[varied], rows.index.isin(clear.index), 'setup')})"
                )
            size = _span(clear["bias"].abs(), ".2g")
            sentences.append(f"The estimates of {name} are biased: {size} too {side}{where}.")
    return sentences


def _span(values: pd.Series, style: str) -> str:
    low, high = format(values.min(), style), format(values.max(), style)
    return low if low == high else f"{low} to {high}"
