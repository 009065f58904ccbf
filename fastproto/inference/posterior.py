"""What every sampler returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fastproto.data.layout import Layout
from fastproto.inference.convergence import Diagnostics
from fastproto.models.model import Model

CHAINS = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class Posterior:
    """S equally weighted draws for each of J data sets: `CHAINS` runs, one after another.

    Importance draws are resampled and shuffled, so their runs mean nothing, and only
    `diagnostics` says what they are worth. Evenly spaced draws are as independent as any.

    Attributes:
        theta: [J, S, d] unconstrained.
        log_evidence: [J], NaN from a sampler that gives none.
        population: under partial pooling, [S] draws of each population parameter by name.
            Draw s of these and of every subject then belong together.
        hyper: [S, h] those draws as `Population` takes them.
        population_diagnostics: their checks, as one row.
    """

    theta: np.ndarray
    diagnostics: Diagnostics
    log_evidence: np.ndarray
    population: dict[str, np.ndarray] = field(default_factory=dict)
    hyper: np.ndarray | None = None
    population_diagnostics: Diagnostics | None = None

    @property
    def converged(self) -> np.ndarray:
        """[J] whether each data set's checks are all met, and its population's if it has one."""
        shared = self.population_diagnostics is None or self.population_diagnostics.passed.all()
        return self.diagnostics.passed.all(axis=1) & shared

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the posteriors of separate data sets."""
        return cls(
            theta=np.concatenate([part.theta for part in parts]),
            diagnostics=Diagnostics.concatenate([part.diagnostics for part in parts]),
            log_evidence=np.concatenate([part.log_evidence for part in parts]),
        )

    def put(self, index: np.ndarray, other: Self) -> None:
        """Overwrite some data sets of a posterior without pooling, in place."""
        self.theta[index], self.log_evidence[index] = other.theta, other.log_evidence
        for name, array in vars(self.diagnostics).items():
            array[index] = getattr(other.diagnostics, name)


def reported(model: Model, layout: Layout, theta: np.ndarray) -> dict[str, np.ndarray]:
    """The quantities that a summary lists, ``[...]`` each, at ``theta[..., d]``."""
    return model.report(layout, model.space(layout).constrain(theta))
