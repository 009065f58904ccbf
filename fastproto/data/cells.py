"""Normalising labels, and parsing numbers from text."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

ABSENT = -1  # the code of a missed response, a trial without feedback or a missing rating
# How R, Python, MATLAB, PsychoPy, jsPsych and spreadsheets write "no value". Letter case counts,
# so that "none" can be a rating.
MISSING_WORDS = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "None", "null", "NULL", "[]"}
)
NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
FORMULA = r"'* *[-=+@\t\r]"  # matches the start of a spreadsheet formula, escaped or not
_MAX_EXACT_INTEGER = 2**53  # a float represents every integer below this exactly
_PROBE_CELLS = 64  # cells tried before a whole column is parsed: a failing parse is slow

type Text = pa.ChunkedArray  # a column of strings. Arrow processes it far faster than pandas


def normalized(value: object) -> str:
    """Convert a value to text, with NFKC normalisation and single spaces."""
    return " ".join(unicodedata.normalize("NFKC", str(value)).replace("−", "-").split())


def name_spelling(value: object) -> str:
    """An identifier's standard spelling: 1.0 becomes 1, but 01 stays 01."""
    text = normalized(value)
    return text.partition(".")[0] if "." in text and re.fullmatch(r"-?[0-9]+\.0+", text) else text


def label_spelling(value: object) -> str:
    """A label's standard spelling: 1, 1.0, 01 and 1e0 all become 1."""
    text = name_spelling(value)
    if not re.fullmatch(NUMBER, text):
        return text
    if text.isdecimal():
        return text.lstrip("0") or "0"
    return name_spelling(float(text) + 0.0)


def label_key(value: object) -> str:
    """The key by which labels are compared. It ignores case, and maps True to 1 and False to 0."""
    key = label_spelling(value).casefold()
    return {"true": "1", "false": "0"}.get(key, key)


def name_key(value: object) -> str:
    """The key by which identifiers are compared. It ignores case, and keeps leading zeros."""
    return name_spelling(value).casefold()


def header_key(name: object) -> str:
    """A column name without its letter case and word separators."""
    return re.sub(r"[\s_.#-]", "", normalized(name)).casefold()


def matching_columns(columns: Iterable[str], name: str) -> list[str]:
    """The columns that `name` may mean: an exact match, or else the closest other spellings."""
    normalizers: list[Callable[[str], str]] = [
        str,
        lambda text: normalized(text).casefold(),
        header_key,
    ]
    names = list(columns)
    for key in normalizers:
        wanted = key(name)
        if found := [column for column in names if key(column) == wanted]:
            return found
    return []


def natural_order(label: str) -> tuple[int, float, str, str]:
    """A sort key: numbers by value, then words, with s2 before s10."""
    if re.fullmatch(NUMBER, label):
        return 0, float(label), "", label
    return 1, 0.0, re.sub("[0-9]+", lambda digits: digits[0].zfill(20), label.casefold()), label


def listing(values: Iterable[object], most: int = 12, width: int | None = 40) -> str:
    """List the first few values for a message, each truncated to `width` characters."""
    shown = [str(value)[:width] for value in values]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def as_text(column: pd.Series) -> Text:
    return pa.chunked_array(column.astype("str"), pa.large_string())


def as_numbers(column: pd.Series) -> np.ndarray:
    """[N] floats, NaN where a cell is missing or not a number."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    return _numbers(as_text(column))


def cleaned(text: Text, missing_words: Collection[str]) -> Text:
    """Trim the text, undo the escapes of `write_csv`, and replace `missing_words` by nulls."""
    text = pc.utf8_trim_whitespace(text)
    if pc.any(pc.starts_with(text, "'")).as_py():
        text = pc.replace_substring_regex(text, f"^'({FORMULA})", r"\1")
    absent = pc.is_in(text, pa.array(missing_words, text.type))
    return pc.if_else(absent, None, text) if pc.any(absent).as_py() else text


def typed(text: Text, missing_words: Collection[str] = ()) -> Any:
    """Infer a column's type: numbers if every cell is one, and otherwise text.

    Codes such as 007 stay text.

    With `missing_words`, the text is `cleaned` first.
    """
    if (numbers := _plain_numbers(text)) is None:
        if missing_words:
            return typed(cleaned(text, missing_words))
        if any(
            np.isnan(_numbers(some)).sum() > some.null_count for some in (text[:_PROBE_CELLS], text)
        ):
            return pd.array(text, "str")
        numbers = _numbers(text)
    if np.any(numbers > np.floor(numbers)):
        return numbers
    small = not np.any(np.abs(numbers) >= _MAX_EXACT_INTEGER)
    suspects = text.filter(pc.starts_with(text, "0")) if small else text
    if pc.any(pc.match_substring_regex(suspects, "^(0[0-9]+|[0-9]{16,})$")).as_py():
        return pd.array(cleaned(text, missing_words) if missing_words else text, "str")
    return numbers.astype(np.int64) if small and not np.isnan(numbers).any() else numbers


def _numbers(text: Text) -> np.ndarray:
    if (numbers := _plain_numbers(text)) is not None:
        return numbers
    text = pc.utf8_trim_whitespace(text)
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "−", "-")
    text = pc.if_else(pc.match_substring_regex(text, f"^{NUMBER}$"), text, None)
    return np.asarray(text.cast(pa.float64()))


def _plain_numbers(text: Text) -> np.ndarray | None:
    """The fast path: [N] floats if Arrow can cast every cell directly, and otherwise None."""
    with suppress(pa.ArrowInvalid):
        text[:_PROBE_CELLS].cast(pa.float64())
        return np.asarray(text.cast(pa.float64()))
    return None
