"""Supervised SUSTAIN (Love, Medin and Gureckis 2004): clusters, recruited by surprise."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar

from fastproto.errors import InputError
from fastproto.models.learners.step_learner import StepLearner
from fastproto.models.learners.steps.reading import largest, where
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
        "_attention": ("feature",),
        "_falloff": ("feature",),  # −tuning / span
        "_slots": (),  # the most clusters in any lane
        "_crowding": (),  # Σ activation^competition
        "_position": ("feature",),  # this and the next two are the winner's
        "_label": (),
        "_weight": ("category",),
    }

    if TYPE_CHECKING:  # the state that is a single number
        clusters = winner = _slots = _label = 0.0

    span: float = math.sqrt(5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.span, Real) and 0 < float(self.span) < math.inf):
            raise InputError(f"span must be a positive number; got {self.span!r}.")
        object.__setattr__(self, "span", float(self.span))

    def start(self) -> None:
        for f in range(self.n_features):
            self.tuning[f] = 1.0

    def weigh(self, x: Any, evidence: Any) -> None:
        self.attend()
        best = math.log(TINY)
        for j in range(int(self._slots)):
            activation = sum(
                self._attention[f] * math.exp(self._falloff[f] * abs(x[f] - self.position[j, f]))
                for f in range(self.n_features)
            )
            self.log_activation[j] = where(j < self.clusters, activation + TINY, TINY)
        for j in range(int(self._slots)):  # a loop of its own, which is faster
            self.log_activation[j] = math.log(self.log_activation[j])
            best = max(best, self.log_activation[j])
        tied = math.log(max(math.exp(best) - TIE, TINY / 2))
        own, rivals = best, TINY  # activations to the power competition, relative to the best
        for j in range(int(self._slots) - 1, -1, -1):  # so that the oldest wins a tie
            this = self.log_activation[j]
            self.winner, own = where(this >= tied, j, self.winner), where(this >= tied, this, own)
            rivals += where(j < self.clusters, math.exp(self.competition * (this - best)), 0.0)
        output = math.exp(own + self.competition * (own - best)) / rivals
        crowding = rivals * math.exp(self.competition * min(best, 0.0))
        self.output = where(self.clusters > 0, output, 0.0)
        self._crowding = where(self.clusters > 0, crowding, 0.0)
        self.fetch_winner()
        for k in range(self.n_categories):
            evidence[k] = self.consistency * self.output * self._weight[k]

    def learn(self, x: Any, category: int) -> None:
        recruits = self.clusters == 0 or self._label != category
        self.winner = where(recruits, self.clusters, self.winner)
        self.output = where(recruits, 1 / (1 + self._crowding), self.output)  # its activation is 1
        self.clusters += recruits
        self._slots, self._label = largest(self.clusters), category
        for k in range(self.n_categories):
            weight = where(recruits, 0.0, self._weight[k])
            output = self.output * weight
            error = max(1 - output, 0.0) if k == category else min(-output, 0.0)
            self._weight[k] = weight + self.rate * self.output * error
        for f in range(self.n_features):
            self._position[f] = where(recruits, x[f], self._position[f])
            miss = -self._falloff[f] * abs(x[f] - self._position[f])
            self._position[f] += self.rate * (x[f] - self._position[f])
            self.tuning[f] = max(self.tuning[f] + self.rate * math.exp(-miss) * (1 - miss), TINY)
        self.store_winner()

    def attend(self) -> None:
        """Work out each feature's share of tuning^focus, and its falloff with distance."""
        sharpest = max(self.tuning[f] for f in range(self.n_features))
        for f in range(self.n_features):
            self._attention[f] = (self.tuning[f] / sharpest) ** self.focus
        total = sum(self._attention[f] for f in range(self.n_features))
        for f in range(self.n_features):
            self._attention[f] /= total
            self._falloff[f] = self.tuning[f] * (-1 / self.span)

    # Each lane has its own winner, so that cluster is copied out and back, and never indexed.

    def fetch_winner(self) -> None:
        for j in range(int(self._slots)):
            if largest(j == self.winner) == 0:
                continue
            self._label = where(j == self.winner, self.label[j], self._label)
            for k in range(self.n_categories):
                self._weight[k] = where(j == self.winner, self.weight[j, k], self._weight[k])
            for f in range(self.n_features):
                self._position[f] = where(j == self.winner, self.position[j, f], self._position[f])

    def store_winner(self) -> None:
        for j in range(int(self._slots)):
            if largest(j == self.winner) == 0:
                continue
            wins = j == self.winner
            self.label[j] = where(wins, self._label, self.label[j])
            for k in range(self.n_categories):
                self.weight[j, k] = where(wins, self._weight[k], self.weight[j, k])
            for f in range(self.n_features):
                self.position[j, f] = where(wins, self._position[f], self.position[j, f])
