"""Simulating agents, from the prior or from given parameters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice, require_count
from fastproto.kernels.streams import Streams, resolve_seed
from fastproto.models.covariates import code_covariates
from fastproto.models.model import Model, require_model
from fastproto.models.parameters import Space, Values
from fastproto.models.population import POOLINGS, Hyperparameters
from fastproto.models.supports import SUM_TO_ZERO

GROUP = "group"  # the covariate of a population simulated with an effect


def simulate(
    model: Model,
    task: Task | None = None,
    *,
    n: int = 1,
    params: Mapping[str, Any] | None = None,
    pooling: str = "none",
    effect: Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> Trials:
    """Simulate n agents, each on its own schedule. Agent i depends on the seed and i alone.

    Args:
        task: by default the model's own, which for a learner is `Task.kruschke()`.
        params: one value, or n, for each parameter. Any left out is drawn from its prior.
        pooling: with ``"partial"`` the agents come from one population, and `params` holds its
            parameters, such as ``pop_log_r_mean`` and ``pop_log_r_sd``.
        effect: for a population, puts the agents in groups A and B by turns, in the column
            ``group``. It gives B minus A on the unconstrained scale, such as ``{"log_r": 0.5}``;
            the parameters that it leaves out do not differ.

    Returns:
        Trials, ready to fit. ``.to_frame()`` is their table and ``.params`` the true parameters.
    """
    task = task_for(model, task)
    n = require_count("n", n, most=limits.SUBJECTS)
    if n * task.n_trials > limits.ROWS:
        raise InputError(
            f"n is limited to {limits.ROWS // task.n_trials:,} agents of {task.n_trials:,} trials, "
            f"since at most {limits.ROWS:,} trials are held at once; got {n:,}. Simulate in "
            "parts, each with its own seed."
        )
    require_choice("pooling", pooling, POOLINGS)
    if pooling == "partial":
        stream = Streams.from_seed(resolve_seed(seed), 1)
        return simulate_population(model, task, stream, n, params=params, effect=effect)
    if effect is not None:
        raise InputError("effect is a difference within a population. Add pooling='partial'.")
    streams = Streams.from_seed(resolve_seed(seed), n)
    given = model.space(model.task_layout(task)).read({} if params is None else params)
    return simulate_agents(model, task, draw_values(model, task, streams, given), streams)


def task_for(model: Model, task: Task | None) -> Task:
    """Check a user's model and task, and supply the default task."""
    require_model(model)
    if not isinstance(task, Task | None):
        raise InputError(f"task must be a Task, such as Task.kruschke(); got {task!r}.")
    return model.default_task() if task is None else task


def draw_values(model: Model, task: Task, streams: Streams, given: Values) -> Values:
    """``values[J]``: those `given` (one value or J), and the rest from the prior."""
    space = model.space(model.task_layout(task))
    drawn = space.constrain(space.draw(streams.fork("truth"))[:, 0])
    return space.broadcast(drawn | given, (len(streams),))


def simulate_agents(model: Model, task: Task, values: Values, streams: Streams) -> Trials:
    """The trials of J agents with parameters ``values[J]``, which are recorded as the truth."""
    each = {name: value[:, None] for name, value in values.items()}
    trials = model.generate(task, each, streams.fork("agent"))
    return replace(trials, truth=model.report(trials.layout, values))


def simulate_population(
    model: Model,
    task: Task,
    stream: Streams,
    subjects: int,
    *,
    params: Mapping[str, Any] | None = None,
    effect: Mapping[str, Any] | None = None,
) -> Trials:
    """The trials of one population, from one stream. `params` and `effect` are as in `simulate`.

    `population_truth` has the rows of a fit, with ``covariates=[GROUP]`` if there is an effect.
    """
    truth, values = draw_population(model, task, stream, subjects, params=params, effect=effect)
    trials = simulate_agents(model, task, values, stream.split(subjects))
    table = trials.table
    if groups := two_groups(subjects, effect):
        others = pd.DataFrame() if table is None else table
        table = others.assign(**{GROUP: np.repeat(groups[GROUP], trials.counts)})
    return replace(trials, table=table, population_truth=truth)


def two_groups(subjects: int, effect: Mapping[str, Any] | None) -> dict[str, list[str]]:
    """The covariates of a simulated population: none without an effect."""
    return {} if effect is None else {GROUP: ["AB"[j % 2] for j in range(subjects)]}


def draw_population(
    model: Model,
    task: Task,
    stream: Streams,
    subjects: int,
    *,
    params: Mapping[str, Any] | None = None,
    effect: Mapping[str, Any] | None = None,
) -> tuple[dict[str, float], Values]:
    """The population's parameters and the subjects' ``values[J]`` behind `simulate_population`."""
    require_count("n", subjects, least=1 if effect is None else 2)
    groups = two_groups(subjects, effect)
    population = Hyperparameters(model, model.task_layout(task), code_covariates(subjects, groups))
    space = population.space
    coefficients, sd = population.split(population.draw(stream.fork("population"))[0, 0])
    _put_params(population, {} if params is None else params, coefficients[0], sd)
    if effect is not None:
        (difference,) = population.contrasts.values()
        coefficients[1] = _read_effect(space, effect) / difference[1]
    hyper, streams = population.join(coefficients, sd), stream.split(subjects)
    theta = population.subjects(hyper, streams.fork("truth").normal(space.dimension))
    truth = {name: float(value) for name, value in population.report(hyper).items()}
    return truth, space.constrain(theta)


def _put_params(
    population: Hyperparameters, params: Mapping[str, Any], mean: np.ndarray, sd: np.ndarray
) -> None:
    """Overwrite ``mean[d]`` and ``sd[G]`` with what the user gave."""
    if not isinstance(params, Mapping):
        raise InputError(f"params must be a dict of values by name; got {params!r}.")
    space, means = population.space, {}
    known = {f"pop_{x}_mean": x for p, _ in space.free for x in (*p.names, p.name)}
    for name, value in params.items():
        if name in known:
            means[known[name]] = value
        elif name in population.sd_names:
            sd[population.sd_names.index(name)] = _numbers(name, value, 1, least=0)[0]
        else:
            raise InputError(
                f"params names {name!r}; this population has: "
                f"{', '.join([*known, *population.sd_names]) or 'no parameters'}."
            )
    values = space.read(means)
    for p, at in space.free:
        if p.name in values:
            value = _numbers(f"pop_{p.name}_mean", values[p.name], p.size)
            mean[at] = p.support.unconstrain(value)


def _read_effect(space: Space, effect: Mapping[str, Any]) -> np.ndarray:
    """[d] the difference between the groups. Tied numbers count relative to their mean."""
    free = {p.name: (p, at) for p, at in space.free}
    if not isinstance(effect, Mapping) or not set(effect) <= set(free):
        raise InputError(f"effect must give values for some of: {', '.join(free)}; got {effect!r}.")
    difference = np.zeros(space.dimension)
    for name, value in effect.items():
        p, at = free[name]
        each = _numbers(f"The effect on {name}", value, p.size)
        difference[at] = SUM_TO_ZERO.unconstrain(each) if p.support.tied else each
    return difference


def _numbers(name: str, given: Any, size: int, *, least: float = -np.inf) -> np.ndarray:
    x = np.atleast_1d(given)
    if x.dtype.kind not in "iuf" or x.shape != (size,) or not (np.isfinite(x) & (x >= least)).all():
        count = "one finite number" if size == 1 else f"{size} finite numbers"
        bound = f", {least} or more" if np.isfinite(least) else ""
        raise InputError(f"{name} must be {count}{bound}; got {given!r}.")
    return x.astype(float)
