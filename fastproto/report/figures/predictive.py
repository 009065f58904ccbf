"""Predictive checks, and the plain summaries of a set of trials."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastproto.checks.predictive import Predictive
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.models.confidence.statistics import rating_statistics
from fastproto.models.learners.accuracy import accuracy_statistics
from fastproto.report.figures import canvas, marks
from fastproto.report.figures.draws import subject_title

_NARROW_TICKS, _MOST_TICKS = 16, 64  # names that fit under a panel, and under a whole row
_MOST_MARKED = 40  # points of a curve that get a marker each
_LEVEL_LETTERS = 30  # that fit side by side under a panel


def plot_predictive(check: Predictive, *, subject: object = None) -> Figure:
    """Each statistic's simulated median with 50% and 90% bands, and what was observed.

    Args:
        subject: one subject's label. By default the mean over subjects is shown.
    """
    canvas.require_result("check", check, Predictive, "prior_predictive or posterior_predictive")
    curves, labels = list(check.curves.values()), [str(x) for x in check.subjects]
    if subject is None:
        found = [curve.group for curve in curves]
        title = f"Mean of {len(labels):,} subjects" * (len(labels) > 1)
    elif str(subject) in labels:
        found = [curve.subjects[labels.index(str(subject))] for curve in curves]
        title = subject_title(subject)
    else:
        raise InputError(f"No subject {subject!r}. The first are: {', '.join(labels[:10])}.")
    figure, keys = _draw(curves, [(b.quantiles, b.observed) for b in found], title)
    keys = {f"{check.kind} predictive median": keys.pop("median")} | keys
    canvas.legend(figure, keys)
    return figure


def plot_trials(trials: Trials) -> Figure:
    """Accuracy, ratings and times as observed: the median subject, and where 50% and 90% lie."""
    canvas.require_result("trials", trials, Trials, "read_trials or simulate")
    found = []
    if all(x is not None for x in (trials.feedback, trials.response, trials.stimuli)):
        found += accuracy_statistics(trials, trials)
    columns = {"confidence": trials.confidence, "rt": trials.rt}
    found += rating_statistics(trials, trials, {k: x for k, x in columns.items() if x is not None})
    if not found:
        raise InputError("These trials have no accuracy, ratings or times to draw.")
    spreads = [pd.DataFrame(s.values).quantile(list(marks.LEVELS)).to_numpy() for s in found]
    figure, keys = _draw(found, [(spread, None) for spread in spreads], "")
    names = {"median": "median subject", "50%": "50% of subjects", "90%": "90% of subjects"}
    shown = keys if trials.n_subjects > 1 else ["median"]
    canvas.legend(figure, {names[key]: keys[key] for key in shown})
    return figure


def _draw(
    statistics: Sequence[Any], spreads: Sequence[tuple[np.ndarray, np.ndarray | None]], title: str
) -> tuple[Figure, dict[str, Any]]:
    """A panel for each `Curve` or `Statistic`, from its quantiles and observed values."""
    points = [_present(s.x, *spread) for s, spread in zip(statistics, spreads, strict=True)]
    wide = [_is_text(x) and len(x) > _NARROW_TICKS for x, _, _ in points]
    below = [max(canvas.room_for(x) - 0.15, 0) if _upright(x) else 0 for x, _, _ in points]
    order = np.argsort(wide, kind="stable")
    figure, grid = canvas.panels(
        len(order), below=[below[i] for i in order], wide=sum(wide), title=title
    )
    keys: dict[str, Any] = {}
    for axes, i in zip(grid, order, strict=True):
        statistic = statistics[i]
        keys |= _panel(axes, *points[i])
        canvas.label(axes, statistic.x_label, statistic.y_label, statistic.name)
    return figure, keys


def _present(x: Any, quantiles: np.ndarray, observed: Any) -> tuple[Any, np.ndarray, Any]:
    """Of many named points, those with trials: a stimulus never given feedback has no accuracy."""
    kept = ~np.isnan(quantiles[2])
    if not (_is_text(x) and len(x) > _NARROW_TICKS and kept.any()):
        return x, quantiles, observed
    return np.array(x)[kept], quantiles[:, kept], None if observed is None else observed[kept]


def _is_text(x: Any) -> bool:
    return np.asarray(x).dtype.kind not in "iuf"


def _upright(x: Any) -> bool:
    """Whether tick labels must be turned on end to fit."""
    return _is_text(x) and len(x) * (max(len(str(name)) for name in x) + 1) > _LEVEL_LETTERS


def _panel(axes: Axes, at: Any, quantiles: np.ndarray, observed: Any) -> dict[str, Any]:
    separate = _is_text(at) or len(at) == 1
    x = np.arange(len(at)) if separate else np.asarray(at)
    keys = (marks.boxes if separate else marks.bands)(axes, x, quantiles)
    if separate:
        ticks = x[:: -(-len(x) // _MOST_TICKS)]
        axes.set_xticks(ticks, [canvas.text(at[i]) for i in ticks], rotation=90 * _upright(at))
        axes.set_xlim(-0.6, len(x) - 0.4)
    elif x.dtype.kind != "f":
        canvas.whole_ticks(axes.xaxis)
    if observed is not None:
        kept = canvas.spaced(len(x), marks.MOST_POINTS)
        (keys["observed"],) = axes.plot(
            x[kept],
            observed[kept],
            color=canvas.INK,
            linewidth=1.1,
            linestyle="none" if separate else "-",
            marker="o" if separate or len(x) <= _MOST_MARKED else "",
            markersize=3.5 if len(x) <= _MOST_MARKED else 2,
        )
    return keys
