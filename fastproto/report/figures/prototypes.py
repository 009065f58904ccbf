"""A learner's beliefs about the category centres, trial by trial.

Any model gets this figure if its regressors include ``mean_<category>_<feature>`` and
``var_<category>_<feature>``, and optionally ``cov_<category>``.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastproto.checks.draws import first_draw, require_fit, thinned
from fastproto.checks.trialwise.windows import by_rows, regressors
from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import InputError, require_count
from fastproto.inference.result import Fit
from fastproto.models.parameters import Values
from fastproto.report.figures import marks, style
from fastproto.report.figures.canvas import Canvas, Legend, Target, canvas_for
from fastproto.report.figures.selection import require_names, with_count

_DRAWS = 64
_MAX_CATEGORIES = len(style.OKABE_ITO)
_ELLIPSES = (0.1, 0.4, 1.0)  # the fractions of the series at which beliefs are drawn
_HALF_WIDTH = 1.645  # of a 90% interval, in SDs


def plot_prototypes(
    fit: Fit,
    *,
    subject: object = None,
    series: int = 1,
    features: Sequence[str] | None = None,
    categories: Sequence[object] | None = None,
    width: float | None = None,
    ax: Target = None,
) -> Figure:
    """Draw one subject's prototypes: their paths among the stimuli, and each feature by trial.

    Ellipses and bands hold 90% of the learner's own belief about a category's centre. The belief's
    mean and variance are posterior medians.

    Args:
        fit: a fit of a model that keeps prototypes.
        subject: one subject's label; by default the first subject.
        series: which of the subject's series, counted from 1.
        features: one or two names; by default the two that best separate the last prototypes.
        categories: up to six labels; by default the first six that occur as feedback in the series.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_prototypes(fit, subject=2)
    """
    canvas = canvas_for(ax, width)
    require_fit(fit)
    j = 0 if subject is None else fit.trials.index(subject)
    trials, layout = fit.trials.take([j]), fit.trials.layout
    names = list(layout.features)
    if features is not None:
        names = _read("features", features, layout.features, 2)
    number = np.cumsum(trials.restart)
    require_count("series", series, most=int(number[-1]))
    every = np.flatnonzero(number == series)
    rows = every[marks.spaced(len(every), marks.MAX_POINTS)]
    offered = set(regressors(*first_draw(fit)))
    if not (needed := _beliefs(layout.categories, names)) or not needed <= offered:
        raise InputError(f"The {fit.model.name} model keeps no prototypes to draw.")
    taught = np.setdiff1d(trials.column("feedback")[every], ABSENT).tolist()
    if not len(taught):
        raise InputError(f"Series {series} of this subject has no feedback, so nothing is learnt.")
    drawn = [layout.categories[c] for c in taught[:_MAX_CATEGORIES]]
    if categories is not None:
        drawn = _read("categories", categories, layout.categories, _MAX_CATEGORIES)
    found = _medians(fit, j, rows, _beliefs(drawn, names) | {f"cov_{c}" for c in drawn} & offered)
    if len(names) > 2:
        means, variances = (
            np.array([[found[f"{moment}_{c}_{f}"][-1] for f in names] for c in drawn])
            for moment in ("mean", "var")
        )
        separation = means.var(axis=0) / variances.mean(axis=0).clip(1e-100)
        names = [names[f] for f in sorted((-separation).argsort(kind="stable")[:2])]

    title = f"Subject {trials.subjects[0]}" + (f" (series {series})" if number[-1] > 1 else "")
    title = with_count(title, drawn, taught, "categories")
    title = with_count(title, names, layout.features, "features")
    legend = _draw(canvas, trials, every, rows, found, drawn, names)
    return canvas.finish(legend, title)


def _draw(
    canvas: Canvas,
    trials: Trials,
    every: np.ndarray,
    rows: np.ndarray,
    found: Values,
    categories: list[str],
    features: list[str],
) -> dict[str, Any]:
    """Draw the beliefs `found` at `rows`, a subset of `every` row of a series. Return a legend."""
    layout = trials.layout
    has_room = max(map(len, categories)) * len(categories) < 30  # in the legend
    prefix = "category " if has_room else ""
    grid = canvas.panels(2 * len(features) - 1, height=1.8)
    shown = layout.unscale(trials.features)[:, [layout.features.index(name) for name in features]]
    legend: Legend = {}
    extent = [shown]
    for c, category in enumerate(categories):
        colour = style.colour(c)
        mean, variance = (
            np.array([found[f"{x}_{category}_{name}"] for name in features])
            for x in ("mean", "var")
        )
        for axes, m, v in zip(grid[-len(features) :], mean, variance, strict=True):
            half_width = _HALF_WIDTH * np.sqrt(v)
            faint = 0.36 / max(len(categories), 2)
            axes.fill_between(
                rows + 1, m - half_width, m + half_width, color=colour, alpha=faint, lw=0
            )
            props: dict[str, Any] = {"marker": style.marker(c), "markevery": [-1], "markersize": 5}
            (legend[prefix + category],) = axes.plot(rows + 1, m, color=colour, lw=1.1, **props)
        extent += [
            mean[:, -1] + sign * marks.RADIUS_90 * np.sqrt(variance[:, -1]) for sign in (-1, 1)
        ]
        if len(features) == 2:
            covariance = found.get(f"cov_{category}", np.zeros(len(rows)))
            members = trials.column("feedback")[every] == layout.categories.index(category)
            _stimuli(grid[0], shown[every[members]], c)
            _path(grid[0], mean, variance, covariance, c)
    limits = _limits(shown, np.vstack(extent))
    for axes, name, span in zip(grid[-len(features) :], features, limits, strict=True):
        axes.set_ylim(span)
        canvas.integer_ticks(axes)
        canvas.label(axes, "trial", name, "prototype, with 90% of the belief")
    if len(features) == 2:
        grid[0].set(xlim=limits[0], ylim=limits[1])
        at = ", ".join(str(rows[i] + 1) for i in _ellipse_places(len(rows)))
        canvas.label(grid[0], features[0], features[1], f"paths; ellipses at trials {at}")
    return legend


def _beliefs(categories: Sequence[str], features: Sequence[str]) -> set[str]:
    return {f"{x}_{c}_{f}" for x in ("mean", "var") for c in categories for f in features}


def _medians(fit: Fit, j: int, rows: np.ndarray, names: set[str]) -> Values:
    """[rows] the posterior median of each of these regressors of subject j."""
    model = fit.model
    subject = fit.trials.take([j])
    theta = thinned(fit, _DRAWS)[j]
    pieces = [
        {name: np.median(x, axis=1) for name, x in some.items()}
        for some in by_rows(model, regressors, subject, theta, rows, names)
    ]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def _read(option: str, given: object, offered: Sequence[str], most: int) -> list[str]:
    names = [str(name) for name in np.ravel(np.array(given, object))]
    require_names(option, names, offered)
    if not 1 <= len(set(names)) == len(names) <= most:
        raise InputError(f"{option} must be from 1 to {most} different names; got {given!r}.")
    return names


def _limits(stimuli: np.ndarray, wanted: np.ndarray) -> list[tuple[float, float]]:
    """Each axis's limits: around the `wanted` points, but never far beyond the stimuli."""
    span = np.where(np.ptp(stimuli, axis=0) > 0, np.ptp(stimuli, axis=0), 1)
    low = np.fmax(np.fmin.reduce(wanted), stimuli.min(axis=0) - span) - 0.08 * span
    high = np.fmin(np.fmax.reduce(wanted), stimuli.max(axis=0) + span) + 0.08 * span
    return list(zip(low, high, strict=True))


