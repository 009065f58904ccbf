"""Posteriors: against their priors, subject by subject, in pairs, and against Stan's."""

from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastproto.checks.contraction import prior_draws
from fastproto.checks.crosscheck import Crosscheck
from fastproto.errors import InputError
from fastproto.inference.result import Fit
from fastproto.report.figures import canvas, marks
from fastproto.report.figures.canvas import BLUE, GREEN, GREY, INK, MOST_NAMED, RED
from fastproto.report.figures.draws import Names, every_subject, one_posterior

MOST_PANELS = 24
MOST_PAIRS = 8  # unless the parameters are named
_ZOOM = 2  # how many of a posterior's widths of prior to show on each side
_MOST_CURVES = 30
_MOST_DOTS = 800


def plot_posterior(
    fit: Fit, *, subject: object = None, parameters: Names = None, width: float = canvas.PAGE
) -> Figure:
    """Each parameter's prior and posterior densities, with the true value if it was simulated.

        fp.plot_posterior(fit, parameters="log_q")

    A parameter such as q is drawn as its logarithm, since its tail would hide the rest.

    Args:
        subject: one subject's label. By default the population is shown or, without pooling, a
            line for each of up to 30 subjects, spread from the lowest mean to the highest.
    """
    title, draws = one_posterior(fit, subject, parameters, MOST_PANELS)
    logged = [f"log_{name}" if f"log_{name}" in fit.draws else name for name in draws]
    title, draws = one_posterior(fit, subject, logged, MOST_PANELS)
    trials, prior = fit.trials, prior_draws(fit)
    crowd = subject is None and fit.population is None and trials.n_subjects > 1
    j = 0 if subject is None else trials.index(subject)
    truth = {name: x[j] for name, x in (trials.truth or {}).items()}
    truth |= trials.population_truth or {}
    figure, grid = canvas.panels(
        len(draws), columns=4, height=1.4, title="" if crowd else title, width=width
    )
    keys: dict[str, Any] = {}
    for axes, (name, x) in zip(grid, draws.items(), strict=True):
        keys["prior"] = marks.hill(axes, prior[name], GREY, alpha=0.2)
        if crowd:
            each = fit.draws[name]
            chosen = each.mean(axis=1).argsort()[canvas.spaced(len(each), _MOST_CURVES)]
            curves = np.array([np.array(marks.density(each[i]), float) for i in chosen])
            broken = np.pad(curves, [(0, 0), (0, 0), (0, 1)], constant_values=np.nan)
            some = f"{len(chosen)} of " * (len(chosen) < len(each))
            (keys[f"posteriors of {some}{len(each):,} subjects"],) = axes.plot(
                *np.hstack(list(broken)), color=BLUE, linewidth=0.7, alpha=0.6, zorder=0.5
            )
        else:
            keys["posterior"] = marks.hill(axes, x, BLUE)
            if np.isfinite(truth.get(name, np.nan)):
                keys["true value"] = marks.rule(axes, x=truth[name], color=RED, linewidth=1.2)
        _zoom(axes, fit.draws[name] if crowd else x, np.nan if crowd else truth.get(name, np.nan))
        _label_density(axes, name)
    canvas.legend(figure, keys)
    return figure


def _zoom(axes: Axes, draws: np.ndarray, truth: float) -> None:
    """Cut off the far tails of a prior beside which the posterior would be a mere line."""
    low, high = np.fmin(draws.min(), truth), np.fmax(draws.max(), truth)
    if 0 < (reach := _ZOOM * (high - low)) < np.inf:
        left, right = axes.get_xlim()
        axes.set_xlim(max(left, low - reach), min(right, high + reach))


def _label_density(axes: Axes, name: str) -> None:
    axes.set_ylim(bottom=0)
    axes.set_yticks([])
    canvas.label(axes, name, "density")


def plot_subjects(fit: Fit, *, parameters: Names = None, width: float = canvas.PAGE) -> Figure:
    """Each subject's median with 50% and 90% intervals, and the population's mean if pooled.

        fp.plot_subjects(fit)

    Up to 40 subjects are named. More are put in order of their medians, panel by panel.
    """
    draws, trials = every_subject(fit, parameters, MOST_PANELS), fit.trials
    rows, named = np.arange(trials.n_subjects), trials.n_subjects <= MOST_NAMED
    figure, grid = canvas.panels(
        len(draws),
        columns=4,
        height=0.3 + 0.14 * len(rows) if named else 3.2,
        left=max(canvas.room_for(trials.subjects) - 0.3, 0) if named else 0,
        width=width,
    )
    thick = min(3, 200 / len(rows))
    keys: dict[str, Any] = {}
    converged = fit.posterior.diagnostics.passed.all(axis=1)
    for axes, (name, x) in zip(grid, draws.items(), strict=True):
        quantiles = np.quantile(np.sort(x), marks.LEVELS, axis=1)
        order = rows if named else quantiles[2].argsort()
        q5, q25, q50, q75, q95 = quantiles[:, order]
        outer = marks.strokes(axes, rows, q5, q95, color=BLUE, lw=min(thick, 1), alpha=0.5)
        inner = marks.strokes(axes, rows, q25, q75, color=BLUE, lw=thick)
        (middle,) = axes.plot(q50, rows, "o" if named else "-", color=INK, markersize=3, lw=1.4)
        keys |= {"median": middle, "50%": inner, "90%": outer}
        if len(failed := rows[~converged[order]]):
            keys["not converged"] = marks.dots(axes, q50[failed], failed, RED, marker="s", alpha=1)
        if trials.truth is not None and name in trials.truth:
            look = {"marker": "x", "markeredgewidth": 1 if named else 0.6, "alpha": 1}
            keys["true value"] = marks.dots(axes, trials.truth[name][order], rows, RED, **look)
        if (shared := fit.posterior.population.get(f"pop_{name}_mean")) is not None:
            low, centre, high = np.quantile(shared, [0.05, 0.5, 0.95])
            keys["population mean, 90%"] = (
                axes.axvspan(low, high, color=GREEN, alpha=0.18, linewidth=0),
                marks.rule(axes, x=centre, color=GREEN),
            )
        if f"log_{name}" in fit.draws:
            axes.set_xscale("log")
        first = canvas.starts_row(axes, grid)
        canvas.name_rows(axes, trials.subjects, shown=named and first)
        canvas.label(axes, name, "subject" * first if named else f"{len(rows):,} subjects, sorted")
    canvas.legend(figure, keys)
    return figure


