"""The base class of the cross-validated scores."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fastproto.data.trials import Trials
from fastproto.display import HtmlView


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Score(HtmlView, ABC):
    """The log predictive probability of each of R scored trials. Higher is better.

    Attributes:
        rows: [R] the rows of `trials` that were scored, in order.
        pointwise: [R] their scores.
        pareto_k: [R] the tail shape of each trial's weights; −∞ for constant weights.
    """

    trials: Trials
    rows: np.ndarray
    pointwise: np.ndarray
    pareto_k: np.ndarray

    @property
    def elpd(self) -> float:
        """The expected log predictive density, summed over all trials and subjects."""
        return float(self.pointwise.sum())

    @property
    def se(self) -> float:
        """The standard error of `elpd`, from the variance of the pointwise scores."""
        return sum_error(self.pointwise)

    @property
    def trial_counts(self) -> np.ndarray:
        """[R] how many trials each score covers."""
        return np.ones(len(self.rows), int)

    @property
    def reliable(self) -> bool:
        """Whether `problems` is empty."""
        return not self.problems()

    @abstractmethod
    def problems(self) -> list[str]:
        """A sentence for each reason to doubt the score."""

    @abstractmethod
    def verdict(self) -> str:
        """State the score, and whether it can be trusted."""

    def to_frame(self) -> pd.DataFrame:
        """A row for each scored trial. `trial` counts from 1 through all of a subject's series."""
        trials, rows = self.trials, self.rows
        names = {"subject": trials.subjects[trials.owner[rows]], "trial": trials.position[rows] + 1}
        return pd.DataFrame(names | {"elpd": self.pointwise, "pareto_k": self.pareto_k})

    def summary(self) -> pd.DataFrame:
        """A row for each subject: trials scored, elpd, se and max_pareto_k."""
        scores = self.split(self.pointwise)
        return pd.DataFrame(
            {
                "subject": self.trials.subjects,
                "trials": [x.sum() for x in self.split(self.trial_counts)],
                "elpd": [x.sum() for x in scores],
                "se": [sum_error(x) for x in scores],
                "max_pareto_k": [k.max(initial=-np.inf) for k in self.split(self.pareto_k)],
            }
        )

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Split ``values[R]`` by subject."""
        return np.split(values, self.rows.searchsorted(self.trials.offsets[1:-1]))

    def __repr__(self) -> str:
        return self.verdict()


def sum_error(terms: np.ndarray) -> float:
    """The standard error of a sum of independent terms; NaN for fewer than two."""
    return float(np.sqrt(len(terms) * terms.var(ddof=1))) if len(terms) > 1 else np.nan
