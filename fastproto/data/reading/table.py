"""The user's rows, from any number of files, with errors that point back to the cell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import NoReturn, Self

import numpy as np
import pandas as pd

from fastproto.data import cells
from fastproto.data.cells import listing, matching_columns
from fastproto.data.trials import ABSENT, CAUTION
from fastproto.errors import InputError


@dataclass(frozen=True, eq=False, kw_only=True)
class Table:
    """N rows. Methods take a column's name as the user typed it.

    Attributes:
        frame: the cells: numbers where a whole column is numbers, and otherwise text, which
            is packed as a categorical where it repeats.
        origin, row: [N] each row's index into `files`, and its number there.
        files, stems, headers: each sheet's name in messages, short name and columns.
        identifiers: columns whose text is kept as written, so that 01 is not 1.
        repeated: names that head more than one column of a file.
        doubtful: columns with numbers such as 1,234 that could be read in two ways.
        codes: for each column, the keys of the ``missing=`` codes applied to it.
        notes: what was changed or set aside. Subsets share the list and add to it.
    """

    frame: pd.DataFrame
    origin: np.ndarray
    row: np.ndarray
    files: list[str]
    stems: list[str]
    headers: list[set[str]]
    identifiers: set[str]
    repeated: set[str]
    doubtful: set[str]
    codes: Mapping[str, set[str]] = field(default_factory=dict)
    notes: list[str]
    _factors: dict[str, tuple[np.ndarray, pd.Index]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.row)

    @property
    def name(self) -> str:
        """The whole table, in a message."""
        others = len(self.files) - 1
        return self.files[0] + (f" and {others:,} more" if others else "")

    def has(self, name: str) -> bool:
        return bool(matching_columns(self.frame.columns, name))

    def find(self, name: str, option: str = "the name", *, everywhere: bool = True) -> str:
        """The one column that `name` means. `option` is what the user should change if none."""
        found = matching_columns(self.frame.columns, name)
        if len(found) > 1 or self.repeated.intersection(found):
            raise InputError(
                f"{self.name}: more than one column is called {name!r}. "
                "Rename or delete all but one."
            )
        for file, header in zip(self.files, self.headers, strict=True):
            if not found or (everywhere and found[0] not in header):
                own = [column for column in self.frame.columns if column in header]
                close = get_close_matches(name, own, n=1)
                hint = f" Did you mean {close[0]!r}?" if close else ""
                raise InputError(
                    f"{file} has no column {name!r}.{hint} "
                    f"Change {option} to use its columns: {listing(own, 40)}."
                )
        return found[0]

    def whole_columns(self) -> list[str]:
        """Those that every file has, once."""
        whole = set.intersection(*self.headers) - self.repeated
        return [name for name in self.frame.columns if name in whole]

    def caution(self, text: str) -> None:
        """Add a note on what is probably a mistake."""
        self.notes.append(CAUTION + text)

    def column(self, name: str) -> pd.Series:
        return self.frame[self.find(name)]

    def distinct(self, name: str) -> tuple[np.ndarray, pd.Index]:
        """[N] codes (`ABSENT` where missing) into the column's values as written, and those."""
        if name not in self._factors:
            self._factors[name] = pd.factorize(self.column(name))
        return self._factors[name]

    def n_distinct(self, name: str) -> int:
        return len(self.distinct(name)[1])

    def take(self, rows: np.ndarray) -> Self:
        """These rows (positions). Columns that now hold only numbers become numbers."""
        frame = self.frame.take(rows).reset_index(drop=True)
        if len(rows) < len(self):
            for name in set(frame.columns) - self.identifiers - self.doubtful:
                frame[name] = cells.typed(frame[name])
        return replace(self, frame=frame, origin=self.origin[rows], row=self.row[rows])

    def own_columns(self, rows: np.ndarray) -> pd.DataFrame:
        """These rows (positions), as the user gets them back."""
        columns = self.take(rows).frame.items()
        return pd.DataFrame({name: cells.unpacked(column) for name, column in columns}, copy=False)

    def without_codes(self, codes: Mapping[str, Sequence[object]]) -> Self:
        """The table with each column's `codes` made missing."""
        frame = self.frame.copy(deep=False)
        keys = {name: set(map(cells.label_key, values)) for name, values in codes.items()}
        for name, wanted in keys.items():
            column = frame[name]
            numbers = cells.as_numbers(pd.Series(list(wanted), dtype="str"))
            hit = np.isin(cells.as_numbers(column), numbers)
            if column.dtype.kind == "O":
                hit |= cells.unpacked(column).astype("str").str.lower().isin(wanted).to_numpy()
            if hit.any():
                column = column.mask(hit)
                if isinstance(column.dtype, pd.CategoricalDtype):
                    real = [c for c in column.cat.categories if cells.label_key(c) not in wanted]
                    column = column.cat.set_categories(real)
                plain = name not in self.identifiers and name not in self.doubtful
                frame[name] = cells.typed(column) if plain else column
                self.notes.append(f"cells of {name} read as missing: {hit.sum():,}")
        return replace(self, frame=frame, codes=keys)

    def place(self, index: int, name: str | None = None) -> str:
        """Where a row or cell is, as its author would look for it."""
        column = "" if name is None else f", column {self.find(name)!r}"
        return f"{self.files[self.origin[index]]}{column}, row {self.row[index]}"

    def refuse(self, bad: np.ndarray, name: str, problem: str, way_out: str) -> NoReturn:
        """Raise the error for the first of the `bad` rows ([N] flags) in this column."""
        first, *others = np.flatnonzero(bad)[:6]
        value = self.column(name).iloc[first]
        shown = "an empty or NA cell" if pd.isna(value) else repr(cells.name_spelling(value)[:60])
        more = ""
        if others:
            nearby = [self.row[i] for i in others if self.origin[i] == self.origin[first]]
            following = f"; the next are {listing(nearby)}" if nearby else ""
            more = f" ({bad.sum():,} such rows{following})"
        if np.isnan(cells.as_numbers(self.frame.iloc[first].astype("str"))).all():
            way_out += " If this row holds units or remarks and not a trial, delete it."
        raise InputError(f"{self.place(first, name)}: {shown} {problem}{more}. {way_out}")

    def numbers(self, name: str, *, required: str | None = None) -> np.ndarray:
        """[N] finite floats or NaN. If `required` says what they are, none may be missing."""
        column = self.column(name)
        values = cells.as_numbers(column)
        if column.dtype.kind == "O":
            words = cells.unpacked(column).astype("str").str.lower()
            values = np.where(words.isin(["true", "false"]), words == "true", values)
        if column.name in self.doubtful:
            either = column.astype("str").str.contains("[.,][0-9]{3}$").to_numpy()
            if either.any():
                problem = "could have a decimal mark or a thousands mark"
                self.refuse(either, name, problem, "Name the decimal mark: decimal=',' or '.'.")
        if (bad := ~np.isfinite(values) & column.notna().to_numpy()).any():
            otherwise = "leave the row out with where=" if required else "list it in missing="
            way_out = f"Write plain numbers such as -1234.5, without units, or {otherwise}."
            self.refuse(bad, name, "is not a finite number", way_out)
        if required:
            self.require(np.isnan(values), name, required)
        return values

    def require(self, absent: np.ndarray, name: str, what: str) -> None:
        """Refuse the rows in which this column is `absent`."""
        if absent.any():
            way_out = f'Fill it in, or leave such rows out with where="`{name}` != None".'
            if self.codes.get(self.find(name)):
                way_out += " If missing= took a real value, use missing={column: codes} in Python."
            self.refuse(absent, name, f"leaves the {what} missing", way_out)

    def labels(self, name: str) -> tuple[np.ndarray, list[str]]:
        """[N] codes (`ABSENT` where missing) into the column's labels, in natural order."""
        return self._coded(name, cells.label_spelling, cells.label_key)

    def names(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Like `labels`, for identifiers: 01 and 1 stay apart."""
        return self._coded(name, cells.name_spelling, cells.name_key)

    def _coded(
        self, name: str, spelling: Callable[[object], str], key: Callable[[object], str]
    ) -> tuple[np.ndarray, list[str]]:
        codes, distinct = self.distinct(name)
        spelled = [spelling(value) for value in distinct.tolist()]
        keys = [key(text) for text in spelled]
        counts = tally(codes, len(keys)).tolist()
        usual: dict[str, str] = {}  # the commonest spelling stands for the rest
        for index in sorted(range(len(keys)), key=lambda i: (-counts[i], spelled[i])):
            usual.setdefault(keys[index], spelled[index])
        merged = [f"{s} as {usual[k]}" for s, k in zip(spelled, keys, strict=True) if s != usual[k]]
        if merged and self.find(name) in self.identifiers:
            self.notes.append(f"in {name}, read {listing(sorted(set(merged)))}")
        order = sorted(usual, key=lambda k: cells.natural_order(usual[k]))
        position = {k: index for index, k in enumerate(order)}
        recode = np.array([position[k] for k in keys] + [ABSENT])
        return recode[codes], [usual[k] for k in order]


def tally(codes: np.ndarray, count: int) -> np.ndarray:
    """[count] how often each code occurs, `ABSENT` aside."""
    return np.bincount(codes + 1, minlength=count + 1)[1:]


def recoded(codes: np.ndarray, labels: Sequence[str], onto: Sequence[str]) -> np.ndarray:
    """[N] codes into `labels` as codes into `onto`, `ABSENT` where there is no such label."""
    position = {cells.label_key(label): index for index, label in enumerate(onto)}
    recode = [position.get(cells.label_key(label), ABSENT) for label in labels]
    return np.array([*recode, ABSENT])[codes]
