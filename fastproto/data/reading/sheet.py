"""One grid of cells, and which of its rows are the header and the data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.data.cells import header_key, is_text, listing
from fastproto.errors import InputError

HEADER_ROWS = 100  # how far down the header may be


@dataclass
class Sheet:
    """One table. The index of `frame` holds row numbers: a spreadsheet's or a DataFrame's."""

    name: str
    stem: str  # the subject's label, when no column gives one
    frame: pd.DataFrame
    separator: str | None = None
    bare: bool = False  # no cell holds a comma
    notes: list[str] = field(default_factory=list)


def require_rows(name: object, rows: int) -> None:
    if rows > limits.ROWS:
        raise InputError(f"{name}: over the limit of {limits.ROWS:,} rows. Read the data in parts.")


def header_row(rows: Sequence[Sequence[object]], keys: set[str]) -> tuple[tuple[int, int], int]:
    """The score and position of the first row with most of `keys`, or else with most words."""
    best, position = (0, 0), 0
    for index, row in enumerate(rows):
        cells = [header_key(cell).lstrip("'") for cell in row]
        matches = len(keys.intersection(cells))
        comment = bool(cells) and str(row[0]).startswith("# ")
        score = (matches, 0 if comment else sum(cell[:1].isalpha() for cell in cells))
        if score > best:
            best, position = score, index
        if keys and matches == len(keys) and score[1] > 1:
            break
    return best, position


def trimmed(sheet: Sheet) -> Sheet:
    """The sheet with text for mixed columns, and without empty rows, headers again or totals."""
    names = [re.sub("^'(?=[-=+@'])", "", str(name).strip()) for name in sheet.frame.columns]
    frame = sheet.frame.set_axis(range(len(names)), axis=1)
    for slot, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O" and dtype != "str" and not getattr(dtype, "ordered", False):
            blobs = pd.api.types.infer_dtype(frame[slot]) == "bytes"  # need not be UTF-8
            frame[slot] = (frame[slot].map(repr) if blobs else frame[slot]).astype("str")
    used = [slot for slot, name in enumerate(names) if name or not _holds(frame[slot], "").all()]
    frame = frame[used].set_axis([names[slot] or f"column {slot + 1}" for slot in used], axis=1)
    empty = _rows_holding(frame, [""] * len(used))
    headers = _rows_holding(frame, [names[slot] for slot in used]).difference(empty)
    if len(headers):
        sheet.notes.append(f"{sheet.name}: skipped the repeated header in row {listing(headers)}")
    if len(empty) or len(headers):
        frame = frame.drop(empty.union(headers))
    if frame.empty:
        raise InputError(f"{sheet.name} has no rows of data.")
    if _ends_in_totals(frame):
        sheet.notes.append(f"{sheet.name}: skipped the totals in row {frame.index[-1]}")
        frame = frame.iloc[:-1]
    sheet.frame = frame
    return sheet


def _holds(column: pd.Series, text: str) -> np.ndarray:
    """[N] whether each cell is `text`. A missing cell is the empty text."""
    same = column.str.strip() == text if is_text(column) else np.zeros(len(column), bool)
    return np.asarray(same | column.isna() if text == "" else same)


def _rows_holding(frame: pd.DataFrame, cells: list[str]) -> pd.Index:
    """The rows that consist of these cells. Each column narrows the search."""
    for slot, text in enumerate(cells):
        match = _holds(frame.iloc[:, slot], text)
        if not match.any():
            return frame.index[:0]
        frame = frame[match]
    return frame.index


def _ends_in_totals(frame: pd.DataFrame) -> bool:
    """Whether the last row, alone, starts with a word like Total and otherwise holds no words."""
    word, *rest = (str(cell).strip() for cell in frame.iloc[-1].dropna())
    return (
        re.fullmatch("(grand )?totals?:?|sum:?", word, re.IGNORECASE) is not None
        and not any(cell[:1].isalpha() for cell in rest)
        and _holds(frame.iloc[:, 0], word).sum() == 1 < len(frame)
    )
