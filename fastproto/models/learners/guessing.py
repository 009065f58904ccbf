"""Guessing: the floor that any model of learning has to beat."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastproto.data.layout import Layout
from fastproto.data.trials import Trials
from fastproto.models.learners.learner import Learner
from fastproto.models.parameters import Parameter, Values


@dataclass(frozen=True, kw_only=True)
class Guessing(Learner):
    """Every category has the same evidence. Only with `bias` do the probabilities differ."""

    name: ClassVar[str] = "guessing"

    def declare_own(self, layout: Layout) -> Sequence[Parameter]:
        return []

    def evidence(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        return np.zeros((n, len(trials), len(trials.layout.categories)))

    def score(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        """All of a subject's trials are alike, so only the count of each response matters."""
        categories, answered = len(trials.layout.categories), self.scored(trials)
        cells = (trials.owner * categories + trials.column("response"))[answered]
        counts = np.bincount(cells, minlength=trials.n_subjects * categories)
        p = self.choose(np.zeros((trials.n_subjects, n, categories)), values)
        return (np.log(p) * counts.reshape(-1, 1, categories)).sum(axis=-1)
