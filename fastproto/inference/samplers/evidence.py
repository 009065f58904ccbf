"""The log evidence from any sampler's draws, by bridge sampling (Meng and Wong 1996).

A Student-t mixture is fitted to half of each chain, and bridged to the other half. Unlike plain
importance sampling, that stays accurate where the mixture misses part of the posterior. The error
is that of Frühwirth-Schnatter (2004), with the chains' autocorrelation.
"""

import numpy as np
from scipy import optimize, special

from fastproto.inference.convergence.mixing import mean_ess
from fastproto.inference.density import LogPosterior
from fastproto.inference.posterior import CHAINS
from fastproto.inference.samplers.proposal import Proposal
from fastproto.inference.samplers.target import Target
from fastproto.inference.samplers.weighting import LOG_IMPOSSIBLE
from fastproto.kernels.streams import Streams

_COMPONENTS = 4


def bridge_sample(density: LogPosterior, theta: np.ndarray, stream: Streams) -> tuple[float, float]:
    """The log evidence and its Monte Carlo error, from one subject's ``theta[S, d]``."""
    target = Target(density.model.bind(density.trials))
    chains = target.coordinates.points(theta).T.reshape(CHAINS, -1, density.ndim)
    fitted, unused = (x.reshape(1, -1, density.ndim) for x in np.array_split(chains, 2, axis=1))
    mixture = Proposal.fit_draws(fitted, _COMPONENTS, stream.fork("mixture"))
    points, log_mixture = mixture.draw(len(theta), stream.fork("points"))
    # The log odds that a point comes from the chains, up to the log evidence.
    log_sizes = np.log(unused.shape[1] / len(theta))
    drawn = target(points[0])[0] - log_mixture[0] + log_sizes
    sampled = target(unused[0].T)[0] - mixture.log_density(unused.mT)[0] + log_sizes
    if not sampled.min() > LOG_IMPOSSIBLE / 2:
        return np.nan, np.nan
    return bridge_estimate(drawn, sampled)


def bridge_estimate(drawn: np.ndarray, sampled: np.ndarray) -> tuple[float, float]:
    """The log of a density's normalising constant, and its Monte Carlo error.

    The arguments are the log ratios of the density to a proposal, at the proposal's draws and at
    those of `CHAINS` chains end to end. Both include the log of the ratio of the two sample sizes.
    """

    def misassigned(log_evidence: float) -> tuple[np.ndarray, np.ndarray]:
        return special.expit(drawn - log_evidence), special.expit(log_evidence - sampled)

    def imbalance(log_evidence: float) -> float:
        of_mixture, of_chains = misassigned(log_evidence)
        return float(of_mixture.sum() - of_chains.sum())

    best = optimize.brentq(imbalance, sampled.min() - 800, max(drawn.max(), sampled.max()) + 50)
    of_mixture, of_chains = misassigned(best)
    sizes = len(drawn), mean_ess(of_chains.reshape(1, CHAINS, -1))[0]
    with np.errstate(all="ignore"):
        variances = [x.var() / x.mean() ** 2 for x in (of_mixture, of_chains)]
    return best, float(np.sqrt(np.divide(variances, sizes).sum()))
