"""Python's `math` on lanes, for the code that is generated from a learner's steps.

Unlike those of `lanes.elementary`, these take any argument, and give infinity or NaN as NumPy does.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, overload

from fastproto.kernels.copula.normal import scaled_tail
from fastproto.kernels.jit import inlined
from fastproto.kernels.lanes import Lanes, Rows, any_lane, at_least, at_most, elementary, where

_SMALLEST = 2.3e-308  # that is not subnormal


@inlined
def exp(x: Lanes) -> Lanes:
    return elementary.exp2_within_range(at_most(at_least(x * elementary.LOG2_E, -1023.0), 1024.0))


@inlined
def log(x: Lanes) -> Lanes:
    ordinary, result = (x >= _SMALLEST) & (x < math.inf), elementary.log(x)
    if any_lane(~ordinary):  # a subnormal number counts as 0
        special = where(x < 0.0, math.nan, where(x < _SMALLEST, -math.inf, x))
        result = where(ordinary, result, special)
    return result


@inlined
def erfc(x: Lanes) -> Lanes:
    tail = 2.0 * elementary.exp(at_least(-x * x, -600.0)) * scaled_tail(abs(x) * math.sqrt(2.0))
    return where(x < 0.0, 2.0 - tail, tail)


@inlined
def power(x: Lanes, y: Lanes, spare: Rows, lanes: int) -> Lanes:
    """``x ** y``, with two `spare` rows for bases that are not positive and finite."""
    result = exp(y * log(x))
    ordinary = (x >= _SMALLEST) & (x < math.inf)
    if any_lane(~ordinary):
        spare[0], spare[1] = x, y
        for k in range(lanes):
            spare[0, k] = spare[0, k] ** spare[1, k]
        result = where(ordinary, result, spare[0])
    return result


@inlined
def each_lane(function: Callable[[float], float], x: Lanes, spare: Rows, lanes: int) -> Lanes:
    """A function that has no vector form, applied in a `spare` row."""
    spare[0] = x
    for k in range(lanes):
        spare[0, k] = float(function(spare[0, k]))
    return spare[0]


@inlined
def largest(x: Lanes, spare: Rows, lanes: int) -> float:
    spare[0], most = x, -math.inf
    for k in range(lanes):
        most = max(most, spare[0, k])
    return most


def choose(condition: Any, yes: Any, no: Any) -> Any:
    """`fp.where` on one number, or on arrays."""
    return np.where(condition, yes, no)[()]


@overload(choose)
def _choose(condition: Any, yes: Any, no: Any) -> Any:
    def on_arrays(condition: Any, yes: Any, no: Any) -> Any:
        return np.where(condition, yes, no)

    def on_numbers(condition: Any, yes: Any, no: Any) -> Any:
        return yes if condition else no

    return (
        on_arrays if any(isinstance(x, types.Array) for x in (condition, yes, no)) else on_numbers
    )


@intrinsic
def checked(_: Any, index: Any, length: Any, shared: Any, site: Any) -> Any:
    """An index as Python reads it. One out of range leaves its `site` in the first shared row."""
    if not isinstance(index, types.Integer | types.Boolean):
        return None

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        index, length, shared, site = arguments
        wrapped = builder.icmp_signed("<", index, index.type(0))
        index = builder.select(wrapped, builder.add(index, length), index)
        with builder.if_then(builder.icmp_unsigned(">=", index, length), likely=False):
            builder.store(site, shared)
            context.call_conv.return_user_exc(builder, IndexError, ())
        return index

    return types.int64(types.int64, types.int64, shared, types.float64), emit


@inlined
def clear(rows: Rows, first: int, end: int) -> None:
    for row in range(first, end):
        rows[row] = 0.0
