"""The one-variance prototype learner's likelihood at its fastest.

As in `loops.score_loop`, a block of trials is first filtered and then scored.
"""

import numpy as np

from fastproto.kernels.jit import inlined, kernel
from fastproto.kernels.lanes import (
    Lanes,
    Rows,
    after,
    lane_count,
    multiply_add,
    products,
    splat,
    store,
)
from fastproto.kernels.lanes.batch import gather
from fastproto.kernels.lanes.elementary import log
from fastproto.kernels.learners.choice import BLOCK, following, inverse_probability
from fastproto.kernels.learners.kalman import (
    FIRST_VARIANCE,
    GROWTH,
    PRECISION,
    Filter,
    FilterBatch,
    Known,
    filter_of,
    odds_against,
    reset_means,
    set_rates,
)

_GAP, _RATIO, _SLOT = range(3)  # the rows of each rival to the response, on each trial of a block


def free_rows(categories: int) -> int:
    """The running product, each category's variance, and then a block's slots."""
    return products.ROWS + categories + BLOCK * _SLOT * (categories - 1)


@inlined
def _slot(own: Filter, i: int, by: int) -> Rows:
    """The rows on trial i of the rival that follows the response `by` places."""
    place = i * (own.categories - 1) + by - 1
    return after(own.free, products.ROWS + own.categories + place * _SLOT)


@inlined
def _filter_step(own: Filter, x: np.ndarray, c: int, taught: bool) -> tuple[Lanes, Lanes, Lanes]:
    """Update category c, and return |x − m|², s and 1/s from before the update."""
    mean = after(own.mean, c * own.features)
    # Keeping s = v + 1 instead of v would round a small drift away.
    variance = own.free[products.ROWS + c]
    predictive = variance + 1.0
    inverse, squared = 1.0 / predictive, splat(mean, -0.0)
    own.free[products.ROWS + c] = (variance * inverse if taught else variance) + own.rates[GROWTH]
    for f in range(own.features):
        value = x[f]
        error = value - mean[f]
        if taught:
            mean[f] = value - inverse * error
        if own.attends:
            error = error * own.weights[f]
        squared = multiply_add(error, error, squared)
    return squared, predictive, inverse


@inlined
def _filter_trial(own: Filter, i: int, x: np.ndarray, response: int, taught: int) -> None:
    """Fill trial i's slots. The category `taught` places after the response gets feedback."""
    squared, predictive, inverse = _filter_step(own, x, response, taught == 0)
    distance = squared * inverse
    for by in range(1, own.categories):
        rival, slot = following(response, by, own.categories), _slot(own, i, by)
        squared, _, inverse = _filter_step(own, x, rival, taught == by)
        # Which of two products LLVM fuses depends on the number of lanes, so we choose.
        slot[_GAP] = multiply_add(-squared, inverse, distance) * own.rates[PRECISION]
        slot[_RATIO] = predictive * inverse


@inlined
def _score_trial(own: Filter, i: int, response: int) -> Lanes:
    """One over the bounded probability of trial i's response."""
    odds = splat(own.mean, -0.0)
    for by in range(1, own.categories):
        rival, slot = following(response, by, own.categories), _slot(own, i, by)
        odds = odds + odds_against(own, response, rival, slot[_GAP], slot[_RATIO])
    return inverse_probability(odds, own.categories, own.options, own.has_options)


@kernel
def score(
    known: Known,
    batch: FilterBatch,
    seen: tuple[np.ndarray, ...],
    out: np.ndarray,
    terms: np.ndarray,
) -> None:
    """Fill ``out[J, n]`` and, if it has rows, ``terms[N, n]`` on the answered trials."""
    offsets, restart, stimuli, stimulus, feedback, response = seen
    own = filter_of(known, batch)
    for j in range(len(offsets) - 1):
        for first in range(0, out.shape[1], lane_count(own.free)):
            gather(own.values, batch.values[j], first)
            set_rates(own, batch)
            products.start(own.free)
            for block in range(offsets[j], offsets[j + 1], BLOCK):
                end = min(block + BLOCK, offsets[j + 1])
                for t in range(np.uint64(block), np.uint64(end)):
                    if restart[t]:
                        reset_means(own, batch)
                        for k in range(own.categories):
                            own.free[products.ROWS + k] = own.rates[FIRST_VARIANCE]
                    i, x = np.int64(t) - block, stimuli[np.uint32(stimulus[t])]
                    c, y = np.int64(max(response[t], 0)), np.int64(feedback[t])
                    # The usual cases are compiled with a constant, and so have no inner branches.
                    if y == c:
                        _filter_trial(own, i, x, c, 0)
                    elif len(known.categories) == 2 and y >= 0:
                        _filter_trial(own, i, x, c, 1)
                    else:
                        _filter_trial(own, i, x, c, (y - c) % own.categories if y >= 0 else -1)
                for t in range(np.uint64(block), np.uint64(end)):
                    if response[t] >= 0:
                        inverse = _score_trial(own, np.int64(t) - block, np.int64(response[t]))
                        products.multiply(own.free, inverse)
                        if len(terms):
                            store(0.0 - log(inverse), terms[t], first)
                    products.keep_in_range(own.free, np.int64(t))
            store(0.0 - products.logarithm(own.free), out[j], first)
