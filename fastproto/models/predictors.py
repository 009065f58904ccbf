"""Trial-level predictors: the user's columns, scaled once over all the trials."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from fastproto.data.cells import as_numbers, label_key, listing, matching_columns
from fastproto.data.layout import FEATURE_MEAN, FEATURE_VARIANCE
from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import InputError
from fastproto.kernels.streams import Streams
from fastproto.models.columns import AS_GROUPS, find_column, read_groups, require_groups
from fastproto.models.parameters import Parameter
from fastproto.models.priors import Normal
from fastproto.models.supports import SUM_TO_ZERO

_PAIRS = 2000  # of a level and a cell: far more than a copy of the ratings can have


class Predictor(NamedTuple):
    """A column and its fixed scale. Numbers are standardised. Groups give centred indicators.

    Without a scale, the column is taken as standard already, as simulated predictors are.
    """

    given: str
    groups: tuple[str, ...] = ()
    means: tuple[float, ...] = ()
    sds: tuple[float, ...] = ()

    @property
    def column(self) -> str:
        return self.given.removesuffix(AS_GROUPS)

    @classmethod
    def measure(cls, given: str, trials: Trials) -> Self:
        """The predictor with the groups or the scale that this column has in these trials."""
        column = _cells(given, trials)
        cells, owner = column.dropna(), trials.owner[column.notna().to_numpy()]
        is_number, asked = np.isfinite(as_numbers(cells)), given.endswith(AS_GROUPS)
        groups = tuple(read_groups(cells)[1]) if asked or not is_number.all() else ()
        if groups and not asked and is_number.mean() > 0.5:
            raise InputError(
                f"The predictor {given!r} mixes numbers with "
                f"{listing(cells[~is_number].unique(), 4)}. Correct those, or name it as "
                f"'{given}{AS_GROUPS}' if its values are groups."
            )
        require_groups("predictor", given, groups, asked=asked)
        raw = _raw(cells, groups)
        if not raw.size or (raw == raw[0]).all():
            raise InputError(f"The predictor {given!r} does not vary. Leave it out.")
        if not ((raw[1:] != raw[:-1]).any(axis=1) & (owner[1:] == owner[:-1])).any():
            raise InputError(
                f"The predictor {given!r} varies only between subjects, so its slope cannot be "
                "told from their own levels. Name it in covariates= with pooling='partial' instead."
            )
        sds = () if groups else tuple(raw.std(0).tolist())
        return cls(given, groups, tuple(raw.mean(0).tolist()), sds)

    def design(self, trials: Trials, needed: np.ndarray) -> np.ndarray:
        """[N, slopes] on the fixed scale. Only the `needed` rows must have a value."""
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
        if self.groups:
            steps = np.cumsum(self.means[:-1])
            return np.array(self.groups)[steps.searchsorted(streams.uniform(n).ravel())]
        if self.given != self.column:
            raise InputError(
                f"The groups of the predictor {self.column!r} come from data. Simulate from a "
                f"fit's model, or drop '{AS_GROUPS}'."
            )
        return streams.normal(n).ravel() * (self.sds or 1.0) + (self.means or 0.0)


def require_other_than(outcome: np.ndarray, margin: str, given: str, trials: Trials) -> None:
    """Refuse a predictor that is its margin's own [N] codes or times, under any name or unit."""
    cells = _cells(given, trials)
    if margin == "rt":
        kept = np.isfinite(outcome) & (outcome != 0)
        ratios, distinct = as_numbers(cells[kept]) / outcome[kept], len(np.unique(outcome[kept]))
        same = distinct > 1 and np.ptp(ratios) < 1e-9 * abs(ratios[0])
    else:
        kept = outcome != ABSENT
        pairs = pd.DataFrame({"code": outcome, "cell": cells.to_numpy()})[kept].drop_duplicates()
        pairs = pairs.head(_PAIRS).assign(cell=lambda some: read_groups(some["cell"])[0])
        codes, values = pairs.nunique()
        # Where no level repeats, any column would pair off with the outcome.
        same = 1 < codes < kept.sum() and codes == values == len(pairs.drop_duplicates())
    if same:
        raise InputError(
            f"The predictor {given!r} repeats the {margin} outcome on every trial, and an outcome "
            "cannot predict itself. Leave it out: the model's correlations already link the "
            "outcomes."
        )


def slope_parameters(margin: str, predictors: Sequence[Predictor]) -> list[Parameter]:
    """One parameter for all the numbers, then one for each set of groups, whose shifts sum to 0."""
    name, prior = f"{margin}_slope", Normal(0, 1)
    numbers = tuple(p.column for p in predictors if not p.groups)
    return [
        *([Parameter(name, prior, labels=numbers)] if numbers else []),
        *(
            Parameter(f"{name}_{p.column}", prior, SUM_TO_ZERO, p.groups)
            for p in predictors
            if p.groups
        ),
    ]


def design(predictors: Sequence[Predictor], trials: Trials, needed: np.ndarray) -> np.ndarray:
    """[N, slopes] side by side, in the order of `slope_parameters`."""
    ordered = sorted(predictors, key=lambda p: bool(p.groups))
    return np.hstack([np.empty((len(trials), 0)), *(p.design(trials, needed) for p in ordered)])


def _cells(given: str, trials: Trials) -> pd.Series:
    """One of the user's own columns or, failing that, one of `Trials.to_frame`."""
    own = pd.DataFrame() if trials.table is None else trials.table
    if matching_columns(own.columns, given.removesuffix(AS_GROUPS)):
        return own[find_column("predictors", own.columns, given)]
    frame = trials.to_frame()
    return frame[find_column("predictors", [*own.columns, *frame.columns], given)]


def _raw(cells: pd.Series, groups: tuple[str, ...]) -> np.ndarray:
    """[N, slopes] the numbers or the indicators, NaN where a cell is neither."""
    if not groups:
        return as_numbers(cells)[:, None]
    codes, found = read_groups(cells)
    place = {label_key(group): i for i, group in enumerate(groups)}
    index = np.array([*(place.get(label_key(group), -1) for group in found), -1])[codes]
    return np.where(index[:, None] < 0, np.nan, index[:, None] == np.arange(len(groups)))
