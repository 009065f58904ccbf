"""Going on with the study that a folder holds, or replacing it."""

import json
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastproto.errors import InputError
from fastproto.studies.rounds import Setup
from fastproto.studies.rounds.records import Earlier
from fastproto.studies.running.chunks import Finished
from fastproto.studies.running.folder import Folder
from fastproto.studies.running.table import RoundTable

_REPEATED = 8  # rounds run again, to check a model that its folder has no fingerprint of


def as_stored(data: dict[str, Any]) -> dict[str, Any]:
    """The data as it comes back from a manifest, with lists for tuples."""
    return dict(json.loads(json.dumps(data)))


def resume(
    folder: Folder,
    earlier: Earlier,
    setups: Sequence[Setup],
    wanted: dict[str, Any],
    table: RoundTable,
    *,
    keep_seed: bool,
) -> dict[str, Any]:
    """Read the folder's rounds into the table, if it holds the `wanted` study, and give its record.

    Stored settings are never rewritten.
    """
    stored = folder.manifest()
    if stored is None or not folder.chunks():
        folder.write_manifest(wanted)
        return wanted
    settings = as_stored(earlier.settings) if stored == earlier.record else stored["settings"]
    seed = stored["seed"] if keep_seed else wanted["seed"]
    folder.require_same(stored | {"settings": settings}, wanted | {"seed": seed})
    folder.read_into(table)
    if earlier.has_users_code and "fingerprints" not in stored:
        seeded = (replace(setup, seed=seed) for setup in setups)
        if not all(_repeats(setup, i, table) for i, setup in enumerate(seeded)):
            folder.refuse("its model now computes something else, as its first rounds show")
    if earlier.kept:
        warnings.warn(
            f"{folder.path} was begun under earlier defaults, and keeps their priors and "
            f"likelihood: it runs {' and '.join(earlier.kept)}. For today's, name another folder.",
            stacklevel=4,
        )
    record = stored | {key: wanted[key] for key in ("n", "goals", "open_signs") if key in wanted}
    if not table.done.all():
        record.setdefault("fingerprints", wanted["fingerprints"])
        new = [versions for versions in wanted["versions"] if versions not in stored["versions"]]
        record["versions"] = stored["versions"] + new
    # A smaller n returns the first rounds, and must not hide the others from later readers.
    updated = record | {"n": stored["n"]} if wanted["n"] < folder.reach() else record
    if updated != stored:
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


def replacing(
    folder: Folder, record: dict[str, Any], results: Iterator[Finished]
) -> Iterator[Finished]:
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
