"""Computing a costly value once: for each parameter value, or for each pair of stimuli.

Both passes look at *closed forms*: a value as one expression of the parameters, the constants and
the stimuli, with local variables substituted and accumulating loops written as sums.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import count, islice
from typing import Any

import numpy as np

from fastproto.compiler import ir
from fastproto.compiler.interface import CAPACITY, INPUTS, Interface
from fastproto.compiler.ir import (
    ONE,
    ZERO,
    Apply,
    Assign,
    Block,
    Buffer,
    Expr,
    If,
    Load,
    Loop,
    Program,
    Role,
    Type,
    Var,
    const,
)
from fastproto.compiler.operations import OPERATIONS, apply, convert, evaluate, known

TABULATED = 32  # the most distinct stimuli of a series whose pairs are kept in a table
_MOST_NODES = 200  # of a closed form
_MOST_FACTORS = 4  # features, beyond which one exponential is cheaper than a product of factors
_STEEPEST = 300.0  # the largest exponent of a factor, so that the product of two stays in range
_STIMULUS, _N_STIMULI = INPUTS["stimulus"], INPUTS["n_stimuli"]
_NO_LINE = ir.Line()

type Forms = dict[Var, Expr]
# Given a closed form and the enclosing loops: statements and an expression to use in its place.
type Replacement = Callable[[Expr, tuple[Loop, ...]], tuple[Block, Expr] | None]


def _sum(counter: Var, stop: Expr, term: Expr) -> Expr:
    """A node that exists only in closed forms."""
    return Apply("sum", (counter, stop, term), Type.REAL)


def _substitute(x: Expr, forms: Any) -> Expr:
    return ir.rewrite(x, lambda y: forms.get(y, y) if isinstance(y, Var) else y)


def _free(x: Expr) -> set[ir.Symbol]:
    bound = {y.args[0] for y in ir.nodes(x) if isinstance(y, Apply) and y.op == "sum"}
    return set(ir.symbols(x)) - bound


def _is_costly(x: Expr) -> bool:
    return any(
        isinstance(y, Apply) and (y.op == "sum" or OPERATIONS[y.op].costly) for y in ir.nodes(x)
    )


def _has_role(x: ir.Symbol, *roles: Role) -> bool:
    return isinstance(x, Buffer) and x.role in roles


class _Rewriter:
    """Offers a replacement the closed form of each real expression, the largest first."""

    def __init__(self, replacement: Replacement, interface: Interface) -> None:
        self.replacement, self.x, self.stimuli = replacement, interface.x, interface.stimuli

    def closed(self, x: Expr, forms: Forms, counters: Collection[Var]) -> Expr | None:
        form = _substitute(x, forms)
        if any(islice(ir.nodes(form), _MOST_NODES, None)):
            return None
        stable = (Role.PARAMETER, Role.CONSTANT)  # a column can differ between equal stimuli
        allowed = {*counters, self.x, self.stimuli, _STIMULUS}
        return form if all(y in allowed or _has_role(y, *stable) for y in _free(form)) else None

    def block(self, block: Block, forms: Forms, loops: tuple[Loop, ...]) -> Block:
        found: list[ir.Statement] = []
        counters = [x.counter for x in loops]

        def replaced(x: Expr) -> Expr:
            if not isinstance(x, Apply):
                return x
            form = self.closed(x, forms, counters) if x.type == Type.REAL else None
            if form and _is_costly(form) and (new := self.replacement(form, loops)):
                found.extend(new[0])
                return new[1]
            return replace(x, args=tuple(map(replaced, x.args)))

        for x in block:
            learned: dict[Any, Expr | None] = {}
            if isinstance(x, Assign):
                learned[x.target] = self.closed(x.value, forms, counters)
                new = replace(x, value=replaced(x.value))
            elif isinstance(x, Loop):
                learned = self.sums(x, forms, counters)
            changed = {y.target for y in ir.assignments((x,))}
            forms = {variable: y for variable, y in forms.items() if variable not in changed}
            if not isinstance(x, Assign):
                inner = (*loops, x) if isinstance(x, Loop) else loops
                new = ir.map_blocks(x, lambda part: self.block(part, forms, inner))  # noqa: B023
            forms = forms | {y: form for y, form in learned.items() if form and isinstance(y, Var)}
            found.append(new)
        return tuple(found)

    def sums(self, loop: Loop, forms: Forms, counters: list[Var]) -> dict[Any, Expr | None]:
        """The closed forms of the variables that a loop of constant length only adds to."""
        targets = [x.target for x in loop.body if isinstance(x, Assign)]
        is_plain = (loop.start, loop.test) == (ZERO, ir.TRUE) and len(targets) == len(loop.body)
        if not is_plain or not known(loop.stop):
            return {}
        inner, found = {x: y for x, y in forms.items() if x not in targets}, dict[Any, Any]()
        for x in ir.assignments(loop.body):
            match x.value:
                case Apply("add", (x.target, term), Type.REAL) if targets.count(x.target) == 1:
                    form = self.closed(term, inner, [*counters, loop.counter])
                    if form and x.target in forms:
                        first, total = forms[x.target], _sum(loop.counter, loop.stop, form)  # type: ignore[index]
                        found[x.target] = total if known(first) == 0 else apply("add", first, total)
                case _ if isinstance(x.target, Var):
                    form = self.closed(x.value, inner, [*counters, loop.counter])
                    inner = {y: z for y, z in inner.items() if y != x.target}
                    inner |= {x.target: form} if form else {}
        return found


def hoist(program: Program, interface: Interface) -> Program:
    """Turn each costly expression of the parameters alone into one more parameter."""
    derived: dict[Expr, Buffer] = {}

    def replacement(form: Expr, _: Any) -> tuple[Block, Expr] | None:
        free = _free(form)
        if not all(_has_role(x, Role.PARAMETER, Role.CONSTANT) for x in free):
            return None
        if not any(_has_role(x, Role.PARAMETER) for x in free) or not _is_in_range(form):
            return None
        new = Buffer("hoisted", Role.PARAMETER, (), len(derived) + 1, ir.Depends.PARAMETERS)
        return (), Load(derived.setdefault(form, new))

    rewriter = _Rewriter(replacement, interface)
    program = program.map(lambda block: rewriter.block(block, {}, ()))
    return replace(program, derived={buffer: _unrolled(x) for x, buffer in derived.items()})


def _unrolled(form: Expr) -> Expr:
    def unroll(x: Expr) -> Expr:
        if not (isinstance(x, Apply) and x.op == "sum"):
            return x
        terms = [_substitute(x.args[2], {x.args[0]: const(i)}) for i in range(known(x.args[1]))]
        while len(terms) > 1:
            terms = [*terms[2:], apply("add", *terms[:2])]
        return terms[0]

    return ir.rewrite(form, unroll)


def _is_in_range(form: Expr) -> bool:
    """Whether every index is a constant within its axis, as it need not be in dead code."""
    loads = (x for x in ir.nodes(_unrolled(form)) if isinstance(x, Load))
    return all(
        known(i) in range(known(n))
        for x in loads
        for i, n in zip(x.args, x.buffer.shape, strict=True)
    )


def derive(program: Program, values: dict[Buffer, Any]) -> dict[Buffer, Any]:
    """The values of the hoisted parameters, from arrays of the declared ones."""
    with np.errstate(all="ignore"):
        return {
            x: evaluate(form, {**program.constants, **values})
            for x, form in program.derived.items()
        }


def tabulate(program: Program, interface: Interface, changing: Collection[str]) -> Program:
    """Keep each costly function of the parameters, this stimulus and an earlier one.

    `changing` names the parameters that can change within a series, which rules that out.
    """
    tabulator = _Tabulator(interface, changing)
    rewriter = _Rewriter(tabulator.replacement, interface)
    steps = dict(program.map(lambda block: rewriter.block(block, {}, ())).steps)
    # The first statement stores this trial's stimulus.
    steps["weigh"] = (*steps["weigh"][:1], *tabulator.updates, *steps["weigh"][1:])
    return replace(program, steps=steps)


class _Tabulator:
    def __init__(self, interface: Interface, changing: Collection[str]) -> None:
        self.x, self.stimuli, self.changing = interface.x, interface.stimuli, changing
        self.updates: list[ir.Statement] = []  # run once on each trial
        self.ids = count(10**6)
        self.few = apply("le", CAPACITY["stimulus"], TABULATED)

    def variable(self, name: str, kind: Type = Type.REAL) -> Var:
        return Var(name, kind, next(self.ids))

    def cache(self, name: str, *shape: Expr) -> Buffer:
        return Buffer(name, Role.CACHE, shape, next(self.ids))

    def computed(self, target: Var | Load, form: Expr) -> Block:
        """Statements that assign a closed form, with its sums as loops again."""
        before: list[ir.Statement] = []

        def lowered(x: Expr) -> Expr:
            if not (isinstance(x, Apply) and x.op == "sum"):
                return replace(x, args=tuple(map(lowered, x.args))) if isinstance(x, Apply) else x
            total, counter = self.variable("total"), self.variable("i", Type.INT)
            step = apply("add", total, _substitute(x.args[2], {x.args[0]: counter}))
            before.append(Assign(total, const(0.0), _NO_LINE))
            before.append(Loop(counter, ZERO, x.args[1], self.computed(total, step), _NO_LINE))
            return total

        value = lowered(form)
        return (*before, Assign(target, value, _NO_LINE))

    def replacement(self, form: Expr, loops: tuple[Loop, ...]) -> tuple[Block, Expr] | None:
        def of_this_trial(x: Expr) -> Expr:
            is_current = isinstance(x, Load) and x.buffer == self.stimuli and x.args[0] == _STIMULUS
            return Load(self.x, x.args[1:]) if is_current else x

        form = ir.rewrite(form, of_this_trial)
        free = _free(form)
        variables = [x for x in free if isinstance(x, Var)]
        others = [x.counter for x in loops if (x.start, x.stop) == (ZERO, _N_STIMULI)]
        parameters = {x.name for x in free if _has_role(x, Role.PARAMETER)}
        if len(variables) != 1 or (other := variables[0]) not in others:
            return None
        rows = [
            x.args[0] for x in ir.nodes(form) if isinstance(x, Load) and x.buffer == self.stimuli
        ]
        if (
            not parameters
            or parameters & {*self.changing}
            or rows != [x for x in ir.nodes(form) if x == other]
        ):
            return None

        side, row = apply("min", CAPACITY["stimulus"], TABULATED), self.variable("e", Type.INT)
        table, filled = (
            self.cache("table", side, side),
            Load(self.cache("filled", side), (_STIMULUS,)),
        )
        fill = self.computed(Load(table, (_STIMULUS, row)), _substitute(form, {other: row}))
        first = self.variable("first", Type.INT)
        update = (
            Assign(first, convert(filled, Type.INT), _NO_LINE),
            Loop(row, first, _N_STIMULI, fill, _NO_LINE),
            Assign(filled, convert(_N_STIMULI, Type.REAL), _NO_LINE),
        )
        self.updates.append(If(self.few, update, (), _NO_LINE))
        value = self.variable("tabulated")
        look_up = (Assign(value, Load(table, (_STIMULUS, other)), _NO_LINE),)
        direct = self.factorised(value, form, other) or self.computed(value, form)
        return (If(self.few, look_up, direct, _NO_LINE),), value

    def factorised(self, value: Var, form: Expr, other: Var) -> Block | None:
        """A city-block similarity without exponentials.

        exp(a·|s − x|) is exp(a·s)·exp(−a·x) if s > x, and each stimulus needs its factors once.
        """
        f, features = self.variable("f", Type.INT), self.x.shape[0]
        if not (isinstance(form, Apply) and form.op == "exp") or known(features) > _MOST_FACTORS:
            return None
        if (slope := self.slope(form.args[0], other, f)) is None:
            return None
        factors = self.cache("factors", CAPACITY["stimulus"], features, const(2))
        reach, exponent = Load(self.cache("reach")), self.variable("exponent")
        place = apply("sub", Load(self.x, (f,)), Load(self.stimuli, (ZERO, f)))
        own = (
            *self.computed(exponent, apply("mul", slope, place)),
            Assign(reach, apply("max", reach, apply("abs", exponent)), _NO_LINE),
            Assign(Load(factors, (_STIMULUS, f, ONE)), apply("exp", exponent), _NO_LINE),
            Assign(
                Load(factors, (_STIMULUS, f, ZERO)), apply("exp", apply("neg", exponent)), _NO_LINE
            ),
        )
        steep = apply("gt", reach, _STEEPEST)
        any_steep = Load(self.cache("any_steep"))
        note = Assign(any_steep, convert(apply("lanes_any", steep), Type.REAL), _NO_LINE)
        self.updates.append(
            If(self.few, (), (Loop(f, ZERO, features, own, _NO_LINE), note), _NO_LINE)
        )

        g, direct = self.variable("f", Type.INT), self.variable("direct")
        above = apply("indicator", apply("gt", Load(self.stimuli, (other, g)), Load(self.x, (g,))))
        pair = apply(
            "mul",
            Load(factors, (other, g, above)),
            Load(factors, (_STIMULUS, g, apply("sub", 1, above))),
        )
        exact = (
            *self.computed(direct, form),
            Assign(value, apply("select", steep, direct, value), _NO_LINE),
        )
        return (
            Assign(value, const(1.0), _NO_LINE),
            Loop(
                g, ZERO, features, (Assign(value, apply("mul", value, pair), _NO_LINE),), _NO_LINE
            ),
            If(apply("gt", any_steep, 0), exact, (), _NO_LINE),
        )

    def slope(self, x: Expr, other: Var, f: Var, *, is_term: bool = False) -> Expr | None:
        """a(f), if x is Σ a(f)·|stimuli[other, f] − x[f]| and no stimulus enters a."""

        def is_free(y: Expr) -> bool:
            return {self.x, self.stimuli}.isdisjoint(ir.symbols(y))

        match x:
            case Apply("sum", (counter, stop, term)) if not is_term and known(stop) == known(
                self.x.shape[0]
            ):
                return self.slope(_substitute(term, {counter: f}), other, f, is_term=True)
            case Apply("abs", (Apply("sub", pair),)) if is_term:
                return (
                    const(1.0)
                    if {*pair} == {Load(self.stimuli, (other, f)), Load(self.x, (f,))}
                    else None
                )
            case Apply("neg" | "mul" | "div" as op, (inner, *rest)):
                if op == "mul" and is_free(inner):
                    inner, rest = rest[0], [inner]
                slope = self.slope(inner, other, f, is_term=is_term)
                return apply(op, slope, *rest) if slope and all(map(is_free, rest)) else None
        return None
