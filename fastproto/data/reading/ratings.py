"""Confidence ratings on one scale for all subjects, with long scales grouped into a few levels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.data.cells import as_numbers, label_spelling, listing
from fastproto.data.layout import Layout
from fastproto.data.tables.table import Table, count_codes
from fastproto.data.trials import ABSENT

_SHORT_SCALE = 7  # integers from 0 to this always form a scale, even with gaps
_LONG_SCALE, _BINS = 15, 11  # a scale of over 15 levels is grouped into at most 11
_MAX_CODES = 4  # the most missing-value codes to expect, such as -9 and -8, or 997 to 999
_ADVICE = "List codes for no rating in missing=, or the whole scale, lowest first, in levels=."


def read_ratings(
    table: Table, name: str, levels: Sequence[str], bins: int | None, base: Layout
) -> tuple[tuple[str, ...], tuple[float, ...], np.ndarray]:
    """Return the levels, their bin edges if they were grouped, and the [N] codes.

    The scale is `levels`, or else the one that the data show. Any groups of `base` are kept.
    """
    if levels := levels or table.ordered_levels(name):
        values = as_numbers(pd.Series(levels))
        ratings = table.encode(name, levels, "levels", _ADVICE)
    else:
        numbers = table.numbers(name, advice=_ADVICE)
        values = _scale(table, name, numbers)
        ratings = pd.Index(values).get_indexer(pd.Index(numbers))  # NaN gives -1, which is ABSENT
    counts, rising = count_codes(ratings, len(values)), np.all(np.diff(values) > 0)
    shared = base.level_edges and rising and not bins
    if not shared and (len(values) <= (bins or _LONG_SCALE) or np.count_nonzero(counts) < 2):
        levels = levels or [label_spelling(value) for value in values]
        if unused := [levels[level] for level in np.flatnonzero(counts == 0).tolist()]:
            table.notes.append(f"rating levels that nobody used: {listing(unused)}")
        return tuple(levels), (), ratings
    if shared:
        levels, edges = base.levels, base.level_edges
        group = np.searchsorted(edges, values, "right")
    else:
        group = _equal_groups(counts, bins or _BINS)
        starts = np.flatnonzero(np.diff(group, prepend=-1))
        ends = zip(starts.tolist(), (np.append(starts[1:], len(values)) - 1).tolist(), strict=True)
        levels = [
            " to ".join(levels[i] if levels else f"{values[i]:g}" for i in sorted({low, high}))
            for low, high in ends
        ]
        edges = tuple(values[starts[1:]].tolist()) if rising else ()
    table.notes.append(f"{len(values):,} ratings grouped into {len(levels)} levels (see bins=)")
    return tuple(levels), edges, np.append(group, ABSENT)[ratings]


def _equal_groups(counts: np.ndarray, bins: int) -> np.ndarray:
    """Assign the levels to at most `bins` non-empty groups of about equal counts."""
    weights = counts.astype(float)
    for _ in range(30):  # cap the counts, so that one very common rating takes only one group
        weights = np.minimum(weights, weights.sum() / bins)
    share = (np.cumsum(weights) - weights / 2) / weights.sum()
    group = pd.Series(np.floor(share * bins)).where(counts > 0).ffill().bfill()
    return np.asarray(pd.factorize(group)[0])


def _scale(table: Table, name: str, numbers: np.ndarray) -> np.ndarray:
    """The scale or slider that holds every rating. Values that do not fit it are refused."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values) < 2:
        raise table.column_error(name, f"the ratings never vary. {_ADVICE}")
    gaps, low, high = np.diff(values), values[0], values[-1]
    whole = np.all(values == np.floor(values)) and high - low < 1e9
    short = whole and low >= 0 and high <= _SHORT_SCALE
    step = np.gcd.reduce(gaps.astype(np.int64)) if whole and not short else 1
    filled = whole and high - low < step * limits.LEVELS
    scale = np.arange(low, high + 1, step) if filled else values
    even = np.allclose(gaps, gaps[0], rtol=0.05) and (len(values) > 2 or high <= 1)
    if np.array_equal(values, -values[::-1]) and np.allclose(gaps, gaps[0], rtol=1):
        return values  # a bipolar scale may skip its zero
    jump = gaps.argmax() + 1
    suspect = values[:jump] if 2 * jump < len(values) else values[jump:]
    close = gaps.max() <= max(2 * step * whole, (high - low) / 3)
    slider = len(values) > _LONG_SCALE and (close or len(suspect) > 2)
    has_unused_levels = filled and close and gaps[-1] == step and 2 * len(values) > len(scale) > 2
    slider &= len(values) - jump > _MAX_CODES or not 0 < 5 * values[jump - 1] < values[jump]
    negative = values[values < 0]
    few = len(negative) <= _MAX_CODES < len(values) - _LONG_SCALE and not np.any(negative % 1)
    if len(negative) == 1 or (len(negative) and few):  # codes for no rating, even beside 0
        suspect = negative
    elif short or even or slider or has_unused_levels:
        return scale
    elif gaps.max() <= 1.5 * np.median(gaps) and len(values) > 3:
        suspect = values[counts.argmin()]
    problem = f"does not fit the scale of the other ratings ({listing(f'{x:g}' for x in values)})"
    table.refuse_untrusted(np.isin(numbers, suspect), name, problem, _ADVICE)
    return values
