"""Reading delimited text files, such as CSV and TSV."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pandas.io.common import get_handle
from pyarrow import csv as arrow_csv

from fastproto import limits
from fastproto.data.reading.part import HEADER_ROWS, Part, header_row, require_rows
from fastproto.errors import InputError

_ROW_NAMES_ADVICE = " If rows start with R's row names, write the file with row.names=FALSE."
COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
_BLOCK_BYTES = 1 << 20  # searched for the header, and parsed by Arrow at a time


def read_delimited(path: Path, keys: set[str], columns: Sequence[str], encoding: str) -> Part:
    """Read the cells as text. The header is `columns`, or else the row with the most `keys`."""
    data = _read_utf8(path, encoding)
    if columns:
        first_line = _first_lines(data.lstrip())[0]
        header = next((s for s in "\t;|," if s in first_line), " ").join(columns)
        data = f"{header}\n".encode() + data
    separator, top, header_end = _find_header(path, lines := _first_lines(data), keys)
    if separator == " " and any("  " in line for line in lines[header_end - 1 : header_end + 1]):
        # Aligned columns. An empty cell leaves its row short, which is refused below.
        data = re.sub(rb'("[^"\n]*")|^ +| +$|( ) +', rb"\1\2", data, flags=re.MULTILINE)
        lines = _first_lines(data)
    names, *below = [row for row, _ in _rows(lines, separator)][top:]
    start = sum(len(line.encode()) + 1 for line in lines[:header_end])
    if lines[header_end:] in ([], [""]):
        raise InputError(f"{path} has a header and no rows below it.")
    if _has_row_names(names, below, lines[header_end]):
        names = ["", *names]
    names = _padded(names, below)
    if separator != " " and f"{separator} " in lines[header_end - 1]:
        data = data[start:].replace(f'{separator} "'.encode(), f'{separator}"'.encode())
        start = 0
    body = pa.py_buffer(data)[start:]
    cells, rows = _parse(path, body, separator, len(names), 1 if columns else top + 2)
    closed = data[-99:].rstrip().removesuffix(b"```").rstrip().endswith(b'"')
    if len(rows) and "\n" in str(cells[-1][-1]) and not closed:
        raise InputError(f'{path}, row {rows[-1]}: a quote (") is never closed. Remove it.')
    stem = Path(path.stem).stem if path.suffix.lower() in COMPRESSED else path.stem
    return Part(str(path), stem, names, cells, rows, semicolons=separator == ";")


def _read_utf8(path: Path, encoding: str) -> bytes:
    """Read a file as UTF-8 bytes, without a byte-order mark and with Unix line endings."""
    try:
        data = _decompressed(path) if path.suffix.lower() in COMPRESSED else path.read_bytes()
        if b"*** Header Start ***" in data[:64].replace(b"\0", b""):
            raise InputError(f"{path} is a raw E-Prime log. Export it from E-DataAid as text.")
        if encoding != "utf-8" or not data.isascii():
            data = data.decode(encoding).removeprefix("\ufeff").encode()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} cannot be read as {encoding} text. Save it as CSV UTF-8, or pass its "
            "encoding, such as encoding='cp1252' or encoding='utf-16'."
        ) from error
    if len(data) > limits.ROWS:  # refuse too many rows before parsing them
        require_rows(path, data.count(b"\n") - HEADER_ROWS)
    if not data or data.isspace():
        raise InputError(f"{path} is empty.")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _decompressed(path: Path) -> bytes:
    pieces: list[bytes] = []
    try:
        with get_handle(path, "rb", compression="infer", is_text=False) as file:
            while len(pieces) * _BLOCK_BYTES <= limits.UNPACKED and (
                piece := file.handle.read(_BLOCK_BYTES)
            ):
                pieces.append(piece)
    except Exception as error:  # each format has errors of its own for a damaged file
        raise InputError(f"{path} cannot be unpacked: {error}") from error
    if len(pieces) * _BLOCK_BYTES > limits.UNPACKED:
        raise InputError(f"{path} holds over {limits.UNPACKED:,} bytes. Unpack it first.")
    return b"".join(pieces)


def _first_lines(data: bytes) -> list[str]:
    return data[:_BLOCK_BYTES].decode(errors="ignore").split("\n")[: HEADER_ROWS + 1]


def _rows(lines: list[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Yield each row's cells, and the number of the line on which it ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    with suppress(csv.Error):  # a cell too long for a header
        yield from ((row, reader.line_num) for row in reader)


def _find_header(path: Path, lines: list[str], keys: set[str]) -> tuple[str, int, int]:
    """Return the separator, the header's row index, and the number of its last line."""
    best, found = (0, 0), None
    for separator in ",;\t| ":
        rows = list(_rows(lines, separator))
        score, top = header_row([row for row, _ in rows], keys)
        if score > best and (score[0] or separator != " "):
            best, found = score, (separator, top, rows[top][1])
            if score[0] == len(keys) > 1:
                break
    if not found or (not best[0] and re.match(r'[\s"-]*[0-9]', lines[0])):
        raise InputError(
            f"{path} has no header row with the columns that you named: it starts with "
            f"{lines[0][:60]!r}. Add one, or name all its columns, in order, in columns=."
        )
    return found


