"""Files and DataFrames as sheets of cells, each row with the number that its author sees."""

import csv
import glob
import io
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from fastproto import limits
from fastproto.data.cells import header_key, is_text, listing, natural_order
from fastproto.errors import InputError

type Source = pd.DataFrame | str | os.PathLike[str]

SEPARATORS = ",;\t| "
HEADER_ROWS = 100  # how far down the header may be
HEADER_CHARACTERS = 1 << 20


@dataclass
class Sheet:
    """One table. The index of `frame` holds row numbers: a spreadsheet's or a DataFrame's."""

    name: str
    stem: str  # the subject's label, when no column gives one
    frame: pd.DataFrame
    separator: str | None = None
    bare: bool = False  # no cell holds a comma
    notes: list[str] = field(default_factory=list)


def load_sheets(
    source: Source | Iterable[Source],
    *,
    wanted: Collection[str],
    sheets: Sequence[str] = (),
    encoding: str = "utf-8",
) -> Iterator[Sheet]:
    """Each table of `source`. The header is the row that holds most of the `wanted` names."""
    keys = {header_key(name) for name in wanted}
    items, total = _expand(source), 0
    for number, item in enumerate(items, 1):
        if isinstance(item, pd.DataFrame):
            name = "the DataFrame" if len(items) == 1 else f"DataFrame {number}"
            found = [Sheet(name, str(number), _numbered(item))]
        else:
            found = _read_file(item, keys, sheets, encoding)
        for sheet in found:
            total += len(sheet.frame)
            _require_rows(sheet.name, total)
            yield _trimmed(sheet)


def _expand(source: Any) -> list[pd.DataFrame | Path]:
    """The DataFrames and existing files meant, with wildcards expanded."""
    single = isinstance(source, pd.DataFrame | str | bytes | os.PathLike | dict | io.IOBase)
    items: list[pd.DataFrame | Path] = []
    for item in [source] if single or not isinstance(source, Iterable) else source:
        if isinstance(item, pd.DataFrame):
            items.append(item)
            continue
        if not isinstance(item, str | os.PathLike):
            raise InputError(
                f"Expected a DataFrame, a path or a list of them; got {type(item).__name__}."
            )
        path = os.path.expanduser(item)
        if os.path.isdir(path):
            raise InputError(f"{item} is a folder. Name its files, as in {Path(item, '*.csv')}.")
        matches = [path] if os.path.exists(path) else sorted(glob.glob(path), key=natural_order)
        if not matches:
            raise InputError(f"{item}: no such file. The working folder is {Path.cwd()}.")
        items.extend(map(Path, matches))
    if not items:
        raise InputError("The list of files is empty. Check the folder and the pattern.")
    seen = set()
    for file in (item for item in items if isinstance(item, Path)):
        if file.resolve() in seen:
            raise InputError(f"{file} is given twice. Name each file once.")
        seen.add(file.resolve())
    return items


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame under its own row numbers, or else positions. A named index becomes columns."""
    if all(name is not None and name not in frame.columns for name in frame.index.names):
        return frame.reset_index()
    own = frame.index.dtype.kind in "iu" and frame.index.is_unique
    return frame if own else frame.reset_index(drop=True)


def _require_rows(name: object, rows: int) -> None:
    if rows > limits.ROWS:
        raise InputError(f"{name}: over the limit of {limits.ROWS:,} rows. Read the data in parts.")


def _read_file(path: Path, keys: set[str], sheets: Sequence[str], encoding: str) -> list[Sheet]:
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".mat", ".sav", ".rds", ".json", ".gz", ".zip"):
        raise InputError(f"{path}: cannot read {suffix} files. Save as CSV, TSV, xlsx or parquet.")
    try:
        if suffix in (".xlsx", ".xlsm"):
            return _read_workbook(path, keys, sheets)
        if sheets:
            raise InputError(f"sheet= is for xlsx files, and {path} is not one. Leave it out.")
        if suffix in (".parquet", ".pq"):
            return [_read_parquet(path)]
        return [_read_text(path, keys, encoding)]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error


def _read_parquet(path: Path) -> Sheet:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            _require_rows(path, file.metadata.num_rows)
            frame = file.read().to_pandas()
    except pa.ArrowException as error:
        raise InputError(f"{path} is not a readable parquet file: {error}") from error
    return Sheet(str(path), path.stem, _numbered(frame))


def _read_workbook(path: Path, keys: set[str], chosen: Sequence[str]) -> list[Sheet]:
    try:
        grids = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except Exception as error:  # openpyxl raises many kinds on a damaged file
        raise InputError(f"{path} is not a readable xlsx file ({error}). Save it again.") from error
    headers = {
        name: _header(grid.head(HEADER_ROWS).to_numpy().tolist(), keys)
        for name, grid in grids.items()
    }
    if not chosen:
        best = max(score for score, _ in headers.values())
        chosen = [name for name, (score, _) in headers.items() if score[0] == best[0]]
        if best[0] == 0:
            chosen = [max(headers, key=lambda name: headers[name][0])]
        if len(chosen) > 1:
            raise InputError(
                f"{path}: the sheets {listing(chosen)} all have these columns. "
                "Choose one or several with sheet=."
            )
    sheets = []
    for name in chosen:
        if name not in grids:
            raise InputError(f"{path} has no sheet {name!r}. Its sheets are: {listing(grids)}.")
        grid, top = grids[name], headers[name][1]
        if grid.empty:
            raise InputError(f"{path}, sheet {name!r} is empty.")
        frame = grid.iloc[top + 1 :].set_axis(list(grid.iloc[top]), axis=1)
        frame.index += 1
        stem = path.stem if len(chosen) == 1 else f"{path.stem}_{name}"
        sheets.append(Sheet(f"{path}, sheet {name!r}", stem, frame))
    return sheets


def _header(rows: Sequence[Sequence[object]], keys: set[str]) -> tuple[tuple[int, int], int]:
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


def _find_header(path: Path, text: str, keys: set[str]) -> tuple[str, int, list[list[str]], int]:
    """The separator, the header's position, the rows from it on, and the lines down to its end."""
    lines = text[:HEADER_CHARACTERS].split("\n", HEADER_ROWS)[:HEADER_ROWS]
    options = []
    for separator in SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
        rows, ends = [], []
        with suppress(csv.Error):  # a cell too long for a header
            for row in islice(reader, HEADER_ROWS):
                rows.append(row)
                ends.append(reader.line_num)
        score, top = _header(rows, keys)
        if rows and (score[0] or separator != " "):
            options.append((score, (separator, top, rows[top:], ends[top])))
            if score[0] == len(keys) > 1:
                break
    if not options:
        raise InputError(f"{path} has no header row. Its first row must name the columns.")
    return max(options, key=lambda option: option[0])[1]


