"""Parameter recovery: how close are the estimates to the values that generated the data?"""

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

_DEFAULT_REPLICATIONS = 1000
_LEAST_COVERAGE = 0.8  # of a 90% interval, in a cell that is recovered
_LEAST_REPEATS = 5  # replications in each cell, for the verdict to name regions
_MOST_LOCATED, _MOST_PAIRS = 6, 3  # parameters and trade-offs that the verdict describes
_NOTABLE_CORRELATION = 0.3  # of two parameters' errors
_NOTABLE_BIAS = 0.25  # as a share of the RMSE
_BIAS_LEVEL = 0.9985  # three Monte Carlo errors, when the replications are many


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
    """Run a parameter recovery study: simulate data, fit them, and compare with the true values.

    There are n replications in each condition, which is one task length in one scenario.

    Args:
        model: a model, whose prior gives the true values, or a fit, whose posterior does. Each
            subject is fitted alone unless ``pooling`` is given, even if the fit was pooled.
        task: a task, or trials whose sequences are reused. By default the fit's trials, or the
            model's own task.
        n: the number of replications in each condition. By default 1,000.
        repeats: in place of ``n``, the number of replications at each point of the grid.
        seed: the random seed. By default a new one, which the result records.
        grid: true values to use in place of random draws: lists by parameter, which are crossed,
            or a table with a row for each point. The replications cycle through the points.
        trials: the task lengths to try, counted in one subject's trials with feedback.
        blocks: the same, counted in blocks.
        scenarios: the scenarios to simulate. By default the task's own.
        fit_model: the model to fit, if it differs from the generating model.
        pooling: with ``"partial"`` or ``"complete"``, each replication is a whole population.
        covariates, correlated, shared, reliability: as in ``fit``, for both simulating and fitting
            each population. Covariates are copied from the subjects of the trials. A fit supplies
            its own options, and is refitted if you add to them.
        subjects: the size of each population. By default as many as the trials or the fit have,
            or 10.
        sampler: the sampler of each fit, as in ``fit``.
        draws: the number of posterior draws in each replication. Importance sampling continues
            until the effective sample size is half of this.
        **running: where the study runs, which never changes its result. ``workers`` is the number
            of processes, by default one per core. ``executor`` (a ``concurrent.futures.Executor``)
            or ``scheduler`` (a Dask address) replaces the local processes. ``out`` is a folder
            that stores the results as they finish, so that the same call resumes and a larger
            ``n`` extends the study; ``overwrite`` starts it again. ``chunk_size`` is the number of
            replications in each unit of work.

    Returns:
        A ``Recovery``.

    Examples:
        >>> fp.recover(fp.Prototype(), task, n=100, seed=1, workers=1).summary()
        >>> grid = {"r": [0.5, 3], "q": [0.02, 0.6]}
        >>> sweep = fp.recover(fp.Prototype(), grid=grid, repeats=10, seed=1, workers=1)
        >>> sweep.summary(by=["r", "q"])

    References:
        Wilson, R. C., & Collins, A. G. E. (2019). Ten simple rules for the computational modeling
        of behavioral data. eLife, 8, e49547.
    """
    points = None if grid is None else Grid(grid)
    n = _replication_count(n, repeats, points)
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


def _replication_count(n: int | None, repeats: int | None, grid: Grid | None) -> int:
    """The number of replications in each condition, from either `n` or `repeats`."""
    if repeats is not None:
        if n is not None or grid is None:
            raise InputError(
                "repeats= counts the replications at each point of a grid=, and replaces n=. "
                + ("Give a grid." if n is None else "Give only one of the two.")
            )
        return require_count("repeats", repeats) * grid.size
    n = _DEFAULT_REPLICATIONS if n is None else require_count("n", n)
    if grid is not None and n < grid.size:
        raise InputError(
            f"n counts replications over the whole grid, which has {grid.size:,} points; got {n}. "
            f"For 5 at each point, use repeats=5 or n={5 * grid.size}."
        )
    return n


