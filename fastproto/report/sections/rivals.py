"""What a report says of a comparison of models, starting with whether its winner fits."""

from fastproto.checks.predictive.subsets import Columns
from fastproto.checks.scores.comparison import METHODS, Comparison
from fastproto.checks.scores.rivals import Rivals
from fastproto.checks.scores.selection import Selection
from fastproto.report.figures.predictive import plot_predictive
from fastproto.report.figures.rivals import plot_comparison, plot_learning_curves
from fastproto.report.page import Finding, Section, Status
from fastproto.report.sections.checks import draw_generalisation, score_record


def rivals_section(rivals: Rivals, by: Columns | None, workers: int | None) -> Section:
    section = Section("Model comparison", record={"models": ", ".join(rivals.fits)})
    status: Status = "pass" if rivals.decisive else "note"
    section.say(status if rivals.reliable else "caution", rivals.verdict())
    section.tabulate("Overall", rivals.overall())
    if isinstance(rivals, Selection):
        section.record["method"] = "log evidence, with random effects"
        caption = "How frequent each model is, and whom it describes."
        section.draw(caption, plot_comparison, rivals)
        if rivals.groups:
            section.tabulate("Whether the groups differ", rivals.group_differences())
        section.tabulate("The most probable model of each", rivals.assignments())
    elif isinstance(rivals, Comparison):
        section.record |= {"method": METHODS[rivals.method]} | score_record(
            rivals.scores[rivals.best]
        )
        caption = f"Differences from {rivals.best}. Left of zero, a model predicts worse."
        section.draw(caption, plot_comparison, rivals)
    trials = rivals.fits[rivals.best].trials
    if trials.n_subjects > 1:
        section.tabulate("By subject", rivals.by_subject())
    section.record["data"] = trials.describe()
    if has_one_winner(rivals):
        _check_the_best(section, rivals, by, workers)
    return section


def has_one_winner(rivals: Rivals) -> bool:
    """Whether there is a best model to check, which a classification by blocks has not."""
    return not (isinstance(rivals, Selection) and rivals.blocks)


def _check_the_best(
    section: Section, rivals: Rivals, by: Columns | None, workers: int | None
) -> None:
    topic, best = "Fit of the best model", rivals.best
    if (check := rivals.predictive_checks(by=by, workers=workers).get(best)) is None:
        section.say("note", f"{best} has no predictive check, so its fit is unknown.", topic=topic)
        return
    if check.consistent:
        text = f"{best} also fits. {check.verdict()}"
        section.say("pass" if check.converged else "caution", text, topic=topic)
    else:
        text = f"Even the best of these models, {best}, misses the data. {check.verdict()}"
        section.findings.insert(0, Finding(topic, "caution", text))
    caption = "Each model's predictive check, and its distance from the learning curve"
    section.tabulate(caption, rivals.goodness_of_fit(by=by))
    if check.learning_curves:
        caption = f"Each model's learning curve over the data, with the 90% band of {best}."
        section.draw(caption, plot_learning_curves, rivals, by=by)
    section.draw(f"The predictive check of {best}.", plot_predictive, check)
    draw_generalisation(section, check)
