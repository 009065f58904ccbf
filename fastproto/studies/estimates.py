"""Comparing estimates with true values, in tables whose size does not depend on n."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from fastproto.checks.contraction import LEAST_CONTRACTION
from fastproto.checks.wording import and_list
from fastproto.errors import InputError, as_list, require_choice, require_count
from fastproto.models.grid import Grid
from fastproto.models.parameters import EFFECT_PREFIX
from fastproto.models.population.rows import CORRELATION_PREFIXES
from fastproto.studies.moments import Estimate, Groups
from fastproto.studies.study import Cell, Study

INTERVAL = 0.9  # the posterior mass between q5 and q95
MEASURES = ("bias", "rmse", "correlation", "coverage", "contraction", "width")
STATISTICS = (*MEASURES, *(f"{x}_mcse" for x in MEASURES), "rounds", "failed", "unconverged")
_DEFAULT_BINS = 5  # of true values that were drawn at random
_RESERVED_COLUMNS = {*STATISTICS, "parameter", "recovered"}


class Estimates(Study):
    """A study in which parameters were estimated."""

    @property
    def parameters(self) -> list[str]:
        """The estimated parameters. In a population, a subject-level one is the first subject's.

        If ``log_x`` has a wide prior, x is omitted, because its tail dominates its moments.
        """
        return list(self._record["prior_sd"])

    @property
    def main_parameters(self) -> list[str]:
        """`parameters`, without each x whose ``log_x`` is also listed."""
        return without_plain_scale(self.parameters)

    @cached_property
    def grid(self) -> pd.DataFrame:
        """A row for each point of the grid, in the user's terms. It is empty without a grid."""
        spec = self._record["settings"].get("grid")
        return pd.DataFrame() if spec is None else Grid.from_spec(spec).labels()

    @property
    def swept(self) -> list[str]:
        """The names in the grid that take more than one value."""
        return [str(name) for name in self.grid if self.grid[name].nunique() > 1]

    def column_of(self, name: str) -> str:
        """The column in which `accuracy` lists the true values of a name in `by`."""
        return f"true_{name}" if name in _RESERVED_COLUMNS else name

    def accuracy(
        self, *, by: str | Sequence[str] | None = None, bins: int | None = None
    ) -> pd.DataFrame:
        """A row for each condition and parameter, and each combination of the true values `by`.

        ``bias``, ``rmse`` and ``correlation`` compare the posterior mean with the truth.
        ``coverage`` and ``width`` are those of the 90% interval. ``contraction`` is 1 − the mean
        posterior variance divided by the prior variance. Each ``_mcse`` is a Monte Carlo standard
        error.

        A true x of 0 has no logarithm, so the first four statistics of ``log_x`` omit those
        replications.

        Args:
            by: names of true values, such as ``["r", "q"]``. Those of the grid keep their values.
                Others are cut into bins of equal counts, each labelled by its median.
            bins: the maximum number of bins. By default 5 for values that were drawn, and no limit
                for a grid's.
        """
        if not isinstance(by, str | list | tuple | None):
            raise InputError(f"by must be a parameter's name, or a list of them; got {by!r}.")
        if bins is not None:
            require_count("bins", bins, most=1000)
        varied = list(self.cells[0].labels)
        names = as_list(by)
        for name in names:
            require_choice(
                "Each of by", name, dict.fromkeys([*self.grid, *self.true_names, *varied])
            )
        factors = {self.column_of(x): self._levels(x, bins) for x in names if x not in varied}
        parts = []
        for i, cell in enumerate(self.cells):
            groups = Groups.single(cell.counts["rounds"])
            keys = pd.DataFrame(index=[0])
            if factors:
                rounds = pd.DataFrame({name: x[i][cell.done] for name, x in factors.items()})
                grouped = rounds.groupby(list(factors))
                groups = Groups(grouped.ngroup().to_numpy(), grouped.ngroups)
                keys = grouped.size().index.to_frame(index=False)
            fitted = groups[cell.fitted[cell.done]]
            counts = {"rounds": groups.sizes, "failed": groups.sizes - fitted.sizes}
            counts["unconverged"] = fitted[cell["converged"] == 0].sizes
            labels = {name: keys[name].array for name in keys} | cell.labels
            each = [
                pd.DataFrame(
                    labels | {"parameter": name} | _accuracy(cell, fitted, name, sd) | counts
                )
                for name, sd in self._record["prior_sd"].items()
            ]
            parts.append(pd.concat(each).sort_index(kind="stable"))
        return pd.concat([x for x in parts if len(x)] or parts, ignore_index=True)

    def _levels(self, name: str, bins: int | None) -> np.ndarray:
        """[conditions, n] the true value of each replication, or the median of its bin."""
        done = self._table.done
        if name in self.grid:
            given = self.grid[name].to_numpy()
            values = np.broadcast_to(given[np.arange(self.n) % len(given)], done.shape)
        else:
            values = self._table.numbers[f"true_{name}"]
        vectors = vector_prefixes(self.grid)
        spellings = {name, f"log_{name}", name.removeprefix("log_")}
        if bins is None and not (spellings & set(self.grid) or name.startswith(vectors)):
            bins = _DEFAULT_BINS
        if bins is None or values.dtype.kind != "f" or len(np.unique(values[done])) <= bins:
            return values
        place, _ = _bin(values[done], bins, even=False)
        medians = np.zeros(done.shape)
        medians[done] = pd.Series(values[done]).groupby(place).transform("median")
        return medians

    def tradeoffs(self) -> pd.DataFrame:
        """Which parameters trade off: a row for each condition and ordered pair of parameters.

        ``error_correlation`` is the correlation of the errors (posterior mean − truth) of
        ``parameter`` and ``other``. ``cross_correlation`` is that of the true ``parameter`` with
        the estimate of ``other``. Perfect recovery would make it ``true_correlation``, that of the
        two true values. Each ``_mcse`` is a Monte Carlo standard error.
        """
        measures = ("error_correlation", "cross_correlation", "true_correlation")
        rows = []
        for cell in self.cells:
            for pair in permutations(self.main_parameters, 2):
                true, mean = (np.array([cell[f"{x}_{y}"] for y in pair]) for x in ("true", "mean"))
                finite = np.isfinite(true).all(axis=0)
                true, mean = true[:, finite], mean[:, finite]
                together = Groups.single(int(finite.sum()))
                pairs = (mean - true, (true[0], mean[1]), true)
                found = np.array([together.correlation(*x) for x in pairs])[..., 0]
                rows.append([*cell.labels.values(), *pair, *found[:, 0], *found[:2, 1]])
        columns = [*self.cells[0].labels, "parameter", "other", *measures]
        return pd.DataFrame(rows, columns=columns + [f"{x}_mcse" for x in measures[:2]])

    def binned(self, *, bins: int = 20) -> pd.DataFrame:
        """The posterior means, binned by true value: one row per parameter and bin.

        Bins hold equal numbers of replications, or one value each of a grid. The columns are
        ``true`` (the bin's mean), ``rounds``, the ``mean``, ``q5``, ``q25``, ``q50``, ``q75`` and
        ``q95`` of the estimates, and ``coverage``.
        """
        require_count("bins", bins, most=1000)

        def rows(cell: Cell) -> Iterator[dict[str, Any]]:
            for name in self.parameters:
                true, mean, covered = _truths_and_estimates(cell, name)
                place, _ = _bin(true, bins, even=False)
                for i in np.unique(place):
                    in_bin = place == i
                    levels = (5, 25, 50, 75, 95)
                    quantiles = zip(levels, np.percentile(mean[in_bin], levels), strict=True)
                    yield {
                        "parameter": name,
                        "true": true[in_bin].mean(),
                        "rounds": int(in_bin.sum()),
                        "mean": mean[in_bin].mean(),
                        **{f"q{level}": value for level, value in quantiles},
                        "coverage": covered[in_bin].mean(),
                    }

        return self._tabulate(rows)

    def trouble(
        self, x: str | None = None, y: str | None = None, *, bins: int = 12
    ) -> pd.DataFrame:
        """Where fits failed: a row for each occupied tile in the plane of two true parameters.

        By default these are the first two parameters, or the only one twice. The columns are their
        names ``x`` and ``y``, the tile's ``x_low``, ``x_high``, ``y_low`` and ``y_high``, its
        ``rounds``, how many ``failed`` or were ``unconverged``, the ``share`` that did either,
        and the smallest ESS, ``min_ess``.
        """
        require_count("bins", bins, most=1000)
        x = self.parameters[0] if x is None else x
        y = next((name for name in self.parameters if name != x), x) if y is None else y
        axes = {"x": self._true_column("x", x), "y": self._true_column("y", y)}

        def blocks(cell: Cell) -> Iterator[dict[str, Any]]:
            converged, ess = (cell.numbers[name][cell.done] for name in ("converged", "ess"))
            (i, x_edges), (j, y_edges) = (
                _bin(cell.numbers[column][cell.done], bins, even=True) for column in axes.values()
            )
            tiles, tile, rounds = np.unique(i * bins + j, return_inverse=True, return_counts=True)
            failed, unconverged = (
                np.bincount(tile[bad], minlength=len(tiles))
                for bad in (np.isnan(converged), converged == 0)
            )
            least = np.full(len(tiles), np.nan)
            np.fmin.at(least, tile, ess)
            i, j = np.divmod(tiles, bins)
            yield {
                "x": x,
                "y": y,
                "x_low": x_edges[i],
                "x_high": x_edges[i + 1],
                "y_low": y_edges[j],
                "y_high": y_edges[j + 1],
                "rounds": rounds,
                "failed": failed,
                "unconverged": unconverged,
                "share": (failed + unconverged) / rounds,
                "min_ess": least,
            }

        return self._stack(blocks)

    @property
    def true_names(self) -> list[str]:
        """The parameters whose true values are recorded, estimated or not."""
        return [x.removeprefix("true_") for x in self._table.numbers if x.startswith("true_")]

    def _true_column(self, argument: str, parameter: str) -> str:
        require_choice(argument, parameter, self.true_names)
        return f"true_{parameter}"

    def _prior_dominated_findings(self, table: pd.DataFrame) -> list[str]:
        """A sentence that names any parameters whose posterior is dominated by the prior."""
        best = table.groupby("parameter", sort=False)["contraction"].max()
        weak = [
            f"{name} (contraction {value:.2f})"
            for name, value in best.items()
            if value < LEAST_CONTRACTION and f"log_{name}" not in best
        ]
        return [f"The posterior is mostly prior for {and_list(weak)}."] if weak else []


