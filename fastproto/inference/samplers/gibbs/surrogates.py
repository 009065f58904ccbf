"""Fitting a surrogate to each subject's log-likelihood, by regression on points already scored.

The surrogate is one Gaussian-shaped term where that is accurate, and otherwise a sum of several,
which can follow a plateau, a steep edge or a second mode. It affects how fast the sampler mixes,
and never its stationary distribution.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from fastproto.blocks import evenly_spaced
from fastproto.inference.samplers.proposal import Proposal
from fastproto.kernels.sampling.transport import Surrogate
from fastproto.kernels.streams import Streams

type Scored = tuple[np.ndarray, np.ndarray]  # theta[J, n, d], and the log-likelihoods [J, n]

_ABSENT = -1e30  # the height of a term that only pads an array
_RIDGE = 1e-6
_DEEPEST = 10  # for each coordinate, how far below its median a log-likelihood still counts
_ACCURATE = 0.01  # the variance of a surrogate's log error, below which it is left as it is
_ACCURATE_TOGETHER = 4.0  # the same, summed over the subjects
_MOST_TERMS, _MOST_COEFFICIENTS = 4, 240
_POINTS = (512, 64, 256, 160)  # from each of the four sets in `refine`, per 80 coefficients
_TOLERANCE = 1.0  # the error beyond which the loss is no longer quadratic
_STEPS = 14  # of Levenberg-Marquardt
_LEAST_GAIN = 0.02  # the relative fall in the loss, below which no further step is taken
_LEAST_CURVATURE = 0.02  # of a term at the start, in units of the draws' precision


def fit_quadratics(theta: np.ndarray, values: np.ndarray) -> Surrogate:
    """One term for each subject, from log-likelihoods ``values[J, n]`` at ``theta[J, n, d]``."""
    forms = []
    for points, own in zip(theta, values, strict=True):
        x, whitener = _whiten(points)
        own = np.maximum(own, np.median(own) - _DEEPEST * theta.shape[2]).clip(-1e100)
        forms.append(whitener.T @ _regress_quadratic(x, own, np.ones(len(own)), 0.0) @ whitener)
    return _from_forms(np.array(forms)[:, None])


def refine(surrogate: Surrogate, scored: Sequence[Scored], streams: Streams) -> Surrogate:
    """Replace each inaccurate term of `fit_quadratics` by a sum of terms, if that does better.

    Args:
        scored: the draws of the chains, where accuracy matters most; those of separate fits, which
            show any mode that the chains have left; and the two kinds of point in `tails.Tails`.
    """
    d = surrogate.slope.shape[-1]
    coefficients = (d + 1) * (d + 2) // 2  # of each term
    if (terms := min(_MOST_COEFFICIENTS // coefficients, _MOST_TERMS)) < 2:
        return surrogate
    counts = [n * max(terms * coefficients, 80) // 80 for n in _POINTS]
    points, values = (
        np.hstack([x[:, evenly_spaced(x.shape[1], n)] for x, n in zip(each, counts, strict=True)])
        for each in zip(*scored, strict=True)
    )
    sampled, likely = slice(counts[0]), slice(sum(counts[:3]))
    # Below this floor there is too little mass for an error to matter.
    floor = np.quantile(values[:, sampled].clip(-1e100), 0.01, axis=1, keepdims=True) - 2
    targets = np.logaddexp(values, floor)
    misses = targets - np.logaddexp(_log_values(surrogate, points), floor)
    errors = np.mean(_loss(misses), axis=1)
    if errors.sum() < _ACCURATE_TOGETHER:
        return surrogate
    refined = _padded(surrogate, terms)
    poor = np.flatnonzero(errors > _ACCURATE)
    clusters = Proposal.fit_draws(points[poor, likely], terms, streams[poor])
    for i, j in enumerate(poor):
        x, whitener = _whiten(points[j, likely])
        memberships = _memberships(clusters.take([i]), points[j, likely])
        start = _starting_terms(x, targets[j, likely], memberships)
        x = whitener[:, :-1] @ points[j].T + whitener[:, -1:]
        forms, error = _least_squares(x, targets[j], floor[j, 0], *start)
        if error < errors[j] / 1.5:
            for new, own in zip(refined, _from_forms(whitener.T @ forms @ whitener), strict=True):
                new[j] = own
    return refined


def choose(mask: np.ndarray, refined: Surrogate, single: Surrogate) -> Surrogate:
    """The refined surrogate for the subjects of ``mask[J]``, and the single term for the others."""
    chosen = _padded(single, refined.height.shape[1])
    for mine, theirs in zip(chosen, refined, strict=True):
        mine[mask] = theirs[mask]
    return chosen


def _padded(single: Surrogate, terms: int) -> Surrogate:
    height, slope, curvature = (x.repeat(terms, axis=1) for x in single)
    height[:, 1:] = _ABSENT
    return Surrogate(height, slope, curvature)


def _loss(misses: np.ndarray) -> np.ndarray:
    """The square of small errors. It grows slowly for large ones, so that a few do not decide."""
    return _TOLERANCE**2 * np.log1p(np.square(misses / _TOLERANCE))


def _log_values(surrogate: Surrogate, theta: np.ndarray) -> np.ndarray:
    """[J, n] the surrogate's logarithm at ``theta[J, n, d]``."""
    x = theta[:, None]
    logs = np.vecdot(x, surrogate.slope[:, :, None] - x @ surrogate.curvature / 2)
    return np.logaddexp.reduce(surrogate.height[..., None] + logs, axis=1)


