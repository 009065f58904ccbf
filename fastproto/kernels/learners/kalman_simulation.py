"""Simulating the one-variance prototype learner on shuffled blocks, with an agent in each lane.

Trials are processed in runs, which are transposed into the lanes, answered, and copied out.
"""

from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import inlined, kernel
from fastproto.kernels.lanes import Lanes, Rows, after, lane_count, splat, where
from fastproto.kernels.lanes.batch import gather
from fastproto.kernels.lanes.elementary import LOG2_E, log
from fastproto.kernels.learners.choice import exponentiate, inverse_probability, respond
from fastproto.kernels.learners.kalman import (
    FIRST_VARIANCE,
    GROWTH,
    PRECISION,
    RENEWAL,
    Filter,
    FilterBatch,
    Known,
    filter_of,
    odds_against,
    reset_means,
    set_rates,
)
from fastproto.kernels.scenario import Schedule
from fastproto.kernels.streams import uniforms

_LABEL, _CHANCE, _GAP, _RATIO, _STIMULUS = range(5)  # the rows of a trial that is laid out
_RUN = 32  # trials that are laid out in lanes at once
_STREAK, _FLIPS, _SPREADS = range(3)  # free rows; then K predictive variances, K odds, the run


class Agents(NamedTuple):
    """J simulated agents: their schedule, their random streams, and the output arrays."""

    schedule: Schedule
    keys: np.ndarray  # [J]
    feedback: np.ndarray  # [J, T]
    response: np.ndarray  # [J, T]


def free_rows(categories: int, features: int) -> int:
    return _SPREADS + 2 * categories + _RUN * (_STIMULUS + features)


@inlined
def _lay_out(agents: Agents, first: int, run: int, trials: Rows, features: int) -> int:
    """Lay out the trials from `run` on, and return how many. Spare lanes repeat the last agent."""
    schedule, rows = agents.schedule, _STIMULUS + features
    length = min(_RUN, schedule.label.shape[1] - run)
    for k in range(lane_count(trials)):
        j = min(first + k, len(agents.keys) - 1)
        labels, shown, key = schedule.label[j, run:], schedule.stimulus[j, run:], agents.keys[j]
        for i in range(length):
            trial, stimulus = after(trials, i * rows), np.uint32(shown[i])
            trial[_LABEL, k] = float(labels[i])
            for f in range(features):
                trial[_STIMULUS + f, k] = schedule.stimuli[stimulus, f]
        trials[_CHANCE, k] = np.uint64(key).view(np.float64)
    keys = trials[_CHANCE]
    for i in range(length):
        trials[i * rows + _CHANCE] = uniforms(keys, run + i)
    return length


@inlined
def _flip(own: Filter, trial: Rows) -> None:
    """Replace a trial's scheduled label by the feedback to show."""
    shown = trial[_LABEL] + own.free[_FLIPS]
    trial[_LABEL] = where(shown >= own.categories, shown - own.categories, shown)


@inlined
def _filter_step(own: Filter, trial: Rows, c: int) -> tuple[Lanes, Lanes, Lanes]:
    """Update category c, and return s, 1/s and |x − m|²/s from before the update."""
    x, mean = after(trial, _STIMULUS), after(own.mean, c * own.features)
    spread, taught, squared = own.free[_SPREADS + c], trial[_LABEL] == c, splat(x, -0.0)
    inverse = 1.0 / spread
    remaining = where(taught, inverse, 1.0)
    own.free[_SPREADS + c] = where(taught, own.rates[RENEWAL] - inverse, spread + own.rates[GROWTH])
    for f in range(own.features):
        error = x[f] - mean[f]
        mean[f] = x[f] - remaining * error
        if own.attends:
            error = error * own.weights[f]
        squared = squared + error * error
    return spread, inverse, squared * inverse


@inlined
def _note_response(own: Filter, trial: Rows, response: Lanes, streak: float) -> None:
    """Pack the response beside the feedback, and reverse the labels after a streak."""
    if streak < np.inf:
        run = where(response == trial[_LABEL], own.free[_STREAK] + 1.0, 0.0)
        flips = where(run >= streak, own.free[_FLIPS] + 1.0, own.free[_FLIPS])
        own.free[_STREAK] = where(run >= streak, 0.0, run)
        own.free[_FLIPS] = where(flips >= own.categories, 0.0, flips)
    trial[_LABEL] = trial[_LABEL] * 65536.0 + response


@inlined
def _copy_out(agents: Agents, first: int, run: int, trials: Rows, features: int) -> None:
    for k in range(min(lane_count(trials), len(agents.keys) - first)):
        feedback, response = agents.feedback[first + k, run:], agents.response[first + k, run:]
        for i in range(min(_RUN, len(feedback))):
            both = np.int32(trials[i * (_STIMULUS + features) + _LABEL, k])
            feedback[i], response[i] = both >> 16, both & 65535


@inlined
def _answer_two(own: Filter, trials: Rows, length: int, streak: float) -> None:
    """Without reversals, the filter runs ahead of the responses, which hides its latency."""
    ahead, rows = _RUN if streak == np.inf else 1, _STIMULUS + own.features
    for head in range(0, length, ahead):
        for i in range(head, min(head + ahead, length)):
            trial = after(trials, i * rows)
            _flip(own, trial)
            spread, _, misfit = _filter_step(own, trial, 0)
            _, inverse, rival = _filter_step(own, trial, 1)
            trial[_GAP], trial[_RATIO] = (misfit - rival) * own.rates[PRECISION], spread * inverse
        for i in range(head, min(head + ahead, length)):
            trial = after(trials, i * rows)
            odds = odds_against(own, 0, 1, trial[_GAP], trial[_RATIO])
            second = (
                trial[_CHANCE]
                * inverse_probability(odds, own.categories, own.options, own.has_options)
                > 1.0
            )
            _note_response(own, trial, where(second, 1.0, 0.0), streak)


@inlined
def _answer_many(own: Filter, trials: Rows, length: int, streak: float) -> None:
    odds = after(own.free, _SPREADS + own.categories)
    for i in range(length):
        trial = after(trials, i * (_STIMULUS + own.features))
        _flip(own, trial)
        for c in range(own.categories):
            spread, _, misfit = _filter_step(own, trial, c)
            odds[c] = -0.5 * own.features * log(spread) - misfit * own.rates[PRECISION] / LOG2_E
        total = exponentiate(odds, own.categories, own.options, own.has_options)
        chosen = respond(odds, total, own.categories, own.options, own.has_options, trial[_CHANCE])
        _note_response(own, trial, chosen, streak)


@kernel
def simulate(known: Known, batch: FilterBatch, agents: Agents) -> None:
    """The batch is one subject whose n values are the agents."""
    own, streak = filter_of(known, batch), agents.schedule.streak
    trials = after(own.free, _SPREADS + 2 * own.categories)
    for first in range(0, len(agents.keys), lane_count(trials)):
        gather(own.values, batch.values[0], first)
        set_rates(own, batch)
        reset_means(own, batch)
        own.free[_STREAK], own.free[_FLIPS] = 0.0, 0.0
        for c in range(own.categories):
            own.free[_SPREADS + c] = own.rates[FIRST_VARIANCE] + 1.0
        for run in range(0, agents.response.shape[1], _RUN):
            length = _lay_out(agents, first, run, trials, own.features)
            if own.categories == 2:
                _answer_two(own, trials, length, streak)
            else:
                _answer_many(own, trials, length, streak)
            _copy_out(agents, first, run, trials, own.features)
