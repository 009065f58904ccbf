"""A flattened block as Stan statements, with each variable typed and declared close to its use."""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fastproto.models.learners.steps.trees import called
from fastproto.models.stan import terms, text
from fastproto.models.stan.expressions import Expressions, Variable
from fastproto.models.stan.flattening import is_view, names_in, refusal, root, walk
from fastproto.models.stan.names import Identifiers
from fastproto.models.stan.terms import Binding, Term, UntranslatableError, number

_COMPOUND = {ast.Add: "+=", ast.Sub: "-=", ast.Mult: "*=", ast.Div: "/="}


def indices_in(body: list[Any]) -> set[str]:
    """The names that are an index as they stand, and so read best counted from 1."""
    slices = [x.slice for x in walk(body) if isinstance(x, ast.Subscript)]
    each = [x for index in slices for x in getattr(index, "elts", [index])]
    return {x.id for x in each if isinstance(x, ast.Name)}


def declared_type(term: Term, *, sized: bool = True) -> str:
    if term.kind == "real":
        return text.real_type(term.shape, sized=sized)
    return f"array[{term.shape[0] if sized else ''}] int" if term.shape else "int"


def own_shape(term: Term) -> tuple[str, ...]:
    """The sizes of a variable, as Stan can ask it for them."""
    if len(term.shape) > 2 or term.kind != "real":
        return tuple(f"dims({term.text})[{i + 1}]" for i in range(len(term.shape)))
    return tuple(f"{side}({term.text})" for side in ("rows", "cols")[: len(term.shape)])


def variable_for(name: str, value: Term, indices: set[str]) -> Term:
    """A variable that can hold the value."""
    if value.is_whole and name in indices:
        return Term(name, "int", offset=1)
    return Term(name, value.kind, value.shape)


