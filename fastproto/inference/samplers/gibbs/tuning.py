"""The chains' initial values, and the frequencies and proposals that the warm-up adapts.

They affect how fast the sampler mixes, and never its stationary distribution.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastproto.inference.posterior import CHAINS
from fastproto.inference.samplers.proposal import Proposal
from fastproto.kernels.sampling.transport import LANES
from fastproto.models.population import Population

_START_SPREADS = (1, 1 / 2, 1 / 4, 1 / 8)  # each run's factor of shrinkage of the unpooled draws
_START_CORRELATION = 0.3  # the SD over the chains, on the unconstrained scale
_MOST_ROUNDS, _QUICK = 2, 1.0  # the most rounds of moves in a sweep, and their target `_slowness`
_OVERHEAD = 16_000  # the fixed cost of a move of 16 chains, in the units of `_work`
_LARGE_WORK = 5 * _OVERHEAD  # the work at which the fixed costs become negligible
_USEFUL_STEP = 0.6  # of a joint move, in posterior SDs
_STALLED = 5  # the `_slowness` of an entry that the move given the subjects hardly changes
_EASY_SUBJECT = 0.5  # the least acceptance of a subject who needs few jumps and local steps
_POORLY_COVERED = 0.02  # the share of a subject's draws to which further components are fitted
_STATIONARY = 0.5  # the share of a variance that may lie between half-chains when a warm-up ends
_AMPLE_ESS = 1100  # the target, which is high because the lag-one estimate of ESS is optimistic
# The least and greatest share of a population's moves that change all its parameters at once. It
# grows with the length of those steps.
_WHOLE = (0.15, 0.4)
_DF = 4  # degrees of freedom of the Student-t that a block's proposal leaves invariant


class Draws(NamedTuple):
    """n states of B chains."""

    hyper: np.ndarray  # [n, B, h]
    theta: np.ndarray  # [n, J, d, B]
    log_likelihood: np.ndarray  # [n, J, B]


def by_subject(theta: np.ndarray, log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those two arrays of `Draws`, with the chains joined: [J, n·B, d] and [J, n·B]."""
    _, subjects, d, _ = theta.shape
    points = theta.transpose(1, 0, 3, 2).reshape(subjects, -1, d)
    return points, log_likelihood.swapaxes(0, 1).reshape(subjects, -1)


