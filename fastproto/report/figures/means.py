"""Overlaid mean curves: simulated under a prior or on a grid, or observed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fastproto.checks.predictive.curves import Bands, Curve
from fastproto.checks.predictive.prior import PriorPredictive, centres_of
from fastproto.checks.predictive.subsets import Columns, read_subsets, take_rows
from fastproto.checks.wording import count
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice
from fastproto.models.confidence.statistics import rating_statistics
from fastproto.models.learners.accuracy import accuracy_statistics
from fastproto.models.learners.reward_statistics import reward_statistics
from fastproto.models.statistic import Statistic
from fastproto.report.figures import marks, style
from fastproto.report.figures.canvas import Canvas, Legend, Target, canvas_for
from fastproto.report.figures.predictive import (
    NARROW_TICKS,
    CurveBands,
    count_range,
    draw_bands,
    is_text,
    subjects_at_points,
    subset_panels,
    subset_title,
)
from fastproto.report.figures.selection import Names, require_names, require_result, with_count

_NOTHING = "These trials have no accuracy, ratings or times to draw."
_MAX_LINES, _MAX_PANELS = 24, 48
_MAX_MARKED = 20  # points of a line that get a marker each


class Line(NamedTuple):
    """A mean at each point of a statistic, with its standard error if that is to be drawn."""

    statistic: Statistic
    mean: np.ndarray
    error: np.ndarray | None
    name: str
    colour: Any


def plot_prior_curves(
    check: PriorPredictive,
    *,
    hue: str | None = None,
    statistics: Names = None,
    width: float | None = None,
    ax: Target = None,
) -> Figure:
    """Draw the mean prior predictive learning curve at each grid point, or for each model.

    Args:
        check: the result of `prior_predictive`.
        hue: the column of the summary that has a line for each value; by default the grid's first
            parameter, or else the model or the scenario. The other columns get panels.
        statistics: the names of those to draw; by default the learning curve or, for a model
            without one, all. One that is not a proportion, such as a time, is drawn by its median.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> check = fp.prior_predictive(fp.Prototype(), task, n=50, grid={"r": [0.5, 3]}, seed=1)
        >>> fp.plot_prior_curves(check)
    """
    canvas = canvas_for(ax, width)
    require_result("check", check, PriorPredictive, "prior_predictive")
    curves = list(check.curves.values())
    columns = list(dict.fromkeys([*check.varied, *curves[0].subset]))
    if hue is not None:
        require_choice("hue", hue, columns)
    several = (name for name in columns if len({x.subset[name] for x in curves}) > 1)
    hue = hue or next(several, "")
    if statistics is None:
        parts = (part for _, part in check.split())
        wanted = [x.kind for part in parts for x in part.learning_curves or part.curves.values()]
    else:
        offered = dict.fromkeys(name for x in curves for name in (x.kind, x.statistic.name))
        wanted = require_names("statistics", statistics, offered)
    levels = list(dict.fromkeys(x.subset.get(hue, "simulated") for x in curves))
    colours = style.distinct_colours(len(levels))
    if numeric := not isinstance(levels[0], str):
        levels = [sorted(levels)[i] for i in marks.spaced(len(levels), _MAX_LINES)]
        colours = list(colormaps["viridis"](np.linspace(0, 0.85, len(levels))))

    panels: dict[tuple[str, str], list[Curve]] = {}
    for curve in (x for x in curves if {x.kind, x.statistic.name} & set(wanted)):
        if curve.subset.get(hue, "simulated") in levels:
            panels.setdefault((curve.statistic.name, _without(curve, hue).where), []).append(curve)
    shown = list(panels.values())[:_MAX_PANELS]
    heads = [_without(own[0], hue) for own in shown]
    grid = subset_panels(canvas, heads, height=1.5 if len(shown) > 2 else 2.4)
    legend: Legend = {}
    for axes, head, own in zip(grid, heads, shown, strict=True):
        (measure, centres), lines = centres_of(own), []
        for curve, centre in zip(own, centres, strict=True):
            level = curve.subset.get(hue, "simulated")
            name = f"{hue} = {level:.4g}" if numeric else level
            lines.append(Line(curve.statistic, centre, None, name, colours[levels.index(level)]))
        if (observed := head.group.observed) is not None:
            lines.append(Line(head.statistic, observed, None, "observed", style.muted()))
        notes = [head.statistic.line, subset_title(head), "" if measure == "mean" else "medians"]
        legend |= _draw_means(canvas, axes, lines, ", ".join(filter(None, notes)))
    title = f"Means of {count(check.n, 'simulation')}"
    title = with_count(title, levels, {x.subset.get(hue) for x in curves}, f"values of {hue}")
    return canvas.finish(legend, with_count(title, shown, panels, "panels"))


def _without(curve: Curve, hue: str) -> Curve:
    """The curve that identifies a panel: without the `hue`, and in a panel of its own."""
    subset = {name: value for name, value in curve.subset.items() if name != hue}
    return replace(curve, subset=subset, statistic=curve.statistic._replace(panel=""))


def plot_trials(
    trials: Trials, *, by: Columns | None = None, width: float | None = None, ax: Target = None
) -> Figure:
    """Draw the observed learning curves, ratings and response times.

    The line is the median over subjects, and the bands hold 50% and 90% of them.

    Args:
        trials: the result of `read_trials` or `simulate`.
        by: columns of the trials, between or within subjects. Each combination of their values is
            drawn as the mean over its subjects ± 1 standard error, with its trials counted from 1.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_trials(trials, by="group")
    """
    canvas = canvas_for(ax, width)
    require_result("trials", trials, Trials, "read_trials or simulate")
    if by is not None:
        return _by_subset(canvas, trials, by)
    drawn = []
    for statistic in _observed(trials, trials):
        quantiles = pd.DataFrame(statistic.values).quantile(list(marks.LEVELS)).to_numpy()
        bands = Bands(quantiles, None, np.nan)
        drawn.append(CurveBands(Curve(statistic=statistic, group=bands), bands))
    if not drawn:
        raise InputError(_NOTHING)
    legend = draw_bands(canvas, drawn)
    names = {"median": "median subject", "50%": "50% of subjects", "90%": "90% of subjects"}
    shown = [key for key in legend if trials.n_subjects > 1 or not key.endswith("0%")]
    return canvas.finish({names.get(key, key): legend[key] for key in shown})


def _observed(trials: Trials, whole: Trials) -> list[Statistic]:
    """The statistics of some of the `whole` trials. Times are binned alike in every part."""
    found = []
    if trials.payoff is not None:
        found += reward_statistics(trials, trials)
    elif all(x is not None for x in (trials.feedback, trials.response, trials.stimuli)):
        found += [x for x in accuracy_statistics(trials, trials) if x.stimuli is None]
    columns = {"confidence": trials.confidence, "rt": trials.rt}
    found += rating_statistics(trials, whole, {k: x for k, x in columns.items() if x is not None})
    return found


def _by_subset(canvas: Canvas, trials: Trials, by: Columns) -> Figure:
    member, subsets = read_subsets(trials, by, "by")
    if len(subsets) > _MAX_LINES:
        raise InputError(
            f"by is limited to {_MAX_LINES} combinations of values in a figure; "
            f"{', '.join(subsets)} gives {len(subsets):,}. Name a column of conditions."
        )
    panels: dict[str, list[Line]] = {}
    colours = style.distinct_colours(len(subsets))
    for i, subset in enumerate(subsets.to_dict("records")):
        some = take_rows(trials, np.flatnonzero(member == i))
        empty = Bands(np.empty(0), None, np.nan)
        curves = [Curve(statistic=x, group=empty, subset=subset) for x in _observed(some, trials)]
        learning = [x.statistic.values for x in curves if x.is_learning_curve]
        most = some.n_subjects
        least = min((n for x in learning for n in subjects_at_points(x)), default=most)
        size = count_range(least, most)
        for curve in curves:
            statistic = curve.statistic
            values = pd.DataFrame(curve.statistic.values)
            name = f"{subset_title(curve)} (n = {size})"
            line = Line(
                statistic, values.mean().to_numpy(), values.sem().to_numpy(), name, colours[i]
            )
            panels.setdefault(curve.kind, []).append(line)
    if not panels:
        raise InputError(_NOTHING)
    is_wide = {kind: len(_names_along(lines)) > NARROW_TICKS for kind, lines in panels.items()}
    kinds = sorted(panels, key=lambda kind: (is_wide[kind], kind != "learning curve"))
    wide = [i for i, kind in enumerate(kinds) if is_wide[kind]]
    grid = canvas.panels(len(kinds), columns=2, height=1.9, wide=wide)
    legend: Legend = {}
    for axes, kind in zip(grid, kinds, strict=True):
        legend |= _draw_means(canvas, axes, panels[kind], kind)
    return canvas.finish(legend, f"Mean ± 1 SE over subjects, by {' and '.join(subsets)}")


def _names_along(lines: Sequence[Line]) -> list[str]:
    """The separate points at which any line has a value. Empty for a curve over numbers."""
    names = [
        str(name)
        for line in lines
        if is_text(line.statistic.x)
        for name in np.array(line.statistic.x)[~np.isnan(line.mean)]
    ]
    return list(dict.fromkeys(names))


def _draw_means(canvas: Canvas, axes: Axes, lines: Sequence[Line], *titles: str) -> dict[str, Any]:
    """Draw and label one panel, and return its legend entries."""
    legend, tests, names = {}, {}, pd.Index(_names_along(lines))
    for i, (statistic, mean, error, name, colour) in enumerate(lines):
        rows = np.array([mean, np.nan * mean if error is None else error])
        props: dict[str, Any] = {"color": colour, "linewidth": 1.3, "markersize": 3}
        if is_text(statistic.x):
            x = names.get_indexer(list(map(str, statistic.x))) + 0.6 * (
                (i + 0.5) / len(lines) - 0.5
            )
            y, error = rows
            axes.vlines(x, y - error, y + error, color=colour, linewidth=1)
            axes.plot(x, y, marker="o", linestyle="none", **props)
        else:
            x, (y, error) = marks.with_gaps(statistic.x, rows, statistic.series)
            axes.fill_between(x, y - error, y + error, color=colour, alpha=0.2, linewidth=0)
            axes.plot(x, y, marker="o" if len(x) <= _MAX_MARKED else "", **props)
        legend[name] = Line2D([], [], marker="o", **props)
        if statistic.test is not None and statistic.test.any():
            hollow: dict[str, Any] = {
                "marker": "o",
                "mfc": style.background(),
                "linestyle": "none",
                "markersize": 4,
            }
            axes.plot(np.array(statistic.x)[statistic.test], mean[statistic.test], **props | hollow)
            tests = {"test, without feedback": Line2D([], [], color=style.foreground(), **hollow)}
    first = lines[0].statistic
    if len(names):
        canvas.name_columns(axes, list(names))
    elif np.asarray(first.x).dtype.kind in "iu":
        canvas.integer_ticks(axes)
    canvas.label(axes, first.x_label, first.y_label, *titles)
    return legend | tests
