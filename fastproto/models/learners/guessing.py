"""Guessing: the floor that any model of learning has to beat."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastproto.data.trials import Trials
from fastproto.models.binding import skips_unscored
from fastproto.models.learners.step_learner import StepLearner
from fastproto.models.parameters import Values


@dataclass(frozen=True, kw_only=True)
class Guessing(StepLearner):
    """Every category has the same evidence. Only with `bias` do the probabilities differ.

    fp.fit(fp.Guessing(bias=True), trials)
    """

    name: ClassVar[str] = "guessing"

    def weigh(self, x: Any, evidence: Any) -> None:
        """The evidence stays at zero."""

    @skips_unscored
    def score(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        """Where all of a subject's trials are alike, only the count of each response matters."""
        if self.depends_on or not self.keeps_steps_of(Guessing):
            return super().score(trials, values, n)
        categories, answered = len(trials.layout.categories), self.scored(trials)
        cells = (trials.owner * categories + trials.column("response"))[answered]
        counts = np.bincount(cells, minlength=trials.n_subjects * categories)
        p = self.choose(np.zeros((trials.n_subjects, n, categories)), values)
        return (np.log(p) * counts.reshape(-1, 1, categories)).sum(axis=-1)
