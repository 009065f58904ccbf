"""The commands that simulate without fitting: ``simulate`` and ``prior``."""

from argparse import Namespace

import fastproto as fp
from fastproto.cli.console import say, show
from fastproto.cli.inputs import given, read_task, saved_fits
from fastproto.cli.models import read_model, rivals_and_task, source_and_task
from fastproto.cli.output import output_for
from fastproto.cli.parser import STRUCTURE
from fastproto.files import SUMMARY
from fastproto.kernels.streams import resolve_seed
from fastproto.parallel import LOG


def simulate(args: Namespace) -> bool:
    with output_for(args, "trials.csv") as out:
        source, task = source_and_task(args, saved_fits(args))
        model = source if isinstance(source, fp.Model) else source.model
        seed = resolve_seed(getattr(args, "seed", None))
        LOG.info("Simulating.")
        options = given(args, "n", "params", "pooling", "effect", *STRUCTURE)
        trials = fp.simulate(source, task, seed=seed, **options)
        summary, on = trials.summary(), task
        if not isinstance(task, fp.Task):
            on = f"the trials of {args.on if 'on' in args else args.files[0]}"
        show(summary)
        print(f"Simulated {len(trials):,} trials of {model} on {on}, with seed {seed}.\n")
        settings = {"model": model, "task": on, "seed": seed}
        out.write({SUMMARY: summary, "trials.csv": trials.to_frame()}, trials, settings=settings)
    return True


def prior(args: Namespace) -> bool:
    with output_for(args) as out:
        models: fp.Model | dict[str, fp.Model]
        if "models" in args:
            models, task = rivals_and_task(args)
        else:
            models = read_model(args)
            task = read_task(args, models, varied=("scenario",))
        LOG.info("Simulating.")
        options = given(args, "n", "grid", "seed", "workers")
        check = fp.prior_predictive(
            models, task, scenarios=getattr(args, "scenario", None), **options
        )
        summary = check.summary()
        first = [curve.statistic.name for curve in check.learning_curves]
        show(summary.sort_values("statistic", key=lambda x: ~x.isin(first), kind="stable"))
        say(args, f"{check.verdict()} The seed was {check.seed}.")
        out.write({SUMMARY: summary}, check)
    return True
