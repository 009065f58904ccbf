"""What is stored of a model: the spec that rebuilds it, and a fingerprint of its code."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from fastproto.data.layout import Layout
from fastproto.data.trials import Trials
from fastproto.models.model import Model
from fastproto.models.priors import Prior

_NAME = "__model__"
_IN_FORCE = "__priors__"  # every prior that applied when the spec was stored
_PROBES, _PROBED_SUBJECTS, _PROBED_TRIALS = 4, 2, 256  # of a fingerprint

type Fingerprint = Mapping[str, Sequence[float]]


def model_spec(model: Model, layout: Layout | None = None) -> dict[str, Any]:
    """Plain data from which `model_from_spec` rebuilds the model.

    To store it, give the layout: the default priors are then pinned too.
    """
    spec = {option.name: getattr(model, option.name) for option in fields(model)}
    spec |= {name: model_spec(inner) for name, inner in model.inner_models.items()}
    spec["priors"] = {name: prior.spec() for name, prior in model.priors.items()}
    if layout is not None:
        spec[_IN_FORCE] = {name: x.spec() for name, x in model.priors_in_force(layout).items()}
    return {_NAME: model.name, **spec}


def model_from_spec(
    spec: Mapping[str, Any],
    *,
    layout: Layout | None = None,
    stored_format: int | None = None,
    kind: type[Model] | None = None,
) -> Model:
    """The model that a spec meant when it was stored.

    Args:
        layout: with it, only the pinned priors that are no longer defaults show in `priors`.
        stored_format: the format of the file or folder that held the spec, if not today's.
        kind: the class to build, if not the one that has the spec's name.
    """
    kind = kind or Model.named(spec[_NAME])
    options = kind.upgrade_spec(dict(spec)) if stored_format == 1 else dict(spec)
    del options[_NAME]
    pinned = {name: Prior.from_spec(x) for name, x in options.pop(_IN_FORCE, {}).items()}
    for option, value in options.items():
        if isinstance(value, Mapping) and _NAME in value:
            options[option] = model_from_spec(value, stored_format=stored_format)
    options["priors"] = {name: Prior.from_spec(x) for name, x in options["priors"].items()}
    model = kind(**options)
    if stored_format == 1 and not model.inner_models:  # a learner's defaults were the chapter's
        pinned = model.free_chapter_priors()
    if layout is not None:
        today = model.priors_in_force(layout)
        pinned = {name: x for name, x in pinned.items() if today.get(name, x) != x}
    return replace(model, priors=pinned | dict(model.priors)) if pinned else model


def model_fingerprint(model: Model, trials: Trials) -> dict[str, list[float]]:
    """A settled model's log-likelihood of the first few trials, at a few fixed points.

    `same_fingerprint` tells from two of these whether the model's code has changed.
    """
    few = trials.take(slice(_PROBED_SUBJECTS)).head(_PROBED_TRIALS)
    totals = model.score(few, model.space(few.layout).probes(few.n_subjects, _PROBES), _PROBES)
    found = np.nan_to_num(totals, nan=1e300, posinf=1e300, neginf=-1e300)
    return {"log_likelihood": found.ravel().tolist()}


def same_fingerprint(a: Fingerprint, b: Fingerprint) -> bool:
    """Whether two fingerprints agree, apart from the rounding of another CPU or compiler."""
    return a.keys() == b.keys() and all(
        len(a[name]) == len(b[name]) and np.allclose(a[name], b[name], rtol=1e-7, atol=1e-7)
        for name in a
    )
