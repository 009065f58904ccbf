"""How a sampler's chains mixed."""

import sys
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fastproto.checks.draws import require_fit
from fastproto.errors import InputError
from fastproto.inference.convergence import CHECKS
from fastproto.inference.posterior import CHAINS
from fastproto.inference.result import Fit
from fastproto.models.parameters import Values
from fastproto.report.figures import canvas, marks
from fastproto.report.figures.draws import Names, one_posterior

MOST_TRACED = 12
_BINS = 10


def has_chains(fit: Fit) -> np.ndarray:
    """[J] whose draws are in the order in which chains made them."""
    return np.array(["r_hat" in CHECKS[name] for name in fit.posterior.diagnostics.sampler])


def plot_traces(
    fit: Fit, *, subject: object = None, parameters: Names = None, width: float = canvas.PAGE
) -> Figure:
    """Each chain's draws in order, thinned to 400. Importance sampling has none to show.

        fp.plot_traces(fit)

    Args:
        subject: one subject's label. By default the population, or else the subject whose chains
            agree least.
        parameters: by default all, or the twelve with the largest R-hat.
    """
    title, draws = _chains(fit, subject, parameters)
    figure, grid = canvas.panels(len(draws), height=1.2, title=title, width=width)
    keys = {}
    for axes, (name, x) in zip(grid, draws.items(), strict=True):
        kept = canvas.spaced(x.shape[1], marks.MOST_POINTS)
        for c, chain in enumerate(x):
            look: dict[str, Any] = {"color": canvas.colour(c), "linewidth": 0.6, "alpha": 0.75}
            (keys[f"chain {c + 1}"],) = axes.plot(kept + 1, chain[kept], **look)
        canvas.label(axes, "draw", "value", name)
    canvas.legend(figure, keys)
    return figure


def plot_ranks(
    fit: Fit, *, subject: object = None, parameters: Names = None, width: float = canvas.PAGE
) -> Figure:
    """Each chain's share of each tenth of all the draws. Chains that mixed lie level.

        fp.plot_ranks(fit)

    The arguments are those of `plot_traces`.
    """
    title, draws = _chains(fit, subject, parameters)
    figure, grid = canvas.panels(len(draws), height=1.2, title=title, width=width)
    keys, edges = {}, np.linspace(0, 1, _BINS + 1)
    for axes, (name, x) in zip(grid, draws.items(), strict=True):
        tenths = (x.ravel().argsort().argsort() * _BINS // x.size).reshape(x.shape)
        shares = np.array([np.bincount(row, minlength=_BINS) for row in tenths]) * _BINS / x.size
        for c, share in enumerate(shares):
            look: dict[str, Any] = {"color": canvas.colour(c), "ls": canvas.dashes(c), "lw": 1.2}
            (keys[f"chain {c + 1}"],) = axes.step(edges, [share[0], *share], **look)
        keys["even"] = marks.rule(axes, y=1 / CHAINS, linestyle="-", zorder=0)
        axes.set_ylim(0, max(2 / CHAINS, shares.max() * 1.05))
        canvas.label(axes, "rank among all draws", "chain's share", name)
    canvas.legend(figure, keys)
    return figure


def _chains(fit: Fit, subject: object, parameters: Names) -> tuple[str, Values]:
    """A title, and [CHAINS, n] of each parameter."""
    require_fit(fit)
    chained = has_chains(fit)
    if not (chained.any() if subject is None else chained[fit.trials.index(subject)]):
        raise InputError(
            "Importance sampling makes no chains, so it has no traces or ranks. Fit with "
            "sampler='nuts', 'emcee' or 'stan' to see them."
        )
    if subject is None and fit.population is None:
        worst = np.nan_to_num(fit.posterior.diagnostics.r_hat, nan=np.inf).max(axis=1)
        subject = fit.trials.subjects[np.where(chained, worst, 0).argmax()]
    title, draws = one_posterior(fit, subject, parameters, sys.maxsize)
    if parameters is None and len(draws) > MOST_TRACED:
        table = fit.convergence().set_index("parameter")
        own = (
            table["subject"].isna()
            if subject is None
            else table["subject"].map(str) == str(subject)
        )
        worst = table.loc[own, "r_hat"][list(draws)].fillna(np.inf).nlargest(MOST_TRACED)
        draws = {name: draws[name] for name in worst.index}
    return title, {name: x.reshape(CHAINS, -1) for name, x in draws.items()}
