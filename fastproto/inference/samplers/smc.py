"""Sequential Monte Carlo, for one subject with many parameters. It needs no gradient.

`CHAINS` groups of particles move in lockstep, so that each step is one batch of the likelihood.

1. Anneal. The particles start from the prior. Each stage raises the power of the likelihood by as
   much as leaves half of them effective, resamples each group within itself, and moves them.
2. Warm up. At the full likelihood the kernel is refitted until the particles stop drifting.
3. Sample. Each particle goes on as a Markov chain whose kernel is fixed. A run that fails its
   checks gives the next, longer one a better kernel.

A move is a Metropolis-Hastings step with the Student-t preconditioned Crank-Nicolson proposal
(tpCN), which leaves a fitted Student-t invariant. With a step size of 1 it is an independence
sampler, and with a small one a random walk. Each group's Student-t is fitted to the other groups,
because one that is fitted to the particles that it moves holds them where they are. After the
annealing it may be a mixture, which follows a curved ridge and lets particles jump between modes.

No particle passes between groups, so nested R-hat can compare them. It cannot see a drift that they
share, so the reported R-hat is at least that between a run and the one before.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from fastproto.data.trials import Trials
from fastproto.inference.convergence import RULES, worth_extending
from fastproto.inference.density import unusable_likelihood
from fastproto.inference.posterior import CHAINS, Posterior
from fastproto.inference.samplers.chains import subject_posterior
from fastproto.inference.samplers.proposal import Proposal
from fastproto.inference.samplers.target import Target
from fastproto.inference.samplers.weighting import LOG_IMPOSSIBLE, weigh
from fastproto.kernels.sampling.resampling import resample
from fastproto.kernels.streams import Streams
from fastproto.models.binding import BoundModel
from fastproto.models.model import Model
from fastproto.parallel import thread_map, threads_for

MOST_THINNING = 512

_PARTICLES = 64  # in a group, or two for each coordinate if that is more
_MOST_STAGES = 200
_EFFECTIVE = 0.5  # the share of the particles that stay effective in a stage
_LEAST_WINDOWS, _MOST_WINDOWS = 4, 64  # of the warm-up, after each of which the kernel is refitted
# A stage or window ends when acceptance rate × step size² sums to so much, or after so many moves.
_STAGE, _WINDOW = (0.7, 24), (2.0, 64)
_ACCEPTANCE = 0.3
_COMPONENTS, _JUMPS = 6, 0.4  # of a mixture, and the share of its moves that may change component
_MOST_FOR_EARLY_MIXTURE = 16  # coordinates; with more, a fit in each window would cost too much
_USUAL_EVALUATIONS = 20_000  # for each coordinate; they decide whether float32 repays compiling
_WANTED_ESS = 1600  # at which nested R-hat seldom fails by chance, even with many parameters
_AUTOCORRELATION_TIME = 12  # of a normal posterior, times the squared step size
_LOG_PRIOR, _LOG_LIKELIHOOD, _POINTS = 0, 1, slice(2, None)  # the rows of a state


class _Particles:
    """The particles, and the kernel that moves them.

    Attributes:
        state: [CHAINS, 2 + d, n] each particle's log prior, log-likelihood and coordinates.
    """

    def __init__(self, target: Target, stream: Streams) -> None:
        self.target, self.stream, self.random = target, stream, stream.fork("moves").generator()
        self.d = target.space.dimension
        self.n = max(_PARTICLES, 16 * math.ceil(self.d / 8))
        theta = target.space.draw(stream.fork("prior").split(CHAINS), self.n)
        self.state = self.evaluate(target.coordinates.points(theta))
        if self.state[:, _LOG_LIKELIHOOD].max() == LOG_IMPOSSIBLE:
            raise unusable_likelihood(target.bound.model, target.bound.trials, 0, theta[0, 0])
        self.power, self.step_size = 0.0, 1.0
        self.kernel = target.prior.take([0] * CHAINS)

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        """The state at ``points[CHAINS, d, n]``."""
        terms = np.vstack(self.target.terms(np.hstack(list(points))[None]))
        return np.concatenate([terms.reshape(2, CHAINS, -1).swapaxes(0, 1), points], axis=1)

    def fit_kernel(self, states: list[np.ndarray], *, mixture: bool = False) -> None:
        """Fit one Student-t, or a `mixture` if that predicts the held-out groups better."""
        points = np.concatenate(states[:: len(states) // 32 + 1], axis=2)[:, _POINTS]
        others = np.stack([np.hstack(list(np.delete(points, x, axis=0))) for x in range(CHAINS)])
        equal = np.full(others[:, 0].shape, 1 / others.shape[2])
        kernels = [Proposal.fit(others, equal)]
        if mixture:
            own = self.stream.fork("mixture").split(CHAINS)
            kernels.append(Proposal.fit_mixture(others, equal, _COMPONENTS, own))
            kernels.sort(key=lambda kernel: -kernel.log_density(points).mean())
        self.kernel = kernels[0]

    def anneal(self) -> None:
        visited: list[np.ndarray] = []
        for stage in range(_MOST_STAGES):
            log_likelihood = self.state[:, _LOG_LIKELIHOOD]
            least_ess = _EFFECTIVE * np.count_nonzero(log_likelihood > LOG_IMPOSSIBLE)
            remaining = (1 - self.power) * log_likelihood
            increment = weigh(remaining.reshape(1, -1), least_ess).power.item()
            self.power += increment * (1 - self.power)
            keys = self.stream.fork(f"stage {stage}").split(CHAINS).keys
            self.state = resample(keys, self.state, weigh(increment * remaining).normalised, self.n)
            before, visited = visited, self.mix(*_STAGE)
            self.fit_kernel(before[len(before) // 2 :] + visited)
            if increment == 1:
                break
        self.power = 1.0

    def warm_up(self) -> list[np.ndarray]:
        """The states of its second half. It ends once the last quarter matches the second."""
        windows: list[list[np.ndarray]] = []

        def between(start: float, stop: float) -> list[np.ndarray]:
            chosen = windows[int(start * len(windows)) : math.ceil(stop * len(windows))]
            return [state for window in chosen for state in window]

        while len(windows) < _MOST_WINDOWS:
            visited = self.mix(*_WINDOW)
            windows.append(visited[:: -(len(visited) // 4 + 1)])
            self.fit_kernel(between(0.5, 1), mixture=self.d <= _MOST_FOR_EARLY_MIXTURE)
            if len(windows) >= _LEAST_WINDOWS and RULES["r_hat"](
                _r_hat_between(between(0.25, 0.5), between(0.75, 1))
            ):
                break
        return between(0.5, 1)

    def mix(self, mixing: float, most_moves: int) -> list[np.ndarray]:
        """The states after each of some moves, during which the step size is tuned."""
        visited: list[np.ndarray] = []
        while mixing > 0 and len(visited) < most_moves:
            acceptance = self.move()
            mixing -= acceptance * self.step_size**2
            self.step_size = min(self.step_size * math.exp(acceptance - _ACCEPTANCE), 1)
            visited.append(self.state)
        return visited

    def move(self) -> float:
        """One step of every particle. Returns the share that was accepted, apart from jumps."""
        random, each = self.random, (CHAINS, 1, self.n)
        size = np.minimum(self.step_size * random.uniform(0.4, 1.6, each), 1)
        jumps = random.random(each) < (_JUMPS if self.kernel.share.shape[1] > 1 else 0)
        points, log_ratio = self.kernel.crank_nicolson(self.state[:, _POINTS], size, jumps, random)
        proposed = self.evaluate(points)
        change = proposed[:, : _POINTS.start] - self.state[:, : _POINTS.start]
        log_ratio += change[:, _LOG_PRIOR] + self.power * change[:, _LOG_LIKELIHOOD]
        accepted = -random.standard_exponential(each) < log_ratio[:, None]
        self.state = np.where(accepted, proposed, self.state)
        return float(accepted[~jumps].mean())


def sample(
    model: Model,
    trials: Trials,
    streams: Streams,
    draws: int,
    *,
    workers: int = 1,
    progress: str | None = None,
) -> Posterior:
    """The posterior of one subject."""
    exact = model.bind(trials)
    fast = exact.for_sampling(_USUAL_EVALUATIONS * exact.space.dimension)
    posterior = _sample(fast, streams, draws, workers, progress)
    if fast.fails_in_float32(posterior.theta).any():
        return _sample(exact, streams, draws, workers, progress)
    return posterior


def _sample(
    bound: BoundModel, streams: Streams, draws: int, workers: int, progress: str | None
) -> Posterior:
    target, model, layout = Target(bound), bound.model, bound.trials.layout
    particles = _Particles(target, streams)
    step = partial(particles.evaluate, particles.state[:, _POINTS])
    target.threads = threads_for(step, min(workers, CHAINS))
    particles.anneal()
    before, per_chain = particles.warm_up(), draws // CHAINS
    kept = math.ceil(per_chain / particles.n)

    def advance(_: int) -> np.ndarray:
        for _ in range(thinning):
            particles.move()
        return particles.state

    particles.fit_kernel(before, mixture=True)
    particles.mix(*_WINDOW)
    thinning = math.ceil(_WANTED_ESS / draws * _AUTOCORRELATION_TIME / particles.step_size**2)
    thinning = min(thinning, MOST_THINNING)
    while True:
        states = thread_map(advance, range(kept), workers=1, progress=progress)
        # Laid out particle by particle, a group reads as one chain with its true autocorrelation.
        points = np.stack(states, axis=3)[:, _POINTS].reshape(CHAINS, particles.d, -1)
        theta = target.theta(points[..., :per_chain])
        posterior = subject_posterior("smc", model, layout, theta, nested=True)
        r_hat = np.maximum(posterior.diagnostics.r_hat, _r_hat_between(before, states))
        posterior = replace(posterior, diagnostics=replace(posterior.diagnostics, r_hat=r_hat))
        ess = posterior.least_ess
        if posterior.converged[0] or not worth_extending(ess, MOST_THINNING / thinning):
            return posterior
        before, thinning = states, math.ceil(thinning * np.clip(_WANTED_ESS / ess, 1.3, 2))
        particles.fit_kernel(before, mixture=True)
        particles.mix(*_STAGE)


def _r_hat_between(first: list[np.ndarray], second: list[np.ndarray]) -> float:
    """The largest nested R-hat of two series of states, over the rows of a state."""
    one, other = (np.concatenate(states, axis=2) for states in (first, second))
    between = np.square(one.mean(axis=(0, 2)) - other.mean(axis=(0, 2))) / 2
    within = (one.var(axis=(0, 2)) + other.var(axis=(0, 2))) / 2
    return float(np.sqrt(1 + between / (within + 1e-24))[_LOG_LIKELIHOOD:].max())
