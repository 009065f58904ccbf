"""Simultaneous bands for the ECDF of uniform ranks (Säilynoja, Bürkner and Vehtari 2022).

Of n uniform ranks in K bins, the count in the first k bins is Binomial(n, k/K). The band consists
of the central intervals of those binomials, at the pointwise level that gives the whole curve the
requested coverage. That coverage is computed exactly: the bin counts are independent Poisson
variables conditioned on summing to n, so each step is one convolution.
"""

from functools import lru_cache

import numpy as np


@lru_cache(maxsize=64)
def simultaneous_band(n: int, bins: int, level: float) -> tuple[np.ndarray, np.ndarray]:
    """[bins] bounds on the cumulative counts, crossed with probability at most `level`."""
    safe, unsafe = level / bins, 2 * level
    for _ in range(10):
        middle = (safe * unsafe) ** 0.5
        if exit_probability(n, *_pointwise(n, bins, middle)) <= level:
            safe = middle
        else:
            unsafe = middle
    return _pointwise(n, bins, safe)


def exit_probability(n: int, lower: np.ndarray, upper: np.ndarray) -> float:
    """The probability that the cumulative counts of n uniform ranks leave these bounds anywhere."""
    from scipy.signal import convolve
    from scipy.stats import poisson

    rate = n / len(lower)
    half_width = 10 * rate**0.5 + 20
    steps = np.arange(max(int(rate - half_width), 0), int(rate + half_width))
    probabilities = poisson.pmf(steps, rate)
    inside, first = np.ones(1), 0  # P(count, and no exit so far), for counts from `first` on
    for low, high in zip(lower, upper, strict=True):
        inside, first = convolve(inside, probabilities), first + steps[0]
        inside = inside[max(low - first, 0) : high - first + 1]
        first = max(low, first)
    return float(1 - inside.sum() / poisson.pmf(n, n))


def _pointwise(n: int, bins: int, level: float) -> tuple[np.ndarray, np.ndarray]:
    from scipy.stats import binom

    lower = binom.ppf(level / 2, n, np.arange(1, bins) / bins).astype(int)
    return np.append(lower, n), np.append(n - lower[::-1], n)
