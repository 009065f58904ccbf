"""Moving work out of loops: expressions of the parameters alone, and invariant branches."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from fastproto.compiler import ir
from fastproto.compiler.interface import Interface
from fastproto.compiler.ir import Block, Buffer, Expr, Load, Program, Role, Type, Var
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
