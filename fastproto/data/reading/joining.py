"""Concatenating files, sheets and DataFrames into one typed table."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fastproto.data import cells
from fastproto.data.reading.part import Part, require_rows
from fastproto.data.reading.sources import load_parts
from fastproto.data.tables.decimals import normalize_numbers
from fastproto.data.tables.table import Table


def load_table(
    source: Any,
    named: dict[str, list[str]],
    *,
    labels: Collection[str] = (),
    answers: Collection[str] = (),
    sheets: Sequence[str] = (),
    columns: Sequence[str] = (),
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> Table:
    """Read and concatenate the parts. Headers are found by the columns that are `named`.

    Words in `labels` are kept even if they look like missing values, such as "None". In a file
    whose only columns are `answers`, an empty row is a trial that timed out.
    """
    parts = []
    edges = [0]
    keys = set(map(cells.header_key, chain(*named.values())))
    for part in load_parts(source, keys, sheets, columns, encoding):
        require_rows(part.name, edges[-1] + len(part.rows))
        part.trim(set(map(cells.header_key, answers)))
        parts.append(part)
        edges.append(edges[-1] + len(part.rows))
    names, repeated = _align_headers(parts)
    identifiers = named["subject"] + named["stimulus"]
    verbatim = {found for name in identifiers for found in cells.matching_columns(names, name)}
    # NA may be the name of a stimulus. As a subject it is missing, unless the column is trusted.
    literal = named["stimulus"] + named["trust"]
    literal = [x for name in literal for x in cells.matching_columns(verbatim, name)]
    text, frame = _joined(parts, edges)
    free = {name: column for name, column in text.items() if name not in verbatim}
    semicolons = np.array([part.semicolons for part in parts])
    normalized, ambiguous = normalize_numbers(free, np.array(edges[:-1]), semicolons, decimal)
    words = cells.MISSING_WORDS.difference(labels)
    for name, column in (text | normalized).items():
        if name in frame:  # numbers in one file and text in another
            column = pc.coalesce(column, cells.as_text(frame[name]))
        if name in verbatim or name in ambiguous:
            absent = {""} if name in literal else words
            frame[name] = pd.array(cells.cleaned(column, absent), "str")
        else:
            frame[name] = cells.typed(column, words)
    return Table(
        frame=pd.DataFrame({name: frame[name] for name in names}, copy=False),
        origin=np.repeat(np.arange(len(parts)), np.diff(edges)),
        row=np.concatenate([part.rows for part in parts]),
        files=[part.name for part in parts],
        stems=[part.stem for part in parts],
        headers=[set(part.header) for part in parts],
        identifiers=verbatim,
        repeated=repeated,
        ambiguous=ambiguous,
        named=named,
        notes=[note for part in parts for note in part.notes],
    )


def _joined(parts: list[Part], edges: list[int]) -> tuple[dict[str, cells.Text], dict[str, Any]]:
    """Concatenate each column's text cells, and separately those that already have a type.

    Each of the two is missing in the other's rows.
    """
    blanks = [[pa.nulls(len(part.rows), pa.large_string())] for part in parts]
    text, typed = defaultdict[str, list[Any]](blanks.copy), defaultdict(list)
    for index, part in enumerate(parts):
        for name, column in zip(part.header, part.columns, strict=True):
            if isinstance(column, pa.ChunkedArray):
                text[name][index] = column.chunks
            else:
                typed[name].append(pd.Series(column, range(edges[index], edges[index + 1])))
    series = {name: pd.concat(own).reindex(range(edges[-1])) for name, own in typed.items()}
    return {name: pa.chunked_array(chain(*own)) for name, own in text.items()}, series


def _align_headers(parts: list[Part]) -> tuple[list[str], set[str]]:
    """Give each column its first part's spelling. Return all names, and the repeated ones."""
    known: dict[str, None] = {}
    repeated = set()
    for part in parts:
        names: dict[str, None] = {}
        unmatched = known.keys() - part.header
        for name in part.header:
            if name not in known and len(same := cells.matching_columns(unmatched, name)) == 1:
                name = same[0]
                unmatched.remove(name)
            if name in names:
                repeated.add(name)
                name = f"{name} (column {len(names) + 1})"
            names[name] = None
        part.header = list(names)
        known |= names
    return list(known), repeated
