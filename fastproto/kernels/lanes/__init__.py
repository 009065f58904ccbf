"""Lanes: several numbers that move through a kernel together, in vector registers.

A learner's trials form a chain, so the work is vectorised across parameter values instead. Lanes
are a Numba value type that *is* an LLVM vector. A kernel is written as for one number,
and each operation is a vector instruction by construction, whatever loops or options surround it.

    state = rows_of(work, width)        # an array, seen as rows of lanes
    state[0] = state[1] * 2.0 + 1.0     # whole rows; plain numbers are broadcast
    state[0, k] = 3.0                   # one lane
    where(state[0] < 1.0, a, b)         # a choice per lane, with no branch

A width is a tuple, whose length is part of its Numba type, so a kernel compiles once per width.
No lane ever affects another.

The lanes have the dtype of their memory, float64 or float32, so one kernel serves both precisions.
Scalars, and the arrays that `load` and `store` reach, are float64 in either case.

With the JIT off, lanes are float64 NumPy arrays, and the Python bodies below say what each
primitive means.
"""

import itertools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from fastproto.kernels.lanes.vector_types import (
    DOUBLE,
    INT32,
    INT64,
    LanesType,
    MaskType,
    RowsType,
    define,
    emit_broadcast,
    emit_call,
    emit_convert,
    emit_splat,
    suffix,
)

type Lanes = Any
type Rows = Any
type Width = tuple[int, ...]

WIDE: Width = (0,) * 16  # several registers at once, which hides each one's latency
NARROW: Width = (0,) * 4  # for the few points of a gradient
SINGLE: Width = (0,)  # one number at a time
_TARGET = getattr(config, "CPU_FEATURES", None)
_FEATURES = get_host_cpu_features() if _TARGET is None else _TARGET
_AVX512 = "+avx512f" in _FEATURES
_AVX2 = "+avx2" in _FEATURES and not _AVX512
_WIDEST: Width = WIDE * 2 if _AVX512 else WIDE  # four registers of float64
_WIDTHS: dict[Any, tuple[Width, ...]] = {
    np.float64: (NARROW, NARROW * 2, WIDE, _WIDEST),
    np.float32: (WIDE, WIDE * 2, _WIDEST * 2),
}

_ALIGNMENT = 64  # bytes
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_ONE_BITS = 1023 << 52
_BIT = ir.IntType(1)
_VOLATILE_ZERO_BYTE = ir.IntType(8)(0), INT64(1), _BIT(1)  # as the arguments of memset


def width_for(n: int, dtype: type = np.float64) -> Width:
    """The width that is most efficient for a batch of n."""
    for width in _WIDTHS[dtype]:
        if n <= len(width):
            break
    return width


