"""Estimated marginal means: each parameter by `depends_on` condition and covariate group."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from fastproto.checks.draws import require_fit
from fastproto.errors import InputError
from fastproto.inference.group_table import has_intervals, subjects_with_outcomes
from fastproto.inference.result import Fit
from fastproto.models.effects.coding import Coding
from fastproto.models.effects.conditioned import shift_table
from fastproto.models.effects.covariates import read_covariates
from fastproto.models.effects.within import ShiftTable
from fastproto.report.figures import style
from fastproto.report.figures.canvas import Legend, Target, canvas_for
from fastproto.report.figures.selection import Names, choose, with_count


class _Levels(NamedTuple):
    """A column's groups, or two of its numbers, and the row of a design matrix for each."""

    column: str
    names: list[str]
    rows: np.ndarray


def plot_effects(
    fit: Fit, *, parameters: Names = None, width: float | None = None, ax: Target = None
) -> Figure:
    """Draw the estimated marginal means of each parameter, by condition and group.

    A panel shows one ``depends_on`` column, one covariate, or one of each. It averages over the
    others, as a main effect does. The estimates and their 90% intervals are the population's, as in
    `Fit.group_summary`.

    Args:
        fit: a fit with ``depends_on`` or ``covariates``.
        parameters: the names of those to draw; by default as many as fit the figure.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_effects(pooled, parameters="log_r", width=3.4)
    """
    canvas = canvas_for(ax, width)
    require_fit(fit)
    shifts = shift_table(fit.model, fit.trials)
    space = fit.model.space(fit.trials.layout)
    within, between = _conditions(fit, shifts), _covariates(fit)
    everyone = _Levels(
        "", [""], np.eye(1, 1 if fit.population is None else len(fit.population.design.T))
    )
    throughout = _Levels("", [""], np.zeros((1, len(shifts.target))))
    pairs: dict[str, list[tuple[_Levels, _Levels]]] = {}
    for p, at in space.free:
        own = [x for x in within if x.rows[:, shifts.target == at.start].any()]
        moved = [*range(at.start, at.stop), *shifts.source[shifts.target == at.start]]
        across = [x for x in between if _shifts_any(fit, x, [i for i in moved if i >= 0])]
        for name in p.names:
            if name in fit.draws and not p.shift_of and (own or across):
                pairs[name] = [(a, b) for a in own or [throughout] for b in across or [everyone]]
    if not pairs:
        raise InputError("There are no effects to draw. Fit with depends_on= or covariates=.")
    fit = fit.group_fit()
    if not has_intervals(fit):
        raise InputError(
            "The population's parameters failed their convergence checks, so there are no "
            "intervals to draw. Fit with pooling='partial' and more draws."
        )
    usual = sorted(pairs, key=lambda name: pairs[name][0][0] is throughout)
    every = [(name, *pair) for name in choose(pairs, usual, parameters) for pair in pairs[name]]
    shown = every[: canvas.max_panels(rows=4)] if parameters is None else every

    grid = canvas.panels(len(shown), height=1.6, widest=2.8)
    legend: Legend = {}
    for axes, (name, conditions, groups) in zip(grid, shown, strict=True):
        found = np.array(
            [[_estimate(fit, name, shifts, a, b) for a in conditions.rows] for b in groups.rows]
        )
        along = groups if conditions is throughout else conditions
        for g, (group, (low, middle, high)) in enumerate(zip(groups.names, found.mT, strict=True)):
            key = "everyone" if groups is everyone else f"{groups.column} {group}"
            i = [*legend, key].index(key)
            offset = (g - (len(found) - 1) / 2) * 0.3 / len(found)
            x = np.arange(len(middle)) + (g if along is groups else offset)
            axes.vlines(x, low, high, color=style.colour(i), linewidth=1.2)
            props: dict[str, Any] = {"marker": style.marker(i), "markersize": 4, "linewidth": 1}
            (legend[key],) = axes.plot(x, middle, color=style.colour(i), **props)
        canvas.name_columns(axes, along.names)
        canvas.label(axes, along.column, name)
    subject = fit.trials.subjects[_lone_subject(fit)]
    whose = "Population" if fit.population is not None else f"Subject {subject}"
    title = with_count(f"{whose}, with 90% intervals", shown, every, "panels")
    return canvas.finish(legend if within and between else {}, title)


def _conditions(fit: Fit, shifts: ShiftTable) -> list[_Levels]:
    models = (*fit.model.inner_models.values(), fit.model)
    codings = {name: Coding(name, *x) for model in models for name, x in model.codings.items()}
    return [
        _levels(coding, coding.read_trials("column", fit.trials, True), shifts.design)
        for coding in codings.values()
    ]


def _covariates(fit: Fit) -> list[_Levels]:
    if fit.population is None:
        return []
    columns, terms = read_covariates(fit.trials, fit.covariates)
    main = [term[0] for term in terms if len(term) == 1]
    return [_levels(x, x.read(columns[x.given]), fit.population.design) for x in main]


def _shifts_any(fit: Fit, covariate: _Levels, coordinates: list[int]) -> bool:
    """Whether the covariate has an effect on any of these coordinates."""
    assert fit.population is not None
    columns = np.ptp(covariate.rows, axis=0) > 1e-9
    return bool(fit.population.affected[np.ix_(columns, coordinates)].any())


def _levels(coding: Coding, x: np.ndarray, design: np.ndarray) -> _Levels:
    """The design's terms that follow from the coded column `x` alone, with the rest at zero."""
    names, at = list(coding.groups), np.eye(len(coding.groups))
    if not names:
        at = np.array([[-1.0], [1.0]])
        names = [f"{value:.4g}" for value in (coding.means + at * coding.sds).flat]
    x, at = (np.column_stack([np.ones(len(each)), each]) for each in (x, at))
    weights = np.linalg.lstsq(x, design)[0]
    return _Levels(coding.column, names, at @ weights * np.isclose(x @ weights, design).all(axis=0))


def _estimate(
    fit: Fit, name: str, shifts: ShiftTable, condition: np.ndarray, group: np.ndarray
) -> np.ndarray:
    """[3] the interval's low end, the estimate and its high end, at these rows of the designs."""
    model, trials = fit.model, fit.trials
    if fit.population is not None and fit.posterior.hyper is not None:
        theta = (group @ fit.population.split(fit.posterior.hyper)[0])[None]
    else:
        theta = fit.posterior.theta[[_lone_subject(fit)]]
    moves = condition * np.where(shifts.source < 0, shifts.fixed, theta[..., shifts.source])
    theta = theta + moves @ np.eye(theta.shape[-1])[shifts.target]
    draws = model.report(trials.layout, model.space(trials.layout).constrain(theta))[name]
    return np.quantile(draws, [0.05, 0.5, 0.95])


def _lone_subject(fit: Fit) -> int:
    return int(subjects_with_outcomes(fit).max(initial=0))
