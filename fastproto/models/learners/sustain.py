"""Supervised SUSTAIN (Love, Medin and Gureckis 2004): clusters, recruited by surprise."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fastproto.data.layout import FEATURE_MEAN, Layout
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.models.binding import skips_unscored
from fastproto.models.learners.dimensions import by_dimension, nominal_constants
from fastproto.models.learners.step_learner import StepLearner
from fastproto.models.parameters import Parameter, Values
from fastproto.models.priors import Beta, Normal

TIE = 1e-12  # activations this close count as tied
TINY = 1e-300  # stands for zero in a ratio or a power


@dataclass(frozen=True, kw_only=True)
class Sustain(StepLearner):
    """Supervised SUSTAIN: a clustering model that recruits a new cluster after an error.

    The most active cluster determines the response. If its label is wrong, a new cluster is created
    at the stimulus::

        activation = Σ tuning^focus·exp(−tuning·distance) / Σ tuning^focus

    The likelihood is discontinuous where the winning cluster changes, so NUTS and Stan cannot
    sample it. The parameters are ``log_focus``, ``log_competition``, ``log_consistency`` and
    ``rate``.

    Args:
        span: the difference in a feature that counts as a distance of 1. The default is the
            difference between the two values of a balanced binary feature, on the model's scale.
        **options: those of `Learner` and `Model`, such as `lapse`, `priors` and `fixed`.

    Examples:
        >>> fp.Sustain(lapse=True)

    References:
        Love, B. C., Medin, D. L., & Gureckis, T. M. (2004). SUSTAIN: A network model of category
        learning. Psychological Review, 111, 309–332.
    """

    name: ClassVar[str] = "sustain"
    _has_nominal: ClassVar[bool] = False
    has_jumps: ClassVar[bool] = True
    parameters: ClassVar = (
        Parameter("log_focus", Normal(1, 1.5)),
        Parameter("log_competition", Normal(3, 2)),
        Parameter("log_consistency", Normal(2, 1.5)),
        Parameter("rate", Beta(0.5, 1)),
    )
    state: ClassVar = {
        "tuning": ("feature",),
        "clusters": (),
        "winner": (),
        "output": (),  # the winner's, after the competition
        "position": ("trial", "feature"),  # minus FEATURE_MEAN, so mirror images round alike
        "label": ("trial",),
        "weight": ("trial",),  # to the cluster's own category; those to the others remain 0
        "activation": ("trial",),
        "log_activation": ("trial",),
        "_log_most": (),  # the logarithm of the largest activation
        "_rivals": (),  # Σ (activation / most)^competition
    }

    if TYPE_CHECKING:  # the state that is a single number
        clusters = winner = output = _log_most = _rivals = 0.0

    span: float = math.sqrt(5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.span, Real) and 0 < float(self.span) < math.inf):
            raise InputError(f"span must be a positive number; got {self.span!r}.")
        object.__setattr__(self, "span", float(self.span))

    def constants(self, layout: Layout) -> Mapping[str, Any]:
        return nominal_constants(layout)

    def state_columns(
        self, trials: Trials, values: Values, state: Values
    ) -> list[tuple[str, np.ndarray]]:
        return by_dimension(super().state_columns(trials, values, state), "tuning", trials.layout)

    @skips_unscored
    def score(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        """Sort the values by focus, since SIMD lanes wait for the one with the most clusters."""
        if "log_focus" not in values:  # a subclass may declare other parameters
            return super().score(trials, values, n)
        subjects = np.arange(trials.n_subjects)[:, None]
        order = subjects, values["log_focus"].argsort(axis=1)
        total = np.empty((trials.n_subjects, n))
        total[order] = super().score(trials, {name: x[order] for name, x in values.items()}, n)
        return total

    def start(self) -> None:
        self.tuning[:] = 1.0

    def distances(self, gap: Any) -> Any:
        """For each feature, the distance in its dimension."""
        return self._distances @ abs(gap) if self._has_nominal else abs(gap)

    def weigh(self, x: Any, evidence: Any) -> None:
        """Activations are compared as compensated sums, with about twice the working precision.

        So a feature with very little attention still decides between two clusters, where float32
        would round it away.
        """
        clusters = range(int(self.clusters))
        attention = power(self.tuning / self.tuning.max(), self.focus)
        if self._has_nominal:
            attention *= self._shares
        attention *= 1 / attention.sum()
        falloff = self.tuning * (-1 / self.span)
        top_total, top_error, winner = 1.0, TINY, 0
        for j in reversed(clusters):  # so that the oldest wins a tie
            gap = x - FEATURE_MEAN - self.position[j]
            total, error = one_plus_sum(attention * np.exp(falloff * self.distances(gap)))
            self.activation[j] = (total - 1) + error
            lead = (total - top_total) + (error - top_error)
            if lead >= -TIE:
                winner = j
            if lead > 0:
                top_total, top_error = total, error
        for j in clusters:
            self.log_activation[j] = math.log(self.activation[j])
        self._log_most = best = math.log((top_total - 1) + top_error)
        self._rivals = sum(
            math.exp(self.competition * (self.log_activation[j] - best)) for j in clusters
        )
        if self.clusters > 0:
            self.winner = winner
            own = self.log_activation[winner]
            self.output = math.exp(own + self.competition * (own - best)) / self._rivals
            label, strength = (
                self.label[winner],
                self.consistency * self.output * self.weight[winner],
            )
            evidence[:] = np.where(np.arange(self.n_categories) == label, strength, 0.0)

    def learn(self, x: Any, category: int) -> None:
        x = x - FEATURE_MEAN
        if (self.clusters == 0) | (self.label[int(self.winner)] != category):
            self.winner = self.clusters
            self.clusters += 1
            self.label[int(self.winner)], self.position[int(self.winner)] = category, x
            # The new cluster's activation is 1.
            self.output = 1 / (1 + self._rivals * math.exp(self.competition * self._log_most))
        winner = int(self.winner)
        weight, position = self.weight[winner], self.position[winner].copy()
        self.weight[winner] = weight + self.rate * self.output * max(1 - self.output * weight, 0.0)
        self.position[winner] = position + self.rate * (x - position)
        miss = self.tuning * self.distances(x - position) * (1 / self.span)
        self.tuning[:] = np.maximum(self.tuning + self.rate * np.exp(-miss) * (1 - miss), TINY)


def one_plus_sum(terms: Any) -> tuple[float, float]:
    """1 + Σ terms as it rounds, and its rounding error plus `TINY`. No term may exceed 1."""
    total, error = 1.0, TINY
    for term in terms:
        before, total = total, total + term
        error += term - (total - before)
    return total, error


def power(base: Any, exponent: float) -> Any:
    """``base ** exponent`` for a positive base, which needs none of the special cases."""
    return np.exp(exponent * np.log(base))
