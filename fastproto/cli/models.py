"""From parsed arguments to models. Among rivals, each takes the flags and parameters it has."""

from argparse import Namespace
from dataclasses import fields, replace
from typing import Any

import fastproto as fp
from fastproto.cli.inputs import given, refuse
from fastproto.cli.parser import MODEL
from fastproto.errors import InputError, require_choice
from fastproto.models.parameters import Space
from fastproto.models.priors import Prior

_SWITCHES = [name for name, flag in MODEL.items() if flag.get("action") == "store_true"]
_BY_PARAMETER = ("priors", "fixed")


def read_model(args: Namespace) -> fp.Model:
    (model,) = _read(args, [getattr(args, "model", "prototype")]).values()
    return replace(model, **_by_parameter(args))


def read_rivals(args: Namespace) -> dict[str, fp.Model]:
    """The ``--models`` by label, still without the priors and fixed values of `constrain`."""
    refuse(args, ["model"], "and --models exclude each other.")
    if len(set(args.models)) < max(len(args.models), 2):
        raise InputError(
            "--models must name two or more, each once, such as prototype,exemplar; "
            f"got {','.join(args.models)!r}."
        )
    return _read(args, args.models)


def constrain(
    args: Namespace, rivals: dict[str, fp.Model], on: fp.Trials | fp.Task
) -> dict[str, fp.Model]:
    """The rivals with those of ``--priors`` and ``--fixed`` that name a parameter of theirs."""
    names = {
        label: {x for p in space(model, on).parameters for x in (p.plain_name, *p.names, *p.priors)}
        for label, model in rivals.items()
    }
    known, rivals = set().union(*names.values()), dict(rivals)
    for option, values in _by_parameter(args).items():
        if unknown := [name for name in values if name not in known]:
            raise InputError(
                f"--{option} names {unknown[0]!r}, which none of the --models has. They have: "
                f"{', '.join(sorted(filter(None, known))) or 'no parameters'}."
            )
        for label, model in rivals.items():
            own: Any = {name: value for name, value in values.items() if name in names[label]}
            rivals[label] = replace(model, **{option: own})
    for model in rivals.values():
        space(model, on)  # refuses a bad value now, and not after the other rivals are fitted
    return rivals


def space(model: fp.Model, on: fp.Trials | fp.Task) -> Space:
    """A model's parameters, which depend on the trials or the task."""
    if isinstance(on, fp.Trials):
        return model.settle(on).space(on.layout)
    return model.space(model.task_layout(on))


def _read(args: Namespace, labels: list[str]) -> dict[str, fp.Model]:
    options = given(args, *(name for name in MODEL if name not in _BY_PARAMETER))
    if "levels" in args and "files" not in args:
        one_count = len(args.levels) == 1 and args.levels[0].isdecimal()
        options["levels"] = int(args.levels[0]) if one_count else args.levels
    used: set[str] = set()
    models = {label: _model(label, options, used) for label in labels}
    refuse(args, sorted(options.keys() - used), f"is no option of {' or '.join(labels)}.")
    for column in ("confidence", "rt"):  # a model that lists no needs takes what it finds
        if all(model.needs and column not in model.needs for model in models.values()):
            refuse(args, [column], "is modelled only by --model confidence.")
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


def _by_parameter(args: Namespace) -> dict[str, Any]:
    options = given(args, *_BY_PARAMETER)
    if "priors" in options:
        options["priors"] = {name: _prior(*call) for name, call in options["priors"].items()}
    return options


def _prior(family: str, settings: Any) -> Prior:
    families = {name.lower(): kind for name, kind in Prior.families.items()}
    if (kind := families.get(family.lower())) is None:
        raise InputError(f"No prior is named {family}. Choose from {', '.join(Prior.families)}.")
    names = [field.name for field in fields(kind)]
    if len(names) == 1:
        return kind(**{names[0]: settings})
    if not isinstance(settings, list) or len(settings) != len(names):
        raise InputError(f"{kind.__name__} takes ({', '.join(names)}); got {settings}.")
    return kind(*settings)
