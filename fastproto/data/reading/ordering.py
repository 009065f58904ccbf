"""The subject and series of each row, and the order of the trials."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.data.cells import header_key, label_key, listing
from fastproto.data.tables.expressions import matching_rows
from fastproto.data.tables.table import CAUTION, Table, count_codes
from fastproto.data.trials import ABSENT
from fastproto.errors import InputError, require_count

_MIN_MEAN_RUN = 2.5  # with fewer consecutive trials on average, series are mixed by design

# Patterns for column names, after `header_key` has normalised them.
_NUMBER = "(id|idx|index|n|no|nr|num|number|code|count|thisn)?"
_SUBJECT = re.compile(f"(sub|subj|subject|participant|ppt|worker){_NUMBER}|(prolific)?pid")
_ABOUT_SUBJECT = re.compile(f"{_SUBJECT.pattern}|(subj(?!ectiv)|participant).*")
_TRIAL = re.compile(f"trials?{_NUMBER}")


def trial_order(table: Table, restart_where: str | None) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the [N] row indices in trial order, and the fields of `Trials` that group them.

    Rows are sorted by subject, series and trial. Series are sorted by their first trial, and then
    by label.
    """
    trial, blocks = next(iter(table.named["trial"]), None), table.named["block"]
    owner, subjects = _subjects(table, table.named["subject"])
    counts = np.bincount(owner)
    if counts.max() > limits.TRIALS:
        raise InputError(
            f"{table.name}: subject {subjects[counts.argmax()]} has {counts.max():,} "
            f"trials, and the limit is {limits.TRIALS:,}. Check subject=, or shorten with where=."
        )
    run = _split(table, owner, table.named["series"], "series")
    _check_unnamed_columns(table, run)
    time = table.numbers(trial, required="trial number") if trial else np.arange(len(table))
    if table.named["series"]:
        start = pd.Series(time).groupby(run).transform("min").to_numpy()
        run = _pairs(_pairs(owner, _ranks(start)), run)
    block = _split(table, np.zeros_like(run), blocks, "block")
    numbered = bool(blocks) and all(table.column(name).dtype.kind in "iuf" for name in blocks)
    rows, repeats = _sorted(run, time)
    if len(repeats) and blocks:
        stage = _pairs(run, block) if numbered else _in_order_of_appearance(table, run, block, time)
        rows, repeats = _sorted(_pairs(run, stage), time)
        order = "" if numbered else ", in order of appearance"
        table.notes.append(
            f"{trial} restarts, so rows were sorted by {listing(blocks)} first{order}"
        )
    if trial and len(repeats):
        table.refuse(
            np.isin(np.arange(len(table)), rows[repeats + 1]),
            trial,
            f"repeats the trial number of {table.place(rows[repeats[rows[repeats + 1].argmin()]])}",
            "If these are different people, name every column that tells them apart in subject=. "
            "If the count starts again, name those columns in series= (learning starts afresh) or "
            "block= (it goes on). If no column shows it and the rows are in order, leave out "
            "trial=. If the row is a copy, drop it with where=.",
        )
    if table.named["series"]:
        _check_interleaving(table, owner, run, time)
    restart = np.diff(run[rows], prepend=-1) != 0
    if table.named["restart_on_change"]:
        stretch = _split(table, run, table.named["restart_on_change"], "series")
        restart |= np.diff(stretch[rows], prepend=-1) != 0
    if restart_where is not None:
        restart |= matching_rows(table, restart_where, "restart_where")[rows]
    if not trial and len(table.files) > 1 and _pairs(owner, table.origin).max() >= len(subjects):
        table.notes.append("a subject's files were joined in the order given: there is no trial=")
    return rows, {
        "subjects": np.array(subjects),
        "offsets": np.concatenate([[0], np.cumsum(counts)]),
        "restart": restart,
        "block": 1 + pd.factorize(block[rows], sort=numbered)[0] if blocks else None,
    }


def _in_order_of_appearance(
    table: Table, run: np.ndarray, block: np.ndarray, time: np.ndarray
) -> np.ndarray:
    """[N] the rank of each row's named block, by where it begins among its series' rows."""
    stage = pd.factorize(_pairs(run, block))[0]
    steps = pd.DataFrame({"stage": stage, "file": table.origin, "time": time}).groupby(run).diff()
    unclear = (steps["stage"] < 0) | ((steps["stage"] == 0) & (steps["time"] < 0))
    name = table.named["block"][0]
    if not all(re.search(r"\d", label) for label in table.labels(name)[1]):
        unclear |= (steps["stage"] > 0) & (steps["file"] != 0)  # files are listed alphabetically
    table.refuse(
        unclear.to_numpy(),
        name,
        "is out of order or begins another file, so the rows do not show the blocks' order",
        f"Number them, as in derive={{'part': \"1 if {name} == 'training' else 2\"}} with "
        "block='part'.",
    )
    return np.asarray(stage)


def _check_interleaving(table: Table, owner: np.ndarray, run: np.ndarray, time: np.ndarray) -> None:
    """Refuse series that return after long stretches, as those of a flag or a reused label do.

    Problems that are mixed trial by trial pass, and so do series that each count their own trials.
    """
    rows, repeats = _sorted(owner, time)
    starts = rows[np.diff(run[rows], prepend=-1) != 0]
    if len(repeats) or len(starts) * _MIN_MEAN_RUN > len(table):
        return
    returns = np.zeros(len(table), bool)
    returns[starts] = pd.Index(run[starts]).duplicated()
    name = table.named["series"][0]
    advice = f"If learning starts afresh at each change, give restart_on_change={name!r}"
    codes, labels = table.labels(name)
    begun = count_codes(codes[starts], len(labels))
    if len(labels) == 2 and (is_flag := begun == count_codes(codes, 2)).any():
        flag = f"{name} == {labels[is_flag.argmax()]!r}"
        advice = f"If it flags the first trial of each series, give restart_where={flag!r}"
    advice += " in place of series=."
    table.refuse_untrusted(
        returns, name, "returns to an earlier series, so the series interleave", advice
    )


