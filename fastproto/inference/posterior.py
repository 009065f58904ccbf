"""`Posterior`, the result of every sampler."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fastproto.data.layout import Layout
from fastproto.inference.convergence import Diagnostics
from fastproto.models.model import Model

CHAINS = 4


class OverBudgetError(Exception):
    """A sampler reached its work limit before it had a posterior."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Posterior:
    """S equally weighted draws for each of J data sets, as `CHAINS` concatenated chains.

    Importance draws are resampled and shuffled, so their division into chains is arbitrary, and
    only `diagnostics` gives their effective sample size. To thin any draws, space them evenly.

    Attributes:
        theta: [J, S, d] the unconstrained draws.
        log_evidence: [J] the log marginal likelihood. NaN under partial pooling.
        log_evidence_mcse: [J] its Monte Carlo error. All NaN if omitted.
        energy: if a Hamiltonian sampler ran, its energy over the last S / `CHAINS` steps of each
            chain: [J, S] with NaN for the other data sets, or [1, S] for a population.
        population: under partial pooling, [S] draws of each population parameter by name. Draw s of
            these and of every subject is one joint draw.
        hyper: [S, h] the same draws, in the coordinates of `Population`.
        population_diagnostics: their diagnostics, as one row.
    """

    theta: np.ndarray
    diagnostics: Diagnostics
    log_evidence: np.ndarray
    log_evidence_mcse: np.ndarray = field(default_factory=lambda: np.empty(0))
    energy: np.ndarray | None = None
    population: dict[str, np.ndarray] = field(default_factory=dict)
    hyper: np.ndarray | None = None
    population_diagnostics: Diagnostics | None = None

    def __post_init__(self) -> None:
        if not len(self.log_evidence_mcse):
            object.__setattr__(self, "log_evidence_mcse", np.full(len(self.theta), np.nan))

    @property
    def converged(self) -> np.ndarray:
        """[J] whether each data set passed its diagnostics, and those of any population."""
        shared = self.population_diagnostics is None or self.population_diagnostics.passed.all()
        return self.diagnostics.passed.all(axis=1) & shared

    @property
    def least_ess(self) -> float:
        """The smallest ESS among the subjects and their population."""
        checks = [x for x in (self.diagnostics, self.population_diagnostics) if x is not None]
        return float(np.min([x.least_ess for x in checks]))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the posteriors of separate data sets."""
        hamiltonian = any(part.energy is not None for part in parts)
        return cls(
            theta=np.concatenate([part.theta for part in parts]),
            diagnostics=Diagnostics.concatenate([part.diagnostics for part in parts]),
            log_evidence=np.concatenate([part.log_evidence for part in parts]),
            log_evidence_mcse=np.concatenate([part.log_evidence_mcse for part in parts]),
            energy=np.concatenate([part._energy() for part in parts]) if hamiltonian else None,
        )

    def put(self, index: np.ndarray, other: Self) -> None:
        """Overwrite some data sets of a posterior without pooling, in place."""
        for name in ("theta", "log_evidence", "log_evidence_mcse"):
            getattr(self, name)[index] = getattr(other, name)
        self.diagnostics.put(index, other.diagnostics)
        if self.energy is not None or other.energy is not None:
            energy = self._energy()
            energy[index] = other._energy()
            object.__setattr__(self, "energy", None if np.isnan(energy).all() else energy)

    def _energy(self) -> np.ndarray:
        return np.full(self.theta.shape[:2], np.nan) if self.energy is None else self.energy


def reported(model: Model, layout: Layout, theta: np.ndarray) -> dict[str, np.ndarray]:
    """Convert ``theta[..., d]`` to the quantities in a summary, each of shape ``[...]``."""
    return model.report(layout, model.space(layout).constrain(theta))
