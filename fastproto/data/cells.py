"""The meaning of a cell: when two labels are one label, and which text is a number."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# How R, Python, MATLAB, PsychoPy, jsPsych and spreadsheets write "no value". Letter case counts,
# so that "none" can be a rating.
MISSING_WORDS = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "None", "null", "NULL", "[]"}
)
NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
FORMULA = r"'* *[-=+@\t\r]"  # how text starts that a spreadsheet would run, even once escaped
EXACT_WHOLE = 2**53  # a float holds every whole number below this
PROBE = 64  # cells tried before a whole column is parsed: a failing parse is slow
_SAMPLE = 1 << 15  # cells that show whether a column's values repeat


def tidy(value: object) -> str:
    """A value as text, with one Unicode form and single spaces."""
    return " ".join(unicodedata.normalize("NFKC", str(value)).replace("−", "-").split())


def name_spelling(value: object) -> str:
    """An identifier's standard spelling: 1.0 becomes 1, but 01 stays 01."""
    text = tidy(value)
    return text.partition(".")[0] if re.fullmatch(r"-?[0-9]+\.0+", text) else text


def label_spelling(value: object) -> str:
    """A label's standard spelling: 1, 1.0, 01 and 1e0 all become 1."""
    text = name_spelling(value)
    if not re.fullmatch(NUMBER, text):
        return text
    if text.isdecimal():
        return text.lstrip("0") or "0"
    return name_spelling(float(text) + 0.0)


def label_key(value: object) -> str:
    """What all spellings of one label have in common. True is 1 and False is 0."""
    key = label_spelling(value).casefold()
    return {"true": "1", "false": "0"}.get(key, key)


def name_key(value: object) -> str:
    """What all spellings of one identifier have in common."""
    return name_spelling(value).casefold()


def header_key(name: object) -> str:
    """A column name without its letter case and word separators."""
    return re.sub(r"[\s_.#-]", "", tidy(name)).casefold()


def matching_columns(columns: Iterable[str], name: str) -> list[str]:
    """The columns that `name` may mean: an exact match, or else the closest respellings."""
    respellings: list[Callable[[str], str]] = [str, lambda text: tidy(text).casefold(), header_key]
    names = list(columns)
    for key in respellings:
        wanted = key(name)
        if found := [column for column in names if key(column) == wanted]:
            return found
    return []


def natural_order(label: str) -> tuple[int, float, str, str]:
    """A sort key: numbers by value, then words, with s2 before s10."""
    if re.fullmatch(NUMBER, label):
        return 0, float(label), "", label
    return 1, 0.0, re.sub("[0-9]+", lambda digits: digits[0].zfill(20), label.casefold()), label


def listing(values: Iterable[object], most: int = 12) -> str:
    """The first few values, for a message."""
    shown = [str(value)[:40] for value in values]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def is_text(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.StringDtype)


def as_numbers(column: pd.Series) -> np.ndarray:
    """[N] floats, NaN where a cell is missing or no number."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    text = unpacked(column).astype("str")
    if (numbers := _plain_numbers(text)) is not None:
        return numbers
    codes, distinct = pd.factorize(text)
    cells = pc.utf8_trim_whitespace(pa.array(distinct))
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-")
    cells = pc.if_else(pc.match_substring_regex(cells, f"^{NUMBER}$"), cells, None)
    return np.append(cells.cast(pa.float64()).to_numpy(zero_copy_only=False), np.nan)[codes]


def interpreted(column: pd.Series, missing_words: Collection[str]) -> pd.Series:
    """The column `cleaned`, then `typed`. Most numbers need no cleaning."""
    if is_text(column) and (numbers := _plain_numbers(column)) is not None:
        column = _narrowed(column, numbers)
    return typed(cleaned(column, missing_words))


def cleaned(column: pd.Series, missing_words: Collection[str]) -> pd.Series:
    """Text without outer spaces, the escapes of `write_csv`, or words that mean no value.

    Text that repeats is cleaned once for each value, and comes back packed as a categorical.
    """
    if not is_text(column):
        return column
    if column.head(_SAMPLE).nunique() > _SAMPLE // 2:
        return _cleaned_cells(column, missing_words)
    codes, distinct = pd.factorize(column.array, use_na_sentinel=False)
    values = pd.Categorical(_cleaned_cells(pd.Series(distinct), missing_words))
    return pd.Series(values.take(codes), column.index)


def _cleaned_cells(column: pd.Series, missing_words: Collection[str]) -> pd.Series:
    text = column.str.strip()
    if text.str.startswith("'").any():
        text = text.str.replace(f"^'({FORMULA})", r"\1", regex=True)
    absent = text.isin(list(missing_words))
    return text.mask(absent) if absent.any() else text


def unpacked(column: pd.Series) -> pd.Series:
    """Undo the packing of `cleaned`. An ordered categorical is the user's own."""
    if getattr(column.dtype, "ordered", True):
        return column
    text = column.cat.categories.array.take(column.array.codes, allow_fill=True)
    return pd.Series(text, column.index)


def typed(column: pd.Series) -> pd.Series:
    """A text column as numbers if every cell is one."""
    first = unpacked(column.head(PROBE))
    if not is_text(first) or np.isnan(as_numbers(first.dropna())).any():
        return column
    text = unpacked(column)
    numbers = as_numbers(text)
    return column if np.isnan(numbers).sum() > text.isna().sum() else _narrowed(text, numbers)


def _narrowed(column: pd.Series, numbers: np.ndarray) -> pd.Series:
    """The column's `numbers`, as integers if they all are. Codes such as 007 stay text."""
    absent = np.isnan(numbers)
    if np.all((numbers == np.floor(numbers)) | absent):
        small = not np.any(np.abs(numbers) >= EXACT_WHOLE)
        suspects = column[column.str.startswith("0") & (numbers != 0)] if small else column
        if suspects.str.fullmatch("0[0-9]+|[0-9]{16,}").any():
            return column
        if small and not absent.any():
            numbers = numbers.astype(np.int64)
    return pd.Series(numbers, index=column.index, copy=False)


def _plain_numbers(text: pd.Series) -> np.ndarray | None:
    """The fast path: [N] floats if every cell is a number as programs write them."""
    cells = pa.array(text)
    with suppress(pa.ArrowInvalid):
        cells[:PROBE].cast(pa.float64())
        numbers: np.ndarray = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return numbers
    return None
