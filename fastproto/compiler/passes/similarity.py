"""Cheap ways to compute a similarity: a costly function of this stimulus and of a stored one.

| the similarity reads | the series has | it is |
|---|---|---|
| parameters | few distinct stimuli | kept in a table of pairs, or of their differences |
| parameters, as exp(Σ a·abs(difference)) | many | a product of factors of each stimulus |
| the state too, as exp(Σ a·difference) | binary features | a product of factors of each feature |

The choice depends only on the series. A lane for which a shortcut would be inexact gets the formula
as it was written, so no lane's result depends on the others.
"""

import math
from collections.abc import Callable, Collection
from functools import cached_property, partial, reduce
from typing import NamedTuple

from fastproto.compiler import ir
from fastproto.compiler.interface import CAPACITY, INPUTS
from fastproto.compiler.ir import FALSE, TRUE, ZERO, Apply, Block, Expr, Load, Role, Type, Var
from fastproto.compiler.operations import apply, known
from fastproto.compiler.passes import forms
from fastproto.compiler.passes.forms import Rewriter, assign, repeat, substitute, when

TABULATED = 64  # the most distinct stimuli of a series whose pairs are kept in a table
MOST_FEATURES = 6  # for which factors are cheaper than an exponential
STIMULUS, N_STIMULI = INPUTS["stimulus"], INPUTS["n_stimuli"]
OTHER = Var("other", Type.INT, -1)  # in a similarity's closed form, the stored stimulus's index

# A table pays only if the stimuli are few, and are repeated.
FEW = apply(
    "and",
    apply("le", CAPACITY["stimulus"], TABULATED),
    apply("le", apply("mul", CAPACITY["stimulus"], 2), CAPACITY["trial"]),
)


def is_set(flag: Expr) -> Expr:
    return apply("gt", flag, 0)


class Shortcut(NamedTuple):
    """When a cheaper computation may stand in for a formula.

    Attributes:
        applies: whether it can be run on this trial.
        inexact, any_inexact: the lanes in which its result is not to be used, and if there are any.
    """

    applies: Expr
    inexact: Expr = FALSE
    any_inexact: Expr = FALSE

    def choose(self, value: Var, shortcut: Block, exact: Var, formula: Block) -> Block:
        """The shortcut assigns `value`. The formula assigns `exact`, if any lane needs that."""
        is_done = apply("and", self.applies, apply("not", self.inexact))
        blend = assign(value, apply("select", is_done, value, exact))
        is_needed = apply("or", apply("not", self.applies), self.any_inexact)
        return (
            assign(value, 0.0),
            *when(self.applies, shortcut),
            *when(is_needed, (*formula, blend)),
        )


def integer(x: Load) -> Expr:
    return apply("to_index", x)


