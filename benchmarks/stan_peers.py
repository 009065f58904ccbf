"""Tuned Stan, the peer of the benchmarks: the plain prototype model and nothing else.

It starts from Pathfinder and so needs only half of Stan's default warm-up. Call `compiled()`
before timing anything.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

import fastproto as fp
from fastproto.inference.stan.cmdstan import executable
from fastproto.inference.stan.runs import run_chains


@cache
def compiled() -> Path:
    return executable(Path(__file__).with_name("tuned_prototype.stan"), stanc_flags=["--O1"])


def tuned(
    trials: fp.Trials,
    *,
    seed: int,
    pooled: bool = False,
    centred: Sequence[bool] = (False, False),
    correlated: bool = False,
    fitted: int | None = None,
    pointwise: bool = False,
    draws: int = 4000,
    warmup: int = 500,
    workers: int = 1,
) -> dict[str, np.ndarray]:
    """Sample `fp.Prototype()`'s posterior, for subjects with one complete series of T trials each.

    Args:
        centred: if pooled, whether log r and log q are sampled as they are, or as z-scores.
        fitted: fit only so many of each subject's trials.
        pointwise: also score all T trials, as leave-future-out needs.

    Returns:
        ``[chains, draws / chains, ...]`` arrays: ``theta`` [J, 2], which is log r and log q;
        ``pop_mean`` [2] and ``pop_sd`` [2] if pooled; ``log_lik`` [J, T] if pointwise; and
        the number of ``divergences``.
    """
    shape = (trials.n_subjects, int(trials.counts[0]))
    is_plain = len(trials.layout.features) == len(trials.layout.categories) == 2
    if not is_plain or (trials.restart != (np.arange(len(trials)) % shape[1] == 0)).any():
        raise ValueError("Tuned Stan takes two features, two categories and equal, single series.")
    data = {
        "J": shape[0],
        "T": shape[1],
        "x": trials.features[:, 0].reshape(shape),
        "y": trials.features[:, 1].reshape(shape),
        "feedback": trials.column("feedback").reshape(shape),
        "response": trials.column("response").reshape(shape),
        "pooled": int(pooled),
        "centred": list(map(int, centred)) if pooled else [],
        "correlated": int(correlated),
        "fitted": shape[1] if fitted is None else fitted,
        "pointwise": int(pointwise),
    }
    rng = np.random.default_rng(seed)
    found = run_chains(compiled(), data, rng, draws, workers=workers, warmup=warmup)
    return found | {"theta": found["theta"].swapaxes(2, 3)}


def least_ess(found: dict[str, np.ndarray]) -> float:
    """The smallest bulk ESS over the subjects' and the population's parameters."""
    from arviz_stats.base import array_stats

    names = ("theta", "pop_mean", "pop_sd", "correlation")
    arrays = [found[name] for name in names if name in found]
    each = [array_stats.ess(x, chain_axis=0, draw_axis=1, method="bulk") for x in arrays if x.size]
    return float(min(ess.min() for ess in each))
