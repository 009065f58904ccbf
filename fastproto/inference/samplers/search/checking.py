"""Checking chains against a search of their own, since all of them may have missed one mode."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastproto.blocks import evenly_spaced
from fastproto.data.trials import Trials
from fastproto.inference.convergence import MAX_SEARCH_GAP, MIN_ESS
from fastproto.inference.convergence.distance import excess_distance
from fastproto.inference.posterior import Posterior
from fastproto.inference.samplers.search import search
from fastproto.inference.samplers.search.ruggedness import is_rugged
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


class _Comparison(NamedTuple):
    """A search's distance from the chains, the change in its last run, and ``theta[1, S, d]``."""

    distance: float
    last_change: float
    draws: np.ndarray


def with_search_gaps(
    posterior: Posterior,
    model: Model,
    trials: Trials,
    streams: Streams,
    population: Population | None = None,
    *,
    workers: int = 1,
    progress: str | None = None,
) -> Posterior:
    """The posterior, with a `Diagnostics.search_gap` for each subject whose likelihood is rugged.

    Under pooling, each search runs under the fitted population, which may favour modes that the
    prior of a single subject does not. That cannot be done if a parameter is shared, since no point
    has exactly its value.
    """
    theta = _evenly(posterior.theta.swapaxes(0, 1), _DRAWS)
    if population is not None:
        assert posterior.hyper is not None
        if population.shared:
            return posterior
        hyper = _evenly(posterior.hyper, _POPULATIONS)[:, None]
        means, factors = population.subject_prior(hyper, population.design)
        whiteners = np.linalg.inv(factors[:, 0])
        within = np.mean(factors @ factors.mT, axis=(0, 1))

    def compare(j: int, bound: BoundModel) -> _Comparison:
        if population is None:
            target = Target(bound)
        else:
            target = Target(bound, (means[:, j].mean(axis=0), within + np.cov(means[:, j].T)))
        sample, last_change = search(target, streams[[j]])
        quantities, log_weights = sample.weighted_quantities[0], sample.log_weights[None]
        if population is not None:  # reweight to each draw of the population
            own, log_jacobian = target.coordinates.theta(sample.points)
            pairs = zip(means[:, j], whiteners, strict=True)
            squared = np.array([np.square(w @ (own - m).T).sum(0) for m, w in pairs])
            log_weights = sample.log_likelihood + log_jacobian - sample.log_proposal - squared / 2
        points = target.coordinates.points(theta[:, j])
        drawn, equal = np.vstack([points, target(points)[1]]), np.full(len(theta), 1 / len(theta))
        weights, ess, *_ = weigh(log_weights)
        sizes, weights = (float(np.median(ess)), MIN_ESS), weights.mean(axis=0)
        distance = excess_distance(quantities, weights, drawn, equal, sizes)
        found = resample(streams[[j]].keys, sample.points[None], weights[None], _DRAWS)
        return _Comparison(distance, last_change, target.theta(found))

    def gap(j: int) -> float:
        """Search in float32 if possible, and again in float64 if that is inconclusive.

        A missed mode at which float32 is accurate is conclusive: a second search could miss it too.
        """
        bound = fast.take([j])
        if bound.uses_float32[0] and not bound.fails_in_float32(theta[None, :, j])[0]:
            distance, last_change, draws = compare(j, bound)
            is_missed = distance >= MAX_SEARCH_GAP and not bound.fails_in_float32(draws)[0]
            if is_missed or max(distance, last_change) < MAX_SEARCH_GAP:
                return max(distance, last_change)
        distance, last_change, _ = compare(j, model.bind(bound.trials))
        return max(distance, last_change)

    gaps, rugged = posterior.diagnostics.search_gap.copy(), np.flatnonzero(is_rugged(model, trials))
    if not len(rugged):
        return posterior
    fast = model.bind(trials).for_sampling(_EVALUATIONS * theta.shape[-1])
    gaps[rugged] = np.c_[thread_map(gap, rugged.tolist(), workers=workers, progress=progress)]
    return replace(posterior, diagnostics=replace(posterior.diagnostics, search_gap=gaps))


def _evenly(draws: np.ndarray, count: int) -> np.ndarray:
    return draws[evenly_spaced(len(draws), count)]
