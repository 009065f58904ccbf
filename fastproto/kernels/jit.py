"""The decorators that compile all kernels, and their disk cache.

Kernels release the GIL, so that plain threads can run them, and never allocate: a Python
wrapper validates and allocates, and the kernel only loops.

The caches here and the compilers in `fastproto.kernels.pipelines` are the only hooks into Numba's
dispatcher and compiler. They rely on its private parts, so the package caps Numba's version.
"""

import hashlib
import inspect
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize, sigutils
from numba.core.compiler import CompileResult

from fastproto.files import atomic_path, cache_folder
from fastproto.kernels.pipelines import InlinedCompiler, KernelCompiler, from_bitcode, to_bitcode

# Fused multiply-add is the only fast-math flag, so NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract"},
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(
    r"^ *(?:from|import) fastproto\b([\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE
)
_VERSIONS = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class _Cache(caching.NullCache):
    """A cache with a checksummed file for each signature, named by a hash of all its inputs.

    Numba's own cache misses a change in another file, and raises on a full disk or a damaged file.
    Its index also has a race condition, which can make one processor run code for another. This
    cache has no index, and compiles again whatever it cannot read or write.
    """

    _reduce: Any = staticmethod(CompileResult._reduce)
    _rebuild: Any = staticmethod(CompileResult._rebuild)

    def __init__(self, function: Callable[..., Any], fingerprint: str) -> None:
        self._name = function.__name__
        self._source = (fingerprint, function.__module__, function.__code__.co_firstlineno)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        with suppress(OSError, ImportError, AttributeError):  # the last two, of a moved class
            stored = self._path(sig, target_context.codegen()).read_bytes()
            checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if hashlib.sha256(content).digest() == checksum:
                stored_sig, parts = pickle.loads(content)
                if stored_sig == sig:
                    return self._rebuild(target_context, *parts)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # these addresses are valid only in this process
            return
        content = serialize.dumps((sig, self._reduce(cres)))
        with suppress(OSError), atomic_path(self._path(sig, cres.codegen)) as scratch:
            scratch.write_bytes(hashlib.sha256(content).digest() + content)

    def _path(self, sig: Any, codegen: Any) -> Path:
        config: Any = numba.config
        arguments = [_describe(x) for x in sigutils.normalize_signature(sig)[0]]
        target = (codegen.magic_tuple(), int(config.OPT), config.BOUNDSCHECK)
        key = _digest(repr((self._source, arguments, target, _VERSIONS)))
        return Path(config.CACHE_DIR or cache_folder() / "numba", f"{self._name}-{key}")


class _InlinedCache(_Cache):
    """Keeps pieces of kernels as LLVM bitcode, so a new learner compiles only its own code."""

    _reduce = staticmethod(to_bitcode)
    _rebuild = staticmethod(from_bitcode)

    def save_overload(self, sig: Any, cres: Any) -> None:
        # A function that is passed as an argument is known only by its address in this process.
        if not any(isinstance(x, numba.types.Dispatcher) for x in cres.signature.args):
            super().save_overload(sig, cres)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper that is inlined into kernels. It cannot be called from Python.

    Only this package's pieces are cached, since those of a learner serve only its own kernels.
    """
    options = {"forceinline": True, "no_cpython_wrapper": True, "pipeline_class": InlinedCompiler}
    is_ours = function.__module__.startswith("fastproto.")
    return _compile(function, _InlinedCache if is_ours else None, options)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile an entry point. It is cached if its source file and this package determine it.

    A closure, or a function without a source file, is therefore compiled again in each process.
    """
    return _compile(function, _Cache, {"nogil": True, "pipeline_class": KernelCompiler})


def _compile(
    function: Callable[..., Any], store: type[_Cache] | None, options: dict[str, Any]
) -> Callable[..., Any]:
    compiled: Any = numba.njit(function, **options, **_OPTIONS)
    is_compiled = compiled is not function  # which it is not with the JIT off
    if store and is_compiled and function.__closure__ is None:
        with suppress(OSError):
            compiled._cache = store(function, _fingerprint(Path(inspect.getfile(function))))
    return compiled


def _describe(kind: Any) -> Any:
    """Describe a Numba type, including the field names of named tuples, which `str` omits."""
    members = [_describe(x) for x in getattr(kind, "types", ())]
    return str(kind), getattr(kind, "fields", None), members


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _fingerprint(source: Path) -> str:
    """A digest of a file and of every module of this package that it imports, directly or not."""
    digests, pending = {}, [source]
    while pending:
        if (path := pending.pop()) not in digests:
            digests[path], imported = _read(path)
            pending += imported
    return _digest("".join(digests.values()))


@cache
def _read(path: Path) -> tuple[str, list[Path]]:
    """A file's digest, and the files of this package that it imports.

    Each file is read only once. After an upgrade, a running process still compiles the code that it
    imported, and must not store that under the new files' key.
    """
    text, files = path.read_text(encoding="utf-8", errors="replace"), []
    for module, names in _IMPORT.findall(text):
        stem = _PACKAGE.joinpath(*module.split("."))
        inner = [stem / name for name in re.findall(r"\w+", names)] if stem.is_dir() else []
        files += [x / "__init__.py" if x.is_dir() else x.with_suffix(".py") for x in (stem, *inner)]
    return _digest(text), [file for file in files if file.is_file()]
