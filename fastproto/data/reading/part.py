"""The cells of one file, sheet or DataFrame, and the detection of its header row."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastproto import limits
from fastproto.data.cells import MISSING_WORDS, as_text, header_key, listing
from fastproto.errors import InputError

HEADER_ROWS = 100  # the number of rows that are searched for the header
_R_INTEGER_NA = -(2**31)  # which reticulate passes on as a number
_TOTALS = re.compile("(grand )?totals?:?|sum:?", re.IGNORECASE)


@dataclass
class Part:
    """One part of the user's table, before it is joined to the others."""

    name: str
    stem: str  # the subject's label, when no column gives one
    header: list[str]
    columns: list[Any]  # each is `Text`, or a pandas array if the source gave it a type
    rows: np.ndarray  # the row numbers, as a spreadsheet or the DataFrame shows them
    semicolons: bool = False  # whether they are the separator, which suggests decimal commas
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_frame(cls, name: str, stem: str, frame: pd.DataFrame) -> Self:
        """Convert a DataFrame. A unique integer index numbers the rows, and a named one is data."""
        if all(level is not None and level not in frame.columns for level in frame.index.names):
            frame = frame.reset_index()
        numbered = frame.index.dtype.kind in "iu" and frame.index.is_unique
        columns = []
        for _, column in frame.items():
            if pd.api.types.infer_dtype(column) == "bytes":  # bytes need not be valid UTF-8
                column = column.map(repr)
            if column.dtype == np.int32 and (is_na := column == _R_INTEGER_NA).any():
                column = column.mask(is_na)
            has_type = column.dtype.kind != "O" or getattr(column.dtype, "ordered", False)
            columns.append(column.array if has_type else as_text(column))
        rows = frame.index.to_numpy() if numbered else np.arange(len(frame))
        return cls(name, stem, list(map(str, frame.columns)), columns, rows)

    def trim(self, answers: set[str]) -> None:
        """Drop unnamed empty columns, empty rows, repeated headers and totals."""
        names = [re.sub("^'(?=[-=+@'])", "", name.strip()) for name in self.header]
        used = [i for i, name in enumerate(names) if name or not _equals(self.columns[i], "").all()]
        self.header = [names[i] or f"column {i + 1}" for i in used]
        self.columns = [self.columns[i] for i in used]
        if not answers.issuperset(map(header_key, self.header)):  # otherwise it is a timeout
            self._drop(self._matching_rows([""] * len(used)))
        if len(repeated := self._matching_rows([names[i] for i in used])):
            self._drop(repeated, "the repeated header")
        if not (used and len(self.rows)):
            raise InputError(f"{self.name} has no rows of data.")
        last = [str(column[-1]).strip() for column in self.columns]
        word, *rest = [cell for cell in last if cell not in MISSING_WORDS] or [""]
        totals = _TOTALS.fullmatch(word) and not any(cell[0].isalpha() for cell in rest)
        if totals and len(self.rows) > 1 and _equals(self.columns[0], word).sum() == 1:
            self._drop(np.array([-1]), "the totals")

    def _matching_rows(self, cells: list[str]) -> np.ndarray:
        """The positions of the rows that consist of these cells."""
        found = np.arange(len(self.rows))
        for column, text in zip(self.columns, cells, strict=True):
            if len(found):
                some = column if len(found) == len(self.rows) else column.take(found)
                found = found[_equals(some, text)]
        return found

    def _drop(self, positions: np.ndarray, what: str = "") -> None:
        if what:
            self.notes.append(f"{self.name}: skipped {what} in row {listing(self.rows[positions])}")
        if len(positions):
            kept = np.delete(np.arange(len(self.rows)), positions)
            self.columns = [column.take(kept) for column in self.columns]
            self.rows = self.rows[kept]


def require_rows(name: object, rows: int) -> None:
    if rows > limits.ROWS:
        raise InputError(f"{name}: over the limit of {limits.ROWS:,} rows. Read the data in parts.")


def header_row(rows: Sequence[Sequence[object]], keys: set[str]) -> tuple[tuple[int, int], int]:
    """Find the first row with the most `keys`, or else the most words: its score and index."""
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


def _equals(column: Any, text: str) -> np.ndarray:
    """[N] whether each cell is `text`. A missing cell is the empty text."""
    if not isinstance(column, pa.ChunkedArray):
        return np.asarray(column.isna() & (text == ""))
    return np.asarray(pc.equal(pc.utf8_trim_whitespace(column), text).fill_null(text == ""))
