"""The confidence copula against Stan, in effective draws per second, on one core.

The peers are the construction with a latent uniform for each discrete outcome, and the reference
program, which integrates it out as fastproto does. Their posteriors must agree with ours.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from arviz_stats.base import array_stats
from harness import Result, cores, main, timed

import fastproto as fp
from fastproto.inference.stan.cmdstan import executable
from fastproto.inference.stan.runs import run_chains

LATENT = Path(__file__).with_name("latent_uniform.stan")
EXAMPLE = {"cutpoint": [-0.5, 0.5], "mu": 2.0, "sigma": 0.2}
THIRD = {"binary_intercept": 0.8, "rho_binary_rt": -0.3, "rho_partial": 0.4}


def latent(trials: fp.Trials, seed: int, draws: int) -> dict[str, np.ndarray]:
    """[chains, steps] of each parameter, by fastproto's names."""
    binary = trials.response is not None
    data = {
        "N": len(trials),
        "L": len(trials.layout.levels),
        "binary": int(binary),
        "rt": trials.rt,
        "rating": trials.column("confidence") + 1,
        "response": trials.column("response") + 1 if binary else [],
    }
    found = run_chains(executable(LATENT), data, np.random.default_rng(seed), draws)
    named = {f"cutpoint_{k + 1}": x for k, x in enumerate(found["cutpoint"].transpose(2, 0, 1))}
    named |= {name: found[name] for name in ("mu", "sigma", "rho")}
    if binary:
        named["binary_intercept"] = found["binary_intercept"][..., 0]
        named |= {name: found[name] for name in ("rho_binary_rt", "rho_confidence_binary")}
    return named


def integrated(trials: fp.Trials, seed: int, draws: int) -> dict[str, np.ndarray]:
    model = fp.Confidence(rt_margin="normal")
    fit = fp.fit(model, trials, sampler="stan", draws=draws, seed=seed, workers=1)
    return {name: x.reshape(4, -1) for name, x in fit.draws.items()}


def disagreement(fit: fp.Fit, peer: dict[str, np.ndarray]) -> float:
    """The largest gap between means, in combined Monte Carlo errors. It raises if too large."""
    ours, gaps = fit.summary().set_index("parameter"), []
    for name, x in peer.items():
        error = array_stats.mcse(x, chain_axis=0, draw_axis=1, method="mean")
        gaps.append(abs(x.mean() - ours["mean"][name]) / np.hypot(error, ours["mcse"][name]))
        if not (gaps[-1] < 4 and abs(x.std() / ours["sd"][name] - 1) < 0.15):
            raise AssertionError(f"Stan's {name} is {x.mean()} ± {x.std()}. Ours:\n{ours}")
    return float(max(gaps))


def run(quick: bool) -> Iterator[Result]:
    task = fp.Task.without_stimuli(trials=60 if quick else 500)
    draws = 2000 if quick else 4000
    executable(LATENT), executable("confidence")
    for name, peer, binary, target in (
        ("two margins, over latent-uniform Stan", latent, None, ">= 500"),
        ("two margins, over integrated Stan", integrated, None, ">= 10"),
        ("three margins, over latent-uniform Stan", latent, "choice", ""),
    ):
        model, speeds, gaps = fp.Confidence(rt_margin="normal", binary=binary), [], []
        for seed, rho in enumerate([-0.8] if quick else [-0.8, 0.0, 0.8]):
            params = EXAMPLE | {"rho": rho} | (THIRD if binary else {})
            trials = fp.simulate(model, task, params=params, seed=seed)
            ours = partial(fp.fit, model, trials, seed=seed, workers=1)
            with cores(1):
                fit = ours()  # compiles
                seconds = float(np.median([timed(ours)[0] for _ in range(3)]))
                peer_seconds, found = timed(partial(peer, trials, seed, draws))
            ess = [array_stats.ess(x, chain_axis=0, draw_axis=1) for x in found.values()]
            speeds.append((fit.summary()["ess"].min() / seconds, min(ess) / peer_seconds))
            gaps.append(disagreement(fit, found))
        fast, slow = np.median(speeds, axis=0)
        detail = f"{fast:,.0f} and {slow:,.1f} effective draws/s; means within {max(gaps):.1f} MCSE"
        yield Result(f"confidence, {name}", [a / b for a, b in speeds], target, detail)


if __name__ == "__main__":
    main(run)
