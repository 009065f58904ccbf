"""The one coding of a user's columns, for covariates, predictors and `depends_on`.

A column is either numeric, and is then standardised, or a factor, which is coded by orthonormal
contrasts (`contrast_basis`). No group is a baseline, and the intercept is the unweighted average of
the groups. A column's `Coding` is measured once and then kept, so that any subset of the trials is
coded alike. A `Term` is one column or an interaction, and ``"a*b"`` stands for three terms: a, b
and their product.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations, islice, product
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.data import cells
from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import InputError
from fastproto.models.parameters import Parameter
from fastproto.models.supports import Differences, contrast_basis

AS_GROUPS = ":group"  # a suffix that makes a numeric column categorical
CORRECT = "correct"  # a column that all trials with responses have, unless the user has their own

_MOST_PAIRED = 6  # up to this many groups, every pairwise difference is reported
_MOST_CROSSED = 4  # the most columns in one interaction
_MOST_PAIRS = 2000  # the most (code, cell) pairs that `repeats` examines; a copy has far fewer


class DesignMatrix(NamedTuple):
    """Coded columns, and what is reported of their coefficients.

    Attributes:
        matrix: [rows, k].
        contrasts: for each reported effect by name, its [k] weights on the coefficients.
    """

    matrix: np.ndarray
    contrasts: dict[str, np.ndarray]


class Coding(NamedTuple):
    """How one column is coded: its groups and their proportions, or its mean and SD.

    With neither, the column is taken to be standardised already.

    Attributes:
        given: the name as the user wrote it, with any `AS_GROUPS`.
        means: each group's proportion of the rows, or the mean of a numeric column.
        sds: the SD of a numeric column.
    """

    given: str
    groups: tuple[str, ...] = ()
    means: tuple[float, ...] = ()
    sds: tuple[float, ...] = ()

    @property
    def column(self) -> str:
        """The name without `AS_GROUPS`."""
        return self.given.removesuffix(AS_GROUPS)

    @classmethod
    def from_cells(cls, role: str, given: str, column: pd.Series, *, two_are_groups: bool) -> Self:
        """Infer the coding of a column, which may have empty cells.

        `role` names the column in errors. With `two_are_groups`, two distinct numbers are groups.
        """
        column = column.dropna()
        asked = given.endswith(AS_GROUPS) or getattr(column.dtype, "ordered", False)
        numbers = cells.as_numbers(column)
        is_number = np.isfinite(numbers)
        distinct = len(pd.unique(numbers[is_number]))
        if not asked and is_number.all() and distinct > 1 + two_are_groups:
            return cls(given, (), (float(numbers.mean()),), (float(numbers.std()),))
        if not asked and distinct > 1 and not is_number.all():
            raise InputError(
                f"The {role} {given!r} mixes numbers with "
                f"{cells.listing(sorted(map(str, column[~is_number].unique())), 4)}. Correct "
                f"those, list them in missing=, or name it as '{given}{AS_GROUPS}' if its values "
                "are groups."
            )
        codes, groups = read_groups(column)
        _require_groups(role, given, groups)
        return cls(given, tuple(groups), tuple((np.bincount(codes) / len(codes)).tolist()))

    def read(self, column: pd.Series) -> np.ndarray:
        """Code cells as [rows, 1] z-scores or [rows, L] indicators, with NaN if invalid."""
        if not self.groups:
            return (cells.as_numbers(column)[:, None] - (self.means or 0.0)) / (self.sds or 1.0)
        codes, found = read_groups(column)
        place = {cells.label_key(group): i for i, group in enumerate(self.groups)}
        index = np.array([*(place.get(cells.label_key(group), -1) for group in found), -1])[codes]
        return np.where(index[:, None] < 0, np.nan, index[:, None] == np.arange(len(self.groups)))

    def read_trials(self, role: str, trials: Trials, needed: np.ndarray | bool) -> np.ndarray:
        """Apply `read` to the trials' column. Only the `needed` rows must have a value."""
        x = self.read(trial_column(f"Each {role}", self.given, trials))
        if (bad := np.flatnonzero(needed & ~np.isfinite(x).all(axis=1))).size:
            expected = f"one of {cells.listing(self.groups)}" if self.groups else "a number"
            raise InputError(
                f"The {role} {self.column!r} must be {expected}, and is not on {len(bad):,} "
                f"trial(s), first on trial {trials.position[bad[0]] + 1} of subject "
                f"{trials.subjects[trials.owner[bad[0]]]}. Fill it in, or drop them with where=."
            )
        return x

    def contrasts(self, *, on_differences: bool) -> dict[str, np.ndarray]:
        """The reported effects by name, as in `Term.contrasts`."""
        if not (size := len(self.groups)):
            return {self.column: np.ones(1)}
        rows = np.eye(size)[:, 1:] if on_differences else contrast_basis(size)
        groups = list(zip(self.groups, rows, strict=True))
        if size > _MOST_PAIRED and not on_differences:
            return {f"{self.column}_{group}_vs_average": row for group, row in groups}
        pairs = islice(combinations(groups, 2), size - 1 if size > _MOST_PAIRED else None)
        return {f"{self.column}_{b}_vs_{a}": second - first for (a, first), (b, second) in pairs}


