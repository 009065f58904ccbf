"""The Gaussian copula likelihood of a response time and one or two ordinal outcomes.

The latent normal variables are integrated out.

The time gives z = (y − mu − predictors)/sigma. An outcome at level c confines its latent normal
to (a, b), the normal quantiles of F(cutpoint − predictors) at the cutpoints around c. Given z, that
normal has mean rho·z and SD s = √(1 − rho²), so the trial's likelihood is

    φ(z)/sigma · [Φ((b − rho·z)/s) − Φ((a − rho·z)/s)].

With a binary outcome beside the first, the bracket is a rectangle of a bivariate normal. On a
contaminant trial the outcomes are independent, and the log time is Normal(mu, `CONTAMINANT_SD`).
A trial that timed out has only the probability of so long a time.

As in `normal`, a probability is a pair (mass, power), meaning mass·exp(power).
"""

import math
from typing import NamedTuple

import numpy as np

from fastproto.kernels.copula.backlog import BACKLOG_ROWS, SUMS, add, clear, reset
from fastproto.kernels.copula.bivariate import RULE_ROWS, R, prepare, rectangle
from fastproto.kernels.copula.normal import (
    FAR,
    ROOT_TAU,
    TINY,
    above,
    between,
    complement,
    either,
    probit_of_logit,
)
from fastproto.kernels.jit import inlined, kernel
from fastproto.kernels.lanes import (
    WIDE,
    Lanes,
    Rows,
    Width,
    after,
    any_lane,
    at_least,
    at_most,
    exponent,
    lane_count,
    load,
    mantissa,
    rows_of,
    splat,
    store,
    where,
    workspace,
)
from fastproto.kernels.lanes.batch import gather
from fastproto.kernels.lanes.elementary import exp, log

LEARNER_GAIN = 5.0  # brings a learner's p − 1/K to about unit SD
CONTAMINANT_SD = 2.0  # so that 95% of contaminants lie within a factor of 50 of exp(mu)
# Below this, log(time − shift) is extended by its tangent, so that the likelihood is never zero.
NEAREST = 1e-4

# Rows of the parameters. A slope for each column of the design follows, then the cutpoints of
# the first outcome and the one of the second.
MU, SIGMA, RHO, RHO_SECOND, PARTIAL, FIRST_ON_P, TIME_ON_P, SHIFT, CONTAMINANT, SLOPES = range(10)
FIRST, SECOND, TIME = range(3)  # the margins, in the order of the design's columns

_LARGEST = 1e20  # latent values are clipped to this, which is far below FAR
# The rows of values that are constant within a cell.
_PRECISION, _LOG_SCALE, _LOG_REGULAR, _LOG_CONTAMINANT, _SHRINK, _QUANTILES = 0, 1, 2, 3, 4, 6
_LN2 = math.log(2)
_LOG_CONTAMINANT_SCALE = math.log(CONTAMINANT_SD * ROOT_TAU)


class Outcomes(NamedTuple):
    """The observed data of the copula. The trials of a cell share their parameter values."""

    order: np.ndarray  # [N] the trial indices, sorted by cell
    offsets: np.ndarray  # [C + 1] each cell's part of `order`
    codes: np.ndarray  # [N, 2] each outcome's level, or negative if absent
    time: np.ndarray  # [N] the time, or the deadline if it passed, or NaN
    y: np.ndarray  # [N] the same on the margin's scale, which may be logarithmic
    late: np.ndarray  # [N] the trial's index among those that timed out, or negative
    design: np.ndarray  # [N, P] standardised predictors
    columns: np.ndarray  # [4] margin m owns the design's columns[m]:columns[m + 1]
    repeats: np.ndarray  # [N] the multiplicity of each term in a sum, and 0 for its duplicates
    levels: int  # the number of levels of the first outcome
    logit: bool
    logged: bool
    shifted: bool
    contaminated: bool
    censored: bool  # whether there is a deadline
    chance: float  # 1/K, with a learner


