"""Building models from parsed arguments. Of several models, each takes the flags that apply to it.

A model is written ``[LABEL=]NAME[+OPTION[=VALUE]]...``, where NAME may be a Python file.
"""

import importlib.util
import re
import sys
import traceback
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from dataclasses import Field, fields, replace
from pathlib import Path
from typing import Any

import cloudpickle

import fastproto as fp
from fastproto.cli import values
from fastproto.cli.inputs import given, read_task, refuse, task_of_fits
from fastproto.cli.parser import MODEL, flag
from fastproto.errors import InputError, require_choice
from fastproto.models import registry
from fastproto.models.parameters import Space
from fastproto.models.priors import Prior

# Applied in this order, since each can add parameter names.
_BY_PARAMETER = ("depends_on", "fixed", "priors")
_PER_COMPONENT = ("temperature", "bias")  # the flags that a combination passes on
_BOOLEANS = {"true": True, "false": False}


def read_model(args: Namespace) -> fp.Model:
    """The ``--model``, with all the flags that apply to it."""
    (model,) = _read(args, [getattr(args, "model", "prototype")]).values()
    for option, entries in given(args, *_BY_PARAMETER).items():
        model = _with_entries(model, option, entries)
    return model


def model_from(args: Namespace, text: str) -> fp.Model:
    """A model with only the options written after its name, and none from other flags."""
    return _model(text, {}, set(), getattr(args, "import", ()))[1]


def read_rivals(args: Namespace) -> dict[str, fp.Model]:
    """The ``--models`` by label, before `constrain` applies the per-parameter flags."""
    refuse(args, ["model"], "and --models exclude each other.")
    rivals = _read(args, args.models)
    if len({label.casefold() for label in rivals}) < max(len(args.models), 2):
        raise InputError(
            "--models must name two or more, each once, such as prototype,exemplar; "
            f"got {','.join(args.models)!r}."
        )
    return rivals


def source_and_task(
    args: Namespace, fits: dict[str, fp.Fit], varied: tuple[str, ...] = ()
) -> tuple[Any, Any]:
    """The model or the one saved fit, and the task. None stands for the fit's own trials."""
    if len(fits) > 1:
        raise InputError(f"{args.command} takes one saved fit; got {len(fits)}.")
    if fits:
        return next(iter(fits.values())), task_of_fits(args, fits, varied)
    model = read_model(args)
    return model, read_task(args, model, varied=varied)


def rivals_and_task(args: Namespace) -> tuple[dict[str, fp.Model], fp.Task | fp.Trials]:
    """The ``--models`` with all their flags, and a task whose scenario the command may vary."""
    rivals = read_rivals(args)
    task = read_task(args, next(iter(rivals.values())), varied=("scenario",))
    return constrain(args, rivals, task), task


def constrain(
    args: Namespace, rivals: dict[str, fp.Model], on: fp.Trials | fp.Task
) -> dict[str, fp.Model]:
    """Apply ``--depends-on``, ``--fixed`` and ``--priors`` to the models with those parameters."""
    rivals = dict(rivals)
    for option, entries in given(args, *_BY_PARAMETER).items():
        names = {label: _parameter_names(model, on) for label, model in rivals.items()}
        wildcard = {values.EVERY_PARAMETER} if option == "depends_on" else set()
        known = set().union(*names.values())
        if unknown := [name for name in entries if name not in known | wildcard]:
            raise InputError(
                f"{flag(option)} names {unknown[0]!r}, which none of the --models has. They have: "
                f"{', '.join(sorted(known - {values.CHAPTER})) or 'no parameters'}."
            )
        for label, model in rivals.items():
            own = {name: x for name, x in entries.items() if name in names[label] | wildcard}
            rivals[label] = _with_entries(model, option, own)
    for model in rivals.values():
        space(model, on)  # raises on a bad value before any model is fitted
    return rivals


def space(model: fp.Model, on: fp.Trials | fp.Task) -> Space:
    """A model's parameters, which depend on the trials or the task."""
    if isinstance(on, fp.Trials):
        return model.resolve(on).space(on.layout)
    model = model.resolve_task(on)
    return model.space(model.task_layout(on))


