"""From parsed arguments to models, trials and tasks."""

from argparse import Namespace
from dataclasses import fields
from typing import Any

import fastproto as fp
from fastproto.cli.parser import MODEL, TRIALS
from fastproto.errors import InputError, require_choice


def given(args: Namespace, *names: str) -> dict[str, Any]:
    """Those of these options that are on the command line."""
    return {name: getattr(args, name) for name in names if name in args}


def refuse(args: Namespace, names: Any, reason: str) -> None:
    """No flag is silently ignored."""
    if found := given(args, *names):
        raise InputError(f"--{next(iter(found)).replace('_', '-')} {reason}")


def read_trials(args: Namespace) -> fp.Trials:
    trials = fp.read_trials(args.files, **given(args, *TRIALS))
    print(trials.describe(), end="\n\n")
    return trials


def read_model(args: Namespace) -> fp.Model:
    return next(iter(read_models(args).values()))


def read_models(args: Namespace) -> dict[str, fp.Model]:
    """The models named, each with those of the model flags that it has."""
    if "models" in args:
        refuse(args, ["model"], "and --models exclude each other.")
    labels = getattr(args, "models", [getattr(args, "model", "prototype")])
    if not labels or len(set(labels)) < len(labels):
        raise InputError(f"--models must name each model once; got {','.join(labels)!r}.")
    options = given(args, *MODEL)
    if "priors" in options:
        options["priors"] = {name: _prior(*call) for name, call in options["priors"].items()}
    if "levels" in args and "files" not in args:
        one_count = len(args.levels) == 1 and args.levels[0].isdecimal()
        options["levels"] = int(args.levels[0]) if one_count else args.levels
    used: set[str] = set()
    models = {label: _model(label, options, used) for label in labels}
    refuse(args, sorted(options.keys() - used), f"is no option of {' or '.join(labels)}.")
    if "files" in args and all(model.name != "confidence" for model in models.values()):
        refuse(args, ["confidence", "rt"], "is modelled only by --model confidence.")
    return models


def _model(label: str, options: dict[str, Any], used: set[str]) -> fp.Model:
    """A model from ``name+switch+switch``. A model with a learner passes on what it lacks."""
    name, *switches = label.lower().split("+")
    kind = fp.Model.named(name)
    known = {field.name for field in fields(kind)}
    for switch in switches:
        require_choice(f"Each switch of {name}", switch, [x for x in _SWITCHES if x in known])
    mine = {key: value for key, value in options.items() if key in known}
    used.update(mine)
    if "learner" in mine:
        rest = {key: value for key, value in options.items() if key not in known}
        mine["learner"] = _model(mine["learner"], rest, used)
    mine |= dict.fromkeys(switches, True)
    return kind(**mine)


_SWITCHES = [name for name, flag in MODEL.items() if flag.get("action") == "store_true"]


def _prior(family: str, settings: Any) -> Any:
    from fastproto.models.priors import Prior

    families = {name.lower(): kind for name, kind in Prior.families.items()}
    if (kind := families.get(family.lower())) is None:
        raise InputError(f"No prior is named {family}. Choose from {', '.join(Prior.families)}.")
    names = [field.name for field in fields(kind)]
    if len(names) == 1:
        return kind(**{names[0]: settings})
    if not isinstance(settings, list) or len(settings) != len(names):
        raise InputError(f"{kind.__name__} takes ({', '.join(names)}); got {settings}.")
    return kind(*settings)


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
