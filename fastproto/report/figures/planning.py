"""Figures of design analyses and of model recovery."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fastproto.report.figures import marks, style
from fastproto.report.figures.canvas import SHARED_Y_GAP, Target, canvas_for
from fastproto.report.figures.estimates import quantity_names, require_rounds, scenarios_of
from fastproto.report.figures.labels import text
from fastproto.report.figures.selection import Names, with_count
from fastproto.studies.design import Design
from fastproto.studies.model_recovery import ModelRecovery
from fastproto.studies.plans import OWN_TRIALS

_MEASURES = {
    "width": "width of the 90% interval",
    "correlation": "correlation with the truth",
    "power": "power",
}
_RANGES = {"width": (0, np.inf), "correlation": (-1, 1), "power": (0, 1)}
_SIZES = {"trials": "trials per subject"}
_NARROW = 5  # up to this width in inches, panels are stacked and shorter
_TICK = 0.3  # inches for each size along the x axis
_MAX_PANELS = 9  # unless the parameters are named
_DIGIT = 0.64 / 72  # a digit's width in inches, per point of font size


def plot_design(
    study: Design, *, parameters: Names = None, width: float | None = None, ax: Target = None
) -> Figure:
    """Draw interval width, recovery and power against the size of the design.

    The bars are ± 2 Monte Carlo errors. Dotted lines are the goals, and a ring marks the smallest
    design that meets its panel's goal.

    Args:
        study: the result of `design`.
        parameters: the names of those to draw; by default all or, if that takes over nine panels,
            those with a goal.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> plan = fp.design(fp.Prototype(), blocks=[2, 4], n=10, seed=1, workers=1)
        >>> fp.plot_design(plan, parameters="log_r")
    """
    canvas = canvas_for(ax, width)
    require_rounds(study, Design, "design")
    table, goals, length = study.summary(), study.record["goals"], study.length
    table["trials"] //= table["subjects"]
    by_name = dict(list(table.groupby("parameter")))
    shown = _design_panels(study, by_name, parameters)
    across = "subjects" if table["subjects"].nunique() > table[length].nunique() else length
    other = length if across == "subjects" else "subjects"
    sizes = sorted(set(table[other]))
    scenarios = list(dict.fromkeys(table["scenario"]))
    ticks = np.unique(table[across])

    def line_style(scenario: str, size: int) -> dict[str, Any]:
        s = scenarios.index(scenario)
        shade = style.colour(sizes.index(size) if len(sizes) > 1 else s)
        return {"color": shade, "ls": style.dashes(s), "marker": style.marker(s), "ms": 4}

    legend = {x: Line2D([], [], **line_style(x, sizes[0])) for x in scenarios if x != OWN_TRIALS}
    if len(sizes) > 1:
        for line in legend.values():
            line.set_color(style.muted())
        legend |= {f"{x} {other}": Line2D([], [], c=style.colour(i)) for i, x in enumerate(sizes)}
    columns = 3 if len(shown) != 4 else 2
    height = 1.6 if canvas.width > _NARROW else 0.95
    grid = canvas.panels(len(shown), columns=columns, height=height)
    for axes, (name, measure) in zip(grid, shown, strict=True):
        best = None
        if (goal := goals.get(measure, {}).get(name)) is not None:
            if best := study.smallest_meeting({measure: {name: goal}}):
                best["trials"] = best["trials_each"]
            dotted: dict[str, Any] = {
                "color": style.foreground(),
                "linestyle": ":",
                "linewidth": 1.2,
            }
            legend["goal"] = marks.reference_line(axes, y=goal, **dotted)
        for (scenario, size), rows in by_name[name].groupby(["scenario", other]):
            x, y, error = rows.sort_values(across)[[across, measure, f"{measure}_mcse"]].values.T
            props = line_style(scenario, size)
            axes.plot(x, y, linewidth=1.2, **props)
            low, high = np.clip([y - 2 * error, y + 2 * error], *_RANGES[measure])
            axes.vlines(x, low, high, color=props["color"], linewidth=1)
            if best and (scenario, size) == (best["scenario"], best[other]):
                ring = {"markersize": 11, "mfc": "none", "markeredgewidth": 1.2}
                at = x == best[across]
                legend["smallest to meet it"] = marks.dots(
                    axes, x[at], y[at], style.foreground(), **ring
                )
        if measure == "power":
            axes.set_ylim(-0.05, 1.1)
        axes.set_xticks(ticks[marks.spaced(len(ticks), int(canvas.size(axes)[0] / _TICK))])
        axes.margins(0.08)
        canvas.label(axes, _SIZES.get(across, across), _MEASURES[measure], name)
    return canvas.finish(legend, _left_out(by_name, shown) if parameters is None else "")


def _left_out(by_name: dict[str, pd.DataFrame], shown: list[tuple[str, str]]) -> str:
    """A phrase such as "3 of 8 effects" or "1 of 5 parameters", if not all are drawn."""
    if {measure for _, measure in shown} == {"power"}:
        effects = [name for name, rows in by_name.items() if rows["power"].notna().any()]
        return with_count("", shown, effects, "effects")
    return with_count("", dict(shown), quantity_names(list(by_name), None), "parameters")


def _design_panels(
    study: Design, by_name: dict[str, pd.DataFrame], parameters: Names
) -> list[tuple[str, str]]:
    """Each panel's parameter and measure, with the goals first."""
    goals = study.record["goals"]
    wanted = [*goals["width"], *goals["power"]]
    names = quantity_names(sorted(study.parameters, key=lambda x: x not in wanted), parameters)
    names += [name for name in wanted if parameters is None and name not in names]
    shown = [(x, m) for m in _MEASURES for x in names if by_name[x][m].notna().any()]
    with_goals = [(x, m) for x, m in shown if x in goals.get(m, ())]
    if parameters is None and len(shown) > _MAX_PANELS:
        return (with_goals or sorted(shown, key=lambda panel: panel[1] != "power"))[:_MAX_PANELS]
    return with_goals + [panel for panel in shown if panel not in with_goals]


