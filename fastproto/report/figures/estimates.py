"""Recovery and calibration studies. No figure grows with the number of replications."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from fastproto.errors import InputError
from fastproto.report.figures import marks, style
from fastproto.report.figures.canvas import COLOUR_BAR, Canvas, Legend, Target, canvas_for
from fastproto.report.figures.selection import Names, at_most, choose, require_result, with_count
from fastproto.studies.calibration import LEVEL, RANKS, Calibration
from fastproto.studies.design import Design
from fastproto.studies.estimates import Estimates, without_plain_scale
from fastproto.studies.study import Study

_MAX_QUANTITIES = 16
_MAX_DOTS = 400
_MIN_BANDED = 100  # replications; with fewer, only the points are drawn


def plot_recovery(
    study: Estimates,
    *,
    parameters: Names = None,
    natural_scale: bool = False,
    width: float | None = None,
    ax: Target = None,
) -> Figure:
    """Draw parameter recovery: posterior means against true values.

    The points are the first 400 replications, and the bands summarise all of them.

    Args:
        study: the result of `recover` or `sbc`.
        parameters: the names of those to draw; by default as many as fit the figure.
        natural_scale: whether to draw each ``log_x`` as x, on logarithmic axes. Its estimate is
            then the geometric posterior mean. ``parameters="r"`` draws the arithmetic mean on
            linear axes.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_recovery(study, parameters="log_r", width=3.4).savefig("recovery.png")
    """
    canvas = canvas_for(ax, width)
    require_rounds(study, Estimates, "recover or sbc")
    names = quantity_names(study.parameters, parameters)
    fewest = min(int(cell.fitted.sum()) for cell in study.cells)
    binned = study.binned(bins=min(int(fewest**0.5 / 2), 60) if fewest >= _MIN_BANDED else 1)
    shown = at_most(_most_quantities(canvas, study), names, parameters)
    title = with_count("", shown, names, "parameters")
    places = _grid(canvas, study, shown, height=2.0, widest=3.7)
    legend: Legend = {}
    for axes, c, name in places:
        cell = study.cells[c]
        first = np.flatnonzero(cell.fitted)[:_MAX_DOTS]
        label, convert = on_natural_scale(study, name, natural_scale)
        true, mean = (cell.numbers[f"{x}_{name}"][first] for x in ("true", "mean"))
        true, mean = convert(true[np.isfinite(true)]), convert(mean[np.isfinite(true)])
        legend["a replication"] = marks.dots(axes, true, mean, style.muted(), zorder=0.5)
        if len(rows := condition_rows(binned, study, c, name)) > 1:
            quantiles = rows[["q5", "q25", "q50", "q75", "q95"]].to_numpy().T
            legend |= marks.bands(
                axes, convert(rows["true"].to_numpy()), convert(quantiles), style.colour(0)
            )
        if len(true):
            ends = [true.min(), true.max()]
            (legend["perfect recovery"],) = axes.plot(
                ends, ends, color=style.foreground(), lw=0.8, linestyle="--"
            )
        if label != name:
            use_natural_axis(axes, "xy")
        estimate = "posterior mean" if label == name else "geometric posterior mean"
        canvas.label(axes, f"true {label}", estimate, condition_title(study, c))
    return canvas.finish(legend, title)


def plot_sbc_ranks(
    study: Calibration, *, parameters: Names = None, width: float | None = None, ax: Target = None
) -> Figure:
    """Draw the rank histograms of simulation-based calibration, with a simultaneous band.

    Each counts the true value's rank among the posterior draws. A slope means bias, a U shape too
    narrow a posterior, and a hump too wide a one.

    Args:
        study: the result of `sbc`.
        parameters: the quantities to draw; by default the 16 that are worst calibrated.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> calibration = fp.sbc(fp.Prototype(), task, n=20, seed=1, workers=1)
        >>> fp.plot_sbc_ranks(calibration, parameters="log_r")
    """
    canvas = canvas_for(ax, width)
    require_rounds(study, Calibration, "sbc")
    table = study.histogram(bins=20 if study.n >= 400 else 10)
    title, names = _ranked_names(canvas, study, parameters)
    places = _grid(canvas, study, names, height=1.3)
    legend: Legend = {}
    for axes, c, name in places:
        rows = condition_rows(table, study, c, name)
        count, edges = rows["count"].to_numpy(), np.append(rows["start"], RANKS)
        expected, lower, upper = rows[["expected", "lower", "upper"]].iloc[0]
        band = axes.fill_between([0, RANKS], lower, upper, color=style.faint(), linewidth=0)
        legend[f"{1 - LEVEL:.0%} band"] = band
        legend["uniform"] = marks.reference_line(axes, y=expected)
        (legend["ranks"],) = axes.step(
            edges, [count[0], *count], color=style.colour(0), linewidth=1.5
        )
        if (outside := (count < lower) | (count > upper)).any():
            middles = (edges[1:] + edges[:-1]) / 2
            legend["outside"] = marks.dots(
                axes, middles[outside], count[outside], style.colour(1), marker="D"
            )
        canvas.label(axes, f"rank of {name}", "replications", condition_title(study, c))
    return canvas.finish(legend, title)


def plot_sbc_ecdf(
    study: Calibration, *, parameters: Names = None, width: float | None = None, ax: Target = None
) -> Figure:
    """Draw the ECDF difference plots of simulation-based calibration.

    Each is the ranks' ECDF minus the uniform one, with the simultaneous band on which the verdict
    is based.

    Args:
        study: the result of `sbc`.
        parameters: the quantities to draw; by default the 16 that are worst calibrated.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> calibration = fp.sbc(fp.Prototype(), task, n=20, seed=1, workers=1)
        >>> fp.plot_sbc_ecdf(calibration, parameters="log_r")
    """
    canvas = canvas_for(ax, width)
    require_rounds(study, Calibration, "sbc")
    table = study.ecdf()
    title, names = _ranked_names(canvas, study, parameters)
    places = _grid(canvas, study, names, height=1.3)
    legend: Legend = {}
    for axes, c, name in places:
        rows = condition_rows(table, study, c, name)
        x, y, lower, upper = rows[["x", "difference", "lower", "upper"]].to_numpy().T
        legend[f"{1 - LEVEL:.0%} band"] = axes.fill_between(
            x, lower, upper, color=style.faint(), linewidth=0
        )
        legend["uniform"] = marks.reference_line(axes, y=0)
        (legend["ranks"],) = axes.plot(x, y, color=style.colour(0), linewidth=1.3)
        if (outside := (y < lower) | (y > upper)).any():
            props = {"marker": "D", "markersize": 2.5, "alpha": 1}
            legend["outside"] = marks.dots(axes, x[outside], y[outside], style.colour(1), **props)
        canvas.label(axes, f"relative rank of {name}", "ECDF − uniform", condition_title(study, c))
    return canvas.finish(legend, title)


def plot_trouble(
    study: Estimates,
    *,
    x: str | None = None,
    y: str | None = None,
    width: float | None = None,
    ax: Target = None,
) -> Figure:
    """Draw where in parameter space a study's fits failed or did not converge.

    Each condition gets a heat map of the share of such replications, and one of the smallest
    effective sample size.

    Args:
        study: the result of `recover` or `sbc`.
        x: the true parameter along the x axis; by default the first.
        y: the true parameter along the y axis; by default the second.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_trouble(study, x="log_r", y="log_q")
    """
    canvas = canvas_for(ax, width)
    require_result("study", study, Estimates, "recover or sbc")
    table = study.trouble(x, y, bins=int(np.clip((study.n / 4) ** 0.5, 3, 16)))
    if table.empty:
        raise InputError("The study has no finished replication to draw.")
    measures = {
        "share": ("failed or unconverged", "Oranges", 0, max(table["share"].max(), 0.01)),
        "min_ess": ("smallest ESS", "Blues_r", 0, max(table["min_ess"].fillna(0).max() * 1.25, 1)),
    }
    grid = canvas.panels(
        2 * len(study.cells),
        columns=2,
        height=2.0,
        widest=3.0,
        gap=2 * COLOUR_BAR,
        right=COLOUR_BAR,
    )
    for i, axes in enumerate(grid):
        rows = condition_rows(table, study, i // 2)
        column, (title, colours, low, high) = list(measures.items())[i % 2]
        condition = condition_title(study, i // 2)
        canvas.label(axes, f"true {table['x'][0]}", f"true {table['y'][0]}", condition)
        if rows.empty:
            continue
        across, up = (np.union1d(rows[f"{a}_low"], rows[f"{a}_high"]) for a in "xy")
        tiles = np.full((len(up) - 1, len(across) - 1), np.nan)
        tiles[up.searchsorted(rows["y_low"]), across.searchsorted(rows["x_low"])] = rows[column]
        axes.set_facecolor(style.faint())
        mesh = axes.pcolormesh(across, up, tiles, cmap=colours, norm=Normalize(low, high))
        mesh.set(edgecolor="face", linewidth=0.3)
        canvas.colour_bar(axes, mesh, title)
    return canvas.finish({"no fitted replication": grid[0].fill([], [], color=style.faint())[0]})


def on_natural_scale(study: Estimates, name: str, wanted: bool) -> tuple[str, Callable[[Any], Any]]:
    """The name under which a parameter is drawn, and the function that converts its values."""
    own = name.removeprefix("pop_").removesuffix("_mean") if name.endswith("_mean") else name
    plain = own.removeprefix("log_")
    if not (wanted and plain != own and plain in study.true_names):
        return name, np.asarray
    return plain if own == name else f"population median of {plain}", np.exp


def use_natural_axis(axes: Axes, which: Literal["x", "y", "xy"]) -> None:
    """Make these axes logarithmic, with ticks at plain numbers."""
    for name in which:
        low, high = getattr(axes.dataLim, f"interval{name}")
        steps = (1,) if high > 300 * low else (1, 3) if high > 20 * low else (1, 2, 5)
        getattr(axes, f"set_{name}scale")("log")
        axis = getattr(axes, f"{name}axis")
        axis.set_major_locator(LogLocator(subs=steps, numticks=5))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter("{x:g}")


def require_rounds(study: Study, kind: type, source: str) -> None:
    require_result("study", study, kind, source)
    if not any(cell.fitted.any() for cell in study.cells):
        raise InputError("No replication has a fit, so there is nothing to draw.")


def scenarios_of(study: Study) -> list[str]:
    """The distinct scenarios of a study's conditions, in order."""
    return list(dict.fromkeys(cell.labels["scenario"] for cell in study.cells))


