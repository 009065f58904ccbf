"""The responses to each stimulus, as observed and as predicted."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fastproto.checks.curves import Bands, Curve
from fastproto.checks.predictive import Predictive
from fastproto.errors import InputError
from fastproto.report.figures import canvas, marks
from fastproto.report.figures.predictive import Drawn, chosen_bands, draw_lines, subset_title

_SHADES: dict[str, Any] = {"cmap": colormaps["cividis"], "vmin": 0, "vmax": 1}
_RING: dict[str, Any] = {"mfc": "white", "markeredgewidth": 0.6, "markersize": 4, "alpha": 1}
_MOST_RESPONSES = len(canvas.COLOURS)


def plot_generalisation(
    check: Predictive, *, subject: object = None, width: float = canvas.PAGE
) -> Figure:
    """The share of each response over the stimulus space, observed beside predicted.

        fp.plot_generalisation(fp.posterior_predictive(fit, by="phase"))

    One feature gives a curve, two give maps, and more give a strip of all the stimuli. Transfer
    items count like any other. Of many categories, the first six are drawn.

    Args:
        subject: one subject's label. By default the mean over subjects is shown.
    """
    title, found = chosen_bands(check, subject)
    if not (shares := [x for x in found if x.curve.statistic.stimuli is not None]):
        raise InputError("This check has no shares of responses by stimulus to draw.")
    if shares[0].bands.observed is None:
        raise InputError("A simulated task has no observed responses. Pass trials in its place.")
    subsets = [list(x)[:_MOST_RESPONSES] for _, x in groupby(shares, lambda x: x.curve.where)]
    trained = {
        name
        for curve, bands in found
        if curve.statistic.name == "accuracy by stimulus"
        for name in np.array(curve.x)[~np.isnan(bands.quantiles[2])]
    }
    draw = {1: _curves, 2: _maps}.get(len(check.features), _strips)
    figure, keys = draw(subsets, check.features, trained, {"title": title, "width": width})
    canvas.legend(figure, keys)
    return figure


def _curves(
    subsets: list[list[Drawn]], features: Sequence[str], trained: set[str], look: dict[str, Any]
) -> tuple[Figure, dict[str, Any]]:
    figure, grid = canvas.panels(len(subsets), height=1.7, **look)
    keys: dict[str, Any] = {}
    for axes, lines in zip(grid, subsets, strict=True):
        along = _points(lines[0])[:, 0]
        order, ordered = along.argsort(), []
        for curve, bands in lines:
            statistic = curve.statistic._replace(x=along[order])
            bands = bands._replace(
                quantiles=bands.quantiles[:, order], observed=_seen(bands)[order]
            )
            ordered.append(Drawn(Curve(statistic=statistic, group=bands), bands))
        keys |= draw_lines(axes, ordered, np.ones(len(order), bool))
        axes.set_ylim(-0.03, 1.03)
        canvas.label(axes, features[0], _share_of(lines), subset_title(lines[0].curve, "responses"))
    return figure, keys


def _maps(
    subsets: list[list[Drawn]], features: Sequence[str], trained: set[str], look: dict[str, Any]
) -> tuple[Figure, dict[str, Any]]:
    rows = [drawn for lines in subsets for drawn in lines]
    figure, grid = canvas.panels(3 * len(rows), height=1.55, widest=1.75, **look)
    keys, everywhere = _shade_keys(), np.vstack([_points(drawn) for drawn in rows])
    across = max(min(len(np.unique(everywhere, axis=0)) ** 0.5, 12), 5)
    pad = np.where(span := np.ptp(everywhere, axis=0), span, 1) * 0.6 / (across - 1)
    limits = np.column_stack([everywhere.min(axis=0) - pad, everywhere.max(axis=0) + pad])
    for i, drawn in enumerate(rows):
        curve, bands = drawn
        x, y = _points(drawn).T
        ringed = np.isin(curve.x, list(trained))
        shown = {"observed": _seen(bands), "predicted": bands.quantiles[2]}
        for axes, (kind, shares) in zip(grid[3 * i :], shown.items(), strict=False):
            size = 0.85 * min(axes.bbox.size) * 72 / figure.dpi / (across + 0.2)
            axes.scatter(x, y, s=size**2, c=shares, marker="s", linewidths=0, **_SHADES)
            if ringed.any() and not trained >= {name for row in rows for name in row.curve.x}:
                keys["trained"] = marks.dots(axes, x[ringed], y[ringed], canvas.INK, **_RING)
            axes.set(xlim=limits[0], ylim=limits[1])
            name = subset_title(curve, f"{kind} share of {curve.statistic.line}")
            canvas.label(axes, features[0], features[1], name)
        keys |= _agreement(grid[3 * i + 2], [drawn])
    return figure, keys


def _strips(
    subsets: list[list[Drawn]], features: Sequence[str], trained: set[str], look: dict[str, Any]
) -> tuple[Figure, dict[str, Any]]:
    below = max(canvas.room_for(lines[0].curve.x) for lines in subsets) - 0.15
    rows = [
        f"{x.curve.statistic.line} {kind}" for x in subsets[0] for kind in ("observed", "predicted")
    ]
    figure, grid = canvas.panels(
        2 * len(subsets),
        height=max(0.16 * len(rows), 1.3),
        widest=1.75,
        left=max(canvas.room_for(rows) - 0.3, 0),
        below=[0] * len(subsets) + [below] * len(subsets),
        wide=len(subsets),
        **look,
    )
    keys = _shade_keys()
    for scatter, axes, lines in zip(grid, grid[len(subsets) :], subsets, strict=False):
        keys |= _agreement(scatter, lines)
        curve = lines[0].curve
        shares = np.array([row for _, x in lines for row in (_seen(x), x.quantiles[2])])
        axes.pcolormesh(np.arange(len(curve.x)), np.arange(len(rows)), shares, **_SHADES)
        axes.hlines(np.arange(2, len(rows), 2) - 0.5, -0.5, len(curve.x) - 0.5, "white", lw=2.5)
        canvas.name_rows(axes, rows)
        canvas.name_columns(axes, curve.x, upright=True)
        canvas.label(axes, curve.statistic.x_label, "response", subset_title(curve, "shares"))
    return figure, keys


def _agreement(axes: Axes, lines: list[Drawn]) -> dict[str, Any]:
    """Observed against predicted, with a dot for each stimulus and response."""
    axes.plot([0, 1], [0, 1], color=canvas.GREY, linewidth=0.8, linestyle="--")
    keys = {}
    for i, (curve, bands) in enumerate(lines):
        low, _, middle, _, high = bands.quantiles
        look: dict[str, Any] = {"color": canvas.colour(i), "linewidth": 0.6, "alpha": 0.5}
        keys["90% of predictions"] = marks.strokes(axes, _seen(bands), low, high, **look)
        dots = marks.dots(
            axes, middle, _seen(bands), canvas.colour(i), marker=canvas.marker(i), markersize=3
        )
        if len(lines) > 1:
            keys[f"response {curve.statistic.line}"] = dots
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    canvas.label(axes, "predicted", "observed", subset_title(lines[0].curve, _share_of(lines)))
    return keys


def _share_of(lines: list[Drawn]) -> str:
    return f"share of {lines[0].curve.statistic.line if len(lines) == 1 else 'responses'}"


def _points(drawn: Drawn) -> np.ndarray:
    return np.asarray(drawn.curve.statistic.stimuli)


def _seen(bands: Bands) -> np.ndarray:
    return np.asarray(bands.observed)


def _shade_keys() -> dict[str, Any]:
    return {
        name: Line2D([], [], color=_SHADES["cmap"](share), marker="s", markersize=8, linestyle="")
        for name, share in (("share 0", 0.0), ("0.5", 0.5), ("1", 1.0))
    }
