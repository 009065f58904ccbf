"""The Python source of a learner's functions, and the errors that point into it."""

import ast
import inspect
import tokenize
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from types import CodeType, FunctionType
from typing import NamedTuple

from fastproto.compiler.ir import Line
from fastproto.errors import InputError


class UnsupportedError(InputError):
    """Code that the interpreter can run but the compiler cannot translate."""


class Source(NamedTuple):
    """A function's syntax tree and its lines, both numbered as in its file."""

    tree: ast.FunctionDef
    lines: dict[int, Line]


def keep_source(function: FunctionType) -> list[str] | None:
    """A function's lines, which are stored on it so that they reach workers when it is pickled."""
    code, lines = vars(function).get("_source_lines", (None, None))
    if code != function.__code__:
        # The REPL of Python 3.13 finds the source only from the function. A decorator's wrapper
        # must be looked up by its code, or else `inspect` gives the function that it wraps.
        try:
            wraps = hasattr(function, "__wrapped__")
            lines = inspect.getsourcelines(function.__code__ if wraps else function)[0]
        except OSError:
            lines = None
        vars(function)["_source_lines"] = function.__code__, lines
    return lines


def keep_reachable_source(kind: type) -> None:
    """`keep_source` for a class's methods, and the functions of their module that they call."""
    own = [base for base in kind.__mro__ if base.__module__.partition(".")[0] != "fastproto"]
    pending, seen = [x for base in own for x in vars(base).values()], set()
    while pending:
        function = pending.pop()
        for wrapped in ("fget", "__func__", "py_func"):  # by property, staticmethod and Numba
            function = getattr(function, wrapped, function)
        if not isinstance(function, FunctionType) or function in seen:
            continue
        if function.__module__ in {base.__module__ for base in own}:
            seen.add(function)
            keep_source(function)
            pending += [function.__globals__.get(name) for name in global_names(function.__code__)]
            for cell in function.__closure__ or ():
                with suppress(ValueError):  # not filled yet
                    pending.append(cell.cell_contents)


def global_names(code: CodeType) -> list[str]:
    """The global names and attributes that some code uses, those in its generators included."""
    inner = (x for x in code.co_consts if isinstance(x, CodeType))
    return [*code.co_names, *(name for x in inner for name in global_names(x))]


def first_line(function: FunctionType) -> Line:
    code = function.__code__
    return Line(code.co_filename, code.co_firstlineno, (keep_source(function) or [""])[0])


def parse(function: FunctionType) -> Source:
    if (lines := keep_source(function)) is None:
        raise UnsupportedError(
            f"Python has not kept the source of {function.__qualname__}, so it cannot be compiled. "
            "Define it in a file or a notebook."
        )
    code = function.__code__
    with suppress(SyntaxError, tokenize.TokenError):
        source = _parse(code.co_filename, code.co_firstlineno, tuple(lines))
        # marimo adds a prefix to the names of a cell's private functions.
        if isinstance(source.tree, ast.FunctionDef) and code.co_name.endswith(source.tree.name):
            return source
    raise InputError(
        "A step may call only functions written with def, in a file that has not changed "
        f"since it was imported.\n{first_line(function)}"
    )


@lru_cache(maxsize=512)
def _parse(file: str, first: int, text: tuple[str, ...]) -> Source:
    indented = text[0][0].isspace()
    tree = ast.parse("if 1:\n" * indented + "".join(text)).body[0]
    tree = tree.body[0] if indented else tree  # type: ignore[attr-defined]
    tokens = tokenize.generate_tokens(iter(text).__next__)
    remarks = {x.start[0] - 1: x.string[1:].strip() for x in tokens if x.type == tokenize.COMMENT}
    lines = {}
    for i, line in enumerate(text):
        above = takewhile(lambda j: j in remarks and text[j].lstrip()[0] == "#", range(i)[::-1])
        comments = tuple(remarks[j] for j in sorted(above))
        lines[first + i] = Line(file, first + i, line, comments, remarks.get(i, ""))
    return Source(ast.increment_lineno(tree, first - 1 - indented), lines)  # type: ignore[arg-type]
