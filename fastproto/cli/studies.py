"""The commands that run studies: ``recover``, ``sbc`` and ``design``."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd

import fastproto as fp
from fastproto.cli.console import say, show
from fastproto.cli.folder import FolderInUseError, locked
from fastproto.cli.inputs import given, read_task, refuse, saved_fits, task_of_fits
from fastproto.cli.models import model_from, read_model, rivals_and_task, source_and_task
from fastproto.cli.output import Output, folders
from fastproto.cli.parser import POPULATION
from fastproto.errors import require_choice
from fastproto.files import SUMMARY
from fastproto.models.grid import Grid
from fastproto.studies.design import for_display
from fastproto.studies.estimates import STATISTICS
from fastproto.studies.running.folder import Folder, OccupiedError

_ESTIMATION = ("sampler", *POPULATION, "subjects", "fit_model")
_VARIED = ("scenario", "blocks", "trials")  # the settings of a task that a study can vary
_DEFAULT_LENGTHS = (64, 256, 1024)  # the trials of one subject that a design tries by default
_TERMINAL_COLUMNS = {
    "recover": ["bias", "rmse", "correlation", "coverage", "contraction", "recovered"],
    "sbc": ["calibrated", "contraction"],
    "design": ["width", "width_mcse", "correlation", "power"],
}


def recover(args: Namespace) -> bool:
    if "models" in args and all(name.endswith(".nc") for name in args.models):
        args.files = [*getattr(args, "files", ()), *vars(args).pop("models")]
    fits = saved_fits(args)
    if len(fits) > 1 or "models" in args:
        own = [*POPULATION, "subjects", "fit_model", "grid", "repeats", *_RecoveryView._fields]
        refuse(args, own, "does not go with several models.")
    if len(fits) > 1:
        task = task_of_fits(args, fits)
        study = _run(args, fp.recover_models, fits, task, "sampler")
    elif "models" in args:
        study = _run(args, fp.recover_models, *rivals_and_task(args), "sampler")
    else:
        source, task = source_and_task(args, fits, _VARIED)
        flags = (*_ESTIMATION, "grid", "repeats", "blocks", "trials")
        study = _run(args, fp.recover, source, task, *flags, view=_RecoveryView.of(args))
    return bool(study.has_fits)


def sbc(args: Namespace) -> bool:
    model = read_model(args)
    task = read_task(args, model, varied=("scenario",))
    study = _run(args, fp.sbc, model, task, *_ESTIMATION, "groups")
    return bool(study.calibrated) and not study.summary()["failed"].any()


def design(args: Namespace) -> bool:
    source, task = source_and_task(args, saved_fits(args), _VARIED)
    if isinstance(task, fp.Task):
        has_stimuli = task.layout.features or task.layout.reward_scale
        if "trials" in args and not has_stimuli:  # stored as blocks of one trial each
            args.blocks = vars(args).pop("trials")
        if not given(args, "blocks", "trials", "subjects"):
            block = task.n_trials // task.blocks
            args.blocks = sorted({max(round(trials / block), 1) for trials in _DEFAULT_LENGTHS})
    flags = ("sampler", "subjects", "blocks", "trials", "effect", "params", "precision", "power")
    return bool(_run(args, fp.design, source, task, *flags, *POPULATION).has_fits)


class _RecoveryView(NamedTuple):
    """The options that split a recovery study's summary, and add figures to its report."""

    by: list[str] | None = None
    bins: int | None = None
    statistic: Sequence[str] = ()
    natural_scale: bool = False

    @classmethod
    def of(cls, args: Namespace) -> Self:
        if "no_report" in args:
            reason = "adds to the report, so it does not go with --no-report."
            refuse(args, ["statistic", "natural_scale"], reason)
        if "by" not in args and "statistic" not in args:
            refuse(args, ["bins"], "needs --by or --statistic.")
        view = cls(**{name: vars(args).pop(name) for name in given(args, *cls._fields)})
        for name in view.statistic:
            require_choice("Each of --statistic", name, STATISTICS)
        return view

    def results(self, study: fp.Recovery) -> dict[str, Any]:
        """The study, with any figures that were asked for."""
        sides = [name for name in self.by or () if name not in study.cells[0].labels]
        axes: dict[str, Any] = dict(zip("xy", sides, strict=False)) | {"bins": self.bins}
        is_usual = sides[:2] in ([], study.swept[:2]) and self.bins is None
        from fastproto.report.figures.layout import AutoFigure  # on first use: Matplotlib is slow

        figures = {
            f"Map of {name}": fp.plot_recovery_map(study, statistic=name, ax=AutoFigure(), **axes)
            for name in self.statistic or (() if is_usual else ["rmse"])
        }
        if self.natural_scale:
            figures["Recovery on the natural scale"] = fp.plot_recovery(
                study, natural_scale=True, ax=AutoFigure()
            )
        return {"": study} | figures


def _run(
    args: Namespace,
    study: Callable[..., Any],
    source: Any,
    task: Any,
    *flags: str,
    view: _RecoveryView | None = None,
) -> Any:
    """Run, resume or extend the `study`, with the options named in `flags`, and write it."""
    options = given(args, "n", "seed", "draws", "workers", "scheduler", "overwrite", *flags)
    options["scenarios"] = getattr(args, "scenario", None)
    if "fit_model" in options:
        options["fit_model"] = model_from(args, args.fit_model)
    for folder in folders(args):  # use the first that is empty or holds this study
        try:
            with locked(folder, new=False):
                (out := Output(args, folder)).require_apart_from_inputs()
                result = study(source, task, out=folder, **(_stored_size(args, folder) | options))
                summary = result.summary(by=view.by, bins=view.bins) if view else result.summary()
                show(_for_terminal(args, summary))
                say(args, f"{result.verdict()} The seed was {result.seed}.")
                plots = result.has_fits and "no_report" not in args
                out.write({SUMMARY: summary}, view.results(result) if view and plots else result)
                return result
        except (OccupiedError, FolderInUseError):
            if "out" in args:
                raise


def _for_terminal(args: Namespace, summary: pd.DataFrame) -> pd.DataFrame:
    """The part of a study's summary that fits a terminal."""
    if "parameter" not in summary:  # a confusion matrix, with a column for each chosen model
        keys, models = ["scenario", "generating"], summary["generating"].unique()
        rows = summary.set_index("chosen").groupby(keys, sort=False)["share"]
        return pd.DataFrame([[*key, *own[models]] for key, own in rows], columns=[*keys, *models])
    if args.command == "design" and summary["power"].notna().any():
        asked = getattr(args, "precision", {})  # a single number applies to every mean
        sized = summary["parameter"].isin(asked) if isinstance(asked, dict) else True
        summary = summary[summary["power"].notna() | sized]
    if args.command == "design":
        summary = for_display(summary)
    labels = summary.columns[: summary.columns.get_loc("parameter") + 1]
    return summary.filter([*labels, *_TERMINAL_COLUMNS[args.command]])


def _stored_size(args: Namespace, path: Path) -> dict[str, int]:
    """The n of the study in this folder, if there is one to resume."""
    folder = Folder(path)
    stored = None if "overwrite" in args else folder.manifest()
    if not stored or not (stored_n := folder.stored_n()):
        return {}
    asked = getattr(args, "n", stored_n)
    if "repeats" in args and "grid" in args:
        asked = args.repeats * Grid(args.grid).size
    if asked < stored_n:
        raise OccupiedError(
            f"{path} holds a study of {stored_n:,} replications. Ask for that many or more, "
            "choose another --out, or add --overwrite to start afresh."
        )
    return {} if "repeats" in args else {"n": stored["n"]}