class Recovery(Estimates):
    """The result of ``recover``: the true value and the estimate in every replication.

    Examples:
        >>> study.summary(by="log_r", bins=2)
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

    def _recovered(self, table: pd.DataFrame, *, margin: float = 0) -> pd.Series:
        """The column ``recovered``, with the variance criteria relaxed by `margin` MCSEs."""
        errors = table.filter(like="_mcse").fillna(0)
        most_rmse = (
            table["parameter"].map(self._record["prior_sd"]) * (1 - LEAST_CONTRACTION) ** 0.5
        )
        passes = (
            (table["contraction"] + margin * errors["contraction_mcse"] >= LEAST_CONTRACTION)
            & (table["rmse"] - margin * errors["rmse_mcse"] <= most_rmse)
            & (table["coverage"] + 2 * errors["coverage_mcse"] >= _LEAST_COVERAGE)
        )
        undefined = table["rmse"].isna() & (table["failed"] < table["rounds"])
        recovered = passes.astype("boolean").mask(undefined)
        names = table["parameter"]
        for plain in set(self.parameters) - set(self.main_parameters):
            recovered[names == plain] = recovered[names == f"log_{plain}"].array
        return recovered

    def findings(self) -> list[str]:
        table = self.summary()
        sentences = self._region_findings()
        from_fit = self._record["settings"].get("fit") is not None
        if self.swept:
            sentences.append(f"The next figures pool the grid's {len(self.grid):,} points.")
        for name, rows in table.groupby("parameter", sort=False):
            if name not in self.main_parameters or rows["rmse"].isna().all():
                continue
            # A fitted population's own values vary too little for a correlation to mean much.
            worst = np.nan if from_fit and is_population_row(name) else rows["correlation"].min()
            grade = "well" if worst >= 0.8 else "moderately" if worst >= 0.5 else "poorly"
            opening = (
                f"is recovered {grade}: correlation {_format_range(rows['correlation'], '.2f')},"
            )
            opening = "has" if pd.isna(worst) else opening
            sentences.append(
                f"{name} {opening} RMSE {_format_range(rows['rmse'], '.2g')}"
                f", and its {INTERVAL:.0%} intervals cover the true value in "
                f"{_format_range(rows['coverage'], '.0%')} of replications."
            )
            sentences += _bias_findings(str(name), rows, self._varying_factors)
        true_zeros = [x for name in self.parameters for x in self._true_zero_findings(name)]
        sentences += self._tradeoff_findings() + true_zeros
        return sentences + self._caveats(table) + self._prior_dominated_findings(table)

    @property
    def _varying_factors(self) -> list[str]:
        """The labels that differ between conditions."""
        labels = pd.DataFrame(self._record["conditions"])
        return [str(name) for name in labels if labels[name].nunique() > 1]

    def _region_findings(self) -> list[str]:
        """Where in the sweep each parameter is not recovered, and what that means."""
        factors = [*map(self.column_of, self.swept), *self._varying_factors]
        if not self.swept and set(factors) <= {"scenario"}:
            return []
        if self.n < _LEAST_REPEATS * len(self.grid):
            return [f"To locate where recovery fails, use repeats={_LEAST_REPEATS} or more."]
        table = self.summary(by=self.swept)
        borderline = self._recovered(table, margin=2) != self._recovered(table, margin=-2)
        table = table.assign(borderline=borderline).dropna(subset="recovered")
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
        if close := int(table["borderline"].sum()):
            sentences.append(
                f"Monte Carlo error could reverse {close:,} of these "
                f"{count(len(table), 'judgement')}."
            )
        return sentences

    def _tradeoff_findings(self) -> list[str]:
        """The pairs whose errors are clearly and notably correlated, the strongest first."""
        table, names = self.tradeoffs(), self.main_parameters
        table = table[table["parameter"].map(names.index) < table["other"].map(names.index)]
        # A subject's error follows that of the population's mean, which is no trade-off.
        levels = table[["parameter", "other"]].map(is_population_row)
        table = table[levels["parameter"] == levels["other"]]
        size = table["error_correlation"].astype(float).abs()
        # The estimated MCSE is too small when n is small and r is near 1, so use Fisher's z too.
        rounds = min(int(cell.fitted.sum()) for cell in self.cells)
        threshold = np.maximum(
            np.tanh(3 / max(rounds - 3, 1) ** 0.5), 3 * table["error_correlation_mcse"]
        )
        table = table.assign(size=size.where(size > np.maximum(threshold, _NOTABLE_CORRELATION)))
        pairs = table.groupby(["parameter", "other"])
        notable = pairs["size"].max().dropna().sort_values(ascending=False).index
        correlations = pairs["error_correlation"]
        each = [
            f"{' and '.join(pair)} ({_format_range(correlations.get_group(pair), '.2f')})"
            for pair in notable[:_MOST_PAIRS]
        ]
        if len(notable) > _MOST_PAIRS:
            each.append(count(len(notable) - _MOST_PAIRS, "weaker pair"))
        if not each:
            return []
        return [f"These parameters trade off, as their errors are correlated: {'; '.join(each)}."]

    def _caveats(self, table: pd.DataFrame) -> list[str]:
        """Why a correct fit may have low coverage, and whether a pooled source was refitted."""
        settings, sentences = self._record["settings"], []
        fit = settings.get("fit") or {}
        is_low = (table["coverage"] + 2 * table["coverage_mcse"] < INTERVAL).any()
        if is_low and (fit or settings["grid"]):
            sentences.append(
                f"Coverage need not be {INTERVAL:.0%} here, since the true values do not come from "
                "the prior, which pulls the estimates towards its centre."
            )
        if fit.get("pooled") and not self._is_pooled:
            sentences.append(
                "Each replication is one subject, fitted alone under the model's prior. To recover "
                "the population and its effects with the pooled model, add pooling='partial'."
            )
        return sentences

    def _true_zero_findings(self, name: str) -> list[str]:
        """A sentence on any replications in which this parameter is the logarithm of a true 0."""
        bounds = np.concatenate(
            [c[f"q95_{name}"][c[f"true_{name}"] == -np.inf] for c in self.cells]
        )
        if not len(bounds):
            return []
        return [
            f"Where {name.removeprefix('log_')} is 0, in {len(bounds):,} replications, its 95% "
            f"upper bound is typically {np.exp(np.median(bounds)):.2g}. No interval can contain 0, "
            f"so the statistics of {name} leave those out."
        ]


def _bias_findings(name: str, rows: pd.DataFrame, varied: list[str]) -> list[str]:
    """A sentence on any bias, in each direction, that is both significant and substantial."""
    threshold = stdtrit(rows["rounds"] - rows["failed"] - 1, _BIAS_LEVEL) * rows["bias_mcse"]
    least, sentences = np.maximum(threshold, _NOTABLE_BIAS * rows["rmse"]), []
    for sign, side in ((-1, "low"), (1, "high")):
        if len(clear := rows[sign * rows["bias"] > least]):
            where = ""
            if len(clear) < len(rows):
                biased = rows.index.isin(clear.index)
                where = f" ({describe_regions(rows[varied], biased, 'condition')})"
            size = _format_range(clear["bias"].abs(), ".2g")
            sentences.append(f"The estimates of {name} are biased: {size} too {side}{where}.")
    return sentences


def _format_range(values: pd.Series, style: str) -> str:
    low, high = format(values.min(), style), format(values.max(), style)
    return low if low == high else f"{low} to {high}"
