"""A few trials on which compiled steps are compared with plain Python."""

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fastproto.data.trials import ABSENT, ROW_ARRAYS, Trials
from fastproto.models.parameters import Values

_LENGTHS = (72, 24, 24)  # for each of three parameter values. Powers of two overflow within 72.
_SECOND_SERIES = 6  # trials
_KINDS: "WeakKeyDictionary[Trials, dict[int, int]]" = WeakKeyDictionary()


def kinds_of(trials: Trials) -> dict[int, int]:
    """The first row of each mix of feedback, response and reward, and of a long series."""
    if trials not in _KINDS:
        feedback, response = trials.column("feedback"), trials.column("response")
        kind = 6 * (feedback != ABSENT) + 3 * (response != ABSENT) + trials.reward + 1
        found = {int(x): int(np.argmax(kind == x)) for x in np.flatnonzero(np.bincount(kind))}
        _KINDS[trials] = found | ({-1: 0} if trials.counts.max(initial=0) >= _LENGTHS[0] else {})
    return _KINDS[trials]


def probe(learner: Any, trials: Trials, kinds: dict[int, int]) -> tuple[Trials, Values]:
    """Three subjects, with values from the priors, halfway to their centre.

    Each meets the longest subject's first trials, one of every kind, and a second series.
    """
    longest = int(trials.counts.argmax())
    own = np.arange(*trials.offsets[longest : longest + 2])
    each = [np.r_[own[:length], list(kinds.values()), own[:_SECOND_SERIES]] for length in _LENGTHS]
    rows, offsets = np.concatenate(each), np.cumsum([0, *map(len, each)])
    whole = replace(trials, taught=trials.categories_taught, scored=None)
    arrays: dict[str, Any] = {
        name: x[rows] for name in ROW_ARRAYS if (x := getattr(whole, name)) is not None
    }
    arrays["table"] = (
        None if trials.table is None else trials.table.take(rows).reset_index(drop=True)
    )
    few = replace(
        whole,
        subjects=trials.subjects[[longest] * len(each)],
        offsets=offsets,
        truth=None,
        **arrays,
    )
    space = learner.space(trials.layout)
    points = space.prior_points
    return few, space.constrain((points[: len(each), None] + points.mean(axis=0)) / 2)
