"""Validating the reader's options, and applying those that change the whole table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.data.cells import as_numbers, label_key, label_spelling, listing, matching_columns
from fastproto.data.tables.table import Table
from fastproto.data.trials import Trials
from fastproto.errors import InputError, as_list, require_choice, require_count

type OneOrMore = str | Sequence[str] | None

# The options that name columns. A general missing code, such as 99, does not apply to _STRUCTURE.
_STRUCTURE = ("subject", "series", "block", "trial", "stimulus", "restart_on_change")
_AMOUNTS = ("reward", "loss", "outcomes")  # where a code such as -1 may be a real value
_CHOICES = ("feedback", "correct", "response", "category")
_MEASURES = ("features", *_CHOICES, "confidence", "rt", *_AMOUNTS)
_ONE_COLUMN = (*_CHOICES, "confidence", "rt", "reward", "loss", "trial", "stimulus")
_REQUIREMENTS = {  # each option in a key needs one of the options in its value
    ("levels", "bins"): ("confidence",),
    ("deadline",): ("rt",),
    ("stimulus",): ("stimuli",),
    ("scale",): ("standardize",),
    ("reward", "outcomes", "swap_responses_where"): ("response",),
    ("correct", "categories"): ("feedback", "response"),
    ("minimal_feedback",): ("response", "correct"),
    ("loss",): ("reward",),
    ("subject_table",): ("subject",),
    ("subject_key",): ("subject_table",),
    ("category", "no_feedback_where"): ("feedback", "correct", "reward", "outcomes"),
}


def check_values(options: Mapping[str, Any]) -> None:
    """Refuse options of the reader that have the wrong type, or that conflict."""
    require_choice("other_responses", options["other_responses"], ["error", "missing"])
    require_choice("decimal", options["decimal"], [None, ".", ","])
    for option in ("standardize", "minimal_feedback"):
        require_choice(option, options[option], [True, False])
    for option, kind, what in (
        ("deadline", Real, "a number"),
        ("scale", Trials, "other Trials"),
        ("derive", Mapping, "a dict of expressions by name"),
        ("fill", Mapping, "a dict of values by column"),
    ):
        if (value := options[option]) is not None and not isinstance(value, kind):
            raise InputError(f"{option}= must be {what}; got {type(value).__name__}.")
    if options["bins"] is not None:
        require_count("bins", options["bins"], least=2, most=limits.LEVELS)
    given = {name for name, value in options.items() if value is not None and value is not False}
    for names, needed in _REQUIREMENTS.items():
        if (used := given.intersection(names)) and given.isdisjoint(needed):
            raise InputError(f"{min(used)}= does nothing without {'= or '.join(needed)}=.")
    if "minimal_feedback" in given and given.isdisjoint({"feedback", "correct"}):
        raise InputError("minimal_feedback= does nothing without feedback= or correct=.")
    if {"feedback", "correct", "response"} <= given:
        raise InputError(
            "correct= replaces feedback=. Give the one that people were shown and, if that "
            "could be false, name the true category in category=."
        )
    if {"category", "minimal_feedback"} <= given:
        raise InputError(
            "With minimal_feedback=True the feedback is taken as true, so it does not go with "
            "category=. For false verdicts on two categories, give correct= and category= alone."
        )


def column_names(options: Mapping[str, object]) -> dict[str, list[str]]:
    """The columns that each of the reader's `options` names."""
    named = {}
    for option in (*_MEASURES, *_STRUCTURE, "trust", "nominal"):
        given = options.get(option)
        names = as_list(given.values() if isinstance(given, Mapping) else given)
        valid = all(isinstance(name, str | int) and str(name).strip() for name in names)
        if not valid or (len(names) > 1 and option in _ONE_COLUMN):
            what = "one column" if option in _ONE_COLUMN else "one or more columns"
            raise InputError(f"{option}= must name {what}; got {listing(map(repr, names), 5)}.")
        named[option] = [str(name).strip() for name in names]
    if not any(named[option] for option in _MEASURES):
        raise InputError(
            "Name the columns to read: features=, feedback= and response= for learning, "
            "response= and reward= for rewards, or confidence= and rt= for ratings."
        )
    if others := [x for x in named["nominal"] if not matching_columns(named["features"], x)]:
        raise InputError(f"nominal= names {others[0]!r}, which is not in features=. Add it there.")
    require_count("The number of features", len(named["features"]), least=0, most=limits.FEATURES)
    return named


