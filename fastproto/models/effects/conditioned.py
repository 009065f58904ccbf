"""The wrapper that makes any model follow `depends_on`.

Each subject is split into *pieces*, one for each condition, and the same model without `depends_on`
takes each piece for a subject. That is exact where conditions change only between series, and where
no trial's term depends on other trials. Otherwise the model must carry its state across a change of
condition by itself, which it declares with `follows_conditions`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastproto.blocks import BLOCK_CELLS, block_size, blocks, slices
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.kernels.lanes import WIDE
from fastproto.kernels.streams import Streams
from fastproto.models.binding import BoundModel
from fastproto.models.effects.coding import Coding, detachable
from fastproto.models.effects.within import ConditionTable, Effects, ShiftTable
from fastproto.models.parameters import Values
from fastproto.models.prepared import prepared
from fastproto.models.statistic import CdfStep


def condition_table(trials: Trials, effects: Effects) -> ConditionTable:
    """The conditions of these trials, which a bound model computes only once."""
    return prepared(trials, _table, effects)


def _table(trials: Trials, effects: Effects) -> ConditionTable:
    return effects.table(trials)


def condition_columns(model: Any) -> list[str]:
    """The columns that a resolved model's parameters follow, or those of a model inside it."""
    given = [name for each in (*model.inner_models.values(), model) for name in each.codings]
    return list(dict.fromkeys(Coding(name).column for name in given))


def shift_columns(model: Any, trials: Trials) -> Values:
    """[N, k] the coded columns of a model's shifts, and of those of any model inside it."""
    columns: Values = {}
    for each in (*model.inner_models.values(), model):
        if each.depends_on:
            effects = each.space(trials.layout).effects
            index, design = effects.table(trials)
            rows = design[trials.owner, index]
            columns |= {name: rows[:, at] for name, at in effects.columns.items()}
    return columns


def shift_table(model: Any, trials: Trials) -> ShiftTable:
    """The table of a model's shifts, which gives its theta on each row."""
    return ShiftTable.of(model.space(trials.layout), shift_columns(model, trials), len(trials))


class Pieces:
    """Trials split by subject and condition.

    Attributes:
        trials: the pieces, as subjects.
        subject, condition: [pieces] what each piece is.
        places: [N] the row of the pieces for each row of the whole.
    """

    def __init__(self, whole: Trials, table: ConditionTable) -> None:
        self._subjects, conditions = table.design.shape[:2]
        cell = whole.owner * conditions + table.index
        rows = np.argsort(cell, kind="stable")
        cells, starts = np.unique(cell[rows], return_index=True)
        self.subject, self.condition = np.divmod(cells, conditions)
        self.places = np.argsort(rows)
        whole = detachable(whole)
        arrays = {name: x[rows] for name, x in whole.row_arrays.items()}
        arrays["restart"][starts] = True
        assert whole.table is not None
        self.trials = replace(
            whole,
            subjects=whole.subjects[self.subject],
            offsets=np.append(starts, len(whole)),
            table=whole.table.take(rows).reset_index(drop=True),
            truth=None,
            **arrays,
        )

    def totals(self, by_piece: np.ndarray) -> np.ndarray:
        """Sum ``[pieces, n]`` values over each subject's pieces, giving ``[J, n]``."""
        total = np.zeros((self._subjects, by_piece.shape[1]))
        firsts = np.flatnonzero(self.condition == 0)
        total[self.subject[firsts]] = np.add.reduceat(by_piece, firsts)
        return total


