"""Converting parsed arguments to options, trials, saved fits and tasks."""

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import fastproto as fp
from fastproto.cli.console import say
from fastproto.cli.folder import recorded
from fastproto.cli.parser import MODEL, TASK, TRIALS, flag
from fastproto.errors import InputError
from fastproto.files import FIT

_BANDIT_OPTIONS = ("win", "loss", "sd")
_TABLE_OPTIONS = ("features", "nominal", "category", "standardize", "frequency")


def given(args: Namespace, *names: str) -> dict[str, Any]:
    """The values of the named options that were given on the command line."""
    return {name: getattr(args, name) for name in names if name in args}


def refuse(args: Namespace, names: Iterable[str], reason: str) -> None:
    """Refuse the first of these options that was given, so that no flag is silently ignored."""
    if found := given(args, *names):
        raise InputError(f"{flag(next(iter(found)))} {reason}")


def read_trials(args: Namespace) -> fp.Trials:
    """Read the trials, and print a description of them."""
    options = given(args, *TRIALS)
    if "scale" in options:
        options["scale"] = fp.load(args.scale).trials
    trials = fp.read_trials(args.files, **options)
    say(args, trials.describe())
    return trials


def read_fits(names: list[str]) -> dict[str, fp.Fit]:
    """Load fits, labelled by their file or folder names, or by their paths if those clash.

    The folder of a comparison stands for all the fits in it.
    """
    paths = [path for name in names for path in _fit_files(Path(name))]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"Name two or more different fits, each once; got {' '.join(names)}.")
    labels = [path.absolute().parent.name if path.name == FIT else path.stem for path in paths]
    if len(set(labels)) < len(labels):
        labels = names if len(names) == len(paths) else list(map(str, paths))
    return {label: fp.load(path) for label, path in zip(labels, paths, strict=True)}


def _fit_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    rivals = [path / name for name in sorted(recorded(path)) if name.endswith(".nc")]
    return [path / FIT] if (path / FIT).exists() else rivals or [path]


def read_task(
    args: Namespace, model: fp.Model, *, varied: tuple[str, ...] = ()
) -> fp.Task | fp.Trials:
    """The task. Flags that list values must have just one, unless the command varies them."""
    if "on" in args:
        unused = [name for name in TASK if name != "trials" or name not in varied]
        refuse(args, unused, "does not go with --on, whose trials are the task.")
        return fp.load(args.on).trials
    if "blocks" in args:
        refuse(args, ["trials"], "and --blocks both give the length. Keep one.")
    task = _named_task(args, model)
    if not task.layout.reward_scale:
        refuse(args, ["reverse_every"], "needs a bandit: add --bandit.")
    if not (task.layout.features or task.layout.reward_scale):
        refuse(
            args, ["blocks", "streak", "drift_sd"], "needs stimuli. For the length use --trials."
        )
    for name, scenario in (("streak", "contingent_shift"), ("drift_sd", "drift")):
        if scenario not in getattr(args, "scenario", ()):
            refuse(args, [name], f"does nothing without --scenario {scenario}.")
    settings = given(args, "streak", "drift_sd", "shuffle", "reverse_every")
    if "minimal_feedback" in args:
        settings["feedback"] = "minimal"
    for name, listed in given(args, "scenario", "blocks", "trials").items():
        if name not in varied:
            if len(listed) != 1:
                raise InputError(f"{args.command} takes one value for --{name}; got {len(listed)}.")
            settings[name] = listed[0]
    return task.replace(**settings)


def saved_fits(args: Namespace) -> dict[str, fp.Fit]:
    if "files" not in args:
        return {}
    own = ["model", "models", *MODEL, "levels", "deadline"]
    refuse(args, own, "does not go with a saved fit, which has its own model.")
    return read_fits(args.files)


def task_of_fits(
    args: Namespace, fits: dict[str, fp.Fit], varied: tuple[str, ...] = ("scenario",)
) -> fp.Task | fp.Trials | None:
    """The task that the flags name, or None, which stands for the fitted subjects' own trials."""
    if given(args, "task", "stimuli", "bandit", "on"):
        return read_task(args, next(iter(fits.values())).model, varied=varied)
    unused = [name for name in TASK if name != "trials" or name not in varied]
    reason = "does not go with a saved fit's own trials. Add --task, --stimuli or --bandit."
    refuse(args, unused, reason)
    return None


def _named_task(args: Namespace, model: fp.Model) -> fp.Task:
    if "bandit" in args:
        unused = ["task", "stimuli", "features", "nominal", "category", "frequency"]
        refuse(args, unused, "is not for a bandit.")
        return fp.Task.bandit(
            args.bandit, **given(args, *_BANDIT_OPTIONS, "standardize", "validity")
        )
    refuse(args, _BANDIT_OPTIONS, "needs --bandit.")
    if "stimuli" in args:
        refuse(args, ["task"], "and --stimuli exclude each other.")
        if "features" not in args or "category" not in args:
            raise InputError("--stimuli needs --features and --category, to name its columns.")
        return fp.Task.from_table(args.stimuli, **given(args, *_TABLE_OPTIONS, "validity"))
    refuse(args, _TABLE_OPTIONS, "needs a table: add --stimuli FILE.")
    name, settings = getattr(args, "task", None), given(args, "validity")
    if name is None:
        return model.default_task().replace(**settings)
    if name.startswith("shepard"):
        return fp.Task.shepard(int(name[-1]), **settings)
    if name == "five_four":
        return fp.Task.five_four(**settings)
    structure = "filtration" if name == "filtration" else "condensation"
    return fp.Task.kruschke(structure=structure, **settings)
