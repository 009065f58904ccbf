"""Further moves for the few subjects who mix slowly, and hold back a run.

A chain that reaches a thin tail or a minor mode, which its proposals hardly cover, stays there for
long. Among many subjects that happens in almost every run. Instead of running all the chains again,
every kept draw of such a subject takes some more Metropolis-Hastings steps, given that draw's
population and with proposals that now cover the place. The population is then drawn again given
its subjects. These steps leave the posterior invariant, like the move step of a resample-move
particle filter (Gilks and Berzuini 2001).

Each draw keeps its place in its chain, so R-hat still finds modes that the steps cannot cross.
"""

from collections.abc import Callable

import numpy as np

from fastproto.blocks import BLOCK_CELLS, blocks
from fastproto.inference.samplers.gibbs import tuning
from fastproto.inference.samplers.gibbs.subjects import (
    State,
    is_accepted,
    subject_priors,
)
from fastproto.inference.samplers.gibbs.sweeps import Chains
from fastproto.inference.samplers.gibbs.tuning import Draws
from fastproto.inference.samplers.proposal import Proposal

_JUMPS = 6  # of each draw, followed by one local step
_COMPONENTS = 4
_NEW_SHARE = 0.25  # of the jumps: from components where the draws were poorly covered
_MOST_PASSES = 8  # of `rejuvenate`
_SHIFT = 0.12  # of a mean by these moves, in posterior SDs, beyond which it is more than noise
_MOST_RETAINED = 0.9  # the largest estimate of the share of a bias that these moves have left
_RARE = 0.05  # the largest mean error of float32 that these moves are trusted to remove
FEW = 0.25  # the largest share of subjects whose moves can replace a new run of the population


def settle(
    chains: Chains,
    draws: Draws,
    subjects: np.ndarray,
    fail: Callable[[np.ndarray], np.ndarray],
    least_passes: int = 1,
) -> bool:
    """`rejuvenate` each of these subjects for as long as they `fail`, or their mean may be off.

    Returns:
        False if a subject is still shifting, or if the population has shifted in most chains. They
        all had the weight of a mode wrong then, and the other subjects' draws may be wrong too.
    """
    before, first = draws.hyper.copy(), draws.theta[:, subjects]
    for done in range(1, _MOST_PASSES + 1):
        old = draws.theta[:, subjects]
        rejuvenate(chains, draws, subjects)
        new = draws.theta[:, subjects]
        bias = np.maximum(np.abs((new - old).mean(axis=(0, 3))), _remaining_bias(first, new))
        shifted = bias > _SHIFT * new.std(axis=(0, 3))
        again = shifted.any(axis=1) | fail(subjects) | (done < least_passes)
        if not again.any():
            break
        subjects, first = subjects[again], first[:, again]
    shift = np.median((draws.hyper - before).mean(axis=0), axis=0)
    return not (shifted.any() or (np.abs(shift) > _SHIFT * before.std(axis=(0, 1))).any())


def _remaining_bias(first: np.ndarray, now: np.ndarray) -> np.ndarray:
    """[J, d] how much further the means of ``now[n, J, d, B]`` would move.

    The draws retain a share of their `first` deviations, and as much of any bias. The diagnostics
    can miss that, since the variance between chains falls with the square of the share.
    """
    offsets = first - first.mean(axis=(0, 3), keepdims=True)
    slope = (offsets * now).mean(axis=(0, 3)) / first.var(axis=(0, 3)).clip(1e-300)
    retained = slope.clip(0, _MOST_RETAINED)
    return np.asarray(np.abs((now - first).mean(axis=(0, 3))) * retained / (1 - retained))


def correct_rounding(chains: Chains, draws: Draws, subjects: np.ndarray) -> bool:
    """Move a few subjects' draws in float64, if float32 was wrong at only a few of them.

    Such errors are rare events, as when rounding decides a tie, so some subject meets one in every
    run. Returns whether the draws, which change in place, can be used.
    """
    if len(subjects) > FEW * draws.theta.shape[1]:
        return False
    points, _ = tuning.by_subject(draws.theta[:, subjects], draws.log_likelihood[:, subjects])
    # This error is also large if float32 has kept the draws out of a region altogether.
    single = chains.bound.take(subjects).with_float32(np.ones(len(subjects), bool))
    if single.float32_error(points, thinning=1).max() > _RARE:
        return False
    exact = chains.proposer_for(subjects).likelihood(points)
    by_state = exact.reshape(len(subjects), len(draws.hyper), -1)
    draws.log_likelihood[:, subjects] = by_state.swapaxes(0, 1)
    return settle(chains, draws, subjects, lambda some: np.zeros(len(some), bool), least_passes=2)


def rejuvenate(chains: Chains, draws: Draws, subjects: np.ndarray) -> None:
    """Move every draw of these subjects, and then of the population, in place."""
    for part in blocks(len(subjects), draws.theta[:, 0].size, BLOCK_CELLS // 4):
        _move_draws(chains, draws, subjects[part])
    length, count, size = draws.hyper.shape
    for part in blocks(length, draws.theta[0].size, BLOCK_CELLS // 4):
        theta = draws.theta[part].transpose(0, 3, 2, 1)
        hyper = draws.hyper[part].reshape(-1, size)
        hyper = chains.population.update(hyper, theta.reshape(-1, *theta.shape[2:]), chains.random)
        draws.hyper[part] = hyper.reshape(-1, count, size)


def _move_draws(chains: Chains, draws: Draws, at: np.ndarray) -> None:
    population, random = chains.population, chains.random
    length, count, size = draws.hyper.shape
    points, values = tuning.by_subject(draws.theta[:, at], draws.log_likelihood[:, at])
    now = State(np.ascontiguousarray(points.mT), np.ascontiguousarray(values))
    prior, _ = subject_priors(population, draws.hyper.reshape(-1, size), at)

    streams = chains.streams[at].fork(str(random.integers(2**63)))
    missed = tuning.poorly_covered(population, draws, chains.proposer.mixture, at)
    mixture = Proposal.fit_draws(points[..., chains.proposer.varying], _COMPONENTS, streams)
    mixture = mixture.blend(Proposal.fit_mixture(*missed, 2, streams), _NEW_SHARE)
    proposer = chains.proposer_for(at)._replace(mixture=mixture)
    for _ in range(_JUMPS):
        proposed, ratio = proposer.jump(now, prior, random)
        now.accept(proposed, is_accepted(ratio, random))
    step_size = np.broadcast_to(chains.step_size[at, None], values.shape)
    proposed, ratio = proposer.step(now, prior, step_size, random)
    now.accept(proposed, is_accepted(ratio, random))

    draws.theta[:, at] = now.theta.reshape(len(at), -1, length, count).transpose(2, 0, 1, 3)
    draws.log_likelihood[:, at] = now.log_likelihood.reshape(-1, length, count).swapaxes(0, 1)
