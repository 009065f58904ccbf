"""Confidence ratings on one scale for all subjects, and response times."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.data.cells import as_numbers, label_spelling, listing
from fastproto.data.reading.table import Table, recoded, tally
from fastproto.data.trials import ABSENT
from fastproto.errors import InputError

_SHORT_SCALE = 7  # whole numbers from 0 to here are ratings, whatever gaps lie between them
_SLIDER = 20  # distinct values that mark a slider, on which gaps of a tenth of the range are normal
_WAY_OUT = (
    "List codes for no rating in missing=, or give the whole scale, lowest first, in levels=."
)


def read_ratings(
    table: Table, name: str, levels: Sequence[str]
) -> tuple[tuple[str, ...], np.ndarray]:
    """The scale (`levels`, or else the one that the data show) and the [N] codes into it."""
    column, spellings = table.column(name), table.n_distinct(name)
    if not levels and getattr(column.dtype, "ordered", False):
        levels = [label_spelling(level) for level in column.cat.categories]
    if max(len(levels), spellings // 4) > limits.LEVELS:  # each may have a few spellings
        raise _wrong_count(table, name, max(len(levels), spellings))
    codes, labels = table.labels(name)
    levels = levels or _scale(table, name, codes, labels)
    ratings = recoded(codes, labels, levels)
    if (bad := (ratings == ABSENT) & (codes != ABSENT)).any():
        table.refuse(bad, name, f"is not among the levels {listing(levels)}", _WAY_OUT)
    used = tally(ratings, len(levels))
    if unused := [levels[code] for code in np.flatnonzero(used == 0).tolist()]:
        table.notes.append(f"rating levels that nobody used: {listing(unused)}")
    return tuple(levels), ratings


def read_times(table: Table, name: str, *, standardize: bool) -> tuple[float, np.ndarray]:
    """The time scale, and the [N] times divided by it (NaN where missing or zero)."""
    times = table.numbers(name)
    if (negative := times < 0).any():
        way_out = "If it is a code for no response, list it in missing=; or drop it with where=."
        table.refuse(negative, name, "is a negative time", way_out)
    if zeros := np.sum(times == 0):
        table.notes.append(f"times of exactly zero, counted as missing: {zeros:,}")
    known = times > 0
    if not known.any():
        raise InputError(f"{table.place(0, name)} and below: there is no time. Leave out rt=.")
    scale = float(np.median(times[known])) if standardize else 1.0
    return scale, np.where(known, times / scale, np.nan)


def _scale(table: Table, name: str, codes: np.ndarray, labels: list[str]) -> list[str]:
    """The evenly spaced scale that holds every rating. Whatever stands apart from it is refused."""
    values = as_numbers(pd.Series(labels, dtype="str"))
    if (words := np.flatnonzero(~np.isfinite(values))).size:
        problem = f"is not a number, so the order of {listing(labels)} is unknown"
        table.refuse(np.isin(codes, words), name, problem, _WAY_OUT)
    if len(values) < 2:
        raise _wrong_count(table, name, len(values))
    gaps, low, high = np.diff(values), values[0], values[-1]
    whole = np.all(values == np.floor(values)) and high - low < 1e9
    even = np.allclose(gaps, gaps[0], rtol=0.05) and (len(values) > 2 or high <= 1)
    bipolar = np.array_equal(values, -values[::-1]) and np.allclose(gaps, gaps[0], rtol=1)
    suspect = None
    if low < 0 <= values[1] and not bipolar:  # a lone negative number is a code, even beside 0
        suspect = np.array([0])
    elif whole and low >= 0 and high <= _SHORT_SCALE:
        levels = [str(level) for level in range(int(low), int(high) + 1)]
    elif even or bipolar:
        levels = labels
    else:
        step = int(np.gcd.reduce(gaps.astype(np.int64))) if whole and len(values) > 2 else 1
        widest = (high - low) / 10 if len(values) >= _SLIDER else 2 * step
        ends_attached = len(values) >= _SLIDER or gaps[0] == gaps[-1] == step
        if whole and ends_attached and gaps.max() <= widest:
            if (high - low) // step >= limits.LEVELS:
                raise _wrong_count(table, name, int(high - low) // step + 1)
            levels = [str(level) for level in range(int(low), int(high) + 1, step)]
        else:
            suspect = _outsiders(values, tally(codes, len(labels)))
    if suspect is not None:
        problem = f"does not fit an evenly spaced scale with the other ratings ({listing(labels)})"
        table.refuse(np.isin(codes, suspect), name, problem, _WAY_OUT)
    if len(levels) > limits.LEVELS:
        raise _wrong_count(table, name, len(levels))
    return levels


def _outsiders(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The positions of the values to blame: the smaller side of a jump, or else the rarest."""
    gaps = np.diff(values)
    jump = gaps.argmax() + 1
    if gaps.max() <= 1.5 * np.median(gaps) and len(values) > 3:
        return np.array([counts.argmin()])
    return np.arange(jump) if 2 * jump < len(values) else np.arange(jump, len(values))


def _wrong_count(table: Table, name: str, count: int) -> InputError:
    return InputError(
        f"{table.place(0, name)} and below: a rating scale has 2 to {limits.LEVELS} levels; found "
        f"{count:,}. Round continuous ratings to fewer levels. {_WAY_OUT}"
    )