class Stimuli:
    """What the similarities of one program share.

    Attributes:
        start, on_each_trial, on_new_stimulus: new statements, which run before the learner's own.
    """

    def __init__(self, code: Rewriter, changing: Collection[str]) -> None:
        self.code, self.changing = code, changing
        self.x, self.stored = code.interface.x, code.interface.stimuli
        self.features: int = code.interface.features
        self.start: list[ir.Statement] = []
        self.on_each_trial: list[ir.Statement] = []
        self.on_new_stimulus: list[ir.Statement] = []

    def updates(self) -> Block:
        """The statements for each trial, which follow the storing of its stimulus."""
        seen = Load(self.code.cache("seen"))
        new = (*self.on_new_stimulus, assign(seen, N_STIMULI))
        is_new = apply("gt", N_STIMULI, seen) if self.on_new_stimulus else FALSE
        return (*self.on_each_trial, *when(is_new, new))

    def exponent_weight(self, form: Expr, f: Var, power: int) -> Expr | None:
        """a(f), if the form is exp(Σ a(f)·|stimuli[other, f] − x[f]|^power)."""

        def is_free(y: Expr) -> bool:
            return {self.x, self.stored, OTHER}.isdisjoint(ir.symbols(y))

        def weight(x: Expr, is_term: bool) -> Expr | None:
            if is_term and self.difference(x) == (f, power):
                return ir.const(1.0)
            match x:
                case Apply("sum", (counter, stop, term)) if not is_term:
                    is_whole = known(stop) == self.features
                    return weight(substitute(term, {counter: f}), True) if is_whole else None
                case Apply("neg" | "mul" | "div" as op, (inner, *rest)):
                    if op == "mul" and is_free(inner):
                        inner, rest = rest[0], [inner]
                    found = weight(inner, is_term)
                    return apply(op, found, *rest) if found and all(map(is_free, rest)) else None
            return None

        is_exponential = isinstance(form, Apply) and form.op == "exp"
        fits = is_exponential and self.features <= MOST_FEATURES
        return weight(form.args[0], False) if fits else None

    def difference(self, x: Expr) -> tuple[Expr, int] | None:
        """The feature and the power, if x is the absolute or squared difference of the stimuli."""
        match x:
            case Apply("abs", (Apply("sub", pair),)):
                power = 1
            case Apply("powi", (Apply("sub", pair) | Apply("abs", (Apply("sub", pair),)), n)):
                power = 2 if known(n) == 2 else 0
            case Apply("mul", (Apply("sub", pair), second)) if second == x.args[0]:
                power = 2
            case _:
                return None
        f = pair[0].args[-1] if pair[0].args else ZERO
        is_pair = {*pair} == {Load(self.stored, (OTHER, f)), Load(self.x, (f,))}
        return (f, power) if power and is_pair else None

    def reads_only_differences(self, x: Expr) -> bool:
        if found := self.difference(x):
            return self.reads_only_differences(found[0])
        is_stimulus = isinstance(x, Load) and x.buffer in (self.x, self.stored)
        return not is_stimulus and all(map(self.reads_only_differences, x.args))

    @cached_property
    def binary(self) -> tuple[Expr, ir.Buffer, ir.Buffer]:
        """Whether no feature has had a third value, each stimulus's bits, and each feature's gap.

        Bit f is set if feature f differs from the first stimulus's, by ``gaps[f]``.
        """
        code, n = self.code, ir.const(self.features)
        bits, gaps = code.cache("bits", CAPACITY["stimulus"]), code.cache("gaps", n)
        has_third_value, second = Load(code.cache("has_third_value")), code.cache("second", n)
        i, f = code.variable("i", Type.INT), code.variable("f", Type.INT)
        own, gap, value = Load(bits, (STIMULUS,)), Load(gaps, (f,)), Load(self.x, (f,))
        distance = apply("abs", apply("sub", value, Load(self.stored, (ZERO, f))))
        is_second = apply("or", apply("eq", gap, 0), apply("eq", value, Load(second, (f,))))
        differs = (
            assign(own, apply("add", own, 1)),
            *when(
                is_second,
                (assign(Load(second, (f,)), value), assign(gap, distance)),
                (assign(has_third_value, 1),),
            ),
        )
        shift = assign(f, apply("sub", self.features - 1, i)), assign(own, apply("mul", own, 2))
        self.on_new_stimulus.append(repeat(i, n, *shift, *when(is_set(distance), differs)))
        return apply("not", is_set(has_third_value)), bits, gaps

    def pattern(self, other: Expr) -> Expr:
        """The features in which this stimulus and a stored one differ, as bits."""
        a, b = (integer(Load(self.binary[1], (i,))) for i in (STIMULUS, other))
        return apply("sub", apply("add", a, b), apply("mul", apply("bit_and", a, b), 2))

    def by_binary_features(self, form: Expr, other: Var) -> tuple[Block, Block, Var] | None:
        """Statements before and in the loop over `other`, and the variable that they assign.

        There is one exponential for each feature, and one product for each pattern of differences.
        """
        code, f = self.code, self.code.variable("f", Type.INT)
        weights = ((self.exponent_weight(form, f, power), power) for power in (1, 2))
        weight, power = next((x for x in weights if x[0]), (None, 0))
        if weight is None:
            return None
        is_binary, _, gaps = self.binary
        applies, inexact = code.variable("applies", Type.BOOL), code.variable("inexact", Type.BOOL)
        factor, total, value = map(code.variable, ("factor", "total", "similarity"))
        size, i = code.variable("size", Type.INT), code.variable("i", Type.INT)
        features, patterns = ir.const(self.features), ir.const(2**self.features)
        exponent = Load(code.local("exponents", features), (f,))
        products = code.local("products", patterns)
        product, doubled = Load(products, (i,)), Load(products, (apply("add", size, i),))
        gap = apply("mul", Load(gaps, (f,)), Load(gaps, (f,)) if power == 2 else 1.0)

        def each_feature(*body: ir.Statement) -> Block:
            """Within the body, `size` is the value of the feature's bit."""
            double = assign(size, apply("min", apply("mul", size, 2), patterns))
            return assign(size, 1), repeat(f, features, *body, double)

        multiply = each_feature(
            *code.computed(exponent, apply("mul", weight, gap)),
            # A factor above 1 could overflow where the whole product does not.
            assign(inexact, apply("or", inexact, apply("not", apply("le", exponent, 0)))),
            assign(factor, apply("exp", exponent)),
            repeat(i, size, assign(doubled, apply("mul", product, factor))),
        )
        term = apply("mul", exponent, is_set(apply("bit_and", i, size)))
        correct = (
            assign(total, 0.0),
            *each_feature(assign(total, apply("add", total, term))),
            assign(product, apply("select", inexact, apply("exp", total), product)),
        )
        fill = (
            assign(Load(products, (ZERO,)), 1.0),
            assign(inexact, FALSE),
            *multiply,
            *when(apply("lanes_any", inexact), (repeat(i, patterns, *correct),)),
        )
        pays = apply("gt", N_STIMULI, self.features + 2**self.features // 8)
        before = assign(applies, apply("and", is_binary, pays)), *when(applies, fill)
        look_up = (assign(value, Load(products, (self.pattern(other),))),)
        formula = code.computed(value, substitute(form, {OTHER: other}))
        return before, when(applies, look_up, formula), value


class Similarity:
    """A closed form in the parameters, this stimulus and the stimulus `OTHER`, and its caches."""

    def __init__(self, form: Expr, stimuli: Stimuli) -> None:
        self.form, self.stimuli, self.code = form, stimuli, stimuli.code
        self._inexact, self._any_inexact = (Load(self.code.cache(x)) for x in Shortcut._fields[1:])
        self.guard = Shortcut(FEW)
        for x in dict.fromkeys(ir.symbols(form)):
            if forms.has_role(x, Role.PARAMETER) and x.name in stimuli.changing:
                self._watch(x)  # type: ignore[arg-type]
        self._tabulate()
        self.factors = self._factorise()
        if self.factors:
            self.guard = self.guard._replace(applies=TRUE)

    def tabulated(self, first: Expr, second: Expr) -> Expr:
        """The similarity when the first stimulus is shown, if the series has `FEW` stimuli."""
        return Load(self._table, (integer(Load(self._slots, (first, second))),))

    def shortcut(self, if_few: Block, if_many: Callable[[ir.Buffer], Block]) -> Block:
        """The second block is made only if there are factors, which it is given."""
        return when(FEW, if_few, if_many(self.factors)) if self.factors else if_few

    def formula(self, target: Var, other: Expr) -> Block:
        return self.code.computed(target, substitute(self.form, {OTHER: other}))

    def to(self, other: Expr) -> tuple[Block, Var]:
        """Statements that assign this stimulus's similarity to a stored one, and the variable."""
        value, exact = self.code.variable("similarity"), self.code.variable("exact")

        def by_factors(factors: ir.Buffer) -> Block:
            signs = self.signs(lambda f: Load(self.stimuli.stored, (other, f)))
            return (assign(value, self.product(signs, lambda q: Load(factors, (other, q)))),)

        shortcut = self.shortcut((assign(value, self.tabulated(STIMULUS, other)),), by_factors)
        return self.guard.choose(value, shortcut, exact, self.formula(exact, other)), value

    def give_up(self, lanes: Expr) -> Block:
        """Stop using the caches in some lanes, until the series ends."""
        inexact, any_inexact = self._inexact, self._any_inexact
        self.guard = Shortcut(self.guard.applies, is_set(inexact), is_set(any_inexact))
        mark = assign(inexact, apply("select", lanes, 1.0, inexact)), assign(any_inexact, 1)
        return when(apply("lanes_any", lanes), mark)

    def _watch(self, parameter: ir.Buffer) -> None:
        """The caches hold for as long as a parameter keeps the value that it began with."""
        index = tuple(self.code.variable("i", Type.INT) for _ in parameter.shape)
        now, first = (
            Load(x, index) for x in (parameter, self.code.cache("first", *parameter.shape))
        )
        keep: Block = (assign(first, now),)
        compare = self.give_up(apply("not", apply("eq", first, now)))
        for i, n in zip(index, parameter.shape, strict=True):
            keep, compare = (repeat(i, n, *keep),), (repeat(i, n, *compare),)
        self.stimuli.start += keep
        self.stimuli.on_each_trial += compare

    def _between(self, first: Expr, second: Expr) -> Expr:
        def stored(x: Expr) -> Expr:
            is_shown = isinstance(x, Load) and x.buffer == self.stimuli.x
            return Load(self.stimuli.stored, (first, *x.args)) if is_shown else x

        return ir.rewrite(substitute(self.form, {OTHER: second}), stored)

    def _tabulate(self) -> None:
        """Each pair has a slot in the table. Pairs with equal differences share one."""
        code, stimuli = self.code, self.stimuli
        side, e = apply("min", CAPACITY["stimulus"], TABULATED), code.variable("e", Type.INT)
        self._slots = code.table("slots", CAPACITY["stimulus"], ir.const(TABULATED))
        is_symmetric = stimuli.reads_only_differences(self.form)
        has_patterns = is_symmetric and stimuli.features <= MOST_FEATURES
        size = apply("mul", side, side)
        if is_symmetric:
            size = apply("floordiv", apply("add", size, side), 2)
        self._table, used = code.table("table", apply("add", size, 1)), Load(code.cache("used"))
        slot = code.variable("slot")  # counted from 1, so that 0 means none

        def new_slot(first: Expr, second: Expr) -> Block:
            cell = Load(self._table, (integer(used),))
            count = assign(used, apply("add", used, 1)), assign(slot, used)
            return (*count, *code.computed(cell, self._between(first, second)))

        forward, backward = Load(self._slots, (STIMULUS, e)), Load(self._slots, (e, STIMULUS))
        body = new_slot(STIMULUS, e)
        if has_patterns:
            by_pattern = code.cache("pattern_slots", ir.const(2**stimuli.features))
            is_binary, shared = stimuli.binary[0], Load(by_pattern, (stimuli.pattern(e),))
            body = (
                assign(slot, apply("select", is_binary, shared, 0.0)),
                *when(apply("eq", slot, 0), (*body, assign(shared, slot))),
            )
        body += (assign(forward, slot),)
        if not is_symmetric:
            body += when(apply("lt", e, STIMULUS), new_slot(e, STIMULUS))
        fill = repeat(e, N_STIMULI, *body, assign(backward, slot))
        stimuli.on_new_stimulus += when(FEW, (fill,))

    def _factorise(self) -> ir.Buffer | None:
        """exp(a·|s − x|) is exp(a·s)·exp(−a·x) if s > x, so each stimulus needs its factors once.

        ``factors[stimulus, 4·g + signs]`` is the product for the features 2g and 2g + 1.
        """
        code, stimuli = self.code, self.stimuli
        f, g = code.variable("f", Type.INT), code.variable("g", Type.INT)
        if (weight := stimuli.exponent_weight(self.form, f, 1)) is None:
            return None
        groups = (stimuli.features + 1) // 2
        factors = code.table("factors", CAPACITY["stimulus"], ir.const(4 * groups))
        exponents = code.local("exponents", ir.const(2 * groups))
        offset = apply("sub", Load(stimuli.x, (f,)), Load(stimuli.stored, (ZERO, f)))
        first, second = (Load(exponents, (apply("add", apply("mul", g, 2), i),)) for i in (0, 1))
        factor, inverse = code.variable("factor"), code.variable("inverse")
        each_group: list[ir.Statement] = []
        for signs, op in ((3, "add"), (1, "sub")):
            cells = (apply("add", apply("mul", g, 4), i) for i in (signs, 3 - signs))
            larger = apply("add", factor, inverse)
            each_group += (
                assign(factor, apply("exp", apply(op, first, second))),
                assign(inverse, apply("div", 1.0, factor)),
                *map(assign, (Load(factors, (STIMULUS, i)) for i in cells), (factor, inverse)),
                *self.give_up(apply("not", apply("lt", apply("mul", larger, larger), math.inf))),
            )
        own = code.computed(Load(exponents, (f,)), apply("mul", weight, offset))
        fill = (
            assign(Load(exponents, (ir.const(2 * groups - 1),)), 0.0),
            repeat(f, ir.const(stimuli.features), *own),
            repeat(g, ir.const(groups), *each_group),
        )
        stimuli.on_new_stimulus += when(FEW, (), fill)
        return factors

    def signs(self, stored: Callable[[Expr], Load]) -> list[Expr]:
        """For each pair of features, bits that say in which a stored stimulus is above this one."""
        above = [
            apply(
                "select", apply("gt", stored(f), Load(self.stimuli.x, (f,))), 2 ** (f.value % 2), 0
            )
            for f in map(ir.const, range(self.stimuli.features))
        ]
        return [reduce(partial(apply, "add"), above[f : f + 2]) for f in range(0, len(above), 2)]

    def product(self, signs: list[Expr], stored: Callable[[Expr], Load]) -> Expr:
        """The similarity from a stored stimulus's `signs` and its factors."""
        assert self.factors
        pairs = (
            apply(
                "mul",
                stored(apply("add", bits, 4 * g)),
                Load(self.factors, (STIMULUS, apply("sub", 4 * g + 3, bits))),
            )
            for g, bits in enumerate(signs)
        )
        return reduce(partial(apply, "mul"), pairs)
