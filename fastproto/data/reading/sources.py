"""The user's DataFrames, paths and patterns, each opened as one or more sheets."""

import glob
import io
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from fastproto.data.cells import header_key, listing, natural_order
from fastproto.data.reading.delimited import read_delimited
from fastproto.data.reading.sheet import HEADER_ROWS, Sheet, header_row, require_rows, trimmed
from fastproto.errors import InputError

type Source = pd.DataFrame | str | os.PathLike[str]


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
            require_rows(sheet.name, total)
            yield trimmed(sheet)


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
        return [read_delimited(path, keys, encoding)]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error


def _read_parquet(path: Path) -> Sheet:
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            require_rows(path, file.metadata.num_rows)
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
        name: header_row(grid.head(HEADER_ROWS).to_numpy().tolist(), keys)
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
