"""Fingerprints: log-likelihoods at reproducible points, which show that a model's code changed."""

from collections.abc import Mapping, Sequence

import numpy as np

from fastproto.blocks import evenly_spaced
from fastproto.data.trials import Trials
from fastproto.models.model import Model

POINTS = 8  # parameter values for each subject
_MOST_GROUPS = 64  # subjects are summed in at most this many groups, to keep a fingerprint small
_FIRST_POINTS, _FIRST_SUBJECTS, _FIRST_TRIALS = 4, 2, 256
_TOLERANCE, _PERTURBATION = 1e-7, 1e-12

type Fingerprint = Mapping[str, Sequence[float | None]]


def probe_all_trials(model: Model, trials: Trials, theta: np.ndarray) -> list[float | None]:
    """The log-likelihood of every trial at ``theta[J, n, d]``, summed over groups of subjects.

    A sum is None if it is numerically unstable, as in a network that diverges at those values.
    """
    totals = model.bind(trials).likelihood(np.concatenate([theta, theta + _PERTURBATION], axis=1))
    totals = np.nan_to_num(totals, nan=1.0, posinf=2.0, neginf=3.0)
    starts = np.arange(0, len(totals), -(-len(totals) // _MOST_GROUPS))
    sums, perturbed = np.split(np.add.reduceat(totals, starts), 2, axis=1)
    stable = np.isclose(sums, perturbed, rtol=_TOLERANCE / 100, atol=_TOLERANCE / 100)
    return [float(x) if keep else None for x, keep in zip(sums.flat, stable.flat, strict=True)]


def probe_first_trials(model: Model, trials: Trials) -> list[float | None]:
    """The log-likelihood of the first trials at fixed points, which is what format 2 stored."""
    few = trials.take(slice(_FIRST_SUBJECTS)).head(_FIRST_TRIALS)
    values = model.space(few.layout).probes(few.n_subjects, _FIRST_POINTS)
    # Repeat the points to the batch size of `probe_all_trials`, so that one kernel serves both.
    repeated = np.arange(2 * POINTS) % _FIRST_POINTS
    values = {name: x[:, repeated] for name, x in values.items()}
    totals = model.bind(few).score(values, len(repeated))[:, :_FIRST_POINTS]
    return list(np.nan_to_num(totals, nan=1e300, posinf=1e300, neginf=-1e300).ravel().tolist())


def fit_fingerprint(model: Model, trials: Trials, draws: np.ndarray) -> Fingerprint:
    """The fingerprint of a fit with the posterior ``draws[J, S, d]``."""
    spaced = evenly_spaced(draws.shape[1], POINTS)
    return {
        "log_likelihood": probe_first_trials(model, trials),
        "at_draws": probe_all_trials(model, trials, draws[:, spaced]),
    }


def same_fingerprint(stored: Fingerprint, current: Fingerprint) -> bool:
    """Whether each stored probe gives the same values now, up to rounding."""
    return bool(stored) == bool(current) and all(
        name in current and _agree(values, current[name]) for name, values in stored.items()
    )


def _agree(stored: Sequence[float | None], current: Sequence[float | None]) -> bool:
    a, b = np.array(stored, float), np.array(current, float)
    if a.shape != b.shape:
        return False
    return bool(np.all(np.isclose(a, b, rtol=_TOLERANCE, atol=_TOLERANCE) | np.isnan(a + b)))
