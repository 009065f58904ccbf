"""Learners that are written one trial at a time, and compiled from that source."""

import math
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import FrozenInstanceError
from functools import cached_property
from itertools import product, takewhile
from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from fastproto.compiler.frontend.source import keep_reachable_source
from fastproto.compiler.interface import GROWING, STEPS, Axes
from fastproto.compiler.ir import Line
from fastproto.data.layout import Layout
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError, SlowLearnerWarning
from fastproto.kernels.learners.feedback import Contingencies
from fastproto.models.binding import skips_unscored
from fastproto.models.learner_inputs import named_columns, require_inputs
from fastproto.models.learners import mistakes
from fastproto.models.learners.declared import Declared, declare
from fastproto.models.learners.helpers import separate_helpers
from fastproto.models.learners.learner import Learner
from fastproto.models.learners.runner import Compiled, Interpreted, is_built_in, runner_for
from fastproto.models.model import Model, StanTwin
from fastproto.models.parameters import Parameter, Values
from fastproto.models.population.structure import Structure
from fastproto.models.stan.translation import translated_program
from fastproto.models.standalone import standalone

_ORDINARY_STIMULI = 64  # comparing a trial with this many stimuli has a cost of 1
# The work that repays compiling a float32 kernel: a few seconds of it for a user's learner, which
# may be edited before each fit, and less for a built-in one, which is compiled once and cached.
NEW_BREAK_EVEN, BUILT_IN_BREAK_EVEN = 1e9, 1e8


