"""Exploring the tails of each subject's posterior, by adaptive importance sampling.

A likelihood often levels off, as when a rate tends to zero. Chains seldom enter such a plateau, so
a warm-up does not learn of it. But one that does enter stays for long, since no proposal covers the
place, and it slows the population down too. Raising the likelihood to a power below 1 gives those
regions enough mass to be found beforehand.
"""

from typing import NamedTuple

import numpy as np

from fastproto.inference.samplers.gibbs.subjects import Proposer
from fastproto.inference.samplers.gibbs.surrogates import Scored
from fastproto.inference.samplers.proposal import Proposal
from fastproto.inference.samplers.weighting import tempered
from fastproto.kernels.sampling.resampling import resample
from fastproto.kernels.sampling.transport import Normals
from fastproto.kernels.streams import Streams

_POWER = 0.4  # the power to which the likelihood is raised
_ROUNDS, _COMPONENTS = 3, 4
_POINTS_PER_COORDINATE, _MOST_POINTS = 96, 512  # in each round
_LEAST_ESS = 0.1  # as a share of the points, below which the weights are tempered


class Tails(NamedTuple):
    """What `explore` found.

    Attributes:
        mixture: fitted to the tempered posterior of the varying coordinates.
        draws: from that posterior.
        proposed: all the points that were scored, which also show where the likelihood falls away.
    """

    mixture: Proposal
    draws: Scored
    proposed: Scored


def explore(
    proposer: Proposer,
    posterior: Proposal,
    prior: Normals,
    streams: Streams,
    random: np.random.Generator,
) -> Tails:
    """Explore under the `prior` of one typical population, from a mixture of the `posterior`."""
    varying, (subjects, d, _) = proposer.varying, prior.mean.shape
    mean, precision = prior.mean[:, varying], prior.precision[..., 0]
    count = min(_POINTS_PER_COORDINATE * len(varying), _MOST_POINTS)
    theta, values = np.empty((subjects, d, 0)), np.empty((subjects, 0))
    proposals = [_widened(posterior, mean[..., 0], np.linalg.inv(precision))]
    for i in range(_ROUNDS):
        new = prior.mean.repeat(count, axis=2)
        new[:, varying] = proposals[-1].draw_independently(count, random)
        theta, values = np.dstack([theta, new]), np.hstack([values, proposer.likelihood(new.mT)])
        points = np.ascontiguousarray(theta[:, varying])
        log_prior = -((points - mean) * (precision @ (points - mean))).sum(axis=1) / 2
        log_proposal = np.logaddexp.reduce([x.log_density(points) for x in proposals])
        log_weights = _POWER * values.clip(-1e100) + log_prior - log_proposal
        weights = tempered(log_weights, _LEAST_ESS * values.shape[1])
        proposals.append(Proposal.fit_mixture(points, weights, _COMPONENTS, streams.fork(str(i))))
    drawn = resample(streams.keys, np.hstack([theta, values[:, None]]), weights, _MOST_POINTS)
    return Tails(proposals[-1], (drawn[:, :-1].mT, drawn[:, -1]), (theta.mT, values))


def _widened(posterior: Proposal, mean: np.ndarray, covariance: np.ndarray) -> Proposal:
    """The mixture's broad component, and for each coordinate a copy with the prior along it."""
    centre, root = posterior.centre[:, :1], posterior.root[:, :1]
    subjects, size = mean.shape
    replaced = np.eye(size + 1, size, dtype=bool)
    rows, columns = replaced[:, :, None], replaced[:, None]
    scales = np.where(rows | columns, covariance * (rows & columns), root @ root.mT / _POWER**0.5)
    centres = np.where(replaced, mean[:, None], centre)
    share = np.tile([*[0.6 / size] * size, 0.4], (subjects, 1))
    return Proposal(share, centres, np.linalg.cholesky(scales))
