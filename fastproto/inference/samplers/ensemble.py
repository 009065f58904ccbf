"""emcee, as `CHAINS` independent ensembles.

Walkers of one ensemble are not independent, so they are never compared with each other. Each
ensemble finds the posterior from the prior by its own short importance run, and starts from a
Student-t that is wider than what it found. It then mixes two moves: differential evolution, and an
independent proposal from a mixture, which leads from peak to peak. Nested R-hat compares the
ensembles. Where the likelihood is rugged they share one wide search, and another one checks them.

A run that fails its diagnostics becomes the warm-up of one twice as long, unless even a thinning of
`MOST_THINNING` would not be enough. The first run is short, so it is also extended if it passes
with an ESS below a quarter of its draws.
"""

from typing import Any

import emcee
import numpy as np

from fastproto.data.trials import Trials
from fastproto.inference.convergence import worth_extending
from fastproto.inference.density import LogPosterior
from fastproto.inference.posterior import CHAINS, Posterior
from fastproto.inference.samplers import importance
from fastproto.inference.samplers.chains import subject_posterior
from fastproto.inference.samplers.proposal import Proposal
from fastproto.inference.samplers.search.ruggedness import is_rugged
from fastproto.kernels.streams import Streams
from fastproto.models.model import Model
from fastproto.parallel import thread_map, threads_for

MOST_THINNING = 256

_WALKERS = 64  # of an ensemble: they fill the lanes, but cannot converge without moving
_WARM_UP = 6  # in kept steps
_COMPONENTS = 6


class _BatchedSampler(emcee.EnsembleSampler):
    def compute_log_prob(self, coords: np.ndarray) -> tuple[np.ndarray, None]:
        """Evaluate the batch directly. emcee's own method inspects each walker in Python."""
        return self.log_prob_fn(coords), None


class _Ensemble:
    def __init__(self, density: LogPosterior, points: np.ndarray, stream: Streams) -> None:
        self.density, self.stream = density, stream
        self.walkers = max(_WALKERS, 2 * density.ndim + 2)
        random = np.random.RandomState(np.random.MT19937(int(stream.keys[0])))
        wide = Proposal.fit_equally(points)
        start = wide.draw_independently(self.walkers, random)[0].T
        self.state = emcee.State(start, random_state=random.get_state())
        self.fit_proposal(points)

    def fit_proposal(self, points: np.ndarray) -> None:
        """Fit the independence proposal to ``points[n, d]``. It is then fixed for the run."""
        mixture = Proposal.fit_draws(points[None], _COMPONENTS, self.stream.fork("mixture"))

        def propose(walkers: np.ndarray, random: np.random.RandomState) -> tuple[Any, Any]:
            proposed = mixture.draw_independently(len(walkers), random)[0].T
            log_q = mixture.log_density(np.vstack([walkers, proposed]).T[None]).reshape(2, -1)
            return proposed, log_q[0] - log_q[1]

        moves = [(emcee.moves.MHMove(propose), 0.7), (emcee.moves.DEMove(), 0.3)]
        sampler = _BatchedSampler(self.walkers, self.density.ndim, self.density, moves=moves)
        self.steps = sampler.sample(
            self.state, iterations=None, store=False, skip_initial_state_check=True
        )

    @np.errstate(invalid="ignore")  # a walker may start where the likelihood is zero
    def advance(self, steps: int) -> np.ndarray:
        """The ``[walkers, d]`` positions after that many more steps."""
        for _ in range(steps):
            self.state = next(self.steps)
        return self.state.coords.copy()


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
    density, own = LogPosterior(model, trials), streams.split(CHAINS)
    points = model.space(trials.layout).prior_points[:_WALKERS]
    threads = threads_for(lambda: density(points), workers, copies=CHAINS)
    pilots = 1 if is_rugged(model, trials)[0] else CHAINS
    copies = trials.take([0] * pilots)
    rough = importance.rough_draws(model, copies, own[:pilots].fork("scout"), workers=threads)
    ensembles = [_Ensemble(density, rough[i % pilots], own[i : i + 1]) for i in range(CHAINS)]
    walkers, per_chain = ensembles[0].walkers, draws // CHAINS

    def run(kept: int, thinning: int) -> np.ndarray:
        """Sample [CHAINS, walkers, kept, d]. Threads join at each kept step, for Ctrl-C."""

        def advance(_: int) -> list[np.ndarray]:
            return thread_map(lambda one: one.advance(thinning), ensembles, workers=threads)

        return np.stack(thread_map(advance, range(kept), workers=1, progress=progress), axis=2)

    thinning = first = min(density.ndim + 1, 16)
    theta = run(_WARM_UP, thinning)[:, :, 1:].reshape(CHAINS, -1, density.ndim)
    while True:
        for ensemble, points in zip(ensembles, theta, strict=True):
            ensemble.fit_proposal(points)
        # Concatenating the walkers gives one chain per ensemble, with its true autocorrelation.
        theta = run(-(-per_chain // walkers), thinning).reshape(CHAINS, -1, density.ndim)
        theta = theta[:, :per_chain]
        posterior = subject_posterior("emcee", model, trials.layout, theta, nested=True)
        high_ess = posterior.diagnostics.ess.min() > draws / 4
        enough = posterior.converged[0] and (high_ess or thinning > first)
        if enough or not worth_extending(posterior.least_ess, MOST_THINNING / thinning):
            return posterior
        thinning *= 2
