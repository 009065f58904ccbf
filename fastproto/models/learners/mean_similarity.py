"""The steps of ``Exemplar(similarity="mean")``, as in Fusaroli's *Advanced Cognitive Modeling*.

    evidence = log Σ u·exp(−c·distance) − log Σ u,     u = exp(−decay·age)

With no background to hold them up, these sums could underflow, so they are taken in logarithms.
"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from fastproto.compiler.interface import Axes
from fastproto.models.learners.step_learner import StepLearner

NOTHING = -1e100  # the logarithm of no weight


class MeanSimilarity(StepLearner):
    """Equal members share one u, which is taken at the time of the category's youngest."""

    state: ClassVar[Mapping[str, Axes]] = {
        "_stored": ("stimulus", "category"),
        "_log_u": ("stimulus", "category"),
        "_term": ("stimulus",),
        "_members": ("category",),
        "_mass": ("category",),  # Σ u
        "_fading": ("category",),  # decay·age of the youngest
    }

    def weigh_by_mean(self, evidence: Any) -> None:
        for k in range(self.n_categories):
            self._fading[k] += self.decay
        known = sum(self._members[k] > 0 for k in range(self.n_categories))
        if known == 0 or known < self._categories_taught:
            return
        for k in range(self.n_categories):
            evidence[k], total = NOTHING, 0.0
            for e in range(self.n_stimuli):
                if self._stored[e, k] > 0:
                    self._term[e] = self._log_u[e, k] - self.c * self.distance(self.stimulus, e)
                    evidence[k] = max(evidence[k], self._term[e])
            for e in range(self.n_stimuli):
                if self._stored[e, k] > 0:
                    total += math.exp(self._term[e] - evidence[k])
            if self._members[k] > 0:
                evidence[k] += math.log(total / self._mass[k])

    def learn_by_mean(self, k: int) -> None:
        for e in range(self.n_stimuli):
            self._log_u[e, k] -= self._fading[k]
        earlier = self._stored[self.stimulus, k] * math.exp(self._log_u[self.stimulus, k])
        self._log_u[self.stimulus, k], self._stored[self.stimulus, k] = math.log(1 + earlier), 1
        self._mass[k] = self._mass[k] * math.exp(-self._fading[k]) + 1
        self._members[k] += 1
        self._fading[k] = 0
