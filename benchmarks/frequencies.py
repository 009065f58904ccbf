"""The exact posterior of model frequencies, beside the usual Gibbs sampler compiled with Numba.

Gibbs sampling alternates each subject's model with the frequencies. Each side's time is scaled to
the same effective sample size of its slowest frequency. Ours includes its pilot runs.
"""

from collections.abc import Iterator

import numba
import numpy as np
from harness import Result, compared, cores, main, timed
from scipy import special

from fastproto.checks.scores.frequencies import sample_frequencies
from fastproto.inference.convergence.mixing import mean_ess
from fastproto.kernels.streams import Streams

MODELS, EFFECTIVE_DRAWS = 12, 10_000


@numba.njit(fastmath=True)
def gibbs(evidence, sweeps, rng):
    draws, f = np.empty((sweeps, MODELS)), np.ones(MODELS)
    totals, counts = np.empty(MODELS), np.empty(MODELS)
    for s in range(sweeps):
        counts[:] = 1
        for n in range(len(evidence)):
            total = 0.0
            for k in range(MODELS):
                total += f[k] * evidence[n, k]
                totals[k] = total
            level, chosen = total * rng.random(), 0
            for k in range(MODELS - 1):
                chosen += totals[k] < level
            counts[chosen] += 1
        for k in range(MODELS):
            f[k] = rng.standard_gamma(counts[k])
        draws[s] = f / f.sum()
    return draws


def scaled_seconds(sample):
    seconds, draws = timed(sample)
    return seconds * EFFECTIVE_DRAWS / mean_ess(draws.T.reshape(MODELS, 4, -1)).min()


def against_gibbs(name, distance, quick):
    """Each model predicts a normal around its own corner, `distance` from the origin."""
    rng, subjects = np.random.default_rng(1), 100 if quick else 3000
    seen = distance * np.eye(MODELS)[rng.integers(MODELS, size=subjects)]
    evidence = special.softmax(distance * (seen + rng.normal(size=seen.shape)), axis=1)
    entrants = (
        lambda: gibbs(evidence, 40_000, rng),
        lambda: sample_frequencies(evidence, Streams.from_seed(1, 1))[0],
    )
    # The first turn compiles.
    theirs, ours = ([scaled_seconds(x) for _ in range(2 if quick else 4)][1:] for x in entrants)
    return compared(f"Gibbs / frequencies of 12 {name} models, {subjects:,} subjects", theirs, ours)


def run(quick: bool) -> Iterator[Result]:
    with cores(1):
        for name, distance in (("distinct", 5), ("overlapping", 1), ("nearly equal", 0.1)):
            yield against_gibbs(name, distance, quick)


if __name__ == "__main__":
    main(run)
