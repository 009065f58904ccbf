"""The confidence copula against Stan, in effective draws per second, on one core.

The peer is stan/confidence.stan, which integrates the latent normals out as fastproto does, and
works out the cutpoints' quantiles once for all trials. Its posterior must agree with ours.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from harness import Result, cores, main, timed

import fastproto as fp
from fastproto.inference.stan.cmdstan import executable

EXAMPLE = {"cutpoint": [-0.5, 0.5], "mu": 2.0, "sigma": 0.2}
THIRD = {"binary_intercept": 0.8, "rho_binary_rt": -0.3, "rho_partial": 0.4}
# The model, its parameters beside the example's, the trials, Stan's draws, and each run's rho.
CASES: dict[str, tuple[fp.Confidence, dict[str, Any], int, int, list[float]]] = {
    "two margins": (fp.Confidence(rt_margin="normal"), {}, 500, 4000, [-0.8, 0.0, 0.8]),
    "three margins": (
        fp.Confidence(rt_margin="normal", binary="choice"),
        THIRD,
        100,
        2000,
        [-0.5, 0.5],
    ),
}


def disagreement(fit: fp.Fit, peer: fp.Fit) -> float:
    """The largest gap between means, in combined Monte Carlo errors. It raises if too large."""
    ours, theirs = (x.summary().set_index("parameter") for x in (fit, peer))
    gaps = (ours["mean"] - theirs["mean"]).abs() / np.hypot(ours["mcse"], theirs["mcse"])
    if not (gaps.max() < 4 and (ours["sd"] / theirs["sd"] - 1).abs().max() < 0.15):
        raise AssertionError(f"The posteriors differ. Ours:\n{ours}\nStan's:\n{theirs}")
    return float(gaps.max())


def run(quick: bool) -> Iterator[Result]:
    executable("confidence")
    for name, (model, params, count, draws, correlations) in CASES.items():
        task, speeds, gaps = fp.Task.without_stimuli(trials=40 if quick else count), [], []
        for seed, rho in enumerate(correlations[:1] if quick else correlations):
            trials = fp.simulate(model, task, params=EXAMPLE | params | {"rho": rho}, seed=seed)
            fit = partial(fp.fit, model, trials, seed=seed, workers=1)
            with cores(1):
                ours = fit()  # compiles
                seconds = float(np.median([timed(fit)[0] for _ in range(3)]))
                peer_seconds, peer = timed(partial(fit, sampler="stan", draws=draws))
            least = [x.summary()["ess"].min() for x in (ours, peer)]
            speeds.append((least[0] / seconds, least[1] / peer_seconds))
            gaps.append(disagreement(ours, peer))
        fast, slow = np.median(speeds, axis=0)
        yield Result(
            f"confidence, {name}, {task.n_trials} trials, over integrated Stan",
            [a / b for a, b in speeds],
            detail=f"{fast:,.0f} and {slow:,.0f} effective draws/s; within {max(gaps):.1f} MCSE",
        )


if __name__ == "__main__":
    main(run)
