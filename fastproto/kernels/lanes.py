"""Lanes: several numbers that move through a kernel together, in vector registers.

A learner's trials form a chain, so the work is vectorised across parameter values instead. This
module gives Numba a value type that *is* an LLVM vector. A kernel is written as for one number,
and each operation is a vector instruction by construction, whatever loops or options surround it.

    state = rows_of(work, width)        # a float64 array, seen as rows of lanes
    state[0] = state[1] * 2.0 + 1.0     # whole rows; plain numbers are broadcast
    state[0, k] = 3.0                   # one lane
    where(state[0] < 1.0, a, b)         # a choice per lane, with no branch

A width is a tuple, whose length is part of its Numba type, so a kernel compiles once per width.
No lane ever affects another. With the JIT off, lanes are NumPy arrays, and the Python bodies
below say what each primitive means.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

type Lanes = Any
type Rows = Any
type Width = tuple[int, ...]

WIDE: Width = (0,) * 16  # several registers at once, which hides each one's latency
NARROW: Width = (0,) * 4  # for the few points of a gradient

_ALIGNMENT = 64
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_ONE_BITS = 1023 << 52
_DOUBLE, _INT64 = ir.DoubleType(), ir.IntType(64)


def width_for(n: int) -> Width:
    """The width that wastes least on a batch of n."""
    return NARROW if n <= 3 * len(NARROW) else WIDE


def workspace(rows: int, width: Width) -> np.ndarray:
    """Memory for `rows_of`, with room to align it."""
    return np.empty(rows * len(width) + _ALIGNMENT // 8)


class _Sized(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"{type(self).__name__}{width}")


class _Lanes(_Sized):
    pass


class _Mask(_Sized):
    pass


class _Rows(_Sized):
    pass


def _represent(kind: type[_Sized], llvm_type: Callable[[int], ir.Type]) -> None:
    @register_model(kind)
    class Representation(models.PrimitiveModel):
        def __init__(self, manager: Any, numba_type: _Sized) -> None:
            super().__init__(manager, numba_type, llvm_type(numba_type.width))


_represent(_Lanes, lambda width: ir.VectorType(_DOUBLE, width))
_represent(_Mask, lambda width: ir.VectorType(ir.IntType(1), width))
_represent(_Rows, lambda width: _DOUBLE.as_pointer())


def _define(
    function: Callable[..., Any],
    operands: tuple[Any, ...],
    result: Any,
    emit: Callable[..., Any],
    *,
    broadcast: bool = False,
) -> None:
    """Teach Numba `function` for one list of operand types.

    `result` is a Numba type, or a class above, which takes the width of the operands.
    ``emit(builder, width, *values)`` writes the instructions. With `broadcast`, plain numbers
    reach it as vectors.
    """

    def width_of(args: tuple[Any, ...]) -> int:
        sized = [arg.width for arg in args if isinstance(arg, _Sized)]
        return int(sized[0]) if sized else len(args[-1])

    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, args: tuple[Any, ...], kwargs: Any) -> Any:
            if len(args) == len(operands) and all(map(isinstance, args, operands)):
                returned = result(width_of(args)) if isinstance(result, type) else result
                return signature(returned, *map(types.unliteral, args))
            return None

    @lower_builtin(function, *operands)
    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        width = width_of(call.args)

        def prepare(value: Any, kind: Any) -> Any:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Number):
                if broadcast:
                    return _splat(builder, width, context.cast(builder, value, kind, types.float64))
                wanted = types.int64 if isinstance(kind, types.Integer) else types.float64
                return context.cast(builder, value, kind, wanted)
            return value

        emitted = emit(builder, width, *map(prepare, values, call.args))
        return context.get_dummy_value() if result is types.none else emitted


def _splat(builder: Any, width: int, number: Any) -> Any:
    index = ir.IntType(32)
    first = builder.insert_element(ir.VectorType(number.type, width)(None), number, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, width)(None))


def _row(builder: Any, width: int, rows: Any, index: Any) -> Any:
    start = builder.gep(rows, [builder.mul(index, _INT64(width))], inbounds=True)
    return builder.bitcast(start, ir.VectorType(_DOUBLE, width).as_pointer())


def _lane(builder: Any, width: int, rows: Any, index: Any) -> Any:
    row, lane = cgutils.unpack_tuple(builder, index)
    return builder.gep(rows, [builder.add(builder.mul(row, _INT64(width)), lane)], inbounds=True)


def _call(name: str) -> Callable[..., Any]:
    def emit(builder: Any, width: int, value: Any) -> Any:
        kind = ir.FunctionType(value.type, [value.type])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{width}f64")
        return builder.call(function, [value])

    return emit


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
    add, shift, times = (_splat(builder, width, number) for number in numbers)
    bits = builder.add(bits, add)
    return builder.bitcast(builder.mul(builder.xor(bits, builder.lshr(bits, shift)), times), x.type)


def _emit_fraction_of_bits(builder: Any, width: int, x: Any) -> Any:
    bits, whole = _bits(builder, width, x)
    return builder.bitcast(builder.or_(builder.lshr(bits, whole(12)), whole(_ONE_BITS)), x.type)


def _emit_rows_of(builder: Any, width: int, data: Any, _: Any) -> Any:
    missing = builder.and_(builder.neg(builder.ptrtoint(data, _INT64)), _INT64(_ALIGNMENT - 1))
    return builder.gep(data, [builder.lshr(missing, _INT64(3))])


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

    mixed = [(_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)]
    for pair in mixed:
        for name in ("add", "sub", "mul", "truediv"):
            emit = arithmetic("f" + name.removeprefix("true"))
            for spelling in (name, "i" + name):
                _define(getattr(operator, spelling), pair, _Lanes, emit, broadcast=True)
        for name, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
            _define(getattr(operator, name), pair, _Mask, comparison(sign), broadcast=True)
        _define(at_least, pair, _Lanes, bound(">"), broadcast=True)
        _define(at_most, pair, _Lanes, bound("<"), broadcast=True)
    for pair in [*mixed, (types.Number, types.Number)]:
        _define(where, (_Mask, *pair), _Lanes, select, broadcast=True)
    _define(where, (types.Boolean, _Lanes, _Lanes), _Lanes, select)
    _define(operator.neg, (_Lanes,), _Lanes, lambda b, _, x: b.fneg(x))
    _define(abs, (_Lanes,), _Lanes, _call("fabs"))
    _define(sqrt, (_Lanes,), _Lanes, _call("sqrt"))
    _define(power_of_two, (_Lanes,), _Lanes, _emit_power_of_two)
    _define(exponent, (_Lanes,), _Lanes, _emit_exponent)
    _define(mantissa, (_Lanes,), _Lanes, _emit_mantissa)
    _define(mix_bits, (_Lanes, *[types.Integer] * 3), _Lanes, _emit_mix_bits)
    _define(fraction_of_bits, (_Lanes,), _Lanes, _emit_fraction_of_bits)
    _define(operator.and_, (_Mask, _Mask), _Mask, lambda b, _, x, y: b.and_(x, y))
    _define(operator.or_, (_Mask, _Mask), _Mask, lambda b, _, x, y: b.or_(x, y))
    _define(
        any_lane,
        (_Mask,),
        types.boolean,
        lambda b, w, x: b.icmp_unsigned("!=", b.bitcast(x, ir.IntType(w)), ir.IntType(w)(0)),
    )


def _define_memory() -> None:
    row, lane = (_Rows, types.Integer), (_Rows, types.UniTuple)
    get, put = operator.getitem, operator.setitem
    _define(rows_of, (types.Array, types.UniTuple), _Rows, _emit_rows_of)
    _define(after, row, _Rows, lambda b, w, r, i: b.bitcast(_row(b, w, r, i), r.type))
    _define(lane_count, (_Rows,), types.int64, lambda b, w, r: _INT64(w))
    _define(splat, (_Rows, types.Number), _Lanes, lambda b, w, r, x: x, broadcast=True)
    _define(get, row, _Lanes, lambda b, w, r, i: b.load(_row(b, w, r, i), align=8))
    _define(get, lane, types.float64, lambda b, w, r, i: b.load(_lane(b, w, r, i)))
    _define(put, (*row, _Lanes), types.none, lambda b, w, r, i, x: b.store(x, _row(b, w, r, i), 8))
    _define(
        put,
        (*row, types.Float),
        types.none,
        lambda b, w, r, i, x: b.store(_splat(b, w, x), _row(b, w, r, i), 8),
    )
    _define(
        put, (*lane, types.Float), types.none, lambda b, w, r, i, x: b.store(x, _lane(b, w, r, i))
    )


_define_arithmetic()
_define_memory()
