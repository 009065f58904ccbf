"""What a learner's predictions are checked on: accuracy, and the responses to each stimulus."""

from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary, proxy

import numpy as np

from fastproto.data.trials import ABSENT, Trials
from fastproto.models.statistic import Statistic

_RUNS = 8  # of equal length in a series, which stand in when the trials have no blocks
_MOST_RUNS = 16  # over all series, unless there are more series than that
_MOST_NAMED = 64  # with more distinct stimuli than this, accuracy is given by category
_MOST_MAPPED = 144  # and with more than this, responses are given by region
_MOST_UNREPEATED = 32  # or with more than this, if they are shown less than twice on average
_REGIONS = {1: 12, 2: 6, 3: 4, 4: 3, 5: 2, 6: 2}  # along each feature, by the number of features
_MOST_SHARES = 2048  # stimuli × categories


def group_means(trials: Trials, group: np.ndarray, value: np.ndarray, groups: int) -> np.ndarray:
    """[J, groups] each subject's mean of ``value[N]`` by ``group[N]``, where that is 0 or more."""
    totals, counts = _group_sums(trials, group, value, groups)
    return _ratio(totals, counts)


def _group_sums(
    trials: Trials, group: np.ndarray, value: np.ndarray, groups: int
) -> tuple[np.ndarray, np.ndarray]:
    kept = group >= 0
    cell, cells = (trials.owner * groups + group)[kept], trials.n_subjects * groups
    totals, counts = np.bincount(cell, value[kept], cells), np.bincount(cell, minlength=cells)
    return totals.reshape(-1, groups), counts.reshape(-1, groups)


