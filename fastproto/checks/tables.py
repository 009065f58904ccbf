"""Helpers for building the checks' tables."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from fastproto.data.trials import Trials


def rename_clashes(table: pd.DataFrame, wanted: Iterable[str]) -> pd.DataFrame:
    """Append ``_input`` to each column whose name is in `wanted`, until all names are distinct."""
    ours, renamed = set(wanted), {}
    taken = ours | set(table.columns)
    for name in (name for name in table.columns if name in ours):
        new = name
        while new in taken:
            new += "_input"
        renamed[name] = new
        taken.add(new)
    return table.rename(columns=renamed)


def parameter_rows(trials: Trials, shared: list[str], each: list[str]) -> pd.DataFrame:
    """The `subject` and `parameter` columns, in the order of a fit's summary."""
    subjects = np.repeat(trials.subjects, len(each))
    return pd.DataFrame(
        {
            "subject": np.append([None] * len(shared), subjects) if shared else subjects,
            "parameter": pd.array(shared + each * trials.n_subjects, dtype=str),
        }
    )
