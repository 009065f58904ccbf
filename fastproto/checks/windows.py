"""A model's per-trial quantities over a fit's draws, a bounded piece at a time.

A learner's trials are a chain, so the chain is run for a few draws at a time, and only a window
of its rows is kept for all of them.
"""

from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from fastproto.blocks import BLOCK_CELLS, CACHE_CELLS
from fastproto.data.trials import Trials
from fastproto.models.model import Model
from fastproto.models.parameters import Values
from fastproto.parallel import slices

HELD_CELLS = 4 * BLOCK_CELLS  # numbers of all kinds that one thread keeps at once
_MOST_WINDOWS = 16  # each window reruns the chain, so very long subjects get larger windows

type Quantities = Callable[[Trials, Values, int], Mapping[str, np.ndarray]]


def log_likelihood(model: Model) -> Quantities:
    return lambda trials, values, n: {"terms": model.score_trials(trials, values, n)}


def window_rows(rows: int, cells_per_row: int, *, room: int = 1) -> int:
    """How many of a subject's rows to keep at once, in `room` times the usual memory."""
    return max(room * HELD_CELLS // max(cells_per_row, 1), -(-rows // _MOST_WINDOWS), 1)


def draws_at_once(rows: int, count: int) -> int:
    """How many draws to ask a model for, on this many rows of `count` quantities."""
    whole_lanes = max(CACHE_CELLS // rows // 64, 1) * 64
    return min(whole_lanes, 1 << max((HELD_CELLS // (rows * count)).bit_length() - 1, 0))


def strides_of(rows: int, draws: int) -> list[slice]:
    """Runs of rows whose draws stay in cache."""
    return slices(rows, max(CACHE_CELLS // draws, 1))


def by_draws(
    model: Model,
    quantities: Quantities,
    subject: Trials,
    theta: np.ndarray,
    rows: np.ndarray,
    count: int = 1,
) -> Iterator[tuple[slice, Values]]:
    """Some of one subject's ``theta[S, d]`` at a time, and [rows, some] of each quantity there.

    The `rows` are ascending, and `count` is the number of quantities.
    """
    if len(theta) > 1 and not theta.shape[1]:  # without parameters, all draws are alike
        once = evaluate(model, quantities, subject, theta[:1], rows)
        yield slice(0, len(theta)), {name: x.repeat(len(theta), axis=1) for name, x in once.items()}
        return
    if (needed := int(rows[-1]) + 1) < len(subject):
        subject = subject.head(needed)
    values = model.space(subject.layout).constrain(theta[None])
    chosen = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] + 1 == len(rows) else rows
    for part in slices(len(theta), draws_at_once(needed, count)):
        some = {name: value[:, part] for name, value in values.items()}
        found = quantities(subject, some, part.stop - part.start)
        yield part, {name: x.T[chosen] for name, x in found.items()}


def evaluate(
    model: Model,
    quantities: Quantities,
    subject: Trials,
    theta: np.ndarray,
    rows: np.ndarray,
    count: int = 1,
) -> Values:
    """[rows, S] of each quantity: `by_draws`, joined."""
    whole: Values = {}
    for part, found in by_draws(model, quantities, subject, theta, rows, count):
        if part == slice(0, len(theta)):
            return {name: np.ascontiguousarray(x) for name, x in found.items()}
        whole = whole or {name: np.empty((len(rows), len(theta))) for name in found}
        for name, x in found.items():
            whole[name][:, part] = x
    return whole


def strides(
    model: Model,
    quantities: Quantities,
    subject: Trials,
    theta: np.ndarray,
    rows: np.ndarray,
    names: Collection[str] | None = None,
) -> Iterator[Values]:
    """`evaluate`, as consecutive pieces that together cover `rows`: of `names`, or else of all."""
    if not len(rows):
        return
    offered = evaluate(model, quantities, subject, theta[:1], rows[:1])
    kept = list(offered if names is None else names)

    def chosen(trials: Trials, values: Values, n: int) -> Values:
        found = quantities(trials, values, n)
        return {name: found[name] for name in kept}

    for window in slices(len(rows), window_rows(len(rows), len(theta) * len(kept))):
        found = evaluate(model, chosen, subject, theta, rows[window], len(offered) or 1)
        for part in strides_of(window.stop - window.start, len(theta)):
            yield {name: x[part].copy() for name, x in found.items()}
        del found  # before the next window is made, which is also why the pieces are copies
