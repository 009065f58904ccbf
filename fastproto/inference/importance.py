"""Adaptive importance sampling, for a chunk of data sets at once.

1. Start a Student-t proposal at the prior. Move it to the weighted mean and covariance of a few
   hundred points, with the weights tempered so that enough of them count, until they need no
   tempering.
2. Draw the sample. Keep it if the weights are worth half the draws asked for and their tail is
   light (Pareto k).
3. Otherwise fit a mixture to that sample and draw more, a few times over. What still falls
   short is returned with the diagnostics that say so.

Only the likelihood is the model's, and no data set's result depends on the others in the chunk.
"""

from typing import NamedTuple

import numpy as np

from fastproto.data.trials import Trials
from fastproto.inference.convergence import MAX_PARETO_K, MIN_ESS, Diagnostics
from fastproto.inference.pareto import pareto_k
from fastproto.inference.posterior import Posterior, reported
from fastproto.inference.proposal import Proposal
from fastproto.kernels.resampling import resample
from fastproto.kernels.streams import Streams
from fastproto.models.model import Model
from fastproto.parallel import slices

_MOST_MOVES = 40
_RETRIES = (2, 2, 4, 8, 16, 32)  # the size of each further sample, over that of the first
_COMPONENTS = 6
_CELLS = 2**17  # points × dimensions in a chunk, few enough to stay near the cache


class _Sample(NamedTuple):
    points: np.ndarray  # [J, d, n]
    log_weights: np.ndarray  # [J, n], the largest 0
    log_largest: np.ndarray  # [J]


def sample(model: Model, trials: Trials, streams: Streams, draws: int) -> Posterior:
    """The posterior of each subject, on its own stream."""
    layout, sets = trials.layout, trials.n_subjects
    d = model.space(layout).dimension
    theta = np.empty((sets, d, draws))
    ess, k, log_evidence = np.full(sets, -1.0), np.full(sets, np.nan), np.full(sets, np.nan)

    def improve(index: np.ndarray, proposal: Proposal, attempt: int) -> None:
        n = draws * (1, *_RETRIES)[attempt]
        for part in slices(len(index), max(_CELLS // (n * d), 1)):
            at = index[part]
            own = streams[at].fork(f"sample {attempt}")
            drawn = _weigh(model, trials, at, proposal.take(part), n, own)
            weights = np.exp(drawn.log_weights)
            total = weights.sum(axis=1)
            weights /= total[:, None]
            ess[at] = np.where(np.isfinite(drawn.log_largest), _ess(weights), np.nan)
            k[at] = pareto_k(weights)
            log_evidence[at] = drawn.log_largest + np.log(total / n)
            chosen = resample(own.fork("resample").keys, weights, draws)
            for j, points, picks in zip(at, drawn.points, chosen, strict=True):
                points.take(picks, axis=1, out=theta[j], mode="clip")
            poor = (ess[at] <= max(draws / 2, MIN_ESS)) | (k[at] >= MAX_PARETO_K)
            if poor.any() and attempt < len(_RETRIES):
                tempered, _ = _temper(drawn.log_weights[poor], min(40 * d, n / 4))
                mixture = Proposal.fit_mixture(
                    drawn.points[poor], tempered, _COMPONENTS, own[poor].fork("mixture")
                )
                improve(at[poor], mixture, attempt + 1)

    if d:
        improve(np.arange(sets), _adapt(model, trials, streams, draws), 0)
    else:
        log_evidence = model.likelihood(trials, np.empty((sets, 1, 0)))[:, 0]
    quantities = len(reported(model, layout, np.zeros((1, d))))
    diagnostics = Diagnostics.of(
        "importance",
        (sets, quantities),
        ess=ess[:, None],
        pareto_k=k[:, None],
        mcse_ratio=np.sqrt(1 / np.abs(ess) + 1 / draws)[:, None],  # weighting, then resampling
    )
    return Posterior(theta=theta.swapaxes(1, 2), diagnostics=diagnostics, log_evidence=log_evidence)


def _adapt(model: Model, trials: Trials, streams: Streams, draws: int) -> Proposal:
    """One component near each posterior."""
    prior = model.space(trials.layout).prior_points.T[None]
    d = prior.shape[1]
    n = 64 * max(d, 2) * (2 if draws < 4000 else 4)
    start = Proposal.fit(prior, np.full((1, prior.shape[2]), 1 / prior.shape[2]))
    proposal = start.take(np.zeros(trials.n_subjects, int))
    for part in slices(trials.n_subjects, max(_CELLS // (n * d), 1)):
        moving = np.arange(part.start, part.stop)
        for move in range(_MOST_MOVES):
            own = streams[moving].fork(f"move {move}")
            drawn = _weigh(model, trials, moving, proposal.take(moving), n, own)
            weights, tempered = _temper(drawn.log_weights, n / 6)
            moved = Proposal.fit(drawn.points, weights)
            proposal.centre[moving], proposal.root[moving] = moved.centre, moved.root
            moving = moving[tempered]
            if not len(moving):
                break
    return proposal


def _weigh(
    model: Model, trials: Trials, index: np.ndarray, proposal: Proposal, n: int, streams: Streams
) -> _Sample:
    points, log_density = proposal.draw(n, streams)
    theta = points.swapaxes(1, 2)
    some = trials if len(index) == trials.n_subjects else trials.take(index)
    log_weights = model.space(trials.layout).log_prior(theta)
    log_weights += model.likelihood(some, theta)
    log_weights -= log_density
    largest = log_weights.max(axis=1)
    # A NaN or infinite density leaves flat weights here, and fails the checks through `largest`.
    broken = ~np.isfinite(largest)
    log_weights[broken] = 0
    log_weights -= np.where(broken, 0, largest)[:, None]
    return _Sample(points, np.maximum(log_weights, -1e30, out=log_weights), largest)


def _ess(weights: np.ndarray) -> np.ndarray:
    return np.square(weights.sum(axis=1)) / np.square(weights).sum(axis=1)


def _temper(log_weights: np.ndarray, least_ess: float) -> tuple[np.ndarray, np.ndarray]:
    """Normalised weights, raised to a power that leaves that ESS; and [J] where one was needed."""
    weights = np.exp(log_weights)
    needed = _ess(weights) < least_ess
    if needed.any():
        steep = log_weights[needed]
        low, high = np.full(len(steep), -16.0), np.zeros(len(steep))  # bounds on the log power
        for _ in range(7):
            middle = (low + high) / 2
            enough = _ess(np.exp(steep * np.exp(middle)[:, None])) >= least_ess
            low, high = np.where(enough, middle, low), np.where(enough, high, middle)
        weights[needed] = np.exp(steep * np.exp(low)[:, None])
    return weights / weights.sum(axis=1, keepdims=True), needed
