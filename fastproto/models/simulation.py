"""The steps of a simulation: its task, its agents' true values, and their trials."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastproto.data.layout import Layout
from fastproto.data.tasks.own_task import OwnTask
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_count
from fastproto.kernels.streams import Streams
from fastproto.models.effects.conditioned import generate
from fastproto.models.model import Model, require_model
from fastproto.models.parameters import Space, Values
from fastproto.models.population import Hyperparameters
from fastproto.models.population.rows import Row

_ROUNDING = 1e-14  # relative to the largest coefficient
GROUP = "group"  # the covariate of a population simulated with an effect


def task_for(model: Model, task: Task | Trials | None) -> Task:
    """Check a user's model and task, and supply the default task."""
    require_model(model)
    if isinstance(task, Trials):
        return OwnTask.of(task, without=_unmodelled_outcomes(model, task))
    if not isinstance(task, Task | None):
        raise InputError(
            f"task must be a Task, such as Task.kruschke(), or trials; got {task!r:.200}."
        )
    return model.default_task() if task is None else task


def _unmodelled_outcomes(model: Model, trials: Trials) -> list[str]:
    """The observed ratings and times that the model ignores, which a simulation must drop."""
    ignored: list[str] = []
    for arrays in (["confidence"], ["rt", "timed_out"]):
        if getattr(trials, arrays[0]) is not None:
            left_out: dict[str, Any] = dict.fromkeys(arrays)
            with suppress(InputError):
                if model.resolve(replace(trials, **left_out)) == model.resolve(trials):
                    ignored += arrays
    return ignored


def read_given(
    model: Model, layout: Layout, params: Mapping[str, Any], *, argument: str = "params"
) -> Values:
    """Convert given values, one or J for each parameter, from the user's units to the model's."""
    space = model.space(layout)
    if not (given := space.read(params, argument=argument)):
        return {}
    origin = space.constrain(np.zeros(space.dimension))
    others = {p.name: origin[p.name] for p, _ in space.free}
    no_trials = Trials(layout=layout, subjects=np.ones(1), offsets=np.zeros(2), restart=np.ones(0))
    values, n = model.read_params(no_trials, others | given)
    return {name: values[name][0] if n > 1 else values[name][0, 0] for name in given}


def draw_values(model: Model, task: Task, streams: Streams, given: Values) -> Values:
    """``values[J]``: those `given` (one value or J), and the rest from the prior."""
    space = model.space(model.task_layout(task))
    drawn = space.constrain(space.draw(streams.fork("truth"))[:, 0])
    return space.broadcast(drawn | given, (len(streams),))


def simulate_agents(model: Model, task: Task, values: Values, streams: Streams) -> Trials:
    """The trials of J agents with parameters ``values[J]``, which are recorded as the truth."""
    each = {name: value[:, None] for name, value in values.items()}
    trials = generate(model, task, each, streams.fork("agent"))
    return replace(trials, truth=model.report(trials.layout, values))


def two_groups(subjects: int, effect: object) -> dict[str, list[str]]:
    """The covariates of a simulated population: none without an effect."""
    if effect is None:
        return {}
    return {GROUP: ["AB"[j % 2] for j in range(require_count("n", subjects, least=2))]}


def with_covariates(trials: Trials, covariates: Mapping[str, Any]) -> Trials:
    """Add subject-level columns to the trials' table."""
    if not covariates:
        return trials
    table = pd.DataFrame() if trials.table is None else trials.table
    columns = {name: np.repeat(values, trials.counts) for name, values in covariates.items()}
    return replace(trials, table=table.assign(**columns))


def draw_population(
    population: Hyperparameters,
    stream: Streams,
    *,
    params: Mapping[str, Any],
    effect: Mapping[str, Any] | None,
    hyper: np.ndarray | None = None,
    design: np.ndarray | None = None,
    argument: str = "params",
) -> tuple[dict[str, float], Values]:
    """Draw the true population rows, and the subjects' ``values[J]``, from one stream.

    `params` and `effect` are as in `simulate`. Other values come from `hyper`, or from the prior.
    `design` codes the covariates of subjects other than the population's own, and `argument` is the
    name of `params` in error messages.
    """
    space = population.space
    if hyper is None:
        hyper = population.draw(stream.fork("population"))[0, 0]
    coefficients, covariance = population.split(hyper)
    remaining = dict(params)
    covariance = _with_given_covariance(population, covariance, remaining)
    _set_effects(population, remaining, coefficients)
    _set_means(population, remaining, coefficients[0], argument)
    if effect is not None:
        (difference,) = population.contrasts.values()
        coefficients[1] = _read_effect(space, effect) / difference[1] / population.units
        if coefficients[~population.affected].any():
            raise InputError(
                "effect names a parameter that cannot differ between groups, because it is shared "
                "or because covariates gives it no group."
            )
    hyper = population.join(coefficients, covariance)
    design = population.design if design is None else design
    z = stream.split(len(design)).fork("truth").normal(space.dimension)
    theta = population.subjects(hyper, z, design)
    rows = population.report(hyper)
    # Transforming a vector turns a zero into a rounding error, whose sign would be counted.
    rounding = _ROUNDING * np.abs(coefficients * population.units).max(initial=0)
    truth = {name: float(x) if abs(x) > rounding else 0.0 for name, x in rows.items()}
    return truth, space.constrain(theta)


