"""The command line, which turns arguments into calls and writes their results to files.

The exit status is 0 for a result that can be trusted, 1 for one that failed its checks, 2 for a
mistake in the input, and 130 after Ctrl-C. Each command is the function of its name, in the module
that `parser` gives for it. It takes the parsed arguments, and returns whether its result is sound.
"""

import atexit
import gc
import io
import logging
import shlex
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from fastproto.cli.parser import parse, with_flags
from fastproto.errors import ConvergenceWarning, InputError
from fastproto.parallel import LOG


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, as in ``main(["simulate", "--n", "4"])``, and return its exit status."""
    if argv is None:  # the process is ours
        _collect_garbage_rarely()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # escape what the console cannot encode
            stream.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    args = parse(words)
    args.line = shlex.join(["fastproto", *words])
    try:
        # Importing only now keeps --help instant.
        command = getattr(import_module(f"fastproto.cli.{args.module}"), args.command)
        with _log_to_stderr(), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the verdict is printed instead
            warnings.showwarning = lambda text, *_, **__: LOG.warning(f"Caution: {text}")
            for file in getattr(args, "import", ()):
                import_module("fastproto.cli.models").import_file(file)
            return 0 if command(args) else 1
    except InputError as error:
        print(f"fastproto: {with_flags(args, str(error))}", file=sys.stderr)
    except OSError as error:
        print(f"fastproto: {error}", file=sys.stderr)
    except MemoryError:
        print(
            "fastproto: out of memory. Use fewer subjects, draws or replications.", file=sys.stderr
        )
    except KeyboardInterrupt:
        kept = " Run the same command to resume." if args.module == "studies" else ""
        print(f"fastproto: stopped.{kept}", file=sys.stderr)
        return 130
    return 2


def _collect_garbage_rarely() -> None:
    """Each full collection scans every imported library, which cost most commands half a second."""
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    """Print each stage as it starts, since a log file gets no progress bars."""
    handler, level = logging.StreamHandler(sys.stderr), LOG.level
    LOG.addHandler(handler)
    LOG.setLevel(logging.INFO)
    try:
        yield
    finally:
        LOG.removeHandler(handler)
        LOG.setLevel(level)
