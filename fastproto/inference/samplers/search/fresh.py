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
_HOPELESS_SHARE = 0.2  # of the mass, if two successive samples find that much to have been missed
_OUTLIERS, _OUTLIER_SHARE = 48, 0.2  # a failed sample's heaviest points, and their later share
_LOW_INEFFICIENCY = 2.0  # points for each effective one, up to which one component is tried first


def sample_rugged(target: Target, draws: int, stream: Streams) -> Found:
    """One subject's posterior, with enough effective points for so many `draws`.

    Everything is first done in the target's precision. If float32 proves too inaccurate for the
    result, only the final points are rescored. A search need only be accurate to within
    `MAX_SEARCH_GAP`, and is repeated in float64 beyond that.
    """
    found = search(target, stream)
    fresh = fresh_sample(target, found, draws / 2, stream.fork("fresh"))
    if not target.bound.uses_float32[0]:
        return fresh
    converged = _passes(fresh)
    checked, own = (fresh if converged else found).sample, stream.fork("float64")
    points = resample(own.keys, checked.points[None], checked.weights[None], draws)
    [error] = target.bound.float32_error(target.theta(points))
    if error > MAX_SEARCH_GAP:
        return sample_rugged(target.in_float64(), draws, stream)
    if error <= precision.TOLERANCE or not converged:
        return fresh
    exact = target.in_float64()
    sample = fresh.sample.rescored(exact)
    rescored = Found(sample, max(fresh.gap, _distance(fresh.sample, sample)))
    if _passes(rescored):
        return rescored
    return fresh_sample(exact, Found(found.sample + sample, found.gap), draws / 2, own)


def fresh_sample(target: Target, found: Found, wanted_ess: float, stream: Streams) -> Found:
    """A sample from one fixed proposal. One that falls short improves the proposal of the next.

    If all fail, the gap is at least the share of their posterior mass that the search had missed.
    """
    known, outliers, missed_before = found.sample, np.empty(0, int), 0.0
    failed = []  # the log evidence and size of each sample
    for attempt in range(_ATTEMPTS):
        own = stream.fork(f"attempt {attempt}")
        proposal = Proposal.fit(known.points[None], known.weights[None])
        cost = known.inefficiency_of(proposal)
        if attempt or cost > _LOW_INEFFICIENCY:
            proposal = proposals.final(known, own.fork("proposal"))
            if len(outliers):
                proposal = proposal.blend(proposals.local(known, outliers), _OUTLIER_SHARE)
            cost = known.inefficiency_of(proposal)
        n = int(wanted_ess * np.clip(1.4 * cost, 2 * 1.6**attempt, 8 * 1.6**attempt))
        sample = Sample.draw(target, proposal, n, own)
        fresh = Found(sample, max(found.gap, _distance(known, sample)))
        if found.gap >= MAX_SEARCH_GAP or (_passes(fresh) and sample.ess > wanted_ess / 2):
            return fresh
        failed.append((sample.log_evidence, n))
        missed = _missed_share(known, sample.log_evidence)
        if attempt == _ATTEMPTS - 1 or min(missed, missed_before) > _HOPELESS_SHARE:
            break
        missed_before = missed
        outliers = np.append(outliers, len(known) + np.argsort(sample.weights)[-_OUTLIERS:])
        known = extended(target, known + sample, 2 * (attempt + 1), own)
    if attempt == _ATTEMPTS - 1 and _passes(fresh):
        return fresh
    log_evidence, sizes = np.transpose(failed)
    overall = special.logsumexp(log_evidence, b=sizes / sizes.sum())
    return Found(sample, max(fresh.gap, _missed_share(found.sample, overall)))


def _missed_share(searched: Sample, log_evidence: float) -> float:
    """The share of the posterior mass that a search lacks, given an unbiased `log_evidence`."""
    return float(-np.expm1(min(searched.log_evidence - log_evidence, 0)))


def _passes(found: Found) -> bool:
    sample, gap = found
    light_tail = pareto_k(sample.weights[None])[0] < MAX_PARETO_K
    return bool(light_tail and gap < MAX_SEARCH_GAP and sample.ess > MIN_ESS)


def _distance(one: Sample, other: Sample) -> float:
    sizes = one.ess, other.ess
    return excess_distance(*one.weighted_quantities, *other.weighted_quantities, sizes)
