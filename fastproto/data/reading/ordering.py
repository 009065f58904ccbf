"""Whose trial each row is, and the order in which the trials happened."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.data.cells import label_key, listing
from fastproto.data.reading.forgotten import check_forgotten
from fastproto.data.reading.table import Table
from fastproto.errors import InputError


def trial_order(table: Table, named: Mapping[str, list[str]]) -> tuple[np.ndarray, dict[str, Any]]:
    """[N] the table's rows in trial order, and the fields of `Trials` that divide them up.

    Rows go by subject, series and trial. Series go by their first trial, and then by label.
    """
    trial, blocks = next(iter(named["trial"]), None), named["block"]
    owner, subjects = _subjects(table, named["subject"])
    counts = np.bincount(owner)
    if counts.max() > limits.TRIALS:
        raise InputError(
            f"{table.name}: subject {subjects[counts.argmax()]} has {counts.max():,} "
            f"trials, and the limit is {limits.TRIALS:,}. Check subject=, or shorten with where=."
        )
    run = _split(table, owner, named["series"], "series")
    check_forgotten(table, run, named)
    time = table.numbers(trial, required="trial number") if trial else np.arange(len(table))
    if named["series"]:
        start = pd.Series(time).groupby(run).transform("min").to_numpy()
        run = _pairs(_pairs(owner, _ranks(start)), run)
    block = _split(table, np.zeros_like(run), blocks, "block")
    numbered = bool(blocks) and all(table.column(name).dtype.kind in "iuf" for name in blocks)
    rows, repeats = _sorted(run, time)
    if len(repeats) and numbered:
        table.notes.append(
            f"{trial} starts again, so trials are ordered by {listing(blocks)} first"
        )
        rows, repeats = _sorted(_pairs(run, block), time)
    if trial and len(repeats):
        table.refuse(
            np.isin(np.arange(len(table)), rows[repeats + 1]),
            trial,
            f"repeats the trial number of {table.place(rows[repeats[rows[repeats + 1].argmin()]])}",
            "If these are different people, name every column that tells them apart in subject=. "
            "If the count starts again, name those columns in series= (learning starts afresh) or "
            "block= (it goes on; they must be numbers). Otherwise drop the copy with where=.",
        )
    if not trial and len(table.files) > 1 and _pairs(owner, table.origin).max() >= len(subjects):
        table.notes.append("a subject's files were joined in the order given: there is no trial=")
    return rows, {
        "subjects": np.array(subjects),
        "offsets": np.concatenate([[0], np.cumsum(counts)]),
        "restart": np.diff(run[rows], prepend=-1) != 0,
        "block": 1 + pd.factorize(block[rows], sort=numbered)[0] if blocks else None,
    }


def _subjects(table: Table, columns: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """[N] each row's subject, and the labels. Without a column, each file is a subject."""
    if not columns:
        present, owner = np.unique(table.origin, return_inverse=True)
        distinct = len(set(table.stems)) == len(table.stems)
        return owner, [(table.stems if distinct else table.files)[index] for index in present]
    owner = np.zeros(len(table), np.int64)
    parts: list[tuple[np.ndarray, np.ndarray]] = []
    for name in columns:
        _require_subjects(table, len(table.distinct(name)[1]))
        codes, labels = table.names(name)
        table.require(codes < 0, name, "subject")
        if any(label.startswith("0") and label != "0" for label in labels):
            uses = Counter(map(label_key, labels))
            if alike := [label for label in labels if uses[label_key(label)] > 1]:
                table.notes.append(f"in {name}, kept apart as different subjects: {listing(alike)}")
        owner = _pairs(owner, codes) if parts else codes
        parts.append((codes, np.array(labels, dtype=object)))
    _require_subjects(table, int(owner.max()) + 1)
    example = np.empty(owner.max() + 1, np.intp)
    example[owner] = np.arange(len(table))
    joined = list(map("_".join, zip(*(text[codes[example]] for codes, text in parts), strict=True)))
    if len(set(joined)) < len(joined):
        raise InputError(
            f"{table.name}: joining {listing(columns)} with _ gives two subjects the "
            f"label {Counter(joined).most_common(1)[0][0]!r}. List the columns in another order."
        )
    return owner, joined


def _require_subjects(table: Table, count: int) -> None:
    if count > limits.SUBJECTS:
        raise InputError(f"{table.name}: {count:,} subjects; the limit is {limits.SUBJECTS:,}.")


def _split(table: Table, groups: np.ndarray, names: Sequence[str], what: str) -> np.ndarray:
    """[N] `groups`, divided further by each of these columns."""
    for name in names:
        codes = table.labels(name)[0]
        table.require(codes < 0, name, what)
        groups = _pairs(groups, codes)
    return groups


def _ranks(values: np.ndarray) -> np.ndarray:
    """[N] each value's place among the distinct values."""
    return np.asarray(pd.factorize(values, sort=True)[0])


def _pairs(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """[N] the rank of each pair of codes."""
    return _ranks(major * (minor.max() + 1) + minor)


def _sorted(run: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A stable order by run, then time, and the places in it after which a time repeats."""
    ranks = _ranks(time) if time.dtype.kind == "f" else time
    # NumPy sorts 16-bit numbers by counting, several times faster than wider ones.
    rows = np.lexsort([key.astype(np.min_scalar_type(key.max())) for key in (ranks, run)])
    return rows, np.flatnonzero((np.diff(run[rows]) == 0) & (np.diff(time[rows]) == 0))
