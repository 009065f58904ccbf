"""Predictive checks."""

import sys
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastproto.checks.predictive import Predictive
from fastproto.checks.predictive.curves import Bands, Curve
from fastproto.checks.predictive.prior import MODEL
from fastproto.errors import InputError
from fastproto.report.figures import marks, style
from fastproto.report.figures.canvas import SHARED_Y_GAP, Canvas, Legend, Target, canvas_for
from fastproto.report.figures.layout import even_columns
from fastproto.report.figures.selection import Names, require_names, require_result, with_count

NARROW_TICKS = 16  # the most tick labels under a panel; more need a whole row
_MAX_PANELS = {"prior": 30, "posterior": sys.maxsize}  # unless the statistics are named
_MAX_MARKED = 40  # the most points of a curve that are drawn with markers
_ROW_MARGIN, _PANEL_WIDTH = 0.5, 0.95  # the least inches, in a row of subsets


class CurveBands(NamedTuple):
    """A curve, and those of its bands that a figure shows."""

    curve: Curve
    bands: Bands


def plot_predictive(
    check: Predictive,
    *,
    subject: object = None,
    statistics: Names = None,
    width: float | None = None,
    ax: Target = None,
) -> Figure:
    """Draw a prior or posterior predictive check.

    Each statistic has its simulated median with 50% and 90% bands, and any observed values.

    Args:
        check: the result of `prior_predictive` or `posterior_predictive`.
        subject: one subject's label; by default the mean over subjects.
        statistics: the names of those to draw; by default as many as fit the figure, apart from the
            responses to each stimulus, which `plot_generalisation` draws.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> check = fp.posterior_predictive(fit, n=50)
        >>> fp.plot_predictive(check, statistics="learning curve", width=3.4)
    """
    canvas = canvas_for(ax, width)
    title, found = chosen_bands(check, subject)
    found = [x for x in found if x.curve.statistic.stimuli is None] or found
    kinds = list(dict.fromkeys(x.curve.kind for x in found))
    if statistics is None:
        wanted = _statistics_that_fit(found, min(canvas.max_panels(), _MAX_PANELS[check.kind]))
        title = with_count(title, wanted, kinds, "statistics")
    else:
        offered = dict.fromkeys([*kinds, *(x.curve.title for x in found)])
        wanted = require_names("statistics", statistics, offered)
    legend = draw_bands(canvas, [x for x in found if {x.curve.kind, x.curve.title} & set(wanted)])
    legend = {f"{check.kind} median" if name == "median" else name: x for name, x in legend.items()}
    return canvas.finish(legend, title)


def _statistics_that_fit(found: list[CurveBands], most: int) -> list[str]:
    """The statistics whose panels fit, starting with the learning curve, which is always drawn."""
    sizes: Counter[str] = Counter()
    for lines in _by_panel(sorted(found, key=lambda x: not x.curve.is_learning_curve)):
        sizes[lines[0].curve.kind] += 2 if _is_wide(lines) else 1
    fitting = np.cumsum(list(sizes.values())) <= most
    return list(sizes)[: max(int(fitting.sum()), 1)]


def chosen_bands(check: Predictive, subject: object) -> tuple[str, list[CurveBands]]:
    """Return a title, and the curves that have bands for the group or for one subject."""
    require_result("check", check, Predictive, "prior_predictive or posterior_predictive")
    curves, labels = list(check.curves.values()), [str(x) for x in check.subjects]
    by = f", by {' and '.join(curves[0].subset)}" if curves[0].subset else ""
    if subject is None:
        title = f"{_means_of(curves)}{by}" if len(labels) > 1 else ""
        return title, [CurveBands(curve, curve.group) for curve in curves]
    if str(subject) not in labels:
        raise InputError(f"No subject {subject!r}. The first are: {', '.join(labels[:10])}.")
    found = [CurveBands(curve, curve.subjects[labels.index(str(subject))]) for curve in curves]
    return f"Subject {subject}", [x for x in found if _has_points(x)] or found


