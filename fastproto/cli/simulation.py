"""``fastproto simulate``."""

from argparse import Namespace

import fastproto as fp
from fastproto.cli.inputs import given, read_task
from fastproto.cli.models import read_model
from fastproto.cli.output import Output, show
from fastproto.kernels.streams import resolve_seed
from fastproto.parallel import LOG


def simulate(args: Namespace) -> bool:
    output, model = Output(args, "trials.csv"), read_model(args)
    task, seed = read_task(args, model), resolve_seed(getattr(args, "seed", None))
    LOG.info("Simulating.")
    trials = fp.simulate(model, task, seed=seed, **given(args, "n", "params", "pooling", "effect"))
    summary = trials.summary()
    show(summary, f"Simulated {len(trials):,} trials of {model} on {task}, with seed {seed}.")
    settings = {"model": model, "task": task, "seed": seed}
    output.write(summary, {"trials.csv": trials.to_frame()}, trials, settings=settings)
    return True
