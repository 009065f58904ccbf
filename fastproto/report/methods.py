"""The methods paragraph of a fit: its data, model, priors, sampler, diagnostics and software."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fastproto.checks.wording import and_list, count
from fastproto.inference.group_table import standardised_columns
from fastproto.inference.result import Fit
from fastproto.models.model import Model
from fastproto.models.population.structure import Structure
from fastproto.models.registry import is_built_in
from fastproto.models.view import fixed_statements
from fastproto.report.record import population_priors, subject_priors

_MODELS = {
    "alcove": "ALCOVE (Kruschke, 1992)",
    "bound": "a decision-bound model (Ashby & Gott, 1988)",
    "confidence": "a Gaussian copula model of confidence ratings (Ehmsen, n.d.)",
    "delta": "a delta-rule network (Gluck & Bower, 1988)",
    "exemplar": "an exemplar model based on the Generalized Context Model (Nosofsky, 1986)",
    "guessing": "a guessing model",
    "mixture": "a mixture of strategies",
    "prototype": "a Kalman-filter prototype model (Fusaroli, n.d.)",
    "rescorla_wagner": "a Rescorla–Wagner model (Rescorla & Wagner, 1972)",
    "sustain": "SUSTAIN (Love et al., 2004)",
    "switching": "a hidden Markov model of switches between strategies",
}
_SAMPLERS = {
    "importance": "adaptive importance sampling",
    "smc": "sequential Monte Carlo",
    "emcee": "ensemble MCMC in emcee (Foreman-Mackey et al., 2013)",
    "gibbs": "Metropolis-within-Gibbs sampling",
    "nuts": "the No-U-Turn sampler (Hoffman & Gelman, 2014) in nutpie",
    "stan": "the No-U-Turn sampler (Hoffman & Gelman, 2014) in Stan (Carpenter et al., 2017)",
}
_SAMPLER_LIBRARIES = {"emcee": "emcee", "nuts": "nutpie", "stan": "cmdstanpy"}
_LIBRARIES = {"python": "Python", "numpy": "NumPy", "scipy": "SciPy", "numba": "Numba"}
_EXCLUDED = re.compile(r"rows left out by where: (.+)")  # a note of the reader


def fit_methods(fit: Fit, *, unit: str = "subject") -> str:
    """The paragraph for a fit whose subjects are each a `unit`."""
    trials, layout = fit.trials, fit.trials.layout
    priors = subject_priors(fit.model, layout)
    pooling = {
        "none": f", separately for each {unit}" if trials.n_subjects > 1 else "",
        "partial": ", as a hierarchical model with partial pooling",
        "complete": f", with one set of parameters for all {unit}s",
    }[fit.pooling]
    sentences = [
        f"We fitted {describe_model(fit.model)} to {count(len(trials), 'trial')} of "
        f"{count(trials.n_subjects, unit)}{pooling}.",
        f"The model was specified as {fit.model}.",
        *_exclusions(fit),
    ]
    if priors:
        whose = "priors of the population means" if fit.pooling == "partial" else "priors"
        sentences.append(f"The {whose} were {and_list(priors)}.")
    if fixed := fixed_statements(fit.model.space(layout)):
        sentences.append(f"We fixed {and_list(fixed.values())}.")
    if fit.pooling == "partial":
        sentences += _population(fit)
    if slopes := standardised_columns(fit):
        sentences.append(f"We standardised {and_list(slopes)}, so each slope is for one SD.")
    if priors:
        sentences += [_sampling(fit, unit), *_diagnostics(fit.convergence(), unit)]
    else:
        sentences.append("The model has no free parameter, so its likelihood was computed exactly.")
    return " ".join([*sentences, software(fit.versions, fit.posterior.diagnostics.sampler)])


def group_methods(group: Fit) -> str:
    """The sentences for the population that was fitted to summarise an unpooled fit."""
    table = group.convergence()
    opening = (
        "We fitted all subjects again as a hierarchical model, in which the population means had "
        "the priors above."
    )
    sampling = f"Its population parameters were sampled by {_SAMPLERS[group.sampler]}."
    diagnostics = _diagnostics(table[table["subject"].isna()], "subject")
    return " ".join([opening, *_population(group), sampling, *diagnostics])


def describe_model(model: Model) -> str:
    """A noun phrase for the model, with the sources of the model and of any that it contains."""
    parent = next(filter(is_built_in, type(model).__mro__))
    if (known := _MODELS.get(getattr(parent, "name", ""))) is None:
        return f"a custom model, {type(model).__name__},"
    phrase = known if parent is type(model) else f"a custom variant of {known}"
    inner = dict.fromkeys(describe_model(x).removesuffix(",") for x in model.inner_models.values())
    return f"{phrase}, containing {and_list(inner)}," if inner else phrase


def software(versions: Mapping[str, str], samplers: Sequence[str] | np.ndarray = ()) -> str:
    """The sentence that gives the versions of fastproto and of the libraries that were used."""
    used = _LIBRARIES | {x: x for name, x in _SAMPLER_LIBRARIES.items() if name in samplers}
    others = [f"{label} {versions[name]}" for name, label in used.items() if name in versions]
    version = versions.get("fastproto", "(version not recorded)")
    return f"We used fastproto {version}{f', with {and_list(others)}' if others else ''}."


def _exclusions(fit: Fit) -> list[str]:
    trials, sentences = fit.trials, []
    notes = trials.remarks
    if trials.truth is not None:
        sentences.append("The trials were simulated.")
    elif excluded := [found[1] for note in notes if (found := _EXCLUDED.fullmatch(note))]:
        sentences.append(f"We excluded {and_list(excluded)} rows of the data before fitting.")
    if others := [note for note in notes if not _EXCLUDED.fullmatch(note)]:
        sentences.append(f"The following was noted on reading the data: {'; '.join(others)}.")
    if unselected := int(np.sum(~trials.selected)):
        sentences.append(
            f"The model ran over all trials, but {unselected:,} were excluded from the likelihood."
        )
    if missing := int(np.sum(trials.selected & ~fit.bound.scored)):
        sentences.append(
            f"The likelihood omits {count(missing, 'trial')} without a recorded outcome."
        )
    if not unselected and not missing:
        sentences.append("Every fitted trial entered the likelihood.")
    return sentences


def _population(fit: Fit) -> list[str]:
    structure, layout = fit.structure, fit.trials.layout
    space = fit.model.space(layout)
    sentences = ["Subjects' parameters were normally distributed on the unconstrained scale."]
    if shared := structure.shared_in(space):
        sentences.append(f"All subjects shared one value of {and_list(shared)}.")
    if correlated := structure.correlated_in(space):
        sentences.append(f"We estimated the correlations between {and_list(correlated)}.")
    if structure.reliability:
        sentences.append(
            f"We estimated each parameter's correlation between levels of {structure.reliability}."
        )
    if structure.covariates:
        sentences.append(f"The population means depended on {_covariates(structure)}.")
    if priors := population_priors(fit.model, layout, structure):
        sentences.append(f"The other population priors were {and_list(priors)}.")
    return sentences


def _covariates(structure: Structure) -> str:
    by_parameter = [f"{and_list(terms)} (for {name})" for name, terms in structure.targets.items()]
    return and_list(by_parameter or structure.covariates)


def _sampling(fit: Fit, unit: str) -> str:
    used = Counter(fit.posterior.diagnostics.sampler)
    draws = fit.posterior.theta.shape[1]
    methods = [
        _SAMPLERS[name] + (f" for {count(subjects, unit)}" if len(used) > 1 else "")
        for name, subjects in used.items()
    ]
    each = f" per {unit}" if fit.pooling == "none" and fit.trials.n_subjects > 1 else ""
    return (
        f"We obtained {draws:,} posterior draws{each} by {and_list(methods)}, with seed {fit.seed}."
    )


def _diagnostics(table: pd.DataFrame, unit: str) -> list[str]:
    """The worst value of each diagnostic in these rows of a convergence table, and who failed."""
    sentences, is_weighted = [], table["sampler"] == "importance"
    if len(weighted := table[is_weighted]):
        sentences.append(
            "The importance weights had an effective sample size of at least "
            f"{np.floor(weighted['ess'].min()):,.0f} and a Pareto k of at most "
            f"{_rounded_up(weighted['pareto_k'].max(), 2)} (Vehtari et al., 2024)."
        )
    if len(chains := table[~is_weighted]):
        bulk, tail = (f"{np.floor(chains[name].min()):,.0f}" for name in ("ess", "ess_tail"))
        sentences.append(
            f"The chains had an R-hat of at most {_rounded_up(chains['r_hat'].max(), 3)}, and bulk "
            f"and tail effective sample sizes of at least {bulk} and {tail} (Vehtari et al., 2021)."
        )
        if len(divergences := chains["divergences"].dropna()):
            sentences.append(f"There were {'some' if divergences.any() else 'no'} divergences.")
    if (failed := table[~table["converged"]]).empty:
        return [*sentences, "All convergence criteria were met."]
    who = ["the population"] if failed["subject"].isna().any() else []
    if subjects := failed["subject"].nunique():
        who.append(count(subjects, unit))
    return [*sentences, f"The convergence criteria were not met for {and_list(who)}."]


def _rounded_up(value: float, digits: int) -> str:
    return f"{np.ceil(value * 10**digits) / 10**digits:z.{digits}f}"
