"""From a learner's methods to syntax trees that stand alone.

Every name from outside a function is looked up once and replaced, so that what remains is:

    local names, and Python's builtins
    numbers, and tuples of whole numbers    options and constants; dead branches are dropped
    self.<name>                             a parameter, state, a size, a counter or `Steps.data`
    math.<name>, np.<name>, fp.<name>       however they were imported
    self.<name>(...), <name>(...)           another routine, with all its arguments by position

``sum``, ``min``, ``max``, ``any`` and ``all`` over a generator become loops. The code generators
and the Stan translator all start from this form.
"""

import ast
import builtins
import copy
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from fastproto.errors import InputError
from fastproto.models.learners.steps.declared import (
    COUNTERS,
    SIZES,
    STEPS,
    STIMULI,
    Axes,
    Declared,
)
from fastproto.models.learners.steps.source import Routine, global_names, parse
from fastproto.models.learners.steps.trees import (
    expression,
    in_simpler_terms,
    is_self,
    make_power_real,
    small_counts,
    unroll_reductions,
)

_MISSING = object()
_BUILTINS = (
    "abs all any bool enumerate float int len max min pow print range reversed round sum zip"
)
_REFUSED = (
    *(ast.Lambda, ast.FunctionDef, ast.ClassDef, ast.Global, ast.Nonlocal, ast.Import),
    *(ast.ImportFrom, ast.Try, ast.With, ast.Delete, ast.Yield, ast.YieldFrom, ast.Match),
    *(ast.Dict, ast.DictComp, ast.Set, ast.SetComp, ast.Starred, ast.NamedExpr),
)


def where(condition: Any, yes: Any, no: Any) -> Any:
    """`yes` if the condition holds and otherwise `no`: a choice in a step that keeps it on lanes.

    Both are computed, so neither may fail.

        rate = fp.where(error > 0, self.gain_rate, self.loss_rate)
    """
    return np.where(condition, yes, no)[()]


def largest(x: float) -> float:
    """x itself or, on lanes, the largest x of all the parameter values that run together.

    It can bound a loop whose length depends on the parameters, if `where` makes the extra turns
    change nothing.
    """
    return x


@dataclass
class Steps:
    """A learner's code for one layout.

    Attributes:
        routines: the steps that it defines, and all that they call.
        parameters, state: the names of those that the routines use, the latter with their axes.
        data: the real numbers and arrays among the options and constants that they use.
        lookups: how each outside name was found and what it was, to notice when one changes.
    """

    declared: Declared
    routines: dict[str, Routine] = field(default_factory=dict)
    parameters: list[str] = field(default_factory=list)
    state: dict[str, Axes] = field(default_factory=dict)
    data: dict[str, np.ndarray] = field(default_factory=dict)
    lookups: list[tuple[Callable[[], Any], Any, Any]] = field(default_factory=list)

    def is_current(self) -> bool:
        """Whether every function and constant is still what it was when this was read."""
        return all(
            find() is found if copied is None else np.array_equal(find(), copied)
            for find, found, copied in self.lookups
        )

    def uses(self, *names: str) -> bool:
        """Whether any routine reads one of these attributes of ``self``."""
        nodes = (node for routine in self.routines.values() for node in ast.walk(routine.tree))
        return any(is_self(node) in names for node in nodes)


def read_steps(learner: Any, declared: Declared) -> Steps:
    reader = _Reader(learner, Steps(declared))
    for name in STEPS:
        if (function := reader.look_up(partial(getattr, type(learner), name, None))) is not None:
            reader.read(function, name, is_method=True)
    if not type(learner).constants.__module__.startswith("fastproto."):
        for name, value in declared.constants.items():
            find = partial(lambda key: learner.constants(declared.layout)[key], name)
            reader.steps.lookups.append((find, value, copy.deepcopy(value)))
    return reader.steps


