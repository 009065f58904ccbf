"""Studies: sweeps against Numba and Stan, recovery at fitted values, and effects within subjects.

A million rounds and the pooled effects take minutes, and run only with ``--long``.
"""

import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import median

import numba
import numpy as np
import psutil
import stan_peers
from harness import Result, cores, main, race, ratios, timed

import fastproto as fp

MODEL = fp.Prototype(priors="chapter")  # which tuned Stan has
SHIFT = "log_r_session_B_vs_A"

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

    fp.recover(Counting(priors="chapter"), n=n, seed=1, workers=1)
    return round(sum(counts) / n)


@numba.njit(fastmath=True, error_model="numpy")
def plain_likelihoods(x, feedback, response, r, q):
    """Our shortcuts, in a plain loop: one variance a category, one exp a trial and few logs."""
    total = np.zeros(len(r))
    for i in range(len(r)):
        x0 = y0 = x1 = y1 = 2.5
        v0 = v1 = 10.0
        product = 1.0
        for t in range(len(x)):
            v0, v1 = v0 + q[i], v1 + q[i]
            k0, k1 = 1 / (v0 + r[i]), 1 / (v1 + r[i])
            a0, b0, a1, b1 = x[t, 0] - x0, x[t, 1] - y0, x[t, 0] - x1, x[t, 1] - y1
            second = k1 * math.exp(0.5 * ((a0 * a0 + b0 * b0) * k0 - (a1 * a1 + b1 * b1) * k1))
            product *= max((second if response[t] else k0) / (k0 + second), 1e-9)
            if t % 32 == 31:
                total[i], product = total[i] + math.log(product), 1.0
            if feedback[t]:
                x1, y1, v1 = x1 + v1 * k1 * a1, y1 + v1 * k1 * b1, v1 * k1 * r[i]
            else:
                x0, y0, v0 = x0 + v0 * k0 * a0, y0 + v0 * k0 * b0, v0 * k0 * r[i]
        total[i] += math.log(product)
    return total


def against_numba(n: int, repeats: int) -> Result:
    """The peer only scores as many values as our sampler does, and gets the rest for nothing."""
    evaluations, trials = evaluations_per_round(n), fp.simulate(MODEL, seed=1)
    params = fp.simulate(MODEL, n=evaluations, seed=1).params
    given = (
        trials.features,
        trials.feedback,
        trials.response,
        *params[["r", "q"]].to_numpy().T.copy(),
    )
    expected = MODEL.log_likelihood(trials, params[["r", "q"]].to_dict("list"))
    np.testing.assert_allclose(plain_likelihoods(*given), expected, rtol=1e-6)
    with cores(1):
        theirs, ours = race(
            lambda: [plain_likelihoods(*given) for _ in range(n)],
            lambda: recover(n),
            repeats=repeats,
        )
    return Result(
        "whole recovery rounds per second, over plain Numba's likelihoods alone",
        ratios(theirs, ours),
        "",
        f"{median(ours) / n * 1e3:.2f} ms a round, against {median(theirs) / n * 1e3:.2f} ms for "
        f"its {evaluations:,} likelihoods",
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


def at_fitted_values(n: int, repeats: int) -> Result:
    """Like crossley's first phase: 24 × 300 continuous stimuli, little drift, and some guessers."""
    spread = [[250, 200], [200, 250]]
    task = fp.Task.gaussian({"A": ([43, 57], spread), "B": ([57, 43], spread)}, features=["x", "y"])
    log_q = np.where(np.arange(24) % 6, np.linspace(-9, -3, 24), 2.5)
    model = fp.Prototype()
    trials = fp.simulate(model, task, n=24, params={"log_r": 0.1, "log_q": log_q}, seed=1)
    fit = fp.fit(model, trials, seed=1)
    with cores(2):
        runs = [timed(lambda: fp.recover(fit, n=n, seed=1, workers=2)) for _ in range(repeats)]
    return Result(
        f"seconds for {n:,} rounds at a fit's values, on its 24 × 300 trials and two cores",
        [seconds for seconds, _ in runs],
        "< 60",
        f"{len(runs[0][1].failures())} rounds failed or did not converge",
    )


def within_subjects(n: int, subjects: int) -> Iterator[Result]:
    """A shift of log r between two sessions of 96 trials, in one subject or in a population."""
    first = fp.Task.kruschke(blocks=12, conditions={"session": "A"})
    task = first.then(first.replace(conditions={"session": "B"}))
    model, options = fp.Prototype(depends_on={"log_r": "session"}), {"n": n, "seed": 1}
    name, pooling = (f"pop_{SHIFT}_mean", "partial") if subjects > 1 else (SHIFT, "none")
    study = fp.sbc(model, task, pooling=pooling, subjects=subjects, **options)
    row = study.accuracy().set_index("parameter").loc[name]
    yield Result(
        f"worst SBC band ratio of {n:,} rounds with {name}",
        [study.summary()["band_ratio"].max()],
        "< 1",
        f"correlation {row['correlation']:.2f}, 90% coverage {row['coverage']:.3f}",
    )
    vague = replace(model, priors={SHIFT: fp.Normal(0, 3)})  # which hardly shrinks the estimate
    for true, prior, each in ((0, "vague", vague), (0, "default", model), (0.5, "default", model)):
        study = fp.design(each, task, subjects=subjects, params={name: true}, **options)
        row = study.summary().set_index("parameter").loc[name]
        detail = f"± {row['power_mcse']:.3f}; bias {row['bias']:.3f}"
        target = "" if true else "0.1" if each is vague else "<= 0.1"
        yield Result(
            f"share flagged at {name} = {true}, {prior} prior", [row["power"]], target, detail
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
    yield against_numba(*(300, 1) if quick else (3000, 3))
    yield against_stan(*(300, 1, 1) if quick else (3000, 3, 3))
    yield two_cores(*(300, 1) if quick else (20_000, 2))
    yield at_fitted_values(*(100, 1) if quick else (10_000, 2))
    yield from within_subjects(50 if quick else 1000, 1)


def run_long(quick: bool) -> Iterator[Result]:
    yield from within_subjects(2 if quick else 300, 16)
    yield peak_memory(5000 if quick else 1_000_000)


if __name__ == "__main__":
    if is_long := "--long" in sys.argv:
        sys.argv.remove("--long")
    main(run_long if is_long else run)
