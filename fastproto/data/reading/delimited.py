"""Text files of separated cells, such as CSV and TSV."""

import csv
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from fastproto import limits
from fastproto.data.reading.sheet import HEADER_ROWS, Sheet, header_row, require_rows
from fastproto.errors import InputError

_SEPARATORS = ",;\t| "
_HEAD = 1 << 20  # characters in which the header is sought
_ALIGNED = (
    "the columns are lined up with spaces, which hides any empty cell. Save the table with one "
    "comma or tab between cells."
)


def read_delimited(path: Path, keys: set[str], encoding: str) -> Sheet:
    """The file's cells as text, under the header that holds most of `keys`."""
    _require_lines(path)
    try:
        with path.open(encoding=encoding) as file:
            head = file.read(_HEAD).removeprefix("\ufeff")
            content = bytearray(head.encode())
            while piece := file.read(1 << 16):  # the whole text is never held twice
                content += piece.encode()
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} cannot be read as {encoding} text. Save it as CSV UTF-8, or pass its "
            "encoding, such as encoding='cp1252' or encoding='utf-16'."
        ) from error
    if not head.strip():
        raise InputError(f"{path} is empty.")
    separator, top, (names, *below), header_lines = _find_header(path, head, keys)
    lines = re.match(rb"(?:(.*)\n){%d}(?!\Z)(.*)" % header_lines, content)
    if lines is None:
        raise InputError(f"{path} has a header and no rows below it.")
    header, start = lines[1].decode(), lines.start(2)
    if separator == " " and "  " in re.sub('".*?"', "name", header.rstrip()):
        raise InputError(f"{path}: {_ALIGNED}")
    if _has_row_names(names, below, lines[2]):
        names = ["", *names]
    quoted = content.find(b'"', start) >= 0
    if quoted and separator != " " and f"{separator} " in header:
        mark = separator.encode()
        content, start = content[start:].replace(mark + b' "', mark + b'"'), 0
    frame = _parse(path, pa.py_buffer(content)[start:], separator, _padded(names, below), top + 2)
    last = frame.iloc[-1, -1] if quoted and len(frame) else ""
    if "\n" in str(last) and not content.rstrip().removesuffix(b"```").rstrip().endswith(b'"'):
        raise InputError(f'{path}, row {frame.index[-1]}: a quote (") is never closed. Remove it.')
    return Sheet(str(path), path.stem, frame, separator, bare=separator == "," and not quoted)


def _require_lines(path: Path) -> None:
    """Refuse a file of too many rows before it is held in memory."""
    if path.stat().st_size > limits.ROWS:
        with path.open("rb") as file:
            lines = -HEADER_ROWS
            while chunk := file.read(1 << 20):
                lines += chunk.count(b"\n")
                require_rows(path, lines)


def _find_header(path: Path, head: str, keys: set[str]) -> tuple[str, int, list[list[str]], int]:
    """The separator, the header's position, the rows from it on, and the lines down to its end."""
    lines = head.split("\n", HEADER_ROWS)[:HEADER_ROWS]
    options = []
    for separator in _SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
        rows, ends = [], []
        with suppress(csv.Error):  # a cell too long for a header
            for row in islice(reader, HEADER_ROWS):
                rows.append(row)
                ends.append(reader.line_num)
        score, top = header_row(rows, keys)
        if rows and (score[0] or separator != " "):
            options.append((score, (separator, top, rows[top:], ends[top])))
            if score[0] == len(keys) > 1:
                break
    if not options:
        raise InputError(f"{path} has no header row. Its first row must name the columns.")
    return max(options, key=lambda option: option[0])[1]


def _has_row_names(names: list[str], rows: list[list[str]], first_line: bytes) -> bool:
    """Whether each row starts with a number of its own that the header leaves out.

    R's ``write.table`` quotes these and no other numbers. Written in any other way they might be
    trial numbers, with some other name missing from the header.
    """
    some = [row for row in rows if row]
    numbers = {row[0] for row in some if len(row) == len(names) + 1 and row[0].isdecimal()}
    return (
        first_line.startswith(b'"')
        and first_line.count(b'"') <= 2 * len(names)
        and len(numbers) == len(some)
        and any(row[-1].strip() for row in some)
    )


def _padded(names: list[str], rows: list[list[str]]) -> list[str]:
    """A name for each cell of a row: either the header or the rows may end in spare separators."""
    named = max((index + 1 for index, name in enumerate(names) if name.strip()), default=1)
    first = next((row for row in rows if len(row) >= named), names)
    if "".join(first[len(names) :]).strip():
        return names
    return (names + [""] * len(first))[: len(first)]


def _parse(
    path: Path, body: pa.Buffer, separator: str, names: list[str], first_row: int
) -> pd.DataFrame:
    """Every cell as text. A row with too few or too many cells is an error, never padded."""
    skipped, ragged = [], []

    def uneven(row: Any) -> str:
        if row.text.strip(separator + " \t\x1a") and not row.text.startswith(("#", "```")):
            ragged.append(row)
            return "error"
        skipped.append(row.number - 1)
        return "skip"

    slots = [str(index) for index in range(len(names))]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=slots, use_threads=False, block_size=1 << 24),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=uneven,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(slots, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise InputError(f"{path} is not a table; look for an unclosed quote.") from error
        row = ragged[0]
        place = f"{path}, row {first_row + row.number - 1}"
        if separator == " " and "  " in row.text and row.actual_columns > len(names):
            raise InputError(f"{place}: {_ALIGNED}") from None
        way_out = (
            "Complete or delete the row, close any open quote, and put quotes around cells that "
            f"hold {separator!r}."
        )
        if row.number == 1 and row.actual_columns == len(names) + 1:
            way_out += " If rows start with R's row names, write the file with row.names=FALSE."
        raise InputError(
            f"{place}: {row.actual_columns} cells under a header of {len(names)}, in "
            f"{row.text[:80]!r}. {way_out}"
        ) from None
    rows = np.delete(np.arange(len(table) + len(skipped)), skipped) + first_row
    return table.to_pandas(use_threads=False).set_axis(names, axis=1).set_axis(rows)
