"""Small operations on the syntax trees of steps."""

import ast
from collections.abc import Collection
from itertools import count
from typing import Any

from fastproto.models.learners.steps.declared import COUNTERS, SIZES
from fastproto.models.learners.steps.source import Routine

_NEUTRAL = {"sum": 0, "min": float("inf"), "max": float("-inf")}


def expression(text: str) -> ast.expr:
    return statements(text)[0].value  # type: ignore[attr-defined]


def statements(text: str, at: ast.AST | None = None) -> list[ast.stmt]:
    """Code that is placed on the line of `at`, or else on that of whatever it is put into."""
    body = ast.parse(text).body
    for node in (x for statement in body for x in ast.walk(statement)):
        for name in node._attributes:
            delattr(node, name)
        if at is not None:
            ast.copy_location(node, at)
    return body


def is_self(node: ast.AST) -> str | None:
    """The name in ``self.name``, if the node is that."""
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        return node.attr if node.value.id == "self" else None
    return None


def called(node: ast.AST) -> str:
    """What a call calls, such as ``math.exp``. Empty for any other node."""
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def items(node: ast.expr) -> list[ast.expr]:
    """The members of a tuple, or else the node alone."""
    return node.elts if isinstance(node, ast.Tuple) else [node]


def _real(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Constant):
        return ast.Constant(float(node.value))  # type: ignore[arg-type]
    return ast.BinOp(ast.Constant(1.0), ast.Mult(), node)


