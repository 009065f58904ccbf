"""A routine's statements in the few forms that Stan has.

A Stan function cannot change its arguments, so the steps, and any routine that changes an array or
gives several results, are written out in place. Their early returns become branches. Tuples are
assigned one by one, and loops count. Each statement keeps its `routine`, for errors, and the
comment beside it as `remark`. A comment on its own line becomes a bare string.
"""

import ast
import copy
import io
import textwrap
import tokenize
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from fastproto.errors import InputError
from fastproto.models.learners.steps.reading import Steps
from fastproto.models.learners.steps.source import Routine
from fastproto.models.learners.steps.trees import called, is_self, statements
from fastproto.models.stan.names import Identifiers


def refusal(node: Any, what: str) -> InputError:
    """The error for a statement of a flattened block."""
    return node.routine.error(
        node, f"This cannot be translated to Stan: {what}. Rewrite it, or choose another sampler."
    )


def walk(nodes: Iterable[ast.AST]) -> Iterator[Any]:
    return (x for node in nodes for x in ast.walk(node))


def names_in(nodes: Iterable[ast.AST], context: type = ast.expr_context) -> set[str]:
    """The local names that occur, or with ``ast.Store`` those that are assigned."""
    return {x.id for x in walk(nodes) if isinstance(x, ast.Name) and isinstance(x.ctx, context)}


def root(node: Any) -> ast.expr:
    """The array of which this is a part or a view."""
    is_transposed = getattr(node, "attr", "") == "T" and not is_self(node)
    return root(node.value) if is_transposed or isinstance(node, ast.Subscript) else node


def is_view(node: ast.expr) -> bool:
    """Whether Python would share this array's memory, where Stan copies."""
    return isinstance(root(node), ast.Name) or bool(is_self(root(node)))


def callee(steps: Steps, node: ast.AST) -> Routine | None:
    return steps.routines.get(called(node).removeprefix("self."))


def always_leaves(body: list[ast.stmt]) -> bool:
    if body and isinstance(last := body[-1], ast.If):
        return always_leaves(last.body) and always_leaves(last.orelse)
    return bool(body) and isinstance(body[-1], ast.Return | ast.Raise)


def docstring(routine: Routine) -> str:
    with suppress(SyntaxError):
        tree: Any = ast.parse(textwrap.dedent("".join(routine.lines.values()))).body[0]
        return ast.get_docstring(tree) or ""
    return ""


def is_function(steps: Steps, routine: Routine) -> bool:
    """Whether a routine can be a Stan function: it gives one result, and changes nothing."""
    nodes = list(ast.walk(routine.tree))
    borrowed = {*routine.arguments, *names_in(x.target for x in nodes if isinstance(x, ast.For))}
    for x in nodes:
        if isinstance(x, ast.Assign) and (is_view(x.value) or isinstance(x.value, ast.Tuple)):
            borrowed |= names_in(x.targets, ast.Store)
    for x in nodes:
        if isinstance(x, ast.Subscript | ast.Attribute) and isinstance(x.ctx, ast.Store):
            if getattr(root(x), "id", None) in {None, *borrowed}:
                return False
        elif isinstance(x, ast.Return):
            if x.value is None or isinstance(x.value, ast.Tuple):
                return False
        elif (inner := callee(steps, x)) and not is_function(steps, inner):
            return False
    return always_leaves(routine.tree.body)


