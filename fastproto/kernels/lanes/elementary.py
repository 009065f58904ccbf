"""exp and log on lanes, as exact as their arguments. Numba has no vector version of either.

Each reduces its argument by a power of two and evaluates a Chebyshev fit on what is left. Pairs of
constants are for float64 and for float32, which needs about half as many terms.
"""

import math

from fastproto.kernels.jit import inlined
from fastproto.kernels.lanes import (
    Lanes,
    at_least,
    at_most,
    by_precision,
    exponent,
    mantissa,
    multiply_add,
    polynomial,
    power_of_two,
)

LOG2_E = 1 / math.log(2)
# Adding this rounds to an integer, and leaves a biased exponent in the low bits.
_ROUNDER = (1.5 * 2.0**52 + 1023, 1.5 * 2.0**23 + 127)
_LARGEST_EXPONENT = (1010.0, 120.0)

# 2**r for |r| ≤ ½, from the constant term up.
_EXP2 = (
    (
        1.0,
        0.6931471805599462,
        0.24022650695910075,
        0.05550410866465167,
        0.009618129107618665,
        0.0013333558200794592,
        0.00015403530424776529,
        1.5252672924850737e-05,
        1.3215451633221434e-06,
        1.0205905413765595e-07,
        7.070977866508138e-09,
    ),
    (1.0, 0.693147181, 0.24022349, 0.0555038101, 0.00966636852, 0.00133813025),
)
# 2·atanh(s)/s in powers of s², for |s| ≤ (√2 − 1)/(√2 + 1).
_ATANH = (
    (
        2.0,
        0.6666666666666208,
        0.40000000011206505,
        0.2857142413832416,
        0.22222862280108716,
        0.18140193802865992,
        0.16621817152858928,
    ),
    (2.0, 0.66666685, 0.399887806, 0.295799494),
)


@inlined
def exp(x: Lanes) -> Lanes:
    """exp(x), with x clipped to about ±700 (±83 in float32), so it is never 0 or infinite."""
    limit = by_precision(x, _LARGEST_EXPONENT) / LOG2_E
    return exp2_of_product(at_most(at_least(x, -limit), limit), LOG2_E)


@inlined
def exp2(x: Lanes) -> Lanes:
    """2**x, with x clipped to ±1010 (±120 in float32)."""
    limit = by_precision(x, _LARGEST_EXPONENT)
    return exp2_of_product(at_most(at_least(x, -limit), limit), 1.0)


@inlined
def exp2_of_product(x: Lanes, y: float) -> Lanes:
    """2**(x·y), for x·y from −1023, which gives 0, to 1024, which gives infinity (−127 to 128)."""
    rounder = by_precision(x, _ROUNDER)
    biased = multiply_add(x, y, rounder)
    return polynomial(multiply_add(x, y, rounder - biased), _EXP2) * power_of_two(biased)


@inlined
def log(x: Lanes) -> Lanes:
    """log(x), for a positive, normal and finite x. Any other gives a meaningless finite number."""
    m = mantissa(x)
    s = (m - 1.0) / (m + 1.0)
    return exponent(x) * math.log(2) + s * polynomial(s * s, _ATANH)
