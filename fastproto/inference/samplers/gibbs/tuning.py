"""Where the chains start, and the proposals that are fitted to their warm-up.

All of it decides how fast the sampler mixes, never what it samples.
"""

from typing import NamedTuple

import numpy as np

from fastproto.inference.posterior import CHAINS
from fastproto.inference.samplers.proposal import Proposal
from fastproto.kernels.sampling.conditionals import Quadratics
from fastproto.kernels.sampling.gibbs.population_moves import Blocks
from fastproto.models.population import Population

LANES = 16  # chains, which the likelihood scores side by side; the same on any processor

_START_SPREADS = (1, 1 / 2, 1 / 4, 1 / 8)  # of each run's subjects, over that of the unpooled fits
_EXTRA, _MOST_EXTRA = 8, 32  # further tries at a jump for a slow subject, and for the slowest
_POORLY_COVERED = 0.02  # the share of a subject's draws to which further components are fitted
_RIDGE = 1e-6
_DEEPEST = 10  # for each coordinate, how far below its median a log-likelihood still counts


class Draws(NamedTuple):
    """n states of B chains, as in `fastproto.kernels.sampling.gibbs.state.State`."""

    position: np.ndarray  # [n, B, h]
    theta: np.ndarray  # [n, J, B, d]
    log_likelihood: np.ndarray  # [n, J, B]


def to_hyper(population: Population, position: np.ndarray) -> np.ndarray:
    """``position[..., h]`` as `Population` takes it."""
    coefficients, roots = np.split(position, [-len(population.sd_rate)], axis=-1)
    return np.concatenate([coefficients, 2 * np.log(roots)], axis=-1)


def starts(
    population: Population, unpooled: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """position[B, h] and theta[J, B, d], far apart in both the means and the SDs.

    Each chain takes its own draws of the unpooled fits, and shrinks them by its run's factor
    towards the average of a few random subjects.
    """
    theta = unpooled[:, :LANES]
    anchor = theta[random.integers(len(theta), size=(4, LANES)), np.arange(LANES)].mean(axis=0)
    theta = anchor + np.repeat(_START_SPREADS, LANES // CHAINS)[:, None] * (theta - anchor)
    effects = np.zeros((LANES, population.design[0, 1:].size * theta.shape[-1]))
    owned = np.equal.outer(population.sd_of, np.arange(len(population.sd_rate)))
    variance = (theta.var(axis=0) @ owned / owned.sum(axis=0)).clip(1e-12)
    return np.hstack([theta.mean(axis=0), effects, variance**0.25]), np.ascontiguousarray(theta)


def restarts(population: Population, draws: Draws) -> np.ndarray:
    """[B] the chain from which each goes on: itself, unless it is caught on a negligible peak.

    The log mass of a chain's peak is taken as its mean log density plus its entropy. That is rough,
    so only a very wide gap counts, and peaks of similar mass are left for the gate to find.
    """
    coefficients, sd = population.split(to_hyper(population, draws.position))
    sd = sd[:, None, :, population.sd_of]
    offset = draws.theta - (population.design @ coefficients).swapaxes(1, 2)
    density = draws.log_likelihood - (np.square(offset / sd) / 2 + np.log(sd)).sum(axis=-1)
    entropy = np.log(offset.std(axis=0).clip(1e-300)).sum(axis=-1)
    mass = (density.mean(axis=0) + entropy).sum(axis=0)
    caught = mass < mass.max() - 20 - 3 * np.sqrt(offset[0, :, 0].size)
    source = np.arange(LANES)
    source[caught] = np.resize(source[~caught], caught.sum())
    return source


def allot_tries(theta: np.ndarray, least: int) -> np.ndarray:
    """[T] the subject of each jump, from ``theta[n, J, B, d]``.

    Everyone has the `least`, and about J more go to the few whose chains agree far less than most.
    """
    disagreement = (theta.mean(axis=0).var(axis=1) / theta.var(axis=(0, 2)).clip(1e-300)).max(-1)
    excess = (disagreement / np.median(disagreement).clip(1e-300) - 1.5).clip(0)
    extra = np.minimum(_EXTRA * excess, _MOST_EXTRA)
    extra *= min(1, max(len(extra), _MOST_EXTRA) / extra.sum().clip(1))
    return np.repeat(np.arange(len(extra)), least + np.rint(extra).astype(int))


def poorly_covered(
    population: Population, draws: Draws, mixture: Proposal
) -> tuple[np.ndarray, np.ndarray]:
    """Points ``[J, d, n]``, with weights ``[J, n]`` on those where a subject's mixture is too thin.

    A chain that reaches such a point, as on a minor peak, stays there for long.
    """
    coefficients, sd = population.split(to_hyper(population, draws.position.mean(axis=(0, 1))))
    points = draws.theta.transpose(1, 3, 0, 2).reshape(*draws.theta.shape[1::2], -1)
    z = (points - (population.design @ coefficients)[..., None]) / sd[population.sd_of, None]
    log_ratio = draws.log_likelihood.swapaxes(0, 1).reshape(len(points), -1)
    log_ratio = log_ratio - np.square(z).sum(axis=1) / 2 - mixture.log_density(points)
    chosen = log_ratio >= np.quantile(log_ratio, 1 - _POORLY_COVERED, axis=1, keepdims=True)
    return points, chosen / chosen.sum(axis=1, keepdims=True)


def fit_blocks(
    population: Population, position: np.ndarray, earlier: Blocks | None
) -> tuple[Blocks, np.ndarray]:
    """From ``position[n, B, h]``: a block of all entries, and one of those that go with each SD.

    Also [G] how often to take each of the latter, which is more often the slower it has mixed.
    """
    groups, size = np.arange(len(population.sd_rate)), population.size
    group_of = np.append(np.tile(population.sd_of, population.design.shape[1]), groups)
    members = [np.arange(size), *(np.flatnonzero(group_of == g) for g in groups)]
    covariance = np.cov(position.reshape(-1, size).T)
    shrinkage, variance = size / (size + len(position)), covariance.diagonal()
    precision = np.linalg.inv((1 - shrinkage) * covariance + np.diag(shrinkage * variance + 1e-18))
    root = np.zeros((len(members), size, size))
    for rows, own in zip(root, members, strict=True):
        rows[: len(own), own] = np.linalg.inv(np.linalg.cholesky(precision[np.ix_(own, own)]))
    blocks = Blocks(
        size=np.array([len(own) for own in members]),
        centre=position.mean(axis=(0, 1)),
        whitener=root @ precision,
        root=root,
        step_size=np.full(len(members), 0.5) if earlier is None else earlier.step_size,
    )
    slowness = variance / np.square(np.diff(position, axis=0)).mean(axis=(0, 1)).clip(1e-300)
    shares = np.array([slowness[own].max() for own in members[1:]]).clip(0.5, 100)
    return blocks, shares / shares.sum()


def fit_quadratics(theta: np.ndarray, log_likelihood: np.ndarray) -> Quadratics:
    """By least squares of ``log_likelihood[J, n]`` on ``theta[J, n, d]``, without negative axes."""
    curvature, slope = zip(*map(_fit_quadratic, theta, log_likelihood), strict=True)
    return Quadratics(np.array(curvature), np.array(slope))


def _fit_quadratic(theta: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
