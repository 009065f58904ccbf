"""Correlations across subjects: of two parameters, or of one parameter in two sessions."""

import numpy as np
from matplotlib.figure import Figure

from fastproto.checks.draws import require_fit
from fastproto.checks.reliability import Reliability
from fastproto.errors import InputError
from fastproto.inference.group_table import has_intervals
from fastproto.inference.result import Fit
from fastproto.models.population import Population
from fastproto.report.figures import marks, style
from fastproto.report.figures.canvas import Legend, Target, canvas_for
from fastproto.report.figures.selection import Names, choose, with_count

_MAX_PAIRS = 9  # unless the parameters are named
_ELLIPSES = 30


def plot_correlations(
    fit: Fit | Reliability,
    *,
    parameters: Names = None,
    width: float | None = None,
    ax: Target = None,
) -> Figure:
    """Draw the population's correlations between parameters, or between sessions.

    Each ellipse holds 90% of the population under one posterior draw. The points are the subjects'
    posterior means, minus the effects of any covariates. Shrinkage pulls them towards the ellipse's
    axis, so they can look more correlated than the subjects are. The scale is the unconstrained
    one, on which a vector is drawn by its first coordinate.

    Args:
        fit: a fit with ``correlated`` or ``reliability``, or the result of `reliability`.
        parameters: one parameter for all its pairs, or several for the pairs among them; by default
            the nine strongest pairs.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> joint = fp.fit(model, trials, pooling="partial", correlated=True)  # doctest: +SKIP
        >>> fp.plot_correlations(joint)  # doctest: +SKIP
    """
    canvas = canvas_for(ax, width)
    fit = fit.fit if isinstance(fit, Reliability) else fit
    require_fit(fit)
    population, hyper = fit.population, fit.posterior.hyper
    if population is None or hyper is None or not population.covariance.pairs:
        raise InputError("There are no correlations to draw. Fit with correlated= or reliability=.")
    covariance = population.covariance
    owners = [{covariance.sd_rows[g].parameter for g in pair} for pair in covariance.pairs]
    offered = sorted(set[str]().union(*owners))
    named = set(choose(offered, offered, parameters))
    every = [i for i, own in enumerate(owners) if own <= named or named <= own]
    if not every:
        raise InputError(f"No two of {', '.join(sorted(named))} are correlated in this fit.")
    intervals = [
        np.quantile(fit.posterior.population[row.name], [0.5, 0.05, 0.95])
        for row in covariance.pair_rows
    ]
    shown = every
    if parameters is None:
        strongest = sorted(every, key=lambda i: -abs(intervals[i][0]))
        shown = sorted(strongest[: min(_MAX_PAIRS, canvas.max_panels(rows=3))])

    subjects, centres, roots = _by_sd(population, hyper, fit.posterior.theta)
    angles = np.linspace(0, 2 * np.pi, 65)
    circle = marks.RADIUS_90 * np.array([np.cos(angles), np.sin(angles)])
    grid = canvas.panels(len(shown), height=1.9, widest=2.6)
    legend: Legend = {}
    for axes, i in zip(grid, shown, strict=True):
        pair = list(covariance.pairs[i])
        own = roots[:, pair]
        outlines = centres[:, pair, None] + np.linalg.cholesky(own @ own.mT) @ circle
        legend[f"90% of the population, in {len(roots)} draws"] = marks.curves(
            axes, outlines, color=style.colour(0), linewidth=0.5, alpha=0.4
        )
        legend["subjects' means"] = marks.dots(
            axes, subjects[pair[0]], subjects[pair[1]], style.foreground()
        )
        estimate, low, high = intervals[i]
        title = f"{covariance.pair_rows[i].kind} {estimate:z.2f}"
        title += f" [{low:z.2f}, {high:z.2f}]" if has_intervals(fit) else ", not converged"
        first, second = (covariance.sd_names[g] for g in pair)
        canvas.label(axes, first, second, title)
    return canvas.finish(
        legend, with_count("Population, with 90% intervals", shown, every, "pairs")
    )


def _by_sd(
    population: Population, hyper: np.ndarray, theta: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Subjects [G, J], means [n, G] and covariance roots [n, G, d], on a coordinate of each SD."""
    covariance = population.covariance
    first = np.unique(covariance.sd_of, return_index=True)[1]
    projection = np.zeros((len(first), population.space.dimension))
    projection[:, covariance.varying] = covariance.basis[first] * population.sd_units[:, None]
    average = population.design.mean(axis=0)
    effects = (population.design - average) @ population.split(hyper)[0].mean(axis=0)
    mean, root = population.subject_prior(hyper[marks.spaced(len(hyper), _ELLIPSES)], average)
    return projection @ (theta.mean(axis=1) - effects).T, mean @ projection.T, projection @ root
