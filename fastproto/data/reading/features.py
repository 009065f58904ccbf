"""Reading, validating and scaling the features, and finding the distinct stimuli."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.data.cells import label_key, listing, matching_columns
from fastproto.data.layout import FEATURE_MEAN, INDICATOR_SLOPE, Layout, indicator_names
from fastproto.data.tables.table import Table, is_rare
from fastproto.errors import InputError, require_count

_MAX_WORDS = 40  # with more, a column probably names the stimuli, and is not a feature
_OUTLIER_RATIO = 5  # an outlier is this many times as far from the median as the next value
_MAX_OUTLIER_SHARE = 0.2  # a larger share of extreme values is part of the design


def read_features(
    tables: Mapping[str, Table], trained: np.ndarray, scale: Layout | bool
) -> tuple[Layout, np.ndarray]:
    """Return the layout, and the [N, F] features in the user's units.

    `tables` gives the table from which to read each feature.

    `scale` is the layout to copy, or whether to standardize over the rows `trained`, which lists
    those with feedback in trial order, so that rounding does not depend on the order of a file.
    """
    raw, names, maps, nominal = [], list[str](), [], []
    for name, table in tables.items():
        if levels := _nominal_levels(table, name, scale):
            columns = list(indicators(table, name, levels).T)
            own = indicator_names(name, levels)
            nominal.append((name, levels))
            table.notes.append(f"feature {name} is nominal, with the values {listing(levels)}")
        else:
            columns, own = [_values(table, name)], (name,)
            known = _scaling_values(table, name, columns[0], columns[0][trained], scale is True)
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
    advice = "A model cannot use a value that it was not fitted with."
    codes = table.encode(name, levels, "values", advice)
    table.require(codes < 0, name, "feature")
    return np.eye(len(levels))[codes]


def _labels(table: Table, name: str) -> list[str]:
    """The labels of a feature that is given as words or named in nominal=, and otherwise none."""
    is_declared = bool(matching_columns(table.named["nominal"], name))
    is_text = table.column(name).dtype.kind == "O"
    if not (is_declared or (is_text and len(table.distinct(name)[1]) <= _MAX_WORDS)):
        return []
    labels = table.labels(name, most=limits.FEATURES)[1]
    are_words = not any(re.match(r"\W*\d", label_key(label)) for label in labels)
    return labels if is_declared or are_words else []


def _nominal_levels(table: Table, name: str, scale: Layout | bool) -> tuple[str, ...]:
    """A nominal feature's values: those in `scale`, or else three or more unordered labels."""
    known = {} if isinstance(scale, bool) else dict(scale.nominal)
    if same := matching_columns(known, name):
        return known[same[0]]
    is_ordinal = table.ordered_levels(name) and not matching_columns(table.named["nominal"], name)
    if is_ordinal or len(labels := _labels(table, name)) < 3:
        return ()
    problem = f"is far rarer than the feature's other values ({listing(labels)})"
    rare = is_rare(table.labels(name)[0], len(labels))
    table.refuse_untrusted(rare, name, problem, "Correct it if it is a typing error.")
    return tuple(labels)


def _copied_map(layout: Layout, name: str) -> tuple[float, float]:
    if not (same := matching_columns(layout.features, name)):
        raise InputError(f"scale= has no feature {name!r}, only [{listing(layout.features)}].")
    slot = layout.features.index(same[0])
    return layout.feature_slope[slot], layout.feature_shift[slot]


def _scaling_values(
    table: Table, name: str, values: np.ndarray, known: np.ndarray, must_vary: bool
) -> np.ndarray:
    """The values that set a feature's scale: those `known` from training, unless all are equal."""
    if (size := np.abs(values).max()) > 1e150 or 0 < size < 1e-150:
        table.refuse(np.abs(values) == size, name, "is too extreme", "Change the units.")
    check_outliers(table, name, values, known, "Correct it, or leave the row out with where=.")
    if _is_constant(known):
        table.notes.append(f"feature {name} is constant on the trials with feedback")
        known = np.sort(values)
    if must_vary and _is_constant(known):
        problem = f"the feature is constant ({values[0]:g}), so it cannot separate the categories"
        raise table.column_error(name, f"{problem}. Remove it from features=.")
    return known


def distinct_rows(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows [S, F] in order of first appearance, and each row's index [N]."""
    if len(np.unique(raw[:, 0])) == len(raw):  # sorting is far faster than hashing here
        return raw, np.arange(len(raw))
    index = pd.DataFrame(raw).groupby(list(range(raw.shape[1])), sort=False).ngroup()
    return raw[~index.duplicated()], index.to_numpy()


def _values(table: Table, name: str) -> np.ndarray:
    """[N] the column's numbers. Two words become 0 and 1, and ordered words 0, 1, 2 and so on."""
    if table.column(name).dtype.kind == "O" and len(words := _labels(table, name)) > 1:
        words = table.ordered_levels(name) if len(words) > 2 else words
        coding = " and ".join(f"{word} is {code}" for code, word in enumerate(words))
        table.notes.append(f"feature {name}: {coding}")
        return indicators(table, name, words).argmax(axis=1).astype(float)
    advice = "Write plain numbers without units or, for labels without an order, use nominal=."
    values = table.numbers(name, required="feature", advice=advice)
    if _is_packed(values):
        problem = "looks like several features written as one, a digit for each"
        advice = "Give each its own column, with derive= or in a table passed as stimuli=."
        table.refuse_untrusted(values > 9, name, problem, advice)
    return values


def _is_packed(values: np.ndarray) -> bool:
    """Whether the values pack several features into their digits, as 011 and 212 do.

    Such digits are small, and vary independently of each other.
    """
    if values.min() < 0 or np.any(values != np.floor(values)):
        return False
    codes = [f"{code:020.0f}" for code in np.unique(values)[:4096]]
    digits = [set(place) for place in zip(*codes, strict=False)]
    return max(map(max, digits)) <= "4" and len(codes) > 1 + sum(len(d) - 1 for d in digits)


def check_outliers(
    table: Table, name: str, values: np.ndarray, known: np.ndarray, advice: str
) -> None:
    """Refuse those `known` values that lie beyond a gap in the distances from the median.

    The gap must be wider if the distribution is skewed, or if the extreme values are common.
    """
    centre = np.median(known := np.sort(known))
    distance = np.sort(np.abs(known - centre), kind="stable")  # merges two sorted runs
    distance = distance[distance > 1e-9 * abs(centre)]
    outer = np.arange(max(int(len(distance) * (1 - _MAX_OUTLIER_SHARE)), 1), len(distance))
    skew = distance[outer - 1] / distance[(outer - 1) // 2]
    allowed = np.maximum(_OUTLIER_RATIO, skew) * (1 + 30 * (len(distance) - outer) / len(known))
    if len(jumps := outer[distance[outer] > allowed * distance[outer - 1]]):
        bad = np.isin(values, known[np.abs(known - centre) >= distance[jumps[-1]]])
        problem = "lies far from the other values, and would set the scale for everyone"
        table.refuse_untrusted(bad, name, problem, advice)


def _is_constant(values: np.ndarray) -> bool:
    return bool(np.ptp(values) <= 1e-13 * np.abs(values).max())  # within rounding error