class LearnerTerms(NamedTuple):
    """A learner's terms at n parameter values. Without a learner, the first axes are empty."""

    log_p: np.ndarray  # [N, n] its term for each trial
    p_timed_out: np.ndarray  # [M, K, n] each response's probability, on the M trials that timed out
    # [2, N, n] the predictor of the first outcome and that of the time. If it is empty, both are
    # LEARNER_GAIN·(p − 1/K).
    drive: np.ndarray = np.empty((0, 0, 0))
    drive_timed_out: np.ndarray = np.empty((0, 0, 0))  # [M, K, n] the time's, for each response


class _Totals(NamedTuple):
    sums: np.ndarray  # [C, n]
    pointwise: np.ndarray  # [N, n] terms, written in place of the sums, or [0, n]


def score(
    data: Outcomes, parameters: np.ndarray, learner: LearnerTerms, *, second: bool, pointwise: bool
) -> np.ndarray:
    """The log-likelihood at ``parameters[C, rows, n]``: [C, n], or [N, n] if `pointwise`.

    It includes the terms of any `learner`, which cannot go with a `second` outcome. Wide lanes
    are used even for a few values, which avoids compiling the kernel twice.
    """
    cells, rows, n = parameters.shape
    order = abs(parameters[:, PARTIAL]).argsort() if second and not pointwise else None
    if order is not None:  # a block's strongest correlation sets its quadrature order
        parameters = np.ascontiguousarray(np.take_along_axis(parameters, order[:, None], 2))
    out = _Totals(np.empty((cells, n)), np.empty((len(data.time) * pointwise, n)))
    work = workspace(rows + _QUANTILES + data.levels, WIDE)
    second_work = workspace(BACKLOG_ROWS + 2 * RULE_ROWS, WIDE) if second else None
    robust = data.shifted or data.contaminated or data.censored or None
    _score(data, parameters, learner, out, work, second_work, robust, WIDE)
    if order is not None:
        np.put_along_axis(out.sums, order, out.sums.copy(), 1)
    return out.pointwise if pointwise else out.sums


@inlined
def _cut_off(x: Lanes) -> Lanes:
    return at_most(at_least(x, -_LARGEST), _LARGEST)


@inlined
def _latent(x: Lanes, logit: bool) -> Lanes:
    """The normal quantile of the link's probability at x."""
    x = _cut_off(x)
    return probit_of_logit(x) if logit else x


@inlined
def _linear(total: Lanes, theta: Rows, data: Outcomes, t: int, margin: int) -> Lanes:
    for column in range(data.columns[margin], data.columns[margin + 1]):
        total = total + theta[SLOPES + column] * data.design[t, column]
    return total


@inlined
def _set_constants(cached: Rows, theta: Rows, cutpoints: Rows, data: Outcomes) -> None:
    cached[_PRECISION], cached[_LOG_SCALE] = 1.0 / theta[SIGMA], log(theta[SIGMA] * ROOT_TAU)
    for contaminant in range(2 * int(data.contaminated)):
        share = theta[CONTAMINANT] if contaminant else 1.0 - theta[CONTAMINANT]
        cached[_LOG_REGULAR + contaminant] = log(at_least(share, TINY))
    for m in range(2):
        cached[_SHRINK + m] = 1.0 / complement(theta[RHO + m])
    for c in range(data.levels):
        cached[_QUANTILES + c] = _latent(cutpoints[c], data.logit)


@inlined
def _set_rules(rules: Rows, theta: Rows) -> None:
    """The correlation of the two outcomes: first given the time, then without it."""
    first, second, partial = theta[RHO], theta[RHO_SECOND], theta[PARTIAL]
    plain = first * second + partial * complement(first) * complement(second)
    plain = at_most(at_least(plain, 2.0**-53 - 1.0), 1.0 - 2.0**-53)
    for untimed in range(2):
        prepare(after(rules, untimed * RULE_ROWS), plain if untimed else partial)


@inlined
def _residual(theta: Rows, data: Outcomes, t: int, shifted: bool) -> tuple[Lanes, Lanes]:
    """y − mu − predictors, and log dy/d(time)."""
    mean = _linear(theta[MU], theta, data, t, TIME)
    if not shifted:
        return data.y[t] - mean, splat(theta, -data.y[t] if data.logged else 0.0)
    rest = data.time[t] - theta[SHIFT]
    y = log(at_least(rest, NEAREST))
    return y + at_most(_cut_off(rest) * (1 / NEAREST) - 1.0, 0.0) - mean, -y


