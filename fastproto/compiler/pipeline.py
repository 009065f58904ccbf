"""The order of the passes, from a learner's source to what each back end takes."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from fastproto.compiler.composition import compose
from fastproto.compiler.frontend.names import Lookups
from fastproto.compiler.frontend.statements import lower
from fastproto.compiler.interface import Interface
from fastproto.compiler.ir import If, Line, Program
from fastproto.compiler.operations import apply
from fastproto.compiler.passes import decay, dependence, exemplars, predication, reuse, simplify
from fastproto.compiler.passes.log_terms import split_logarithms
from fastproto.compiler.verify import verify


class Options(NamedTuple):
    """What about a model, apart from its steps, decides the code.

    Attributes:
        has_options: whether the response rule has a lapse, a temperature or a bias.
        needs_logarithms: whether it has one of the last two.
        changing: the parameters that can change within a series.
    """

    has_options: bool = False
    needs_logarithms: bool = False
    changing: Collection[str] = ()


def read(learner: Any, interface: Interface, lookups: Lookups | None = None) -> Program:
    """A learner's steps as an annotated program."""
    lookups = lookups or Lookups()
    program = verify(lower(learner, interface, lookups))
    if interface.components:
        parts = [read(x.learner, x.interface, lookups) for x in interface.components]
        program = verify(compose(program, interface, parts))
    elif interface.real_rewards and "after_response" in program.steps:
        # The step is skipped where no reward was shown. A combination's own step needs none.
        is_shown = apply("not", apply("isnan", interface.inputs["reward"]))
        step = (If(is_shown, program.steps["after_response"], (), Line()),)
        program = replace(program, steps={**program.steps, "after_response": step})
    return dependence.annotate(dependence.remove_dead_code(program))


def for_numba(program: Program, interface: Interface, options: Options, *, simd: bool) -> Program:
    program = simplify.specialise(program)
    if not options.needs_logarithms:
        program = simplify.cancel_logarithms(program)
    program = exemplars.reuse_similarities(decay.scale_lazily(program), interface, options.changing)
    program = reuse.hoist(program, interface, options.changing)
    program = dependence.remove_dead_code(program)
    program = dependence.annotate(simplify.widen_integers(program, 64))
    if not options.needs_logarithms:
        program = split_logarithms(program)
    return verify(reuse.unswitch_loops(predication.predicate(program)) if simd else program)


def for_stan(program: Program) -> Program:
    """Stan checks its own indices, and a program is written only for code that runs in Python."""
    program = simplify.remove_implicit_checks(program)
    return verify(
        simplify.widen_integers(dependence.remove_dead_code(program, keep_state=False), 32)
    )