def _ratio(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.divide(totals, counts, out=np.full(np.shape(totals), np.nan), where=counts > 0)


def series_places(trials: Trials) -> tuple[np.ndarray, np.ndarray]:
    """[N] which of its subject's series each row is in, and its place there, both from 0."""
    begins = trials.restart | (trials.position == 0)
    started = np.cumsum(begins) - 1
    first = started[trials.offsets[trials.owner]]
    return started - first, np.arange(len(trials)) - np.flatnonzero(begins)[started]


def _test_places(trials: Trials, place: np.ndarray) -> np.ndarray:
    """[N] each row's place after its series' last feedback, from 0. It is negative until then."""
    told = trials.column("feedback") != ABSENT
    if trials.minimal is not None:
        told |= trials.minimal
    firsts = np.flatnonzero(place == 0)
    taught = np.maximum.reduceat((place + 1) * told, firsts)
    return place - np.repeat(taught, np.diff(firsts, append=len(place)))


def accuracy_statistics(trials: Trials, observed: Trials) -> list[Statistic]:
    """Agreement with the answer key, over trials and by stimulus, and the share of each response.

    No point mixes two series, and no run mixes training with the test trials that follow it.
    """
    if (bins := _BINS.get(observed)) is None:
        bins = _BINS[observed] = _Bins(proxy(observed))
    return (_accuracy(trials, bins) if bins.keyed.any() else []) + _shares(trials, bins)


class _Course(NamedTuple):
    """The points of a learning curve. A row's is found by its series and its block or run."""

    name: str
    x_label: str
    x: np.ndarray
    series: np.ndarray
    test: np.ndarray
    codes: np.ndarray  # sorted


class _Bins:
    """The points that the observed trials define, kept since every batch of replays needs them."""

    def __init__(self, observed: Trials) -> None:
        self.observed, self.keyed = observed, observed.answer_key != ABSENT
        series, place = series_places(observed)
        self.lengths = np.zeros(series.max() + 1, np.int64)
        np.maximum.at(self.lengths, series, place + 1)
        self.starts = np.cumsum(self.lengths) - self.lengths  # where each series is drawn from
        runs = np.clip(_MOST_RUNS // len(self.lengths), 1, _RUNS)
        self.run_length = int(place[self.keyed].max(initial=0)) // runs + 1
        self.in_test = _test_places(observed, place) >= 0
        self.has_test = bool((self.in_test & self.keyed).any())

    def code(self, trials: Trials, series: np.ndarray, place: np.ndarray) -> np.ndarray:
        within = place // self.run_length if trials.block is None else trials.block
        if trials.block is None and self.has_test:
            after = _test_places(trials, place)
            within = np.where(after < 0, within, (1 << 31) + after // self.run_length)
        return (series << 32) + within

    @cached_property
    def course(self) -> _Course:
        observed, length = self.observed, self.run_length
        series, place = series_places(observed)
        kept = self.keyed & ~(self.in_test & (observed.column("response") == ABSENT))
        kept = kept if kept.any() else self.keyed
        codes, point = np.unique(self.code(observed, series, place)[kept], return_inverse=True)
        series, within = np.divmod(codes, 1 << 32)
        test = np.bincount(point, ~self.in_test[kept]) == 0
        if observed.block is None:
            ends = np.zeros(len(codes), np.int64)
            np.maximum.at(ends, point, place[kept] + 1)
            ends = np.maximum.accumulate(self.starts[series] + ends)
            name = f"per {length:,} trials" if length > 1 else "per trial"
            return _Course(name, "up to trial", ends, series, test, codes)
        if (np.diff(within) > 0).all():
            return _Course("by block", "block", within, series, test, codes)
        numbers = np.arange(len(codes)) + 1
        return _Course("by block", "block, over all series", numbers, series, test, codes)

    @cached_property
    def by_region(self) -> bool:
        """Whether the stimuli are too many, or too seldom shown, to have a point each."""
        distinct = len(self.observed.stimuli_shown)
        return distinct > _MOST_MAPPED or distinct > max(_MOST_UNREPEATED, len(self.observed) / 2)

    @cached_property
    def points(self) -> tuple[np.ndarray, np.ndarray] | None:
        """[S] the point of each row of `stimuli`, and the points' features [G, F].

        A point is one stimulus or, among many, the mean of those in one cell of a grid.
        """
        shown, stimuli = self.observed.stimuli_shown, self.observed.column("stimuli")
        raw = self.observed.layout.unscale(stimuli[shown])
        raw[np.abs(raw) < 1e-12 * np.abs(raw).max(axis=0)] = 0  # rounding left by the scale
        point = np.zeros(len(stimuli), np.int64)
        if not self.by_region:
            order = np.lexsort(raw.T[::-1])
            point[shown[order]] = np.arange(len(shown))
            return point, raw[order]
        if not (cuts := _REGIONS.get(raw.shape[1])):
            return None
        fractions = (raw - raw.min(axis=0)) / np.maximum(np.ptp(raw, axis=0), 1e-300)
        digits = np.minimum(fractions * cuts + 1e-9, cuts - 1).astype(int)
        cells = digits @ cuts ** np.arange(raw.shape[1])
        _, cell, counts = np.unique(cells, return_inverse=True, return_counts=True)
        point[shown] = cell
        return point, np.column_stack([np.bincount(cell, x) / counts for x in raw.T])

    @cached_property
    def labels(self) -> list[str]:
        assert self.points is not None
        cells = [[f"{x:.4g}" for x in row] for row in self.points[1].tolist()]
        digits = len(cells[0]) > 2 and all(len(x) == 1 for row in cells for x in row)
        return [("" if digits else ", ").join(row) for row in cells]  # such as 11001

    def named(self, noun: str) -> str:
        return f"{noun} ({', '.join(self.observed.layout.features)})"


_BINS: WeakKeyDictionary[Trials, _Bins] = WeakKeyDictionary()


def _accuracy(trials: Trials, bins: _Bins) -> list[Statistic]:
    key, response = trials.answer_key, trials.column("response")
    correct, counted = key == response, (key != ABSENT) & (response != ABSENT)
    series, place = series_places(trials)

    def by(name: str, x_label: str, group: np.ndarray, x: np.ndarray | list[str]) -> Statistic:
        values = group_means(trials, np.where(counted, group, -1), correct, len(x))
        return Statistic(f"accuracy {name}", x_label, "accuracy", x, values)

    name, x_label, x, of_point, test, codes = bins.course
    curve = by(name, x_label, codes.searchsorted(bins.code(trials, series, place)), x)
    found = [
        _cumulative(trials, bins, bins.starts[series] + place, correct, counted),
        curve._replace(series=of_point, test=test),
    ]
    if bins.points and not bins.by_region and len(bins.points[1]) <= _MOST_NAMED:
        point = bins.points[0][trials.column("stimulus")]
        return [*found, by("by stimulus", bins.named("stimulus"), point, bins.labels)]
    return [*found, by("by category", "category", key, list(trials.layout.categories))]


def _cumulative(
    trials: Trials, bins: _Bins, column: np.ndarray, correct: np.ndarray, counted: np.ndarray
) -> Statistic:
    """Accuracy so far in the series, where ``column[N]`` is each row's point."""
    series = np.repeat(np.arange(len(bins.lengths)), bins.lengths)
    sums = np.zeros((2, trials.n_subjects, len(series) + 1))
    sums[:, trials.owner, column + 1] = correct & counted, counted
    sums = sums.cumsum(axis=2)
    totals, counts = sums[..., 1:] - sums[..., bins.starts[series]]
    values = np.full(totals.shape, np.nan)
    values[trials.owner, column] = _ratio(totals, counts)[trials.owner, column]
    trial = np.arange(len(series)) + 1
    return Statistic(
        "cumulative accuracy", "trial", "accuracy so far", trial, values, series=series
    )


def _shares(trials: Trials, bins: _Bins) -> list[Statistic]:
    """A statistic for each response or, of two, for the first."""
    categories, response = trials.layout.categories, trials.column("response")
    if bins.points is None or len(bins.points[1]) * len(categories) > _MOST_SHARES:
        return []
    point, stimuli = bins.points
    shape = (trials.n_subjects, len(stimuli), len(categories))
    cell = (trials.owner * shape[1] + point[trials.column("stimulus")]) * shape[2] + response
    counts = np.bincount(cell[response != ABSENT], minlength=np.prod(shape)).reshape(shape)
    shares = _ratio(counts, counts.sum(axis=2, keepdims=True))
    noun = "region" if bins.by_region else "stimulus"
    return [
        Statistic(
            f"share of {label} by {noun}",
            bins.named(noun),
            "share of responses",
            bins.labels,
            shares[..., c],
            panel=f"responses by {noun}",
            line=label,
            stimuli=stimuli,
        )
        for c, label in enumerate(categories[: 1 if len(categories) == 2 else None])
    ]
