"""The types in which a model reports to the predictive checks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

BEST_CHOICES = "share of best choices"  # the y label of a bandit's learning curve


class CdfStep(NamedTuple):
    """An outcome's step of the distribution function: [n, N] each, NaN where it is missing."""

    below: np.ndarray  # the probability of a smaller outcome
    through: np.ndarray  # that of this outcome or a smaller; `below` for a continuous outcome


class Statistic(NamedTuple):
    """A summary of J subjects' trials at G points, to be compared with simulations.

        Statistic("time by block", "block", "mean time", [1, 2, 3], means)

    Attributes:
        x: [G] numbers for a curve, or text for separate points.
        values: [J, G], NaN where a subject has no such trial.
        panel: statistics that share this title are drawn together, each labelled by its `line`.
        series: for a curve over the course of learning, [G] the series of each point.
        stimuli: for the share of a response, named by `line`, [G, F] the points' features in the
            user's units.
        test: for a learning curve, [G] whether the point is of trials after the last feedback.
        weights: [J, G] the number of trials behind each value, by which the group's mean is
            weighted; by default subjects count equally. It is read only from the observed trials'
            statistic. Where a subject has a weight but no value, their last value is used.
    """

    name: str
    x_label: str
    y_label: str
    x: Sequence[Any] | np.ndarray
    values: np.ndarray
    panel: str = ""
    line: str = ""
    series: np.ndarray | None = None
    stimuli: np.ndarray | None = None
    test: np.ndarray | None = None
    weights: np.ndarray | None = None

    def without_subjects(self) -> "Statistic":
        """The names and points alone, which hold on to none of the subjects' memory."""
        return self._replace(values=self.values[:0].copy(), weights=None)
