"""A table of named stimuli, joined to the trials that name them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fastproto.data.cells import label_key, listing, name_key
from fastproto.data.reading.table import Table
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


def _stimulus_rows(trials: Table, stimuli: Table, name: str) -> np.ndarray:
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
    joined = stimuli.frame[added].reindex(_stimulus_rows(trials, stimuli, name))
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
    rows = _stimulus_rows(trials, stimuli, name)
    if (unknown := rows < 0).any():
        way_out = "Add it there, or leave the row out with where=."
        trials.refuse(unknown, name, f"names no stimulus of {stimuli.files[0]}", way_out)
    used, rows = np.unique(rows, return_inverse=True)
    shown = stimuli.take(used)
    return {f: shown.numbers(f, required="feature")[rows] for f in features if stimuli.has(f)}
