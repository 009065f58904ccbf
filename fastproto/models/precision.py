"""Whether a subject's likelihood is accurate enough in float32 to sample from.

Each test compares the two precisions at given points. The error at a point is the relative error
of the likelihood, ``|exp(float32 − float64) − 1|``, capped at 1. Its mean over the posterior bounds
both the total variation distance between the two posteriors and the error of the log evidence.
"""

from collections.abc import Callable

import numpy as np

from fastproto.blocks import evenly_spaced

type Likelihood = Callable[[np.ndarray], np.ndarray]  # from theta[J, n, d] to [J, n]

TOLERANCE = 1e-3  # of the mean error; the Monte Carlo error of 4,000 draws is 0.016 SD
PRIOR_POINTS = 32
_FEWEST_DRAWS, _MOST_DRAWS, THINNING = 64, 256, 16  # of those that are rescored
_SCREENING_QUANTILE, _SCREENING_TOLERANCE = 0.75, 0.01


@np.errstate(all="ignore")
def fails_on_prior(
    single: Likelihood, double: Likelihood, prior: np.ndarray, has_jumps: bool
) -> np.ndarray:
    """[J] whether float32 is clearly wrong at more than a quarter of ``prior[J, n, d]``.

    With jumps a tenth is enough, since such points show near-ties, which rounding then decides.
    This test only spares a sampler a run that `error_on_posterior` would probably reject.
    """
    errors = _relative_errors(single(prior), double(prior))
    quantile = 0.9 if has_jumps else _SCREENING_QUANTILE
    return np.asarray(np.quantile(errors, quantile, axis=1) > _SCREENING_TOLERANCE)


@np.errstate(all="ignore")
def error_on_posterior(
    single: Likelihood, double: Likelihood, draws: np.ndarray, prior: np.ndarray, thinning: int
) -> np.ndarray:
    """[J] the mean error at ``draws[J, S, d]``, which were made in float32.

    The draws avoid any region that float32 wrongly makes unlikely. So a point of the prior counts
    too, if in float64 it is as likely as the median draw. If such points alone exceed the
    `TOLERANCE`, the draws say nothing about the error, and it is given as 1.
    """
    count = int(np.clip(draws.shape[1] // thinning, _FEWEST_DRAWS, _MOST_DRAWS))
    theta = np.concatenate([draws[:, evenly_spaced(draws.shape[1], count)], prior], axis=1)
    exact = double(theta)
    errors = _relative_errors(single(theta), exact)
    errors[:, count:] *= exact[:, count:] >= np.median(exact[:, :count], axis=1, keepdims=True)
    is_hidden = errors[:, count:].sum(axis=1) > TOLERANCE * count
    return np.where(is_hidden, 1.0, errors.sum(axis=1) / count)


def _relative_errors(single: np.ndarray, double: np.ndarray) -> np.ndarray:
    """The error at each point, from its log-likelihoods in the two precisions."""
    same = (single == double) | (np.isnan(single) & np.isnan(double))
    return np.where(same, 0.0, np.fmin(abs(np.expm1(single - double)), 1.0))
