"""The standard normal distribution on lanes, with relative accuracy in the far tails.

A probability is returned as (mass, power), meaning mass·exp(power), so that it cannot underflow.
The coefficients come from scripts/fit_normal_functions.py, from the constant term up.
"""

import math

from fastproto.kernels.jit import inlined
from fastproto.kernels.lanes import Lanes, any_lane, at_least, at_most, sqrt, where
from fastproto.kernels.lanes.elementary import exp, log

ROOT_TAU = math.sqrt(math.tau)
TINY = 1e-300  # the lower bound on a mass, for intervals that are too narrow to resolve
FAR = 1e60  # stands for an infinite limit

# P(X > x)·exp(x²/2) for x ≥ 0, to 2e-14.
_TAIL_TOP = (
    0.5000000000000067,
    0.7433371343696589,
    0.5429067256378126,
    0.24905068236618857,
    0.07781089326115165,
    0.016922428603261135,
    0.0025107006988440506,
    0.00023462657031904724,
    1.0802038653260674e-05,
)
_TAIL_BOTTOM = (
    1.0,
    2.284558829544296,
    2.408627669560675,
    1.5435903010330463,
    0.6655195577636759,
    0.20128222294362696,
    0.043006359642040984,
    0.006320470056083036,
    0.0005881215951423406,
    2.707669551191971e-05,
)
# Φ⁻¹(logistic(x))/x in powers of x², for |x| ≤ _PROBIT_END, to 5e-14.
_PROBIT_TOP = (
    0.6266570686577407,
    0.18112573543670007,
    0.020448885184913328,
    0.0011584755534898928,
    3.549532078122257e-05,
    5.979107103552847e-07,
    5.469134071104651e-09,
    2.634154957795479e-11,
    6.36262195641845e-14,
    7.152518128091264e-17,
    3.3016675006909104e-20,
    4.896339763331414e-24,
    1.19488706747975e-28,
)
_PROBIT_BOTTOM = (
    1.0,
    0.3069183421212402,
    0.03715386476865689,
    0.0022821288341078913,
    7.674676321785837e-05,
    1.4376158757713737e-06,
    1.4831140387628014e-08,
    8.187446907018833e-11,
    2.311141310059763e-13,
    3.1169313336117605e-16,
    1.7997262940231846e-19,
    3.627790636759845e-23,
    1.5574131575702462e-27,
)
_PROBIT_END = 36.0


@inlined
def _polynomial(x: Lanes, coefficients: tuple[float, ...]) -> Lanes:
    total = x * coefficients[-1] + coefficients[-2]
    for i in range(len(coefficients) - 3, -1, -1):
        total = total * x + coefficients[i]
    return total


@inlined
def scaled_tail(x: Lanes) -> Lanes:
    """P(X > x)·exp(x²/2), which is erfcx(x/√2)/2, for x ≥ 0."""
    x = at_most(x, 1e30)
    return _polynomial(x, _TAIL_TOP) / _polynomial(x, _TAIL_BOTTOM)


@inlined
def complement(r: Lanes) -> Lanes:
    """√(1 − r²): the conditional SD of a standard normal, given another with correlation r."""
    return sqrt((1.0 - r) * (1.0 + r))


@inlined
def plain_above(x: Lanes) -> Lanes:
    """P(X > x) as one number, for uses in which an error of 1e-40 does not matter."""
    tail = exp(at_least(-0.5 * x * x, -100.0)) * scaled_tail(abs(x))
    return where(x < 0.0, 1.0 - tail, tail)


@inlined
def above(x: Lanes) -> tuple[Lanes, Lanes]:
    """P(X > x), as mass and power."""
    tail, power = scaled_tail(abs(x)), -0.5 * x * x
    # Clipping the exponent avoids subnormal numbers, which are slow.
    mass = where(x < 0.0, 1.0 - exp(at_least(power, -100.0)) * tail, tail)
    return mass, where(x < 0.0, 0.0, power)


@inlined
def between(low: Lanes, high: Lanes) -> tuple[Lanes, Lanes]:
    """P(low < X < high), as mass and power. Reflecting it to the far tail avoids cancellation."""
    near, far = at_least(low, -high), at_least(high, -low)
    mass, power = above(near)
    start = at_least(near, 0.0)
    beyond = exp(at_least(0.5 * (start - far) * (start + far), -100.0)) * scaled_tail(abs(far))
    return at_least(mass - beyond, TINY), power


@inlined
def either(mass: Lanes, power: Lanes, other: Lanes, other_power: Lanes) -> tuple[Lanes, Lanes]:
    """The sum of two probabilities, as mass and power. One of the powers may be −∞."""
    ratio = exp(at_least(-abs(power - other_power), -100.0))
    total = where(power < other_power, mass * ratio + other, mass + other * ratio)
    return total, at_least(power, other_power)


@inlined
def probit_of_logit(x: Lanes) -> Lanes:
    """Φ⁻¹(logistic(x)), without forming the probability."""
    square = at_most(x * x, _PROBIT_END**2)
    result = x * _polynomial(square, _PROBIT_TOP) / _polynomial(square, _PROBIT_BOTTOM)
    outside = abs(x) > _PROBIT_END
    if any_lane(outside):
        # There the logistic tail is exp(−|x|). Newton's method solves log P(X > g) = −|x|.
        size = at_least(abs(x), _PROBIT_END)
        g = sqrt(2.0 * size - log(2.0 * math.tau * size))
        for _ in range(3):
            tail = scaled_tail(g)
            g = g + (size - 0.5 * g * g + log(tail)) * tail * ROOT_TAU
        result = where(outside, where(x < 0.0, -g, g), result)
    return result
