"""Serialising a model as plain data: its class, its options and its priors."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from fastproto.data.layout import Layout
from fastproto.errors import InputError
from fastproto.models.model import Model, free_chapter_priors
from fastproto.models.priors import Prior
from fastproto.models.registry import candidate_classes, class_label, is_built_in

NAME, CLASS = "__model__", "__class__"
IN_FORCE = "__priors__"  # every prior that applied when the spec was stored

type Spec = Mapping[str, Any]


def model_spec(model: Model, layout: Layout | None = None) -> dict[str, Any]:
    """Data for JSON, from which `model_from_spec` rebuilds the model.

    With a layout, the spec also records the default priors, as a stored model needs.
    """
    spec: dict[str, Any] = {NAME: model.name, CLASS: class_label(type(model))}
    # Built-in classes convert their own options to tuples, so those need no type tags.
    built_in = next(kind for kind in type(model).__mro__ if is_built_in(kind))
    untagged = {option.name for option in fields(built_in)}
    for option in (option for option in fields(model) if option.init):
        value = getattr(model, option.name)
        try:
            spec[option.name] = _encode(value, tag_tuples=option.name not in untagged)
        except TypeError as error:
            if value is not option.default:  # the class itself supplies a default
                raise InputError(
                    f"The option {option.name} of {type(model).__name__} cannot be stored, because "
                    f"it holds {error}. Use numbers, text, arrays, priors, models, or lists and "
                    "dicts of those."
                ) from None
    spec["priors"] = {name: prior.spec() for name, prior in model.priors.items()}
    if layout is not None:
        spec[IN_FORCE] = {name: x.spec() for name, x in model.space(layout).priors.items()}
    return spec


def model_from_spec(
    spec: Spec, *, layout: Layout | None = None, stored_format: int | None = None
) -> Model:
    """The model that a spec meant when it was stored, as the likeliest of its candidate classes.

    Args:
        spec: its `CLASS` may be the class itself, as `candidate_specs` gives it.
        layout: with it, only the pinned priors that are no longer defaults show in `priors`.
        stored_format: the format of the file or folder that held the spec, if not today's.
    """
    kind = _classes(spec)[0]
    options = {
        name: _decode(x, stored_format) for name, x in spec.items() if name not in (NAME, CLASS)
    }
    if stored_format is not None:
        options = _former_defaults(kind, options, stored_format) | options
    pinned = {name: Prior.from_spec(x) for name, x in options.pop(IN_FORCE, {}).items()}
    options["priors"] = {name: Prior.from_spec(x) for name, x in options["priors"].items()}
    if unknown := sorted(options.keys() - {option.name for option in fields(kind)}):
        raise InputError(
            f"The stored model has the option {unknown[0]}, which {kind.__name__} lacks."
        )
    model = kind(**options)
    if stored_format == 1 and not model.inner_models:  # a learner's defaults were the chapter's
        pinned = free_chapter_priors(model)
    if layout is not None:
        current = model.space(layout).priors
        pinned = {name: x for name, x in pinned.items() if current.get(name, x) != x}
    return replace(model, priors=pinned | dict(model.priors)) if pinned else model


def candidate_specs(spec: Spec) -> Iterator[Spec]:
    """The spec with each class that it, and each model inside it, may have had."""
    inner = {name: candidate_specs(x) for name, x in spec.items() if is_spec(x)}
    for kind, *choice in product(_classes(spec), *inner.values()):
        yield {**spec, CLASS: kind, **dict(zip(inner, choice, strict=True))}


def is_spec(value: object) -> bool:
    return isinstance(value, Mapping) and NAME in value


def _former_defaults(kind: type[Model], options: Spec, stored_format: int) -> dict[str, Any]:
    """The options that preserve a stored model's meaning where a default has since changed."""
    family = next(filter(is_built_in, kind.__mro__)).__name__
    former: dict[str, Any] = {}
    if family == "Exemplar" and stored_format == 1:
        former["similarity"] = "mean"
    if stored_format < 3 and any(len(x) > 2 for x, *_ in options.get("codings", {}).values()):
        former["sphericity"] = True
    if family == "Confidence" and stored_format < 3:
        # The two codings agree for numeric predictors, and for two groups of equal size.
        scales = options["scales"].values()
        if any(groups and list(shares) != [0.5, 0.5] for groups, shares, _ in scales):
            former["contrasts"] = "weighted"
    return former


def _classes(spec: Spec) -> list[type[Model]]:
    given = spec.get(CLASS)
    return [given] if isinstance(given, type) else candidate_classes(spec[NAME], given)


def _encode(value: Any, *, tag_tuples: bool) -> Any:
    """An option as JSON, with a tag for each type that would not survive the round trip."""
    encode = partial(_encode, tag_tuples=tag_tuples)
    match value:
        case np.generic():
            return encode(value.item())
        case None | bool() | int() | float() | str():
            return value
        case Model():
            return model_spec(value)
        case Prior():
            return {"__prior__": value.spec()}
        case np.ndarray() if value.dtype.kind in "biufU":
            numbers = value.ravel().tolist()
            return {"__array__": numbers, "dtype": value.dtype.str, "shape": list(value.shape)}
        case tuple() if tag_tuples:
            return {"__tuple__": encode(list(value))}
        case list() | tuple():
            return [encode(item) for item in value]
        case Mapping() if all(isinstance(key, str) for key in value):
            return {key: encode(item) for key, item in value.items()}
        case Mapping():
            return {"__dict__": [encode(list(pair)) for pair in value.items()]}
    raise TypeError(f"a value of type {type(value).__name__}")


def _decode(value: Any, stored_format: int | None) -> Any:
    match value:
        case {"__model__": _}:
            return model_from_spec(value, stored_format=stored_format)
        case {"__prior__": spec}:
            return Prior.from_spec(spec)
        case {"__array__": numbers, "dtype": dtype, "shape": shape}:
            return np.array(numbers, dtype).reshape(shape)
        case {"__tuple__": items}:
            return tuple(_decode(items, stored_format))
        case {"__dict__": pairs}:
            return dict(_decode(pairs, stored_format))
        case Mapping():
            return {key: _decode(item, stored_format) for key, item in value.items()}
        case list() | tuple():
            return [_decode(item, stored_format) for item in value]
    return value
