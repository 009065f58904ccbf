"""Correlated populations on one core: beside independent ones, at many subjects, and beside Stan.

Each fit must pass its convergence checks. As in `samplers`, tuned Stan gets a run too short to
pass, so its ratio is a lower bound.
"""

from collections.abc import Iterator
from functools import partial

import stan_peers
from harness import Result, compared, cores, main, timed
from look_alikes import TYPICAL, seconds_to_pass
from samplers import MODEL, SHORT

import fastproto as fp


def population(subjects: int) -> fp.Trials:
    """304 trials each, with a true correlation of 0.7."""
    params = TYPICAL | {"correlation_log_r_with_log_q": 0.7}
    task = fp.Task.kruschke(blocks=38)
    return fp.simulate(
        MODEL, task, n=subjects, pooling="partial", correlated=True, params=params, seed=1
    )


def run(quick: bool) -> Iterator[Result]:
    few, many, repeats = (6, 12, 1) if quick else (40, 600, 3)
    fit, trials = partial(seconds_to_pass, MODEL, pooling="partial"), population(few)
    fit(trials, 0, correlated=True)  # compiles
    with cores(1):
        independent = [fit(trials, seed) for seed in range(repeats)]
        correlated = [fit(trials, seed, correlated=True) for seed in range(repeats)]
        yield compared(f"correlated / independent, {few} x 304", correlated, independent)
        large = [fit(population(many), seed, correlated=True) for seed in range(repeats)]
        yield compared(f"{many} subjects / {few}, correlated", large, correlated)
        stan_peers.compiled()
        stan = partial(stan_peers.tuned, trials, correlated=True, **SHORT)
        theirs = [timed(partial(stan, seed=seed))[0] for seed in range(repeats)]
        yield compared(f"tuned Stan, at least / ours, correlated, {few} x 304", theirs, correlated)


if __name__ == "__main__":
    main(run)