def import_file(name: str) -> list[type[fp.Model]]:
    """Import a user's Python file, once, and return the model classes that it defines."""
    path = Path(name).resolve()
    if not path.is_file() or path.suffix != ".py":
        raise InputError(f"{name} is not a Python file.")
    module_name = "_file_" + re.sub(r"\W", "_", path.stem)  # the prefix avoids shadowing a module
    while module_name in sys.modules and sys.modules[module_name].__file__ != str(path):
        module_name += "_"  # another folder has a file of the same name
    if module_name not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(module_name, path)
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(path.parent))  # so that it can import neighbouring modules
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            del sys.modules[module_name]
            frames = traceback.extract_tb(error.__traceback__)
            where = [f", line {x.lineno}" for x in frames if x.filename == str(path)][-1:]
            raise InputError(f"{name}{''.join(where)}: {type(error).__name__}: {error}") from error
        cloudpickle.register_pickle_by_value(module)  # a study's workers cannot import it
    kinds = [kind for kind in registry.user_classes() if kind.__module__ == module_name]
    named = [kind for kind in kinds if registry.own_name(kind)]
    return named or [kind for kind in kinds if hasattr(kind, "name")]


def _parameter_names(model: fp.Model, on: fp.Trials | fp.Task) -> set[str]:
    names = {x for p in space(model, on).parameters for x in (p.plain_name, *p.names, *p.priors)}
    return {x for x in names if x} | ({values.CHAPTER} if model.chapter_priors() else set())


def _with_entries(model: fp.Model, option: str, entries: dict[str, Any]) -> fp.Model:
    """Add entries to a per-parameter option. The model's existing entries take precedence."""
    if option == "priors":
        chapter: Any = values.CHAPTER
        chapter_priors = replace(model, priors=chapter).priors if chapter in entries else {}
        entries = {
            **chapter_priors,
            **{name: _prior(*call) for name, call in entries.items() if call},
        }
    changes: Any = {option: entries | dict(getattr(model, option))}
    return replace(model, **changes)


def _read(args: Namespace, texts: list[str]) -> dict[str, fp.Model]:
    """The models by label, with all but the per-parameter flags. Each flag must apply to one."""
    options = given(args, *(name for name in MODEL if name not in _BY_PARAMETER))
    if "scenario" in args.flags:  # in a command without a task, these two belong to the reader
        options |= given(args, "levels", "deadline")
    used: set[str] = set()
    found = [_model(text, options, used, getattr(args, "import", ())) for text in texts]
    # Different classes of one name are labelled as they were written, such as delta and mine.py.
    models = {
        text if any(x == label and type(y) is not type(model) for x, y in found) else label: model
        for text, (label, model) in zip(texts, found, strict=True)
    }
    refuse(args, sorted(options.keys() - used), f"is not an option of {' or '.join(models)}.")
    for column in ("confidence", "rt"):  # a model that declares no `needs` may use any column
        if all(model.needs and column not in model.needs for model in models.values()):
            refuse(args, [column], "is modelled only by --model confidence.")
    return models


def _model(
    text: str, shared: dict[str, Any], used: set[str], imported: Sequence[str]
) -> tuple[str, fp.Model]:
    """A label and its model. A composite model forwards the flags it lacks to its learners."""
    head, *settings = values.parts(text, "+") or [""]
    label, _, name = head.rpartition("=")
    kind = _class_in_file(name) if name.endswith(".py") else _class_named(name, imported)
    known = {field.name: field for field in fields(kind) if field.repr}
    options = {key: value for key, value in shared.items() if key in known}
    used.update(options)
    options |= dict(_setting(kind.name, known, setting) for setting in settings)
    if "learner" in options:
        rest = {key: value for key, value in shared.items() if key not in known}
        options["learner"] = _model(options["learner"], rest, used, imported)[1]
    if "components" in known:
        rest = {key: x for key, x in shared.items() if key not in options or key in _PER_COMPONENT}
        options = {key: x for key, x in options.items() if key not in rest}
        options["components"] = _components(options.get("components", []), rest, used, imported)
    later = {option: dict(options.pop(option)) for option in _BY_PARAMETER if option in options}
    model = kind(**options)
    for option, entries in later.items():
        model = _with_entries(model, option, entries)
    if name.endswith(".py") and not registry.built_in_class(kind.name):
        name = kind.name
    return label or "+".join([name, *settings]), model


