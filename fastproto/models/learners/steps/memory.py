"""Where each of a learner's names lies in the two memories of `kernels.learners.loops`."""

import math
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from fastproto.kernels.learners.choice import BIAS
from fastproto.kernels.learners.loops import STIMULUS
from fastproto.models.learners.steps.declared import GROWING, Axes
from fastproto.models.learners.steps.reading import Steps

ROOM = {"stimulus": "series_stimuli", "trial": "series_trials"}  # fields of a `Moment`
TABULATED = 32  # the most distinct stimuli of a series whose pairs are kept in a table
SPARE = 2  # rows for functions that work lane by lane

type Shape = tuple[int | str, ...]  # lengths, and the names of axes that grow


class Location(NamedTuple):
    """An array, or with no axes one number.

    Attributes:
        varies: whether it has a value for each lane, and so lies in ``own``.
        before: the shapes of all that lies before it.
    """

    varies: bool
    before: tuple[Shape, ...]
    shape: Shape

    @property
    def memory(self) -> str:
        return "own" if self.varies else "shared"

    @property
    def offset(self) -> str:
        return size_code(*self.before)


def size_code(*shapes: Shape) -> str:
    """The code for the room that arrays of these shapes take together."""
    fixed = size(*(shape for shape in shapes if not grows(shape)))
    growing = (shape for shape in shapes if grows(shape))
    terms = ((f"self.{ROOM[x]}" if isinstance(x, str) else str(x) for x in y) for y in growing)
    return " + ".join([str(fixed), *map(" * ".join, terms)])


@lru_cache(maxsize=1024)  # a sampler asks thousands of times
def size(*shapes: Shape, **room: int) -> int:
    """The room that arrays of these shapes take together, given that of each growing axis."""
    return sum(math.prod(room[x] if isinstance(x, str) else x for x in shape) for shape in shapes)


def extent_code(axis: int | str) -> str:
    """The code for an axis's present length."""
    return f"self.{GROWING[axis]}" if isinstance(axis, str) else str(axis)


class Memory:
    """The places of a learner's parameters, data and state.

    Attributes:
        places: by name.
        used: the shapes in ``own`` (under True) and in ``shared``, in order.
        state: where the state begins and ends in each, as code. It is zeroed for a series.
        traced: the rows of each up to the end of the state that does not grow.
    """

    def __init__(
        self,
        steps: Steps,
        parameters: Mapping[str, Shape],
        varying: Collection[str],
        *,
        has_options: bool,
        tables: Collection[str],
    ) -> None:
        categories, features = (steps.declared.size(axis) for axis in ("category", "feature"))
        self.places: dict[str, Location] = {}
        self.used: dict[bool, list[Shape]] = {
            True: [(categories,), ((BIAS + categories) * has_options,)],
            False: [(STIMULUS + features,)],
        }
        for name, shape in parameters.items():
            self._add(name, True, shape)
        self.spare = size(*self.used[True])
        self.used[True].append((SPARE,))
        for name, array in steps.data.items():
            self._add(name, False, array.shape)
        begins = {kind: size_code(*shapes) for kind, shapes in self.used.items()}
        shapes = {name: shape_of(steps, axes) for name, axes in steps.state.items()}
        for name in [x for x in shapes if not grows(shapes[x])]:
            self._add(name, name in varying, shapes[name])
        self.traced = {kind: size(*shapes) for kind, shapes in self.used.items()}
        for name in [x for x in shapes if grows(shapes[x])]:
            self._add(name, name in varying, shapes[name])
        self.state = {kind: (begins[kind], size_code(*x)) for kind, x in self.used.items()}
        for name in tables:  # which are used only while they fit, and written before they are read
            self.places[name] = Location(True, tuple(self.used[True]), ("stimulus", "stimulus"))
            self.used[True].append((TABULATED, TABULATED))

    def _add(self, name: str, varies: bool, shape: Shape) -> None:
        self.places[name] = Location(varies, tuple(self.used[varies]), shape)
        self.used[varies].append(shape)


def shape_of(steps: Steps, axes: Axes) -> Shape:
    return tuple(axis if axis in GROWING else steps.declared.size(axis) for axis in axes)


def grows(shape: Shape) -> bool:
    return any(axis in GROWING for axis in shape)
