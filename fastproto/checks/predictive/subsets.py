"""Splitting trials into subsets by between- or within-subject columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.models.effects.coding import read_groups, trial_column

type Columns = str | Sequence[str]

_EMPTY = "(empty)"


def read_subsets(trials: Trials, columns: Columns, option: str) -> tuple[np.ndarray, pd.DataFrame]:
    """Return [N] each row's subset, and a table of the combinations of values that occur."""
    names = [columns] if isinstance(columns, str) else columns
    if not (isinstance(names, list | tuple) and names and all(isinstance(x, str) for x in names)):
        raise InputError(f"{option} must be a column's name, or a list of them; got {columns!r}.")
    codes, labels = {}, {}
    for name in names:
        own, groups = read_groups(trial_column(option, name, trials))
        codes[name] = own % (len(groups) + 1)
        labels[name] = np.array([*groups, _EMPTY])
    grouped = pd.DataFrame(codes).groupby(list(codes))
    present = grouped.size().index.to_frame(index=False)
    return grouped.ngroup().to_numpy(), pd.DataFrame({x: labels[x][present[x]] for x in labels})


def take_rows(trials: Trials, rows: np.ndarray, owner: np.ndarray | None = None) -> Trials:
    """Select rows, dropping subjects who have none and marking where each series now starts.

    With ``owner[rows]``, each run of one value becomes a separate subject.
    """
    owner = trials.owner[rows] if owner is None else owner
    first = np.diff(owner, prepend=-1) != 0
    chosen = trials.owner[rows[first]]
    arrays = {name: x[rows] for name, x in trials.row_arrays.items()}
    arrays["restart"] = first | (np.diff(np.cumsum(trials.restart)[rows], prepend=0) != 0)
    return replace(
        trials,
        subjects=trials.subjects[chosen],
        offsets=np.append(np.flatnonzero(first), len(rows)),
        table=None if trials.table is None else trials.table.take(rows).reset_index(drop=True),
        truth=trials.truth and {name: x[chosen] for name, x in trials.truth.items()},
        **arrays,
    )
