"""Posteriors: against their priors, subject by subject, in pairs, and against Stan's."""

from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastproto.checks.crosscheck import Crosscheck, larger_z
from fastproto.checks.draws import prior_draws
from fastproto.errors import InputError
from fastproto.inference.result import Fit
from fastproto.report.figures import marks, style
from fastproto.report.figures.canvas import (
    PAGE_WIDTH,
    SHARED_Y_GAP,
    Canvas,
    Legend,
    Target,
    canvas_for,
)
from fastproto.report.figures.labels import LINE_HEIGHT, height_of, text, wrapped
from fastproto.report.figures.selection import (
    Names,
    at_most,
    every_subject,
    one_posterior,
    require_result,
    subject_axis_label,
    with_count,
)

_MAX_PARAMETERS, _MAX_PAIRS = 24, 8  # unless the parameters are named
_PAIR_HEIGHT = 1.4  # inches
_ZOOM = 2  # how much of the prior to show on each side, in widths of the posterior
_MAX_CURVES = 30
_MAX_DOTS = 800


def plot_posterior(
    fit: Fit,
    *,
    subject: object = None,
    parameters: Names = None,
    width: float | None = None,
    ax: Target = None,
) -> Figure:
    """Draw each parameter's prior and posterior densities, with the true value if it is known.

    A parameter such as q is drawn as log_q. If you name q, it gets a logarithmic axis.

    Args:
        fit: the result of `fit`.
        subject: one subject's label. By default the population is shown or, without pooling, up to
            30 subjects, evenly spaced from the lowest median to the highest.
        parameters: the names of those to draw; by default as many as fit the figure.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_posterior(fit, parameters="log_q")
    """
    canvas = canvas_for(ax, width)
    title, every = one_posterior(fit, subject, parameters)
    shown = at_most(_most_densities(canvas), every, parameters)
    draws = {name: every[name] for name in shown}
    trials, prior = fit.trials, prior_draws(fit)
    many = subject is None and fit.population is None and trials.n_subjects > 1
    j = 0 if subject is None else trials.index(subject)
    truth = {name: x[j] for name, x in (trials.truth or {}).items()}
    truth |= trials.population_truth or {}
    grid = _density_panels(canvas, len(draws), left=0.3)
    legend: Legend = {}
    for axes, (name, x) in zip(grid, draws.items(), strict=True):
        if log := f"log_{name}" in fit.draws:
            axes.set_xscale("log")
        legend["prior"] = marks.filled_density(axes, prior[name], style.muted(), alpha=0.2, log=log)
        if many:
            each = fit.draws[name]
            chosen = np.median(each, axis=1).argsort()[marks.spaced(len(each), _MAX_CURVES)]
            curves = np.array([np.array(marks.density(each[i], log=log), float) for i in chosen])
            some = f"{len(chosen)} of " if len(chosen) < len(each) else ""
            legend[f"posteriors of {some}{len(each):,} subjects"] = marks.curves(
                axes, curves, color=style.colour(0), linewidth=0.7, alpha=0.6, zorder=0.5
            )
        else:
            legend["posterior"] = marks.filled_density(axes, x, style.colour(0), log=log)
            if np.isfinite(truth.get(name, np.nan)):
                legend["true value"] = marks.reference_line(
                    axes, x=truth[name], color=style.colour(1), linewidth=1.2
                )
        _zoom(axes, fit.draws[name] if many else x, np.nan if many else truth.get(name, np.nan))
        _label_density(canvas, axes, name)
    return canvas.finish(legend, with_count("" if many else title, shown, every, "parameters"))


def _density_panels(canvas: Canvas, count: int, **options: Any) -> list[Axes]:
    # Narrower panels would truncate an effect's name.
    columns = 4 if canvas.width >= PAGE_WIDTH else 2
    return canvas.panels(count, columns=columns, height=1.3, gap=SHARED_Y_GAP, **options)


def _most_densities(canvas: Canvas) -> int:
    return min(_MAX_PARAMETERS, canvas.max_panels(rows=7))


def _zoom(axes: Axes, draws: np.ndarray, truth: float) -> None:
    """Crop the tails of a prior that is so wide that the posterior would look like a line."""
    scale = axes.xaxis.get_transform()
    low, high = scale.transform(
        np.array([np.fmin(draws.min(), truth), np.fmax(draws.max(), truth)])
    )
    if 0 < (margin := _ZOOM * (high - low)) < np.inf:
        left, right = axes.get_xlim()
        low, high = scale.inverted().transform(np.array([low - margin, high + margin]))
        axes.set_xlim(max(left, low), min(right, high))


