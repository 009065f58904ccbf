"""The Python source of a learner's functions, and errors that point into it."""

import ast
import inspect
import linecache
from contextlib import suppress
from types import CodeType, FunctionType
from typing import NamedTuple

from fastproto.errors import InputError


class MissingSourceError(InputError):
    """Python kept no text for a function, as for one typed at a bare prompt."""


class Routine(NamedTuple):
    """A step, or a method or function that a step calls.

    Attributes:
        tree: its definition, whose line numbers are those of `file`.
        lines: its text, by line number.
        is_method: whether its first argument is ``self``.
    """

    tree: ast.FunctionDef
    file: str
    lines: dict[int, str]
    is_method: bool

    @property
    def arguments(self) -> list[str]:
        """The names of its arguments, without ``self``."""
        return [argument.arg for argument in self.tree.args.args[self.is_method :]]

    def quote(self, node: ast.AST) -> str:
        """Where a node of the tree was written, and the line itself."""
        number = getattr(node, "lineno", self.tree.lineno)
        return quote(self.file, number, self.lines.get(number))

    def error(self, node: ast.AST, problem: str) -> InputError:
        return InputError(f"{problem}\n{self.quote(node)}")


def quote(file: str, number: int, text: str | None = None) -> str:
    line = linecache.getline(file, number) if text is None else text
    return f"  {file}, line {number}:\n    {line.strip()}".rstrip()


def keep_source(function: FunctionType) -> list[str] | None:
    """A function's lines, which are kept on it so that they reach workers when it is pickled."""
    code, lines = vars(function).get("_source_lines", (None, None))
    if code != function.__code__:
        try:
            lines = inspect.getsourcelines(function.__code__)[0]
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


def parse(function: FunctionType, *, is_method: bool) -> Routine:
    code, lines = function.__code__, keep_source(function)
    if lines is None:
        raise MissingSourceError(
            f"Python has not kept the source of {function.__qualname__}, so it cannot be compiled. "
            "Define it in a file or a notebook."
        )
    text = "".join(lines)
    indented = text[0].isspace()
    try:
        tree = ast.parse("if 1:\n" + text).body[0].body[0] if indented else ast.parse(text).body[0]  # type: ignore[attr-defined]
    except SyntaxError:
        tree = None
    if not isinstance(tree, ast.FunctionDef) or tree.name != code.co_name:
        raise InputError(
            "A step may call only functions written with def, in a file that has not changed "
            f"since it was imported.\n{quote(code.co_filename, code.co_firstlineno, lines[0])}"
        )
    ast.increment_lineno(tree, code.co_firstlineno - 1 - indented)
    return Routine(tree, code.co_filename, dict(enumerate(lines, code.co_firstlineno)), is_method)
