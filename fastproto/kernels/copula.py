"""The Gaussian copula of a time and one or two ordered outcomes, the latent normals integrated out.

The time gives z = (y − mu − predictors)/sigma. An outcome at level c confines its latent normal
to (a, b), the normal quantiles of F(cutpoint − predictors) at the cutpoints round c. Given z, that
normal has mean rho·z and SD s = √(1 − rho²), so the trial's likelihood is

    φ(z)/sigma · [Φ((b − rho·z)/s) − Φ((a − rho·z)/s)].

With a binary outcome beside the first, the bracket is a rectangle of a bivariate normal.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastproto.kernels.batch import gather, scatter
from fastproto.kernels.bivariate import FAR, RULE_ROWS, log_rectangle, prepare
from fastproto.kernels.elementary import exp, log
from fastproto.kernels.jit import kernel, step
from fastproto.kernels.lanes import (
    Lanes,
    Rows,
    Width,
    after,
    at_least,
    at_most,
    exponent,
    lane_count,
    mantissa,
    rows_of,
    splat,
    sqrt,
    workspace,
)
from fastproto.kernels.normal import ROOT_TAU, above, between, probit_of_logit

LEARNER_GAIN = 5.0  # brings a learner's p − 1/K to about unit SD

# Rows of the parameters. A slope for each column of the design follows, then the cutpoints of
# the first outcome and the one of the second.
MU, SIGMA, RHO, RHO_SECOND, PARTIAL, FIRST_ON_P, TIME_ON_P, SLOPES = range(8)
FIRST, SECOND, TIME = range(3)  # the margins, in the order of the design's columns

_LARGEST = 1e20  # latent values act as if cut off here, far short of FAR
_SPARE, _PRECISION, _LOG_SCALE, _SHRINK, _RULES = 0, 1, 2, 3, 5  # rows of what is worked out once
_LN2 = math.log(2)
_UNKNOWN = 1.0  # which no log probability is


class Outcomes(NamedTuple):
    """The trials, as the copula sees them."""

    offsets: np.ndarray  # [J + 1]
    codes: np.ndarray  # [N, 2] each outcome's level, or negative if absent
    time: np.ndarray  # [N] y, or NaN
    log_slope: np.ndarray  # [N] log dy/d(time)
    design: np.ndarray  # [N, P] standardised predictors
    columns: np.ndarray  # [4] margin m owns the design's columns[m]:columns[m + 1]
    levels: int  # of the first outcome
    has_second: bool
    logit: bool
    guess: float  # 1/K, with a learner


class Batch(NamedTuple):
    """n parameter values for each of J data sets, and where their scores go."""

    parameters: np.ndarray  # [J, rows, n]
    log_p: np.ndarray  # [N, n] a learner's term for each trial, or [0, n] without one
    total: np.ndarray  # [J, n]
    pointwise: np.ndarray  # [N, n], or [0, n] if not wanted
    work: np.ndarray
    width: Width


def new_workspace(parameters: int, levels: int, width: Width) -> np.ndarray:
    """Memory for a batch with this many rows of parameters."""
    return workspace(parameters + _RULES + 2 * RULE_ROWS + levels + 3 * (levels + 1), width)


@step
def _cut_off(x: Lanes) -> Lanes:
    return at_most(at_least(x, -_LARGEST), _LARGEST)


@step
def _latent(x: Lanes, logit: bool) -> Lanes:
    x = _cut_off(x)
    return probit_of_logit(x) if logit else x


@step
def _complement(r: Lanes) -> Lanes:
    return sqrt((1.0 - r) * (1.0 + r))


@step
def _linear(total: Lanes, theta: Rows, seen: Outcomes, t: int, margin: int) -> Lanes:
    for column in range(seen.columns[margin], seen.columns[margin + 1]):
        total = total + theta[SLOPES + column] * seen.design[t, column]
    return total


@step
def _no_rules(theta: Rows, rules: Rows) -> None:
    pass


@step
def _both_rules(theta: Rows, rules: Rows) -> None:
    """The correlation of the two outcomes: first given the time, then without it."""
    first, second, partial = theta[RHO], theta[RHO_SECOND], theta[PARTIAL]
    plain = first * second + partial * _complement(first) * _complement(second)
    plain = at_most(at_least(plain, 2.0**-53 - 1.0), 1.0 - 2.0**-53)
    for untimed in range(2):
        r = plain if untimed else partial
        prepare(after(rules, untimed * RULE_ROWS), r, _complement(r))


@step
def _no_rectangle(rule: Rows, low: Lanes, high: Lanes, edge: Lanes, opposed: bool) -> Lanes:
    return low


@step
def _loop(
    set_rules: Callable[..., None], rectangle: Callable[..., Lanes], seen: Outcomes, batch: Batch
) -> None:
    theta = rows_of(batch.work, batch.width)
    cutpoints = after(theta, SLOPES + seen.design.shape[1])
    once = after(cutpoints, seen.levels)
    rules = after(once, _RULES)
    quantiles = after(rules, 2 * RULE_ROWS)
    known = after(quantiles, seen.levels)  # the log probability of each pair of untimed levels
    driven = len(batch.log_p) > 0
    first_varies = driven or seen.columns[SECOND] > 0
    second_varies = seen.columns[TIME] > seen.columns[SECOND]
    zero = splat(theta, 0.0)
    for j in range(len(seen.offsets) - 1):
        for start in range(0, batch.total.shape[1], lane_count(theta)):
            gather(theta, batch.parameters[j], start)
            once[_PRECISION], once[_LOG_SCALE] = 1.0 / theta[SIGMA], log(theta[SIGMA] * ROOT_TAU)
            for m in range(2):
                once[_SHRINK + m] = 1.0 / _complement(theta[RHO + m])
            set_rules(theta, rules)
            for c in range(seen.levels):
                quantiles[c] = _latent(cutpoints[c], seen.logit)
            for cell in range(3 * (seen.levels + 1)):
                known[cell] = _UNKNOWN
            total, product = zero, zero + 1.0
            for t in range(seen.offsets[j], seen.offsets[j + 1]):
                first, second = seen.codes[t, FIRST], seen.codes[t, SECOND]
                timed, pair = not math.isnan(seen.time[t]), 3 * (first + 1) + second + 1
                term, drive, z = zero, zero, zero
                if driven:
                    gather(once, batch.log_p[t : t + 1], start)
                    term = once[_SPARE]
                    drive = LEARNER_GAIN * (exp(term) - seen.guess)
                if timed:
                    mean = _linear(theta[MU] + theta[TIME_ON_P] * drive, theta, seen, t, TIME)
                    z = (seen.time[t] - mean) * once[_PRECISION]
                    term = term + (seen.log_slope[t] - once[_LOG_SCALE] - 0.5 * z * z)
                    z = _cut_off(z)
                repeats = not (timed or first_varies or second_varies)
                if repeats and known[pair, 0] != _UNKNOWN:
                    term = term + known[pair]
                elif first >= 0 or second >= 0:
                    # The limits of the first outcome, below and above, then that of the second.
                    low, high, edge = zero, splat(theta, FAR), zero
                    shift = _linear(theta[FIRST_ON_P] * drive, theta, seen, t, FIRST)
                    mean, shrink = theta[RHO] * z, once[_SHRINK] if timed else zero + 1.0
                    closed = 0 < first < seen.levels - 1
                    for side in range(int(first >= 0) + int(closed)):
                        c = max(first - 1, 0) + side
                        limit = (
                            _latent(cutpoints[c] - shift, seen.logit)
                            if first_varies
                            else quantiles[c]
                        )
                        limit = (limit - mean) * shrink
                        low, high = (low, limit) if side else (limit, high)
                    if second >= 0:
                        edge = quantiles[seen.levels - 1]
                        if second_varies:
                            shift = _linear(zero, theta, seen, t, SECOND)
                            edge = _latent(cutpoints[seen.levels - 1] - shift, seen.logit)
                        if timed:
                            edge = (edge - theta[RHO_SECOND] * z) * once[_SHRINK + 1]
                    # A lowest level is mirrored, so that every open interval is open above.
                    low, edge = -low if first == 0 else low, -edge if second == 0 else edge
                    if first >= 0 and second >= 0:
                        rule = after(rules, 0 if timed else RULE_ROWS)
                        chance = rectangle(rule, low, high, edge, (first == 0) != (second == 0))
                    else:
                        mass, power = between(low, high) if closed else above(low + edge)
                        if repeats or len(batch.pointwise):
                            chance = power + log(mass)
                        else:  # multiply the masses, and move whole powers of two into the sum
                            chance = power + exponent(product * mass) * _LN2
                            product = mantissa(product * mass)
                    if repeats:
                        known[pair] = chance
                    term = term + chance
                total = total + term
                if len(batch.pointwise):
                    once[_SPARE] = term
                    scatter(once, _SPARE, batch.pointwise[t], start)
            once[_SPARE] = total + log(product)
            scatter(once, _SPARE, batch.total[j], start)


@kernel
def score_one(seen: Outcomes, batch: Batch) -> None:
    """Score trials that have no second outcome. It is apart so that it compiles quickly."""
    _loop(_no_rules, _no_rectangle, seen, batch)


@kernel
def score_two(seen: Outcomes, batch: Batch) -> None:
    """Score trials that have both outcomes."""
    _loop(_both_rules, log_rectangle, seen, batch)
