"""Putting the user's columns beside a check's own."""

from collections.abc import Iterable

import pandas as pd


def set_aside(table: pd.DataFrame, wanted: Iterable[str]) -> pd.DataFrame:
    """The table with ``_input`` added to each name that is `wanted`, until no two are alike."""
    ours, renamed = set(wanted), {}
    taken = ours | set(table.columns)
    for name in (name for name in table.columns if name in ours):
        new = name
        while new in taken:
            new += "_input"
        renamed[name] = new
        taken.add(new)
    return table.rename(columns=renamed)