def _with_given_covariance(
    population: Hyperparameters, u: np.ndarray, params: dict[str, Any]
) -> np.ndarray:
    """The covariance with the user's SDs and correlations, which are removed from `params`."""
    covariance, given = population.covariance, {}
    sd, correlations = covariance.sd(u), covariance.correlations(u)
    sd_names = [(Row("sd", row.parameter).name, row.name) for row in covariance.sd_rows]
    sds = {name: params.pop(name) for names in sd_names for name in names if name in params}
    for g, names in enumerate(sd_names):  # a session's own SD overrides that of all sessions
        for name in (x for x in names if x in sds):
            sd[g] = _numbers(name, sds[name], 1, least=0)[0] / population.sd_units[g]
    for i, row in enumerate(covariance.pair_rows):
        for name in (row.name, Row(row.kind, row.other, row.parameter).name):
            if name in params:
                given[i] = _numbers(name, params.pop(name), 1)[0]
    for block in covariance.blocks:
        if given.keys() & set(block.pairs):
            correlations[block.pairs] = [given.get(i, 0.0) for i in block.pairs]
    try:
        return covariance.unconstrain(sd, correlations)
    except np.linalg.LinAlgError:
        raise InputError(
            "No population has these correlations. Each must lie strictly between -1 and 1, and "
            "together they must make a positive definite matrix. Those left out are zero."
        ) from None


def _set_effects(
    population: Hyperparameters, params: dict[str, Any], coefficients: np.ndarray
) -> None:
    """Overwrite ``coefficients[C, d]`` with the user's effects, removing them from `params`."""
    scalars = {p.name: at.start for p, at in population.space.free if p.size == 1}
    for name, row in population.rows.items():
        if row.kind == "effect" and name in params:
            weights = population.contrasts[row.other]
            if row.parameter not in scalars or np.count_nonzero(weights) > 1:
                raise InputError(
                    f"{name} cannot be set. Only the effect of a numeric or two-group covariate "
                    "on a scalar parameter can be."
                )
            (column,), at = np.flatnonzero(weights), scalars[row.parameter]
            value = _numbers(name, params.pop(name), 1)[0]
            coefficients[column, at] = value / weights[column] / population.units[at]


def _set_means(
    population: Hyperparameters, params: Mapping[str, Any], mean: np.ndarray, argument: str
) -> None:
    """Overwrite ``mean[d]`` with what the user gave."""
    space, means = population.space, {}
    known = {f"pop_{x}_mean": x for p, _ in space.free for x in (*p.names, p.name)}
    known |= {f"pop_{x}_mean": x for x in space.contrasts}
    for name, value in params.items():
        if name in known:
            means[known[name]] = value
        else:
            others = [x for x, row in population.rows.items() if row.kind != "mean"]
            raise InputError(
                f"{argument} names {name!r}; this population has: "
                f"{', '.join([*known, *others]) or 'no parameters'}."
            )
    given = space.read(means)
    for p, at in space.free:
        if p.name in given:
            value = p.unboxed(_numbers(f"pop_{p.name}_mean", given[p.name], p.size))
            scaled = read_given(population.model, population.layout, {p.name: value})[p.name]
            mean[at] = p.support.unconstrain(p.boxed(scaled))


def _read_effect(space: Space, effect: Mapping[str, Any]) -> np.ndarray:
    """[d] the difference between the groups. A tied vector's is taken relative to its mean."""
    free = {p.name: (p, at) for p, at in space.free}
    if not isinstance(effect, Mapping) or not set(effect) <= set(free):
        raise InputError(f"effect must give values for some of: {', '.join(free)}; got {effect!r}.")
    difference = np.zeros(space.dimension)
    for name, value in effect.items():
        p, at = free[name]
        each = _numbers(f"The effect on {name}", value, p.size)
        difference[at] = p.support.of_effects.unconstrain(each)
    return difference


def _numbers(name: str, given: Any, size: int, *, least: float = -np.inf) -> np.ndarray:
    x = np.atleast_1d(given)
    if x.dtype.kind not in "iuf" or x.shape != (size,) or not (np.isfinite(x) & (x >= least)).all():
        count = "one finite number" if size == 1 else f"{size} finite numbers"
        bound = f", {least} or more" if np.isfinite(least) else ""
        raise InputError(f"{name} must be {count}{bound}; got {given!r}.")
    return x.astype(float)
