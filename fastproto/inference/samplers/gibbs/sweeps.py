"""A population's chains, and the moves that make up a sweep.

Each subject's log-likelihood is approximated by a quadratic, which gives the coordinates z of
`fastproto.kernels.sampling.conditionals`. A sweep goes twice through three kinds of move:

1. Each subject moves by itself. The proposal is, in turn, an independent Student-t in z; a jump
   from a mixture that covers all its peaks, tried more often if it is slow; and a local step in z.
2. The means and SDs are drawn given the subjects, which needs no likelihood. This mixes well where
   the trials say much.
3. The means and SDs move, and every subject is carried along at its z. This mixes well where the
   trials say little. The first time all of them move, and the second time one parameter's.

Every move is Metropolis-Hastings, so it is exact however poor the approximations are.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastproto.data.trials import Trials
from fastproto.inference.samplers.gibbs import tuning
from fastproto.inference.samplers.gibbs.tuning import LANES, Draws
from fastproto.inference.samplers.proposal import Proposal
from fastproto.kernels.sampling.gibbs import population_moves, subject_moves
from fastproto.kernels.sampling.gibbs.state import Hyperprior, State, workspace
from fastproto.kernels.streams import Streams
from fastproto.models.population import Population

type Likelihood = Callable[[np.ndarray], np.ndarray]  # from theta[J, n, d] to [J, n]

_ACCEPTANCE = 0.3  # at which step sizes aim
_COMPONENTS = 3  # of each of a subject's two mixtures, beside a broad one
_ALL_PEAKS_SHARE = 0.3  # of the jumps: from a mixture of every peak seen, with pooling or without
_MOST_TRIES = 7  # that every subject has at a jump, after runs in which some got stuck
_TUNING_SWEEPS = 128  # the most to which subjects' proposals are fitted


class Chains:
    """The state of every chain, and the tuning that they share."""

    def __init__(
        self,
        population: Population,
        likelihood_of: Callable[[Trials], Likelihood],
        unpooled: np.ndarray,
        stream: Streams,
        bar: Any = None,
    ) -> None:
        """Start from ``unpooled[J, S, d]``, draws of each subject without pooling."""
        self.population, self.likelihood_of, self.bar = population, likelihood_of, bar
        self.likelihood = likelihood = likelihood_of(population.trials)
        self.keys, self.random = _keys(stream.fork("moves")), stream.fork("blocks").generator()
        self.streams = stream.fork("mixtures").split(len(unpooled))
        design = np.ascontiguousarray(population.design)
        normal = population.normal_approximation()
        self.prior = Hyperprior(design, population.sd_of, population.sd_rate, *normal)
        self.gram = design.T @ design
        position, theta = tuning.starts(population, unpooled, self.random)
        self.state = State(position, self._log_prior(position), theta, likelihood(theta))
        self.proposal = State(*map(np.empty_like, self.state))
        self.work = workspace(self.prior, self.state)

        self.subject_turns = itertools.cycle([self._redraw, self._jump, self._step])
        self.quadratics = tuning.fit_quadratics(unpooled, likelihood(unpooled))
        self.all_peaks = Proposal.fit_draws(unpooled, _COMPONENTS, self.streams)
        self._set_jumps(self.all_peaks, np.arange(len(theta)))
        self.additions = 0  # calls of `add_components`
        self.step_size = np.full(len(theta), 0.5)
        self.blocks: population_moves.Blocks | None = None  # until there are draws to fit them to
        self.block_shares = np.ones(1)

    def run(self, kept: int, thinning: int = 1, *, adapt: bool = False) -> Draws:
        """So many further draws of each chain. Only a warm-up may `adapt` the step sizes."""
        now = (self.state.position, self.state.theta, self.state.log_likelihood)
        out, shares = Draws(*(np.empty((kept, *x.shape)) for x in now)), self.block_shares
        chosen = 1 + self.random.choice(len(shares), (kept, thinning, LANES), p=shares)
        if self.bar is not None:
            self.bar.total += kept * thinning
        for i in range(kept):
            for blocks in chosen[i]:
                self._sweep(blocks, adapt * 2 / (i + 4) ** 0.5)
            for record, x in zip(out, now, strict=True):
                record[i] = x
            if self.bar is not None:
                self.bar.update(thinning)
        return out

    def tune(self, draws: Draws) -> None:
        """Fit every proposal to the later part of these draws."""
        position, theta, values = (x[len(x) // 3 :] for x in draws)
        some = slice(None, None, -(-len(position) // _TUNING_SWEEPS))
        theta, values = theta[some], values[some]
        if self.blocks is not None:
            source = tuning.restarts(self.population, Draws(position[some], theta, values))
            for x, axis in zip(self.state, (0, 0, 1, 1), strict=True):
                x[...] = x.take(source, axis)
            position, theta, values = position[:, source], theta[:, :, source], values[..., source]
        tries = tuning.allot_tries(theta, min(1 + 2 * self.additions, _MOST_TRIES))
        theta = theta.swapaxes(0, 1).reshape(theta.shape[1], -1, theta.shape[-1])
        values = values.swapaxes(0, 1).reshape(len(theta), -1)
        self.quadratics = tuning.fit_quadratics(theta, values)
        mixture = Proposal.fit_draws(theta, _COMPONENTS, self.streams)
        self._set_jumps(mixture.blend(self.all_peaks, _ALL_PEAKS_SHARE), tries)
        self.blocks, self.block_shares = tuning.fit_blocks(self.population, position, self.blocks)

    def add_components(self, draws: Draws) -> None:
        """Give all later tunings more tries, and components where these draws got stuck."""
        points, weights = tuning.poorly_covered(self.population, draws, self.mixture)
        found = Proposal.fit_mixture(points, weights, 2, self.streams)
        self.additions += 1
        self.all_peaks = self.all_peaks.blend(found, 1 / (self.additions + 1))

    def _sweep(self, chosen: np.ndarray, rate: float) -> None:
        """`chosen` is each chain's block, and `rate` how fast step sizes adapt."""
        for blocks in (np.zeros_like(chosen), chosen):
            next(self.subject_turns)(rate)
            self._move_given_subjects()
            self._move_population(blocks, rate)

    def _set_jumps(self, mixture: Proposal, tries: np.ndarray) -> None:
        self.mixture = mixture
        self.jumps = subject_moves.Jumps(tries, mixture.share, mixture.components)
        self.jump_likelihood = self.likelihood_of(self.population.trials.take(tries))

    def _jump(self, rate: float) -> None:
        theta = np.empty((len(self.jumps.subject), *self.state.theta.shape[1:]))
        subject_moves.propose_jumps(next(self.keys), self.jumps, theta)
        values, given = self.jump_likelihood(theta), (self.prior, self.jumps, self.state)
        subject_moves.accept_jumps(next(self.keys), *given, theta, values, self.work)

    def _redraw(self, rate: float) -> None:
        self._move_subjects(np.full_like(self.step_size, np.inf))

    def _step(self, rate: float) -> None:
        accepted = self._move_subjects(self.step_size)
        if rate:
            self.step_size = _adapted(self.step_size, rate * (accepted - _ACCEPTANCE), 1.0)

    def _move_subjects(self, step_size: np.ndarray) -> np.ndarray:
        """[J] the share of chains that accepted."""
        state, theta = self.state, self.proposal.theta
        ratio, accepted = np.empty_like(state.log_likelihood), np.empty(len(theta))
        given = (self.prior, self.quadratics, step_size, state)
        subject_moves.propose_subjects(next(self.keys), *given, theta, ratio, self.work)
        values = self.likelihood(theta)
        subject_moves.accept_subjects(next(self.keys), state, theta, values, ratio, accepted)
        return accepted

    def _move_given_subjects(self) -> None:
        arrays = (self.state, self.proposal, np.empty(LANES), self.work)
        population_moves.propose_coefficients(next(self.keys), self.prior, self.gram, *arrays)
        self.proposal.log_prior[:] = self._log_prior(self.proposal.position)
        population_moves.accept_coefficients_and_move_sds(next(self.keys), self.prior, *arrays)

    def _move_population(self, chosen: np.ndarray, rate: float) -> None:
        if (blocks := self.blocks) is None:
            return
        proposal, (ratio, accepted) = self.proposal, np.empty((2, LANES))
        given = (self.prior, self.quadratics, blocks, chosen, self.state)
        population_moves.propose_population(next(self.keys), *given, proposal, ratio, self.work)
        proposal.log_prior[:] = self._log_prior(proposal.position)
        proposal.log_likelihood[:] = self.likelihood(proposal.theta)
        population_moves.accept_population(next(self.keys), self.state, proposal, ratio, accepted)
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