class Writer(Expressions):
    """Writes one block.

    Attributes:
        given: the names that exist before it: arguments, and ``self.x`` for the learner's own.
        result: the type of what it returns, if it does.
    """

    def __init__(
        self,
        body: list[Any],
        given: Mapping[str, Variable],
        names: Identifiers,
        call: Callable[[ast.Call, "Writer"], Term | None],
    ) -> None:
        self.body, self.given, self.names, self.call = body, given, names, call
        self.indices = indices_in(body)
        self.types: dict[str, Term] = {}
        self.result: Term | None = None
        self.locals = names_in(body, ast.Store)
        self.counters = {name for name in self.locals if _only_counts(body, name)}
        self.declared_at: dict[int, list[str]] = {}
        for name in sorted(self.locals - self.counters):
            for node in _declaring(body, name) or _mentioning(body, name)[:1]:
                self.declared_at.setdefault(id(node), []).append(name)

    def lines(self) -> list[str]:
        """Written again until no variable that began as a whole number turns out to be real."""
        while True:
            before = dict(self.types), self.result
            self.views, self.counting = {}, dict[str, Term]()
            lines = self.block(self.body)
            if before == (self.types, self.result):
                return lines

    def variable(self, node: ast.Name | ast.Attribute) -> Variable:
        name = ast.unparse(node)
        if term := self.counting.get(name) or self.types.get(name):
            return Variable(term if self.is_steady(term) else replace(term, shape=own_shape(term)))
        if name not in self.given:
            raise UntranslatableError(f"{name}, which has no value yet here")
        return self.given[name]

    def is_steady(self, term: Term) -> bool:
        """Whether its sizes mean the same anywhere in the block."""
        return self.locals.isdisjoint(re.findall(r"\w+", " ".join(term.shape)))

    def call_routine(self, node: ast.Call) -> Term | None:
        return self.call(node, self)

    def block(self, body: list[Any]) -> list[str]:
        lines, outer_views = [], dict(self.views)
        for at, node in enumerate(body):
            try:
                lines += self.declared_and_done(node, body[at + 1 :])
            except UntranslatableError as error:
                raise refusal(node, str(error)) from None
        self.views = outer_views
        return lines

    def declared_and_done(self, node: Any, rest: list[Any]) -> list[str]:
        if self.takes_view(node, rest):
            return text.comment(node.remark)
        first, *others = self.statement(node)
        before = []
        for name in self.declared_at.get(id(node), []):
            if _defines(node, name):
                first = f"{declared_type(self.types[name])} {first}"
            elif self.is_steady(self.types[name]):
                before.append(f"{declared_type(self.types[name])} {name};")
            else:
                raise UntranslatableError(f"the array {name}, unless it has a value before this")
        return [*before, first, *others]

    def takes_view(self, node: Any, rest: list[Any]) -> bool:
        """Whether this only names part of an array, which is then written out at each use."""
        if not isinstance(node, ast.Assign) or not isinstance(node.targets[0], ast.Name):
            return False
        name, source = node.targets[0].id, node.value
        if not is_view(source) or not (place := self.place(root(source)).term).shape:
            return False
        if not self.visit(source).shape or place.kind != "real":
            return False
        updated = {id(x.target) for x in walk(rest) if isinstance(x, ast.AugAssign)}
        rebound = names_in(
            (x for x in walk(rest) if _is_name(x) and id(x) not in updated), ast.Store
        )
        indices = [x.slice for x in walk([source]) if isinstance(x, ast.Subscript)]
        moves = names_in(indices) & names_in(rest, ast.Store) or any(map(called, walk(indices)))
        is_own = name in self.declared_at.get(id(node), []) and _defines(node, name)
        if is_own and not moves and not rebound & {name, *names_in([source])}:
            self.views[name] = source
            return True
        if place.fixed and name not in _changed_in_place(self.body):
            return False  # a copy will do, as neither can change
        raise UntranslatableError(
            f"{name} as a second name for an array, while either is reassigned. Take a .copy()"
        )

    def statement(self, node: Any) -> list[str]:
        remark = node.remark
        match node:
            case ast.If():
                return self.branch(node)
            case ast.For():
                return self.loop(node)
            case ast.While():
                head = f"while ({self.condition(node.test).text})"
                return text.block(head, self.block(node.body), remark)
            case ast.Expr(ast.Constant(str() as note)):
                return text.comment(note)
            case ast.Assign([target], value):
                code = self.assign(target, self.visit(value))
            case ast.AugAssign():
                code = self.update(node)
            case ast.Return(value) if value is not None:
                code = self.give(value)
            case ast.Break() | ast.Continue():
                code = f"{ast.unparse(node)};"
            case ast.Raise():
                code = self.failure(node)
            case ast.Assert(test):
                failed = self.condition(ast.UnaryOp(ast.Not(), test)).text
                return text.block(f"if ({failed})", [self.failure(node)], remark)
            case _:
                raise UntranslatableError("a statement of this kind")
        return [text.remarked(code, remark)]

    def failure(self, node: Any) -> str:
        said = node.routine.lines[node.lineno].strip()
        return 'fatal_error("{}");'.format(
            text.one_line(said).translate({34: "'", 47: "|", 92: "|"})
        )

    def branch(self, node: Any) -> list[str]:
        if not node.body and node.orelse:
            node.test, node.body, node.orelse = ast.UnaryOp(ast.Not(), node.test), node.orelse, []
        head = f"if ({self.condition(node.test).text})"
        lines, other = text.block(head, self.block(node.body), node.remark), self.block(node.orelse)
        if not other:
            return lines
        if len(node.orelse) > 1 or not other[0].startswith("if ("):
            other = text.block("", other)
        return [*lines[:-1], f"}} else {other[0]}", *other[1:]]

    def loop(self, node: Any) -> list[str]:
        name = node.target.id
        counter = (
            name if name in self.counters else Identifiers(self.names.taken).new(f"{name}_next")
        )
        each, over = self.span(node.iter, counter, int(name in self.indices))
        if counter == name and each.text == name:
            self.counting[name], opening = replace(each, fixed=True), []
        elif counter == name:  # a step other than 1
            self.counting[name] = Term(name, "int", offset=int(name in self.indices), fixed=True)
            counter = Identifiers(self.names.taken).new(f"{name}_step")
            each, over = self.span(node.iter, counter, 0)
            opening = [f"int {name} = {each.at(self.counting[name].offset).text};"]
        else:
            opening = [self.assign(node.target, each)]
        lines = text.block(
            f"for ({counter} in {over})", opening + self.block(node.body), node.remark
        )
        self.counting.pop(name, None)
        return lines

    def span(self, node: Any, counter: str, offset: int) -> tuple[Term, str]:
        """What the loop's name is in each round, and what Stan's counter runs over."""
        if called(node) != "range":
            items = [self.visit(x) for x in node.elts]
            if any(x.shape for x in items) or not items:
                raise UntranslatableError("a loop over a tuple of arrays, or an empty one")
            kind = terms.common_kind(*items)
            offset *= kind != "real"
            listed = ", ".join(x.at(offset).text for x in items)
            return Term(counter, kind, offset=offset), f"{{{listed}}}"
        given = [self.visit(x) for x in node.args]
        first, end, step = [*[number(0)] * (len(given) == 1), *given, number(1)][:3]
        if not (first.is_whole and end.is_whole and step.known):
            raise UntranslatableError("a range with real ends, or a step that is not written out")
        if step.known == 1:
            offset = offset or (first.known == 0)
            low, high = first.at(offset), terms.add(end, "-", number(1)).at(offset)
            each = Term(counter, "int", offset=offset)
        else:
            low, stride = number(1), number(abs(step.known))
            far = terms.add(*((end, "-", first) if step.known > 0 else (first, "-", end)))
            high = terms.add(far, "+", number(abs(step.known) - 1)).plain
            high = (
                terms.infix(high, "%/%", stride, Binding.POWER, "int")
                if stride.known != 1
                else high
            )
            moved = Term(counter, "int", offset=1)
            moved = moved if stride.known == 1 else terms.multiply(stride, moved)
            each = terms.add(first, "+" if step.known > 0 else "-", moved)
        return each, f"{low.within(Binding.OR)} : {high.within(Binding.OR)}"

    def assign(self, target: ast.expr, value: Term) -> str:
        if isinstance(target, ast.Name) and target.id not in {*self.given, *self.views}:
            name = target.id
            first = variable_for(name, value, self.indices)
            self.types[name] = own = _joined(self.types.get(name), first)
            return f"{name} = {_as(value, own).text};"
        place, is_row = self.place(target)
        if place.fixed:
            raise UntranslatableError(
                f"a change to {ast.unparse(target)}, which is only read there"
            )
        if place.kind != "real" and not value.is_whole:
            raise UntranslatableError("a real number in a list of whole ones. Write those as 0.0")
        value = terms.spread(value, place.shape) if place.kind == "real" else value.plain
        return f"{place.text} = {(terms.transposed(value) if is_row else value).text};"

    def update(self, node: ast.AugAssign) -> str:
        (place, is_row), change = self.place(node.target), self.visit(node.value)
        code = self.assign(node.target, self.visit(ast.BinOp(node.target, node.op, node.value)))
        adds = isinstance(node.op, ast.Add | ast.Sub)
        if type(node.op) not in _COMPOUND or place.fixed or (place.offset and not adds):
            return code
        if change.shape and not (adds and len(change.shape) == len(place.shape)):
            return code
        change = terms.transposed(change.plain) if is_row and change.shape else change.plain
        return f"{place.text} {_COMPOUND[type(node.op)]} {change.text};"

    def give(self, node: ast.expr) -> str:
        value = self.visit(node)
        if value.shape and is_view(node) and value.fixed:
            raise UntranslatableError("giving back an array that the function did not make")
        self.result = _joined(self.result, Term("", value.kind, value.shape, offset=value.offset))
        return f"return {_as(value, self.result).text};"


