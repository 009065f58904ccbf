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
from fastproto.report.figures import canvas, marks
from fastproto.report.figures.canvas import PAGE
from fastproto.report.figures.draws import (
    require_result,
)
from fastproto.report.figures.marks import BLUE, GREY, INK, PALE, RED

_MOST_DOTS = 1500


def plot_pit(pit: LOOPIT, *, width: float = PAGE) -> Figure:
    """For each outcome, the PIT values' histogram, and their ECDF less the uniform one.

    fp.plot_pit(fp.loo_pit(fit))
    """
    require_result("pit", pit, LOOPIT, "loo_pit")
    table, x = pit.summary(), np.linspace(0, 1, 201)
    figure, grid = canvas.panels(2 * len(table), columns=2, height=1.5, width=width)
    keys: dict[str, Any] = {}
    for i, (name, band) in enumerate(zip(table["outcome"], table["band"], strict=True)):
        values, (bars, curve) = pit.values[name], grid[2 * i : 2 * i + 2]
        values = np.sort(values[~np.isnan(values)])
        heights, edges = np.histogram(values, 20 if len(values) > 400 else 10, (0, 1), density=True)
        bars.stairs(heights, edges, fill=True, color=BLUE, alpha=0.5)
        keys["uniform"] = marks.reference_line(bars, y=1)
        canvas.label(bars, "PIT value", "density", name)
        keys["99% band"] = curve.fill_between([0, 1], -band, band, color=PALE, linewidth=0)
        marks.reference_line(curve, y=0)
        difference = values.searchsorted(x, "right") / len(values) - x
        (keys["observed"],) = curve.plot(x, difference, color=BLUE, linewidth=1.2)
        canvas.label(curve, "PIT value", "ECDF − uniform", name)
    return canvas.finish(figure, keys)


def plot_loo(score: LOO, *, subject: object = None, width: float = PAGE) -> Figure:
    """The leave-one-out score, Pareto k and the doubtful trials, of one subject or of all.

    fp.plot_loo(fp.loo(fit))
    """
    require_result("score", score, LOO, "loo")
    return _over_trials(score, subject, "leave-one-out", width)


def plot_lfo(score: LFO, *, subject: object = None, width: float = PAGE) -> Figure:
    """The leave-future-out score, Pareto k and the refits over trials, of one subject or of all.

    fp.plot_lfo(fp.lfo(fit))
    """
    require_result("score", score, LFO, "lfo")
    return _over_trials(score, subject, "leave-future-out", width)


def _over_trials(score: LOO | LFO, subject: object, method: str, width: float) -> Figure:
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
    figure, (scores, shapes) = canvas.panels(2, height=1.6, width=width)

    first, span = table["trial"].min(), np.ptp(table["trial"]) + 1
    stride = -(-span // marks.MOST_POINTS)
    by_trial = table.groupby((table["trial"] - first) // stride * stride + first)
    mean = by_trial["elpd"].mean()
    keys = {"mean score" if len(table) > len(mean) else "score": _line(scores, mean, BLUE)}
    canvas.label(scores, "trial", "log predictive score", f"{method} score")

    largest = by_trial["pareto_k"].max()
    keys["largest k" if len(table) > len(mean) else "k"] = _line(shapes, largest.clip(None, 2), INK)
    keys[f"k = {MAX_PARETO_K}"] = marks.reference_line(shapes, y=MAX_PARETO_K, color=RED)
    if len(rows := table[table["marked"]]):
        rows = rows.iloc[marks.spaced(len(rows), _MOST_DOTS)]
        k = np.clip(np.nan_to_num(rows["pareto_k"], neginf=0), None, 2)
        keys[mark] = marks.dots(shapes, rows["trial"], k, RED, marker="D")
    if np.isneginf(largest).all():
        shapes.set(xlim=scores.get_xlim(), ylim=(-0.2, 1))
        shapes.text(0.5, 0.4, "constant weights", transform=shapes.transAxes, ha="center", c=GREY)
    canvas.label(shapes, "trial", "Pareto k" + ", up to 2" * int(largest.max() > 2), "reliability")
    return canvas.finish(figure, keys, title)


def _line(axes: Axes, values: pd.Series, colour: str) -> Any:
    canvas.whole_ticks(axes)
    marker = "o" if len(values) <= 100 else ""
    return axes.plot(values.index, values, color=colour, lw=0.9, marker=marker, markersize=2.5)[0]
