"""What a report says of each study."""

from fastproto.report.figures.estimates import (
    plot_recovery,
    plot_sbc_ecdf,
    plot_sbc_ranks,
    plot_trouble,
)
from fastproto.report.figures.planning import plot_confusion, plot_design
from fastproto.report.figures.sweeps import plot_recovery_map, plot_tradeoffs
from fastproto.report.page import Section, Status
from fastproto.report.record import study_record
from fastproto.studies.calibration import Calibration
from fastproto.studies.design import Design, for_display
from fastproto.studies.model_recovery import ModelRecovery
from fastproto.studies.recovery import Recovery
from fastproto.studies.study import Study

_MOST_FAILURES = 20  # listed for each setup
_RECOVERY = (
    "Posterior means against the truth. The bands hold 50% and 90% of the rounds with like true "
    "values; a flat band means that the prior decides the estimate."
)
_WEIGHTED = (
    "The column share and the figure count every data set alike. The column trust weighs each by "
    "how likely its real source is to follow the model that made it, and is empty for a model "
    "that then wins next to nothing."
)
_MAP = (
    "The root mean square error at each pair of true values. Outlined cells are not recovered: "
    "the prior decides the estimate, the error is large, or the intervals miss the truth."
)
_TRADEOFFS = (
    "Each true value against every estimate, and the correlations of the errors. A slope off the "
    "diagonal, or a correlation far from zero, means that two parameters trade off."
)
_TROUBLE = "Where in parameter space fits had trouble."


def recovery_section(study: Recovery) -> Section:
    section = _opening("Parameter recovery", study, "note")
    if study.swept:
        section.draw(_MAP, plot_recovery_map, study)
        section.tabulate("Each cell of the grid", study.summary(by=study.swept), folded=True)
    section.draw(_RECOVERY, plot_recovery, study)
    if len(study.main_parameters) > 1:
        section.draw(_TRADEOFFS, plot_tradeoffs, study)
        section.tabulate("Trade-offs", study.tradeoffs(), folded=True)
    if _troubled(study):
        section.draw(_TROUBLE, plot_trouble, study)
    return _closing(section, study)


def calibration_section(study: Calibration) -> Section:
    status: Status = "pass" if study.calibrated else "fail" if study.has_fits else "note"
    section = _opening("Simulation-based calibration", study, status)
    caption = "The ranks' ECDF less the uniform one. A right fit stays inside the band."
    section.draw(caption, plot_sbc_ecdf, study)
    caption = "Rank histograms. A slope means bias, a U too narrow a posterior, a hump too wide."
    section.draw(caption, plot_sbc_ranks, study)
    section.draw(_TROUBLE, plot_trouble, study)
    section.draw(_RECOVERY, plot_recovery, study)
    return _closing(section, study)


def design_section(study: Design) -> Section:
    judged, best = any(study.record["goals"].values()), study.smallest()
    section = _opening("Design", study, "pass" if best and best["clearly"] else "note")
    if judged:
        designs = study.designs().loc[:, :"clearly"]
        designs = for_display(designs).assign(trials=designs["trials"])
        names = {"meets": "meets every goal", "trials": "trials in all"}
        section.tabulate("The designs, smallest first", designs.rename(columns=names))
        goals = for_display(study.goals())
        same = ["scenario"] * (goals["scenario"].nunique() == 1)
        section.tabulate("Each goal by itself", goals.drop(columns=same))
    section.draw("What each design gives, with two Monte Carlo errors.", plot_design, study)
    return _closing(section, study)


def model_recovery_section(study: ModelRecovery) -> Section:
    section = _opening("Model recovery", study, "note")
    caption = "The confusion matrix. Models that can be told apart leave only the diagonal dark."
    section.draw(caption, plot_confusion, study)
    if study.record.get("weights") is not None:
        section.blocks.insert(0, _WEIGHTED)
    return _closing(section, study)


def _troubled(study: Study) -> bool:
    return any(cell.counts["failed"] or cell.counts["unconverged"] for cell in study.cells)


def _opening(title: str, study: Study, status: Status) -> Section:
    section, table = Section(title), study.summary()
    doubtful = status != "fail" and (_troubled(study) or not study.complete)
    section.say("caution" if doubtful else status, study.verdict())
    if isinstance(study, Design):
        table = for_display(table)
    errors = [name for name in table if name.endswith("_mcse")]
    section.tabulate("Summary", table.drop(columns=errors))
    if errors:
        labels = (*study.cells[0].labels, "trials_each", "parameter", "chosen")
        keys = [name for name in table if name in labels]
        section.tabulate("Its Monte Carlo errors", table[keys + errors], folded=True)
    return section


def _closing(section: Section, study: Study) -> Section:
    if _troubled(study):
        caption = f"Rounds that had trouble, up to {_MOST_FAILURES} of each setup"
        section.tabulate(caption, study.failures(most=_MOST_FAILURES))
    section.record = study_record(study)
    return section
