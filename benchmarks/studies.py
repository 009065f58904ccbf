"""Studies: sweeps beside Numba and Stan, the wait for those that a paper needs, and memory."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from statistics import median

import numpy as np
import plain_loops
import psutil
import stan_peers
from harness import Result, compared, cores, main, race, ratios, timed
from look_alikes import TYPICAL, crossley

import fastproto as fp

MODEL = fp.Prototype(priors="chapter")  # which tuned Stan has

_STORED_STUDY = """
import sys, fastproto as fp
study = fp.recover(fp.Prototype(), n=int(sys.argv[1]), seed=1, workers=2, out=sys.argv[2])
study.summary(), study.binned(), study.trouble(), study.verdict()
"""


def recover(n: int, workers: int = 1) -> fp.Recovery:
    return fp.recover(MODEL, n=n, seed=1, workers=workers)


def evaluations_per_round(n: int) -> int:
    """How many parameter values the sampler scores in a replication, on average."""
    counts = []

    @dataclass(frozen=True, kw_only=True)
    class Counting(fp.Prototype):
        def score(self, trials, values, n):
            counts.append(trials.n_subjects * n)
            return super().score(trials, values, n)

    fp.recover(Counting(priors="chapter"), n=n, seed=1, workers=1)
    return round(sum(counts) / n)


def against_numba(n: int, repeats: int) -> Result:
    """The peer evaluates as many likelihoods as our sampler does, and does no other work."""
    evaluations, trials = evaluations_per_round(n), fp.simulate(MODEL, seed=1)
    params = fp.simulate(MODEL, n=evaluations, seed=1).params[["r", "q"]]
    values = np.log(params.to_numpy().T.copy())
    peer = partial(plain_loops.prototype, *plain_loops.arrays(trials), values)
    np.testing.assert_allclose(peer(), MODEL.log_likelihood(trials, params.to_dict("list")))
    with cores(1):
        theirs, ours = race(lambda: [peer() for _ in range(n)], lambda: recover(n), repeats=repeats)
    name = f"plain Numba's {evaluations:,} likelihoods each / our {n:,} recovery replications"
    return compared(name, theirs, ours)


def against_stan(n: int, stan_rounds: int, repeats: int) -> Result:
    # Stan's four chains give 2,000 draws, with a lower ESS than ours. Its simulation is not timed.
    agents = fp.simulate(MODEL, n=stan_rounds, seed=1)
    fits = []

    def stan() -> None:
        fits[:] = [
            stan_peers.tuned(agents.take([j]), seed=j, draws=2000) for j in range(stan_rounds)
        ]

    stan_peers.compiled()
    with cores(1):
        theirs, ours = race(stan, lambda: recover(n), repeats=repeats)
    theirs, ours = [stan_rounds / t for t in theirs], [n / t for t in ours]
    their_ess = np.mean([stan_peers.least_ess(fit) for fit in fits])
    return Result(
        "recovery replications per second over tuned Stan's",
        ratios(ours, theirs),
        f"{median(ours):,.0f} against {median(theirs):.2f} a second; mean ESS "
        f"{recover(n).rounds()['ess'].mean():,.0f} against {their_ess:,.0f}",
    )


def two_cores(n: int, repeats: int) -> Result:
    one, two = [], []
    for _ in range(repeats):
        for count, seconds in ((1, one), (2, two)):
            with cores(count):
                seconds.append(timed(lambda count=count: recover(n, count))[0])
    return compared(f"{n:,} recovery replications, one core / two, start-up included", one, two)


def at_fitted_values(n: int, repeats: int) -> Result:
    fit = fp.fit(fp.Prototype(), crossley(), seed=1)
    with cores(2):
        runs = [timed(lambda: fp.recover(fit, n=n, seed=1, workers=2)) for _ in range(repeats)]
    return Result(
        f"seconds for {n:,} replications at a fit's values, on its 24 x 300 trials and two cores",
        [seconds for seconds, _ in runs],
        f"{len(runs[0][1].failures())} replications failed or did not converge",
    )


def power(subjects: list[int], n: int, repeats: int) -> Result:
    options = {"blocks": 38, "effect": {"log_r": 0.5}, "params": TYPICAL, "workers": 2}
    design = partial(fp.design, fp.Prototype(), **options)
    design(subjects=4, n=2, seed=1)  # compiles
    with cores(2):
        runs = [timed(partial(design, subjects=subjects, n=n, seed=x)) for x in range(repeats)]
    passed = np.mean([study.rounds()["status"] == "ok" for _, study in runs])
    return Result(
        f"seconds for the power of {subjects} subjects x 304, {n} replications each, on two cores",
        [seconds for seconds, _ in runs],
        f"{passed:.1%} converged",
    )


def peak_memory(n: int) -> float:
    """GB resident in all processes together, so shared libraries count in each."""
    peak = 0
    with tempfile.TemporaryDirectory() as folder:
        study = psutil.Popen([sys.executable, "-c", _STORED_STUDY, str(n), folder])
        while study.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [study, *study.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in family))
            time.sleep(0.05)
    if study.returncode:
        raise subprocess.CalledProcessError(study.returncode, "the study")
    return peak / 1e9


def memory(n: int, repeats: int) -> Result:
    small, large = ([peak_memory(size) for _ in range(repeats)] for size in (n, 10 * n))
    name = f"peak memory of {10 * n:,} stored replications / {n:,}, on two workers"
    return Result(name, ratios(large, small), f"{median(large):.2f} GB against {median(small):.2f}")


def run(quick: bool) -> Iterator[Result]:
    yield against_numba(*(300, 1) if quick else (3000, 3))
    yield against_stan(*(300, 1, 1) if quick else (3000, 3, 3))
    yield two_cores(*(300, 1) if quick else (20_000, 3))
    yield at_fitted_values(*(100, 1) if quick else (10_000, 3))
    yield power(*([4, 6], 2, 1) if quick else ([20, 40], 200, 2))
    yield memory(*(300, 1) if quick else (20_000, 2))


if __name__ == "__main__":
    main(run)
