"""The one-variance prototype learner at its fastest: two categories and no temperature.

Only the odds of one category against the other are needed, ``ratio**(F/2) · 2**gap``, which take
one exponential and no logarithm. And a belief holds the spread s = v + 1 that it predicts for the
next trial, which shortens the chain from one trial to the next to a division and a subtraction:

    taught      s = 2 + q/r − 1/s,  m = x − (x − m)/s
    otherwise   s += q/r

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
from fastproto.kernels.learning import (
    CHANCE,
    LABEL,
    STIMULUS,
    Agents,
    Batch,
    Observed,
    answer,
    carve,
    present,
    record,
    seat,
)
from fastproto.kernels.prototype import (
    GROWTH,
    INVERSE,
    MEAN,
    PRECISION,
    VARIANCE,
    Setup,
    Stimulus,
    belief_of,
    distance,
    rates_of,
    start,
)
from fastproto.kernels.scenario import feedback

MOST_FEATURES = 8  # for which a ratio of variances, to the power F/2, stays in range

_SPREAD, _RENEWED = VARIANCE, INVERSE  # what those rows of a belief hold here: s and 2 + q/r


@step
def _begin(state: Rows, setup: Setup, features: int) -> None:
    """Start a series. The precision is scaled so that a gap is a logarithm to base 2."""
    start(state, setup, 0)
    rates = rates_of(state, features)
    rates[PRECISION] = rates[PRECISION] * LOG2_E
    for c in range(2):
        belief = belief_of(state, features, c)
        belief[_SPREAD] = belief[VARIANCE] + rates[GROWTH] + 1.0
        belief[_RENEWED] = 2.0 + rates[GROWTH]


@step
def _weigh(
    state: Rows, c: int, x: Stimulus, features: int, attends: bool
) -> tuple[Lanes, Lanes, Lanes]:
    """Category c's spread, its inverse, and the squared distance to the stimulus over it."""
    belief = belief_of(state, features, c)
    inverse = 1.0 / belief[_SPREAD]
    return belief[_SPREAD], inverse, distance(state, belief, x, features, attends) * inverse


@step
def _waited(state: Rows, c: int, features: int) -> Lanes:
    """The spread that category c predicts after a trial that did not teach it."""
    return belief_of(state, features, c)[_SPREAD] + rates_of(state, features)[GROWTH]


@step
def _learn(state: Rows, c: int, x: Stimulus, features: int, inverse: Lanes, taught: Lanes) -> None:
    """Learn from the stimulus where `taught`, and predict the next trial."""
    belief = belief_of(state, features, c)
    belief[_SPREAD] = where(taught, belief[_RENEWED] - inverse, _waited(state, c, features))
    remaining = where(taught, inverse, splat(state, 1.0))
    for f in range(features):
        belief[MEAN + f] = x[f] - remaining * (x[f] - belief[MEAN + f])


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
    state: Rows,
    c: int,
    x: Stimulus,
    features: int,
    attends: bool,
    taught: bool,
    chosen: bool,
    out: Rows,
) -> None:
    """One trial, in which c may be taught or chosen. `out` gets the response's gap and ratio."""
    spread, inverse, out[0] = _weigh(state, c, x, features, attends)
    _learn(state, c, x, features, inverse, taught)
    other_spread, other_inverse, misfit = _weigh(state, 1 - c, x, features, attends)
    belief_of(state, features, 1 - c)[_SPREAD] = _waited(state, 1 - c, features)
    out[1] = spread * other_inverse if chosen else other_spread * inverse
    gap = out[0] - misfit if chosen else misfit - out[0]
    out[0] = gap * rates_of(state, features)[PRECISION]


@step
def _total_loop(
    setup: Setup, seen: Observed, batch: Batch, out: np.ndarray, features: int, plain: bool
) -> None:
    spare, options, _, _, state = carve(batch, features)
    attends, has_options = setup.attends and not plain, batch.options.shape[1] > 0 and not plain
    for j in range(len(seen.offsets) - 1):
        for first in range(0, out.shape[1], lane_count(state)):
            gather(state, batch.own[j], first)
            gather(options, batch.options[j], first)
            total = splat(state, 0.0)
            for run in range(seen.offsets[j], seen.offsets[j + 1], RUN):
                length = min(RUN, seen.offsets[j + 1] - run)
                # The filter is a chain and the exponentials are not, so each gets its own loop.
                for i in range(length):
                    t, kept = np.uint64(run + i), after(spare, 2 * i)
                    if seen.restart[t]:
                        _begin(state, setup, features)
                    x = seen.stimuli[np.uint32(seen.stimulus[t])]
                    c, response = np.int64(seen.feedback[t]), seen.response[t]
                    if c < 0:
                        _advance(
                            state, np.int64(response > 0), x, features, attends, False, True, kept
                        )
                    elif response == c:
                        _advance(state, c, x, features, attends, True, True, kept)
                    else:
                        _advance(state, c, x, features, attends, True, False, kept)
                product = splat(state, 1.0)
                for i in range(length):
                    c = np.int64(seen.response[np.uint64(run + i)])
                    if c >= 0:
                        gap, ratio = spare[2 * i], spare[2 * i + 1]
                        odds = _odds(gap, ratio, features, options, has_options, c)
                        rarity = _rarity(odds, options, has_options)
                        product = product * at_most(at_least(rarity, 1 / (1 - FLOOR)), 1 / FLOOR)
                total = total - log(product)
            spare[0] = total
            scatter(spare, 0, out[j], first)


@step
def _simulate_loop(setup: Setup, agents: Agents, batch: Batch, features: int, plain: bool) -> None:
    memory, options, _, stage, state = carve(batch, features)
    attends, has_options = setup.attends and not plain, batch.options.shape[1] > 0 and not plain
    rates, streak = rates_of(state, features), agents.schedule.streak
    kept = after(memory, 2)
    ahead = RUN if streak == np.inf else 1  # how far the filter may run ahead of the responses
    for first in range(0, len(agents.keys), lane_count(state)):
        seat(batch, first, features)
        _begin(state, setup, features)
        for run in range(0, agents.response.shape[1], RUN):
            length = present(agents, first, run, stage, features)
            for begin in range(0, length, ahead):
                for i in range(begin, min(begin + ahead, length)):
                    trial = after(stage, i * (STIMULUS + features))
                    x = after(trial, STIMULUS)
                    trial[LABEL] = feedback(memory, trial[LABEL], 2)
                    spread, inverse, kept[2 * i] = _weigh(state, 0, x, features, attends)
                    _learn(state, 0, x, features, inverse, trial[LABEL] == 0.0)
                    _spread, inverse, misfit = _weigh(state, 1, x, features, attends)
                    kept[2 * i], kept[2 * i + 1] = kept[2 * i] - misfit, spread * inverse
                    _learn(state, 1, x, features, inverse, trial[LABEL] == 1.0)
                for i in range(begin, min(begin + ahead, length)):
                    trial = after(stage, i * (STIMULUS + features))
                    gap, ratio = kept[2 * i] * rates[PRECISION], kept[2 * i + 1]
                    odds = _odds(gap, ratio, features, options, has_options, 0)
                    chose_one = trial[CHANCE] * _rarity(odds, options, has_options) > 1.0
                    answer(trial, where(chose_one, 1.0, 0.0), memory, streak, 2)
            record(agents, first, run, stage, features)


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
