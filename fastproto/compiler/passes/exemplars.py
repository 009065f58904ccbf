"""The pass for loops over the stored stimuli: their similarities, and sums that these weight.

In Σ similarity(x, stimuli[e])·weight[e], a trial often changes one weight alone. With few distinct
stimuli, each stimulus's sum is then kept and updated. With many, the sum visits only the weights
that have been set, each of which is multiplied into its stimulus's factors beforehand.
"""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial, reduce

from fastproto.compiler import ir
from fastproto.compiler.interface import CAPACITY, Interface
from fastproto.compiler.ir import (
    Apply,
    Assign,
    Block,
    Buffer,
    Expr,
    Load,
    Loop,
    Program,
    Role,
    Type,
    Var,
)
from fastproto.compiler.operations import apply, known
from fastproto.compiler.passes import decay, forms
from fastproto.compiler.passes.forms import Rewriter, assign, repeat, substitute, when
from fastproto.compiler.passes.similarity import (
    FEW,
    N_STIMULI,
    OTHER,
    STIMULUS,
    Similarity,
    Stimuli,
    integer,
    is_set,
)


def reuse_similarities(
    program: Program, interface: Interface, changing: Collection[str]
) -> Program:
    """The program must be annotated. `changing` has the parameters that can change in a series."""
    if interface.stimuli not in program.symbols:
        return program
    increments = _Increments(program, interface, changing)
    increments.rewritten_steps()
    rewriter = _Exemplars(program, interface, changing, increments.updatable())
    steps = rewriter.rewritten_steps()
    for sums in rewriter.sums.values():
        steps = {name: ir.transform(block, sums.maintained) for name, block in steps.items()}
    store_stimulus, *weigh = steps["weigh"]
    steps["weigh"] = (store_stimulus, *rewriter.stimuli.updates(), *weigh)
    steps["start"] = (*rewriter.stimuli.start, *steps.get("start", ()))
    return replace(program, steps=steps)


class _Increments(Rewriter):
    """Finds the arrays whose sums can be updated without loss of precision.

    Apart from lazy scaling, such an array has one assignment. That adds a fixed amount to one cell,
    so no term of a sum cancels an earlier one. Which cell, and when, depends on the data alone.
    """

    def __init__(self, program: Program, interface: Interface, changing: Collection[str]) -> None:
        super().__init__(program, interface)
        self.changing = changing
        self.writes: dict[ir.Symbol, list[bool]] = {}

    def assignment(self, x: Assign) -> Block:
        if forms.has_role(array := ir.symbol(x.target), Role.STATE) and not decay.is_rescaling(x):
            self.writes.setdefault(array, []).append(self.is_increment(x))
        return (x,)

    def is_increment(self, x: Assign) -> bool:
        controls = [y for outer in self.path for y in ir.expressions(outer)]
        if not (term := decay.increment(x)) or any(map(ir.varies, (*controls, *x.target.args))):
            return False
        return not any(isinstance(outer, Loop) for outer in self.path) and all(
            decay.is_scale(y) or (forms.is_fixed(y) and y.name not in self.changing)
            for y in forms.free_symbols(self.closed(term))
        )

    def updatable(self) -> list[Buffer]:
        return [
            x
            for x in self.program.buffers(Role.STATE)
            if self.writes.get(x) == [True]
            and x.shape[:1] == (CAPACITY["stimulus"],)
            and not ir.symbols(*x.shape[1:])
        ]


