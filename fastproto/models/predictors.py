"""Trial-level predictors: the user's columns, standardised once over all the trials."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastproto.data.cells import as_numbers, label_spelling, listing
from fastproto.data.layout import FEATURE_MEAN, FEATURE_VARIANCE
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.kernels.streams import Streams

MOST_GROUPS = 32  # of a predictor that is text


class Predictor(NamedTuple):
    """A column and its fixed scale. Text gives an indicator for every group but the first.

    Without a scale, the column is taken as standard already, as simulated predictors are.
    """

    column: str
    groups: tuple[str, ...] = ()
    means: tuple[float, ...] = ()
    sds: tuple[float, ...] = ()

    @classmethod
    def measure(cls, column: str, trials: Trials) -> Self:
        """The predictor that gives this column mean 0 and SD 1 in these trials."""
        cells = _cells(column, trials).dropna()
        is_number = np.isfinite(as_numbers(cells))
        groups = () if is_number.all() else tuple(sorted(map(label_spelling, cells.unique())))
        if groups and (is_number.mean() > 0.5 or len(groups) > MOST_GROUPS):
            raise InputError(
                f"The predictor {column!r} must be numbers, or text with at most {MOST_GROUPS} "
                f"groups; it holds {listing([str(x) for x in cells[~is_number].unique()])}. "
                "Correct those cells, or drop their rows with where=."
            )
        raw = _raw(cells, groups)
        if not len(raw) or not raw.size or (raw == raw[0]).all():
            raise InputError(f"The predictor {column!r} does not vary. Leave it out.")
        return cls(column, groups, tuple(raw.mean(0).tolist()), tuple(raw.std(0).tolist()))

    @property
    def labels(self) -> tuple[str, ...]:
        """A name for each slope."""
        return tuple(f"{self.column}_{group}" for group in self.groups[1:]) or (self.column,)

    def design(self, trials: Trials, needed: np.ndarray) -> np.ndarray:
        """[N, slopes] standardised. Only the `needed` rows must have a value."""
        features = trials.layout.features
        if not self.means and self.column in features:
            scaled = trials.features[:, [features.index(self.column)]]
            return (scaled - FEATURE_MEAN) / FEATURE_VARIANCE**0.5
        raw = _raw(_cells(self.column, trials), self.groups)
        known = np.isfinite(raw).all(axis=1)
        if (bad := np.flatnonzero(needed & ~known)).size:
            expected = f"one of {listing(self.groups)}" if self.groups else "a number"
            raise InputError(
                f"The predictor {self.column!r} must be {expected}, and is not on {len(bad):,} "
                f"trial(s), first on trial {trials.position[bad[0]] + 1} of subject "
                f"{trials.subjects[trials.owner[bad[0]]]}. Fill it in, or drop them with where=."
            )
        return np.where(known[:, None], (raw - (self.means or 0.0)) / (self.sds or 1.0), 0.0)

    def draw(self, streams: Streams, n: int) -> np.ndarray:
        """[J·n] independent values for a simulation: normal numbers, or groups by their shares."""
        streams = streams.fork(f"predictor {self.column}")
        if not self.groups:
            return streams.normal(n).ravel() * (self.sds or 1.0) + (self.means or 0.0)
        steps = 1 - np.cumsum(self.means[::-1])[::-1]
        return np.array(self.groups)[steps.searchsorted(streams.uniform(n).ravel())]


def design(predictors: Sequence[Predictor], trials: Trials, needed: np.ndarray) -> np.ndarray:
    """[N, slopes] the columns of several predictors, side by side."""
    return np.hstack([np.empty((len(trials), 0)), *(p.design(trials, needed) for p in predictors)])


def _cells(column: str, trials: Trials) -> "pd.Series[Any]":
    own = [] if trials.table is None else list(trials.table.columns)
    if trials.table is not None and column in own:
        return trials.table[column]
    frame = trials.to_frame()
    if column not in frame:
        known = listing(list(dict.fromkeys([*own, *frame.columns])), 30)
        raise InputError(f"predictors names {column!r}; the trials have the columns {known}.")
    return frame[column]


def _raw(cells: "pd.Series[Any]", groups: tuple[str, ...]) -> np.ndarray:
    """[N, slopes] the numbers or the indicators, NaN where a cell is neither."""
    if not groups:
        return as_numbers(cells)[:, None]
    codes, found = pd.factorize(cells)
    index = np.append(pd.Index(groups).get_indexer(list(map(label_spelling, found))), -1)[codes]
    return np.where(index[:, None] < 0, np.nan, index[:, None] == np.arange(1, len(groups)))
