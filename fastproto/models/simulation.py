"""Simulating agents, from the prior or from given parameters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fastproto import limits
from fastproto.data.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_count
from fastproto.kernels.streams import Streams, resolve_seed
from fastproto.models.model import Model
from fastproto.models.parameters import Values


def simulate(
    model: Model,
    task: Task | None = None,
    *,
    n: int = 1,
    params: Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> Trials:
    """Simulate n agents, each on its own schedule. Agent i depends on the seed and i alone.

    Args:
        task: by default the model's own, which for a learner is `Task.kruschke()`.
        params: one value, or n, for each parameter. Any left out is drawn from its prior.

    Returns:
        Trials, ready to fit. ``.to_frame()`` is their table and ``.params`` the true parameters.
    """
    task = task_for(model, task)
    n = require_count("n", n, most=min(limits.SUBJECTS, limits.ROWS // task.n_trials))
    streams = Streams.from_seed(resolve_seed(seed), n)
    given = model.space(model.task_layout(task)).read({} if params is None else params)
    return simulate_agents(model, task, draw_values(model, task, streams, given), streams)


def task_for(model: Model, task: Task | None) -> Task:
    """Check a user's model and task, and supply the default task."""
    if not isinstance(model, Model):
        raise InputError(f"model must be a model, such as Prototype(); got {model!r}.")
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
