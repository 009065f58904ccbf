"""Recording a study's models and tasks, and reading the records of earlier formats."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastproto.data.layout import Layout
from fastproto.data.tasks.task import Task
from fastproto.models.model import Model, plain
from fastproto.models.specs import model_from_spec, model_spec

LAYOUT = "__layout__"  # the labels of the trials, in a model's record
_VARIED = {"scenario": "scenario", "blocks": "blocks", "trials": "n_trials"}


def model_record(model: Model, layout: Layout) -> dict[str, Any]:
    """Every option and prior in force, and the class, which may inherit its parent's name."""
    return {
        "class": type(model).__name__,
        **plain(model_spec(model, layout)),
        LAYOUT: layout.spec(),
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


def recorded_model(record: Mapping[str, Any], layout: Layout | None, stored_format: int) -> Model:
    """Rebuild a recorded model, with the defaults that applied when it was stored."""
    spec = {key: value for key, value in record.items() if key not in ("class", LAYOUT)}
    return model_from_spec(spec, layout=layout, stored_format=stored_format)
