"""The commands that run studies: ``recover``, ``sbc`` and ``design``."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

import fastproto as fp
from fastproto.cli.inputs import given, read_task, refuse
from fastproto.cli.models import constrain, read_model, read_rivals
from fastproto.cli.output import Output, show
from fastproto.errors import InputError
from fastproto.studies.folder import Folder

_ESTIMATION = ("sampler", "pooling", "subjects")
_SHOWN = {  # the columns of a summary that fit a terminal
    "recover": ["bias", "rmse", "correlation", "coverage", "contraction"],
    "sbc": ["calibrated", "contraction"],
    "design": ["width", "width_mcse", "correlation", "power"],
}


def recover(args: Namespace) -> bool:
    if "models" in args:
        refuse(args, [*_ESTIMATION, "grid"], "does not go with --models.")
        rivals = read_rivals(args)
        task = read_task(args, next(iter(rivals.values())), varied=("scenario",))
        study = _run(args, fp.recover_models, constrain(args, rivals, task), task)
    else:
        model = read_model(args)
        task = read_task(args, model, varied=("scenario",))
        study = _run(args, fp.recover, model, task, *_ESTIMATION, "grid")
    return bool(study.has_fits)


def sbc(args: Namespace) -> bool:
    model = read_model(args)
    study = _run(args, fp.sbc, model, read_task(args, model, varied=("scenario",)), *_ESTIMATION)
    return bool(study.calibrated) and not study.summary()["failed"].any()


def design(args: Namespace) -> bool:
    model = read_model(args)
    task = read_task(args, model, varied=("scenario", "blocks"))
    flags = ("sampler", "subjects", "blocks", "effect", "params", "precision", "power")
    return bool(_run(args, fp.design, model, task, *flags).has_fits)


def _run(args: Namespace, study: Callable[..., Any], model: Any, task: fp.Task, *flags: str) -> Any:
    output = Output(args, resumes=True)
    options = given(args, "n", "seed", "draws", "workers", "scheduler", "overwrite", *flags)
    options |= {"scenarios": getattr(args, "scenario", None), "out": output.folder}
    folder = Folder(output.folder)
    stored = None if "overwrite" in args else folder.manifest()
    reach = folder.reach() if stored else 0
    if stored and reach and options.setdefault("n", stored["n"]) < reach:
        raise InputError(
            f"{output.folder} holds a study of {reach:,} rounds. Ask for that many or more, "
            "choose another --out, or add --overwrite to start afresh."
        )
    result = study(model, task, **options)
    summary = result.summary()
    table = summary
    if "parameter" in summary:
        labels = summary.columns[: summary.columns.get_loc("parameter") + 1]
        table = summary.filter([*labels, *_SHOWN[args.command]]).dropna(axis=1, how="all")
    show(table, f"{result.verdict()} The seed was {result.seed}.")
    output.write(summary, {}, result)
    return result