def plot_pairs(
    fit: Fit, *, subject: object = None, parameters: Names = None, width: float = canvas.PAGE
) -> Figure:
    """The draws of each pair of parameters, by default of the eight most correlated pairs.

        fp.plot_pairs(fit, subject=2)

    Args:
        subject: one subject's label. By default the population, or else the first subject.
    """
    title, draws = one_posterior(fit, subject, parameters, MOST_PANELS)
    if len(draws) < 2:
        raise InputError(f"Pairs need two parameters or more; got {len(draws)}.")
    with np.errstate(all="ignore"):
        pairs = {(a, b): np.corrcoef(draws[a], draws[b])[0, 1] for a, b in combinations(draws, 2)}
    if parameters is None:
        # Two weights, or two biases, are one number twice over, and no trade-off.
        mirrors = {second for (_, second), r in pairs.items() if r < 1e-12 - 1}
        mirrors |= _following_contrasts(draws)
        telling = [pair for pair in pairs if mirrors.isdisjoint(pair)] or list(pairs)
        strongest = sorted(telling, key=lambda pair: -np.nan_to_num(abs(pairs[pair])))
        pairs = {pair: pairs[pair] for pair in strongest[:MOST_PAIRS]}
    figure, grid = canvas.panels(
        len(pairs), columns=4, height=1.4, widest=2.6, title=title, width=width
    )
    kept = canvas.spaced(fit.posterior.theta.shape[1], _MOST_DOTS)
    for axes, (a, b) in zip(grid, pairs, strict=True):
        points = marks.dots(axes, draws[a][kept], draws[b][kept])
        canvas.label(axes, a, b, f"correlation {pairs[a, b]:z.2f}")
    canvas.legend(figure, {f"{len(kept)} posterior draws": points})
    return figure


def _following_contrasts(draws: dict[str, np.ndarray]) -> set[str]:
    """Those, such as C − B after B − A and C − A, that are correlated with others by definition."""
    names = [name for name in draws if "_vs_" in name]
    ranks = [0] + [
        np.linalg.matrix_rank(np.nan_to_num([draws[x] for x in names[: i + 1]]), rtol=1e-6)
        for i in range(len(names))
    ]
    return {name for name, gain in zip(names, np.diff(ranks), strict=True) if not gain}


def plot_crosscheck(
    check: Crosscheck,
    *,
    subject: object = None,
    parameters: Names = None,
    width: float = canvas.PAGE,
) -> Figure:
    """fastproto's posterior over Stan's, and all their differences in Monte Carlo errors.

        fp.plot_crosscheck(fp.crosscheck(model, trials))

    Args:
        subject: one subject's label. By default the population, or else the subject on whom
            the two differ most.
    """
    canvas.require_result("check", check, Crosscheck, "crosscheck")
    if check.stan_fit is None:
        raise InputError("Only the likelihoods were compared, so there are no posteriors to draw.")
    table = check.summary()
    if subject is None and check.fit.population is None and len(table):
        subject = table["subject"][
            table[["z", "z_spread"]].abs().fillna(np.inf).max(axis=1).idxmax()
        ]
    title, ours = one_posterior(check.fit, subject, parameters, MOST_PANELS - 1)
    _, theirs = one_posterior(check.stan_fit, subject, list(ours), MOST_PANELS)
    figure, (*grid, last) = canvas.panels(
        len(ours) + 1, columns=4, height=1.4, title=title, width=width
    )
    keys = {}
    for axes, name in zip(grid, ours, strict=True):
        keys["fastproto"] = marks.hill(axes, ours[name], BLUE)
        (keys["Stan"],) = axes.plot(*marks.density(theirs[name]), color=RED, linestyle="--")
        _label_density(axes, name)
    rows = np.arange(len(table)) + 1
    keys["mean"] = marks.dots(last, rows, table["z"].to_numpy(), INK)
    spreads = table["z_spread"].to_numpy()
    keys["spread"] = marks.dots(last, rows, spreads, INK, marker="x", markeredgewidth=1)
    for sign in (-1, 1):
        keys["limit of agreement"] = marks.rule(last, y=sign * table["threshold"].iloc[0])
    canvas.whole_ticks(last.xaxis)
    canvas.label(last, "row of the table", "difference / MC error", "all estimates")
    canvas.legend(figure, keys)
    return figure
