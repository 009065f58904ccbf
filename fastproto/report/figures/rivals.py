"""Model comparisons: score differences, model frequencies and learning curves."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fastproto.checks.predictive.subsets import Columns
from fastproto.checks.scores.comparison import METHODS, Comparison, difference_error
from fastproto.checks.scores.rivals import Rivals
from fastproto.checks.scores.selection import Selection
from fastproto.errors import InputError
from fastproto.report.figures import marks, style
from fastproto.report.figures.canvas import SHARED_Y_GAP, Canvas, Legend, Target, canvas_for
from fastproto.report.figures.labels import LINE_HEIGHT, text
from fastproto.report.figures.predictive import mark_test, subset_panels, subset_title
from fastproto.report.figures.selection import require_result, subject_axis_label


def plot_comparison(
    comparison: Comparison | Selection, *, width: float | None = None, ax: Target = None
) -> Figure:
    """Draw a model comparison: score differences, or model frequencies and probabilities.

    Cross-validation gives each model's difference from the best, overall and by subject. A
    comparison by evidence gives the frequency of each model, and each subject's model
    probabilities.

    Args:
        comparison: the result of `compare` or `classify`.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fits = {"prototype": fit, "guessing": fp.fit(fp.Guessing(), trials)}
        >>> fp.plot_comparison(fp.compare(fits, method="loo"))
    """
    canvas = canvas_for(ax, width)
    require_result("comparison", comparison, Rivals, "compare or classify")
    if isinstance(comparison, Selection):
        return _selection(canvas, comparison)
    return _scores(canvas, comparison)


def plot_learning_curves(
    comparison: Comparison | Selection,
    *,
    by: Columns | None = None,
    width: float | None = None,
    ax: Target = None,
) -> Figure:
    """Draw each model's posterior predictive learning curve over the observed one.

    The lines are medians, and the best model also has its 90% band.

    Args:
        comparison: the result of `compare`.
        by: columns of the trials, whose values each get a panel.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fits = {"prototype": fit, "guessing": fp.fit(fp.Guessing(), trials)}
        >>> fp.plot_learning_curves(fp.compare(fits, method="loo"), by="group")
    """
    canvas = canvas_for(ax, width)
    require_result("comparison", comparison, Rivals, "compare")
    checks = {k: x for k, x in comparison.predictive_checks(by=by).items() if x.learning_curves}
    if not checks:
        raise InputError("These models have no learning curves to draw.")
    leading = next(iter(checks.values())).learning_curves
    grid = subset_panels(canvas, leading, height=2.0)
    colours = dict(zip(comparison.fits, style.distinct_colours(len(comparison.fits)), strict=True))
    legend: Legend = {}
    for i, (axes, curve) in enumerate(zip(grid, leading, strict=True)):
        statistic = curve.statistic
        x, (seen,) = marks.with_gaps(
            curve.x, np.asarray(curve.group.observed)[None], statistic.series
        )
        (legend["observed"],) = axes.plot(
            x, seen, "o-", color=style.foreground(), markersize=3, lw=1, zorder=3
        )
        legend |= mark_test(axes, curve, np.asarray(curve.group.observed))
        for m, (name, check) in enumerate(checks.items()):
            x, rows = marks.with_gaps(
                curve.x, check.learning_curves[i].group.quantiles, statistic.series
            )
            if not m:
                legend[f"90% band of {name}"] = axes.fill_between(
                    x, rows[0], rows[4], color=colours[name], alpha=0.15, linewidth=0
                )
            props: dict[str, Any] = {"ls": style.dashes(m), "marker": "_" if len(x) < 2 else ""}
            (legend[f"{name} (RMSD {check.rmsd:.3f})"],) = axes.plot(
                x, rows[2], color=colours[name], linewidth=1.4, **props
            )
        canvas.integer_ticks(axes)
        canvas.label(axes, statistic.x_label, "accuracy", subset_title(curve) or statistic.name)
    return canvas.finish(legend)


def _selection(canvas: Canvas, selection: Selection) -> Figure:
    """The frequencies of each group, or of everyone, and below them the subjects' own models."""
    names = list(selection.fits)
    people = selection.labels.drop_duplicates("subject")
    colours = style.distinct_colours(len(names))
    subjects = people["subject"].to_numpy()
    row_names = [text(name, 12) for name in selection.blocks] or [text(name) for name in names]
    table, last = selection.overall(), max(len(selection.groups), 1)
    *grid, each = canvas.panels(
        last + 1,
        height=max(0.15 * len(names), 1.2),
        left=canvas.margin_for(row_names),
        wide=[last] if selection.groups else [0, 1],
        gap=SHARED_Y_GAP,
    )
    draw = _frequencies_by_block if selection.blocks else _frequencies
    for axes, name in zip(grid, selection.groups or [""], strict=True):
        own = table[table["group"] == name] if selection.groups else table
        heading = f"group {name}" if selection.groups else "the population"
        draw(canvas, selection, axes, own, colours, heading)
        if selection.groups:  # on one scale, which the first panel of each row shows
            (axes.set_ylim if selection.blocks else axes.set_xlim)(0, 1)
            axes.tick_params(labelleft=canvas.starts_row(axes))
    group = people["group"].cat.codes.to_numpy() if selection.groups else np.zeros(len(people), int)
    draw_subjects = _best_model_by_block if selection.blocks else _stacked_probabilities
    order = draw_subjects(canvas, selection, each, group, colours)
    named = len(subjects) * LINE_HEIGHT < canvas.size(each)[0]
    canvas.name_columns(each, subjects[order] if named else [])
    for edge in np.bincount(group).cumsum()[:-1] - 0.5:
        each.axvline(edge, color=style.foreground(), linewidth=1)
    each.set_xlim(-0.5, len(subjects) - 0.5)
    x_label = subject_axis_label(len(subjects), named)
    each.set_xlabel(f"{x_label}, by group" if selection.groups else x_label)
    legend = {name: Patch(color=x) for name, x in zip(names, colours, strict=True)}
    title = ""
    if selection.groups and not selection.blocks:
        factor = selection.group_differences()["bayes_factor"].item()
        title = f"Bayes factor that the groups differ: {factor:.3g}"
    return canvas.finish(legend if selection.blocks else {}, title)  # bars are labelled


