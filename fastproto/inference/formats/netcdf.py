"""A fit as one netCDF file. ``docs/reference/formats.md`` describes the layout."""

import io
import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
import pandas as pd

from fastproto.data.layout import Layout
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.files import FIT, atomic_path
from fastproto.inference.contents import FitContents
from fastproto.inference.convergence import RULES, Diagnostics
from fastproto.inference.formats import damage
from fastproto.inference.formats.arviz_tree import posterior_variables
from fastproto.inference.posterior import Posterior
from fastproto.models.effects.covariates import from_format_2, without_order
from fastproto.models.fingerprints import fit_fingerprint, same_fingerprint
from fastproto.models.model import Model
from fastproto.models.population.structure import Structure
from fastproto.models.priors import Prior
from fastproto.models.specs import Spec, candidate_specs, model_from_spec, model_spec

FORMAT_VERSION = 3

_SETTINGS = ("seed", "sampler", "versions")
_DIAGNOSTICS = ("diagnostics", "population_diagnostics")
_DRAWS = {
    "theta": ("subject", "sample", "coordinate"),
    "log_evidence": ("subject",),
    "log_evidence_mcse": ("subject",),
    "hyper": ("sample", "hyperparameter"),
    "energy": ("run", "sample"),
}

type _Variables = Mapping[str, tuple[tuple[str, ...], np.ndarray]]
type _Groups = dict[str, dict[str, Any]]


def write(fit: FitContents, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write the file atomically."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / FIT}.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass overwrite=True.")
    trials, posterior = fit.trials, fit.posterior
    record: dict[str, Any] = {
        "model": model_spec(fit.model, trials.layout),
        "fingerprint": fit_fingerprint(fit.model, trials, posterior.theta),
        "parameters": {p.name: p.prior.spec() for p, _ in fit.model.space(trials.layout).free},
        "layout": trials.layout.spec(),
        "subjects": trials.subjects.tolist(),
        "contingent": trials.contingent,
        "notes": trials.notes,
        "truth": None if trials.truth is None else list(trials.truth),
        "population_truth": trials.population_truth,
        "population": list(posterior.population),
        **{name: getattr(fit, name) for name in _SETTINGS},
        **fit.structure.options(),
    }
    groups = {"posterior": posterior_variables(fit), "trials": _trial_variables(trials)}
    groups["draws"] = {
        name: (dimensions, array)
        for name, dimensions in _DRAWS.items()
        if (array := getattr(posterior, name)) is not None
    }
    if posterior.population:
        shared = np.array(list(posterior.population.values()))
        groups["draws"]["population"] = (("quantity", "sample"), shared)
    for name in _DIAGNOSTICS:
        if (checks := getattr(posterior, name)) is not None:
            record[name] = checks.sampler.tolist()
            groups[name] = {
                rule: (("subject", "quantity"), getattr(checks, rule)) for rule in RULES
            }
    # HDF5 crashes the process when a write fails, as on a full disk, so it writes to memory.
    with h5netcdf.File(image := io.BytesIO(), "w") as file:
        file.attrs["fastproto_format"] = FORMAT_VERSION
        file.attrs["fastproto"] = json.dumps(record)
        for name, variables in groups.items():
            _write(file.create_group(name), variables)
    with atomic_path(path) as scratch, scratch.open("wb") as out:
        out.write(image.getbuffer())
        out.write(damage.trailer(image.getbuffer()))


def read[F: FitContents](path: str | os.PathLike[str], kind: type[F]) -> F:
    """Load a fit of any supported format from its file or folder, as an instance of `kind`."""
    file = _fit_file(Path(path).expanduser())
    try:
        version, record, groups = _open(file)
        trials = _trials(record, groups["trials"])
        settings = {name: record[name] for name in _SETTINGS}
        options = {name: record[name] for name in Structure().options() if name in record}
        settings["structure"] = structure = Structure.read(**options)
        if version == 1:
            trials = without_order(trials, structure.covariates)
        if version < 3 and structure.covariates:
            from_format_2(groups["draws"], trials, structure.covariates)
        posterior = _posterior(record, groups)
        model, same = _stored_model(record, trials, posterior, version)
        fit = kind(model=model, trials=trials, posterior=posterior, **settings)
        if version == 1:
            damage.check_consistency(fit)
            same = damage.same_draws(fit, groups["posterior"])
    except (InputError, PermissionError):
        raise
    except (OSError, ValueError, LookupError, RuntimeError, TypeError) as error:
        raise InputError(
            f"{file} is damaged, or is not a fit written by fastproto: {error}. Restore it from a "
            "copy, or fit again."
        ) from error
    if not same:
        warnings.warn(
            f"{type(model).__name__} now computes something else than when {file} was saved. The "
            "estimates belong to the old code, and any check would use the new. Restore the class, "
            "or fit again.",
            stacklevel=3,
        )
    return fit


def _fit_file(path: Path) -> Path:
    if path.is_dir():
        if not (path / FIT).is_file():
            raise InputError(
                f"{path} is a folder without a {FIT}. Name a fit's file, or open a study with "
                "load_study."
            )
        return path / FIT
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name a fit.nc written by fastproto.")
    return path


