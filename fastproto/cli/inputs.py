"""From parsed arguments to options, trials and tasks."""

from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import fastproto as fp
from fastproto.cli.parser import TRIALS
from fastproto.cli.spelling import as_flags
from fastproto.errors import InputError


def given(args: Namespace, *names: str) -> dict[str, Any]:
    """Those of these options that are on the command line."""
    return {name: getattr(args, name) for name in names if name in args}


def refuse(args: Namespace, names: Iterable[str], reason: str) -> None:
    """No flag is silently ignored."""
    if found := given(args, *names):
        raise InputError(f"--{next(iter(found)).replace('_', '-')} {reason}")


def read_trials(args: Namespace) -> fp.Trials:
    trials = fp.read_trials(args.files, **given(args, *TRIALS))
    notes = tuple(as_flags(note, args.flags) for note in trials.notes)
    print(replace(trials, notes=notes).describe(), end="\n\n", flush=True)
    return trials


def read_task(args: Namespace, model: fp.Model, *, varied: tuple[str, ...] = ()) -> fp.Task:
    """The task. Flags that list values must have just one, unless the command varies them."""
    if "stimuli" in args:
        if "features" not in args or "category" not in args:
            raise InputError("--stimuli needs --features and --category, to name its columns.")
        task = fp.Task.from_table(
            args.stimuli, **given(args, "features", "category", "standardize")
        )
    else:
        refuse(args, ["features", "category", "standardize"], "needs a table: add --stimuli FILE.")
        task = model.default_task()
    if task.stimuli:
        refuse(args, ["trials"], "is for a task without stimuli. Use --blocks.")
    else:
        refuse(
            args, ["blocks", "streak", "drift_sd"], "needs stimuli. For the length use --trials."
        )
        if "trials" in args:
            args.blocks = args.trials
    for name, scenario in (("streak", "contingent_shift"), ("drift_sd", "drift")):
        if scenario not in getattr(args, "scenario", ()):
            refuse(args, [name], f"does nothing without --scenario {scenario}.")
    settings = given(args, "streak", "drift_sd")
    for name, listed in given(args, "scenario", "blocks").items():
        if name not in varied:
            if len(listed) != 1:
                raise InputError(f"{args.command} takes one value for --{name}; got {len(listed)}.")
            settings[name] = listed[0]
    return task.replace(**settings)
