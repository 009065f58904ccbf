"""ALCOVE (Kruschke 1992): exemplar nodes, with weights and attention that learn from errors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from fastproto.data.layout import Layout
from fastproto.data.tasks.task import Task
from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import require_choice
from fastproto.models.learners.delta import LARGEST_ERROR
from fastproto.models.learners.step_learner import StepLearner
from fastproto.models.parameters import Parameter
from fastproto.models.priors import Normal

_FEW_NODES = 64


@dataclass(frozen=True, kw_only=True)
class Alcove(StepLearner):
    """Each stimulus becomes a node h when it first gets feedback.

        activation = exp(−c·Σ attention·|h − x|)          evidence = phi·W·activation

        fp.fit(fp.Alcove(), trials)

    The weights W and the attention descend the squared error. An output that is beyond its target,
    +1 for the category given as feedback and −1 for the others, has no error.

    Attributes:
        dense: whether subjects learn from more than 64 distinct stimuli. Many nodes then share each
            error, and rates that suit few make the network chaotic, so the prior of the rate is
            lower. By default the trials or the task decide.
    """

    name: ClassVar[str] = "alcove"
    state: ClassVar = {
        "attention": ("feature",),
        "output": ("category",),
        "weight": ("stimulus", "category"),
        "activation": ("stimulus",),
        "is_node": ("stimulus",),
        "_error": ("category",),
    }

    dense: bool | None = None

    def declare_own(self, layout: Layout) -> Sequence[Parameter]:
        require_choice("dense", self.dense, (None, False, True))
        return [
            Parameter("log_c", Normal(0.5, 1)),
            Parameter("log_phi", Normal(0, 1)),
            Parameter("log_rate", Normal(-3, 1.25) if self.dense else Normal(-2, 1.25)),
            Parameter("log_attention_rate", Normal(-4, 2), may_vanish=True),
        ]

    def start(self) -> None:
        for f in range(self.n_features):
            self.attention[f] = 1 / self.n_features

    def weigh(self, x: Any, evidence: Any) -> None:
        for k in range(self.n_categories):
            self.output[k] = 0.0
        for j in range(self.n_stimuli):
            distance = sum(
                self.attention[f] * abs(self.stimuli[j, f] - x[f]) for f in range(self.n_features)
            )
            self.activation[j] = math.exp(-self.c * distance)
            for k in range(self.n_categories):
                self.output[k] += self.weight[j, k] * self.activation[j]
        for k in range(self.n_categories):
            evidence[k] = self.phi * self.output[k]

    def learn(self, x: Any, category: int) -> None:
        self.is_node[self.stimulus] = 1
        for k in range(self.n_categories):
            target = 1.0 if k == category else -1.0
            self._error[k] = target * min(max(1 - target * self.output[k], 0.0), LARGEST_ERROR)
        for j in range(self.n_stimuli):
            if self.is_node[j] > 0:
                blame = 0.0
                for k in range(self.n_categories):
                    blame += self._error[k] * self.weight[j, k]
                    self.weight[j, k] += self.rate * self._error[k] * self.activation[j]
                change = self.attention_rate * self.c * blame * self.activation[j]
                for f in range(self.n_features):
                    self.attention[f] -= change * abs(self.stimuli[j, f] - x[f])
        for f in range(self.n_features):
            self.attention[f] = max(self.attention[f], 0.0)

    def settle(self, trials: Trials) -> Self:
        return super().settle(trials)._with_density_of(trials)

    def settle_task(self, task: Task) -> Self:
        return super().settle_task(task)._with_density_of(task.example)

    def _with_density_of(self, trials: Trials) -> Self:
        if self.dense is not None:
            return self
        taught = (trials.column("feedback") != ABSENT) | (trials.reward != 0)
        series, stimuli = np.cumsum(trials.restart)[taught], len(trials.column("stimuli"))
        pairs = np.unique(series * stimuli + trials.column("stimulus")[taught])
        return replace(self, dense=bool(np.bincount(pairs // stimuli).max(initial=0) > _FEW_NODES))
