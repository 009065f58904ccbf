"""The Numba types behind `fastproto.kernels.lanes`, and how an operation on them is declared."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

DOUBLE, FLOAT = ir.DoubleType(), ir.FloatType()
INT32, INT64 = ir.IntType(32), ir.IntType(64)
# A literal beyond these magnitudes saturates in float32. A few of the largest can still be added.
SMALLEST_FLOAT32, LARGEST_FLOAT32 = 2.0**-126, 2.0**120


class _Vector(types.Type):
    """A type that belongs to vectors of `width` floating-point numbers with `bits` bits each."""

    def __init__(self, width: int, bits: int) -> None:
        self.width, self.bits = width, bits
        super().__init__(f"{type(self).__name__}{width}x{bits}")

    @property
    def vector(self) -> ir.VectorType:
        return ir.VectorType(DOUBLE if self.bits == 64 else FLOAT, self.width)


class LanesType(_Vector):
    pass


class MaskType(_Vector):
    pass


class RowsType(_Vector):
    pass


def _represent(kind: type[_Vector], llvm_type: Callable[[ir.VectorType], ir.Type]) -> None:
    @register_model(kind)
    class Representation(models.PrimitiveModel):
        def __init__(self, manager: Any, numba_type: _Vector) -> None:
            super().__init__(manager, numba_type, llvm_type(numba_type.vector))


_represent(LanesType, lambda vector: vector)
_represent(MaskType, lambda vector: ir.VectorType(ir.IntType(1), vector.count))
_represent(RowsType, lambda vector: vector.element.as_pointer())


def define(
    function: Callable[..., Any],
    operands: tuple[Any, ...],
    result: Any,
    emit: Callable[..., Any],
    *,
    broadcast: bool = False,
) -> None:
    """Define `function` in Numba for one list of operand types.

    `result` is a Numba type, or a function from the operands' width and bits to one, as each class
    above is. ``emit(builder, vector, *values)`` writes the instructions, where `vector` is the LLVM
    type of the lanes. With `broadcast`, scalars reach it as vectors. An array must be contiguous
    and one-dimensional, and hold float64 unless it is the memory of the lanes.
    """

    def lanes_of(args: tuple[Any, ...]) -> LanesType | None:
        vectors = [arg for arg in args if isinstance(arg, _Vector)]
        arrays = [arg for arg in args if isinstance(arg, types.Array)]
        dtypes = (types.float64,) if vectors else (types.float64, types.float32)
        if any(x.dtype not in dtypes or (x.ndim, x.layout) != (1, "C") for x in arrays):
            return None
        shapes = {(x.width, x.bits) for x in vectors} or {(len(args[-1]), args[0].dtype.bitwidth)}
        return LanesType(*shapes.pop()) if len(shapes) == 1 else None

    @infer_global(function)
    class Template(AbstractTemplate):
        # Naming a target puts this before Numba's own templates, which are slow to reject lanes.
        metadata = {"target": "cpu"}  # noqa: RUF012

        def generic(self, args: tuple[Any, ...], kwargs: Any) -> Any:
            matches = len(args) == len(operands) and all(map(isinstance, args, operands))
            if not matches or (lanes := lanes_of(args)) is None:
                return None
            is_fixed = isinstance(result, types.Type)
            returned = result if is_fixed else result(lanes.width, lanes.bits)
            return signature(returned, *map(types.unliteral, args))

    @lower_builtin(function, *operands)
    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        lanes = lanes_of(call.args)
        assert lanes is not None

        def prepare(value: Any, kind: Any) -> Any:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value)
            if not isinstance(kind, types.Number):
                return value
            if isinstance(kind, types.Integer) and not broadcast:
                return context.cast(builder, value, kind, types.int64)
            number = context.cast(builder, value, kind, types.float64)
            return emit_broadcast(builder, lanes.vector, number) if broadcast else number

        emitted = emit(builder, lanes.vector, *map(prepare, values, call.args))
        return context.get_dummy_value() if result is types.none else emitted


def emit_call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call the LLVM intrinsic ``llvm.<name>``."""
    kind = ir.FunctionType(result, [x.type for x in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments)


def suffix(vector: ir.VectorType) -> str:
    """A vector type as the names of LLVM's intrinsics spell it."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def emit_splat(builder: Any, width: int, number: Any) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, width)(None), number, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, width)(None))


def emit_convert(builder: Any, x: Any, to: Any) -> Any:
    """Convert a scalar or a vector between float32 and float64."""
    if x.type == to:
        return x
    return builder.fpext(x, to) if getattr(to, "element", to) == DOUBLE else builder.fptrunc(x, to)


def emit_broadcast(builder: Any, vector: ir.VectorType, number: Any) -> Any:
    """A float64 in every lane.

    In float32, a compile-time constant never rounds to 0 or infinity. So a guard such as
    ``x + 1e-300`` still guards, and costs nothing more.
    """
    if vector.element == FLOAT:
        size = bounded = emit_call(builder, "fabs.f64", DOUBLE, number)
        for low, high, limit in (
            (0.0, SMALLEST_FLOAT32, SMALLEST_FLOAT32),
            (LARGEST_FLOAT32, math.inf, LARGEST_FLOAT32),
        ):
            above = builder.fcmp_ordered(">", size, DOUBLE(low))
            below = builder.fcmp_ordered("<", size, DOUBLE(high))
            bounded = builder.select(builder.and_(above, below), DOUBLE(limit), bounded)
        bounded = emit_call(builder, "copysign.f64", DOUBLE, bounded, number)
        is_constant = emit_call(builder, "is.constant.f64", ir.IntType(1), number)
        number = builder.select(is_constant, bounded, number)
    return emit_splat(builder, vector.count, emit_convert(builder, number, vector.element))
