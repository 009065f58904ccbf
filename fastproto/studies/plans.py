"""Turning a user's options into the conditions of a study and its stored settings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fastproto import limits
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice, require_count, require_distinct
from fastproto.inference.fitting import SAMPLERS, require_draws
from fastproto.inference.result import Fit
from fastproto.models.grid import Grid
from fastproto.models.model import Model, plain, require_model
from fastproto.models.population.structure import Structure
from fastproto.models.simulation import GROUP
from fastproto.studies.rounds.estimation import Estimation
from fastproto.studies.rounds.fitted import (
    Cohort,
    FittedPopulation,
    FittedSubjects,
    fit_record,
    model_and_task,
    pooled_like,
)
from fastproto.studies.rounds.populations import Effect, PopulationEstimation
from fastproto.studies.rounds.records import model_record, task_record
from fastproto.studies.running.runner import Plan, Running

OWN_TRIALS = "own trials"  # the scenario label for the user's own trials
_DEFAULT_SUBJECTS = 10
# If log_x has a wider prior than this, the tail dominates the moments of x, so x is not reported.
_MOST_LOG_PRIOR_SD = 1.2


def variants(task: Task, setting: str, argument: str, given: Any) -> list[Task]:
    """One copy of the task for each `given` value of a setting, or the task itself for None."""
    if given is None:
        return [task]
    return [task.replace(**{setting: value}) for value in require_distinct(argument, given, None)]


def read_length(blocks: Any, trials: Any) -> tuple[str, Any]:
    """The unit in which the task lengths were given, and their values."""
    if blocks is not None and trials is not None:
        raise InputError("Give the lengths as blocks or as trials, not both.")
    return ("blocks", blocks) if trials is None else ("trials", trials)


def scenario_label(task: Task) -> str:
    return OWN_TRIALS if task.is_own else task.scenario


def in_scenario(label: str) -> str:
    """A scenario's label as part of a sentence."""
    return "on your own sequences" if label == OWN_TRIALS else f"in the {label} scenario"


def estimation_plan(
    kind: str,
    source: Model | Fit,
    task: Task | Trials | None,
    running: Running,
    *,
    scenarios: str | Sequence[str] | None,
    fit_model: Model | None,
    structure: Structure,
    subjects: Sequence[int] | None,
    sampler: str,
    draws: int,
    grid: Grid | None = None,
    length: tuple[str, Any] = ("blocks", None),
    effect: Effect = None,
) -> Plan:
    """A plan with one condition for each scenario, task length and number of subjects."""
    fit, pooling = source if isinstance(source, Fit) else None, structure.pooling
    if fit is not None and structure.reliability:  # which gives the model further parameters
        source = pooled_like(fit, structure, running.get("workers"))
    model, task = model_and_task(source, task, structure)
    in_scenarios = variants(task, "scenario", "scenarios", scenarios)
    tasks = [each for scenario in in_scenarios for each in variants(scenario, length[0], *length)]
    lengths = require_distinct(*length, None) * len(in_scenarios)
    if fit_model is not None:
        require_model(fit_model, "fit_model")
    require_choice("sampler", sampler, SAMPLERS)
    draws = require_draws(draws)
    default_size = task.n_sequences if task.is_own else fit.trials.n_subjects if fit else 1
    sizes = _population_sizes(pooling, subjects, default_size, max(each.n_trials for each in tasks))

    population: dict[str, Any] = {}
    if pooling != "none":
        population = _population_options(source, task, structure, effect, running.get("workers"))
        structure = population["structure"]
    fit_model = model if fit_model is None else structure.resolve_task(fit_model, task)[0]
    differs = fit_model != model
    layout = model.task_layout(task)

    options: dict[str, Any] = {"model": model, "fit_model": fit_model, "ranked": kind == "sbc"}
    options |= {"sampler": sampler, "draws": draws, "grid": grid}
    if pooling == "none":
        options["fitted"] = FittedSubjects.of(fit)

    def condition(task: Task, asked: int | None, size: int) -> Estimation:
        labels: dict[str, Any] = {"scenario": scenario_label(task)}
        if kind == "design":
            labels |= {"blocks": task.blocks, "subjects": size, "trials": size * task.n_trials}
        elif asked is not None:
            labels[length[0]] = int(asked)
        if pooling == "none":
            return Estimation(labels=labels, task=task, **options)
        return PopulationEstimation(
            labels=labels, task=task, subjects=size, **population, **options
        )

    conditions = [
        condition(*each, size) for each in zip(tasks, lengths, strict=True) for size in sizes
    ]
    first, *others = conditions
    if grid is not None:
        if kind != "design":  # the grid of a design is the single point given in params
            grid.require_vectors(model.space(layout).parameters)
        for point in grid.checkpoints():
            first.truths(point)  # raises if a value is outside the parameter's support
    if any(other.columns() != first.columns() for other in others):
        raise InputError(f"subjects must leave someone in each of the fit's groups; got {sizes}.")
    settings = {
        "model": model_record(model, layout),
        "fit_model": model_record(fit_model, layout) if differs else None,
        "task": task_record(tasks),
        "fit": fit_record(fit) if fit else None,
        "grid": None if grid is None else grid.spec(),
        "pooling": pooling,
        "population": _population_record(structure),
        "subjects": sizes,
        "effect": plain(effect),
        "sampler": sampler,
        "draws": draws,
    }
    models = {"model": model, "fit_model": fit_model} if differs else {"model": model}
    prior_sd = first.prior_sd
    reported = {
        x: sd for x, sd in prior_sd.items() if prior_sd.get(f"log_{x}", 0) <= _MOST_LOG_PRIOR_SD
    }
    return Plan(kind, conditions, settings, models, metadata={"prior_sd": reported})