def _read_text(path: Path, keys: set[str], encoding: str) -> Sheet:
    if path.stat().st_size > limits.ROWS:
        with path.open("rb") as file:
            lines = -HEADER_ROWS
            while chunk := file.read(1 << 24):
                lines += chunk.count(b"\n")
                _require_rows(path, lines)
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} cannot be read as {encoding} text ({error}). Save it as CSV UTF-8, or pass "
            "its encoding, such as encoding='cp1252' or encoding='utf-16'."
        ) from error
    if not text or text.isspace():
        raise InputError(f"{path} is empty.")
    separator, top, (names, *below), header_lines = _find_header(path, text, keys)
    *above, body = text.split("\n", header_lines) if "\n" in text else (text, "")
    if len(above) < header_lines or not body:
        raise InputError(f"{path} has a header and no rows below it.")
    quoted = '"' in body
    if quoted and separator != " " and f"{separator} " in above[-1]:
        body = body.replace(f'{separator} "', f'{separator}"')

    # Either the header or the rows may end in spare separators.
    named = max((index + 1 for index, name in enumerate(names) if name.strip()), default=1)
    first = next((row for row in below if len(row) >= named), names)
    if not "".join(first[len(names) :]).strip():
        names = (names + [""] * len(first))[: len(first)]
    frame = _parse(path, body, separator, names, first_row=top + 2)
    last = frame.iloc[-1, -1] if quoted and len(frame) else ""
    if "\n" in str(last) and not body.rstrip().removesuffix("```").rstrip().endswith('"'):
        raise InputError(f'{path}, row {frame.index[-1]}: a quote (") is never closed. Remove it.')
    return Sheet(str(path), path.stem, frame, separator, bare=separator == "," and not quoted)


def _parse(path: Path, body: str, separator: str, names: list[str], first_row: int) -> pd.DataFrame:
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
            pa.BufferReader(body.encode()),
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
        raise InputError(
            f"{path}, row {first_row + row.number - 1}: {row.actual_columns} cells under a header "
            f"of {len(names)}, in {row.text[:80]!r}. Complete or delete the row, close any open "
            f"quote, and put quotes around cells that hold {separator!r}."
        ) from None
    rows = np.delete(np.arange(len(table) + len(skipped)), skipped) + first_row
    return table.to_pandas(use_threads=False).set_axis(names, axis=1).set_axis(rows)


def _trimmed(sheet: Sheet) -> Sheet:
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
