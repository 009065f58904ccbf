"""A population's log density and gradient, in coordinates that are nearly standard normal.

Each subject is held as the z of `fastproto.kernels.sampling.conditionals`. The position of NUTS is
three blocks: the coefficients, standardised by a spread that grows with the SDs s; each SD, as the
normal quantile of its prior probability; and each subject's z.
"""

import math
from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import inlined, kernel
from fastproto.kernels.sampling.conditionals import Quadratics, condition, solve_lower, solve_upper

_ROOT_HALF, _ROOT_TAU = math.sqrt(0.5), math.sqrt(math.tau)


class Transform(NamedTuple):
    """A change of variables, for J subjects, C columns of the design and d coordinates.

    Coefficient (c, k) is centre + (root·u)/√(prior_precision + sum_of_squares/(s² + noise)).
    """

    design: np.ndarray  # [J, C], the first column ones
    sd_of: np.ndarray  # [d] which SD each coordinate has
    sd_rate: np.ndarray  # [G] of each SD's exponential prior
    effect_sd: np.ndarray  # [d] of the normal prior of each effect on a coordinate
    quadratics: Quadratics
    centre: np.ndarray  # [C, d]
    root: np.ndarray  # [C·d, C·d] lower triangular
    prior_precision: np.ndarray  # [C, d]
    sum_of_squares: np.ndarray  # [C] of each column
    noise: np.ndarray  # [d] the variance with which trials measure a subject


class Point(NamedTuple):
    """What `forward` works out from a position, and `backward` needs again."""

    coefficients: np.ndarray  # [C, d] the population mean, then the effects
    sd: np.ndarray  # [G]
    theta: np.ndarray  # [J, d]
    factor: np.ndarray  # [J, d, d] L
    subject: np.ndarray  # [J, 2, d] rows ETA and SHIFT
    work: np.ndarray  # [C + d + 3, d]


ETA, SHIFT = 0, 1  # η and L⁻¹b


def new_point(transform: Transform) -> Point:
    (subjects, columns), d = transform.design.shape, len(transform.sd_of)
    return Point(
        np.empty((columns, d)),
        np.empty(transform.sd_of.max() + 1),
        np.empty((subjects, d)),
        np.empty((subjects, d, d)),
        np.empty((subjects, 2, d)),
        np.empty((columns + d + 3, d)),
    )


@inlined
def _precision(transform: Transform, sd: float, c: int, k: int) -> float:
    return transform.prior_precision[c, k] + transform.sum_of_squares[c] / (
        sd * sd + transform.noise[k]
    )


@inlined
def _forward(transform: Transform, x: np.ndarray, point: Point) -> float:
    columns, d = transform.centre.shape
    first_sd = columns * d
    first_z = first_sd + len(point.sd)
    total = 0.0
    for g in range(len(point.sd)):
        u = x[first_sd + g]
        tail = 0.5 * math.erfc(abs(u) * _ROOT_HALF)
        point.sd[g] = -(math.log(tail) if u > 0 else math.log1p(-tail)) / transform.sd_rate[g]
        total -= 0.5 * u * u
    s = point.work[0]
    for k in range(d):
        s[k] = point.sd[transform.sd_of[k]]
    for c in range(columns):
        for k in range(d):
            mixed = 0.0
            for i in range(c * d + k + 1):
                mixed += transform.root[c * d + k, i] * x[i]
            precision = _precision(transform, s[k], c, k)
            point.coefficients[c, k] = transform.centre[c, k] + mixed / math.sqrt(precision)
            total -= 0.5 * math.log(precision)
            if c:
                total -= 0.5 * (point.coefficients[c, k] / transform.effect_sd[k]) ** 2
    for j in range(len(point.theta)):
        theta, factor = point.theta[j], point.factor[j]
        eta, shift = point.subject[j, ETA], point.subject[j, SHIFT]
        for k in range(d):
            theta[k] = 0.0
            for c in range(columns):
                theta[k] += transform.design[j, c] * point.coefficients[c, k]
        determinant = condition(transform.quadratics, j, theta, s, factor, shift)
        for k in range(d):
            eta[k] = shift[k] + x[first_z + j * d + k]
        solve_upper(factor, eta)
        for k in range(d):
            theta[k] += s[k] * eta[k]
            total -= 0.5 * eta[k] * eta[k]
        total -= math.log(determinant)
    return total


@kernel
def forward(transform: Transform, x: np.ndarray, point: Point) -> float:
    """Fill `point` from the position x.

    Returns its log density up to a constant, without the likelihood and the prior of the mean.
    """
    return _forward(transform, x, point)


