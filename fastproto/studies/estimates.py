"""Estimates beside true values, reduced to tables that stay small at any number of rounds."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fastproto.checks.contraction import LEAST_CONTRACTION
from fastproto.errors import require_choice, require_count
from fastproto.models.parameters import EFFECT_PREFIX
from fastproto.studies.study import Cell, Study

INTERVAL = 0.9  # the share of a posterior between its q5 and q95


class Estimates(Study):
    """A study in which parameters were estimated."""

    @property
    def parameters(self) -> list[str]:
        """Those estimated. In a population, a subject's parameter is the first subject's.

        The x of a ``log_x`` with a wide prior is left out, since its far tail decides its moments.
        """
        return list(self._record["prior_sd"])

    def accuracy(self) -> pd.DataFrame:
        """A row for each setup and parameter.

        ``bias``, ``rmse`` and ``correlation`` set the posterior mean by the truth. ``coverage``
        and ``width`` are those of the 90% interval. ``contraction`` is 1 − the mean posterior
        variance over the prior's. Each ``_mcse`` is a Monte Carlo standard error.

        A true x of 0 has no logarithm, so the first four leave those rounds out for ``log_x``.
        """

        def rows(cell: Cell) -> Iterator[dict[str, Any]]:
            for name, prior_sd in self._record["prior_sd"].items():
                yield {"parameter": name, **_accuracy(cell, name, prior_sd), **cell.counts}

        return self._tabulate(rows)

    def binned(self, *, bins: int = 20) -> pd.DataFrame:
        """The posterior means of rounds with like true values: a row a parameter and bin.

        Bins hold equal numbers of rounds, or one value each of a grid. The columns are ``true``
        (the bin's mean), ``rounds``, the ``mean``, ``q5``, ``q25``, ``q50``, ``q75`` and ``q95``
        of the estimates, and ``coverage``.
        """
        require_count("bins", bins, most=1000)

        def rows(cell: Cell) -> Iterator[dict[str, Any]]:
            for name in self.parameters:
                true, mean, covered = _against_truth(cell, name)
                place, _ = _bin(true, bins, even=False)
                for i in np.unique(place):
                    mine = place == i
                    levels = (5, 25, 50, 75, 95)
                    quantiles = zip(levels, np.percentile(mean[mine], levels), strict=True)
                    yield {
                        "parameter": name,
                        "true": true[mine].mean(),
                        "rounds": int(mine.sum()),
                        "mean": mean[mine].mean(),
                        **{f"q{level}": value for level, value in quantiles},
                        "coverage": covered[mine].mean(),
                    }

        return self._tabulate(rows)

    def trouble(
        self, x: str | None = None, y: str | None = None, *, bins: int = 12
    ) -> pd.DataFrame:
        """Where fits had trouble: a row for each occupied tile in the plane of two true parameters.

        These are by default the first two; with only one, it is both. The columns are their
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
            (i, across), (j, up) = (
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
                **{"x": x, "y": y, "x_low": across[i], "x_high": across[i + 1]},
                **{"y_low": up[j], "y_high": up[j + 1], "rounds": rounds, "failed": failed},
                **{"unconverged": unconverged, "share": (failed + unconverged) / rounds},
                "min_ess": least,
            }

        return self._stack(blocks)

    def _true_column(self, argument: str, parameter: str) -> str:
        names = [name[5:] for name in self._table.numbers if name.startswith("true_")]
        require_choice(argument, parameter, names)
        return f"true_{parameter}"

    def _mostly_prior(self, table: pd.DataFrame) -> list[str]:
        """A sentence on the parameters that the trials say little about, if there are any."""
        best = table.groupby("parameter", sort=False)["contraction"].max()
        weak = [
            f"{name} (contraction {value:.2f})"
            for name, value in best.items()
            if value < LEAST_CONTRACTION and f"log_{name}" not in best
        ]
        return [f"Mostly prior, so little is learnt about: {', '.join(weak)}."] if weak else []


def is_shared(parameter: str) -> bool:
    """Whether a row belongs to a population, and not to one subject."""
    return parameter.startswith(("pop_", EFFECT_PREFIX))


def mean_and_error(x: np.ndarray) -> tuple[float, float]:
    """The mean over rounds and its Monte Carlo standard error. NaN where there are too few."""
    error = x.std(ddof=1) / len(x) ** 0.5 if len(x) > 1 else np.nan
    return float(x.mean()) if len(x) else np.nan, float(error)


def _against_truth(cell: Cell, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The finite true values, their estimates, and whether the interval holds each."""
    true = cell[f"true_{name}"]
    covered, finite = (
        (cell[f"q5_{name}"] <= true) & (true <= cell[f"q95_{name}"]),
        np.isfinite(true),
    )
    return true[finite], cell[f"mean_{name}"][finite], covered[finite]


@np.errstate(all="ignore")
def _accuracy(cell: Cell, name: str, prior_sd: float) -> dict[str, float]:
    true, mean, covered = _against_truth(cell, name)
    square, square_error = mean_and_error((mean - true) ** 2)
    found = {
        "bias": mean_and_error(mean - true),
        "rmse": (square**0.5, square_error / (2 * np.sqrt(square))),
        "correlation": _correlation(true, mean),
        "coverage": mean_and_error(covered),
        "contraction": mean_and_error(1 - (cell[f"sd_{name}"] / prior_sd) ** 2),
        "width": mean_and_error(cell[f"q95_{name}"] - cell[f"q5_{name}"]),
    }
    errors = {f"{measure}_mcse": error for measure, (_, error) in found.items()}
    return {measure: value for measure, (value, _) in found.items()} | errors


def _correlation(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Pearson's r, and its error from each round's influence, which assumes no normality."""
    if len(x) < 3 or not np.ptp(x) > 0 or not np.ptp(y) > 0:
        return np.nan, np.nan
    x, y = (x - x.mean()) / x.std(), (y - y.mean()) / y.std()
    r = float((x * y).mean())
    return r, mean_and_error(x * y - r * (x**2 + y**2) / 2)[1]


def _bin(x: np.ndarray, bins: int, *, even: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each value's bin, and the edges: of `even` widths, of equal counts, or round a few values."""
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
