"""A program as a Numba module, on SIMD lanes or on one parameter value at a time.

In SIMD code, what depends on the parameters has one lane for each parameter value, and all else is
an ordinary number. The code never names the type or the number of the lanes: it takes both from
the memory ``own``. The trial loops and that memory are described in `kernels.learners.loops`.
"""

import math
import re
from collections import Counter
from functools import partial, reduce

from fastproto.compiler import ir
from fastproto.compiler.frontend.arrays import flat_index, size
from fastproto.compiler.interface import STEPS, Interface
from fastproto.compiler.ir import (
    Apply,
    Assign,
    Buffer,
    Check,
    Const,
    Expr,
    If,
    Load,
    Loop,
    Program,
    Role,
    Type,
    Var,
)
from fastproto.compiler.operations import EACH_LANE, OPERATIONS, apply, form_for, known
from fastproto.kernels.learners.choice import BIAS
from fastproto.kernels.learners.loops import STIMULUS

_MOST_ON_STACK = 64  # numbers of a local array
_TAKE_NUMBERS = {"add", "sub", "mul", "div", "lt", "le", "gt", "ge", "eq", "min", "max", "powi"}
_ARGUMENTS = {name for roles in STEPS.values() for name in roles}
_HEAD = """\
import math

import numpy as np

from fastproto.kernels import lanes
from fastproto.kernels.jit import inlined, kernel
from fastproto.kernels.lanes import after, divergent
from fastproto.kernels.lanes.divergent import stack
from fastproto.kernels.learners import functions, loops
from fastproto.kernels.learners.evidence import Sizes
"""
_EACH_LANE = """
@inlined
def {op}_each_lane(own, {arguments}):
    rows = stack(own, 2)
    {stores}
    for k in range(lanes.lane_count(own)):
        rows[0, k] = {form}
    return rows[0]
"""
_TAIL = """
@kernel
def score(seen, batch, out):
    loops.score_loop({steps}, Sizes{sizes}, seen, batch, out)

@kernel
def simulate(seen, batch, plan, out):
    loops.simulate_loop({steps}, Sizes{sizes}, seen, batch, plan, out)
"""


def _total(buffers: list[Buffer]) -> Expr:
    """The sum of the sizes. Like terms are collected, which shortens the code to compile."""
    multiples: Counter[Expr] = Counter()
    for x in buffers:
        growing = tuple(n for n in x.shape if known(n) is None)
        multiples[size(growing)] += math.prod(known(n) for n in x.shape if n not in growing)
    terms = (apply("mul", length, count) for length, count in multiples.items())
    return reduce(partial(apply, "add"), terms, ir.ZERO)


class Memory:
    """Where each buffer lies in ``own`` (under the key True) or in ``shared``.

    Attributes:
        offsets: of each buffer that is not on the stack.
        cleared: the rows from which and up to which each memory is zeroed for a series.
        traced: the rows of each memory up to the end of the state that does not grow.
        rows: all the rows of each memory.
    """

    def __init__(self, program: Program, interface: Interface, has_options: bool) -> None:
        categories = interface.categories
        options = Buffer("options", Role.INPUT, (ir.const((BIAS + categories) * has_options),))
        site = Buffer("site", Role.INPUT, (ir.const(STIMULUS),))
        inputs = [interface.x, *interface.column_buffers]
        placed = {True: [options], False: [site, *inputs]}

        def place(buffers: list[Buffer]) -> dict[bool, Expr]:
            for x in buffers:
                placed[ir.varies(x)].append(x)
            return {varies: _total(x) for varies, x in placed.items()}

        state = program.buffers(Role.STATE)
        fixed = [x for x in state if not ir.symbols(*x.shape)]
        begins = place(program.buffers(Role.PARAMETER, Role.CONSTANT))
        self.traced: dict[bool, int] = {varies: known(n) for varies, n in place(fixed).items()}
        others = [x for x in state if x not in fixed] + program.buffers(Role.CACHE)
        ends = place(sorted(others, key=lambda x: len([*ir.nodes(*x.shape)])))  # simplest first
        self.cleared = {varies: (begins[varies], ends[varies]) for varies in placed}
        place(program.buffers(Role.TABLE))
        local = program.buffers(Role.LOCAL)
        self.rows = place(
            [x for x in local if known(size(x.shape)) not in range(_MOST_ON_STACK + 1)]
        )
        self.offsets = {x: _total(own[:i]) for own in placed.values() for i, x in enumerate(own)}


