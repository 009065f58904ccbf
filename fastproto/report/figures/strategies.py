"""Which strategy each person used on each trial, and the group's mean."""

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from fastproto.checks.draws import require_fit, thinned
from fastproto.checks.trialwise.windows import by_draws
from fastproto.errors import InputError
from fastproto.inference.result import Fit
from fastproto.models.binding import BoundModel
from fastproto.models.learners.combination import STRATEGY, Combination
from fastproto.models.model import Model
from fastproto.models.parameters import Values
from fastproto.report.figures import marks, style
from fastproto.report.figures.canvas import SHARED_Y_GAP, Target, canvas_for
from fastproto.report.figures.labels import text

_DRAWS = 64
_REGRESSORS = 16  # about as many as a component computes beside its probability


def strategy_labels(model: Model) -> tuple[str, ...]:
    """Those of a `Mixture` or `Switching` model, also inside a joint model; otherwise none."""
    found = (x for x in (model, *model.inner_models.values()) if isinstance(x, Combination))
    return next((x.labels for x in found), ())


def plot_strategies(fit: Fit, *, width: float | None = None, ax: Target = None) -> Figure:
    """Draw each strategy's posterior probability by trial, for the group and each subject.

    These are the posterior means of the regressors ``strategy_<label>``. The band is one standard
    error of the mean over subjects. A subject's series are joined in order, and subjects are sorted
    by their use of the first strategy.

    Args:
        fit: a fit of a `Mixture` or `Switching` model.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> model = fp.Switching({"prototype": fp.Prototype(), "delta": fp.Delta()})
        >>> fp.plot_strategies(fp.fit(model, trials))  # doctest: +SKIP
    """
    canvas = canvas_for(ax, width)
    require_fit(fit)
    if not (labels := strategy_labels(fit.model)):
        raise InputError(
            f"The {fit.model.name} model has no strategies. Fit a Mixture or a Switching model."
        )
    p, subjects = _probabilities(fit, labels), fit.trials.subjects
    order = np.argsort(-np.nanmean(p[0], axis=1), kind="stable")
    is_group = len(subjects) > 1
    maps = len(labels) if is_group else 0
    colours = style.distinct_colours(len(labels))
    named = canvas.can_name(len(subjects), 1) and len(subjects) <= 24
    names = [text(x, 12) for x in subjects[order]] if named and is_group else []
    top, *grid = canvas.panels(
        1 + maps,
        height=[1.5, *[np.clip(0.12 * len(subjects), 0.8, 2.9)] * maps],
        wide=[0],
        left=canvas.margin_for(names or ["0.0"]),
        gap=SHARED_Y_GAP,
    )
    legend, last = {}, p.shape[2]
    shown = marks.spaced(last, marks.MAX_POINTS)
    for s, (label, colour) in enumerate(zip(labels, colours, strict=True)):
        each = p[s][:, shown]
        mean, count = np.nanmean(each, axis=0), np.isfinite(each).sum(axis=0)
        error = np.nanstd(each, axis=0) / np.sqrt(np.maximum(count - 1, 1))
        band = top.fill_between(
            shown + 1, mean - error, mean + error, color=colour, alpha=0.2, lw=0
        )
        legend[label] = band, top.plot(shown + 1, mean, color=colour, linewidth=1.4)[0]
        if is_group:
            shades = LinearSegmentedColormap.from_list(label, [style.background(), colour])
            extent = 0.5, last + 0.5, len(subjects) - 0.5, -0.5
            grid[s].set_facecolor(style.muted())  # shows after a subject's last trial
            grid[s].imshow(
                p[s][order], shades, vmin=0, vmax=1, aspect="auto", extent=extent,
                interpolation="nearest",
            )  # fmt: skip
            canvas.name_rows(grid[s], names or [""] * len(subjects), shown=bool(names))
            canvas.label(grid[s], "trial", "" if s else "subject", f"{label}: full colour is 1")
    top.set(xlim=(0.5, last + 0.5), ylim=(-0.02, 1.02))
    title = f"mean of {len(subjects)} subjects" if is_group else f"subject {subjects[0]}"
    canvas.label(top, "trial", "probability", title)
    return canvas.finish(legend, "Strategies")


def _probabilities(fit: Fit, labels: tuple[str, ...]) -> np.ndarray:
    """[S, J, T] the posterior means, with NaN after a subject's last trial."""

    def strategies(bound: BoundModel, values: Values, n: int) -> Values:
        found = bound.regressors(values, n)
        return {label: found[STRATEGY + label] for label in labels}

    trials, theta = fit.trials, thinned(fit, _DRAWS)
    means = np.full((len(labels), trials.n_subjects, trials.counts.max()), np.nan)
    for j, count in enumerate(trials.counts):
        own, rows = trials.take([j]), np.arange(count)
        batches = by_draws(fit.model, strategies, own, theta[j], rows, _REGRESSORS * len(labels))
        total = sum(np.array([x.sum(axis=1) for x in found.values()]) for _, found in batches)
        means[:, j, :count] = total / theta.shape[1]
    return means
