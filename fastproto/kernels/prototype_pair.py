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
from fastproto.kernels.lanes import (
    Lanes,
    Rows,
    after,
    at_least,
    at_most,
    lane_count,
    splat,
    sqrt,
    where,
)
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
def _odds(gap: Lanes, ratio: Lanes, features: int, options: Rows, biased: bool, c: int) -> Lanes:
    """The odds against category c, given its gap and its spread over the other's."""
    if biased:
        gap = gap + (options[BIAS + 1 - c] - options[BIAS + c]) * LOG2_E
    odds = exp2(gap)
    for _ in range(features // 2):
        odds = odds * ratio
    return odds * sqrt(ratio) if features % 2 else odds


@step
def _rarity(odds: Lanes, options: Rows, lapses: bool) -> Lanes:
    """One over the probability of a response that has these odds against it."""
    if not lapses:
        return 1.0 + odds
    rarity = 1.0 + at_most(odds, 1e100)
    return rarity / (1.0 + options[LAPSE] * (0.5 * rarity - 1.0))


@step
def _advance(
    state: Rows, x: np.ndarray, features: int, attends: bool, c: int, taught: bool, out: Rows
) -> None:
    """One trial of the filter, which leaves category c's gap and spread ratio in `out`."""
    rates = rates_of(state, features)
    mine, other = belief_of(state, features, c), belief_of(state, features, 1 - c)
    variance, spread, inverse = predict(mine, rates)
    other[VARIANCE], _, other_inverse = predict(other, rates)
    out[1] = spread * other_inverse
    gain = variance * inverse
    mine[VARIANCE] = gain if taught else variance
    near = distance(state, mine, x, features, attends) * inverse
    if taught:
        move(mine, x, features, gain)
    out[0] = near - distance(state, other, x, features, attends) * other_inverse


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
                        start(state, setup, run + i)
                        scale[0] = rates[PRECISION] * LOG2_E
                    x = seen.stimuli[np.uint32(seen.stimulus[t])]
                    c = np.int64(seen.feedback[t])
                    if c >= 0:
                        _advance(state, x, features, attends, c, True, after(spare, 2 * i))
                    else:
                        _advance(state, x, features, attends, 0, False, after(spare, 2 * i))
                product = splat(state, 1.0)
                for i in range(length):
                    t = np.uint64(run + i)
                    if seen.response[t] >= 0:
                        c = np.int64(seen.feedback[t] > 0)
                        gap, ratio = spare[2 * i] * scale[0], spare[2 * i + 1]
                        odds = _odds(gap, ratio, features, options, has_options, c)
                        if seen.response[t] != c:
                            odds = 1.0 / odds
                        rarity = _rarity(odds, options, has_options)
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
        start(state, setup, 0)
        for t in range(agents.response.shape[1]):
            zero[VARIANCE], spread, zero[INVERSE] = predict(zero, rates)
            one[VARIANCE], _spread, one[INVERSE] = predict(one, rates)
            present(agents, first, t, spare, x, features)
            near = distance(state, zero, x, features, attends) * zero[INVERSE]
            gap = near - distance(state, one, x, features, attends) * one[INVERSE]
            gap = gap * (rates[PRECISION] * LOG2_E)
            odds = _odds(gap, spread * one[INVERSE], features, options, has_options, 0)
            rarity = _rarity(odds, options, has_options)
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
