"""log P(low < X < high, Y > edge) for a standard bivariate normal with correlation r.

Most of the time this is Plackett's integral over the angle asin(r), with the Gauss-Legendre rules
of Genz (2004). That has only absolute accuracy, and fails as |r| nears 1. There, and wherever the
probability is small, one variable is integrated out on a window round the peak, in logarithms.
"""

import math

import numpy as np

from fastproto.kernels.elementary import exp, log
from fastproto.kernels.jit import step
from fastproto.kernels.lanes import (
    Lanes,
    Rows,
    any_lane,
    at_least,
    at_most,
    lane_count,
    splat,
    sqrt,
    where,
)
from fastproto.kernels.normal import ROOT_TAU, TINY, above, between

FAR = 1e60  # stands for an infinite limit

_SIZES = (6, 12, 20)  # points of the rule that serves |r| up to each of _REACHES
_REACHES = (0.3, 0.75, 0.925)
_LEAST_TRUSTED = 1e-6  # the angle integral errs by up to 1e-15
_DEPTH = 30.0  # the window ends where the log integrand has fallen this far

# Rows that describe a correlation: r, √(1 − r²), the rule's size, then three for each point.
_R, _S, _SIZE, _POINTS = 0, 1, 2, 3
RULE_ROWS = _POINTS + 3 * _SIZES[-1]


def _legendre(size: int, padded: int) -> np.ndarray:
    """[2, padded] points and weights on (0, 1), followed by points of no weight."""
    points, weights = np.polynomial.legendre.leggauss(size)
    return np.pad([(points + 1) / 2, weights / 2], [(0, 0), (0, padded - size)])


_ANGLES = np.array([_legendre(size, _SIZES[-1]) for size in _SIZES])
_WINDOW = _legendre(40, 40)


@step
def prepare(rule: Rows, r: Lanes, s: Lanes) -> None:
    """Describe the correlation r, with s = √(1 − r²), in `RULE_ROWS` rows."""
    rule[_R], rule[_S] = r, s
    for k in range(lane_count(rule)):
        size = abs(rule[_R, k])
        tier = int(size > _REACHES[0]) + int(size > _REACHES[1])
        angle = math.asin(rule[_R, k]) if size <= _REACHES[2] else 0.0
        rule[_SIZE, k] = float(_SIZES[tier])
        for i in range(_SIZES[-1]):
            sine = math.sin(angle * _ANGLES[tier, 0, i])
            rule[_POINTS + 3 * i, k] = sine / (1.0 - sine * sine)
            rule[_POINTS + 3 * i + 1, k] = -0.5 / (1.0 - sine * sine)
            rule[_POINTS + 3 * i + 2, k] = angle * _ANGLES[tier, 1, i] / math.tau


@step
def _dependence(rule: Rows, x: Lanes, y: Lanes) -> Lanes:
    """P(X > x, Y > y) − P(X > x)·P(Y > y)."""
    product, squares, total = x * y, x * x + y * y, splat(rule, 0.0)
    for i in range(_SIZES[-1]):
        if not any_lane(rule[_SIZE] > i):
            break
        at = _POINTS + 3 * i
        power = at_least(product * rule[at] + squares * rule[at + 1], -100.0)
        total = total + rule[at + 2] * exp(power)
    return total


@step
def _window(start: Lanes, end: Lanes, base: Lanes, slope: Lanes, top: Lanes) -> Lanes:
    """log ∫ φ(t)·P(base + slope·t < X < top) dt from start to end, for |slope| ≤ 1.

    The log integrand is near −(t² + max(base + slope·t, 0)²)/2, whose peak is known.
    """
    peak = -slope * at_least(base, 0.0) / (1.0 + slope * slope)
    peak = at_most(at_least(peak, start), end)
    inner, outer = at_least(base + slope * peak, 0.0), at_most(top, 0.0)
    height = -0.5 * (peak * peak + inner * inner + outer * outer)
    fall = abs(peak + slope * inner)
    reach = 2.0 * _DEPTH / (sqrt(fall * fall + 2.0 * _DEPTH) + fall)
    before = at_least(start - peak, -reach)
    length = at_most(end - peak, reach) - before
    total = 0.0 * length
    for i in range(_WINDOW.shape[1]):
        t = peak + (before + length * _WINDOW[0, i])
        mass, power = between(base + slope * t, top)
        relative = at_most(at_least(power - 0.5 * t * t - height, -100.0), 0.0)
        total = total + _WINDOW[1, i] * mass * exp(relative)
    return height + log(at_least(total * length / ROOT_TAU, TINY))


@step
def _in_logs(r: Lanes, s: Lanes, low: Lanes, high: Lanes, edge: Lanes, log_strip: Lanes) -> Lanes:
    """With Y = r·X + s·W, integrate over X if |r| is small, and otherwise over W.

    Above some W the whole strip low < X < high lies beyond the edge, which needs no integral.
    """
    mirrored, r = r < 0.0, abs(r)
    low, high = where(mirrored, -high, low), where(mirrored, -low, high)
    steep, larger = r > s, at_least(r, s)
    some, whole = (edge - r * high) / s, (edge - r * low) / s
    part = _window(
        where(steep, some, low),
        where(steep, whole, high),
        edge / larger,
        -at_most(r, s) / larger,
        where(steep, high, FAR),
    )
    mass, power = above(whole)
    rest = log_strip + power + log(mass)
    return where(steep, at_least(part, rest) + log(1.0 + exp(-abs(part - rest))), part)


@step
def log_rectangle(rule: Rows, low: Lanes, high: Lanes, edge: Lanes, opposed: bool) -> Lanes:
    """`high` may be `FAR`, and then is so in every lane. If `opposed`, the correlation is −r."""
    sign = -1.0 if opposed else 1.0
    strip, strip_power = between(low, high)
    side, side_power = above(edge)
    p = strip * side * exp(at_least(strip_power + side_power, -100.0))
    for corner in range(1 + int(any_lane(high < FAR))):
        p = p + (-sign if corner else sign) * _dependence(
            rule, high if corner else low, sign * edge
        )
    result = log(at_least(p, TINY))
    doubtful = (p < _LEAST_TRUSTED) | (abs(rule[_R]) > _REACHES[2])
    if any_lane(doubtful):
        careful = _in_logs(sign * rule[_R], rule[_S], low, high, edge, strip_power + log(strip))
        result = where(doubtful, careful, result)
    return result
