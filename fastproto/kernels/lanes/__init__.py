"""Lanes: several numbers that move through a kernel together, in vector registers.

A learner's trials form a chain, so the work is vectorised across parameter values instead. Lanes
are a Numba value type that *is* an LLVM vector. A kernel is written as for one number,
and each operation is a vector instruction by construction, whatever loops or options surround it.

    state = rows_of(work, width)        # a float64 array, seen as rows of lanes
    state[0] = state[1] * 2.0 + 1.0     # whole rows; plain numbers are broadcast
    state[0, k] = 3.0                   # one lane
    where(state[0] < 1.0, a, b)         # a choice per lane, with no branch

A width is a tuple, whose length is part of its Numba type, so a kernel compiles once per width.
No lane ever affects another. With the JIT off, lanes are NumPy arrays, and the Python bodies
below say what each primitive means.
"""

import ctypes
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from fastproto.kernels.lanes.vector_types import (
    DOUBLE,
    LanesType,
    MaskType,
    RowsType,
    define,
    emit_splat,
)

type Lanes = Any
type Rows = Any
type Width = tuple[int, ...]

WIDE: Width = (0,) * 16  # several registers at once, which hides each one's latency
NARROW: Width = (0,) * 4  # this and the next, for the few points of a gradient
_MIDDLE: Width = (0,) * 8
SINGLE: Width = (0,)  # one number at a time
_TARGET = getattr(config, "CPU_FEATURES", None)
_AVX512 = "+avx512f" in (get_host_cpu_features() if _TARGET is None else _TARGET)
_WIDEST: Width = WIDE * 2 if _AVX512 else WIDE  # four registers

_ALIGNMENT = 64
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_ONE_BITS = 1023 << 52
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def width_for(n: int) -> Width:
    """The width that wastes least on a batch of n."""
    return next((width for width in (NARROW, _MIDDLE, WIDE) if n <= len(width)), _WIDEST)


