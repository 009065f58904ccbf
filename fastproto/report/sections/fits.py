"""The report's sections for trials, and for a fit's estimates and convergence."""

import numpy as np
import pandas as pd

from fastproto.checks.predictive.subsets import Columns
from fastproto.checks.reliability import Reliability
from fastproto.checks.wording import count
from fastproto.data.cells import listing
from fastproto.data.trials import Trials
from fastproto.inference.group_table import has_intervals
from fastproto.inference.result import Fit
from fastproto.models.effects.conditioned import condition_columns
from fastproto.report.figures.chains import has_chains, plot_ranks, plot_traces
from fastproto.report.figures.correlations import plot_correlations
from fastproto.report.figures.effects import plot_effects
from fastproto.report.figures.means import plot_trials
from fastproto.report.figures.posterior import plot_pairs, plot_posterior, plot_subjects
from fastproto.report.figures.prototypes import plot_prototypes
from fastproto.report.figures.strategies import plot_strategies, strategy_labels
from fastproto.report.methods import fit_methods, group_methods
from fastproto.report.page import Section
from fastproto.report.record import fit_record

DATA, MODEL = "Data", "Model"  # the topics of the reader's cautions, and of a fit's methods
_ON_FEATURE_SCALE = ("log_r", "log_q", "log_c")
_POOLINGS = {"partial": ", as one population", "complete": ", with one set of values for everyone"}
_MOMENTS = ["mean", "sd", "mcse"]


def trials_section(trials: Trials, by: Columns | None) -> Section:
    simulated = trials.truth is not None
    section = Section("Simulated trials" if simulated else "Trials")
    noted = f" The reader noted: {'; '.join(trials.remarks)}." if trials.remarks else ""
    section.add_finding("note", f"There are {_size(trials)}.{noted}")
    _add_cautions(section, trials)
    if by is not None:
        section.add_figure("The observed means, group by group.", plot_trials, trials, by=by)
    section.add_figure("The observed performance, across subjects.", plot_trials, trials)
    if trials.population_truth:
        rows = list(trials.population_truth.items())
        section.add_table("The true population", pd.DataFrame(rows, columns=["parameter", "value"]))
    if trials.truth:
        section.add_table("True parameters", trials.params)
    section.record["data"] = trials.describe()
    return section


def _add_cautions(section: Section, trials: Trials) -> None:
    for text in trials.cautions:
        section.add_finding("caution", text[:1].upper() + text[1:], topic=DATA)


def fit_sections(fit: Fit, name: str) -> list[Section]:
    """The estimates and the convergence checks of a fit whose model is called `name`."""
    return [_estimates(fit, name), _convergence(fit)]


def group_section(fit: Fit, workers: int | None) -> Section:
    """The group's estimates. For an unpooled fit, this fits its subjects as one population."""
    section = Section("Estimates")
    if len(table := fit.group_summary(workers=workers)):
        caption = "The group" if fit.trials.n_subjects > 1 else "The subject"
        shown = table.drop(columns="converged") if table["converged"].all() else table
        section.add_table(caption, shown, collapsed=False)
        section.blocks.append(f"{fit.group_note()} {_scale_note(fit, table)}".strip())
        if (group := fit.group_fit()) is not fit:
            section.methods["Group estimates"] = group_methods(group)
    return section


def _scale_note(fit: Fit, table: pd.DataFrame) -> str:
    if not (relative := [name for name in _ON_FEATURE_SCALE if name in fit.draws]):
        return ""
    rows = [
        x for x in dict.fromkeys(table["parameter"]) if any(y.startswith(x) for y in fit.derived)
    ]
    own = f" In your own units: {listing(rows, 4)}." if rows else ""
    return (
        f"{' and '.join(relative)} {'are' if len(relative) > 1 else 'is'} relative to these "
        f"stimuli, whose spread sets the model's scale.{own}"
    )


def _size(trials: Trials) -> str:
    return f"{count(len(trials), 'trial')} of {count(trials.n_subjects, 'subject')}"


