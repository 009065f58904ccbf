"""Numbers written as 12,5 or 1.234,5 or 1,234.5, respelled with a plain decimal point."""

import pandas as pd

from fastproto.data.cells import PROBE, is_text

_EITHER = r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # 1,234 is about one, or about a thousand
_GROUPS = {".": ", \u00a0\u202f'", ",": ". \u00a0\u202f'"}  # each decimal mark's thousands marks
_ANY_MARK = f"[.{_GROUPS['.']}]"


def respell_numbers(
    frame: pd.DataFrame, *, keep: set[str], decimal: str | None, semicolons: bool
) -> tuple[pd.DataFrame, set[str]]:
    """One file's columns respelled, and the names of those that could be read in two ways.

    A column's decimal mark is `decimal`, or else the one that its cells prove, or else the one
    that the rest of the file proves. Words and the columns to `keep` are left alone.
    """
    text = {
        str(name): column.str.strip()
        for name, column in frame.items()
        if is_text(column) and name not in keep
    }
    commas = {name for name, cells in text.items() if cells.str.contains(",", regex=False).any()}
    if not (commas or semicolons or decimal):
        return frame, set()
    # Most columns need no change, and their first cells or a quick search show it.
    points = {name for name in text.keys() - commas if _proven_marks(text[name].head(PROBE))}
    text = {
        name: cells
        for name, cells in text.items()
        if name in commas
        or ((decimal == "," or name not in points) and cells.str.contains(_ANY_MARK).any())
    }
    proven = {name: _proven_marks(cells) for name, cells in text.items()}
    in_file = set("." if points else "").union(*proven.values())
    changed, doubtful = {}, set()
    for name, cells in text.items():
        marks = {decimal} if decimal else proven[name] or in_file
        if not (decimal or proven[name]) and cells.str.fullmatch(_EITHER).any():
            thousands = cells.str.fullmatch("-?[0-9]{3}").any()  # 987 stands beside 1.234
            if name in commas:
                unsure = len(marks) != 1 or (marks == {","} and thousands)
            else:
                unsure = len(marks) != 1 and thousands
                marks = marks if thousands or semicolons else {"."}
            if unsure:
                doubtful.add(name)
                continue
        # Beside decimal points, 1,2 is a list.
        if len(marks) == 1 and (decimal or semicolons or marks == {"."} or "." not in in_file):
            changed[name] = _respelled(cells, *marks)
    return pd.DataFrame(dict(frame.items()) | changed, copy=False), doubtful


def _written_with(cells: pd.Series, mark: str) -> pd.Series:
    """Whether each cell is a number under this decimal mark."""
    whole = f"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{_GROUPS[mark]}][0-9]{{3}})+)"
    return cells.str.fullmatch(f"[-+−]?{whole}(?:[{mark}][0-9]+)?(?:[eE][-+]?[0-9]+)?")


def _proven_marks(cells: pd.Series) -> set[str]:
    point, comma = _written_with(cells, "."), _written_with(cells, ",")
    if (point | comma).sum() * 2 < cells.count():
        return set()
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def _respelled(cells: pd.Series, mark: str) -> pd.Series:
    plain = cells.str.replace(f"[{_GROUPS[mark]}]", "", regex=True).str.replace(",", ".")
    return cells.mask(_written_with(cells, mark), plain)
