"""Each trial's features, from its own row or from a table of named stimuli."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fastproto.data.cells import label_key, listing, name_key
from fastproto.data.table import Table
from fastproto.errors import InputError


def shared_column(trials: Table, stimuli: Table) -> str:
    """The stimulus-name column, when the user names none: the only one in both tables."""
    shared = [name for name in stimuli.frame.columns if trials.has(name)]
    if len(shared) != 1:
        raise InputError(
            f"{trials.files[0]} and {stimuli.files[0]} have {len(shared)} columns in common "
            f"({listing(shared)}). Give the stimulus names one header in both, and pass it as "
            "stimulus=."
        )
    return shared[0]


def stimulus_rows(trials: Table, stimuli: Table, name: str) -> np.ndarray:
    """[N] the row of `stimuli` that each trial names, or -1."""
    listed, known = stimuli.names(name)
    stimuli.require(listed < 0, name, "stimulus name")
    if (again := pd.Series(listed).duplicated().to_numpy()).any():
        stimuli.refuse(again, name, "is listed twice", "Keep one row for each stimulus.")
    # A spreadsheet turns the name 0011 into 11, which still matches unless that is ambiguous.
    key = label_key if len(set(map(label_key, known))) == len(known) else name_key
    row_of = {key(known[code]): row for row, code in enumerate(listed)}
    codes, shown = trials.names(name)
    return np.array([row_of.get(key(label), -1) for label in shown] + [-1])[codes]


def with_stimulus_columns(trials: Table, stimuli: Table, name: str) -> Table:
    """The trials with the columns that only the stimulus table has."""
    added = [column for column in stimuli.frame.columns if not trials.has(column)]
    joined = stimuli.frame[added].reindex(stimulus_rows(trials, stimuli, name))
    return replace(
        trials,
        frame=pd.concat([trials.frame, joined.reset_index(drop=True)], axis=1),
        headers=[header.union(added) for header in trials.headers],
        repeated=trials.repeated | stimuli.repeated.intersection(added),
        doubtful=trials.doubtful | stimuli.doubtful.intersection(added),
    )


def looked_up(
    trials: Table, stimuli: Table, name: str, features: Sequence[str]
) -> dict[str, np.ndarray]:
    """The [N] values of each feature that the stimulus table has."""
    rows = stimulus_rows(trials, stimuli, name)
    if (unknown := rows < 0).any():
        way_out = "Add it there, or leave the row out with where=."
        trials.refuse(unknown, name, f"names no stimulus of {stimuli.files[0]}", way_out)
    used, rows = np.unique(rows, return_inverse=True)
    shown = stimuli.take(used)
    return {f: shown.numbers(f, required="feature")[rows] for f in features if stimuli.has(f)}


def read_features(
    table: Table, names: Sequence[str], known: dict[str, np.ndarray], *, standardize: bool
) -> np.ndarray:
    """[N, F] the features in the user's units: those already `known`, and the table's own."""
    raw = np.empty((len(table), len(names)), order="F")
    for values, name in zip(raw.T, names, strict=True):
        values[:] = known[name] if name in known else table.numbers(name, required="feature")
        size = np.abs(values).max()
        if size > 1e150 or 0 < size < 1e-150:
            way_out = "Correct it, or change the feature's units."
            table.refuse(np.abs(values) == size, name, "is too extreme for a feature", way_out)
        if np.ptp(values) <= 1e-13 * size:  # differences this small are rounding
            if standardize:
                raise InputError(
                    f"{table.place(0, name)} and below: the feature is constant ({values[0]:g}), "
                    "so it has no scale and tells no categories apart. Remove it from features=."
                )
            table.notes.append(f"feature {name} is constant")
    return raw


def distinct_rows(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows [S, F] in order of first appearance, and each row's index [N]."""
    index = np.zeros(len(raw), np.int64)
    for values in raw.T:
        codes, distinct = pd.factorize(values)
        if len(distinct) == len(raw):
            return raw, codes
        index = pd.factorize(index * len(distinct) + codes)[0]
    example = np.empty(index.max() + 1, np.intp)
    example[index] = np.arange(len(raw))
    return raw[example], index