def label_list(option: str, values: Any, most: int) -> list[str]:
    """The labels that an option lists, each in its standard spelling."""
    if values is None:
        return []
    too_long = isinstance(values, range) and len(values) > most
    labels = [] if too_long else [label_spelling(value) for value in as_list(values)]
    distinct = len(set(map(label_key, labels))) == len(labels)
    if isinstance(values, set) or not distinct or not 2 <= len(labels) <= most:
        raise InputError(
            f"{option}= must list 2 to {most} different labels, in order; got {values!r:.200}."
        )
    return labels


def with_file_columns(table: Table, options: Mapping[str, Any]) -> Table:
    """The table with the columns ``file`` and ``folder``, if options use them and it has none."""
    derive = options["derive"] or {}
    filters = [value for name, value in options.items() if name.endswith("where")]
    words = set(re.findall(r"\w+", str([*filters, *derive.values(), *table.named.values()])))
    names = {"file": table.stems}
    names["folder"] = [Path(x).absolute().parent.name for x in table.files if "folder" in words]
    added = {
        name: pd.array(own, "str").take(table.origin)
        for name, own in names.items()
        if name in words and name not in derive and not table.has(name)
    }
    if not added:
        return table
    return replace(table.extended(pd.DataFrame(added)), identifiers=table.identifiers | set(added))


def without_missing(table: Table, missing: object) -> Table:
    """Replace the missing-value codes of ``missing=`` by empty cells."""
    amounts: list[str] = []
    if isinstance(missing, Mapping):
        codes = {table.find(str(x), "missing=", everywhere=False): missing[x] for x in missing}
    else:
        exempt, amounts = (
            [table.find(x) for role in roles for x in table.named[role] if table.has(x)]
            for roles in (_STRUCTURE, _AMOUNTS)
        )
        codes = dict.fromkeys(table.frame.columns.drop(exempt), as_list(missing))
    keys = {name: set(map(label_key, own)) for name in codes if (own := as_list(codes[name]))}
    frame = table.frame.copy(deep=False)
    for name, wanted in keys.items():
        column = frame[name]
        numbers = as_numbers(column)
        hit = np.isin(numbers, as_numbers(pd.Series(list(wanted)))) & (name not in amounts)
        if column.dtype.kind == "O":
            hit |= column.astype("str").str.lower().isin(wanted).to_numpy() & np.isnan(numbers)
        if hit.any():
            frame[name] = column.mask(hit)
            if isinstance(column.dtype, pd.CategoricalDtype):
                frame[name] = frame[name].cat.remove_categories(list(set(column[hit])))
            table.retype(frame, [name])
            table.notes.append(f"cells of {name} read as missing: {hit.sum():,}")
    return replace(table, frame=frame, codes=keys)


def with_filled(table: Table, fill: Mapping[str, object]) -> Table:
    """The table with a value in the empty cells of some columns."""
    frame = table.frame.copy(deep=False)
    for given, value in fill.items():
        empty = frame[name := table.find(str(given), "fill=")].isna()
        frame[name] = frame[name].astype("str").mask(empty, label_spelling(value))
        table.retype(frame, [name])
        table.notes.append(f"empty cells of {name} read as {value}: {empty.sum():,}")
    return replace(table, frame=frame)


def require_columns(table: Table) -> None:
    """Refuse a named column that the table lacks, or that is named for two purposes."""
    roles: dict[str, str] = {}
    for option, names in table.named.items():
        for name in names:
            column = table.find(name, f"{option}=")
            if option in _MEASURES and column in roles:
                raise InputError(f"{column!r} is in {roles[column]}= and {option}=. Name it once.")
            roles[column] = option
