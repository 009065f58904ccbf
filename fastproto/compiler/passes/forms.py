"""Closed forms, and the base class of the passes that rewrite a program by them.

The *closed form* of a value is one expression for it, in which local variables and local arrays are
replaced by their definitions, and an accumulating loop of constant length by a ``sum`` node. So a
pass recognises a formula however its author divided it into statements, loops and NumPy calls.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count, islice
from typing import Any, NamedTuple

from fastproto.compiler import ir
from fastproto.compiler.interface import CAPACITY, GROWING, INPUTS, Interface
from fastproto.compiler.ir import Apply, Assign, Block, Buffer, Expr, Load, Loop, Role, Type, Var
from fastproto.compiler.operations import apply, convert, interval, is_costly, known

_MOST_NODES = 200  # of a closed form
_LENGTHS: dict[Expr, Expr] = {CAPACITY[axis]: INPUTS[length] for axis, length in GROWING.items()}


def assign(target: Var | Load, value: Expr | float) -> Assign:
    value = value if isinstance(value, ir.SCALARS) else ir.const(value)
    return Assign(target, convert(value, target.type), ir.Line())


def repeat(counter: Var, stop: Expr, *body: ir.Statement) -> Loop:
    return Loop(counter, ir.ZERO, stop, body, ir.Line())


def when(test: Expr, body: Block, orelse: Block = ()) -> Block:
    if (taken := known(test)) is not None:
        return body if taken else orelse
    return (ir.If(test, body, orelse, ir.Line()),)


def substitute(x: Expr, values: Mapping[Any, Expr]) -> Expr:
    return ir.rewrite(x, lambda y: values.get(y, y) if isinstance(y, Var) else y)


def is_sum(x: Expr) -> bool:
    """Whether this is ``sum(counter, stop, term)``, a node that exists only in closed forms."""
    return isinstance(x, Apply) and x.op == "sum"


def free_symbols(*roots: Expr) -> set[ir.Symbol]:
    return set(ir.symbols(*roots)) - {x.args[0] for x in ir.nodes(*roots) if is_sum(x)}


def assigned(x: ir.Statement) -> list[ir.Symbol]:
    """What a statement changes, once for each assignment or loop in it."""
    inner = [y for y, _ in ir.walk((x,))]
    counters = [y.counter for y in inner if isinstance(y, Loop)]
    return [*counters, *(ir.symbol(y.target) for y in inner if isinstance(y, Assign))]


def has_role(x: ir.Symbol, *roles: Role) -> bool:
    return isinstance(x, Buffer) and x.role in roles


def is_fixed(x: ir.Symbol) -> bool:
    return has_role(x, Role.PARAMETER, Role.CONSTANT)


def is_plain(x: ir.Statement) -> bool:
    """Whether this is a loop that counts from zero to its end."""
    return isinstance(x, Loop) and (x.start, x.test) == (ir.ZERO, ir.TRUE)


def covers(loop: Loop, capacity: Expr) -> bool:
    """Whether a loop visits every entry of an axis that is in use."""
    length = _LENGTHS.get(capacity, capacity)
    return is_plain(loop) and (loop.stop == length or known(apply("eq", loop.stop, length)))


def fresh_ids(program: ir.Program) -> Iterator[int]:
    return count(max((x.id for x in (*program.symbols, *program.constants)), default=0) + 1)


class Definition(NamedTuple):
    """The closed form of a variable, or of the cells of a local array at the indices `cell`.

    The counters in `bound` range over their whole axes. `free` has all other symbols.
    """

    form: Expr
    free: set[ir.Symbol]
    cell: tuple[Expr, ...] = ()
    bound: frozenset[Expr] = frozenset()


class Rewriter:
    """Visits the statements in order, and knows the closed forms that hold before each.

    Attributes:
        path: the loops and branches that enclose the present statement.
        preheaders: for each enclosing loop's counter, new statements to run before that loop.
    """

    def __init__(self, program: ir.Program, interface: Interface) -> None:
        self.program, self.interface, self.ids = program, interface, fresh_ids(program)
        self.definitions: dict[ir.Symbol, Definition] = {}
        self.path: list[Any] = []
        self.preheaders: dict[Var, list[ir.Statement]] = {}
        self._terms: dict[ir.Symbol, Expr] = {}  # what was last added to each variable

    def replacement(self, form: Expr) -> tuple[Block, Expr] | None:
        """Statements and an expression that compute a costly closed form in a better way."""
        raise NotImplementedError

    def assignment(self, x: Assign) -> Block:
        """Offer `replacement` each real expression of the value, the largest first."""
        before: list[ir.Statement] = []

        def replaced(y: Expr) -> Expr:
            if not isinstance(y, Apply):
                return y
            is_candidate = y.type == Type.REAL and is_costly(form := self.closed(y))
            if is_candidate and (new := self.replacement(form)):
                before.extend(new[0])
                return new[1]
            return replace(y, args=tuple(map(replaced, y.args)))

        value = replaced(x.value)
        return (*before, replace(x, value=value))

    def rewritten_steps(self) -> dict[str, Block]:
        steps = {}
        for name, block in self.program.steps.items():
            self.definitions = {}
            steps[name] = self._block(block)
        return steps

    # New code.

    def variable(self, name: str, kind: Type = Type.REAL) -> Var:
        return Var(name, kind, next(self.ids))

    def cache(self, name: str, *shape: Expr) -> Buffer:
        return Buffer(name, Role.CACHE, shape, next(self.ids))

    def table(self, name: str, *shape: Expr) -> Buffer:
        return Buffer(name, Role.TABLE, shape, next(self.ids))

    def local(self, name: str, *shape: Expr) -> Buffer:
        return Buffer(name, Role.LOCAL, shape, next(self.ids))

    def computed(self, target: Var | Load, form: Expr) -> Block:
        """Statements that assign a closed form, with its sums as loops again."""
        before: list[ir.Statement] = []

        def lowered(x: Expr) -> Expr:
            if not isinstance(x, Apply | Load):
                return x
            if not is_sum(x):
                return replace(x, args=tuple(map(lowered, x.args)))
            total, counter = self.variable("total"), self.variable("i", Type.INT)
            step = apply("add", total, substitute(x.args[2], {x.args[0]: counter}))
            before.append(assign(total, 0.0))
            before.append(repeat(counter, x.args[1], *self.computed(total, step)))
            return total

        value = lowered(form)
        return (*before, assign(target, value))

    # The analysis.

    @property
    def constant_loops(self) -> dict[Var, Expr]:
        """The counter and the length of each enclosing plain loop whose length is a constant."""
        return {x.counter: x.stop for x in self.path if is_plain(x) and known(x.stop)}

    def is_in_range(self, form: Expr, *rows: Expr) -> bool:
        """Whether a form can be evaluated anywhere, since none of its indices needs a check.

        `rows` are indices that are known to be those of a stimulus.
        """
        sums = {x.args[0]: x.args[1] for x in ir.nodes(form) if is_sum(x)}
        ranges = {i: (0, known(n) - 1) for i, n in (self.constant_loops | sums).items()}
        return all(
            (i in rows and n == CAPACITY["stimulus"])
            or 0 <= interval(i, ranges)[0] <= interval(i, ranges)[1] < (known(n) or 0)
            for x in ir.nodes(form)
            if isinstance(x, Load)
            for i, n in zip(x.args, x.buffer.shape, strict=True)
        )

    def closed(self, x: Expr) -> Expr:
        def expand(y: Expr) -> Expr:
            found = self.definitions.get(ir.symbol(y)) if isinstance(y, Var | Load) else None
            if found is None or any(map(is_sum, ir.nodes(*y.args))):
                return y
            pairs = list(zip(found.cell, y.args, strict=True))
            if not all(i in found.bound or i == at for i, at in pairs):
                return y
            values = {i: at for i, at in pairs if i in found.bound}
            return substitute(found.form, values) if values else found.form

        return ir.rewrite(x, expand)

    def _block(self, block: Block) -> Block:
        found: list[ir.Statement] = []
        for x in block:
            found += self._assignment(x) if isinstance(x, Assign) else self._compound(x)
        return tuple(found)

    def _assignment(self, x: Assign) -> Block:
        new, target = self.assignment(x), ir.symbol(x.target)
        form, index = self.closed(x.value), tuple(map(self.closed, x.target.args))
        match x.value:
            case Apply("add", (x.target, term), Type.REAL):
                self._terms[target] = self.closed(term)
            case _:
                self._terms.pop(target, None)
        self._forget({target})
        self._define(target, form, index)
        return new

    def _compound(self, x: ir.Statement) -> Block:
        changed = assigned(x)
        earlier = self.definitions
        self._forget(set(changed))
        entry = self.definitions

        def part(block: Block) -> Block:
            self.definitions = entry
            return self._block(block)

        self.path.append(x)
        new = ir.map_blocks(x, part)
        self.path.pop()
        final, self.definitions = self.definitions, entry
        if not isinstance(x, Loop):
            return (new,)
        if is_plain(x):
            self._summarise(x, changed, earlier, final)
        return (*self.preheaders.pop(x.counter, ()), new)

    def _summarise(
        self,
        loop: Loop,
        changed: list[ir.Symbol],
        earlier: Mapping[ir.Symbol, Definition],
        final: Mapping[ir.Symbol, Definition],
    ) -> None:
        """Define the arrays that a loop fills, and the variables to which it only adds."""
        counter, others = loop.counter, set(changed) - {loop.counter}
        for target, (form, free, index, bound) in final.items():
            if not (isinstance(target, Buffer) and counter in index and free.isdisjoint(others)):
                continue
            is_once = changed.count(target) == ir.symbols(*index).count(counter) == 1
            if is_once and covers(loop, target.shape[index.index(counter)]):
                self._define(target, form, index, bound | {counter})
        for x in loop.body if known(loop.stop) else ():
            if not isinstance(x, Assign) or not isinstance(variable := x.target, Var):
                continue
            term, first = self._terms.get(variable), earlier.get(variable)
            if not (term and first and changed.count(variable) == 1):
                continue
            if others.isdisjoint(free_symbols(term)) and first.free.isdisjoint(changed):
                total: Expr = Apply("sum", (counter, loop.stop, term), Type.REAL)
                is_zero = known(first.form) == 0
                self._define(variable, total if is_zero else apply("add", first.form, total))

    def _forget(self, changed: set[ir.Symbol]) -> None:
        self.definitions = {
            target: x
            for target, x in self.definitions.items()
            if target not in changed and x.free.isdisjoint(changed)
        }

    def _define(
        self,
        target: ir.Symbol,
        form: Expr,
        index: tuple[Expr, ...] = (),
        bound: frozenset[Expr] = frozenset(),
    ) -> None:
        """Keep a definition, unless it depends on the state and not on the stored stimuli."""
        if isinstance(target, Buffer) and target.role != Role.LOCAL:
            return
        if any(islice(ir.nodes(form), _MOST_NODES, None)):
            return
        free = free_symbols(form, *index) - bound
        counters = {x.counter for x in self.path if isinstance(x, Loop)}
        given = {*counters, self.interface.x, INPUTS["stimulus"]}
        is_useful = self.interface.stimuli in free or all(x in given or is_fixed(x) for x in free)
        if is_useful and target not in free:
            self.definitions = self.definitions | {target: Definition(form, free, index, bound)}
