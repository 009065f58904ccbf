"""A model's inner quantities on every trial, with posterior intervals."""

import numpy as np
import pandas as pd

from fastproto.checks.draws import first_draw, require_fit, thinned
from fastproto.checks.tables import set_aside
from fastproto.checks.trialwise.intervals import intervals
from fastproto.checks.trialwise.windows import by_draws
from fastproto.checks.trialwise.windows import regressors as regressors_of
from fastproto.errors import InputError
from fastproto.inference.result import Fit
from fastproto.models.parameters import Values
from fastproto.parallel import thread_map


def regressors(fit: Fit, *, draws: int = 400, workers: int | None = None) -> pd.DataFrame:
    """The user's own rows, in trial order, with the model's state on each beside them.

        fp.regressors(fit)[["subject", "prediction_error", "prediction_error_sd"]]

    Each quantity has its posterior mean under its own name, and ``_sd``, ``_q5`` and ``_q95``
    (``__sd`` and so on, if two columns would otherwise share a name). A column of the user's with
    one of those names is kept as ``<name>_input``. ``subject`` holds the labels of the fit's
    summary.

    Args:
        draws: how many posterior draws to use.
    """
    require_fit(fit)
    model, trials, theta = fit.model, fit.trials, thinned(fit, draws)
    if not (count := len(regressors_of(*first_draw(fit)))):
        raise InputError(f"The {model.name} model has no trial-by-trial regressors.")

    def run(j: int) -> Values:
        rows = np.arange(trials.counts[j])
        found = by_draws(model, regressors_of, trials.take([j]), theta[j], rows, count)
        return intervals((batch for _, batch in found), theta.shape[1])

    each = thread_map(run, range(trials.n_subjects), workers=workers, progress="regressors")
    added = pd.DataFrame({name: np.concatenate([x[name] for x in each]) for name in each[0]})
    own = trials.with_columns({}).reset_index(drop=True)
    return _with_subjects(set_aside(own, added).join(added), trials.subjects[trials.owner])


def _with_subjects(table: pd.DataFrame, labels: np.ndarray) -> pd.DataFrame:
    """The table with these labels as its ``subject``, and any other such column set aside."""
    column = pd.Series(labels, table.index, name="subject")
    if "subject" in table and table["subject"].astype(str).equals(column.astype(str)):
        return table.assign(subject=column)
    return pd.concat([column, set_aside(table, ["subject"])], axis=1)
