"""Supervised SUSTAIN (Love, Medin and Gureckis 2004): clusters, recruited by surprise."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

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
        Parameter("log_competition", Normal(0.5, 1.5)),
        Parameter("log_consistency", Normal(2, 1.5)),
        Parameter("rate", Beta(1, 5)),
    )
    state: ClassVar = {
        "tuning": ("feature",),
        "clusters": (),
        "winner": (),
        "output": (),  # the winner's, after the competition
        "position": ("trial", "feature"),
        "label": ("trial",),
        "weight": ("trial", "category"),
        "activation": ("trial",),
        "_attention": ("feature",),
    }

    span: float = math.sqrt(5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.span, Real) and 0 < float(self.span) < math.inf):
            raise InputError(f"span must be a positive number; got {self.span!r}.")
        object.__setattr__(self, "span", float(self.span))

    def start(self) -> None:
        for f in range(self.n_features):
            self.tuning[f] = 1.0

    def activate(self, x: Any, j: int) -> None:
        self.activation[j] = TINY + sum(
            self._attention[f]
            * math.exp(-self.tuning[f] * abs(x[f] - self.position[j, f]) / self.span)
            for f in range(self.n_features)
        )

    def compete(self, winner: int) -> None:
        own = self.activation[winner]
        rivals = sum(
            (self.activation[j] / own) ** self.competition for j in range(int(self.clusters))
        )
        self.winner, self.output = winner, own / rivals

    def weigh(self, x: Any, evidence: Any) -> None:
        sharpest = max(self.tuning[f] for f in range(self.n_features))
        for f in range(self.n_features):
            self._attention[f] = (self.tuning[f] / sharpest) ** self.focus
        total = sum(self._attention[f] for f in range(self.n_features))
        for f in range(self.n_features):
            self._attention[f] /= total
        if self.clusters > 0:
            for j in range(int(self.clusters)):
                self.activate(x, j)
            best, oldest = max(self.activation[j] for j in range(int(self.clusters))), 0
            while self.activation[oldest] < best - TIE:
                oldest += 1
            self.compete(oldest)
            for k in range(self.n_categories):
                evidence[k] = self.consistency * self.output * self.weight[oldest, k]

    def learn(self, x: Any, category: int) -> None:
        m = int(self.winner)
        if self.clusters == 0 or self.label[m] != category:
            m = int(self.clusters)
            self.clusters += 1
            self.label[m] = category
            for f in range(self.n_features):
                self.position[m, f] = x[f]
            self.activate(x, m)
            self.compete(m)
        for k in range(self.n_categories):
            output = self.output * self.weight[m, k]
            error = max(1 - output, 0.0) if k == category else min(-output, 0.0)
            self.weight[m, k] += self.rate * self.output * error
        for f in range(self.n_features):
            miss = self.tuning[f] * abs(x[f] - self.position[m, f]) / self.span
            self.position[m, f] += self.rate * (x[f] - self.position[m, f])
            self.tuning[f] = max(self.tuning[f] + self.rate * math.exp(-miss) * (1 - miss), TINY)