class ConditionedModel(BoundModel):
    """A bound model that has `depends_on`. It owns the conditions, and any pieces."""

    def __init__(self, model: Any, trials: Trials, dtype: type = np.float64) -> None:
        super().__init__(model, trials, dtype)
        self._effects: Effects = model.space(trials.layout).effects

    def score(self, values: Values, n: int) -> np.ndarray:
        return np.asarray(self._evaluate(BoundModel.score, values, n, by_row=False))

    def score_trials(self, values: Values, n: int) -> np.ndarray:
        return np.asarray(self._evaluate(BoundModel.score_trials, values, n))

    def over_guessing(self, values: Values, n: int) -> np.ndarray | None:
        terms: np.ndarray | None = self._evaluate(BoundModel.over_guessing, values, n)
        return terms

    def probabilities(self, values: Values, n: int) -> np.ndarray:
        return np.asarray(self._evaluate(BoundModel.probabilities, values, n))

    def predictions(self, values: Values, n: int) -> Values:
        return dict(self._evaluate(BoundModel.predictions, values, n))

    def regressors(self, values: Values, n: int) -> Values:
        return dict(self._evaluate(BoundModel.regressors, values, n))

    def cumulative(self, values: Values, n: int) -> dict[str, CdfStep]:
        return dict(self._evaluate(BoundModel.cumulative, values, n))

    def replay(self, values: Values, streams: Streams) -> Trials:
        if self._split is None:
            return super().replay(values, streams)
        (pieces, inner), count = self._split, self._table.design.shape[1]
        own = streams.split(count)[pieces.subject * count + pieces.condition]
        drawn = inner.replay(self._piece_values(pieces, values), own)
        changed = {
            name: x[pieces.places]
            for name, x in drawn.row_arrays.items()
            if x is not getattr(pieces.trials, name)
        }
        return replace(self.trials, **changed)

    def require_splittable(self) -> None:
        """Refuse a model that cannot be split now, instead of at its first evaluation."""
        _ = self._split

    @cached_property
    def _table(self) -> ConditionTable:
        return condition_table(self._trials, self._effects)

    @cached_property
    def _split(self) -> tuple[Pieces, BoundModel] | None:
        """The pieces and the plain model bound to them, or None if the model needs the whole."""
        trials, follows = self.trials, self.model.follows_conditions
        if follows and (np.diff(self._table.index).astype(bool) & ~trials.restart[1:]).any():
            return None
        pieces = Pieces(trials, self._table)
        inner = BoundModel(_without_shifts(self.model, self._effects), pieces.trials, self.dtype)
        if not follows and self.dtype is np.float64:  # `resolve` has checked that one
            self._require_same_terms(pieces, inner)
        return pieces, inner

    def _require_same_terms(self, pieces: Pieces, inner: BoundModel) -> None:
        """Refuse a model for which the split alone, with nothing shifted, changes any term."""
        values = inner.space.probes(self.trials.n_subjects, 2)
        whole = BoundModel(inner.model, self.trials).score_trials(values, 2)
        split = inner.score_trials({name: x[pieces.subject] for name, x in values.items()}, 2)
        if not np.allclose(whole, split[:, pieces.places], rtol=1e-8, atol=1e-8, equal_nan=True):
            raise InputError(
                f"The {self.model.name} model's trials depend on earlier ones, and it cannot carry "
                "that across a change of condition, which depends_on needs here. Write it as a "
                "StepLearner, or use a column that changes only where learning starts afresh "
                "(series= of read_trials)."
            )

    def _piece_values(self, pieces: Pieces, values: Values) -> Values:
        """Each piece's parameter values ``[pieces, n]``, given the subjects' ``values[J, n]``."""
        by_condition = self._effects.apply(self._table, values).values
        return {name: x[pieces.subject, pieces.condition] for name, x in by_condition.items()}

    def _evaluate(
        self, method: Callable[..., Any], values: Values, n: int, *, by_row: bool = True
    ) -> Any:
        """A method of `BoundModel` that gives ``[n, N]`` arrays if `by_row`, or else ``[J, n]``.

        Every condition has its own copy of the values, so a large request is made in blocks.
        """
        most = self._most_values
        if (n > most or n * self._table.design.size > BLOCK_CELLS) and self._subject_blocks:
            found = [
                part._evaluate(method, {k: x[who] for k, x in values.items()}, n, by_row=by_row)
                for who, part in self._subject_blocks
            ]
            return _concatenate(found, axis=1 if by_row else 0)
        if n > most:
            found = []
            for at in slices(n, most):
                some = {name: x[:, at] for name, x in values.items()}
                found.append(self._evaluate(method, some, at.stop - at.start, by_row=by_row))
            return _concatenate(found, axis=0 if by_row else 1)
        if self._split is None:
            return method(self, values, n)
        pieces, inner = self._split
        result = method(inner, self._piece_values(pieces, values), n)
        if by_row:
            return _map_arrays(lambda x: x[:, pieces.places], result)
        return pieces.totals(result)

    @cached_property
    def _numbers_per_value(self) -> int:
        """The size of one parameter value in all of a subject's conditions."""
        return self._table.design.shape[1] * sum(p.size for p in self._effects.declared)

    @cached_property
    def _most_values(self) -> int:
        numbers = self._numbers_per_value * self.trials.n_subjects
        return block_size(numbers, BLOCK_CELLS, multiple=len(WIDE))

    @cached_property
    def _subject_blocks(self) -> list[tuple[slice, Self]]:
        """Blocks of subjects small enough for a full SIMD batch each. Empty if all fit in one."""
        parts = blocks(self.trials.n_subjects, self._numbers_per_value * len(WIDE), BLOCK_CELLS)
        return [(who, self.take(who)) for who in parts] if len(parts) > 1 else []


def generate(model: Any, task: Task, values: Values, streams: Streams) -> Trials:
    """`Model.generate`, following any `depends_on`."""
    if not model.depends_on or model.follows_conditions:
        return model.generate(task, values, streams)  # type: ignore[no-any-return]
    effects = model.space(model.task_layout(task)).effects
    trials = _without_shifts(model, effects).generate(task, effects.without_shifts(values), streams)
    if trials.contingent:
        raise InputError(
            f"With depends_on, the {model.name} model cannot be simulated where the responses "
            "change the task. Write it as a StepLearner, or use another scenario."
        )
    return ConditionedModel(model, trials).replay(values, streams.fork("conditions"))


def _without_shifts(model: Any, effects: Effects) -> Any:
    """The model without its `depends_on`. It is cached, since a new one may have to compile."""
    if effects.plain_model is None:
        shift_names = {name for p in effects.shifts for name in (*p.priors, *p.names)}
        priors, fixed = (
            {name: x for name, x in given.items() if name not in shift_names}
            for given in (model.priors, model.fixed)
        )
        effects.plain_model = replace(model, priors=priors, fixed=fixed, depends_on={}, codings={})
    return effects.plain_model


def _map_arrays(function: Callable[..., np.ndarray], *results: Any) -> Any:
    """Map a function over results with one structure, like a tree map in JAX.

    Each is an array, None, or a dict or named tuple of those.
    """
    first = results[0]
    if isinstance(first, dict):
        return {key: _map_arrays(function, *(x[key] for x in results)) for key in first}
    if isinstance(first, tuple):
        return type(first)(*(_map_arrays(function, *x) for x in zip(*results, strict=True)))
    return None if first is None else function(*results)


def _concatenate(results: list[Any], axis: int) -> Any:
    return _map_arrays(lambda *arrays: np.concatenate(arrays, axis), *results)
