"""Hoisting: computing a value once for each parameter value, each series or each loop."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from fastproto.compiler import ir
from fastproto.compiler.interface import Interface
from fastproto.compiler.ir import Apply, Assign, Block, Buffer, Expr, Load, Program, Role, Type, Var
from fastproto.compiler.operations import apply, evaluate, known
from fastproto.compiler.passes import forms
from fastproto.compiler.passes.forms import Rewriter


def hoist(program: Program, interface: Interface, changing: Collection[str]) -> Program:
    """Take each costly expression of the parameters alone out of the trial loop.

    A number becomes one more parameter. An array is computed when a series begins, unless it reads
    one of the parameters in `changing`, which can change within a series.
    """
    hoister = _Hoister(program, interface, changing)
    steps = hoister.rewritten_steps()
    steps["start"] = (*hoister.start, *steps.get("start", ()))
    derived = {buffer: _unrolled(form) for form, buffer in hoister.derived.items()}
    return replace(program, steps=steps, derived=derived)


class _Hoister(Rewriter):
    def __init__(self, program: Program, interface: Interface, changing: Collection[str]) -> None:
        super().__init__(program, interface)
        self.changing = changing
        self.derived: dict[Expr, Buffer] = {}
        self.start: list[ir.Statement] = []

    def replacement(self, form: Expr) -> tuple[Block, Expr] | None:
        free = forms.free_symbols(form)
        axes = {i: n for i, n in self.constant_loops.items() if i in free}
        parameters = {x.name for x in free if forms.has_role(x, Role.PARAMETER)}
        if not (parameters and all(map(forms.is_fixed, free - {*axes})) and self.is_in_range(form)):
            return None
        if not axes:
            number = len(self.derived) + 1
            new = Buffer("hoisted", Role.PARAMETER, (), number, ir.Depends.PARAMETERS)
            return (), Load(self.derived.setdefault(form, new))
        if not parameters.isdisjoint(self.changing):
            return None
        array = self.cache("hoisted", *axes.values())
        counters = {i: self.variable("i", Type.INT) for i in axes}
        fill = self.computed(Load(array, (*counters.values(),)), forms.substitute(form, counters))
        for i, n in reversed(axes.items()):
            fill = (forms.repeat(counters[i], n, *fill),)
        self.start += fill
        return (), Load(array, (*axes,))


def _unrolled(form: Expr) -> Expr:
    def unroll(x: Expr) -> Expr:
        if not forms.is_sum(x):
            return x
        counter, stop, term = x.args
        terms = [forms.substitute(term, {counter: ir.const(i)}) for i in range(known(stop))]
        while len(terms) > 1:
            terms = [*terms[2:], apply("add", *terms[:2])]
        return terms[0]

    return ir.rewrite(form, unroll)


def derive(program: Program, values: dict[Buffer, Any]) -> dict[Buffer, Any]:
    """The values of the hoisted parameters, from arrays of the declared ones."""
    with np.errstate(all="ignore"):
        return {
            x: evaluate(form, {**program.constants, **values})
            for x, form in program.derived.items()
        }


def move_invariants(program: Program) -> Program:
    """Loop-invariant code motion, out of the loops whose length is not a constant.

    LLVM cannot do this itself, because for all it knows any store may change any load.
    """
    ids = forms.fresh_ids(program)

    def move(loop: ir.Statement) -> Block:
        if not isinstance(loop, ir.Loop) or known(loop.stop) is not None:
            return (loop,)
        changed, moved = set(forms.assigned(loop)), dict[Expr, Var]()

        def outside(x: Expr) -> Expr:
            if not isinstance(x, Apply):
                return x
            if x.type == Type.REAL and changed.isdisjoint(ir.symbols(x)) and _needs_no_check(x):
                return moved.setdefault(x, Var("invariant", x.type, next(ids)))
            return replace(x, args=tuple(map(outside, x.args)))

        def rule(x: ir.Statement) -> Block:
            return (replace(x, value=outside(x.value)) if isinstance(x, Assign) else x,)

        new = replace(loop, body=ir.transform(loop.body, rule))
        return (*(forms.assign(variable, x) for x, variable in moved.items()), new)

    return program.map(lambda block: ir.transform(block, move))


def unswitch_loops(program: Program) -> Program:
    """Move a loop's first invariant branch out of it, if the loop's length is not a constant.

    LLVM finds SIMD loops too large to copy. The copies share variables, so this pass comes last.
    """

    def unswitch(loop: ir.Statement) -> Block:
        if not isinstance(loop, ir.Loop) or known(loop.stop) is not None:
            return (loop,)
        changed, body = set(forms.assigned(loop)), loop.body
        for i, x in enumerate(body):
            if isinstance(x, ir.If) and isinstance(x.test, Var) and x.test not in changed:
                bodies = ((*body[:i], *part, *body[i + 1 :]) for part in (x.body, x.orelse))
                return forms.when(x.test, *((replace(loop, body=y),) for y in bodies))
        return (loop,)

    return program.map(lambda block: ir.transform(block, unswitch))


def _needs_no_check(x: Expr) -> bool:
    """Whether an expression is safe even where the program would not have evaluated it."""
    loads = (y for y in ir.nodes(x) if isinstance(y, Load))
    pairs = (pair for y in loads for pair in zip(y.args, y.buffer.shape, strict=True))
    divides = any(isinstance(y, Apply) and y.op in ("floordiv", "mod") for y in ir.nodes(x))
    return not divides and all(known(i) in range(known(n) or 0) for i, n in pairs)
