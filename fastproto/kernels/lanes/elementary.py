"""exp and log on lanes, as exact as their arguments. Numba has no vector version of either.

Each reduces its argument by a power of two and evaluates a Chebyshev fit on what is left.
"""

import math

from fastproto.kernels.jit import inlined
from fastproto.kernels.lanes import Lanes, at_least, at_most, exponent, mantissa, power_of_two

LOG2_E = 1 / math.log(2)
_ROUNDER = 1.5 * 2.0**52 + 1023  # adding this rounds, and leaves a biased exponent in the low bits

# (2**r − 1)/r for |r| ≤ ½, from the constant term up.
_E = (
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


@inlined
def exp(x: Lanes) -> Lanes:
    """exp(x), with x cut off at about ±700, so the result is never 0 or infinite."""
    return exp2(x * LOG2_E)


@inlined
def exp2(x: Lanes) -> Lanes:
    """2**x, with x cut off at ±1010."""
    return exp2_within_range(at_most(at_least(x, -1010.0), 1010.0))


@inlined
def exp2_within_range(x: Lanes) -> Lanes:
    """2**x for x from −1023, which gives 0, to 1024, which gives infinity."""
    biased = x + _ROUNDER
    r = x - (biased - _ROUNDER)
    high = _E[5] + r * (_E[6] + r * (_E[7] + r * (_E[8] + r * _E[9])))
    series = _E[0] + r * (_E[1] + r * (_E[2] + r * (_E[3] + r * (_E[4] + r * high))))
    return (1.0 + r * series) * power_of_two(biased)


@inlined
def log(x: Lanes) -> Lanes:
    """log(x), for finite x of at least 2.3e-308. Any other x gives a meaningless finite number."""
    m = mantissa(x)
    s = (m - 1.0) / (m + 1.0)
    z = s * s
    series = _L[0] + z * (_L[1] + z * (_L[2] + z * (_L[3] + z * (_L[4] + z * _L[5]))))
    return exponent(x) * math.log(2) + s * (2.0 + z * series)
