"""What covariates and predictors share: how a column is named, and when two cells are one group."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.data import cells
from fastproto.errors import InputError

AS_GROUPS = ":group"  # after a column's name, makes its numbers into groups


def find_column(option: str, columns: Iterable[str], given: str) -> str:
    """The one column that a name, with or without `AS_GROUPS`, means."""
    name, known = given.removesuffix(AS_GROUPS), list(dict.fromkeys(columns))
    found = cells.matching_columns(known, name)
    if len(found) != 1:
        raise InputError(
            f"{option} must name columns of the trials; got {name!r}. "
            f"Choose from: {cells.listing(known, 40) or '(these trials have no other columns)'}."
        )
    return found[0]


def read_groups(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """[N] codes, −1 for an empty cell, and the groups in order. `Easy` and `easy` are one."""
    codes, distinct = pd.factorize(column)
    keys = [cells.label_key(value) for value in distinct]
    shown = dict(sorted(zip(keys, map(cells.label_spelling, distinct), strict=True), reverse=True))
    groups = sorted(shown.values(), key=cells.natural_order)
    place = {group: i for i, group in enumerate(groups)}
    return np.array([*(place[shown[key]] for key in keys), -1])[codes], groups


def require_groups(role: str, name: str, groups: Sequence[str], *, asked: bool) -> None:
    """Refuse too many groups and, unless `asked` for by `AS_GROUPS`, a mark such as ``?``."""
    if len(groups) > limits.GROUPS:
        raise InputError(
            f"The {role} {name!r} is limited to {limits.GROUPS} groups; got {len(groups):,}."
        )
    marks = [group for group in groups if not any(map(str.isalnum, group))]
    if not asked and 0 < len(marks) < len(groups):
        raise InputError(
            f"The {role} {name!r} has {cells.listing(map(repr, marks), 4)} among its groups. If "
            f"that means no value, list it in missing=; if it is a group, name the column as "
            f"'{name}{AS_GROUPS}'."
        )