def _estimates(fit: Fit, name: str) -> Section:
    section = Section("Fit", record=fit_record(fit))
    trials = fit.trials
    table = fit.summary()
    how = "" if fit.population is None else _POOLINGS[fit.pooling]
    opening = f"The {name} model was fitted to {_size(trials)}{how}."
    section.add_finding("pass" if fit.converged else "fail", f"{opening} {fit.verdict()}")
    _add_cautions(section, trials)
    section.methods[MODEL] = fit_methods(fit)
    if fit.structure.reliability and has_intervals(fit):
        section.add_finding("note", Reliability(fit).verdict())
    if table.empty:
        section.add_table("Log evidence", fit.log_evidence.reset_index())
        return section
    # The moments of exp(log x) are dominated by its far tail, so only its quantiles are shown.
    bare = table["parameter"].str.removeprefix("pop_").str.removesuffix("_mean")
    skewed = ("log_" + table["parameter"]).isin(list(fit.draws)) | bare.isin(list(fit.derived))
    table.loc[skewed, _MOMENTS] = np.nan
    shared = table["subject"].isna()
    section.add_table("The population", table[shared], collapsed=True)
    if fit.pooling != "complete":
        section.add_table("Estimates by subject", table[~shared])
    section.add_table(
        "The evidence against zero, and upper bounds", fit.against_zero(), collapsed=True
    )
    _add_posterior_figures(section, fit)
    return section


def _add_posterior_figures(section: Section, fit: Fit) -> None:
    trials = fit.trials
    if fit.covariates or condition_columns(fit.model):
        caption = (
            "Each parameter by condition and group. Judge a difference by its own row in the "
            "estimates: intervals that overlap here may still differ clearly."
        )
        section.add_figure(caption, plot_effects, fit)
    if fit.population is not None and fit.population.covariance.pairs:
        caption = (
            "Correlations across subjects. Judge a correlation by its interval, and not by the "
            "points: the subjects' means are pulled towards the population's axis."
        )
        section.add_figure(caption, plot_correlations, fit)
    caption = "Prior against posterior. Where they are alike, the data say little."
    section.add_figure(caption, plot_posterior, fit)
    subject, typical = _typical_subject(fit), ""
    if trials.n_subjects > 1 and fit.pooling != "complete":
        section.add_figure("Each subject's posterior.", plot_subjects, fit)
        typical = " This is the most typical subject."
    caption = "Pairs of parameters. A narrow ridge means that they trade off."
    if not has_chains(fit).all():
        caption += " Fine stripes are only the even spacing of importance draws."
    if len(fit.posterior.population) > 1:
        section.add_figure(caption, plot_pairs, fit)
    elif fit.posterior.theta.shape[2] > 1:
        section.add_figure(caption + typical, plot_pairs, fit, subject=subject)
    if strategy_labels(fit.model):
        caption = (
            "The probability of each strategy on each trial, given all of a subject's responses. "
            "Where the strategies predict alike, it follows the prior and says little."
        )
        section.add_figure(caption, plot_strategies, fit)
    elif trials.layout.features:
        section.add_figure(
            "The prototypes that the fitted learner held, in the units of the data. Faint points "
            "are stimuli, and the solid ellipse is the belief on the last trial." + typical,
            plot_prototypes,
            fit,
            subject=subject,
        )


def _typical_subject(fit: Fit) -> object:
    """The subject whose posterior means are nearest to the median rank."""
    ranks = fit.posterior.theta.mean(axis=1).argsort(axis=0).argsort(axis=0)
    return fit.trials.subjects[np.square(ranks - ranks.mean()).sum(axis=1).argmin()]


def _convergence(fit: Fit) -> Section:
    section, table = Section("Convergence"), fit.convergence()
    section.add_table("Checks that failed", table[~table["converged"]])
    section.add_table("All convergence checks", table)
    if has_chains(fit).any():
        section.add_figure("Traces. The chains should overlap, without drift.", plot_traces, fit)
        section.add_figure(
            "Ranks. Each chain should have a quarter of the draws in every bin.", plot_ranks, fit
        )
        failed = table.loc[~table["converged"], "subject"].dropna()
        if fit.population is not None and len(failed):
            caption = "Traces of the first subject who failed the checks."
            section.add_figure(caption, plot_traces, fit, subject=failed.iloc[0])
    elif len(table):
        section.blocks.append(
            "Importance sampling makes no chains, so there are no traces or ranks. Its checks are "
            "the effective sample size and the Pareto k of its weights."
        )
    if len(table) and np.isfinite(fit.posterior.log_evidence).any():
        section.add_table("Log evidence", fit.log_evidence.reset_index())
    return section
