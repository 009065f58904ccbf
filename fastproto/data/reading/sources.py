"""Opening DataFrames, paths and glob patterns, each as one or more parts."""

import glob
import io
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fastproto.data.cells import listing, natural_order
from fastproto.data.reading.delimited import COMPRESSED, read_delimited
from fastproto.data.reading.part import HEADER_ROWS, Part, header_row, require_rows
from fastproto.errors import InputError

type Source = pd.DataFrame | str | os.PathLike[str]

_WORKBOOKS, _WORKSPACES = (".xlsx", ".xlsm"), (".rda", ".rdata")
_FRAMES = (*_WORKBOOKS, *_WORKSPACES, ".rds", ".json", ".parquet", ".pq")
_UNSUPPORTED = {
    ".mat": "a MATLAB file. Export it with writetable(T, 'trials.csv')",
    ".sav": "an SPSS file. Export it with File > Save As, as CSV",
    ".psydat": "a PsychoPy pickle. Name the CSV file that PsychoPy saved beside it",
    ".edat .edat2 .edat3 .emrg2 .emrg3": "an E-Prime file. Export it from E-DataAid as text",
    ".xls .ods .numbers": "another kind of spreadsheet. Save it as xlsx or CSV",
}


def load_parts(
    source: Any, keys: set[str], sheets: Sequence[str], columns: Sequence[str], encoding: str
) -> Iterator[Part]:
    """Yield each part of `source`. Its header is the row with the most `keys` (`header_key`)."""
    items = _expand(source)
    for number, item in enumerate(items, 1):
        suffix = item.suffix.lower() if isinstance(item, Path) else None
        name = str(item) if isinstance(item, Path) else f"DataFrame {number}"
        for suffixes, what in _UNSUPPORTED.items():
            if suffix in suffixes.split():
                raise InputError(f"{name} is {what}.")
        if isinstance(item, Path) and suffix in COMPRESSED and item.stem.lower().endswith(_FRAMES):
            raise InputError(f"{name} is compressed, and is not a text file. Unpack it first.")
        if columns and suffix in (None, *_FRAMES):
            raise InputError(f"columns= is for text files, and {name} is not one. Leave it out.")
        if sheets and suffix not in (None, *_WORKBOOKS, *_WORKSPACES):
            raise InputError(f"sheet= is for xlsx and RData files, not {name}. Leave it out.")
        if isinstance(item, pd.DataFrame):
            yield Part.from_frame(name if len(items) > 1 else "the DataFrame", str(number), item)
        elif suffix in _FRAMES:
            yield from _chosen_frames(item, keys, sheets)
        else:
            yield read_delimited(item, keys, columns, encoding)


def _expand(source: Any) -> list[pd.DataFrame | Path]:
    """Expand the source into DataFrames and existing files, skipping Excel's lock files."""
    single = isinstance(source, pd.DataFrame | str | bytes | os.PathLike | dict | io.IOBase)
    items: list[pd.DataFrame | Path] = []
    seen = set()
    for item in [source] if single or not isinstance(source, Iterable) else source:
        if isinstance(item, pd.DataFrame):
            items.append(item)
            continue
        if not isinstance(item, str | os.PathLike):
            raise InputError(f"Expected DataFrames or paths; got {type(item).__name__}.")
        if os.path.isdir(path := os.path.expanduser(item)):
            raise InputError(f"{item} is a folder. Name its files, as in {Path(item, '*.csv')}.")
        matches = [path] if os.path.exists(path) else _matching_files(path)
        if not matches:
            raise InputError(f"{item}: no such file. The working folder is {Path.cwd()}.")
        for file in map(Path, matches):
            if (resolved := file.resolve()) in seen:
                raise InputError(f"{file} is given twice. Name each file once.")
            seen.add(resolved)
            if not file.name.startswith("~$"):
                items.append(file)
    if not items:
        raise InputError("The list of files is empty. Check the folder and the pattern.")
    return items


def _matching_files(pattern: str) -> list[str]:
    return sorted(filter(os.path.isfile, glob.iglob(pattern, recursive=True)), key=natural_order)


def _chosen_frames(path: Path, keys: set[str], chosen: Sequence[str]) -> Iterator[Part]:
    """The file's `chosen` tables, or else the one that has the wanted columns."""
    try:
        frames = _read_frames(path, keys)
    except Exception as error:  # each library raises its own types for a damaged file
        raise InputError(f"{path} is not a readable {path.suffix} file: {error}") from error
    if not frames:
        raise InputError(f"{path} holds no table. Save the trials in it, a row for each.")
    if not chosen:
        scores = {name: header_row([list(frame)], keys)[0] for name, frame in frames.items()}
        best = max(scores, key=scores.__getitem__)
        chosen = [name for name in frames if scores[name][0] == scores[best][0] > 0] or [best]
        if len(chosen) > 1:
            raise InputError(
                f"{path}: {listing(chosen)} all have these columns. Choose among them with sheet=."
            )
    for name in chosen:
        if name not in frames:
            raise InputError(f"{path} has no sheet {name!r}. Its sheets are: {listing(frames)}.")
        stem = path.stem if len(chosen) == 1 else f"{path.stem}_{name}"
        yield Part.from_frame(f"{path}, sheet {name!r}" if name else str(path), stem, frames[name])


def _read_frames(path: Path, keys: set[str]) -> dict[str, pd.DataFrame]:
    """Each table in the file by its name, which is empty where the format holds only one."""
    found: dict[str, Any] = {}
    suffix = path.suffix.lower()
    if suffix in _WORKBOOKS:
        grids = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
        for name, grid in grids.items():
            if len(grid):
                top = header_row(grid.head(HEADER_ROWS).to_numpy().tolist(), keys)[1]
                grid.index += 1
                found[name] = grid.iloc[top + 1 :].set_axis(list(grid.iloc[top]), axis=1)
    elif suffix == ".json":
        trials = json.loads(path.read_bytes())
        if not isinstance(trials, list):
            raise ValueError("expected a list of trials, as jsPsych's data.get().json() gives.")
        found[""] = pd.json_normalize(trials).set_axis(range(1, len(trials) + 1))
    elif suffix in (".rds", *_WORKSPACES):
        from fastproto.data.reading.r_files import read_r_file

        found = read_r_file(path)
    else:
        from pyarrow import parquet

        with parquet.ParquetFile(path) as file:
            require_rows(path, file.metadata.num_rows)
            found[""] = file.read().to_pandas()
    return {str(name): each for name, each in found.items() if isinstance(each, pd.DataFrame)}
