"""Studies: a round against its likelihoods and against Stan, two cores, and a million rounds.

The million rounds take minutes, and run only with ``--memory``.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

import numpy as np
import psutil
import stan_peers
from harness import Result, cores, main, race, ratios, timed

import fastproto as fp

MODEL = fp.Prototype()

_MILLION = """
import sys, fastproto as fp
study = fp.recover(fp.Prototype(), n=int(sys.argv[1]), seed=1, workers=2, out=sys.argv[2])
study.summary(), study.binned(), study.trouble(), study.verdict()
"""


def recover(n: int, workers: int = 1) -> fp.Recovery:
    return fp.recover(MODEL, n=n, seed=1, workers=workers)


def evaluations_per_round(n: int) -> int:
    """How many parameter values the sampler scores in a round, on average."""
    counts = []

    @dataclass(frozen=True, kw_only=True)
    class Counting(fp.Prototype):
        def score(self, trials, values, n):
            counts.append(trials.n_subjects * n)
            return super().score(trials, values, n)

    fp.recover(Counting(), n=n, seed=1, workers=1)
    return round(sum(counts) / n)


def against_likelihoods(n: int, repeats: int) -> Result:
    evaluations, trials = evaluations_per_round(n), fp.simulate(MODEL, seed=1)
    params = fp.simulate(MODEL, n=64 * evaluations, seed=1).params[["log_r", "log_q"]]
    values = {name: column.to_numpy() for name, column in params.items()}
    with cores(1):
        whole, alone = race(
            lambda: recover(n),
            lambda: MODEL.log_likelihood(trials, values, workers=1),
            repeats=repeats,
        )
    whole, alone = [t / n for t in whole], [t / 64 for t in alone]
    return Result(
        "recovery round over twice its likelihoods plus 0.5 ms",
        ratios(whole, [2 * t + 0.0005 for t in alone]),
        "<= 1",
        f"{median(whole) * 1e3:.2f} ms a round, {median(alone) * 1e3:.2f} ms for its "
        f"{evaluations:,} likelihoods; least ESS {recover(n).rounds()['ess'].min():,.0f}",
    )


def against_stan(n: int, stan_rounds: int, repeats: int) -> Result:
    # Stan's four chains hold 2,000 draws, worth fewer than ours, and its simulation is not timed.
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
        "recovery rounds per second over tuned Stan's",
        ratios(ours, theirs),
        ">= 500",
        f"{median(ours):,.0f} against {median(theirs):.2f} a second; mean ESS "
        f"{recover(n).rounds()['ess'].mean():,.0f} against {their_ess:,.0f}",
    )


def two_cores(n: int, repeats: int) -> Result:
    one, two = [], []
    for _ in range(repeats):
        for count, seconds in ((1, one), (2, two)):
            with cores(count):
                seconds.append(timed(lambda count=count: recover(n, count))[0])
    return Result(
        "recovery on two cores over one",
        ratios(one, two),
        ">= 1.7",
        f"{n:,} rounds in {median(two):.1f} s against {median(one):.1f} s, start-up included",
    )


def peak_memory(n: int) -> Result:
    """The resident memory of all processes together, so shared libraries count in each."""
    peak, began = 0, time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        study = psutil.Popen([sys.executable, "-c", _MILLION, str(n), folder])
        while study.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [study, *study.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in family))
            time.sleep(0.05)
    if study.returncode:
        raise subprocess.CalledProcessError(study.returncode, "the study")
    return Result(
        f"peak GB of {n:,} rounds on two workers",
        [peak / 1e9],
        "< 1",
        f"{time.perf_counter() - began:,.0f} s, stored and summarised",
    )


def run(quick: bool) -> Iterator[Result]:
    yield against_likelihoods(*(300, 1) if quick else (5000, 5))
    yield against_stan(*(300, 1, 1) if quick else (10_000, 10, 3))
    yield two_cores(*(300, 1) if quick else (50_000, 3))


def run_memory(quick: bool) -> Iterator[Result]:
    yield peak_memory(5000 if quick else 1_000_000)


if __name__ == "__main__":
    if wants_memory := "--memory" in sys.argv:
        sys.argv.remove("--memory")
    main(run_memory if wants_memory else run)
