"""Continuing the study that a folder holds, or replacing it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from fastproto.errors import InputError
from fastproto.models.learners.runner import is_built_in
from fastproto.models.model import Model
from fastproto.studies.rounds import Condition
from fastproto.studies.running.chunks import Finished
from fastproto.studies.running.folder import Folder
from fastproto.studies.running.identity import migrated_settings, reproduces_stored_results
from fastproto.studies.running.table import ReplicationTable


def as_stored(data: dict[str, Any]) -> dict[str, Any]:
    """The data as it comes back from a manifest, with lists for tuples."""
    return dict(json.loads(json.dumps(data)))


def resume(
    folder: Folder,
    models: Sequence[Model],
    conditions: Sequence[Condition],
    wanted: dict[str, Any],
    table: ReplicationTable,
    *,
    keep_seed: bool,
) -> dict[str, Any]:
    """Load the stored results into the table if they are of the `wanted` study. Return its record.

    Stored settings are never rewritten.
    """
    stored = folder.manifest()
    if stored is None or not folder.chunks():
        folder.write_manifest(wanted)
        return wanted
    settings = as_stored(migrated_settings(stored, wanted, models))
    seed = stored["seed"] if keep_seed else wanted["seed"]
    folder.require_same(stored | {"settings": settings}, wanted | {"seed": seed})
    folder.read_into(table)
    if not all(map(is_built_in, models)) and _probes(stored) != _probes(wanted):
        # Formats 1 and 2 stored too few probes to show every change in a user's model.
        seeded = (replace(condition, seed=seed) for condition in conditions)
        if not all(
            reproduces_stored_results(condition, i, table) for i, condition in enumerate(seeded)
        ):
            folder.refuse("its model now computes something else, as its first replications show")
    record = stored | {key: wanted[key] for key in ("n", "goals", "open_signs") if key in wanted}
    if not table.done.all():
        record["fingerprints"] = wanted["fingerprints"]
        new = [versions for versions in wanted["versions"] if versions not in stored["versions"]]
        record["versions"] = stored["versions"] + new
    # A smaller n returns the first replications, and must not hide the others from later readers.
    updated = record | {"n": stored["n"]} if wanted["n"] < folder.stored_n() else record
    if updated != stored:
        folder.write_manifest(updated)
    return record


def _probes(record: dict[str, Any]) -> dict[str, set[str]]:
    return {name: set(probes) for name, probes in record.get("fingerprints", {}).items()}


def replacing(
    folder: Folder, record: dict[str, Any], results: Iterator[Finished]
) -> Iterator[Finished]:
    """Buffer chunks until one has a fit, so that a faulty call cannot destroy a stored study."""
    buffered = []
    for finished in results:
        buffered.append(finished)
        if pd.isna(finished.columns["error"]).any():
            break
    else:
        raise InputError(
            f"Every replication failed (the first with {buffered[0].columns['error'][0]}), so the "
            f"study in {folder.path} is kept. Correct the model or its options, or choose another "
            "folder."
        )
    folder.discard()
    folder.write_manifest(record)
    yield from buffered
    yield from results
