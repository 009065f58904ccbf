"""Catching a 0/1 column of correctness that was named as the feedback or the response.

With categories coded 0 and 1, each of the three columns is the agreement of the other two, so no
row can say which is which. The names are one sign. The other is that people beat chance: the
category agrees with the response more often than it is 1, and correctness the other way round.
"""

import re

import numpy as np

from fastproto import limits
from fastproto.data.cells import header_key, label_key
from fastproto.data.reading.table import Table, recoded
from fastproto.data.trials import ABSENT
from fastproto.errors import InputError

# Names as `header_key` spells them. The second kind may also head the correct category.
_SURE = re.compile(r".*(accuracy|acc|[iw]a?scorrect)|(key)?resp\d*corr")
_POSSIBLE = re.compile(r"corr|correct|correctness|hit|right|success|score|reward")
_USUAL = re.compile(r"feedback|fb|outcome")  # as likely to be the one as the other
_CATEGORY = re.compile(r"cat|class|label|target|stim|ans|resp|choice|key|true|truth")
_MEANING = {"feedback": "the true category", "response": "the category chosen"}
_TELLING_ROWS = 10  # fewer could agree by chance
_TELLING_ERRORS = 4  # standard errors of `_lead`


def check_not_correctness(table: Table, option: str, name: str, partner: str) -> None:
    """Refuse the column `name`, or add a caution, if it seems to say whether a response was right.

    `partner` is the column of the other option: the response, or the feedback.
    """
    key = header_key(name)
    sure, usual = _SURE.fullmatch(key), _USUAL.fullmatch(key)
    suspect = sure or usual or _POSSIBLE.fullmatch(key)
    if not suspect or table.n_distinct(name) > limits.CATEGORIES:
        return
    codes, labels = table.labels(name)
    if set(map(label_key, labels)) != {"0", "1"}:
        return
    right = recoded(codes, labels, ["0", "1"])
    lead = _lead(right, recoded(*table.labels(partner), ["0", "1"]))
    if not sure and lead < -_TELLING_ERRORS:
        return
    meant = _counterpart(table, right, name, partner)
    other, lopsided = header_key(meant or ""), lead > _TELLING_ERRORS
    certain = sure or (meant is not None and (lopsided or _CATEGORY.search(other)))
    doubtful = lopsided or (meant is not None and not usual)
    if not sure and (_SURE.fullmatch(other) or not (certain or doubtful)):
        return
    problem = f"{option}= must hold {_MEANING[option]}, and {name!r} seems to say whether the "
    problem += "response was right"
    if meant is None:
        problem += f". Name or add a column of {_MEANING[option]}."
    else:
        problem += f": it is 1 just where {partner!r} equals {meant!r}. If {meant!r} holds "
        problem += f"categories, use {option}={meant!r}."
    problem += f" If {name!r} does hold categories, confirm them with categories=[0, 1]."
    if certain:
        raise InputError(f"{table.name}: {problem}")
    table.caution(problem)


def _lead(flags: np.ndarray, partner: np.ndarray) -> float:
    """How much more often `flags` is 1 than it equals `partner`, in standard errors.

    Both are [N] 0, 1 or `ABSENT`. The two events differ only where the partner is 0.
    """
    telling = flags[(partner == 0) & (flags != ABSENT)]
    return float((2 * telling.sum() - len(telling)) / np.sqrt(max(len(telling), 1)))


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
