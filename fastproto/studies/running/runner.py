"""The runner of all studies, which distributes the remaining replications and stores them."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing, nullcontext
from dataclasses import replace
from time import monotonic
from typing import Any, NamedTuple, TypedDict

from fastproto import limits
from fastproto.errors import InputError, require_count
from fastproto.inference.contents import current_versions
from fastproto.kernels.streams import resolve_seed
from fastproto.models.model import Model
from fastproto.parallel import LOG, QUIET_SECONDS, progress_bar, worker_count
from fastproto.studies.rounds import Condition
from fastproto.studies.running.chunks import Backlog
from fastproto.studies.running.folder import FORMAT_KEY, FORMAT_VERSION, Folder
from fastproto.studies.running.identity import study_fingerprint
from fastproto.studies.running.resuming import as_stored, replacing, resume
from fastproto.studies.running.table import ReplicationTable
from fastproto.studies.running.workers import Results, run_locally, run_on, run_on_dask


class Plan(NamedTuple):
    """A study, ready to run."""

    kind: str  # the name of the function that runs it
    conditions: Sequence[Condition]
    settings: dict[str, Any]  # everything but the seed that determines the results
    models: Mapping[str, Model]  # each one that generates or is fitted, by its name in messages
    metadata: dict[str, Any]  # stored values that only the summaries use


class Running(TypedDict, total=False):
    """Where a study runs. Every study takes these, and none of them changes a result.

    Attributes:
        workers: how many processes work; by default one per core. With an executor or a
            scheduler, how many it has, if more than 512.
        executor: any `concurrent.futures.Executor`, to run on in place of local processes.
        scheduler: the address of a Dask scheduler to run on.
        out: a folder that keeps each chunk as it finishes. The same call resumes, and a larger
            `n` extends. Without a `seed`, the folder's is used.
        overwrite: start again. The stored study is kept until a new replication has been fitted.
        chunk_size: replications in a chunk; by default as many as take half a second.
    """

    workers: int | None
    executor: Executor | None
    scheduler: str | None
    out: str | os.PathLike[str] | None
    overwrite: bool
    chunk_size: int | None


def run(
    plan: Plan, n: int, seed: int | None, running: Running
) -> tuple[dict[str, Any], ReplicationTable]:
    """Run n replications of each condition, and return the study's record and results."""
    _validate_options(plan, running)
    columns = plan.conditions[0].columns()
    n = require_count("n", n, most=limits.STUDY_NUMBERS // len(columns) // len(plan.conditions))
    record: dict[str, Any] = {
        FORMAT_KEY: FORMAT_VERSION,
        "kind": plan.kind,
        "n": n,
        "seed": resolve_seed(seed),
        "settings": plan.settings,
        "conditions": [condition.labels for condition in plan.conditions],
        "columns": columns,
        "versions": [current_versions()],
        **plan.metadata,
    }
    folder = None if (out := running.get("out")) is None else Folder(out)
    if folder:
        record["fingerprints"] = {
            name: study_fingerprint(model, plan.conditions) for name, model in plan.models.items()
        }
    record = as_stored(record)
    table = ReplicationTable(columns, len(plan.conditions), n)
    with folder.writing() if folder else nullcontext():
        replaces = folder is not None and running.get("overwrite") and bool(folder.chunks())
        if folder and not replaces:
            models = list(plan.models.values())
            record = resume(folder, models, plan.conditions, record, table, keep_seed=seed is None)
        conditions = [replace(condition, seed=record["seed"]) for condition in plan.conditions]
        backlog = Backlog(conditions, table.gaps(), running.get("chunk_size"))
        if backlog.left:
            _announce(plan, backlog.left)
            results = _with_progress(
                _distribute(backlog, running), backlog, plan.kind, table.done.size
            )
            with closing(results):
                ready = replacing(folder, record, results) if folder and replaces else results
                for condition, start, found, _ in ready:
                    if folder:
                        folder.write(condition, start, found)
                    table.put(condition, start, found)
    return record, table


def _announce(plan: Plan, rounds: int) -> None:
    pooled = plan.settings.get("pooling") == "partial"
    what = "population fits" if pooled else "replications"
    LOG.info(f"Starting {rounds:,} {what}.")


def _validate_options(plan: Plan, running: Running) -> None:
    for name in running:
        if name not in Running.__annotations__:
            raise TypeError(f"{plan.kind}() got an unexpected keyword argument {name!r}")
    worker_count(running.get("workers"))
    if running.get("overwrite") and running.get("out") is None:
        raise InputError("overwrite replaces the study in a folder. Name that folder as out.")
    if (size := running.get("chunk_size")) is not None:
        require_count("chunk_size", size)
    if (executor := running.get("executor")) is not None:
        if not isinstance(executor, Executor):
            raise InputError(
                "executor must be a concurrent.futures.Executor, such as a Dask client's "
                f"get_executor(pure=False); got {executor!r}."
            )
        if running.get("scheduler") is not None:
            raise InputError("Give executor or scheduler, not both.")


def _distribute(backlog: Backlog, running: Running) -> Results:
    workers = running.get("workers")
    if (executor := running.get("executor")) is not None:
        return run_on(executor, backlog, workers)
    if (address := running.get("scheduler")) is not None:
        return run_on_dask(address, backlog, workers)
    return run_locally(backlog, worker_count(workers))


def _with_progress(results: Results, backlog: Backlog, label: str, total: int) -> Results:
    """Show progress as a bar or in the log, and adapt the size of later chunks to the speed."""
    todo, done = backlog.left, 0
    bar = progress_bar(total, label, initial=total - todo, unit="rep")
    began, due = monotonic(), float(QUIET_SECONDS)
    with closing(results), bar:
        for finished in results:
            backlog.record_time(finished)
            bar.update(size := len(finished.columns["error"]))
            done, spent = done + size, monotonic() - began
            if bar.disable and spent >= due and done < todo:
                due = spent + max(QUIET_SECONDS, spent / 4)
                left = _duration(spent * (todo - done) / done)
                LOG.info(f"{done:,} of {todo:,} replications are done, and about {left} are left.")
            yield finished


def _duration(seconds: float) -> str:
    for unit, size in (("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"
