"""Learners: models that turn stimuli and past feedback into choice probabilities."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax

from fastproto.data.layout import Layout
from fastproto.data.tasks.task import Task
from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import InputError, require_choice
from fastproto.kernels.learners.choice import FLOOR
from fastproto.kernels.scenario import feedback_for
from fastproto.kernels.streams import Streams
from fastproto.models.learners.accuracy import accuracy_statistics
from fastproto.models.model import Model, Statistic, Step
from fastproto.models.parameters import Parameter, Values
from fastproto.models.priors import Beta, Dirichlet, Normal
from fastproto.models.supports import SIMPLEX, SUM_TO_ZERO, UNIT


@dataclass(frozen=True, kw_only=True)
class Learner(Model):
    """A model of choices. With evidence l for each of K categories,

        p = (1 − lapse)·softmax(l / temperature + bias) + lapse / K,

    kept within [1e-9, 1 − 1e-9]. A subclass writes `declare_own` and `evidence`, and gets the
    likelihood and a simulator for every scenario from them.

    Attributes:
        lapse: fit the share of responses that are guesses.
        temperature: fit ``log_temperature``; above 0, choices are more random.
        bias: fit a bias for each category. They sum to zero.
    """

    needs: ClassVar[tuple[str, ...]] = ("stimulus", "feedback", "response")

    lapse: bool = False
    temperature: bool = False
    bias: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in ("lapse", "temperature", "bias"):
            require_choice(option, getattr(self, option), (False, True))
            object.__setattr__(self, option, bool(getattr(self, option)))

    @abstractmethod
    def declare_own(self, layout: Layout) -> Sequence[Parameter]:
        """The parameters apart from the response options."""

    def evidence(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        """[n, N, K] log evidence before each trial's feedback. It must not read the responses."""
        raise NotImplementedError(f"{type(self).__name__} must define evidence().")

    def declare(self, layout: Layout) -> Sequence[Parameter]:
        if len(layout.categories) < 2:
            raise InputError(
                f"The {self.name} model needs two categories or more; got {len(layout.categories)}."
            )
        parameters = list(self.declare_own(layout))
        if self.lapse:
            parameters.append(Parameter("lapse", Beta(1, 9), UNIT))
        if self.temperature:
            parameters.append(Parameter("log_temperature", Normal(0, 1)))
        if self.bias:
            parameters.append(
                Parameter("bias", Normal(0, 0.5**0.5), SUM_TO_ZERO, layout.categories)
            )
        return parameters

    def probabilities(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        """[n, N, K] each response's bounded probability, before the trial's feedback."""
        by_row: Values = {
            name: values[name][trials.owner].swapaxes(0, 1)
            for name in ("lapse", "log_temperature", "bias")
            if name in values
        }
        return self.choose(self.evidence(trials, values, n), by_row)

    def choose(self, logits: np.ndarray, values: Values) -> np.ndarray:
        """Bounded probabilities from the evidence ``logits[..., K]``, under ``values[...]``."""
        if self.temperature:
            logits = logits * sharpness(values)[..., None]
        if self.bias:
            logits = logits + values["bias"]
        p = softmax(logits, axis=-1)
        if self.lapse:
            p += values["lapse"][..., None] * (1 / p.shape[-1] - p)
        return p.clip(FLOOR, 1 - FLOOR)

    def scored(self, trials: Trials) -> np.ndarray:
        return trials.column("response") != ABSENT

    def score_trials(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        p = self.probabilities(trials, values, n)[:, np.arange(len(trials)), trials.response]
        return np.log(p) * self.scored(trials)

    def generate(self, task: Task, values: Values, streams: Streams) -> Trials:
        # Feedback may depend on earlier responses. With the random numbers held, each pass is
        # right up to one more flip than the last, so the passes end at the sequential answer.
        schedule = task.schedule(streams)
        chance = streams.fork("response").uniform(task.n_trials).ravel()
        shown = schedule.label
        while True:
            trials = task.trials(
                len(streams), stimulus=schedule.stimulus, feedback=shown, response=shown
            )
            response = self._respond(trials, values, chance).reshape(shown.shape)
            earned = feedback_for(schedule, response, len(task.layout.categories))
            if np.array_equal(earned, shown):
                return replace(trials, response=response.ravel())
            shown = earned

    def replay(self, trials: Trials, values: Values, streams: Streams) -> Trials:
        chance = streams.fork("response").uniform(int(trials.counts.max()))
        response = self._respond(trials, values, chance[trials.owner, trials.position])
        return replace(trials, response=np.where(self.scored(trials), response, ABSENT))

    def _respond(self, trials: Trials, values: Values, chance: np.ndarray) -> np.ndarray:
        if _are_copies(trials):  # one run under J values fills the lanes that J runs leave idle
            across = {name: value.swapaxes(0, 1) for name, value in values.items()}
            p = self.probabilities(trials.take([0]), across, trials.n_subjects)
        else:
            p = self.probabilities(trials, values, 1)
        response = np.zeros(len(chance), np.int16)
        for step in accumulate(np.moveaxis(p, -1, 0)[:-1]):
            response += chance > step.ravel()
        return response

    def statistics(self, trials: Trials, observed: Trials) -> list[Statistic]:
        return accuracy_statistics(trials, observed)

    def predictions(self, trials: Trials, values: Values, n: int) -> Values:
        p = self.probabilities(trials, values, n)
        return {f"p_{label}": p[..., c] for c, label in enumerate(trials.layout.categories)}

    def regressors(self, trials: Trials, values: Values, n: int) -> Values:
        return self.predictions(trials, values, n)

    def cumulative(self, trials: Trials, values: Values, n: int) -> dict[str, Step]:
        p, response = self.probabilities(trials, values, n), trials.column("response")
        order = np.arange(p.shape[-1]) - np.where(self.scored(trials), response, np.nan)[:, None]
        counted = np.heaviside(-order[:, None], [[0], [1]])  # [N, 2, K]
        below, through = (counted @ p.transpose(1, 2, 0)).transpose(1, 2, 0)
        return {"response": Step(below, through)}

    def over_guessing(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        guess = -np.log(len(trials.layout.categories)) * self.scored(trials)
        return self.score_trials(trials, values, n) - guess

    def stan_learner_data(self, trials: Trials) -> dict[str, Any]:
        """The data of stan/include/learner_data.stan, for a subclass's `stan_twin`."""
        return {
            "K": len(trials.layout.categories),
            "F": len(trials.layout.features),
            "stimulus": trials.features,
            "feedback": trials.column("feedback") + 1,
            "response": trials.column("response") + 1,
            "restart": trials.restart.astype(int),
            "response_options": [int(self.lapse), int(self.temperature), int(self.bias)],
        }


def _are_copies(trials: Trials) -> bool:
    """Whether these are one subject several times over, as in a predictive check."""
    if trials.n_subjects < 2 or (trials.subjects != trials.subjects[0]).any():
        return False
    shown = (trials.column(name) for name in ("restart", "stimulus", "feedback"))
    return not np.ptp(trials.counts) and all(
        (x.reshape(trials.n_subjects, -1) == x[: trials.counts[0]]).all() for x in shown
    )


def attention_parameter(layout: Layout) -> Parameter:
    """``w``: a weight for each feature, summing to one."""
    if len(layout.features) < 2:
        raise InputError(f"attention needs two features or more; got {len(layout.features)}.")
    return Parameter("w", Dirichlet(1), SIMPLEX, layout.features)


def sharpness(values: Values) -> np.ndarray:
    """One over the temperature, kept far enough from 0 and infinity to multiply safely."""
    return np.exp(-values["log_temperature"].clip(-100, 100))
