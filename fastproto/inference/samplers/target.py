"""The posteriors of J subjects, as the unpooled samplers evaluate them."""

from collections.abc import Callable
from copy import copy
from typing import Self

import numpy as np
from scipy import special

from fastproto.inference.samplers.coordinates import SamplingCoordinates
from fastproto.inference.samplers.proposal import Proposal
from fastproto.inference.samplers.weighting import LOG_IMPOSSIBLE
from fastproto.kernels.streams import lattice
from fastproto.models.binding import BoundModel
from fastproto.parallel import thread_map

_PRIOR_POINTS = 2048
_LEAST_BATCH = 17  # a smaller one would have a learner compiled again, for fewer lanes


class Target:
    """Each subject's unnormalised posterior, over points in the `SamplingCoordinates`.

    Args:
        normal: the mean [d] and covariance [d, d] of a normal prior on theta, to replace the
            model's own. A subject of a population has such a prior.

    Attributes:
        prior: one component with the prior's mean and covariance.
        met_impossible: for each subject before any `take`, whether a likelihood of zero has been
            seen. That may stand for an undefined one.
        threads: among how many the points of a call are divided.
    """

    def __init__(
        self, bound: BoundModel, normal: tuple[np.ndarray, np.ndarray] | None = None
    ) -> None:
        self.bound, self.space = bound, bound.space
        self.coordinates = SamplingCoordinates(bound.model, bound.trials.layout)
        self._log_prior: Callable[[np.ndarray], np.ndarray] = self.space.log_prior
        theta = self.space.prior_points[:_PRIOR_POINTS]
        if normal is not None:
            mean, root = normal[0], np.linalg.cholesky(normal[1])
            theta = mean + special.ndtri(lattice(_PRIOR_POINTS, len(mean))).T @ root.T
            whitener = np.linalg.inv(root).T
            self._log_prior = lambda x: -np.square((x - mean) @ whitener).sum(axis=-1) / 2
        self.prior = Proposal.fit_equally(self.coordinates.points(theta).T)
        self.met_impossible = np.zeros(bound.trials.n_subjects, bool)
        self.threads = 1
        self._subjects = np.arange(bound.trials.n_subjects)

    def take(self, index: np.ndarray) -> Self:
        """The target of some of the subjects."""
        if np.array_equal(subjects := self._subjects[index], self._subjects):
            return self
        some = copy(self)
        some.bound, some._subjects = self.bound.take(index), subjects
        return some

    def in_float64(self) -> Self:
        """The same target, with no subject scored in single precision."""
        exact = copy(self)
        exact.bound = self.bound.with_float32(np.zeros_like(self.bound.uses_float32))
        return exact

    def theta(self, points: np.ndarray) -> np.ndarray:
        """[..., n, d] in the model's own coordinates, at ``points[..., d, n]``."""
        return self.coordinates.theta(points)[0]

    def terms(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[J, n] the log prior and the log-likelihood at ``points[J, d, n]``, both finite."""
        theta, log_jacobian = self.coordinates.theta(points)
        log_likelihood = self._likelihood(theta)
        if log_likelihood.min() < LOG_IMPOSSIBLE:
            self.met_impossible[self._subjects] |= log_likelihood.min(axis=1) == -np.inf
            log_likelihood = np.maximum(log_likelihood, LOG_IMPOSSIBLE)
        with np.errstate(all="ignore"):
            log_prior = self._log_prior(theta)
        log_prior += log_jacobian
        if not log_prior.min() >= LOG_IMPOSSIBLE:
            log_prior = np.fmax(log_prior, LOG_IMPOSSIBLE)
        return log_prior, log_likelihood

    def _likelihood(self, theta: np.ndarray) -> np.ndarray:
        if self.threads == 1:
            return self.bound.checked_likelihood(theta)
        parts = np.array_split(theta, self.threads, axis=1)
        return np.hstack(thread_map(self.bound.checked_likelihood, parts, workers=self.threads))

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For one subject, [n] the log posterior and the log-likelihood at ``points[d, n]``."""
        n = points.shape[1]
        if n < _LEAST_BATCH:
            points = points.take(range(_LEAST_BATCH), axis=1, mode="clip")
        [log_prior], [log_likelihood] = self.terms(points[None])
        return (log_prior + log_likelihood)[:n], log_likelihood[:n]