def _frequencies(
    canvas: Canvas,
    selection: Selection,
    axes: Axes,
    table: pd.DataFrame,
    colours: list[Any],
    title: str,
) -> None:
    rows = np.arange(len(table))
    axes.barh(rows, table["frequency"], 0.75, color=colours)
    marks.intervals(
        axes, rows, table["frequency_q5"], table["frequency_q95"], color=style.foreground(), lw=1
    )
    canvas.name_rows(axes, [text(name) for name in selection.fits])
    canvas.label(axes, "frequency, with 90% interval", "model", title)


def _frequencies_by_block(
    canvas: Canvas,
    selection: Selection,
    axes: Axes,
    table: pd.DataFrame,
    colours: list[Any],
    title: str,
) -> None:
    for m, (name, colour) in enumerate(zip(selection.fits, colours, strict=True)):
        own = table[table["model"] == name].set_index("block").reindex(selection.blocks)
        shares, low, high = own[["frequency", "frequency_q5", "frequency_q95"]].to_numpy().T
        axes.fill_between(range(len(own)), low, high, color=colour, alpha=0.15, linewidth=0)
        axes.plot(shares, color=colour, marker=style.marker(m), markersize=3.5, linewidth=1.2)
    canvas.name_columns(axes, selection.blocks)
    axes.set_ylim(bottom=0)
    canvas.label(axes, "block", "frequency", f"{title}, with 90% intervals")


