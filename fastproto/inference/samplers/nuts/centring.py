"""The coordinates in which NUTS samples a population, and its density there.

The coordinates are fitted approximately. They affect mixing, but not the target distribution.
"""

import numpy as np

from fastproto.inference.samplers.nuts.hamiltonian import Density
from fastproto.kernels.sampling.conditionals import Quadratics
from fastproto.kernels.sampling.hierarchy import (
    Transform,
    backward,
    forward,
    forward_all,
    new_point,
)
from fastproto.models.gradients import prior_gradient
from fastproto.models.population import Population

_POINTS = 16  # draws of each subject, for each coordinate, at which the gradient is taken


def fit_transform(population: Population, theta: np.ndarray, sd: np.ndarray) -> Transform:
    """Fit the transform to the subjects' draws ``theta[S, J, d]`` and population SDs ``sd[G]``."""
    design, (prior_mean, prior_precision) = population.design, population.normal_approximation
    columns, d = design.shape[1], theta.shape[-1]
    curvature, slope = _quadratics(population, theta[:: max(len(theta) // (_POINTS * d), 1)])
    variance = np.square(sd[population.covariance.sd_of])
    # With the subjects integrated out, the coefficients are a weighted regression.
    shrinkage = np.linalg.inv(np.eye(d) + curvature * variance)
    weight = shrinkage @ curvature
    precision = np.einsum("ja,jb,jkl->akbl", design, design, weight).reshape(columns * d, -1)
    covariance = np.linalg.inv(precision + np.diag(prior_precision.ravel()))
    information = design.T @ np.matvec(shrinkage, slope) + prior_precision * prior_mean
    noise = (1 / weight.diagonal(axis1=1, axis2=2).mean(axis=0).clip(1e-9) - variance).clip(1e-12)
    sum_of_squares = np.square(design).sum(axis=0)
    narrowing = np.sqrt(prior_precision + sum_of_squares[:, None] / (variance + noise)).ravel()
    return Transform(
        design=design,
        sd_of=population.covariance.sd_of,
        sd_rate=population.covariance.sd_rate,
        effect_sd=population.effect_sd,
        quadratics=Quadratics(curvature, slope),
        centre=(covariance @ information.ravel()).reshape(columns, d),
        root=np.linalg.cholesky((covariance + covariance.T) / 2) * narrowing[:, None],
        prior_precision=prior_precision,
        sum_of_squares=sum_of_squares,
        noise=noise,
    )


def new_density(population: Population, transform: Transform) -> Density:
    """The log posterior at a position, up to a constant. Each thread needs its own."""
    point = new_point(transform)
    likelihood = population.bound.gradient()
    prior = prior_gradient(population.space)

    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        gradient, total = np.empty(len(x)), forward(transform, x, point)
        terms = likelihood(point.theta), prior(point.coefficients[:1])
        return total + backward(transform, x, point, *terms, gradient), gradient

    return evaluate


def to_draws(transform: Transform, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """hyper[S, h] and theta[S, J, d], at ``positions[..., size]``."""
    positions = np.ascontiguousarray(positions).reshape(-1, positions.shape[-1])
    point = new_point(transform)
    hyper = np.empty((len(positions), point.coefficients.size + point.sd.size))
    theta = np.empty((len(positions), *point.theta.shape))
    forward_all(transform, positions, point, hyper, theta)
    return hyper, theta


def _quadratics(population: Population, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's Λ [J, d, d] and h [J, d], by regressing its gradient on ``theta[n, J, d]``."""
    gradient = population.bound.gradient()
    slopes = np.array([gradient(np.ascontiguousarray(point))[1].copy() for point in theta])
    slopes = np.nan_to_num(slopes, nan=0, posinf=0, neginf=0)
    centre, scale = theta.mean(axis=0), theta.std(axis=0).clip(1e-9)
    x, y = ((theta - centre) / scale).swapaxes(0, 1), (slopes * scale).swapaxes(0, 1)
    fitted = -np.linalg.solve(x.mT @ x + 1e-6 * np.eye(x.shape[-1]), x.mT @ y)
    sizes, axes = np.linalg.eigh((fitted + fitted.mT) / 2)
    curvature = (axes * sizes.clip(0)[:, None]) @ axes.mT / (scale[:, None] * scale[:, :, None])
    return curvature, slopes.mean(axis=0) + np.matvec(curvature, centre)
