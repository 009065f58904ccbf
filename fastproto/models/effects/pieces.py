"""How a model that knows nothing of `depends_on` comes to follow it.

Each subject is cut into *pieces*, one for each condition, which the same model without
`depends_on` takes for subjects of their own. That is exact where conditions change only between
series, and where a trial's term does not depend on other trials. Otherwise the model must carry its
state across a change by itself, and says so with `follows_conditions`.

`Model` passes the methods of every subclass through `route`, so callers see none of this.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial, wraps
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from fastproto.blocks import BLOCK_CELLS, block_size, blocks, slices
from fastproto.data.cells import matching_columns
from fastproto.data.tasks.task import Task
from fastproto.data.trials import ROW_ARRAYS, Trials
from fastproto.errors import InputError
from fastproto.kernels.lanes import WIDE
from fastproto.kernels.streams import Streams
from fastproto.models.effects.coding import counters
from fastproto.models.gradients import by_differences
from fastproto.models.parameters import Values

if TYPE_CHECKING:
    from fastproto.models.model import Model

type Method = Callable[..., Any]

# A sampler scores the same trials thousands of times, so their conditions are kept.
_KEPT: "WeakKeyDictionary[Trials, dict[int, Split]]" = WeakKeyDictionary()


class Split:
    """One model's conditions in some trials, and the pieces that they make.

    Attributes:
        between_series: whether no series has more than one condition.
        rows: [N] the row of the trials for each row of the pieces.
        subject, condition: [pieces] what each piece is.
    """

    def __init__(self, model: "Model", trials: Trials) -> None:
        self.model, self.effects = model, model.effects(trials.layout)
        self.unshifted = model.unshifted(trials.layout)
        self.trials = replace(trials)  # a copy, or the kept one could never be freed
        self.table = self.effects.table(trials)
        index = self.table.index
        self.between_series = not (np.diff(index).astype(bool) & ~trials.restart[1:]).any()
        cell = trials.owner * self.table.design.shape[1] + index
        self.rows = np.argsort(cell, kind="stable")
        cells, self._starts = np.unique(cell[self.rows], return_index=True)
        self.subject, self.condition = np.divmod(cells, self.table.design.shape[1])

    @staticmethod
    def of(model: "Model", trials: Trials) -> "Split":
        """The split of these trials, made only once."""
        kept = _KEPT.setdefault(trials, {})
        if (split := kept.get(id(model))) is None:
            if len(kept) > 1:  # room for a model and one inside it
                kept.clear()
            split = kept[id(model)] = Split(model, trials)
        return split

    @property
    def is_cut(self) -> bool:
        """Whether the pieces are scored, and not the whole trials by the model itself."""
        return self.between_series or not self.model.follows_conditions

    def prepare(self) -> None:
        """Make the pieces now if they are needed, which refuses a model that cannot be cut."""
        if self.is_cut:
            _ = self.pieces

    @cached_property
    def pieces(self) -> Trials:
        whole = self.trials
        if whole.feedback is not None:
            whole = replace(whole, taught=whole.categories_taught)
        arrays: dict[str, Any] = {
            name: x[self.rows] for name in ROW_ARRAYS if (x := getattr(whole, name)) is not None
        }
        arrays["restart"][self._starts] = True
        table = pd.DataFrame(index=range(len(whole))) if whole.table is None else whole.table
        lost = {k: x for k, x in counters(whole).items() if not matching_columns(table.columns, k)}
        pieces = replace(
            whole,
            subjects=whole.subjects[self.subject],
            offsets=np.append(self._starts, len(whole)),
            table=table.assign(**lost).take(self.rows).reset_index(drop=True),
            truth=None,
            **arrays,
        )
        if not self.model.follows_conditions:
            self._require_same_terms(pieces)
        return pieces

    def _require_same_terms(self, pieces: Trials) -> None:
        """Refuse a model for which the cut alone, with nothing shifted, changes any term."""
        values = self.unshifted.space(pieces.layout).probes(self.trials.n_subjects, 2)
        whole = self.unshifted.score_trials(self.trials, values, 2)[:, self.rows]
        cut = self.unshifted.score_trials(
            pieces, {k: x[self.subject] for k, x in values.items()}, 2
        )
        if not np.allclose(whole, cut, rtol=1e-8, atol=1e-8, equal_nan=True):
            raise InputError(
                f"The {self.model.name} model's trials depend on earlier ones, and it cannot carry "
                "that across a change of condition, which depends_on needs here. Write it as a "
                "StepLearner, or use a column that changes only where learning starts afresh "
                "(series= of read_trials)."
            )

    def piece_values(self, values: Values) -> Values:
        """[pieces, n] from ``values[J, n]``."""
        by_condition = self.effects.apply(self.table, values).values
        return {name: x[self.subject, self.condition] for name, x in by_condition.items()}

    @cached_property
    def places(self) -> np.ndarray:
        """[N] the row of the pieces for each row of the trials."""
        return np.argsort(self.rows)

    def totals(self, by_piece: np.ndarray) -> np.ndarray:
        """[J, n] from [pieces, n]."""
        total = np.zeros((self.trials.n_subjects, by_piece.shape[1]))
        firsts = np.flatnonzero(self.condition == 0)
        total[self.subject[firsts]] = np.add.reduceat(by_piece, firsts)
        return total

    @cached_property
    def _cells(self) -> int:
        """The numbers in one value of all of a subject's conditions."""
        numbers = sum(p.size for p in self.unshifted.space(self.trials.layout).parameters)
        return self.table.design.shape[1] * numbers

    @cached_property
    def subject_blocks(self) -> list[tuple[slice, Trials]]:
        """Runs of subjects, few enough to hold a full set of lanes for each. Empty if all fit."""
        parts = blocks(self.trials.n_subjects, self._cells * len(WIDE), BLOCK_CELLS)
        return [(who, self.trials.take(who)) for who in parts] if len(parts) > 1 else []

    @cached_property
    def most_values(self) -> int:
        """How many parameter values to hold at once for all these subjects."""
        return block_size(self._cells * self.trials.n_subjects, BLOCK_CELLS, multiple=len(WIDE))


