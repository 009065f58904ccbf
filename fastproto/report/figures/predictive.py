"""Predictive checks, and the plain summaries of a set of trials."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastproto.checks.curves import Bands, Curve
from fastproto.checks.predictive import Predictive
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.models.confidence.statistics import rating_statistics
from fastproto.models.learners.accuracy import accuracy_statistics
from fastproto.report.figures import canvas, marks
from fastproto.report.figures.draws import Names, subject_title

_NARROW_TICKS = 16  # names that fit under a panel. More get a whole row.
_MOST_MARKED = 40  # points of a curve that get a marker each
_LEVEL_LETTERS = 20  # that fit side by side under a panel


class Drawn(NamedTuple):
    """A curve, and those of its bands that a figure shows."""

    curve: Curve
    bands: Bands


def plot_predictive(
    check: Predictive,
    *,
    subject: object = None,
    statistics: Names = None,
    width: float = canvas.PAGE,
) -> Figure:
    """Each statistic's simulated median with 50% and 90% bands, and what was observed.

        fp.plot_predictive(check, statistics="accuracy by block", width=3.4)

    Args:
        subject: one subject's label. By default the mean over subjects is shown.
        statistics: the panels to draw, by title. By default all but the responses to each
            stimulus, which `plot_generalisation` draws.
    """
    title, found = chosen_bands(check, subject)
    found = [x for x in found if x.curve.statistic.stimuli is None] or found
    if statistics is not None:
        offered = dict.fromkeys(x.curve.title for x in found)
        wanted = canvas.require_names("statistics", statistics, offered)
        found = [x for x in found if x.curve.title in wanted]
    figure, keys = _draw(found, title, width)
    canvas.legend(
        figure, {f"{check.kind} median" if k == "median" else k: x for k, x in keys.items()}
    )
    return figure


def chosen_bands(check: Predictive, subject: object) -> tuple[str, list[Drawn]]:
    """A title, and the group's bands or one subject's, wherever there are any."""
    canvas.require_result("check", check, Predictive, "prior_predictive or posterior_predictive")
    curves, labels = list(check.curves.values()), [str(x) for x in check.subjects]
    by = f", by {canvas.text(' and '.join(curves[0].subset))}" * bool(curves[0].subset)
    if subject is None:
        title = f"Mean of {len(labels):,} subjects{by}" * (len(labels) > 1)
        return title, [Drawn(curve, curve.group) for curve in curves]
    if str(subject) not in labels:
        raise InputError(f"No subject {subject!r}. The first are: {', '.join(labels[:10])}.")
    found = [Drawn(curve, curve.subjects[labels.index(str(subject))]) for curve in curves]
    return subject_title(subject), [x for x in found if _has_points(x)] or found


def _has_points(drawn: Drawn) -> bool:
    return not np.isnan(drawn.bands.quantiles[2]).all()


def subset_title(curve: Curve, title: str) -> str:
    return f"{', '.join(curve.subset.values())}: " * bool(curve.subset) + title


def plot_trials(trials: Trials, *, width: float = canvas.PAGE) -> Figure:
    """Accuracy, ratings and times as observed: the median subject, and where 50% and 90% lie.

    fp.plot_trials(trials)
    """
    canvas.require_result("trials", trials, Trials, "read_trials or simulate")
    found = []
    if all(x is not None for x in (trials.feedback, trials.response, trials.stimuli)):
        found += [x for x in accuracy_statistics(trials, trials) if x.stimuli is None]
    columns = {"confidence": trials.confidence, "rt": trials.rt}
    found += rating_statistics(trials, trials, {k: x for k, x in columns.items() if x is not None})
    if not found:
        raise InputError("These trials have no accuracy, ratings or times to draw.")
    spreads = [pd.DataFrame(x.values).quantile(list(marks.LEVELS)).to_numpy() for x in found]
    curves = [
        Curve(statistic=x, group=Bands(y, None, np.nan))
        for x, y in zip(found, spreads, strict=True)
    ]
    figure, keys = _draw([Drawn(curve, curve.group) for curve in curves], "", width)
    names = {"median": "median subject", "50%": "50% of subjects", "90%": "90% of subjects"}
    shown = [key for key in keys if trials.n_subjects > 1 or not key.endswith("0%")]
    canvas.legend(figure, {names.get(key, key): keys[key] for key in shown})
    return figure


def _draw(found: Sequence[Drawn], title: str, width: float) -> tuple[Figure, dict[str, Any]]:
    """A panel for each subset and title. One title's panels lie side by side, on one scale."""
    titles = list(dict.fromkeys(x.curve.title for x in found))
    grouped: dict[tuple[str, str], list[Drawn]] = {}
    for drawn in sorted(found, key=lambda x: titles.index(x.curve.title)):
        grouped.setdefault((drawn.curve.title, drawn.curve.where), []).append(drawn)
    panels = [(lines, _present(lines)) for lines in grouped.values()]
    panels.sort(key=lambda panel: _is_wide(panel[0][0].curve, panel[1]))
    names = [np.array(lines[0].curve.x)[kept] for lines, kept in panels]
    subsets = len({x.curve.where for x in found})
    figure, grid = canvas.panels(
        len(panels),
        columns=subsets if 1 < subsets <= 4 else 3,
        height=1.6,
        below=[max(canvas.room_for(x) - 0.15, 0) if _upright(x) else 0 for x in names],
        wide=sum(_is_wide(lines[0].curve, kept) for lines, kept in panels),
        title=title,
        width=width,
    )
    keys: dict[str, Any] = {}
    first: dict[str, Axes] = {}
    for axes, (lines, kept) in zip(grid, panels, strict=True):
        curve = lines[0].curve
        if (other := first.setdefault(curve.title, axes)) is not axes:
            axes.sharey(other)
        keys |= draw_lines(axes, lines, kept)
        statistic = curve.statistic
        canvas.label(axes, statistic.x_label, statistic.y_label, subset_title(curve, curve.title))
    return figure, keys


