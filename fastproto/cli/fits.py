"""The commands that read trials: ``fit``, ``compare`` and ``crosscheck``."""

from argparse import Namespace
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import fastproto as fp
from fastproto.checks.wording import count
from fastproto.cli.inputs import given, read_trials, refuse
from fastproto.cli.models import constrain, read_model, read_rivals, space
from fastproto.cli.output import Output, caution, show
from fastproto.cli.parser import FITTING, MODEL, TRIALS
from fastproto.cli.spelling import as_flags
from fastproto.data.trials import CAUTION
from fastproto.errors import InputError
from fastproto.files import FIT
from fastproto.kernels.streams import resolve_seed
from fastproto.parallel import LOG


def fit(args: Namespace) -> bool:
    output = Output(args, "convergence.csv", FIT, "lfo.csv", "regressors.csv")
    model, trials = read_model(args), read_trials(args)
    _announce_fit(args, model.name, trials)
    result = fp.fit(model, trials, **given(args, *FITTING, "seed", "workers"))
    summary = result.summary()
    show(summary, f"{result.verdict()} The seed was {result.seed}.")
    files: dict[str, Any] = {FIT: result, "convergence.csv": result.convergence()}
    results: list[Any] = [result]
    trusted, stopped = result.converged, False
    try:
        if "regressors" in args:
            LOG.info("Computing the regressors.")
            files["regressors.csv"] = fp.regressors(result, **given(args, "workers"))
        if "lfo" in args:
            _announce_lfo([result], "Without --lfo, the report gives a leave-one-out score.")
            results.append(score := fp.lfo(result, **given(args, "workers")))
            files["lfo.csv"] = score.to_frame()
            print(score.verdict(), end="\n\n", flush=True)
            trusted &= score.reliable
    except KeyboardInterrupt:
        stopped = True
        raise
    finally:  # a check that is stopped, or cannot be made, does not cost the fit
        output.write(
            summary, files, None if stopped else results, on_caution=partial(caution, args)
        )
    if "no_report" in args:
        print(
            "Only convergence was checked. Whether the model fits the data is left to the report."
        )
    _repeat_cautions(args, trials)
    return trusted


def _announce_fit(args: Namespace, name: str, trials: fp.Trials) -> None:
    pooled = getattr(args, "pooling", None) == "partial"
    how = " as one population, which can take minutes" * pooled
    LOG.info(f"Fitting {name} to {count(trials.n_subjects, 'subject')}{how}.")


def _announce_lfo(fits: Iterable[fp.Fit], way_out: str) -> None:
    pooled = any(result.pooling == "partial" for result in fits)
    slow = f" This refits the whole population many times, and can take many minutes. {way_out}"
    LOG.info(f"Scoring by leave-future-out.{slow * pooled}")


def _repeat_cautions(args: Namespace, trials: fp.Trials) -> None:
    """Those of the reader, which have scrolled away by the end."""
    for note in trials.notes:
        if note.startswith(CAUTION):
            print(as_flags(note, args.flags))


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
    if by_loo:
        LOG.info("Scoring by leave-one-out.")
    else:
        _announce_lfo(fits.values(), "--method loo needs no refits.")
    comparison = fp.compare(fits, **options)
    show(comparison.overall(), comparison.verdict())
    files["pointwise.csv"] = comparison.to_frame()
    output.write(comparison.summary(), files, [comparison, *fits.values()], checks=False)
    _repeat_cautions(args, next(iter(fits.values())).trials)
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
        _announce_fit(args, name, trials)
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
    trials = read_trials(args)
    LOG.info(f"Fitting {model.name} with fastproto and with Stan, which can take minutes.")
    check = fp.crosscheck(model, trials, **options)
    summary = check.summary()
    show(summary, check.verdict())
    output.write(summary, {FIT: check.fit, "stan.nc": check.stan_fit}, check)
    return check.agrees