def _components(
    texts: Sequence[str], shared: dict[str, Any], used: set[str], imported: Sequence[str]
) -> list[tuple[str, fp.Model]]:
    """The learners of a mixture. Each is labelled by its model's name, unless it has a label."""
    found = [_model(text, shared, used, imported) for text in texts]
    if len(found) < 2 or len({x if x.isidentifier() else y.name for x, y in found}) < len(found):
        raise InputError(
            "Name two or more components, as in switching+components=(prototype,exemplar). Label "
            "any two of one kind, as in (early=delta,late=delta)."
        )
    return [(label if label.isidentifier() else model.name, model) for label, model in found]


def _class_named(name: str, imported: Sequence[str]) -> type[fp.Model]:
    """The built-in or imported model with this `name`, or else the imported class of that name."""
    spellings = (name, name.lower())
    own = [kind for file in imported for kind in import_file(file)]
    found = [kind for kind in dict.fromkeys(own) if registry.own_name(kind) in spellings]
    if built_in := registry.built_in_class(name.lower()):
        found.append(built_in)
    if len(found) > 1:
        raise InputError(
            f"{name} could mean {' or '.join(map(registry.class_label, found))}. Leave out "
            "--import and give the file as the model, or give each model a name of its own."
        )
    defined = registry.user_classes()
    found = found or [kind for kind in defined if registry.own_name(kind) in spellings]
    found = found or [kind for kind in defined if kind.__name__ == name and hasattr(kind, "name")]
    if not found:
        raise registry.unknown_model(name.lower())
    return found[0]


def _class_in_file(name: str) -> type[fp.Model]:
    if len(kinds := import_file(name)) != 1:
        raise InputError(
            f"{name} must define one model with a name; it defines {len(kinds)}. To choose among "
            f"several, add --import {name} and give the model's name."
        )
    return kinds[0]


def _setting(model: str, known: dict[str, Field[Any]], text: str) -> tuple[str, Any]:
    """``lapse``, ``similarity=mean`` or ``features=(x,y)``, as an option and its value."""
    word, assigned, value = text.partition("=")
    require_choice(f"Each option of {model}", option := word.lower().replace("-", "_"), known)
    field = known[option]
    if isinstance(field.default, bool):
        return option, _BOOLEANS.get(value.lower(), value) if assigned else True
    if not value:
        raise InputError(f"The option {word} of {model} needs a value, as in {model}+{word}=X.")
    listed = value[0] + value[-1] == "()"
    read: Callable[[str], Any] = values.names if listed else str
    if option in MODEL:
        read = MODEL[option].get("type", str)
    elif isinstance(field.default, int | float):
        read = type(field.default)
    try:
        return option, read(value[1:-1] if listed else value)
    except (ArgumentTypeError, ValueError) as error:
        raise InputError(f"The option {word} of {model}: {error}.") from None


def _prior(family: str, arguments: list[Any], keywords: dict[str, Any]) -> Prior:
    families = {name.lower(): kind for name, kind in Prior.families.items()}
    if (kind := families.get(family.lower())) is None:
        raise InputError(f"No prior is named {family}. Choose from {', '.join(Prior.families)}.")
    if kind is fp.Dirichlet and len(arguments) > 1:
        arguments = [arguments]
    names = [field.name for field in fields(kind) if not field.kw_only]
    optional = [field.name for field in fields(kind) if field.kw_only]
    if len(arguments) > len(names) or keywords.keys() - optional != set(names[len(arguments) :]):
        expected = f"({', '.join(names)})"
        expected += f", and may take {' and '.join(f'{x}=' for x in optional)}" if optional else ""
        given = ", ".join([*map(str, arguments), *(f"{k}={x}" for k, x in keywords.items())])
        raise InputError(f"{kind.__name__} takes {expected}; got ({given}).")
    return kind(*arguments, **keywords)
