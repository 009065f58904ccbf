"""Subject-level columns as a design matrix, and the contrasts that report their effects."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastproto.data import cells
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.models.columns import AS_GROUPS, find_column, read_groups, require_groups
from fastproto.models.supports import helmert

_MOST_PAIRED = 6  # with more groups, each is compared with their average


class Design(NamedTuple):
    """How the population mean differs between J subjects.

    Attributes:
        matrix: [J, C] ones, then a column for each number and L − 1 for each set of L groups.
        contrasts: for each reported effect, its [C] weights on the columns' coefficients.
    """

    matrix: np.ndarray
    contrasts: dict[str, np.ndarray]


def design_for(trials: Trials, covariates: Sequence[str]) -> Design:
    """The design of these columns of the trials. ``name:group`` makes numbers into groups."""
    columns, grouped = {}, set()
    own = [] if trials.table is None else trials.table.columns
    for given in covariates:
        name = find_column("covariates", own, given)
        if name in columns:
            raise InputError(f"covariates names {name!r} twice. Keep one.")
        columns[name] = _by_subject(trials, name)
        if given.endswith(AS_GROUPS):
            grouped.add(name)
    return code_covariates(trials.n_subjects, columns, grouped)


def code_covariates(
    subjects: int, columns: Mapping[str, list[str]], grouped: Collection[str] = ()
) -> Design:
    """Code each subject's values, so that neither units nor the names of groups matter.

    Numbers are standardised. Text, a column with two values and one in `grouped` are groups, whose
    shifts sum to zero, with every difference between two as wide as one coefficient.
    """
    blocks = [np.ones((subjects, 1))]
    contrasts: dict[str, np.ndarray] = {}
    for name, values in columns.items():
        block, own = _code(name, values, name in grouped)
        before = sum(earlier.shape[1] for earlier in blocks)
        contrasts |= {label: np.pad(weights, (before, 0)) for label, weights in own.items()}
        blocks.append(block)
        if np.linalg.matrix_rank(np.hstack(blocks)) < before + block.shape[1]:
            raise InputError(
                f"Among these {subjects:,} subjects, the covariate {name!r} is confounded with "
                "those named before it, so only the priors would divide their effects. Leave one "
                "out."
            )
    matrix = np.hstack(blocks)
    padded = {label: np.pad(w, (0, matrix.shape[1] - len(w))) for label, w in contrasts.items()}
    return Design(matrix, padded)


def _by_subject(trials: Trials, name: str) -> list[str]:
    """Each subject's one value, in its standard spelling. It need not be on every row."""
    assert trials.table is not None
    codes, groups = read_groups(trials.table[name])
    values: list[set[str]] = [set() for _ in trials.subjects]
    for pair in np.unique((trials.owner * len(groups) + codes)[codes >= 0]):
        values[pair // len(groups)].add(groups[pair % len(groups)])
    for subject, own in zip(trials.subjects, values, strict=True):
        if len(own) != 1:
            raise InputError(
                f"The covariate {name!r} must have one value for each subject; subject {subject} "
                + (
                    f"has {cells.listing(sorted(own), 4)}. If those are different people, add "
                    "the column to subject=; otherwise keep one value with where=."
                    if own
                    else "has none. Fill it in, or leave that subject out with where=."
                )
            )
    return [own.pop() for own in values]


def _code(name: str, values: list[str], grouped: bool) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    levels = sorted(set(values), key=cells.natural_order)
    if len(levels) < 2:
        raise InputError(
            f"The covariate {name!r} must differ between subjects; all have {levels[0]!r}. "
            "Leave it out."
        )
    numbers = cells.as_numbers(pd.Series(values))
    if len(levels) > 2 and not grouped:
        words = sorted({v for v, x in zip(values, numbers, strict=True) if not np.isfinite(x)})
        if not words:
            return ((numbers - numbers.mean()) / numbers.std())[:, None], {name: np.ones(1)}
        if len(levels) - len(words) > 1:
            raise InputError(
                f"The covariate {name!r} mixes numbers with {cells.listing(words, 4)}. Correct "
                f"those, list them in missing=, or name it as '{name}{AS_GROUPS}' if its "
                "values are groups."
            )
    require_groups("covariate", name, levels, asked=grouped)
    rows = dict(zip(levels, helmert(len(levels)).T / math.sqrt(2), strict=True))
    if len(levels) <= _MOST_PAIRED:
        contrasts = {f"{name}_{b}_vs_{a}": rows[b] - rows[a] for a, b in combinations(levels, 2)}
    else:
        contrasts = {f"{name}_{level}_vs_average": row for level, row in rows.items()}
    return np.array([rows[value] for value in values]), contrasts