def _open(path: Path) -> tuple[int, dict[str, Any], _Groups]:
    """The format, the record and the arrays. The checksum is verified before HDF5 reads them."""
    verified = damage.verified(path)
    with h5py.File(path, "r") as file:
        version = int(np.ravel(file.attrs["fastproto_format"])[0])
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, and this fastproto reads up to {FORMAT_VERSION}. "
                "Upgrade fastproto."
            )
        if version != 1 and not verified:
            raise damage.DamageError("the checksum at its end is missing")
        groups = {
            name: {key: x[...] for key in file[name] if not (x := file[name][key]).is_scale}
            for name in file
            if name != "posterior" or version == 1
        }
        return version, json.loads(file.attrs["fastproto"]), groups


def _write(group: Any, variables: _Variables) -> None:
    for name, (dimensions, array) in variables.items():
        for dimension, size in zip(dimensions, array.shape, strict=True):
            if dimension not in group.dimensions:
                group.dimensions[dimension] = size
        if array.dtype.kind in "OU":
            group.create_variable(name, dimensions, h5py.string_dtype())[...] = array.astype(object)
        else:
            group.create_variable(name, dimensions, data=array)


def _trial_variables(trials: Trials) -> dict[str, Any]:
    variables: dict[str, Any] = {"offsets": (("edge",), trials.offsets)}
    for name, array in trials.row_arrays.items():
        stored = array.astype(np.int8) if array.dtype == bool else array
        variables[name] = (("row", "option")[: array.ndim], stored)
    if trials.layout.features:
        variables["stimuli"] = (("distinct", "feature"), trials.stimuli)
    if trials.truth is not None:
        truth = np.reshape(list(trials.truth.values()), (len(trials.truth), trials.n_subjects))
        variables["truth"] = (("quantity", "subject"), truth)
    if trials.table is not None:
        parquet = trials.table.infer_objects().apply(_storable).to_parquet()
        variables["table"] = (("byte",), np.frombuffer(parquet, np.uint8))
    return variables


def _storable(column: pd.Series) -> pd.Series:
    """Parquet rejects columns of mixed types, and keeps the order of categories only for text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        plain_numbers = column.dtype.categories.dtype.kind in "biuf" and not column.dtype.ordered
        return column if plain_numbers else column.cat.rename_categories(str)
    return column.astype("string") if column.dtype == object else column


def _trials(record: dict[str, Any], arrays: dict[str, Any]) -> Trials:
    if "table" in arrays:
        arrays["table"] = pd.read_parquet(io.BytesIO(arrays["table"].tobytes()))
    if "truth" in arrays:
        arrays["truth"] = dict(zip(record["truth"], arrays["truth"], strict=True))
    if "stimulus" in arrays and not record["layout"]["features"]:
        arrays["stimuli"] = np.empty((arrays["stimulus"].max() + 1, 0))
    subjects = record["subjects"]
    try:
        return Trials(
            layout=Layout.from_spec(record["layout"]),
            subjects=np.array(subjects, object if isinstance(subjects[0], str) else None),
            contingent=record["contingent"],
            notes=tuple(record["notes"]),
            population_truth=record["population_truth"],
            **arrays,
        )
    except InputError as error:
        raise damage.DamageError("its trials are of unequal lengths") from error


def _posterior(record: dict[str, Any], groups: _Groups) -> Posterior:
    draws = groups["draws"]
    checks: dict[str, Any] = {
        name: Diagnostics(sampler=np.array(record[name], object), **groups[name])
        for name in _DIAGNOSTICS
        if name in record
    }
    population = dict(zip(record["population"], draws.pop("population", ()), strict=True))
    return Posterior(population=population, **draws, **checks)


def _stored_model(
    record: dict[str, Any], trials: Trials, posterior: Posterior, version: int
) -> tuple[Model, bool]:
    """The fit's model, and whether it still computes what it did.

    If several classes could be meant, the fingerprint decides between them.
    """
    changed, errors = [], []
    for spec in candidate_specs(record["model"]):
        try:
            model = _model(spec, record, trials.layout, version)
            if version == 1 or same_fingerprint(
                record["fingerprint"], fit_fingerprint(model, trials, posterior.theta)
            ):
                return model, True
            changed.append(model)
        except InputError as error:
            errors.append(error)
    if not changed:
        raise errors[0]
    return changed[0], False


def _model(spec: Spec, record: dict[str, Any], layout: Layout, version: int) -> Model:
    """Rebuild the model with its stored priors, which may differ from the current defaults."""
    model = model_from_spec(spec, layout=layout, stored_format=version)
    if version < 3 and record["pooling"] == "none":
        model = _without_sphericity(model)
    stored = {name: Prior.from_spec(x) for name, x in record["parameters"].items()}
    current = {p.name: p.prior for p, _ in model.space(layout).free}
    if list(stored) != list(current):
        raise InputError(
            f"The {model.name} model had the parameters {', '.join(stored)} when this fit was "
            f"saved, and now has {', '.join(current)}. Restore the class, or fit again."
        )
    changed = {name: prior for name, prior in stored.items() if prior != current[name]}
    return replace(model, priors={**model.priors, **changed}) if changed else model


def _without_sphericity(model: Model) -> Model:
    """Drop the assumption, which an unpooled fit never used, so its group table is free of it."""
    inner: dict[str, Any] = {k: _without_sphericity(x) for k, x in model.inner_models.items()}
    return replace(model, sphericity=False, **inner)
