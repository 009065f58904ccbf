"""Recovery and calibration studies. No figure grows with the number of rounds."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fastproto.errors import InputError
from fastproto.report.figures import canvas, marks
from fastproto.report.figures.canvas import PAGE
from fastproto.report.figures.draws import (
    Names,
    at_most,
    choose,
    counted,
    require_result,
)
from fastproto.report.figures.lettering import SMALL
from fastproto.report.figures.marks import BLUE, GREY, INK, PALE, RED
from fastproto.studies.calibration import LEVEL, RANKS, Calibration
from fastproto.studies.design import Design
from fastproto.studies.estimates import Estimates
from fastproto.studies.study import Study

_MOST_QUANTITIES = 16
_BAR = 0.6  # inches, for a colour bar and its labels
_MOST_DOTS = 400
_LEAST_BANDED = 100  # rounds; with fewer, the points say it all


def plot_recovery(study: Estimates, *, parameters: Names = None, width: float = PAGE) -> Figure:
    """Posterior means against true values: the first 400 rounds, and bands from all of them.

    fp.plot_recovery(fp.recover(fit), width=3.4).savefig("recovery.pdf")
    """
    require_rounds(study, Estimates, "recover or sbc")
    names = quantity_names(study.parameters, parameters)
    fewest = min(int(cell.fitted.sum()) for cell in study.cells)
    binned = study.binned(bins=min(int(fewest**0.5 / 2), 60) if fewest >= _LEAST_BANDED else 1)
    shown = at_most(_most_quantities(study, width), names, parameters)
    title = counted("", shown, names, "parameters")
    figure, places = _grid(study, shown, width, height=2.0, widest=3.7)
    keys: dict[str, Any] = {}
    for axes, c, name in places:
        cell = study.cells[c]
        first = np.flatnonzero(cell.fitted)[:_MOST_DOTS]
        true, mean = (cell.numbers[f"{x}_{name}"][first] for x in ("true", "mean"))
        keys["a round"] = marks.dots(axes, true, mean, GREY, zorder=0.5)
        if len(rows := _rows(binned, study, c, name)) > 1:
            quantiles = rows[["q5", "q25", "q50", "q75", "q95"]].to_numpy().T
            keys |= marks.bands(axes, rows["true"].to_numpy(), quantiles)
        if len(finite := true[np.isfinite(true)]):
            ends = [finite.min(), finite.max()]
            (keys["perfect recovery"],) = axes.plot(ends, ends, color=INK, lw=0.8, linestyle="--")
        canvas.label(axes, f"true {name}", "posterior mean", _setup(study, c))
    return canvas.finish(figure, keys, title)


def plot_sbc_ranks(study: Calibration, *, parameters: Names = None, width: float = PAGE) -> Figure:
    """Histograms of the truth's rank among posterior draws, with a band for all bars together.

    fp.plot_sbc_ranks(fp.sbc(model), parameters=["log_r"])
    """
    require_rounds(study, Calibration, "sbc")
    table = study.histogram(bins=20 if study.n >= 400 else 10)
    title, names = _ranked_names(study, parameters, width)
    figure, places = _grid(study, names, width, height=1.3)
    keys: dict[str, Any] = {}
    for axes, c, name in places:
        rows = _rows(table, study, c, name)
        count, edges = rows["count"].to_numpy(), np.append(rows["start"], RANKS)
        expected, lower, upper = rows[["expected", "lower", "upper"]].iloc[0]
        band = axes.fill_between([0, RANKS], lower, upper, color=PALE, linewidth=0)
        keys[f"{1 - LEVEL:.0%} band"], keys["uniform"] = (
            band,
            marks.reference_line(axes, y=expected),
        )
        (keys["ranks"],) = axes.step(edges, [count[0], *count], color=BLUE, linewidth=1.5)
        if (outside := (count < lower) | (count > upper)).any():
            middles = (edges[1:] + edges[:-1]) / 2
            keys["outside"] = marks.dots(axes, middles[outside], count[outside], RED, marker="D")
        canvas.label(axes, f"rank of {name}", "rounds", _setup(study, c))
    return canvas.finish(figure, keys, title)


def plot_sbc_ecdf(study: Calibration, *, parameters: Names = None, width: float = PAGE) -> Figure:
    """The ranks' ECDF less the uniform one, in the simultaneous band that gives the verdict.

    fp.plot_sbc_ecdf(fp.sbc(model), parameters=["log_r"])
    """
    require_rounds(study, Calibration, "sbc")
    table = study.ecdf()
    title, names = _ranked_names(study, parameters, width)
    figure, places = _grid(study, names, width, height=1.3)
    keys: dict[str, Any] = {}
    for axes, c, name in places:
        rows = _rows(table, study, c, name)
        x, y, lower, upper = rows[["x", "difference", "lower", "upper"]].to_numpy().T
        keys[f"{1 - LEVEL:.0%} band"] = axes.fill_between(x, lower, upper, color=PALE, linewidth=0)
        keys["uniform"] = marks.reference_line(axes, y=0)
        (keys["ranks"],) = axes.plot(x, y, color=BLUE, linewidth=1.3)
        if (outside := (y < lower) | (y > upper)).any():
            look = {"marker": "D", "markersize": 2.5, "alpha": 1}
            keys["outside"] = marks.dots(axes, x[outside], y[outside], RED, **look)
        canvas.label(axes, f"relative rank of {name}", "ECDF − uniform", _setup(study, c))
    return canvas.finish(figure, keys, title)


def plot_trouble(
    study: Estimates, *, x: str | None = None, y: str | None = None, width: float = PAGE
) -> Figure:
    """Where fits had trouble, in the plane of two true parameters (by default the first two).

        fp.plot_trouble(study, x="log_r", y="log_q")

    Each setup has the share of rounds that failed or did not converge, and the least ESS.
    """
    require_result("study", study, Estimates, "recover or sbc")
    table = study.trouble(x, y, bins=int(np.clip((study.n / 4) ** 0.5, 3, 16)))
    if table.empty:
        raise InputError("The study has no finished round to draw.")
    measures = {
        "share": ("share in trouble", "Oranges", 0, max(table["share"].max(), 0.01)),
        "min_ess": ("least ESS", "Blues_r", 0, max(table["min_ess"].fillna(0).max() * 1.25, 1)),
    }
    columns = 2 if width > 5 else 1  # a panel gives up room to its colour bar
    figure, grid = canvas.panels(
        2 * len(study.cells), columns=columns, height=2.0, widest=3.6, width=width
    )
    for i, axes in enumerate(grid):
        rows = _rows(table, study, i // 2)
        column, (title, colours, low, high) = list(measures.items())[i % 2]
        setup = _setup(study, i // 2)
        box = axes.get_position()
        axes.set_position((box.x0, box.y0, box.width - _BAR / width, box.height))
        canvas.label(axes, f"true {table['x'][0]}", f"true {table['y'][0]}", setup)
        if rows.empty:
            continue
        across, up = (np.union1d(rows[f"{a}_low"], rows[f"{a}_high"]) for a in "xy")
        tiles = np.full((len(up) - 1, len(across) - 1), np.nan)
        tiles[up.searchsorted(rows["y_low"]), across.searchsorted(rows["x_low"])] = rows[column]
        axes.set_facecolor(PALE)
        mesh = axes.pcolormesh(across, up, tiles, cmap=colours, norm=Normalize(low, high))
        mesh.set(edgecolor="face", linewidth=0.3)
        side = axes.inset_axes((1.03, 0, 0.04, 1))
        bar = figure.colorbar(mesh, cax=side, ticks=MaxNLocator(4, steps=[1, 2, 5, 10]))
        bar.set_label(title, fontsize=SMALL)
        side.tick_params(labelsize=SMALL)
    return canvas.finish(figure, {"no round, or no fit": grid[0].fill([], [], color=PALE)[0]})


def require_rounds(study: Study, kind: type, source: str) -> None:
    require_result("study", study, kind, source)
    if not any(cell.fitted.any() for cell in study.cells):
        raise InputError("No round has a fit, so there is nothing to draw.")


def quantity_names(known: list[str], parameters: Names) -> list[str]:
    """By default all but the x beside each log x."""
    return choose(known, [name for name in known if f"log_{name}" not in known], parameters)


def _most_quantities(study: Estimates, width: float) -> int:
    return max(min(_MOST_QUANTITIES, canvas.most_panels(width) // len(study.cells)), 1)


def _ranked_names(study: Calibration, parameters: Names, width: float) -> tuple[str, list[str]]:
    """A title and `quantity_names`, cut down to the worst if they are too many."""
    names, most = quantity_names(study.quantities, parameters), _most_quantities(study, width)
    if parameters is not None or len(names) <= most:
        return "", names
    worst = study.summary().groupby("parameter")["band_ratio"].max()[names]
    shown = list(worst.sort_values(ascending=False).index[:most])
    return counted("", shown, names, "quantities"), shown


def _grid(
    study: Estimates, names: list[str], width: float, **options: Any
) -> tuple[Figure, list[tuple[Axes, int, str]]]:
    """A panel for each quantity and setup, with several setups side by side."""
    setups = len(study.cells)
    columns = setups if 1 < setups <= 4 else 4
    figure, grid = canvas.panels(len(names) * setups, columns=columns, width=width, **options)
    return figure, [(axes, i % setups, names[i // setups]) for i, axes in enumerate(grid)]


def _rows(table: pd.DataFrame, study: Estimates, c: int, name: str | None = None) -> pd.DataFrame:
    wanted = study.cells[c].labels | ({} if name is None else {"parameter": name})
    return table[np.all([table[key] == value for key, value in wanted.items()], axis=0)]


def _setup(study: Estimates, c: int) -> str:
    """What tells setup c from the study's others."""
    labels = study.cells[c].labels
    varied = len({cell.labels["scenario"] for cell in study.cells}) > 1
    sizes = []
    if isinstance(study, Design):
        each = (
            labels["blocks"] if study.length == "blocks" else labels["trials"] // labels["subjects"]
        )
        sizes = [f"{labels['subjects']} × {each} {study.length}"]
    return ", ".join([labels["scenario"]] * varied + sizes)
