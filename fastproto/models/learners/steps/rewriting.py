"""Rewrites of a learner's trees that save work and leave its results as they are."""

import ast
import copy
from dataclasses import replace
from typing import Any

import numpy as np

from fastproto.models.learners.steps.declared import SIZES, STEPS, STIMULI
from fastproto.models.learners.steps.memory import TABULATED
from fastproto.models.learners.steps.reading import Steps
from fastproto.models.learners.steps.trees import called, expression, is_self, items, statements

_HOISTED = {"math.exp", "math.log", "math.sqrt", "math.log1p", "math.expm1", "math.tanh"}
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.USub)


def keeping_stimuli(steps: Steps) -> Steps:
    """A copy that may be rewritten, in which ``self.stimuli`` is state that `weigh` fills."""
    steps = replace(steps, routines=copy.deepcopy(steps.routines), state=dict(steps.state))
    if steps.uses(STIMULI):
        steps.state[STIMULI] = ("stimulus", "feature")
        x = steps.routines["weigh"].arguments[0]
        _prepend(
            steps, f"for _f in range(self.n_features): self.{STIMULI}[self.stimulus, _f] = {x}[_f]"
        )
    return steps


def _prepend(steps: Steps, code: str, after: int = 0) -> None:
    weigh = steps.routines["weigh"].tree
    weigh.body[after:after] = statements(code, weigh)


def hoist(steps: Steps) -> dict[str, Any]:
    """Turn each costly expression of parameters alone into one more parameter.

    Returns the code of each, for `evaluate`.
    """
    hoister = _Hoister(steps)
    for routine in steps.routines.values():
        hoister.visit(routine.tree)
    return {name: compile(text, "<parameters>", "eval") for text, name in hoister.found.items()}


@np.errstate(all="ignore")
def evaluate(code: Any, numbers: Any) -> Any:
    """A hoisted expression, where `numbers` has the parameters' arrays and the data."""
    return eval(code, {"math": np, "self": numbers})


class _Hoister(ast.NodeTransformer):
    def __init__(self, steps: Steps) -> None:
        declared, self.found = steps.declared.parameters, dict[str, str]()
        self.parameters = {name for name in steps.parameters if declared[name].labels is None}
        self.numbers = self.parameters | {name for name, x in steps.data.items() if not x.ndim}

    def is_fixed(self, node: ast.AST) -> bool:
        match node:
            case ast.BinOp(left, op, right) if isinstance(op, _ARITHMETIC):
                return self.is_fixed(left) and self.is_fixed(right)
            case ast.UnaryOp(ast.USub(), x):
                return self.is_fixed(x)
            case ast.Call(_, [x]) if called(node) in _HOISTED:
                return self.is_fixed(x)
        return is_self(node) in self.numbers or isinstance(node, ast.Constant)

    def visit(self, node: Any) -> Any:
        if self.is_fixed(node):
            inside = list(ast.walk(node))
            costly = any(isinstance(x, ast.Call | ast.Div | ast.Pow) for x in inside)
            if costly and any(is_self(x) in self.parameters for x in inside):
                name = self.found.setdefault(ast.unparse(node), f"_hoisted_{len(self.found)}")
                return ast.copy_location(expression(f"self.{name}"), node)
        return self.generic_visit(node)


def drop_logarithms(steps: Steps) -> bool:
    """If all the evidence is ``math.log(odds)``, keep the odds, and say so.

    Without a temperature or a bias, the choice rule would only undo the logarithm.
    """
    weigh = steps.routines["weigh"]
    evidence, nodes = weigh.arguments[1], list(ast.walk(weigh.tree))
    logged: list[Any] = [
        node
        for node in nodes
        if isinstance(node, ast.Assign)
        and [ast.unparse(getattr(x, "value", x)) for x in node.targets] == [evidence]
        and called(node.value) == "math.log"
        and len(node.value.args) == 1  # type: ignore[attr-defined]
    ]
    if not logged or len(logged) < sum(getattr(x, "id", None) == evidence for x in nodes):
        return False
    for node in logged:
        node.value = node.value.args[0]
    return True


def tabulate(steps: Steps) -> list[str]:
    """Keep the values of each method that depends only on two stimuli and the parameters.

    A series with few distinct stimuli then works out each pair once. Returns the tables' names.
    """
    names = [name for name in steps.routines if name not in STEPS and _is_pairwise(steps, name)]
    outer = [routine for name, routine in steps.routines.items() if name not in names]
    used = {is_self(x) for routine in outer for x in ast.walk(routine.tree)}
    names = [name for name in names if name in used and _reads_parameter(steps, name)]
    few = f"self.series_stimuli <= {TABULATED}"

    def cell(name: str, first: str, second: str) -> str:
        return f"self._table_{name}[{first}, {second}]"

    class LookUp(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.expr:
            self.generic_visit(node)
            if (name := is_self(node.func)) not in names:
                return node
            looked_up = cell(str(name), *map(ast.unparse, node.args))
            (chosen,) = statements(f"{looked_up} if {few} else {ast.unparse(node)}", node)
            return chosen.value  # type: ignore[attr-defined]

    for routine in outer:
        LookUp().visit(routine.tree)
    for name in names:
        steps.state[f"_known_{name}"] = ()
        new, old = "self.stimulus", "_old"
        code = (
            f"if {few} and self._known_{name} < self.n_stimuli:\n"
            f"    self._known_{name} = self.n_stimuli\n"
            f"    for {old} in range(self.n_stimuli):\n"
            f"        {cell(name, new, old)} = self.{name}({new}, {old})\n"
            f"        {cell(name, old, new)} = self.{name}({old}, {new})"
        )
        _prepend(steps, code, after=1)
    return [f"_table_{name}" for name in names]


def _reads_parameter(steps: Steps, name: str) -> bool:
    used = {is_self(x) for x in ast.walk(steps.routines[name].tree)}
    inner = used & steps.routines.keys()
    return bool(used & {*steps.parameters}) or any(_reads_parameter(steps, str(x)) for x in inner)


def _is_pairwise(steps: Steps, name: str) -> bool:
    """Whether a method's two arguments only pick stimuli, and it reads nothing that changes."""
    routine = steps.routines[name]
    nodes = [node for statement in routine.tree.body for node in ast.walk(statement)]
    calls = [x for x in nodes if isinstance(x, ast.Call) and is_self(x.func)]
    rows = [argument for x in calls for argument in x.args] + [
        items(x.slice)[0]
        for x in nodes
        if isinstance(x, ast.Subscript) and is_self(x.value) == STIMULI
    ]
    uses = [x for x in nodes if isinstance(x, ast.Name) and x.id in routine.arguments]
    inner = {str(is_self(x.func)) for x in calls}
    constant = {None, STIMULI, *SIZES.values(), *steps.parameters, *steps.data, *inner}
    returned = [x.value for x in nodes if isinstance(x, ast.Return)]
    return (
        len(routine.arguments) == 2
        and {x.id for x in uses} == set(routine.arguments)
        and set(uses) == set(rows)
        and len(rows) == sum(is_self(x) == STIMULI for x in nodes) + 2 * len(calls)
        and all(is_self(x) in constant for x in nodes)
        and all(_is_pairwise(steps, x) for x in inner)
        and bool(returned)
        and not any(isinstance(x, ast.Tuple | None) for x in returned)
    )
