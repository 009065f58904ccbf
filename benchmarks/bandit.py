"""A pooled Rescorla-Wagner fit beside tuned Stan with the same priors, at the same ESS.

The trials are simulated in the shape of hBayesDM's two-armed example: 20 people, 100 trials each,
and rewards of ±1. Stan is timed centred and not, and its best is the peer. Each sampler's time is
scaled to its smallest bulk ESS over the subjects' and the population's parameters.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from harness import Result, compared, cores, main, timed
from stan_peers import least_ess

import fastproto as fp
from fastproto.inference.stan.cmdstan import executable
from fastproto.inference.stan.runs import run_chains

MODEL = fp.RescorlaWagner()
ESS = 1000
TRUTH = {
    "pop_rate_mean": 0.36,
    "pop_rate_sd": 0.4,
    "pop_log_beta_mean": -0.2,
    "pop_log_beta_sd": 0.5,
}


def people(n: int) -> fp.Trials:
    task = fp.Task.bandit({"1": 0.6, "2": 0.4}, loss=-1)
    return fp.simulate(MODEL, task, n=n, pooling="partial", params=TRUTH, seed=1)


def ours(trials: fp.Trials, seed: int) -> tuple[float, np.ndarray]:
    """Seconds for an ESS of `ESS`, and each subject's posterior means."""
    seconds, fit = timed(partial(fp.fit, MODEL, trials, pooling="partial", seed=seed, workers=1))
    checks = fit.posterior.diagnostics, fit.posterior.population_diagnostics
    return seconds * ESS / min(x.ess.min() for x in checks), fit.posterior.theta.mean(axis=1)


def stan(
    program: Path, trials: fp.Trials, seed: int, centred: list[int]
) -> tuple[float, np.ndarray]:
    """The same, for trials of two options in equal, single series."""
    shape = trials.n_subjects, -1
    data = {
        "J": trials.n_subjects,
        "T": int(trials.counts[0]),
        "second": trials.column("response").reshape(shape).T,
        "reward": trials.reward.reshape(shape).T,
        "centred": centred,
    }
    rng = np.random.default_rng(seed)
    seconds, found = timed(partial(run_chains, program, data, rng, 4000, workers=1, warmup=150))
    return seconds * ESS / least_ess(found), found["theta"].mean(axis=(0, 1)).T


def race(name: str, trials: fp.Trials, repeats: int) -> Result:
    program = executable(Path(__file__).with_name("tuned_bandit.stan"), stanc_flags=["--O1"])
    _, means = ours(trials, 0)  # compiles
    with cores(1):
        tried = {x: stan(program, trials, 0, list(x)) for x in ((0, 0), (0, 1))}
        best = min(tried, key=lambda x: tried[x][0])
        np.testing.assert_allclose(tried[best][1], means, atol=0.15)  # the same posterior
        theirs = [stan(program, trials, seed + 1, list(best))[0] for seed in range(repeats)]
        mine = [ours(trials, seed + 1)[0] for seed in range(repeats)]
    return compared(f"tuned Stan / ours, pooled bandit, {name}, for an ESS of {ESS}", theirs, mine)


def run(quick: bool) -> Iterator[Result]:
    for n in (5,) if quick else (20, 100):
        yield race(f"{n} x 100", people(n), 1 if quick else 3)


if __name__ == "__main__":
    main(run)
