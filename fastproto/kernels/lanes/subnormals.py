"""Flushing subnormal numbers to zero while a float32 kernel runs.

In float32 they begin at 1e-38, which similarities and decaying traces reach routinely, and many
x86 processors are a hundred times slower on them. Other processors are left as they are.
"""

import platform
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastproto.kernels.jit import kernel
from fastproto.kernels.lanes.vector_types import INT32, emit_call

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_FLUSH = 0x8040  # the bits "flush to zero" and "denormals are zero" of the MXCSR register


def run_kernel(function: Callable[..., None], dtype: type, *arguments: Any) -> None:
    """Call a kernel whose lanes have this dtype. The thread's floating-point mode is restored."""
    if dtype is np.float64 or not IS_X86:
        return function(*arguments)
    before = _set_flush_bits(_FLUSH)
    try:
        return function(*arguments)
    finally:
        _set_flush_bits(before)


@intrinsic
def _exchange(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        slot = cgutils.alloca_once(builder, INT32)
        emit_call(builder, "x86.sse.stmxcsr", ir.VoidType(), slot)
        old = builder.load(slot)
        builder.store(builder.or_(builder.and_(old, INT32(~_FLUSH)), arguments[0]), slot)
        emit_call(builder, "x86.sse.ldmxcsr", ir.VoidType(), slot)
        return builder.and_(old, INT32(_FLUSH))

    return types.int32(types.int32), emit


@kernel
def _set_flush_bits(bits: int) -> Any:
    """Set them for this thread, and return their previous value."""
    return _exchange(bits)  # type: ignore[call-arg]
