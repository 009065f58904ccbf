"""The one runner: it finds the rounds still to do, spreads them, and stores each chunk."""

import json
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.errors import InputError, require_count
from fastproto.inference.contents import current_versions
from fastproto.kernels.streams import resolve_seed
from fastproto.parallel import LOG, progress_bar, worker_count
from fastproto.studies.records import Earlier
from fastproto.studies.rounds import Setup
from fastproto.studies.running.chunks import Backlog, Finished
from fastproto.studies.running.folder import FORMAT_KEY, FORMAT_VERSION, Folder
from fastproto.studies.running.table import RoundTable
from fastproto.studies.running.workers import Results, run_locally, run_on, run_on_dask

_REPEATED = 8  # rounds run again, to check a model that its folder has no fingerprint of


class Plan(NamedTuple):
    kind: str  # the name of the function that runs it
    setups: Sequence[Setup]
    settings: dict[str, Any]  # all that decides a round's numbers, apart from the seed
    fingerprints: dict[str, Any]  # of each model, which show a change in its code
    earlier: Earlier
    reading: dict[str, Any]  # what the summaries need besides the rounds


class Running(TypedDict, total=False):
    """Where a study runs. Every study takes these, and none of them changes a result.

    Attributes:
        workers: how many processes work; by default one per core. With an executor or a
            scheduler, how many it has, if more than 512.
        executor: any `concurrent.futures.Executor`, to run on in place of local processes.
        scheduler: the address of a Dask scheduler to run on.
        out: a folder that keeps each chunk as it finishes. The same call resumes, and a larger
            `n` extends. Without a `seed`, the folder's is used.
        overwrite: start afresh. The study that `out` holds is kept until a new round has a fit.
        chunk_size: rounds in a chunk; by default as many as take half a second.
    """

    workers: int | None
    executor: Executor | None
    scheduler: str | None
    out: str | os.PathLike[str] | None
    overwrite: bool
    chunk_size: int | None


def run(
    plan: Plan, n: int, seed: int | None, running: Running
) -> tuple[dict[str, Any], RoundTable]:
    """The record of a study, and n rounds of each of its setups."""
    _check(plan, running)
    columns = plan.setups[0].columns()
    n = require_count("n", n, most=limits.STUDY_NUMBERS // len(columns) // len(plan.setups))
    record: dict[str, Any] = {
        FORMAT_KEY: FORMAT_VERSION,
        "kind": plan.kind,
        "n": n,
        "seed": resolve_seed(seed),
        "settings": plan.settings,
        "fingerprints": plan.fingerprints,
        "conditions": [setup.labels for setup in plan.setups],
        "columns": columns,
        "versions": [current_versions()],
        **plan.reading,
    }
    record = _as_stored(record)
    table = RoundTable(columns, len(plan.setups), n)
    folder = None if (out := running.get("out")) is None else Folder(out)
    with folder.writing() if folder else nullcontext():
        replaces = folder is not None and running.get("overwrite") and bool(folder.chunks())
        if folder and not replaces:
            record = _resume(folder, plan, record, table, keep_seed=seed is None)
        setups = [replace(setup, seed=record["seed"]) for setup in plan.setups]
        backlog = Backlog(setups, table.gaps(), running.get("chunk_size"))
        if backlog.left:
            _announce(plan, backlog.left)
            results = _counted(_spread(backlog, running), backlog, plan.kind, table.done.size)
            with closing(results):
                ready = _replacing(folder, record, results) if folder and replaces else results
                for setup, start, found, _ in ready:
                    if folder:
                        folder.write(setup, start, found)
                    table.put(setup, start, found)
    return record, table


def _announce(plan: Plan, rounds: int) -> None:
    pooled = plan.settings.get("pooling") == "partial"
    what = "population fits" if pooled else "rounds"
    LOG.info(f"Starting {rounds:,} {what}.")


def _check(plan: Plan, running: Running) -> None:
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


def _as_stored(data: dict[str, Any]) -> dict[str, Any]:
    return dict(json.loads(json.dumps(data)))


def _resume(
    folder: Folder, plan: Plan, wanted: dict[str, Any], table: RoundTable, *, keep_seed: bool
) -> dict[str, Any]:
    """Take up what the folder holds, and return the record. Stored settings are never rewritten."""
    stored, earlier = folder.manifest(), plan.earlier
    if stored is None or not folder.chunks():
        folder.write_manifest(wanted)
        return wanted
    settings = _as_stored(earlier.settings) if stored == earlier.record else stored["settings"]
    seed = stored["seed"] if keep_seed else wanted["seed"]
    folder.require_same(stored | {"settings": settings}, wanted | {"seed": seed})
    folder.read_into(table)
    if earlier.has_users_code and "fingerprints" not in stored:
        setups = [replace(setup, seed=seed) for setup in plan.setups]
        if not all(_repeats(each, i, table) for i, each in enumerate(setups)):
            folder.refuse("its model now computes something else, as its first rounds show")
    if earlier.kept:
        warnings.warn(
            f"{folder.path} was begun under earlier defaults, and keeps their priors and "
            f"likelihood: it runs {' and '.join(earlier.kept)}. For today's, name another folder.",
            stacklevel=4,
        )
    record = stored | {key: wanted[key] for key in ("n", "goals") if key in wanted}
    if not table.done.all():
        record.setdefault("fingerprints", wanted["fingerprints"])
        new = [versions for versions in wanted["versions"] if versions not in stored["versions"]]
        record["versions"] = stored["versions"] + new
    if (
        updated := record | {"n": stored["n"]} if wanted["n"] < folder.reach() else record
    ) != stored:
        folder.write_manifest(updated)
    return record


def _repeats(setup: Setup, position: int, table: RoundTable) -> bool:
    """Whether the first fitted rounds come out as stored, well within any sampler's error."""
    old = {name: x[position] for name, x in table.numbers.items()}
    rounds = np.flatnonzero(old["converged"] == 1)[: min(setup.batch, _REPEATED)]
    for name, new in setup.run(rounds).items() if len(rounds) else ():
        statistic, _, parameter = name.partition("_")
        if statistic in ("true", "mean", "log"):
            error = old[f"sd_{parameter}"][rounds] if statistic == "mean" else statistic == "log"
            if not np.isclose(new, old[name][rounds], atol=1e-9 + error / 2, equal_nan=True).all():
                return False
    return True


def _spread(backlog: Backlog, running: Running) -> Results:
    workers = running.get("workers")
    if (executor := running.get("executor")) is not None:
        return run_on(executor, backlog, workers)
    if (address := running.get("scheduler")) is not None:
        return run_on_dask(address, backlog, workers)
    return run_locally(backlog, worker_count(workers))


def _replacing(folder: Folder, record: dict[str, Any], results: Results) -> Iterator[Finished]:
    """Hold chunks back until one has a fit, so that a mistaken call costs no stored study."""
    held = []
    for finished in results:
        held.append(finished)
        if pd.isna(finished.columns["error"]).any():
            break
    else:
        raise InputError(
            f"Every round failed (the first with {held[0].columns['error'][0]}), so the study in "
            f"{folder.path} is kept. Correct the model or its options, or choose another folder."
        )
    folder.discard()
    folder.write_manifest(record)
    yield from held
    yield from results


def _counted(results: Results, backlog: Backlog, label: str, total: int) -> Results:
    """Show progress, and size later chunks by the pace so far."""
    bar = progress_bar(total, label, initial=total - backlog.left, unit="round")
    with closing(results), bar:
        for finished in results:
            backlog.learn(finished)
            bar.update(len(finished.columns["error"]))
            yield finished
