"""The two decorators through which everything is compiled, and the cache behind them.

Kernels release the GIL, so that plain threads can run them, and never allocate: a Python
wrapper validates and allocates, and the kernel only loops.
"""

import hashlib
import inspect
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler import Compiler

from fastproto.files import cache_folder

# Fused multiply-add is the only liberty taken, so NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract"},
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_INNER: dict[str, Any] = {"no_cpython_wrapper": True}
_KERNEL_IMPORT = re.compile(r"^from fastproto\.kernels\.([\w.]+) import", re.MULTILINE)


class _Unoptimised(Compiler):
    """Leaves a step for its kernel to optimise.

    That halves the time to compile. And alone, a step's loops would be unrolled for any count, and
    then never for the count that the kernel knows.
    """

    def define_pipelines(self) -> Any:
        state: Any = self.state
        state.library = state.targetctx.codegen().create_library(state.func_id.func_qualname)
        state.library._optimize_final_module = lambda: None
        return super().define_pipelines()


def step(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a piece of a kernel. It is inlined there, and cannot be called from Python."""
    return numba.njit(function, forceinline=True, pipeline_class=_Unoptimised, **_OPTIONS, **_INNER)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile an entry point, and cache it wherever the user's cache can be written."""
    compiled = numba.njit(function, nogil=True, **_OPTIONS)
    config: Any = numba.config
    source = Path(inspect.getfile(function))
    if config.DISABLE_JIT or not source.is_file():
        return compiled
    # Numba notices changes to a kernel's own file only, so the folder is named after the rest.
    usual = config.CACHE_DIR
    folder = Path(usual or cache_folder() / "numba") / _fingerprint(source)
    with suppress(OSError, RuntimeError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            config.CACHE_DIR = str(folder)
            compiled.enable_caching()
    config.CACHE_DIR = usual
    return compiled


@cache
def _fingerprint(source: Path) -> str:
    """A digest of a file and, recursively, of the kernel modules that it imports from."""
    text = source.read_text(encoding="utf-8")
    imported = [Path(__file__).parent.joinpath(*x.split(".")) for x in _KERNEL_IMPORT.findall(text)]
    imported = [x / "__init__.py" if x.is_dir() else x.with_suffix(".py") for x in imported]
    parts = [text, *(_fingerprint(path) for path in imported)]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]
