"""What a report says of each check."""

import numpy as np
import pandas as pd

from fastproto.checks.contraction import LEAST_GAIN, Contraction
from fastproto.checks.crosscheck import Crosscheck
from fastproto.checks.predictive import Predictive
from fastproto.checks.predictive.replays import ALPHA, FAMILY_ALPHA
from fastproto.checks.scores.lfo import LFO
from fastproto.checks.scores.loo import LOO
from fastproto.checks.scores.pit import LOOPIT
from fastproto.checks.scores.score import Score
from fastproto.checks.sensitivity import CONFLICT, UNKNOWN, Sensitivity
from fastproto.report.figures.generalisation import plot_generalisation
from fastproto.report.figures.posterior import plot_crosscheck
from fastproto.report.figures.predictive import plot_predictive
from fastproto.report.figures.scores import plot_lfo, plot_loo, plot_pit
from fastproto.report.figures.sensitivity import plot_sensitivity
from fastproto.report.page import Section, Status
from fastproto.report.record import fit_record

_BOTH_MATTER = "prior and data both matter"  # all that power-scaling shows, without the verdict


def _status(good: object) -> Status:
    return "pass" if good else "caution"


def contraction_section(check: Contraction) -> Section:
    section, table = Section("What the data taught"), check.summary()
    # Some guessers, and a parameter that the trials say little about, are usual.
    guessers = check.guessing["no_better"]
    useless = len(table) and guessers.any() and not check.guessing["gain"].sum() >= LEAST_GAIN
    good = check.converged and not useless
    usual = table["mostly_prior"].any() or guessers.any()
    section.say("note" if good and usual else _status(good), check.verdict())
    section.tabulate("Contraction: the share of the prior's variance that the data removed", table)
    section.tabulate("Gain in log score over guessing", check.guessing)
    return section


def predictive_section(check: Predictive) -> Section:
    section = Section(f"{check.kind.capitalize()} predictive check")
    observed = len(check.subjects) > 0
    good = check.converged and check.can_miss and check.consistent
    section.say(_status(good) if observed else "note", check.verdict())
    caption = f"What {check.n:,} simulations from the {check.kind} did"
    section.draw(caption + ", beside the data" * observed + ".", plot_predictive, check)
    if observed:
        draw_generalisation(section, check)
        caption = f"Tests: a miss has p_value under {ALPHA} and p_adjusted under {FAMILY_ALPHA}"
        section.tabulate(caption, check.tests())
    if len(check.subjects) > 1:
        missed = pd.DataFrame({"subject": check.missed_subjects})
        section.tabulate("Subjects who are missed on some statistic", missed, folded=True)
        worst = np.log(np.nan_to_num(check.p_values, nan=1)).sum(axis=0).argmin()
        caption = "The subject whose data are furthest from the simulations."
        section.draw(caption, plot_predictive, check, subject=check.subjects[worst])
    section.record = {"simulations": str(check.n), "seed": str(check.seed)}
    if columns := next(iter(check.curves.values())).subset:
        section.record["by"] = ", ".join(columns)
    return section


def draw_generalisation(section: Section, check: Predictive) -> None:
    if any(curve.statistic.stimuli is not None for curve in check.curves.values()):
        caption = "The share of each response over the stimuli, observed and predicted."
        section.draw(caption, plot_generalisation, check)


def loo_section(score: LOO) -> Section:
    section = Section("Leave-one-out score")
    section.say(_status(score.reliable), score.verdict())
    section.tabulate("Scores by subject", score.summary())
    caption = (
        "How well each trial is predicted from the others. A trial is doubtful, and is marked, "
        "only if its k is above 0.7 and one draw has much of the weight."
    )
    section.draw(caption, plot_loo, score)
    return section


def lfo_section(score: LFO) -> Section:
    section = Section("Leave-future-out score", record=score_record(score))
    section.say(_status(score.reliable), score.verdict())
    section.tabulate("Scores by subject", score.summary())
    caption = "How well each trial is predicted from those before it, and where refits were made."
    section.draw(caption, plot_lfo, score)
    return section


def score_record(score: Score) -> dict[str, str]:
    options = [name for name in ("min_trials", "exact", "seed") if hasattr(score, name)]
    return {name: str(getattr(score, name)) for name in options}


def pit_section(pit: LOOPIT) -> Section:
    section = Section("Calibration of predictions", record={"seed": str(pit.seed)})
    section.say(_status(pit.calibrated and pit.loo.reliable), pit.verdict())
    section.tabulate("Distance of the PIT values from uniform", pit.summary())
    caption = "Leave-one-out PIT values. They are uniform if the predictions are calibrated."
    section.draw(caption, plot_pit, pit)
    return section


def sensitivity_section(check: Sensitivity) -> Section:
    section, table = Section("Prior sensitivity"), check.summary()
    good = check.converged and not check.conflicts and not table["diagnosis"].eq(UNKNOWN).any()
    section.say("note" if good and table["flagged"].any() else _status(good), check.verdict())
    if len(table):
        borne_out = table["in_tail"] & table["parameter"].isin(check.conflicts)
        table.loc[table["diagnosis"].eq(CONFLICT) & ~borne_out, "diagnosis"] = _BOTH_MATTER
        section.tabulate("Sensitivity to power-scaling", table)
        caption = "How far each posterior moves when the prior, or the likelihood, is strengthened."
        section.draw(caption, plot_sensitivity, check)
    return section


def crosscheck_section(check: Crosscheck) -> Section:
    section = Section("Crosscheck with Stan", record=fit_record(check.fit))
    section.say("pass" if check.agrees else "fail", check.verdict())
    if check.stan_fit is None:
        return section
    section.tabulate("Both posteriors; z is in Monte Carlo errors", check.summary())
    section.draw(
        "The two posteriors, and all differences of means and spreads.", plot_crosscheck, check
    )
    return section