class _Exemplars(Rewriter):
    def __init__(
        self,
        program: Program,
        interface: Interface,
        changing: Collection[str],
        updatable: list[Buffer],
    ) -> None:
        super().__init__(program, interface)
        self.stimuli, self.updatable = Stimuli(self, changing), updatable
        self.similarities: dict[Expr, Similarity] = {}
        self.sums: dict[tuple[Expr, Buffer], _Sums] = {}

    @property
    def loop(self) -> Loop | None:
        """The innermost enclosing loop over the stored stimuli."""
        loops = (x for x in self.path[::-1] if isinstance(x, Loop))
        return next((x for x in loops if (x.start, x.stop) == (ir.ZERO, N_STIMULI)), None)

    def of_pair(self, form: Expr, loop: Loop) -> Expr | None:
        """The form in terms of x and `OTHER`, if it reads the loop's counter only as a stimulus."""
        x, stored = self.interface.x, self.interface.stimuli

        def shown(y: Expr) -> Expr:
            is_shown = isinstance(y, Load) and y.buffer == stored and y.args[0] == STIMULUS
            return Load(x, y.args[1:]) if is_shown else y

        form = ir.rewrite(substitute(form, {loop.counter: OTHER}), shown)
        rows = [y.args[0] for y in ir.nodes(form) if isinstance(y, Load) and y.buffer == stored]
        is_pair = rows and rows == [y for y in ir.nodes(form) if y == OTHER]
        return form if is_pair and self.is_in_range(form, OTHER) else None

    def is_constant(self, pair: Expr) -> bool:
        """Whether a function of two stimuli reads parameters, and nothing that a trial changes."""
        others = forms.free_symbols(pair) - {self.interface.x, self.interface.stimuli, OTHER}
        has_parameter = any(forms.has_role(x, Role.PARAMETER) for x in others)
        return has_parameter and all(map(forms.is_fixed, others))

    def similarity(self, pair: Expr) -> Similarity:
        if pair not in self.similarities:
            self.similarities[pair] = Similarity(pair, self.stimuli)
        return self.similarities[pair]

    def replacement(self, form: Expr) -> tuple[Block, Expr] | None:
        if not (loop := self.loop) or not (pair := self.of_pair(form, loop)):
            return None
        if self.is_constant(pair):
            return self.similarity(pair).to(loop.counter)
        free = forms.free_symbols(pair)
        if not (free.isdisjoint(forms.assigned(loop)) and any(map(ir.varies, free))):
            return None
        if not (found := self.stimuli.by_binary_features(pair, loop.counter)):
            return None
        self.preheaders.setdefault(loop.counter, []).extend(found[0])
        return found[1:]

    def assignment(self, x: Assign) -> Block:
        if (loop := self.loop) and (whole := self.whole_sum(x, loop)):
            self.preheaders.setdefault(loop.counter, []).extend(whole)
            return ()
        return super().assignment(x)

    def whole_sum(self, x: Assign, loop: Loop) -> Block | None:
        """All that a loop adds by ``total += similarity·weight[e, ...]``, without that loop."""
        inner = self.path[self.path.index(loop) + 1 :]
        statements = [y for y, _ in ir.walk((loop,))]
        used = [y for statement in statements for y in ir.symbols(*ir.expressions(statement))]
        if not (
            (term := decay.increment(x))
            and forms.is_plain(loop)
            and all(forms.is_plain(y) and known(y.stop) for y in inner)
            and used.count(ir.symbol(x.target)) == 2
            and not any(isinstance(y, ir.Check) for y in statements)
        ):
            return None
        changed = set(forms.assigned(loop)) - {y.counter for y in inner}
        outside, weights, pair = list[Expr](), list[Load](), list[Expr]()
        for factor in _factors(self.closed(term)):
            if changed.isdisjoint(forms.free_symbols(factor)):
                outside.append(factor)
            elif isinstance(factor, Load) and factor.buffer in self.updatable:
                weights.append(factor)
            else:
                pair.append(factor)
        if not pair or len(weights) != 1 or weights[0].args[0] != loop.counter:
            return None
        array, column = weights[0].buffer, weights[0].args[1:]
        form = self.of_pair(_product(pair), loop)
        is_movable = (
            changed.isdisjoint(ir.symbols(*column, *x.target.args)) and array not in changed
        )
        if not (form and self.is_constant(form) and is_movable):
            return None
        if any(map(forms.is_sum, ir.nodes(*column))):
            return None
        if (form, array) not in self.sums:
            self.sums[form, array] = _Sums(self.similarity(form), array)
        block, total = self.sums[form, array].of(column)
        block += self.computed(x.target, apply("add", x.target, _product([*outside, total])))
        for each in inner[::-1]:
            counter = self.variable("i", Type.INT)
            renamed = ir.rewrite_block(block, partial(_renamed, each.counter, counter))
            block = (repeat(counter, each.stop, *renamed),)
        return block


def _renamed(old: Expr, new: Expr, x: Expr) -> Expr:
    return new if x == old else x


def _factors(x: Expr) -> Iterator[Expr]:
    if isinstance(x, Apply) and x.op == "mul":
        for operand in x.args:
            yield from _factors(operand)
    else:
        yield x


def _product(factors: list[Expr]) -> Expr:
    return reduce(partial(apply, "mul"), factors)