def workspace(rows: int, width: Width) -> np.ndarray:
    """Memory for `rows_of`, with room to align it."""
    return np.empty(rows * len(width) + _ALIGNMENT // 8)


def aligned(rows: int, width: Width) -> np.ndarray:
    """Memory for `rows_of` that is aligned already, so that Python can read and fill its rows."""
    work = workspace(rows, width)
    return work[-work.ctypes.data % _ALIGNMENT // 8 :][: rows * len(width)]


def _row(builder: Any, width: int, rows: Any, index: Any) -> Any:
    start = builder.gep(rows, [builder.mul(index, _INT64(width))], inbounds=True)
    return builder.bitcast(start, ir.VectorType(DOUBLE, width).as_pointer())


def _lane(builder: Any, width: int, rows: Any, index: Any) -> Any:
    row, lane = cgutils.unpack_tuple(builder, index)
    return builder.gep(rows, [builder.add(builder.mul(row, _INT64(width)), lane)], inbounds=True)


def _call(name: str) -> Callable[..., Any]:
    return lambda builder, width, x: _intrinsic(builder, f"llvm.{name}.v{width}f64", x.type, x)


class _ArrayRows:
    """Rows with the JIT off. Reading copies, as loading a register does."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __getitem__(self, index: Any) -> Any:
        return self.array[index].copy()

    def __setitem__(self, index: Any, value: Any) -> None:
        self.array[index] = value


def rows_of(work: np.ndarray, width: Width) -> Rows:
    """View a `workspace` as rows of lanes. Indices are not checked, and none may be negative."""
    return _ArrayRows(work[: len(work) // len(width) * len(width)].reshape(-1, len(width)))


def after(rows: Rows, count: int) -> Rows:
    """The rows that follow the first `count`."""
    return _ArrayRows(rows.array[count:])


def address(rows: Rows) -> Any:
    """A pointer to the first number, for ``numba.carray``."""
    return rows.array.ctypes.data_as(ctypes.POINTER(ctypes.c_double))


def lane_count(rows: Rows) -> int:
    """How many lanes a row has."""
    return int(rows.array.shape[1])


def splat(rows: Rows, number: float) -> Lanes:
    """`number` in every lane, at the width of `rows`."""
    return np.full(lane_count(rows), float(number))


def load(rows: Rows, values: np.ndarray, first: int) -> Lanes:
    """``values[first + k]`` in lane k, at the width of `rows`. Spare lanes repeat the last."""
    return values.take(first + np.arange(lane_count(rows)), mode="clip")


def store(x: Lanes, out: np.ndarray, first: int) -> None:
    """Put lane k into ``out[first + k]``, as far as `out` reaches."""
    out[first : first + len(x)] = x[: len(out) - first]


def where(mask: Lanes, yes: Lanes, no: Lanes) -> Lanes:
    """Choose per lane. Both sides are always computed."""
    return np.where(mask, yes, no)


def any_lane(mask: Lanes) -> bool:
    """Whether a comparison holds in any lane."""
    return bool(mask.any())


def at_least(x: Lanes, floor: Lanes) -> Lanes:
    """The larger, per lane. NaN in `x` is kept."""
    return np.where(floor > x, floor, x)


def at_most(x: Lanes, ceiling: Lanes) -> Lanes:
    """The smaller, per lane. NaN in `x` is kept."""
    return np.where(ceiling < x, ceiling, x)


def sqrt(x: Lanes) -> Lanes:
    return np.sqrt(x)


def whole_power(x: Lanes, factors: int) -> Lanes:
    """``x ** factors``, which is multiplied out if `factors` is a constant."""
    return x**factors


def power_of_two(biased: Lanes) -> Lanes:
    """2**k, from a float whose lowest bits hold k + 1023."""
    return (biased.view(np.int64) << 52).view(np.float64)


def exponent(x: Lanes) -> Lanes:
    """The whole number e that puts ``x / 2**e`` in [√½, √2), for positive normal x."""
    return ((x.view(np.int64) + (_ONE_BITS - _ROOT_HALF_BITS)) >> 52) - 1023.0


def mantissa(x: Lanes) -> Lanes:
    """``x / 2**exponent(x)``."""
    return np.ldexp(x, -exponent(x).astype(np.int64))


def mix_bits(x: Lanes, add: int | np.uint64, shift: int, times: int | np.uint64) -> Lanes:
    """One round of a hash, on the 64 bits of x: add, fold the high bits down, and multiply."""
    bits = x.view(np.uint64) + np.uint64(add)
    return ((bits ^ (bits >> np.uint64(shift))) * np.uint64(times)).view(np.float64)


def fraction_of_bits(x: Lanes) -> Lanes:
    """The number in [1, 2) whose fraction is the highest 52 of x's bits."""
    return ((x.view(np.uint64) >> np.uint64(12)) | np.uint64(_ONE_BITS)).view(np.float64)


def _emit_mix_bits(builder: Any, width: int, x: Any, *numbers: Any) -> Any:
    bits, _ = _bits(builder, width, x)
    add, shift, times = (emit_splat(builder, width, number) for number in numbers)
    bits = builder.add(bits, add)
    return builder.bitcast(builder.mul(builder.xor(bits, builder.lshr(bits, shift)), times), x.type)


def _emit_fraction_of_bits(builder: Any, width: int, x: Any) -> Any:
    bits, whole = _bits(builder, width, x)
    return builder.bitcast(builder.or_(builder.lshr(bits, whole(12)), whole(_ONE_BITS)), x.type)


def _emit_rows_of(builder: Any, width: int, work: Any, _: Any) -> Any:
    missing = builder.and_(builder.neg(builder.ptrtoint(work.data, _INT64)), _INT64(_ALIGNMENT - 1))
    return builder.gep(work.data, [builder.lshr(missing, _INT64(3))])


def _reachable(builder: Any, width: int, array: Any, first: Any) -> tuple[Any, Any]:
    """The address of ``array[first]``, and which lanes from there on lie inside the array."""
    left = emit_splat(builder, width, builder.sub(array.nitems, first))
    inside = builder.icmp_signed("<", left.type([_INT64(k) for k in range(width)]), left)
    return _row(builder, width, builder.gep(array.data, [first]), _INT64(0)), inside


def _intrinsic(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [x.type for x in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _emit_whole_power(builder: Any, width: int, x: Any, factors: Any) -> Any:
    name = f"llvm.powi.v{width}f64.i32"
    return _intrinsic(builder, name, x.type, x, builder.trunc(factors, _INT32))


def _emit_load(builder: Any, width: int, _: Any, values: Any, first: Any) -> Any:
    start, inside = _reachable(builder, width, values, first)
    last = builder.load(builder.gep(values.data, [builder.sub(values.nitems, _INT64(1))]))
    spare, name = emit_splat(builder, width, last), f"llvm.masked.load.v{width}f64.p0"
    return _intrinsic(builder, name, spare.type, start, _INT32(8), inside, spare)


def _emit_store(builder: Any, width: int, x: Any, out: Any, first: Any) -> None:
    start, inside = _reachable(builder, width, out, first)
    name = f"llvm.masked.store.v{width}f64.p0"
    _intrinsic(builder, name, ir.VoidType(), x, start, _INT32(8), inside)


def _bits(builder: Any, width: int, x: Any) -> tuple[Any, Callable[[int], Any]]:
    """The bits of `x` as whole numbers, and a maker of constants of that type."""
    kind = ir.VectorType(_INT64, width)
    return builder.bitcast(x, kind), lambda number: kind([number] * width)


def _emit_power_of_two(builder: Any, width: int, biased: Any) -> Any:
    bits, whole = _bits(builder, width, biased)
    return builder.bitcast(builder.shl(bits, whole(52)), biased.type)


def _emit_exponent(builder: Any, width: int, x: Any) -> Any:
    bits, whole = _bits(builder, width, x)
    biased = builder.lshr(builder.add(bits, whole(_ONE_BITS - _ROOT_HALF_BITS)), whole(52))
    # AVX2 cannot convert 64-bit integers, so the number is placed in the low bits of 2**52.
    placed = builder.bitcast(builder.or_(biased, whole((1023 + 52) << 52)), x.type)
    return builder.fsub(placed, x.type([2.0**52 + 1023] * width))


def _emit_mantissa(builder: Any, width: int, x: Any) -> Any:
    bits, whole = _bits(builder, width, x)
    fraction = builder.and_(builder.sub(bits, whole(_ROOT_HALF_BITS)), whole((1 << 52) - 1))
    return builder.bitcast(builder.add(fraction, whole(_ROOT_HALF_BITS)), x.type)


def _define_arithmetic() -> None:
    def arithmetic(name: str) -> Callable[..., Any]:
        return lambda b, _, x, y: getattr(b, name)(x, y, flags=("contract",))

    def comparison(sign: str) -> Callable[..., Any]:
        return lambda b, _, x, y: b.fcmp_ordered(sign, x, y)

    def bound(sign: str) -> Callable[..., Any]:
        return lambda b, _, x, limit: b.select(b.fcmp_ordered(sign, limit, x), limit, x)

    def select(b: Any, _: int, mask: Any, yes: Any, no: Any) -> Any:
        return b.select(mask, yes, no)

    mixed = [(LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)]
    for pair in mixed:
        for name in ("add", "sub", "mul", "truediv"):
            emit = arithmetic("f" + name.removeprefix("true"))
            for spelling in (name, "i" + name):
                define(getattr(operator, spelling), pair, LanesType, emit, broadcast=True)
        for name, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
            define(getattr(operator, name), pair, MaskType, comparison(sign), broadcast=True)
        define(at_least, pair, LanesType, bound(">"), broadcast=True)
        define(at_most, pair, LanesType, bound("<"), broadcast=True)
    for pair in [*mixed, (types.Number, types.Number)]:
        define(where, (MaskType, *pair), LanesType, select, broadcast=True)
    define(where, (types.Boolean, LanesType, LanesType), LanesType, select)
    define(operator.neg, (LanesType,), LanesType, lambda b, _, x: b.fneg(x))
    define(abs, (LanesType,), LanesType, _call("fabs"))
    define(whole_power, (LanesType, types.Integer), LanesType, _emit_whole_power)
    define(sqrt, (LanesType,), LanesType, _call("sqrt"))
    define(power_of_two, (LanesType,), LanesType, _emit_power_of_two)
    define(exponent, (LanesType,), LanesType, _emit_exponent)
    define(mantissa, (LanesType,), LanesType, _emit_mantissa)
    define(mix_bits, (LanesType, *[types.Integer] * 3), LanesType, _emit_mix_bits)
    define(fraction_of_bits, (LanesType,), LanesType, _emit_fraction_of_bits)
    define(operator.and_, (MaskType, MaskType), MaskType, lambda b, _, x, y: b.and_(x, y))
    define(operator.invert, (MaskType,), MaskType, lambda b, _, x: b.not_(x))
    define(operator.or_, (MaskType, MaskType), MaskType, lambda b, _, x, y: b.or_(x, y))
    define(
        any_lane,
        (MaskType,),
        types.boolean,
        lambda b, w, x: b.icmp_unsigned("!=", b.bitcast(x, ir.IntType(w)), ir.IntType(w)(0)),
    )


def _define_memory() -> None:
    row, lane = (RowsType, types.Integer), (RowsType, types.UniTuple)
    get, put = operator.getitem, operator.setitem
    define(rows_of, (types.Array, types.UniTuple), RowsType, _emit_rows_of)
    define(load, (RowsType, types.Array, types.Integer), LanesType, _emit_load)
    define(store, (LanesType, types.Array, types.Integer), types.none, _emit_store)
    define(after, row, RowsType, lambda b, w, r, i: b.bitcast(_row(b, w, r, i), r.type))
    define(address, (RowsType,), types.CPointer(types.float64), lambda b, w, r: r)
    define(lane_count, (RowsType,), types.int64, lambda b, w, r: _INT64(w))
    define(splat, (RowsType, types.Number), LanesType, lambda b, w, r, x: x, broadcast=True)
    define(get, row, LanesType, lambda b, w, r, i: b.load(_row(b, w, r, i), align=8))
    define(get, lane, types.float64, lambda b, w, r, i: b.load(_lane(b, w, r, i)))
    define(
        put, (*row, LanesType), types.none, lambda b, w, r, i, x: b.store(x, _row(b, w, r, i), 8)
    )
    define(
        put,
        (*row, types.Float),
        types.none,
        lambda b, w, r, i, x: b.store(emit_splat(b, w, x), _row(b, w, r, i), 8),
    )
    define(
        put, (*lane, types.Float), types.none, lambda b, w, r, i, x: b.store(x, _lane(b, w, r, i))
    )


_define_arithmetic()
_define_memory()
