"""Reading response times, and identifying the trials that timed out."""

from collections.abc import Mapping

import numpy as np

from fastproto.data.tables.table import Table
from fastproto.data.trials import ABSENT

_TAIL = 20  # the number of longest times that are checked for a code or a deadline


def read_times(
    table: Table, name: str, deadline: float | None, codes: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the [N] times in the user's units and, with a `deadline`, which ones timed out.

    A trial timed out if its time reaches the deadline, or if it has neither a time nor a response
    in `codes`. Some programs write a time of 0 or -1 instead, which counts as a timeout only if the
    response or rating is missing. Missing times are NaN.
    """
    times = table.numbers(name)
    empty = np.isnan(times) & (codes.get("response", ABSENT) == ABSENT)
    if (answer := codes.get("response", codes.get("confidence"))) is not None:
        empty |= (times <= 0) & (answer == ABSENT)
    for what, absent in (("times of exactly zero", times == 0), ("negative times", times < 0)):
        if count := np.sum(absent & ~empty if deadline else absent):
            table.notes.append(f"{what}, counted as missing: {count:,}")
    known, timed_out = times > 0, None
    if known.sum() <= np.sum(times < 0):
        raise table.column_error(name, "few times are positive. Name raw times, or leave out rt=.")
    if deadline is not None:
        if not (median := np.median(times[known])) < deadline < 100 * median:
            problem = f"the median is {median:g}. Give deadline= in these units."
            raise table.column_error(name, problem)
        timed_out = empty | (times >= deadline)
        known &= ~timed_out
    _check_longest(table, name, times, times[known], 0 if deadline else int(empty.sum()))
    return np.where(known, times, np.nan), timed_out


def _check_longest(
    table: Table, name: str, times: np.ndarray, known: np.ndarray, empty: int
) -> None:
    """Refuse a code among the longest times, or a truncated tail beside `empty` cells."""
    values, counts = (array[-2 * _TAIL :] for array in np.unique(known, return_counts=True))
    if len(values) < 2:
        return
    commonest = counts.argmax()
    in_tail = commonest >= len(values) - _TAIL > 0
    is_spike = in_tail and counts[commonest] >= 5 * np.delete(counts, commonest).max()
    nines = set(f"{values[-1]:.0f}") == {"9"} and values[-1] % 1 == 0
    is_outlier = values[-1] > 10 * values[-2] and (counts[-1] > 1 or nines)
    if is_spike or is_outlier:
        advice = "List it in missing=, or if such trials timed out, give the limit in deadline=."
        code = values[-1 if is_outlier else commonest]
        table.refuse_untrusted(times == code, name, "looks like a code, and not a time", advice)
    if empty >= max(10, len(known) / 100) and len(values) == 2 * _TAIL:
        longest = np.log(np.partition(known, -_TAIL)[-_TAIL:])
        if np.ptp(longest) < np.log(known).std() / 3:  # a lognormal tail spans about 1 SD
            table.suspect(
                name,
                f"seems to be censored: {empty:,} times are empty and the others end abruptly at "
                f"{values[-1]:g}, as at a deadline. Without the slow trials, people would seem "
                "faster and less variable. Give it in deadline=.",
            )
