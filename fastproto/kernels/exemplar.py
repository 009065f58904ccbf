"""The exemplar learner: evidence is the recency-weighted mean similarity to a category's members.

    l = log Σ u·exp(−c·distance) − log Σ u,     u = exp(−decay·age)

Members with the same features share a slot that holds their summed u, so the cost of a trial
grows with the distinct stimuli and not with the trials. Weights are logarithms, relative to the
category's youngest member, so nothing underflows. In a simulation each lane fills its own slots.
"""

from typing import NamedTuple

import numpy as np

from fastproto.kernels.elementary import exp, log
from fastproto.kernels.jit import kernel, step
from fastproto.kernels.lanes import Lanes, Rows, after, any_lane, at_least, at_most, splat, where
from fastproto.kernels.learning import Agents, Batch, Observed, Scores, score_loop, simulate_loop

_LOG_LIMIT = 100.0  # log c and log decay act as if cut off here
_NOTHING = -1e100  # the logarithm of no weight

# Rows of the state: log c, log decay, F weights, the globals, K headers, then the slots, with the
# categories interleaved so that no capacity has to be known.
_LOG_C, _LOG_DECAY, _WEIGHTS = 0, 1, 2
_C, _DECAY, _AWAITED, _GLOBALS = 0, 1, 2, 3
_OPEN, _FILLED, _AGE, _LOG_TOTAL, _HEADER = 0, 1, 2, 3, 4  # slots open in any lane, and in each
_LOG_WEIGHT, _TERM, _FEATURES = 0, 1, 2


class Setup(NamedTuple):
    categories: int
    features: int
    taught: np.ndarray  # [N] how many categories get feedback in each row's series


def state_rows(categories: int, features: int) -> int:
    return _WEIGHTS + features + _GLOBALS + categories * _HEADER


def memory_rows(categories: int, features: int, stimuli: int) -> int:
    """The rows that follow the state, for a series with this many distinct stimuli."""
    return stimuli * categories * (_FEATURES + features)


@step
def _globals(state: Rows, setup: Setup) -> Rows:
    return after(state, _WEIGHTS + setup.features)


@step
def _header(state: Rows, setup: Setup, c: int) -> Rows:
    return after(_globals(state, setup), _GLOBALS + c * _HEADER)


@step
def _slot(state: Rows, setup: Setup, c: int, s: int) -> Rows:
    slots = _header(state, setup, setup.categories)
    return after(slots, (s * setup.categories + c) * (_FEATURES + setup.features))


@step
def _log_one_more(log_weight: Lanes) -> Lanes:
    return log(exp(log_weight) + 1.0)


@step
def _start(state: Rows, setup: Setup, row: int) -> None:
    shared = _globals(state, setup)
    shared[_C] = exp(at_most(state[_LOG_C], _LOG_LIMIT))
    shared[_DECAY] = exp(at_most(state[_LOG_DECAY], _LOG_LIMIT))
    shared[_AWAITED] = float(setup.taught[row])
    for c in range(setup.categories):
        header = _header(state, setup, c)
        header[_OPEN], header[_FILLED], header[_AGE], header[_LOG_TOTAL] = 0.0, 0.0, 0.0, _NOTHING


@step
def _weigh(state: Rows, setup: Setup, x: Rows, evidence: Rows) -> None:
    shared = _globals(state, setup)
    for c in range(setup.categories):
        header = _header(state, setup, c)
        header[_AGE] = header[_AGE] + 1.0
        largest = splat(state, _NOTHING)
        for s in range(int(header[_OPEN, 0])):
            slot, distance = _slot(state, setup, c, s), splat(state, 0.0)
            for f in range(setup.features):
                distance = distance + state[_WEIGHTS + f] * abs(x[f] - slot[_FEATURES + f])
            slot[_TERM] = slot[_LOG_WEIGHT] - shared[_C] * distance
            largest = at_least(largest, slot[_TERM])
        total = splat(state, 1e-300)
        for s in range(int(header[_OPEN, 0])):
            total = total + exp(_slot(state, setup, c, s)[_TERM] - largest)
        known = where(header[_FILLED] > 0.0, largest + log(total) - header[_LOG_TOTAL], _NOTHING)
        evidence[c] = where(shared[_AWAITED] > 0.0, 0.0, known)


@step
def _learn(state: Rows, setup: Setup, x: Rows, c: int, share: Lanes) -> None:
    shared, header = _globals(state, setup), _header(state, setup, c)
    taught, filled = splat(state, 0.0) < share, header[_FILLED]
    if not any_lane(taught):
        return
    fade = shared[_DECAY] * header[_AGE] * share
    fresh = where(taught, filled, -1.0)  # the slot to fill, in lanes where none holds x yet
    for s in range(int(header[_OPEN, 0])):
        slot, apart = _slot(state, setup, c, s), where(filled > s, 0.0, 1.0)
        for f in range(setup.features):
            apart = apart + abs(x[f] - slot[_FEATURES + f])
        same, weight = taught & (apart == 0.0), slot[_LOG_WEIGHT] - fade
        if any_lane(same):
            weight, fresh = where(same, _log_one_more(weight), weight), where(same, -1.0, fresh)
        slot[_LOG_WEIGHT] = weight
    if any_lane(fresh >= 0.0):
        _store(state, setup, x, c, fresh)
    shared[_AWAITED] = shared[_AWAITED] - where(taught & (filled == 0.0), 1.0, 0.0)
    header[_LOG_TOTAL] = where(taught, _log_one_more(header[_LOG_TOTAL] - fade), header[_LOG_TOTAL])
    header[_AGE] = where(taught, 0.0, header[_AGE])


@step
def _store(state: Rows, setup: Setup, x: Rows, c: int, fresh: Lanes) -> None:
    """Put x into each lane's slot number `fresh`, where that is not negative."""
    header = _header(state, setup, c)
    s = int(header[_OPEN, 0])
    if any_lane(fresh == s):
        slot = _slot(state, setup, c, s)
        slot[_LOG_WEIGHT], header[_OPEN] = _NOTHING, s + 1.0
        for f in range(setup.features):
            slot[_FEATURES + f] = 0.0
    while any_lane((fresh >= 0.0) & (fresh <= s)):
        if any_lane(fresh == s):
            slot = _slot(state, setup, c, s)
            slot[_LOG_WEIGHT] = where(fresh == s, 0.0, slot[_LOG_WEIGHT])
            for f in range(setup.features):
                slot[_FEATURES + f] = where(fresh == s, x[f], slot[_FEATURES + f])
        s -= 1
    header[_FILLED] = header[_FILLED] + where(fresh >= 0.0, 1.0, 0.0)


@kernel
def score(setup: Setup, seen: Observed, batch: Batch, out: Scores) -> None:
    score_loop(_start, _weigh, _learn, setup, seen, batch, out)


@kernel
def simulate(setup: Setup, agents: Agents, batch: Batch) -> None:
    simulate_loop(_start, _weigh, _learn, setup, agents, batch)