class Module:
    """The text of a module with the kernels ``score`` and ``simulate``.

    Attributes:
        checks: in the order of the site numbers that a failed one leaves.
        counts: whether the kernels read `Observed.counters`.
    """

    def __init__(
        self, program: Program, interface: Interface, has_options: bool, *, simd: bool
    ) -> None:
        self.simd, self.memory = simd, Memory(program, interface, has_options)
        self.checks: list[Check] = []
        self.names: dict[ir.Symbol, str] = {}
        self.helpers: dict[str, str] = {}
        used = {
            x.name for x in (*program.symbols, *ir.symbols(*self.memory.rows.values())) if not x.id
        }
        self.counts = not used.isdisjoint(
            ("stimulus", "n_stimuli", "series_stimuli", "series_trials", "categories_taught")
        )
        categories = interface.categories
        before = {
            "start": [
                f"functions.clear({_memory(varies)}, {self.code(first)}, {self.code(end)})"
                for varies, (first, end) in self.memory.cleared.items()
            ],
            "weigh": [],
        }
        after: dict[str, list[str]] = {"weigh": []}
        # The outputs are on the stack, and so usually in registers, until the step ends.
        each_category = f"for c in range({categories})"
        for i, x in enumerate(dict.fromkeys([interface.evidence, *program.buffers(Role.OUTPUT)])):
            output, neutral = self.name(x), float(program.gives_odds or i > 0)
            before["weigh"] += [f"{output} = stack(own, {categories})"]
            before["weigh"] += _suite(each_category, [f"{output}[c] = {neutral}"])
            after["weigh"] += _suite(
                each_category, [f"evidence[{i * categories} + c] = {output}[c]"]
            )
        steps = []
        for name, roles in STEPS.items():
            block = program.steps.get(name, ())
            body = ["own, shared = self.own, self.shared", *self.pointers(block)]
            body += [*before.get(name, []), *self.block(block), *after.get(name, [])]
            steps += [
                "",
                "@functions.step",
                *_suite(f"def {name}({', '.join(['self', *roles])})", body),
            ]
        inputs = known(_total([interface.x, *interface.column_buffers]))
        sizes = (
            categories,
            inputs,
            has_options,
            self.counts,
            program.gives_odds,
            program.log_weight,
        )
        tail = _TAIL.format(steps=", ".join(STEPS), sizes=sizes)
        self.text = "\n".join([_HEAD, *self.helpers.values(), *steps, tail])

    def name(self, x: ir.Symbol) -> str:
        if isinstance(x, Var) and not x.id:
            return x.name if x.name in _ARGUMENTS else f"self.{x.name}"
        return self.names.setdefault(x, f"{re.sub('[^a-zA-Z_]', '', x.name)}_{len(self.names)}")

    def pointers(self, block: ir.Block) -> list[str]:
        lines = []
        for x in (x for x in ir.scope_depths(block) if isinstance(x, Buffer)):
            if x.role == Role.OUTPUT:  # which `weigh` declares whether it uses it or not
                continue
            if (offset := self.memory.offsets.get(x)) is None:
                pointer = f"stack({_memory(ir.varies(x))}, {max(known(size(x.shape)), 1)})"
            else:
                pointer = f"after({_memory(ir.varies(x))}, {self.code(offset)})"
            lines.append(f"{self.name(x)} = {pointer}")
        return lines

    def varies(self, x: Expr | Buffer) -> bool:
        return self.simd and ir.varies(x)

    def block(self, block: ir.Block) -> list[str]:
        return [line for x in block for line in self.statement(x)]

    def statement(self, x: ir.Statement) -> list[str]:
        match x:
            case Assign(target, value):
                code = self.broadcast(value) if self.varies(target) else self.code(value)
                if isinstance(target, Load) and any(map(self.varies, target.args)):
                    return [f"divergent.scatter({self.cell(target)}, {code})"]
                return [f"{self.code(target)} = {code}"]
            case Check(test):
                self.checks.append(x)
                return [f"functions.require({self.code(test)}, shared, {len(self.checks) - 1})"]
            case If(test, body, orelse):
                otherwise = _suite("else", self.block(orelse)) if orelse else []
                return _suite(f"if {self.code(test)}", self.block(body)) + otherwise
            case Loop(counter, start, stop, body, _, test):
                head = f"for {self.name(counter)} in range({self.code(start)}, {self.code(stop)})"
                leave = [] if test == ir.TRUE else _suite(f"if not {self.code(test)}", ["break"])
                return _suite(head, leave + self.block(body))

    def broadcast(self, x: Expr) -> str:
        """The code for a value in every lane."""
        if self.varies(x):
            return self.code(x)
        if x.type == Type.BOOL:
            return f"(lanes.splat(own, np.int64({self.code(x)})) > 0.0)"
        return f"lanes.splat(own, {self.code(x)})"

    def cell(self, x: Load) -> str:
        return f"{self.name(x.buffer)}, {self.code(flat_index(x.args, x.buffer.shape))}"

    def code(self, x: Expr) -> str:
        match x:
            case Const(value):
                code = re.sub("inf|nan", r"math.\g<0>", repr(value))
                return f"({code})" if code.startswith("-") else code
            case Var():
                return self.name(x)
            case Load(buffer, index) if any(map(self.varies, index)):
                return f"divergent.gather({self.cell(x)})"
            case Load(buffer, index):
                lane = "" if self.varies(buffer) else ", 0"
                return f"{self.name(buffer)}[{self.code(flat_index(index, buffer.shape))}{lane}]"
            case Apply():
                return f"({self.application(x)})"

    def application(self, x: Apply) -> str:
        op = OPERATIONS[x.op]
        if not any(map(self.varies, x.args)):
            return form_for(op.scalar, x.type).format(*map(self.code, x.args))
        if x.op == "select" and not self.varies(x.args[0]):
            return form_for(op.scalar, x.type).format(
                self.code(x.args[0]), *map(self.broadcast, x.args[1:])
            )
        args = [self.code(y) if x.op in _TAKE_NUMBERS else self.broadcast(y) for y in x.args]
        if op.simd != EACH_LANE:
            return op.simd.format(*args)
        places = range(len(args))
        self.helpers[x.op] = _EACH_LANE.format(
            op=x.op,
            arguments=", ".join(f"x{i}" for i in places),
            stores="; ".join(f"rows[{i}] = x{i}" for i in places),
            form=form_for(op.scalar, Type.REAL).format(*(f"rows[{i}, k]" for i in places)),
        )
        return f"{x.op}_each_lane(own, {', '.join(args)})"


def _memory(varies: bool) -> str:
    return "own" if varies else "shared"


def _suite(head: str, body: list[str]) -> list[str]:
    return [f"{head}:", *(f"    {line}" for line in body or ["pass"])]
