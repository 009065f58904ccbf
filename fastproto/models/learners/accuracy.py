"""A learner's test statistics: accuracy over trials, and the responses to each stimulus."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastproto.data.trials import ABSENT, Trials
from fastproto.kernels.accuracy import SERIES_SHIFT, Answers, learning_curves, responses_by_point
from fastproto.models.prepared import prepared, without_store
from fastproto.models.statistic import Statistic

_RUNS = 8  # bins per series if there are no blocks; all series together get at most twice as many
_MOST_NAMED = 64  # with more distinct stimuli than this, accuracy is reported by category
_MOST_MAPPED = 144  # with more than this, responses are reported by region
_MOST_UNREPEATED = 32  # also with more than this, if each is shown less than twice on average
# Regions along each feature, by the number of features.
_REGIONS = {1: 12, 2: 6, 3: 4, 4: 3, 5: 2, 6: 2}
_MOST_SHARES = 2048  # stimuli × categories


def group_means(trials: Trials, group: np.ndarray, value: np.ndarray, groups: int) -> np.ndarray:
    """[J, groups] each subject's mean of ``value[N]`` by ``group[N]``, where that is 0 or more."""
    kept = group >= 0
    cell, cells = (trials.owner * groups + group)[kept], trials.n_subjects * groups
    totals, counts = np.bincount(cell, value[kept], cells), np.bincount(cell, minlength=cells)
    return _ratio(totals, counts).reshape(-1, groups)


