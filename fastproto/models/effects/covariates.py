"""Subject-level columns as a design matrix, and the contrasts that report their effects."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fastproto.data import cells
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.models.effects.coding import (
    AS_GROUPS,
    MOST_PAIRED,
    Coding,
    DesignMatrix,
    cross,
    expand,
    find_column,
    own_columns,
    read_groups,
)
from fastproto.models.supports import helmert


def design_for(trials: Trials, covariates: Sequence[str]) -> DesignMatrix:
    """`code_covariates`, for these columns of the trials and their interactions."""
    own = own_columns(trials)
    if twice := [given for given in covariates if covariates.count(given) > 1]:
        raise InputError(f"covariates names {twice[0]!r} twice. Keep one.")
    terms = expand("covariates", covariates, own)
    names, columns = {}, {}
    for given in (term[0] for term in terms if len(term) == 1):
        name = find_column("covariates", own, given)
        names[given] = name + AS_GROUPS * given.endswith(AS_GROUPS)
        columns[names[given]] = _by_subject(trials, name)
    return code_covariates(trials.n_subjects, columns, [[names[x] for x in term] for term in terms])


def code_covariates(
    subjects: int,
    columns: Mapping[str, list[str] | pd.Categorical],
    terms: Sequence[Sequence[str]] = (),
) -> DesignMatrix:
    """[J, C] ones and then each term's columns, by default a term for each of `columns`.

    Neither units nor the names of groups matter. Numbers are standardised. The shifts of groups sum
    to zero, with every difference between two as wide as one coefficient.
    """
    coded = {given: _code(given, pd.Series(values)) for given, values in columns.items()}
    matrix, contrasts = np.ones((subjects, 1)), dict[str, np.ndarray]()
    for term in terms or [[given] for given in columns]:
        block, own = cross([coded[given] for given in term])
        contrasts |= {name: np.pad(weights, (matrix.shape[1], 0)) for name, weights in own.items()}
        matrix = np.hstack([matrix, block])
        if np.linalg.matrix_rank(matrix) < matrix.shape[1]:
            name = "*".join(given.removesuffix(AS_GROUPS) for given in term)
            raise InputError(
                f"Among these {subjects:,} subjects, the covariate {name!r} is confounded with "
                "those named before it, so only the priors would divide their effects. Leave one "
                "out."
            )
    padded = {name: np.pad(w, (0, matrix.shape[1] - len(w))) for name, w in contrasts.items()}
    return DesignMatrix(matrix, padded)


def without_order(trials: Trials, covariates: Sequence[str]) -> Trials:
    """The trials with no covariate an ordered categorical. Format 1 sorted all groups by name."""
    for given in covariates:
        assert trials.table is not None
        column = trials.table[find_column("covariates", trials.table.columns, given)]
        if getattr(column.dtype, "ordered", False):
            table = trials.table.assign(**{str(column.name): column.cat.as_unordered()})
            trials = replace(trials, table=table)
    return trials


def _by_subject(trials: Trials, name: str) -> pd.Categorical:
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
    ordered = getattr(trials.table[name].dtype, "ordered", False)
    return pd.Categorical([own.pop() for own in values], groups, ordered=ordered)


def _code(given: str, values: pd.Series) -> DesignMatrix:
    coding = Coding.from_cells("covariate", given, values, two_are_groups=True)
    if not coding.groups:
        return coding.against_first(coding.read(values))
    rows = helmert(len(coding.groups)).T / math.sqrt(2)
    if len(rows) <= MOST_PAIRED:
        weights = coding.pairs(rows)
    else:
        names = (f"{coding.column}_{group}_vs_average" for group in coding.groups)
        weights = dict(zip(names, rows, strict=True))
    return DesignMatrix(coding.read(values) @ rows, weights)
