"""Trial-level predictors of an outcome: their slopes, their design and their simulation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastproto.data.layout import FEATURE_MEAN, FEATURE_VARIANCE
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.kernels.streams import Streams
from fastproto.models.effects.coding import AS_GROUPS, Coding, Term, expand
from fastproto.models.parameters import Parameter
from fastproto.models.priors import Normal
from fastproto.models.supports import SUM_TO_ZERO, Differences


class Predictor(Coding):
    """A column that predicts an outcome. A simulated one is already standardised."""

    def coded(self, trials: Trials, needed: np.ndarray) -> np.ndarray:
        """[N, 1] standardised numbers or [N, L] indicators, with a value on the `needed` rows."""
        features = trials.layout.features
        if not self.means and self.column in features:
            scaled = trials.features[:, [features.index(self.column)]]
            return (scaled - FEATURE_MEAN) / FEATURE_VARIANCE**0.5
        return self.read_trials("predictor", trials, needed)

    def draw(self, streams: Streams, n: int) -> np.ndarray:
        """Simulate [J·n] independent values: normal numbers, or groups in their proportions."""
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
    """The columns that one outcome's predictors name, each once, and the terms that they make.

    A factor's own effects are one for each group, and sum to zero. `weighted` is the coding of
    formats 1 and 2: the intercept then weights the groups by their shares, and an interaction's
    differences from the first group are independent slopes.
    """

    def __init__(self, names: Sequence[str], scales: Mapping[str, Any], *, weighted: bool) -> None:
        terms = [
            [Predictor(given, *scales.get(given, ())) for given in term]
            for term in expand("predictors", names, scales)
        ]
        super().__init__(term[0] for term in terms if len(term) == 1)
        self._weighted, self._factors = weighted, [p for p in self if p.groups]
        others = [Term([p]) for p in self if not p.groups] + [Term(x) for x in terms if len(x) > 1]
        self._slopes = [term for term in others if term.width == 1 or weighted]
        self._vectors = [term for term in others if term not in self._slopes]

    def parameters(self, margin: str) -> list[Parameter]:
        """The vector of single slopes, then one for each factor and each wider interaction."""
        slope = Parameter(f"{margin}_slope", Normal(0, 1))
        labels = [x for term in self._slopes for x in term.effects_on(slope).names]
        labels = [x.removeprefix(f"{slope.name}_") for x in labels]
        return [
            *([replace(slope, labels=labels)] if labels else []),
            *(
                Parameter(f"{slope.name}_{p.column}", slope.prior, SUM_TO_ZERO, p.groups)
                for p in self._factors
            ),
            *(term.effects_on(slope) for term in self._vectors),
        ]

    def design(self, trials: Trials, needed: np.ndarray) -> np.ndarray:
        """[N, slopes] in the order of `parameters`. Only the `needed` rows must have values.

        The columns of a wider interaction multiply its coefficients, and the others their values.
        """
        x: dict[Coding, np.ndarray] = {p: p.coded(trials, needed) for p in self}
        blocks = [
            *(Differences(t.sizes).per_difference(t.matrix(x.__getitem__)) for t in self._slopes),
            *(x[p] - p.means if self._weighted else x[p] for p in self._factors),
            *(term.matrix(x.__getitem__) for term in self._vectors),
        ]
        return np.nan_to_num(np.hstack([np.empty((len(trials), 0)), *blocks]), posinf=0, neginf=0)