@inlined
def _timed_out(
    theta: Rows, cached: Rows, data: Outcomes, t: int, learner: LearnerTerms, start: int
) -> tuple[Lanes, Lanes]:
    """The probability of a timeout, summed over the possible responses."""
    residual, _ = _residual(theta, data, t, data.shifted)
    mass, power = splat(theta, 0.0), splat(theta, -math.inf)
    for k in range(max(learner.p_timed_out.shape[1], 1)):
        p, gap = splat(theta, 1.0), residual
        if len(learner.p_timed_out):
            p = load(theta, learner.p_timed_out[data.late[t], k], start)
            drive = load(theta, learner.drive_timed_out[data.late[t], k], start)
            gap = gap - theta[TIME_ON_P] * drive
        tail, tail_power = above(_cut_off(gap * cached[_PRECISION]))
        mass, power = either(mass, power, p * tail, tail_power)
    if data.contaminated:
        tail, tail_power = above(_cut_off((data.y[t] - theta[MU]) / CONTAMINANT_SD))
        return either(
            mass, power + cached[_LOG_REGULAR], tail, tail_power + cached[_LOG_CONTAMINANT]
        )
    return mass, power


@inlined
def _first_limits(
    theta: Rows, cached: Rows, data: Outcomes, t: int, drive: Lanes, varies: bool
) -> tuple[Lanes, Lanes]:
    """The first outcome's interval. A lowest level is mirrored, so that it too is open above."""
    level, low, high = data.codes[t, FIRST], splat(theta, 0.0), splat(theta, FAR)
    eta = _linear(theta[FIRST_ON_P] * drive, theta, data, t, FIRST)
    for side in range(int(level >= 0) + int(0 < level < data.levels - 1)):
        c = max(level - 1, 0) + side
        limit = cached[_QUANTILES + c]
        if varies:
            limit = _latent(theta[SLOPES + data.design.shape[1] + c] - eta, data.logit)
        low, high = (low, limit) if side else (limit if level else -limit, high)
    return low, high


@inlined
def _second_limit(theta: Rows, cached: Rows, data: Outcomes, t: int) -> Lanes:
    """The start of the second outcome's interval, mirrored in the same way."""
    edge = cached[_QUANTILES + data.levels - 1]
    if data.columns[TIME] > data.columns[SECOND]:
        cutpoint = theta[SLOPES + data.design.shape[1] + data.levels - 1]
        edge = _latent(cutpoint - _linear(splat(theta, 0.0), theta, data, t, SECOND), data.logit)
    return edge if data.codes[t, SECOND] else -edge


@inlined
def _interval(low: Lanes, high: Lanes, closed: bool) -> tuple[Lanes, Lanes]:
    return between(low, high) if closed else above(low)