class Flattener:
    """Makes one block. Its local names are Stan identifiers that `names` did not have."""

    def __init__(self, steps: Steps, names: Identifiers) -> None:
        self.steps, self.names = steps, names
        self.constants: dict[tuple[str, float], str] = {}

    def body(self, routine: Routine, arguments: list[ast.expr]) -> list[Any]:
        """The routine's statements, for arguments that are already in this block's names."""
        tree, assigned = copy.deepcopy(routine.tree), names_in([routine.tree], ast.Store)
        spelled: dict[str, ast.expr] = {}
        opening: list[ast.stmt] = []
        for name, given in zip(routine.arguments, arguments, strict=True):
            if name not in assigned and isinstance(given, ast.Name | ast.Constant):
                spelled[name] = given
            else:
                spelled[name] = self.local(name)
                opening += self.assign(_made(tree, routine), spelled[name], given)
        spelled |= {name: self.local(name) for name in sorted(assigned - spelled.keys())}
        _Spelling(routine, spelled, self).visit(tree)
        return opening + self.block(_annotated(tree.body, routine, _comments(routine)))

    def in_place(
        self, routine: Routine, arguments: list[ast.expr], result: Any = None
    ) -> list[Any]:
        """The same without returns, with the value assigned to `result`, if there is one."""
        return self.without_returns(self.body(routine, arguments), result)

    def local(self, name: str) -> ast.Name:
        return ast.Name(self.names.new(name), ast.Load())

    def block(self, body: list[Any]) -> list[Any]:
        return [x for statement in body for x in self.statement(statement)]

    def statement(self, node: Any) -> list[Any]:
        if isinstance(node, ast.For):
            return self.loop(node)
        if isinstance(node, ast.If | ast.While):
            node.body, node.orelse = self.block(node.body), self.block(node.orelse)
        elif isinstance(node, ast.Assign):
            first, *others = node.targets
            if not others:
                return self.assign(node, first, node.value)
            is_plain = isinstance(node.value, ast.Constant)
            value = node.value if is_plain else self.local("shared")
            steps = [] if is_plain else self.assign(node, value, node.value)
            return steps + [x for target in node.targets for x in self.assign(node, target, value)]
        elif isinstance(node, ast.Expr) and (routine := callee(self.steps, node.value)):
            return self.write_out(node, routine, node.value, None)
        elif isinstance(node, ast.Return | ast.AugAssign) and self.needs_writing_out(node.value):
            if isinstance(node, ast.AugAssign):  # whose target Python reads before the call
                before = self.local("before")
                steps = self.assign(node, before, _copied(node.target))
                value = self.local("result")
                steps += self.assign(node, value, node.value)
                return steps + self.assign(node, node.target, ast.BinOp(before, node.op, value))
            return self.tail(node)
        elif isinstance(node, ast.Pass) or called(getattr(node, "value", node)) == "print":
            return []
        return [node]

    def tail(self, node: Any) -> list[Any]:
        """``return f()``, whose returns are those of f."""
        routine: Any = callee(self.steps, node.value)
        return [*self.body(routine, node.value.args), _like(node, ast.Return(None))]

    def needs_writing_out(self, node: ast.expr | None) -> bool:
        routine = callee(self.steps, node) if node else None
        return routine is not None and not is_function(self.steps, routine)

    def write_out(self, node: Any, routine: Routine, call: Any, result: Any) -> list[Any]:
        said = [f"{routine.tree.name.strip('_')}: {docstring(routine)}".strip(": "), node.remark]
        notes = [_like(node, ast.Expr(ast.Constant(text))) for text in said if text]
        return notes + self.in_place(routine, call.args, result)

    def assign(self, node: Any, target: ast.expr, value: ast.expr) -> list[Any]:
        if self.needs_writing_out(value):
            return self.write_out(node, callee(self.steps, value), value, target)  # type: ignore[arg-type]
        if not isinstance(target, ast.Tuple | ast.List):
            made = _like(node, ast.Assign([_in_context(target, ast.Store)], _in_context(value)))
            made.remark, node.remark = node.remark, ""
            return [made]
        steps, size = [], len(target.elts)
        if isinstance(value, ast.Tuple | ast.List):
            parts = list(value.elts)
        else:
            if not is_view(value) or any(not isinstance(x, ast.Name) for x in target.elts):
                fresh = _copied(value) if is_view(value) else value
                steps += self.assign(node, whole := self.local("parts"), fresh)
                value = whole
            parts = [ast.Subscript(value, ast.Constant(i), ast.Load()) for i in range(size)]
        if len(parts) != size:
            raise refusal(node, f"{len(parts)} values for {size} names")
        if any(_interfere(target.elts[:i], parts[i:]) for i in range(size)):
            held = [self.local(f"new_{_stem(x).strip('_')}") for x in target.elts]
            steps += [x for pair in zip(held, parts, strict=True) for x in self.assign(node, *pair)]
            parts = list(held)
        return steps + [
            x for p in zip(target.elts, parts, strict=True) for x in self.assign(node, *p)
        ]

    def loop(self, node: Any) -> list[Any]:
        """A loop over a range or a tuple. Any other counts through its arrays."""
        is_listed = isinstance(node.iter, ast.Tuple | ast.List) and isinstance(
            node.target, ast.Name
        )
        if called(node.iter) == "range" or is_listed:
            node.body, before = self.block(node.body), []
            for i, end in enumerate([] if is_listed else node.iter.args):
                calls = {called(x) for x in ast.walk(end)} - {"", "len"}
                if calls or names_in([end]) & names_in(node.body, ast.Store):
                    node.iter.args[i] = self.local("count")  # or Stan would work it out each round
                    before += self.assign(_made(node), node.iter.args[i], end)
            return [*before, node]
        target, source, before = node.target, node.iter, []
        if called(source) == "enumerate" and len(source.args) == 1 and not source.keywords:
            if not isinstance(target, ast.Tuple) or len(target.elts) != 2:
                raise refusal(node, "enumerate without two names for its pairs")
            (counter, target), (source,) = target.elts, source.args
        else:
            counter = self.local("i")
        pairs = [(target, source)]
        if called(source) == "zip" and len(getattr(target, "elts", ())) == len(source.args):
            pairs = list(zip(target.elts, source.args, strict=True))
        opening, lengths = [], []
        for name, array in pairs:
            if not (is_view(array) or isinstance(array, ast.Tuple)) or (
                names_in([array]) & names_in(node.body, ast.Store)
            ):
                before += self.assign(node, whole := self.local("items"), array)
                array = whole
            opening += self.assign(_made(node), name, ast.Subscript(array, counter, ast.Load()))
            lengths.append(_call("len", array))
        node.target = _in_context(counter, ast.Store)
        node.iter = _call("range", _call("min", *lengths) if len(lengths) > 1 else lengths[0])
        node.body = opening + self.block(node.body)
        return [*before, node]

    def without_returns(self, body: list[Any], result: Any) -> list[Any]:
        if not _returns(body):
            return body
        at = next(i for i, node in enumerate(body) if _returns([node]))
        before, node, rest = body[:at], body[at], body[at + 1 :]
        if isinstance(node, ast.Return):
            return before + self.returned(node, result)
        if isinstance(node, ast.If):
            going_on = [x for x in (node.body, node.orelse) if not always_leaves(x)]
            if len(going_on) < 2 or not rest:
                for branch in going_on:
                    branch += rest
                node.body = self.without_returns(node.body, result)
                node.orelse = self.without_returns(node.orelse, result)
                return [*before, node]
        done = self.local("done")
        opening = self.assign(_made(node), done, ast.Constant(False))
        return before + opening + self.flagged([node, *rest], result, done.id, in_loop=False)

    def returned(self, node: Any, result: Any) -> list[Any]:
        if result is None or node.value is None:
            return []
        return self.assign(node, copy.deepcopy(result), node.value)

    def flagged(self, body: list[Any], result: Any, done: str, *, in_loop: bool) -> list[Any]:
        """The block with a flag in place of each return, which skips all that follows."""
        for at, node in enumerate(body):
            if isinstance(node, ast.Return):
                leave = _code(node, f"{done} = True" + "; break" * in_loop)
                return [*body[:at], *self.returned(node, result), *leave]
            if _returns([node]):
                is_loop = not isinstance(node, ast.If)
                node.body = self.flagged(node.body, result, done, in_loop=in_loop or is_loop)
                node.orelse = self.flagged(node.orelse, result, done, in_loop=in_loop)
                rest = self.flagged(body[at + 1 :], result, done, in_loop=in_loop)
                if in_loop:
                    return [*body[: at + 1], *_code(node, f"if {done}: break" * is_loop), *rest]
                (guard,) = _code(node, f"if not {done}: pass")
                guard.body = rest
                return [*body[: at + 1], *[guard] * bool(rest)]
        return body


