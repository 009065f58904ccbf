"""Out-of-sample scores and their diagnostics."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastproto.checks.scores.lfo import LFO
from fastproto.checks.scores.loo import LOO
from fastproto.checks.scores.pit import LOOPIT
from fastproto.errors import InputError
from fastproto.inference.convergence import MAX_PARETO_K
from fastproto.report.figures import marks, style
from fastproto.report.figures.canvas import Canvas, Legend, Target, canvas_for
from fastproto.report.figures.selection import require_result

_MAX_DOTS = 1500


def plot_pit(pit: LOOPIT, *, width: float | None = None, ax: Target = None) -> Figure:
    """Draw the LOO-PIT values of each outcome, as a histogram and an ECDF difference plot.

    Args:
        pit: the result of `loo_pit`.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_pit(fp.loo_pit(fit))
    """
    canvas = canvas_for(ax, width)
    require_result("pit", pit, LOOPIT, "loo_pit")
    table, x = pit.summary(), np.linspace(0, 1, 201)
    grid = canvas.panels(2 * len(table), columns=2, height=1.5)
    legend: Legend = {}
    for i, (name, band) in enumerate(zip(table["outcome"], table["band"], strict=True)):
        values, (bars, curve) = pit.values[name], grid[2 * i : 2 * i + 2]
        values = np.sort(values[~np.isnan(values)])
        heights, edges = np.histogram(values, 20 if len(values) > 400 else 10, (0, 1), density=True)
        bars.stairs(heights, edges, fill=True, color=style.colour(0), alpha=0.5)
        legend["uniform"] = marks.reference_line(bars, y=1)
        canvas.label(bars, "PIT value", "density", name)
        legend["99% band"] = curve.fill_between(
            [0, 1], -band, band, color=style.faint(), linewidth=0
        )
        marks.reference_line(curve, y=0)
        difference = values.searchsorted(x, "right") / len(values) - x
        (legend["observed"],) = curve.plot(x, difference, color=style.colour(0), linewidth=1.2)
        canvas.label(curve, "PIT value", "ECDF − uniform", name)
    return canvas.finish(legend)


def plot_loo(
    score: LOO, *, subject: object = None, width: float | None = None, ax: Target = None
) -> Figure:
    """Draw the pointwise leave-one-out score and Pareto k by trial, marking doubtful trials.

    Args:
        score: the result of `loo`.
        subject: one subject's label; by default the mean score and largest k of all subjects.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_loo(fp.loo(fit), subject=2)
    """
    canvas = canvas_for(ax, width)
    require_result("score", score, LOO, "loo")
    return _over_trials(canvas, score, subject, "leave-one-out")


def plot_lfo(
    score: LFO, *, subject: object = None, width: float | None = None, ax: Target = None
) -> Figure:
    """Draw the pointwise leave-future-out score and Pareto k by trial, marking the refits.

    Args:
        score: the result of `lfo`.
        subject: one subject's label; by default the mean score and largest k of all subjects.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_lfo(fp.lfo(fit, min_trials=56))
    """
    canvas = canvas_for(ax, width)
    require_result("score", score, LFO, "lfo")
    return _over_trials(canvas, score, subject, "leave-future-out")


def _over_trials(canvas: Canvas, score: LOO | LFO, subject: object, method: str) -> Figure:
    mark, marked = (
        ("refit", score.refit) if isinstance(score, LFO) else ("doubtful", score.doubtful)
    )
    table = score.to_frame().assign(marked=marked)
    if subject is not None:
        table = table[score.trials.owner[score.rows] == score.trials.index(subject)]
    if table.empty:
        raise InputError(f"No trial of subject {subject!r} was scored.")
    subjects = table["subject"].nunique()
    title = f"{subjects:,} subjects" if subjects > 1 else f"Subject {table['subject'].iloc[0]}"
    scores, shapes = canvas.panels(2, height=1.6)

    first, span = table["trial"].min(), np.ptp(table["trial"]) + 1
    stride = -(-span // marks.MAX_POINTS)
    by_trial = table.groupby((table["trial"] - first) // stride * stride + first)
    mean = by_trial["elpd"].mean()
    legend = {
        "mean score" if len(table) > len(mean) else "score": _line(
            canvas, scores, mean, style.colour(0)
        )
    }
    canvas.label(scores, "trial", "log predictive score", f"{method} score")

    largest = by_trial["pareto_k"].max()
    legend["largest k" if len(table) > len(mean) else "k"] = _line(
        canvas, shapes, largest.clip(None, 2), style.foreground()
    )
    legend[f"k = {MAX_PARETO_K}"] = marks.reference_line(
        shapes, y=MAX_PARETO_K, color=style.colour(1)
    )
    if len(rows := table[table["marked"]]):
        rows = rows.iloc[marks.spaced(len(rows), _MAX_DOTS)]
        k = np.clip(np.nan_to_num(rows["pareto_k"], neginf=0), None, 2)
        legend[mark] = marks.dots(shapes, rows["trial"], k, style.colour(1), marker="D")
    if np.isneginf(largest).all():
        shapes.set(xlim=scores.get_xlim(), ylim=(-0.2, 1))
        shapes.text(
            0.5, 0.4, "constant weights", transform=shapes.transAxes, ha="center", c=style.muted()
        )
    canvas.label(
        shapes, "trial", "Pareto k, up to 2" if largest.max() > 2 else "Pareto k", "reliability"
    )
    return canvas.finish(legend, title)


def _line(canvas: Canvas, axes: Axes, values: pd.Series, colour: str) -> Any:
    canvas.integer_ticks(axes)
    marker = "o" if len(values) <= 100 else ""
    return axes.plot(values.index, values, color=colour, lw=0.9, marker=marker, markersize=2.5)[0]
