"""From a user's options to the conditions of a study and its record."""

from collections.abc import Iterable, Sequence
from typing import Any

from fastproto import limits
from fastproto.data.task import Task
from fastproto.errors import InputError, require_choice, require_count
from fastproto.inference.fitting import POOLINGS, SAMPLERS
from fastproto.models.model import Model
from fastproto.models.simulation import task_for
from fastproto.studies.estimation import Estimation
from fastproto.studies.grid import Grid, GridLike
from fastproto.studies.rounds import describe
from fastproto.studies.runner import Plan


def distinct(name: str, given: Any, default: Any) -> list[Any]:
    """An option that takes one value or several, as a list."""
    if given is None:
        return [default]
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not values or any(value in values[:i] for i, value in enumerate(values)):
        raise InputError(f"{name} must list one value or more, each once; got {given!r}.")
    return values


def scenario_tasks(task: Task, scenarios: str | Sequence[str] | None) -> list[Task]:
    return [task.replace(scenario=name) for name in distinct("scenarios", scenarios, task.scenario)]


def task_record(tasks: Sequence[Task], *varied: str) -> dict[str, Any]:
    """What the tasks share. The study's conditions hold the settings that are `varied`."""
    return {name: value for name, value in tasks[0].spec().items() if name not in varied}


def estimation_plan(
    kind: str,
    model: Model,
    task: Task | None,
    *,
    n: int,
    scenarios: str | Sequence[str] | None,
    fit_model: Model | None,
    pooling: str,
    subjects: int | None,
    sampler: str,
    draws: int,
    grid: GridLike | None = None,
) -> Plan:
    """The plan of a recovery or calibration study: a condition for each scenario."""
    tasks = scenario_tasks(task_for(model, task), scenarios)
    fit_model = model if fit_model is None else fit_model
    if not isinstance(fit_model, Model):
        raise InputError(f"fit_model must be a model, such as Prototype(); got {fit_model!r}.")
    require_choice("sampler", sampler, SAMPLERS)
    require_choice("pooling", pooling, POOLINGS)
    draws = require_count("draws", draws, least=1000, most=limits.DRAWS)
    points = None if grid is None else Grid(grid)
    if points is not None and require_count("n", n) < points.size:
        raise InputError(
            f"n counts rounds over the whole grid, which has {points.size:,} points; got {n}. "
            f"For 5 repeats of each point, use n={5 * points.size}."
        )
    conditions = [
        Estimation(
            labels={"scenario": each.scenario},
            model=model,
            task=each,
            draws=draws,
            fit_model=fit_model,
            sampler=sampler,
            grid=points,
            ranked=kind == "sbc",
        )
        for each in tasks
    ]
    settings = {
        "model": describe(model),
        "fit_model": describe(fit_model),
        "task": task_record(tasks, "scenario"),
        "scenarios": [each.scenario for each in tasks],
        "grid": None if points is None else points.spec(),
        "pooling": pooling,
        "subjects": subjects,
        "sampler": sampler,
        "draws": draws,
    }
    return Plan(kind, conditions, settings, {"prior_sd": conditions[0].prior_sd})
