"""``fastproto simulate``."""

from argparse import Namespace

import fastproto as fp
from fastproto.cli.console import show
from fastproto.cli.inputs import given, read_task
from fastproto.cli.models import read_model
from fastproto.cli.output import output_for
from fastproto.files import SUMMARY
from fastproto.kernels.streams import resolve_seed
from fastproto.parallel import LOG


def simulate(args: Namespace) -> bool:
    with output_for(args, "trials.csv") as out:
        model = read_model(args)
        task, seed = read_task(args, model), resolve_seed(getattr(args, "seed", None))
        LOG.info("Simulating.")
        options = given(args, "n", "params", "pooling", "effect")
        trials = fp.simulate(model, task, seed=seed, **options)
        summary, on = trials.summary(), f"the trials of {args.on}" if "on" in args else task
        show(summary)
        print(f"Simulated {len(trials):,} trials of {model} on {on}, with seed {seed}.\n")
        settings = {"model": model, "task": on, "seed": seed}
        out.write({SUMMARY: summary, "trials.csv": trials.to_frame()}, trials, settings=settings)
    return True
