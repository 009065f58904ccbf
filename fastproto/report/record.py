"""The settings that reproduce a result, as text by name."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from fastproto.data.layout import Layout
from fastproto.data.tasks.bandit import BanditPhase
from fastproto.data.tasks.phase import Phase
from fastproto.data.tasks.task import Task
from fastproto.display import with_short_numbers
from fastproto.errors import InputError
from fastproto.inference.result import Fit
from fastproto.models.model import Model
from fastproto.models.parameters import EFFECT_PREFIX, Parameter, Space
from fastproto.models.population.covariance import LKJ_SHAPE
from fastproto.models.population.sessions import find_sessions
from fastproto.models.population.structure import UNPOOLED, Structure
from fastproto.studies.rounds.records import LAYOUT, recorded_model, recorded_tasks
from fastproto.studies.running.folder import FORMAT_KEY
from fastproto.studies.study import Study

_MAX_LENGTH = 2000  # characters of one setting
_DIGEST = 12  # the digits of a hash that are shown


def model_record(model: Model, layout: Layout, structure: Structure = UNPOOLED) -> dict[str, str]:
    """The model, every prior in force, the fixed values and the structure of any population."""
    fixed = [f"{name} = {np.asarray(x).tolist()}" for name, x in model.space(layout).fixed.items()]
    record = {
        "model": str(model),
        "priors": "\n".join(subject_priors(model, layout)) or "none",
        "fixed values": "\n".join(fixed) or "none",
    }
    if structure.pooling != "none":
        record |= _population_record(model, layout, structure)
    return record


def subject_priors(model: Model, layout: Layout) -> list[str]:
    return [_statement(p) for p, _ in model.space(layout).free]


def population_priors(model: Model, layout: Layout, structure: Structure) -> list[str]:
    """The priors of the SDs, effects and correlations. The means have `subject_priors`."""
    space, column = model.space(layout), structure.reliability
    shared = structure.shared_in(space)
    by_session = find_sessions(model, layout, column, shared).shifts if column else {}
    priors = []
    for p in (p for p, _ in space.free if p.name not in shared):
        _, sd, effect = (
            f"{name} ~ {with_short_numbers(prior)}" for name, prior in p.priors.items()
        )
        has_covariates = {p.name, p.plain_name} & structure.targets.keys() or not structure.targets
        if p.name not in by_session.values():
            priors.append(f"{sd}, in each session" if p.name in by_session else sd)
        if structure.covariates and has_covariates:
            priors.append(effect)
    if structure.correlated_in(space) or structure.reliability:
        priors.append(f"each correlation matrix ~ LKJ({LKJ_SHAPE:g})")
    return priors


def _population_record(model: Model, layout: Layout, structure: Structure) -> dict[str, str]:
    space = model.space(layout)
    shared, correlated = structure.shared_in(space), structure.correlated_in(space)
    lines = [f"each {'mean or shared value' if shared else 'mean'} has the prior above"]
    lines += population_priors(model, layout, structure)
    terms = [f"{', '.join(terms)} (on {name})" for name, terms in structure.targets.items()]
    record = {
        "population priors": "\n".join(lines),
        "covariates": "; ".join(terms) or ", ".join(structure.covariates),
        "correlated": ", ".join(correlated),
        "shared": ", ".join(shared),
        "reliability between": structure.reliability,
    }
    return {name: text for name, text in record.items() if text}


def prior_texts(space: Space) -> dict[str, str]:
    return {
        p.name: _statement(p) if p.has_prior_on_plain_scale else with_short_numbers(p.prior)
        for p, _ in space.free
    }


def _statement(p: Parameter) -> str:
    return f"{next(iter(p.priors))} ~ {with_short_numbers(p.prior)}"


def fit_record(fit: Fit) -> dict[str, str]:
    record = model_record(fit.model, fit.trials.layout, fit.structure) | {"pooling": fit.pooling}
    if fit.population is not None:
        record.setdefault("covariates", "none")
    used = ", ".join(dict.fromkeys(fit.posterior.diagnostics.sampler))
    return record | {
        "data": fit.trials.describe(),
        "sampler": used if used == fit.sampler else f"{fit.sampler} (used: {used})",
        "draws": str(fit.posterior.theta.shape[1]),
        "seed": str(fit.seed),
        "versions": versions(fit.versions),
    }


def study_record(study: Study) -> dict[str, str]:
    stored = study.record
    given = stored["settings"]
    record: dict[str, str] = {}
    shared, stored_format = given.pop("task"), stored[FORMAT_KEY]
    varied = {name: shared[name] for name in ("scenario", "blocks", "trials") if name in shared}
    task = next(iter(recorded_tasks(shared)), None)
    described = task_record(task) if task else _own_trials_record(shared["own"])
    varied = varied if task else {"trials": shared["trials"]}
    if fit := given.pop("fit", None):
        given["true values from the fit"] = fit | {"digest": fit["digest"][:_DIGEST]}
    specs = {f" ({name})": spec for name, spec in given.pop("models", {}).items()}
    specs |= {"": given.pop("model", None), " (fitted)": given.pop("fit_model", None)}
    options = given.pop("population", None) or {}
    if any(name.startswith(EFFECT_PREFIX) for name in stored.get("prior_sd", ())):
        options.setdefault("covariates", "as named in the effects")
    structure = Structure.read(given.get("pooling", "none"), **options)
    for suffix, spec in specs.items():
        if spec is not None:
            found = _stored_model(spec, task, stored_format, structure)
            record |= {name + suffix: x for name, x in found.items()}
    given.pop("names", None)
    goals = {f"goal for {measure}": x or None for measure, x in stored.get("goals", {}).items()}
    return record | {
        **described,
        **settings(given | varied | goals),
        "replications per condition": str(study.n),
        "seed": str(study.seed),
        "versions": "\n".join(map(versions, stored["versions"])),
    }


def task_record(task: Task) -> dict[str, str]:
    """Each phase's settings, and its stimuli with their categories, in the user's units."""
    if task.is_own:
        return _own_trials_record(task.spec()["own"])
    record: dict[str, str] = {}
    for i, phase in enumerate(task.phases, 1):
        suffix = f" ({phase.name or f'P{i}'})" if len(task.phases) > 1 else ""
        record |= {name + suffix: x for name, x in _phase_record(phase, task.layout).items()}
    return record


def _own_trials_record(own: Mapping[str, Any]) -> dict[str, str]:
    size = f"{own['rows']:,} of {own['subjects']:,} subjects"
    return {"own trials": f"{size}\ndigest: {own['digest'][:_DIGEST]}"}


def _phase_record(phase: Phase, layout: Layout) -> dict[str, str]:
    found: dict[str, Any] = {"blocks": phase.blocks, "trials": phase.trials}
    if isinstance(phase, BanditPhase):
        found["payoffs"] = dict(zip(layout.categories, phase.payoffs, strict=True))
        rewards = ("win", "loss") if phase.sd is None else ("sd",)
        shown = (*rewards, "reverse_every", "scenario", "streak", "drift_sd", "feedback", "restart")
        found |= {x: getattr(phase, x) for x in shown}
    elif phase.stimuli:
        raw = layout.unscale(np.array(phase.stimuli))
        names = (*layout.categories, "transfer")
        rows = zip(*layout.to_columns(raw[:_MAX_LENGTH]).values(), strict=True)
        listed = [
            f"({', '.join(x if isinstance(x, str) else f'{x:.6g}' for x in row)}) → {names[label]}"
            for row, label in zip(rows, phase.labels, strict=False)
        ]
        points = f"{len(raw):,}, as ({', '.join(layout.dimensions)})\n{_line(listed)}"
        found["means" if phase.covariances else "stimuli"] = points
        if phase.covariances:
            scale = np.outer(layout.feature_slope, layout.feature_slope)
            covariances = (np.array(phase.covariances) / scale).ravel()
            found["covariances"] = [f"{x:.6g}" for x in covariances[:_MAX_LENGTH]]
        found |= {x: getattr(phase, x) for x in ("scenario", "streak", "drift_sd")}
        found |= {x: getattr(phase, x) for x in ("feedback", "shuffle", "restart")}
        found |= {
            x: each for x in ("frequency", "validity") if set(each := getattr(phase, x)) != {1}
        }
    return settings(found | {"conditions": dict(phase.conditions) or None})


def _stored_model(
    spec: dict[str, Any], task: Task | None, stored_format: int, structure: Structure
) -> dict[str, str]:
    """`model_record`, or the bare spec for a study opened without its model's class."""
    with suppress(InputError, TypeError):
        if task is None:
            layout = Layout.from_spec(spec[LAYOUT])
        else:
            layout = recorded_model(spec, None, stored_format).task_layout(task)
        model = recorded_model(spec, layout, stored_format)
        if type(model).__name__ == spec["class"]:
            return model_record(model, layout, structure)
    return settings({"model": {key: x for key, x in spec.items() if key != LAYOUT}})


def versions(found: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in found.items())


def settings(given: Mapping[str, Any]) -> dict[str, str]:
    """Nested plain data as a line for each entry, leaving out what is not set."""
    return {str(name): _lines(value) for name, value in given.items() if value is not None}


def _lines(value: Any) -> str:
    if isinstance(value, Mapping):
        return "\n".join(f"{str(name).strip('_')}: {_line(x)}" for name, x in value.items())
    return _line(value)


def _line(value: Any) -> str:
    line = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return line if len(line) <= _MAX_LENGTH else f"{line[:_MAX_LENGTH]}…"
