"""From a user's options to the conditions of a study and its record."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from fastproto import limits
from fastproto.data.tasks.task import Task
from fastproto.errors import InputError, require_choice, require_count
from fastproto.inference.fitting import SAMPLERS, require_draws
from fastproto.models.model import Model, plain, require_model
from fastproto.models.population import POOLINGS
from fastproto.models.simulation import task_for
from fastproto.studies.estimation import Estimation
from fastproto.studies.grid import Grid
from fastproto.studies.populations import PopulationEstimation
from fastproto.studies.running.runner import Plan

_USUAL_SUBJECTS = 10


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


def model_record(model: Model) -> dict[str, Any]:
    """The class is named as well, since a subclass may inherit its parent's name."""
    return {"class": type(model).__name__, **plain(model.spec())}


def task_record(tasks: Sequence[Task]) -> dict[str, Any]:
    """The spec that the tasks share, with a list for the settings in which they may differ."""
    spec = {"layout": tasks[0].spec()["layout"]}
    spec |= {x: getattr(tasks[0], x) for x in ("stimuli", "labels", "streak", "drift_sd")}
    for setting in ("scenario", "blocks"):
        spec[setting] = list(dict.fromkeys(getattr(task, setting) for task in tasks))
    return spec


def at_default(parts: Mapping[str, Any]) -> frozenset[str]:
    """The dotted names of the options that these models and tasks leave at their defaults."""
    names: set[str] = set()
    for prefix, part in parts.items():
        for option in fields(part):
            name, value = f"{prefix}.{option.name}", getattr(part, option.name)
            factory = option.default_factory
            if plain(value) == plain(option.default if factory is MISSING else factory()):
                names.add(name)
            if is_dataclass(value):
                names |= at_default({name: value})
    return frozenset(names)


def estimation_plan(
    kind: str,
    model: Model,
    task: Task | None,
    *,
    scenarios: str | Sequence[str] | None,
    fit_model: Model | None,
    pooling: str,
    subjects: Sequence[int] | None,
    sampler: str,
    draws: int,
    grid: Grid | None = None,
    blocks: int | Sequence[int] | None = None,
    effect: Mapping[str, Any] | None = None,
) -> Plan:
    """A condition for each scenario, number of blocks and number of subjects."""
    tasks = [
        each.replace(blocks=count)
        for each in scenario_tasks(task_for(model, task), scenarios)
        for count in distinct("blocks", blocks, each.blocks)
    ]
    fit_model = model if fit_model is None else fit_model
    require_model(fit_model, "fit_model")
    require_choice("sampler", sampler, SAMPLERS)
    draws = require_draws(draws)
    sizes = _population_sizes(pooling, subjects, max(each.n_trials for each in tasks))

    def condition(task: Task, size: int) -> Estimation:
        labels: dict[str, Any] = {"scenario": task.scenario}
        if kind == "design":
            labels |= {"blocks": task.blocks, "subjects": size, "trials": size * task.n_trials}
        options: dict[str, Any] = {"labels": labels, "task": task, "ranked": kind == "sbc"}
        options |= {"model": model, "fit_model": fit_model, "sampler": sampler, "draws": draws}
        if pooling == "none":
            return Estimation(grid=grid, **options)
        return PopulationEstimation(grid=grid, subjects=size, effect=effect, **options)

    conditions = [condition(each, size) for each in tasks for size in sizes]
    if grid is not None:
        if kind != "design":  # whose grid is one point, made of its params
            grid.require_vectors(model.space(conditions[0].layout).parameters)
        for point in grid.checkpoints():
            conditions[0].truths(point)  # refuses a value that the model cannot take
    settings = {
        "model": model_record(model),
        "fit_model": None if fit_model == model else model_record(fit_model),
        "task": task_record(tasks),
        "grid": None if grid is None else grid.spec(),
        "pooling": pooling,
        "subjects": sizes,
        "effect": plain(effect),
        "sampler": sampler,
        "draws": draws,
    }
    defaults = at_default({"model": model, "fit_model": fit_model, "task": tasks[0]})
    return Plan(kind, conditions, settings, defaults, {"prior_sd": conditions[0].prior_sd})


def _population_sizes(pooling: str, subjects: Sequence[int] | None, trials: int) -> list[int]:
    require_choice("pooling", pooling, POOLINGS)
    if pooling == "partial":
        most = min(limits.SUBJECTS, limits.ROWS // trials)
        sizes = subjects or [_USUAL_SUBJECTS]
        return [require_count("subjects", size, least=2, most=most) for size in sizes]
    if subjects not in (None, [1]):
        raise InputError("subjects is the size of a population. Add pooling='partial'.")
    return [1]
