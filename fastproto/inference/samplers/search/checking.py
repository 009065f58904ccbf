"""Checking chains against a search of their own, since all of them may have missed one mode.

Under pooling, each search runs under the fitted population, which may favour modes that the prior
of a single subject does not. That cannot be done if a parameter is shared, since no point has
exactly its value.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastproto.blocks import evenly_spaced
from fastproto.data.trials import Trials
from fastproto.inference.convergence import MAX_SEARCH_GAP, MIN_ESS
from fastproto.inference.convergence.distance import excess_distance
from fastproto.inference.posterior import Posterior
from fastproto.inference.samplers.proposal import Proposal
from fastproto.inference.samplers.search import proposals, search
from fastproto.inference.samplers.search.ruggedness import is_rugged
from fastproto.inference.samplers.search.sample import Sample
from fastproto.inference.samplers.target import Target
from fastproto.inference.samplers.weighting import weigh
from fastproto.kernels.sampling.resampling import resample
from fastproto.kernels.streams import Streams
from fastproto.models.binding import BoundModel
from fastproto.models.model import Model
from fastproto.models.population import Population
from fastproto.parallel import thread_map

_DRAWS, _POPULATIONS = 1000, 64  # of the chains, evenly spaced
_EVALUATIONS = 4000  # of a search, for each coordinate
_KEPT = 4000  # the most points of a search that are kept
_SAME_PRIOR = 0.5  # the Kullback-Leibler divergence up to which an earlier search still serves
_ROUNDING = MAX_SEARCH_GAP / 5  # the largest error of float32 in which a search may run
_STEP = 1e-4  # of the differences that map a component to theta, in its own SDs

type Normal = tuple[np.ndarray, np.ndarray]  # a mean [d] and a covariance [d, d]


class Searched(NamedTuple):
    """One subject's search, under the `prior` that their population gave them, if any.

    Attributes:
        sample: its heavier points, with a proposal that is fitted to the posterior.
        last_change: how far its last run changed the posterior.
    """

    target: Target
    prior: Normal | None
    sample: Sample
    last_change: float

    def mixture(self) -> Proposal:
        """The sample's proposal in theta, with each component mapped linearly."""
        [share], [centre], [root] = (p := self.sample.proposal).share, p.centre, p.root
        ahead, behind = (self.target.theta(centre[..., None] + x * root) for x in (_STEP, -_STEP))
        columns = (ahead - behind) / (2 * _STEP)
        mapped = Proposal.of_components(self.target.theta(centre.T), columns.mT @ columns)
        return replace(mapped, share=share[None])