def _stacked_probabilities(
    canvas: Canvas, selection: Selection, each: Axes, group: np.ndarray, colours: list[Any]
) -> np.ndarray:
    """A stack of probabilities for each subject, by ``group[subjects]``. Returns their order."""
    p = selection.probability
    order = np.lexsort([-p.max(axis=1), p.argmax(axis=1), group])
    tops = np.pad(p[order].cumsum(axis=1), [(0, 0), (1, 0)]).T
    edges = np.arange(len(p) + 1) - 0.5
    for low, high, colour in zip(tops, tops[1:], colours, strict=False):
        each.stairs(high, edges, baseline=low, fill=True, color=colour, linewidth=0)
    each.set_ylim(0, 1)
    canvas.label(each, "subject", "probability", "each subject")
    return order


def _best_model_by_block(
    canvas: Canvas, selection: Selection, each: Axes, group: np.ndarray, colours: list[Any]
) -> np.ndarray:
    """A cell for each subject and block, by ``group[subjects]``. Returns the subjects' order."""
    blocks, p = selection.blocks, selection.probability
    subject = selection.labels["subject"].factorize()[0]
    block = selection.labels["block"].cat.codes
    model = np.full((len(blocks), subject.max() + 1), len(colours))
    model[block, subject] = p.argmax(axis=1)
    probability = np.zeros(model.shape)
    probability[block, subject] = p.max(axis=1)
    order = np.lexsort([*model, group])  # by group, and then from the last block backwards
    edges = np.arange(model.shape[1] + 1) - 0.5
    for row, m in np.ndindex(len(blocks), len(colours)):
        if (heights := np.where(model[row] == m, probability[row], 0)[order]).any():
            props: dict[str, Any] = {"fill": True, "color": colours[m], "linewidth": 0}
            each.stairs(row + 0.45 - 0.9 * heights, edges, baseline=row + 0.45, **props)
    each.set_ylim(len(blocks) - 0.5, -0.5)
    ticks = marks.spaced(len(blocks), 9)
    each.set_yticks(ticks, [text(blocks[i], 12) for i in ticks])
    canvas.label(each, "subject", "block", "best model; height is its probability")
    return order


def _scores(canvas: Canvas, comparison: Comparison) -> Figure:
    overall, each = comparison.overall(), comparison.by_subject()
    subjects = comparison.scores[comparison.best].trials.subjects
    rivals = list(overall["model"][1:]) if len(subjects) > 1 else []
    models, labels = ([text(name) for name in x] for x in (overall["model"], subjects))
    named = canvas.can_name(len(subjects), len(rivals) + 1)
    height = 0.3 + 0.13 * len(subjects) if named else 3.0
    first, *grid = canvas.panels(
        1 + len(rivals),
        columns=4,
        height=[0.2 * len(models) + 0.2, *[height] * len(rivals)],
        wide=[0],
        left=canvas.margin_for(models + (labels if named and rivals else [])),
        gap=SHARED_Y_GAP,
    )
    legend = _differences(first, overall["elpd_diff"].to_numpy(), difference_error(overall))
    canvas.name_rows(first, models)
    canvas.label(first, f"{METHODS[comparison.method]} score − best", "model", "all trials")
    for axes, rival in zip(grid, rivals, strict=True):
        rows = each[each["model"] == rival]
        rows = rows if named else rows.sort_values("elpd_diff")
        _differences(axes, rows["elpd_diff"].to_numpy(), rows["se_diff"].to_numpy())
        canvas.name_rows(axes, labels, shown=named)
        y_label = subject_axis_label(len(subjects), named)
        canvas.label(axes, f"{rival} − {comparison.best}", y_label)
    return canvas.finish(legend)


def _differences(axes: Axes, difference: np.ndarray, error: np.ndarray) -> dict[str, Any]:
    rows, width = np.arange(len(difference)), min(1.5, 150 / len(difference))
    marks.reference_line(axes, x=0)
    low, high = difference - 2 * error, difference + 2 * error
    bars = marks.intervals(axes, rows, low, high, color=style.colour(0), linewidth=width)
    return {
        "difference": marks.dots(axes, difference, rows, style.foreground(), alpha=1),
        "± 2 SE": bars,
    }