class _Spelling(ast.NodeTransformer):
    """Gives locals their new names, and gives back its name to a constant from outside."""

    def __init__(self, routine: Routine, spelled: dict[str, ast.expr], owner: Flattener) -> None:
        self.routine, self.spelled, self.owner = routine, spelled, owner

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return _in_context(self.spelled.get(node.id, node), type(node.ctx))

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        line = self.routine.lines.get(node.lineno, "").encode()
        written = line[node.col_offset : node.end_col_offset].decode(errors="ignore")
        if not isinstance(node.value, float) or not written.isidentifier() or written == "pi":
            return node
        if (key := (written, node.value)) not in self.owner.constants:
            self.owner.constants[key] = self.owner.names.new(written)
        return ast.Name(self.owner.constants[key], ast.Load())


def _comments(routine: Routine) -> dict[int, tuple[str, bool]]:
    """By line number, each comment and whether it stands alone."""
    found, first = {}, min(routine.lines)
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(
            io.StringIO("".join(routine.lines.values())).readline
        ):
            text = token.string.lstrip("#").strip()
            if token.type == tokenize.COMMENT and not text.startswith(("type:", "noqa", "fmt:")):
                found[first + token.start[0] - 1] = text, token.line.lstrip().startswith("#")
    return found


def _annotated(
    body: list[Any], routine: Routine, comments: dict[int, tuple[str, bool]]
) -> list[Any]:
    out = []
    for node in body:
        first = node.lineno
        while comments.get(first - 1, ("", False))[1]:
            first -= 1
        above = "\n".join(comments.pop(line)[0] for line in range(first, node.lineno))
        last = node.lineno if hasattr(node, "body") else node.end_lineno or node.lineno
        beside = [comments.pop(x)[0] for x in range(node.lineno, last + 1) if x in comments]
        node.routine, node.remark = routine, " ".join(beside)
        for part in ("body", "orelse") if hasattr(node, "body") else ():
            setattr(node, part, _annotated(getattr(node, part), routine, comments))
        out += [*[_like(node, ast.Expr(ast.Constant(above)))] * bool(above), node]
    return out


