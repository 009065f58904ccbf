"""A learner's steps as Numba code on lanes.

A value *varies* if a parameter can reach it, and is then a vector with one lane for each parameter
value. All else stays one number, so loops and branches on it are ordinary. Which names vary is
found by translating again until nothing changes.
"""

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

from fastproto.models.learners.steps.declared import COUNTERS, SIZES, STEPS
from fastproto.models.learners.steps.lane_values import (
    NotOnLanesError,
    Value,
    arithmetic,
    call_library,
    compare,
    logic,
    spread,
)
from fastproto.models.learners.steps.listing import Listing
from fastproto.models.learners.steps.memory import ROOM, Memory, extent_code, size_code
from fastproto.models.learners.steps.reading import Steps
from fastproto.models.learners.steps.trees import called, is_self

_BRANCH = "it branches on a value that depends on the parameters. fp.where chooses without a branch"
_ARRAYS = "it works on a whole array. Loops over its numbers would run on lanes"


class _Form(NamedTuple):
    """A routine, and the kinds of the arguments that it is called with."""

    name: str
    arguments: tuple[Value, ...]  # without their code


def write_for_lanes(steps: Steps, lay_out: Callable[[set[str]], Memory]) -> tuple[Listing, Memory]:
    """The code, and the memory that `lay_out` gives for the state that turned out to vary."""
    state: set[str] = set()
    local: set[tuple[_Form, str]] = set()
    while True:
        known, module = len(state) + len(local), _Module(steps, lay_out(state), state, local)
        size = steps.declared.size
        kinds = {
            "x": Value("", False, (size("feature"),)),
            "evidence": Value("", True, (size("category"),)),
        }
        for name in (name for name in STEPS if name in steps.routines):
            arguments = tuple(kinds.get(role, Value("", False)) for role in STEPS[name])
            module.function(_Form(name, arguments))
        if known == len(state) + len(local):
            return module.listing, module.memory


class _Module:
    def __init__(
        self, steps: Steps, memory: Memory, state: set[str], local: set[tuple[_Form, str]]
    ) -> None:
        self.steps, self.memory, self.listing = steps, memory, Listing()
        self.varying_state, self.varying_locals = state, local
        self.written: dict[_Form, tuple[str, Value | None]] = {}

    def function(self, form: _Form) -> tuple[str, Value | None]:
        """The name of a routine's code for these arguments, and the kind of what it returns."""
        if form not in self.written:
            writer = _Writer(self, form)
            others = sum(x.name == form.name for x in self.written)
            name = f"_run_{form.name}" + f"_{others}" * (others > 0)
            writer.write(name)
            self.listing.lines += writer.listing.lines
            self.written[form] = name, writer.returned
        return self.written[form]


