"""The two costly loops of a mixture proposal, with lanes across the points.

For each of J data sets there are ``points[d, n]`` and C components, each with a centre and the
inverse of its scale's Cholesky factor, which whitens.
"""

from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import inlined, kernel
from fastproto.kernels.lanes import (
    WIDE,
    Lanes,
    Rows,
    after,
    at_least,
    rows_of,
    splat,
    store,
    workspace,
)
from fastproto.kernels.lanes.batch import gather
from fastproto.kernels.lanes.elementary import exp, log

_LANES = len(WIDE)


class Components(NamedTuple):
    log_height: np.ndarray  # [J, C] each one's weighted log density at its centre
    centre: np.ndarray  # [J, C, d]
    whitener: np.ndarray  # [J, C, d, d] lower triangular


def student_log_density(points: np.ndarray, parts: Components, df: float) -> np.ndarray:
    """[J, n] the log density of a mixture of Student-t components."""
    sets, d, n = points.shape
    out, work = np.empty((sets, n)), workspace(2 * d + parts.centre.shape[1], WIDE)
    _student_log_density(points, parts, float(df), out, work)
    return out


def normal_moments(points: np.ndarray, parts: Components) -> np.ndarray:
    """[J, C, d + 1, d + 1] the mean of z·zᵀ, z = (1, point − centre), times the responsibilities.

    The components are taken as normal. The number of points must be a multiple of the lanes.
    """
    sets, components, d = parts.centre.shape
    out = np.zeros((sets, components, d + 1, d + 1))
    work = workspace(2 * d + 1 + components * (1 + (d + 1) ** 2), WIDE)
    _normal_moments(points, parts, out, work)
    return out / points.shape[2]


@inlined
def _squared_distance(x: Rows, offset: Rows, centre: np.ndarray, whitener: np.ndarray) -> Lanes:
    total = splat(x, 0.0)
    for a in range(len(centre)):
        offset[a], white = x[a] - centre[a], splat(x, 0.0)
        for b in range(a + 1):
            white = white + whitener[a, b] * offset[b]
        total = total + white * white
    return total


@inlined
def _exponentiate(terms: Rows, count: int) -> tuple[Lanes, Lanes]:
    """Replace log terms by their size relative to the largest. Returns that, and their sum."""
    largest, total = terms[0], splat(terms, 0.0)
    for c in range(count):
        largest = at_least(largest, terms[c])
    for c in range(count):
        terms[c] = exp(at_least(terms[c] - largest, -100.0))
        total = total + terms[c]
    return largest, total


@kernel
def _student_log_density(
    points: np.ndarray, parts: Components, df: float, out: np.ndarray, work: np.ndarray
) -> None:
    sets, components, d = parts.centre.shape
    x = rows_of(work, WIDE)
    offset, terms = after(x, d), after(x, 2 * d)
    for j in range(sets):
        for first in range(0, out.shape[1], _LANES):
            gather(x, points[j], first)
            for c in range(components):
                squared = _squared_distance(x, offset, parts.centre[j, c], parts.whitener[j, c])
                terms[c] = parts.log_height[j, c] - 0.5 * (df + d) * log(1.0 + squared * (1 / df))
            largest, total = _exponentiate(terms, components)
            store(largest + log(total), out[j], first)


@kernel
def _normal_moments(
    points: np.ndarray, parts: Components, out: np.ndarray, work: np.ndarray
) -> None:
    sets, components, d = parts.centre.shape
    x = rows_of(work, WIDE)
    z, terms = after(x, d), after(x, 2 * d + 1)
    sums, cells = after(terms, components), (d + 1) ** 2
    for j in range(sets):
        for row in range(components * cells):
            sums[row] = 0.0
        for first in range(0, points.shape[2], _LANES):
            gather(x, points[j], first)
            for c in range(components):
                squared = _squared_distance(x, z, parts.centre[j, c], parts.whitener[j, c])
                terms[c] = parts.log_height[j, c] - 0.5 * squared
            scale = 1.0 / _exponentiate(terms, components)[1]
            z[0] = 1.0
            for c in range(components):
                for a in range(d):
                    z[a + 1] = x[a] - parts.centre[j, c, a]
                for a in range(d + 1):
                    weighted, row = terms[c] * scale * z[a], c * cells + a * (d + 1)
                    for b in range(a + 1):
                        sums[row + b] = sums[row + b] + weighted * z[b]
        for c in range(components):
            for a in range(d + 1):
                for b in range(a + 1):
                    for k in range(_LANES):
                        out[j, c, a, b] += sums[c * cells + a * (d + 1) + b, k]
                    out[j, c, b, a] = out[j, c, a, b]
