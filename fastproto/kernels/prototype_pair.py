"""The one-variance prototype learner at its fastest: two categories and no temperature.

The steps are those of `fastproto.kernels.prototype`. Only the odds of one category against the
other are needed, ``ratio**(F/2) · 2**gap``, which take one exponential and no logarithm.

Each kernel holds its loop twice: once with two features and no options as constants, which the
compiler unrolls, and once in general.
"""

import numpy as np

from fastproto.kernels.batch import gather, scatter
from fastproto.kernels.choice import BIAS, FLOOR, LAPSE, RUN
from fastproto.kernels.elementary import LOG2_E, exp2, log
from fastproto.kernels.jit import kernel, step
from fastproto.kernels.lanes import Lanes, Rows, at_least, at_most, lane_count, splat, sqrt, where
from fastproto.kernels.learning import CHANCE, Agents, Batch, Observed, carve, present, record, seat
from fastproto.kernels.prototype import (
    INVERSE,
    PRECISION,
    VARIANCE,
    Setup,
    belief_of,
    distance,
    move,
    predict,
    rates_of,
    start,
    update,
)

MOST_FEATURES = 8  # for which a ratio of variances, to the power F/2, stays in range


@step
def _rarity(
    gap: Lanes, ratio: Lanes, features: int, options: Rows, has_options: bool, c: int
) -> Lanes:
    """One over the probability of category c, from the log2 odds and spread ratio against it."""
    if has_options:
        gap = gap + (options[BIAS + 1 - c] - options[BIAS + c]) * LOG2_E
    odds = exp2(gap)
    for _ in range(features // 2):
        odds = odds * ratio
    if features % 2:
        odds = odds * sqrt(ratio)
    rarity = 1.0 + odds
    if has_options:
        rarity = at_most(rarity, 1e100)
        rarity = rarity / (1.0 + options[LAPSE] * (0.5 * rarity - 1.0))
    return rarity


@step
def _total_loop(
    setup: Setup, seen: Observed, batch: Batch, out: np.ndarray, features: int, plain: bool
) -> None:
    spare, options, scale, _, state = carve(batch, features)
    attends, has_options = setup.attends and not plain, batch.options.shape[1] > 0 and not plain
    rates = rates_of(state, features)
    for j in range(len(seen.offsets) - 1):
        for first in range(0, out.shape[1], lane_count(state)):
            gather(state, batch.own[j], first)
            gather(options, batch.options[j], first)
            total = splat(state, 0.0)
            for run in range(seen.offsets[j], seen.offsets[j + 1], RUN):
                length = min(RUN, seen.offsets[j + 1] - run)
                # The filter is a chain and the exponentials are not, so each gets its own loop.
                for i in range(length):
                    t = np.uint64(run + i)
                    if seen.restart[t]:
                        start(state, setup)
                        scale[0] = rates[PRECISION] * LOG2_E
                    x = seen.stimuli[np.uint32(seen.stimulus[t])]
                    c = np.int64(seen.feedback[t] > 0)
                    taught, other = belief_of(state, features, c), belief_of(state, features, 1 - c)
                    variance, spread, inverse = predict(taught, rates)
                    other[VARIANCE], other_spread, other_inverse = predict(other, rates)
                    near = distance(state, taught, x, features, attends) * inverse
                    gap = near - distance(state, other, x, features, attends) * other_inverse
                    if seen.feedback[t] >= 0:
                        variance = variance * inverse
                        move(taught, x, features, variance)
                    taught[VARIANCE] = variance
                    if seen.response[t] == c:
                        spare[2 * i], spare[2 * i + 1] = gap * scale[0], spread * other_inverse
                    else:
                        spare[2 * i + 1], spare[2 * i] = other_spread * inverse, -gap * scale[0]
                product = splat(state, 1.0)
                for i in range(length):
                    c = np.int64(seen.response[np.uint64(run + i)])
                    if c >= 0:
                        gap, ratio = spare[2 * i], spare[2 * i + 1]
                        rarity = _rarity(gap, ratio, features, options, has_options, c)
                        product = product * at_most(at_least(rarity, 1 / (1 - FLOOR)), 1 / FLOOR)
                total = total - log(product)
            spare[0] = total
            scatter(spare, 0, out[j], first)


@step
def _simulate_loop(setup: Setup, agents: Agents, batch: Batch, features: int, plain: bool) -> None:
    spare, options, _, x, state = carve(batch, features)
    attends, has_options = setup.attends and not plain, batch.options.shape[1] > 0 and not plain
    rates = rates_of(state, features)
    zero, one = belief_of(state, features, 0), belief_of(state, features, 1)
    for first in range(0, len(agents.keys), lane_count(state)):
        seat(agents, batch, first, features)
        start(state, setup)
        for t in range(agents.response.shape[1]):
            zero[VARIANCE], spread, zero[INVERSE] = predict(zero, rates)
            one[VARIANCE], _spread, one[INVERSE] = predict(one, rates)
            present(agents, first, t, spare, x, features)
            near = distance(state, zero, x, features, attends) * zero[INVERSE]
            gap = near - distance(state, one, x, features, attends) * one[INVERSE]
            gap = gap * (rates[PRECISION] * LOG2_E)
            rarity = _rarity(gap, spread * one[INVERSE], features, options, has_options, 0)
            response = where(spare[CHANCE] * rarity > 1.0, 1.0, 0.0)
            shown = record(agents, first, t, spare, response, 2)
            update(zero, x, features, zero[VARIANCE], zero[INVERSE], 1.0 - shown)
            update(one, x, features, one[VARIANCE], one[INVERSE], shown)


@step
def _is_plain(setup: Setup, batch: Batch) -> bool:
    return setup.start_mean.shape[1] == 2 and not setup.attends and batch.options.shape[1] == 0


@kernel
def total(setup: Setup, seen: Observed, batch: Batch, out: np.ndarray) -> None:
    """Write each data set's log-likelihood into ``out[J, n]``."""
    if _is_plain(setup, batch):
        _total_loop(setup, seen, batch, out, 2, True)
    else:
        _total_loop(setup, seen, batch, out, setup.start_mean.shape[1], False)


@kernel
def simulate(setup: Setup, agents: Agents, batch: Batch) -> None:
    if _is_plain(setup, batch):
        _simulate_loop(setup, agents, batch, 2, True)
    else:
        _simulate_loop(setup, agents, batch, setup.start_mean.shape[1], False)