@np.errstate(invalid="ignore")
def _ratio(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The quotient, which is NaN without a warning where both are zero."""
    return np.true_divide(totals, counts)


def series_places(trials: Trials) -> tuple[np.ndarray, np.ndarray]:
    """[N] each row's series within its subject, and its position in that series, from 0."""
    begins = trials.restart | (trials.position == 0)
    started = np.cumsum(begins) - 1
    first = started[trials.offsets[trials.owner]]
    return started - first, np.arange(len(trials)) - np.flatnonzero(begins)[started]


def _position_in_test(trials: Trials, place: np.ndarray) -> np.ndarray:
    """[N] each row's position after its series' last feedback, from 0; negative before."""
    has_feedback = trials.column("feedback") != ABSENT
    if trials.minimal is not None:
        has_feedback |= trials.minimal
    if trials.payoff is not None:
        has_feedback |= ~np.isnan(trials.payoff) | (trials.response == ABSENT)
    firsts = np.flatnonzero(place == 0)
    training_length = np.maximum.reduceat((place + 1) * has_feedback, firsts)
    return place - np.repeat(training_length, np.diff(firsts, append=len(place)))


def accuracy_statistics(trials: Trials, observed: Trials) -> list[Statistic]:
    """Accuracy over trials and by stimulus, and the proportion of each response.

    No point mixes two series, and no bin mixes training with the test trials that follow it.
    """
    bins = prepared(observed, _Bins)
    answers = Answers(trials.offsets, trials.restart, trials.answer_key, trials.column("response"))
    accuracy, shares = _by_stimulus(trials, answers, bins)
    if not bins.has_key:
        return shares
    return [*_over_trials(trials, answers, bins, is_observed=trials is observed), accuracy, *shares]


def curves_of(trials: Trials, observed: Trials, key: np.ndarray, runs: int) -> list[Statistic]:
    """Agreement with ``key[N]``: cumulative within each series, and by block or in `runs` bins."""
    answers = Answers(trials.offsets, trials.restart, key, trials.column("response"))
    bins = prepared(observed, _Bins, runs)
    return _over_trials(trials, answers, bins, is_observed=trials is observed)


class _LearningCurvePoints(NamedTuple):
    """The points of a learning curve. A row's is found by its series and its block or run."""

    name: str
    x_label: str
    x: np.ndarray
    series: np.ndarray
    test: np.ndarray
    codes: np.ndarray  # sorted


class _Bins:
    """The bins that the observed trials define, cached for every batch of replications."""

    def __init__(self, observed: Trials, runs: int = _RUNS) -> None:
        self.observed = without_store(observed)
        self.keyed = (observed.answer_key != ABSENT) | (observed.payoff is not None)
        self.has_key = bool(self.keyed.any())
        series, place = series_places(observed)
        self.lengths = np.zeros(series.max() + 1, np.int64)
        np.maximum.at(self.lengths, series, place + 1)
        self.starts = np.append(0, np.cumsum(self.lengths))  # each series' offset on the x axis
        runs = np.clip(2 * runs // len(self.lengths), 1, runs)
        self.run_length = int(place[self.keyed].max(initial=0)) // runs + 1
        self.in_test = _position_in_test(observed, place) >= 0
        self.has_test = bool((self.in_test & self.keyed).any())

    def within(self, trials: Trials) -> np.ndarray:
        """[N] each row's block, or else its run, within its series."""
        if trials.block is not None:
            return trials.block
        _, place = series_places(trials)
        if not self.has_test:
            return place // self.run_length
        after = _position_in_test(trials, place)
        return np.where(after < 0, place // self.run_length, (1 << 31) + after // self.run_length)

    @cached_property
    def curve_points(self) -> _LearningCurvePoints:
        observed, length = self.observed, self.run_length
        series, place = series_places(observed)
        kept = self.keyed & ~(self.in_test & (observed.column("response") == ABSENT))
        kept = kept if kept.any() else self.keyed
        each = (series << SERIES_SHIFT) + self.within(observed)
        codes, point = np.unique(each[kept], return_inverse=True)
        series, within = np.divmod(codes, 1 << SERIES_SHIFT)
        test = np.bincount(point, ~self.in_test[kept]) == 0
        if observed.block is None:
            ends = np.zeros(len(codes), np.int64)
            np.maximum.at(ends, point, place[kept] + 1)
            ends = np.maximum.accumulate(self.starts[series] + ends)
            name = f"per {length:,} trials" if length > 1 else "per trial"
            return _LearningCurvePoints(name, "up to trial", ends, series, test, codes)
        if (np.diff(within) > 0).all():
            return _LearningCurvePoints("by block", "block", within, series, test, codes)
        numbers = np.arange(len(codes)) + 1
        return _LearningCurvePoints(
            "by block", "block, over all series", numbers, series, test, codes
        )

    @cached_property
    def by_region(self) -> bool:
        """Whether the stimuli are too many, or too rarely repeated, to have a point each."""
        distinct = len(self.observed.stimuli_shown)
        return distinct > _MOST_MAPPED or distinct > max(_MOST_UNREPEATED, len(self.observed) / 2)

    @cached_property
    def points(self) -> tuple[np.ndarray, np.ndarray] | None:
        """[S] the point of each row of `stimuli`, and the points' features [G, F].

        A point is one stimulus or, among many, the mean of those in one cell of a grid.
        """
        shown, stimuli = self.observed.stimuli_shown, self.observed.column("stimuli")
        raw = self.observed.layout.unscale(stimuli[shown])
        # Remove the rounding error of the feature scale.
        raw[np.abs(raw) < 1e-12 * np.abs(raw).max(axis=0)] = 0
        if not self.by_region:
            order, point = np.lexsort(raw.T[::-1]), np.full(len(stimuli), ABSENT)
            point[shown[order]] = np.arange(len(shown))
            return point, raw[order]
        if raw.shape[1] not in _REGIONS:
            return None
        self._low, self._span = raw.min(axis=0), np.maximum(np.ptp(raw, axis=0), 1e-300)
        cells, cell, counts = np.unique(self._cells(raw), return_inverse=True, return_counts=True)
        self._point_of_cell = np.full(_REGIONS[raw.shape[1]] ** raw.shape[1], ABSENT)
        self._point_of_cell[cells] = np.arange(len(cells))
        centres = np.column_stack([np.bincount(cell, x) / counts for x in raw.T])
        return self._regions(stimuli), centres

    def _regions(self, stimuli: np.ndarray) -> np.ndarray:
        """[S] the point of each of these scaled stimuli, or `ABSENT` in a cell without one."""
        return self._point_of_cell[self._cells(self.observed.layout.unscale(stimuli))]

    def _cells(self, raw: np.ndarray) -> np.ndarray:
        """[S] the cell of the grid that is nearest to each of the stimuli ``raw[S, F]``."""
        cuts = _REGIONS[raw.shape[1]]
        digits = np.clip((raw - self._low) / self._span * cuts + 1e-9, 0, cuts - 1).astype(int)
        return np.asarray(digits @ cuts ** np.arange(raw.shape[1]))

    def points_of(self, trials: Trials) -> np.ndarray:
        """[S] the point of each of these trials' stimuli, which a Gaussian task samples anew."""
        assert self.points is not None
        stimuli, known = trials.column("stimuli"), self.observed.column("stimuli")
        if stimuli is known or np.array_equal(stimuli, known):
            return self.points[0]
        if self.by_region:
            return self._regions(stimuli)
        places = {known[i].tobytes(): point for i, point in enumerate(self.points[0])}
        return np.array([places.get(row.tobytes(), ABSENT) for row in stimuli])

    @cached_property
    def labels(self) -> list[str]:
        assert self.points is not None
        columns = self.observed.layout.to_columns(self.points[1]).values()
        rows = zip(*(column.tolist() for column in columns), strict=True)
        cells = [[x if isinstance(x, str) else f"{x:.4g}" for x in row] for row in rows]
        digits = len(cells[0]) > 2 and all(len(x) == 1 for row in cells for x in row)
        return [("" if digits else ", ").join(row) for row in cells]  # such as 11001

    def named(self, noun: str) -> str:
        return f"{noun} ({', '.join(self.observed.layout.dimensions)})"


def _over_trials(
    trials: Trials, answers: Answers, bins: _Bins, *, is_observed: bool
) -> list[Statistic]:
    """Accuracy so far in each series, and the learning curve."""
    curve_points, series = bins.curve_points, np.repeat(np.arange(len(bins.lengths)), bins.lengths)
    cumulative = np.full((trials.n_subjects, len(series)), np.nan)
    tallies = np.zeros((2, trials.n_subjects, len(curve_points.codes)), np.int32)
    learning_curves(
        answers, bins.within(trials), curve_points.codes, bins.starts, cumulative, tallies
    )
    return [
        Statistic(
            "cumulative accuracy",
            "trial",
            "accuracy so far",
            np.arange(len(series)) + 1,
            cumulative,
            series=series,
            weights=_answers_so_far(trials, answers, bins) if is_observed else None,
        ),
        Statistic(
            f"accuracy {curve_points.name}",
            curve_points.x_label,
            "accuracy",
            curve_points.x,
            _ratio(*tallies),
            series=curve_points.series,
            test=curve_points.test,
            weights=tallies[1],
        ),
    ]


def _answers_so_far(trials: Trials, answers: Answers, bins: _Bins) -> np.ndarray:
    """[J, trials] the answers so far in each series. The count stays after a subject stops."""
    series, place = series_places(trials)
    counts = np.zeros((trials.n_subjects, bins.starts[-1]), np.int32)
    counts[trials.owner, bins.starts[series] + place] = (answers.key >= 0) & (answers.response >= 0)
    for own in np.split(counts, bins.starts[1:-1], axis=1):
        own.cumsum(axis=1, out=own)
    return counts


def _by_stimulus(
    trials: Trials, answers: Answers, bins: _Bins
) -> tuple[Statistic, list[Statistic]]:
    """Accuracy by stimulus or category, and each response's proportion (of two, the first's)."""

    def tally(item: np.ndarray, point: np.ndarray, points: int, responses: int) -> np.ndarray:
        """[2 + responses, J, points] the right answers, all answers, and each response."""
        found = np.zeros((2 + responses, trials.n_subjects, points), np.int32)
        responses_by_point(answers, item, point, found[:2], found[2:])
        return found

    categories, shares = list(trials.layout.categories), []
    if bins.points is not None:
        stimuli, noun = bins.points[1], "region" if bins.by_region else "stimulus"
        responses = len(categories) if len(stimuli) * len(categories) <= _MOST_SHARES else 0
        found = tally(trials.column("stimulus"), bins.points_of(trials), len(stimuli), responses)
        answered = found[2:].sum(axis=0)
        shares = [
            Statistic(
                f"share of {label} by {noun}",
                bins.named(noun),
                "share of responses",
                bins.labels,
                values,
                panel=f"responses by {noun}",
                line=label,
                stimuli=stimuli,
                weights=answered,
            )
            for label, values in zip(
                categories,
                _ratio(found[2 : 3 if responses == 2 else None], answered),
                strict=False,
            )
        ]
        if not bins.by_region and len(stimuli) <= _MOST_NAMED:
            return _accuracy_by("stimulus", bins.named("stimulus"), bins.labels, found), shares
    found = tally(answers.key, np.arange(len(categories)), len(categories), 0)
    return _accuracy_by("category", "category", categories, found), shares


def _accuracy_by(noun: str, x_label: str, labels: list[str], tallies: np.ndarray) -> Statistic:
    right, answered = tallies[:2]
    accuracy = _ratio(right, answered)
    return Statistic(f"accuracy by {noun}", x_label, "accuracy", labels, accuracy, weights=answered)