def _subjects(table: Table, columns: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """[N] each row's subject, and the labels. Without a column, each file is a subject."""
    if not columns:
        present, owner = np.unique(table.origin, return_inverse=True)
        distinct = len(set(table.stems)) == len(table.stems)
        return owner, [(table.stems if distinct else table.files)[index] for index in present]
    owner, most = np.zeros(len(table), np.int64), limits.SUBJECTS
    parts: list[tuple[np.ndarray, np.ndarray]] = []
    for name in columns:
        require_count("The number of subjects", len(table.distinct(name)[1]), least=0, most=most)
        codes, labels = table.labels(name, exact=True)
        table.require(codes < 0, name, "subject")
        if any(label.startswith("0") and label != "0" for label in labels):
            uses = Counter(map(label_key, labels))
            if alike := [label for label in labels if uses[label_key(label)] > 1]:
                table.notes.append(f"in {name}, kept apart as different subjects: {listing(alike)}")
        owner = _pairs(owner, codes) if parts else codes
        parts.append((codes, np.array(labels, dtype=object)))
    require_count("The number of subjects", int(owner.max()) + 1, most=most)
    example = np.empty(owner.max() + 1, np.intp)  # one row index for each subject
    example[owner] = np.arange(len(table))
    joined = list(map("_".join, zip(*(text[codes[example]] for codes, text in parts), strict=True)))
    if len(set(joined)) < len(joined):
        raise InputError(
            f"{table.name}: joining {listing(columns)} with _ gives two subjects the "
            f"label {Counter(joined).most_common(1)[0][0]!r}. List the columns in another order."
        )
    return owner, joined


def _check_unnamed_columns(table: Table, run: np.ndarray) -> None:
    """Detect an unnamed column that identifies people or series. `run` [N] is each row's series."""
    named = table.named
    used = {table.find(name) for names in named.values() for name in names}
    common = set.intersection(*table.headers) - table.repeated - used
    keys = {name: header_key(name) for name in table.frame.columns if name in common}
    counters = named["trial"] or [name for name in keys if _TRIAL.fullmatch(keys[name])]

    def repeats(counter: str, person: np.ndarray) -> bool:
        """Whether two people in one series share a trial number."""
        rows = pd.DataFrame({"run": run, "trial": table.distinct(counter)[0], "person": person})
        rows = rows[(rows != ABSENT).all(axis=1)].drop_duplicates()
        return bool(rows.duplicated(["run", "trial"]).any())

    explained = bool(named["trial"] or named["block"])
    for name in [] if named["subject"] else [x for x in keys if _ABOUT_SUBJECT.fullmatch(keys[x])]:
        person = table.labels(name, exact=True)[0]
        count = pd.Series(person).where(person != ABSENT).groupby(table.origin).nunique().max()
        files = pd.Series(table.origin).groupby(person).transform("first").to_numpy()
        if count == 1 and _SUBJECT.fullmatch(keys[name]):
            again = (files != table.origin) & (person != ABSENT)
            problem = "is in an earlier file too, yet each file would be read as another person"
            table.refuse_untrusted(again, name, problem, f"Add subject={name!r}.")
        if count > 1:
            problem = f"{name!r} has {count:,} values in one file, which is read as one person "
            problem += f"unless you add subject={name!r}."
            shared = [counter for counter in counters if repeats(counter, person)]
            if shared and _SUBJECT.fullmatch(keys[name]):
                raise InputError(
                    f"{table.name}: {problem} The numbers in {shared[0]!r} repeat between them. "
                    "To fit one set of parameters to them all, name it in series= instead."
                )
            table.notes.append(CAUTION + problem)
            explained = True
    counters = [name for name in counters if table.column(name).dtype.kind in "iuf"]
    if counters and not explained and all(repeats(x, np.arange(len(run))) for x in counters):
        table.notes.append(
            f"{CAUTION}the numbers in {counters[0]!r} repeat within a subject, whose rows are read "
            "as one unbroken series. Name the column that tells them apart: in subject= for "
            "different people, in series= if learning starts afresh, or in block= if it goes on."
        )


def _split(table: Table, groups: np.ndarray, names: Sequence[str], what: str) -> np.ndarray:
    """[N] `groups`, divided further by each of these columns."""
    for name in names:
        codes = table.labels(name)[0]
        table.require(codes < 0, name, what)
        groups = _pairs(groups, codes)
    return groups


def _ranks(values: np.ndarray) -> np.ndarray:
    """[N] the dense rank of each value."""
    return np.asarray(pd.factorize(values, sort=True)[0])


def _pairs(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """[N] the rank of each pair of codes."""
    return _ranks(major * (minor.max() + 1) + minor)


def _sorted(run: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort stably by run and time. Also return the positions whose next row has the same time."""
    step = np.diff(run)
    if np.all((step > 0) | ((step == 0) & (np.diff(time) > 0))):  # usually already sorted
        return np.arange(len(run)), np.arange(0)
    # NumPy sorts 16-bit numbers by radix sort, several times faster than wider ones.
    rows = np.lexsort([key.astype(np.min_scalar_type(key.max())) for key in (_ranks(time), run)])
    return rows, np.flatnonzero((np.diff(run[rows]) == 0) & (np.diff(time[rows]) == 0))
