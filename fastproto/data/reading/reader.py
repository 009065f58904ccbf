"""The user's files and column names in, checked `Trials` (or a task's stimuli) out."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from fastproto import limits
from fastproto.data.cells import listing
from fastproto.data.layout import Layout
from fastproto.data.reading.catalogue import looked_up, shared_column, with_stimulus_columns
from fastproto.data.reading.choices import read_choices
from fastproto.data.reading.conditions import matching_rows
from fastproto.data.reading.features import distinct_rows, read_features
from fastproto.data.reading.joining import load_table
from fastproto.data.reading.options import (
    Names,
    column_names,
    label_list,
    listed,
    missing_codes,
    require_columns,
    require_partner,
)
from fastproto.data.reading.ordering import trial_order
from fastproto.data.reading.ratings import read_ratings, read_times
from fastproto.data.reading.sources import Source
from fastproto.data.reading.table import Table
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice, require_count


def read_trials(
    source: Source | Iterable[Source],
    *,
    features: Names = None,
    feedback: str | None = None,
    response: str | None = None,
    subject: Names = None,
    trial: str | None = None,
    series: Names = None,
    block: str | None = None,
    confidence: str | None = None,
    rt: str | None = None,
    levels: Iterable[object] | None = None,
    categories: Iterable[object] | None = None,
    where: str | None = None,
    no_feedback_where: str | None = None,
    missing: object = None,
    other_responses: str = "error",
    stimuli: Source | None = None,
    stimulus: str | None = None,
    standardize: bool = True,
    sheet: Names = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> Trials:
    """Read trials, one per row. Print the result to see what was read.

    Args:
        source: a DataFrame, a CSV, TSV, xlsx or parquet file, a pattern with ``*``, or a list.
        features: the columns that describe the stimulus, as numbers.
        feedback: the column of the category shown as correct. Empty means no feedback.
        response: the column of the category chosen. Empty means a missed response.
        subject: the column or columns that identify a person. Without it, each file is one.
        trial: the column that orders the trials. Without it, row order is trial order.
        series: the column or columns whose every value starts learning afresh.
        block: the column of blocks, across which learning goes on.
        confidence, rt: the columns of ratings and response times.
        levels: the rating scale, lowest first. By default, the numbers that the data span.
        categories: the categories, in order. By default, those given as feedback.
        where: keeps only the rows that meet it, such as ``"trial < 300 and task == 'A'"``.
        no_feedback_where: marks the rows that list a category but did not show it.
        missing: a code for no value, a list of them, or ``{column: codes}``.
        other_responses: ``"missing"`` counts a response that is no category as missed.
        stimuli: a table or file with one row per stimulus, holding its name and features.
        stimulus: the column of stimulus names in both. By default, the one that they share.
        standardize: map features to mean 2.5 and variance 1.25, and divide times by their median.
        sheet: the sheet or sheets of a workbook. By default, the one with these columns.
        decimal: ``","`` or ``"."``, for files whose numbers do not show which they use.
        encoding: that of text files.
    """
    require_choice("other_responses", other_responses, ["error", "missing"])
    require_choice("standardize", standardize, [True, False])
    named = column_names(
        features=features,
        feedback=feedback,
        response=response,
        subject=subject,
        trial=trial,
        series=series,
        block=block,
        confidence=confidence,
        rt=rt,
        stimulus=stimulus,
    )
    require_partner("levels", levels, "confidence", confidence)
    require_partner("categories", categories, "feedback= or response", feedback or response)
    require_partner("no_feedback_where", no_feedback_where, "feedback", feedback)
    require_partner("stimulus", stimulus, "stimuli", stimuli)
    given_levels = label_list("levels", levels, limits.LEVELS)
    given_categories = label_list("categories", categories, limits.CATEGORIES)

    loading: dict[str, Any] = {
        "wanted": [name for names in named.values() for name in names],
        "identifiers": named["subject"] + named["stimulus"],
        "labels": given_levels + given_categories,
        "decimal": decimal,
        "encoding": encoding,
    }
    table = load_table(source, sheets=[str(name) for name in listed(sheet)], **loading)
    if stimuli is not None:
        catalogue = load_table(stimuli, **loading)
        named["stimulus"] = named["stimulus"] or [shared_column(table, catalogue)]
        for each in (table, catalogue):
            each.find(named["stimulus"][0], "stimulus=")
        table = with_stimulus_columns(table, catalogue, named["stimulus"][0])
    require_columns(table, named)
    table = _kept(table.without_codes(missing_codes(table, missing, named)), where)
    one = {option: names[0] if names else None for option, names in named.items()}

    order = trial_order(
        table,
        subject=named["subject"],
        series=named["series"],
        block=one["block"],
        trial=one["trial"],
        used=loading["wanted"],
    )
    withheld = np.zeros(len(table), bool)
    if no_feedback_where is not None:
        withheld = matching_rows(table, no_feedback_where, "no_feedback_where")
    arrays: dict[str, Any] = {}
    category_labels, arrays["feedback"], arrays["response"] = read_choices(
        table,
        feedback=one["feedback"],
        response=one["response"],
        withheld=withheld,
        categories=given_categories,
        strays_are_missing=other_responses == "missing",
    )
    layout = Layout()
    if names := tuple(named["features"]):
        known = {}
        if one["stimulus"]:
            known = looked_up(table, catalogue, one["stimulus"], names)
        raw = read_features(table, names, known, standardize=standardize)
        raw = raw.T.take(order.rows, axis=1).T  # sorted first, so row order cannot move a rounding
        layout = Layout.for_features(names, raw, standardize=standardize)
    layout = replace(layout, categories=category_labels)
    if one["confidence"]:
        scale, arrays["confidence"] = read_ratings(table, one["confidence"], given_levels)
        layout = replace(layout, levels=scale)
    if one["rt"]:
        unit, arrays["rt"] = read_times(table, one["rt"], standardize=standardize)
        layout = replace(layout, rt_scale=unit)
    arrays = {name: array[order.rows] for name, array in arrays.items() if array is not None}
    if names:
        distinct, arrays["stimulus"] = distinct_rows(raw)
        arrays["stimuli"] = layout.scale(distinct)
    return Trials(
        layout=layout,
        subjects=order.subjects,
        offsets=order.offsets,
        restart=order.restart,
        block=order.block,
        table=table.own_columns(order.rows),
        notes=tuple(dict.fromkeys(table.notes)),
        **arrays,
    )


def read_stimuli(
    source: Source, *, features: Names, category: str, standardize: bool
) -> tuple[Layout, np.ndarray, np.ndarray]:
    """A task's table: its layout, the [S, F] features in the user's units and [S] categories."""
    named = column_names(features=features, category=category)
    if not (named["features"] and named["category"]):
        raise InputError("A stimulus table needs both features= and category=.")
    names, (category,) = tuple(named["features"]), named["category"]
    table = load_table(source, wanted=[*names, category])
    require_columns(table, named)
    require_count("The number of stimuli", len(table), most=limits.TRIALS)
    codes, labels = table.labels(category)
    table.require(codes < 0, category, "category")
    if not 2 <= len(labels) <= limits.CATEGORIES:
        raise InputError(
            f"{table.place(0, category)} and below: expected 2 to {limits.CATEGORIES} categories; "
            f"found {len(labels):,} ({listing(labels)}). Check category=."
        )
    raw = read_features(table, names, {}, standardize=standardize)
    layout = Layout.for_features(names, raw, standardize=standardize, categories=tuple(labels))
    return layout, raw, codes


def _kept(table: Table, where: str | None) -> Table:
    if where is None:
        return table
    rows = np.flatnonzero(matching_rows(table, where, "where"))
    if not len(rows):
        raise InputError(f"{table.name}: no row meets where={where!r}. Check it against the data.")
    table.notes.append(f"rows left out by where: {len(table) - len(rows):,} of {len(table):,}")
    return table.take(rows)
