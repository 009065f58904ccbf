"""Catching a column that tells people or series apart, and that the user forgot to name.

Both checks take `run`, [N] the series that each row is about to be read into.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fastproto.data.cells import header_key
from fastproto.data.reading.table import Table
from fastproto.data.trials import ABSENT
from fastproto.errors import InputError

# Column names, as `header_key` spells them.
_NUMBER = "(id|idx|index|n|no|nr|num|number|code|count|thisn)?"
_SUBJECT = re.compile(f"(sub|subj|subject|participant|ppt|worker){_NUMBER}|(prolific)?pid")
_ABOUT_SUBJECT = re.compile("(subj(?!ectiv)|participant).*")
_TRIAL = re.compile(f"trials?{_NUMBER}")


def check_one_person(table: Table, run: np.ndarray, trial: str | None, used: Sequence[str]) -> bool:
    """Without subject=, whether a column seems to tell a file's people apart. It gets a caution.

    It is an error if its name leaves no doubt, and its values share trial numbers.
    """
    found, unused = False, _unused(table, used)
    counters = [trial] if trial else _counters(unused)
    for name in unused:
        sure = _SUBJECT.fullmatch(key := header_key(name))
        if not (sure or _ABOUT_SUBJECT.fullmatch(key)):
            continue
        person = table.names(name)[0]
        rows = pd.DataFrame({"file": table.origin, "run": run, "person": person})[person != ABSENT]
        if (people := rows.groupby("file")["person"].nunique().max()) > 1:
            found = True
            problem = (
                f"{name!r} has {people:,} values in one file, which is read as one person unless "
                f"you add subject={name!r}."
            )
            for counter in counters if sure else ():
                numbered = rows.assign(trial=pd.Series(table.column(counter).array)).dropna()
                if numbered.drop_duplicates().duplicated(["run", "trial"]).any():
                    raise InputError(
                        f"{table.name}: {problem} The numbers in {counter!r} repeat between them. "
                        "To fit one set of parameters to them all, name it in series= instead."
                    )
            table.caution(problem)
    return found


def check_unbroken(table: Table, run: np.ndarray, used: Sequence[str]) -> None:
    """Without trial=, add a caution if every column of trial numbers repeats within a series."""
    counters = [x for x in _counters(_unused(table, used)) if table.column(x).dtype.kind in "iuf"]
    for name in counters:
        codes = table.distinct(name)[0]
        if pd.Index((run * (codes.max() + 1) + codes)[codes != ABSENT]).is_unique:
            return
    if counters:
        table.caution(
            f"the numbers in {counters[0]!r} repeat within a subject, whose rows are read as one "
            "unbroken series. Name the column that tells them apart: in subject= for different "
            "people, in series= if learning starts afresh, or in block= if it goes on."
        )


def _unused(table: Table, used: Sequence[str]) -> list[str]:
    named = {table.find(name) for name in used}
    return [name for name in table.whole_columns() if name not in named]


def _counters(columns: Sequence[str]) -> list[str]:
    return [name for name in columns if _TRIAL.fullmatch(header_key(name))]