def _population_options(
    source: Model | Fit, task: Task, structure: Structure, effect: Effect, workers: int | None
) -> dict[str, Any]:
    """The fields of a `PopulationEstimation` that say where its populations come from."""
    fitted, cohort = None, None
    if isinstance(source, Fit):
        asked = structure if effect is None else replace(structure, covariates=(), targets={})
        pilot = pooled_like(source, asked, workers)
        if effect is None and pilot.covariates:
            cohort = Cohort.of(pilot.trials, pilot.covariates)
            structure = pilot.structure
        else:
            structure = replace(
                pilot.structure, covariates=structure.covariates, targets=structure.targets
            )
        fitted = FittedPopulation.of(pilot, with_covariates=cohort is not None)
    elif structure.covariates and effect is None:
        if not task.is_own:
            raise InputError(
                "covariates are copied from real subjects. Give their trials as the task or, for "
                "two simulated groups, add effect= (groups=True in sbc)."
            )
        cohort = Cohort.of(task.example, structure.covariates)
    if effect is not None:
        if structure.pooling == "complete":
            raise InputError("Groups cannot differ under pooling='complete'. Use 'partial'.")
        structure = replace(structure, covariates=structure.covariates or (GROUP,))
    return {"structure": structure, "cohort": cohort, "fitted_population": fitted, "effect": effect}


def _population_record(structure: Structure) -> dict[str, Any] | None:
    """The population options to store. Covariates of all parameters show in the column names."""
    options = structure.options()
    del options["pooling"]
    if not structure.targets:
        del options["covariates"]
    return {name: value for name, value in options.items() if value} or None


def _population_sizes(
    pooling: str, subjects: Sequence[int] | None, default_size: int, trials: int
) -> list[int]:
    if pooling != "none":
        most = min(limits.SUBJECTS, limits.ROWS // trials)
        sizes = subjects or [default_size if default_size > 1 else _DEFAULT_SUBJECTS]
        return [require_count("subjects", size, least=2, most=most) for size in sizes]
    if subjects not in (None, [1]):
        raise InputError("subjects is the size of a population. Add pooling='partial'.")
    return [1]
