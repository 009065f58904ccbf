"""The log prior and its gradient in unconstrained coordinates u, for NUTS, which calls it often.

With their Jacobians, and up to a constant, the package's priors take five forms:

    NORMAL      −½·((u − a)/b)²
    LOGISTIC    a·log σ(c·u) + b·log σ(−c·u)
    GAMMA       u − a·exp(b·u)
    ORDERED     NORMAL of each cutpoint, plus the logarithm of each gap
    SIMPLEX     Σ a·log softmax(u·basis)
"""

import math
from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import kernel, step

NORMAL, LOGISTIC, GAMMA, ORDERED, SIMPLEX = range(5)


class Terms(NamedTuple):
    """P parameters, of which the largest has S numbers."""

    blocks: np.ndarray  # [P, 3] the form, and where the coordinates start and stop
    settings: np.ndarray  # [P, max(S, 3)] a, b and c, or a simplex's a for each weight
    basis: np.ndarray  # [S − 1, S], whose corners serve smaller simplexes
    work: np.ndarray  # [S]


@step
def _separate(form: int, settings: np.ndarray, u: float) -> tuple[float, float]:
    a, b, c = settings[0], settings[1], settings[2]
    if form == NORMAL:
        return -0.5 * ((u - a) / b) ** 2, (a - u) / (b * b)
    if form == GAMMA:
        return u - a * math.exp(b * u), 1.0 - a * b * math.exp(b * u)
    softplus = max(c * u, 0.0) + math.log1p(math.exp(-abs(c * u)))
    return a * c * u - (a + b) * softplus, c * (a - (a + b) * math.exp(c * u - softplus))


@step
def _ordered(settings: np.ndarray, u: np.ndarray, slope: np.ndarray) -> float:
    total, cutpoint, later = 0.0, 0.0, 0.0
    for k in range(len(u)):
        cutpoint += math.exp(u[k]) if k else u[k]
        term, slope[k] = _separate(NORMAL, settings, cutpoint)
        total += term + (u[k] if k else 0.0)
    for k in range(len(u) - 1, -1, -1):
        later += slope[k]
        slope[k] = 1.0 + later * math.exp(u[k]) if k else later
    return total


@step
def _simplex(terms: Terms, alpha: np.ndarray, u: np.ndarray, slope: np.ndarray) -> float:
    size, logits = len(u) + 1, terms.work
    largest, total, mass, normaliser = -math.inf, 0.0, 0.0, 0.0
    for i in range(size):
        logits[i] = 0.0
        for k in range(len(u)):
            logits[i] += u[k] * terms.basis[k, i]
        largest, mass = max(largest, logits[i]), mass + alpha[i]
    for i in range(size):
        total += alpha[i] * (logits[i] - largest)
        logits[i] = math.exp(logits[i] - largest)
        normaliser += logits[i]
    for k in range(len(u)):
        slope[k] = 0.0
        for i in range(size):
            slope[k] += terms.basis[k, i] * (alpha[i] - mass * logits[i] / normaliser)
    return total - mass * math.log(normaliser)


@kernel
def prior_slopes(terms: Terms, theta: np.ndarray, gradient: np.ndarray) -> float:
    """Fill ``gradient[1, d]`` at ``theta[1, d]``, and return the value less its constant."""
    total = 0.0
    for p in range(len(terms.blocks)):
        form, start, stop = terms.blocks[p, 0], terms.blocks[p, 1], terms.blocks[p, 2]
        u, slope = theta[0, start:stop], gradient[0, start:stop]
        if form == SIMPLEX:
            total += _simplex(terms, terms.settings[p], u, slope)
        elif form == ORDERED:
            total += _ordered(terms.settings[p], u, slope)
        else:
            for k in range(len(u)):
                term, slope[k] = _separate(form, terms.settings[p], u[k])
                total += term
    return total