@kernel
def forward_all(
    transform: Transform, xs: np.ndarray, point: Point, hyper: np.ndarray, theta: np.ndarray
) -> None:
    """For S positions, fill ``hyper[S, h]`` (coefficients, then log SDs) and ``theta[S, J, d]``."""
    columns, d = transform.centre.shape
    for i in range(len(xs)):
        _forward(transform, xs[i], point)
        for k in range(d):
            for c in range(columns):
                hyper[i, c * d + k] = point.coefficients[c, k]
            for j in range(len(point.theta)):
                theta[i, j, k] = point.theta[j, k]
        for g in range(len(point.sd)):
            hyper[i, columns * d + g] = math.log(point.sd[g])


@inlined
def _back_through_cholesky(factor: np.ndarray, bar: np.ndarray) -> None:
    """Turn the gradient in the lower triangle of L into that in the lower triangle of A."""
    for i in range(len(factor) - 1, -1, -1):
        for k in range(i, -1, -1):
            entry = bar[i, k] / factor[k, k]
            if k == i:
                entry *= 0.5
            else:
                bar[k, k] -= entry * factor[i, k]
            bar[i, k] = entry
            for m in range(k):
                bar[i, m] -= entry * factor[k, m]
                bar[k, m] -= entry * factor[i, m]


@kernel
def backward(
    transform: Transform,
    x: np.ndarray,
    point: Point,
    likelihood: tuple[np.ndarray, np.ndarray],
    prior: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
) -> float:
    """Fill `out` with the gradient of the whole log density at x, by the chain rule in reverse.

    `likelihood` is the value [J] and gradient [J, d] at the subjects that `forward` gave, and
    `prior` is those, [1] and [1, d], of the mean. Returns the sum of the values. A name that ends
    in ``_bar`` is the gradient with respect to that quantity.
    """
    columns, d = transform.centre.shape
    first_sd = columns * d
    first_z = first_sd + len(point.sd)
    s, s_bar, b_bar = point.work[0], point.work[1], point.work[2]
    factor_bar, coefficients_bar = point.work[3 : 3 + d], point.work[3 + d :]
    total = prior[0][0]
    for k in range(d):
        s_bar[k] = 0.0
        coefficients_bar[0, k] = prior[1][0, k]
        for c in range(1, columns):
            coefficients_bar[c, k] = -point.coefficients[c, k] / transform.effect_sd[k] ** 2
    for j in range(len(point.theta)):
        total += likelihood[0][j]
        theta_bar, factor = likelihood[1][j], point.factor[j]
        curvature = transform.quadratics.curvature[j]
        eta, shift = point.subject[j, ETA], point.subject[j, SHIFT]
        z_bar = out[first_z + j * d : first_z + (j + 1) * d]
        for k in range(d):
            z_bar[k] = s[k] * theta_bar[k] - eta[k]
        solve_lower(factor, z_bar)
        for k in range(d):
            b_bar[k] = z_bar[k]
        solve_upper(factor, b_bar)
        for i in range(d):
            for k in range(i + 1):
                factor_bar[i, k] = -eta[i] * z_bar[k] - b_bar[i] * shift[k]
            factor_bar[i, i] -= 1.0 / factor[i, i]
        _back_through_cholesky(factor, factor_bar)
        for i in range(d):
            slope = transform.quadratics.slope[j, i]
            for k in range(d):
                slope -= curvature[i, k] * (point.theta[j, k] - s[k] * eta[k])
            s_bar[i] += theta_bar[i] * eta[i] + b_bar[i] * slope
            for k in range(i + 1):
                s_bar[i] += factor_bar[i, k] * curvature[i, k] * s[k]
                s_bar[k] += factor_bar[i, k] * curvature[i, k] * s[i]
            mean_bar = theta_bar[i]
            for k in range(d):
                mean_bar -= curvature[i, k] * s[k] * b_bar[k]
            for c in range(columns):
                coefficients_bar[c, i] += transform.design[j, c] * mean_bar
    for i in range(first_z):
        out[i] = 0.0
    for c in range(columns):
        for k in range(d):
            precision = _precision(transform, s[k], c, k)
            mixed_bar = coefficients_bar[c, k] / math.sqrt(precision)
            for i in range(c * d + k + 1):
                out[i] += transform.root[c * d + k, i] * mixed_bar
            widening = (
                transform.sum_of_squares[c]
                * s[k]
                / (precision * (s[k] * s[k] + transform.noise[k]) ** 2)
            )
            offset = point.coefficients[c, k] - transform.centre[c, k]
            s_bar[k] += (1.0 + coefficients_bar[c, k] * offset) * widening
    for k in range(d):
        out[first_sd + transform.sd_of[k]] += s_bar[k]
    for g in range(len(point.sd)):
        u, rate = x[first_sd + g], transform.sd_rate[g]
        slope = math.exp(rate * point.sd[g] - 0.5 * u * u) / (rate * _ROOT_TAU)
        out[first_sd + g] = out[first_sd + g] * slope - u
    return total
