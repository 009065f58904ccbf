"""ALCOVE (Kruschke 1992): exemplar nodes, with weights and attention that learn from errors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastproto.data.layout import Layout
from fastproto.data.trials import Trials
from fastproto.models.learners.delta import LARGEST_ERROR
from fastproto.models.learners.dimensions import by_dimension, nominal_constants
from fastproto.models.learners.step_learner import StepLearner
from fastproto.models.parameters import Parameter, Values
from fastproto.models.priors import Normal


@dataclass(frozen=True, kw_only=True)
class Alcove(StepLearner):
    """ALCOVE: an exemplar network whose weights and attention learn by gradient descent.

    Each stimulus becomes a node h when it first gets feedback::

        activation = exp(−c·Σ attention·|h − x|)
        evidence = phi·W·activation

    The targets are +1 for the category given as feedback and −1 for the others. They are humble
    teachers, so an output beyond its target has no error. The parameters are ``log_c``,
    ``log_phi``, ``log_rate`` and ``log_attention_rate``.

    Args:
        **options: those of `Learner` and `Model`, such as `lapse`, `priors` and `fixed`.

    Examples:
        >>> fp.Alcove(fixed={"attention_rate": 0})

    References:
        Kruschke, J. K. (1992). ALCOVE: An exemplar-based connectionist model of category learning.
        Psychological Review, 99, 22–44.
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
    }
    _has_nominal: ClassVar[bool] = False
    _is_symmetric: ClassVar[bool] = False

    def constants(self, layout: Layout) -> Mapping[str, Any]:
        return nominal_constants(layout) | {"_is_symmetric": self.keeps_steps_of(Alcove)}

    def state_columns(
        self, trials: Trials, values: Values, state: Values
    ) -> list[tuple[str, np.ndarray]]:
        return by_dimension(
            super().state_columns(trials, values, state), "attention", trials.layout
        )

    def start(self) -> None:
        self.attention[:] = 1 / (np.sum(self._shares) if self._has_nominal else self.n_features)

    @property
    def n_units(self) -> int:
        """The output units to compute. Of two, the second is always the negative of the first."""
        return 1 if self._is_symmetric and self.n_categories == 2 else int(self.n_categories)

    def weigh(self, x: Any, evidence: Any) -> None:
        falloff, output = -self.c * self.attention, np.zeros(self.n_units)
        if self._has_nominal:
            falloff *= self._cityblock
        for j in range(self.n_stimuli):
            self.activation[j] = math.exp(falloff @ abs(self.stimuli[j] - x))
            output += self.activation[j] * self.weight[j, : self.n_units]
        self.output[: self.n_units] = output
        if self.n_units == 1:
            self.output[1] = -output[0]
        evidence[:] = self.phi * self.output

    def learn(self, x: Any, category: int) -> None:
        self.is_node[self.stimulus] = 1
        target = np.where(np.arange(self.n_units) == category, 1.0, -1.0)
        error = target * np.clip(1 - target * self.output[: self.n_units], 0.0, LARGEST_ERROR)
        change = self.rate * error
        slope = np.zeros(self.n_features)  # the squared error's gradient in attention, over c
        for j in range(self.n_stimuli):
            if self.is_node[j]:
                activation, blame = self.activation[j], 0.0
                for k in range(self.n_units):
                    blame += error[k] * self.weight[j, k]
                    self.weight[j, k] += change[k] * activation
                slope += blame * activation * abs(self.stimuli[j] - x)
        if self._has_nominal:
            slope[:] = self._distances @ slope
        step = self.attention_rate * self.c * (self.n_categories / self.n_units)
        self.attention[:] = np.maximum(self.attention - step * slope, 0.0)
