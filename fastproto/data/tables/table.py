"""The rows of the user's files as one table, whose errors name the file, row and column."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Self

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.data import cells
from fastproto.data.cells import ABSENT, listing, matching_columns
from fastproto.data.tables.decimals import AMBIGUOUS
from fastproto.errors import InputError

CAUTION = "Caution: "  # the prefix of a note about a probable mistake
_SPELLINGS_PER_LABEL = 80  # more distinct values are refused early, as normalising them is slow
type Rows = np.ndarray | bool  # [N] flags, or one for all rows
type Coded = tuple[np.ndarray, list[str]]  # [N] codes, `ABSENT` where missing, and their labels


@dataclass(frozen=True, eq=False, kw_only=True)
class Table:
    """A table of N rows. Its methods accept a column's name as the user spelled it."""

    frame: pd.DataFrame  # numbers where a whole column is numbers, and otherwise text
    origin: np.ndarray  # [N] each row's index into `files`
    row: np.ndarray  # [N] each row's number in its file
    files: list[str]  # each part's name in messages
    stems: list[str]  # each part's name as a subject's label
    headers: list[set[str]]  # each part's columns
    identifiers: set[str]  # columns whose text is kept as written, so that 01 is not 1
    repeated: set[str]  # names that occur more than once in a file's header
    ambiguous: set[str]  # columns with numbers such as 1,234 that could be read in two ways
    notes: list[str]  # what was changed or skipped; subsets share the list and add to it
    named: Mapping[str, list[str]]  # the columns that each option, such as features=, names
    codes: Mapping[str, set[str]] = field(default_factory=dict)  # the keys of missing=, by column
    _factors: dict[str, tuple[np.ndarray, pd.Index]] = field(default_factory=dict, init=False)

    @classmethod
    def of_frame(cls, name: str, frame: pd.DataFrame) -> Self:
        """The table of a frame whose cells have been read already."""
        return cls(
            frame=frame,
            origin=np.zeros(len(frame), int),
            row=np.arange(len(frame)),
            files=[name],
            stems=[name],
            headers=[set(frame.columns)],
            identifiers=set(),
            repeated=set(),
            ambiguous=set(),
            notes=[],
            named={},
        )

    def __len__(self) -> int:
        return len(self.row)

    @property
    def name(self) -> str:
        """The table's name in messages."""
        others = len(self.files) - 1
        return self.files[0] + (f" and {others:,} more" if others else "")

    def has(self, name: str) -> bool:
        return bool(matching_columns(self.frame.columns, name))

    def find(self, name: str, option: str = "the name", *, everywhere: bool = True) -> str:
        """Resolve `name` to exactly one column. An error tells the user to change `option`."""
        found = matching_columns(self.frame.columns, name)
        if len(found) > 1 or self.repeated.intersection(found):
            raise InputError(f"{self.name}: more than one column is called {name!r}. Keep one.")
        if not found:
            close = get_close_matches(name, list(self.frame.columns), n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise InputError(
                f"{self.name} has no column {name!r}.{hint} "
                f"Change {option} to use its columns: {listing(self.frame.columns, 40)}."
            )
        lacking = [self.files[i] for i, header in enumerate(self.headers) if found[0] not in header]
        if lacking and everywhere:
            raise InputError(
                f"{listing(lacking, width=300)} {'have' if lacking[1:] else 'has'} no column "
                f"{name!r}, which the other files have. Leave out any run that stopped before the "
                "task, or rename the column."
            )
        return found[0]

    def trusts(self, name: str) -> bool:
        return self.find(name) in [self.find(own) for own in self.named["trust"] if self.has(own)]

    def column(self, name: str) -> pd.Series:
        return self.frame[self.find(name)]

    def distinct(self, name: str) -> tuple[np.ndarray, pd.Index]:
        """Factorise a column into [N] codes (`ABSENT` if missing) and its distinct raw values."""
        if name not in self._factors:
            self._factors[name] = pd.factorize(self.column(name))
        return self._factors[name]

    def take(self, rows: np.ndarray) -> Self:
        """Select rows by position. Text columns that are left with only numbers become numeric."""
        frame = self.frame.take(rows).reset_index(drop=True)
        self.retype(frame, frame.columns if len(rows) < len(self) else [])
        return replace(self, frame=frame, origin=self.origin[rows], row=self.row[rows])

    def retype(self, frame: pd.DataFrame, names: Iterable[str]) -> None:
        """Convert the named text columns of `frame` to numbers where possible, in place."""
        for name in set(names) - self.identifiers - self.ambiguous:
            if frame[name].dtype == "str":
                frame[name] = cells.typed(cells.as_text(frame[name]))

    def extended(self, added: pd.DataFrame) -> Self:
        """Add columns of N rows, as if every file had them."""
        frame = pd.concat([self.frame, added.reset_index(drop=True)], axis=1)
        return replace(self, frame=frame, headers=[own.union(added) for own in self.headers])

    def place(self, index: int, name: str | None = None) -> str:
        """Where a row or cell is, as a spreadsheet shows it."""
        column = "" if name is None else f", column {self.find(name)!r}"
        return f"{self.files[self.origin[index]]}{column}, row {self.row[index]}"

    def column_error(self, name: str, message: str) -> InputError:
        """The error for a problem with a whole column."""
        return InputError(f"{self.place(0, name)} and below: {message}")

    def refuse(self, bad: np.ndarray, name: str, problem: str, advice: str) -> None:
        """Raise an error about this column's cell in the first of the [N] `bad` rows, if any."""
        if not bad.any():
            return
        first, *others = np.flatnonzero(bad)[:6]
        value = self.column(name).iloc[first]
        shown = "an empty or NA cell" if pd.isna(value) else repr(cells.name_spelling(value)[:60])
        nearby = [self.row[i] for i in others if self.origin[i] == self.origin[first]]
        following = f"; the next are {listing(nearby)}" if nearby else ""
        more = f" ({bad.sum():,} such rows{following})" if others else ""
        if np.isnan(cells.as_numbers(self.frame.iloc[first].astype("str"))).all():
            advice += " If this row holds units or remarks and not a trial, delete it."
        raise InputError(f"{self.place(first, name)}: {shown} {problem}{more}. {advice}")

    def refuse_untrusted(self, bad: np.ndarray, name: str, problem: str, advice: str) -> None:
        """Like `refuse`, for values that are implausible but possible, which trust= allows."""
        if not self.trusts(name):
            self.refuse(bad, name, problem, advice + _trust_advice(name))

    def suspect(self, name: str, problem: str, *, is_certain: bool = True) -> None:
        """Refuse an implausible column, or on weak evidence add a caution, unless it is trusted."""
        if self.trusts(name):
            return
        message = f"{name!r} {problem}{_trust_advice(name)}"
        if is_certain:
            raise InputError(f"{self.name}: {message}")
        self.notes.append(CAUTION + message)

    def numbers(
        self, name: str, *, required: str = "", advice: str = "", rows: Rows = True
    ) -> np.ndarray:
        """Parse a column as [N] finite floats or NaN.

        If `required` is given, no value may be missing, and it names the quantity in the error.

        Outside the [N] `rows`, a cell that is not a number is missing, and not an error.
        """
        column = self.column(name)
        values = cells.as_numbers(column)
        if column.dtype.kind == "O":
            words = column.astype("str").str.lower()
            values = np.where(words.isin(["true", "false"]), words == "true", values)
        if column.name in self.ambiguous:
            either = column.astype("str").str.fullmatch(f"[-+−]?{AMBIGUOUS}").to_numpy()
            problem = "could have a decimal mark or a thousands mark"
            self.refuse(either, name, problem, "Name the decimal mark: decimal=',' or '.'.")
        otherwise = (
            "leave the row out with where="
            if required
            else "list it in missing= if it means no value"
        )
        advice = advice or f"Write plain numbers such as -1234.5, without units, or {otherwise}."
        bad = ~np.isfinite(values) & column.notna().to_numpy()
        self.refuse(bad & rows, name, "is not a finite number", advice)
        values = np.where(bad, np.nan, values) if bad.any() else values
        if required:
            self.require(np.isnan(values), name, required)
        return values

    def require(self, absent: np.ndarray, name: str, what: str) -> None:
        """Refuse the rows in which this column is `absent`."""
        advice = f'Fill it in or, if such rows are not trials, add where="`{name}` != None".'
        if self.codes.get(self.find(name)):
            advice += " If missing= took a real value, use missing={column: codes} in Python."
        if self.find(name) in self.identifiers:
            advice += f" If NA or a similar word is a real label, pass trust={name!r}."
        self.refuse(absent, name, f"leaves the {what} missing", advice)

    def labels(self, name: str, *, most: int = 0, exact: bool = False) -> Coded:
        """Code a column as labels in natural order. If `exact`, as for subjects, 01 is not 1."""
        codes, distinct = self.distinct(name)
        if most and len(distinct) > _SPELLINGS_PER_LABEL * most:
            problem = f"{len(distinct):,} different values, and the limit is {most}"
            raise self.column_error(name, f"{problem}. Check that this is the column meant.")
        spelling = cells.name_spelling if exact else cells.label_spelling
        spelled = list(map(spelling, distinct.tolist()))
        keys = list(map(str.casefold if exact else cells.label_key, spelled))
        usual = dict(zip(keys, spelled, strict=True))
        if len(usual) < len(keys):  # use the most common spelling of each label
            ranked = sorted(
                zip(-count_codes(codes, len(keys)), spelled, keys, strict=True), reverse=True
            )
            usual = {key: text for _, text, key in ranked}
            merged = {f"{text} as {usual[key]}" for _, text, key in ranked if text != usual[key]}
            if merged and self.find(name) in self.identifiers:
                self.notes.append(f"in {name}, read {listing(sorted(merged))}")
        order = sorted(usual, key=lambda key: cells.natural_order(usual[key]))
        new_codes = np.append(pd.Index(order).get_indexer(pd.Index(keys)), ABSENT)
        return new_codes[codes], [usual[key] for key in order]

    def ordered_levels(self, name: str) -> list[str]:
        """The levels of an ordered categorical or R factor, lowest first, and otherwise none."""
        column = self.column(name)
        levels = column.cat.categories if getattr(column.dtype, "ordered", False) else ()
        return [cells.label_spelling(level) for level in levels]

    def contains(self, name: str, label: str) -> bool:
        return cells.label_key(label) in map(cells.label_key, self.labels(name)[1])

    def encode(
        self, name: str, allowed: Sequence[str], what: str, advice: str, rows: Rows = True
    ) -> np.ndarray:
        """[N] codes into the `allowed` labels. Others are refused, but only within `rows`."""
        codes, labels = self.labels(name, most=max(limits.CATEGORIES, len(allowed)))
        encoded = recode(codes, labels, allowed)
        bad = (encoded == ABSENT) & (codes != ABSENT) & rows
        self.refuse(bad, name, f"is not among the {what} {listing(allowed)}", advice)
        return encoded


def _trust_advice(name: str) -> str:
    return f" If it is right, pass trust={name!r}."


def count_codes(codes: np.ndarray, count: int) -> np.ndarray:
    """[count] how often each code other than `ABSENT` occurs."""
    return np.bincount(codes + 1, minlength=count + 1)[1:]


def is_rare(codes: np.ndarray, count: int) -> np.ndarray:
    """[N] whether each row's code is so much rarer than the typical one that it may be a typo."""
    counts = count_codes(codes, count)
    typical = np.median(counts)
    return np.asarray(
        (codes != ABSENT) & (counts <= np.clip(typical**0.5, typical / 20, typical / 5))[codes]
    )


def recode(codes: np.ndarray, labels: Sequence[str], onto: Sequence[str]) -> np.ndarray:
    """Convert [N] indices of `labels` to indices of `onto`, or `ABSENT` if it lacks the label."""
    position = {cells.label_key(label): index for index, label in enumerate(onto)}
    new_codes = [position.get(cells.label_key(label), ABSENT) for label in labels]
    return np.array([*new_codes, ABSENT])[codes]
