"""Simulating agents from a model's priors, from given values, or from a fitted population."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastproto import limits
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_count
from fastproto.kernels.streams import Streams, resolve_seed
from fastproto.models.effects.covariates import code_covariates, design_like, subject_columns
from fastproto.models.model import Model, require_model
from fastproto.models.population import Hyperparameters
from fastproto.models.population.sessions import with_retest
from fastproto.models.population.structure import UNPOOLED, Names, Structure
from fastproto.models.simulation import (
    draw_population,
    draw_values,
    read_given,
    simulate_agents,
    task_for,
    two_groups,
    with_covariates,
)

if TYPE_CHECKING:
    from fastproto.inference.result import Fit


def simulate(
    model: "Model | Fit",
    task: Task | Trials | None = None,
    *,
    n: int = 1,
    params: Mapping[str, Any] | None = None,
    pooling: str = "none",
    effect: Mapping[str, Any] | None = None,
    correlated: bool | Names = False,
    shared: Names = (),
    reliability: str | None = None,
    seed: int | None = None,
) -> Trials:
    """Simulate agents on a task, each with its own trial order.

    Agent i depends only on the seed and on i, so a larger n keeps the earlier agents.

    Args:
        model: a model, or a fit. The agents of a fit are new people from one posterior draw of its
            population, with the covariates of its subjects or of the trials given as the task.
        task: a task, or trials whose sequences the agents take in turn. By default the fit's
            trials or the model's own task, which for a learner is ``Task.kruschke()``.
        n: the number of agents.
        params: one value, or n values, for each parameter. The others are drawn from their priors.
        pooling: with ``"partial"`` the agents come from one population, and ``params`` holds its
            hyperparameters, such as ``pop_log_r_mean`` and ``pop_log_r_sd``.
        effect: for a population, assigns the agents alternately to groups A and B, in the column
            ``group``. It gives B minus A on the unconstrained scale, such as ``{"log_r": 0.5}``.
            The other parameters do not differ between the groups.
        correlated, shared: as in ``fit``. Give a correlation in ``params`` under its name in a
            summary, such as ``correlation_log_r_with_log_q``. If you give some, the rest are zero.
        reliability: as in ``fit``, with values such as ``reliability_log_r`` in ``params``. A task
            without that column is run twice, as sessions 1 and 2.
        seed: the random seed. By default a new one.

    Returns:
        ``Trials`` that are ready to fit. ``to_frame()`` gives their table, and ``params`` the true
        parameters.

    Examples:
        >>> agents = fp.simulate(fp.Prototype(), fp.Task.shepard(2), n=20, params={"r": 2}, seed=1)
        >>> new_people = fp.simulate(pooled, n=10, seed=1)
    """
    structure = Structure.read(pooling, (), correlated, shared, reliability)
    if not isinstance(params, Mapping | None):
        raise InputError(f"params must be a dict of values by name; got {params!r}.")
    seed, params = resolve_seed(seed), params or {}
    if not isinstance(model, Model):
        if hasattr(model, "posterior") and (structure != UNPOOLED or effect is not None):
            raise InputError(
                "A fit brings its own population. Leave out pooling, effect, correlated, shared "
                "and reliability, or simulate fit.model instead."
            )
        return _new_people(model, task, n, params, Streams.from_seed(seed, 1))
    model, task = structure.resolve_task(model, task_for(model, task))
    n, layout = _count_agents(n, task), model.task_layout(task)
    if effect is not None and pooling != "partial":
        raise InputError("effect is a difference within a population. Add pooling='partial'.")
    if pooling != "none":
        groups, stream = two_groups(n, effect), Streams.from_seed(seed, 1)
        population = Hyperparameters(model, layout, code_covariates(n, groups), structure)
        truth, values = draw_population(population, stream, params=params, effect=effect)
        trials = simulate_agents(model, task, values, stream.split(n))
        return replace(with_covariates(trials, groups), population_truth=truth)
    streams, given = Streams.from_seed(seed, n), read_given(model, layout, params)
    return simulate_agents(model, task, draw_values(model, task, streams, given), streams)


def _new_people(
    fit: "Fit", task: Task | Trials | None, n: int, params: Mapping[str, Any], stream: Streams
) -> Trials:
    # Imported on first use, so that simulating a model starts quickly.
    from fastproto.checks.new_subjects import fitted_population, on_fitted_scale
    from fastproto.inference.result import Fit
    from fastproto.studies.rounds.fitted import model_and_task, random_draw_index, subject_of

    if not isinstance(fit, Fit):
        require_model(fit)
    population, hyper = fitted_population(fit)
    people = fit.trials  # the agents copy these subjects' covariates
    if isinstance(task, Trials):
        task = people = on_fitted_scale(fit, task)
    elif isinstance(task, Task) and not task.is_own:
        task = replace(task, layout=replace(task.layout, rt_scale=people.layout.rt_scale))
        if column := fit.structure.reliability:
            task = with_retest(task, column)
    model, task = model_and_task(fit, task)
    subject_index = subject_of(np.arange(_count_agents(n, task)), people.n_subjects)
    truth, values = draw_population(
        population,
        stream,
        params=params,
        effect=None,
        hyper=hyper[random_draw_index(stream, len(hyper))[0]],
        design=design_like(fit.trials, fit.covariates, people)[subject_index],
    )
    trials = simulate_agents(
        model, task.for_agents(subject_index), values, stream.split(len(subject_index))
    )
    columns = subject_columns(people, fit.covariates).items()
    trials = with_covariates(
        trials, {str(x): cells.array.take(subject_index) for x, cells in columns}
    )
    return replace(trials, population_truth=truth)


def _count_agents(n: int, task: Task) -> int:
    n = require_count("n", n, most=limits.SUBJECTS)
    if n * task.n_trials > limits.ROWS:
        raise InputError(
            f"n is limited to {limits.ROWS // task.n_trials:,} agents of {task.n_trials:,} trials, "
            f"since at most {limits.ROWS:,} trials are held at once; got {n:,}. Simulate in "
            "parts, each with its own seed."
        )
    return n
