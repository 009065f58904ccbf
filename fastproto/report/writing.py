"""Writing any results as one self-contained HTML page."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from fastproto.checks.contraction import Contraction
from fastproto.checks.crosscheck import Crosscheck
from fastproto.checks.predictive import Predictive
from fastproto.checks.predictive.prior import PriorPredictive
from fastproto.checks.predictive.subsets import Columns, read_subsets
from fastproto.checks.reliability import Reliability
from fastproto.checks.scores.lfo import LFO
from fastproto.checks.scores.loo import LOO
from fastproto.checks.scores.pit import LOOPIT
from fastproto.checks.scores.rivals import Rivals
from fastproto.checks.sensitivity import Sensitivity
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.files import atomic_path
from fastproto.inference.contents import current_versions
from fastproto.inference.result import Fit
from fastproto.models.model import require_model
from fastproto.parallel import worker_count
from fastproto.report import record
from fastproto.report.page import Section, render
from fastproto.report.sections import checks as check_sections
from fastproto.report.sections import studies as study_sections
from fastproto.report.sections.fits import DATA, fit_sections, group_section, trials_section
from fastproto.report.sections.priors import prior_section
from fastproto.report.sections.rivals import has_one_winner, rivals_section
from fastproto.report.standard_checks import standard_sections
from fastproto.studies.calibration import Calibration
from fastproto.studies.design import Design
from fastproto.studies.model_recovery import ModelRecovery
from fastproto.studies.recovery import Recovery

_SECTIONS: dict[type, Callable[[Any], Section]] = {
    PriorPredictive: prior_section,
    Predictive: check_sections.predictive_section,
    Contraction: check_sections.contraction_section,
    LOO: check_sections.loo_section,
    LFO: check_sections.lfo_section,
    LOOPIT: check_sections.pit_section,
    Sensitivity: check_sections.sensitivity_section,
    Crosscheck: check_sections.crosscheck_section,
    Recovery: study_sections.recovery_section,
    Calibration: study_sections.calibration_section,
    Design: study_sections.design_section,
    ModelRecovery: study_sections.model_recovery_section,
}


_OTHER_RESULTS = (Trials, Fit, Rivals, Figure, pd.DataFrame)


def write_report(
    results: Any,
    path: str | os.PathLike[str],
    *,
    title: str = "fastproto report",
    command: str | None = None,
    settings: Mapping[str, Any] | None = None,
    checks: bool = True,
    by: Columns | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    on_caution: Callable[[str], object] | None = None,
) -> Path:
    """Write a report as one HTML file that opens offline.

    The page has the main estimates, a verdict on each result, tables and figures, a methods section
    with references, and the settings that reproduce it. It ignores your Matplotlib style, and needs
    no display.

    Args:
        results: one result, a list, or a dict by label. A result is trials, a fit, a check, a
            comparison, a study, a Matplotlib figure or a data frame.
        path: the file to write.
        title: the heading of the page.
        command: the command line that made the results, to be recorded.
        settings: further settings to record, by name. Simulated trials do not know their ``model``,
            ``task`` or ``seed``, so give those here.
        checks: whether to run each fit's standard checks: contraction, posterior predictive, LOO,
            PIT and sensitivity. With a single fit, a check among the results is not run again. The
            best model of a comparison always gets a predictive check.
        by: columns by which to split the figure of trials and the predictive checks. By default a
            fit's check is split by its covariates and ``depends_on`` columns, into at most six
            subsets.
        overwrite: whether to replace an existing file.
        workers: threads for the checks; by default one per core.
        on_caution: a function, such as ``print``, to call with each caution in the verdict, apart
            from the reader's, which are in ``trials.notes``.

    Returns:
        The path of the file.

    Examples:
        >>> fp.write_report(trials, "trials.html", by="group")
        >>> fp.write_report({"pilot": fit, "recovery": study}, "report.html")  # doctest: +SKIP
    """
    labelled = _labelled(results)
    if not isinstance(settings, Mapping | None):
        raise InputError(f"settings must be a dict, such as {{'seed': 1}}; got {settings!r}.")
    worker_count(workers)
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a folder. Name a file, such as {target / 'report.html'}.")
    if target.exists() and not overwrite:
        raise InputError(f"{target} exists. Choose another path, or pass overwrite=True.")
    report_record = _report_record(command, settings or {})
    opening, sections = _sections(labelled, checks, by, workers)
    pieces = render(title, opening, sections, report_record)
    # A file name that is not valid text reaches the command line as lone surrogates.
    with atomic_path(target) as scratch, scratch.open("w", -1, "utf-8", "replace") as page:
        page.writelines(pieces)
    for finding in (x for section in sections for x in section.findings):
        if on_caution and finding.status == "caution" and not finding.topic.startswith(DATA):
            on_caution(finding.text)
    return target


def _labelled(given: Any) -> list[tuple[str, Any]]:
    """Each result with its label, which is "" where it has none."""
    if isinstance(given, Mapping):
        labelled = [(str(label), result) for label, result in given.items()]
    else:
        labelled = [("", x) for x in (given if isinstance(given, list | tuple) else [given])]
    labelled = [(label, x.fit if isinstance(x, Reliability) else x) for label, x in labelled]
    for label, result in labelled or [("", given)]:
        if type(result) not in _SECTIONS and not isinstance(result, _OTHER_RESULTS):
            kind = type(result).__name__ if labelled else f"an empty {type(result).__name__}"
            raise InputError(
                "results must be trials, a fit, the result of a check or study, a figure or a "
                f"table, or a list or dict of them; got {kind}{f' for {label!r}' if label else ''}."
            )
    return labelled


def _plain_section(label: str, result: Any, by: Columns | None) -> Section:
    """The section of anything but a fit or a comparison."""
    if isinstance(result, Figure):
        section = Section(label or "Figure")
        section.add_figure(section.title, lambda figure, ax: figure, result)
    elif isinstance(result, pd.DataFrame):
        section = Section(label or "Table")
        has_labels = any(result.index.names) or result.index.dtype.kind not in "iu"
        table = result.reset_index(drop=not has_labels, allow_duplicates=True)
        section.add_table(section.title, table)
    else:
        is_trials = isinstance(result, Trials)
        section = trials_section(result, by) if is_trials else _SECTIONS[type(result)](result)
        section.add_label(label)
    return section


def _sections(
    labelled: list[tuple[str, Any]], checks: bool, by: Columns | None, workers: int | None
) -> tuple[Section | None, list[Section]]:
    """The estimates that open the page, if it has a single fit, and all the other sections.

    Comparisons come first, so that the verdict starts with whether the best model fits.
    """
    comparisons = [x for _, x in labelled if isinstance(x, Rivals)]
    names = {id(fit): name for x in comparisons for name, fit in x.fits.items()}
    labelled = _in_rank_order(labelled, list(names))
    if by is not None:
        _require_splittable([x for _, x in labelled], checks, by)
    fits = [i for i, (_, x) in enumerate(labelled) if isinstance(x, Fit)]
    sections, others, given = [], {}, []
    for i, (label, result) in enumerate(labelled):
        if isinstance(result, Rivals):
            sections.append(rivals_section(result, by, workers))
            sections[-1].add_label(label)
        elif i not in fits:
            others[i] = _plain_section(label, result, by)
            if len(fits) == 1:
                given.append(others[i].title.removesuffix(f" ({label})"))
    opening = None
    for i, (label, result) in enumerate(labelled):
        if i in others:
            sections.append(others[i])
        elif i in fits:
            name = label or names.get(id(result), "")
            found = fit_sections(result, name or result.model.name)
            if checks:
                found += standard_sections(result, given=given, by=by, workers=workers)
            if len(fits) == 1 and not comparisons:
                group = group_section(result, workers)
                group.add_label(name)
                opening = group if group.blocks else None
            else:
                # The group table of an unpooled fit takes a further fit, which a comparison spares.
                if result.population is not None or id(result) not in names:
                    group = group_section(result, workers)
                    found[0].blocks[:0] = group.blocks
                    found[1].methods = group.methods
                name = name or f"fit {fits.index(i) + 1}, {result.model.name}"
            for section in found:
                section.add_label(name)
            sections += found
    return opening, sections


def _in_rank_order(labelled: list[tuple[str, Any]], ranking: list[int]) -> list[tuple[str, Any]]:
    """The results, with the fits whose ids are in `ranking` reordered among themselves."""
    compared = [pair for pair in labelled if id(pair[1]) in ranking]
    ranked = iter(sorted(compared, key=lambda pair: ranking.index(id(pair[1]))))
    return [next(ranked) if id(pair[1]) in ranking else pair for pair in labelled]


def _require_splittable(results: list[Any], checks: bool, by: Columns) -> None:
    """Refuse `by` before any slow work, if it applies to nothing or names no column."""
    split = [x.trials for x in results if isinstance(x, Fit) and checks]
    split += [x.fits[x.best].trials for x in results if isinstance(x, Rivals) and has_one_winner(x)]
    split += [x for x in results if isinstance(x, Trials)]
    if not split:
        raise InputError(
            "by splits predictive checks, and this report runs none, nor does it draw trials. "
            "Leave it out."
        )
    for trials in split:
        read_subsets(trials, by, "by")


def _report_record(command: str | None, settings: Mapping[str, Any]) -> dict[str, str]:
    found = {"command": command or ""} | record.settings(settings)
    model, task = settings.get("model"), settings.get("task")
    if model is not None:
        require_model(model, "settings['model']")
        task = task if isinstance(task, Task) else model.default_task()
        found |= record.model_record(model, model.task_layout(task))
    if isinstance(task, Task):
        found |= record.task_record(task)
    found["written with"] = record.versions(current_versions())
    return {name: value for name, value in found.items() if value}