def _like(node: Any, made: Any) -> Any:
    """A new statement on the line of an old one."""
    made.routine, made.lineno, made.remark = node.routine, node.lineno, ""
    return made


def _made(node: Any, routine: Routine | None = None) -> Any:
    """A stand-in for a statement, which leaves its remark with it."""
    node.routine = routine or node.routine
    return _like(node, ast.Pass())


def _code(node: Any, text: str) -> list[Any]:
    made = statements(text)
    for x in walk(made):
        if isinstance(x, ast.stmt):
            _like(node, x)
    return made


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _copied(node: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(ast.Name("np", ast.Load()), "copy", ast.Load()), [node], [])


def _in_context(node: Any, context: type = ast.Load) -> Any:
    node = copy.copy(node)
    if hasattr(node, "ctx"):
        node.ctx = context()
    return node


def _stem(node: ast.expr) -> str:
    return is_self(root(node)) or getattr(root(node), "id", "value")


def _interfere(targets: list[ast.expr], values: list[ast.expr]) -> bool:
    """Whether assigning to the targets might change the values."""
    shared = bool(names_in(targets, ast.Store) & names_in(values))
    changed = [x for x in walk(targets) if isinstance(getattr(x, "ctx", None), ast.Store)]
    if any(isinstance(x, ast.Subscript) or is_self(x) for x in changed):  # which views may share
        return not all(isinstance(x, ast.Constant | ast.Name) for x in values) or shared
    return shared


def _returns(body: list[Any]) -> bool:
    return any(isinstance(x, ast.Return) for x in walk(body))
