"""Each trial's features as checked numbers, their scale, and the distinct stimuli among them."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from fastproto.data.cells import label_key, listing, matching_columns
from fastproto.data.layout import Layout
from fastproto.data.tables.table import Table
from fastproto.errors import InputError

_STRAY = 5  # times as far from the median as the next value in, at the least
_STRAY_SHARE = 0.2  # more far values than this are part of the design


def read_features(
    tables: Mapping[str, Table], trained: np.ndarray, scale: Layout | bool
) -> tuple[Layout, np.ndarray]:
    """The layout, and the [N, F] features in the user's units, each from its own table.

    `scale` is the layout to copy, or whether to standardize over the rows `trained`, which lists
    those with feedback in trial order, so that the order of a file cannot move a rounding.
    """
    raw = np.array([_values(table, name) for name, table in tables.items()])
    maps = []
    for values, (name, table) in zip(raw, tables.items(), strict=True):
        if (size := np.abs(values).max()) > 1e150 or 0 < size < 1e-150:
            table.refuse(np.abs(values) == size, name, "is too extreme", "Change the units.")
        known = values[trained]
        check_strays(table, name, values, known, "Correct it, or leave the row out with where=.")
        if _is_constant(known):
            table.notes.append(f"feature {name} is constant on the trials with feedback")
            known = np.sort(values)
        if scale is True and _is_constant(known):
            raise InputError(
                f"{table.place(0, name)} and below: the feature is constant ({values[0]:g}), "
                "so it has no scale and tells no categories apart. Remove it from features=."
            )
        if isinstance(scale, bool):
            own, slot = Layout.for_features((name,), known[:, None], standardize=scale), 0
        elif same := matching_columns(scale.features, name):
            own, slot = scale, scale.features.index(same[0])
        else:
            raise InputError(f"scale= has no feature {name!r}, only [{listing(scale.features)}].")
        maps.append((own.feature_slope[slot], own.feature_shift[slot]))
    slope, shift = zip(*maps, strict=True)
    return Layout(features=tuple(tables), feature_slope=slope, feature_shift=shift), raw.T


def distinct_rows(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows [S, F] in order of first appearance, and each row's index [N]."""
    if len(np.unique(raw[:, 0])) == len(raw):  # sorting shows this far sooner than hashing
        return raw, np.arange(len(raw))
    index = pd.DataFrame(raw).groupby(list(range(raw.shape[1])), sort=False).ngroup()
    return raw[~index.duplicated()], index.to_numpy()


def _values(table: Table, name: str) -> np.ndarray:
    """[N] the column's numbers. Two words become 0 and 1."""
    if table.column(name).dtype.kind == "O" and len(table.distinct(name)[1]) < 20:
        codes, words = table.labels(name)
        if len(words) == 2 and not any(re.match(r"\W*\d", label_key(word)) for word in words):
            table.require(codes < 0, name, "feature")
            table.notes.append(f"feature {name}: {words[0]} is 0 and {words[1]} is 1")
            return codes.astype(float)
    values = table.numbers(name, required="feature")
    if _is_packed(values):
        problem = "looks like several features written as one, a digit for each"
        way_out = "Give each its own column, with derive= or in a table passed as stimuli=."
        table.doubt(values > 9, name, problem, way_out)
    return values


def _is_packed(values: np.ndarray) -> bool:
    """Whether these are codes such as 011 and 212: a few small digits, crossed with each other."""
    if values.min() < 0 or np.any(values != np.floor(values)):
        return False
    codes = [f"{code:020.0f}" for code in np.unique(values)[:4096]]
    digits = [set(place) for place in zip(*codes, strict=False)]
    return max(map(max, digits)) <= "4" and len(codes) > 1 + sum(len(d) - 1 for d in digits)


def check_strays(
    table: Table, name: str, values: np.ndarray, known: np.ndarray, way_out: str
) -> None:
    """Refuse those `known` values that lie past a jump, a wider one if skewed or common."""
    centre = np.median(known := np.sort(known))
    away = np.sort(np.abs(known - centre), kind="stable")  # which only merges its two halves
    away = away[away > 1e-9 * abs(centre)]
    outer = np.arange(max(int(len(away) * (1 - _STRAY_SHARE)), 1), len(away))
    skew = away[outer - 1] / away[(outer - 1) // 2]
    allowed = np.maximum(_STRAY, skew) * (1 + 30 * (len(away) - outer) / len(known))
    if len(jumps := outer[away[outer] > allowed * away[outer - 1]]):
        bad = np.isin(values, known[np.abs(known - centre) >= away[jumps[-1]]])
        problem = "lies far from the other values, and would set the scale for everyone"
        table.doubt(bad, name, problem, way_out)


def _is_constant(values: np.ndarray) -> bool:
    return bool(np.ptp(values) <= 1e-13 * np.abs(values).max())  # so little is rounding