def with_constant(surrogate: Surrogate, theta: np.ndarray, share: float) -> Surrogate:
    """The surrogate plus a constant, which lets a chain return from where the terms vanish.

    The constant is `share` times a low quantile of the surrogate over the ``theta[J, n, d]``.
    """
    level = np.quantile(_log_values(surrogate, theta), 0.02, axis=1) + np.log(share)
    constant = (level[:, None], 0 * surrogate.slope[:, :1], 0 * surrogate.curvature[:, :1])
    return Surrogate(*(np.hstack(pair) for pair in zip(surrogate, constant, strict=True)))


def _from_forms(forms: np.ndarray) -> Surrogate:
    """From matrices F ``[..., d + 1, d + 1]`` for which a term's logarithm is −(θ, 1)F(θ, 1)'/2."""
    parts = (-forms[..., -1, -1] / 2, -forms[..., -1, :-1], forms[..., :-1, :-1])
    return Surrogate(*map(np.ascontiguousarray, parts))


def _whiten(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``points[n, d]`` as [d + 1, n] uncorrelated rows and a row of ones, and that affine map."""
    centre, d = points.mean(axis=0), points.shape[1]
    offsets = (points - centre).T
    covariance = offsets @ offsets.T / len(points)
    whitener = np.eye(d + 1)
    whitener[:d, :d] = np.linalg.inv(
        np.linalg.cholesky(covariance + np.diag(1e-6 * covariance.diagonal() + 1e-16))
    )
    whitener[:d, d] = -whitener[:d, :d] @ centre
    return np.vstack([whitener[:d, :d] @ offsets, np.ones(len(points))]), whitener


@cache
def _upper(size: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(size)


def _regress_quadratic(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, least_curvature: float
) -> np.ndarray:
    """The form of `_from_forms` that fits ``y[n]`` at whitened x, with its curvature bounded."""
    rows, columns = _upper(len(x))
    level = weights @ y / weights.sum()
    form = np.zeros((len(x), len(x)))
    form[rows, columns] = -_regress(x[rows] * x[columns], y - level, weights)
    sizes, axes = np.linalg.eigh((form + form.T)[:-1, :-1])
    curvature = (axes * sizes.clip(least_curvature)) @ axes.T
    rest = y - level + (x[:-1] * (curvature @ x[:-1])).sum(axis=0) / 2
    form[-1] = form[:, -1] = -_regress(x, rest, weights)
    form[:-1, :-1], form[-1, -1] = curvature, 2 * (form[-1, -1] - level)
    return form


def _regress(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[P] the weighted least-squares coefficients of ``y[n]`` on ``x[P, n]``."""
    weighted = x * weights
    return np.linalg.solve(weighted @ x.T + _RIDGE * len(y) * np.eye(len(x)), weighted @ y)


def _memberships(clusters: Proposal, points: np.ndarray) -> np.ndarray:
    """[M, n] the log probability that each point belongs to each local component."""
    z = np.linalg.inv(clusters.root[0, 1:]) @ (points.T - clusters.centre[0, 1:, :, None])
    heights = np.log(clusters.share[0, 1:] / clusters.root[0, 1:].diagonal(0, 1, 2).prod(axis=1))
    logs = heights[:, None] - np.square(z).sum(axis=1) / 2
    return logs - np.logaddexp.reduce(logs)


def _starting_terms(
    x: np.ndarray, values: np.ndarray, memberships: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Terms peak − |Ux|²/2 that each fit their share of the likelihood: [M] and [M, d, d + 1]."""
    forms = np.array(
        [
            _regress_quadratic(x, values + own.clip(-30), np.exp(own) + 1e-6, _LEAST_CURVATURE)
            for own in memberships
        ]
    )
    lower = np.linalg.cholesky(forms[:, :-1, :-1])
    offset = np.linalg.solve(lower, forms[:, :-1, -1:])
    peaks = (np.square(offset).sum(axis=(1, 2)) - forms[:, -1, -1]) / 2
    return peaks, np.concatenate([lower.mT, offset], axis=-1)


def _least_squares(
    x: np.ndarray, targets: np.ndarray, floor: float, peaks: np.ndarray, roots: np.ndarray
) -> tuple[np.ndarray, float]:
    """[M, d + 1, d + 1] the forms of terms whose sum, plus exp(floor), fits exp(targets).

    Also returns the variance of the error on the log scale, which Levenberg-Marquardt minimises.
    """
    rows, columns = (index[:-1] for index in _upper(len(x)))
    inputs = x.astype(np.float32)

    def evaluate(peaks: np.ndarray, roots: np.ndarray) -> tuple[np.ndarray, ...]:
        y = roots @ x
        logs = peaks[:, None] - np.square(y).sum(axis=1) / 2
        largest = np.maximum(logs.max(axis=0), floor)
        shares = np.exp((logs - largest).clip(-30))
        total = shares.sum(axis=0) + np.exp((floor - largest).clip(-30))
        return targets - largest - np.log(total), shares / total, y

    damping, (residuals, shares, y) = 0.01, evaluate(peaks, roots)
    loss = _loss(residuals).mean()
    jacobian = np.empty((len(peaks), len(rows) + 1, x.shape[1]), np.float32)
    for _ in range(_STEPS):
        weights = 1 / np.sqrt(1 + np.square(residuals / _TOLERANCE))
        jacobian[:, -1] = shares = shares * weights
        factors = (-shares[:, None] * y).astype(np.float32)
        for row, first in enumerate(np.flatnonzero(rows == columns)):
            entries = jacobian[:, first : first + len(x) - row]
            np.multiply(factors[:, row, None], inputs[row:], out=entries)
        flat = jacobian.reshape(-1, x.shape[1])
        normal, gradient = (
            (flat @ flat.T).astype(float),
            flat @ (weights * residuals).astype(np.float32),
        )
        for _ in range(6):
            damped = normal + damping * np.diag(normal.diagonal() + 1)
            step = np.linalg.solve(damped, gradient).reshape(len(peaks), -1)
            moved = roots.copy()
            moved[:, rows, columns] += step[:, :-1]
            trial = evaluate(peaks + step[:, -1], moved)
            if (new_loss := _loss(trial[0]).mean()) < loss:
                break
            damping *= 8
        else:
            break
        peaks, roots, (residuals, shares, y) = peaks + step[:, -1], moved, trial
        damping, gain, loss = max(damping / 5, 1e-5), 1 - new_loss / loss, new_loss
        if loss < _ACCURATE / 5 or gain < _LEAST_GAIN:
            break
    forms = roots.mT @ roots
    forms[:, -1, -1] -= 2 * peaks
    return forms, loss
