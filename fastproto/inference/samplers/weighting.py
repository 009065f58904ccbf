"""Importance weights of n points for each of J data sets, and their tempering."""

import numpy as np

LOG_IMPOSSIBLE = -1e100  # stands for −∞, and is safe to multiply by 0


def normalised(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to 1 along the last axis."""
    weights = log_weights - log_weights.max(axis=-1, keepdims=True)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def effective_size(weights: np.ndarray) -> np.ndarray:
    """The effective sample size (ESS) of normalised weights."""
    return 1 / np.square(weights).sum(axis=-1)


def largest_increment(base: np.ndarray, ahead: np.ndarray, least_ess: float) -> np.ndarray:
    """[J] the share of `ahead`, up to 1, to add to the log weights `base` and leave that ESS."""
    increment = np.ones(len(base))
    short = effective_size(normalised(base + ahead)) < least_ess
    if short.any():
        base, ahead = base[short], ahead[short]
        low, high = np.full(len(base), -32.0), np.zeros(len(base))  # bounds on its logarithm
        for _ in range(8):
            middle = (low + high) / 2
            enough = effective_size(normalised(base + np.exp(middle)[:, None] * ahead)) >= least_ess
            low, high = np.where(enough, middle, low), np.where(enough, high, middle)
        increment[short] = np.exp(low)
    return increment


def tempered(log_weights: np.ndarray, least_ess: float) -> np.ndarray:
    """Normalised weights, flattened if need be to that ESS, so that a proposal can be fitted."""
    least_ess = min(least_ess, log_weights.shape[1] / 4)
    power = largest_increment(np.zeros_like(log_weights), log_weights, least_ess)
    return normalised(power[:, None] * log_weights)
