"""A fitted learner's predictions for stimuli that it has not seen."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.blocks import THREAD_CELLS, blocks, slices
from fastproto.checks.draws import first_draw, require_fit, thinned
from fastproto.checks.tables import rename_clashes
from fastproto.checks.trialwise.intervals import intervals
from fastproto.checks.trialwise.windows import draws_at_once
from fastproto.data.layout import Layout
from fastproto.data.reading.features import indicators
from fastproto.data.tables.table import Table
from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import InputError, require_count
from fastproto.inference.result import Fit
from fastproto.models.effects.coding import trial_column
from fastproto.models.effects.conditioned import condition_columns
from fastproto.models.parameters import Values
from fastproto.parallel import thread_map

# The values of an unanswered trial. Other columns repeat the previous trial's.
_UNANSWERED = dict.fromkeys(("feedback", "category", "response", "confidence"), ABSENT) | {
    "restart": False,
    "minimal": False,
    "timed_out": False,
    "rt": np.nan,
    "payoff": np.nan,
}


def predict(
    fit: Fit,
    stimuli: Any,
    *,
    after: int | None = None,
    draws: int = 400,
    workers: int | None = None,
) -> pd.DataFrame:
    """Predict each subject's response probabilities for new stimuli.

    Each stimulus is treated as if it were the subject's very next trial.

    Args:
        fit: a result of `fit` or `load`.
        stimuli: in the user's units: a DataFrame or dict with a column for each feature, or an
            array with a row for each stimulus and the features in the trials' order. A column that
            the model `depends_on` sets the new trial's condition, which is otherwise that of the
            last trial.
        after: the number of trials to learn from; by default all of the subject's.
        draws: the number of posterior draws to use.
        workers: the number of threads; by default one per core.

    Returns:
        A DataFrame with a row for each subject and stimulus. It has the stimulus's columns, and the
        posterior mean ``p_<category>`` with its ``_sd``, ``_q5`` and ``_q95``.

    Examples:
        >>> fp.predict(fit, {"height": [1.5, 2.5], "position": [3.5, 2.5]})
    """
    require_fit(fit)
    model, trials, theta = fit.model, fit.trials, thinned(fit, draws)
    first, values, _ = first_draw(fit)
    count = len(first.predictions(values, 1))  # raises if the model has no predictions
    if after is not None:
        trials = trials.head(min(require_count("after", after), limits.TRIALS))
    table, raw = _read(stimuli, trials.layout)
    if len(raw) * trials.n_subjects > limits.ROWS:
        raise InputError(f"Subjects × stimuli is limited to {limits.ROWS:,}. Give fewer stimuli.")
    if not theta.shape[2]:  # without parameters, all draws are identical
        theta = theta[:, :2]
    new = trials.layout.scale(raw)
    n = theta.shape[1]
    space = model.space(trials.layout)

    if asked := [
        x for x in condition_columns(model) if x in table and x not in trials.layout.dimensions
    ]:
        own = pd.DataFrame(index=range(len(trials))) if trials.table is None else trials.table
        columns = {name: trial_column("depends_on", name, trials).to_numpy() for name in asked}
        trials = replace(trials, table=own.assign(**columns))

    def at_ends(probes: Trials, some: np.ndarray) -> Values:
        shared = np.broadcast_to(some, (probes.n_subjects, *some.shape))
        found = model.bind(probes).predictions(space.constrain(shared), len(some))
        return {name: x.T[probes.offsets[1:] - 1] for name, x in found.items()}

    def run(j: int) -> list[Values]:
        subject, pieces = trials.take([j]), []
        for part in blocks(len(new), (len(subject) + 1) * n * count, THREAD_CELLS):
            probes = _with_probes(subject, new[part], table.iloc[part])
            batches = slices(n, draws_at_once(len(probes), count))
            pieces.append(intervals((at_ends(probes, theta[j, some]) for some in batches), n))
        return pieces

    each = thread_map(run, range(trials.n_subjects), workers=workers, progress="predicting")
    pieces = [piece for subject in each for piece in subject]
    added = pd.DataFrame({name: np.concatenate([p[name] for p in pieces]) for name in pieces[0]})
    given = table.take(np.tile(np.arange(len(table)), trials.n_subjects)).reset_index(drop=True)
    given = rename_clashes(given, ["subject", *added])
    given.insert(0, "subject", np.repeat(trials.subjects, len(table)))
    return given.join(added)


def _read(stimuli: Any, layout: Layout) -> tuple[pd.DataFrame, np.ndarray]:
    """The user's stimuli as a table, and their [M, F] features."""
    features, nominal = layout.dimensions, dict(layout.nominal)
    expected = (
        f"stimuli must be a table or array of finite numbers, with a row for each stimulus and "
        f"the columns {', '.join(features)}"
    )
    try:
        if isinstance(stimuli, pd.DataFrame | dict):
            table = pd.DataFrame(stimuli).rename(columns=str)
        else:
            rows = np.asarray(stimuli, float)
            rows = rows[:, None] if rows.ndim == 1 == len(features) else np.atleast_2d(rows)
            table = pd.DataFrame(rows, columns=list(features))
        own = Table.of_frame("The stimuli", table)
        raw = np.column_stack(
            [
                indicators(own, x, nominal[x]) if x in nominal else table[[x]].to_numpy(float)
                for x in features
            ]
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{expected}; got: {error}") from None
    if not len(raw) or raw.shape[1] != len(layout.features):
        raise InputError(f"{expected}; got shape {raw.shape}.")
    if len(bad := np.flatnonzero(~(np.abs(raw) < 1e100).all(axis=1))):
        raise InputError(f"{expected}; got {raw[bad[0]].tolist()} in row {bad[0] + 1}.")
    return table, raw


def _with_probes(subject: Trials, new: np.ndarray, given: pd.DataFrame) -> Trials:
    """A copy of the subject for each of ``new[M, F]``, ending with that stimulus, unanswered.

    If the probes ran in one sequence, the state would drift for one more trial before each.
    """
    copies, length = len(new), len(subject) + 1
    shown, stimulus = np.unique(subject.column("stimulus"), return_inverse=True)

    def ending(column: np.ndarray, last: Any) -> np.ndarray:
        return np.column_stack([np.tile(column, (copies, 1)), np.full(copies, last)]).ravel()

    subject = replace(subject, taught=subject.categories_taught, outcomes=None)
    arrays = subject.row_arrays.items()
    columns: dict[str, Any] = {name: ending(x, _UNANSWERED.get(name, x[-1])) for name, x in arrays}
    columns["stimulus"] = ending(stimulus, len(shown) + np.arange(copies))
    table = subject.table
    if table is not None:
        rows = np.arange(len(subject))
        last = table.take(np.full(copies, rows[-1])).reset_index(drop=True)
        last = last.assign(
            **{x: given[x].to_numpy() for x in given.columns.intersection(table.columns)}
        )
        order = ending(rows, len(subject) + np.arange(copies))
        table = pd.concat([table, last]).take(order).reset_index(drop=True)
    return replace(
        subject,
        subjects=np.arange(copies),
        offsets=np.arange(copies + 1) * length,
        stimuli=np.vstack([subject.column("stimuli")[shown], new]),
        table=table,
        truth=None,
        **columns,
    )
