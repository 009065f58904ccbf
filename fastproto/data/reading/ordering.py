"""Whose trial each row is, and the order in which the trials happened."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.data.cells import label_key, listing
from fastproto.data.reading.forgotten import check_one_person, check_unbroken
from fastproto.data.reading.table import Table
from fastproto.errors import InputError


@dataclass(frozen=True)
class Order:
    """`rows` [N] lists the table's rows in trial order. The rest are as in `Trials`."""

    rows: np.ndarray
    subjects: np.ndarray
    offsets: np.ndarray
    restart: np.ndarray
    block: np.ndarray | None


def trial_order(
    table: Table,
    *,
    subject: Sequence[str],
    series: Sequence[str],
    block: str | None,
    trial: str | None,
    used: Sequence[str],
) -> Order:
    """Sort by subject, series and trial. Series go by their first trial, and then by label.

    `used` lists every column that the user has named, for any purpose.
    """
    owner, subjects = _subjects(table, subject)
    counts = np.bincount(owner)
    if counts.max() > limits.TRIALS:
        raise InputError(
            f"{table.name}: subject {subjects[counts.argmax()]} has {counts.max():,} "
            f"trials, and the limit is {limits.TRIALS:,}. Check subject=, or shorten with where=."
        )
    run = owner
    for name in series:
        run = _pairs(run, _complete(table, name, "series")[0])
    doubted = not subject and check_one_person(table, run, trial, used)
    if not (doubted or trial or block):
        check_unbroken(table, run, used)
    time = table.numbers(trial, required="trial number") if trial else np.arange(len(table))
    if series:
        start = pd.Series(time).groupby(run).transform("min").to_numpy()
        run = _pairs(_pairs(owner, _ranks(start)), run)
    rows = _sorted(run, time)
    if trial:
        rows = _without_repeats(table, rows, run, time, trial, block)
    elif len(table.files) > 1 and _pairs(owner, table.origin).max() >= len(subjects):
        table.notes.append("a subject's files were joined in the order given: there is no trial=")
    blocks = None
    if block:
        codes, _ = _complete(table, block, "block")
        numbered = table.column(block).dtype.kind in "iuf"
        blocks = 1 + (codes[rows] if numbered else pd.factorize(codes[rows])[0])
    return Order(
        rows=rows,
        subjects=np.array(subjects),
        offsets=np.concatenate([[0], np.cumsum(counts)]),
        restart=np.diff(run[rows], prepend=-1) != 0,
        block=blocks,
    )


def _subjects(table: Table, columns: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """[N] each row's subject, and the labels. Without a column, each file is a subject."""
    if not columns:
        present, owner = np.unique(table.origin, return_inverse=True)
        distinct = len(set(table.stems)) == len(table.stems)
        return owner, [(table.stems if distinct else table.files)[index] for index in present]
    owner = np.zeros(len(table), np.int64)
    parts: list[tuple[np.ndarray, np.ndarray]] = []
    for name in columns:
        _require_subjects(table, table.n_distinct(name))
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
        raise InputError(
            f"{table.name}: {count:,} subjects, and the limit is {limits.SUBJECTS:,}. "
            "Check subject=, or read them in parts with where=."
        )


def _complete(table: Table, name: str, what: str) -> tuple[np.ndarray, list[str]]:
    codes, labels = table.labels(name)
    table.require(codes < 0, name, what)
    return codes, labels


def _ranks(values: np.ndarray) -> np.ndarray:
    """[N] each value's place among the distinct values."""
    ranks: np.ndarray = pd.factorize(values, sort=True)[0]
    return ranks


def _pairs(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """[N] the rank of each pair of codes."""
    return _ranks(major * (minor.max() + 1) + minor)


def _sorted(run: np.ndarray, time: np.ndarray) -> np.ndarray:
    """A stable order by run, then time."""
    ranks = _ranks(time) if time.dtype.kind == "f" else time
    # NumPy sorts 16-bit numbers by counting, several times faster than wider ones.
    return np.lexsort([key.astype(np.min_scalar_type(key.max())) for key in (ranks, run)])


def _without_repeats(
    table: Table, rows: np.ndarray, run: np.ndarray, time: np.ndarray, trial: str, block: str | None
) -> np.ndarray:
    """The order, once no trial number repeats. Numbers may start again in each numbered block."""
    repeats = np.flatnonzero((np.diff(run[rows]) == 0) & (np.diff(time[rows]) == 0))
    if not len(repeats):
        return rows
    if block and table.column(block).dtype.kind in "iuf":
        run = _pairs(run, _complete(table, block, "block")[0])
        table.notes.append(f"{trial} starts again in each {block}, so trials are ordered by both")
        return _without_repeats(table, _sorted(run, time), run, time, trial, None)
    bad = np.zeros(len(table), bool)
    bad[rows[repeats + 1]] = True
    earlier = rows[repeats[rows[repeats + 1].argmin()]]
    table.refuse(
        bad,
        trial,
        f"repeats the trial number of {table.place(earlier)}",
        "If these are different people, name every column that tells them apart in subject=. If "
        "the count starts again, name that column in series= (learning starts afresh) or block= "
        "(it goes on; blocks must be numbers). Otherwise delete the copy or drop it with where=.",
    )