def plot_confusion(
    study: ModelRecovery, *, width: float | None = None, ax: Target = None
) -> Figure:
    """Draw the confusion matrix of a model recovery study, for each scenario.

    A cell is the percentage of one model's simulated data sets on which another has the highest
    evidence.

    Args:
        study: the result of `recover_models`.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> models = {"prototype": fp.Prototype(), "guessing": fp.Guessing()}
        >>> fp.plot_confusion(fp.recover_models(models, task, n=10, seed=1, workers=1))
    """
    canvas = canvas_for(ax, width)
    require_rounds(study, ModelRecovery, "recover_models")
    names, scenarios = study.models, scenarios_of(study)
    labels = [text(name) for name in names]
    left = canvas.margin_for(labels)
    side = min(1 + 0.45 * len(names), 5, canvas.width - left - 0.2)
    grid = canvas.panels(
        len(scenarios),
        columns=int(np.clip((canvas.width - left) // (side + SHARED_Y_GAP), 1, 3)),
        height=side,
        widest=side,
        left=left,
        gap=SHARED_Y_GAP,
    )
    fitting = canvas.scale * canvas.size(grid[0])[0] / len(names) / (3.6 * _DIGIT)
    size = min(canvas.fonts.labels, fitting)  # so that 100 fits its cell
    edges = np.arange(len(names) + 1) - 0.5
    for axes, scenario in zip(grid, scenarios, strict=True):
        shares = study.confusion(scenario).to_numpy()
        axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1, edgecolor="white")
        for (row, column), share in np.ndenumerate(shares):
            words = "–" if np.isnan(share) else f"{100 * share:.0f}"
            shade = "white" if share > 0.6 else style.DARK
            axes.text(column, row, words, ha="center", va="center", c=shade, size=size)
        canvas.name_rows(axes, labels)
        canvas.name_columns(axes, names)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        title = "% of data sets" if scenario == OWN_TRIALS else f"% of data sets, {scenario}"
        canvas.label(axes, "model with the most evidence", "generating model", title)
    return canvas.finish({})
