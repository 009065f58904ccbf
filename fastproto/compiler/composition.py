"""Composing the programs of several learners with that of the learner which combines them.

In each step the components run first, each on its own parameters and state. After its `weigh`, a
component's response rule writes its probabilities into one row of the state `PROBABILITIES`, which
the combining steps read. The result is an ordinary program, so every pass and back end applies.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from typing import Any

import numpy as np

from fastproto.compiler import ir
from fastproto.compiler.frontend import arrays
from fastproto.compiler.frontend.names import Lookups
from fastproto.compiler.frontend.statements import Statements
from fastproto.compiler.interface import PROBABILITIES, STEPS, Component, Interface
from fastproto.compiler.ir import Buffer, Expr, Load, Program, Role, Var, const
from fastproto.compiler.passes.simplify import cancel_logarithms
from fastproto.kernels.lanes import at_least, at_most
from fastproto.kernels.learners import choice


def compose(own: Program, interface: Interface, programs: Sequence[Program]) -> Program:
    """One program, from the combining steps and those of each of ``interface.components``."""
    lowering = Statements(None, interface, Lookups())
    lowering.ids = count(max(x.id for x in (*own.symbols, *own.constants)) + 1)
    steps: dict[str, ir.Block] = dict.fromkeys(STEPS, ())
    constants = dict(own.constants)
    store_stimulus: ir.Block = ()
    for row, (component, program) in enumerate(zip(interface.components, programs, strict=True)):
        if not component.options.keys() - {"lapse"}:
            program = cancel_logarithms(program)
        evidence = lowering.buffer(f"{component.label}_evidence", interface.evidence.shape)
        program = _renamed(program, component, evidence, lowering.ids)
        weigh = program.steps["weigh"]
        if interface.stimuli in program.symbols:  # the components share one list of the stimuli
            store_stimulus, weigh = weigh[:1], weigh[1:]
        with lowering.capture() as block:
            view = arrays.view(evidence, evidence.shape)
            arrays.store(lowering, view, const(float(program.gives_odds)))
            block += weigh
            _lower_response(lowering, component, view, row, gives_odds=program.gives_odds)
        for name, part in {**program.steps, "weigh": tuple(block)}.items():
            steps[name] += part
        constants |= program.constants
    steps["weigh"] = store_stimulus + steps["weigh"]
    steps = {name: block + own.steps.get(name, ()) for name, block in steps.items()}
    steps = {name: block for name, block in steps.items() if block}
    return Program(steps, constants, docstrings=dict.fromkeys(steps, "") | dict(own.docstrings))


def _renamed(
    program: Program, component: Component, evidence: Buffer, ids: Iterator[int]
) -> Program:
    """A component's program, in symbols that no other component uses."""
    interface, raw = component.interface, component.raw_features

    @cache
    def rename(x: Any) -> Any:
        if x.id:
            return replace(x, id=next(ids))
        if isinstance(x, Var):
            return x
        if x == interface.evidence:
            return evidence
        if x == interface.x:
            return replace(x, name=raw) if raw else x
        if x == interface.stimuli:
            return replace(x, id=next(ids)) if raw else x
        return replace(x, name=component.names[x.name])

    def rule(x: Expr) -> Any:
        if isinstance(x, Load):
            return Load(rename(x.buffer), x.args)
        return rename(x) if isinstance(x, Var) else x

    renamed = program.map(lambda block: ir.rewrite_block(block, rule))
    return replace(renamed, constants={rename(x): y for x, y in program.constants.items()})


def _lower_response(
    lowering: Statements, component: Component, evidence: Any, row: int, *, gives_odds: bool
) -> None:
    interface = lowering.interface

    def option(name: str) -> Any:
        if (parameter := component.options.get(name)) is None:
            return const(0.0)
        buffer = interface.buffer(parameter, Role.PARAMETER, interface.parameters[parameter])
        return arrays.unwrap(arrays.view(buffer, buffer.shape))

    options = map(option, ("lapse", "log_temperature", "bias"))
    flags = const(bool(component.options)), const(gives_odds)
    lowering.call(_respond, evidence, interface.length("category"), *options, *flags)
    table = interface.buffer(PROBABILITIES, Role.STATE, interface.state[PROBABILITIES])
    arrays.store(lowering, arrays.row(arrays.view(table, table.shape), const(row)), evidence)


def _respond(
    p: Any,
    categories: int,
    lapse: float,
    log_temperature: float,
    bias: Any,
    has_options: bool,
    gives_odds: bool,
) -> None:
    """Replace a component's evidence by its probabilities. This is compiled, and never called."""
    options = np.zeros(choice.BIAS + categories)
    options[choice.LAPSE] = lapse
    options[choice.SHARPNESS] = math.exp(-min(max(log_temperature, -100.0), 100.0))
    options[choice.BIAS :] = bias
    if gives_odds:
        for c in range(categories):
            p[c] = np.where(p[c] < 0.0, math.nan, at_most(at_least(p[c], 1e-305), 1e290))
        scale = 1.0 / np.sum(p)
    else:
        scale = 1.0 / choice.exponentiate(p, categories, options, has_options)
    for c in range(categories):
        p[c] = choice.probability(p[c] * scale, categories, options, has_options)
