"""Python's `math` on lanes, for the code that is generated from a learner's steps.

Unlike those of `lanes.elementary`, these take any argument, and give infinity or NaN as NumPy does.
"""

import math
from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic

from fastproto.kernels.copula.normal import scaled_tail
from fastproto.kernels.jit import inlined
from fastproto.kernels.lanes import (
    Lanes,
    Rows,
    any_lane,
    at_least,
    at_most,
    by_precision,
    elementary,
    lane_count,
    where,
)
from fastproto.kernels.lanes.divergent import stack

_SMALLEST = 2.3e-308  # the smallest normal number. Like any literal, it saturates in float32.


@inlined
def exp(x: Lanes) -> Lanes:
    bias = by_precision(x, (1023.0, 127.0))
    within_range = at_most(at_least(x, -bias / elementary.LOG2_E), (bias + 1) / elementary.LOG2_E)
    return elementary.exp2_of_product(within_range, elementary.LOG2_E)


@inlined
def log(x: Lanes) -> Lanes:
    """A subnormal number counts as 0. A branch for the special cases would be slower."""
    result = where(x < _SMALLEST, -math.inf, elementary.log(x))
    return where(x < 0.0, math.nan, where(x < math.inf, result, x))


@inlined
def erfc(x: Lanes) -> Lanes:
    z = at_most(abs(x) * math.sqrt(2.0), by_precision(x, (1e30, 1e3)))  # its 9th power is finite
    tail = 2.0 * elementary.exp(at_least(-abs(x) * abs(x), -600.0)) * scaled_tail(z)
    return where(x < 0.0, 2.0 - tail, tail)


@inlined
def power(x: Lanes, y: Lanes, rows: Rows) -> Lanes:
    """``x ** y``, as wide as `rows`. Only a positive, finite base is vectorised."""
    exponent = y * log(x)
    result, ordinary = exp(exponent), (x >= _SMALLEST) & (x < math.inf) & (exponent == exponent)
    if any_lane(~ordinary):
        spare: Rows = stack(rows, 2)  # type: ignore[call-arg]
        spare[0], spare[1] = x, y
        for k in range(lane_count(rows)):
            spare[0, k] = spare[0, k] ** spare[1, k]
        result = where(ordinary, result, spare[0])
    return result


@inlined
def clear(rows: Rows, first: int, end: int) -> None:
    for row in range(first, end):
        rows[row] = 0.0


@inlined
def larger(a: Any, b: Any) -> Any:
    """Python's `max` of two numbers. Numba's own treats NaN differently."""
    return b if b > a else a


@inlined
def smaller(a: Any, b: Any) -> Any:
    return b if b < a else a


@inlined
def isnan(x: Lanes) -> Lanes:
    return ~(x == x)


@inlined
def maximum(a: Lanes, b: Lanes) -> Lanes:
    return where(b == b, at_least(a, b), b)


@inlined
def minimum(a: Lanes, b: Lanes) -> Lanes:
    return where(b == b, at_most(a, b), b)


@intrinsic
def require(_: Any, holds: Any, shared: Any, site: Any) -> Any:
    """Raise `CheckError` unless a test holds, and leave its `site` in the first shared row."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        holds, shared, site = arguments
        with builder.if_then(builder.not_(holds), likely=False):
            builder.store(site, shared)
            context.call_conv.return_user_exc(builder, CheckError, ())
        return context.get_dummy_value()

    return types.none(types.boolean, shared, types.float64), emit


class CheckError(Exception):
    """A check in a learner's compiled step failed."""


def step(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a learner's step. Its scalars round as in Python, so ties in the data stay ties."""
    compiled: Any = inlined(function)
    compiled.targetoptions["fastmath"] = False
    return compiled
