"""NUTS for one subject or a whole population, on the model's own batched likelihood.

A quick importance fit shows where the posterior lies, and NUTS runs in coordinates where it is
roughly standard normal. A run that diverges is replaced by one with smaller steps. One that only
mixes too slowly is thinned, and a further run makes up the draws. The last of `ATTEMPTS` is
returned as it is.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastproto.data.trials import Trials
from fastproto.inference.chains import population_posterior, subject_posterior
from fastproto.inference.convergence import MIN_ESS, RULES
from fastproto.inference.posterior import CHAINS, Posterior
from fastproto.inference.samplers import importance
from fastproto.inference.samplers.centring import fit_frame
from fastproto.inference.samplers.hamiltonian import Effort, Run, run_nuts
from fastproto.kernels.sampling.hierarchy import Frame, new_point, place_all
from fastproto.kernels.streams import Streams
from fastproto.models.gradients import prior_gradient
from fastproto.models.model import Model
from fastproto.models.population import Density, Population
from fastproto.parallel import slices, thread_map

ATTEMPTS = 5

_FIRST = Effort(warm_up=150, target_accept=0.85)
_PILOT, _PILOT_DRAWS = Effort(warm_up=80, target_accept=0.8), 120
# With fewer steps over all chains, some R-hat fails by chance; with many coordinates, twice that.
_LEAST_STEPS, _MANY = 2000, 60
_MOST_THINNING = 16
_SCOUT_DRAWS = 1000
_SCOUT_ESS = 5  # for each coordinate: the least that tells a posterior's shape
_THREAD_CELLS = 2**14  # trials × points of a gradient below which threads only fight for the GIL


def sample(
    model: Model, trials: Trials, streams: Streams, draws: int, *, workers: int = 1
) -> Posterior:
    """The posterior of one subject."""
    space = model.space(trials.layout)
    d = space.dimension

    def attempt(
        last: np.ndarray | Posterior, effort: Effort, stream: Streams, carried: slice
    ) -> Posterior:
        [guide] = last.theta if isinstance(last, Posterior) else last
        centre, covariance = guide.mean(axis=0), np.atleast_2d(np.cov(guide.T))
        root = np.linalg.cholesky(covariance + np.diag(1e-6 * np.diag(covariance) + 1e-12)).T

        def new_density() -> Density:
            likelihood, prior = model.gradient(trials), prior_gradient(space)

            def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
                theta = (centre + x @ root)[None]
                (value, slope), (prior_value, prior_slope) = likelihood(theta), prior(theta)
                return value[0] + prior_value[0], root @ (slope[0] + prior_slope[0])

            return evaluate

        threads = _threads(trials, d, workers)
        earlier = _by_chain(guide)[:, carried]
        kept = draws // CHAINS - earlier.shape[1]
        run = run_nuts(new_density, d, stream, effort, kept, workers=threads)
        theta = np.concatenate([earlier, centre + run.positions @ root], axis=1)
        return subject_posterior(
            "nuts", model, trials.layout, theta, divergences=run.divergences, energy=run.energy
        )

    scout = _scout(model, trials, streams.fork("scout"))
    return _until_converged(attempt, scout, streams, draws, d)


def sample_population(
    population: Population,
    streams: Streams,
    draws: int,
    *,
    workers: int = 1,
    progress: str | None = None,
) -> Posterior:
    """The joint posterior of a population and its subjects, from one stream."""
    model, trials, d = population.model, population.trials, population.space.dimension
    size, threads = population.size + trials.n_subjects * d, _threads(trials, d, workers)

    def run_in(frame: Frame, stream: Streams, effort: Effort, kept: int, chains: int) -> Run:
        density = partial(population.density, frame)
        return run_nuts(
            density, size, stream, effort, kept, chains=chains, workers=threads, progress=progress
        )

    def refit(hyper: np.ndarray, theta: np.ndarray) -> Frame:
        return fit_frame(population, theta, np.median(population.split(hyper)[1], axis=0))

    def attempt(
        last: Frame | Posterior, effort: Effort, stream: Streams, carried: slice
    ) -> Posterior:
        parts, kept = [], draws // CHAINS
        if isinstance(last, Posterior):
            assert last.hyper is not None
            earlier = last.hyper, last.theta.swapaxes(0, 1)
            parts.append([_by_chain(x)[:, carried] for x in earlier])
            frame, kept = refit(*earlier), kept - parts[0][0].shape[1]
        else:
            frame = last
        run = run_in(frame, stream, effort, kept, CHAINS)
        parts.append([_by_chain(x) for x in _place(population, frame, run)])
        hyper, theta = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
        return population_posterior(
            "nuts", population, hyper, theta, divergences=run.divergences, energy=run.energy
        )

    # Separate fits give a first frame, and a pilot run in that frame gives a better one.
    own = streams.fork("scout").split(trials.n_subjects)
    scouts = thread_map(
        lambda part: _scout(model, trials.take(part), own[part]),
        slices(trials.n_subjects, 1 if threads > 1 else 16),
        workers=threads,
        progress=progress,
    )
    unpooled = np.concatenate(scouts).swapaxes(0, 1)
    frame = fit_frame(population, unpooled, np.log(2) / population.sd_rate)
    pilot = run_in(frame, streams.fork("pilot"), _PILOT, _PILOT_DRAWS, 1)
    return _until_converged(attempt, refit(*_place(population, frame, pilot)), streams, draws, size)


def _scout(model: Model, trials: Trials, streams: Streams) -> np.ndarray:
    """theta[J, S, d]: draws that show roughly where each posterior lies, and its shape.

    With many parameters, importance sampling may end on a handful of points. Coordinates fitted to
    those would be nearly singular, so the prior lends its shape, shrunk about their centre.
    """
    found = importance.sample(model, trials, streams, _SCOUT_DRAWS)
    prior = model.space(trials.layout).prior_points
    lost = ~(found.diagnostics.ess[:, 0] >= _SCOUT_ESS * prior.shape[1])
    shape = (prior[:_SCOUT_DRAWS] - prior.mean(axis=0)) / 2
    found.theta[lost] = found.theta[lost].mean(axis=1, keepdims=True) + shape
    return found.theta


def _until_converged[Guide](
    attempt: Callable[[Guide | Posterior, Effort, Streams, slice], Posterior],
    guide: Guide | Posterior,
    streams: Streams,
    draws: int,
    size: int,
) -> Posterior:
    """Each attempt takes its coordinates from the guide, which is then the attempt before.

    It keeps the `carried` draws of each of the guide's chains, and runs for the rest.
    """
    carried = slice(0)
    effort = _FIRST._replace(thinning=-(-_LEAST_STEPS * (2 if size > _MANY else 1) // draws))
    for number in range(ATTEMPTS):
        guide = posterior = attempt(guide, effort, streams.fork(f"attempt {number}"), carried)
        if posterior.converged.all() or (harder := _harder(effort, posterior)) == effort:
            break
        checks, every = posterior.diagnostics, -(-harder.thinning // effort.thinning)
        sound = all(RULES[name](getattr(checks, name)).all() for name in ("divergences", "ebfmi"))
        carried = slice(every - 1, None, every) if sound else slice(0)
        effort = harder._replace(warm_up=effort.warm_up + _FIRST.warm_up)
    return posterior


def _harder(effort: Effort, failed: Posterior) -> Effort:
    """Smaller steps after a divergence, and as many more as the least ESS asks for."""
    checks = [c for c in (failed.diagnostics, failed.population_diagnostics) if c is not None]
    least = np.min([np.minimum(c.ess, c.ess_tail).min() for c in checks])
    diverged = failed.diagnostics.divergences.any()
    if diverged:
        effort = effort._replace(target_accept=1 - (1 - effort.target_accept) / 4)
    if not diverged or least < MIN_ESS:
        longer = int(np.ceil(np.fmax(1.5 * MIN_ESS / least, 2)))
        effort = effort._replace(thinning=min(longer * effort.thinning, _MOST_THINNING))
    return effort


def _place(population: Population, frame: Frame, run: Run) -> tuple[np.ndarray, np.ndarray]:
    """hyper[S, h] and theta[S, J, d] of a run's positions."""
    positions = np.ascontiguousarray(run.positions).reshape(-1, run.positions.shape[-1])
    point = new_point(frame)
    hyper = np.empty((len(positions), population.size))
    theta = np.empty((len(positions), *point.theta.shape))
    place_all(frame, positions, point, hyper, theta)
    return hyper, theta


def _by_chain(draws: np.ndarray) -> np.ndarray:
    return draws.reshape(CHAINS, -1, *draws.shape[1:])


def _threads(trials: Trials, d: int, workers: int) -> int:
    return workers if len(trials) * (d + 1) >= _THREAD_CELLS else 1
