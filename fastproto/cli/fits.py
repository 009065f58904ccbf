"""The commands that read trials: ``fit``, ``compare`` and ``crosscheck``."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import fastproto as fp
from fastproto.cli.inputs import given, read_trials, refuse
from fastproto.cli.models import constrain, read_model, read_rivals, space
from fastproto.cli.output import Output, show
from fastproto.cli.parser import FITTING, MODEL, TRIALS
from fastproto.errors import InputError
from fastproto.files import FIT
from fastproto.kernels.streams import resolve_seed


def fit(args: Namespace) -> bool:
    output = Output(args, "convergence.csv", FIT, "lfo.csv", "regressors.csv")
    model = read_model(args)
    result = fp.fit(model, read_trials(args), **given(args, *FITTING, "seed", "workers"))
    summary = result.summary()
    show(summary, f"{result.verdict()} The seed was {result.seed}.")
    files: dict[str, Any] = {FIT: result, "convergence.csv": result.convergence()}
    results: list[Any] = [result]
    trusted, stopped = result.converged, False
    try:
        if "regressors" in args:
            files["regressors.csv"] = fp.regressors(result, **given(args, "workers"))
        if "lfo" in args:
            results.append(score := fp.lfo(result, **given(args, "workers")))
            files["lfo.csv"] = score.to_frame()
            print(score.verdict(), end="\n\n")
            trusted &= score.reliable
    except KeyboardInterrupt:
        stopped = True
        raise
    finally:  # a check that is stopped, or cannot be made, does not cost the fit
        output.write(summary, files, None if stopped else results)
    return trusted


def compare(args: Namespace) -> bool:
    if by_loo := getattr(args, "method", None) == "loo":
        refuse(args, ["min_trials", "exact"], "does not go with --method loo.")
    if "models" in args:
        rivals = read_rivals(args)
        output = Output(args, "pointwise.csv", *(f"{name}.nc" for name in rivals))
        fits = _fit_rivals(args, rivals)
        files: dict[str, Any] = {f"{name}.nc": result for name, result in fits.items()}
    else:
        refuse(args, [*TRIALS, *MODEL, *FITTING], "needs --models, such as prototype,exemplar.")
        output, fits, files = Output(args, "pointwise.csv"), _saved_fits(args.files), {}
    options = given(args, "method", "min_trials", "exact", "seed", "workers")
    comparison = fp.compare(fits, **options)
    show(comparison.overall(), comparison.verdict())
    files["pointwise.csv"] = comparison.to_frame()
    output.write(comparison.summary(), files, [comparison, *fits.values()], checks=False)
    refitted_well = by_loo or all(score.reliable for score in comparison.scores.values())
    return refitted_well and all(result.converged for result in fits.values())


def _fit_rivals(args: Namespace, rivals: dict[str, fp.Model]) -> dict[str, fp.Fit]:
    """Covariates go to the models with a parameter to shift, so that guessing can be a rival."""
    trials, seed = read_trials(args), resolve_seed(getattr(args, "seed", None))
    models, fits = constrain(args, rivals, trials), {}
    free = [name for name, model in models.items() if space(model, trials).dimension]
    for name, model in models.items():
        options = given(args, *FITTING, "workers")
        if free and name not in free:
            options.pop("covariates", None)
        fits[name] = fp.fit(model, trials, seed=seed, **options)
    return fits


def _saved_fits(names: list[str]) -> dict[str, fp.Fit]:
    """Fits named by their files or folders, as briefly as tells them apart."""
    if len(set(names)) < max(len(names), 2):
        raise InputError("compare takes two or more different saved fits, or trials and --models.")
    paths = [path / FIT if (path := Path(name)).is_dir() else path for name in names]
    labels = [path.absolute().parent.name if path.name == FIT else path.stem for path in paths]
    distinct = labels if len(set(labels)) == len(labels) else names
    return {label: fp.load(path) for label, path in zip(distinct, paths, strict=True)}


def crosscheck(args: Namespace) -> bool:
    output, model = Output(args, FIT, "stan.nc"), read_model(args)
    options = given(args, *FITTING, "subjects", "seed", "workers")
    check = fp.crosscheck(model, read_trials(args), **options)
    summary = check.summary()
    show(summary, check.verdict())
    output.write(summary, {FIT: check.fit, "stan.nc": check.stan_fit}, check)
    return check.agrees
