"""What is needed to repeat a result, as lines of text by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastproto.data.layout import Layout
from fastproto.inference.result import Fit
from fastproto.models.model import Model
from fastproto.models.population import EFFECT_PRIOR, SD_PRIOR

_LONGEST = 2000  # letters of one setting


def model_record(model: Model, layout: Layout) -> dict[str, str]:
    """The model, every prior in force, and the fixed values."""
    space = model.space(layout)
    priors = [f"{p.name} ~ {p.prior}" for p, _ in space.free]
    fixed = [f"{name} = {np.asarray(value).tolist()}" for name, value in space.fixed.items()]
    return {
        "model": str(model),
        "priors": "\n".join(priors) or "none",
        "fixed values": "\n".join(fixed) or "none",
    }


def fit_record(fit: Fit) -> dict[str, str]:
    record = model_record(fit.model, fit.trials.layout) | {"pooling": fit.pooling}
    if fit.population is not None:
        lines = ["each mean has the prior above", f"each SD ~ {SD_PRIOR}"]
        effects = [f"each effect ~ {EFFECT_PRIOR}"] * bool(fit.covariates)
        record["population priors"] = "\n".join(lines + effects)
        record["covariates"] = ", ".join(fit.covariates) or "none"
    used = ", ".join(dict.fromkeys(fit.posterior.diagnostics.sampler))
    return record | {
        "data": fit.trials.describe(),
        "sampler": used if used == fit.sampler else f"{fit.sampler} (used: {used})",
        "draws": str(fit.posterior.theta.shape[1]),
        "seed": str(fit.seed),
        "versions": versions(fit.versions),
    }


def versions(found: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in found.items())


def settings(given: Mapping[str, Any]) -> dict[str, str]:
    """Nested plain data as a line for each entry, leaving out what is not set."""
    return {str(name): _lines(value) for name, value in given.items() if value is not None}


def _lines(value: Any) -> str:
    if isinstance(value, Mapping):
        return "\n".join(f"{str(name).strip('_')}: {_line(x)}" for name, x in value.items())
    return _line(value)


def _line(value: Any) -> str:
    words = isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
    line = ", ".join(value) if words else str(value)
    return line if len(line) <= _LONGEST else f"{line[:_LONGEST]}…"
