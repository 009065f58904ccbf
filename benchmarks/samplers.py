"""Effective draws per second beside Stan: emcee on one subject, and NUTS on a population.

That is the smallest bulk ESS over wall time, with warm-up and without compilation. Both sides
keep 4,000 draws on the same two cores. In the population, Stan takes whichever of its centred,
non-centred and mixed forms is fastest in untimed short runs on 15 of the subjects, whether or not
it diverges. Its timed run takes ten minutes or more.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import stan_peers
from harness import Result, cores, main, ratios, timed

import fastproto as fp
from fastproto.inference.stan.cmdstan import executable

CORES = 2
MODEL = fp.Prototype()
POPULATION = {
    "pop_log_r_mean": np.log(1.5),
    "pop_log_q_mean": np.log(0.15),
    "pop_log_r_sd": 0.5,
    "pop_log_q_sd": 0.5,
}
FORMS = {"non-centred": (False, False), "centred": (True, True), "mixed": (True, False)}


def fit_rate(trials: fp.Trials, seed: int, **options: str) -> float:
    seconds, fit = timed(partial(fp.fit, MODEL, trials, seed=seed, workers=CORES, **options))
    if not fit.converged:
        raise RuntimeError(fit.verdict())
    return float(fit.summary()["ess"].min()) / seconds


def tuned_rate(trials: fp.Trials, seed: int, **options: object) -> float:
    seconds, found = timed(partial(stan_peers.tuned, trials, seed=seed, workers=CORES, **options))
    return stan_peers.least_ess(found) / seconds


def beside(name: str, ours: list[float], peer: list[float], target: str, note: str = "") -> Result:
    detail = f"{np.median(ours):,.0f} against {np.median(peer):,.1f} effective draws a second{note}"
    return Result(name, ratios(ours, peer), target, detail)


def one_subject(quick: bool) -> Iterator[Result]:
    trials = fp.simulate(MODEL, params={"r": 2, "q": 0.1}, seed=1)
    entrants = (
        partial(fit_rate, sampler="emcee"),
        tuned_rate,
        partial(fit_rate, sampler="stan"),
    )
    for rate in entrants[:2]:  # compiles, and imports
        rate(trials, 0)
    executable("prototype")
    rounds = [[rate(trials, seed) for rate in entrants] for seed in range(1 if quick else 5)]
    ours, tuned, dense = map(list, zip(*rounds, strict=True))
    yield beside("emcee, 64 trials / tuned Stan", ours, tuned, ">= 10")
    yield beside("emcee, 64 trials / reference Stan", ours, dense, "")


def population(quick: bool) -> Iterator[Result]:
    subjects, length = (4, 32) if quick else (60, 300)
    task = fp.Task.kruschke(blocks=-(-length // 8))
    trials = fp.simulate(MODEL, task, n=subjects, params=POPULATION, pooling="partial", seed=1)
    trials = trials.head(length)
    fit_rate(trials, 0, pooling="partial")  # compiles
    ours = [fit_rate(trials, seed, pooling="partial") for seed in range(1 if quick else 3)]
    few = trials.take(slice(15))
    best = max(
        FORMS,
        key=lambda name: tuned_rate(
            few, 1, pooled=True, centred=FORMS[name], draws=1000, warmup=250
        ),
    )
    peer = tuned_rate(trials, 1, pooled=True, centred=FORMS[best])
    name = f"population of {subjects} x {length} / tuned Stan"
    yield beside(name, ours, [peer] * len(ours), ">= 10", f"; Stan {best}, one run")


def check_peer() -> None:
    """A race means nothing unless the peer computes the same likelihood."""
    trials = fp.simulate(MODEL, n=2, seed=1)
    found = stan_peers.tuned(trials, seed=1, pooled=True, pointwise=True, draws=40, warmup=150)
    ours = MODEL.pointwise(trials, found["theta"][0].swapaxes(0, 1))
    np.testing.assert_allclose(found["log_lik"][0].reshape(ours.shape), ours, atol=1e-6)


def run(quick: bool) -> Iterator[Result]:
    check_peer()
    with cores(CORES):
        yield from one_subject(quick)
        yield from population(quick)


if __name__ == "__main__":
    main(run)