def workspace(rows: int, width: Width, dtype: type = np.float64) -> np.ndarray:
    """Memory for `rows_of`, with room to align it."""
    return np.empty(rows * len(width) + _ALIGNMENT // 4, dtype)


def aligned(rows: int, width: Width) -> np.ndarray:
    """Memory for `rows_of` that is aligned already, so that Python can read and fill its rows."""
    work = workspace(rows, width)
    return work[-work.ctypes.data % _ALIGNMENT // 8 :][: rows * len(width)]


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


def multiply_add(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    """``x * y + z``, which is fused even if the same product is used elsewhere."""
    return x * y + z


def sqrt(x: Lanes) -> Lanes:
    return np.sqrt(x)


def whole_power(x: Lanes, factors: int) -> Lanes:
    """``x ** factors``, which is multiplied out if `factors` is a constant."""
    return x**factors


def is_float32(x: Lanes) -> bool:
    """A compile-time constant, so a branch on it costs nothing."""
    return False


def by_precision(x: Lanes, pair: tuple[float, float]) -> float:
    """The first number if the lanes of x are float64, and the second if they are float32."""
    return pair[0]


def polynomial(x: Lanes, pair: tuple[tuple[float, ...], ...]) -> Lanes:
    """Horner's rule, on the coefficients for x's precision. They begin with the constant term."""
    return np.polynomial.polynomial.polyval(x, pair[0])


def to_float64(x: Lanes) -> Lanes:
    return x


def power_of_two(biased: Lanes) -> Lanes:
    """2**k, from a float whose lowest bits hold k plus the bias of its exponent."""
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


class _Bits:
    """A vector's bits as integers, with the layout of its IEEE 754 format."""

    def __init__(self, builder: Any, x: Any) -> None:
        info = np.finfo(np.float64 if x.type.element == DOUBLE else np.float32)
        self.type = ir.VectorType(ir.IntType(info.bits), x.type.count)
        self.value = builder.bitcast(x, self.type)
        self.fraction_bits, self.bias = int(info.nmant), int(info.maxexp) - 1
        self.root_half = int(np.sqrt(info.dtype.type(0.5)).view(f"int{info.bits}"))

    def constant(self, number: int) -> Any:
        return self.type([number] * self.type.count)


def _emit_mix_bits(builder: Any, vector: Any, x: Any, *numbers: Any) -> Any:
    add, shift, times = (emit_splat(builder, vector.count, number) for number in numbers)
    bits = builder.add(_Bits(builder, x).value, add)
    return builder.bitcast(builder.mul(builder.xor(bits, builder.lshr(bits, shift)), times), vector)


def _emit_fraction_of_bits(builder: Any, vector: Any, x: Any) -> Any:
    bits = _Bits(builder, x)
    fraction = builder.lshr(bits.value, bits.constant(12))
    return builder.bitcast(builder.or_(fraction, bits.constant(_ONE_BITS)), vector)


def _emit_power_of_two(builder: Any, vector: Any, biased: Any) -> Any:
    bits = _Bits(builder, biased)
    return builder.bitcast(builder.shl(bits.value, bits.constant(bits.fraction_bits)), vector)


def _emit_exponent(builder: Any, vector: Any, x: Any) -> Any:
    bits = _Bits(builder, x)
    shift = bits.constant(bits.fraction_bits)
    if vector.element != DOUBLE:
        shifted = builder.sub(bits.value, bits.constant(bits.root_half))
        return builder.sitofp(builder.ashr(shifted, shift), vector)
    biased = builder.lshr(builder.add(bits.value, bits.constant(_ONE_BITS - bits.root_half)), shift)
    # AVX2 cannot convert 64-bit integers, so the number is placed in the low bits of 2**52.
    placed = builder.bitcast(builder.or_(biased, bits.constant((bits.bias + 52) << 52)), vector)
    return builder.fsub(placed, vector([2.0**52 + bits.bias] * vector.count))


def _emit_mantissa(builder: Any, vector: Any, x: Any) -> Any:
    bits = _Bits(builder, x)
    root_half, mask = map(bits.constant, (bits.root_half, (1 << bits.fraction_bits) - 1))
    fraction = builder.and_(builder.sub(bits.value, root_half), mask)
    return builder.bitcast(builder.add(fraction, root_half), vector)


def _emit_by_precision(builder: Any, vector: Any, _: Any, pair: Any) -> Any:
    return builder.extract_value(pair, 0 if vector.element == DOUBLE else 1)


def _emit_polynomial(builder: Any, vector: Any, x: Any, pair: Any) -> Any:
    numbers = cgutils.unpack_tuple(builder, _emit_by_precision(builder, vector, x, pair))
    *coefficients, total = (
        emit_splat(builder, vector.count, emit_convert(builder, c, vector.element)) for c in numbers
    )
    for c in reversed(coefficients):
        total = builder.fadd(c, builder.fmul(x, total, flags=("contract",)), flags=("contract",))
        total = _in_step(builder, total)
    return total


def _in_step(builder: Any, x: Any) -> Any:
    """x, through an empty assembly statement that needs all four of its AVX2 registers at once.

    Otherwise LLVM finishes one register's chain of operations before it begins the next. That saves
    registers, of which AVX2 has few, but each operation then waits for the previous one.
    """
    lanes = 4 if x.type.element == DOUBLE else 8
    if not _AVX2 or x.type.count != 4 * lanes:
        return x

    def shuffle(a: Any, b: Any, first: int, count: int) -> Any:
        positions = ir.VectorType(INT32, count)([*range(first, first + count)])
        return builder.shuffle_vector(a, b, positions)

    parts = [shuffle(x, x, i * lanes, lanes) for i in range(4)]
    kinds = [part.type for part in parts]
    kind = ir.FunctionType(ir.LiteralStructType(kinds), kinds)
    tied = builder.asm(kind, "", "=x,=x,=x,=x,0,1,2,3", parts, False)
    for attribute in ("readnone", "nounwind"):  # so that equal polynomials are computed once
        tied.attributes.add(attribute)
    a, b, c, d = (builder.extract_value(tied, i) for i in range(4))
    return shuffle(shuffle(a, b, 0, 2 * lanes), shuffle(c, d, 0, 2 * lanes), 0, 4 * lanes)


def _emit_to_float64(builder: Any, vector: Any, x: Any) -> Any:
    return emit_convert(builder, x, ir.VectorType(DOUBLE, vector.count))


def _emit_whole_power(builder: Any, vector: Any, x: Any, factors: Any) -> Any:
    name = f"powi.{suffix(vector)}.i32"
    power = emit_call(builder, name, vector, x, builder.trunc(factors, INT32))
    square = builder.fmul(x, x, flags=("contract",))  # which, unlike `power`, can fuse with a sum
    return builder.select(builder.icmp_signed("==", factors, INT64(2)), square, power)


def _emit_multiply_add(builder: Any, vector: Any, *operands: Any) -> Any:
    return emit_call(builder, f"fmuladd.{suffix(vector)}", vector, *operands)


def _emit_any_lane(builder: Any, vector: Any, mask: Any) -> Any:
    bits = ir.IntType(vector.count)
    return builder.icmp_unsigned("!=", builder.bitcast(mask, bits), bits(0))


def emit_unary(name: str, builder: Any, vector: Any, x: Any) -> Any:
    """Apply the LLVM intrinsic with this name to each lane."""
    return emit_call(builder, f"{name}.{suffix(vector)}", vector, x)


def _emit_rows_of(builder: Any, vector: Any, work: Any, _: Any) -> Any:
    # An aligned variable makes LLVM align the kernel's stack, and with it the spilled registers.
    variable = cgutils.alloca_once(builder, INT64)
    variable.align = _ALIGNMENT
    emit_call(builder, "memset.p0.i64", ir.VoidType(), variable, *_VOLATILE_ZERO_BYTE)
    missing = builder.and_(builder.neg(builder.ptrtoint(work.data, INT64)), INT64(_ALIGNMENT - 1))
    return builder.gep(work.data, [builder.udiv(missing, work.itemsize)])


def _row(builder: Any, vector: Any, rows: Any, index: Any) -> Any:
    start = builder.gep(rows, [builder.mul(index, INT64(vector.count))], inbounds=True)
    return builder.bitcast(start, vector.as_pointer())


def _lane(builder: Any, vector: Any, rows: Any, index: Any) -> Any:
    row, lane = cgutils.unpack_tuple(builder, index)
    offset = builder.add(builder.mul(row, INT64(vector.count)), lane)
    return builder.gep(rows, [offset], inbounds=True)


def _reachable(builder: Any, width: int, array: Any, first: Any) -> tuple[Any, Any]:
    """The address of ``array[first]``, and which lanes from there on lie inside the array."""
    left = emit_splat(builder, width, builder.sub(array.nitems, first))
    inside = builder.icmp_signed("<", left.type([INT64(k) for k in range(width)]), left)
    pointer = ir.VectorType(DOUBLE, width).as_pointer()
    return builder.bitcast(builder.gep(array.data, [first]), pointer), inside


def _emit_load(builder: Any, vector: Any, _: Any, values: Any, first: Any) -> Any:
    start, inside = _reachable(builder, vector.count, values, first)
    last = builder.load(builder.gep(values.data, [builder.sub(values.nitems, INT64(1))]))
    spare = emit_splat(builder, vector.count, last)
    name = f"masked.load.{suffix(spare.type)}.p0"
    loaded = emit_call(builder, name, spare.type, start, INT32(8), inside, spare)
    return emit_convert(builder, loaded, vector)


def _emit_store(builder: Any, vector: Any, x: Any, out: Any, first: Any) -> None:
    start, inside = _reachable(builder, vector.count, out, first)
    x = _emit_to_float64(builder, vector, x)
    name = f"masked.store.{suffix(x.type)}.p0"
    fits = builder.icmp_signed("<=", builder.add(first, INT64(vector.count)), out.nitems)
    with builder.if_else(fits, likely=True) as (whole, part):
        with whole:  # a masked store is several times slower on AMD processors
            builder.store(x, start, align=8)
        with part:
            emit_call(builder, name, ir.VoidType(), x, start, INT32(8), inside)


def _define_arithmetic() -> None:
    def arithmetic(name: str) -> Callable[..., Any]:
        return lambda b, _, x, y: getattr(b, name)(x, y, flags=("contract",))

    def comparison(sign: str) -> Callable[..., Any]:
        return lambda b, _, x, y: b.fcmp_ordered(sign, x, y)

    def bound(sign: str) -> Callable[..., Any]:
        return lambda b, _, x, limit: b.select(b.fcmp_ordered(sign, limit, x), limit, x)

    def select(b: Any, vector: Any, mask: Any, yes: Any, no: Any) -> Any:
        # The fence keeps LLVM from making masked stores, which are slow on AMD processors.
        return emit_unary("arithmetic.fence", b, vector, b.select(mask, yes, no))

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
    for others in itertools.product((LanesType, types.Number), repeat=2):
        operands = (LanesType, *others)
        define(multiply_add, operands, LanesType, _emit_multiply_add, broadcast=True)
    define(where, (types.Boolean, LanesType, LanesType), LanesType, select)
    define(operator.neg, (LanesType,), LanesType, lambda b, _, x: b.fneg(x))
    define(abs, (LanesType,), LanesType, partial(emit_unary, "fabs"))
    define(whole_power, (LanesType, types.Integer), LanesType, _emit_whole_power)
    define(sqrt, (LanesType,), LanesType, partial(emit_unary, "sqrt"))
    define(is_float32, (LanesType,), types.boolean, lambda b, v, x: _BIT(v.element != DOUBLE))
    define(by_precision, (LanesType, types.UniTuple), types.float64, _emit_by_precision)
    define(polynomial, (LanesType, types.Tuple), LanesType, _emit_polynomial)
    define(to_float64, (LanesType,), lambda width, _: LanesType(width, 64), _emit_to_float64)
    define(power_of_two, (LanesType,), LanesType, _emit_power_of_two)
    define(exponent, (LanesType,), LanesType, _emit_exponent)
    define(mantissa, (LanesType,), LanesType, _emit_mantissa)
    define(mix_bits, (LanesType, *[types.Integer] * 3), LanesType, _emit_mix_bits)
    define(fraction_of_bits, (LanesType,), LanesType, _emit_fraction_of_bits)
    define(operator.and_, (MaskType, MaskType), MaskType, lambda b, _, x, y: b.and_(x, y))
    define(operator.invert, (MaskType,), MaskType, lambda b, _, x: b.not_(x))
    define(operator.or_, (MaskType, MaskType), MaskType, lambda b, _, x, y: b.or_(x, y))
    define(any_lane, (MaskType,), types.boolean, _emit_any_lane)


def _define_memory() -> None:
    def get_row(b: Any, vector: Any, rows: Any, i: Any) -> Any:
        return b.load(_row(b, vector, rows, i), align=8)

    def set_row(b: Any, vector: Any, rows: Any, i: Any, x: Any) -> None:
        x = x if x.type == vector else emit_broadcast(b, vector, x)
        b.store(x, _row(b, vector, rows, i), align=8)

    def get_lane(b: Any, vector: Any, rows: Any, i: Any) -> Any:
        return emit_convert(b, b.load(_lane(b, vector, rows, i)), DOUBLE)

    def set_lane(b: Any, vector: Any, rows: Any, i: Any, x: Any) -> None:
        b.store(emit_convert(b, x, vector.element), _lane(b, vector, rows, i))

    row, lane = (RowsType, types.Integer), (RowsType, types.UniTuple)
    define(rows_of, (types.Array, types.UniTuple), RowsType, _emit_rows_of)
    define(load, (RowsType, types.Array, types.Integer), LanesType, _emit_load)
    define(store, (LanesType, types.Array, types.Integer), types.none, _emit_store)
    define(after, row, RowsType, lambda b, v, r, i: b.bitcast(_row(b, v, r, i), r.type))
    define(lane_count, (RowsType,), types.int64, lambda b, v, r: INT64(v.count))
    define(splat, (RowsType, types.Number), LanesType, lambda b, v, r, x: x, broadcast=True)
    define(operator.getitem, row, LanesType, get_row)
    define(operator.getitem, lane, types.float64, get_lane)
    define(operator.setitem, (*row, LanesType), types.none, set_row)
    define(operator.setitem, (*row, types.Float), types.none, set_row)
    define(operator.setitem, (*lane, types.Float), types.none, set_lane)


_define_arithmetic()
_define_memory()
