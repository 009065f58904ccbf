"""The report's section for a prior predictive simulation."""

import pandas as pd

from fastproto.checks.predictive.prior import MODEL, PriorPredictive
from fastproto.checks.tables import rename_clashes
from fastproto.models.view import fixed_statements
from fastproto.report.figures.means import plot_prior_curves
from fastproto.report.page import CHECKS, Section
from fastproto.report.record import model_record, prior_texts, settings, task_record
from fastproto.report.sections.checks import predictive_methods, predictive_section

_ON_GRID = "set by the grid"


def prior_section(check: PriorPredictive) -> Section:
    cases = [where for where, _ in check.split()]
    section = Section("Prior predictive check", methods={CHECKS: predictive_methods(check)})
    section.add_table("The priors", _priors(check), collapsed=False)
    if check.varied:
        section.add_finding("note", check.verdict())
    else:
        bands = predictive_section(check)
        section.findings += bands.findings
        section.blocks += bands.blocks
    if len(cases) > 1 or check.varied:
        section.add_figure("The mean of the simulations in each case.", plot_prior_curves, check)
    section.add_table("Quantiles and means of the simulations", check.summary(), collapsed=True)
    section.record = {"simulations": str(check.n), "seed": str(check.seed)}
    same_task = all(task == next(iter(check.tasks.values())) for task in check.tasks.values())
    for label, (model, layout) in check.models.items():
        suffix = f" ({label})" if label else ""
        section.record |= {name + suffix: x for name, x in model_record(model, layout).items()}
        if label in check.tasks:
            found = task_record(check.tasks[label])
            section.record |= {name + ("" if same_task else suffix): x for name, x in found.items()}
    varied = [name for name in cases[0] if name != MODEL]
    section.record |= settings({x: [*dict.fromkeys(case[x] for case in cases)] for x in varied})
    return section


def _priors(check: PriorPredictive) -> pd.DataFrame:
    """A row for each parameter, and a column for each model."""
    columns = {}
    for label, (model, layout) in check.models.items():
        space = model.space(layout)
        fixed = {name: f"fixed at {text}" for name, text in fixed_statements(space).items()}
        texts = prior_texts(space) | fixed
        for p in space.parameters:
            if p.name not in fixed and {p.name, p.plain_name, *p.names} & set(check.varied):
                texts[p.name] = _ON_GRID
        columns[label or "prior"] = pd.Series(texts, dtype=str)
    table = pd.concat(columns, axis=1)
    return rename_clashes(table, ["parameter"]).rename_axis("parameter").reset_index()
