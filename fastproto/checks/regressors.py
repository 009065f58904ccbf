"""A model's inner quantities on every trial, with posterior intervals."""

import numpy as np
import pandas as pd

from fastproto.checks.draws import require_fit, thinned
from fastproto.checks.windows import strides
from fastproto.errors import InputError
from fastproto.inference.result import Fit, summarise
from fastproto.models.parameters import Values
from fastproto.parallel import thread_map

_SUFFIXES = {"mean": "", "sd": "_sd", "q5": "_q5", "q95": "_q95"}


def regressors(fit: Fit, *, draws: int = 400, workers: int | None = None) -> pd.DataFrame:
    """The user's own rows, in trial order, with the model's state on each beside them.

    Each quantity has its posterior mean under its own name, and ``_sd``, ``_q5`` and ``_q95``. A
    column of the user's with one of those names is kept as ``<name>_input``. ``subject`` holds the
    labels of the fit's summary. The prototype learner's quantities are listed in
    `fastproto.models.learners.beliefs.belief_columns`.

    Args:
        draws: how many posterior draws to use.
    """
    require_fit(fit)
    model, trials, theta = fit.model, fit.trials, thinned(fit, draws)

    def run(j: int) -> list[Values]:
        rows = np.arange(trials.counts[j])
        found = strides(model, model.regressors, trials.take([j]), theta[j], rows)
        return [intervals(piece) for piece in found]

    each = thread_map(run, range(trials.n_subjects), workers=workers, progress="regressors")
    pieces = [piece for subject in each for piece in subject]
    if not pieces[0]:
        raise InputError(f"The {model.name} model has no trial-by-trial regressors.")
    added = {key: np.concatenate([p[key] for p in pieces]) for key in pieces[0]}
    return _with_subjects(trials.with_columns(added), trials.subjects[trials.owner])


def _with_subjects(table: pd.DataFrame, labels: np.ndarray) -> pd.DataFrame:
    """The table with these labels as its ``subject``, and any other such column set aside."""
    column = pd.Series(labels, table.index, name="subject")
    if "subject" in table and table["subject"].astype(str).equals(column.astype(str)):
        return table.assign(subject=column)
    return pd.concat([column, table.rename(columns={"subject": "subject_input"})], axis=1)


@np.errstate(invalid="ignore", over="ignore")
def intervals(found: Values) -> Values:
    """The columns that describe each quantity's ``[rows, draws]``."""
    return {
        name + _SUFFIXES[statistic]: column
        for name, x in found.items()
        for statistic, column in summarise(x).items()
        if statistic in _SUFFIXES
    }