def _means_of(curves: list[Curve]) -> str:
    """Such as "Means of 12 subjects each", or "Mean of 3 to 12 subjects" if some stop early."""
    sizes, at_points = Counter[str](), list[int]()
    for curve in curves:
        sizes |= {curve.where: sum(_has_points(CurveBands(curve, x)) for x in curve.subjects)}
        if curve.is_learning_curve:
            at_points += subjects_at_points(np.array([x.quantiles[2] for x in curve.subjects]))
    least = min([*sizes.values(), *at_points], default=0)
    most = max(sizes.values(), default=0)
    whom = count_range(least, most) + (" subject" if most == 1 else " subjects")
    return f"Means of {whom} each" if len(sizes) > 1 else f"Mean of {whom}"


def count_range(least: int, most: int) -> str:
    """Such as "3 to 12", or "12" if the two are equal."""
    return f"{least:,} to {most:,}" if least < most else f"{most:,}"


def subjects_at_points(values: np.ndarray) -> list[int]:
    """How many subjects have a value at each point of ``values[J, G]`` where any has one."""
    return [n for n in np.sum(~np.isnan(values), axis=0).tolist() if n]


def _has_points(drawn: CurveBands) -> bool:
    return not np.isnan(drawn.bands.quantiles[2]).all()


def subset_title(curve: Curve) -> str:
    """A subset's label, such as "easy, session 2". Numbers are preceded by their column."""
    words = []
    for name, x in curve.subset.items():
        if not isinstance(x, str):
            words.append(f"{name} = {x:.4g}".replace(" ", "\N{NO-BREAK SPACE}"))
        else:
            words.append(f"{name}\N{NO-BREAK SPACE}{x}" if x[:1].isdigit() else x)
    return ", ".join(words)


def _by_panel(found: Sequence[CurveBands]) -> list[list[CurveBands]]:
    """The curves of each statistic and subset, with one statistic's subsets together."""
    kinds = list(dict.fromkeys(x.curve.kind for x in found))
    grouped: dict[tuple[str, str], list[CurveBands]] = {}
    for drawn in sorted(found, key=lambda x: kinds.index(x.curve.kind)):
        grouped.setdefault((drawn.curve.kind, drawn.curve.where), []).append(drawn)
    return list(grouped.values())


def draw_bands(canvas: Canvas, found: Sequence[CurveBands]) -> dict[str, Any]:
    """Draw a panel for each statistic and subset, and return the legend.

    The panels of one statistic share a scale.
    """
    panels = sorted(_by_panel(found), key=_is_wide)
    wide = [i for i, lines in enumerate(panels) if _is_wide(lines)]
    grid = subset_panels(canvas, [lines[0].curve for lines in panels], wide=wide)
    legend: Legend = {}
    for axes, lines in zip(grid, panels, strict=True):
        curve = lines[0].curve
        legend |= draw_lines(canvas, axes, lines)
        statistic = curve.statistic
        canvas.label(axes, statistic.x_label, statistic.y_label, subset_title(curve) or curve.title)
    return legend