def without_plain_scale(names: Sequence[str]) -> list[str]:
    """The names, without each x whose ``log_x`` is also among them."""
    return [name for name in names if f"log_{name}" not in names]


def vector_prefixes(grid: pd.DataFrame) -> tuple[str, ...]:
    """The prefixes, such as ``w_``, of the elements of the vectors that a grid sets."""
    return tuple(f"{name}_" for name in grid if grid[name].dtype.kind != "f")


def is_population_row(parameter: str) -> bool:
    """Whether a row belongs to a population, and not to one subject."""
    return parameter.startswith(("pop_", EFFECT_PREFIX, *CORRELATION_PREFIXES))


def mean_and_error(x: np.ndarray) -> tuple[float, float]:
    """The mean of x and its Monte Carlo standard error, or NaN if x has too few values."""
    mean, error = Groups.single(len(x)).mean(x)
    return float(mean[0]), float(error[0])


def _truths_and_estimates(cell: Cell, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The finite true values, their estimates, and whether the interval covers each."""
    true = cell[f"true_{name}"]
    covered = (cell[f"q5_{name}"] <= true) & (true <= cell[f"q95_{name}"])
    finite = np.isfinite(true)
    return true[finite], cell[f"mean_{name}"][finite], covered[finite]


def _accuracy(cell: Cell, fitted: Groups, name: str, prior_sd: float) -> dict[str, np.ndarray]:
    """[groups] each of `MEASURES`, and then their errors."""
    true, mean, covered = _truths_and_estimates(cell, name)
    finite = fitted[np.isfinite(cell[f"true_{name}"])]
    found: dict[str, Estimate] = {
        "bias": finite.mean(mean - true),
        "rmse": finite.root_mean_square(mean - true),
        "correlation": finite.correlation(true, mean),
        "coverage": finite.mean(covered),
        "contraction": fitted.mean(1 - (cell[f"sd_{name}"] / prior_sd) ** 2),
        "width": fitted.mean(cell[f"q95_{name}"] - cell[f"q5_{name}"]),
    }
    errors = {f"{measure}_mcse": error for measure, (_, error) in found.items()}
    return {measure: value for measure, (value, _) in found.items()} | errors


def _bin(x: np.ndarray, bins: int, *, even: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each value's bin, and the bin edges.

    Bins have equal widths if `even`, and otherwise equal counts. If there are no more distinct
    values than bins, each value gets its own.
    """
    values = np.unique(x[np.isfinite(x)]) if np.isfinite(x).any() else np.zeros(1)
    if len(values) == 1:
        edges = values[0] + np.array([-0.5, 0.5])
    elif len(values) <= bins:
        middles = (values[1:] + values[:-1]) / 2
        edges = np.r_[2 * values[0] - middles[0], middles, 2 * values[-1] - middles[-1]]
    elif even:
        edges = np.linspace(values[0], values[-1], bins + 1)
    else:
        edges = np.quantile(values, np.linspace(0, 1, bins + 1))
    return np.searchsorted(edges[1:-1], x, side="right"), edges