class Reference:
    """Searches of the rugged subjects, and their distances from draws of the chains."""

    def __init__(
        self,
        model: Model,
        trials: Trials,
        theta: np.ndarray,
        streams: Streams,
        population: tuple[Population, np.ndarray] | None = None,
        earlier: Mapping[int, Searched] | None = None,
    ) -> None:
        """The chains drew ``theta[J, S, d]``, and any population's ``hyper[S, h]``."""
        self.model, self.streams, self.earlier = model, streams, earlier or {}
        self.theta = theta[:, evenly_spaced(theta.shape[1], _DRAWS)]
        self.subjects = list(self.earlier)
        if earlier is None and (population is None or not population[0].shared):
            self.subjects = np.flatnonzero(is_rugged(model, trials)).tolist()
        self.means = None
        if self.subjects:
            self.fast = model.bind(trials).for_sampling(_EVALUATIONS * theta.shape[-1])
        if self.subjects and population is not None:
            fitted, hyper = population
            hyper = hyper[evenly_spaced(len(hyper), _POPULATIONS), None]
            self.means, factors = fitted.subject_prior(hyper, fitted.design)
            self.whiteners = np.linalg.inv(factors[:, 0])
            self.within = np.mean(factors @ factors.mT, axis=(0, 1))

    def search(self, j: int) -> Searched:
        """Subject j's search, in float32 if that is accurate at their draws."""
        bound = self.fast.take([j])
        is_accurate = self._is_accurate(bound, j)
        return self._search(j, bound if is_accurate else self.model.bind(bound.trials))

    def gap(self, j: int) -> float:
        """Subject j's `Diagnostics.search_gap`, from an earlier search if its prior still holds.

        A search in float32 is repeated in float64 if it is inconclusive. A missed mode at which
        float32 is accurate is conclusive, since a second search could miss it too.
        """
        found = self.earlier[j] if self._still_serves(j) else self.search(j)
        distance, draws = self._compare(j, found)
        if (bound := found.target.bound).uses_float32[0]:
            is_missed = distance >= MAX_SEARCH_GAP and not bound.fails_in_float32(draws)[0]
            if not is_missed and max(distance, found.last_change) >= MAX_SEARCH_GAP:
                found = self._search(j, self.model.bind(bound.trials))
                distance, _ = self._compare(j, found)
        return max(distance, found.last_change)

    def _is_accurate(self, bound: BoundModel, j: int) -> bool:
        return bool(bound.float32_error(self.theta[None, j])[0] < _ROUNDING)

    def _prior(self, j: int) -> Normal | None:
        if self.means is None:
            return None
        return self.means[:, j].mean(axis=0), self.within + np.cov(self.means[:, j].T)

    def _search(self, j: int, bound: BoundModel) -> Searched:
        prior, own = self._prior(j), self.streams[[j]]
        sample, last_change = search(target := Target(bound, prior), own)
        chance = np.minimum(_KEPT * sample.weights, 1)
        kept = own.fork("thinning").uniform(len(sample))[0] < chance
        thinned = Sample(
            sample.points[:, kept],
            sample.log_posterior[kept],
            sample.log_likelihood[kept],
            sample.log_proposal[kept] + np.log(chance[kept]),
            proposals.final(sample, own.fork("proposal")),
        )
        return Searched(target, prior, thinned, last_change)

    def _still_serves(self, j: int) -> bool:
        now, earlier = self._prior(j), self.earlier.get(j)
        if now is None or earlier is None or (before := earlier.prior) is None:
            return False
        shift = now[0] - before[0]
        ratio = np.linalg.solve(before[1], now[1])
        divergence = np.trace(ratio) - len(shift) - np.linalg.slogdet(ratio).logabsdet
        divergence += shift @ np.linalg.solve(before[1], shift)
        return bool(divergence / 2 < _SAME_PRIOR) and self._is_accurate(earlier.target.bound, j)

    def _compare(self, j: int, found: Searched) -> tuple[float, np.ndarray]:
        """The search's distance from the chains, and ``theta[1, S, d]`` that it drew."""
        target, sample = found.target, found.sample
        log_weights = sample.log_weights[None]
        if self.means is not None:  # reweight to each draw of the population
            own, log_jacobian = target.coordinates.theta(sample.points)
            pairs = zip(self.means[:, j], self.whiteners, strict=True)
            squared = np.array([np.square(w @ (own - m).T).sum(0) for m, w in pairs])
            log_weights = sample.log_likelihood + log_jacobian - sample.log_proposal - squared / 2
        points = target.coordinates.points(self.theta[j])
        drawn = np.vstack([points, target(points)[1]])
        equal = np.full(points.shape[1], 1 / points.shape[1])
        weights, ess, *_ = weigh(log_weights)
        sizes, weights = (float(np.median(ess)), MIN_ESS), weights.mean(axis=0)
        distance = excess_distance(sample.weighted_quantities[0], weights, drawn, equal, sizes)
        draws = resample(self.streams[[j]].keys, sample.points[None], weights[None], _DRAWS)
        return distance, target.theta(draws)


def with_search_gaps(
    posterior: Posterior,
    model: Model,
    trials: Trials,
    streams: Streams,
    population: Population | None = None,
    *,
    earlier: Mapping[int, Searched] | None = None,
    workers: int = 1,
    progress: str | None = None,
) -> Posterior:
    """The posterior, with a `Diagnostics.search_gap` for each subject whose likelihood is rugged.

    Args:
        earlier: searches that a pooled sampler has made under its population, by subject.
    """
    hyper = posterior.hyper
    fitted = None if population is None or hyper is None else (population, hyper)
    reference = Reference(model, trials, posterior.theta, streams, fitted, earlier)
    if not (rugged := reference.subjects):
        return posterior
    gaps = posterior.diagnostics.search_gap.copy()
    gaps[rugged] = np.c_[thread_map(reference.gap, rugged, workers=workers, progress=progress)]
    return replace(posterior, diagnostics=replace(posterior.diagnostics, search_gap=gaps))
