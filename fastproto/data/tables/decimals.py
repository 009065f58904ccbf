"""Numbers written as 12,5 or 1.234,5 or 1,234.5, rewritten with a plain decimal point."""

import numpy as np
import pyarrow.compute as pc

from fastproto.data.cells import Text

_POINT, _COMMA = 1, 2  # bit flags for the decimal marks that a cell could have
_MARKS = {_POINT: ".", _COMMA: ","}
_GROUPS = {_POINT: "[, \u00a0\u202f']", _COMMA: "[. \u00a0\u202f']"}  # thousands separators
_NUMBERS = {
    mark: f"([0-9]*|[1-9][0-9]{{0,2}}({_GROUPS[mark]}[0-9]{{3}})+)([{sign}][0-9]+)?"
    "([eE][-+]?[0-9]+)?"
    for mark, sign in _MARKS.items()
}
AMBIGUOUS = "[1-9][0-9]{0,2}[.,][0-9]{3}"  # 1,234 could mean 1.234 or 1234


def normalize_numbers(
    columns: dict[str, Text], starts: np.ndarray, semicolons: np.ndarray, decimal: str | None
) -> tuple[dict[str, Text], set[str]]:
    """The normalised columns, and the names of those that could be read in two ways.

    They join P files, which begin at the [P] rows `starts`. In each file, a column's decimal mark
    is `decimal`, or else the one that its cells imply, or else the one that the others imply.
    """

    def count(cells: np.ndarray) -> np.ndarray:
        return np.add.reduceat(cells, starts, dtype=np.int64)

    commas = {
        name: count(_matches(text, "[0-9., \u00a0\u202f']*,[0-9][-+.0-9eE]*")) > 0
        for name, text in columns.items()
        if any(b"," in chunk.buffers()[2].to_pybytes() for chunk in text.chunks)
    }
    affected = np.any([semicolons | bool(decimal), *commas.values()], axis=0)
    if not affected.any():
        return columns, set()
    fits, evidence = {}, {}
    for name, text in columns.items():
        fits[name] = fit = np.sum([mark * _matches(text, _NUMBERS[mark]) for mark in _MARKS], 0)
        numeric = 2 * count(fit > 0) >= count(np.asarray(text.is_valid()))
        evidence[name] = numeric * np.sum([mark * (count(fit == mark) > 0) for mark in _MARKS], 0)
    in_file = np.bitwise_or.reduce(list(evidence.values()), initial=0)
    normalized, ambiguous = {}, set()
    for name, text in columns.items():
        marks = np.full(len(starts), _COMMA if decimal == "," else _POINT)
        if not decimal:
            marks = np.where(evidence[name], evidence[name], in_file)
            either = affected & (evidence[name] == 0) & (count(_matches(text, AMBIGUOUS)) > 0)
            thousands = count(_matches(text, "[0-9]{3}")) > 0  # beside 987, 1.234 may be 1234
            comma = commas.get(name, np.False_)
            known = np.isin(marks, list(_MARKS))
            unsure = np.where(comma, ~known | thousands & (marks == _COMMA), ~known & thousands)
            if np.any(either & unsure):
                ambiguous.add(name)
            marks[either & ~(comma | thousands | semicolons)] = _POINT
            # "1,2" beside 0.5 is a list.
            lists = (marks == _COMMA) & (in_file != _COMMA) & ~semicolons
            marks[~affected | lists | either & unsure] = 0
        marks = np.repeat(marks, np.diff(starts, append=len(text)))
        for mark in _MARKS:
            if np.any(cells := (marks == mark) & (fits[name] & mark > 0)):
                plain = pc.replace_substring_regex(text, _GROUPS[mark], "")
                text = pc.if_else(cells, pc.replace_substring(plain, ",", "."), text)
        normalized[name] = text
    return normalized, ambiguous


def _matches(text: Text, number: str) -> np.ndarray:
    """[N] whether each cell matches the pattern `number`, with an optional sign."""
    return np.asarray(pc.match_substring_regex(text, rf"^\s*[-+−]?{number}\s*$").fill_null(False))
