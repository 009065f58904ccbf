"""Importance weights of n points for each of J data sets, and their tempering."""

from typing import NamedTuple

import numpy as np

from fastproto.kernels.sampling.weights import temper

LOG_IMPOSSIBLE = -1e100  # stands for −∞, and is safe to multiply by 0


class Weights(NamedTuple):
    normalised: np.ndarray  # [J, n]
    ess: np.ndarray  # [J] the effective sample size
    log_mean: np.ndarray  # [J] before normalising, which estimates the log evidence
    power: np.ndarray  # [J] as in `weigh`


def weigh(
    log_weights: np.ndarray, least_ess: float = 0.0, base: np.ndarray | None = None
) -> Weights:
    """The weights ``exp(base + power·log_weights)``, at the highest power that leaves that ESS.

    The power is at most 1. It is about 1e-14 if `base` alone leaves less than `least_ess`.
    """
    return Weights(*temper(log_weights, least_ess, base))


def tempered(log_weights: np.ndarray, least_ess: float) -> np.ndarray:
    """Normalised weights, tempered if necessary to reach this ESS, for fitting a proposal."""
    return weigh(log_weights, min(least_ess, log_weights.shape[1] / 4)).normalised
