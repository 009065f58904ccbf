"""A fit as one netCDF file. ``docs/formats.md`` describes the layout."""

import io
import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
import pandas as pd

from fastproto.data.layout import Layout
from fastproto.data.trials import ROW_ARRAYS, Trials
from fastproto.errors import InputError
from fastproto.files import FIT, atomic_path
from fastproto.inference.convergence import RULES, Diagnostics
from fastproto.inference.posterior import Posterior
from fastproto.inference.result import Fit
from fastproto.inference.tree import posterior_variables
from fastproto.models.model import Model

FORMAT_VERSION = 1

_SETTINGS = ("seed", "sampler", "pooling", "covariates", "versions")
_DIAGNOSTICS = ("diagnostics", "population_diagnostics")

type _Variables = Mapping[str, tuple[tuple[str, ...], np.ndarray]]


def save(fit: Fit, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    if Path(path).exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass overwrite=True.")
    trials, posterior = fit.trials, fit.posterior
    record: dict[str, Any] = {
        "model": fit.model.spec(),
        "parameters": {p.name: p.prior.spec() for p, _ in fit.model.space(trials.layout).free},
        "layout": asdict(trials.layout),
        "subjects": trials.subjects.tolist(),
        "contingent": trials.contingent,
        "notes": trials.notes,
        "truth": None if trials.truth is None else list(trials.truth),
        "population_truth": trials.population_truth,
        "population": list(posterior.population),
        **{name: getattr(fit, name) for name in _SETTINGS},
    }
    groups = {"posterior": posterior_variables(fit), "trials": _trial_variables(trials)}
    groups["draws"] = {
        "theta": (("subject", "sample", "coordinate"), posterior.theta),
        "log_evidence": (("subject",), posterior.log_evidence),
    }
    if posterior.population:
        shared = np.array(list(posterior.population.values()))
        groups["draws"]["population"] = (("quantity", "sample"), shared)
    if posterior.hyper is not None:
        groups["draws"]["hyper"] = (("sample", "hyperparameter"), posterior.hyper)
    for name in _DIAGNOSTICS:
        if (checks := getattr(posterior, name)) is not None:
            record[name] = checks.sampler.tolist()
            groups[name] = {
                rule: (("subject", "quantity"), getattr(checks, rule)) for rule in RULES
            }
    # HDF5 crashes the process when a write fails, as on a full disk, so it never sees the disk.
    with h5netcdf.File(image := io.BytesIO(), "w") as file:
        file.attrs["fastproto_format"] = FORMAT_VERSION
        file.attrs["fastproto"] = json.dumps(record)
        for name, variables in groups.items():
            _write(file.create_group(name), variables)
    with atomic_path(path) as scratch:
        scratch.write_bytes(image.getbuffer())


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a fit written by `Fit.save`, or a command's folder. Nothing in it is run as code."""
    if Path(path).is_dir():
        if not Path(path, FIT).is_file():
            raise InputError(
                f"{path} is a folder without a {FIT}. Name a fit's file, or open a study with "
                "load_study."
            )
        path = Path(path, FIT)
    if not Path(path).is_file():
        raise InputError(f"{path} is not a file. Name a fit.nc written by fastproto.")
    try:
        with h5netcdf.File(path, "r") as file:
            version = int(file.attrs["fastproto_format"])
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {version}, and this fastproto reads up to "
                    f"{FORMAT_VERSION}. Upgrade fastproto."
                )
            groups = {
                name: {key: variable[...] for key, variable in group.variables.items()}
                for name, group in file.groups.items()
                if name != "posterior"
            }
            return _rebuild(json.loads(file.attrs["fastproto"]), groups)
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is not a whole fit written by fastproto ({error}).") from error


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
    for name in ROW_ARRAYS:
        if (array := getattr(trials, name)) is not None:
            variables[name] = (("row",), array.astype(np.int8) if name == "restart" else array)
    if trials.stimuli is not None:
        variables["stimuli"] = (("distinct", "feature"), trials.stimuli)
    if trials.truth is not None:
        truth = np.reshape(list(trials.truth.values()), (len(trials.truth), trials.n_subjects))
        variables["truth"] = (("quantity", "subject"), truth)
    if trials.table is not None:
        table = trials.table.infer_objects()
        mixed = [name for name, dtype in table.dtypes.items() if dtype == np.dtype(object)]
        parquet = table.astype(dict.fromkeys(mixed, "string")).to_parquet()
        variables["table"] = (("byte",), np.frombuffer(parquet, np.uint8))
    return variables


def _rebuild(record: dict[str, Any], groups: dict[str, dict[str, Any]]) -> Fit:
    arrays, draws = groups["trials"], groups["draws"]
    if "table" in arrays:
        arrays["table"] = pd.read_parquet(io.BytesIO(arrays["table"].tobytes()))
    if "truth" in arrays:
        arrays["truth"] = dict(zip(record["truth"], arrays["truth"], strict=True))
    subjects = record["subjects"]
    trials = Trials(
        layout=Layout.from_spec(record["layout"]),
        subjects=np.array(subjects, object if isinstance(subjects[0], str) else None),
        contingent=record["contingent"],
        notes=tuple(record["notes"]),
        population_truth=record["population_truth"],
        **arrays,
    )
    checks: dict[str, Any] = {
        name: Diagnostics(sampler=np.array(record[name], object), **groups[name])
        for name in _DIAGNOSTICS
        if name in groups
    }
    posterior = Posterior(
        theta=draws["theta"],
        log_evidence=draws["log_evidence"],
        population=dict(zip(record["population"], draws.get("population", ()), strict=True)),
        hyper=draws.get("hyper"),
        **checks,
    )
    settings = {name: record[name] for name in _SETTINGS}
    settings["covariates"] = tuple(settings["covariates"])
    return Fit(
        model=Model.from_spec(record["model"]), trials=trials, posterior=posterior, **settings
    )