class _Writer:
    """Translates one routine."""

    def __init__(self, module: _Module, form: _Form) -> None:
        self.module, self.form, self.routine = module, form, module.steps.routines[form.name]
        self.listing, self.depth = Listing(module.listing.sites), 1
        self.arrays: dict[str, Value] = {}  # local names for arrays, or for rows of them
        self.returned: Value | None = None
        self.statement: ast.AST = self.routine.tree

    def write(self, name: str) -> None:
        given = [kind._replace(code=f"_{i}") for i, kind in enumerate(self.form.arguments)]
        self.emit("@_inlined", -1)
        self.emit(f"def {name}({', '.join(['self', *(x.code for x in given)])}):", -1)
        try:
            for argument, value in zip(self.routine.arguments, given, strict=True):
                self.bind(argument, value)
            self.block(self.routine.tree.body)
        except NotOnLanesError as error:
            error.line = error.line or self.routine.quote(self.statement)
            raise

    def emit(self, code: str, indent: int = 0) -> None:
        self.listing.add(self.depth + indent, code, self.routine, self.statement)

    def local(self, name: str, value: Value) -> Value:
        """A number as it must be to go by this name, which varies if any of its values does."""
        if value.varies:
            self.module.varying_locals.add((self.form, name))
        return spread(value) if (self.form, name) in self.module.varying_locals else value

    # Statements.

    def block(self, body: list[ast.stmt], opening: str | None = None) -> None:
        if opening:
            self.emit(opening)
        self.depth += bool(opening)
        for self.statement in body:
            self.run(self.statement)
        self.depth -= bool(opening)

    def run(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets, value):
                held = self.hold(self.value(value))
                for target in targets:
                    self.assign(target, held)
            case ast.AugAssign(target, op, value):
                self.assign(target, arithmetic(op, self.number(target), self.number(value)))
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), limits), body):
                limit = ", ".join(self.shared(x, "a loop's length").code for x in limits)
                self.block(body, f"for {name} in range({limit}):")
            case ast.For(ast.Name(name), ast.Tuple() as items, body):
                self.block(body, f"for {name} in {self.shared(items, 'a loop').code}:")
            case ast.While(test, body):
                self.block(body, f"while {self.test(test)}:")
            case ast.If(test, body, orelse):
                self.block(body, f"if {self.test(test)}:")
                if orelse:
                    self.block(orelse, "else:")
            case ast.Return(ast.expr() as value):
                self.give_back(self.value(value))
            case ast.Expr(value):
                self.emit(self.value(value).code)
            case ast.Pass() | ast.Break() | ast.Continue() | ast.Return():
                self.emit(ast.unparse(node))
            case ast.For():
                raise NotOnLanesError("it loops over something other than a range")
            case _:
                raise NotOnLanesError("lanes have no such statement")

    def hold(self, value: Value) -> Value:
        """A value that is worked out now, however often and late it is then used."""
        self.emit(f"{(name := f'_held_{len(self.listing.lines)}')} = {value.code}")
        parts = tuple(x._replace(code=f"{name}[{i}]", mask="") for i, x in enumerate(value.parts))
        return value._replace(code=name, mask="", parts=parts)

    def give_back(self, value: Value) -> None:
        if value.shape or any(x.shape or x.parts for x in value.parts):
            raise NotOnLanesError(_ARRAYS)
        parts = tuple(self.local(f"return {i}", x) for i, x in enumerate(value.parts))
        value = _pack(parts) if parts else self.local("return", value)
        self.returned = value._replace(mask="")
        self.emit(f"return {value.code}")

    def bind(self, name: str, value: Value) -> None:
        if value.parts:
            raise NotOnLanesError("it keeps a tuple. Give each of its numbers a name")
        kind = value._replace(code=name)
        if (value.shape or name in self.arrays) and self.arrays.setdefault(name, kind) != kind:
            raise NotOnLanesError(f"{name} stands for arrays of two kinds. Give each a name")
        self.emit(f"{name} = {(value if value.shape else self.local(name, value)).code}")

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            return self.bind(target.id, value)
        if isinstance(target, ast.Tuple) and len(target.elts) == len(value.parts):
            for each, part in zip(target.elts, value.parts, strict=True):
                self.assign(each, part)
            return None
        cell = self.cell(target)
        if cell.shape or value.shape or value.parts:
            raise NotOnLanesError(_ARRAYS)
        if value.varies and not cell.varies:
            if cell.owner not in self.module.steps.state:
                raise NotOnLanesError("it writes to the stimulus or a constant")
            self.module.varying_state.add(cell.owner)
        if cell.varies:
            return self.emit(f"{cell.code}[0] = {spread(value).code}")
        return self.emit(f"{cell.code}[0, 0] = {value.code} * 1.0")

    # Expressions.

    def number(self, node: ast.expr) -> Value:
        value = self.value(node)
        if value.shape or value.parts:
            raise NotOnLanesError(_ARRAYS)
        return value

    def shared(self, node: ast.expr, role: str) -> Value:
        value = self.value(node) if isinstance(node, ast.Tuple) else self.number(node)
        if value.varies:
            raise NotOnLanesError(f"{role} depends on the parameters")
        return value

    def test(self, node: ast.expr) -> str:
        if (value := self.number(node)).varies:
            raise NotOnLanesError(_BRANCH)
        return value.code

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant():
                return Value(f"({ast.unparse(node)})", False)
            case ast.Name(name):
                varies = (self.form, name) in self.module.varying_locals
                return self.arrays.get(name, Value(name, varies))
            case ast.Tuple(items):
                return _pack(tuple(map(self.value, items)))
            case ast.Attribute(ast.Name("math" | "np" as library), name):
                return Value(f"_{library}.{name}", False)
            case ast.Attribute() if (size := self.size(node)) is not None:
                return Value(size, False)
            case ast.Subscript(ast.Tuple(items) as whole, index):
                place = self.index(index, str(len(items)))
                return Value(f"{self.shared(whole, 'a tuple').code}[{place}]", False)
            case ast.Attribute() | ast.Subscript():
                cell = self.cell(node)
                read = f"{cell.code}[0]" if cell.varies else f"{cell.code}[0, 0]"
                return cell if cell.shape else Value(read, cell.varies)
            case ast.BinOp(left, op, right):
                return arithmetic(op, self.number(left), self.number(right))
            case ast.UnaryOp(op, operand):
                return arithmetic(op, self.number(operand))
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [ast.Tuple() as items]):
                found = f"{self.test(left)} in {self.shared(items, 'a tuple').code}"
                return Value(f"({'not ' * isinstance(op, ast.NotIn)}{found})", False)
            case ast.Compare(left, ops, others):
                return compare(ops, [self.number(x) for x in (left, *others)])
            case ast.BoolOp(op, operands):
                values = [self.number(x) for x in operands]
                later = (x for operand in operands[1:] for x in ast.walk(operand))
                guards = any(isinstance(x, ast.Subscript) for x in later)
                tests = all(
                    x.mask or isinstance(y, ast.Compare)
                    for x, y in zip(values, operands, strict=True)
                )
                if any(x.varies for x in values) and (guards or not tests):
                    raise NotOnLanesError("its 'and' or 'or' is a branch. & and | are not")
                return logic(op, values)
            case ast.IfExp(test, body, orelse):
                yes, no = self.number(body), self.number(orelse)
                if yes.varies or no.varies:
                    yes, no = spread(yes), spread(no)
                return Value(f"({yes.code} if {self.test(test)} else {no.code})", yes.varies)
            case ast.Call(_, _, []):
                return self.call(node)
        raise NotOnLanesError(_ARRAYS)

    def size(self, node: ast.expr) -> str | None:
        """The code for one of the whole numbers that ``self`` holds."""
        name, axes = is_self(node), {value: key for key, value in SIZES.items()}
        if name in axes:
            return str(self.module.steps.declared.size(axes[name]))
        return f"self.{name.lstrip('_')}" if name in (*COUNTERS, *ROOM.values()) else None

    def cell(self, node: ast.expr) -> Value:
        """Where an array, a part of one or one of its numbers lies. The code is an address."""
        if (name := is_self(node)) and (place := self.module.memory.places.get(name)):
            code = f"_after(self.{place.memory}, {place.offset})"
            return Value(code, place.varies, place.shape, name)
        if isinstance(node, ast.Name) and node.id in self.arrays:
            return self.arrays[node.id]
        if not isinstance(node, ast.Subscript):
            raise NotOnLanesError(_ARRAYS)
        cell = self.cell(node.value)
        for index in getattr(node.slice, "elts", [node.slice]):
            if not cell.shape:
                raise self.routine.error(self.statement, "This has more indices than axes.")
            at, stride = self.index(index, extent_code(cell.shape[0])), size_code(cell.shape[1:])
            code = f"_after({cell.code}, {at} * ({stride}))"
            cell = cell._replace(code=code, shape=cell.shape[1:])
        return cell

    def index(self, node: ast.expr, length: str) -> str:
        site = self.listing.site(self.routine, self.statement)
        place = self.shared(node, "an index").code
        return f"_functions.checked({place}, {length}, self.shared, {site})"

    def call(self, node: Any) -> Value:
        name = called(node).removeprefix("self.")
        if name == "len" and (shape := self.value(node.args[0]).shape):
            return Value(extent_code(shape[0]), False)
        if name not in self.module.steps.routines:
            return call_library(name, [self.number(x) for x in node.args])
        arguments = [self.value(x) for x in node.args]
        kinds = tuple(x._replace(code="", mask="") for x in arguments)
        function, returned = self.module.function(_Form(name, kinds))
        code = f"{function}({', '.join(['self', *(x.code for x in arguments)])})"
        returned = returned or Value("", False)
        parts = tuple(
            x._replace(code=f"{code}[{i}]", mask="") for i, x in enumerate(returned.parts)
        )
        return returned._replace(code=code, parts=parts)


def _pack(parts: tuple[Value, ...]) -> Value:
    code = f"({''.join(f'{x.code}, ' for x in parts)})"
    return Value(code, any(x.varies for x in parts), parts=parts)
