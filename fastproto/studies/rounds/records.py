"""What a study records of its models and tasks, and what an earlier record means today."""

import copy
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

import fastproto
from fastproto.data.layout import Layout
from fastproto.data.tasks.task import Task
from fastproto.errors import InputError
from fastproto.kernels.streams import Streams
from fastproto.models.model import Model, plain
from fastproto.models.simulation import simulate_agents
from fastproto.models.specs import model_fingerprint, model_from_spec, model_spec
from fastproto.studies.running.folder import FORMAT_KEY, FORMAT_VERSION, LAYOUT, PINNED, Folder

_VARIED = {"scenario": "scenario", "blocks": "blocks", "trials": "n_trials"}


def model_record(model: Model, layout: Layout) -> dict[str, Any]:
    """Every option and prior in force, and the class, which may inherit its parent's name."""
    return {
        "class": type(model).__name__,
        **plain(model_spec(model, layout)),
        LAYOUT: asdict(layout),
    }


def task_record(tasks: Sequence[Task]) -> dict[str, Any]:
    """A list for each setting in which the tasks may differ, and the spec of the first."""
    varied = {
        setting: list(dict.fromkeys(getattr(task, name) for task in tasks))
        for setting, name in _VARIED.items()
    }
    return varied | tasks[0].spec()


def recorded_tasks(record: Mapping[str, Any]) -> list[Task]:
    """The tasks of a record in either format, or just the first. Own trials are not stored."""
    if "own" in record:
        return []
    if "phases" in record:
        return [Task.from_spec(record)]
    rows = len(record["stimuli"])
    phase = {key: record[key] for key in ("stimuli", "labels", "streak", "drift_sd")}
    phase |= {"frequency": [1.0] * rows, "validity": [1.0] * rows, "block_size": rows or 1}
    task = Task.from_spec({"layout": record["layout"], "phases": [phase | {"trials": 1}]})
    return [
        task.replace(scenario=x, blocks=n) for x in record["scenario"] for n in record["blocks"]
    ]


def recorded_model(
    record: Mapping[str, Any],
    layout: Layout | None,
    stored_format: int,
    kind: type[Model] | None = None,
) -> Model:
    """The model that a record meant, whatever the defaults have become."""
    spec = {key: value for key, value in record.items() if key not in ("class", LAYOUT)}
    return model_from_spec(spec, layout=layout, stored_format=stored_format, kind=kind)


def fingerprint(model: Model, task: Task) -> dict[str, list[float]]:
    """What the model makes of an agent that it simulated itself, at fixed values and seed."""
    space = model.space(model.task_layout(task))
    theta = np.full((1, space.dimension), 0.25)
    try:
        trials = simulate_agents(model, task, space.constrain(theta), Streams.from_seed(0, 1))
        model = model.settle(trials)
        whole = np.nan_to_num(model.likelihood(trials, theta[None]))  # later phases included
        return model_fingerprint(model, trials) | {"all_trials": whole[0].tolist()}
    except Exception:  # the rounds will meet the same error, and report it
        return {}


class Earlier:
    """The study that a folder already holds, set beside the models of a call that may resume it.

    Attributes:
        record: its manifest, or None if there is nothing to resume.
        settings: its settings in today's spelling, as far as `model` has met them.
        kept: each model that stays as it was there, though the call now means another.
        has_users_code: whether one of its models is not built in.
    """

    def __init__(self, out: str | os.PathLike[str] | None, overwrite: bool | None) -> None:
        folder = None if out is None or overwrite else Folder(out)
        self.record = record = folder.manifest() if folder and folder.chunks() else None
        self.format = record[FORMAT_KEY] if record else FORMAT_VERSION
        self.settings: dict[str, Any] = copy.deepcopy(record["settings"]) if record else {}
        self.kept: list[str] = []
        self.has_users_code = False
        if record and (tasks := recorded_tasks(stored := self.settings["task"])):
            self.settings["task"] = (
                task_record(tasks) if self.format == 1 else stored | tasks[0].spec()
            )
        if record and self.format == 1:
            self.settings.setdefault("sampler", "importance")  # the only one of recover_models

    def model(self, model: Model, task: Task, *path: str) -> Model:
        """The model to run in place of the one whose record is at this path of the settings.

        A call that spells a model as the first call did gets the model that the first call got.
        """
        holder = self.settings if len(path) == 1 else self.settings.get(path[0], {})
        stored, layout = holder.get(path[-1]), model.task_layout(task)
        if self.record is None or stored is None or stored["class"] != type(model).__name__:
            return model
        self.has_users_code |= not type(model).__module__.startswith("fastproto.")
        upgraded = self.record["versions"][0]["fastproto"] != fastproto.__version__
        with suppress(InputError, TypeError):  # the records then differ, and the runner says how
            meant = recorded_model(stored, layout, self.format, type(model))
            holder[path[-1]] = model_record(meant, layout)
            spelt = recorded_model(stored | {PINNED: {}}, layout, FORMAT_VERSION, type(model))
            if (upgraded or self.format == 1) and spelt == model != meant:
                self.kept.append(str(meant))
                return meant
        return model
