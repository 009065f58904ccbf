"""Trace plots and rank plots."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fastproto.checks.draws import require_fit
from fastproto.errors import InputError
from fastproto.inference.convergence import CHECKS
from fastproto.inference.posterior import CHAINS
from fastproto.inference.result import Fit
from fastproto.models.parameters import Values
from fastproto.report.figures import marks, style
from fastproto.report.figures.canvas import Canvas, Target, canvas_for
from fastproto.report.figures.selection import Names, one_posterior, with_count

_MAX_TRACED = 12
_BINS = 10


def has_chains(fit: Fit) -> np.ndarray:
    """[J] whether each subject's draws come from Markov chains."""
    return np.array(["r_hat" in CHECKS[name] for name in fit.posterior.diagnostics.sampler])


def plot_traces(
    fit: Fit,
    *,
    subject: object = None,
    parameters: Names = None,
    width: float | None = None,
    ax: Target = None,
) -> Figure:
    """Draw a trace plot: each chain's draws in order, thinned to 400.

    Args:
        fit: a fit made by a sampler with chains, which importance sampling is not.
        subject: one subject's label; by default the population or, without pooling, the subject
            with the largest R-hat.
        parameters: the names of those to draw; by default the twelve with the largest R-hat.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_traces(pooled, parameters="pop_log_r_mean")
    """
    canvas = canvas_for(ax, width)
    title, draws = _chains(canvas, fit, subject, parameters)
    grid = canvas.panels(len(draws), height=1.1)
    legend = {}
    for axes, (name, x) in zip(grid, draws.items(), strict=True):
        kept = marks.spaced(x.shape[1], marks.MAX_POINTS)
        for c, chain in enumerate(x):
            props: dict[str, Any] = {"color": style.colour(c), "linewidth": 0.6, "alpha": 0.75}
            (legend[f"chain {c + 1}"],) = axes.plot(kept + 1, chain[kept], **props)
        canvas.integer_ticks(axes)
        canvas.label(axes, "draw", "value", name)
    return canvas.finish(legend, title)


def plot_ranks(
    fit: Fit,
    *,
    subject: object = None,
    parameters: Names = None,
    width: float | None = None,
    ax: Target = None,
) -> Figure:
    """Draw a rank plot: each chain's share of each decile of all the draws.

    Chains that have mixed give level lines.

    Args:
        fit: a fit made by a sampler with chains, which importance sampling is not.
        subject: one subject's label; by default the population or, without pooling, the subject
            with the largest R-hat.
        parameters: the names of those to draw; by default the twelve with the largest R-hat.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_ranks(pooled, parameters="pop_log_r_mean")
    """
    canvas = canvas_for(ax, width)
    title, draws = _chains(canvas, fit, subject, parameters)
    grid = canvas.panels(len(draws), height=1.1)
    legend, edges = {}, np.linspace(0, 1, _BINS + 1)
    for axes, (name, x) in zip(grid, draws.items(), strict=True):
        deciles = (x.ravel().argsort().argsort() * _BINS // x.size).reshape(x.shape)
        shares = np.array([np.bincount(row, minlength=_BINS) for row in deciles]) * _BINS / x.size
        for c, share in enumerate(shares):
            props: dict[str, Any] = {"color": style.colour(c), "ls": style.dashes(c), "lw": 1.2}
            (legend[f"chain {c + 1}"],) = axes.step(edges, [share[0], *share], **props)
        legend["uniform"] = marks.reference_line(axes, y=1 / CHAINS, linestyle="-", zorder=0)
        axes.set_ylim(0, max(2 / CHAINS, shares.max() * 1.05))
        canvas.label(axes, "rank of the draws", "share", name)
    return canvas.finish(legend, title)


def _chains(canvas: Canvas, fit: Fit, subject: object, parameters: Names) -> tuple[str, Values]:
    """Return a title, and the draws [CHAINS, n] of each parameter."""
    require_fit(fit)
    is_mcmc = has_chains(fit)
    if not (is_mcmc.any() if subject is None else is_mcmc[fit.trials.index(subject)]):
        raise InputError(
            "Importance sampling makes no chains, so it has no traces or ranks. Fit with "
            "sampler='nuts', 'emcee' or 'stan' to see them."
        )
    if subject is None and fit.population is None:
        worst = np.nan_to_num(fit.posterior.diagnostics.r_hat, nan=np.inf).max(axis=1)
        subject = fit.trials.subjects[np.where(is_mcmc, worst, 0).argmax()]
    title, draws = one_posterior(fit, subject, parameters)
    most = min(_MAX_TRACED, canvas.max_panels())
    if parameters is None and len(draws) > most:
        table = fit.convergence().set_index("parameter")
        own = (
            table["subject"].isna()
            if subject is None
            else table["subject"].map(str) == str(subject)
        )
        worst = table.loc[own, "r_hat"][list(draws)].fillna(np.inf).nlargest(most)
        title = with_count(title, worst, draws, "parameters")
        draws = {name: draws[name] for name in draws if name in worst.index}
    return title, {name: x.reshape(CHAINS, -1) for name, x in draws.items()}
