"""The Gaussian copula of a time and one or two ordered outcomes, the latent normals integrated out.

The time gives z = (y − mu − predictors)/sigma. An outcome at level c confines its latent normal
to (a, b), the normal quantiles of F(cutpoint − predictors) at the cutpoints round c. Given z, that
normal has mean rho·z and SD s = √(1 − rho²), so the trial's likelihood is

    φ(z)/sigma · [Φ((b − rho·z)/s) − Φ((a − rho·z)/s)].

With a binary outcome beside the first, the bracket is a rectangle of a bivariate normal.
"""

import math
from typing import NamedTuple

import numpy as np

from fastproto.kernels.copula.backlog import BACKLOG_ROWS, SUMS, add, clear, reset
from fastproto.kernels.copula.bivariate import RULE_ROWS, R, prepare, rectangle
from fastproto.kernels.copula.normal import (
    FAR,
    ROOT_TAU,
    above,
    between,
    complement,
    probit_of_logit,
)
from fastproto.kernels.jit import kernel, step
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

# Rows of the parameters. A slope for each column of the design follows, then the cutpoints of
# the first outcome and the one of the second.
MU, SIGMA, RHO, RHO_SECOND, PARTIAL, FIRST_ON_P, TIME_ON_P, SLOPES = range(8)
FIRST, SECOND, TIME = range(3)  # the margins, in the order of the design's columns

_LARGEST = 1e20  # latent values act as if cut off here, far short of FAR
_PRECISION, _LOG_SCALE, _SHRINK, _QUANTILES = 0, 1, 2, 4  # rows worked out once
_LN2 = math.log(2)


class Outcomes(NamedTuple):
    """The trials, as the copula sees them."""

    offsets: np.ndarray  # [J + 1]
    codes: np.ndarray  # [N, 2] each outcome's level, or negative if absent
    time: np.ndarray  # [N] y, or NaN
    log_slope: np.ndarray  # [N] log dy/d(time)
    design: np.ndarray  # [N, P] standardised predictors
    columns: np.ndarray  # [4] margin m owns the design's columns[m]:columns[m + 1]
    repeats: np.ndarray  # [N] how many equal terms each stands for in a sum; 0 if another does
    levels: int  # of the first outcome
    logit: bool
    guess: float  # 1/K, with a learner


class Batch(NamedTuple):
    """n parameter values for each of J data sets, and where their scores go."""

    parameters: np.ndarray  # [J, rows, n]
    log_p: np.ndarray  # [N, n] a learner's term for each trial, or [0, n] without one
    out: np.ndarray  # [J, n] sums
    pointwise: np.ndarray  # [N, n] terms, written in place of the sums, or [0, n]


def score(
    seen: Outcomes, parameters: np.ndarray, log_p: np.ndarray, *, second: bool, pointwise: bool
) -> np.ndarray:
    """The log-likelihood, `log_p` included: [J, n], or [N, n] if `pointwise`.

    There is no `log_p` beside a `second` outcome. Even a few values take wide lanes, which spares
    compiling twice.
    """
    sets, rows, n = parameters.shape
    order = abs(parameters[:, PARTIAL]).argsort() if second and not pointwise else None
    if order is not None:  # a block takes as many points as its strongest correlation needs
        parameters = np.ascontiguousarray(np.take_along_axis(parameters, order[:, None], 2))
    batch = Batch(parameters, log_p, np.empty((sets, n)), np.empty((len(seen.time) * pointwise, n)))
    work = workspace(rows + _QUANTILES + seen.levels, WIDE)
    more = workspace(BACKLOG_ROWS + 2 * RULE_ROWS, WIDE) if second else None
    _score(seen, batch, work, more, WIDE)
    if order is not None:
        np.put_along_axis(batch.out, order, batch.out.copy(), 1)
    return batch.pointwise if pointwise else batch.out


@step
def cut_off(x: Lanes) -> Lanes:
    return at_most(at_least(x, -_LARGEST), _LARGEST)


@step
def latent(x: Lanes, logit: bool) -> Lanes:
    """The normal quantile of the link's probability at x."""
    x = cut_off(x)
    return probit_of_logit(x) if logit else x


@step
def _linear(total: Lanes, theta: Rows, seen: Outcomes, t: int, margin: int) -> Lanes:
    for column in range(seen.columns[margin], seen.columns[margin + 1]):
        total = total + theta[SLOPES + column] * seen.design[t, column]
    return total


@step
def _set_rules(rules: Rows, theta: Rows) -> None:
    """The correlation of the two outcomes: first given the time, then without it."""
    first, second, partial = theta[RHO], theta[RHO_SECOND], theta[PARTIAL]
    plain = first * second + partial * complement(first) * complement(second)
    plain = at_most(at_least(plain, 2.0**-53 - 1.0), 1.0 - 2.0**-53)
    for untimed in range(2):
        prepare(after(rules, untimed * RULE_ROWS), plain if untimed else partial)


