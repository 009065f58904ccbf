"""Where in parameter space recovery fails, and which parameters trade off."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import CenteredNorm, Normalize, TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from fastproto.errors import InputError, require_choice
from fastproto.report.figures import marks, style
from fastproto.report.figures.canvas import (
    COLOUR_BAR,
    SHARED_Y_GAP,
    Canvas,
    Legend,
    Target,
    canvas_for,
)
from fastproto.report.figures.estimates import (
    condition_rows,
    condition_title,
    on_natural_scale,
    quantity_names,
    require_rounds,
    scenarios_of,
    use_natural_axis,
)
from fastproto.report.figures.labels import text, width_of
from fastproto.report.figures.layout import even_columns
from fastproto.report.figures.selection import Names, at_most, choose, with_count
from fastproto.studies.estimates import INTERVAL, STATISTICS, vector_prefixes
from fastproto.studies.recovery import Recovery

_MAX_MAPS = 36  # panels, unless the parameters are named
_MAX_LEVELS, _FEWER_LEVELS = 50, 10  # an axis with more levels is binned into fewer
_NUMBER_SIZE = (0.32, 0.13)  # the inches that a tile needs to show its number
_MAX_COMPARED, _MAX_PAIRS, _MAX_DOTS = 4, 10, 300


def plot_recovery_map(
    study: Recovery,
    *,
    x: str | None = None,
    y: str | None = None,
    statistic: str = "rmse",
    parameters: Names = None,
    bins: int | None = None,
    width: float | None = None,
    ax: Target = None,
) -> Figure:
    """Draw a heat map of a recovery statistic over two true values.

    There is a panel for each parameter, length and scenario, and the panels of one parameter share
    a colour scale. A cell is crossed, and its region outlined, where ``study.summary(by=[x, y])``
    says that it is not recovered.

    Args:
        study: the result of `recover`.
        x: the true value along the x axis; by default the first that the grid varies.
        y: the true value along the y axis; by default the second. Without a grid, these are the
            model's first parameters.
        statistic: any numeric column of the summary.
        parameters: those whose estimates are assessed. ``"r"`` gives errors on the natural scale.
        bins: the number of bins along each axis, as in `Recovery.summary`.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_recovery_map(study, statistic="coverage", parameters="log_r", bins=3)
    """
    canvas = canvas_for(ax, width)
    require_rounds(study, Recovery, "recover")
    require_choice("statistic", statistic, STATISTICS)
    names = quantity_names(study.parameters, parameters)
    if parameters is None:
        names.sort(key=lambda name: not {name, name.removeprefix("log_")} & set(study.swept))
    most = min(_MAX_MAPS, canvas.max_panels()) // len(study.cells)
    shown, by = at_most(most, names, parameters), _map_axes(study, x, y)
    if bins is None and any(study.grid[z].nunique() > _MAX_LEVELS for z in by if z in study.grid):
        bins = _FEWER_LEVELS
    table = study.summary(by=by, bins=bins)
    sides = [table[study.column_of(name)] for name in by] + [pd.Series("", table.index)]
    (table["column"], across), (table["row"], up) = (pd.factorize(z, sort=True) for z in sides[:2])

    places = _map_panels(canvas, study, shown, flat=len(by) == 1)
    legend: Legend = {}
    for axes, c, name, ends_row in places:
        rows = condition_rows(table, study, c, name)
        tiles = np.full((len(up), len(across)), np.nan)
        tiles[rows["row"], rows["column"]] = rows[statistic]
        edges = [np.arange(size + 1) - 0.5 for size in tiles.shape[::-1]]
        colours = _colour_scale(statistic, table.loc[table["parameter"] == name, statistic])
        mesh = axes.pcolormesh(*edges, tiles, edgecolor="face", linewidth=0.3, **colours)
        _write_numbers(canvas, axes, mesh, tiles)
        legend |= _outline(axes, rows[~rows["recovered"].fillna(True)])
        if np.isnan(tiles).any():
            axes.set_facecolor(style.faint())
            legend["no value"] = axes.fill([], [], color=style.faint())[0]
        canvas.name_columns(axes, [_level(z) for z in across])
        ticks = marks.spaced(len(up), 8 if len(study.cells) == 1 or canvas.starts_row(axes) else 0)
        axes.set_yticks(ticks, [text(_level(up[i])) for i in ticks])
        axes.set(xlim=edges[0][[0, -1]], ylim=edges[1][[0, -1]])
        y_label = f"true {by[1]}" if len(by) > 1 else ""
        heading = ", ".join(filter(None, [name, condition_title(study, c)]))
        canvas.label(axes, f"true {by[0]}", y_label, heading)
        if ends_row:
            bar = canvas.colour_bar(axes, mesh, statistic)
            if statistic == "coverage":  # whose colours go past 1, to keep 100% pale
                bar.set_ylim(0, 1)
    return canvas.finish(legend, with_count(f"Recovery: {statistic}", shown, names, "parameters"))


def _map_axes(study: Recovery, x: str | None, y: str | None) -> list[str]:
    """The names along the x and y axes, or one name if only one true value varies."""
    if x is not None and x == y:
        raise InputError(f"x and y must name two different parameters; got {x!r} for both.")
    for argument, name in (("x", x), ("y", y)):
        if name is not None:
            require_choice(argument, name, dict.fromkeys([*study.grid, *study.true_names]))

    def is_new(name: str, taken: list[Any]) -> bool:
        """Whether this is neither another spelling of a name that is taken, nor a part of one."""
        return not any(name in (z, f"log_{z}") or z == f"log_{name}" for z in taken)

    vectors = vector_prefixes(study.grid)
    drawn = [z for z in study.main_parameters if is_new(z, [*study.grid])]
    offered = [*study.swept, *(z for z in drawn if not z.startswith(vectors))] or [*study.grid]
    spare = (name for name in offered if is_new(name, [x, y]))
    return [name for given in (x, y) if (name := given or next(spare, None))]


def _map_panels(
    canvas: Canvas, study: Recovery, names: list[str], *, flat: bool
) -> list[tuple[Axes, int, str, bool]]:
    """Each panel with its condition, its parameter, and whether it ends its row.

    The lengths go across and the scenarios down. With one length, the scenarios go across.
    """
    if len(study.cells) == 1:  # the parameters go across, each with its own axis and colour bar
        options: dict[str, Any] = {
            "columns": 2,
            "widest": 3.6,
            "gap": 0.65 + COLOUR_BAR,
            "right": COLOUR_BAR,
        }
        grid = canvas.panels(len(names), height=0.4 if flat else 1.8, **options)
        return [(x, 0, name, True) for x, name in zip(grid, names, strict=True)]
    conditions, scenarios = len(study.cells), len(scenarios_of(study))
    run = conditions // scenarios if conditions > scenarios else conditions
    columns = min(run, max(int((canvas.width - COLOUR_BAR) / 1.3), 1))
    columns = even_columns(run, columns)
    count = conditions * len(names)
    lines = [(i // run, i % run // columns) for i in range(count)]
    rows = list(dict.fromkeys(lines))
    places = [(rows.index(line), i % run % columns) for i, line in enumerate(lines)]
    grid = canvas.panels(
        count,
        places=places,
        height=0.4 if flat else 1.2 if len(rows) > 3 else 1.9,
        widest=3.6,
        gap=SHARED_Y_GAP,
        left=0.75,
        right=COLOUR_BAR,
    )
    ends = [(r, c + 1) not in places for r, c in places]
    return [(x, i % conditions, names[i // conditions], ends[i]) for i, x in enumerate(grid)]


def _colour_scale(statistic: str, values: pd.Series) -> dict[str, Any]:
    """Darker is worse. Bias and coverage diverge from their ideal values."""
    largest = float(np.nan_to_num(values.abs().max())) or 1.0
    if statistic == "bias":
        return {"cmap": "RdBu_r", "norm": CenteredNorm(0, largest)}
    if statistic == "coverage":
        return {"cmap": "RdBu", "norm": TwoSlopeNorm(INTERVAL, 0, 1.3)}
    if statistic in ("correlation", "contraction"):
        return {"cmap": "Oranges_r", "norm": Normalize(0, 1)}
    return {"cmap": "Oranges", "norm": Normalize(0, largest)}


def _level(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.3g}"


def _write_numbers(canvas: Canvas, axes: Axes, mesh: QuadMesh, tiles: np.ndarray) -> None:
    if (canvas.size(axes) / tiles.shape[::-1] < _NUMBER_SIZE).any():
        return
    dark = mesh.to_rgba(tiles)[..., :3] @ [0.3, 0.6, 0.1] < 0.45
    for row, column in np.argwhere(np.isfinite(tiles)):
        value = tiles[row, column]
        shade = "white" if dark[row, column] else style.DARK
        words = f"{value:.0f}" if abs(value) >= 10 else f"{value:.2f}"
        words = f"{value:.3f}" if np.nanmax(np.abs(tiles)) < 0.1 else words
        axes.text(column, row, words, ha="center", va="center", c=shade, size=canvas.fonts.legend)


def _outline(axes: Axes, rows: pd.DataFrame) -> dict[str, Any]:
    """Mark these tiles and the border of their region, and return the legend entry."""
    if rows.empty:
        return {}
    tiles, points = set(zip(rows["column"], rows["row"], strict=True)), []
    for (x, y), (dx, dy) in product(sorted(tiles), [(1, 0), (-1, 0), (0, 1), (0, -1)]):
        if (x + dx, y + dy) not in tiles:
            points += [
                (x + (dx + end * dy) / 2, y + (dy + end * dx) / 2) for end in (-1, 1, np.nan)
            ]
    halo = [withStroke(linewidth=2.2, foreground="white")]  # so that they show on dark tiles
    props: dict[str, Any] = {
        "color": style.DARK,
        "path_effects": halo,
        "clip_on": False,
        "zorder": 4,
    }
    axes.plot(*np.transpose(points), linewidth=1.2, **props)
    corners = rows["column"] - 0.4, rows["row"] + 0.27
    return {"not recovered": axes.plot(*corners, "x", markersize=2.5, mew=0.8, **props)[0]}


def plot_tradeoffs(
    study: Recovery,
    *,
    parameters: Names = None,
    natural_scale: bool = False,
    width: float | None = None,
    ax: Target = None,
) -> Figure:
    """Draw parameter trade-offs: each true value against every estimate, and error correlations.

    Each line is one condition's median estimate. Off the diagonal, a slope means that one
    parameter's estimate depends on another's true value. The correlations are ± 2 Monte Carlo
    errors.

    Args:
        study: the result of `recover`.
        parameters: the names of those to draw; by default the four with the strongest correlations.
        natural_scale: whether to draw each ``log_x`` as x, as in `plot_recovery`.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_tradeoffs(study)
    """
    canvas = canvas_for(ax, width)
    require_rounds(study, Recovery, "recover")
    offered = choose(study.main_parameters, study.main_parameters, parameters)
    if len(offered) < 2:
        raise InputError("A trade-off takes two parameters or more, and there is only one.")
    table = study.tradeoffs()
    table = table[table["parameter"].isin(offered) & table["other"].isin(offered)]
    table = table[table["parameter"].map(offered.index) < table["other"].map(offered.index)]
    strength = table["error_correlation"].abs().groupby([table["parameter"], table["other"]]).max()
    pairs = list(strength.sort_values(ascending=False).index[:_MAX_PAIRS])
    names = offered
    if parameters is None:
        strongest = list(dict.fromkeys(name for pair in pairs for name in pair))
        most = min(_MAX_COMPARED, max(int(canvas.width / 1.5), 2))
        names = [name for name in offered if name in strongest[:most]]
    size = len(names)
    *grid, last = canvas.panels(
        size**2 + 1,
        places=[divmod(i, size) for i in range(size**2 + 1)],
        wide=[size**2],
        height=[min(1.7, 5 / size)] * size**2 + [1.2],
        gap=SHARED_Y_GAP,
    )
    styles = _condition_styles(study)
    for i, axes in enumerate(grid):
        row, column = divmod(i, size)
        _draw_estimates(canvas, axes, study, names[column], names[row], styles, natural_scale)
        canvas.share_y(axes, grid[i - column])
        if row < size - 1:
            axes.set_xlabel("")
    for c, props in enumerate(styles):
        rows = condition_rows(table, study, c).set_index(["parameter", "other"]).loc[pairs]
        at = np.arange(len(pairs)) + 0.7 * ((c + 0.5) / len(styles) - 0.5)
        r, error = rows["error_correlation"], 2 * rows["error_correlation_mcse"]
        last.vlines(at, r - error, r + error, color=props["color"], linewidth=1)
        last.plot(at, r, **props)[0].set_linestyle("none")
    marks.reference_line(last, y=0)
    last.set_ylim(-1.05, 1.05)
    labels = [" & ".join(map(text, pair)) for pair in pairs]
    rotated = (width_of(labels) + 0.1) * len(pairs) > canvas.size(last)[0]
    labels = [x.replace(" & ", " &\n") if rotated else x for x in labels]
    last.set_xticks(range(len(pairs)), labels, rotation=90 if rotated else 0, linespacing=0.9)
    last.set_xlim(-0.6, len(pairs) - 0.4)
    canvas.label(last, "pair of parameters", "correlation of errors")
    legend = {
        condition_title(study, c) or "median": Line2D([], [], **x) for c, x in enumerate(styles)
    }
    return canvas.finish(legend, with_count("", names, offered, "parameters"))


def _condition_styles(study: Recovery) -> list[dict[str, Any]]:
    """A colour for each length or else scenario, and dashes and a marker for each scenario."""
    scenarios = scenarios_of(study)
    lengths = len(study.cells) // len(scenarios)
    return [
        {
            "color": style.colour(length if lengths > 1 else scenario),
            "linestyle": style.dashes(scenario),
            "marker": style.marker(scenario),
            "markersize": 3,
            "linewidth": 1.1,
        }
        for scenario, length in product(range(len(scenarios)), range(lengths))
    ]


def _draw_estimates(
    canvas: Canvas,
    axes: Axes,
    study: Recovery,
    generating: str,
    estimated: str,
    styles: list[dict[str, Any]],
    natural_scale: bool,
) -> None:
    """Draw estimates against a true value: some replications, and each condition's medians."""
    (x_name, to_x), (y_name, to_y) = (
        on_natural_scale(study, name, natural_scale) for name in (generating, estimated)
    )
    for cell, props in zip(study.cells, styles, strict=True):
        true, mean = cell[f"true_{generating}"], cell[f"mean_{estimated}"]
        rounds = pd.DataFrame({"true": true, "mean": mean})[np.isfinite(true)]
        some = rounds.head(max(_MAX_DOTS // len(styles), len(study.grid))).head(_MAX_DOTS)
        marks.dots(
            axes, to_x(some["true"]), to_y(some["mean"]), style.muted(), alpha=0.3, markersize=2
        )
        bins, places = int(np.clip(len(rounds) // 20, 2, 12)), rounds["true"]
        if places.nunique() > 12:
            places = pd.qcut(places, bins, labels=False, duplicates="drop")
        medians = rounds.groupby(places.to_numpy()).median()
        axes.plot(to_x(medians["true"]), to_y(medians["mean"]), **props)
    if x_name != generating:
        use_natural_axis(axes, "x")
    if y_name != estimated:
        use_natural_axis(axes, "y")
    canvas.label(axes, f"true {x_name}", f"estimated {y_name}")