@kernel
def _score(
    data: Outcomes,
    parameters: np.ndarray,
    learner: LearnerTerms,
    out: _Totals,
    work: np.ndarray,
    second_work: np.ndarray | None,
    robust: bool | None,
    width: Width,
) -> None:
    """Score each cell's trials, for one vector of parameter values at a time.

    `second_work` is the workspace for a second outcome, and `robust` enables a shift, contaminants
    and a deadline. If either is None, Numba omits the code for it.
    """
    theta = rows_of(work, width)
    cutpoints = after(theta, SLOPES + data.design.shape[1])
    cached = after(cutpoints, data.levels)
    if second_work is not None:
        backlog = rows_of(second_work, width)
        rules = after(backlog, BACKLOG_ROWS)
    joint, pointwise, n = len(learner.log_p) > 0, len(out.pointwise) > 0, out.sums.shape[1]
    varies = joint or data.columns[SECOND] > 0
    zero, one, lanes = splat(theta, 0.0), splat(theta, 1.0), lane_count(theta)
    for cell in range(len(data.offsets) - 1):
        for start in range(0, n, lanes):
            gather(theta, parameters[cell], start)
            _set_constants(cached, theta, cutpoints, data)
            if second_work is not None:
                _set_rules(rules, theta)
                reset(backlog)
            total, product, added, cleared, end = zero, one, 0, 0, data.offsets[cell + 1]
            for place in range(data.offsets[cell], end):
                t = data.order[place]
                first, second = data.codes[t, FIRST], data.codes[t, SECOND]
                timed, repeats = not math.isnan(data.time[t]), 1 if pointwise else data.repeats[t]
                mass, power, log_p, z = one, zero, zero, zero
                first_drive, time_drive = zero, zero
                if robust is not None and data.late[t] >= 0:
                    mass, power = _timed_out(theta, cached, data, t, learner, start)
                elif repeats:
                    if joint:
                        log_p = load(cached, learner.log_p[t], start)
                        if len(learner.drive):
                            first_drive = load(cached, learner.drive[0, t], start)
                            time_drive = load(cached, learner.drive[1, t], start)
                        else:
                            first_drive = time_drive = LEARNER_GAIN * (exp(log_p) - data.chance)
                    if timed:
                        shifted = robust is not None and data.shifted
                        residual, log_slope = _residual(theta, data, t, shifted)
                        z = (residual - theta[TIME_ON_P] * time_drive) * cached[_PRECISION]
                        power, z = log_slope - cached[_LOG_SCALE] - 0.5 * z * z, _cut_off(z)
                    closed, paired = 0 < first < data.levels - 1, first >= 0 and second >= 0
                    low, high = _first_limits(theta, cached, data, t, first_drive, varies)
                    edge = zero
                    if second_work is not None and second >= 0:
                        edge = _second_limit(theta, cached, data, t)

                    # The same trial as a contaminant, whose outcomes are independent.
                    mixed = robust is not None and data.contaminated and (timed or paired)
                    contaminant_mass, contaminant = one, splat(theta, -math.inf)
                    if mixed:
                        power, contaminant = power + cached[_LOG_REGULAR], cached[_LOG_CONTAMINANT]
                        if timed:
                            gap = (data.y[t] - theta[MU]) * (1 / CONTAMINANT_SD)
                            surprise = data.y[t] + _LOG_CONTAMINANT_SCALE + 0.5 * gap * gap
                            contaminant = contaminant - surprise
                        if first >= 0:
                            contaminant_mass, part = _interval(low, high, closed)
                            contaminant = contaminant + part
                        if second_work is not None and second >= 0:
                            share, part = above(edge)
                            contaminant = contaminant + part + log(share)

                    if timed and first >= 0:
                        mean = theta[RHO] * (z if first else -z)
                        low, high = (low - mean) * cached[_SHRINK], (high - mean) * cached[_SHRINK]
                    if second_work is not None and timed and second >= 0:
                        mean = theta[RHO_SECOND] * (z if second else -z)
                        edge = (edge - mean) * cached[_SHRINK + 1]
                    if second_work is not None and paired:
                        rule = after(rules, 0 if timed else RULE_ROWS)
                        sign = 1.0 if (first == 0) == (second == 0) else -1.0
                        mass = rectangle(rule, low, high, edge, sign, closed)
                        slow = (mass == 0.0) & (power >= contaminant - 100.0)
                        if any_lane(slow):
                            other = contaminant + log(contaminant_mass)
                            deferred = sign * rule[R], low, high, edge, power, other
                            used = min(lanes, n - start)
                            added = add(backlog, added, where(slow, 0.0, 1.0), deferred, t, used)
                            mass, power = where(slow, 1.0, mass), where(slow, 0.0, power)
                            contaminant = where(slow, -math.inf, contaminant)
                    elif first >= 0 or second >= 0:
                        mass, part = _interval(low + edge, high, closed)
                        power = power + part
                    if mixed:
                        mass, power = either(mass, power, contaminant_mass, contaminant)
                    power = power + log_p
                if pointwise:
                    store(power + log(mass), out.pointwise[t], start)
                elif repeats == 1:  # multiply the masses, and move whole powers of two into the sum
                    total = total + (power + exponent(product * mass) * _LN2)
                    product = mantissa(product * mass)
                elif repeats:
                    total = total + repeats * (power + log(mass))
                if second_work is not None:
                    while added - cleared >= (lanes if place < end - 1 else 1):
                        cleared = clear(backlog, added, cleared, data.repeats, out.pointwise, start)
            if second_work is not None:
                total = total + backlog[SUMS]
            store(total + log(product), out.sums[cell], start)
