"""PSIS leave-future-out of one 64-trial subject, beside the same algorithm run with Stan.

The peer is tuned Stan, which scores every trial in the run that fits, and it has the same number
of draws and the same smoothing code. Both run on one core.
"""

from collections.abc import Iterator

import numpy as np
from harness import Result, cores, main, race
from stan_peers import compiled, tuned

import fastproto as fp
from fastproto.checks.psis import log_mean, smooth

MIN_TRIALS = 16


def stan_lfo(trials, seed):
    """The score, and the number of refits."""

    def fit(seen):
        found = tuned(trials, seed=seed + seen, fitted=seen, pointwise=True)
        return found["log_lik"].reshape(-1, len(trials)).T

    terms, fitted, elpd, refits = fit(MIN_TRIALS), MIN_TRIALS, 0.0, 0
    for t in range(MIN_TRIALS, len(trials)):
        weights, k = smooth(terms[fitted:t].sum(axis=0)[None])
        if k[0] > 0.7:
            terms, fitted, refits = fit(t), t, refits + 1
            weights[:] = 1 / weights.size
        elpd += log_mean(terms[t], weights[0])
    return elpd, refits


def race_subject(seed):
    """Our seconds, Stan's seconds, and the refits of each."""
    model, found = fp.Prototype(), {}
    trials = fp.simulate(model, params={"r": 2, "q": 0.1}, seed=seed)
    fit = fp.fit(model, trials, seed=seed)
    ours, peer = race(
        lambda: found.update(ours=fp.lfo(fit, min_trials=MIN_TRIALS, workers=1)),
        lambda: found.update(peer=stan_lfo(trials, seed)),
        repeats=3,
    )
    np.testing.assert_allclose(found["ours"].elpd, found["peer"][0], atol=0.3)
    return np.median(ours), np.median(peer), found["ours"].refits, found["peer"][1]


def run(quick: bool) -> Iterator[Result]:
    compiled()
    with cores(1):
        ours, peer, *refits = np.array([race_subject(s) for s in range(2 if quick else 10)]).T
    detail = (
        f"{np.median(ours) * 1e3:.3g} ms against {np.median(peer):.3g} s; {refits[0].sum():.0f} "
        f"and {refits[1].sum():.0f} refits in {len(ours)} subjects"
    )
    yield Result("PSIS-LFO / tuned Stan", list(peer / ours), ">= 100", detail)


if __name__ == "__main__":
    main(run)