def small_counts(tree: ast.AST) -> set[str]:
    """The local names that only ever count through the categories or the features."""
    ranges = {f"range(self.{size})" for size in SIZES.values()}
    loops = (x for x in ast.walk(tree) if isinstance(x, ast.For | ast.comprehension))
    counts = {x.target for x in loops if ast.unparse(x.iter) in ranges}
    stored = {x for x in ast.walk(tree) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    return {x.id for x in stored} - {x.id for x in stored - counts}


def make_power_real(power: ast.BinOp, small: Collection[str]) -> None:
    """Compiled whole numbers would overflow in ``2**age``, and give 0 for ``2**-age``.

    A square stays whole, and so does a power of `small` counts, which may be an index or a length.
    """
    stays_whole = ast.unparse(power.right) == "2" or _is_small(power, small)
    if not stays_whole and not _is_real(power.left) and not _is_real(power.right):
        power.left = _real(power.left)


def _is_small(node: ast.expr, small: Collection[str]) -> bool:
    match node:
        case ast.BinOp(left, _, right):
            return _is_small(left, small) and _is_small(right, small)
        case ast.Constant(int(value)):
            return value >= 0
    return ast.unparse(node) in small or is_self(node) in SIZES.values()


def _is_real(node: ast.expr) -> bool:
    if isinstance(node, ast.Constant):
        return isinstance(node.value, float)
    return is_self(node) not in (None, *COUNTERS, *SIZES.values())


def in_simpler_terms(call: ast.Call) -> ast.expr:
    """The same value, for the usual calls that Numba or lanes lack."""
    match called(call), None if call.keywords else call.args:
        case "float", [x]:  # of a truth value
            return _real(x)
        case "np.clip", [x, low, high] if "None" not in map(ast.unparse, call.args):
            return _call("np.minimum", _call("np.maximum", x, low), high)
        case "math.log", [x, base]:
            return ast.BinOp(_call("math.log", x), ast.Div(), _call("math.log", base))
        case "reversed", [ast.Call(ast.Name("range"), [*limits])] if len(limits) < 3:
            first, end = (f"({ast.unparse(x)}) - 1" for x in [ast.Constant(0), *limits][-2:])
            return expression(f"range({end}, {first}, -1)")
        case ("any" | "all") as name, [ast.GeneratorExp(test, loops) | ast.ListComp(test, loops)]:
            decides = ast.UnaryOp(ast.Not(), test)
            decides = ast.UnaryOp(ast.Not(), decides) if name == "any" else decides
            count = _call("sum", ast.GeneratorExp(decides, loops))
            return ast.Compare(count, [ast.Gt() if name == "any" else ast.Eq()], [ast.Constant(0)])
    return call


def _call(function: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(expression(function), list(arguments), [])


def unroll_reductions(body: list[ast.stmt], routine: Routine) -> list[ast.stmt]:
    """The block with each sum, min or max over a generator as a loop before its statement."""
    return _Reductions(routine).block(body)


class _Reductions(ast.NodeTransformer):
    def __init__(self, routine: Routine) -> None:
        self.routine, self.before = routine, list[ast.stmt]()
        self.taken = {x.id for x in ast.walk(routine.tree) if isinstance(x, ast.Name)}
        self.taken |= set(routine.arguments)
        inside = (x for x in ast.walk(routine.tree) if isinstance(x, ast.comprehension))
        targets = {id(name) for x in inside for name in ast.walk(x.target)}
        self.assigned = set(routine.arguments) | {
            x.id
            for x in ast.walk(routine.tree)
            if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store) and id(x) not in targets
        }

    def fresh(self, stem: str) -> str:
        names = (stem + str(i) * (i > 1) for i in count(1))
        self.taken.add(name := next(x for x in names if x not in self.taken))
        return name

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        outer, done = self.before, []
        for statement in body:
            self.before = []
            inner = {x: getattr(statement, x) for x in ("body", "orelse") if hasattr(statement, x)}
            vars(statement).update(dict.fromkeys(inner, ()))
            self.visit(statement)
            if self.before and isinstance(statement, ast.While):
                raise self.routine.error(statement, "Work this out on a line of its own.")
            done += [*self.before, statement]
            vars(statement).update({x: self.block(block) for x, block in inner.items()})
        self.before = outer
        return done

    def visit_IfExp(self, node: ast.IfExp | ast.BoolOp) -> ast.expr:
        """A loop moved out of these would run even where its value is not wanted."""
        first = node.test if isinstance(node, ast.IfExp) else node.values[0]
        sure = set(ast.walk(first))
        if any(_is_reduction(x) and x not in sure for x in ast.walk(node)):
            raise self.routine.error(node, "Work this generator out on a line of its own.")
        self.generic_visit(node)
        return node

    visit_BoolOp = visit_IfExp

    def visit_Call(self, node: Any) -> ast.expr:
        if not _is_reduction(node):
            self.generic_visit(node)
            return node
        kind, (terms,) = called(node), node.args
        total = self.fresh({"sum": "total", "min": "least", "max": "most"}[kind])
        renamed: dict[str, str] = {}
        for source in terms.generators:  # whose names are their own, unlike a loop's
            _rename(source.iter, renamed)
            for x in ast.walk(source.target):
                if isinstance(x, ast.Name) and x.id in self.assigned:
                    renamed[x.id] = self.fresh(x.id)
            for part in (source.target, *source.ifs):
                _rename(part, renamed)
        _rename(terms.elt, renamed)
        update: Any
        if kind == "sum":
            (update,) = statements(f"{total} += 0", node)
            update.value = terms.elt
        else:
            (update,) = statements(f"{total} = {kind}({total}, 0)", node)
            update.value.args[1] = terms.elt
        for source in reversed(terms.generators):
            for test in reversed(source.ifs):
                update = ast.copy_location(ast.If(test, [update], []), node)
            update = ast.copy_location(ast.For(source.target, source.iter, [update], []), node)
        begin = ast.Assign([ast.Name(total, ast.Store())], ast.Constant(_NEUTRAL[kind]))
        held = self.assigned
        own = (x for source in terms.generators for x in ast.walk(source.target))
        self.assigned = held | {x.id for x in own if isinstance(x, ast.Name)}
        loop = self.block([update])
        self.assigned = held
        self.before += [ast.copy_location(begin, node), *loop]
        return ast.copy_location(ast.Name(total, ast.Load()), node)


def _is_reduction(node: Any) -> bool:
    if called(node) not in _NEUTRAL or len(node.args) != 1 or node.keywords:
        return False
    return isinstance(node.args[0], ast.GeneratorExp | ast.ListComp)


def _rename(tree: ast.AST, names: dict[str, str]) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