def _joined(earlier: Term | None, value: Term) -> Term:
    """The type of a variable that is given both."""
    if earlier is None:
        return value
    if len(earlier.shape) != len(value.shape):
        raise UntranslatableError("one name for things with different numbers of axes")
    kind = max(earlier.kind, value.kind, key=("bool", "int", "real").index)
    return replace(value, kind=kind, offset=earlier.offset * (kind != "real"))


def _as(value: Term, variable: Term) -> Term:
    return value.plain if variable.kind == "real" else value.at(variable.offset)


def _is_name(node: ast.AST, name: str | None = None) -> bool:
    return isinstance(node, ast.Name) and name in (None, node.id)


def _changed_in_place(body: list[Any]) -> set[str]:
    targets = [x.target for x in walk(body) if isinstance(x, ast.AugAssign)]
    targets += [x for x in walk(body) if isinstance(x, ast.Subscript) and type(x.ctx) is ast.Store]
    return names_in(map(root, targets))


def _mentioning(body: list[Any], name: str) -> list[Any]:
    return [node for node in body if name in names_in([node])]


def _head(node: Any) -> list[ast.expr]:
    return [node.target, node.iter] if isinstance(node, ast.For) else [node.test]


def _only_counts(body: list[Any], name: str) -> bool:
    """Whether the name lives only as the counter of loops, as it must in Stan."""
    for node in _mentioning(body, name):
        if not hasattr(node, "body"):
            return False
        if isinstance(node, ast.For) and _is_name(node.target, name):
            if name in names_in(node.body, ast.Store) | names_in([node.iter]):
                return False
        elif name in names_in(_head(node)) or not _only_counts(node.body + node.orelse, name):
            return False
    return True


def _defines(node: Any, name: str) -> bool:
    """Whether this gives the name a value without reading it."""
    is_set = isinstance(node, ast.Assign) and _is_name(node.targets[0], name)
    return is_set and name not in names_in([node.value])


def _surely_defines(body: list[Any], name: str) -> bool:
    for node in _mentioning(body, name)[:1]:
        if isinstance(node, ast.If) and name not in names_in([node.test]):
            return _surely_defines(node.body, name) and _surely_defines(node.orelse, name)
        return _defines(node, name)
    return False


def _declaring(body: list[Any], name: str) -> list[Any] | None:
    """The statements at which to declare a name, or None if it may have a value from before."""
    found, nodes = [], _mentioning(body, name)
    for node in nodes:
        is_nested = hasattr(node, "body") and name not in names_in(_head(node))
        inner = [_declaring(x, name) for x in (node.body, node.orelse)] if is_nested else [None]
        if None in inner:
            return nodes[:1] if _surely_defines(body, name) else None
        found += [x for part in inner for x in part or ()]
    return found
