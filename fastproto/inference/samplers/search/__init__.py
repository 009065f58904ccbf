"""A wide search for the modes of one subject's posterior, where its likelihood is rugged.

This is incremental mixture importance sampling (Raftery and Bao 2010). All points are kept in one
`Sample`, and each round adds components where the sample is too sparse:

- around points of high weight, until the known posterior is covered;
- around local maxima, even far lower ones, which may be the slopes of a higher peak. A point is
  one if a valley lies between it and the nearest higher point (the hill-valley test).

A run is a series of such rounds. The first starts from a widened prior, and each later one from
new, independent points. The search ends when a run leaves the posterior as it was. Adaptation
biases the sample slightly, so the result of a fit comes from a `fresh` one.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from fastproto.inference.convergence import MAX_SEARCH_GAP
from fastproto.inference.convergence.distance import largest_distance
from fastproto.inference.samplers.search import proposals
from fastproto.inference.samplers.search.sample import Sample
from fastproto.inference.samplers.target import Target
from fastproto.kernels.streams import Streams

# These four sample sizes are per coordinate.
_FIRST_POINTS, _RESTART_POINTS, _ANNEALING_POINTS, _BULK_POINTS = 512, 768, 96, 128
_LEAST_ESS = 300  # at which a run has covered the posterior
_EFFORTS = (1, 2, 4)  # of the runs after the first, as multiples of its points
_CLIMBING_ROUNDS, _MOST_ROUNDS = 12, 24
_CENTRES = 20  # of each kind in a round
_TESTS = 64  # hill-valley tests in a round, and four times as many after one that found few maxima
_LEAST_VALLEY = 0.25  # in log density
_RECOVERABLE = 0.75  # the share of a point's deficit in log density that hill climbing may recover
_LEAST_MASS = 3e-4  # the posterior mass that a point must then represent, to be climbed from
_FEW_CLIMBS = 60  # after a run with more local maxima, another run is needed


class Found(NamedTuple):
    """A sample, and its distance from what independent runs found: see `Diagnostics.search_gap`."""

    sample: Sample
    gap: float


def search(target: Target, stream: Streams, *, scale: int = 1) -> Found:
    """Everything that the runs sampled, and how far the last one changed the posterior.

    `scale` multiplies the effort of every run.
    """
    sample = _annealed(target, scale * _FIRST_POINTS, stream.fork("anneal"))
    climber = _Climber(target)
    sample, _ = _run(climber, sample, stream.fork("run"), effort=scale)
    for effort in (scale * each for each in _EFFORTS):
        own, before = stream.fork(f"restart {effort}"), sample
        proposal = proposals.restart(target.prior, sample, own.fork("proposal"))
        sample += Sample.draw(target, proposal, effort * _RESTART_POINTS * len(sample.points), own)
        sample, climbs = _run(climber, sample, own, effort=effort)
        gap = largest_distance(*before.weighted_quantities, *sample.weighted_quantities)
        if gap < MAX_SEARCH_GAP and (climbs < _FEW_CLIMBS or effort > 1):
            break
    return Found(sample, gap)


def extended(target: Target, sample: Sample, coverage: int, stream: Streams) -> Sample:
    """The sample after one more run, which covers the posterior with that multiple of the ESS."""
    return _run(_Climber(target), sample, stream, least_ess=coverage * _LEAST_ESS)[0]


def _annealed(target: Target, points: int, stream: Streams) -> Sample:
    """Points from the widened prior, and then from proposals that close in on the best of them."""
    d = target.space.dimension
    sample = Sample.draw(target, proposals.wide(target.prior), points * d, stream)
    for move in range(4 + 2 * d):
        if sample.ess > 25 * d:
            break
        own = stream.fork(f"move {move}")
        sample += Sample.draw(target, proposals.annealed(sample), _ANNEALING_POINTS * d, own)
    return sample


def _run(
    climber: "_Climber",
    sample: Sample,
    stream: Streams,
    *,
    effort: int = 1,
    least_ess: int = _LEAST_ESS,
) -> tuple[Sample, int]:
    """The sample after further rounds, and the number of local maxima that they climbed from."""
    target, climbs, most = climber.target, 0, effort * _CENTRES
    for number in range(_MOST_ROUNDS):
        own = stream.fork(f"round {number}")
        heavy = np.flatnonzero(sample.weights > 3 / least_ess)
        centres = heavy[np.argsort(-sample.weights[heavy])][:most]
        if number < _CLIMBING_ROUNDS:
            maxima = climber.local_maxima(sample, effort)
            centres, climbs = np.union1d(centres, maxima), climbs + len(maxima)
        n = proposals.local_scale(sample).points * len(centres)
        if sample.ess < least_ess:
            proposal = proposals.bulk(sample, own.fork("bulk"))
            more = _BULK_POINTS * len(sample.points)
            if n:
                proposal = proposal.blend(proposals.local(sample, centres), n / (n + more))
            sample += Sample.draw(target, proposal, n + more, own)
        elif n:
            sample += Sample.draw(target, proposals.local(sample, centres), n, own)
        elif number >= _CLIMBING_ROUNDS or not climber.has_untested:
            break
    return sample, climbs


class _Climber:
    """Chooses the local maxima to climb from, and remembers each test, so that none is repeated."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.rejected = np.empty(0, int)  # the points that proved to be no maximum
        self.valleys = np.empty(0, int)  # the pairs of points with one between them, as one number
        self.has_untested, self.found_few = False, False

    def local_maxima(self, sample: Sample, effort: int) -> np.ndarray:
        """Their indices, the most promising first."""
        height, most = sample.log_posterior, effort * _CENTRES
        tests = effort * _TESTS * (4 if self.found_few else 1)
        deficit = (sample.weights @ height - height).clip(0)
        log_mass = sample.log_weights - sample.log_evidence - np.log(len(sample))
        potential = log_mass + _RECOVERABLE * deficit
        potential[self.rejected] = -np.inf
        index = np.flatnonzero(potential > np.log(_LEAST_MASS / effort))
        index = index[np.argsort(-potential[index])]
        higher = sample.neighbours.nearest_higher(
            sample.points[:, index].T,
            self.target.prior.components.whitener[0, 0],
            height[index],
            self._radius(sample, index),
            tests,
        )
        index, is_maximum = index[: len(higher)], higher >= 0
        self.has_untested = bool(is_maximum.sum() == tests)
        is_maximum[is_maximum] = self._has_valley(sample, index[is_maximum], higher[is_maximum])
        self.rejected = np.append(self.rejected, index[~is_maximum])
        self.found_few = bool(is_maximum.sum() < most / 4)
        return index[is_maximum][:most]

    def _has_valley(self, sample: Sample, lower: np.ndarray, higher: np.ndarray) -> np.ndarray:
        """For each pair of points, whether their midpoint lies well below the `lower`."""
        pairs = lower << 32 | higher
        found = np.isin(pairs, self.valleys)
        if len(new := np.flatnonzero(~found)):
            midpoints = (sample.points[:, lower[new]] + sample.points[:, higher[new]]) / 2
            depth = sample.log_posterior[lower[new]] - self.target(midpoints)[0]
            found[new] = depth > _LEAST_VALLEY
        self.valleys = np.union1d(self.valleys, pairs[found])
        return found

    def _radius(self, sample: Sample, index: np.ndarray) -> np.ndarray:
        """In prior SDs, of the ball around each point that should hold d / 2 others.

        A higher point that near is taken to be on the same hill, without a test.
        """
        d = len(sample.points)
        log_unit_ball = d / 2 * np.log(np.pi) - special.gammaln(d / 2 + 1)
        log_unit_ball += np.log(self.target.prior.root[0, 0].diagonal()).sum()
        log_volume = np.log(d / 2 / len(sample)) - sample.log_proposal[index]
        return np.exp((log_volume - log_unit_ball) / d)
