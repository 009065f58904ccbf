"""A weighted sample of one subject's posterior, which can keep growing."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fastproto.inference.samplers.proposal import Proposal
from fastproto.inference.samplers.target import Target
from fastproto.inference.samplers.weighting import Weights, weigh
from fastproto.kernels.sampling.neighbours import Neighbours
from fastproto.kernels.streams import Streams


@dataclass(frozen=True, eq=False)
class Sample:
    """Points from any number of proposals, weighted as if all came from their mixture.

    With these deterministic-mixture weights (Owen and Zhou 2000), a point's weight is high only
    where all proposals together have sampled too sparsely.
    """

    points: np.ndarray  # [d, n]
    log_posterior: np.ndarray  # [n] unnormalised
    log_likelihood: np.ndarray  # [n]
    log_proposal: np.ndarray  # [n]
    proposal: Proposal

    @classmethod
    def draw(cls, target: Target, proposal: Proposal, n: int, stream: Streams) -> Self:
        [points], [log_proposal] = proposal.draw(n, stream)
        return cls(points, *target(points), log_proposal, proposal)

    def __len__(self) -> int:
        return len(self.log_posterior)

    def __add__(self, other: Self) -> Self:
        share = len(other) / (len(self) + len(other))
        first = np.append(self.log_proposal, self.proposal.log_density(other.points[None]))
        second = np.append(other.proposal.log_density(self.points[None]), other.log_proposal)
        first, second = first + np.log1p(-share), second + np.log(share)
        # This is np.logaddexp, which NumPy does not vectorise.
        mixed = np.maximum(first, second) + np.log(1 + np.exp(-abs(first - second)))
        return type(self)(
            np.hstack([self.points, other.points]),
            np.append(self.log_posterior, other.log_posterior),
            np.append(self.log_likelihood, other.log_likelihood),
            mixed,
            self.proposal.blend(other.proposal, share),
        )

    def rescored(self, target: Target) -> Self:
        """The same points, under another target."""
        log_posterior, log_likelihood = target(self.points)
        return replace(self, log_posterior=log_posterior, log_likelihood=log_likelihood)

    def inefficiency_of(self, proposal: Proposal) -> float:
        """How many points from another proposal it would take to gain one effective point."""
        heavy = self.weights > 1e-6
        [log_proposal] = proposal.log_density(self.points[None, :, heavy])
        log_ratio = self.log_posterior[heavy] - self.log_evidence - log_proposal
        return float(np.exp(log_ratio.clip(max=20)) @ self.weights[heavy])

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.points, self.log_posterior)

    @cached_property
    def log_weights(self) -> np.ndarray:
        return self.log_posterior - self.log_proposal

    @cached_property
    def held_out_log_weights(self) -> np.ndarray:
        """The log weights, where each leaves out the components that are centred on its point.

        Those were added because the point was heavy, and hide how much mass others like it hold.
        """
        order, centres = self.points[0].argsort(), self.proposal.centre[0, :, 0]
        index = order.take(np.searchsorted(self.points[0], centres, sorter=order), mode="clip")
        own = self.points[0, index] == centres
        shares = np.exp(self.proposal.log_peaks[0, own] - self.log_proposal[index[own]])
        rest = 1 - np.bincount(index[own], shares, len(self))
        return self.log_weights - np.log(rest.clip(1e-6))

    @cached_property
    def _weighed(self) -> Weights:
        return weigh(self.log_weights[None])

    @property
    def weights(self) -> np.ndarray:
        """Normalised."""
        return self._weighed.normalised[0]

    @property
    def ess(self) -> float:
        return float(self._weighed.ess[0])

    @property
    def log_evidence(self) -> float:
        return float(self._weighed.log_mean[0])

    @property
    def weighted_quantities(self) -> tuple[np.ndarray, np.ndarray]:
        """What samples are compared on: [d + 1, n] coordinates and log-likelihood, and weights."""
        return np.vstack([self.points, self.log_likelihood]), self.weights