def _label_density(canvas: Canvas, axes: Axes, name: str) -> None:
    axes.set_ylim(bottom=0)
    axes.set_yticks([])
    canvas.label(axes, name, "density")


def plot_subjects(
    fit: Fit, *, parameters: Names = None, width: float | None = None, ax: Target = None
) -> Figure:
    """Draw a forest plot of each subject's posterior median, with 50% and 90% intervals.

    A pooled fit also shows the population's mean. Up to 40 subjects are named, if there is space.
    Otherwise each panel sorts them by their median.

    Args:
        fit: the result of `fit`.
        parameters: the names of those to draw; by default as many as fit the figure.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_subjects(fit, parameters="log_r")
    """
    canvas = canvas_for(ax, width)
    every, trials = every_subject(fit, parameters), fit.trials
    draws = {name: every[name] for name in at_most(_most_densities(canvas), every, parameters)}
    rows, labels = np.arange(trials.n_subjects), [text(x) for x in trials.subjects]
    named = canvas.can_name(len(rows), len(draws))
    grid = canvas.panels(
        len(draws),
        columns=5,
        height=0.3 + 0.13 * len(rows) if named else 3.0,
        left=canvas.margin_for(labels if named else ()),
        gap=SHARED_Y_GAP,
    )
    thick = min(3, 200 / len(rows))
    legend: Legend = {}
    converged = fit.posterior.diagnostics.passed.all(axis=1)
    for axes, (name, x) in zip(grid, draws.items(), strict=True):
        quantiles = np.quantile(np.sort(x), marks.LEVELS, axis=1)
        order = rows if named else quantiles[2].argsort()
        q5, q25, q50, q75, q95 = quantiles[:, order]
        outer = marks.intervals(
            axes, rows, q5, q95, color=style.colour(0), lw=min(thick, 1), alpha=0.5
        )
        inner = marks.intervals(axes, rows, q25, q75, color=style.colour(0), lw=thick)
        (middle,) = axes.plot(
            q50, rows, "o" if named else "-", color=style.foreground(), markersize=3, lw=1.4
        )
        legend |= {"median": middle, "50%": inner, "90%": outer}
        if len(failed := rows[~converged[order]]):
            legend["not converged"] = marks.dots(
                axes, q50[failed], failed, style.colour(1), marker="s", alpha=1
            )
        if trials.truth is not None and name in trials.truth:
            props = {"marker": "x", "markeredgewidth": 1 if named else 0.6, "alpha": 1}
            legend["true value"] = marks.dots(
                axes, trials.truth[name][order], rows, style.colour(1), **props
            )
        if (shared := fit.posterior.population.get(f"pop_{name}_mean")) is not None:
            low, centre, high = np.quantile(shared, [0.05, 0.5, 0.95])
            legend["population mean, 90%"] = (
                axes.axvspan(low, high, color=style.colour(2), alpha=0.18, linewidth=0),
                marks.reference_line(axes, x=centre, color=style.colour(2)),
            )
        if f"log_{name}" in fit.draws:
            axes.set_xscale("log")
        canvas.name_rows(axes, labels, shown=named)
        canvas.label(axes, name, subject_axis_label(len(rows), named))
    return canvas.finish(legend, with_count("", draws, every, "parameters"))


def plot_pairs(
    fit: Fit,
    *,
    subject: object = None,
    parameters: Names = None,
    width: float | None = None,
    ax: Target = None,
) -> Figure:
    """Draw a pair plot: the posterior draws of pairs of parameters.

    Args:
        fit: the result of `fit`.
        subject: one subject's label; by default the population, or else the first subject.
        parameters: the names of those to pair; by default the eight most correlated pairs.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_pairs(fit, subject=2)
    """
    canvas = canvas_for(ax, width)
    title, draws = one_posterior(fit, subject, parameters)
    draws = {name: draws[name] for name in at_most(_MAX_PARAMETERS, draws, parameters)}
    if len(draws) < 2:
        raise InputError(f"Pairs need two parameters or more; got {len(draws)}.")
    with np.errstate(all="ignore"):
        pairs = {(a, b): np.corrcoef(draws[a], draws[b])[0, 1] for a, b in combinations(draws, 2)}
    label_height = max(height_of(wrapped(name, _PAIR_HEIGHT)) for name in draws)
    if parameters is None:
        # Two weights or biases with a fixed sum are perfectly correlated, which is no trade-off.
        redundant = {second for (_, second), r in pairs.items() if r < 1e-12 - 1}
        redundant |= _dependent_contrasts(draws)
        informative = [pair for pair in pairs if redundant.isdisjoint(pair)] or list(pairs)
        strongest = sorted(informative, key=lambda pair: -np.nan_to_num(abs(pairs[pair])))
        most = min(_MAX_PAIRS, canvas.max_panels(rows=2 if label_height > LINE_HEIGHT else 4))
        pairs = {pair: pairs[pair] for pair in strongest[:most]}
        title = with_count(title, pairs, informative, "pairs")
    side = 0.48 + label_height
    grid = canvas.panels(
        len(pairs), columns=4, height=_PAIR_HEIGHT, widest=2.6, left=side, gap=side
    )
    kept = marks.spaced(fit.posterior.theta.shape[1], _MAX_DOTS)
    for axes, (a, b) in zip(grid, pairs, strict=True):
        points = marks.dots(axes, draws[a][kept], draws[b][kept], style.colour(0))
        canvas.label(axes, a, b, f"correlation {pairs[a, b]:z.2f}")
    return canvas.finish({f"{len(kept)} posterior draws": points}, title)


