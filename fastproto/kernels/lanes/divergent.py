"""Operations for lanes that go their own ways: each with its own index, count or rounding."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastproto.kernels.lanes import Lanes, Rows, _call, _intrinsic
from fastproto.kernels.lanes.vector_types import DOUBLE, LanesType, define, emit_splat

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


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
    """So many rows on the stack, as wide as those of `like`. LLVM can keep them in registers."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        kind = ir.ArrayType(ir.VectorType(DOUBLE, like.width), count.literal_value)
        return builder.bitcast(cgutils.alloca_once(builder, kind), DOUBLE.as_pointer())

    return (like(like, count), emit) if isinstance(count, types.IntegerLiteral) else None


def _addresses(builder: Any, signature: Any, rows: Any, row: Any) -> tuple[Any, Any]:
    """The address of each lane's number, and a mask of all lanes."""
    stride, width = (kind.width for kind in signature.args[:2])
    whole = ir.VectorType(_INT64, width)
    index = builder.sext(builder.fptosi(row, ir.VectorType(_INT32, width)), whole)
    lanes = whole([8 * (k % stride) for k in range(width)])
    offset = builder.add(builder.mul(index, whole([8 * stride] * width)), lanes)
    found = builder.add(emit_splat(builder, width, builder.ptrtoint(rows, _INT64)), offset)
    every = ir.VectorType(ir.IntType(1), width)([1] * width)
    return builder.inttoptr(found, ir.VectorType(DOUBLE.as_pointer(), width)), every


@intrinsic
def gather(_: Any, rows: Rows, row: Lanes) -> Any:
    """In each lane, that lane of the row that it names. Rows of one number serve every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses, every = _addresses(builder, signature, *values)
        name, kind = f"llvm.masked.gather.v{row.width}f64.v{row.width}p0", values[1].type
        return _intrinsic(builder, name, kind, addresses, _INT32(8), every, kind(None))

    return row(rows, row), emit


@intrinsic
def scatter(_: Any, rows: Rows, row: Lanes, x: Lanes) -> Any:
    """Write each lane of x into that lane of the row that it names."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses, every = _addresses(builder, signature, *values[:2])
        name = f"llvm.masked.scatter.v{row.width}f64.v{row.width}p0"
        _intrinsic(builder, name, ir.VoidType(), values[2], addresses, _INT32(8), every)

    return types.none(rows, row, x), emit


def _emit_largest(builder: Any, width: int, x: Any) -> Any:
    return _intrinsic(builder, f"llvm.vector.reduce.fmax.v{width}f64", DOUBLE, x)


define(largest, (LanesType,), types.float64, _emit_largest)
for _rounding in (floor, trunc, rint):
    define(_rounding, (LanesType,), LanesType, _call(_rounding.__name__))
