"""Trial-level predictors of an outcome: their slopes, their design and their simulation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastproto.data.layout import FEATURE_MEAN, FEATURE_VARIANCE
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.kernels.streams import Streams
from fastproto.models.effects.coding import (
    AS_GROUPS,
    Coding,
    coefficient_names,
    differences,
    expand,
    measure_within,
)
from fastproto.models.parameters import Parameter
from fastproto.models.priors import Normal
from fastproto.models.supports import SUM_TO_ZERO

_ROLE = "predictor"


class Predictor(Coding):
    """A column that predicts an outcome. Simulated ones have no scale, being standard already."""

    @classmethod
    def measure(cls, given: str, trials: Trials) -> "Predictor":
        """The predictor with the groups or the scale that this column has in these trials."""
        return cls(*measure_within(_ROLE, given, trials, two_are_groups=False))

    def coded(self, trials: Trials, needed: np.ndarray) -> np.ndarray:
        """[N, 1] standardised numbers or [N, L] indicators, with a value on the `needed` rows."""
        features = trials.layout.features
        if not self.means and self.column in features:
            scaled = trials.features[:, [features.index(self.column)]]
            return (scaled - FEATURE_MEAN) / FEATURE_VARIANCE**0.5
        return self.read_trials(_ROLE, trials, needed)

    def draw(self, streams: Streams, n: int) -> np.ndarray:
        """[J·n] independent values for a simulation: normal numbers, or groups by their shares."""
        streams = streams.fork(f"predictor {self.column}")
        if self.groups:
            steps = np.cumsum(self.means[:-1])
            return np.array(self.groups)[steps.searchsorted(streams.uniform(n).ravel())]
        if self.given != self.column:
            raise InputError(
                f"The groups of the predictor {self.column!r} come from data. Simulate from a "
                f"fit's model, or drop '{AS_GROUPS}'."
            )
        return streams.normal(n).ravel() * (self.sds or 1.0) + (self.means or 0.0)


class Predictors(list[Predictor]):
    """The columns that one outcome's predictors name, each once.

    Attributes:
        interactions: the columns of each product among them.
    """

    def __init__(self, names: Sequence[str], scales: Mapping[str, Any]) -> None:
        terms = [
            [Predictor(given, *scales.get(given, ())) for given in term]
            for term in expand("predictors", names, scales)
        ]
        super().__init__(term[0] for term in terms if len(term) == 1)
        self.interactions = [term for term in terms if len(term) > 1]


def slope_parameters(margin: str, predictors: Predictors) -> list[Parameter]:
    """One parameter for the numbers and interactions, then one for each set of groups."""
    name, prior = f"{margin}_slope", Normal(0, 1)
    labels = [p.column for p in predictors if not p.groups]
    for term in predictors.interactions:
        labels += coefficient_names(differences(term))
    return [
        *([Parameter(name, prior, labels=labels)] if labels else []),
        *(
            Parameter(f"{name}_{p.column}", prior, SUM_TO_ZERO, p.groups)
            for p in predictors
            if p.groups
        ),
    ]


def design(predictors: Predictors, trials: Trials, needed: np.ndarray) -> np.ndarray:
    """[N, slopes] in the order of `slope_parameters`. Only the `needed` rows must have values."""
    x: dict[Coding, np.ndarray] = {p: p.coded(trials, needed) for p in predictors}
    blocks = [
        *(x[p] for p in predictors if not p.groups),
        *(differences(term, x.__getitem__).matrix for term in predictors.interactions),
        *(x[p] - p.means for p in predictors if p.groups),
    ]
    return np.nan_to_num(np.hstack([np.empty((len(trials), 0)), *blocks]), posinf=0, neginf=0)