def _present(lines: list[Drawn]) -> np.ndarray:
    """Of many named points, those with trials: a transfer item has no accuracy."""
    kept = np.any([~np.isnan(x.bands.quantiles[2]) for x in lines], axis=0)
    return kept if _is_wide(lines[0].curve, kept | True) and kept.any() else kept | True


def _is_wide(curve: Curve, kept: np.ndarray) -> bool:
    return _is_text(curve.x) and bool(kept.sum() > _NARROW_TICKS)


def _is_text(x: Any) -> bool:
    return np.asarray(x).dtype.kind not in "iuf"


def _upright(x: Any) -> bool:
    """Whether tick labels must be turned on end to fit."""
    return _is_text(x) and len(x) * (max(len(str(name)) for name in x) + 1) > _LEVEL_LETTERS


def draw_lines(axes: Axes, lines: list[Drawn], kept: np.ndarray) -> dict[str, Any]:
    """The bands and observed values of the curves in one panel, at the points `kept`."""
    statistic = lines[0].curve.statistic
    keys: dict[str, Any] = {}
    at = np.array(statistic.x)[kept]
    separate = _is_text(at) or len(at) == 1
    x = np.arange(len(at)) if separate else at
    for i, (curve, bands) in enumerate(lines):
        colour = canvas.colour(i)
        rows = (
            bands.quantiles
            if bands.observed is None
            else np.vstack([bands.quantiles, bands.observed])
        )
        if separate:
            where, rows = x + (i - (len(lines) - 1) / 2) * 0.7 / len(lines), rows[:, kept]
            drawn = marks.boxes(axes, where, rows[:5], colour, 0.3 / len(lines))
        else:
            where, rows = marks.broken(x, rows[:, kept], statistic.series)
            drawn = marks.bands(axes, where, rows[:5], colour)
        if bands.observed is not None:
            (drawn["observed"],) = axes.plot(
                where,
                rows[5],
                color=canvas.INK if len(lines) == 1 else colour,
                markeredgecolor=canvas.INK,
                linewidth=1.0,
                linestyle="none" if separate else "-" if len(lines) == 1 else "--",
                marker=canvas.marker(i) if separate or len(x) <= _MOST_MARKED else "",
                markersize=3.5 if len(x) <= _MOST_MARKED else 2,
            )
        if not i:
            keys |= drawn
        if len(lines) > 1:
            keys[curve.statistic.line or curve.statistic.name] = drawn["50%"]
    if separate:
        canvas.name_columns(axes, at, upright=_upright(at))
    elif x.dtype.kind != "f":
        canvas.whole_ticks(axes.xaxis)
    return keys