class _Reader:
    def __init__(self, learner: Any, steps: Steps) -> None:
        self.learner, self.steps = learner, steps
        self.names: dict[FunctionType, str] = {}

    def look_up(self, find: Callable[[], Any]) -> Any:
        found = find()
        mutable = isinstance(found, np.ndarray | list)
        self.steps.lookups.append((find, found, copy.deepcopy(found) if mutable else None))
        return found

    def read(self, function: FunctionType, name: str, *, is_method: bool) -> str:
        """Add a function to the routines, and give its name there."""
        if name not in STEPS:  # a step that another step calls is read a second time
            if function in self.names:
                return self.names[function]
            self.names[function] = name
        self.look_up(partial(getattr, function, "__code__"))
        routine = parse(function, is_method=is_method)
        _Resolver(self, function, routine).run()
        routine.tree.name, self.steps.routines[name] = name, routine
        return name

    def fresh(self, name: str) -> str:
        declared = self.steps.declared
        taken = {*STEPS, *self.names.values(), *self.steps.data, *declared.state}
        while name in taken or name in declared.parameters:
            name += "_"
        return name


class _Resolver(ast.NodeTransformer):
    """Rewrites one routine's tree in place."""

    def __init__(self, reader: _Reader, function: FunctionType, routine: Routine) -> None:
        self.reader, self.function, self.routine = reader, function, routine
        self.steps, self.declared = reader.steps, reader.steps.declared
        arguments = routine.tree.args
        if arguments.vararg or arguments.kwarg:
            raise routine.error(routine.tree, "A step's function must name each of its arguments.")
        arguments.args = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
        if routine.is_method and not arguments.args:
            raise routine.error(routine.tree, "A step's first argument must be self.")
        self.this = arguments.args[0].arg if routine.is_method else None
        stored = (x for x in ast.walk(routine.tree) if isinstance(x, ast.Name))
        self.locals = {x.id for x in stored if isinstance(x.ctx, ast.Store)}
        self.locals |= {argument.arg for argument in arguments.args}
        self.small = small_counts(routine.tree)

    def run(self) -> None:
        tree = self.routine.tree
        names = ["self"] * self.routine.is_method + self.routine.arguments
        tree.args = ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])
        tree.decorator_list, tree.returns = [], None
        tree.body = unroll_reductions(self.block(tree.body), self.routine) or [ast.Pass()]
        ast.fix_missing_locations(tree)

    def visit(self, node: Any) -> Any:
        if isinstance(node, _REFUSED):
            raise self.routine.error(
                node,
                "This cannot be compiled. A step is made of assignments, for, while, if and calls.",
            )
        found = super().visit(node)
        return ast.copy_location(found, node) if isinstance(found, ast.expr) else found

    # Statements.

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        kept: list[ast.stmt] = []
        for statement in body:
            found = self.visit(statement)
            kept += found if isinstance(found, list) else [found]
            if kept and isinstance(kept[-1], ast.Return | ast.Continue | ast.Break):
                break
        return kept

    def visit_If(self, node: ast.If) -> Any:
        node.test = self.visit(node.test)
        if isinstance(node.test, ast.Constant):
            return self.block(node.body if node.test.value else node.orelse)
        node.body, node.orelse = self.block(node.body) or [ast.Pass()], self.block(node.orelse)
        return node

    def visit_For(self, node: ast.For | ast.While) -> Any:
        if node.orelse:
            raise self.routine.error(node, "A loop in a step cannot have an else.")
        body, node.body = node.body, []
        self.generic_visit(node)
        node.body = self.block(body) or [ast.Pass()]
        return node

    visit_While = visit_For

    def visit_Expr(self, node: ast.Expr) -> Any:
        node.value = self.visit(node.value)
        return [] if isinstance(node.value, ast.Constant) else node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if node.value is None:
            return []
        return self.visit(ast.copy_location(ast.Assign([node.target], node.value), node))

    # Expressions whose value is known already.

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        test = self.visit(node.test)
        if isinstance(test, ast.Constant):
            return self.visit(node.body if test.value else node.orelse)
        return ast.IfExp(test, self.visit(node.body), self.visit(node.orelse))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        kept = []
        for operand in node.values:
            value = self.visit(operand)
            known = isinstance(value, ast.Constant)
            decides = known and bool(value.value) == isinstance(node.op, ast.Or)
            if not known or decides or operand is node.values[-1]:
                kept.append(value)
            if decides:
                break
        return kept[0] if len(kept) == 1 else ast.BoolOp(node.op, kept)

    def visit_Compare(self, node: ast.Compare | ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if any(isinstance(x, ast.Name | ast.Subscript) for x in ast.walk(node)):
            return node
        whole = ast.fix_missing_locations(ast.Expression(node))
        return ast.Constant(eval(compile(whole, self.routine.file, "eval")))

    visit_UnaryOp = visit_Compare

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        for side in ("left", "right"):  # an array of whole numbers, which `constant` made a tuple
            if isinstance(x := getattr(node, side), ast.Tuple):
                setattr(node, side, ast.Call(expression("np.array"), [x], []))
        if isinstance(node.op, ast.Pow):
            make_power_real(node, self.small)
            base = node.left.value if isinstance(node.left, ast.Constant) else 0
            if isinstance(base, int | float) and base < 0:
                node.left = ast.UnaryOp(ast.USub(), ast.Constant(-base))  # which prints in brackets
        return node

    # Names.

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id == self.this:
            raise self.routine.error(
                node, "A step can pass self on only as the first argument of your own function."
            )
        return node if node.id in self.locals else self.constant(node, node.id, self.outside(node))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if isinstance(node.value, ast.Name) and node.value.id == self.this:
            return self.own(node)
        if (found := self.outside(node)) is not _MISSING:
            return self.constant(node, node.attr, found)
        node.value = self.visit(node.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        base: ast.expr = node
        while isinstance(base, ast.Subscript):
            base = base.value
        name = is_self(base)
        if isinstance(node.ctx, ast.Store) and name and name not in self.declared.state:
            raise self.unwritable(node, name)
        return node

    def unwritable(self, node: ast.expr, name: str) -> InputError:
        return self.routine.error(
            node,
            f"A step may change only the learner's state, and {name!r} is not declared in state. "
            "Declare it there, as () for one number, or use a local name.",
        )

    def own(self, node: ast.Attribute) -> ast.expr:
        """An attribute of ``self``."""
        name, declared, steps = node.attr, self.declared, self.steps
        if name in declared.state:
            steps.state[name] = declared.state[name]
        elif isinstance(node.ctx, ast.Store):
            raise self.unwritable(node, name)
        elif name in declared.parameters:
            steps.parameters += [name] * (name not in steps.parameters)
        elif name not in (*SIZES.values(), *COUNTERS, STIMULI):
            if getter := self.getter(name):
                return self.call(ast.copy_location(ast.Call(node, [], []), node), getter, True)
            return self.constant(node, name, self.attribute(node))
        return ast.Attribute(ast.Name("self", ast.Load()), name, node.ctx)

    def getter(self, name: str) -> Any:
        """The function of a property that has its value only while a step runs, if this is one."""
        learner = self.reader.learner
        find = partial(getattr, type(learner), name, None)
        if not isinstance(find(), property):
            return None
        function = self.reader.look_up(find).fget
        reads_parameter = self.declared.parameters.keys() & global_names(function.__code__)
        return function if reads_parameter or not hasattr(learner, name) else None

    def attribute(self, node: ast.Attribute) -> Any:
        learner, name = self.reader.learner, node.attr
        if name in ("lapse", "temperature", "bias") and not callable(getattr(learner, name)):
            raise self.routine.error(
                node,
                f"self.{name} only says whether that response option is on, and the option is "
                "applied after the steps. To use one here, declare a parameter of your own.",
            )
        if name in self.declared.constants:
            return self.declared.constants[name]
        if not hasattr(learner, name):
            known = ", ".join([*self.declared.parameters, *self.declared.state]) or "none"
            raise self.routine.error(
                node, f"The learner has no {name!r}. Its parameters and state are: {known}."
            )
        self.reader.look_up(partial(getattr, type(learner), name, None))
        return getattr(learner, name)

    def outside(self, node: ast.expr) -> Any:
        """What a global or enclosed name, or an attribute of such a module, stands for."""
        if isinstance(node, ast.Attribute):
            owner = self.outside(node.value)
            if not isinstance(owner, ModuleType | type):
                return _MISSING
            find: Callable[[], Any] = partial(getattr, owner, node.attr, _MISSING)
        elif not isinstance(node, ast.Name) or node.id in self.locals:
            return _MISSING
        elif node.id in (enclosed := self.function.__code__.co_freevars):
            cell = (self.function.__closure__ or ())[enclosed.index(node.id)]
            find = partial(getattr, cell, "cell_contents")
        else:
            find = partial(
                self.function.__globals__.get, node.id, vars(builtins).get(node.id, _MISSING)
            )
        if (found := self.reader.look_up(find)) is _MISSING:
            raise self.routine.error(node, f"{ast.unparse(node)} is not defined.")
        return found

    def constant(self, node: ast.expr, name: str, value: Any) -> ast.expr:
        """A value from outside: in the code if it can shape it, and otherwise among the data."""
        value = value.item() if isinstance(value, np.generic) else value
        is_option = isinstance(node, ast.Attribute) and ast.unparse(node.value) == self.this
        if isinstance(value, int | str | None) or (isinstance(value, float) and not is_option):
            return ast.Constant(value)
        if library := _library_name(value):
            return expression(library)
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.array(None)
        if array.ndim == 1 and array.size and array.dtype.kind in "biuU":
            return ast.Tuple([ast.Constant(item) for item in array.tolist()], ast.Load())
        if array.dtype.kind not in "biuf":
            raise self.routine.error(
                node,
                f"{ast.unparse(node)} cannot be compiled. A step may use numbers, arrays of "
                "numbers, math, NumPy, fp.where and functions written with those.",
            )
        if not is_option and not np.array_equal(self.steps.data.get(name, ()), array):
            name = self.reader.fresh(name)
        self.steps.data[name] = array.astype(float)
        return expression(f"self.{name}")

    # Calls.

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function, is_method = self.callee(node.func)
        if not isinstance(function, FunctionType) or _library_name(function):
            self.generic_visit(node)
            return ast.fix_missing_locations(ast.copy_location(in_simpler_terms(node), node))
        if function.__module__.partition(".")[0] in ("scipy", "numpy", "random", "statistics"):
            return self.constant(node.func, "", function)  # which refuses it
        if not is_method and node.args and ast.unparse(node.args[0]) == self.this:
            node.args, is_method = node.args[1:], True  # as in Parent.weigh(self, x, evidence)
        return self.call(node, function, is_method)

    def call(self, node: ast.Call, function: FunctionType, is_method: bool) -> ast.expr:
        """A call of another routine, with every argument by position."""
        if function in self.reader.names and self.reader.names[function] not in self.steps.routines:
            raise self.routine.error(node, "A step's function cannot call itself. Write a loop.")
        try:
            keywords: dict[Any, ast.expr] = {
                keyword.arg: keyword.value for keyword in node.keywords
            }
            bound = inspect.signature(function).bind(*[None] * is_method, *node.args, **keywords)
        except TypeError as error:
            raise self.routine.error(node, f"This call does not fit: {error}.") from None
        bound.apply_defaults()
        name = self.reader.read(function, self.reader.fresh(function.__name__), is_method=is_method)
        arguments = [
            self.visit(x) if isinstance(x, ast.expr) else self.constant(node, key, x)
            for key, x in list(bound.arguments.items())[is_method:]
        ]
        return ast.Call(expression("self." * is_method + name), arguments, [])

    def callee(self, node: ast.expr) -> tuple[Any, bool]:
        """The function that is called, and whether it takes ``self``."""
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == self.this:
            found = self.attribute(node)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "super()":
            parent = super(self.outside(ast.Name("__class__")), self.reader.learner)
            if (found := getattr(parent, node.attr, None)) is None:
                raise self.routine.error(node, f"The parent class has no {node.attr}.")
        else:
            found = self.outside(node)
        if inspect.ismethod(found) and found.__self__ is self.reader.learner:
            return found.__func__, True
        return getattr(found, "py_func", found), False  # which Numba's decorators leave


def _library_name(value: Any) -> str | None:
    """The one spelling of something that Numba may know."""
    name = getattr(value, "__name__", "")
    is_error = isinstance(value, type) and issubclass(value, Exception)
    if value is where or value is largest:
        return f"fp.{name}"
    if getattr(builtins, name, _MISSING) is value and (is_error or name in _BUILTINS.split()):
        return name
    homes = {"math": math, "np": np, "np.linalg": np.linalg}
    return next((f"{x}.{name}" for x in homes if vars(homes[x]).get(name, _MISSING) is value), None)
