"""A table of named stimuli, joined to the trials that name them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fastproto.data.cells import label_key, listing, name_key
from fastproto.data.tables.table import Table
from fastproto.errors import InputError


def with_stimulus_columns(trials: Table, stimuli: Table) -> Table:
    """The trials with the stimulus table's columns, joined on stimulus= or the one they share."""
    shared = [name for name in stimuli.frame.columns if trials.has(name)]
    if len(key := trials.named["stimulus"] or shared) != 1:
        raise InputError(
            f"{trials.name} and {stimuli.name} have {len(shared)} columns in common "
            f"({listing(shared)}). Give the stimulus names one header, and pass it as stimulus=."
        )
    added = stimuli.frame.drop(columns=shared).reindex(_stimulus_rows(trials, stimuli, *key))
    return replace(
        trials.extended(added),
        named={**trials.named, "stimulus": key},
        repeated=trials.repeated | stimuli.repeated.intersection(added),
        doubtful=trials.doubtful | stimuli.doubtful.intersection(added),
    )


def stimuli_shown(trials: Table, stimuli: Table) -> Table:
    """The stimulus table with a row for each trial, so that errors name its own cells."""
    rows = _stimulus_rows(trials, stimuli, name := trials.named["stimulus"][0])
    way_out = "Add it there, or leave the row out with where=."
    trials.refuse(rows < 0, name, f"names no stimulus of {stimuli.name}", way_out)
    return replace(stimuli.take(rows), notes=trials.notes)


def _stimulus_rows(trials: Table, stimuli: Table, name: str) -> np.ndarray:
    """[N] the row of `stimuli` that each trial names, or -1."""
    listed, known = stimuli.labels(stimuli.find(name, "stimulus="), exact=True)
    stimuli.require(listed < 0, name, "stimulus name")
    again = pd.Index(listed).duplicated()
    stimuli.refuse(again, name, "is listed twice", "Keep one row for each stimulus.")
    # A spreadsheet turns the name 0011 into 11, which still matches unless that is ambiguous.
    key = label_key if len(set(map(label_key, known))) == len(known) else name_key
    row_of = {key(known[code]): row for row, code in enumerate(listed)}
    codes, shown = trials.labels(trials.find(name, "stimulus="), exact=True)
    return np.array([row_of.get(key(label), -1) for label in shown] + [-1])[codes]
