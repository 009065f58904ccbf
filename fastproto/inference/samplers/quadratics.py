"""Quadratic approximations to subjects' log-likelihoods.

They decide how fast a population's sampler mixes, never what it samples.
"""

import numpy as np

from fastproto.kernels.sampling.conditionals import Quadratics

_RIDGE = 1e-6
_DEEPEST = 10  # for each coordinate, how far below its median a log-likelihood still counts


def fit_quadratics(theta: np.ndarray, log_likelihood: np.ndarray) -> Quadratics:
    """By least squares of ``log_likelihood[J, n]`` on ``theta[J, n, d]``, without negative axes."""
    curvature, slope = zip(*map(_fit, theta, log_likelihood), strict=True)
    return Quadratics(np.array(curvature), np.array(slope))


def _fit(theta: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    d, values = theta.shape[1], values.clip(-1e100)
    centre, scale = theta.mean(axis=0), theta.std(axis=0).clip(1e-9)
    x = np.ascontiguousarray(((theta - centre) / scale).T)
    values = np.maximum(values - np.median(values), -_DEEPEST * d)
    rows, columns = np.triu_indices(d)
    second = np.zeros((d, d))
    second[rows, columns] = _regress(np.vstack([x, x[rows] * x[columns]]), values)[d:]
    sizes, axes = np.linalg.eigh(-(second + second.T))
    curvature = (axes * sizes.clip(0)) @ axes.T
    slope = _regress(x, values + (x * (curvature @ x)).sum(axis=0) / 2)
    curvature /= np.outer(scale, scale)
    return curvature, slope / scale + curvature @ centre


def _regress(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """[P] the slopes of ``y[n]`` on ``x[P, n]``, beside an intercept."""
    x = x - x.mean(axis=1, keepdims=True)
    return np.linalg.solve(x @ x.T + _RIDGE * len(y) * np.eye(len(x)), x @ y)
