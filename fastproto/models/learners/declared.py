"""The names that a learner's ``self`` provides while its steps run."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastproto.compiler.interface import (
    COUNTERS,
    GROWING,
    SIZES,
    STEPS,
    STIMULI,
    Axes,
    Component,
    Interface,
)
from fastproto.data.layout import Layout
from fastproto.errors import InputError
from fastproto.models.parameters import Parameter

_RESPONSE_OPTIONS = {
    name: f"self.{name} only says whether that response option is on, and the option is applied "
    "after the steps. To use one here, declare a parameter of your own."
    for name in ("lapse", "temperature", "bias")
}
_LOG_LIMIT = 100.0  # log_x is clipped here, so that products of a few parameters stay finite


class Declared(NamedTuple):
    """A learner's names, for trials of one layout.

    Attributes:
        parameters: by each name that a step may use, so ``log_r`` is there as ``r`` too.
        state: the axes of each array.
        constants: what `StepLearner.constants` adds to the options.
        columns: for each name, its column of the trials. None means the features, in the file's
            units.
        components: the learners that it combines, whose names are among the above.
    """

    layout: Layout
    parameters: dict[str, Parameter]
    state: dict[str, Axes]
    constants: dict[str, Any]
    columns: dict[str, str | None]
    components: tuple[Component, ...] = ()

    @property
    def interface(self) -> Interface:
        """The description of the learner that the compiler needs."""
        layout = self.layout
        named: dict[Any, Axes] = {layout.categories: ("category",), layout.features: ("feature",)}
        axes = {
            name: named.get(p.labels, (p.size,)) if p.labels else ()
            for name, p in self.parameters.items()
        }
        sizes = len(layout.categories), len(layout.features)
        columns = {name: () if x else ("feature",) for name, x in self.columns.items()}
        return Interface(
            *sizes,
            axes,
            self.state,
            self.constants,
            _RESPONSE_OPTIONS,
            real_rewards=bool(layout.reward_scale),
            columns=columns,
            components=self.components,
        )

    def names_of(self, parameters: Collection[str | None]) -> list[str]:
        """All the names by which a step can read these parameters."""
        return [name for name, p in self.parameters.items() if p.name in parameters]

    def labels(self, axis: str | int) -> Sequence[str]:
        """The names along an axis that does not grow."""
        if isinstance(axis, int):
            return [str(i) for i in range(axis)]
        return self.layout.categories if axis == "category" else self.layout.features

    def size(self, axis: str | int) -> int:
        return len(self.labels(axis))

    def value(self, name: str, values: Mapping[str, np.ndarray], dtype: type = float) -> np.ndarray:
        """The value of ``self.<name>``, for a parameter, to the precision of `dtype`."""
        p = self.parameters[name]
        if name == p.name:
            return values[name]
        least = -math.inf if p.may_vanish else -_LOG_LIMIT
        with np.errstate(over="ignore"):  # in float32, whose exponential NumPy vectorises
            clipped = np.asarray(values[p.name], dtype).clip(least, _LOG_LIMIT)
            return np.asarray(np.exp(clipped), float)


def declare(
    layout: Layout,
    parameters: Sequence[Parameter],
    states: Sequence[Any],
    constants: Mapping[str, Any],
    columns: Mapping[str, str | None],
) -> Declared:
    """Check a learner's declarations. `states` has each class's `state`, base classes first."""
    known = (*SIZES, *GROWING)
    if wrong := [x for x in states if not isinstance(x, Mapping)]:
        raise InputError(f"state must be a dict from each name to its axes; got {wrong[0]!r}.")
    state = {name: x for each in states for name, x in each.items()}
    axes = {name: (x,) if isinstance(x, str | int) else tuple(x) for name, x in state.items()}
    for name, own in axes.items():
        if not all(x in known or (isinstance(x, int) and x > 0) for x in own):
            raise InputError(
                f"Each axis of the state {name!r} must be a length or one of "
                f"{', '.join(map(repr, known))}; got {own!r}."
            )
    named = {p.name: p for p in parameters}
    named |= {p.plain_name: p for p in parameters if p.plain_name and p.plain_name not in STEPS}
    taken = {*STEPS, *SIZES.values(), *COUNTERS, STIMULI}
    for name in (*named, *axes, *constants):
        if name in taken or not str(name).isidentifier():
            raise InputError(
                f"Each parameter and state needs a Python name of its own; {name!r} is "
                f"{'taken' if name in taken else 'not one'}. Rename it."
            )
        taken.add(name)
    for name, column in columns.items():
        if name in (*taken, "x") or not name.isidentifier():
            raise InputError(
                f"The column {name!r} needs a Python name of its own on self. Give it one, as in "
                f"columns = {{'my_name': {column!r}}}."
            )
    return Declared(layout, named, axes, dict(constants), dict(columns))