def _has_row_names(names: list[str], rows: list[list[str]], first_line: str) -> bool:
    """Whether each row starts with a unique number that has no name in the header.

    R's ``write.table`` quotes row names, but no other numbers. Unquoted ones could instead be trial
    numbers, under a header that lacks some other name.
    """
    if not first_line.startswith('"') or first_line.count('"') > 2 * len(names):
        return False
    some = [row for row in rows if row]
    numbers = {row[0] for row in some if len(row) == len(names) + 1 and row[0].isdecimal()}
    return len(numbers) == len(some) and any(row[-1].strip() for row in some)


def _padded(names: list[str], rows: list[list[str]]) -> list[str]:
    """A name for each cell of a row: either the header or the rows may end in extra separators."""
    named = max((index + 1 for index, name in enumerate(names) if name.strip()), default=1)
    first = next((row for row in rows if len(row) >= named), names)
    too_long = "".join(first[len(names) :]).strip()  # `_parse` refuses such a row
    return names if too_long else (names + [""] * len(first))[: len(first)]


def _parse(
    path: Path,
    body: pa.Buffer,
    separator: str,
    width: int,
    first_row: int,
    block: int = _BLOCK_BYTES,
) -> tuple[list[Any], np.ndarray]:
    """The columns as text, and the row numbers. A row of the wrong width is never padded."""
    skipped, ragged = [], []

    def handle_ragged(row: Any) -> str:
        if row.text.strip(separator + " \t\x1a") and not row.text.startswith(("#", "```")):
            ragged.append(row)
            return "error"
        skipped.append(row.number - 1)
        return "skip"

    types = {str(index): pa.large_string() for index in range(width)}
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=list(types), use_threads=False, block_size=block),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handle_ragged,
            ),
            arrow_csv.ConvertOptions(
                column_types=types, null_values=[""], strings_can_be_null=True, check_utf8=False
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged and block < min(len(body), 1 << 30):  # a row may not fit in a block
            return _parse(path, body, separator, width, first_row, 32 * block)
        if not ragged:
            raise InputError(f"{path} is not a table; look for an unclosed quote.") from error
        row = ragged[0]
        row_names = row.number == 1 and row.actual_columns == width + 1
        raise InputError(
            f"{path}, row {first_row + row.number - 1}: {row.actual_columns} cells under a header "
            f"of {width}, in {row.text[:80]!r}. Complete or delete the row, close any open quote, "
            f"and put quotes around cells that hold {separator!r}."
            + (_ROW_NAMES_ADVICE if row_names else "")
        ) from None
    return table.columns, np.delete(np.arange(len(table) + len(skipped)), skipped) + first_row
