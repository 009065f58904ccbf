"""Metropolis within Gibbs for a population, with 16 chains as the lanes of the likelihood.

It needs no gradient, so the likelihood may jump. Each subject's log-likelihood is approximated by
a quadratic, which gives the coordinates z of `fastproto.kernels.sampling.conditionals`. A sweep:

1. each subject takes an independent Student-t proposal in z;
2. the means and SDs are drawn given the subjects, which needs no likelihood;
3. the means and SDs move together, and every subject is carried along at its z;
4. each subject takes a local step, or jumps by the difference of two of its earlier draws;
5. as 2;
6. as 3, for one parameter, with the slow ones chosen more often.

Moves 2 and 5 mix where the trials say much, and 3 and 6 where they say little. Every move is exact
whatever the quadratics are, and all tuning stops before the draws that are kept. The chains start
apart, and each of the `CHAINS` runs of a `Posterior` is four of them laid end to end.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from fastproto.inference.chains import population_posterior
from fastproto.inference.convergence import MIN_ESS
from fastproto.inference.density import checked_likelihood
from fastproto.inference.posterior import CHAINS, Posterior
from fastproto.inference.samplers import importance
from fastproto.inference.samplers.proposal import Proposal
from fastproto.inference.samplers.quadratics import fit_quadratics
from fastproto.kernels.sampling import moves
from fastproto.kernels.streams import Streams
from fastproto.models.population import Population
from fastproto.parallel import progress_bar, slices

MOST_SWEEPS = 32_000  # of each chain, over the draws that are kept

_LANES = 16
_WINDOWS = (8, 12, 20)  # the sweeps of each part of the warm-up, for each coordinate
_ARCHIVE = 128  # the most sweeps from which proposals are fitted
_ACCEPTANCE = 0.3
_COMPONENTS = 3  # of each of a subject's two mixtures, beside a broad one
_SEPARATE_SHARE = 0.25  # of the mixture fitted without pooling, which remembers every peak
_START_SPREADS = (1, 1 / 2, 1 / 4, 1 / 8)  # of each run's subjects, over that of the separate fits
_THREAD_SECONDS = 1e-3  # the least time of a likelihood that is worth sharing among threads


class _Draws(NamedTuple):
    position: np.ndarray  # [n, B, h]
    theta: np.ndarray  # [n, J, B, d]
    log_likelihood: np.ndarray  # [n, J, B]


def sample_population(
    population: Population,
    streams: Streams,
    draws: int,
    *,
    workers: int = 1,
    progress: str | None = None,
) -> Posterior:
    """The joint posterior of a population and its subjects, from one stream.

    A run that mixes too slowly is thinned and extended. One whose chains are still far apart
    becomes part of the warm-up of a longer one.
    """
    own = streams.fork("scout").split(population.trials.n_subjects)
    separate = importance.scout(
        population.model, population.trials, own, workers=workers, progress=progress
    )
    with (
        ThreadPoolExecutor(workers) as pool,
        progress_bar(0, progress) if progress else nullcontext() as bar,
    ):
        likelihood = _shared_likelihood(population, separate[:, :_LANES], pool, workers)
        chains = _Chains(population, likelihood, separate, streams, bar)
        for sweeps in _WINDOWS:
            chains.tune(chains.run(sweeps * max(population.space.dimension, 2), warm_up=True))
        chains.run(10, warm_up=True)
        length, thinning = -(-draws // _LANES), 1
        kept = chains.run(length)
        while True:
            posterior = _posterior(population, kept, draws)
            ess = posterior.least_ess
            independent = ess > 0.7 * draws and thinning > 8  # then only more draws could help
            if posterior.converged.all() or independent or 2 * thinning * length > MOST_SWEEPS:
                return posterior
            if TRACE: print("thin", thinning, "ess", ess, "pop", posterior.population_diagnostics.ess.min(), "rhat", posterior.diagnostics.r_hat.max(), chains.blocks.step_size.round(2), np.quantile(chains.step_size,[0,.5]).round(2), chains.shares.round(2), flush=True)
            if TRACE:
                D=posterior.diagnostics; j,q=np.unravel_index(np.fmin(D.ess,D.ess_tail).argmin(),D.ess.shape); print("   worst",j,q,D.ess[j,q].round(),D.ess_tail[j,q].round(),"mcse",D.mcse_ratio.max().round(3),np.quantile(posterior.theta[j],[0,.01,.05,.25,.5,.75,.95,.99,1],axis=0).T.round(1).tolist()[q%posterior.theta.shape[2]])
            if ess > MIN_ESS / 2:
                thinning *= 2
                more = chains.run(length - length // 2, thinning)
                kept = _Draws(*(np.concatenate([a[1::2], b]) for a, b in zip(kept, more, strict=True)))
            else:
                thinning = min(thinning * (2 if ess > MIN_ESS / 4 else 4), MOST_SWEEPS // length)
                chains.tune(kept)
                chains.run(20, warm_up=True)
                kept = chains.run(length, thinning)

TRACE = False

class _Chains:
    """The state of every chain, and the tuning that they share."""

    def __init__(
        self,
        population: Population,
        likelihood: Callable[[np.ndarray], np.ndarray],
        separate: np.ndarray,
        stream: Streams,
        bar: Any,
    ) -> None:
        """Start from ``separate[J, S, d]``, draws of each subject without pooling."""
        self.population, self.likelihood, self.bar = population, likelihood, bar
        self.keys, self.random = _keys(stream.fork("moves")), stream.fork("blocks").generator()
        self.prior, self.gram = _prior(population), population.design.T @ population.design
        position, theta = _starts(population, separate, self.random)
        self.state = moves.State(position, self._log_prior(position), theta, likelihood(theta))
        self.proposal = moves.State(*map(np.empty_like, self.state))
        self.work = moves.workspace(self.prior, self.state)
        self.streams = stream.fork("mixtures").split(len(theta))
        self.separate = _fit_mixtures(separate, self.streams)
        self.mixture = (self.separate.share, self.separate.components())
        self.subject_moves = itertools.cycle([self._redraw, self._jump, self._step])
        self.quadratics = fit_quadratics(separate, likelihood(separate))
        self.step_size = np.full(len(theta), 0.5)
        self.blocks: moves.Blocks | None = None
        self.shares = np.ones(1)  # how often move 6 takes each parameter

    def run(self, kept: int, thinning: int = 1, *, warm_up: bool = False) -> _Draws:
        """So many further draws of each chain. Step sizes adapt only in the warm-up."""
        state = self.state
        now = (state.position, state.theta, state.log_likelihood)
        out = _Draws(*(np.empty((kept, *x.shape)) for x in now))
        if self.bar is not None:
            self.bar.total += kept * thinning
        for i in range(kept):
            for chosen in 1 + self.random.choice(len(self.shares), (thinning, _LANES), p=self.shares):
                self._sweep(chosen, 2 / (i + 4) ** 0.5 if warm_up else 0.0)
            for record, x in zip(out, now, strict=True):
                record[i] = x
            if self.bar is not None:
                self.bar.update(thinning)
        return out

    def tune(self, draws: _Draws) -> None:
        """Fit every proposal to the later part of these draws."""
        draws = _Draws(*(x[len(x) // 3 :] for x in draws))
        position, late = draws.position, slice(None, None, -(-len(draws.position) // _ARCHIVE))
        theta, values = draws.theta[late], draws.log_likelihood[late]
        if self.blocks is not None:
            source = _sources(self.population, position[late], theta, values)
            if TRACE and (source != np.arange(16)).any(): print("restart", source)
            for x, axis in zip(self.state, (0, 0, 1, 1), strict=True):
                x[...] = x.take(source, axis)
            position, theta, values = position[:, source], theta[:, :, source], values[..., source]
        theta = theta.swapaxes(0, 1).reshape(theta.shape[1], -1, theta.shape[-1])
        self.quadratics = fit_quadratics(theta, values.swapaxes(0, 1).reshape(len(theta), -1))
        mixture = _fit_mixtures(theta, self.streams).blend(self.separate, _SEPARATE_SHARE)
        self.mixture = (mixture.share, mixture.components())
        members = _members(self.population)
        step_size = np.full(len(members), 0.5) if self.blocks is None else self.blocks.step_size
        self.blocks = _fit_blocks(position.reshape(-1, position.shape[-1]), members, step_size)
        jumps = np.square(np.diff(position, axis=0)).mean(axis=(0, 1))
        slowness = position.var(axis=(0, 1)) / jumps.clip(1e-300)
        self.shares = np.array([slowness[own].max() for own in members[1:]]).clip(0.5, 100)
        self.shares /= self.shares.sum()

    def _sweep(self, chosen: np.ndarray, rate: float) -> None:
        for blocks in (np.zeros_like(chosen), chosen):
            next(self.subject_moves)(rate)
            self._move_given_subjects()
            self._move_population(blocks, rate)

    def _redraw(self, rate: float) -> None:
        independent = np.full_like(self.step_size, np.inf)
        self._move_subjects(moves.propose_subjects, self.quadratics, independent)

    def _jump(self, rate: float) -> None:
        self._move_subjects(moves.propose_from_mixtures, *self.mixture)

    def _step(self, rate: float) -> None:
        accepted = self._move_subjects(moves.propose_subjects, self.quadratics, self.step_size)
        self.step_size = _adapted(self.step_size, rate * (accepted - _ACCEPTANCE), 1.0)

    def _move_subjects(self, propose: Callable[..., None], *tuning: Any) -> np.ndarray:
        """[J] the share of chains that accepted."""
        state, theta = self.state, self.proposal.theta
        ratio, accepted = np.empty_like(state.log_likelihood), np.empty(len(theta))
        propose(next(self.keys), self.prior, *tuning, state, theta, ratio, self.work)
        values = self.likelihood(theta)
        moves.accept_subjects(next(self.keys), state, theta, values, ratio, accepted)
        return accepted

    def _move_given_subjects(self) -> None:
        arrays = (self.state, self.proposal, np.empty(_LANES), self.work)
        moves.propose_coefficients(next(self.keys), self.prior, self.gram, *arrays)
        self.proposal.log_prior[:] = self._log_prior(self.proposal.position)
        moves.accept_coefficients_and_move_sds(next(self.keys), self.prior, *arrays)

    def _move_population(self, chosen: np.ndarray, rate: float) -> None:
        if (blocks := self.blocks) is None:
            return
        proposal, (ratio, accepted) = self.proposal, np.empty((2, _LANES))
        given = (self.prior, self.quadratics, blocks, chosen, self.state)
        moves.propose_population(next(self.keys), *given, proposal, ratio, self.work)
        proposal.log_prior[:] = self._log_prior(proposal.position)
        proposal.log_likelihood[:] = self.likelihood(proposal.theta)
        moves.accept_population(next(self.keys), self.state, proposal, ratio, accepted)
        if rate:
            excess = np.bincount(chosen, accepted - _ACCEPTANCE, len(blocks.size))
            excess /= np.bincount(chosen, minlength=len(blocks.size)).clip(4)
            blocks.step_size[:] = _adapted(blocks.step_size, rate * excess, 2.0)

    def _log_prior(self, position: np.ndarray) -> np.ndarray:
        space = self.population.space
        return space.log_prior(position[:, : space.dimension])


def _adapted(step_size: np.ndarray, change: np.ndarray, most: float) -> np.ndarray:
    return (step_size * np.exp(change)).clip(1e-3, most)


def _keys(stream: Streams) -> Iterator[np.uint64]:
    for batch in itertools.count():
        yield from stream.fork(f"batch {batch}").split(1024).keys


def _prior(population: Population) -> moves.Prior:
    centre, precision = population.normal_approximation()
    design = np.ascontiguousarray(population.design)
    return moves.Prior(design, population.sd_of, population.sd_rate, centre, precision)


def _starts(
    population: Population, separate: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Positions and subjects: draws of the separate fits, shrunk by run towards a random subject."""
    theta, lanes = separate[:, :_LANES], np.arange(_LANES)
    anchor = theta[random.integers(len(theta), size=(4, _LANES)), lanes].mean(axis=0)
    theta = anchor + np.repeat(_START_SPREADS, _LANES // CHAINS)[:, None] * (theta - anchor)
    coefficients = np.zeros((_LANES, population.design.shape[1], theta.shape[-1]))
    coefficients[:, 0] = theta.mean(axis=0)
    shares = np.equal.outer(population.sd_of, np.arange(len(population.sd_rate)))
    variance = (theta.var(axis=0) @ shares / shares.sum(axis=0)).clip(1e-12)
    return np.hstack([coefficients.reshape(_LANES, -1), variance**0.25]), np.ascontiguousarray(theta)


def _fit_mixtures(theta: np.ndarray, streams: Streams) -> Proposal:
    """For each subject, to ``theta[J, n, d]``."""
    weights = np.full(theta.shape[:2], 1 / theta.shape[1])
    return Proposal.fit_mixture(np.ascontiguousarray(theta.mT), weights, _COMPONENTS, streams)


def _sources(
    population: Population, position: np.ndarray, theta: np.ndarray, log_likelihood: np.ndarray
) -> np.ndarray:
    """[B] the chain from which each goes on: itself, unless it is caught on a negligible peak.

    The log mass of a chain's peak is taken as its mean log density plus its entropy. That is rough,
    so only a very wide gap counts, and peaks of similar mass are left for the gate to find.
    """
    coefficients, sd = population.split(_hyper(population, position))
    sd = sd[:, None, :, population.sd_of]
    z = (theta - (population.design @ coefficients).swapaxes(1, 2)) / sd
    density = log_likelihood - (z * z / 2 + np.log(sd)).sum(axis=-1)
    entropy = np.log((z * sd).std(axis=0).clip(1e-300)).sum(axis=-1)
    mass = (density.mean(axis=0) + entropy).sum(axis=0)
    if TRACE: print((mass - mass.max()).round())
    caught = mass < mass.max() - 20 - 3 * np.sqrt(theta[0, :, 0].size)
    source = np.arange(_LANES)
    source[caught] = np.resize(source[~caught], caught.sum())
    return source


def _hyper(population: Population, position: np.ndarray) -> np.ndarray:
    coefficients, roots = np.split(position, [-len(population.sd_rate)], axis=-1)
    return np.concatenate([coefficients, 2 * np.log(roots)], axis=-1)


def _members(population: Population) -> list[np.ndarray]:
    """The entries of a position in each block: all, and then those that go with each SD."""
    groups = np.arange(len(population.sd_rate))
    group_of = np.append(np.tile(population.sd_of, population.design.shape[1]), groups)
    return [np.arange(len(group_of)), *(np.flatnonzero(group_of == g) for g in groups)]


def _fit_blocks(
    positions: np.ndarray, members: list[np.ndarray], step_size: np.ndarray
) -> moves.Blocks:
    count, size = positions.shape
    covariance = np.cov(positions.T)
    shrinkage = size / (size + count / 16)
    precision = np.linalg.inv(
        (1 - shrinkage) * covariance + np.diag(shrinkage * covariance.diagonal() + 1e-18)
    )
    root = np.zeros((len(members), size, size))
    for rows, own in zip(root, members, strict=True):
        rows[: len(own), own] = np.linalg.inv(np.linalg.cholesky(precision[np.ix_(own, own)]))
    sizes = np.array([len(own) for own in members])
    return moves.Blocks(sizes, positions.mean(axis=0), root @ precision, root, step_size)


def _shared_likelihood(
    population: Population, probe: np.ndarray, pool: ThreadPoolExecutor, workers: int
) -> Callable[[np.ndarray], np.ndarray]:
    """From ``theta[J, n, d]`` to ``[J, n]``, with subjects shared among threads if that pays."""
    model, trials = population.model, population.trials

    def whole(theta: np.ndarray) -> np.ndarray:
        return checked_likelihood(model, trials, theta)

    whole(probe)  # compiles
    began = time.thread_time()
    whole(probe)
    threads = min(workers, int(2 * (time.thread_time() - began) / _THREAD_SECONDS))
    if threads < 2:
        return whole
    parts = [(trials.take(x), x) for x in slices(len(probe), -(-len(probe) // threads))]

    def shared(theta: np.ndarray) -> np.ndarray:
        found = pool.map(lambda part: checked_likelihood(model, part[0], theta[part[1]]), parts)
        return np.concatenate(list(found))

    return shared


def _posterior(population: Population, kept: _Draws, draws: int) -> Posterior:
    def by_run(x: np.ndarray) -> np.ndarray:
        return x.reshape(CHAINS, -1, *x.shape[2:])[:, : draws // CHAINS]

    hyper = _hyper(population, by_run(kept.position.swapaxes(0, 1)))
    return population_posterior("gibbs", population, hyper, by_run(kept.theta.transpose(2, 0, 1, 3)))
