"""Within-subject effects: the shifts that `depends_on` adds, and the values that result.

On a trial whose coded columns are x, a parameter's unconstrained coordinates are ``u + x[1]·b[1] +
… + x[k]·b[k]``. Each term is one parameter, called a *shift*, whose own unconstrained coordinates
are those coefficients b. A subject's trials with the same x form one *condition*.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.models.effects.coding import (
    Coding,
    Term,
    accuracy,
    expand,
    measure_within,
    own_columns,
    repeats,
    trial_column,
)
from fastproto.models.parameters import Parameter, Space, Values, unknown_parameter
from fastproto.models.priors import Prior

EVERY_PARAMETER = "*"  # the key of `depends_on` that stands for all free parameters

_ROLE = "depends_on column"


class Conditions(NamedTuple):
    """The parameters in each condition of each subject.

    Attributes:
        index: [N] each row's condition, among its own subject's.
        values: [J, C, n] each, with a last axis for a vector. The shifts are already applied.
    """

    index: np.ndarray  # type: ignore[assignment]
    values: Values

    def by_row(self, trials: Trials) -> Values:
        """Each parameter's value on each row, with shape [N, n]."""
        return {name: value[trials.owner, self.index] for name, value in self.values.items()}


class ShiftTable(NamedTuple):
    """The S coordinates of all shifts, for a program that works on theta.

    Attributes:
        design: [N, S] the multiplier of each coordinate on each row.
        target: [S] the coordinate of theta to which the product is added.
        source: [S] its own index in theta, or −1 if it is fixed.
        fixed: [S] its value if it is fixed.
    """

    design: np.ndarray
    target: np.ndarray
    source: np.ndarray
    fixed: np.ndarray

    @classmethod
    def of(cls, space: Space, columns: Values, rows: int) -> Self:
        """Build the table from the [N, k] design columns of each shift."""
        starts = {p.name: at.start for p, at in space.free}
        design, target, source, fixed = [np.empty((rows, 0))], [], [], []
        for p in (p for p in space.parameters if p.shift_of):
            shifted = p.dimension // columns[p.name].shape[1]  # the coordinates of its target
            design.append(columns[p.name].repeat(shifted, axis=1))
            target += [starts[str(p.shift_of)] + i % shifted for i in range(p.dimension)]
            source += [starts[p.name] + i if p.name in starts else -1 for i in range(p.dimension)]
            fixed += list(p.support.unconstrain(np.resize(space.fixed.get(p.name, 0.0), p.size)))
        return cls(np.hstack(design), np.array(target, int), np.array(source, int), np.array(fixed))


class ConditionTable(NamedTuple):
    """The conditions of some trials: `index` as in `Conditions`, and ``design[J, C, columns]``."""

    index: np.ndarray  # type: ignore[assignment]
    design: np.ndarray


def read_depends_on(given: Any) -> dict[str, tuple[str, ...]]:
    """A user's `depends_on`, with a tuple of terms for each parameter or for `EVERY_PARAMETER`."""
    given = given if isinstance(given, Mapping) else {EVERY_PARAMETER: given}
    found = {name: (x,) if isinstance(x, str) else x for name, x in given.items()}
    for name, terms in found.items():
        if not (isinstance(terms, tuple) and terms and all(isinstance(x, str) for x in terms)):
            whom = "every parameter" if name == EVERY_PARAMETER else name
            raise InputError(
                f"depends_on must give {whom} a column or a list of them, such as 'session' or "
                f"['session*load', 'trial']; got {given[name]!r}."
            )
    return found


def name_every_parameter(
    depends_on: Mapping[str, Any], declared: Sequence[Parameter], fixed: Collection[str]
) -> dict[str, tuple[str, ...]]:
    """`depends_on` with the terms of `EVERY_PARAMETER` given to each free parameter by name."""
    others, named = dict(depends_on), {}
    shared = others.pop(EVERY_PARAMETER)
    for p in declared:
        if not (p.shift_of or any(x in fixed for x in (p.name, p.plain_name, *p.names))):
            named[p.name] = shared + others.pop(
                p.name if p.name in others else str(p.plain_name), ()
            )
    return named | others


def measure_codings(
    depends_on: Mapping[str, Sequence[str]],
    known: Mapping[str, Any],
    trials: Trials,
    outcomes: Sequence[str] = (),
) -> dict[str, Any]:
    """The coding of every named column. Those not already `known` are inferred from the trials.

    No column may duplicate one of the `outcomes`, which name arrays of the trials.
    """
    whole = [*known, *own_columns(trials)]
    terms = [term for each in depends_on.values() for term in expand("depends_on", each, whole)]
    named = dict.fromkeys(given for term in terms for given in term)
    for given in (given for given in named if given not in known):
        require_other_than(outcomes, given, trials)
    return {
        given: known.get(given) or measure_within(_ROLE, given, trials, two_are_groups=True)
        for given in named
    }


def require_other_than(
    outcomes: Sequence[str], given: str, trials: Trials, *, role: str = _ROLE
) -> None:
    """Refuse a column that duplicates one of these outcomes, or the accuracy."""
    found = {name: x for name in outcomes if (x := getattr(trials, name)) is not None}
    if "response" in found and trials.feedback is not None:
        found["accuracy"] = accuracy(trials)
        found["verdict"] = trials.told_right
    for name, outcome in found.items():
        if repeats(outcome, trial_column("depends_on", given, trials)):
            raise InputError(
                f"The {role} {given!r} repeats each trial's own {name}, which the model is to "
                "predict. Use what was known before the trial, such as the previous trial's value."
            )


