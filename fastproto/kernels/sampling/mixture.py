"""Drawing from, evaluating and fitting a mixture proposal, vectorised across the points.

For each of J data sets there are ``points[d, n]`` and C components. Each has a centre, the lower
Cholesky factor of its scale matrix (its root), and the inverse of that (its whitener).
"""

import math
from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import inlined, kernel
from fastproto.kernels.lanes import (
    WIDE,
    Lanes,
    Rows,
    after,
    at_least,
    load,
    rows_of,
    splat,
    store,
    workspace,
)
from fastproto.kernels.lanes.batch import gather
from fastproto.kernels.lanes.elementary import exp, log

RELATIVE_JITTER, ABSOLUTE_JITTER = 1e-9, 1e-24  # added to variances before a factorisation

_LANES = len(WIDE)
_LOG_HIGHEST = 600.0  # densities are scaled to peak here, which leaves them the widest range


class Components(NamedTuple):
    log_height: np.ndarray  # [J, C] each one's weighted log density at its centre
    centre: np.ndarray  # [J, C, d]
    whitener: np.ndarray  # [J, C, d, d] lower triangular


def transform(
    standard: np.ndarray, start: np.ndarray, ends: np.ndarray, centre: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """[J, d, n] the columns of ``standard[d, :]`` from ``start[J]`` on, under affine maps.

    Map c of ``centre[J, C, d]`` and ``scale[J, C, d, d]`` takes the points up to ``ends[J, c]``.
    """
    points = np.empty((len(centre), centre.shape[2], ends.max()))
    _transform(standard, *map(np.ascontiguousarray, (start, ends, centre, scale)), points)
    return points


def student_log_density(points: np.ndarray, parts: Components, df: int) -> np.ndarray:
    """[J, n] the log density of a mixture of Student-t components.

    ``df + d`` must be even. A component's density is then a whole power, and needs no logarithm.
    """
    sets, d, n = points.shape
    shift = parts.log_height.max(axis=1) - _LOG_HIGHEST
    height, out = np.exp(parts.log_height - shift[:, None]), np.empty((sets, n))
    work = workspace(2 * d, WIDE)
    _student_log_density(points, height, parts.centre, parts.whitener, shift, df, out, work)
    return out


def inverses(roots: np.ndarray) -> np.ndarray:
    """The inverse of each lower triangular matrix of ``roots[J, C, d, d]``."""
    out = np.zeros(roots.shape)
    _inverses(np.ascontiguousarray(roots), out)
    return out


def expectation_maximisation(
    points: np.ndarray,
    weights: np.ndarray,
    start: tuple[np.ndarray, np.ndarray, np.ndarray],
    steps: int,
    prior: tuple[np.ndarray, np.ndarray] | None = None,
) -> list[np.ndarray]:
    """The shares, centres and roots of a normal mixture, after `steps` of EM from `start`.

    Args:
        weights: [J, n] normalised.
        prior: ``covariance[J, d, d]``, towards which every component is shrunk, and its weight
            ``[J]``. Without it, only the shares are updated.
    """
    sets, components, d = start[1].shape
    fitted = [np.array(x, float, order="C") for x in start]
    if spare := -weights.shape[1] % _LANES:
        weights = np.hstack([weights, np.zeros((sets, spare))])
    given = map(np.ascontiguousarray, (points, weights, *(prior or (np.empty((0, d, d)), []))))
    size = 1 if prior is None else d + 1
    work = workspace(2 * d + 1 + components * (1 + size**2), WIDE)
    scratch = np.empty(components), np.zeros((components, d, d)), np.empty((size, size))
    _expectation_maximisation(*given, steps, *fitted, *scratch, work)
    return fitted


@kernel
def _transform(
    standard: np.ndarray,
    start: np.ndarray,
    ends: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    points: np.ndarray,
) -> None:
    sets, components, d = centre.shape
    for j in range(sets):
        first = 0
        for c in range(components):
            for a in range(d):
                out, constant = points[j, a, first : ends[j, c]], centre[j, c, a]
                for i in range(len(out)):
                    out[i] = constant
                for b in range(d):
                    row, factor = standard[b, start[j] + first :], scale[j, c, a, b]
                    for i in range(len(out)):
                        out[i] += factor * row[i]
            first = ends[j, c]


@inlined
def squared_distance(x: Rows, offset: Rows, centre: np.ndarray, whitener: np.ndarray) -> Lanes:
    total = splat(x, 0.0)
    for a in range(len(centre)):
        offset[a], white = x[a] - centre[a], splat(x, 0.0)
        for b in range(a + 1):
            white = white + whitener[a, b] * offset[b]
        total = total + white * white
    return total


@kernel
def _student_log_density(
    points: np.ndarray,
    height: np.ndarray,
    centre: np.ndarray,
    whitener: np.ndarray,
    shift: np.ndarray,
    df: int,
    out: np.ndarray,
    work: np.ndarray,
) -> None:
    sets, components, d = centre.shape
    x = rows_of(work, WIDE)
    for j in range(sets):
        for first in range(0, out.shape[1], _LANES):
            gather(x, points[j], first)
            total = splat(x, 1e-300)
            for c in range(components):
                base = df / (df + squared_distance(x, after(x, d), centre[j, c], whitener[j, c]))
                term = splat(x, height[j, c])
                for _ in range((df + d) // 2):
                    term = term * base
                total = total + term
            store(shift[j] + log(total), out[j], first)


@inlined
def _invert(root: np.ndarray, whitener: np.ndarray) -> float:
    """Invert a lower triangular matrix, and return the logarithm of its determinant."""
    log_determinant = 0.0
    for a in range(len(root)):
        log_determinant += math.log(root[a, a])
        for b in range(a + 1):
            total = 1.0 if a == b else 0.0
            for k in range(b, a):
                total -= root[a, k] * whitener[k, b]
            whitener[a, b] = total / root[a, a]
    return log_determinant


@kernel
def _inverses(roots: np.ndarray, out: np.ndarray) -> None:
    for j in range(roots.shape[0]):
        for c in range(roots.shape[1]):
            _invert(roots[j, c], out[j, c])


@inlined
def _maximise(
    moments: np.ndarray, prior: np.ndarray, weight: float, centre: np.ndarray, root: np.ndarray
) -> None:
    """The M-step of one component, from the weighted sum of z·zᵀ, with z = (1, point − centre)."""
    mass = moments[0, 0]
    for a in range(len(centre)):
        step = moments[a + 1, 0] / mass
        centre[a] += step
        for b in range(a + 1):
            scatter = moments[a + 1, b + 1] - step * moments[b + 1, 0]
            covariance = rest = (scatter + weight * prior[a, b]) / (mass + weight)
            for k in range(b):
                rest -= root[a, k] * root[b, k]
            if b < a:
                root[a, b] = rest / root[b, b]
            else:
                jitter = RELATIVE_JITTER * abs(covariance) + ABSOLUTE_JITTER
                root[a, a] = math.sqrt(abs(rest) + jitter)


@kernel
def _expectation_maximisation(
    points: np.ndarray,
    weights: np.ndarray,
    prior: np.ndarray,
    prior_weight: np.ndarray,
    steps: int,
    share: np.ndarray,
    centre: np.ndarray,
    root: np.ndarray,
    log_height: np.ndarray,
    whitener: np.ndarray,
    moments: np.ndarray,
    work: np.ndarray,
) -> None:
    sets, components, d = centre.shape
    x, size = rows_of(work, WIDE), len(moments)
    z, terms = after(x, d), after(x, 2 * d + 1)
    sums = after(terms, components)
    for task in range(sets * steps):
        j = task // steps
        for c in range(components):
            log_height[c] = math.log(share[j, c] + 1e-300) - _invert(root[j, c], whitener[c])
        for row in range(components * size * size):
            sums[row] = 0.0
        for first in range(0, weights.shape[1], _LANES):
            gather(x, points[j], first)
            largest, total = splat(x, -np.inf), splat(x, 0.0)
            for c in range(components):
                terms[c] = log_height[c] - 0.5 * squared_distance(x, z, centre[j, c], whitener[c])
                largest = at_least(largest, terms[c])
            for c in range(components):
                terms[c] = exp(at_least(terms[c] - largest, -100.0))
                total = total + terms[c]
            scale = load(x, weights[j], first) / total
            z[0] = 1.0
            for c in range(components):
                for a in range(size - 1):
                    z[a + 1] = x[a] - centre[j, c, a]
                for a in range(size):
                    weighted, row = terms[c] * scale * z[a], (c * size + a) * size
                    for b in range(a + 1):
                        sums[row + b] = sums[row + b] + weighted * z[b]
        for c in range(components):
            for a in range(size):
                for b in range(a + 1):
                    moment = 0.0
                    for k in range(_LANES):
                        moment += sums[(c * size + a) * size + b, k]
                    moments[a, b] = moment
            share[j, c] = moments[0, 0]
            if size > 1:
                _maximise(moments, prior[j], prior_weight[j], centre[j, c], root[j, c])
