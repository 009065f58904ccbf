"""Control flow for SIMD: where lanes would take different paths, all take every path under a mask.

A branch on the parameters becomes a select in each assignment under it, and a loop runs for as
long as any lane needs it. No lane's result depends on the other lanes.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from fastproto.compiler import ir
from fastproto.compiler.ir import (
    TRUE,
    Assign,
    Block,
    Check,
    Depends,
    Expr,
    If,
    Load,
    Loop,
    Program,
    Type,
    Var,
    varies,
)
from fastproto.compiler.operations import apply, convert, is_costly
from fastproto.compiler.passes.dependence import scope_depths


def predicate(program: Program) -> Program:
    """Afterwards no test or bound depends on the parameters. The program must be annotated."""
    ids = count(-1, -1)
    return program.map(lambda block: _Predicator(block, ids).run())


class _Predicator:
    def __init__(self, block: Block, ids: Iterator[int]) -> None:
        self.source, self.ids, self.depths = block, ids, scope_depths(block)
        self.blended: dict[Var, None] = {}

    def run(self) -> Block:
        body = self.block(self.source, TRUE, 0, 0)
        return (*(Assign(x, convert(ir.FALSE, x.type), ir.Line()) for x in self.blended), *body)

    def block(self, block: Block, mask: Expr, depth: int, masked_at: int) -> Block:
        """`mask` has the active lanes, and last changed on entering the block at `masked_at`."""

        def in_range(x: Expr) -> Expr:  # an inactive lane may hold any index
            if isinstance(x, Load) and mask != TRUE:
                return Load(
                    x.buffer, tuple(apply("select", mask, i, 0) if varies(i) else i for i in x.args)
                )
            return x

        safe = (ir.map_expressions(x, lambda y: ir.rewrite(y, in_range)) for x in block)
        return tuple(y for x in safe for y in self.statement(x, mask, depth, masked_at))

    def statement(self, x: ir.Statement, mask: Expr, depth: int, masked_at: int) -> Block:
        match x:
            case Assign(target, value) if self.depths[ir.symbol(target)] < masked_at:
                if isinstance(target, Var):
                    self.blended[target] = None
                return (replace(x, value=apply("select", mask, value, target)),)
            case Check(test) if varies(test):
                fails = apply("lanes_any", apply("and", mask, apply("not", test)))
                return (replace(x, test=apply("not", fails)),)
            case If(test, body, orelse) if varies(test):
                yes = self.mask(apply("and", mask, test), x)
                no = self.mask(apply("and", mask, apply("not", yes.target)), x)
                paths = [(yes, body), *([(no, orelse)] if orelse else [])]
                guarded = (y for lanes, part in paths for y in self.masked(lanes, part, depth))
                return (*(lanes for lanes, _ in paths), *guarded)
            case Loop(counter, start, stop, body, _, test) if any(map(varies, (start, stop, test))):
                running = inside = apply("and", mask, test)
                if varies(start):
                    inside = apply("and", inside, apply("ge", counter, start))
                    start = apply("neg", self.largest(apply("neg", start), mask))
                if varies(stop):
                    inside = apply("and", inside, apply("lt", counter, stop))
                    stop = self.largest(stop, mask)
                lanes = self.mask(inside, x)
                is_dense = sum(map(varies, (x.start, x.stop, test))) == 1
                body = self.masked(lanes, body, depth, is_active=is_dense)
                test = apply("lanes_any", running) if varies(test) else test
                return (Loop(counter, start, stop, (lanes, *body), x.line, test),)
        return (ir.map_blocks(x, lambda part: self.block(part, mask, depth + 1, masked_at)),)

    def mask(self, value: Expr, origin: ir.Statement) -> Assign:
        return Assign(
            Var("active", Type.BOOL, next(self.ids), Depends.PARAMETERS), value, origin.line
        )

    def largest(self, x: Expr, mask: Expr) -> Expr:
        return apply("lanes_max", apply("select", mask, x, -ir.FOREVER.value))

    def masked(self, lanes: Assign, block: Block, depth: int, *, is_active: bool = False) -> Block:
        """A block under a new mask. If it could fail or take long, it needs an active lane."""
        body = self.block(block, lanes.target, depth + 1, depth + 1)
        is_cheap = all(isinstance(x, Assign) and not is_costly(x.value) for x in body)
        if is_active or is_cheap:
            return body
        return (If(apply("lanes_any", lanes.target), body, (), lanes.line),)
