"""NUTS for one subject or a whole population, on the model's own batched likelihood.

A pilot run of importance sampling locates the posterior, and NUTS runs in coordinates where that is
roughly standard normal. A run with divergences is repeated with a smaller step size. A run that
only mixes slowly is thinned, and a further run supplies the remaining draws. The last of
`ATTEMPTS`, or the last within a `bounded` fit's budget, is returned even if it has not converged.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastproto.data.trials import Trials
from fastproto.inference.convergence import MIN_ESS, RULES
from fastproto.inference.posterior import CHAINS, OverBudgetError, Posterior
from fastproto.inference.samplers import importance
from fastproto.inference.samplers.chains import population_posterior, subject_posterior
from fastproto.inference.samplers.nuts.centring import fit_transform, new_density, to_draws
from fastproto.inference.samplers.nuts.hamiltonian import Budget, Density, Effort, Trace, run_nuts
from fastproto.kernels.sampling.hierarchy import Transform
from fastproto.kernels.streams import Streams
from fastproto.models.gradients import prior_gradient
from fastproto.models.model import Model
from fastproto.models.population import Population
from fastproto.parallel import threads_for

ATTEMPTS = 5

_FIRST = Effort(warm_up=150, target_accept=0.85)
_PILOT, _PILOT_DRAWS = Effort(warm_up=80, target_accept=0.8), 120
# With fewer steps in all, some R-hat fails by chance. Over _MANY coordinates need twice as many.
_LEAST_STEPS, _MANY = 2000, 60
_MOST_THINNING = 16
# The budget of a bounded fit, and of each of its runs.
_GRADIENTS_PER_DRAW, _GRADIENTS_PER_STEP = 100, 256


def sample(
    model: Model,
    trials: Trials,
    streams: Streams,
    draws: int,
    *,
    workers: int = 1,
    progress: str | None = None,
    bounded: bool = False,
) -> Posterior:
    """The posterior of one subject."""
    space, budget = model.space(trials.layout), _budget(draws, bounded)
    d, rough = space.dimension, importance.rough_draws(model, trials, streams.fork("scout"))
    threads = _threads(model, trials, rough, workers)

    def attempt(
        last: np.ndarray | Posterior, effort: Effort, stream: Streams, carried: slice
    ) -> Posterior:
        [guide] = last.theta if isinstance(last, Posterior) else last
        centre, covariance = guide.mean(axis=0), np.atleast_2d(np.cov(guide.T))
        root = np.linalg.cholesky(covariance + np.diag(1e-6 * np.diag(covariance) + 1e-12)).T

        def whitened() -> Density:
            likelihood, prior = model.bind(trials).gradient(), prior_gradient(space)

            def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
                theta = (centre + x @ root)[None]
                (value, slope), (prior_value, prior_slope) = likelihood(theta), prior(theta)
                return value[0] + prior_value[0], root @ (slope[0] + prior_slope[0])

            return evaluate

        earlier = _by_chain(guide)[:, carried]
        kept = draws // CHAINS - earlier.shape[1]
        run = run_nuts(
            whitened, d, stream, effort, kept, workers=threads, progress=progress, budget=budget
        )
        theta = np.concatenate([earlier, centre + run.positions @ root], axis=1)
        return subject_posterior(
            "nuts", model, trials.layout, theta, divergences=run.divergences, energy=run.energy
        )

    return _until_converged(attempt, rough, streams, draws, d)


def sample_population(
    population: Population,
    streams: Streams,
    draws: int,
    *,
    workers: int = 1,
    progress: str | None = None,
    bounded: bool = False,
) -> Posterior:
    """The joint posterior of an independent population and its subjects, from one stream."""
    model, trials, d = population.model, population.trials, population.space.dimension
    size = population.size + trials.n_subjects * d
    own = streams.fork("scout").split(trials.n_subjects)
    unpooled = importance.rough_draws(model, trials, own, workers=workers, progress=progress)
    threads = _threads(model, trials, unpooled, workers)
    run_nuts_within = partial(
        run_nuts, workers=threads, progress=progress, budget=_budget(draws, bounded)
    )

    def run_in(
        transform: Transform, stream: Streams, effort: Effort, kept: int, chains: int
    ) -> Trace:
        density = partial(new_density, population, transform)
        return run_nuts_within(density, size, stream, effort, kept, chains=chains)

    def refit(hyper: np.ndarray, theta: np.ndarray) -> Transform:
        return fit_transform(
            population, theta, np.exp(np.median(hyper[:, population.log_sds], axis=0))
        )

    def attempt(
        last: Transform | Posterior, effort: Effort, stream: Streams, carried: slice
    ) -> Posterior:
        parts, kept = [], draws // CHAINS
        if isinstance(last, Posterior):
            assert last.hyper is not None
            earlier = last.hyper, last.theta.swapaxes(0, 1)
            parts.append([_by_chain(x)[:, carried] for x in earlier])
            transform, kept = refit(*earlier), kept - parts[0][0].shape[1]
        else:
            transform = last
        run = run_in(transform, stream, effort, kept, CHAINS)
        parts.append([_by_chain(x) for x in to_draws(transform, run.positions)])
        hyper, theta = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
        return population_posterior(
            "nuts", population, hyper, theta, divergences=run.divergences, energy=run.energy
        )

    # Unpooled fits give a first transform, and a pilot run with it gives a better one.
    median_sd = np.log(2) / population.covariance.sd_rate
    transform = fit_transform(population, unpooled.swapaxes(0, 1), median_sd)
    pilot = run_in(transform, streams.fork("pilot"), _PILOT, _PILOT_DRAWS, 1)
    transform = refit(*to_draws(transform, pilot.positions))
    return _until_converged(attempt, transform, streams, draws, size)


def _until_converged[Guide](
    attempt: Callable[[Guide | Posterior, Effort, Streams, slice], Posterior],
    guide: Guide | Posterior,
    streams: Streams,
    draws: int,
    size: int,
) -> Posterior:
    """Repeat runs until they converge. Each run is the guide for the next one's coordinates.

    A run keeps the `carried` draws of each of the guide's chains, and samples the rest.
    """
    carried = slice(0)
    effort = _FIRST._replace(thinning=-(-_LEAST_STEPS * (2 if size > _MANY else 1) // draws))
    for number in range(ATTEMPTS):
        try:
            guide = posterior = attempt(guide, effort, streams.fork(f"attempt {number}"), carried)
        except OverBudgetError:
            if not number:
                raise
            break
        if posterior.converged.all() or (harder := _harder(effort, posterior)) == effort:
            break
        checks, every = posterior.diagnostics, -(-harder.thinning // effort.thinning)
        sound = all(RULES[name](getattr(checks, name)).all() for name in ("divergences", "ebfmi"))
        carried = slice(every - 1, None, every) if sound else slice(0)
        effort = harder._replace(warm_up=effort.warm_up + _FIRST.warm_up)
    return posterior


def _budget(draws: int, bounded: bool) -> Budget:
    gradients = _GRADIENTS_PER_DRAW * max(draws, 2 * _LEAST_STEPS)
    return Budget(gradients, _GRADIENTS_PER_STEP) if bounded else Budget()


def _harder(effort: Effort, failed: Posterior) -> Effort:
    """The next run's settings: smaller steps after a divergence, more thinning for a low ESS."""
    least = failed.least_ess
    diverged = failed.diagnostics.divergences.any()
    if diverged:
        effort = effort._replace(target_accept=1 - (1 - effort.target_accept) / 4)
    if not diverged or least < MIN_ESS:
        longer = int(np.ceil(np.fmax(1.5 * MIN_ESS / least, 2)))
        effort = effort._replace(thinning=min(longer * effort.thinning, _MOST_THINNING))
    return effort


def _by_chain(draws: np.ndarray) -> np.ndarray:
    return draws.reshape(CHAINS, -1, *draws.shape[1:])


def _threads(model: Model, trials: Trials, theta: np.ndarray, workers: int) -> int:
    """How many chains to run in parallel, given the time of a gradient near ``theta[J, S, d]``."""
    gradient = partial(model.bind(trials).gradient(), theta[:, 0].copy())
    return threads_for(gradient, workers, copies=CHAINS)
