"""Which values depend on which: for dead code, for SIMD, and for finding jumps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from fastproto.compiler import ir
from fastproto.compiler.ir import (
    Apply,
    Assign,
    Block,
    Buffer,
    Check,
    Depends,
    Expr,
    If,
    Load,
    Loop,
    Program,
    Role,
    Symbol,
    Type,
    Var,
)
from fastproto.compiler.operations import OPERATIONS


def _controls(path: ir.Path) -> list[Expr]:
    """The tests and bounds that decide whether a statement runs."""
    return [x for *_, statement in path for x in ir.expressions(statement)]


def _reachable(edges: Mapping[Symbol, set[Symbol]], roots: Iterable[Symbol]) -> set[Symbol]:
    found, pending = set[Symbol](), list(roots)
    while pending:
        if (x := pending.pop()) not in found:
            found.add(x)
            pending += edges.get(x, ())
    return found


def _is_private(x: Symbol) -> bool:
    return x.role == Role.LOCAL if isinstance(x, Buffer) else x.id != 0


def scope_depths(block: Block) -> Mapping[Symbol, int]:
    """As `ir.scope_depths`, and 0 for whatever outlives the step."""
    return {x: depth if _is_private(x) else 0 for x, depth in ir.scope_depths(block).items()}


def _sources(x: Expr) -> list[Symbol]:
    if isinstance(x, Apply) and x.op.startswith("lanes_"):
        return []
    own = [ir.symbol(x)] if isinstance(x, Var | Load) else []
    return own + [y for arg in x.args for y in _sources(arg)]


def annotate(program: Program) -> Program:
    """Mark each variable and buffer with whether the data and the parameters can influence it.

    A test influences what is assigned under it, unless that is used under the same test alone.
    """
    influences: dict[Symbol, set[Symbol]] = defaultdict(set)
    for block in program.steps.values():
        depths = scope_depths(block)
        for statement, path in ir.walk(block):
            if isinstance(statement, Assign):
                target = ir.symbol(statement.target)
                read = [statement.value, *statement.target.args, *_controls(path[depths[target] :])]
                for source in (y for x in read for y in _sources(x)):
                    influences[source].add(target)
    counters = {x.counter for x, _ in ir.walk(program.statements) if isinstance(x, Loop)}
    given = [x for x in program.symbols if not _is_private(x) or x in counters]
    reached = {
        flag: _reachable(influences, (x for x in given if flag in x.depends))
        for flag in (Depends.DATA, Depends.PARAMETERS)
    }
    marked = {
        x: replace(x, depends=Depends(sum(flag.value for flag in reached if x in reached[flag])))
        for x in program.symbols
    }

    def mark(x: Expr) -> Expr:
        if isinstance(x, Load):
            return Load(marked[x.buffer], x.args)  # type: ignore[arg-type]
        return marked[x] if isinstance(x, Var) else x  # type: ignore[return-value]

    return program.map(lambda block: ir.rewrite_block(block, mark))


def _live(program: Program, roots: list[Any]) -> set[Symbol]:
    """All that influences the roots or a check."""
    needs: dict[Symbol, set[Symbol]] = defaultdict(set)
    for statement, path in ir.walk(program.statements):
        read = ir.symbols(*ir.expressions(statement), *_controls(path))
        if isinstance(statement, Assign):
            needs[ir.symbol(statement.target)].update(read)
        elif isinstance(statement, Check):
            roots = roots + read
    return _reachable(needs, roots)


def remove_dead_code(program: Program, *, keep_state: bool = True) -> Program:
    live = _live(program, program.buffers(Role.OUTPUT, *([Role.STATE] if keep_state else [])))

    def prune(x: ir.Statement) -> Block:
        match x:
            case Assign(target) if ir.symbol(target) not in live:
                return ()
            case If(body=(), orelse=()) | Loop(body=()):
                return ()
        return (x,)

    return replace(
        program.map(lambda block: ir.transform(block, prune)),
        derived={x: value for x, value in program.derived.items() if x in live},
    )


def possible_jumps(program: Program) -> Iterator[ir.Line]:
    """The lines at which a comparison or a rounding of something that the parameters reach could
    make the evidence discontinuous. The program must be annotated."""
    unchecked = program.map(
        lambda b: ir.transform(b, lambda x: () if isinstance(x, Check) else (x,))
    )
    for statement, _ in ir.walk(remove_dead_code(unchecked, keep_state=False).statements):
        if any(
            isinstance(x, Apply)
            and OPERATIONS[x.op].jumps
            and ir.varies(x)
            and x.args[0].type == Type.REAL
            for x in ir.nodes(*ir.expressions(statement))
        ):
            yield statement.line
