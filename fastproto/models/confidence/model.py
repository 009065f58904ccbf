"""Confidence ratings, response times and a binary response under a Gaussian copula."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from fastproto import limits
from fastproto.blocks import BLOCK_CELLS, block_size, blocks, slices
from fastproto.data.layout import Layout
from fastproto.data.tasks.task import Task
from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import InputError, require_choice, require_count
from fastproto.kernels.copula.likelihood import SECOND, TIME, Outcomes, score
from fastproto.kernels.lanes import WIDE
from fastproto.kernels.streams import Streams
from fastproto.models.binding import skips_unscored
from fastproto.models.confidence import drivers, simulation
from fastproto.models.confidence.coordinates import shifted_coordinates
from fastproto.models.confidence.copula import MARGINS, RT_MARGINS, Copula, implied_correlation
from fastproto.models.confidence.margins import Margins
from fastproto.models.confidence.outcomes import (
    in_cells,
    learner_terms,
    outcomes_of,
    parameter_rows,
    timed_out,
)
from fastproto.models.confidence.scales import starred_scales, task_scales, trial_scales
from fastproto.models.confidence.stan_data import stan_data
from fastproto.models.confidence.statistics import copula_statistics
from fastproto.models.effects.coding import CORRECT
from fastproto.models.effects.conditioned import condition_columns, generate
from fastproto.models.effects.predictors import Predictors
from fastproto.models.effects.within import EVERY_PARAMETER, require_other_than
from fastproto.models.learner_inputs import require_inputs
from fastproto.models.learners.learner import Learner
from fastproto.models.model import CdfStep, Model, StanTwin, plain, require_trials
from fastproto.models.parameters import Coordinates, Parameter, Values
from fastproto.models.priors import Prior
from fastproto.models.stan.programs import NO_LEARNER, with_learner
from fastproto.models.stan.translation import translated_program
from fastproto.models.statistic import Statistic

_LEVELS = ("1", "2", "3")  # the default levels of a simulated rating
_IMPLIED = "rho_confidence_binary"  # reported, but not a parameter


@dataclass(frozen=True, kw_only=True)
class Confidence(Model):
    """A Gaussian copula model of an ordinal rating, a response time and a binary response.

    It takes any two of these outcomes, or all three. Each has its own marginal distribution, and
    correlated latent normals join them. With a `learner` the likelihood also includes the choices,
    and the probability p that the learner gave to the response shifts the rating and the time by a
    slope times 5·(p − 1/K).

    Priors and fixed values apply to the times as scaled by the reader. Summaries, and the values
    given to `log_likelihood`, are in the user's units. A slope is per SD of its predictor. The
    model also takes the options of `Model`.

    Args:
        link: ``"logit"`` or ``"probit"``, for the rating and the binary response.
        rt_margin: the distribution of the times: ``"lognormal"``, ``"shifted_lognormal"`` or
            ``"normal"``.
        contaminants: fit the proportion of trials whose time is a fast guess or a lapse.
        binary: add a margin for the ``"choice"`` (the second of two categories) or for the
            ``"accuracy"`` (a response that equals the answer key).
        predictors: columns that shift every margin, or a dict of them by margin. Text columns, and
            numeric ones written as ``"site:group"``, are categorical. ``"a*b"`` adds an
            interaction.
        contrasts: ``"orthonormal"``, or ``"weighted"`` for the coding of groups in fits and studies
            of version 0.2.0 and earlier.
        learner: a model of the choices, such as ``Prototype()``.
        driven_by: the learner's quantity that the slopes multiply, for both margins or as a dict by
            margin: ``"probability"`` (the default, as above), ``"logit"`` for logit(p) −
            logit(1/K), ``"entropy"`` for 2.5·(H / log K − 1), where H is the entropy of the
            response probabilities, or the name of a scalar in the learner's state.
        levels: the rating scale to simulate, as a count or as labels; by default 3.
        deadline: the time at which a simulated trial ends. A fit takes it from its trials.
        margins: which of ``"confidence"``, ``"rt"`` and ``"binary"`` to use; by default all that
            the trials have.
        scales: each predictor's groups, mean and SD. Leave it out, since a fit sets it.

    Examples:
        >>> fp.Confidence(rt_margin="shifted_lognormal", contaminants=True, predictors="contrast")
        >>> fp.Confidence(learner=fp.Prototype())

    References:
        Genz, A. (2004). Numerical computation of rectangular bivariate and trivariate normal and t
        probabilities. Statistics and Computing, 14, 251–260.
    """

    name: ClassVar[str] = "confidence"

    link: str = "logit"
    rt_margin: str = "lognormal"
    contaminants: bool = False
    binary: str | None = None
    predictors: Any = field(default_factory=dict)
    contrasts: str = "orthonormal"
    learner: Learner | None = None
    driven_by: Any = field(default_factory=dict)
    levels: Any = None
    deadline: float | None = None
    margins: Any = None
    scales: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.learner, Learner | None):
            raise InputError(f"learner must be a learner, such as Prototype(); got {self.learner}.")
        super().__post_init__()
        require_choice("link", self.link, ("logit", "probit"))
        require_choice("rt_margin", self.rt_margin, RT_MARGINS)
        require_choice("contaminants", self.contaminants, (False, True))
        require_choice("binary", self.binary, (None, "choice", "accuracy"))
        require_choice("contrasts", self.contrasts, ("orthonormal", "weighted"))
        if isinstance(self.predictors, Mapping):
            predictors: Any = {m: _names("predictors", x) for m, x in self.predictors.items()}
        else:
            predictors = _names("predictors", self.predictors) or {}
        scales = plain(self.scales)
        if not isinstance(scales, Mapping) or not all(
            isinstance(scale, tuple) and len(scale) == 3 for scale in scales.values()
        ):
            raise InputError(f"scales is set by a fit, so leave it out; got {self.scales!r}.")
        if not (self.deadline is None or _is_positive(self.deadline)):
            raise InputError(f"deadline must be a positive time; got {self.deadline!r}.")
        self._set(
            contaminants=bool(self.contaminants),
            predictors=predictors,
            levels=plain(self.levels),
            deadline=self.deadline and float(self.deadline),
            margins=None if self.margins is None else _names("margins", self.margins),
            scales=scales,
        )
        if self.driven_by and self.learner is None:
            raise InputError("driven_by selects one of a learner's quantities. Add learner=.")
        self._set(driven_by=drivers.read_driven_by(self.driven_by, self._margins))
        self._check_margins()
        require_count("The number of levels", len(self._labels), least=2, most=limits.LEVELS)
        for_learner = {k: x for k, x in self.depends_on.items() if not self._copula.owns(k)}
        for_learner.pop(
            EVERY_PARAMETER, None
        )  # `resolve` first replaces it by the parameters' names
        if self.learner is not None and for_learner:
            if duplicates := sorted(for_learner.keys() & self.learner.depends_on.keys()):
                raise InputError(
                    f"{duplicates[0]} is in depends_on here and in the learner. Keep one."
                )
            self._set(
                learner=replace(
                    self.learner, depends_on={**self.learner.depends_on, **for_learner}
                ),
                depends_on={k: x for k, x in self.depends_on.items() if k not in for_learner},
            )

    def _set(self, **options: Any) -> None:
        for option, value in options.items():
            object.__setattr__(self, option, value)

    def _check_margins(self) -> None:
        for margin in self._margins:
            require_choice("Each of margins", margin, MARGINS)
        if self.learner is not None and self.binary:
            raise InputError("A learner models the choices already. Drop binary= or learner=.")
        if ("binary" in self._margins) != bool(self.binary):
            raise InputError("margins must include 'binary' exactly when binary= is given.")
        if len(self._margins) + (self.learner is not None) < 2:
            raise InputError(
                "The confidence model needs two of ratings, times and a binary response, or a "
                f"learner and one of the first two; got {', '.join(self._margins) or 'none'}. "
                "Name the columns with confidence= and rt= when reading the trials, or add "
                "binary='choice' or binary='accuracy' to the model."
            )
        if isinstance(self.predictors, Mapping):
            for margin in self.predictors:
                require_choice("Each key of predictors", margin, self._margins)
        timed = (self._copula.shifted, self.contaminants, self.deadline)
        if "rt" not in self._margins and any(timed):
            raise InputError(
                "contaminants, deadline and a shifted lognormal describe response times, and this "
                "model has none. Name their column with rt= when reading the trials."
            )
        if self.contaminants and not self._copula.logged:
            raise InputError("contaminants needs lognormal times, shifted or not; got 'normal'.")

    @cached_property
    def _margins(self) -> tuple[str, ...]:
        return MARGINS[: 2 + bool(self.binary)] if self.margins is None else self.margins

    @cached_property
    def _labels(self) -> tuple[str, ...]:
        if self.levels is None:
            return _LEVELS
        if isinstance(self.levels, tuple):
            return _names("levels", tuple(map(str, self.levels)))
        count = require_count("levels", self.levels, least=2, most=limits.LEVELS)
        return tuple(map(str, range(1, count + 1)))

    @cached_property
    def _named(self) -> Mapping[str, tuple[str, ...]]:
        """The predictors as they were given, by margin."""
        given = self.predictors
        return given if isinstance(given, Mapping) else dict.fromkeys(self._margins, given)

    @cached_property
    def _copula(self) -> Copula:
        weighted = self.contrasts == "weighted"
        return Copula(
            predictors={
                margin: Predictors(self._named.get(margin, ()), self.scales, weighted=weighted)
                for margin in self._margins
            },
            link=self.link,
            rt_margin=self.rt_margin,
            contaminants=self.contaminants,
            binary=self.binary,
            joint=self.learner is not None,
            driven_by=self.driven_by,
        )

    # Members that delegate to the learner.

    @property
    def has_jumps(self) -> bool:  # type: ignore[override]
        return self.learner is not None and self.learner.has_jumps

    @property
    def reads_responses(self) -> bool:
        return self.learner is not None and self.learner.reads_responses

    @property
    def _fixed_values(self) -> Mapping[str, Any]:
        for_learner = {} if self.learner is None else self.learner.fixed
        if duplicates := sorted(for_learner.keys() & self.fixed.keys()):
            raise InputError(f"{duplicates[0]} is fixed in the learner and here too. Keep one.")
        return {**for_learner, **self.fixed}

    def chapter_priors(self) -> dict[str, Prior]:
        if self.learner is None:
            return {}
        own = self.learner.priors
        return {name: own.get(name, prior) for name, prior in self.learner.chapter_priors().items()}

    def derived(self, layout: Layout, values: Values) -> Values:
        return {} if self.learner is None else self.learner.derived(layout, values)

    def cost(self, trials: Trials) -> float:
        return len(trials) if self.learner is None else self.learner.cost(trials)

    def predictions(self, trials: Trials, values: Values, n: int) -> Values:
        if self.learner is None:
            return super().predictions(trials, values, n)
        return self.learner.bind(trials).predictions(values, n)

    @skips_unscored
    def over_guessing(self, trials: Trials, values: Values, n: int) -> np.ndarray | None:
        return None if self.learner is None else self.learner.bind(trials).over_guessing(values, n)

    # Parameters.

    def declare(self, layout: Layout) -> Sequence[Parameter]:
        own, learned = self._copula.parameters(layout), self._learner_parameters(layout)
        drivers.require_known(self.driven_by, self.learner, layout)
        taken = {name for p in learned for name in (p.name, p.plain_name)}
        if clashes := [p.name for p in own if p.name in taken]:
            raise InputError(f"The learner and the copula both have {clashes[0]}. Rename one.")
        return [*learned, *own]

    def _learner_parameters(self, layout: Layout) -> Sequence[Parameter]:
        if self.learner is None:
            return []
        # The learner's shifts inherit the priors of its parameters, so pass on those given here.
        learner = self.learner
        names = {name for p in learner.space(layout).parameters for name in p.prior_names}
        if given := {name: prior for name, prior in self.priors.items() if name in names}:
            learner = replace(learner, priors={**learner.priors, **given})
        return learner.space(layout).parameters

    def report(self, layout: Layout, values: Values) -> Values:
        space = self.space(layout)
        values = self._copula.in_units(space.parameters, values, layout.rt_scale)
        shown = super().report(layout, values)
        if self.learner is not None:
            free = {name for p, _ in space.free for name in (*p.names, p.plain_name)}
            fixed_names = self.learner.space(layout).flatten(values).keys() - free
            shown |= {
                k: x for k, x in self.learner.report(layout, values).items() if k not in fixed_names
            }
        if "rho_partial" in shown:
            shown[_IMPLIED] = implied_correlation(values)
        return shown

    def units(self, layout: Layout) -> dict[str, float]:
        linear = [p for p in self.space(layout).parameters if not p.support.scale]
        timed = self._copula.unbounded_times(linear)
        for_learner = {} if self.learner is None else self.learner.units(layout)
        return for_learner | dict.fromkeys(timed, layout.rt_scale)

    def read_params(self, trials: Trials, params: Mapping[str, Any]) -> tuple[Values, int]:
        given = {k: x for k, x in params.items() if k != _IMPLIED or "rho_partial" not in params}
        values, n = super().read_params(trials, given)
        free = [p for p, _ in self.space(trials.layout).free]
        scaled = {p.name: values[p.name] for p in free}
        return values | self._copula.in_units(free, scaled, 1 / trials.layout.rt_scale), n

    def resolve(self, trials: Trials) -> Self:
        require_trials(trials)
        model = self._with_starred_columns(trials)._resolved_options(trials)
        outcomes_of(model._copula, trials)  # checks the columns
        return Model.resolve(model, trials)

    def resolve_task(self, task: Task) -> Self:
        model = self._with_starred_columns(task.example)
        scales = task_scales(model._copula, model.scales, task)
        return Model.resolve_task(self._changed(scales=scales), task)

    def _changed(self, **options: Any) -> Self:
        """`replace`, except that an unchanged model is returned as it is, with its caches."""
        same = all(getattr(self, name) == x for name, x in options.items())
        return self if same else replace(self, **options)

    def _with_starred_columns(self, trials: Trials) -> Self:
        names = chain.from_iterable(self._named.values())
        return self._changed(scales=starred_scales(names, self.scales, trials))

    def _resolved_options(self, trials: Trials) -> Self:
        """Resolve the margins, the rating scale and the predictors' scales from the trials."""
        changes: dict[str, Any] = {}
        if self.learner is not None:
            changes["learner"] = resolved = self.learner.resolve(trials)
            # The learner alone does not know that ratings and times are outcomes too.
            for given in sorted(resolved.codings.keys() - self.learner.codings.keys()):
                require_other_than(self._outcome_columns, given, trials)
            if getattr(resolved, "columns", None):
                require_inputs(resolved, trials, self._outcome_columns)
        present = tuple(m for m in self._margins if getattr(trials, m, True) is not None)
        if self.margins is None and present != self._margins:
            changes["margins"] = present
            changes["driven_by"] = {m: x for m, x in self.driven_by.items() if m in present}
        if "confidence" in present and (levels := trials.layout.levels) != self._labels:
            if self.levels is not None and len(levels) != len(self._labels):
                raise InputError(
                    f"The model has {len(self._labels)} levels and the trials {len(levels)}. Leave "
                    "levels= out of the model, or give the whole scale to read_trials(levels=)."
                )
            changes["levels"] = levels
        if self.deadline not in (None, trials.layout.deadline):
            raise InputError(
                f"The model has deadline={self.deadline:g} and the trials "
                f"{trials.layout.deadline or 'none'}. A fit takes it from read_trials(deadline=)."
            )
        return self._changed(scales=trial_scales(self._copula, self.scales, trials), **changes)

    # The likelihood.

    @property
    def _outcome_columns(self) -> list[str]:
        return self._copula.outcomes

    @property
    def follows_conditions(self) -> bool:
        return True

    def scored(self, trials: Trials) -> np.ndarray:
        if self.learner is not None:
            return self.learner.bind(trials).scored | timed_out(self._copula, trials)
        seen = outcomes_of(self._copula, trials)
        return (seen.codes != ABSENT).any(axis=1) | ~np.isnan(seen.time)

    def _cells(self, trials: Trials, values: Values, n: int) -> tuple[Outcomes, np.ndarray]:
        """The outcomes, in cells by subject and condition, and the parameters ``[C, R, n]``."""
        seen = outcomes_of(self._copula, trials)
        if self.depends_on:
            condition, each = self.conditions(trials, values)
            own = {name: each[name] for name in self._copula.places(seen.levels)}
            subjects, count = next(iter(own.values())).shape[:2]
            seen = in_cells(seen, trials.owner * count + condition, subjects * count)
            values = {name: x.reshape(-1, *x.shape[2:]) for name, x in own.items()}
        return seen, parameter_rows(self._copula, seen, values, n)

    def _score(self, trials: Trials, values: Values, n: int, *, pointwise: bool) -> np.ndarray:
        seen, rows = self._cells(trials, values, n)
        terms = learner_terms(self._copula, self.learner, trials, values, n)
        found = score(seen, rows, terms, second=SECOND in self._copula.roles, pointwise=pointwise)
        return found.T if pointwise else found.reshape(trials.n_subjects, -1, n).sum(axis=1)

    @skips_unscored
    def score_trials(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        return self._score(trials, values, n, pointwise=True)

    @skips_unscored
    def score(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        if self.learner is None:
            return self._score(trials, values, n, pointwise=False)
        total = np.empty((trials.n_subjects, n))
        for some, at in _blocks(trials, n):
            block = {name: value[at] for name, value in values.items()}
            total[at] = self._score(some, block, total[at].shape[1], pointwise=False)
        return total

    def proposal_coordinates(self, layout: Layout) -> Coordinates:
        return shifted_coordinates(self.space(layout)) if self._copula.shifted else Coordinates()

    def stan_twin(self, trials: Trials) -> StanTwin:
        data = stan_data(self._copula, outcomes_of(self._copula, trials), self.space(trials.layout))
        if self.learner is None:
            return StanTwin("confidence", NO_LEARNER | data)
        if reported := drivers.state_names(self.driven_by):
            stan = translated_program(self.learner, trials, reported)
        else:
            stan = self.learner.stan_twin(trials)
        return StanTwin(with_learner("confidence", stan, self.learner.name), stan.data | data)

    # Quantities for the model checks.

    def _margins_at(self, trials: Trials, values: Values, n: int) -> Margins:
        terms = learner_terms(self._copula, self.learner, trials, values, n)
        return Margins(*self._cells(trials, values, n), terms)

    def regressors(self, trials: Trials, values: Values, n: int) -> Values:
        found = {} if self.learner is None else self.learner.bind(trials).regressors(values, n)
        margins, own = self._margins_at(trials, values, n), dict[str, Any]()
        for role, margin in self._copula.roles.items():
            if margin == "confidence":
                own["expected_level"] = margins.expected_level(role) + 1
            elif margin == "binary":
                own["p_binary"] = margins.expected_level(role)
            else:
                own["median_rt"] = margins.median_time() * trials.layout.rt_scale
                own["rt_z"] = margins.z
                if self.contaminants:
                    own["p_contaminant"] = margins.p_contaminant()
        shown = self.scored(trials) & ~timed_out(self._copula, trials)
        return found | {name: np.where(shown, x, np.nan) for name, x in own.items()}

    def cumulative(self, trials: Trials, values: Values, n: int) -> dict[str, CdfStep]:
        steps = {} if self.learner is None else self.learner.bind(trials).cumulative(values, n)
        margins, roles = self._margins_at(trials, values, n), self._copula.roles
        # A deadline truncates the times, and so selects the levels that go with fast responses.
        given_time = TIME in roles and trials.layout.deadline is not None
        for role, margin in roles.items():
            timed = role == TIME
            steps[margin] = (
                margins.time_step() if timed else margins.level_step(role, given_time=given_time)
            )
        return steps

    def statistics(self, trials: Trials, observed: Trials) -> list[Statistic]:
        found = [] if self.learner is None else self.learner.statistics(trials, observed)
        return found + copula_statistics(self._copula, trials, observed, condition_columns(self))

    # Simulation.

    def default_task(self) -> Task:
        return Task.without_stimuli() if self.learner is None else self.learner.default_task()

    def task_layout(self, task: Task) -> Layout:
        layout = task.layout if self.learner is None else self.learner.task_layout(task)
        deadline = self.deadline or (layout.deadline if "rt" in self._margins else None)
        if task.streaks is not None and (self.learner is None or deadline):
            raise InputError(
                "The scenario 'contingent_shift' needs a learner= and no deadline. Use another."
            )
        return replace(
            layout,
            categories=layout.categories or (("0", "1") if self.binary else ()),
            levels=(layout.levels or self._labels) if "confidence" in self._margins else (),
            deadline=deadline,
        )

    def generate(self, task: Task, values: Values, streams: Streams) -> Trials:
        if self.learner is None:
            trials = task.draw(streams)
        else:
            trials = generate(self.learner, task, values, streams)
        given = task.is_own and CORRECT in (*self._copula.columns, *condition_columns(self))
        response = trials.response if self.learner or self.binary or given else None
        trials = replace(trials, layout=self.task_layout(task), response=response)
        trials = simulation.with_predictors(self._copula, trials, streams)
        return self._redraw(trials, values, streams)

    def replay(self, trials: Trials, values: Values, streams: Streams) -> Trials:
        trials = simulation.with_placeholders(self._copula, trials)
        if self.learner is not None:
            trials = self.learner.bind(trials).replay(values, streams)
        return self._redraw(trials, values, streams)

    def _redraw(self, trials: Trials, values: Values, streams: Streams) -> Trials:
        copula, learner = self._copula, self.learner
        if learner is None or TIME not in copula.roles or trials.layout.deadline is None:
            return simulation.redraw(copula, trials, self._margins_at(trials, values, 1), streams)

        def finish(some: Trials, found: drivers.Forecast) -> Trials:
            terms = found.terms(self.driven_by, some.column("response"), True, np.empty(0, int))
            margins = Margins(*self._cells(some, values, 1), terms)
            return simulation.redraw(copula, some, margins, streams)

        forecast = partial(drivers.forecast, self.driven_by, learner, values=values, n=1)
        return simulation.redraw_with_responses(trials, streams, forecast, finish)


def _names(option: str, given: Any) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    names = (given,) if isinstance(given, str) else plain(given)
    valid = isinstance(names, tuple) and all(isinstance(name, str) for name in names)
    if not valid or len(set(names)) < len(names):
        raise InputError(f"{option} must be a list of different names; got {given!r}.")
    return tuple(names)


def _is_positive(given: Any) -> bool:
    return isinstance(given, Real) and not isinstance(given, bool) and 0 < float(given) < math.inf


def _blocks(trials: Trials, n: int) -> Iterator[tuple[Trials, tuple[slice, slice]]]:
    """Split ``[J, n]`` into blocks whose pointwise terms fit in memory, with their trials."""
    lanes, subjects = len(WIDE), trials.n_subjects
    if len(trials) * min(n, lanes) > BLOCK_CELLS:
        subjects = block_size(lanes * trials.counts.max(), BLOCK_CELLS)
    for who in slices(trials.n_subjects, subjects):
        some = trials if subjects >= trials.n_subjects else trials.take(who)
        # With a deadline, every category's probability is needed.
        terms = len(some) * len(trials.layout.categories)
        for part in blocks(n, terms, BLOCK_CELLS, multiple=lanes):
            yield some, (who, part)
