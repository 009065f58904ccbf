"""Catching a column that tells people or series apart, and that the user forgot to name."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from fastproto.data.cells import header_key
from fastproto.data.reading.table import Table
from fastproto.data.trials import ABSENT
from fastproto.errors import InputError

# Column names, as `header_key` spells them.
_NUMBER = "(id|idx|index|n|no|nr|num|number|code|count|thisn)?"
_SUBJECT = re.compile(f"(sub|subj|subject|participant|ppt|worker){_NUMBER}|(prolific)?pid")
_ABOUT_SUBJECT = re.compile(f"{_SUBJECT.pattern}|(subj(?!ectiv)|participant).*")
_TRIAL = re.compile(f"trials?{_NUMBER}")


def check_forgotten(table: Table, run: np.ndarray, named: Mapping[str, list[str]]) -> None:
    """Add a caution, or refuse if there is no doubt. `run` [N] is the series of each row."""
    used = {table.find(name) for names in named.values() for name in names}
    whole = set.intersection(*table.headers) - table.repeated - used
    keys = {name: header_key(name) for name in table.frame.columns if name in whole}
    counters = named["trial"] or [name for name in keys if _TRIAL.fullmatch(keys[name])]

    def repeats(counter: str, person: np.ndarray) -> bool:
        """Whether two people in one series share a number."""
        rows = pd.DataFrame({"run": run, "trial": table.distinct(counter)[0], "person": person})
        rows = rows[(rows != ABSENT).all(axis=1)].drop_duplicates()
        return bool(rows.duplicated(["run", "trial"]).any())

    explained = bool(named["trial"] or named["block"])
    for name in [] if named["subject"] else [x for x in keys if _ABOUT_SUBJECT.fullmatch(keys[x])]:
        person = table.names(name)[0]
        count = pd.Series(person).where(person != ABSENT).groupby(table.origin).nunique().max()
        if count > 1:
            problem = f"{name!r} has {count:,} values in one file, which is read as one person "
            problem += f"unless you add subject={name!r}."
            shared = [counter for counter in counters if repeats(counter, person)]
            if shared and _SUBJECT.fullmatch(keys[name]):
                raise InputError(
                    f"{table.name}: {problem} The numbers in {shared[0]!r} repeat between them. "
                    "To fit one set of parameters to them all, name it in series= instead."
                )
            table.caution(problem)
            explained = True
    counters = [name for name in counters if table.column(name).dtype.kind in "iuf"]
    if counters and not explained and all(repeats(x, np.arange(len(run))) for x in counters):
        table.caution(
            f"the numbers in {counters[0]!r} repeat within a subject, whose rows are read as one "
            "unbroken series. Name the column that tells them apart: in subject= for different "
            "people, in series= if learning starts afresh, or in block= if it goes on."
        )
