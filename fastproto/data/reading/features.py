"""Each trial's features as checked numbers, and the distinct stimuli among them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fastproto.data.reading.table import Table
from fastproto.errors import InputError


def read_features(
    table: Table, names: Sequence[str], known: dict[str, np.ndarray], *, standardize: bool
) -> np.ndarray:
    """[N, F] the features in the user's units: those already `known`, and the table's own."""
    raw = np.empty((len(table), len(names)), order="F")
    for values, name in zip(raw.T, names, strict=True):
        values[:] = known[name] if name in known else table.numbers(name, required="feature")
        size = np.abs(values).max()
        if size > 1e150 or 0 < size < 1e-150:
            way_out = "Correct it, or change the feature's units."
            table.refuse(np.abs(values) == size, name, "is too extreme for a feature", way_out)
        if np.ptp(values) <= 1e-13 * size:  # differences this small are rounding
            if standardize:
                raise InputError(
                    f"{table.place(0, name)} and below: the feature is constant ({values[0]:g}), "
                    "so it has no scale and tells no categories apart. Remove it from features=."
                )
            table.notes.append(f"feature {name} is constant")
    return raw


def distinct_rows(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows [S, F] in order of first appearance, and each row's index [N]."""
    if len(np.unique(raw[:, 0])) == len(raw):  # sorting shows this far sooner than hashing
        return raw, np.arange(len(raw))
    index = np.zeros(len(raw), np.int64)
    for values in raw.T:
        codes, distinct = pd.factorize(values)
        index = pd.factorize(index * len(distinct) + codes)[0]
    example = np.empty(index.max() + 1, np.intp)
    example[index] = np.arange(len(raw))
    return raw[example], index
