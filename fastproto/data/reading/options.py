"""The reader's options, checked: column names, lists of labels and codes for no value."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fastproto import limits
from fastproto.data.cells import label_key, label_spelling, listing
from fastproto.data.reading.table import Table
from fastproto.errors import InputError

type Names = str | Sequence[str] | None

_SEVERAL = ("features", "subject", "series")  # the options that may name more than one column
_STRUCTURE = ("subject", "series", "block", "trial", "stimulus")  # where 99 is no missing code
_MEASURES = ("features", "feedback", "response", "confidence", "rt", "category")


def listed(value: Any) -> list[Any]:
    """None, one value or several, as a list."""
    if value is None:
        return []
    return [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)


def column_names(**options: object) -> dict[str, list[str]]:
    """The columns that each option names."""
    named = {}
    for option, value in options.items():
        names = listed(value)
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


def require_partner(option: str, value: object, partner: str, partner_value: object) -> None:
    if value is not None and partner_value is None:
        raise InputError(f"{option}= does nothing without {partner}=. Give both or neither.")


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


def require_columns(table: Table, named: dict[str, list[str]]) -> None:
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


def missing_codes(
    table: Table, missing: object, named: dict[str, list[str]]
) -> dict[str, list[object]]:
    """The codes for no value in each column."""
    if isinstance(missing, Mapping):
        return {
            table.find(str(name), "missing=", everywhere=False): listed(codes)
            for name, codes in missing.items()
        }
    spared = {table.find(name) for option in _STRUCTURE for name in named[option]}
    codes = listed(missing)
    return {name: codes for name in table.frame.columns if codes and name not in spared}
