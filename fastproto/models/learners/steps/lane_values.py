"""Operations on the values of `lane_code`, as code.

A truth value that varies is 1 or 0 in each lane, and keeps the comparison that made it as its mask.
"""

import ast
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastproto.models.learners.steps.memory import Shape

_SPARE = "_after(self.own, _SPARE), _lanes.lane_count(self.own)"
_VECTOR = {
    "exp": "_functions.exp({})",
    "log": "_functions.log({})",
    "sqrt": "_lanes.sqrt({})",
    "erfc": "_functions.erfc({})",
    "abs": "abs({})",
}
_SYNONYMS = {"fabs": "abs", "absolute": "abs", "maximum": "max", "minimum": "min", "power": "pow"}
_MOST_FACTORS = 8  # of a whole power that is multiplied out


class NotOnLanesError(Exception):
    """Code that must run one value at a time. The message says why, and `line` where."""

    line = ""


class Value(NamedTuple):
    """An expression's code, and its kind.

    Attributes:
        shape: of an array, whose code is its address.
        owner: the name of the state that such an array is part of.
        parts: of a tuple.
    """

    code: str
    varies: bool
    shape: Shape = ()
    owner: str = ""
    mask: str = ""
    parts: tuple["Value", ...] = ()


def spread(x: Value) -> Value:
    """The value in every lane."""
    return x if x.varies else Value(f"_lanes.splat(self.own, {x.code} * 1.0)", True)


def _operand(x: Value) -> str:
    return x.code if x.varies else f"({x.code} * 1.0)"


def _mask(x: Value) -> str:
    return x.mask or f"(~({spread(x).code} == 0.0))"


def _truth(mask: str) -> Value:
    return Value(f"_lanes.where({mask}, 1.0, 0.0)", True, mask=mask)


def _spell(node: ast.expr) -> str:
    return f"({ast.unparse(node)})"


def arithmetic(op: ast.operator | ast.unaryop, x: Value, y: Value | None = None) -> Value:
    if isinstance(op, ast.unaryop):
        if x.varies and isinstance(op, ast.Not | ast.Invert):
            return _truth(f"(~{_mask(x)})")
        plain = isinstance(op, ast.UAdd)
        return x if plain else Value(_spell(ast.UnaryOp(op, ast.Name(x.code))), x.varies)
    assert y is not None
    if not x.varies and not y.varies:
        return Value(_spell(ast.BinOp(ast.Name(x.code), op, ast.Name(y.code))), False)
    if isinstance(op, ast.Pow):
        return _power(x, y)
    if isinstance(op, ast.BitAnd | ast.BitOr):
        return logic(ast.And() if isinstance(op, ast.BitAnd) else ast.Or(), [x, y])
    if not isinstance(op, ast.Add | ast.Sub | ast.Mult | ast.Div):
        raise NotOnLanesError("lanes have only +, -, *, / and **")
    return Value(_spell(ast.BinOp(ast.Name(_operand(x)), op, ast.Name(_operand(y)))), True)


def _power(x: Value, y: Value) -> Value:
    known = y.code.strip("()").removesuffix(".0")
    if known.isdecimal() and 0 < int(known) <= _MOST_FACTORS:
        return Value(f"_lanes.whole_power({x.code}, {known})", True)
    if known == "0.5":
        return Value(_VECTOR["sqrt"].format(x.code), True)
    return Value(f"_functions.power({spread(x).code}, {spread(y).code}, {_SPARE})", True)


def compare(ops: list[ast.cmpop], values: list[Value]) -> Value:
    if not any(x.varies for x in values):
        first, *rest = (ast.Name(x.code) for x in values)
        return Value(_spell(ast.Compare(first, ops, list(rest))), False)
    masks = []
    for op, (x, y) in zip(ops, pairwise(values), strict=True):
        differs = isinstance(op, ast.NotEq)
        left, right = ast.Name(spread(x).code), ast.Name(_operand(y))
        masks.append(
            "~" * differs + _spell(ast.Compare(left, [ast.Eq() if differs else op], [right]))
        )
    return _truth(f"({' & '.join(masks)})")


def logic(op: ast.boolop, values: list[Value]) -> Value:
    if not any(x.varies for x in values):
        return Value(_spell(ast.BoolOp(op, [ast.Name(x.code) for x in values])), False)
    return _truth(f"({(' & ' if isinstance(op, ast.And) else ' | ').join(map(_mask, values))})")


def call_library(function: str, arguments: list[Value]) -> Value:
    """A call of a builtin, or of a function of `math` or NumPy, on numbers."""
    library, _, own = function.rpartition(".")
    name, varies = _SYNONYMS.get(own, own), any(x.varies for x in arguments)
    if name == "where" and len(arguments) == 3:
        test, yes, no = arguments
        if not varies:
            return Value(f"({yes.code} if {test.code} else {no.code})", False)
        return Value(f"_lanes.where({_mask(test)}, {_operand(yes)}, {_operand(no)})", True)
    if function == "fp.largest" and arguments[0].mask:
        return Value(f"(_lanes.any_lane({arguments[0].mask}) * 1.0)", False)
    if function == "fp.largest":
        return Value(f"_functions.largest({spread(*arguments).code}, {_SPARE})", False)
    if library not in ("", "math", "np", "np.linalg"):
        raise NotOnLanesError(f"it calls an array's method, {own}")
    elementwise = library == "math" or isinstance(getattr(np, own, None), np.ufunc)
    if not (
        elementwise if library else name in ("abs", "min", "max", "pow", "float", "int", "bool")
    ):
        raise NotOnLanesError(f"lanes have no {function}")
    spelled = "_" * bool(library) + function
    if not varies:
        return Value(f"{spelled}({', '.join(x.code for x in arguments)})", False)
    if name in ("min", "max") and len(arguments) > 1:
        bound = "_lanes.at_most" if name == "min" else "_lanes.at_least"
        first, *rest = arguments
        return Value(
            reduce(lambda a, b: f"{bound}({a}, {_operand(b)})", rest, spread(first).code), True
        )
    if name == "pow" and len(arguments) == 2:
        return _power(*arguments)
    if name in _VECTOR and len(arguments) == 1:
        return Value(_VECTOR[name].format(arguments[0].code), True)
    if library and len(arguments) == 1:
        return Value(f"_functions.each_lane({spelled}, {arguments[0].code}, {_SPARE})", True)
    raise NotOnLanesError(f"it takes {function} of a value that depends on the parameters")
