"""Each trial's features as checked numbers, their scale, and the distinct stimuli among them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.data.cells import label_key, listing, matching_columns
from fastproto.data.layout import FEATURE_MEAN, INDICATOR_SLOPE, Layout, indicator_names
from fastproto.data.tables.table import Table, is_rare, recoded
from fastproto.errors import InputError, require_count

_MOST_SPELLINGS = 40  # with more, words are likelier names of stimuli than values of a feature
_STRAY = 5  # times as far from the median as the next value in, at the least
_STRAY_SHARE = 0.2  # more far values than this are part of the design


def read_features(
    tables: Mapping[str, Table], trained: np.ndarray, scale: Layout | bool
) -> tuple[Layout, np.ndarray]:
    """The layout, and the [N, F] features in the user's units, each from its own table.

    `scale` is the layout to copy, or whether to standardize over the rows `trained`, which lists
    those with feedback in trial order, so that the order of a file cannot move a rounding.
    """
    raw, names, maps, nominal = [], list[str](), [], []
    for name, table in tables.items():
        if levels := _levels(table, name, scale):
            columns, own = list(indicators(table, name, levels).T), indicator_names(name, levels)
            nominal.append((name, levels))
            table.notes.append(f"feature {name} is nominal, with the values {listing(levels)}")
        else:
            columns, own = [_values(table, name)], (name,)
            known = _checked(table, name, columns[0], columns[0][trained], scale is True)
        if not isinstance(scale, bool):
            maps += [_copied_map(scale, label) for label in own]
        elif levels:
            shares = [float(values[trained].mean()) for values in columns]
            maps += [(INDICATOR_SLOPE, FEATURE_MEAN - INDICATOR_SLOPE * x) for x in shares]
        else:
            one = Layout.for_features(own, known[:, None], standardize=scale)
            maps.append(_copied_map(one, name))
        raw += columns
        names += own
    require_count("The number of features and nominal values", len(names), most=limits.FEATURES)
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{twice[0]!r} is also the name of a nominal feature's value. Rename it.")
    slope, shift = zip(*maps, strict=True)
    layout = Layout(
        features=tuple(names), feature_slope=slope, feature_shift=shift, nominal=tuple(nominal)
    )
    return layout, np.array(raw).T


def indicators(table: Table, name: str, levels: Sequence[str]) -> np.ndarray:
    """[N, L] 1 for each row's value of a nominal feature, and 0 for the others."""
    codes, labels = table.labels(name)
    table.require(codes < 0, name, "feature")
    place = recoded(codes, labels, levels)
    way_out = "A model has no place for a value that it was not fitted with."
    table.refuse(place < 0, name, f"is not among the values {listing(levels)}", way_out)
    return np.eye(len(levels))[place]


def _levels(table: Table, name: str, scale: Layout | bool) -> tuple[str, ...]:
    """A nominal feature's values: three or more words, or any codes of a column in nominal=."""
    known = {} if isinstance(scale, bool) else dict(scale.nominal)
    if same := matching_columns(known, name):
        return known[same[0]]
    column, declared = table.column(name), bool(matching_columns(table.named["nominal"], name))
    if not declared and (column.dtype.kind != "O" or getattr(column.dtype, "ordered", False)):
        return ()
    if len(table.distinct(name)[1]) > _MOST_SPELLINGS and not declared:
        return ()
    codes, labels = table.labels(name, most=limits.FEATURES)
    if len(labels) < 3 or not (declared or _are_words(labels)):
        return ()
    problem = f"is far rarer than the feature's other values ({listing(labels)})"
    table.doubt(is_rare(codes, len(labels)), name, problem, "Correct it if it is a typing slip.")
    return tuple(labels)


def _are_words(labels: Sequence[str]) -> bool:
    return not any(re.match(r"\W*\d", label_key(label)) for label in labels)


def _copied_map(layout: Layout, name: str) -> tuple[float, float]:
    if not (same := matching_columns(layout.features, name)):
        raise InputError(f"scale= has no feature {name!r}, only [{listing(layout.features)}].")
    slot = layout.features.index(same[0])
    return layout.feature_slope[slot], layout.feature_shift[slot]


def _checked(
    table: Table, name: str, values: np.ndarray, known: np.ndarray, must_vary: bool
) -> np.ndarray:
    """The values that set a feature's scale: those `known` from training, unless all are equal."""
    if (size := np.abs(values).max()) > 1e150 or 0 < size < 1e-150:
        table.refuse(np.abs(values) == size, name, "is too extreme", "Change the units.")
    check_strays(table, name, values, known, "Correct it, or leave the row out with where=.")
    if _is_constant(known):
        table.notes.append(f"feature {name} is constant on the trials with feedback")
        known = np.sort(values)
    if must_vary and _is_constant(known):
        raise InputError(
            f"{table.place(0, name)} and below: the feature is constant ({values[0]:g}), "
            "so it has no scale and tells no categories apart. Remove it from features=."
        )
    return known


def distinct_rows(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows [S, F] in order of first appearance, and each row's index [N]."""
    if len(np.unique(raw[:, 0])) == len(raw):  # sorting shows this far sooner than hashing
        return raw, np.arange(len(raw))
    index = pd.DataFrame(raw).groupby(list(range(raw.shape[1])), sort=False).ngroup()
    return raw[~index.duplicated()], index.to_numpy()


def _values(table: Table, name: str) -> np.ndarray:
    """[N] the column's numbers. Two words become 0 and 1, and ordered words 0, 1, 2 and so on."""
    if table.column(name).dtype.kind == "O" and len(table.distinct(name)[1]) < 20:
        codes, words = table.labels(name)
        if is_ordered := len(words) > 2 and getattr(table.column(name).dtype, "ordered", False):
            ordered = table.column(name).cat
            codes, words = ordered.codes.to_numpy(), list(map(str, ordered.categories))
        declared = matching_columns(table.named["nominal"], name)
        if (len(words) == 2 or is_ordered) and (declared or _are_words(words)):
            table.require(codes < 0, name, "feature")
            coding = " and ".join(f"{word} is {code}" for code, word in enumerate(words))
            table.notes.append(f"feature {name}: {coding}")
            return codes.astype(float)
    way_out = "Write plain numbers without units or, for labels without an order, use nominal=."
    values = table.numbers(name, required="feature", way_out=way_out)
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
