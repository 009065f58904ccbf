"""The reader's options, checked: column names, lists of labels and codes for no value."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from fastproto import limits
from fastproto.data.cells import label_key, label_spelling, listing
from fastproto.data.reading.table import Table
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice, require_count

type Names = str | Sequence[str] | None

_SEVERAL = ("features", "subject", "series", "block", "trust")  # may name more than one column
_STRUCTURE = ("subject", "series", "block", "trial", "stimulus")  # where 99 is no missing code
_MEASURES = ("features", "feedback", "correct", "response", "confidence", "rt", "category")
_PARTNERS = {  # each option, and those of which it needs one
    "levels bins": "confidence",
    "deadline": "rt",
    "stimulus": "stimuli",
    "scale": "standardize",
    "correct minimal_feedback": "response",
    "categories": "feedback response",
    "no_feedback_where minimal_feedback": "feedback correct",
}


def listed(value: Any) -> list[Any]:
    """None, one value or several, as a list."""
    if value is None:
        return []
    return [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)


def check_values(options: Mapping[str, Any]) -> None:
    """Refuse those of the reader's `options` that are of the wrong kind, or do not go together."""
    require_choice("other_responses", options["other_responses"], ["error", "missing"])
    require_choice("decimal", options["decimal"], [None, ".", ","])
    for option in ("standardize", "minimal_feedback"):
        require_choice(option, options[option], [True, False])
    for option, kind, what in (("deadline", Real, "a number"), ("scale", Trials, "other Trials")):
        if not isinstance(value := options[option], kind | None):
            raise InputError(f"{option}= must be {what}; got {type(value).__name__}.")
    if options["bins"] is not None:
        require_count("bins", options["bins"], least=2, most=limits.LEVELS)
    given = {name for name, value in options.items() if value is not None and value is not False}
    for names, partners in _PARTNERS.items():
        if (alone := given & set(names.split())) and given.isdisjoint(partners.split()):
            needed = partners.replace(" ", "= or ")
            raise InputError(f"{min(alone)}= does nothing without {needed}=.")
    if {"feedback", "correct"} <= given:
        raise InputError("correct= stands in for feedback=. Give the one that people were shown.")


def column_names(options: Mapping[str, object]) -> dict[str, list[str]]:
    """The columns that each of the reader's `options` names."""
    named = {}
    for option in (*_MEASURES, *_STRUCTURE, "trust"):
        names = listed(options.get(option))
        valid = all(isinstance(name, str | int) and str(name).strip() for name in names)
        if not valid or (len(names) > 1 and option not in _SEVERAL):
            what = "one or more columns" if option in _SEVERAL else "one column"
            raise InputError(f"{option}= must name {what}; got {listing(map(repr, names), 5)}.")
        named[option] = [str(name).strip() for name in names]
    if not any(named[option] for option in _MEASURES):
        raise InputError(
            "Name the columns to read: features=, feedback= and response= for learning, or "
            "confidence= and rt= for ratings."
        )
    if (count := len(named["features"])) > limits.FEATURES:
        raise InputError(f"features= is limited to {limits.FEATURES} columns; got {count:,}.")
    return named


def label_list(option: str, values: Any, most: int) -> list[str]:
    if values is None:
        return []
    too_long = isinstance(values, range) and len(values) > most
    labels = [] if too_long else [label_spelling(value) for value in listed(values)]
    distinct = len(set(map(label_key, labels))) == len(labels)
    if isinstance(values, set) or not distinct or not 2 <= len(labels) <= most:
        raise InputError(
            f"{option}= must list 2 to {most} different labels, in order; got {values!r:.200}."
        )
    return labels


def applied(table: Table, named: dict[str, list[str]], missing: object) -> Table:
    """The table without the codes for no value, once each named column is found and used once."""
    roles: dict[str, str] = {}
    for option, names in named.items():
        for name in names:
            column = table.find(name, f"{option}=")
            if option in _MEASURES and column in roles:
                raise InputError(f"{column!r} is in {roles[column]}= and {option}=. Name it once.")
            roles[column] = option
    if not isinstance(missing, Mapping):
        spared = {table.find(name) for option in _STRUCTURE for name in named[option]}
        codes = dict.fromkeys(table.frame.columns.drop(list(spared)), listed(missing))
    else:
        names = [table.find(str(name), "missing=", everywhere=False) for name in missing]
        codes = dict(zip(names, map(listed, missing.values()), strict=True))
    table = replace(table, trusted=set(map(table.find, named["trust"])))
    return table.without_codes({name: own for name, own in codes.items() if own})
