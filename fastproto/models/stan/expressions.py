"""A step's expressions as Stan's."""

import ast
import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

from fastproto.models.learners.steps.trees import called, is_self
from fastproto.models.stan import library, terms
from fastproto.models.stan.terms import Binding, Term, UntranslatableError, number

_ARITHMETIC: dict[type, Callable[[Term, Term], Term]] = {
    ast.Add: lambda a, b: terms.add(a, "+", b),
    ast.Sub: lambda a, b: terms.add(a, "-", b),
    ast.Mult: terms.multiply,
    ast.Div: terms.divide,
    ast.Pow: terms.power,
    ast.MatMult: terms.matrix_product,
    ast.FloorDiv: library.floor_divide,
    ast.Mod: library.remainder,
}
_SIGNS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_AND, _OR = ("&&", Binding.AND), ("||", Binding.OR)
_LOGIC = {ast.And: _AND, ast.BitAnd: _AND, ast.Or: _OR, ast.BitOr: _OR}
_MODULES = ("math", "np", "np.linalg", "fp")
_WHOLE = ast.Slice()


class Variable(NamedTuple):
    """A name. On its `growing` axes there is more room than its shape says."""

    term: Term
    growing: frozenset[int] = frozenset()


class Target(NamedTuple):
    """What can be assigned to. Stan takes a row of a matrix lying down, and we a vector."""

    term: Term
    is_row: bool = False


