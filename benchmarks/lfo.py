"""PSIS leave-future-out of one 64-trial subject, beside the same algorithm run with Stan.

There are two peers. The reference program fits, and then scores the draws. Tuned Stan scores every
trial in the run that fits. All have the same number of draws, the same smoothing code and one core.
"""

from collections.abc import Iterator

import numpy as np
from harness import Result, cores, main, timed
from stan_peers import compiled, tuned

import fastproto as fp
from fastproto.checks.scores.psis import log_mean, smooth
from fastproto.inference.stan import scoring as stan_scoring
from fastproto.inference.stan.cmdstan import executable

MODEL = fp.Prototype()
MIN_TRIALS = 16


def reference_terms(trials, seen, seed):
    """[trials, draws] log-likelihoods under a fit to the first `seen` trials."""
    fit = fp.fit(MODEL, trials.head(seen), sampler="stan", seed=seed, workers=1)
    return stan_scoring.pointwise(MODEL, trials, fit.posterior.theta).T


def tuned_terms(trials, seen, seed):
    found = tuned(trials, seed=seed, fitted=seen, pointwise=True)
    return found["log_lik"].reshape(-1, len(trials)).T


PEERS = {"reference Stan": reference_terms, "tuned Stan": tuned_terms}


def stan_lfo(fit_and_score, trials, seed):
    """The score, and the number of refits."""
    terms, fitted, elpd, refits = fit_and_score(trials, MIN_TRIALS, seed), MIN_TRIALS, 0.0, 0
    for t in range(MIN_TRIALS, len(trials)):
        weights, k = smooth(terms[fitted:t].sum(axis=0)[None])
        if k[0] > 0.7:
            terms, fitted, refits = fit_and_score(trials, t, seed + t), t, refits + 1
            weights[:] = 1 / weights.size
        elpd += log_mean(terms[t], weights[0])
    return elpd, refits


def race_subject(seed):
    """Seconds and refits: ours, then each peer's."""
    trials = fp.simulate(MODEL, params={"r": 2, "q": 0.1}, seed=seed)
    fit = fp.fit(MODEL, trials, seed=seed)
    runs = [timed(lambda: fp.lfo(fit, min_trials=MIN_TRIALS, workers=1)) for _ in range(9)]
    ours = runs[0][1]
    found = [(np.median([seconds for seconds, _ in runs]), ours.refits)]
    for peer in PEERS.values():
        seconds, (elpd, refits) = timed(lambda peer=peer: stan_lfo(peer, trials, seed))
        np.testing.assert_allclose(
            ours.elpd, elpd, atol=0.5
        )  # mostly the Monte Carlo error of Stan
        found.append((seconds, refits))
    return found


def run(quick: bool) -> Iterator[Result]:
    compiled()
    executable("prototype")
    with cores(1):
        race_subject(0)  # untimed, for the imports
        found = np.array([race_subject(seed) for seed in range(1, 2 if quick else 11)])
    (ours, our_refits), *peers = found.transpose(1, 2, 0)
    for name, (seconds, refits) in zip(PEERS, peers, strict=True):
        detail = (
            f"{np.median(ours) * 1e3:.3g} ms against {np.median(seconds):.3g} s; "
            f"{our_refits.sum():.0f} and {refits.sum():.0f} refits in {len(ours)} subjects"
        )
        yield Result(f"PSIS-LFO / {name}", list(seconds / ours), ">= 100", detail)


if __name__ == "__main__":
    main(run)
