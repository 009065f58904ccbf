"""The commands for one model and its trials: ``fit``, ``crosscheck``, ``stan`` and the like."""

import json
from argparse import Namespace
from functools import partial
from typing import Any

import fastproto as fp
from fastproto.checks.reliability import Reliability
from fastproto.checks.wording import count
from fastproto.cli import values
from fastproto.cli.console import caution, say, show
from fastproto.cli.inputs import given, read_trials, refuse
from fastproto.cli.models import read_model
from fastproto.cli.output import output_for
from fastproto.cli.parser import FITTING, POPULATION, TRIALS
from fastproto.errors import InputError
from fastproto.files import FIT, SUMMARY
from fastproto.models.effects.coding import trial_column
from fastproto.parallel import LOG


def fit(args: Namespace) -> bool:
    tables = ("group", "convergence", "correlations", "reliability", "lfo", "regressors")
    with output_for(args, FIT, *(f"{name}.csv" for name in tables)) as out:
        model, trials = read_model(args), read_trials(args)
        require_by(args, trials)
        result = fit_with_log(model.name, model, trials, given(args, *FITTING, "seed", "workers"))
        files: dict[str, Any] = {FIT: result}
        results: list[Any] = []
        trusted = result.converged
        try:
            files[SUMMARY] = result.summary()
            files["convergence.csv"] = result.convergence()
            files["group.csv"] = group = result.group_summary(**given(args, "workers"))
            if len(group):
                show(group, whole=True)
                say(args, result.group_note())
                trusted &= bool(group["converged"].all())
            say(args, f"{result.verdict()} The seed was {result.seed}.")
            if result.structure.correlated:
                files["correlations.csv"] = result.correlations()
            if result.structure.reliability:
                files["reliability.csv"] = result.reliability()
                say(args, Reliability(result).verdict())
            results.append(result)
            if "regressors" in args:
                LOG.info("Computing the regressors.")
                files["regressors.csv"] = fp.regressors(result, **given(args, "workers"))
            if "lfo" in args:
                LOG.info("Scoring by leave-future-out.")
                results.append(score := fp.lfo(result, **given(args, "workers")))
                files["lfo.csv"] = score.to_frame()
                say(args, score.verdict())
                trusted &= score.reliable
        except KeyboardInterrupt:
            results.clear()
            raise
        finally:  # save the fit even if a later step fails or is interrupted
            out.write(files, results or None, on_caution=partial(caution, args))
    if "no_report" in args:
        print(
            "Only convergence was checked. Whether the model fits the data is left to the report."
        )
    repeat_cautions(args, trials)
    return trusted


def reliability(args: Namespace) -> bool:
    args.pooling, args.reliability = "partial", vars(args).pop("by", "session")
    return fit(args)


def holdout(args: Namespace) -> bool:
    with output_for(args, "predictive.csv", "lfo.csv") as out:
        fitted, trials = fp.load(args.fit), read_trials(args)
        LOG.info("Checking and scoring the new people.")
        options: dict[str, Any] = given(args, "seed", "workers") | {"trials": trials}
        check = fp.posterior_predictive(fitted, by=vars(args).pop("by", None), **options)
        score = fp.lfo(fitted, **given(args, "min_trials"), **options)
        show(score.summary())
        say(args, f"{check.verdict()} {score.verdict()}")
        files = {
            SUMMARY: score.summary(),
            "predictive.csv": check.tests(),
            "lfo.csv": score.to_frame(),
        }
        out.write(files, [check, score])
    repeat_cautions(args, trials)
    return score.reliable


def require_by(args: Namespace, trials: fp.Trials) -> None:
    """Validate ``--by`` before the fit, although only the report uses it."""
    if "no_report" in args:
        refuse(args, ["by"], "splits a check of the report, so it does not go with --no-report.")
    for name in getattr(args, "by", ()):
        trial_column("by", name, trials)


def fit_with_log(name: str, model: fp.Model, trials: fp.Trials, options: dict[str, Any]) -> fp.Fit:
    pooled = {"partial": " as one population", "complete": " with one set of values"}
    how = pooled.get(options.get("pooling", "none"), "")
    LOG.info(f"Fitting {name} to {count(trials.n_subjects, 'subject')}{how}.")
    return fp.fit(model, trials, **options)


def repeat_cautions(args: Namespace, trials: fp.Trials) -> None:
    """Print the reader's cautions again, as they have scrolled away by the end."""
    for text in trials.cautions:
        caution(args, text)


def crosscheck(args: Namespace) -> bool:
    options = given(args, *FITTING, "stan_output", "stan_names", "seed", "workers")
    if "subjects" in args:
        read = values.names if "stan_output" in args else values.count_or_names
        options["subjects"] = read(args.subjects)
    with output_for(args, FIT, "stan.nc") as out:
        model, trials = read_model(args), read_trials(args)
        with_stan = " with fastproto and with Stan, which can take minutes"
        LOG.info(f"Fitting {model.name}{'' if 'stan_output' in args else with_stan}.")
        check = fp.crosscheck(model, trials, **options)
        files = {SUMMARY: check.summary(), FIT: check.fit, "stan.nc": check.stan_fit}
        try:
            show(check.summary())
            say(args, check.verdict())
        finally:
            out.write({name: x for name, x in files.items() if x is not None}, check)
    return check.agrees


def stan(args: Namespace) -> bool:
    with output_for(args, "program.stan", "data.json") as out:
        model: Any = read_model(args)
        if not hasattr(model, "stan_program"):
            raise InputError(f"Only a StepLearner can be translated to Stan; got {model.name}.")
        options = given(args, *POPULATION)
        if "files" in args:
            trials = read_trials(args)
            files = {"program.stan": model.stan_program(trials, **options)}
            files["data.json"] = json.dumps(model.stan_data(trials, **options))
        else:
            refuse(args, TRIALS, "needs a file of trials.")
            files = {"program.stan": model.stan_program(**options)}
        out.write(files)
    return True