class Effects:
    """The shifts of a resolved model.

    Attributes:
        declared: the model's other parameters.
        shifts: a parameter for each term of each parameter that varies.
        columns: by name, where each shift's coded columns are in a `ConditionTable`.
        plain_model: the model without its `depends_on`, once that has been needed.
    """

    def __init__(
        self,
        parameters: Sequence[Parameter],
        depends_on: Mapping[str, Sequence[str]],
        codings: Mapping[str, Any],
    ) -> None:
        self.declared = parameters
        self.plain_model: Any = None
        self._varying: dict[str, Parameter] = {}
        self._terms: list[tuple[Parameter, Term]] = []  # each with its shift
        self.columns: dict[str, range] = {}
        for name, given in depends_on.items():
            terms = expand("depends_on", given, codings)
            if unknown := [column for term in terms for column in term if column not in codings]:
                raise InputError(
                    f"depends_on names the column {unknown[0]!r}, which this model has not seen. "
                    "Use model.resolve(trials), or a fit's model."
                )
            p = _find(parameters, name)
            if p.name in self._varying:
                raise InputError(f"depends_on gives both {p.name} and {p.plain_name}. Keep one.")
            self._varying[p.name] = p
            for term in terms:
                coded = Term(Coding(column, *codings[column]) for column in term)
                shift = coded.effects_on(p, prior=p.effect_prior, may_vanish=False, shift_of=p.name)
                start = sum(map(len, self.columns.values()))
                self.columns[shift.name] = range(start, start + coded.width)
                self._terms.append((shift, coded))
        self.shifts = [shift for shift, _ in self._terms]

    def table(self, trials: Trials) -> ConditionTable:
        """Each row's condition, and the coded columns of each condition."""
        columns = {coding for _, term in self._terms for coding in term}
        x = {coding: coding.read_trials(_ROLE, trials, True) for coding in columns}
        cell = trials.owner
        for each in x.values():
            codes, distinct = pd.factorize(each @ np.arange(1, each.shape[1] + 1))
            # Conditions are numbered in order of first occurrence.
            cell = pd.factorize(cell * len(distinct) + codes)[0]
        index = (cell - cell[trials.offsets[trials.owner]]).astype(np.int32)
        first = np.unique(cell, return_index=True)[1]
        coded = np.hstack([term.matrix(lambda c: x[c][first]) for _, term in self._terms])
        design = np.zeros((trials.n_subjects, index.max(initial=0) + 1, coded.shape[1]))
        design[trials.owner[first], index[first]] = coded
        return ConditionTable(index, design)

    def require_separable(self, trials: Trials) -> None:
        """Refuse a term that, within subjects, is collinear with the parameter's other terms."""
        index, design = self.table(trials)
        rows = design[trials.owner, index]
        rows -= rows[trials.offsets[trials.owner]]
        gram, seen = rows.T @ rows, {name: list[int]() for name in self._varying}
        for shift, term in self._terms:
            name = str(shift.shift_of)
            included = seen[name] = [*seen[name], *self.columns[shift.name]]
            if np.linalg.matrix_rank(gram[np.ix_(included, included)], rtol=1e-10) < len(included):
                raise InputError(
                    f"Within subjects, the term '{term}' of {name} is confounded with those "
                    "before it, or some of its groups never occur in the same subject. The data "
                    "cannot separate their effects, so leave one out."
                )

    def apply(self, table: ConditionTable, values: Values) -> Conditions:
        """The conditions' values, from ``values[J, n]`` and its shifts."""
        subjects, count, _ = table.design.shape
        shifted = {
            name: p.support.unconstrain(p.boxed(values[name]))[:, None]
            for name, p in self._varying.items()
        }
        for shift, term in self._terms:
            name, columns = str(shift.shift_of), self.columns[shift.name]
            coefficients = shift.support.unconstrain(shift.boxed(values[shift.name]))
            for column, b in zip(columns, np.split(coefficients, term.width, -1), strict=True):
                shifted[name] = shifted[name] + table.design[:, :, column, None, None] * b[:, None]
        found = {
            name: np.broadcast_to(value[:, None], (subjects, count, *value.shape[1:]))
            for name, value in self.without_shifts(values).items()
        }
        for name, p in self._varying.items():
            found[name] = p.unboxed(p.support.constrain(shifted[name]))
        return Conditions(table.index, found)

    def without_shifts(self, values: Values) -> Values:
        shifts = {shift.name for shift in self.shifts}
        return {name: value for name, value in values.items() if name not in shifts}


class SpaceWithEffects(Space):
    """A model's space: its declared parameters, and then the shifts of its `effects`."""

    def __init__(
        self, effects: Effects, priors: Mapping[str, Prior], fixed: Mapping[str, Any]
    ) -> None:
        super().__init__([*effects.declared, *effects.shifts], priors, fixed)
        self.effects = effects
        if both := [p.shift_of for p in self.parameters if p.shift_of in self.fixed]:
            raise InputError(f"{both[0]} is both fixed and in depends_on. Choose one.")


def _find(parameters: Sequence[Parameter], name: str) -> Parameter:
    for p in parameters:
        if name in (p.name, p.plain_name):
            return p
    raise unknown_parameter("depends_on", name, [p.name for p in parameters])
