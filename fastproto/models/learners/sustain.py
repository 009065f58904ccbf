"""Supervised SUSTAIN (Love, Medin and Gureckis 2004): clusters, recruited by surprise."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fastproto.errors import InputError
from fastproto.models.learners.step_learner import StepLearner
from fastproto.models.parameters import Parameter
from fastproto.models.priors import Beta, Normal

TIE = 1e-12  # activations this close are equal
TINY = 1e-300  # stands for zero in a ratio or a power


@dataclass(frozen=True, kw_only=True)
class Sustain(StepLearner):
    """The most active cluster answers. If its label is wrong, a new one is put at the stimulus.

        activation = Σ tuning^focus·exp(−tuning·distance) / Σ tuning^focus

        fp.fit(fp.Sustain(), trials)

    The likelihood jumps where another cluster comes to win, so NUTS and Stan cannot sample it.

    Attributes:
        span: the difference in a feature that counts as a distance of 1. The default is that
            between the two values of a balanced binary feature, on the model's scale.
    """

    name: ClassVar[str] = "sustain"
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
        "position": ("trial", "feature"),
        "label": ("trial",),
        "weight": ("trial", "category"),
        "log_activation": ("trial",),
        "_crowding": (),  # Σ activation^competition
    }

    if TYPE_CHECKING:  # the state that is a single number
        clusters = winner = output = _crowding = 0.0

    span: float = math.sqrt(5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.span, Real) and 0 < float(self.span) < math.inf):
            raise InputError(f"span must be a positive number; got {self.span!r}.")
        object.__setattr__(self, "span", float(self.span))

    def start(self) -> None:
        self.tuning[:] = 1.0

    def weigh(self, x: Any, evidence: Any) -> None:
        if self.clusters == 0:
            return
        clusters = range(int(self.clusters))
        attention = (self.tuning / self.tuning.max()) ** self.focus
        attention /= attention.sum()
        falloff, best = self.tuning * (-1 / self.span), math.log(TINY)
        for j in clusters:
            activation = attention @ np.exp(falloff * abs(x - self.position[j]))
            self.log_activation[j] = math.log(activation + TINY)
            best = max(best, self.log_activation[j])
        tied = math.log(max(math.exp(best) - TIE, TINY / 2))
        winner, own, rivals = len(clusters), best, 0.0  # Σ activation^competition, over the best's
        for j in clusters:
            rivals += math.exp(self.competition * (self.log_activation[j] - best))
            if j < winner and self.log_activation[j] >= tied:  # the oldest wins a tie
                winner, own = j, self.log_activation[j]
        self.winner = winner = winner if winner < len(clusters) else 0  # as it is only with NaN
        self.output = math.exp(own + self.competition * (own - best)) / rivals
        self._crowding = rivals * math.exp(self.competition * min(best, 0.0))
        evidence[:] = self.consistency * self.output * self.weight[winner]

    def learn(self, x: Any, category: int) -> None:
        if self.clusters == 0 or self.label[int(self.winner)] != category:
            new = int(self.clusters)
            self.position[new], self.label[new] = x, category
            self.winner, self.clusters = new, new + 1
            self.output = 1 / (1 + self._crowding)  # its activation is 1
        weight, position = self.weight[int(self.winner)], self.position[int(self.winner)]
        for k in range(self.n_categories):
            output = self.output * weight[k]
            error = max(1 - output, 0.0) if k == category else min(-output, 0.0)
            weight[k] += self.rate * self.output * error
        gap = x - position
        miss = self.tuning * abs(gap) / self.span
        position += self.rate * gap
        self.tuning[:] = np.maximum(self.tuning + self.rate * np.exp(-miss) * (1 - miss), TINY)
