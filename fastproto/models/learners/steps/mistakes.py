"""Code that Python would run, but not as its author meant. Each is refused with its line."""

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import fields
from types import FunctionType
from typing import Any

from fastproto.errors import InputError
from fastproto.models.learners.steps.declared import GROWING, STEPS, STIMULI, Axes
from fastproto.models.learners.steps.memory import grows
from fastproto.models.learners.steps.source import Routine, global_names, quote
from fastproto.models.learners.steps.trees import called, is_self, items
from fastproto.models.parameters import Parameter

_AS_DATACLASS = (
    "Put @dataclass(frozen=True, kw_only=True) above the class, and give each option a type and "
    "a default, as in `decay: float = 0.5`."
)


def check_class(kind: type, base: type) -> None:
    """When a subclass of `base` is defined."""
    own = {name: x for name, x in vars(kind).items() if isinstance(x, FunctionType)}
    if "__init__" in own:
        raise _error(own["__init__"], f"A learner has no __init__. {_AS_DATACLASS}")
    for name in _reachable(kind, base) & own.keys() & set(dir(base)) - STEPS.keys():
        raise _error(own[name], f"Every learner has a method {name} already. Rename this one.")


def check_options(learner: Any) -> None:
    """A class that is no dataclass cannot change the default of an option that it inherits."""
    for kind in type(learner).__mro__:
        if "__dataclass_fields__" in vars(kind):
            break
        for name in vars(kind).keys() & {option.name for option in fields(learner)}:
            raise InputError(f"{kind.__name__} sets the option {name} in vain. {_AS_DATACLASS}")


def check_parameters(kind: type, parameters: Sequence[Parameter], base: type) -> None:
    """In a step, a parameter hides an option or a class constant of the same name."""
    names = {name for p in parameters for name in (p.name, p.plain_name)}
    for name, value in _members(kind, base).items():
        if name in names and not isinstance(value, FunctionType):
            raise InputError(
                f"{kind.__name__} sets {name} in vain, since that is a parameter. To hold it, pass "
                f"fixed={{{name!r}: ...}}. Otherwise rename one of the two."
            )


def check_members(kind: type, state: Collection[str], base: type) -> None:
    """A class constant is no starting value, and a method that is never run may be misnamed."""
    reachable = _reachable(kind, base)
    missing = {len(arguments) + 1 for name, arguments in STEPS.items() if not hasattr(kind, name)}
    for name, member in _members(kind, base).items():
        if not isinstance(member, FunctionType):
            if name in state:
                raise InputError(
                    f"{kind.__name__} sets {name} in vain, since that is state, which begins at "
                    "zero. Give it its first value in start. Otherwise rename one of the two."
                )
        elif name not in reachable and not hasattr(base, name):
            code = member.__code__
            if code.co_argcount in missing and set(global_names(code)) & set(state):
                raise _error(member, f"No step calls {name}. The steps are {', '.join(STEPS)}.")


def _members(kind: type, base: type) -> dict[str, Any]:
    """What a class and its parents add to `base`, by name."""
    own = (x for x in reversed(kind.__mro__) if x not in base.__mro__)
    return {name: member for x in own for name, member in vars(x).items()}


def _reachable(kind: type, base: type) -> set[str]:
    """The steps, and every name that they or the methods that they name use."""
    found, pending = set[str](), list(STEPS)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            methods = (vars(x).get(name) for x in kind.__mro__ if x not in base.__mro__)
            for method in (getattr(x, "fget", x) for x in methods):
                if isinstance(method, FunctionType):
                    pending += global_names(method.__code__)
    return found


def _error(function: FunctionType, problem: str) -> InputError:
    code = function.__code__
    return InputError(f"{problem}\n{quote(code.co_filename, code.co_firstlineno)}")


def check_routines(routines: Mapping[str, Routine], state: Mapping[str, Axes]) -> None:
    for name, routine in routines.items():
        _check_aliases(routine, routines, state)
        _check_sums_of_truths(routine)
        if name in STEPS:
            _check_arguments(routine, name)
            _check_results(routine, routines, routine.arguments[-1] if name == "weigh" else None)
    if "start" in routines:
        absent = {*GROWING, *GROWING.values(), STIMULI, *(x for x in state if grows(state[x]))}
        _check_start(routines, absent)


def _check_sums_of_truths(routine: Routine) -> None:
    for node in ast.walk(routine.tree):
        match node:
            case ast.BinOp(ast.Compare(), ast.Add(), ast.Compare()):
                raise routine.error(
                    node, "NumPy adds two truths to one truth. Put int() round each."
                )


def _check_arguments(step: Routine, name: str) -> None:
    """Arguments come by position. They may have other names, but not each other's."""
    given, roles = step.arguments, STEPS[name]
    if len(given) != len(roles) or any(x in roles and x != roles[i] for i, x in enumerate(given)):
        signature = f"{name}({', '.join(['self', *roles])})"
        raise step.error(step.tree, f"This step must be written {signature}.")


def _check_results(step: Routine, routines: Mapping[str, Routine], evidence: str | None) -> None:
    hint = "Fill in evidence[c] or evidence[:], and keep all else in the state."
    for node in ast.walk(step.tree):
        if isinstance(node, ast.Return) and _gives_value(node, routines):
            raise step.error(node, f"What a step returns is not used. {hint}")
        targets = node.targets if isinstance(node, ast.Assign) else []
        names = (x for target in targets for x in items(target))
        if evidence and any(getattr(x, "id", None) == evidence for x in names):
            raise step.error(node, f"This makes a new array, and leaves the evidence at 0. {hint}")


def _gives_value(node: ast.Return, routines: Mapping[str, Routine]) -> bool:
    if node.value is None or ast.unparse(node.value) == "None":
        return False
    if (inner := routines.get(called(node.value).removeprefix("self."))) is None:
        return True
    return any(
        isinstance(x, ast.Return) and _gives_value(x, routines) for x in ast.walk(inner.tree)
    )


def _check_aliases(
    routine: Routine, routines: Mapping[str, Routine], state: Mapping[str, Axes]
) -> None:
    """Assigning to an array of the state writes into it, so another name for it changes too."""
    replaced = {
        is_self(target)
        for each in _with_callees(routine, routines)
        for node in _assignments(each)
        for targets in node.targets
        for target in items(targets)
    }
    for node in _assignments(routine):
        if not isinstance(node.targets[0], ast.Name | ast.Tuple):
            continue
        for value in items(node.value):
            name, indices = is_self(value), 0
            if isinstance(value, ast.Subscript):
                name = is_self(value.value)
                indices = sum(not isinstance(x, ast.Slice) for x in items(value.slice))
            if name and name in replaced and indices < len(state[name]):
                raise routine.error(
                    node,
                    f"This is the same memory as self.{name}, and changes when that is assigned. "
                    "Add .copy().",
                )


def _check_start(routines: Mapping[str, Routine], absent: set[str]) -> None:
    for routine in _with_callees(routines["start"], routines):
        for node in ast.walk(routine.tree):
            if is_self(node) in absent:
                raise routine.error(
                    node,
                    f"In start there is no trial yet, so nothing in self.{is_self(node)}. Each new "
                    "entry begins at zero: keep the difference from the starting value there.",
                )


def _assignments(routine: Routine) -> list[ast.Assign]:
    return [node for node in ast.walk(routine.tree) if isinstance(node, ast.Assign)]


def _with_callees(routine: Routine, routines: Mapping[str, Routine]) -> Iterator[Routine]:
    yield routine
    for node in ast.walk(routine.tree):
        if inner := routines.get(called(node).removeprefix("self.")):
            yield from _with_callees(inner, routines)
