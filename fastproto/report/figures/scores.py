"""Out-of-sample scores, their diagnostics, and comparisons of models."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastproto.checks.scores.comparison import METHODS, Comparison
from fastproto.checks.scores.lfo import LFO
from fastproto.checks.scores.loo import LOO
from fastproto.checks.scores.pit import LOOPIT
from fastproto.errors import InputError
from fastproto.inference.convergence import MAX_PARETO_K
from fastproto.report.figures import canvas, marks
from fastproto.report.figures.canvas import BLUE, GREY, INK, MOST_NAMED, PALE, RED
from fastproto.report.figures.draws import subject_title

_MOST_DOTS = 1500


def plot_pit(pit: LOOPIT) -> Figure:
    """For each outcome, the PIT values' histogram, and their ECDF less the uniform one."""
    canvas.require_result("pit", pit, LOOPIT, "loo_pit")
    table, x = pit.summary(), np.linspace(0, 1, 201)
    figure, grid = canvas.panels(2 * len(table), columns=2, height=1.5)
    keys: dict[str, Any] = {}
    for i, (name, band) in enumerate(zip(table["outcome"], table["band"], strict=True)):
        values, (bars, curve) = pit.values[name], grid[2 * i : 2 * i + 2]
        values = np.sort(values[~np.isnan(values)])
        heights, edges = np.histogram(values, 20 if len(values) > 400 else 10, (0, 1), density=True)
        bars.stairs(heights, edges, fill=True, color=BLUE, alpha=0.5)
        keys["uniform"] = marks.rule(bars, y=1)
        canvas.label(bars, "PIT value", "density", name)
        keys["99% band"] = curve.fill_between([0, 1], -band, band, color=PALE, linewidth=0)
        marks.rule(curve, y=0)
        difference = values.searchsorted(x, "right") / len(values) - x
        (keys["observed"],) = curve.plot(x, difference, color=BLUE, linewidth=1.2)
        canvas.label(curve, "PIT value", "ECDF − uniform", name)
    canvas.legend(figure, keys)
    return figure


def plot_loo(score: LOO, *, subject: object = None) -> Figure:
    """The leave-one-out score and Pareto k over trials, of one subject or of all."""
    canvas.require_result("score", score, LOO, "loo")
    return _over_trials(score, subject, "leave-one-out")


def plot_lfo(score: LFO, *, subject: object = None) -> Figure:
    """The leave-future-out score, Pareto k and the refits over trials, of one subject or of all."""
    canvas.require_result("score", score, LFO, "lfo")
    return _over_trials(score, subject, "leave-future-out")


def _over_trials(score: LOO | LFO, subject: object, method: str) -> Figure:
    table = score.to_frame()
    if subject is not None:
        table = table[score.trials.owner[score.rows] == score.trials.index(subject)]
    if table.empty:
        raise InputError(f"No trial of subject {subject!r} was scored.")
    subjects = table["subject"].nunique()
    title = f"{subjects:,} subjects" if subjects > 1 else subject_title(table["subject"].iloc[0])
    figure, (scores, shapes) = canvas.panels(2, height=1.7, title=title)

    first, span = table["trial"].min(), np.ptp(table["trial"]) + 1
    stride = -(-span // marks.MOST_POINTS)
    by_trial = table.groupby((table["trial"] - first) // stride * stride + first)
    mean = by_trial["elpd"].mean()
    keys = {"mean score" if len(table) > len(mean) else "score": _line(scores, mean, BLUE)}
    canvas.label(scores, "trial", "log predictive score", f"{method} score")

    largest = by_trial["pareto_k"].max()
    keys["largest k" if len(table) > len(mean) else "k"] = _line(shapes, largest.clip(None, 2), INK)
    keys[f"k = {MAX_PARETO_K}"] = marks.rule(shapes, y=MAX_PARETO_K, color=RED)
    if "refit" in table and len(refits := table[table["refit"]]):
        refits = refits.iloc[canvas.spaced(len(refits), _MOST_DOTS)]
        k = np.clip(np.nan_to_num(refits["pareto_k"], neginf=0), None, 2)
        keys["refit"] = marks.dots(shapes, refits["trial"], k, RED, marker="D")
    if np.isneginf(largest).all():
        shapes.set(xlim=scores.get_xlim(), ylim=(-0.2, 1))
        shapes.text(0.5, 0.4, "constant weights", transform=shapes.transAxes, ha="center", c=GREY)
    canvas.label(shapes, "trial", "Pareto k" + ", up to 2" * int(largest.max() > 2), "reliability")
    canvas.legend(figure, keys)
    return figure


def _line(axes: Axes, values: pd.Series, colour: str) -> Any:
    canvas.whole_ticks(axes.xaxis)
    marker = "o" if len(values) <= 100 else ""
    return axes.plot(values.index, values, color=colour, lw=0.9, marker=marker, markersize=2.5)[0]


def plot_comparison(comparison: Comparison) -> Figure:
    """Each model's score less the best's, with two standard errors: overall and by subject."""
    canvas.require_result("comparison", comparison, Comparison, "compare")
    overall, each = comparison.overall(), comparison.by_subject()
    subjects = comparison.scores[comparison.best].trials.subjects
    rivals = list(overall["model"][1:]) if len(subjects) > 1 else []
    named = len(subjects) <= MOST_NAMED
    names = [*overall["model"], *(subjects if named and rivals else ())]
    tall = 0.3 + 0.14 * len(subjects) if named else 3.2
    figure, (first, *grid) = canvas.panels(
        1 + len(rivals),
        columns=1 if rivals and canvas.room_for(subjects) * named > 0.45 else 3,
        height=max(0.3 * len(overall) + 0.3, tall * bool(rivals)),
        left=max(canvas.room_for(names) - 0.3, 0),
    )
    error = np.fmax(overall["se_diff"], overall["se_diff_subjects"])
    keys = _differences(first, overall["elpd_diff"].to_numpy(), error.to_numpy())
    canvas.name_rows(first, list(overall["model"]))
    canvas.label(first, f"{METHODS[comparison.method]} score − best", "model", "all trials")
    for axes, rival in zip(grid, rivals, strict=True):
        rows = each[each["model"] == rival]
        rows = rows if named else rows.sort_values("elpd_diff")
        _differences(axes, rows["elpd_diff"].to_numpy(), rows["se_diff"].to_numpy())
        canvas.name_rows(axes, subjects, shown=named)
        y_label = "subject" if named else f"{len(subjects):,} subjects, sorted"
        canvas.label(axes, f"{rival} − {comparison.best}", y_label, "by subject")
    canvas.legend(figure, keys)
    return figure


def _differences(axes: Axes, difference: np.ndarray, error: np.ndarray) -> dict[str, Any]:
    rows, width = np.arange(len(difference)), min(1.5, 150 / len(difference))
    marks.rule(axes, x=0)
    low, high = difference - 2 * error, difference + 2 * error
    reach = marks.strokes(axes, rows, low, high, color=BLUE, linewidth=width)
    return {"difference": marks.dots(axes, difference, rows, INK, alpha=1), "± 2 SE": reach}
