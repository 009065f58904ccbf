"""The exemplar learner: evidence is the recency-weighted mean similarity to a category's members.

    l = log Σ u·exp(−c·distance) − log Σ u,     u = exp(−decay·age)

Members with the same features share a slot that holds their summed u, so the cost of a trial
grows with the distinct stimuli and not with the trials. Ages count from the category's youngest
member, so its u is 1. In a simulation each lane fills its own slots.

A slot costs no exponential. With X = exp(c·w·x) for each feature of the stimulus, and E the same
for the member, the similarity is the product of the min(X/E, E/X). Where that could underflow, a
lane is *steep* for the rest of its series, and sums in logarithms.
"""

from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import kernel, step
from fastproto.kernels.lanes import Lanes, Rows, after, any_lane, at_least, at_most, splat, where
from fastproto.kernels.lanes.elementary import exp, log
from fastproto.kernels.learners.learning import (
    Agents,
    Batch,
    Observed,
    Scores,
    score_loop,
    simulate_loop,
)

_LOG_LIMIT = 100.0  # log c and log decay act as if cut off here
_NOTHING = -1e100  # the logarithm of no weight
_STEEP = 150.0  # of Σ |c·w·x|. Up to here, every similarity is above 1e-131,
_FAINT = 2e-154  # beside which a weight this small is lost in rounding

# Rows of the state: log c, log decay, F weights, the globals, the stimulus's F triples, K headers,
# then the slots, with the categories interleaved so that no capacity has to be known.
_LOG_C, _LOG_DECAY, _WEIGHTS = 0, 1, 2
_C, _DECAY, _AWAITED, _NOW, _REACH, _GLOBALS = 0, 1, 2, 3, 4, 5  # the reach is the most Σ |c·w·x|
_X, _UP, _DOWN, _TRIPLE = 0, 1, 2, 3  # x, X and 1/X
_OPEN, _FILLED, _YOUNGEST, _MASS, _HEADER = 0, 1, 2, 3, 4  # slots open in any lane, and in each
_U, _SEEN, _U_THEN, _TERM, _TRIPLES = 0, 1, 2, 3, 4  # a slot's u, its latest trial, and its u there


class Setup(NamedTuple):
    categories: int
    features: int
    centre: float  # of the feature scale, from which x is measured
    taught: np.ndarray  # [N] how many categories get feedback in each row's series


def state_rows(categories: int, features: int) -> int:
    return _WEIGHTS + (1 + _TRIPLE) * features + _GLOBALS + categories * _HEADER


def memory_rows(categories: int, features: int, stimuli: int) -> int:
    """The rows that follow the state, for a series with this many distinct stimuli."""
    return stimuli * categories * (_TRIPLES + _TRIPLE * features)


@step
def _globals(state: Rows, setup: Setup) -> Rows:
    return after(state, _WEIGHTS + setup.features)


@step
def _shown(state: Rows, setup: Setup, f: int) -> Rows:
    return after(_globals(state, setup), _GLOBALS + f * _TRIPLE)


@step
def _header(state: Rows, setup: Setup, c: int) -> Rows:
    return after(_shown(state, setup, setup.features), c * _HEADER)


@step
def _slot(state: Rows, setup: Setup, c: int, s: int) -> Rows:
    slots = _header(state, setup, setup.categories)
    return after(slots, (s * setup.categories + c) * (_TRIPLES + _TRIPLE * setup.features))


@step
def _stored(slot: Rows, f: int) -> Rows:
    return after(slot, _TRIPLES + f * _TRIPLE)


@step
def _start(state: Rows, setup: Setup, row: int) -> None:
    shared = _globals(state, setup)
    shared[_C] = exp(at_most(state[_LOG_C], _LOG_LIMIT))
    shared[_DECAY] = exp(at_most(state[_LOG_DECAY], _LOG_LIMIT))
    shared[_AWAITED] = float(max(setup.taught[row], 1))  # with no feedback at all, it stays flat
    shared[_NOW], shared[_REACH] = 0.0, 0.0
    for c in range(setup.categories):
        header = _header(state, setup, c)
        header[_OPEN], header[_FILLED], header[_YOUNGEST], header[_MASS] = 0.0, 0.0, 0.0, _FAINT


@step
def _by_products(state: Rows, setup: Setup, c: int) -> Lanes:
    """Category c's evidence, in lanes that are not steep."""
    header, total = _header(state, setup, c), splat(state, 1e-300)
    for s in range(int(header[_OPEN, 0])):
        slot = _slot(state, setup, c, s)
        term = slot[_U]
        for f in range(setup.features):
            shown, stored = _shown(state, setup, f), _stored(slot, f)
            term = term * at_most(shown[_UP] * stored[_DOWN], shown[_DOWN] * stored[_UP])
        total = total + term
    return log(total / header[_MASS])


