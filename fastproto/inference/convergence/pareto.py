"""The generalised Pareto fit to the largest importance weights (Vehtari et al. 2024)."""

import numpy as np

from fastproto.kernels.sampling.weights import mean_logs

_LEAST_SPREAD = 1e-10  # a tail flatter than this, relative to its size, is rounding error


def tail_length(n: int) -> int:
    """How many of n weights count as the tail."""
    return int(np.ceil(min(n / 5, 3 * n**0.5)))


def pareto_k(weights: np.ndarray) -> np.ndarray:
    """[J] the shape of the tail of ``weights[J, n]``, which are not logarithms."""
    cut = weights.shape[1] - tail_length(weights.shape[1]) - 1
    top = np.sort(np.partition(weights, cut, axis=1)[:, cut:], axis=1)
    return fit_tail(top[:, 1:], top[:, 0])[0]


def fit_tail(tail: np.ndarray, cutoff: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and scale, [J] each, of sorted ``tail[J, M]`` above ``cutoff[J]``.

    The estimate is that of Zhang and Stephens (2009), shrunk towards 0.5 as in PSIS. A flat tail,
    as of constant weights, is exact and has shape −∞ and scale 0.
    """
    excess = tail - cutoff[:, None]
    count = excess.shape[1]
    largest = excess[:, -1:]
    flat = largest[:, 0] <= _LEAST_SPREAD * tail[:, -1]
    with np.errstate(all="ignore"):
        x = excess / largest
        quartile = x[:, int(count / 4 + 0.5) - 1, None]
        # Where ties reach the first quartile, the smallest excess that is not tied sets the grid.
        quartile = np.maximum(quartile, np.where(x > 0, x, 1).min(axis=1, keepdims=True))
        points = 30 + int(count**0.5)
        rates = 1 + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile.clip(1e-70))
        shapes = mean_logs(rates, x)
        profile = np.nan_to_num(count * (np.log(-rates / shapes) - shapes - 1), nan=-np.inf)
        belief = np.exp(profile - profile.max(axis=1, keepdims=True))
        rate = (belief * rates).sum(axis=1) / belief.sum(axis=1)
        shape = np.log1p(-rate[:, None] * x).mean(axis=1)
        scale = -shape / rate * largest[:, 0]
    return np.where(flat, -np.inf, (count * shape + 5) / (count + 10)), np.where(flat, 0, scale)
