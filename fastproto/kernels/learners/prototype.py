"""The prototype learner with one variance per category, for any number of features.

When the noise, the drift and the start covariance are multiples of the identity, so is every
later covariance. With that variance v in units of the noise r, the Kalman filter is:

    predict     v += q/r
    decide      l = −(F/2)·log(v + 1) − |x − m|² / (2r·(v + 1))
    learn       v = v/(v + 1), which is also the gain;  m += v·(x − m)

The gain is the same for every feature, so attention only has to weight the distance, and the
means stay unweighted.
"""

from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import kernel, step
from fastproto.kernels.lanes import Lanes, Rows, after, at_least, at_most, splat, where
from fastproto.kernels.lanes.elementary import exp, log
from fastproto.kernels.learners.learning import (
    Agents,
    Batch,
    Observed,
    Scores,
    score_loop,
    simulate_loop,
)

# log r and log q act as if cut off here, so that products of variances cannot overflow.
LOG_LIMIT = 100.0

# Rows of the state: log r, log q, F weights, the rates, then a belief for each category.
LOG_R, LOG_Q, WEIGHTS = 0, 1, 2
PRECISION, GROWTH, _RATES = 0, 1, 2  # rows of the rates: 1/(2r) and q/r
VARIANCE, INVERSE, MEAN = 0, 1, 2  # rows of a belief: v, 1/(v + 1), and F means
NOISE, DRIFT, START = 0, 1, 2  # rows of `Setup.shapes`


class Setup(NamedTuple):
    """The constants of a prototype learner."""

    start_mean: np.ndarray  # [K, F]
    shapes: np.ndarray  # [3, 3] xx, xy and yy of R/r, Q/q and the start covariance
    attends: bool
    tempered: bool


def state_rows(categories: int, features: int) -> int:
    return WEIGHTS + features + _RATES + categories * (MEAN + features)


@step
def variances(state: Rows) -> tuple[Lanes, Lanes]:
    """r and q, from the logarithms with which the state begins."""
    r = exp(at_most(at_least(state[LOG_R], -LOG_LIMIT), LOG_LIMIT))
    return r, where(state[LOG_Q] < -2 * LOG_LIMIT, 0.0, exp(at_most(state[LOG_Q], LOG_LIMIT)))


@step
def rates_of(state: Rows, features: int) -> Rows:
    return after(state, WEIGHTS + features)


@step
def belief_of(state: Rows, features: int, c: int) -> Rows:
    return after(state, WEIGHTS + features + _RATES + c * (MEAN + features))


@step
def reset(state: Rows, setup: Setup, categories: int, features: int) -> None:
    """Work out the rates, and give each category its first belief."""
    r, q = variances(state)
    unit, rates = 1.0 / (r * setup.shapes[NOISE, 0]), rates_of(state, features)
    rates[PRECISION], rates[GROWTH] = 0.5 * unit, q * setup.shapes[DRIFT, 0] * unit
    for c in range(categories):
        belief = belief_of(state, features, c)
        belief[VARIANCE] = setup.shapes[START, 0] * unit
        for f in range(features):
            belief[MEAN + f] = setup.start_mean[c, f]


@step
def distance(state: Rows, belief: Rows, x: Rows, features: int, attends: bool) -> Lanes:
    """The squared distance from the stimulus to the prototype."""
    total = splat(state, -0.0)  # adding to −0 is free
    for f in range(features):
        error = x[f] - belief[MEAN + f]
        if attends:
            error = error * state[WEIGHTS + f]
        total = total + error * error
    return total


@step
def _start(state: Rows, setup: Setup, row: int) -> None:
    categories, features = setup.start_mean.shape
    reset(state, setup, categories, features)


@step
def _weigh(state: Rows, setup: Setup, x: Rows, evidence: Rows) -> None:
    categories, features = setup.start_mean.shape
    rates = rates_of(state, features)
    for c in range(categories):
        belief = belief_of(state, features, c)
        belief[VARIANCE] = belief[VARIANCE] + rates[GROWTH]
        spread = belief[VARIANCE] + 1.0
        belief[INVERSE] = 1.0 / spread
        evidence[c] = -0.5 * features * log(spread)
    for c in range(categories):
        belief = belief_of(state, features, c)
        squared = distance(state, belief, x, features, setup.attends)
        evidence[c] = evidence[c] - squared * belief[INVERSE] * rates[PRECISION]


@step
def _learn(state: Rows, setup: Setup, x: Rows, c: int, share: Lanes) -> None:
    features = setup.start_mean.shape[1]
    belief = belief_of(state, features, c)
    gain = belief[VARIANCE] * belief[INVERSE] * share
    belief[VARIANCE] = gain + belief[VARIANCE] * (1.0 - share)
    for f in range(features):
        belief[MEAN + f] = belief[MEAN + f] + gain * (x[f] - belief[MEAN + f])


@kernel
def score(setup: Setup, seen: Observed, batch: Batch, out: Scores) -> None:
    score_loop(_start, _weigh, _learn, setup, seen, batch, out)


@kernel
def simulate(setup: Setup, agents: Agents, batch: Batch) -> None:
    simulate_loop(_start, _weigh, _learn, setup, agents, batch)
