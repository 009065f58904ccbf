"""A population's chains, and the three moves that make up a sweep.

1. Each subject moves, given the population. The proposal comes in turn from the subject's surrogate
   likelihood, as an independent draw or a local step, and from a mixture that covers all the modes
   seen so far (see `subjects`).
2. The population moves, given the subjects, which needs no likelihood. This mixes well where the
   trials say much about each subject.
3. The population moves, and every subject is carried along at the same quantile of its surrogate
   posterior (see `fastproto.kernels.sampling.transport`). This mixes well where they say little.

Every move is Metropolis-Hastings, so it is exact however poor the surrogates are.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastproto.inference.samplers.gibbs import surrogates, tails, tuning
from fastproto.inference.samplers.gibbs.subjects import (
    Move,
    Proposer,
    State,
    is_accepted,
    subject_priors,
)
from fastproto.inference.samplers.gibbs.tuning import Draws
from fastproto.inference.samplers.proposal import Proposal
from fastproto.kernels.sampling.transport import Noise, Normals, Surrogate
from fastproto.kernels.streams import Streams
from fastproto.models.binding import BoundModel
from fastproto.models.population import Population
from fastproto.models.precision import TOLERANCE, Likelihood

_EVALUATIONS = 2_000  # of each subject's likelihood by one chain, in a typical fit
_ACCEPTANCE = 0.3  # the target acceptance rate of the step size adaptation
_ALL_PEAKS_SHARE = 0.3  # the share of jumps that cover every mode seen, pooled or unpooled
_TAILS_SHARE = 0.35  # the share of jumps that cover the tails, once they are explored
_SEARCHED_SHARE, _SEARCHED_COMPONENTS = 0.6, 64  # of the jumps, for the modes that a search found
_MOST_JUMPS = 32  # of a slow subject, in each sweep
_TRIAL_DRAWS = 4  # draws for each chain, from which a surrogate's acceptance rate is estimated
_ACCURATE = 0.8  # with a lower rate, a subject keeps its component in most joint moves
_SHORT_STEP = 1.5  # with a smaller step size of the whole population, surrogates are refined
_COMPONENTS, _REFINED_COMPONENTS = 3, 10  # of the mixtures from which subjects jump
_TUNING_POINTS = 2048  # the most draws to which a subject's proposals are fitted
_CONSTANT = 0.1  # the weight of the surrogates' constant terms, over all subjects together


class Chains:
    """The state of every chain, and the tuning that they share."""

    def __init__(
        self,
        population: Population,
        likelihood_of: Callable[[BoundModel], Likelihood],
        unpooled: np.ndarray,
        stream: Streams,
        bar: Any = None,
    ) -> None:
        """Start from ``unpooled[J, S, d]``, draws of each subject without pooling."""
        self.population, self.likelihood_of, self.bar = population, likelihood_of, bar
        self.bound = population.bound.for_sampling(_EVALUATIONS * tuning.chain_count(population))
        varying, likelihood = population.covariance.varying, likelihood_of(self.bound)
        self.random = stream.fork("moves").generator()
        self.streams = stream.fork("mixtures").split(len(unpooled))
        self.hyper, theta = tuning.starts(population, unpooled, self.random)
        self.state = State(theta, likelihood(theta.mT))
        self.prior, self.log_density = self._given(self.hyper)

        self.step_size = np.full(len(unpooled), 0.5)
        self.all_peaks = Proposal.fit_draws(unpooled[..., varying], _COMPONENTS, self.streams)
        subjects, _, count = theta.shape
        self.unperturbed = Noise(
            np.ones((subjects, count)),
            np.zeros((subjects, len(varying), count)),
            np.empty((subjects, 2, count)),
            np.zeros(subjects, bool),
        )
        self.schedule = tuning.Schedule()
        self.refining = False  # whether to explore the tails, and fit surrogates of several terms
        self.rounds = 1  # how often a sweep goes through the three moves
        self.searched: Proposal | None = None  # the modes that `cover` was given
        self.slow = np.empty(0, int)  # the subjects who get further jumps in every sweep
        self.additions = 0  # calls of `add_components`
        self.unpooled = (unpooled, likelihood(unpooled))
        surrogate = _guarded(surrogates.fit_quadratics(*self.unpooled), unpooled)
        self.proposer = Proposer(varying, likelihood, surrogate, self.all_peaks)
        self.blocks, self.block_shares = tuning.fit_blocks(population, self.hyper[None], [])

    def run(self, kept: int, thinning: int = 1, *, adapt: bool = False) -> Draws:
        """Draw `kept` further states of each chain. Only a warm-up may `adapt` the step sizes."""
        now = (self.hyper, *self.state)
        out = Draws(*(np.empty((kept, *x.shape)) for x in now))
        chosen = self.random.choice(
            len(self.blocks), (kept, thinning, self.rounds), p=self.block_shares
        )
        for_slow = self.proposer_for(self.slow) if len(self.slow) else None
        if self.bar is not None:
            self.bar.total += kept * thinning
        for i in range(kept):
            for blocks in chosen[i]:
                self._sweep(blocks, adapt * 2 / (i + 4) ** 0.5)
                if for_slow is not None:
                    self._move_slow_subjects(for_slow)
            for record, x in zip(out, now, strict=True):
                record[i] = x
            if self.bar is not None:
                self.bar.update(thinning)
        return out

    def verify_precision(self, draws: Draws) -> np.ndarray:
        """The subjects whose draws float32 has biased. They are scored in float64 from now on."""
        biased = np.empty(0, int)
        if self.bound.uses_float32.any():
            points, _ = tuning.by_subject(draws.theta, draws.log_likelihood)
            biased = np.flatnonzero(self.bound.float32_error(points, thinning=1) > TOLERANCE)
        if len(biased):
            self.use_float64(biased)
        return biased

    def use_float64(self, subjects: np.ndarray | slice) -> None:
        """Score these subjects in float64, starting with their current states."""
        single = self.bound.uses_float32.copy()
        single[subjects] = False
        self.bound = self.bound.with_float32(single)
        self.proposer = self.proposer._replace(likelihood=self.likelihood_of(self.bound))
        self.state.log_likelihood[:] = self.proposer.likelihood(self.state.theta.mT)

    def cover(self, searched: dict[int, Proposal]) -> None:
        """Have these subjects jump between the modes that their searches found, from now on."""
        mixture = self.proposer.mixture
        each = (searched.get(j, mixture.take([j])) for j in range(len(mixture.share)))
        self.searched = Proposal.concatenate([_largest(x, _SEARCHED_COMPONENTS) for x in each])
        self.proposer = self.proposer._replace(
            mixture=mixture.blend(self.searched, _SEARCHED_SHARE)
        )
        self.schedule = self.schedule.mostly_jumping()

    def tune(self, draws: Draws, *, stationary: bool = True) -> None:
        """Fit every proposal to the later part of these draws.

        Until the chains are `stationary`, none is restarted and no costly surrogate is fitted.
        """
        draws = Draws(*(x[len(x) // 3 :] for x in draws))
        some = slice(None, None, -(-len(draws.hyper) * len(self.hyper) // _TUNING_POINTS))
        hyper, (few, theta, values) = draws.hyper, (x[some] for x in draws)
        was_slow = self.rounds > 1
        if stationary:
            source = tuning.restarts(self.population, Draws(few, theta, values))
            self.restart_from(self.hyper[source], State(*(x[..., source] for x in self.state)))
            hyper, theta, values = hyper[:, source], theta[..., source], values[..., source]
            self.rounds = tuning.rounds_per_sweep(self.population, hyper, self.rounds)
        points, values = tuning.by_subject(theta, values)
        # A slow population with short steps does not carry its subjects along accurately.
        self.refining |= was_slow and self.blocks[0].step_size < _SHORT_STEP
        components = _REFINED_COMPONENTS if self.refining else _COMPONENTS
        fitted = Proposal.fit_draws(points[..., self.proposer.varying], components, self.streams)
        mixture = fitted.blend(self.all_peaks, _ALL_PEAKS_SHARE)
        surrogate = surrogates.fit_quadratics(points, values)
        if self.refining:
            typical, _ = subject_priors(self.population, hyper.mean(axis=(0, 1))[None])
            found = tails.explore(self.proposer, fitted, typical, self.streams, self.random)
            mixture = mixture.blend(found.mixture, _TAILS_SHARE)
            scored = ((points, values), self.unpooled, found.draws, found.proposed)
            refined = surrogates.refine(surrogate, scored, self.streams)
            if refined is not surrogate:
                # A sum of terms can put mass where nothing was scored, so test its acceptance rate.
                rivals = (_guarded(x, points) for x in (surrogate, refined))
                before, after = (
                    self._acceptance(self.proposer._replace(surrogate=x).draw) for x in rivals
                )
                surrogate = surrogates.choose(after > before, refined, surrogate)
                self.unperturbed.stay[:] = np.maximum(before, after) < _ACCURATE
        if self.searched is not None:
            mixture = mixture.blend(self.searched, _SEARCHED_SHARE)
        surrogate = _guarded(surrogate, points)
        self.proposer = self.proposer._replace(surrogate=surrogate, mixture=mixture)
        self.blocks, self.block_shares = tuning.fit_blocks(self.population, hyper, self.blocks)
        if stationary:
            if self.bound.has_jumps:
                tuning.narrow_slow_blocks(self.population, hyper, self.blocks)
            draw, jump = self.proposer.draw, self.proposer.jump
            self.schedule = (
                tuning.hard_schedule(self.blocks, self._acceptance(draw), self._acceptance(jump))
                if self.blocks[0].step_size < 1 or self.searched is not None
                else tuning.easy_schedule(self.population, self._acceptance(draw), self.rounds)
            )

    def restart_from(self, hyper: np.ndarray, state: State) -> None:
        """Put the chains at ``hyper[B, h]`` and this state of the subjects."""
        self.hyper, self.state = hyper.copy(), State(*(x.copy() for x in state))
        self.prior, self.log_density = self._given(self.hyper)

    def _acceptance(self, move: Move) -> np.ndarray:
        """[J] how often this move of the subjects would be accepted."""
        ratios = [move(self.state, self.prior, self.random)[1] for _ in range(_TRIAL_DRAWS)]
        return np.exp(np.fmax(ratios, -700).clip(max=0)).mean(axis=(0, 2))

    def add_components(self, draws: Draws) -> None:
        """Have all later tunings cover the places where these draws got stuck, and the tails."""
        self.refining = True
        points, weights = tuning.poorly_covered(
            self.population, draws, self.proposer.mixture, slice(None)
        )
        found = Proposal.fit_mixture(points, weights, 2, self.streams)
        self.additions += 1
        self.all_peaks = self.all_peaks.blend(found, 1 / (self.additions + 1))

    def proposer_for(self, subjects: np.ndarray) -> Proposer:
        """The current proposals of some of the subjects."""
        return self.proposer._replace(
            likelihood=self.likelihood_of(self.bound.take(subjects)),
            surrogate=Surrogate(*(x[subjects] for x in self.proposer.surrogate)),
            mixture=self.proposer.mixture.take(subjects),
        )

    def _sweep(self, blocks: np.ndarray, rate: float) -> None:
        """`blocks` are those of the population to move, and `rate` is how fast step sizes adapt."""
        for block in blocks:
            if self.random.random() < self.schedule.population:
                self.hyper[:] = self.population.update(self.hyper, self.state.theta.T, self.random)
                self.prior, self.log_density = self._given(self.hyper)
            if self.random.random() < self.schedule.subjects:
                self._move_subjects(rate)
            if rate or self.random.random() < self.schedule.joint:
                self._move_jointly(self.blocks[block], rate)

    def _given(self, hyper: np.ndarray) -> tuple[Normals, np.ndarray]:
        """The subjects' prior, and [B] the terms of the log density that `transport` leaves out.

        Those are the prior of `tuning.to_position`, and the normalising constants of the subjects'.
        """
        population = self.population
        normals, log_scale = subject_priors(population, hyper)
        log_prior = population.log_prior(hyper) - hyper[:, population.log_sds].sum(axis=-1) / 2
        return normals, log_prior + len(normals.mean) * log_scale

    def _move_subjects(self, rate: float) -> None:
        now, random, turn = self.state, self.random, self.random.random()
        is_local = turn > 1 - self.schedule.local_steps
        if is_local:
            size = np.outer(self.step_size, 0.5 + random.random(len(self.hyper)))
            proposed, ratio = self.proposer.step(now, self.prior, size, random)
        else:
            move = self.proposer.jump if turn < self.schedule.jumps else self.proposer.draw
            proposed, ratio = move(now, self.prior, random)
        now.accept(proposed, accepted := is_accepted(ratio, random))
        if is_local and rate:
            self.step_size = _adapted(self.step_size, rate * (accepted.mean(axis=1) - _ACCEPTANCE))

    def _move_slow_subjects(self, proposer: Proposer) -> None:
        """Give them about as many jumps together as everyone has in the rest of a sweep."""
        at, (theta, values) = self.slow, self.state
        count = min(self.rounds * len(theta) // len(at), _MOST_JUMPS)
        now, prior = State(theta[at], values[at]), self.prior._replace(mean=self.prior.mean[at])
        theta[at], values[at] = proposer.choose(now, prior, count, self.random)

    def _move_jointly(self, block: tuning.Block, rate: float) -> None:
        """Move a block of the population's parameters, and every subject with it."""
        sds = self.population.log_sds
        hyper, ratio = block.propose(tuning.to_position(self.population, self.hyper), self.random)
        possible = (hyper[:, sds] > 0).all(axis=1)
        hyper[:, sds] = 2 * np.log(np.abs(hyper[:, sds]))
        prior, log_density = self._given(hyper)
        noise = self.unperturbed
        self.random.random(out=noise.uniform)
        # The population can reach another mode only if all subjects may change component.
        if self.random.random() * (2 + np.count_nonzero(noise.stay) / 8) < 1:
            noise = noise._replace(stay=np.zeros_like(noise.stay))
        state, each = self.proposer.carry(self.state, (self.prior, prior), noise, block.own)
        with np.errstate(invalid="ignore"):
            ratio += each.sum(axis=0) + log_density - self.log_density
        accepted = possible & is_accepted(ratio, self.random)
        now = (self.hyper.T, self.log_density, *self.prior, *self.state)
        for x, new in zip(now, (hyper.T, log_density, *prior, *state), strict=True):
            np.copyto(x, new, where=accepted)
        if rate:
            change = rate * (accepted.mean() - _ACCEPTANCE)
            block.step_size = float(_adapted(block.step_size, change))


def _guarded(surrogate: Surrogate, points: np.ndarray) -> Surrogate:
    """The surrogate with its constant term, which is set by the draws ``points[J, n, d]``."""
    some = points[:, :: -(-points.shape[1] // 128)]
    return surrogates.with_constant(surrogate, some, _CONSTANT / len(points))


def _largest(mixture: Proposal, count: int) -> Proposal:
    """One subject's mixture, cut or padded to this many components."""
    [share] = mixture.share
    chosen = np.resize(np.argsort(-share), count)
    shares = np.where(np.arange(count) < len(share), share[chosen], 0)
    return Proposal(shares[None] / shares.sum(), mixture.centre[:, chosen], mixture.root[:, chosen])


def _adapted(step_size: Any, change: Any) -> np.ndarray:
    return np.clip(step_size * np.exp(change), 1e-3, 2.0)
