"""The intermediate representation (IR): structured loops over scalars, typed and immutable.

Expressions have no side effects and cannot fail. There are no arrays as values, no calls and no
jumps: the front end lowers those to loops over buffers, to inlined code and to flags.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, Flag, IntEnum, auto
from functools import cached_property, reduce
from operator import or_
from typing import Any, ClassVar, NamedTuple

import numpy as np


class Type(IntEnum):
    """Scalar types, in the order of promotion."""

    BOOL = 0
    INT = 1
    REAL = 2


class Depends(Flag):
    """What can influence a value. See `passes.dependence`."""

    NOTHING = 0
    DATA = auto()
    PARAMETERS = auto()


class Role(Enum):
    """Who writes a buffer, and how long its contents last."""

    INPUT = auto()  # the trial loop writes it before each trial
    PARAMETER = auto()
    CONSTANT = auto()
    OUTPUT = auto()  # zero before each trial
    STATE = auto()  # zero before each series, and visible to the user
    CACHE = auto()  # zero before each series, and private to the compiler
    TABLE = auto()  # a cache whose cells are written before they are read, so it is never zeroed
    LOCAL = auto()  # lasts for one step


class Line(NamedTuple):
    """A line of source, with the comments above it and the remark at its end."""

    file: str = ""
    number: int = 0
    text: str = ""
    comments: tuple[str, ...] = ()
    remark: str = ""

    def __str__(self) -> str:
        return f"  {self.file}, line {self.number}:\n    {self.text.strip()}".rstrip()


@dataclass(frozen=True)
class Const:
    """A number. One with a name stays symbolic in Stan, so one program serves many sizes."""

    value: Any
    type: Type
    name: str = ""
    args: ClassVar[tuple[()]] = ()
    depends: ClassVar[Depends] = Depends.NOTHING


@dataclass(frozen=True)
class Var:
    """A scalar variable of one step. Those with the id 0 are set by the trial loop."""

    name: str
    type: Type
    id: int = 0
    depends: Depends = field(default=Depends.DATA, compare=False)
    args: ClassVar[tuple[()]] = ()


@dataclass(frozen=True)
class Buffer:
    """Memory for real numbers. Its shape is its capacity, which is constant within a series."""

    name: str
    role: Role
    shape: tuple["Expr", ...] = field(default=(), compare=False)
    id: int = 0
    depends: Depends = field(default=Depends.DATA, compare=False)


@dataclass(frozen=True)
class Load:
    """One cell of a buffer. `args` are its indices, which count from 0 and are in range."""

    buffer: Buffer
    args: tuple["Expr", ...] = ()
    type: ClassVar[Type] = Type.REAL

    @cached_property
    def depends(self) -> Depends:
        return reduce(or_, (x.depends for x in self.args), self.buffer.depends)


@dataclass(frozen=True)
class Apply:
    """An entry of `operations.OPERATIONS`, applied to operands of the types that it requires."""

    op: str
    args: tuple["Expr", ...]
    type: Type

    @cached_property
    def depends(self) -> Depends:
        if self.op.startswith("lanes_"):  # a reduction over the SIMD lanes is the same in each
            return Depends.DATA
        return reduce(or_, (x.depends for x in self.args))


type Expr = Const | Var | Load | Apply
type Symbol = Var | Buffer
SCALARS = (Const, Var, Load, Apply)


def const(value: Any, name: str = "") -> Const:
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    return Const(value, {bool: Type.BOOL, int: Type.INT, float: Type.REAL}[type(value)], name)


TRUE: Expr = const(True)
FALSE: Expr = const(False)
ZERO: Expr = const(0)
ONE: Expr = const(1)
FOREVER = const(2**31 - 1)  # the stop of a loop that only its condition ends


@dataclass(frozen=True)
class Assign:
    target: Var | Load
    value: Expr
    line: Line


@dataclass(frozen=True)
class Check:
    """Stop with the message unless the test holds. The user wrote those that are `explicit`."""

    test: Expr
    message: str
    line: Line
    explicit: bool = False


@dataclass(frozen=True)
class If:
    test: Expr
    body: "Block"
    orelse: "Block"
    line: Line


@dataclass(frozen=True)
class Loop:
    """Count from `start` up to but excluding `stop`, for as long as `test` holds.

    The body changes neither the counter nor the bounds, and a test that has failed stays false.
    """

    counter: Var
    start: Expr
    stop: Expr
    body: "Block"
    line: Line
    test: Expr = TRUE


type Statement = Assign | Check | If | Loop
type Block = tuple[Statement, ...]
type Path = tuple[tuple[int, str, Statement], ...]  # each enclosing statement's position and part

_EXPRESSIONS = {
    Assign: ("target", "value"),
    Check: ("test",),
    If: ("test",),
    Loop: ("counter", "start", "stop", "test"),
}
_BLOCKS = {Assign: (), Check: (), If: ("body", "orelse"), Loop: ("body",)}


@dataclass(frozen=True)
class Program:
    """A learner's steps, for trials of one layout.

    Attributes:
        constants: the contents of the constant buffers.
        derived: further parameters, as expressions of the declared ones.
        gives_odds: whether the output holds odds rather than their logarithms.
        log_weight: if not 0, the evidence is the first output plus this multiple of the
            logarithm of a second one.
    """

    steps: Mapping[str, Block]
    constants: Mapping[Buffer, np.ndarray] = field(default_factory=dict)
    derived: Mapping[Buffer, Expr] = field(default_factory=dict)
    docstrings: Mapping[str, str] = field(default_factory=dict)
    gives_odds: bool = False
    log_weight: float = 0.0

    def map(self, transform: Callable[[Block], Block]) -> "Program":
        return replace(self, steps={name: transform(x) for name, x in self.steps.items()})

    @property
    def statements(self) -> Block:
        return tuple(x for block in self.steps.values() for x in block)

    @cached_property
    def symbols(self) -> list[Symbol]:
        """Every variable and buffer, in order of first appearance."""
        return list(scope_depths(self.statements))

    def buffers(self, *roles: Role) -> list[Buffer]:
        return [x for x in self.symbols if isinstance(x, Buffer) and x.role in roles]


def varies(x: Expr | Buffer) -> bool:
    """Whether a value can differ between parameter values, and so between SIMD lanes."""
    return Depends.PARAMETERS in x.depends


def nodes(*roots: Expr) -> Iterator[Expr]:
    for x in roots:
        yield x
        yield from nodes(*x.args)


def symbol(x: Var | Load) -> Symbol:
    return x.buffer if isinstance(x, Load) else x


def symbols(*roots: Expr) -> list[Symbol]:
    return [symbol(x) for x in nodes(*roots) if isinstance(x, Var | Load)]


def expressions(statement: Statement) -> list[Expr]:
    """A statement's own expressions, without those of the blocks inside it."""
    return [getattr(statement, name) for name in _EXPRESSIONS[type(statement)]]


