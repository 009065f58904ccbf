"""Leave-future-out beside the same algorithm run with Stan, and how the checks' cost grows.

Tuned Stan scores every trial in the run that fits. It has the same number of draws, the same
smoothing code and one core.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
from harness import Result, compared, cores, main, race, timed
from stan_peers import compiled, tuned

import fastproto as fp
from fastproto.checks.scores.psis import log_mean, smooth

MODEL = fp.Prototype(priors="chapter")  # as in the tuned program
MIN_TRIALS = 16


def tuned_terms(trials, seen, seed):
    """[trials, draws] log-likelihoods under a fit to the first `seen` trials."""
    found = tuned(trials, seed=seed, fitted=seen, pointwise=True)
    return found["log_lik"].reshape(-1, len(trials)).T


def stan_lfo(trials, seed):
    terms, fitted, elpd = tuned_terms(trials, MIN_TRIALS, seed), MIN_TRIALS, 0.0
    for t in range(MIN_TRIALS, len(trials)):
        weights, k = smooth(terms[fitted:t].sum(axis=0)[None])
        if k[0] > 0.7:
            terms, fitted = tuned_terms(trials, t, seed + t), t
            weights[:] = 1 / weights.size
        elpd += log_mean(terms[t], weights[0])
    return elpd


def race_subject(seed):
    """Our seconds, and Stan's."""
    trials = fp.simulate(MODEL, params={"r": 2, "q": 0.1}, seed=seed)
    fit = fp.fit(MODEL, trials, seed=seed)
    runs = [timed(lambda: fp.lfo(fit, min_trials=MIN_TRIALS, workers=1)) for _ in range(9)]
    seconds, elpd = timed(lambda: stan_lfo(trials, seed))
    np.testing.assert_allclose(runs[0][1].elpd, elpd, atol=0.5)  # mostly Stan's Monte Carlo error
    return np.median([own for own, _ in runs]), seconds


def against_stan(quick):
    compiled()
    ours, stan = np.transpose([race_subject(seed) for seed in range(1, 2 if quick else 8)])
    return compared("tuned Stan / LFO of 64 trials", list(stan), list(ours))


def pooled(quick):
    model, subjects, rng = fp.Prototype(), 6 if quick else 60, np.random.default_rng(1)
    params = {"log_r": rng.normal(0.4, 0.5, subjects), "log_q": rng.normal(-3, 1, subjects)}
    trials = fp.simulate(model, fp.Task.kruschke(blocks=38), n=subjects, params=params, seed=1)
    fits = [fp.fit(model, trials, pooling=x, seed=1, workers=1) for x in ("partial", "none")]
    together, apart = race(
        *(partial(fp.lfo, x, workers=1) for x in fits), repeats=1 if quick else 3
    )
    return compared(f"pooled LFO / unpooled, {subjects} x 304", together, apart)


def regressors(quick):
    model, fits = fp.Prototype(), []
    sizes = (38, 380) if quick else (38, 380, 3800)
    for blocks in sizes:
        trials = fp.simulate(
            model, fp.Task.kruschke(blocks=blocks), params={"r": 2, "q": 0.1}, seed=1
        )
        fits.append(fp.fit(model, trials, seed=1, draws=1000, workers=1))
    times = race(*(partial(fp.regressors, x, workers=1) for x in fits), repeats=1 if quick else 3)
    for blocks, (short, long) in zip(sizes, pairwise(times), strict=False):
        yield compared(f"regressors, {80 * blocks:,} trials / {8 * blocks:,}", long, short)


def run(quick: bool) -> Iterator[Result]:
    with cores(1):
        yield pooled(quick)
        yield from regressors(quick)
        yield against_stan(quick)


if __name__ == "__main__":
    main(run)
