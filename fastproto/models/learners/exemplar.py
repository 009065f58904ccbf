"""The exemplar learner: Nosofsky's (1986) Generalized Context Model, with forgetting."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastproto import limits
from fastproto.data.layout import FEATURE_MEAN, Layout
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice
from fastproto.kernels.learners import exemplar
from fastproto.models.learners.compiled import CompiledLearner
from fastproto.models.learners.learner import attention_parameter
from fastproto.models.model import StanTwin
from fastproto.models.parameters import Parameter, Values
from fastproto.models.priors import Normal


@dataclass(frozen=True, kw_only=True)
class Exemplar(CompiledLearner):
    """Stores every stimulus that came with feedback, and compares new ones with those stored.

    Similarity is ``exp(−c·Σ w·|x − stored|)``. A category's evidence is the logarithm of its
    members' mean similarity, weighted by ``exp(−decay·age)``, where age counts every trial. The
    evidence is flat until each category that gets feedback in the series has a member, and a
    category that never does has none. The parameters are ``log_c`` and ``log_decay``.

    Attributes:
        attention: fit the weights ``w``, which sum to one. Otherwise they are equal.
    """

    name: ClassVar[str] = "exemplar"

    attention: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("attention", self.attention, (False, True))
        object.__setattr__(self, "attention", bool(self.attention))

    def declare_own(self, layout: Layout) -> Sequence[Parameter]:
        return [
            Parameter("log_c", Normal(0, 1)),
            Parameter("log_decay", Normal(-3, 1.5), may_vanish=True),
            *([attention_parameter(layout)] if self.attention else []),
        ]

    def kernels(self) -> Any:
        return exemplar

    def setup(self, layout: Layout) -> exemplar.Setup:
        categories = len(layout.categories)  # a simulation expects feedback for all of them
        taught = np.array([categories], np.int16)
        return exemplar.Setup(categories, len(layout.features), FEATURE_MEAN, taught)

    def scoring_setup(self, trials: Trials) -> exemplar.Setup:
        return self.setup(trials.layout)._replace(taught=trials.categories_taught)

    def memory_rows(self, layout: Layout, stimuli: int) -> int:
        if stimuli > limits.EXEMPLARS:
            raise InputError(
                f"The exemplar model stores up to {limits.EXEMPLARS:,} distinct stimuli for a "
                f"subject, and here one may meet {stimuli:,}. Round the features, or keep fewer "
                "trials with where=."
            )
        return exemplar.memory_rows(len(layout.categories), len(layout.features), stimuli)

    def cost(self, trials: Trials) -> float:
        stored = min(len(trials.column("stimuli")), int(trials.counts.max()))
        return len(trials) * max(stored / 64, 1)  # each trial is compared with all of them

    def own_rows(self, layout: Layout, values: Values) -> Sequence[np.ndarray | float]:
        features = len(layout.features)
        weights = values["w"].transpose(2, 0, 1) if self.attention else [1 / features] * features
        return [values["log_c"], values["log_decay"], *weights]

    def stan_twin(self, trials: Trials) -> StanTwin:
        own = {"attention": int(self.attention), "taught": trials.categories_taught}
        return StanTwin("exemplar", self.stan_learner_data(trials) | own)
