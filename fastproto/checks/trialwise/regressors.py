"""A model's latent variables on every trial, with posterior intervals."""

import numpy as np
import pandas as pd

from fastproto.checks.draws import first_draw, require_fit, thinned
from fastproto.checks.tables import rename_clashes
from fastproto.checks.trialwise.intervals import intervals
from fastproto.checks.trialwise.windows import by_draws
from fastproto.checks.trialwise.windows import regressors as regressors_of
from fastproto.errors import InputError
from fastproto.inference.result import Fit
from fastproto.models.parameters import Values
from fastproto.parallel import thread_map


def regressors(fit: Fit, *, draws: int = 400, workers: int | None = None) -> pd.DataFrame:
    """Compute model-based regressors: the model's latent variables on every trial.

    Each variable has the value that it had when the response was made.

    Args:
        fit: a result of `fit` or `load`.
        draws: the number of posterior draws to use.
        workers: the number of threads; by default one per core.

    Returns:
        A DataFrame of the user's own rows, in trial order. Each variable adds its posterior mean
        under its own name, and ``_sd``, ``_q5`` and ``_q95`` (``__sd`` and so on, if two columns
        would otherwise share a name). An input column with one of those names is kept as
        ``<name>_input``. ``subject`` has the labels of the fit's summary.

    Examples:
        >>> fp.regressors(fit)[["subject", "prediction_error", "prediction_error_sd"]]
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
    return _with_subjects(rename_clashes(own, added).join(added), trials.subjects[trials.owner])


def _with_subjects(table: pd.DataFrame, labels: np.ndarray) -> pd.DataFrame:
    """The table with these labels as ``subject``. A different column of that name is renamed."""
    column = pd.Series(labels, table.index, name="subject")
    if "subject" in table and table["subject"].astype(str).equals(column.astype(str)):
        return table.assign(subject=column)
    return pd.concat([column, rename_clashes(table, ["subject"])], axis=1)