def _map_arrays(function: Callable[..., np.ndarray], *results: Any) -> Any:
    """Apply a function across like results: arrays, None, or dicts and named tuples of those."""
    first = results[0]
    if isinstance(first, dict):
        return {key: _map_arrays(function, *(x[key] for x in results)) for key in first}
    if isinstance(first, tuple):
        return type(first)(*(_map_arrays(function, *x) for x in zip(*results, strict=True)))
    return None if first is None else function(*results)


def _join(results: list[Any], axis: int) -> Any:
    return _map_arrays(lambda *arrays: np.concatenate(arrays, axis), *results)


def _evaluate(
    by_row: bool, method: Method, model: "Model", trials: Trials, values: Values, n: int
) -> Any:
    """A method that gives ``[n, N]`` arrays if `by_row`, and otherwise ``[J, n]``."""
    split, again = Split.of(model, trials), partial(_evaluate, by_row, method, model)
    if n > split.most_values or n * split.table.design.size > BLOCK_CELLS:
        if parts := split.subject_blocks:
            found = [again(some, {k: x[who] for k, x in values.items()}, n) for who, some in parts]
            return _join(found, int(by_row))
        if n > split.most_values:
            found = [
                again(trials, {k: x[:, part] for k, x in values.items()}, part.stop - part.start)
                for part in slices(n, split.most_values)
            ]
            return _join(found, int(not by_row))
    if not split.is_cut:
        return method(model, trials, values, n)
    found = method(split.unshifted, split.pieces, split.piece_values(values), n)
    return _map_arrays(lambda x: x[:, split.places], found) if by_row else split.totals(found)


def _replay(
    method: Method, model: "Model", trials: Trials, values: Values, streams: Streams
) -> Trials:
    split = Split.of(model, trials)
    if not split.is_cut:
        return method(model, trials, values, streams)  # type: ignore[no-any-return]
    count = split.table.design.shape[1]
    own = streams.split(count)[split.subject * count + split.condition]
    drawn = method(split.unshifted, split.pieces, split.piece_values(values), own)
    changed: dict[str, Any] = {
        name: x[split.places]
        for name in ROW_ARRAYS
        if (x := getattr(drawn, name)) is not None and x is not getattr(split.pieces, name)
    }
    return replace(trials, **changed)


def _generate(
    method: Method, model: "Model", task: Task, values: Values, streams: Streams
) -> Trials:
    if model.follows_conditions:
        return method(model, task, values, streams)  # type: ignore[no-any-return]
    layout = model.task_layout(task)
    average = model.effects(layout).without_shifts(values)
    trials = method(model.unshifted(layout), task, average, streams)
    if trials.contingent:
        raise InputError(
            f"With depends_on, the {model.name} model cannot be simulated where the responses "
            "change the task. Write it as a StepLearner, or use another scenario."
        )
    return model.replay(trials, values, streams.fork("conditions"))


def _gradient(method: Method, model: "Model", trials: Trials) -> Any:
    """By differences, since a model's own gradient knows nothing of the shifts."""
    dimension = model.space(trials.layout).dimension
    return by_differences(partial(model.likelihood, trials), trials.n_subjects, dimension)


_BY_ROW = (
    "score_trials",
    "probabilities",
    "predictions",
    "regressors",
    "cumulative",
    "over_guessing",
)
_ROUTES: dict[str, Method] = {
    "score": partial(_evaluate, False),
    **dict.fromkeys(_BY_ROW, partial(_evaluate, True)),
    "replay": _replay,
    "generate": _generate,
    "gradient": _gradient,
}


def route(kind: type) -> None:
    """Make those of a model class's methods that take parameter values follow `depends_on`."""
    for name, through in _ROUTES.items():
        method = inspect.getattr_static(kind, name, None)
        if inspect.isfunction(method) and not hasattr(method, "is_routed"):
            setattr(kind, name, _routed(method, through))


def _routed(method: Method, through: Method) -> Method:
    @wraps(method)
    def routed(model: "Model", *args: Any, **named: Any) -> Any:
        if not model.depends_on:
            return method(model, *args, **named)
        return through(method, model, *args, **named)

    vars(routed)["is_routed"] = True
    return routed