def _ellipse_places(length: int) -> np.ndarray:
    return np.unique(np.round(np.array(_ELLIPSES) * (length - 1)).astype(int))


def _stimuli(axes: Axes, shown: np.ndarray, c: int) -> None:
    points = np.unique(shown, axis=0)
    x, y = points[marks.spaced(len(points), marks.MAX_POINTS)].T
    marks.dots(axes, x, y, style.colour(c), marker=style.marker(c), alpha=0.3)


def _path(
    axes: Axes, mean: np.ndarray, variance: np.ndarray, covariance: np.ndarray, c: int
) -> None:
    """Draw a prototype's path, from ``mean[2, T]``, ``variance[2, T]`` and ``covariance[T]``."""
    colour, turn = style.colour(c), np.linspace(0, 2 * np.pi, 64)
    axes.plot(*mean, color=colour, linewidth=0.8, alpha=0.8)
    for i in _ellipse_places(mean.shape[1]):
        sd = np.sqrt(variance[:, i])
        lag = np.arccos(np.clip(covariance[i] / max(sd.prod(), 1e-300), -1, 1))
        outline = mean[:, i, None] + marks.RADIUS_90 * sd[:, None] * np.cos([turn, turn - lag])
        last = i == mean.shape[1] - 1
        axes.plot(*outline, color=colour, linewidth=1.4 if last else 0.8, ls="-" if last else ":")
    axes.plot(*mean[:, -1], marker=style.marker(c), color=colour, mec=style.foreground(), zorder=3)
