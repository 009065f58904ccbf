"""Learners: models that turn stimuli and past feedback into choice probabilities."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar, Self

import numpy as np

from fastproto.data.layout import Layout
from fastproto.data.tasks.bandit import rotated
from fastproto.data.tasks.task import Task
from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import InputError, require_choice
from fastproto.kernels.learners import choice
from fastproto.kernels.learners.feedback import Contingencies, feedback_for
from fastproto.kernels.streams import Streams
from fastproto.models.learners.accuracy import accuracy_statistics
from fastproto.models.learners.lookahead import require_no_lookahead
from fastproto.models.learners.reward_statistics import reward_statistics
from fastproto.models.model import CdfStep, Model
from fastproto.models.parameters import Parameter, Values
from fastproto.models.priors import Beta, Normal
from fastproto.models.stan.programs import learner_data
from fastproto.models.statistic import Statistic
from fastproto.models.supports import SUM_TO_ZERO

_SWITCHES = ("lapse", "temperature", "bias")
_OPTIONS = ("lapse", "log_temperature", "bias")  # the parameters that those options add


@dataclass(frozen=True, kw_only=True)
class Learner(Model):
    """The base class of choice models, which turn log evidence into response probabilities.

    With evidence l for each of K categories, the response rule is a softmax::

        p = (1 − lapse)·softmax(l / temperature + bias) + lapse / K

    The result is kept within [1e-9, 1 − 1e-9]. Most learners are best written as a `StepLearner`.
    If NumPy can compute the evidence for all trials at once, subclass this class instead, and
    define `declare_own` and `evidence`. It also takes the options of `Model`.

    Args:
        lapse: fit ``lapse``, the proportion of responses that are random guesses.
        temperature: fit ``log_temperature``. Above 0, choices are more random.
        bias: fit a ``bias`` for each category. The biases sum to zero.

    Examples:
        >>> class Leaning(fp.Learner):
        ...     name = "leaning"
        ...     def declare_own(self, layout):
        ...         return [fp.Parameter("lean", fp.Normal(0, 1), labels="category")]
        ...     def evidence(self, trials, values, n):
        ...         return values["lean"][trials.owner].swapaxes(0, 1)
        >>> Leaning().log_likelihood(trials, {"lean": [0, 1]})
    """

    needs: ClassVar[tuple[str, ...]] = ("stimulus", "feedback", "response")

    lapse: bool = False
    temperature: bool = False
    bias: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in _SWITCHES:
            require_choice(option, getattr(self, option), (False, True))
            object.__setattr__(self, option, bool(getattr(self, option)))

    @abstractmethod
    def declare_own(self, layout: Layout) -> Sequence[Parameter]:
        """The parameters apart from the response options."""

    def evidence(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        """[n, N, K] log evidence on each trial. It may read only earlier feedback."""
        raise NotImplementedError(f"{type(self).__name__} must define evidence().")

    def own_parameters(self, layout: Layout) -> Sequence[Parameter]:
        return self.declare_own(layout)

    @property
    def follows_conditions(self) -> bool:
        """Whether only response options vary, since `evidence` takes one value per subject."""
        switches = (name.removeprefix("log_") for name in self.depends_on)
        return all(x in _SWITCHES and getattr(self, x) for x in switches)

    @property
    def has_options(self) -> bool:
        return self.lapse or self.temperature or self.bias

    def option_rows(self, categories: int, values: Values) -> list[Any]:
        """The response options as the rows of `kernels.learners.choice`; none if all are off."""
        if not self.has_options:
            return []
        biases = np.moveaxis(values["bias"], -1, 0) if self.bias else [0.0] * categories
        lapse = values["lapse"] if self.lapse else 0.0
        return [lapse, sharpness(values) if self.temperature else 1.0, *biases]

    def declare(self, layout: Layout) -> Sequence[Parameter]:
        if len(layout.categories) < 2:
            raise InputError(
                f"The {self.name} model needs two categories or more; got {len(layout.categories)}."
            )
        parameters = list(self.own_parameters(layout))
        if self.lapse:
            parameters.append(Parameter("lapse", Beta(1, 9)))
        if self.temperature:
            parameters.append(Parameter("log_temperature", Normal(0, 1)))
        if self.bias:
            parameters.append(
                Parameter("bias", Normal(0, 0.5**0.5), SUM_TO_ZERO, layout.categories)
            )
        return parameters

    @cached_property
    def _probed(self) -> set[Layout]:
        return set()

    def probabilities(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        """[n, N, K] each response's bounded probability, before the trial's feedback."""
        if trials.layout not in self._probed and len(trials):
            require_no_lookahead(self, trials)
            self._probed.add(trials.layout)
        each = self.conditions(trials, values).by_row(trials)
        options = {name: each[name].swapaxes(0, 1) for name in _OPTIONS if name in each}
        return self.choose(self.evidence(trials, values, n), options)

    def choose(self, logits: np.ndarray, values: Values) -> np.ndarray:
        """Bounded probabilities from the evidence ``logits[..., K]``, under ``values[...]``."""
        p = np.array(np.moveaxis(logits, -1, 0), float, order="C")
        choice.probabilities(p, len(p), self.option_rows(len(p), values), self.has_options)
        return np.moveaxis(p, 0, -1)

    def scored(self, trials: Trials) -> np.ndarray:
        return (trials.column("response") != ABSENT) & trials.selected

    def score_trials(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        p = self.probabilities(trials, values, n)[:, np.arange(len(trials)), trials.response]
        return np.log(p) * self.scored(trials)

    def generate(self, task: Task, values: Values, streams: Streams) -> Trials:
        return self._simulate(task.draw(streams), values, streams, task.streaks)

    def resolve(self, trials: Trials) -> Self:
        model = super().resolve(trials)
        self._require_feedback(trials)
        return model

    def resolve_task(self, task: Task) -> Self:
        if task.layout.reward_scale:
            self._require_feedback(task.example)
            if task.example.outcomes is None:
                raise InputError(
                    "A simulated agent may choose differently from the subject, and these trials "
                    "do not record what the other options would have paid. Read them with "
                    "outcomes=, or give a task, such as Task.bandit({'A': 0.8, 'B': 0.2}) or, in a "
                    "command, --bandit A=0.8,B=0.2."
                )
        return super().resolve_task(task)

    def _require_feedback(self, trials: Trials) -> None:
        """Refuse trials that have only rewards, if the learner learns from category feedback."""
        has_only_rewards = trials.payoff is not None and np.all(trials.feedback == ABSENT)
        if has_only_rewards and hasattr(self, "learn") and not self.reads_responses:
            raise InputError(
                f"The {self.name} model learns from categories, and these trials have only "
                "rewards. Choose RescorlaWagner (in a command, --model rescorla_wagner), or a "
                "learner of your own with after_response."
            )

    def replay(self, trials: Trials, values: Values, streams: Streams) -> Trials:
        """Replicate the responses, one step ahead if the unchosen rewards are unknown."""
        return self._simulate(trials, values, streams, None)

    def _simulate(
        self, trials: Trials, values: Values, streams: Streams, streaks: np.ndarray | None
    ) -> Trials:
        """Draw new responses on the scored trials, and the feedback that follows from them.

        The likelihood is conditional on the responses that `score_where` excluded, so those are
        kept.
        """
        minimal = np.zeros(len(trials), bool) if trials.minimal is None else trials.minimal
        chance = streams.fork("response").uniform(int(trials.counts.max()))
        shown = trials.column("feedback")
        plan = Contingencies(
            # The feedback counts even if it is false.
            category=np.where(shown != ABSENT, shown, trials.answer_key),
            told=minimal | (shown != ABSENT),
            minimal=minimal,
            streak=np.full(len(trials), np.inf) if streaks is None else streaks[trials.position],
            chance=chance[trials.owner, trials.position],
        )
        if trials.payoff is not None and trials.outcomes is None:
            response = self._draw_responses(
                trials, values, self._probabilities_per_agent(trials, values), plan
            )
            return replace(trials, response=response, original_response=trials.response)
        scheduled = plan.category.copy()
        if trials.outcomes is not None:
            plan = plan._replace(outcomes=trials.outcomes)
        if streaks is None and not (self.reads_responses or minimal.any()) and _are_copies(trials):
            response, feedback = (
                self._draw_responses(
                    trials, values, self._probabilities_per_agent(trials, values), plan
                ),
                shown,
            )
        else:
            response, feedback = self.simulate_responses(trials, values, plan)
        category = trials.category if streaks is None or trials.category is None else plan.category
        trials = replace(trials, response=response, feedback=feedback, category=category)
        return _with_rewards(trials, plan, scheduled)

    def _probabilities_per_agent(self, trials: Trials, values: Values) -> np.ndarray:
        """`probabilities` under ``values[J, 1]``, with the subjects along either leading axis."""
        if not _are_copies(trials):
            return self.probabilities(trials, values, 1)
        # One run under J values uses the SIMD lanes, which J runs under one value would not.
        across = {name: value.swapaxes(0, 1) for name, value in values.items()}
        return self.probabilities(trials.take([0]), across, trials.n_subjects)

    def simulate_responses(
        self, trials: Trials, values: Values, plan: Contingencies
    ) -> tuple[np.ndarray, np.ndarray]:
        """[N] responses and feedback under ``values[J, 1]``. Reversals update ``plan.category``."""
        # Feedback may depend on earlier responses. With the random numbers fixed, each pass is
        # correct for at least one more trial than the last, so the iteration converges to the
        # sequential result.
        scheduled = plan.category.copy()
        while True:
            response = self._draw_responses(
                trials, values, self.probabilities(trials, values, 1), plan
            )
            plan.category[:], feedback = scheduled, np.empty_like(scheduled)
            feedback_for(plan, trials.restart, response, len(trials.layout.categories), feedback)
            unchanged = not self.reads_responses or np.array_equal(
                response, trials.column("response")
            )
            if unchanged and np.array_equal(feedback, trials.column("feedback")):
                return response, feedback
            trials = replace(trials, response=response, feedback=feedback)
            trials = _with_rewards(trials, plan, scheduled)

    def require_defined(self, trials: Trials, values: Values, p: np.ndarray) -> None:
        """Refuse to simulate where a response is due and its probability ``p[N]`` is NaN."""
        if len(rows := np.flatnonzero(np.isnan(p) & self.scored(trials))):
            j, trial = trials.owner[rows[0]], trials.position[rows[0]] + 1
            own = ", ".join(f"{k} = {np.round(x[j, 0], 4).tolist()}" for k, x in values.items())
            raise InputError(
                f"The {self.name} model's evidence is NaN on trial {trial} of a simulation, at "
                f"{own or 'any parameters'}. Look for 0/0, or the logarithm of a negative number."
            )

    def _draw_responses(
        self, trials: Trials, values: Values, p: np.ndarray, plan: Contingencies
    ) -> np.ndarray:
        self.require_defined(trials, values, p.sum(axis=-1).ravel())
        response = np.zeros(len(trials), np.int16)
        for step in accumulate(np.moveaxis(p, -1, 0)[:-1]):
            response += plan.chance > step.ravel()
        response = np.where(self.scored(trials), response, np.int16(ABSENT))
        return np.where(trials.selected, response, trials.column("response"))

    def statistics(self, trials: Trials, observed: Trials) -> list[Statistic]:
        kind = accuracy_statistics if observed.payoff is None else reward_statistics
        return kind(trials, observed)

    def predictions(self, trials: Trials, values: Values, n: int) -> Values:
        p = self.probabilities(trials, values, n)
        return {f"p_{label}": p[..., c] for c, label in enumerate(trials.layout.categories)}

    def regressors(self, trials: Trials, values: Values, n: int) -> Values:
        return self.predictions(trials, values, n)

    def cumulative(self, trials: Trials, values: Values, n: int) -> dict[str, CdfStep]:
        p, response = self.probabilities(trials, values, n), trials.column("response")
        order = np.arange(p.shape[-1]) - np.where(self.scored(trials), response, np.nan)[:, None]
        counted = np.heaviside(-order[:, None], [[0], [1]])  # [N, 2, K]
        below, through = (counted @ p.transpose(1, 2, 0)).transpose(1, 2, 0)
        return {"response": CdfStep(below, through)}

    def over_guessing(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        guess = -np.log(len(trials.layout.categories)) * self.scored(trials)
        return self.score_trials(trials, values, n) - guess

    def stan_learner_data(self, trials: Trials) -> dict[str, Any]:
        """The data of stan/include/learner_data.stan, for a subclass's `stan_twin`."""
        return learner_data(self, trials)


def _with_rewards(trials: Trials, plan: Contingencies, scheduled: np.ndarray) -> Trials:
    """The trials with the rewards of their responses, given the `scheduled` best options."""
    if trials.outcomes is None:
        return trials
    flips = plan.category - scheduled
    outcomes = rotated(plan.outcomes, flips) if flips.any() else plan.outcomes
    return replace(trials, outcomes=outcomes).with_payoffs()


def _are_copies(trials: Trials) -> bool:
    """Whether the trials are copies of one subject, as in a predictive check."""
    if trials.n_subjects < 2 or (trials.subjects != trials.subjects[0]).any():
        return False
    shown = (trials.column(name) for name in ("restart", "stimulus", "feedback", "response"))
    return not np.ptp(trials.counts) and all(
        (x.reshape(trials.n_subjects, -1) == x[: trials.counts[0]]).all() for x in shown
    )


def sharpness(values: Values) -> np.ndarray:
    """The inverse temperature, bounded so that products with it stay finite."""
    return np.exp(-values["log_temperature"].clip(-100, 100))
