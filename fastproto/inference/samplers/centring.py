"""Choosing the coordinates in which NUTS samples a population.

Everything here is an approximation that decides how fast the sampler mixes, never what it samples.
"""

import numpy as np

from fastproto.kernels.sampling.hierarchy import Frame
from fastproto.models.population import Population

_POINTS = 16  # draws of each subject, for each coordinate, at which the gradient is taken


def fit_frame(population: Population, theta: np.ndarray, sd: np.ndarray) -> Frame:
    """A frame for subjects near the draws ``theta[S, J, d]``, and population SDs near ``sd[G]``."""
    design, prior = population.design, population.space.prior_points
    columns, d = design.shape[1], theta.shape[-1]
    curvature, pull = _quadratics(population, theta[:: max(len(theta) // (_POINTS * d), 1)])
    variance = np.square(sd[population.sd_of])
    firmness = np.vstack([1 / prior.var(axis=0), *[population.effect_sd**-2] * (columns - 1)])
    # With the subjects integrated out, the coefficients are a weighted regression.
    blur = np.linalg.inv(np.eye(d) + curvature * variance)
    weight = blur @ curvature
    precision = np.einsum("ja,jb,jkl->akbl", design, design, weight).reshape(columns * d, -1)
    covariance = np.linalg.inv(precision + np.diag(firmness.ravel()))
    drawn = design.T @ np.matvec(blur, pull)
    drawn[0] += firmness[0] * prior.mean(axis=0)
    noise = (1 / weight.diagonal(axis1=1, axis2=2).mean(axis=0).clip(1e-9) - variance).clip(1e-12)
    reach = np.square(design).sum(axis=0)
    narrowing = np.sqrt(firmness + reach[:, None] / (variance + noise)).ravel()
    return Frame(
        design=design,
        sd_of=population.sd_of,
        sd_rate=population.sd_rate,
        effect_sd=population.effect_sd,
        curvature=curvature,
        pull=pull,
        centre=(covariance @ drawn.ravel()).reshape(columns, d),
        root=np.linalg.cholesky((covariance + covariance.T) / 2) * narrowing[:, None],
        firmness=firmness,
        reach=reach,
        noise=noise,
    )


def _quadratics(population: Population, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's Λ [J, d, d] and h [J, d], by regressing its gradient on ``theta[n, J, d]``."""
    gradient = population.model.gradient(population.trials)
    slopes = np.array([gradient(np.ascontiguousarray(point))[1].copy() for point in theta])
    slopes = np.nan_to_num(slopes, nan=0, posinf=0, neginf=0)
    centre, scale = theta.mean(axis=0), theta.std(axis=0).clip(1e-9)
    x, y = ((theta - centre) / scale).swapaxes(0, 1), (slopes * scale).swapaxes(0, 1)
    fitted = -np.linalg.solve(x.mT @ x + 1e-6 * np.eye(x.shape[-1]), x.mT @ y)
    sizes, axes = np.linalg.eigh((fitted + fitted.mT) / 2)
    curvature = (axes * sizes.clip(0)[:, None]) @ axes.mT / (scale[:, None] * scale[:, :, None])
    return curvature, slopes.mean(axis=0) + np.matvec(curvature, centre)