def subset_panels(
    canvas: Canvas, curves: list[Curve], *, wide: Collection[int] = (), height: float = 1.5
) -> list[Axes]:
    """A panel for each curve. Each statistic of a split check has its own rows, and one scale.

    The values of one of the `by` columns go across: the model, or else that with the most, of
    those that fit.
    """
    if len({curve.where for curve in curves}) == 1:
        return canvas.panels(len(curves), height=height, wide=wide)
    most = int((canvas.width - _ROW_MARGIN) / _PANEL_WIDTH)
    values = {name: [*dict.fromkeys(x.subset[name] for x in curves)] for name in curves[0].subset}
    fitting = {name: len(own) if len(own) <= most else 0 for name, own in values.items()}
    across = MODEL if fitting.get(MODEL, 0) > 1 else max(reversed(values), key=fitting.__getitem__)
    columns = even_columns(len(values[across]), most)
    rows: dict[object, int] = {}
    places = []
    for i, curve in enumerate(curves):
        line, column = divmod(values[across].index(curve.subset[across]), columns)
        row = i if i in wide else (curve.kind, line, *(curve.subset | {across: ""}).values())
        places.append((rows.setdefault(row, len(rows)), 0 if i in wide else column))
    ordered = sorted(places)
    axes = canvas.panels(
        len(curves),
        height=min(height, 1.1 * canvas.width / columns),
        wide=[ordered.index(places[i]) for i in wide],
        gap=SHARED_Y_GAP,
        places=ordered,
    )
    grid = [axes[ordered.index(place)] for place in places]
    first = dict[str, Axes]()
    for each, curve in zip(grid, curves, strict=True):
        canvas.share_y(each, first.setdefault(curve.kind, each))
    return grid


def _kept(lines: list[CurveBands]) -> np.ndarray:
    """Which points to draw. If many are named, those without trials are left out."""
    present = np.any([~np.isnan(x.bands.quantiles[2]) for x in lines], axis=0)
    many = is_text(lines[0].curve.x) and len(present) > NARROW_TICKS
    return present if many and present.any() else np.ones(len(present), bool)


def _is_wide(lines: list[CurveBands]) -> bool:
    return is_text(lines[0].curve.x) and bool(_kept(lines).sum() > NARROW_TICKS)


def is_text(x: Any) -> bool:
    return np.asarray(x).dtype.kind not in "iuf"


def mark_test(axes: Axes, curve: Curve, observed: np.ndarray) -> dict[str, Any]:
    """Put open markers on any points of test trials, and return their legend entry."""
    if (test := curve.statistic.test) is None or not test.any():
        return {}
    props: dict[str, Any] = {
        "mfc": style.background(),
        "markeredgewidth": 0.9,
        "markersize": 4,
        "alpha": 1,
    }
    points = marks.dots(axes, curve.x[test], observed[test], style.foreground(), zorder=4, **props)
    return {"test, without feedback": points}


def draw_lines(canvas: Canvas, axes: Axes, lines: list[CurveBands]) -> dict[str, Any]:
    """Draw the bands and observed values of one panel, and return their legend entries."""
    statistic, kept = lines[0].curve.statistic, _kept(lines)
    legend: Legend = {}
    at = np.array(statistic.x)[kept]
    separate = is_text(at) or len(at) == 1
    x = np.arange(len(at)) if separate else at
    for i, (curve, bands) in enumerate(lines):
        colour = style.colour(i)
        rows = (
            bands.quantiles
            if bands.observed is None
            else np.vstack([bands.quantiles, bands.observed])
        )
        if separate:
            where = x + (i - (len(lines) - 1) / 2) * 0.7 / len(lines)
            rows = rows[:, kept]
            drawn = marks.boxes(axes, where, rows[:5], colour, 0.3 / len(lines))
        else:
            where, rows = marks.with_gaps(x, rows[:, kept], statistic.series)
            drawn = marks.bands(axes, where, rows[:5], colour)
        if bands.observed is not None:
            (drawn["observed"],) = axes.plot(
                where,
                rows[5],
                color=style.foreground() if len(lines) == 1 else colour,
                markeredgecolor=style.foreground(),
                linewidth=1.0,
                linestyle="none" if separate else "-" if len(lines) == 1 else "--",
                marker=style.marker(i) if separate or len(x) <= _MAX_MARKED else "",
                markersize=3 if len(x) <= _MAX_MARKED else 2,
            )
            if not separate:
                drawn |= mark_test(axes, curve, bands.observed)
        if not i:
            legend |= drawn
        if len(lines) > 1:
            legend[curve.statistic.line or curve.statistic.name] = drawn["50%"]
    if separate:
        canvas.name_columns(axes, at)
    elif x.dtype.kind != "f":
        canvas.integer_ticks(axes)
    return legend
