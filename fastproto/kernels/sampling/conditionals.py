"""A subject given its population, if its log-likelihood were the quadratic h·θ − θ'Λθ/2.

Subject j has θ = μ + s·η with η ~ Normal(0, I), where μ is its row of the design times the
coefficients and s holds the population SDs. Under the quadratic, η would be normal with precision
A = I + SΛS = LL' and mean A⁻¹b, where S = diag(s) and b = S(h − Λμ). So

    η = L'⁻¹(L⁻¹b + z)

for a standard normal z. That is the non-centred form where the trials say little or s is small,
the centred form where they say much, and the right blend in between. Both population samplers use
it as a change of variables, which is exact for any Λ and h.
"""

import math
from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import inlined


class Quadratics(NamedTuple):
    """Approximations to the log-likelihoods of J subjects."""

    curvature: np.ndarray  # [J, d, d] Λ, positive semi-definite
    slope: np.ndarray  # [J, d] h, the gradient at zero


@inlined
def solve_lower(factor: np.ndarray, x: np.ndarray) -> None:
    """Replace x by L⁻¹x."""
    for i in range(len(x)):
        total = x[i]
        for k in range(i):
            total -= factor[i, k] * x[k]
        x[i] = total / factor[i, i]


@inlined
def solve_upper(factor: np.ndarray, x: np.ndarray) -> None:
    """Replace x by L'⁻¹x."""
    for i in range(len(x) - 1, -1, -1):
        total = x[i]
        for k in range(i + 1, len(x)):
            total -= factor[k, i] * x[k]
        x[i] = total / factor[i, i]


@inlined
def condition(
    quadratics: Quadratics,
    j: int,
    mean: np.ndarray,
    sd: np.ndarray,
    factor: np.ndarray,
    shift: np.ndarray,
) -> float:
    """Fill `factor` with subject j's L and `shift` with L⁻¹b. Returns the determinant of L."""
    curvature, determinant = quadratics.curvature, 1.0
    for i in range(len(mean)):
        slope = quadratics.slope[j, i]
        for k in range(len(mean)):
            slope -= curvature[j, i, k] * mean[k]
        shift[i] = sd[i] * slope
        for k in range(i + 1):
            entry = sd[i] * curvature[j, i, k] * sd[k]
            for m in range(k):
                entry -= factor[i, m] * factor[k, m]
            factor[i, k] = math.sqrt(1.0 + entry) if k == i else entry / factor[k, k]
        determinant *= factor[i, i]
    solve_lower(factor, shift)
    return determinant
