"""Time to a converged fit, on one core, beside NUTS and tuned Stan.

All three have the chapter's priors and the one-variance form of the filter. Times include the
warm-up and the checks, and leave out compilation. A whole Stan run on a population takes ten
minutes, so it gets a run too short to pass, and its ratio is a lower bound.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import stan_peers
from harness import Result, compared, cores, main, timed
from look_alikes import crossley, kruschke, many_features, seconds_to_pass

import fastproto as fp

MODEL = fp.Prototype(priors="chapter")
SHORT = {"pooled": True, "centred": (True, False), "warmup": 40, "draws": 120}


def one_subject(repeats: int) -> Iterator[Result]:
    trials = fp.simulate(MODEL, params={"r": 2, "q": 0.1}, seed=1)
    ours, nuts = (partial(seconds_to_pass, MODEL, trials, sampler=x) for x in ("auto", "nuts"))

    def stan(seed: int) -> float:
        seconds, found = timed(partial(stan_peers.tuned, trials, seed=seed, draws=1200, warmup=150))
        return seconds * min(1, 400 / stan_peers.least_ess(found))

    runs = [[each(seed) for each in (ours, nuts, stan)] for seed in range(repeats + 1)]
    mine, *peers = map(list, zip(*runs[1:], strict=True))  # the first compiles
    yield compared("NUTS / ours, one subject", peers[0], mine)
    yield compared("tuned Stan, scaled to an ESS of 400 / ours, one subject", peers[1], mine)


def attention(features: int, repeats: int) -> Result:
    """NUTS takes its gradients by differences. Its time counts even if it does not converge."""
    model = fp.Prototype(attention=True)
    subjects = [many_features(model, features, seed) for seed in range(1, repeats + 1)]
    fp.fit(model, subjects[0].head(8), sampler="smc", seed=0, workers=1)  # compiles
    ours = [seconds_to_pass(model, trials, 1) for trials in subjects]
    fit = partial(fp.fit, model, sampler="nuts", seed=1, workers=1)
    nuts = [timed(partial(fit, trials))[0] for trials in subjects]
    return compared(f"NUTS / ours, one subject with {features} attention weights", nuts, ours)


def population(name: str, trials: fp.Trials, repeats: int) -> Iterator[Result]:
    fit = partial(seconds_to_pass, MODEL, pooling="partial")
    ours = [fit(trials, seed) for seed in range(repeats)]
    nuts = [fit(trials, seed, sampler="nuts") for seed in range(repeats)]
    stan = [timed(partial(stan_peers.tuned, trials, seed=x, **SHORT))[0] for x in range(repeats)]
    yield compared(f"NUTS / ours, {name}", nuts, ours)
    yield compared(f"tuned Stan, at least / ours, {name}", stan, ours)


def check_peer() -> None:
    """Check that the peer computes the same likelihood, without which timings mean nothing."""
    trials = fp.simulate(MODEL, n=2, seed=1)
    found = stan_peers.tuned(trials, seed=1, pooled=True, pointwise=True, draws=40, warmup=150)
    ours = MODEL.pointwise(trials, found["theta"][0].swapaxes(0, 1))
    np.testing.assert_allclose(found["log_lik"][0].reshape(ours.shape), ours, atol=1e-6)


def run(quick: bool) -> Iterator[Result]:
    check_peer()
    repeats, few = (1, slice(4)) if quick else (3, slice(None))
    for sampler in ("gibbs", "nuts"):  # compiles
        seconds_to_pass(MODEL, kruschke(4).head(32), 0, pooling="partial", sampler=sampler)
    with cores(1):
        yield from one_subject(2 * repeats)
        yield attention(*(2, 1) if quick else (30, 2))
        yield from population("40 x 304, pooled", kruschke(40).take(few), repeats)
        yield from population("like crossley, pooled", crossley().take(few), repeats)


if __name__ == "__main__":
    main(run)
