"""The sample that a fit reports for a rugged likelihood: a search, and then fresh points.

The search's own sample underweights narrow peaks, since each point of high weight is given a
component of its own. Fresh points from one fixed proposal have no such bias. If they fail the
diagnostics, they extend the search, and a larger sample is drawn from a better proposal.

A chaotic likelihood has countless narrow peaks. Each fresh sample then finds posterior mass that
the search has missed, and covering it does not help the next. Such a subject is given up early.
"""

import numpy as np
from scipy import special

from fastproto.inference.convergence import MAX_PARETO_K, MAX_SEARCH_GAP, MIN_ESS
from fastproto.inference.convergence.distance import excess_distance
from fastproto.inference.convergence.pareto import pareto_k
from fastproto.inference.samplers.proposal import Proposal
from fastproto.inference.samplers.search import Found, extended, proposals, search
from fastproto.inference.samplers.search.sample import Sample
from fastproto.inference.samplers.target import Target
from fastproto.kernels.sampling.resampling import resample
from fastproto.kernels.streams import Streams
from fastproto.models import precision

_ATTEMPTS = 5
_HOPELESS_SHARE = 0.2  # of the mass, if two samples find that much to have been missed
_OUTLIERS, _OUTLIER_SHARE = 48, 0.2  # a failed sample's heaviest points, and their later share
_LOW_INEFFICIENCY = 2.0  # points for each effective one, up to which one component is tried first


def sample_rugged(target: Target, draws: int, stream: Streams) -> Found:
    """One subject's posterior, with enough effective points for so many `draws`.

    Everything is first done in the target's precision. If float32 proves too inaccurate for the
    result, only the final points are rescored. A search need only be accurate to within
    `MAX_SEARCH_GAP`, and is repeated in float64 beyond that.
    """
    found = search(target, stream)
    fresh, is_accurate = _fresh_sample(target, found, draws, stream.fork("fresh"))
    if not is_accurate and _float32_error(target, found.sample, draws, stream) > MAX_SEARCH_GAP:
        return sample_rugged(target.in_float64(), draws, stream)
    return fresh


def _fresh_sample(target: Target, found: Found, draws: int, stream: Streams) -> tuple[Found, bool]:
    """A sample from one fixed proposal, and whether it passed in the target's own precision.

    If every attempt fails, the gap is at least the share of their mass that the search had missed.
    """
    known, outliers, setbacks = found.sample, np.empty(0, int), 0
    failed = []  # the log evidence and size of each sample
    for attempt in range(_ATTEMPTS):
        own, is_last = stream.fork(f"attempt {attempt}"), attempt == _ATTEMPTS - 1
        sample = _draw(target, known, outliers, attempt, draws, own)
        gap = max(found.gap, _distance(known, sample))
        least_ess = MIN_ESS if is_last else max(draws / 4, MIN_ESS)
        if gap < MAX_SEARCH_GAP and _has_even_weights(sample, least_ess):
            if _float32_error(target, sample, draws, own) <= precision.TOLERANCE:
                return Found(sample, gap), True
            sample = sample.rescored(target.in_float64())
            gap = max(found.gap, _distance(known, sample))
            if gap < MAX_SEARCH_GAP and _has_even_weights(sample, MIN_ESS):
                return Found(sample, gap), False
        failed.append((sample.log_evidence, len(sample)))
        missed = _missed_share(known, sample.log_evidence)
        setbacks += missed > _HOPELESS_SHARE
        if is_last or setbacks == 2 or found.gap >= MAX_SEARCH_GAP:
            break
        outliers = np.append(outliers, len(known) + np.argsort(sample.weights)[-_OUTLIERS:])
        known = extended(target, known + sample, 2 * (attempt + 1), own)
    log_evidence, sizes = np.transpose(failed)
    overall = special.logsumexp(log_evidence, b=sizes / sizes.sum())
    return Found(sample, max(gap, missed, _missed_share(found.sample, overall))), False


def _draw(
    target: Target, known: Sample, outliers: np.ndarray, attempt: int, draws: int, stream: Streams
) -> Sample:
    """Enough points for an ESS of over half the `draws`, within limits that grow by attempt."""
    proposal = Proposal.fit(known.points[None], known.weights[None])
    cost = known.inefficiency_of(proposal)
    if attempt or cost > _LOW_INEFFICIENCY:
        proposal = proposals.final(known, stream.fork("proposal"))
        if len(outliers):
            proposal = proposal.blend(proposals.local(known, outliers), _OUTLIER_SHARE)
        cost = known.inefficiency_of(proposal)
    n = int(draws * np.clip(0.7 * cost, 1.6**attempt, 4 * 1.6**attempt))
    return Sample.draw(target, proposal, n, stream)


def _float32_error(target: Target, sample: Sample, draws: int, stream: Streams) -> float:
    keys = stream.fork("float32").keys
    points = resample(keys, sample.points[None], sample.weights[None], draws)
    return float(target.bound.float32_error(target.theta(points))[0])


def _missed_share(searched: Sample, log_evidence: float) -> float:
    """The share of the posterior mass that a search lacks, given an unbiased `log_evidence`."""
    return float(-np.expm1(min(searched.log_evidence - log_evidence, 0)))


def _has_even_weights(sample: Sample, least_ess: float) -> bool:
    return bool(sample.ess > least_ess and pareto_k(sample.weights[None])[0] < MAX_PARETO_K)


def _distance(one: Sample, other: Sample) -> float:
    sizes = one.ess, other.ess
    return excess_distance(*one.weighted_quantities, *other.weighted_quantities, sizes)
