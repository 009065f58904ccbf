"""The prototype learner with one variance per category, for any number of features.

When the noise, the drift and the start covariance are multiples of the identity, so is every
later covariance, and the Kalman filter is, with s = v + r:

    predict     v += q
    decide      l = −(F/2)·log s − |x − m|²/(2s)
    learn       g = v/s,  m += g·(x − m),  v = g·r

The gain is the same for every feature, so attention only has to weight the distance, and the
means stay unweighted.
"""

from typing import NamedTuple

import numpy as np

from fastproto.kernels.batch import gather, scatter
from fastproto.kernels.choice import BIAS, FLOOR, LAPSE, RUN
from fastproto.kernels.elementary import exp, log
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
    Agents,
    Batch,
    Observed,
    Scores,
    carve,
    score_loop,
    simulate_loop,
)

# log r and log q act as if cut off here, so that products of variances cannot overflow.
LOG_LIMIT = 100.0
# The most features for which a ratio of such variances, to the power F/2, stays in range.
PAIR_FEATURES = 10

# Rows of the state: log r, log q, F weights, the noise and drift variances, then the beliefs.
LOG_R, LOG_Q, WEIGHTS = 0, 1, 2
NOISE, DRIFT, START = 0, 1, 2  # rows of `Setup.shapes`
VARIANCE, INVERSE, MEAN = 0, 1, 2  # rows of a belief


class Setup(NamedTuple):
    """The constants of a prototype learner."""

    start_mean: np.ndarray  # [K, F]
    shapes: np.ndarray  # [3, 3] xx, xy and yy of R/r, Q/q and the start covariance
    attends: bool


def state_rows(categories: int, features: int) -> int:
    return WEIGHTS + features + 2 + categories * (MEAN + features)


@step
def variances(state: Rows) -> tuple[Lanes, Lanes]:
    """r and q, from the logarithms with which the state begins."""
    r = exp(at_most(at_least(state[LOG_R], -LOG_LIMIT), LOG_LIMIT))
    return r, where(state[LOG_Q] < -2 * LOG_LIMIT, 0.0, exp(at_most(state[LOG_Q], LOG_LIMIT)))


@step
def _noises(state: Rows, features: int) -> Rows:
    return after(state, WEIGHTS + features)


@step
def _belief(state: Rows, features: int, c: int) -> Rows:
    return after(state, WEIGHTS + features + 2 + c * (MEAN + features))


@step
def _start(state: Rows, setup: Setup) -> None:
    categories, features = setup.start_mean.shape
    r, q = variances(state)
    noises = _noises(state, features)
    noises[NOISE], noises[DRIFT] = r * setup.shapes[NOISE, 0], q * setup.shapes[DRIFT, 0]
    for c in range(categories):
        belief = _belief(state, features, c)
        belief[VARIANCE] = setup.shapes[START, 0]
        for f in range(features):
            belief[MEAN + f] = setup.start_mean[c, f]


@step
def _predict(belief: Rows, noises: Rows) -> Lanes:
    """Let the belief drift, and return the variance that it predicts for a stimulus."""
    variance = belief[VARIANCE] + noises[DRIFT]
    belief[VARIANCE] = variance
    return variance + noises[NOISE]


@step
def _distance(
    state: Rows, belief: Rows, x: Rows | np.ndarray, features: int, attends: bool
) -> Lanes:
    """The squared distance from the stimulus to the prototype."""
    total = splat(state, -0.0)  # adding to −0 is free
    for f in range(features):
        error = x[f] - belief[MEAN + f]
        if attends:
            error = error * state[WEIGHTS + f]
        total = total + error * error
    return total


@step
def _update(belief: Rows, noises: Rows, x: Rows | np.ndarray, features: int, share: Lanes) -> None:
    variance = belief[VARIANCE]
    gain = variance * belief[INVERSE] * share
    belief[VARIANCE] = gain * noises[NOISE] + variance * (1.0 - share)
    for f in range(features):
        mean = belief[MEAN + f]
        belief[MEAN + f] = mean + gain * (x[f] - mean)


