"""`Model`, the only interface to models that samplers, populations, checks and studies use.

A model consists of its declared parameters, a batched likelihood and a simulator. The likelihood
takes J data sets and n parameter values for each, so one call serves for subjects, for a study's
replications and for the points of a finite-difference gradient.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np

from fastproto.blocks import BLOCK_CELLS, CACHE_CELLS, block_size, slices
from fastproto.data.layout import Layout
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice
from fastproto.kernels.streams import Streams
from fastproto.models.binding import BoundModel, summed_terms
from fastproto.models.effects.conditioned import (
    ConditionedModel,
    condition_table,
)
from fastproto.models.effects.within import (
    EVERY_PARAMETER,
    Conditions,
    Effects,
    SpaceWithEffects,
    measure_codings,
    name_every_parameter,
    read_depends_on,
)
from fastproto.models.gradients import Gradient, by_differences
from fastproto.models.parameters import (
    EFFECT_PREFIX,
    Coordinates,
    Parameter,
    Values,
    require_distinct_rows,
)
from fastproto.models.prepared import prepared
from fastproto.models.priors import Prior
from fastproto.models.registry import register
from fastproto.models.stan.programs import StanTwin as StanTwin
from fastproto.models.statistic import CdfStep as CdfStep
from fastproto.models.statistic import Statistic
from fastproto.models.view import ModelView
from fastproto.parallel import thread_map, worker_count

OUTCOMES = ("response", "confidence", "rt")  # the columns of `Trials` that a model may predict
_RECENT: "WeakKeyDictionary[Trials, tuple[Model, BoundModel]]" = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class Model(ModelView, ABC):
    """The base class of every model: parameters, a batched likelihood and a simulator.

    A model is a frozen dataclass whose fields are plain data or other models. A subclass sets
    `name` and `needs`, and defines `declare`, `score_trials` and `generate`. In the shapes below
    there are J subjects, N trials in all, and n parameter values for each subject.

    Args:
        priors: a prior for each parameter whose default should not apply, or ``"chapter"``.
        fixed: a value for each parameter that should not be fitted.
        depends_on: for each parameter that varies within a subject, the columns that it depends on.
            Columns alone, as in ``"session"``, apply to every free parameter.
        sphericity: assume equal between-subject variance for every difference between two levels of
            a `depends_on` term.
        codings: the groups, or the mean and SD, of each `depends_on` column. Leave it out, since a
            fit sets it.

    Examples:
        >>> fp.Prototype(priors={"log_r": fp.Normal(0, 2)}, fixed={"q": 0})
        >>> fp.Prototype(depends_on={"log_r": "session*load"})
    """

    name: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()  # the required columns of `Trials`
    has_jumps: ClassVar[bool] = False  # a discontinuous likelihood, which NUTS cannot sample

    priors: Mapping[str, Prior] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)
    depends_on: Any = field(default_factory=dict)
    sphericity: bool = False
    codings: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __init_subclass__(cls) -> None:
        register(cls)
        if "__eq__" not in vars(cls):  # the dataclass's own cannot compare arrays
            cls.__eq__ = Model.__eq__  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):  # the caller may modify the original later
                vars(self)[name] = value.copy()
        for option in ("fixed", "codings"):
            object.__setattr__(self, option, _by_name(option, getattr(self, option)))
        priors = self.priors
        if isinstance(priors, str):
            require_choice("priors, if not a dict by parameter name,", priors, ["chapter"])
            if not self.chapter_priors():
                raise InputError(f"The chapter has no priors for the {self.name} model.")
            priors = free_chapter_priors(self)
        object.__setattr__(self, "priors", _by_name("priors", priors))
        object.__setattr__(self, "depends_on", read_depends_on(plain(self.depends_on)))
        require_choice("sphericity", self.sphericity, (False, True))
        if not all(isinstance(x, tuple) and len(x) == 3 for x in self.codings.values()):
            raise InputError(f"codings is set by a fit, so leave it out; got {self.codings!r}.")

    # Members that a subclass defines or may override.

    @abstractmethod
    def declare(self, layout: Layout) -> Sequence[Parameter]:
        """The parameters, with their default priors, for trials of this layout."""

    @abstractmethod
    def score_trials(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        """[n, N] each row's log-likelihood under its subject's ``values[J, n]``; 0 if unscored."""

    @abstractmethod
    def generate(self, task: Task, values: Values, streams: Streams) -> Trials:
        """Simulate J agents, one for each stream, with parameters ``values[J, 1]``."""

    def score(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        """[J, n] each subject's log-likelihood under ``values[J, n]``."""
        return summed_terms(partial(self.score_trials, trials), trials, values, n)

    @property
    def reads_responses(self) -> bool:
        """Whether a row's term depends on earlier responses, which makes LOO invalid."""
        return False

    @property
    def _outcome_columns(self) -> list[str]:
        """The columns of `Trials` that it predicts, which `depends_on` may therefore not use."""
        return [name for name in OUTCOMES if name in (self.needs or OUTCOMES)]

    @property
    def follows_conditions(self) -> bool:
        """Whether its own methods read `conditions`, and so keep their state across a change."""
        return False

    def chapter_priors(self) -> dict[str, Prior]:
        """The priors that ``priors="chapter"`` stands for, by name."""
        return {}

    @property
    def _fixed_values(self) -> Mapping[str, Any]:
        """The values that are not fitted: `fixed`, and those of any model inside this one."""
        return self.fixed

    def derived(self, layout: Layout, values: Values) -> Values:
        """Derived quantities in the user's units, which only summaries and reports show."""
        return {}

    def scored(self, trials: Trials) -> np.ndarray:
        """[N] which rows add a term to the likelihood."""
        return np.ones(len(trials), bool)

    def cost(self, trials: Trials) -> float:
        """The relative cost of scoring these trials once, where an ordinary trial costs 1."""
        return len(trials)

    @property
    def _is_smooth(self) -> bool:
        """Whether the likelihood is known to have no jumps or chaos, for any trials."""
        return False

    def _float32_break_even(self, layout: Layout) -> float:
        """The work, in units of `cost`, that repays compiling a float32 kernel, if there is one."""
        return math.inf

    def replay(self, trials: Trials, values: Values, streams: Streams) -> Trials:
        """Simulate new outcomes under ``values[J, 1]``, keeping the stimuli and the feedback."""
        raise InputError(
            f"The {self.name} model has no replay(), so no posterior predictions, and no "
            "simulation with depends_on."
        )

    def statistics(self, trials: Trials, observed: Trials) -> list[Statistic]:
        """The test statistics of predictive checks. Bins and labels depend only on `observed`."""
        return []

    def regressors(self, trials: Trials, values: Values, n: int) -> Values:
        """The model's latent variables by name, [n, N] each, under ``values[J, n]``."""
        return {}

    def predictions(self, trials: Trials, values: Values, n: int) -> Values:
        """The model's [n, N] predictions for each row before its outcome is seen, by name."""
        raise InputError(f"The {self.name} model makes no predictions for new stimuli.")

    def cumulative(self, trials: Trials, values: Values, n: int) -> dict[str, CdfStep]:
        """The predictive distribution function at each observed outcome, for PIT checks."""
        return {}

    def over_guessing(self, trials: Trials, values: Values, n: int) -> np.ndarray | None:
        """[n, N] each choice's log-likelihood minus that of a guess, if the model has choices."""
        return None

    def units(self, layout: Layout) -> dict[str, float]:
        """The factor by which `report` multiplies each unbounded parameter that has one.

        It also applies to the population's SDs and effects.
        """
        return {}

    def report(self, layout: Layout, values: Values) -> Values:
        """The numbers that a summary lists, by name, in the user's units."""
        return self.space(layout).flatten(values)

    def resolve(self, trials: Trials) -> Self:
        """Validate the trials, and return the model with its data-dependent constants fixed.

        This is called once before a fit, so that every subset of the trials is scored by the same
        model. The result is called a resolved model.
        """
        require_trials(trials)
        for column in self.needs:
            trials.column(column)
        if EVERY_PARAMETER in self.depends_on:
            return self._with_every_parameter(trials.layout).resolve(trials)
        model = self._with_codings(trials, self._outcome_columns)
        require_distinct_rows(model.space(trials.layout).parameters)
        if model.depends_on and not model.follows_conditions:
            ConditionedModel(model, trials).require_splittable()
        return model

    def resolve_task(self, task: Task) -> Self:
        """`resolve` for a task: fix the groups and scales of the `depends_on` columns."""
        inner = {name: model.resolve_task(task) for name, model in self.inner_models.items()}
        model = self if inner == self.inner_models else replace(self, **inner)
        if EVERY_PARAMETER in self.depends_on:
            return model._with_every_parameter(model.task_layout(task)).resolve_task(task)
        return model._with_codings(task.example, ()) if self.depends_on else model

    def default_task(self) -> Task:
        """The task to simulate when the user names none."""
        return Task.kruschke() if "stimulus" in self.needs else Task.without_stimuli()

    def task_layout(self, task: Task) -> Layout:
        """The layout of the trials that `generate` makes on this task."""
        return task.layout

    def stan_twin(self, trials: Trials) -> StanTwin:
        """The Stan program that computes this model's likelihood, and its data."""
        raise InputError(f"The {self.name} model has no Stan program. Choose another sampler.")

    def proposal_coordinates(self, layout: Layout) -> Coordinates:
        """A reparameterisation that makes importance sampling's proposals fit better."""
        return Coordinates()

    def gradient(self, trials: Trials) -> Gradient:
        """A function from ``theta[J, d]`` to each subject's log-likelihood and its gradient.

        NUTS asks for one per chain. The default takes finite differences.
        """
        bound = self.bind(trials)
        return by_differences(bound.likelihood, trials.n_subjects, bound.space.dimension)

    # Members that every model inherits.

    def bind(self, trials: Trials) -> BoundModel:
        """Bind this resolved model to the trials, so that it can be evaluated many times.

        A model that contains another may call this from its own methods. The result is cached.
        """
        return prepared(trials, _bind, self)

    def _with_every_parameter(self, layout: Layout) -> Self:
        declared = [p.labelled(layout) for p in self.declare(layout)]
        return replace(
            self, depends_on=name_every_parameter(self.depends_on, declared, self._fixed_values)
        )

    def _with_codings(self, trials: Trials, outcomes: Sequence[str]) -> Self:
        """The model with its `depends_on` columns coded. None may be one of the `outcomes`."""
        codings = measure_codings(self.depends_on, self.codings, trials, outcomes)
        if codings == self.codings:
            return self
        model = replace(self, codings=codings)
        model.space(trials.layout).effects.require_separable(trials)
        return model

    @property
    def inner_models(self) -> dict[str, Any]:
        """The options that are models themselves, such as a confidence model's learner."""
        options = {option.name: getattr(self, option.name) for option in fields(self)}
        return {name: value for name, value in options.items() if isinstance(value, Model)}

    @cached_property
    def _spaces(self) -> dict[Layout, SpaceWithEffects]:
        return {}

    def space(self, layout: Layout) -> SpaceWithEffects:
        """The declared parameters with the user's priors, fixed values and `depends_on` applied."""
        if (space := self._spaces.get(layout)) is None:
            declared = [p.labelled(layout).with_priors(self.priors) for p in self.declare(layout)]
            effects = Effects(declared, self.depends_on, self.codings)
            space = SpaceWithEffects(effects, self.priors, self._fixed_values)
            self._spaces[layout] = space
        return space

    def conditions(self, trials: Trials, values: Values) -> Conditions:
        """Each row's condition, and the conditions' values ``[J, C, n]`` under ``values[J, n]``."""
        if not self.depends_on:
            return Conditions(
                np.zeros(len(trials), np.int32), {k: x[:, None] for k, x in values.items()}
            )
        effects = self.space(trials.layout).effects
        return effects.apply(condition_table(trials, effects), values)

    def pointwise(self, trials: Trials, theta: np.ndarray) -> np.ndarray:
        """[n, N] each row's log-likelihood at its subject's unconstrained ``theta[J, n, d]``."""
        return self.bind(trials).pointwise(theta)

    def log_likelihood(
        self,
        trials: Trials,
        params: Mapping[str, Any],
        *,
        pointwise: bool = False,
        by_subject: bool = False,
        dtype: Any = "float64",
        workers: int | None = None,
    ) -> np.ndarray:
        """The log-likelihood of the trials at n parameter values.

        Args:
            trials: the trials to score.
            params: for each free parameter one value, n values, or ``[subjects, n]`` values.
                A vector's numbers lie along a further, last axis.
            pointwise: give each trial's term, ``[n, trials]``. An unscored trial's is 0.
            by_subject: give each subject's sum, ``[n, subjects]``.
            dtype: the precision of the arithmetic. With ``"float32"``, a compiled learner is up to
                twice as fast, and each trial's term has an error of about 1e-6. The result is not
                verified, and is still a float64 array. A learner that declares jumps, such as
                `Sustain`, ignores the option, as does any other kind of model.
            workers: threads to use; by default one per core.

        Returns:
            ``[n]``, summed over all trials and subjects, unless asked otherwise.

        Examples:
            >>> fp.Prototype().log_likelihood(trials, {"r": [0.5, 1, 2], "q": 0.1})
        """
        if pointwise and by_subject:
            raise InputError("Choose pointwise=True or by_subject=True, not both.")
        dtype = dtype.__name__ if isinstance(dtype, type) else getattr(dtype, "name", dtype)
        require_choice("dtype", dtype, ("float64", "float32"))
        bound = _recent_binding(self, trials)
        # At a near-tie, rounding would decide the side of a jump, and nothing here verifies it.
        is_wanted = dtype == "float32" and not self.has_jumps
        if is_wanted and bound.model._float32_break_even(trials.layout) < math.inf:
            bound = bound.in_float32
        values, n = bound.model.read_params(trials, params)
        threads = worker_count(workers)
        # A thread does not pay off for less than one block.
        size = max(-(-n // threads), block_size(bound.cost, BLOCK_CELLS, multiple=64))
        # A value needs about four numbers: its parameters, the kernel's copy, and its total.
        size = min(size, block_size(4 * trials.n_subjects, CACHE_CELLS, multiple=64))
        columns = (len(trials),) if pointwise else (trials.n_subjects,) if by_subject else ()
        out = np.empty((n, *columns))

        def fill(part: slice) -> None:
            some = {name: value[:, part] for name, value in values.items()}
            if pointwise:
                out[part] = bound.score_trials(some, part.stop - part.start)
            else:
                totals = bound.score(some, part.stop - part.start)
                out[part] = totals.T if by_subject else sum(totals)

        thread_map(fill, slices(n, size), workers=threads)
        return out

    def read_params(self, trials: Trials, params: Mapping[str, Any]) -> tuple[Values, int]:
        """Validate a user's parameter values, and return ``values[J, n]`` and n."""
        space = self.space(trials.layout)
        given = space.read(params)
        shapes = [p.boxed(given[p.name]).shape[:-1] for p, _ in space.free if p.name in given]
        n = next((shape[-1] for shape in shapes if shape and shape[-1] != 1), 1)
        return space.broadcast(given, (trials.n_subjects, n)), n

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            plain(getattr(self, option.name)) == plain(getattr(other, option.name))
            for option in fields(self)
            if option.compare
        )

    def __str__(self) -> str:
        changed = {
            option.name: value
            for option in fields(self)
            if option.repr
            and plain(value := getattr(self, option.name)) not in (plain(option.default), {})
        }
        if self.priors and self.priors == free_chapter_priors(self):
            changed["priors"] = "chapter"
        return f"{type(self).__name__}({', '.join(f'{k}={x}' for k, x in changed.items())})"


def _bind(trials: Trials, model: Model) -> BoundModel:
    return (ConditionedModel if model.depends_on else BoundModel)(model, trials)


def _recent_binding(model: Model, trials: Trials) -> BoundModel:
    """The model, resolved and bound. It is cached, since an optimiser may ask many times."""
    require_trials(trials)
    recent = _RECENT.get(trials)
    if recent is None or recent[0] is not model:
        # Binding a copy lets the trials be freed, and this entry with them.
        recent = _RECENT[trials] = model, model.resolve(trials).bind(copy(trials))
    return recent[1]


def free_chapter_priors(model: Model) -> dict[str, Prior]:
    """`Model.chapter_priors`, without those of the fixed parameters."""
    fixed = {name for x in model._fixed_values for name in (x, f"log_{x}")}
    unused = {name for x in fixed for name in (x, f"pop_{x}_sd", EFFECT_PREFIX + x)}
    return {name: prior for name, prior in model.chapter_priors().items() if name not in unused}


def require_model(given: object, argument: str = "model") -> None:
    """Raise an error unless this is a model. A common mistake is to pass the class."""
    if not isinstance(given, Model):
        raise InputError(f"{argument} must be a model, such as Prototype(); got {given!r}.")


def require_trials(given: object) -> None:
    """Raise an error unless this is `Trials`. A common mistake is to pass a DataFrame."""
    if not isinstance(given, Trials):
        raise InputError(
            f"trials must come from read_trials or simulate; got {type(given).__name__}."
        )


def _by_name(option: str, given: Any) -> Any:
    if not isinstance(given, Mapping):
        raise InputError(f"{option} must be a dict by parameter name; got {given!r}.")
    return plain(given)


def plain(value: Any) -> Any:
    """Convert an option to data that can be compared and stored: sequences become tuples."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    return tuple(map(plain, value)) if isinstance(value, list | tuple) else value
