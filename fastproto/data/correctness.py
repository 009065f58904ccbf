"""Catching a 0/1 column of correctness that was named as the feedback or the response.

With categories coded 0 and 1, each of the three columns is the agreement of the other two, so the
values cannot say which is which. Their names have to.
"""

import re

import numpy as np

from fastproto import limits
from fastproto.data.cells import header_key, label_key
from fastproto.data.table import Table, recoded
from fastproto.data.trials import ABSENT
from fastproto.errors import InputError

# Names as `header_key` spells them. The second kind may also head the correct category.
_SURE = re.compile(r".*(accuracy|[iw]a?scorrect)|(resp|response|trial)?acc|(key)?resp\d*corr")
_POSSIBLE = re.compile(r"corr|correct|correctness|hit|right|success|score|reward")
_CATEGORY = re.compile(r"cat|class|label|target|stim|ans|resp|choice|key|true|truth")
_MEANING = {"feedback": "the true category", "response": "the category chosen"}
_TELLING_ROWS = 10  # fewer could agree by chance


def check_not_correctness(table: Table, option: str, name: str, partner: str) -> None:
    """Refuse the column `name`, or add a caution, if it seems to say whether a response was right.

    `partner` is the column of the other option: the response, or the feedback.
    """
    key = header_key(name)
    sure = _SURE.fullmatch(key)
    if not (sure or _POSSIBLE.fullmatch(key)) or table.n_distinct(name) > limits.CATEGORIES:
        return
    codes, labels = table.labels(name)
    if set(map(label_key, labels)) != {"0", "1"}:
        return
    meant = _counterpart(table, recoded(codes, labels, ["0", "1"]), name, partner)
    if not sure and (meant is None or _SURE.fullmatch(header_key(meant))):
        return
    problem = f"{option}= must hold {_MEANING[option]}, and {name!r} seems to say whether the "
    problem += "response was right"
    if meant is None:
        problem += f". Name or add a column of {_MEANING[option]}."
    else:
        problem += f": it is 1 just where {partner!r} equals {meant!r}. Try {option}={meant!r}."
    problem += f" If {name!r} does hold categories, confirm them with categories=[0, 1]."
    if sure or _CATEGORY.search(header_key(meant)):
        raise InputError(f"{table.name}: {problem}")
    table.caution(problem)


def _counterpart(table: Table, right: np.ndarray, name: str, partner: str) -> str | None:
    """The first column that equals `partner` just where `right` ([N] 0, 1 or `ABSENT`) is 1."""
    codes, labels = table.labels(partner)
    named = {table.find(name), table.find(partner)}
    for other in table.whole_columns():
        if other not in named and table.n_distinct(other) <= limits.CATEGORIES:
            its_codes, its_labels = table.labels(other)
            known = (right != ABSENT) & (codes != ABSENT) & (its_codes != ABSENT)
            same, flags = (recoded(its_codes, its_labels, labels) == codes)[known], right[known]
            if len(same) >= _TELLING_ROWS and np.ptp(flags) and np.array_equal(same, flags):
                return other
    return None