def quantity_names(known: list[str], parameters: Names) -> list[str]:
    """The named quantities or, by default, all except each x that also has a log_x."""
    return choose(known, without_plain_scale(known), parameters)


def _most_quantities(canvas: Canvas, study: Estimates) -> int:
    return max(min(_MAX_QUANTITIES, canvas.max_panels() // len(study.cells)), 1)


def _ranked_names(canvas: Canvas, study: Calibration, parameters: Names) -> tuple[str, list[str]]:
    """A title and `quantity_names`, limited to the worst calibrated if there are too many."""
    names = quantity_names(study.quantities, parameters)
    most = _most_quantities(canvas, study)
    if parameters is not None or len(names) <= most:
        return "", names
    worst = study.summary().groupby("parameter")["band_ratio"].max()[names]
    shown = list(worst.sort_values(ascending=False).index[:most])
    return with_count("", shown, names, "quantities"), shown


def _grid(
    canvas: Canvas, study: Estimates, names: list[str], **options: Any
) -> list[tuple[Axes, int, str]]:
    """A panel for each quantity and condition, with several conditions side by side."""
    conditions = len(study.cells)
    lengths = conditions // len(scenarios_of(study))
    columns = next((x for x in (conditions, lengths) if 1 < x <= 4), 4)
    grid = canvas.panels(len(names) * conditions, columns=columns, **options)
    return [(axes, i % conditions, names[i // conditions]) for i, axes in enumerate(grid)]


def condition_rows(
    table: pd.DataFrame, study: Estimates, c: int, name: str | None = None
) -> pd.DataFrame:
    wanted = study.cells[c].labels | ({} if name is None else {"parameter": name})
    return table[np.all([table[key] == value for key, value in wanted.items()], axis=0)]


def condition_title(study: Estimates, c: int) -> str:
    """The labels that distinguish condition c from the study's others."""
    labels = study.cells[c].labels
    varied = len(scenarios_of(study)) > 1
    sizes = [f"{labels[x]:,}\N{NO-BREAK SPACE}{x}" for x in ("trials", "blocks") if x in labels]
    if isinstance(study, Design):
        each = (
            labels["blocks"] if study.length == "blocks" else labels["trials"] // labels["subjects"]
        )
        sizes = [f"{labels['subjects']} × {each} {study.length}"]
    return ", ".join([labels["scenario"], *sizes] if varied else sizes)
