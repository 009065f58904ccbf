"""Checking that a folder holds the requested study, and that the model has not changed since."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fastproto.data.layout import Layout
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.kernels.streams import Streams
from fastproto.models.fingerprints import POINTS, Fingerprint, probe_all_trials, probe_first_trials
from fastproto.models.model import Model
from fastproto.models.registry import class_label
from fastproto.models.simulation import simulate_agents
from fastproto.models.specs import CLASS, is_spec
from fastproto.studies.rounds import Condition
from fastproto.studies.rounds.records import (
    LAYOUT,
    model_record,
    recorded_model,
    recorded_tasks,
    task_record,
)
from fastproto.studies.running.folder import FORMAT_KEY
from fastproto.studies.running.table import ReplicationTable

_AGENTS = 4  # simulated for a fingerprint, unless the task has more sequences of its own
_SIMULATED_AT = 0.25  # every unconstrained coordinate of those agents
_REPEATED = 8  # replications that are rerun to check a model whose fingerprint is incomplete


def study_fingerprint(model: Model, conditions: Sequence[Condition]) -> Fingerprint:
    """The model's log-likelihood of its own simulations, on the whole of each task in use.

    An error leaves a probe empty. The replications will raise the same error, and report it.
    """
    tasks = list({id(condition.task): condition.task for condition in conditions}.values())
    found: dict[str, list[float | None]] = {}
    with suppress(Exception):  # the two probes that format 2 stored
        trials = _simulate(model, tasks[0], 1)
        resolved = model.resolve(trials)
        theta = np.full((1, 1, resolved.space(trials.layout).dimension), _SIMULATED_AT)
        found["log_likelihood"] = probe_first_trials(resolved, trials)
        found["all_trials"] = np.nan_to_num(resolved.bind(trials).likelihood(theta))[0].tolist()
    for number, task in enumerate(tasks):
        with suppress(Exception):
            trials = _simulate(model, task, max(task.n_sequences, _AGENTS))
            resolved = model.resolve(trials)
            streams = Streams.from_seed(1, trials.n_subjects)
            theta = resolved.space(trials.layout).draw(streams, POINTS)
            found[f"task_{number}"] = probe_all_trials(resolved, trials, theta)
    return found


def _simulate(model: Model, task: Task, agents: int) -> Trials:
    space = model.space(model.task_layout(task))
    values = space.constrain(np.full((agents, space.dimension), _SIMULATED_AT))
    return simulate_agents(model, task, values, Streams.from_seed(0, agents))


def migrated_settings(
    stored: Mapping[str, Any], wanted: Mapping[str, Any], models: Sequence[Model]
) -> dict[str, Any]:
    """The settings of a stored manifest, migrated to the current format."""
    stored_format, settings = stored[FORMAT_KEY], dict(stored["settings"])
    if tasks := recorded_tasks(task := settings["task"]):
        settings["task"] = task_record(tasks) if stored_format == 1 else task | tasks[0].spec()
    if stored_format == 1:
        settings.setdefault("sampler", "importance")  # the only one that recover_models had
    classes = {class_label(type(model)): type(model) for model in models}

    def migrate(old: Any, new: Any) -> Any:
        if not (isinstance(old, dict) and isinstance(new, dict)):
            return old
        if not (is_spec(old) and is_spec(new)):
            return {key: migrate(value, new.get(key)) for key, value in old.items()}
        if (old["class"], old.get(CLASS, new[CLASS])) == (new["class"], new[CLASS]):
            with suppress(InputError, TypeError):  # the comparison then names the difference
                layout = Layout.from_spec(new[LAYOUT])
                spec = old | {CLASS: classes[new[CLASS]]}
                return model_record(recorded_model(spec, layout, stored_format), layout)
        return old

    return dict(migrate(settings, wanted["settings"]))


def reproduces_stored_results(condition: Condition, position: int, table: ReplicationTable) -> bool:
    """Whether rerunning the first converged replications gives the stored results.

    The tolerance is wide enough for the Monte Carlo error of any sampler.
    """
    old = {name: x[position] for name, x in table.numbers.items()}
    rounds = np.flatnonzero(old["converged"] == 1)[: min(condition.batch, _REPEATED)]
    for name, new in condition.run(rounds).items() if len(rounds) else ():
        statistic, _, parameter = name.partition("_")
        if statistic in ("true", "mean", "log"):
            error = old[f"sd_{parameter}"][rounds] if statistic == "mean" else statistic == "log"
            if not np.isclose(new, old[name][rounds], atol=1e-9 + error / 2, equal_nan=True).all():
                return False
    return True