class Expressions(ast.NodeVisitor):
    """Translates expressions, for a subclass that knows the names.

    Attributes:
        views: for each local name that stands for part of another array, that part.
    """

    views: dict[str, ast.expr]

    def variable(self, node: ast.Name | ast.Attribute) -> Variable:
        raise NotImplementedError

    def call_routine(self, node: ast.Call) -> Term | None:
        """None if the call is not to one of the learner's own functions."""
        raise NotImplementedError

    def generic_visit(self, node: ast.AST) -> Term:
        raise UntranslatableError(f"`{ast.unparse(node)}`")

    def visit_Constant(self, node: ast.Constant) -> Term:
        return (
            number(node.value) if isinstance(node.value, int | float) else self.generic_visit(node)
        )

    def visit_Tuple(self, node: ast.Tuple | ast.List) -> Term:
        items = [self.visit(x).plain for x in node.elts]
        size, axes = str(len(items)), {len(x.shape) for x in items}
        if axes == {1}:
            rows = ", ".join(terms.transposed(x).text for x in items)
            return Term(f"[{rows}]", shape=(size, *items[0].shape))
        if axes != {0}:
            return self.generic_visit(node)
        listed = ", ".join(x.text for x in items)
        if terms.common_kind(*items) == "real":
            return Term(f"[{listed}]'", shape=(size,))
        return Term(f"{{{listed}}}", "int", (size,))

    visit_List = visit_Tuple

    # Operators.

    def visit_BinOp(self, node: ast.BinOp) -> Term:
        if any(isinstance(x, ast.Tuple | ast.List) for x in (node.left, node.right)):
            raise UntranslatableError("joining or repeating lists. Use an array, such as np.zeros")
        a, b = self.visit(node.left), self.visit(node.right)
        if type(node.op) in _ARITHMETIC:
            return _ARITHMETIC[type(node.op)](a, b)
        return self.logic(node, node.op, [a, b])

    def visit_BoolOp(self, node: ast.BoolOp) -> Term:
        return self.logic(node, node.op, [self.visit(x) for x in node.values])

    def logic(self, node: ast.expr, operator: ast.AST, operands: list[Term]) -> Term:
        if type(operator) not in _LOGIC or terms.common_kind(*operands) != "bool":
            return self.generic_visit(node)
        sign, binding = _LOGIC[type(operator)]
        return reduce(lambda a, b: terms.infix(a, sign, b, binding, "bool"), operands)

    def condition(self, node: ast.expr) -> Term:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp):
            return self.logic(node, node.op, [self.condition(x) for x in node.values])
        return self.visit(node).truth

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Term:
        if isinstance(node.op, ast.Not):
            return library.negation(self.condition(node.operand))
        x = self.visit(node.operand)
        if isinstance(node.op, ast.Invert):
            return library.negation(x) if x.kind == "bool" else self.generic_visit(node)
        return library.negative(x) if isinstance(node.op, ast.USub) else x

    def visit_Compare(self, node: ast.Compare) -> Term:
        parts = []
        for operator, (a, b) in zip(
            node.ops, pairwise([node.left, *node.comparators]), strict=True
        ):
            if type(operator) in _SIGNS:
                parts.append(terms.compare(_SIGNS[type(operator)], self.visit(a), self.visit(b)))
            elif isinstance(operator, ast.In | ast.NotIn) and isinstance(b, ast.Tuple | ast.List):
                each = [terms.compare("==", self.visit(a), self.visit(x)) for x in b.elts]
                found = self.logic(node, ast.Or(), each or [number(False)])
                parts.append(found if isinstance(operator, ast.In) else library.negation(found))
            else:
                return self.generic_visit(node)
        return self.logic(node, ast.And(), parts)

    def visit_IfExp(self, node: ast.IfExp) -> Term:
        return terms.choose(self.condition(node.test), *map(self.visit, (node.body, node.orelse)))

    # Identifiers and their parts.

    def visit_Name(self, node: ast.expr) -> Term:
        term, is_row = self.place(node)
        return terms.transposed(term) if is_row else term

    def visit_Attribute(self, node: ast.Attribute) -> Term:
        if is_self(node):
            return self.visit_Name(node)
        if node.attr not in ("T", "size") or len((x := self.visit(node.value)).shape) > 2:
            return self.generic_visit(node)
        if node.attr == "size":
            return reduce(terms.multiply, map(_size, x.shape or ("1",)))
        return terms.transposed(x) if len(x.shape) == 2 else x

    def visit_Subscript(self, node: ast.Subscript) -> Term:
        if isinstance(node.value, ast.Attribute) and node.value.attr == "shape":
            shape, axis = self.visit(node.value.value).shape, self.visit(node.slice).known
            if axis is not None and -len(shape) <= axis < len(shape):
                return _size(shape[axis])
        if isinstance(node.value, ast.Tuple) and isinstance(node.slice, ast.Constant):
            items, at = node.value.elts, node.slice.value
            if isinstance(at, int) and -len(items) <= at < len(items):
                return self.visit(items[at])
        return self.visit_Name(node)

    def place(self, node: ast.expr) -> Target:
        (base, growing), given = self.unpack(node)
        if len(given) > len(base.shape):
            raise UntranslatableError(f"{len(given)} indices on {len(base.shape)} axes")
        if not given and not growing:
            return Target(base)
        given += [_WHOLE] * (len(base.shape) - len(given))
        parts = [self.index(x, base.shape[i], i in growing) for i, x in enumerate(given)]
        kept = [i for i, (_, size) in enumerate(parts) if size]
        last = len(parts) - 1
        if kept and last > 1 and kept[0] < last - 1 and kept != list(range(kept[0], last + 1)):
            raise UntranslatableError("this slice of an array with more than two axes")
        indices = [text for text, _ in parts]
        while indices and indices[-1] == ":":
            indices.pop()
        text = base.within(Binding.ATOM) + (f"[{', '.join(indices)}]" if indices else "")
        term = Term(text, base.kind, tuple(parts[i][1] for i in kept), fixed=base.fixed)
        return Target(term, is_row=last > 0 and kept == [last])

    def unpack(self, node: ast.expr) -> tuple[Variable, list[ast.expr]]:
        """An array and the indices on it, with ``a[i][j]`` as ``a[i, j]``."""
        if isinstance(node, ast.Name) and node.id in self.views:
            return self.unpack(self.views[node.id])
        if isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and is_self(node)):
            return self.variable(node), []
        if not isinstance(node, ast.Subscript):
            return Variable(replace(self.visit(node), fixed=True)), []
        own = list(node.slice.elts) if isinstance(node.slice, ast.Tuple) else [node.slice]
        own = [] if ast.unparse(node.slice) == "..." else own
        base, before = self.unpack(node.value)
        if any(isinstance(x, ast.Slice) and ast.unparse(x) != ":" for x in before):
            return Variable(replace(self.visit(node.value), fixed=True)), own
        return base, [own.pop(0) if own and isinstance(x, ast.Slice) else x for x in before] + own

    def index(self, node: ast.expr, size: str, grows: bool) -> tuple[str, str]:
        """One index, and the size that it leaves, which is empty for a single number."""

        def position(x: ast.expr | None, otherwise: Term) -> Term:
            if not (at := otherwise if x is None else self.visit(x)).is_whole:
                raise UntranslatableError("an index that is not a whole number")
            return terms.add(_size(size), "+", at) if (at.known or 0) < 0 else at

        if not isinstance(node, ast.Slice):
            return position(node, number(0)).at(1).text, ""
        if node.step is not None:
            raise UntranslatableError("a slice with a step")
        if node.lower is None and node.upper is None and not grows:
            return ":", size
        first, end = position(node.lower, number(0)), position(node.upper, _size(size))
        text = f"{first.at(1).within(Binding.OR)} : {end.plain.within(Binding.OR)}"
        return text, terms.add(end, "-", first).plain.text

    # Calls.

    def visit_Call(self, node: ast.Call) -> Term:
        if (own := self.call_routine(node)) is not None:
            return own
        name, given = called(node), list(node.args)
        if isinstance(node.func, ast.Attribute) and name.rpartition(".")[0] not in _MODULES:
            name, given = f"np.{node.func.attr}", [node.func.value, *given]
        if name in library.FILLS and given and not node.keywords:
            return self.fill(library.FILLS[name], *given)
        if name == "len" and len(given) == 1 and (shape := self.visit(given[0]).shape):
            return _size(shape[0])
        if (rule := library.FUNCTIONS.get(name)) is None:
            raise UntranslatableError(f"the function {called(node)}")
        arguments = [self.visit(x) for x in given]
        options: dict[Any, Term] = {x.arg: self.visit(x.value) for x in node.keywords}
        try:
            inspect.signature(rule).bind(*arguments, **options)
        except TypeError:
            raise UntranslatableError(f"{called(node)} with these arguments") from None
        return rule(*arguments, **options)

    def fill(self, usual: float | None, sizes: ast.expr, *rest: ast.expr) -> Term:
        if len(rest) != (usual is None):
            raise UntranslatableError("an array with a type of its own")
        each = [self.visit(x) for x in (sizes.elts if isinstance(sizes, ast.Tuple) else [sizes])]
        value = self.visit(rest[0]) if usual is None else number(usual)
        return terms.spread(value, tuple(x.plain.text for x in each))


def _size(text: str) -> Term:
    if text.isdigit():
        return number(int(text))
    if asked := re.fullmatch(r"(rows|cols)\((.+)\)", text):  # which in C++ do not mix with int
        text = f"dims({asked[2]})[{1 + (asked[1] == 'cols')}]"
    return Term(text, "int", binding=Binding.CHOICE if " " in text else Binding.ATOM)