def chain_count(population: Population) -> int:
    """How many chains to run. A small fit gets more, since most of its cost is fixed."""
    return LANES * int(np.clip(_OVERHEAD // _work(population), 1, 4))


def _work(population: Population) -> float:
    """The cost of scoring and moving one chain's subjects once, in units of an ordinary trial."""
    return population.model.cost(population.trials) + 100 * population.trials.n_subjects


def starts(
    population: Population, unpooled: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """hyper[B, h] and theta[J, d, B], far apart in the means, the SDs and any correlations.

    Each chain takes its own draws of the unpooled fits, and shrinks them by its run's factor
    towards the average of a few random subjects. A shared coordinate starts at the mean of those.
    """
    chains = chain_count(population)
    theta = unpooled[:, :chains]
    anchor = theta[random.integers(len(theta), size=(4, chains)), np.arange(chains)].mean(axis=0)
    spread = np.zeros((chains, theta.shape[-1]))
    spread[:, population.covariance.varying] = np.repeat(_START_SPREADS, chains // CHAINS)[:, None]
    theta = anchor + spread * (theta - anchor)
    hyper = population.estimate(theta.transpose(1, 2, 0))
    correlations = hyper[:, population.log_sds.stop :]
    correlations += random.normal(0, _START_CORRELATION, correlations.shape)
    return hyper, np.ascontiguousarray(theta.mT)


def _z_scores(
    population: Population, hyper: np.ndarray, theta: np.ndarray, design: np.ndarray
) -> np.ndarray:
    """[n, J, v, B] the subjects' z-scores in their population, for parts of `Draws`."""
    coefficients, covariance = population.split(hyper)
    offset = theta.transpose(0, 3, 2, 1) - (design @ coefficients).mT
    whitener = np.linalg.inv(population.covariance.factor(covariance))
    return (whitener @ offset[:, :, population.covariance.varying]).transpose(0, 3, 2, 1)


def is_stationary(hyper: np.ndarray) -> bool:
    """Whether the chains of ``hyper[n, B, h]`` roughly agree, after their first third."""
    later = hyper[len(hyper) // 3 :]
    halves = np.hstack([x.mean(axis=0, keepdims=True) for x in np.array_split(later, 2)])[0]
    return bool((halves.var(axis=0) < _STATIONARY * later.var(axis=(0, 1))).all())


def restarts(population: Population, draws: Draws) -> np.ndarray:
    """[B] the chain from which each continues: itself, unless it is stuck in a negligible mode.

    The log mass of a chain's mode is taken as its mean log density plus its entropy. That is rough,
    so only a very wide gap counts, and modes of similar mass are left for R-hat to find.
    """
    z = _z_scores(population, draws.hyper, draws.theta, population.design)
    density, spread = draws.log_likelihood - np.square(z).sum(axis=2) / 2, z.std(axis=0)
    mass = (density.mean(axis=0) + np.log(spread.clip(1e-300)).sum(axis=1)).sum(axis=0)
    caught = mass < mass.max() - 20 - 3 * np.sqrt(spread[..., 0].size)
    source = np.arange(len(mass))
    source[caught] = np.resize(source[~caught], caught.sum())
    return source


def rounds_per_sweep(population: Population, hyper: np.ndarray, rounds: int) -> int:
    """How often a sweep should go through its moves, from the draws that `rounds` gave."""
    slowest = _slowness(to_position(population, hyper)).max()
    return int(np.clip(np.rint(rounds * slowest / _QUICK), 1, _MOST_ROUNDS))


class Schedule(NamedTuple):
    """The probability of each move, in each round of a sweep.

    Attributes:
        population: the move of the population given its subjects.
        subjects: the move of the subjects given their population.
        joint: the move of the population together with its subjects.
        jumps, local_steps: shares of the subjects' moves. The rest are draws from the surrogate.
    """

    population: float = 1.0
    subjects: float = 1.0
    joint: float = 1.0
    jumps: float = 0.35
    local_steps: float = 0.3

    def mostly_jumping(self) -> "Schedule":
        return self._replace(jumps=0.8, local_steps=0.1)


def hard_schedule(
    blocks: list["Block"], from_surrogate: np.ndarray, from_mixture: np.ndarray
) -> Schedule:
    """The schedule under a rugged likelihood, or where the joint moves take short steps.

    Short steps add little for their cost, and the surrogate may be far worse than the mixture.

    Args:
        from_surrogate, from_mixture: [J] how often a subject's independent draws are accepted.
    """
    step = np.median([block.step_size for block in blocks])
    least = 0.25 if all(block.own is None for block in blocks) else 0.5
    joint = float(np.clip((step / _USEFUL_STEP) ** 2, least, 1))
    waits = [np.mean(1 / (x + 0.02)) for x in (from_surrogate, from_mixture)]
    return Schedule(joint=joint).mostly_jumping() if waits[0] > waits[1] else Schedule(joint=joint)


def easy_schedule(population: Population, from_surrogate: np.ndarray, rounds: int) -> Schedule:
    """The schedule where the joint moves are independent draws, so that the others add little."""
    # This move needs no likelihood, but its fixed cost is large in a small fit.
    given_subjects = float(np.clip(_work(population) / _LARGE_WORK, 0.2, 1))
    if from_surrogate.min() < _EASY_SUBJECT:
        return Schedule(given_subjects)
    return Schedule(given_subjects, subjects=1 / rounds, jumps=0.15, local_steps=0.15)


def first_thinning(population: Population, hyper: np.ndarray, draws: int) -> int:
    """The thinning at which `draws` draws should converge, estimated from ``hyper[n, B, h]``."""
    autocorrelation_time = 4 * _slowness(to_position(population, hyper)).max() - 1
    return int(np.clip(np.ceil(_AMPLE_ESS * autocorrelation_time / draws), 1, 4))


def _slowness(position: np.ndarray) -> np.ndarray:
    """[h] the variance of ``position[n, B, h]`` over its mean squared jump. It is ½ at best."""
    jumps = np.square(np.diff(position, axis=0)).sum(axis=0).mean(axis=0) / len(position)
    return position.var(axis=(0, 1)) / jumps.clip(1e-300)


def poorly_covered(
    population: Population, draws: Draws, mixture: Proposal, subjects: np.ndarray | slice
) -> tuple[np.ndarray, np.ndarray]:
    """Points ``[J, v, n]``, with weights ``[J, n]`` on those where a subject's mixture is too thin.

    A chain that reaches such a point, as in a minor mode, stays there for long.
    """
    typical = draws.hyper.mean(axis=(0, 1), keepdims=True)
    theta = draws.theta[:, subjects]
    z = _z_scores(population, typical, theta, population.design[subjects])
    density = draws.log_likelihood[:, subjects] - np.square(z).sum(axis=2) / 2
    points, density = by_subject(theta[:, :, population.covariance.varying], density)
    log_ratio = density - mixture.take(subjects).log_density(points.mT)
    chosen = log_ratio >= np.quantile(log_ratio, 1 - _POORLY_COVERED, axis=1, keepdims=True)
    return np.ascontiguousarray(points.mT), chosen / chosen.sum(axis=1, keepdims=True)


def to_position(population: Population, hyper: np.ndarray) -> np.ndarray:
    """`hyper` with each log SD replaced by the SD's square root, which is more nearly normal."""
    position = hyper.copy()
    position[..., population.log_sds] = np.exp(hyper[..., population.log_sds] / 2)
    return position


@dataclass
class Block:
    """Some entries of a position. Given the rest, they are roughly Student-t once whitened."""

    entries: np.ndarray  # [k]
    centre: np.ndarray  # [h]
    whitener: np.ndarray  # [h, k]
    root: np.ndarray  # [k, k] the change of the entries for each white coordinate
    step_size: float = 1.0
    own: np.ndarray | None = None  # the varying coordinates that a joint move carries, if not all

    def propose(
        self, position: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A Crank-Nicolson step from ``position[B, h]``, and the log ratio of the proposals.

        With a step size of 1 or more the new entries are an independent draw.
        """
        white, df = (position - self.centre) @ self.whitener, _DF + len(self.entries)
        size = np.minimum(self.step_size * (0.5 + random.random()), 1)
        before = _DF + np.vecdot(white, white)
        chi_square = random.chisquare(df if size < 1 else _DF, len(white))
        scale = size * np.sqrt((before if size < 1 else _DF) / chi_square)
        moved = (1 - size**2) ** 0.5 * white + scale[:, None] * random.standard_normal(white.shape)
        new = position.copy()
        new[:, self.entries] += (moved - white) @ self.root
        return new, df / 2 * np.log((_DF + np.vecdot(moved, moved)) / before)


def fit_blocks(
    population: Population, hyper: np.ndarray, earlier: list[Block]
) -> tuple[list[Block], np.ndarray]:
    """From ``hyper[n, B, h]``: a block of all entries, and one for each of `Population.blocks`.

    Also returns each block's probability of being moved, which is higher if it has mixed slowly.
    """
    position, size = to_position(population, hyper), population.size
    members = [np.arange(size), *population.blocks()]
    covariance = np.atleast_2d(np.cov(position.reshape(-1, size).T))
    shrinkage, variance = size / (size + 4 * len(position)), covariance.diagonal()
    precision = np.linalg.inv((1 - shrinkage) * covariance + np.diag(shrinkage * variance + 1e-18))
    blocks = []
    for i, entries in enumerate(members):
        root = np.linalg.inv(np.linalg.cholesky(precision[np.ix_(entries, entries)]))
        adapted = (earlier[i].step_size, earlier[i].own) if earlier else ()
        whitener = (root @ precision[entries]).T
        blocks.append(Block(entries, position.mean(axis=(0, 1)), whitener, root, *adapted))
    slowness = _slowness(position)
    shares = np.array([slowness[x].max() - 0.5 for x in members[1:]]).clip(0.1, 100)
    whole = np.clip(blocks[0].step_size * _WHOLE[1], *_WHOLE)
    return blocks, np.append(whole, (1 - whole) * shares / shares.sum())


def narrow_slow_blocks(population: Population, hyper: np.ndarray, blocks: list[Block]) -> None:
    """Have each stalled block carry only the subjects' coordinates that have its SD.

    An SD near zero depends on the joint move. Under a likelihood with jumps that takes very short
    steps, because it shifts every coordinate a little, and some subject then crosses a jump.
    """
    slowness = _slowness(to_position(population, hyper))
    for block in blocks:
        own = np.isin(population.log_sds.start + population.covariance.sd_of, block.entries)
        is_stalled = block.step_size < _USEFUL_STEP and slowness[block.entries].max() > _STALLED
        if is_stalled and block.own is None and own.any() and not own.all():
            block.own, block.step_size = np.flatnonzero(own), _USEFUL_STEP