def walk(block: Block, path: Path = ()) -> Iterator[tuple[Statement, Path]]:
    """Every statement in order, with those that enclose it."""
    for position, statement in enumerate(block):
        yield statement, path
        for part in _BLOCKS[type(statement)]:
            yield from walk(getattr(statement, part), (*path, (position, part, statement)))


def assignments(block: Block) -> list[Assign]:
    return [x for x, _ in walk(block) if isinstance(x, Assign)]


def scope_depths(block: Block) -> dict[Symbol, int]:
    """For each symbol, the depth of the innermost block that holds all of its uses."""
    scopes: dict[Symbol, list[tuple[int, str]]] = {}
    for statement, path in walk(block):
        here = [step[:2] for step in path]
        for x in symbols(*expressions(statement)):
            scope = scopes.setdefault(x, list(here))
            while scope != here[: len(scope)]:
                scope.pop()
    return {x: len(scope) for x, scope in scopes.items()}


def rewrite(x: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply a rule to every node, from the leaves up."""
    if isinstance(x, Load | Apply) and x.args:
        x = replace(x, args=tuple(rewrite(arg, rule) for arg in x.args))
    return rule(x)


def map_expressions(statement: Statement, rule: Callable[[Expr], Expr]) -> Any:
    names = _EXPRESSIONS[type(statement)]
    changes: dict[str, Any] = {name: rule(getattr(statement, name)) for name in names}
    return replace(statement, **changes)


def map_blocks(statement: Statement, rule: Callable[[Block], Block]) -> Any:
    changes: dict[str, Any] = {x: rule(getattr(statement, x)) for x in _BLOCKS[type(statement)]}
    return replace(statement, **changes) if changes else statement


def transform(block: Block, rule: Callable[[Any], Block]) -> Block:
    """Replace each statement by any number of others, from the innermost out."""
    inner = (map_blocks(x, lambda part: transform(part, rule)) for x in block)
    return tuple(new for x in inner for new in rule(x))


def rewrite_block(block: Block, rule: Callable[[Expr], Expr]) -> Block:
    """`rewrite` every expression of a block."""
    return transform(block, lambda s: (map_expressions(s, lambda x: rewrite(x, rule)),))