def _dependent_contrasts(draws: dict[str, np.ndarray]) -> set[str]:
    """Contrasts that are linear combinations of earlier ones, as C − B is of B − A and C − A."""
    names = [name for name in draws if "_vs_" in name]
    ranks = [0] + [
        np.linalg.matrix_rank(np.nan_to_num([draws[x] for x in names[: i + 1]]), rtol=1e-6)
        for i in range(len(names))
    ]
    return {name for name, gain in zip(names, np.diff(ranks), strict=True) if not gain}


def _crosscheck_of_fits(fits: tuple[Fit, ...]) -> Crosscheck:
    """A crosscheck rebuilt from its two fits, which hold all that the figure needs."""
    if [isinstance(fit, Fit) and fit.sampler == "stan" for fit in fits] != [False, True]:
        raise InputError("check must be two fits, fastproto's and then Stan's, or a crosscheck.")
    ours, theirs = fits
    require_result("check[0]", ours, Fit, "fit")
    if len({(x.trials.digest(), *x.draws, *x.posterior.population) for x in fits}) > 1:
        raise InputError("The two fits in check must have the same trials and parameters.")
    return Crosscheck(
        fit=ours, stan_fit=theirs, likelihood_difference=None, seconds=np.nan, stan_seconds=np.nan
    )


def plot_crosscheck(
    check: Crosscheck | tuple[Fit, Fit],
    *,
    subject: object = None,
    parameters: Names = None,
    width: float | None = None,
    ax: Target = None,
) -> Figure:
    """Draw fastproto's posterior over Stan's, and their differences in Monte Carlo errors.

    Args:
        check: the result of `crosscheck`, or its two fits, with Stan's second.
        subject: one subject's label; by default the population, or else the subject for whom the
            two differ most.
        parameters: the names of those to draw; by default as many as fit the figure.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_crosscheck(fp.crosscheck(fp.Prototype(), trials))  # doctest: +SKIP
    """
    canvas = canvas_for(ax, width)
    check = _crosscheck_of_fits(check) if isinstance(check, tuple) else check
    require_result("check", check, Crosscheck, "crosscheck")
    if check.stan_fit is None:
        raise InputError("Only the likelihoods were compared, so there are no posteriors to draw.")
    table = check.summary()
    if subject is None and check.fit.population is None and len(table):
        subject = table["subject"][larger_z(table).fillna(np.inf).idxmax()]
    title, ours = one_posterior(check.fit, subject, parameters)
    shown = at_most(_most_densities(canvas) - 4, ours, parameters)
    _, theirs = one_posterior(check.stan_fit, subject, shown)
    *grid, last = _density_panels(canvas, len(shown) + 1, wide=[len(shown)])
    legend = {}
    for axes, name in zip(grid, shown, strict=True):
        legend["fastproto"] = marks.filled_density(axes, ours[name], style.colour(0))
        (legend["Stan"],) = axes.plot(
            *marks.density(theirs[name]), color=style.colour(1), linestyle="--"
        )
        _label_density(canvas, axes, name)
    rows = np.arange(len(table)) + 1
    legend["mean"] = marks.dots(last, rows, table["z"].to_numpy(), style.foreground())
    spreads = table["z_spread"].to_numpy()
    legend["spread"] = marks.dots(
        last, rows, spreads, style.foreground(), marker="x", markeredgewidth=1
    )
    for sign in (-1, 1):
        legend["limit of agreement"] = marks.reference_line(
            last, y=sign * table["threshold"].iloc[0]
        )
    canvas.integer_ticks(last)
    canvas.label(last, "row of the table", "MC errors", "every difference")
    return canvas.finish(legend, with_count(title, shown, ours, "parameters"))