@kernel
def _score(
    seen: Outcomes, batch: Batch, work: np.ndarray, more: np.ndarray | None, width: Width
) -> None:
    """`more` is the memory for a second outcome. Where it is None, none of that is compiled."""
    theta = rows_of(work, width)
    cutpoints = after(theta, SLOPES + seen.design.shape[1])
    once = after(cutpoints, seen.levels)
    quantiles = after(once, _QUANTILES)
    if more is not None:
        backlog = rows_of(more, width)
        rules = after(backlog, BACKLOG_ROWS)
    driven, pointwise = len(batch.log_p) > 0, len(batch.pointwise) > 0
    first_varies = driven or seen.columns[SECOND] > 0
    zero, lanes = splat(theta, 0.0), lane_count(theta)
    for j in range(len(seen.offsets) - 1):
        for start in range(0, batch.out.shape[1], lanes):
            gather(theta, batch.parameters[j], start)
            once[_PRECISION], once[_LOG_SCALE] = 1.0 / theta[SIGMA], log(theta[SIGMA] * ROOT_TAU)
            for m in range(2):
                once[_SHRINK + m] = 1.0 / complement(theta[RHO + m])
            for c in range(seen.levels):
                quantiles[c] = latent(cutpoints[c], seen.logit)
            if more is not None:
                _set_rules(rules, theta)
                reset(backlog)
            total, product, added, cleared, end = zero, zero + 1.0, 0, 0, seen.offsets[j + 1]
            for t in range(seen.offsets[j], end):
                first, second = seen.codes[t, FIRST], seen.codes[t, SECOND]
                timed, repeats = not math.isnan(seen.time[t]), 1 if pointwise else seen.repeats[t]
                term, mass, drive, z = zero, zero + 1.0, zero, zero
                if driven:
                    term = load(once, batch.log_p[t], start)
                    drive = LEARNER_GAIN * (exp(term) - seen.guess)
                if timed:
                    mean = _linear(theta[MU] + theta[TIME_ON_P] * drive, theta, seen, t, TIME)
                    z = (seen.time[t] - mean) * once[_PRECISION]
                    term = term + (seen.log_slope[t] - once[_LOG_SCALE] - 0.5 * z * z)
                    z = cut_off(z)
                if repeats and (first >= 0 or second >= 0):
                    # The limits of the first outcome, below and above, then that of the second.
                    # A lowest level is mirrored, so that every open interval is open above.
                    low, high, edge = zero, splat(theta, FAR), zero
                    shift = _linear(theta[FIRST_ON_P] * drive, theta, seen, t, FIRST)
                    mean, shrink = theta[RHO] * z, once[_SHRINK] if timed else zero + 1.0
                    closed = 0 < first < seen.levels - 1
                    for side in range(int(first >= 0) + int(closed)):
                        c = max(first - 1, 0) + side
                        limit = quantiles[c]
                        if first_varies:
                            limit = latent(cutpoints[c] - shift, seen.logit)
                        limit = (limit - mean) * (shrink if first else -shrink)
                        low, high = (low, limit) if side else (limit, high)
                    if more is not None and second >= 0:
                        edge = quantiles[seen.levels - 1]
                        if seen.columns[TIME] > seen.columns[SECOND]:
                            shift = _linear(zero, theta, seen, t, SECOND)
                            edge = latent(cutpoints[seen.levels - 1] - shift, seen.logit)
                        if timed:
                            edge = (edge - theta[RHO_SECOND] * z) * once[_SHRINK + 1]
                        edge = edge if second else -edge
                    if more is not None and first >= 0 and second >= 0:
                        rule = after(rules, 0 if timed else RULE_ROWS)
                        sign = 1.0 if (first == 0) == (second == 0) else -1.0
                        mass = rectangle(rule, low, high, edge, sign, closed)
                        if any_lane(mass == 0.0):
                            used = min(lanes, batch.out.shape[1] - start)
                            arguments = sign * rule[R], low, high, edge
                            added = add(backlog, added, mass, arguments, t, used)
                            mass = where(mass == 0.0, 1.0, mass)
                    else:
                        mass, power = between(low, high) if closed else above(low + edge)
                        term = term + power
                if pointwise:
                    store(term + log(mass), batch.pointwise[t], start)
                elif repeats == 1:  # multiply the masses, and move whole powers of two into the sum
                    total = total + (term + exponent(product * mass) * _LN2)
                    product = mantissa(product * mass)
                elif repeats:
                    total = total + repeats * (term + log(mass))
                if more is not None:
                    while added - cleared >= (lanes if t < end - 1 else 1):
                        cleared = clear(
                            backlog, added, cleared, seen.repeats, batch.pointwise, start
                        )
            if more is not None:
                total = total + backlog[SUMS]
            store(total + log(product), batch.out[j], start)
