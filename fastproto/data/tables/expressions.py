"""Filters and derived columns, such as ``trial < 300 and Task == 'A'`` and ``trial // 300``.

Python's parser builds the tree and this module walks it, so nothing in an expression is executed.
"""

import ast
import keyword
import re
from collections.abc import Callable
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from fastproto.data import cells
from fastproto.data.cells import ABSENT
from fastproto.data.tables.table import Table, recode
from fastproto.errors import InputError

_MAX_LENGTH = 100_000  # characters
_OPERATORS: dict[type, Any] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
}
_SYMBOLS = {  # as R and pandas write them, and their Python spellings
    **dict.fromkeys(("&", "&&"), " and "),
    **dict.fromkeys(("|", "||"), " or "),
    **dict.fromkeys(("~", "!"), " not "),
    "=": "==",
    "\n": " ",
}
_GRAMMAR_WORDS = {"and", "or", "not", "in", "is", "if", "else", "True", "False", "None"}


def matching_rows(table: Table, expression: str, option: str) -> np.ndarray:
    """[N] whether each row meets the filter. `option` names the argument in errors."""
    return _Evaluator(table, option).run(expression, _Evaluator.truth)


def scored_rows(table: Table, expression: str) -> np.ndarray:
    """[N] whether each row meets the filter of score_where=, as some row must."""
    scored = matching_rows(table, expression, "score_where")
    if not scored.any():
        raise InputError(
            f"{table.name}: no row meets score_where={expression!r}. Check its values."
        )
    return scored


def with_derived(table: Table, name: str, expression: str) -> Table:
    """Add a column that is computed from an expression.

    A value is missing wherever one of its input columns is, unless the expression compares that
    column with None.
    """
    if table.has(name):
        raise InputError(f"{table.name} has a column {name!r}. Give it another name in derive=.")
    evaluator = _Evaluator(table, "derive")
    values = pd.Series(evaluator.run(expression, _Evaluator.value))
    used = list(evaluator.used - evaluator.tested_for_none)
    values = values.mask(table.frame[used].isna().any(axis=1))
    return table.extended(pd.DataFrame({name: cells.typed(cells.as_text(values))}))


