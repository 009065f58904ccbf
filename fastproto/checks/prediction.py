"""A fitted learner's predictions for stimuli that it has not seen."""

from typing import Any

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.checks.draws import first_draw, require_fit, thinned
from fastproto.checks.regressors import intervals
from fastproto.checks.windows import draws_at_once
from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import InputError, require_count
from fastproto.inference.result import Fit
from fastproto.models.parameters import Values
from fastproto.parallel import slices, thread_map

_CELLS = 2**21  # trials × draws × quantities, by which stimuli are taken a few at a time


def predict(
    fit: Fit,
    stimuli: Any,
    *,
    after: int | None = None,
    draws: int = 400,
    workers: int | None = None,
) -> pd.DataFrame:
    """Each subject's response probabilities if each stimulus were the next one shown.

    Args:
        stimuli: in the user's units: a DataFrame or dict with a column for each feature, or an
            array with a row for each stimulus and the features in the trials' order.
        after: the number of trials learned from; by default all of the subject's.
        draws: how many posterior draws to use.

    Returns:
        A row for each subject and stimulus, with the stimulus's columns, the posterior mean
        ``p_<category>`` and its ``_sd``, ``_q5`` and ``_q95``.
    """
    require_fit(fit)
    model, trials, theta = fit.model, fit.trials, thinned(fit, draws)
    count = len(model.predictions(*first_draw(fit)))  # a model without stimuli refuses here
    if after is not None:
        trials = trials.head(min(require_count("after", after), limits.TRIALS))
    table, raw = _read(stimuli, trials.layout.features)
    if len(raw) * trials.n_subjects > limits.ROWS:
        raise InputError(f"Subjects × stimuli is limited to {limits.ROWS:,}. Give fewer stimuli.")
    if not theta.shape[2]:  # without parameters, all draws are alike
        theta = theta[:, :2]
    new, n, space = trials.layout.scale(raw), theta.shape[1], model.space(trials.layout)

    def at_ends(probes: Trials, some: np.ndarray) -> Values:
        shared = np.broadcast_to(some, (probes.n_subjects, *some.shape))
        found = model.predictions(probes, space.constrain(shared), len(some))
        return {name: x.T[probes.offsets[1:] - 1] for name, x in found.items()}

    def run(j: int) -> list[Values]:
        subject, pieces = trials.take([j]), []
        for part in slices(len(new), max(_CELLS // ((len(subject) + 1) * n * count), 1)):
            probes = _with_probes(subject, new[part])
            each = [
                at_ends(probes, theta[j, s]) for s in slices(n, draws_at_once(len(probes), count))
            ]
            pieces.append(intervals({k: np.hstack([x[k] for x in each]) for k in each[0]}))
        return pieces

    each = thread_map(run, range(trials.n_subjects), workers=workers, progress="predicting")
    pieces = [piece for subject in each for piece in subject]
    added = pd.DataFrame({name: np.concatenate([p[name] for p in pieces]) for name in pieces[0]})
    given = table.take(np.tile(np.arange(len(table)), trials.n_subjects)).reset_index(drop=True)
    given = given.rename(columns={name: f"{name}_input" for name in ("subject", *added)})
    given.insert(0, "subject", np.repeat(trials.subjects, len(table)))
    return given.join(added)


def _read(stimuli: Any, features: tuple[str, ...]) -> tuple[pd.DataFrame, np.ndarray]:
    """The user's stimuli as a table, and their [M, F] features."""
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
        raw = table[list(features)].to_numpy(float)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{expected}; got: {error}") from None
    if not len(raw) or raw.shape[1] != len(features):
        raise InputError(f"{expected}; got shape {raw.shape}.")
    if len(bad := np.flatnonzero(~(np.abs(raw) < 1e100).all(axis=1))):
        raise InputError(f"{expected}; got {raw[bad[0]].tolist()} in row {bad[0] + 1}.")
    return table, raw


def _with_probes(subject: Trials, new: np.ndarray) -> Trials:
    """A copy of the subject for each of ``new[M, F]``, ending with that stimulus, unanswered.

    In one run of probes, each would see beliefs that had drifted for a trial longer than the last.
    """
    copies, length = len(new), len(subject) + 1
    shown, stimulus = np.unique(subject.column("stimulus"), return_inverse=True)

    def ending(column: np.ndarray, last: Any) -> np.ndarray:
        return np.column_stack([np.tile(column, (copies, 1)), np.full(copies, last)]).ravel()

    return Trials(
        layout=subject.layout,
        subjects=np.arange(copies),
        offsets=np.arange(copies + 1) * length,
        restart=ending(subject.restart, False),
        stimuli=np.vstack([subject.column("stimuli")[shown], new]),
        stimulus=ending(stimulus, len(shown) + np.arange(copies)),
        feedback=ending(subject.column("feedback"), ABSENT),
        response=ending(subject.column("response"), ABSENT),
        taught=ending(subject.categories_taught, subject.categories_taught[-1]),
    )
