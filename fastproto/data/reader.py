"""The user's files and column names in, checked `Trials` (or a task's stimuli) out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastproto import limits
from fastproto.data import features as feature_columns
from fastproto.data.cells import label_key, label_spelling, listing
from fastproto.data.choices import read_choices
from fastproto.data.conditions import matching_rows
from fastproto.data.layout import Layout
from fastproto.data.ordering import trial_order
from fastproto.data.ratings import read_ratings, read_times
from fastproto.data.sources import Source
from fastproto.data.table import Table
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice, require_count

type Names = str | Sequence[str] | None

_SEVERAL = ("features", "subject", "series")  # the options that may name more than one column
_STRUCTURE = ("subject", "series", "block", "trial", "stimulus")  # where 99 is no missing code
_MEASURES = ("features", "feedback", "response", "confidence", "rt", "category")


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
    named = _column_names(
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
    _require_partner("levels", levels, "confidence", confidence)
    _require_partner("categories", categories, "feedback= or response", feedback or response)
    _require_partner("no_feedback_where", no_feedback_where, "feedback", feedback)
    _require_partner("stimulus", stimulus, "stimuli", stimuli)
    given_levels = _labels("levels", levels, limits.LEVELS)
    given_categories = _labels("categories", categories, limits.CATEGORIES)

    loading: dict[str, Any] = {
        "wanted": [name for names in named.values() for name in names],
        "identifiers": named["subject"] + named["stimulus"],
        "labels": given_levels + given_categories,
        "decimal": decimal,
        "encoding": encoding,
    }
    table = Table.load(source, sheets=[str(name) for name in _listed(sheet)], **loading)
    if stimuli is not None:
        catalogue = Table.load(stimuli, **loading)
        named["stimulus"] = named["stimulus"] or [feature_columns.shared_column(table, catalogue)]
        for each in (table, catalogue):
            each.find(named["stimulus"][0], "stimulus=")
        table = feature_columns.with_stimulus_columns(table, catalogue, named["stimulus"][0])
    _check_columns(table, named)
    table = _kept(table.without_codes(_missing_codes(table, missing, named)), where)
    one = {option: names[0] if names else None for option, names in named.items()}

    order = trial_order(
        table,
        subject=named["subject"],
        series=named["series"],
        block=one["block"],
        trial=one["trial"],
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
            known = feature_columns.looked_up(table, catalogue, one["stimulus"], names)
        raw = feature_columns.read_features(table, names, known, standardize=standardize)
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
        distinct, arrays["stimulus"] = feature_columns.distinct_rows(raw)
        arrays["stimuli"] = layout.scale(distinct)
    return Trials(
        layout=layout,
        subjects=order.subjects,
        offsets=order.offsets,
        restart=order.restart,
        block=order.block,
        table=table.take(order.rows).frame,
        notes=tuple(dict.fromkeys(table.notes)),
        **arrays,
    )


def read_stimuli(
    source: Source, *, features: Names, category: str, standardize: bool
) -> tuple[Layout, np.ndarray, np.ndarray]:
    """A task's table: its layout, the [S, F] features in the user's units and [S] categories."""
    named = _column_names(features=features, category=category)
    if not (named["features"] and named["category"]):
        raise InputError("A stimulus table needs both features= and category=.")
    names, (category,) = tuple(named["features"]), named["category"]
    table = Table.load(source, wanted=[*names, category])
    _check_columns(table, named)
    require_count("The number of stimuli", len(table), most=limits.TRIALS)
    codes, labels = table.labels(category)
    table.require(codes < 0, category, "category")
    if not 2 <= len(labels) <= limits.CATEGORIES:
        raise InputError(
            f"{table.place(0, category)} and below: expected 2 to {limits.CATEGORIES} categories; "
            f"found {len(labels):,} ({listing(labels)}). Check category=."
        )
    raw = feature_columns.read_features(table, names, {}, standardize=standardize)
    layout = Layout.for_features(names, raw, standardize=standardize, categories=tuple(labels))
    return layout, raw, codes


def _listed(value: Any) -> list[Any]:
    """None, one value or several, as a list."""
    if value is None:
        return []
    return [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)


def _column_names(**options: object) -> dict[str, list[str]]:
    named = {}
    for option, value in options.items():
        names = _listed(value)
        if not all(isinstance(name, str | int) and str(name).strip() for name in names) or (
            len(names) > 1 and option not in _SEVERAL
        ):
            what = "one or more columns" if option in _SEVERAL else "one column"
            raise InputError(f"{option}= must name {what}; got {listing(map(repr, names), 5)}.")
        named[option] = [str(name).strip() for name in names]
    if not any(named.get(option) for option in _MEASURES):
        raise InputError(
            "Name the columns to read: features=, feedback= and response= for learning, or "
            "confidence= and rt= for ratings."
        )
    if (count := len(named["features"])) > limits.FEATURES:
        raise InputError(f"features= is limited to {limits.FEATURES} columns; got {count:,}.")
    return named


def _require_partner(option: str, value: object, partner: str, partner_value: object) -> None:
    if value is not None and partner_value is None:
        raise InputError(f"{option}= does nothing without {partner}=. Give both or neither.")


def _labels(option: str, values: Any, most: int) -> list[str]:
    if values is None:
        return []
    too_long = isinstance(values, range) and len(values) > most
    labels = [] if too_long else [label_spelling(value) for value in _listed(values)]
    distinct = len(set(map(label_key, labels))) == len(labels)
    if isinstance(values, set) or not distinct or not 2 <= len(labels) <= most:
        raise InputError(
            f"{option}= must list 2 to {most} different labels, in order; got {values!r:.200}."
        )
    return labels


def _check_columns(table: Table, named: dict[str, list[str]]) -> None:
    """Every named column exists, and none is read as two measures."""
    roles: dict[str, str] = {}
    for option, names in named.items():
        for name in names:
            column = table.find(name, f"{option}=")
            if option in _MEASURES and column in roles:
                raise InputError(
                    f"Column {column!r} is named in {roles[column]}= and again in {option}=. "
                    "Name it once."
                )
            if option in _MEASURES:
                roles[column] = option


def _missing_codes(
    table: Table, missing: object, named: dict[str, list[str]]
) -> dict[str, list[object]]:
    """The codes for no value in each column."""
    if isinstance(missing, Mapping):
        return {
            table.find(str(name), "missing=", everywhere=False): _listed(codes)
            for name, codes in missing.items()
        }
    spared = {table.find(name) for option in _STRUCTURE for name in named[option]}
    codes = _listed(missing)
    return {name: codes for name in table.frame.columns if codes and name not in spared}


def _kept(table: Table, where: str | None) -> Table:
    if where is None:
        return table
    rows = np.flatnonzero(matching_rows(table, where, "where"))
    if not len(rows):
        raise InputError(f"{table.name}: no row meets where={where!r}. Check it against the data.")
    table.notes.append(f"rows left out by where: {len(table) - len(rows):,} of {len(table):,}")
    return table.take(rows)
