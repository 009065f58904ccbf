"""Adaptive importance sampling, for a batch of data sets at once.

1. Anneal. A Student-t proposal starts at the prior and follows prior × likelihood**power. Each
   stage raises the power by as much as leaves enough effective points. Where one component cannot
   follow the tempered posterior, as with two modes or a curved ridge, a mixture takes over.
2. Draw the sample. Keep it if the weights' ESS is over half the draws asked for and their tail
   is light (Pareto k).
3. Otherwise fit a mixture to that sample and draw again, up to a few times. What still falls
   short, or never reached the full likelihood, is returned with diagnostics that fail.

A subject whose likelihood is rugged goes to the much wider `search` instead.

Only the likelihood is the model's, and no data set's result depends on the others in the batch.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fastproto.blocks import CACHE_CELLS, blocks, slices
from fastproto.data.trials import Trials
from fastproto.inference.convergence import MAX_PARETO_K, MIN_ESS, Diagnostics
from fastproto.inference.convergence.pareto import pareto_k
from fastproto.inference.density import require_defined, unusable_likelihood
from fastproto.inference.posterior import Posterior, reported
from fastproto.inference.samplers.proposal import EM_STEPS, Proposal
from fastproto.inference.samplers.search import search
from fastproto.inference.samplers.search.fresh import sample_rugged
from fastproto.inference.samplers.search.ruggedness import is_rugged
from fastproto.inference.samplers.target import Target
from fastproto.inference.samplers.weighting import LOG_IMPOSSIBLE, tempered, weigh
from fastproto.kernels.sampling.resampling import resample
from fastproto.kernels.streams import Streams
from fastproto.models.binding import BoundModel
from fastproto.models.model import Model
from fastproto.parallel import thread_map

_MOST_STAGES = 80
_EFFECTIVE = 1 / 8  # the share of a stage's points that stay effective
_LEAST_EFFECTIVE = 2 * _EFFECTIVE  # with less before the power is raised, a mixture takes over
_MIXTURE_POINTS = 2048  # of a stage, once the proposal is a mixture
_SIZES = (1, 2, 2, 4, 8, 16, 32, 64, 128)  # of each attempt's sample, as multiples of the draws
_LARGEST_SIZE, _LARGEST_SAMPLE = 32, 128_000  # the attempts end where both are reached
# Without `persist`, a subject is left to MCMC if that is likely to be cheaper: if after so many
# retries no sample had this ESS per point, or if annealing stalls in so many stages, plus one for
# each of the first 8 coordinates.
_SURE_RETRIES, _LEAST_EFFICIENCY, _MOST_STALLS = 3, 0.01, 2
_COMPONENTS = 6
_SMALL_MIXTURE = 4, 6  # components and EM steps, for the first retry with one or two coordinates
_ROUGH_DRAWS = 128  # for each coordinate


class _Group(NamedTuple):
    """Some of the data sets, with a proposal for each."""

    subjects: np.ndarray
    proposal: Proposal

    def take(self, chosen: np.ndarray | slice) -> "_Group":
        return _Group(self.subjects[chosen], self.proposal.take(chosen))


class _Points(NamedTuple):
    points: np.ndarray  # [J, d, n]
    log_ratio: np.ndarray  # [J, n] of the prior to the proposal
    log_likelihood: np.ndarray  # [J, n]


def sample(
    model: Model,
    trials: Trials,
    streams: Streams,
    draws: int,
    *,
    persist: bool = True,
    float32: np.ndarray | None = None,
) -> Posterior:
    """The posterior of each subject, on its own stream.

    Args:
        persist: if false, a subject who makes little progress is given up early, and left to MCMC.
        float32: [J] the subjects who may be scored in single precision. Their draws are verified in
            double precision, and sampled again in it if the difference could matter.
    """
    exact = model.bind(trials)
    if not exact.space.dimension:
        return _without_parameters(exact, draws)
    if float32 is None or not float32.any():
        return _sample(exact, streams, draws, persist)
    fast = exact.with_float32(float32 & exact.for_sampling(np.inf).uses_float32)
    posterior = _sample(fast, streams, draws, persist)
    unsearched = np.isnan(posterior.diagnostics.search_gap[:, 0])  # a search verifies its own
    unverified = fast.with_float32(fast.uses_float32 & unsearched)
    if len(wrong := np.flatnonzero(unverified.fails_in_float32(posterior.theta))):
        posterior.put(wrong, _sample(exact.take(wrong), streams[wrong], draws, persist))
    return posterior


def _sample(bound: BoundModel, streams: Streams, draws: int, persist: bool) -> Posterior:
    run = _Run(bound, streams, draws, persist)
    run.collect(run.anneal())
    for index, target, own in run.rugged_subjects():
        found = sample_rugged(target, draws, own)
        run.record(index, found.sample.points[None], found.sample.log_weights[None], own)
        run.power[index], run.search_gap[index] = 1, found.gap
    ess = np.where(run.power < 1, np.nan, run.ess)[:, None]
    diagnostics = _diagnostics(
        bound,
        ess=ess,
        pareto_k=run.pareto_k[:, None],
        search_gap=run.search_gap[:, None],
        mcse_ratio=np.sqrt(1 / ess + 1 / draws),  # weighting, then resampling
    )
    return Posterior(
        theta=run.theta(),
        diagnostics=diagnostics,
        log_evidence=run.log_evidence,
        log_evidence_mcse=run.evidence_mcse,
    )


def rough_draws(
    model: Model, trials: Trials, streams: Streams, *, workers: int = 1, progress: str | None = None
) -> np.ndarray:
    """theta[J, S, d]: draws that show roughly where each posterior lies, for chains to start from.

    The weights are flattened until they leave enough distinct points to estimate a shape.
    """
    draws = _ROUGH_DRAWS * model.space(trials.layout).dimension
    bound = model.bind(trials).for_sampling(8 * draws)  # a starting point needs no verification

    def explore(part: slice) -> np.ndarray:
        run = _Run(bound.take(part), streams[part], draws, persist=False)
        for group in run.blocks(run.anneal(), 2 * draws, 2 * draws):
            own = run.streams[group.subjects].fork("scout")
            drawn = run.draw(group, 2 * draws, own)
            weights = tempered(drawn.log_ratio + drawn.log_likelihood, draws / 4)
            run.keep(group.subjects, drawn.points, weights, own)
        for index, target, own in run.rugged_subjects():
            found = search(target, own).sample
            run.keep(index, found.points[None], tempered(found.log_weights[None], draws / 4), own)
        return run.theta()

    parts = batches(trials.n_subjects, workers, progress)
    found = thread_map(explore, parts, workers=workers, progress=progress)
    return np.ascontiguousarray(np.concatenate(found))


def batches(subjects: int, workers: int, progress: str | None) -> list[slice]:
    """Subjects in batches: few, since each has its overhead, but enough to distribute and count."""
    size = max(subjects // 32, min(subjects // (2 * workers), 4), 1)
    return slices(subjects, subjects if workers == 1 and not progress else size)


def _without_parameters(bound: BoundModel, draws: int) -> Posterior:
    """There is nothing to sample, and the evidence is the likelihood."""
    theta = np.empty((bound.trials.n_subjects, draws, 0))
    require_defined(bound.model, bound.trials, theta[:, :1])
    return Posterior(
        theta=theta,
        diagnostics=_diagnostics(bound),
        log_evidence=bound.checked_likelihood(theta[:, :1])[:, 0],
        log_evidence_mcse=np.zeros(len(theta)),
    )


def _diagnostics(bound: BoundModel, **checks: np.ndarray) -> Diagnostics:
    quantities = reported(bound.model, bound.trials.layout, np.zeros((1, bound.space.dimension)))
    return Diagnostics.of("importance", (bound.trials.n_subjects, len(quantities)), **checks)


class _Run:
    """What is known so far about each data set.

    All data sets go through a stage before any starts the next, so that the few who need many
    stages share each call of the likelihood.
    """

    def __init__(self, bound: BoundModel, streams: Streams, draws: int, persist: bool) -> None:
        self.target, self.streams, self.draws, self.persist = Target(bound), streams, draws, persist
        sets, self.d = bound.trials.n_subjects, bound.space.dimension
        self.stage_points = max(256 if self.d < 3 else 384, 64 * self.d) + 256 * (draws >= 4000)
        self.mixture_points = max(self.stage_points, _MIXTURE_POINTS)
        self.kept = np.empty((sets, self.d, draws))
        self.power = np.zeros(sets)  # of the likelihood, from 0 at the prior to 1
        self.stalls = np.zeros(sets, int)  # stages that did not raise it
        self.ess, self.pareto_k, self.log_evidence, self.search_gap = np.full((4, sets), np.nan)
        self.evidence_mcse, self.best_efficiency = np.zeros((2, sets))
        most = max(_LARGEST_SIZE, _LARGEST_SAMPLE / draws)
        self.sample_sizes = [size * draws for size in _SIZES if size <= most]
        self.rugged = is_rugged(bound.model, bound.trials)

    def theta(self) -> np.ndarray:
        """[J, draws, d] the kept points. An undefined likelihood near them is refused."""
        theta, bound = self.target.theta(self.kept), self.target.bound
        if len(index := np.flatnonzero(self.target.met_impossible)):
            require_defined(bound.model, bound.trials.take(index), theta[index])
        return theta

    def rugged_subjects(self) -> Iterator[tuple[np.ndarray, Target, Streams]]:
        """One at a time, each as an index of length 1."""
        for index in np.argwhere(self.rugged):
            yield index, self.target.take(index), self.streams[index].fork("search")

    def anneal(self) -> list[_Group]:
        """The data sets that are not rugged, each with a proposal near its posterior."""
        smooth, finished = np.flatnonzero(~self.rugged), []
        groups = [_Group(smooth, self.target.prior.take(np.zeros(len(smooth), int)))]
        for stage in range(_MOST_STAGES + 1):
            parts = self.blocks(groups, self.stage_points, self.mixture_points)
            groups = [moved for part in parts for moved in self._raise_power(part, stage)]
            done = (self.power == 1) | (stage == _MOST_STAGES)
            done |= (self.stalls > _MOST_STALLS + min(self.d, 8)) & (not self.persist)
            finished += [group.take(done[group.subjects]) for group in groups]
            groups = [group.take(~done[group.subjects]) for group in groups]
            if not groups:
                break
        return finished

    def _raise_power(self, group: _Group, stage: int) -> Iterator[_Group]:
        """One stage of annealing. Yields the data sets with their refitted proposals."""
        index, n, components = group.subjects, self.stage_points, group.proposal.share.shape[1]
        streams, before = self.streams[index].fork(f"move {stage}"), self.power[index]
        size = n if components == 1 else self.mixture_points
        points, log_ratio, log_likelihood = self.draw(group, size, streams)
        reached = log_ratio + before[:, None] * log_likelihood
        remaining = (1 - before[:, None]) * log_likelihood
        weights, ess, _, increment = weigh(remaining, _EFFECTIVE * n, reached)
        self.power[index] = np.where(increment == 1, 1, before + increment * (1 - before))
        self.stalls[index] += increment < 1e-12
        if (stalled := ess < _EFFECTIVE * n).any():
            weights[stalled] = tempered(reached[stalled], _EFFECTIVE * n)
        simple = np.full(len(index), components == 1)
        if (short := simple & (increment < 1)).any():
            simple[short] = weigh(reached[short]).ess >= _LEAST_EFFECTIVE * n
        if simple.any():
            yield _Group(index[simple], Proposal.fit(points[simple], weights[simple]))
        if (mixed := ~simple).any():
            own = streams[mixed].fork("mixture")
            mixture = Proposal.fit_mixture(points[mixed], weights[mixed], _COMPONENTS, own)
            yield _Group(index[mixed], mixture)

    def collect(self, groups: list[_Group]) -> None:
        """Draw the sample, and again from a better proposal for as long as it is poor."""
        for attempt, n in enumerate(self.sample_sizes):
            parts = self.blocks(groups, n, n)
            groups = [poor for part in parts for poor in self._attempt(part, attempt)]

    def _attempt(self, group: _Group, attempt: int) -> Iterator[_Group]:
        """Record one sample. Yields the data sets that need another, with a new proposal."""
        index, n = group.subjects, self.sample_sizes[attempt]
        streams = self.streams[index].fork(f"sample {attempt}")
        points, log_weights, log_likelihood = self.draw(group, n, streams)
        log_weights += log_likelihood
        self.record(index, points, log_weights, streams)
        poor = self.ess[index] <= max(self.draws / 2, MIN_ESS)
        poor |= self.pareto_k[index] >= MAX_PARETO_K
        poor &= self.power[index] == 1
        self.best_efficiency[index] = np.maximum(self.best_efficiency[index], self.ess[index] / n)
        if not self.persist and attempt >= _SURE_RETRIES:
            poor &= self.best_efficiency[index] > _LEAST_EFFICIENCY
        if poor.any() and attempt + 1 < len(self.sample_sizes):
            weights, own = tempered(log_weights[poor], 40 * self.d), streams[poor].fork("mixture")
            count, steps = (_COMPONENTS, EM_STEPS) if attempt or self.d > 2 else _SMALL_MIXTURE
            mixture = Proposal.fit_mixture(points[poor], weights, count, own, steps=steps)
            yield _Group(index[poor], mixture)

    def record(
        self, index: np.ndarray, points: np.ndarray, log_weights: np.ndarray, streams: Streams
    ) -> None:
        """Take ``points[J, d, n]`` as the result: their diagnostics, evidence and draws."""
        weights, self.ess[index], self.log_evidence[index], _ = weigh(log_weights)
        self.pareto_k[index], n = pareto_k(weights), points.shape[2]
        self.evidence_mcse[index] = np.sqrt(np.maximum(1 / self.ess[index] - 1 / n, 0))
        self.keep(index, points, weights, streams)

    def keep(
        self, index: np.ndarray, points: np.ndarray, weights: np.ndarray, streams: Streams
    ) -> None:
        """Resample ``points[J, d, n]`` into `kept`."""
        self.kept[index] = resample(streams.fork("resample").keys, points, weights, self.draws)

    def blocks(self, groups: Iterable[_Group], single: int, mixed: int) -> Iterator[_Group]:
        """The groups, joined by their number of components and cut to fit in the cache.

        `single` and `mixed` are the numbers of points to be drawn from one component or several.
        """
        alike: dict[int, list[_Group]] = {}
        for group in groups:
            alike.setdefault(group.proposal.share.shape[1], []).append(group)
        for components, members in alike.items():
            subjects, proposals = zip(*members, strict=True)
            joined = _Group(np.concatenate(subjects), Proposal.concatenate(proposals))
            cells = self.d * (single if components == 1 else mixed)
            for part in blocks(len(joined.subjects), cells, 2 * CACHE_CELLS):
                yield joined.take(part)

    def draw(self, group: _Group, n: int, streams: Streams) -> _Points:
        points, log_density = group.proposal.draw(n, streams)
        target = self.target.take(group.subjects)
        log_ratio, log_likelihood = target.terms(points)
        log_ratio -= log_density
        if target.met_impossible[group.subjects].any():
            for j in np.flatnonzero(log_likelihood.max(axis=1) == LOG_IMPOSSIBLE).tolist():
                bound, theta = target.bound, target.theta(points[j])[0]
                raise unusable_likelihood(bound.model, bound.trials, j, theta)
        return _Points(points, log_ratio, log_likelihood)