class Term(tuple[Coding, ...]):
    """One column, or the interaction of several. Its `width`, k, counts its coefficients."""

    def __init__(self, _: Iterable[Coding]) -> None:
        self.sizes = tuple(len(x.groups) or 2 for x in self)  # a slope counts as two groups
        self.width = prod(size - 1 for size in self.sizes)
        if self.width > limits.GROUPS:
            raise InputError(f"A term is limited to {limits.GROUPS} effects; '{self}' has more.")

    def __str__(self) -> str:
        return "*".join(coding.column for coding in self)

    def matrix(self, read: Callable[[Coding], np.ndarray]) -> np.ndarray:
        """[rows, k] the coded columns, given a function that returns `Coding.read` of each."""
        parts = [read(c) @ contrast_basis(len(c.groups)) if c.groups else read(c) for c in self]
        shape = (len(parts[0]), self.width)
        return reduce(lambda x, y: np.einsum("r...,rk->r...k", x, y), parts).reshape(shape)

    def contrasts(self, *, on_differences: bool = False) -> dict[str, np.ndarray]:
        """Each reported effect by name, as [k] weights on the coefficients.

        With `on_differences`, they are weights on the k differences from the first groups instead.
        """
        columns = (coding.contrasts(on_differences=on_differences).items() for coding in self)
        return {
            "_by_".join(name for name, _ in each): reduce(np.kron, [w for _, w in each])
            for each in product(*columns)
        }

    def effects_on(self, p: Parameter, **fields: Any) -> Parameter:
        """The parameter that holds this term's effects on `p`, with any other `fields` given.

        Its values are the differences from the first groups, and its coordinates the coefficients.
        """
        reported, support = self.contrasts(on_differences=True), p.support.of_effects
        own = [label for label, weights in reported.items() if np.count_nonzero(weights) == 1]
        endings = [""] if p.labels is None else [f"_{x}" for x in p.labels]
        contrasts = {
            f"{p.name}_{label}{end}": {
                f"{p.name}_{own[i]}{end}": float(weights[i]) for i in np.flatnonzero(weights)
            }
            for label, weights in reported.items()
            if label not in own
            for end in endings
        }
        title, labels = own[0], [x + end for x in own for end in endings]
        if len(own) > 1:
            title = "_by_".join(coding.column for coding in self)
            support = Differences(self.sizes, p.size, support)
        return replace(
            p,
            name=f"{p.name}_{title}",
            support=support,
            labels=None if len(own) == 1 and p.labels is None else labels,
            stem=p.name,
            contrasts=contrasts,
            **fields,
        )


def expand(option: str, given: Sequence[str], whole: Collection[str] = ()) -> list[tuple[str, ...]]:
    """Expand formulas into distinct terms, with each interaction after its lower-order terms.

    A name in `whole` is one column, even if it contains a star.
    """
    terms: dict[frozenset[str], tuple[str, ...]] = {}
    spellings: dict[str, str] = {}
    for text in given:
        one = "*" not in text or text in whole or text.removesuffix(AS_GROUPS) in whole
        names = [text] if one else [name.strip() for name in text.split("*")]
        if not all(names) or not len(set(names)) == len(names) <= _MOST_CROSSED:
            raise InputError(
                f"Each of {option} must be a column, or up to {_MOST_CROSSED} different ones "
                f"joined by *, such as 'session*load'; got {text!r}."
            )
        for name in names:
            if spellings.setdefault(cells.name_key(name.removesuffix(AS_GROUPS)), name) != name:
                raise InputError(f"{option} names the column {name!r} twice. Keep one spelling.")
        for size in range(1, len(names) + 1):
            for term in combinations(names, size):
                terms.setdefault(frozenset(term), term)
    return list(terms.values())


def find_column(option: str, columns: Iterable[str], given: str) -> str:
    """Resolve a name, with or without the suffix `AS_GROUPS`, to exactly one column."""
    name, known = given.removesuffix(AS_GROUPS), list(dict.fromkeys(columns))
    found = cells.matching_columns(known, name)
    if len(found) != 1:
        raise InputError(
            f"{option} must be among the columns of the trials; got {name!r}. "
            f"Choose from: {cells.listing(known, 40) or '(these trials have no other columns)'}."
        )
    return found[0]


def own_columns(trials: Trials) -> list[str]:
    """The columns of the user's file."""
    return [] if trials.table is None else list(trials.table.columns)


def counters(trials: Trials) -> dict[str, np.ndarray]:
    """The [N] columns `trial` and `series`, which follow from the row order and count from 1."""
    started = np.cumsum(trials.restart)
    series = started - started[trials.offsets[trials.owner]] + 1
    return {"trial": trials.position + 1, "series": series}


