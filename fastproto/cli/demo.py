"""``fastproto demo``: a short run of the whole workflow, on simulated trials."""

import time
from argparse import Namespace

import fastproto as fp
from fastproto.cli.console import say, show
from fastproto.cli.inputs import given
from fastproto.cli.output import Output, output_for
from fastproto.files import FIT, SUMMARY

_TRUTH = {"log_r": 0.5, "log_q": -2.0}
_BLOCKS = 40  # the simulated learner's blocks; drift can be estimated only from a long run
_REPLICATIONS = 10_000


def demo(args: Namespace) -> bool:
    with output_for(args, "trials.csv", FIT, "recovery.csv") as out:
        return _demonstrate(args, out)


def _demonstrate(args: Namespace, out: Output) -> bool:
    model = fp.Prototype()
    task = fp.Task.kruschke()
    seed = getattr(args, "seed", 1)
    options = {"seed": seed, **given(args, "workers")}

    print(f"1. What does the prior expect on {task}? (A first run compiles the kernels.)")
    prior = fp.prior_predictive(model, task, **options)
    say(args, prior.verdict())

    trials = fp.simulate(model, task.replace(blocks=_BLOCKS), params=_TRUTH, seed=seed)
    truth = " and ".join(f"{name} = {value}" for name, value in _TRUTH.items())
    print(f"2. One simulated learner with {truth}, fitted to {len(trials)} trials:")
    fit = fp.fit(model, trials, **options)
    show(fit.group_summary())
    say(args, fit.verdict())

    print(f"3. {_REPLICATIONS:,} learners from the prior, each simulated and fitted:")
    start = time.perf_counter()
    recovery = fp.recover(model, task, n=_REPLICATIONS, **options)
    took = f"That took {time.perf_counter() - start:.1f} s."
    table = recovery.summary()
    columns = ["parameter", "bias", "rmse", "correlation", "coverage", "contraction"]
    show(table[columns])
    say(args, f"{recovery.verdict()} {took}")

    files = {
        SUMMARY: fit.summary(),
        "trials.csv": trials.to_frame(),
        FIT: fit,
        "recovery.csv": table,
    }
    settings = {"model": model, "task": task, "seed": seed}
    out.write(files, [prior, fit, recovery], settings=settings)
    return fit.converged