class _Evaluator:
    """Evaluates an expression on a table. Anything outside the grammar is a `SyntaxError`."""

    def __init__(self, table: Table, option: str) -> None:
        self.table, self.option = table, option
        self.aliases: dict[str, str] = {}
        self.used: set[str] = set()
        self.tested_for_none: set[str] = set()

    def run(self, expression: str, method: Callable[[Self, ast.expr], Any]) -> np.ndarray:
        if not isinstance(expression, str) or len(expression) > _MAX_LENGTH:
            raise InputError(f"{self.option}= takes text, of at most {_MAX_LENGTH:,} characters.")
        try:
            tree = ast.parse(self.as_python(expression), mode="eval")
            with np.errstate(all="ignore"):
                return np.broadcast_to(method(self, tree.body), len(self.table))
        except (SyntaxError, RecursionError, MemoryError, OverflowError):
            raise InputError(
                f"{self.option}= cannot read {expression[:200]!r}. Use + - * / // %, compare with "
                "==, !=, <, <=, >, >= or in [...], and join with and, or, not. Put text in quotes, "
                "and unusual column names in backticks: \"trial < 300 and `key resp` == 'a'\"."
            ) from None

    def as_python(self, expression: str) -> str:
        """Swap irregular column names for identifiers, and & | ! = for their Python spellings."""
        irregular = [
            re.escape(name)
            for name in sorted(self.table.frame.columns, key=len, reverse=True)
            if (keyword.iskeyword(name) or not name.isidentifier())
            and name not in _GRAMMAR_WORDS
            and not re.fullmatch(cells.NUMBER, name)
            and re.search(r"\w", name)
        ]
        pattern = (
            r"""'[^']*'|"[^"]*"|`(?P<quoted>[^`]*)`"""
            rf"|(?<![\w.])(?P<bare>{'|'.join(irregular) or '(?!)'})(?![\w.])"
            r"|[<>=!]=|&&?|\|\|?|[~!=\n]|(?P<comment>#)"
        )

        def swap(match: re.Match[str]) -> str:
            if match["comment"]:
                raise SyntaxError
            if (name := match["quoted"] or match["bare"]) is None:
                return _SYMBOLS.get(match[0], match[0])
            alias = f"_column_{len(self.aliases)}_"
            self.aliases[alias] = name
            return f" {alias} "

        return re.sub(pattern, swap, expression).strip()

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Subscript(text, ast.Constant(int() as index)) if name := self.column(text):
                self.require_leading_zeros(name)
                return self.each(name, lambda x: x[index : index + 1] or None)
            case ast.Subscript(
                ast.Call(ast.Attribute(text, "split"), [ast.Constant(str() as mark)], []), place
            ) if mark and (name := self.column(text)):
                index = int(self.number(place))
                return self.each(name, lambda x: next(iter(x.split(mark)[index:]), None))
            case ast.IfExp(test, body, orelse):
                branches = (np.asarray(self.value(x), object) for x in (body, orelse))
                return np.where(self.truth(test), *branches)
            case ast.Constant(str() | None as constant):
                return np.array(constant, object)
            case ast.BoolOp() | ast.Compare() | ast.UnaryOp(ast.Not()):
                return 1 * self.truth(node)
        if name := self.column(node):
            return self.table.column(name).to_numpy(object)
        return self.number(node)

    def each(self, name: str, function: Callable[[str], Any]) -> np.ndarray:
        """[N] a function of each cell's text, and None where the cell is missing."""
        codes, distinct = self.table.distinct(name)
        return np.array([*(function(cells.name_spelling(x)) for x in distinct), None])[codes]

    def require_leading_zeros(self, name: str) -> None:
        """Refuse to index codes that may have lost leading zeros, as 012 does when saved as 12."""
        words = map(cells.name_spelling, self.table.distinct(name)[1])
        digits = sorted(filter(str.isdecimal, words), key=len)
        if digits and len(digits[0]) < len(digits[-1]):
            raise InputError(
                f"derive= cannot take a digit of {name} by its place, as codes such as {digits[0]} "
                f"and {digits[-1]} differ in length. They may have lost leading zeros. Count from "
                f"the right instead: '{name} % 10', '{name} // 10 % 10' and so on."
            )

    def truth(self, node: ast.expr) -> Any:
        match node:
            case ast.BoolOp(op, values):
                return reduce(_OPERATORS[type(op)], map(self.truth, values))
            case ast.UnaryOp(ast.Not(), operand):
                return np.logical_not(self.truth(operand))
            case ast.Compare(first, ops, others):
                return reduce(np.logical_and, map(self.compare, [first, *others], ops, others))
        if (name := self.column(node)) is None:
            raise SyntaxError
        advice = f"In {self.option}=, compare the column with a value."
        self.table.refuse(~self.among(name, [0, 1, None]), name, "is not true or false", advice)
        return self.among(name, [1])

    def compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Any:
        match op, right:
            case ast.In() | ast.NotIn(), ast.List(values) | ast.Tuple(values) | ast.Set(values):
                return self.equal(left, values) ^ isinstance(op, ast.NotIn)
            case ast.In() | ast.NotIn(), _ if isinstance(left, ast.Constant) and (
                name := self.column(right)
            ):
                part = str(left.value).casefold()
                found = self.each(name, lambda x: part in x.casefold()).astype(bool)
                return found ^ isinstance(op, ast.NotIn)
            case ast.Eq() | ast.Is() | ast.NotEq() | ast.IsNot(), _:
                if isinstance(left, ast.Constant):
                    left, right = right, left
                return self.equal(left, [right]) ^ isinstance(op, ast.NotEq | ast.IsNot)
        return self.apply(op, left, right)

    def equal(self, left: ast.expr, options: list[ast.expr]) -> Any:
        """Whether `left` equals any of `options`.

        A column is compared by label, others by value.
        """
        name, literals, result = self.column(left), [], np.False_
        for node in options:
            match node:
                case ast.Constant(value) if name:
                    literals.append(value)
                case ast.UnaryOp(ast.USub(), ast.Constant()) if name:
                    literals.append(self.number(node))
                case _ if name and (other := self.column(node)):
                    codes, labels = self.table.labels(name)
                    same = recode(*self.table.labels(other), labels) == codes
                    result = result | (same & (codes != ABSENT))
                case _:
                    result = result | (self.number(left) == self.number(node))
        return result | self.among(name, literals, warn=True) if name and literals else result

    def among(self, name: str, values: list[Any], *, warn: bool = False) -> np.ndarray:
        """[N] whether each cell is one of `values`. Words such as "NA" match missing cells."""
        column, keys = self.table.column(name), set(map(cells.label_key, values))
        identifier = name in self.table.identifiers
        if column.dtype.kind in "iuf" and not identifier:  # a float could round these
            result = np.isin(cells.as_numbers(column), cells.as_numbers(pd.Series(list(keys))))
        else:
            verbatim = identifier and column.dtype.kind == "O"  # a quoted '01' is not subject 1
            exact = {cells.name_key(x) for x in values if verbatim and isinstance(x, str)}
            loose = {cells.label_key(x) for x in values if not (verbatim and isinstance(x, str))}
            codes, distinct = self.table.distinct(name)
            hits = [cells.name_key(x) in exact or cells.label_key(x) in loose for x in distinct]
            result = np.array([*hits, False])[codes]
        if cells.MISSING_WORDS & set(map(str, values)) or keys & self.table.codes.get(name, set()):
            result |= column.isna().to_numpy()
            self.tested_for_none.add(name)
        elif warn and not result.any():
            self.table.notes.append(f"{self.option}: {name} is never {cells.listing(values)}")
        return result

    def number(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as value):
                return float(value)
            case ast.UnaryOp(ast.USub(), operand):
                return -self.number(operand)
            case ast.BinOp(left, op, right):
                return self.apply(op, left, right)
        if (name := self.column(node)) is None:
            raise SyntaxError
        return self.table.numbers(name)

    def apply(self, op: ast.AST, left: ast.expr, right: ast.expr) -> Any:
        if type(op) not in _OPERATORS:
            raise SyntaxError
        return _OPERATORS[type(op)](self.number(left), self.number(right))

    def column(self, node: ast.expr) -> str | None:
        """The column that this node names, or None if the node is not a name."""
        if not isinstance(node, ast.Name | ast.Attribute):
            return None
        name = ast.unparse(node)
        name = self.table.find(self.aliases.get(name, name), f"{self.option}= (text needs quotes)")
        self.used.add(name)
        return name