@step
def _by_logarithms(state: Rows, setup: Setup, x: Rows, c: int) -> Lanes:
    """The same, in any lane."""
    shared, header = _globals(state, setup), _header(state, setup, c)
    largest, total = splat(state, _NOTHING), splat(state, 1e-300)
    for s in range(int(header[_OPEN, 0])):
        slot, distance = _slot(state, setup, c, s), splat(state, 0.0)
        for f in range(setup.features):
            distance = distance + state[_WEIGHTS + f] * abs(x[f] - _stored(slot, f)[_X])
        term = shared[_DECAY] * (slot[_SEEN] - header[_YOUNGEST]) - shared[_C] * distance
        slot[_TERM] = where(header[_FILLED] > s, term, _NOTHING)
        largest = at_least(largest, slot[_TERM])
    for s in range(int(header[_OPEN, 0])):
        slot = _slot(state, setup, c, s)
        total = total + slot[_U_THEN] * exp(slot[_TERM] - largest)
    return largest + log(total / header[_MASS])


@step
def _weigh(state: Rows, setup: Setup, x: Rows, evidence: Rows) -> None:
    shared, reach = _globals(state, setup), splat(state, 0.0)
    for f in range(setup.features):
        shown, power = (
            _shown(state, setup, f),
            shared[_C] * state[_WEIGHTS + f] * (x[f] - setup.centre),
        )
        shown[_X], shown[_UP], reach = x[f], exp(power), reach + abs(power)
        shown[_DOWN] = 1.0 / shown[_UP]
    shared[_NOW], shared[_REACH] = shared[_NOW] + 1.0, at_least(shared[_REACH], reach)
    for c in range(setup.categories):
        known = _by_products(state, setup, c)
        if any_lane(shared[_REACH] > _STEEP):
            known = where(shared[_REACH] > _STEEP, _by_logarithms(state, setup, x, c), known)
        known = where(_header(state, setup, c)[_FILLED] > 0.0, known, _NOTHING)
        evidence[c] = where(shared[_AWAITED] > 0.0, 0.0, known)


@step
def _learn(state: Rows, setup: Setup, x: Rows, c: int, share: Lanes) -> None:
    shared, header = _globals(state, setup), _header(state, setup, c)
    taught, filled = splat(state, 0.0) < share, header[_FILLED]
    if not any_lane(taught):
        return
    fade = at_least(exp(shared[_DECAY] * (header[_YOUNGEST] - shared[_NOW]) * share), _FAINT)
    fresh = where(taught, filled, -1.0)  # the slot to fill, in lanes where none holds x yet
    for s in range(int(header[_OPEN, 0])):
        slot = _slot(state, setup, c, s)
        slot[_U] = at_least(slot[_U] * fade, _FAINT)
        if any_lane(x[0] == _stored(slot, 0)[_X]):
            same = fresh > s
            for f in range(setup.features):
                same = same & (x[f] == _stored(slot, f)[_X])
            if any_lane(same):
                _renew(slot, same, slot[_U] + 1.0, shared[_NOW])
                fresh = where(same, -1.0, fresh)
    if any_lane(fresh >= 0.0):
        _store(state, setup, c, fresh)
    shared[_AWAITED] = shared[_AWAITED] - where(taught & (filled == 0.0), 1.0, 0.0)
    header[_MASS] = header[_MASS] * fade + share
    header[_YOUNGEST] = where(taught, shared[_NOW], header[_YOUNGEST])


@step
def _renew(slot: Rows, lanes: Lanes, u: Lanes, now: Lanes) -> None:
    slot[_U], slot[_U_THEN] = where(lanes, u, slot[_U]), where(lanes, u, slot[_U_THEN])
    slot[_SEEN] = where(lanes, now, slot[_SEEN])


@step
def _store(state: Rows, setup: Setup, c: int, fresh: Lanes) -> None:
    """Put the stimulus into each lane's slot number `fresh`, where that is not negative."""
    header, shown, rows = (
        _header(state, setup, c),
        _shown(state, setup, 0),
        _TRIPLE * setup.features,
    )
    s = int(header[_OPEN, 0])
    if any_lane(fresh == s):
        slot = _slot(state, setup, c, s)
        slot[_U], slot[_SEEN], slot[_U_THEN], header[_OPEN] = 0.0, 0.0, 0.0, s + 1.0
        for row in range(rows):
            slot[_TRIPLES + row] = shown[row]
    while any_lane((fresh >= 0.0) & (fresh <= s)):
        if any_lane(fresh == s):
            slot = _slot(state, setup, c, s)
            _renew(slot, fresh == s, splat(state, 1.0), _globals(state, setup)[_NOW])
            for row in range(rows):
                slot[_TRIPLES + row] = where(fresh == s, shown[row], slot[_TRIPLES + row])
        s -= 1
    header[_FILLED] = header[_FILLED] + where(fresh >= 0.0, 1.0, 0.0)


@kernel
def score(setup: Setup, seen: Observed, batch: Batch, out: Scores) -> None:
    score_loop(_start, _weigh, _learn, setup, seen, batch, out)


@kernel
def simulate(setup: Setup, agents: Agents, batch: Batch) -> None:
    simulate_loop(_start, _weigh, _learn, setup, agents, batch)