@step
def _weigh(state: Rows, setup: Setup, x: Rows, evidence: Rows) -> None:
    categories, features = setup.start_mean.shape
    for c in range(categories):
        belief = _belief(state, features, c)
        spread = _predict(belief, _noises(state, features))
        inverse = 1.0 / spread
        belief[INVERSE] = inverse
        distance = _distance(state, belief, x, features, setup.attends)
        evidence[c] = -0.5 * features * log(spread) - 0.5 * distance * inverse


@step
def _learn(state: Rows, setup: Setup, x: Rows, c: int, share: Lanes) -> None:
    features = setup.start_mean.shape[1]
    _update(_belief(state, features, c), _noises(state, features), x, features, share)


@kernel
def score(setup: Setup, seen: Observed, batch: Batch, out: Scores) -> None:
    score_loop(_start, _weigh, _learn, setup, seen, batch, out)


@kernel
def simulate(setup: Setup, agents: Agents, batch: Batch) -> None:
    simulate_loop(_start, _weigh, _learn, setup, agents, batch)


@step
def _pair_loop(
    setup: Setup, seen: Observed, batch: Batch, out: np.ndarray, features: int, plain: bool
) -> None:
    spare, options, _, _, state = carve(batch, features)
    attends = setup.attends and not plain
    has_options = batch.options.shape[1] > 0 and not plain
    noises = _noises(state, features)
    for j in range(len(seen.offsets) - 1):
        for first in range(0, out.shape[1], lane_count(state)):
            gather(state, batch.own[j], first)
            gather(options, batch.options[j], first)
            total = splat(state, 0.0)
            for run in range(seen.offsets[j], seen.offsets[j + 1], RUN):
                product = splat(state, 1.0)
                for t in range(np.uint64(run), np.uint64(min(run + RUN, seen.offsets[j + 1]))):
                    if seen.restart[t]:
                        _start(state, setup)
                    x = seen.stimuli[np.uint32(seen.stimulus[t])]
                    c = np.int64(seen.response[t] > 0)
                    chosen, other = _belief(state, features, c), _belief(state, features, 1 - c)
                    spread, other_spread = _predict(chosen, noises), _predict(other, noises)
                    both = 1.0 / (spread * other_spread)
                    inverse, other_inverse = both * other_spread, both * spread
                    chosen[INVERSE], other[INVERSE] = inverse, other_inverse
                    ratio = spread * other_inverse
                    gap = 0.5 * (
                        _distance(state, chosen, x, features, attends) * inverse
                        - _distance(state, other, x, features, attends) * other_inverse
                    )
                    if seen.feedback[t] >= 0:
                        taught = _belief(state, features, np.int64(seen.feedback[t]))
                        _update(taught, noises, x, features, 1.0)
                    if seen.response[t] < 0:
                        continue
                    if has_options:
                        gap = gap + (options[BIAS + 1 - c] - options[BIAS + c])
                    odds = exp(gap)
                    for _ in range(features // 2):
                        odds = odds * ratio
                    if features % 2:
                        odds = odds * sqrt(ratio)
                    rarity = 1.0 + odds  # one over the probability of the response
                    if has_options:
                        rarity = at_most(rarity, 1e100)
                        rarity = rarity / (1.0 + options[LAPSE] * (0.5 * rarity - 1.0))
                    product = product * at_most(at_least(rarity, 1 / (1 - FLOOR)), 1 / FLOOR)
                total = total - log(product)
            spare[0] = total
            scatter(spare, 0, out[j], first)


@kernel
def score_pair(setup: Setup, seen: Observed, batch: Batch, out: np.ndarray) -> None:
    """The totals of `score` for two categories, up to `PAIR_FEATURES` and no temperature.

    The odds of the other category need one division, one exponential and no logarithm.
    """
    features = setup.start_mean.shape[1]
    if features == 2 and not setup.attends and batch.options.shape[1] == 0:
        _pair_loop(setup, seen, batch, out, 2, True)  # constants let the compiler unroll
    else:
        _pair_loop(setup, seen, batch, out, features, False)