class _Sums:
    """Σ similarity(x, stimuli[e])·weights[e, column] for each column of an array.

    Attributes:
        sums: like the weights, each stimulus's sums, if the series has few stimuli.
        members, counts: for each column, the rows that have been set, and their number.
        places: like the weights, each one's place among the members, from 1. The others have 0.
        features: the members' features, with each one's values side by side.
        weighted: the members' factors, of which the first four are multiplied by the weight.
    """

    def __init__(self, similarity: Similarity, weights: Buffer) -> None:
        self.similarity, self.weights, self.code = similarity, weights, similarity.code
        code, (rows, *columns) = self.code, weights.shape
        self.sums = code.table("sums", rows, *columns)
        self.members = code.table("members", *columns, rows)
        self.counts = code.cache("counts", *columns)
        self.places = code.cache("places", rows, *columns)
        self.features = code.table("features", *columns, code.interface.x.shape[0], rows)
        if factors := similarity.factors:
            self.weighted = code.table("weighted", *columns, *factors.shape)

        column = tuple(code.variable("k", Type.INT) for _ in columns)
        total = code.variable("total")
        first = self._added(total, column, lambda e: ((), similarity.tabulated(STIMULUS, e)))
        first += (assign(Load(self.sums, (STIMULUS, *column)), total),)
        for k, n in zip(column, columns, strict=True):
            first = (repeat(k, n, *first),)
        similarity.stimuli.on_new_stimulus += when(FEW, first)

    def _added(
        self, total: Var, column: tuple[Expr, ...], similarity: Callable[[Var], tuple[Block, Expr]]
    ) -> Block:
        """Add up a column, given statements and an expression for the similarity to each row."""
        i, e = self.code.variable("i", Type.INT), self.code.variable("e", Type.INT)
        block, value = similarity(e)
        added = apply("add", total, apply("mul", value, Load(self.weights, (e, *column))))
        body = assign(e, integer(Load(self.members, (*column, i)))), *block, assign(total, added)
        return assign(total, 0.0), repeat(i, integer(Load(self.counts, column)), *body)

    def _added_by_factors(self, total: Var, column: tuple[Expr, ...], factors: Buffer) -> Block:
        """The signs have a loop of their own, which LLVM vectorises over the members."""
        i, count = self.code.variable("i", Type.INT), integer(Load(self.counts, column))
        signs = self.similarity.signs(lambda f: Load(self.features, (*column, f, i)))
        kept = [Load(self.code.local("signs", factors.shape[0]), (i,)) for _ in signs]
        term = self.similarity.product(
            [*map(integer, kept)], lambda q: Load(self.weighted, (*column, i, q))
        )
        return (
            repeat(i, count, *map(assign, kept, signs)),
            assign(total, 0.0),
            repeat(i, count, assign(total, apply("add", total, term))),
            # A weighted factor can overflow where the whole term does not.
            *self.similarity.give_up(apply("not", apply("lt", apply("abs", total), math.inf))),
        )

    def of(self, column: tuple[Expr, ...]) -> tuple[Block, Expr]:
        """Statements that assign this stimulus's sum, and the variable that holds it."""
        similarity = self.similarity
        total, exact, value = map(self.code.variable, ("total", "exact", "similarity"))
        shortcut = similarity.shortcut(
            (assign(total, Load(self.sums, (STIMULUS, *column))),),
            partial(self._added_by_factors, total, column),
        )
        formula = self._added(exact, column, lambda e: (similarity.formula(value, e), value))
        return similarity.guard.choose(total, shortcut, exact, formula), total

    def _reweighted(self, cell: tuple[Expr, ...], factors: Buffer) -> Block:
        """Bring a weight's factors up to date, if it is a member."""
        (row, *column), place, q = cell, Load(self.places, cell), self.code.variable("q", Type.INT)
        weighted = Load(self.weighted, (*column, apply("sub", integer(place), 1), q))
        weight = apply("select", apply("lt", q, 4), Load(self.weights, cell), 1.0)
        product = apply("mul", weight, Load(factors, (row, q)))
        return when(is_set(place), (repeat(q, factors.shape[1], assign(weighted, product)),))

    def maintained(self, x: ir.Statement) -> Block:
        """A statement, followed by whatever keeps the sums in step with it."""
        if not isinstance(x, Assign) or ir.symbol(x.target) != self.weights:
            return (x,)
        index, similarity = x.target.args, self.similarity
        place, factors = Load(self.places, index), similarity.factors
        if_many = self._reweighted(index, factors) if factors else ()
        if decay.is_rescaling(x):
            same = partial(_renamed, x.target, Load(self.sums, index))
            return (x, *when(FEW, ir.rewrite_block((x,), same), if_many))
        (row, *column), e = index, self.code.variable("e", Type.INT)
        change, cell = self.code.variable("change"), Load(self.sums, (e, *column))
        added = apply("add", cell, apply("mul", change, similarity.tabulated(e, row)))
        count = Load(self.counts, (*column,))
        f, stored = self.code.variable("f", Type.INT), self.code.interface.stimuli
        feature = Load(self.features, (*column, f, integer(count))), Load(stored, (row, f))
        join = (
            assign(Load(self.members, (*column, integer(count))), row),
            *when(FEW, (), (repeat(f, stored.shape[1], assign(*feature)),)),
            assign(count, apply("add", count, 1)),
            assign(place, count),
        )
        return (
            assign(change, decay.increment(x)),  # type: ignore[arg-type]
            replace(x, value=apply("add", x.target, change)),
            *when(apply("not", is_set(place)), join),
            *when(FEW, (repeat(e, N_STIMULI, assign(cell, added)),), if_many),
        )
