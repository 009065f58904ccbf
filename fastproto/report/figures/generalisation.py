"""The responses to each stimulus, as observed and as predicted."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fastproto.checks.predictive import Predictive
from fastproto.checks.predictive.curves import Bands, Curve
from fastproto.errors import InputError
from fastproto.report.figures import marks, style
from fastproto.report.figures.canvas import Canvas, Legend, Target, canvas_for
from fastproto.report.figures.labels import text
from fastproto.report.figures.predictive import CurveBands, chosen_bands, draw_lines, subset_title

_SHADES: dict[str, Any] = {"cmap": colormaps["cividis"], "vmin": 0, "vmax": 1}
_RING: dict[str, Any] = {"markeredgewidth": 0.6, "markersize": 4, "alpha": 1}
_THREE_COLUMN_WIDTH = 5.2  # in inches
_MAX_RESPONSES = len(style.OKABE_ITO)


def plot_generalisation(
    check: Predictive, *, subject: object = None, width: float | None = None, ax: Target = None
) -> Figure:
    """Draw generalisation profiles: observed and predicted responses to each stimulus.

    One feature gives a curve, two give maps, and more give a strip of all the stimuli. Transfer
    items are included. Of many categories, the first six are drawn.

    Args:
        check: a predictive check of observed trials.
        subject: one subject's label; by default the mean over subjects.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_generalisation(fp.posterior_predictive(fit, n=50))
    """
    canvas = canvas_for(ax, width)
    title, found = chosen_bands(check, subject)
    if not (shares := [x for x in found if x.curve.statistic.stimuli is not None]):
        raise InputError("This check has no shares of responses by stimulus to draw.")
    if shares[0].bands.observed is None:
        raise InputError("A simulated task has no observed responses. Pass trials in its place.")
    subsets = [list(x)[:_MAX_RESPONSES] for _, x in groupby(shares, lambda x: x.curve.where)]
    if len(check.features) == 1:
        return _curves(canvas, subsets, check.features[0], title)
    if len(check.features) > 2:
        return _strips(canvas, subsets, title)
    trained = {
        name
        for curve, bands in found
        if curve.statistic.name == "accuracy by stimulus"
        for name in np.array(curve.x)[~np.isnan(bands.quantiles[2])]
    }
    return _maps(canvas, [x for lines in subsets for x in lines], check.features, trained, title)


def _curves(canvas: Canvas, subsets: list[list[CurveBands]], feature: str, title: str) -> Figure:
    grid = canvas.panels(len(subsets), height=1.6)
    legend: Legend = {}
    for axes, lines in zip(grid, subsets, strict=True):
        along = _points(lines[0])[:, 0]
        order, ordered = along.argsort(), []
        for curve, bands in lines:
            statistic = curve.statistic._replace(x=along[order])
            bands = bands._replace(
                quantiles=bands.quantiles[:, order], observed=_observed(bands)[order]
            )
            ordered.append(CurveBands(Curve(statistic=statistic, group=bands), bands))
        legend |= draw_lines(canvas, axes, ordered)
        axes.set_ylim(-0.03, 1.03)
        canvas.label(axes, feature, _share_of(lines), subset_title(lines[0].curve))
    return canvas.finish(legend, title)


def _maps(
    canvas: Canvas, rows: list[CurveBands], features: Sequence[str], trained: set[str], title: str
) -> Figure:
    """A row for each subset and response: the two maps and, if there is room, their agreement."""
    each, gap = (3, 0.6) if canvas.width >= _THREE_COLUMN_WIDTH else (2, 0.4)
    grid = canvas.panels(each * len(rows), columns=each, height=1.4, widest=1.75, gap=gap)
    legend = _shade_legend()
    everywhere = np.vstack([_points(drawn) for drawn in rows])
    across = max(min(len(np.unique(everywhere, axis=0)) ** 0.5, 12), 6)
    pad = np.where(span := np.ptp(everywhere, axis=0), span, 1) * 0.6 / (across - 1)
    limits = np.column_stack([everywhere.min(axis=0) - pad, everywhere.max(axis=0) + pad])
    has_transfer = not trained >= {name for row in rows for name in row.curve.x}
    squares = {}
    for i, drawn in enumerate(rows):
        curve, bands = drawn
        x, y = _points(drawn).T
        ringed = np.isin(curve.x, list(trained))
        shown = {"observed": _observed(bands), "predicted": bands.quantiles[2]}
        for axes, (kind, shares) in zip(grid[each * i :], shown.items(), strict=False):
            squares[axes] = axes.scatter(x, y, c=shares, marker="s", linewidths=0, **_SHADES)
            if ringed.any() and has_transfer:
                legend["trained"] = marks.dots(
                    axes, x[ringed], y[ringed], style.foreground(), mfc=style.background(), **_RING
                )
            axes.set(xlim=limits[0], ylim=limits[1])
            name = f"{kind} P({curve.statistic.line})"
            canvas.label(axes, features[0], features[1], subset_title(curve), name)
        if each == 3:
            legend |= _agreement(canvas, grid[3 * i + 2], [[drawn]], subset_title(curve))
    figure = canvas.finish(legend, title)
    for axes, points in squares.items():
        points.set_sizes(
            [(0.85 * 72 * canvas.scale * canvas.size(axes).min() / (across + 0.2)) ** 2]
        )
    return figure


def _strips(canvas: Canvas, subsets: list[list[CurveBands]], title: str) -> Figure:
    """Observed against predicted if it fits, then a heat map of stimuli for each subset."""
    rows = [
        f"{text(x.curve.statistic.line, 12)} {kind}"
        for x in subsets[0]
        for kind in ("observed", "predicted")
    ]
    first = int(len(subsets) * len(rows) <= 3 * canvas.max_panels())  # the first strip
    grid = canvas.panels(
        first + len(subsets),
        height=[1.5] * first + [0.15 * len(rows)] * len(subsets),
        widest=1.75,
        left=canvas.margin_for(rows),
        wide=range(first, first + len(subsets)),
    )
    legend = _shade_legend() | (_agreement(canvas, grid[0], subsets) if first else {})
    for axes, lines in zip(grid[first:], subsets, strict=True):
        curve = lines[0].curve
        shares = np.array([row for _, x in lines for row in (_observed(x), x.quantiles[2])])
        axes.pcolormesh(np.arange(len(curve.x)), np.arange(len(rows)), shares, **_SHADES)
        axes.hlines(np.arange(2, len(rows), 2) - 0.5, -0.5, len(curve.x) - 0.5, "white", lw=2)
        canvas.name_rows(axes, rows)
        canvas.name_columns(axes, curve.x)
        canvas.label(axes, curve.statistic.x_label, "response", subset_title(curve))
    return canvas.finish(legend, title)


def _agreement(
    canvas: Canvas, axes: Axes, subsets: list[list[CurveBands]], title: str = ""
) -> dict[str, Any]:
    """Observed against predicted, with a dot for each subset, stimulus and response."""
    axes.plot([0, 1], [0, 1], color=style.muted(), linewidth=0.8, linestyle="--")
    legend = {}
    for i, (curve, bands) in (x for lines in subsets for x in enumerate(lines)):
        low, _, middle, _, high = bands.quantiles
        props: dict[str, Any] = {"color": style.colour(i), "linewidth": 0.6, "alpha": 0.5}
        legend["90% of predictions"] = marks.intervals(axes, _observed(bands), low, high, **props)
        dots = marks.dots(
            axes, middle, _observed(bands), style.colour(i), marker=style.marker(i), markersize=3
        )
        if len(subsets[0]) > 1:
            legend[f"response {curve.statistic.line}"] = dots
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    canvas.label(axes, "predicted", "observed", title, _share_of(subsets[0]))
    return legend


def _share_of(lines: list[CurveBands]) -> str:
    return f"share of {lines[0].curve.statistic.line if len(lines) == 1 else 'responses'}"


def _points(drawn: CurveBands) -> np.ndarray:
    return np.asarray(drawn.curve.statistic.stimuli)


def _observed(bands: Bands) -> np.ndarray:
    return np.asarray(bands.observed)


def _shade_legend() -> dict[str, Any]:
    return {
        name: Line2D([], [], color=_SHADES["cmap"](share), marker="s", markersize=8, linestyle="")
        for name, share in (("share 0", 0.0), ("0.5", 0.5), ("1", 1.0))
    }
