"""exp and log on lanes, to a few units in the last place. Numba has no vector version of either.

Each reduces its argument by a power of two and evaluates a Chebyshev fit on what is left.
"""

import math

from fastproto.kernels.jit import step
from fastproto.kernels.lanes import Lanes, at_least, at_most, exponent, mantissa, power_of_two

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # whole multiples of one are exact
_LOG2_E = 1 / math.log(2)
_ROUNDER = 1.5 * 2.0**52 + 1023  # adding this rounds, and leaves a biased exponent in the low bits

# (exp(r) − 1)/r for |r| ≤ ½·log 2, from the constant term up.
_E = (
    1.0000000000000013,
    0.5000000000000001,
    0.16666666666615648,
    0.041666666666624164,
    0.008333333367311603,
    0.0013888888917196719,
    0.0001984119064754424,
    2.4801521322368692e-05,
    2.7632640675430236e-06,
    2.7620075879983367e-07,
)
# (2·atanh(s)/s − 2)/s² in powers of s², for |s| ≤ (√2 − 1)/(√2 + 1).
_L = (
    0.6666666666666208,
    0.40000000011206505,
    0.2857142413832416,
    0.22222862280108716,
    0.18140193802865992,
    0.16621817152858928,
)


@step
def exp(x: Lanes) -> Lanes:
    """exp(x), with x cut off at ±700, so the result is never 0 or infinite."""
    x = at_most(at_least(x, -700.0), 700.0)
    biased = x * _LOG2_E + _ROUNDER
    k = biased - _ROUNDER
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    square = r * r
    even = _E[1] + square * (_E[3] + square * (_E[5] + square * (_E[7] + square * _E[9])))
    odd = _E[0] + square * (_E[2] + square * (_E[4] + square * (_E[6] + square * _E[8])))
    return (1.0 + r * odd + square * even) * power_of_two(biased)


@step
def log(x: Lanes) -> Lanes:
    """log(x), for finite x of at least 2.3e-308. Any other x gives a meaningless finite number."""
    m = mantissa(x)
    s = (m - 1.0) / (m + 1.0)
    z = s * s
    series = _L[0] + z * (_L[1] + z * (_L[2] + z * (_L[3] + z * (_L[4] + z * _L[5]))))
    return exponent(x) * math.log(2) + s * (2.0 + z * series)
