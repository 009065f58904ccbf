"""Metropolis within Gibbs for a population, with 16 to 64 chains as the lanes of the likelihood.

It needs no gradient, so the likelihood may be discontinuous. `sweeps` has the moves, and
`surrogates`, `tails` and `tuning` adapt them in the warm-up. Each of the `CHAINS` runs of a
`Posterior` is several chains concatenated, so the usual diagnostics detect both a chain that
disagrees with the others and a drift that all share.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import numpy as np

from fastproto.blocks import evenly_spaced, slices
from fastproto.inference.convergence import MIN_ESS, worth_extending
from fastproto.inference.posterior import CHAINS, Posterior
from fastproto.inference.samplers import importance
from fastproto.inference.samplers.chains import (
    population_diagnostics,
    population_posterior,
    subject_diagnostics,
)
from fastproto.inference.samplers.gibbs.rejuvenation import FEW, correct_rounding, settle
from fastproto.inference.samplers.gibbs.subjects import State
from fastproto.inference.samplers.gibbs.sweeps import Chains
from fastproto.inference.samplers.gibbs.tuning import (
    Draws,
    by_subject,
    first_thinning,
    is_stationary,
)
from fastproto.inference.samplers.search.checking import Reference, Searched, with_search_gaps
from fastproto.kernels.sampling.transport import LANES
from fastproto.kernels.streams import Streams
from fastproto.models.binding import BoundModel
from fastproto.models.population import Population
from fastproto.models.precision import Likelihood
from fastproto.parallel import LOG, progress_bar, thread_map, threads_for

MOST_SWEEPS = 64_000  # of each chain, over the draws that are kept
MOST_GROUP_SWEEPS = 4_000  # the same, when only the population's parameters are wanted

_WINDOWS = (15, 25, 50, 80, 120, 160)  # the number of sweeps in each warm-up window
_PER_COORDINATE = 3  # further sweeps in each window
_LEAST_WINDOWS = 3
_STARTING_DRAWS = 128  # for each coordinate, taken from an unpooled fit
_WELL_TUNED = 0.75 * MIN_ESS  # the least ESS of a run that is extended without new tuning
_WORTH_KEEPING = 0.25 * MIN_ESS  # the least ESS of the population in a run that is extended at all
_SLOWER = 0.7  # a slow subject's ESS is below this share of the population's
_ADAPTATION = 20  # sweeps in which the step sizes adapt to the last tuning


def sample_population(
    population: Population,
    streams: Streams,
    draws: int,
    *,
    workers: int = 1,
    progress: str | None = None,
    separate_draws: np.ndarray | None = None,
) -> Posterior:
    """The joint posterior of a population and its subjects, from one stream.

    Args:
        separate_draws: ``theta[J, S, d]`` of an unpooled fit that needs statements about its
            group. The chains start from those draws, and stop as soon as the population's own
            parameters have converged, or after `MOST_GROUP_SWEEPS`.
    """
    model, trials = population.model, population.trials
    if separate_draws is None:
        own = streams.fork("scout").split(trials.n_subjects)
        unpooled = importance.rough_draws(model, trials, own, workers=workers, progress=progress)
    else:
        wanted = _STARTING_DRAWS * population.space.dimension
        order = streams.fork("start").generator().permutation(separate_draws.shape[1])
        unpooled = separate_draws.take(order[:wanted], axis=1)
    with (
        ThreadPoolExecutor(workers) as pool,
        progress_bar(0, progress, unit=" sweeps") if progress else nullcontext() as bar,
    ):
        likelihood = population.bound.checked_likelihood
        threads = threads_for(lambda: likelihood(unpooled[:, :LANES]), workers)
        chains = Chains(population, partial(_threaded, pool, threads), unpooled, streams, bar)
        announce, group_only = bar is not None and bar.disable, separate_draws is not None
        window = _warm_up(chains)
        own = streams.split(trials.n_subjects).fork("check")
        searched = {} if group_only else _search(population, window, own, workers, progress)
        if searched:
            chains.cover({j: found.mixture() for j, found in searched.items()})
            window = _warm_up(chains, _LEAST_WINDOWS - 1)
        chains.tune(window)
        if searched or chains.refining:  # the run will be long, so find any bias before it
            chains.verify_precision(window)
        window = chains.run(_ADAPTATION // chains.rounds, adapt=True)
        thinning = first_thinning(population, window.hyper, draws)
        found = _until_converged(chains, draws, thinning, announce=announce, group_only=group_only)
    if not searched or not found.converged.all():
        return found
    return with_search_gaps(
        found, model, trials, own.fork("again"), population, earlier=searched, workers=workers
    )


def _search(
    population: Population, draws: Draws, streams: Streams, workers: int, progress: str | None
) -> dict[int, Searched]:
    """Search each rugged likelihood under the population of these draws.

    The subject then jumps between the modes found, and their draws are checked against the search.
    """
    hyper, theta, log_likelihood = (x[len(x) // 3 :] for x in draws)
    fitted = population, hyper.reshape(-1, population.size)
    theta, _ = by_subject(theta, log_likelihood)
    reference = Reference(population.model, population.trials, theta, streams, fitted)
    if not reference.subjects:
        return {}
    found = thread_map(reference.search, reference.subjects, workers=workers, progress=progress)
    return dict(zip(reference.subjects, found, strict=True))


def _warm_up(chains: Chains, first: int = 0) -> Draws:
    """Tune in windows, from the `first` on, for as long as the chains' populations disagree.

    Returns the last window, to which the chains are not yet tuned.
    """
    extra = _PER_COORDINATE * chains.population.space.dimension
    for i, sweeps in enumerate(_WINDOWS[first:], first):
        is_easy = i > 1 and chains.blocks[0].step_size >= 1
        window = chains.run((sweeps + extra) // (chains.rounds if is_easy else 1), adapt=True)
        # Where the population already takes independent draws, more tuning has nothing to add.
        enough = i >= _LEAST_WINDOWS - 1 or (i > 0 and chains.blocks[0].step_size >= 1)
        if (enough and is_stationary(window.hyper)) or i == len(_WINDOWS) - 1:
            break
        chains.tune(window, stationary=i > 0)
    return window


def _until_converged(
    chains: Chains, draws: int, thinning: int, *, announce: bool, group_only: bool
) -> Posterior:
    """Run the chains for ever longer until they converge, and retune them after a poor run.

    With `announce`, each further run is logged, for output that gets no progress bar.
    """
    length = -(-draws // len(chains.hyper))
    kept = chains.run(length, thinning)
    while True:
        kept = _verified(chains, kept, thinning)
        posterior = _posterior(chains.population, kept, draws)
        slow = np.union1d(chains.slow, _slow_subjects(posterior))
        is_held_back = _is_held_back_by_subjects(posterior, group_only=group_only)
        if is_held_back and _settle_failing(chains, kept, posterior):
            kept = _verified(chains, kept, thinning)  # the moves may have reached new places
            posterior = _posterior(chains.population, kept, draws)
        assert posterior.population_diagnostics is not None
        shared = posterior.population_diagnostics
        if shared.passed.all() and (group_only or posterior.converged.all()):
            return posterior
        ess, most = posterior.least_ess, MOST_GROUP_SWEEPS if group_only else MOST_SWEEPS
        independent = thinning > 16 and ess > 0.6 * draws  # then only more draws could help
        if independent or not worth_extending(shared.least_ess, most / (thinning * length)):
            return posterior
        chains.restart_from(kept.hyper[-1], State(kept.theta[-1], kept.log_likelihood[-1]))
        if len(slow) <= FEW * len(posterior.theta):
            chains.slow = slow
        # Until the population has converged, only its ESS counts. Subjects are rejuvenated later.
        is_close = (ess if shared.passed.all() else shared.least_ess) >= _WELL_TUNED
        if not is_close:
            chains.add_components(kept)
            chains.tune(kept)
            chains.run(_ADAPTATION, adapt=True)
        previous, thinning = thinning, math.ceil(thinning * (1.5 if is_close else 2))
        if announce:
            LOG.info(f"Not converged yet. Trying a run of {thinning * length:,} sweeps.")
        if (shared.passed.all() and not is_close) or shared.least_ess < _WORTH_KEEPING:
            kept = chains.run(length, thinning)
        else:
            old = length - 1 - evenly_spaced(length, length * previous // thinning)[::-1]
            more = chains.run(length - len(old), thinning)
            kept = Draws(*(np.concatenate([x[old], y]) for x, y in zip(kept, more, strict=True)))


def _verified(chains: Chains, kept: Draws, thinning: int) -> Draws:
    """The draws, or new ones in float64 if float32 has biased them beyond `correct_rounding`."""
    if not len(biased := chains.verify_precision(kept)) or correct_rounding(chains, kept, biased):
        return kept
    chains.use_float64(slice(None))
    chains.run(_WINDOWS[_LEAST_WINDOWS - 1], adapt=True)
    return chains.run(len(kept.hyper), thinning)


def _slow_subjects(posterior: Posterior) -> np.ndarray:
    """Those who fail and mix more slowly than the population, which they may be holding back."""
    assert posterior.population_diagnostics is not None
    ess = np.fmin(posterior.diagnostics.ess, posterior.diagnostics.ess_tail).min(axis=1)
    return np.flatnonzero(ess < min(MIN_ESS, _SLOWER * posterior.population_diagnostics.least_ess))


def _is_held_back_by_subjects(posterior: Posterior, *, group_only: bool) -> bool:
    """Whether moving only the subjects who fail could complete this run."""
    assert posterior.population_diagnostics is not None
    shared, failing = posterior.population_diagnostics, ~posterior.diagnostics.passed.all(axis=1)
    if shared.passed.all():
        return bool(failing.any()) and not group_only
    return bool(0 < failing.mean() <= FEW and shared.least_ess >= _WORTH_KEEPING)


def _settle_failing(chains: Chains, kept: Draws, posterior: Posterior) -> bool:
    """Move the draws of the subjects who fail, in `kept`, and return whether they `settle`."""
    population, draws = chains.population, posterior.theta.shape[1]

    def fail(subjects: np.ndarray) -> np.ndarray:
        hyper = _by_run(kept.hyper.swapaxes(0, 1), draws).reshape(draws, -1)
        if not population_diagnostics("gibbs", population.report(hyper)).passed.all():
            return np.zeros(len(subjects), bool)  # the chains must run on in any case
        runs = _by_run(kept.theta[:, subjects].transpose(3, 0, 1, 2), draws)
        theta = runs.reshape(draws, *runs.shape[2:]).swapaxes(0, 1)
        return np.asarray(~subject_diagnostics("gibbs", population, theta).passed.all(axis=1))

    failing = np.flatnonzero(~posterior.diagnostics.passed.all(axis=1))
    return settle(chains, kept, failing, fail)


def _posterior(population: Population, kept: Draws, draws: int) -> Posterior:
    hyper, theta = kept.hyper.swapaxes(0, 1), kept.theta.transpose(3, 0, 1, 2)
    return population_posterior("gibbs", population, _by_run(hyper, draws), _by_run(theta, draws))


def _by_run(x: np.ndarray, draws: int) -> np.ndarray:
    """``x[chains, n, ...]`` as `CHAINS` runs, with `draws` draws in total."""
    return x.reshape(CHAINS, -1, *x.shape[2:])[:, : draws // CHAINS]


def _threaded(pool: ThreadPoolExecutor, threads: int, bound: BoundModel) -> Likelihood:
    """The likelihood, with the subjects shared among the pool's threads."""
    subjects = bound.trials.n_subjects
    if threads == 1 or subjects == 1:
        return bound.checked_likelihood
    (first, own), *rest = [(bound.take(x), x) for x in slices(subjects, -(-subjects // threads))]

    def likelihood(theta: np.ndarray) -> np.ndarray:
        others = [pool.submit(some.checked_likelihood, theta[x]) for some, x in rest]
        return np.concatenate([first.checked_likelihood(theta[own]), *(x.result() for x in others)])

    return likelihood
