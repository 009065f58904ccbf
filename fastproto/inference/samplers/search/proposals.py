"""The proposals of the search, each built from what has been sampled so far."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastproto.inference.samplers.proposal import Proposal
from fastproto.inference.samplers.search.sample import Sample
from fastproto.inference.samplers.weighting import tempered
from fastproto.kernels.sampling.resampling import resample
from fastproto.kernels.streams import Streams

_WIDENING = 1.8  # of the prior's scale, since a high peak can make up for lying in its tail
_PARTIAL_WIDENING, _PARTIAL_COMPONENTS = 1.2, 16
_NEIGHBOURS = 8  # for each coordinate
_FEW_COORDINATES = 4
_FINAL_COMPONENTS, _FINAL_POINTS = 12, 2048
_DEFENSIVE_SHARE = 0.2  # of the final mixture, for one broad component that bounds the weights


def wide(prior: Proposal) -> Proposal:
    return replace(prior, root=_WIDENING * prior.root)


def annealed(sample: Sample) -> Proposal:
    """One component at the sample's moments, with its weights flattened as far as need be."""
    return Proposal.fit(sample.points[None], _flattened(sample, 8))


def bulk(sample: Sample, stream: Streams) -> Proposal:
    return Proposal.fit_mixture(sample.points[None], _flattened(sample, 10), 3, stream)


def restart(prior: Proposal, sample: Sample, stream: Streams) -> Proposal:
    """Half from the widened prior, and half from the posterior but for one or two coordinates.

    Many peaks differ from a known one in few parameters, and the prior would seldom get all the
    others right.
    """
    known, count, d = annealed(sample), _PARTIAL_COMPONENTS, len(sample.points)
    order = stream.uniform(count * d).reshape(count, d).argsort(axis=1)
    free = order <= (np.arange(count) % 2)[:, None]
    kept = np.where(free[..., None], 0, known.root[0])
    spread = _PARTIAL_WIDENING * np.linalg.norm(prior.root[0], axis=-1)
    covariances = kept @ kept.mT + np.eye(d) * np.square(free * spread)[..., None]
    centres = np.where(free, prior.centre[0], known.centre[0])
    return wide(prior).blend(Proposal.of_components(centres, covariances), 0.5)


class LocalScale(NamedTuple):
    points: int  # to draw from each local component
    widening: float  # of the spread of its centre's neighbours


def local_scale(sample: Sample) -> LocalScale:
    """In few dimensions, wider components climb as well with fewer points."""
    return LocalScale(14, 2.6) if len(sample.points) <= _FEW_COORDINATES else LocalScale(24, 2.0)


def local(sample: Sample, index: np.ndarray) -> Proposal:
    """A component around each of these points, shaped by the higher ones among its neighbours.

    Distances are those of the component that covers the point best, so each generation of
    components fits a thin ridge better than the last.
    """
    centres, count = sample.points[:, index].T, _NEIGHBOURS * len(sample.points)
    near = sample.neighbours.nearest(centres, sample.proposal.whiteners_at(centres), count)
    near = np.take_along_axis(near, np.argsort(-sample.log_posterior[near]), axis=1)
    weights = np.exp(-5 * np.arange(count) / count)
    offsets = local_scale(sample).widening * (sample.points.T[near] - centres[:, None])
    covariances = (offsets.mT * weights / weights.sum()) @ offsets
    return Proposal.of_components(centres, covariances)


def final(sample: Sample, stream: Streams) -> Proposal:
    """A mixture fitted to the posterior, beside those of the search's components that cover it.

    A second mixture is fitted under the squared weights. It favours the regions whose weights vary
    most, where further narrow peaks are likely.
    """
    points, d = sample.points[None], len(sample.points)
    log_weights = sample.held_out_log_weights[None]
    weights, squared = tempered(log_weights, 40 * d), tempered(2 * log_weights, 25 * d)
    fitted = Proposal.fit_mixture(points, weights, _FINAL_COMPONENTS, stream)
    [typical] = resample(stream.fork("shares").keys, points, weights, _FINAL_POINTS)
    mixture = fitted.blend(sample.proposal.reweighted(typical), 0.5)
    uneven = Proposal.fit_mixture(points, squared, _FINAL_COMPONENTS, stream.fork("uneven"))
    return mixture.blend(uneven, 0.5).blend(Proposal.fit(points, weights), _DEFENSIVE_SHARE)


def _flattened(sample: Sample, ess_per_coordinate: int) -> np.ndarray:
    return tempered(sample.log_weights[None], ess_per_coordinate * len(sample.points))
