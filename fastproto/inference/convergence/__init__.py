"""The convergence diagnostics that every posterior must pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

MIN_ESS = 400
MAX_PARETO_K = 0.7
MAX_SEARCH_GAP = 0.1

# What each check must satisfy. NaN fails, except in `search_gap`, where it means no search.
RULES: dict[str, Any] = {
    "ess": lambda x: x > MIN_ESS,
    "ess_tail": lambda x: x > MIN_ESS,
    "r_hat": lambda x: x < 1.01,
    "mcse_ratio": lambda x: x < 0.05,
    "pareto_k": lambda x: x < MAX_PARETO_K,
    "divergences": lambda x: x == 0,
    "ebfmi": lambda x: x > 0.2,
    "search_gap": lambda x: ~(x >= MAX_SEARCH_GAP),
}
_CHAIN_CHECKS = ("ess", "ess_tail", "r_hat", "mcse_ratio", "search_gap")
CHECKS = {
    "importance": ("ess", "pareto_k", "search_gap"),
    "smc": _CHAIN_CHECKS,
    "emcee": _CHAIN_CHECKS,
    "gibbs": _CHAIN_CHECKS,
    "nuts": (*_CHAIN_CHECKS, "divergences", "ebfmi"),
    "stan": (*_CHAIN_CHECKS, "divergences", "ebfmi"),
}


def worth_extending(ess: float, longest: float) -> bool:
    """Whether chains that may grow by the factor `longest` can double, and reach `MIN_ESS`."""
    return longest >= 2 and ess * longest > MIN_ESS


@dataclass(frozen=True, eq=False, kw_only=True)
class Diagnostics:
    """The convergence diagnostics of J posteriors, [J, P] over the P reported quantities.

    A diagnostic that does not apply to the sampler is NaN and ignored. One that applies fails if it
    is NaN.

    Attributes:
        sampler: [J] the sampler that made each posterior.
        ess: the bulk ESS of chains, or the ESS of the importance weights.
        mcse_ratio: the Monte Carlo error of the mean, divided by the posterior SD.
        search_gap: for a multimodal likelihood, the Kolmogorov-Smirnov distance between independent
            runs, or the share of the mass that a search missed. NaN if no search was run.
    """

    sampler: np.ndarray
    ess: np.ndarray
    ess_tail: np.ndarray
    r_hat: np.ndarray
    mcse_ratio: np.ndarray
    pareto_k: np.ndarray
    divergences: np.ndarray
    ebfmi: np.ndarray
    search_gap: np.ndarray = field(default_factory=lambda: np.empty(0))

    def __post_init__(self) -> None:
        if not len(self.search_gap):  # fits of formats 1 and 2 have none
            object.__setattr__(self, "search_gap", np.full(self.ess.shape, np.nan))

    @classmethod
    def of(cls, sampler: str, shape: tuple[int, int], **checks: Any) -> Self:
        """Build from the diagnostics of one sampler, each broadcast to `shape`."""
        full = dict.fromkeys(RULES, np.nan) | checks
        arrays = {name: np.full(shape, value, float) for name, value in full.items()}
        return cls(sampler=np.full(shape[0], sampler, object), **arrays)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        names = [each.name for each in fields(cls)]
        return cls(**{name: np.concatenate([getattr(p, name) for p in parts]) for name in names})

    def put(self, index: np.ndarray, other: Self) -> None:
        """Overwrite the checks of some posteriors, in place."""
        for name, array in vars(self).items():
            array[index] = getattr(other, name)

    @property
    def least_ess(self) -> float:
        """The smallest ESS of any quantity: in the bulk, in the tails or of the mean."""
        return float(np.fmin.reduce([self.ess, self.ess_tail, self.mcse_ratio**-2]).min())

    @property
    def missed_peaks(self) -> np.ndarray:
        """[J] whether `search_gap` fails."""
        return np.asarray((self.search_gap >= MAX_SEARCH_GAP).any(axis=1))

    @property
    def passed(self) -> np.ndarray:
        """[J, P] whether every check that applies is met."""
        passed = np.zeros(self.ess.shape, bool)
        for sampler in CHECKS.keys() & set(self.sampler):
            rows, checks = self.sampler == sampler, CHECKS[sampler]
            passed[rows] = np.all([RULES[name](getattr(self, name)[rows]) for name in checks], 0)
        return passed
