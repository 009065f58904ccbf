"""The one-variance prototype learner's likelihood at its fastest.

The filter is bound by its divisions and the odds by their multiplications. So a trial is scored
`_LAG` trials after it was filtered, and the processor works on both at once.
"""

import numpy as np

from fastproto.kernels.jit import inlined, kernel
from fastproto.kernels.lanes import Lanes, Rows, after, at_least, at_most, lane_count, splat, store
from fastproto.kernels.lanes.batch import gather
from fastproto.kernels.lanes.elementary import log
from fastproto.kernels.learners.choice import FLOOR, RUN
from fastproto.kernels.learners.kalman import (
    FIRST_SPREAD,
    GROWTH,
    RENEWAL,
    Filter,
    FilterBatch,
    Known,
    filter_of,
    inverse_probability,
    odds_against,
    reset_means,
    set_rates,
)

_LAG, _RING = 2, 4
_MISFIT, _SPREAD = 0, 1  # rows of a category in the ring


def free_rows(categories: int) -> int:
    return 1 + _RING * 2 * categories


@inlined
def _following(own: Filter, c: int, by: int) -> int:
    """The category `by` places after c, in a circle. This order spares the loops a branch on c."""
    if own.categories == 2:
        return c ^ by
    return c + by - own.categories if c + by >= own.categories else c + by


@inlined
def _slot(own: Filter, i: int, c: int) -> Rows:
    """Category c's misfit and spread on trial i, in a ring of the last few trials."""
    return after(own.free, 1 + ((i & (_RING - 1)) * own.categories + c) * 2)


@inlined
def _filter_step(own: Filter, i: int, x: np.ndarray, c: int, taught: bool) -> None:
    """Note category c's misfit on trial i, learn if it is taught, and predict the next spread."""
    now, coming, mean = _slot(own, i, c), _slot(own, i + 1, c), after(own.mean, c * own.features)
    inverse, squared = 1.0 / now[_SPREAD], splat(mean, -0.0)
    coming[_SPREAD] = own.rates[RENEWAL] - inverse if taught else now[_SPREAD] + own.rates[GROWTH]
    for f in range(own.features):
        value = x[f]
        error = value - mean[f]
        if taught:
            mean[f] = value - inverse * error
        if own.attends:
            error = error * own.weights[f]
        squared = squared + error * error
    now[_MISFIT] = squared * inverse


@inlined
def _score_step(own: Filter, i: int, response: int) -> Lanes:
    """One over the bounded probability of trial i's response."""
    chosen, odds = _slot(own, i, response), splat(own.mean, -0.0)
    for by in range(1, own.categories):
        c = _following(own, response, by)
        rival = _slot(own, i, c)
        gap, ratio = chosen[_MISFIT] - rival[_MISFIT], chosen[_SPREAD] / rival[_SPREAD]
        odds = odds + odds_against(own, response, c, gap, ratio)
    return at_most(at_least(inverse_probability(own, odds), 1 / (1 - FLOOR)), 1 / FLOOR)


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
    total = own.free
    for j in range(len(offsets) - 1):
        head, length = offsets[j], offsets[j + 1] - offsets[j]
        for first in range(0, out.shape[1], lane_count(total)):
            gather(own.values, batch.values[j], first)
            set_rates(own, batch)
            total[0], product = 0.0, splat(total, 1.0)
            for i in range(-_LAG, length):
                if i >= 0:
                    t = np.uint64(head + i)
                    if response[t] >= 0:
                        inverse = _score_step(own, i, np.int64(response[t]))
                        product = product * inverse
                        if len(terms):
                            store(-log(inverse), terms[t], first)
                    if i & (RUN - 1) == RUN - 1 or i == length - 1:
                        total[0], product = total[0] - log(product), splat(total, 1.0)
                ahead = i + _LAG
                if ahead < length:
                    t = np.uint64(head + ahead)
                    if restart[t]:
                        reset_means(own, batch)
                        for k in range(own.categories):
                            _slot(own, ahead, k)[_SPREAD] = own.rates[FIRST_SPREAD]
                    x, c = stimuli[np.uint32(stimulus[t])], np.int64(feedback[t])
                    if c >= 0:
                        _filter_step(own, ahead, x, c, True)
                    else:
                        _filter_step(own, ahead, x, 0, False)
                    for by in range(1, own.categories):
                        _filter_step(own, ahead, x, _following(own, max(c, 0), by), False)
            store(total[0], out[j], first)
