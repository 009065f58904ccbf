"""The Numba types behind `fastproto.kernels.lanes`, and how an operation on them is declared."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

DOUBLE = ir.DoubleType()


class _Sized(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"{type(self).__name__}{width}")


class LanesType(_Sized):
    pass


class MaskType(_Sized):
    pass


class RowsType(_Sized):
    pass


def _represent(kind: type[_Sized], llvm_type: Callable[[int], ir.Type]) -> None:
    @register_model(kind)
    class Representation(models.PrimitiveModel):
        def __init__(self, manager: Any, numba_type: _Sized) -> None:
            super().__init__(manager, numba_type, llvm_type(numba_type.width))


_represent(LanesType, lambda width: ir.VectorType(DOUBLE, width))
_represent(MaskType, lambda width: ir.VectorType(ir.IntType(1), width))
_represent(RowsType, lambda width: DOUBLE.as_pointer())


def define(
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
    reach it as vectors. An array must be a contiguous row of float64.
    """

    def width_of(args: tuple[Any, ...]) -> int:
        sized = [arg.width for arg in args if isinstance(arg, _Sized)]
        return int(sized[0]) if sized else len(args[-1])

    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, args: tuple[Any, ...], kwargs: Any) -> Any:
            arrays = [arg for arg in args if isinstance(arg, types.Array)]
            if any(arg != arg.copy(types.float64, 1, "C") for arg in arrays):
                return None
            if len(args) == len(operands) and all(map(isinstance, args, operands)):
                returned = result(width_of(args)) if isinstance(result, type) else result
                return signature(returned, *map(types.unliteral, args))
            return None

    @lower_builtin(function, *operands)
    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        width = width_of(call.args)

        def prepare(value: Any, kind: Any) -> Any:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Number):
                if broadcast:
                    return emit_splat(
                        builder, width, context.cast(builder, value, kind, types.float64)
                    )
                wanted = types.int64 if isinstance(kind, types.Integer) else types.float64
                return context.cast(builder, value, kind, wanted)
            return value

        emitted = emit(builder, width, *map(prepare, values, call.args))
        return context.get_dummy_value() if result is types.none else emitted


def emit_splat(builder: Any, width: int, number: Any) -> Any:
    index = ir.IntType(32)
    first = builder.insert_element(ir.VectorType(number.type, width)(None), number, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, width)(None))
