"""Operations for divergent lanes, each of which has its own index, count or rounding."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastproto.kernels.lanes import Lanes, emit_unary
from fastproto.kernels.lanes.vector_types import (
    DOUBLE,
    INT32,
    INT64,
    LanesType,
    define,
    emit_call,
    emit_convert,
    suffix,
)


def floor(x: Lanes) -> Lanes:
    return np.floor(x)


def trunc(x: Lanes) -> Lanes:
    return np.trunc(x)


def rint(x: Lanes) -> Lanes:
    return np.rint(x)


def largest(x: Lanes) -> float:
    return float(x.max())


@intrinsic(prefer_literal=True)
def stack(_: Any, like: Any, count: Any) -> Any:
    """`count` rows on the stack, as wide as those of `like`. LLVM can keep them in registers."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        kind = ir.ArrayType(like.vector, count.literal_value)
        return builder.bitcast(cgutils.alloca_once(builder, kind), like.vector.element.as_pointer())

    return (like(like, count), emit) if isinstance(count, types.IntegerLiteral) else None


@intrinsic
def gather(_: Any, rows: Any, row: Any) -> Any:
    """In each lane k, ``rows[row[k], k]``. Rows of a single number are broadcast to every lane.

    Scalar loads are faster than the processor's own gather instruction.
    """

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        found = row.vector(None)
        for k, cell in enumerate(_cells(builder, rows.width, *arguments)):
            number = emit_convert(builder, builder.load(cell), row.vector.element)
            found = builder.insert_element(found, number, INT32(k))
        return found

    return row(rows, row), emit


@intrinsic
def scatter(_: Any, rows: Any, row: Any, x: Any) -> Any:
    """In each lane k, assign ``rows[row[k], k] = x[k]``."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        for k, cell in enumerate(_cells(builder, rows.width, *arguments[:2])):
            builder.store(builder.extract_element(arguments[2], INT32(k)), cell)
        return context.get_dummy_value()

    return types.none(rows, row, x), emit


def _cells(builder: Any, width: int, rows: Any, row: Any) -> Iterator[Any]:
    """The address of each lane's number, in rows of this width.

    The offsets pass through memory, since extracting them from a register one by one is slower.
    The empty assembly keeps LLVM from undoing that.
    """
    integers = ir.VectorType(INT32, row.type.count)
    offsets = cgutils.alloca_once(builder, integers)
    scaled = builder.mul(builder.fptosi(row, integers), integers([width] * integers.count))
    builder.store(scaled, offsets)
    builder.asm(ir.FunctionType(ir.VoidType(), [offsets.type]), "", "r,~{memory}", [offsets], True)
    for k in range(integers.count):
        slot = builder.gep(builder.bitcast(offsets, INT32.as_pointer()), [INT32(k)])
        offset = builder.zext(builder.load(slot), INT64)
        yield builder.gep(rows, [builder.add(offset, INT64(k % width))])


def _emit_largest(builder: Any, vector: Any, x: Any) -> Any:
    found = emit_call(builder, f"vector.reduce.fmax.{suffix(vector)}", vector.element, x)
    return emit_convert(builder, found, DOUBLE)


define(largest, (LanesType,), types.float64, _emit_largest)
for _rounding in (floor, trunc, rint):
    define(_rounding, (LanesType,), LanesType, partial(emit_unary, _rounding.__name__))
