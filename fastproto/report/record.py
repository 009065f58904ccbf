"""What is needed to repeat a result, as lines of text by name."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from fastproto.data.layout import Layout
from fastproto.data.tasks.task import Task
from fastproto.errors import InputError
from fastproto.inference.result import Fit
from fastproto.models.model import Model
from fastproto.studies.study import Study

_LONGEST = 2000  # letters of one setting


def model_record(
    model: Model, layout: Layout, *, pooled: bool = False, effects: bool = False
) -> dict[str, str]:
    """The model, every prior in force, and the fixed values."""
    space = model.space(layout)
    priors = [f"{p.name} ~ {p.prior}" for p, _ in space.free]
    fixed = [f"{name} = {np.asarray(value).tolist()}" for name, value in space.fixed.items()]
    record = {
        "model": str(model),
        "priors": "\n".join(priors) or "none",
        "fixed values": "\n".join(fixed) or "none",
    }
    if pooled:
        lines = ["each mean has the prior above"]
        for p, _ in space.free:
            _, sd, effect = (f"{name} ~ {prior}" for name, prior in p.priors.items())
            lines += [sd, effect] if effects else [sd]
        record["population priors"] = "\n".join(lines)
    return record


def fit_record(fit: Fit) -> dict[str, str]:
    pooled = fit.population is not None
    record = model_record(fit.model, fit.trials.layout, pooled=pooled, effects=bool(fit.covariates))
    record["pooling"] = fit.pooling
    if pooled:
        record["covariates"] = ", ".join(fit.covariates) or "none"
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
    shared = given.pop("task")
    varied = {name: shared[name] for name in ("scenario", "blocks")}
    task = Task.from_spec(shared | {name: values[0] for name, values in varied.items()})
    specs = {f" ({name})": spec for name, spec in given.pop("models", {}).items()}
    specs |= {"": given.pop("model", None), " (fitted)": given.pop("fit_model", None)}
    pooling = {
        "pooled": given.get("pooling") == "partial",
        "effects": given.get("effect") is not None,
    }
    for suffix, spec in specs.items():
        if spec is not None:
            record |= {name + suffix: x for name, x in _stored_model(spec, task, pooling).items()}
    given.pop("names", None)
    goals = {f"goal for {measure}": x or None for measure, x in stored.get("goals", {}).items()}
    return record | {
        **task_record(task),
        **settings(given | varied | goals),
        "rounds per condition": str(study.n),
        "seed": str(study.seed),
        "versions": "\n".join(map(versions, stored["versions"])),
    }


def task_record(task: Task) -> dict[str, str]:
    """The settings, and each stimulus with its category, in the user's units."""
    layout, record = task.layout, {"blocks": str(task.blocks)}
    if task.stimuli:
        raw = layout.unscale(np.array(task.stimuli))
        listed = [
            f"({', '.join(f'{x:.6g}' for x in row)}) → {layout.categories[label]}"
            for row, label in zip(raw[:_LONGEST], task.labels, strict=False)
        ]
        record["stimuli"] = f"{len(raw):,}, as ({', '.join(layout.features)})\n{_line(listed)}"
        record |= settings({x: getattr(task, x) for x in ("scenario", "streak", "drift_sd")})
    return record


def _stored_model(spec: dict[str, Any], task: Task, pooling: dict[str, bool]) -> dict[str, str]:
    """`model_record`, or the bare spec for a study opened without its model's class."""
    with suppress(InputError, TypeError):
        model = Model.from_spec({key: value for key, value in spec.items() if key != "class"})
        if type(model).__name__ == spec["class"]:
            return model_record(model, model.task_layout(task), **pooling)
    return settings({"model": spec})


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
    return line if len(line) <= _LONGEST else f"{line[:_LONGEST]}…"
