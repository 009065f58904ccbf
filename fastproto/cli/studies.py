"""The commands that run studies: ``recover``, ``sbc`` and ``design``."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fastproto as fp
from fastproto.cli.inputs import given, read_task, refuse
from fastproto.cli.models import constrain, read_model, read_rivals
from fastproto.cli.output import Output, folders, show
from fastproto.cli.spelling import as_flags
from fastproto.studies.running.folder import Folder, OccupiedError

_ESTIMATION = ("sampler", "pooling", "subjects")
_LADDER = (64, 256, 1024)  # the trials of one subject that a design tries by default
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
    if not given(args, "blocks", "subjects"):
        block = task.n_trials // task.blocks
        args.blocks = sorted({max(round(trials / block), 1) for trials in _LADDER})
    flags = ("sampler", "subjects", "blocks", "effect", "params", "precision", "power")
    return bool(_run(args, fp.design, model, task, *flags).has_fits)


def _run(args: Namespace, study: Callable[..., Any], model: Any, task: fp.Task, *flags: str) -> Any:
    options = given(args, "n", "seed", "draws", "workers", "scheduler", "overwrite", *flags)
    options["scenarios"] = getattr(args, "scenario", None)
    for folder in folders(args):  # the first that holds this study, or nothing
        output = Output(args, study=folder)
        try:
            result = study(model, task, out=folder, **(_stored_size(args, folder) | options))
            break
        except OccupiedError:
            if "out" in args:
                raise
    summary = result.summary()
    table = summary
    if "parameter" in summary:
        labels = summary.columns[: summary.columns.get_loc("parameter") + 1]
        table = summary.filter([*labels, *_SHOWN[args.command]]).dropna(axis=1, how="all")
    show(table, f"{as_flags(result.verdict(), args.flags)} The seed was {result.seed}.")
    output.write(summary, {}, result)
    return result


def _stored_size(args: Namespace, path: Path) -> dict[str, int]:
    """The n of the study in this folder, if there is one to go on with."""
    folder = Folder(path)
    stored = None if "overwrite" in args else folder.manifest()
    if not stored or not (reach := folder.reach()):
        return {}
    if getattr(args, "n", reach) < reach:
        raise OccupiedError(
            f"{path} holds a study of {reach:,} rounds. Ask for that many or more, "
            "choose another --out, or add --overwrite to start afresh."
        )
    return {"n": stored["n"]}