def detachable(trials: Trials) -> Trials:
    """The trials with their `counters` stored as columns, so that rows can be regrouped."""
    own = own_columns(trials)
    lost = {k: x for k, x in counters(trials).items() if not cells.matching_columns(own, k)}
    table = pd.DataFrame() if trials.table is None else trials.table
    taught = None if trials.feedback is None else trials.categories_taught
    return replace(trials, table=table.assign(**lost), taught=taught)


def trial_column(option: str, given: str, trials: Trials) -> pd.Series:
    """A column of the user's file or, failing that, `CORRECT` or one of `Trials.to_frame`."""
    name, own = given.removesuffix(AS_GROUPS), own_columns(trials)
    if trials.table is not None and cells.matching_columns(own, name):
        return trials.table[find_column(option, own, given)]
    if name in ("trial", "series"):
        return pd.Series(counters(trials)[name])
    if name == CORRECT:
        return pd.Series(pd.Categorical.from_codes(accuracy(trials), pd.Index(["no", "yes"])))
    frame = trials.to_frame()
    return frame[find_column(option, [*own, *frame.columns], given)]


def accuracy(trials: Trials) -> np.ndarray:
    """[N] 1 for a correct response, 0 for an error, and `ABSENT` where it is unknown."""
    response, key = trials.column("response"), trials.answer_key
    return np.where((response != ABSENT) & (key != ABSENT), response == key, ABSENT)


def measure_within(role: str, given: str, trials: Trials, *, two_are_groups: bool) -> Any:
    """The groups, means and SDs of a column of the trials, which must vary within a subject."""
    column = trial_column(f"Each {role}", given, trials)
    coding = Coding.from_cells(role, given, column, two_are_groups=two_are_groups)
    x, owner = coding.read(column.dropna()), trials.owner[column.notna().to_numpy()]
    if not ((x[1:] != x[:-1]).any(axis=1) & (owner[1:] == owner[:-1])).any():
        raise InputError(
            f"The {role} {given!r} varies only between subjects, so its effect is confounded with "
            "their own levels. Name it in covariates= with pooling='partial' instead."
        )
    return coding[1:]


def repeats(outcome: np.ndarray, column: pd.Series) -> bool:
    """Whether a column duplicates these [N] codes or times, up to labels or units."""
    if outcome.dtype.kind == "f":
        kept = np.isfinite(outcome) & (outcome != 0)
        ratios = cells.as_numbers(column[kept]) / outcome[kept]
        return len(np.unique(outcome[kept])) > 1 and np.ptp(ratios) < 1e-9 * abs(ratios[0])
    kept = outcome != ABSENT
    pairs = pd.DataFrame({"code": outcome, "cell": column.to_numpy()})[kept].drop_duplicates()
    pairs = pairs.head(_MOST_PAIRS).assign(cell=lambda some: read_groups(some["cell"])[0])
    codes, values = pairs.nunique()
    # If no level occurs twice, any column corresponds one to one with the outcome.
    return bool(1 < codes < kept.sum() and codes == values == len(pairs.drop_duplicates()))


def read_groups(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return [N] codes, with −1 for an empty cell, and the ordered groups. Case is ignored.

    An ordered categorical keeps its order. Other groups are sorted by name, and numbers by value.
    """
    ordered = getattr(column.dtype, "ordered", False)
    codes, distinct = pd.factorize(column, sort=ordered)
    keys = [cells.label_key(value) for value in distinct]
    shown = dict(sorted(zip(keys, map(cells.label_spelling, distinct), strict=True), reverse=True))
    groups = [shown[key] for key in dict.fromkeys(keys)]
    if not ordered:
        groups.sort(key=cells.natural_order)
    place = {group: i for i, group in enumerate(groups)}
    return np.array([*(place[shown[key]] for key in keys), -1])[codes], groups


def _require_groups(role: str, given: str, groups: Sequence[str]) -> None:
    """Refuse too few or too many groups and, without `AS_GROUPS`, a symbol such as ``?``."""
    name = given.removesuffix(AS_GROUPS)
    if len(groups) < 2:
        found = f"all have {groups[0]!r}" if groups else "it is empty"
        raise InputError(
            f"The {role} {name!r} does not vary: {found}. It must differ to have an effect, so "
            "leave it out."
        )
    if len(groups) > limits.GROUPS:
        raise InputError(
            f"The {role} {name!r} is limited to {limits.GROUPS} groups; got {len(groups):,}."
        )
    marks = [group for group in groups if not any(map(str.isalnum, group))]
    if name == given and 0 < len(marks) < len(groups):
        raise InputError(
            f"The {role} {name!r} has {cells.listing(map(repr, marks), 4)} among its groups. If "
            f"that means no value, list it in missing=; if it is a group, name the column as "
            f"'{name}{AS_GROUPS}'."
        )
