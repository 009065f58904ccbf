"""The names that a step takes from outside: attributes of ``self``, globals and modules."""

import builtins
import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from fastproto.compiler import ir
from fastproto.compiler.frontend import arrays
from fastproto.compiler.frontend.source import global_names
from fastproto.compiler.frontend.variables import Variables
from fastproto.compiler.interface import COUNTERS, GROWING, INPUTS, SIZES, STIMULI, Interface, grows
from fastproto.compiler.ir import Buffer, Depends, Role, Type, const

SELF = object()  # the value of a step's first argument
_MISSING = object()
_MOST_INLINE = 8  # integers of a constant vector that are written into the code
_TYPES = {"b": Type.BOOL, "i": Type.INT, "u": Type.INT, "f": Type.REAL}
ALLOWED = (
    "A step may use numbers, arrays of numbers, math, NumPy, and functions written with those."
)


@dataclass(frozen=True)
class Method:
    """A function and its first argument."""

    function: Any
    owner: Any


class Lookups:
    """Every value that compilation took from outside, to notice when one of them changes."""

    def __init__(self) -> None:
        self._found: dict[Any, tuple[Callable[[], Any], Any, Any]] = {}

    def get(self, key: Any, find: Callable[[], Any], *, by_value: bool = False) -> Any:
        if key not in self._found:
            value = find()
            by_value = by_value or isinstance(value, np.ndarray | list)
            copied = copy.deepcopy(value) if by_value else None
            # A bound method is made anew at each look-up, so it too is compared by value.
            self._found[key] = find, value, value if inspect.ismethod(value) else copied
        return self._found[key][1]

    def attribute(self, owner: Any, name: str) -> Any:
        return self.get((id(owner), name), partial(getattr, owner, name, _MISSING))

    def are_current(self) -> bool:
        return all(
            find() is value if copied is None else np.array_equal(find(), copied)
            for find, value, copied in self._found.values()
        )


class Names(Variables):
    def __init__(self, learner: Any, interface: Interface, lookups: Lookups) -> None:
        super().__init__()
        self.learner, self.interface, self.lookups = learner, interface, lookups
        self.step, self.constants = "", dict[Buffer, np.ndarray]()

    def outside(self, name: str) -> Any:
        """A name that is not local to the present function."""
        function = self.frame.function
        if name in (enclosed := function.__code__.co_freevars):
            cell = (function.__closure__ or ())[enclosed.index(name)]
            found = self.lookups.attribute(cell, "cell_contents")
        else:
            find = partial(function.__globals__.get, name, vars(builtins).get(name, _MISSING))
            is_ours = function.__module__.startswith("fastproto.compiler")
            found = find() if is_ours else self.lookups.get((id(function.__globals__), name), find)
        if found is _MISSING:
            raise self.error(f"{name} is not defined.")
        return self.constant(found, name)

    def member(self, owner: ModuleType | type, name: str) -> Any:
        if (found := self.lookups.attribute(owner, name)) is _MISSING:
            raise self.error(f"{owner.__name__}.{name} is not defined.")
        return self.constant(found, "" if owner.__name__ in ("math", "numpy") else name)

    def own(self, name: str) -> Any:
        """An attribute of ``self``. That of a scalar in memory is an array with no axes."""
        interface = self.interface
        if name in interface.columns:
            if self.step == "start":
                raise self.error(f"In start there is no trial yet, so no value in self.{name}.")
            column = interface.buffer(name, Role.INPUT, interface.columns[name])
            return arrays.view(column, column.shape)
        axes = {STIMULI: ("stimulus", "feature"), **interface.parameters, **interface.state}.get(
            name
        )
        if self.step == "start" and (grows(axes or ()) or name in (*GROWING, *GROWING.values())):
            raise self.error(
                f"In start there is no trial yet, so nothing in self.{name}. Each new entry begins "
                "at zero: store the difference from the starting value there."
            )
        if axes is not None:
            role = Role.STATE if name in interface.state else Role.PARAMETER
            buffer = interface.stimuli if name == STIMULI else interface.buffer(name, role, axes)
            return arrays.view(buffer, tuple(map(interface.length, axes)))
        if name in COUNTERS:
            return INPUTS[name.lstrip("_")]
        if axis := next((axis for axis in SIZES if SIZES[axis] == name), None):
            return interface.length(axis)
        if name in interface.constants:
            return self.constant(interface.constants[name], name, is_option=True)
        return self.inherited(type(self.learner), name)

    def inherited(self, owner: Any, name: str) -> Any:
        """An option, or a member of the learner's class or of a `super` of it."""
        found = self.lookups.attribute(owner, name)
        if name in self.interface.refused and not callable(found):
            raise self.error(self.interface.refused[name])
        if isinstance(found, FunctionType):
            is_static = isinstance(inspect.getattr_static(self.learner, name), staticmethod)
            return found if is_static else Method(found, SELF)
        if isinstance(found, property) and isinstance(getter := found.fget, FunctionType):
            # Outside a step, a helper with the name of a built-in method means that method.
            step_only = {*self.interface.parameters, *getattr(self.learner, "_shadowed", ())}
            if step_only.isdisjoint(global_names(getter.__code__)):
                with suppress(AttributeError):  # raised if it reads what only a step has
                    return self.constant(getter(self.learner), name, is_option=True)
            return self.call(getter, SELF)
        if not hasattr(self.learner, name):
            known = ", ".join([*self.interface.parameters, *self.interface.state]) or "none"
            raise self.error(f"The learner has no {name!r}. Its parameters and state are: {known}.")
        return self.constant(getattr(self.learner, name), name, is_option=True)

    def constant(self, value: Any, name: str, *, is_option: bool = False) -> Any:
        """A Python object as a value at compile time.

        An option's real numbers go into a buffer, so that changing them compiles nothing new.
        """
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, int) or (isinstance(value, float) and not is_option):
            return const(value, name if isinstance(value, float) else "")
        if inspect.ismethod(value) and isinstance(value.__self__, type):
            return Method(value.__func__, value.__self__)
        if callable(value) or isinstance(value, str | ModuleType | None) or value is ...:
            return getattr(value, "py_func", value)  # the function inside one that Numba compiles
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.array(None)
        is_short = array.ndim == 1 and 0 < len(array) <= _MOST_INLINE and array.dtype.kind in "biu"
        if is_short or (array.ndim == 1 and array.dtype.kind == "U"):
            items = tuple(self.constant(item, "") for item in array.tolist())
            return arrays.as_array(self, items) if is_short and value is array else items
        if array.dtype.kind not in _TYPES:
            raise self.error(f"{name} cannot be compiled. {ALLOWED}")
        same = (x for x, y in self.constants.items() if x.name == name and np.array_equal(y, array))
        shape = tuple(map(const, array.shape))
        new = Buffer(name, Role.CONSTANT, shape, next(self.ids), Depends.NOTHING)
        self.constants[buffer := next(same, new)] = array.astype(float)
        found = arrays.view(buffer, shape, _TYPES[array.dtype.kind])
        return found if shape else ir.Load(buffer)
