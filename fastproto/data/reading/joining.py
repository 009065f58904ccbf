"""The sheets of any number of files, joined into one table of numbers and clean text."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from fastproto.data import cells
from fastproto.data.cells import matching_columns
from fastproto.data.reading.decimals import respell_numbers
from fastproto.data.reading.sheet import Sheet
from fastproto.data.reading.sources import Source, load_sheets
from fastproto.data.reading.table import Table
from fastproto.errors import require_choice


def load_table(
    source: Source | Iterable[Source],
    *,
    wanted: Collection[str],
    identifiers: Collection[str] = (),
    labels: Collection[object] = (),
    sheets: Sequence[str] = (),
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> Table:
    """Read and join the sheets. `labels` are real values even if they look missing (None)."""
    require_choice("decimal", decimal, [None, ".", ","])
    parts = list(load_sheets(source, wanted=wanted, sheets=sheets, encoding=encoding))
    repeated = _align_headers(parts)
    columns = list(dict.fromkeys(name for part in parts for name in part.frame.columns))
    verbatim = {found for name in identifiers for found in matching_columns(columns, name)}
    doubtful: set[str] = set()
    for part in parts:
        if decimal or not part.bare:
            part.frame, unsure = respell_numbers(
                part.frame, keep=verbatim, decimal=decimal, semicolons=part.separator == ";"
            )
            doubtful |= unsure
    joined = pd.concat([part.frame for part in parts])
    row, joined = joined.index.to_numpy(), joined.reset_index(drop=True)
    words = cells.MISSING_WORDS - {str(label).strip() for label in labels}
    frame = {}
    for name, column in joined.items():
        if column.dtype == object:  # numbers in one file and text in another
            column = column.astype("str")
        read = cells.cleaned if name in verbatim or name in doubtful else cells.interpreted
        frame[name] = read(column, [""] if name in verbatim else words)
    return Table(
        frame=pd.DataFrame(frame, copy=False),
        origin=np.repeat(np.arange(len(parts)), [len(part.frame) for part in parts]),
        row=row,
        files=[part.name for part in parts],
        stems=[part.stem for part in parts],
        headers=[set(part.frame.columns) for part in parts],
        identifiers=verbatim,
        repeated=repeated,
        doubtful=doubtful,
        notes=[note for part in parts for note in part.notes],
    )


def _align_headers(sheets: list[Sheet]) -> set[str]:
    """Give each column its spelling in the first sheet that has it; return the repeated names."""
    known: dict[str, None] = {}
    repeated = set()
    for sheet in sheets:
        own, names = list(sheet.frame.columns), dict[str, None]()
        spare = [name for name in known if name not in own]
        for name in own:
            if name not in known and len(same := matching_columns(spare, name)) == 1:
                name = same[0]
                spare.remove(name)
            if name in names:
                repeated.add(name)
                name = f"{name} (column {len(names) + 1})"
            names[name] = None
        sheet.frame = sheet.frame.set_axis(list(names), axis=1)
        known |= names
    return repeated
