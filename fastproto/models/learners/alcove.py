"""ALCOVE (Kruschke 1992): exemplar nodes, with weights and attention that learn from errors."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from fastproto.models.learners.delta import LARGEST_ERROR
from fastproto.models.learners.step_learner import StepLearner
from fastproto.models.parameters import Parameter
from fastproto.models.priors import Normal


@dataclass(frozen=True, kw_only=True)
class Alcove(StepLearner):
    """Each stimulus becomes a node h when it first gets feedback.

        activation = exp(−c·Σ attention·|h − x|)          evidence = phi·W·activation

        fp.fit(fp.Alcove(), trials)

    The weights W and the attention descend the squared error. An output that is beyond its target,
    +1 for the category given as feedback and −1 for the others, has no error.
    """

    name: ClassVar[str] = "alcove"
    parameters: ClassVar = (
        Parameter("log_c", Normal(0.5, 1)),
        Parameter("log_phi", Normal(0, 1)),
        Parameter("log_rate", Normal(-2.5, 1.75)),
        Parameter("log_attention_rate", Normal(-4, 2), may_vanish=True),
    )
    state: ClassVar = {
        "attention": ("feature",),
        "output": ("category",),
        "weight": ("stimulus", "category"),
        "activation": ("stimulus",),
        "is_node": ("stimulus",),
        "_error": ("category",),
        "_change": ("category",),  # rate·error
        "_falloff": ("feature",),  # −c·attention
        "_slope": ("feature",),  # of the error in each attention, over c
    }

    def start(self) -> None:
        for f in range(self.n_features):
            self.attention[f] = 1 / self.n_features

    def weigh(self, x: Any, evidence: Any) -> None:
        for k in range(self.n_categories):
            self.output[k] = 0.0
        for f in range(self.n_features):
            self._falloff[f] = -self.c * self.attention[f]
        for j in range(self.n_stimuli):
            self.activation[j] = math.exp(
                sum(self._falloff[f] * self.gap(x, j, f) for f in range(self.n_features))
            )
            for k in range(self.n_categories):
                self.output[k] += self.weight[j, k] * self.activation[j]
        for k in range(self.n_categories):
            evidence[k] = self.phi * self.output[k]

    def learn(self, x: Any, category: int) -> None:
        self.is_node[self.stimulus] = 1
        for k in range(self.n_categories):
            target = 1.0 if k == category else -1.0
            self._error[k] = target * min(max(1 - target * self.output[k], 0.0), LARGEST_ERROR)
            self._change[k] = self.rate * self._error[k]
        for f in range(self.n_features):
            self._slope[f] = 0.0
        for j in range(self.n_stimuli):
            if self.is_node[j] > 0:
                activation, blame = self.activation[j], 0.0
                for k in range(self.n_categories):
                    blame += self._error[k] * self.weight[j, k]
                    self.weight[j, k] += self._change[k] * activation
                for f in range(self.n_features):
                    self._slope[f] += blame * activation * self.gap(x, j, f)
        for f in range(self.n_features):
            step = self.attention_rate * self.c * self._slope[f]
            self.attention[f] = max(self.attention[f] - step, 0.0)

    def gap(self, x: Any, j: int, f: int) -> float:
        return abs(self.stimuli[j, f] - x[f])
