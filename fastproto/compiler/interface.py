"""What a learner's steps are given: their arguments, and the names that ``self`` holds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastproto import limits
from fastproto.compiler.ir import Buffer, Const, Depends, Role, Type, Var, const

type Axes = tuple[str | int, ...]

STEPS = {  # each step's arguments
    "start": (),
    "weigh": ("x", "evidence"),
    "after_response": ("x", "response", "reward"),
    "learn": ("x", "category"),
}
SIZES = {"category": "n_categories", "feature": "n_features"}
GROWING = {"stimulus": "n_stimuli", "trial": "n_trials"}  # within a series, this trial included
COUNTERS = (*GROWING, *GROWING.values(), "_categories_taught")  # the integers on ``self``
STIMULI = "stimuli"  # [stimulus, feature] the distinct stimuli so far
PROBABILITIES = "_probabilities"  # [component, category] the state that `composition` fills in

# The integers that the trial loop provides, with their ranges. All but the steps' arguments are
# fields of `kernels.learners.loops.Moment`.
_RANGES = {
    **dict.fromkeys(GROWING, (0, limits.TRIALS)),
    **dict.fromkeys((*GROWING.values(), "series_stimuli", "series_trials"), (1, limits.TRIALS)),
    **dict.fromkeys(("category", "response", "categories_taught"), (0, limits.CATEGORIES)),
    "reward": (-1, 1),
}
INPUTS = {name: Var(name, Type.INT) for name in _RANGES}
INPUT_RANGES: dict[Any, tuple[float, float]] = {
    INPUTS[name]: bounds for name, bounds in _RANGES.items()
}
CAPACITY = {"stimulus": INPUTS["series_stimuli"], "trial": INPUTS["series_trials"]}


class Interface(NamedTuple):
    """A learner's names, for trials with so many categories and features.

    Attributes:
        parameters, state: the axes of each.
        constants: numbers and arrays that ``self`` holds in addition to the learner's attributes.
        refused: attributes of the learner that a step must not read, each with the reason.
        real_rewards: whether a reward is any real number, and not just −1, 0 or 1.
        columns: the axes of each further value of a trial, which the trial loop provides after x.
        components: the learners that this one combines. Their names are among the above.
    """

    categories: int
    features: int
    parameters: Mapping[str, Axes]
    state: Mapping[str, Axes]
    constants: Mapping[str, Any]
    refused: Mapping[str, str] = {}
    real_rewards: bool = False
    columns: Mapping[str, Axes] = {}
    components: tuple["Component", ...] = ()

    @property
    def inputs(self) -> dict[str, Var]:
        return INPUTS | ({"reward": Var("reward", Type.REAL)} if self.real_rewards else {})

    def length(self, axis: str | int) -> Const | Var:
        """An axis's length on the present trial."""
        if isinstance(axis, int):
            return const(axis)
        if axis in GROWING:
            return INPUTS[GROWING[axis]]
        return const(self.categories if axis == "category" else self.features, SIZES[axis])

    def buffer(self, name: str, role: Role, axes: Axes) -> Buffer:
        shape = tuple(CAPACITY.get(str(axis)) or self.length(axis) for axis in axes)
        varies = role in (Role.PARAMETER, Role.OUTPUT)
        depends = Depends.PARAMETERS if varies else Depends.DATA
        return Buffer(
            name, role, shape, depends=Depends.NOTHING if role == Role.CONSTANT else depends
        )

    @property
    def x(self) -> Buffer:
        return self.buffer("x", Role.INPUT, ("feature",))

    @property
    def column_buffers(self) -> list[Buffer]:
        return [self.buffer(name, Role.INPUT, axes) for name, axes in self.columns.items()]

    @property
    def evidence(self) -> Buffer:
        return self.buffer("evidence", Role.OUTPUT, ("category",))

    @property
    def stimuli(self) -> Buffer:
        return self.buffer(STIMULI, Role.CACHE, ("stimulus", "feature"))


class Component(NamedTuple):
    """A learner inside another.

    Attributes:
        names: the outer learner's name for each of its parameters, state and columns.
        options: the same for the parameters of its response rule that are switched on.
        raw_features: the outer learner's column that is its x, if it does not standardize.
    """

    label: str
    learner: Any
    interface: Interface
    names: Mapping[str, str]
    options: Mapping[str, str]
    raw_features: str | None


def grows(axes: Axes) -> bool:
    return any(axis in GROWING for axis in axes)