class StepLearner(Learner):
    """A learner written as its equations for one trial, in plain Python, and then compiled.

    A subclass sets `name`, `parameters` and `state`, and defines up to four steps. Only `weigh` is
    required.

    - ``start(self)`` runs when a series begins, with all state at zero.
    - ``weigh(self, x, evidence)`` runs on each trial, and fills in each category's log evidence.
    - ``after_response(self, x, response, reward)`` runs next, if there was a response.
    - ``learn(self, x, category)`` runs last, if the feedback revealed the category.

    `x` is the stimulus on the model's feature scale. `reward` is +1 after "right", −1 after "wrong"
    and 0 without feedback. In trials with rewards it is the reward on the model's scale, and
    `after_response` is skipped if none was shown.

    In a step, ``self`` holds the parameters (``log_r`` also as ``r``), the options, the state,
    ``n_categories`` and ``n_features``. It also has the distinct ``stimuli`` of the series so far,
    their number ``n_stimuli`` and the current one's index ``stimulus``, and likewise ``n_trials``
    and ``trial``.

    Attributes:
        parameters: the learner's own. A subclass adds to its parent's, or replaces one by name.
        state: the axes of each array: ``"category"``, ``"feature"``, a length, or ``"stimulus"``
            and ``"trial"``, which grow. ``()`` is a scalar. A subclass adds to its parent's.
        columns: numeric columns of the trials, whose current values the steps find on ``self``. A
            dict renames them.
        standardize: if False, `x` and ``stimuli`` are in the file's units.

    Examples:
        >>> class Frequency(fp.StepLearner):
        ...     name = "frequency"
        ...     parameters = (fp.Parameter("rate", fp.Beta(2, 2)),)
        ...     state = {"strength": ("category",)}
        ...     def weigh(self, x, evidence):
        ...         evidence[:] = self.strength
        ...     def learn(self, x, category):
        ...         self.strength[category] += self.rate
        >>> fp.fit(Frequency(), trials, seed=1).summary()  # doctest: +SKIP
    """

    parameters: ClassVar[Sequence[Parameter]] = ()
    state: ClassVar[Mapping[str, Axes]] = {}
    columns: ClassVar[Sequence[str] | Mapping[str, str]] = ()
    standardize: ClassVar[bool] = True

    if TYPE_CHECKING:  # while a step runs, self also has the parameters and the state

        def __getattr__(self, name: str) -> Any: ...

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        keep_reachable_source(cls)  # now, since the file may be edited before first use
        mistakes.check_class(cls)
        separate_helpers(cls, StepLearner)

    def __post_init__(self) -> None:
        super().__post_init__()
        mistakes.check_options(self)

    def __setattr__(self, name: str, value: Any) -> None:
        raise FrozenInstanceError(f"A model cannot be changed. Make {name} an option of a new one.")

    def declare_own(self, layout: Layout) -> Sequence[Parameter]:
        """`parameters`. Override it where they depend on the options or the layout."""
        return _merge_parameters([], type(self).__mro__)

    def own_parameters(self, layout: Layout) -> Sequence[Parameter]:
        """Those of `declare_own`, and the `parameters` of any subclass that inherits it."""
        subclasses = takewhile(lambda kind: "declare_own" not in vars(kind), type(self).__mro__)
        found = _merge_parameters(self.declare_own(layout), list(subclasses))
        mistakes.check_parameters(type(self), found, StepLearner)
        return found

    def constants(self, layout: Layout) -> Mapping[str, Any]:
        """Numbers and arrays that depend on the layout, which the steps find on ``self``."""
        return {}

    @property
    def reads_responses(self) -> bool:
        return hasattr(self, "after_response")

    @property
    def follows_conditions(self) -> bool:
        return True

    def declared(self, layout: Layout) -> Declared:
        for needed in ("name", "weigh"):
            if not hasattr(self, needed):
                raise InputError(f"{type(self).__name__} must define {needed}.")
        own = [p.labelled(layout) for p in self.own_parameters(layout)]
        states = [vars(kind).get("state", {}) for kind in reversed(type(self).__mro__)]
        declared = declare(layout, own, states, self.constants(layout), named_columns(self.columns))
        mistakes.check_members(type(self), declared.state, StepLearner)
        return declared

    def resolve(self, trials: Trials) -> Self:
        model = super().resolve(trials)
        if self.columns:
            require_inputs(model, trials, self._outcome_columns)
        return model

    # Running the steps.

    @cached_property
    def _runners(self) -> dict[Layout, Compiled | Interpreted]:
        return {}

    def _runner(self, layout: Layout) -> Compiled | Interpreted:
        runner = self._runners.get(layout)
        if runner is None or not runner.lookups.are_current():
            runner = self._runners[layout] = runner_for(self, layout)
            if runner.slow_because:
                warnings.warn(runner.explain(), SlowLearnerWarning, stacklevel=2)
        return runner

    def __getstate__(self) -> dict[str, Any]:
        """Drop compiled code. A worker recompiles from the source that is kept on each function."""
        keep_reachable_source(type(self))
        return {name: value for name, value in vars(self).items() if name != "_runners"}

    def possible_jumps(self, layout: Layout) -> Sequence[Line]:
        """The lines that compare or round something that depends on the parameters.

        There are none to test if the class declares `has_jumps`, or is a built-in one.
        """
        own = takewhile(lambda kind: kind is not StepLearner, type(self).__mro__)
        if is_built_in(self) or any("has_jumps" in vars(kind) for kind in own):
            return ()
        return self._runner(layout).possible_jumps

    def explain(self, trials: Trials | Task | None = None) -> str:
        """Say whether the likelihood is compiled, and name any line that prevents it or may jump.

        Args:
            trials: trials or a task, for the numbers of categories and features; by default the
                model's default task.
        """
        layout = (self.default_task() if trials is None else trials).layout
        return runner_for(self, layout).explain()

    @skips_unscored
    def score(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        return self._runner(trials.layout).score(trials, values, n).total

    @skips_unscored
    def score_trials(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        return self._runner(trials.layout).score(trials, values, n, "pointwise").pointwise.T

    def probabilities(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        return self._runner(trials.layout).trace(trials, values, n, state=False)[0]

    def trace(self, trials: Trials, values: Values, n: int) -> tuple[np.ndarray, Values]:
        """`probabilities`, and [n, N, ...] the fixed-size state at each response."""
        return self._runner(trials.layout).trace(trials, values, n, state=True)

    def simulate_responses(
        self, trials: Trials, values: Values, plan: Contingencies
    ) -> tuple[np.ndarray, np.ndarray]:
        runner = self._runner(trials.layout)
        if isinstance(runner, Interpreted):
            return super().simulate_responses(trials, values, plan)
        return runner.simulate(trials, values, plan)

    def cost(self, trials: Trials) -> float:
        axes = {axis for own in self.declared(trials.layout).state.values() for axis in own}
        if not axes & GROWING.keys():
            return len(trials)
        stored = min(len(trials.column("stimuli")), int(trials.counts.max()))
        return len(trials) * max(stored / _ORDINARY_STIMULI, 1)

    def _float32_break_even(self, layout: Layout) -> float:
        if not self._runner(layout).has_float32:
            return math.inf
        return BUILT_IN_BREAK_EVEN if is_built_in(self) else NEW_BREAK_EVEN

    def regressors(self, trials: Trials, values: Values, n: int) -> Values:
        """``p_<category>``, and each element of the state under its name and labels."""
        p, state = self.trace(trials, values, n)
        columns = [(f"p_{label}", p[..., c]) for c, label in enumerate(trials.layout.categories)]
        columns += self.state_columns(trials, values, state)
        if len(found := dict(columns)) < len(columns):
            (name, _), *_ = Counter(name for name, _ in columns).most_common(1)
            raise InputError(
                f"Two regressors would both be named {name!r}. Rename a category, a feature or "
                "the state behind them."
            )
        return found

    def state_columns(
        self, trials: Trials, values: Values, state: Values
    ) -> list[tuple[str, np.ndarray]]:
        """[n, N] columns of a `trace`'s state. Names that begin with ``_`` are left out."""
        declared = self.declared(trials.layout)
        return [
            ("_".join([name, *labels]), column)
            for name, axes in declared.state.items()
            if name in state and not name.startswith("_")
            for labels, column in zip(
                product(*map(declared.labels, axes)),
                np.moveaxis(state[name].reshape(*state[name].shape[:2], -1), -1, 0),
                strict=True,
            )
        ]

    def trajectory(self, trials: Trials, params: Mapping[str, Any]) -> pd.DataFrame:
        """Run the learner at given parameter values, and return its state on every trial.

        Args:
            trials: the trials to run.
            params: one value of each free parameter, or one for each subject.

        Returns:
            A DataFrame of the trials, with ``p_<category>`` and the state at each response.

        Examples:
            >>> fp.Prototype().trajectory(trials, {"r": 2, "q": 0.1})
        """
        model = self.resolve(trials)
        space = model.space(trials.layout)
        each = space.broadcast(space.read(params), (trials.n_subjects,))
        columns = model.bind(trials).regressors({name: x[:, None] for name, x in each.items()}, 1)
        return trials.with_columns({name: column[0] for name, column in columns.items()})

    def stan_twin(self, trials: Trials) -> StanTwin:
        return translated_program(self, trials)

    def stan_program(self, trials: Trials | None = None, **population: Any) -> str:
        """The source of a standalone Stan program for the learner. `stan_data` gives its data.

        Args:
            trials: the trials that it is written for; by default those of the default task.
            **population: `fit`'s ``pooling``, ``covariates``, ``correlated``, ``shared`` and
                ``reliability``.
        """
        return standalone(self, trials, Structure.read(**population)).text()

    def stan_data(self, trials: Trials, **population: Any) -> dict[str, Any]:
        """The data of `stan_program` with the same arguments, as numbers and lists for JSON."""
        return standalone(self, trials, Structure.read(**population)).data(trials)

    def keeps_steps_of(self, parent: type) -> bool:
        """Whether this computes what `parent` does, so that a shortcut of the parent's is exact."""
        if type(self) is parent:
            return True
        if not self.standardize:
            return False
        own = {name for name, x in vars(parent).items() if isinstance(x, FunctionType)}
        names = {*STEPS, *own.difference(dir(Model))}
        return all(getattr(type(self), x, None) is getattr(parent, x, None) for x in names)


def _merge_parameters(first: Sequence[Parameter], classes: Sequence[type]) -> list[Parameter]:
    """`first`, then the `parameters` of each class from the base down. Later ones override."""
    found = list(first)
    for kind in reversed(classes):
        given = vars(kind).get("parameters", ())
        if not isinstance(given, list | tuple) or not all(isinstance(p, Parameter) for p in given):
            raise InputError(f"parameters must be a tuple of fp.Parameter; got {given!r}.")
        latest = {p.name: p for p in given}
        known = {p.name for p in found}
        found = [latest.get(p.name, p) for p in found] + [p for p in given if p.name not in known]
    return found
