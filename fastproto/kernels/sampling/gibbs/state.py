"""The state of the chains, and a subject's change of variables between θ and z.

`fastproto.kernels.sampling.conditionals` defines z and η.
"""

from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import inlined
from fastproto.kernels.sampling.conditionals import solve_upper
from fastproto.kernels.sampling.gibbs.student import squared_norm


class Hyperprior(NamedTuple):
    """The prior of J subjects, with C columns in the design, d coordinates and G SDs."""

    design: np.ndarray  # [J, C], the first column ones
    sd_of: np.ndarray  # [d] which SD each coordinate has
    sd_rate: np.ndarray  # [G] of each SD's exponential prior
    centre: np.ndarray  # [C, d] of each coefficient's normal prior; for the mean, an approximation
    precision: np.ndarray  # [C, d] likewise


class State(NamedTuple):
    position: np.ndarray  # [B, h] the coefficients row by row, then the square root of each SD
    log_prior: np.ndarray  # [B] of the population mean
    theta: np.ndarray  # [J, B, d]
    log_likelihood: np.ndarray  # [J, B]


def workspace(prior: Hyperprior, state: State) -> np.ndarray:
    """Scratch memory for any of the kernels: six rows for vectors, then a Cholesky factor."""
    return np.empty((max(prior.centre.shape) + 6, state.position.shape[1]))


@inlined
def subject_prior(
    prior: Hyperprior, position: np.ndarray, j: int, mean: np.ndarray, sd: np.ndarray
) -> None:
    """Fill ``mean[d]`` and ``sd[d]``: subject j's normal, in the population at `position`."""
    columns, d = prior.centre.shape
    for k in range(d):
        total = 0.0
        for c in range(columns):
            total += prior.design[j, c] * position[c * d + k]
        mean[k], sd[k] = total, position[columns * d + prior.sd_of[k]] ** 2


@inlined
def whiten(
    theta: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    factor: np.ndarray,
    shift: np.ndarray,
    z: np.ndarray,
) -> float:
    """Fill z from θ, and return |η|²."""
    for k in range(len(z)):
        z[k] = (theta[k] - mean[k]) / sd[k]
    squared = squared_norm(z)
    for k in range(len(z)):
        total = -shift[k]
        for i in range(k, len(z)):
            total += factor[i, k] * z[i]
        z[k] = total
    return squared


@inlined
def unwhiten(
    theta: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    factor: np.ndarray,
    shift: np.ndarray,
    z: np.ndarray,
) -> float:
    """Fill θ from z, which is overwritten, and return |η|²."""
    for k in range(len(z)):
        z[k] += shift[k]
    solve_upper(factor, z)
    for k in range(len(z)):
        theta[k] = mean[k] + sd[k] * z[k]
    return squared_norm(z)


@inlined
def take_subject(state: State, j: int, b: int, theta: np.ndarray, log_likelihood: float) -> None:
    state.log_likelihood[j, b] = log_likelihood
    for k in range(len(theta)):
        state.theta[j, b, k] = theta[k]
