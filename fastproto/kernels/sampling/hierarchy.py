"""A population's log density and gradient, in coordinates that are nearly standard normal.

Subject j has θ = μ + s·η with η ~ Normal(0, I), where μ is its row of the design times the
coefficients and s holds the population SDs. If its log-likelihood were h·θ − θ'Λθ/2, η would be
normal with precision A = I + SΛS = LL' and mean A⁻¹b, where S = diag(s) and b = S(h − Λμ). So the
sampler moves z, and

    η = L'⁻¹(L⁻¹b + z).

That is the non-centred form where the trials say little or s is small, the centred form where they
say much, and the right blend in between. It is a change of variables, so it is exact for any Λ, h.

The sampler's position is three blocks: the coefficients, standardised by a spread that grows with
s; each SD, as the normal quantile of its place in its prior; and each subject's z.
"""

import math
from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import kernel, step

_ROOT_HALF, _ROOT_TAU = math.sqrt(0.5), math.sqrt(math.tau)


class Frame(NamedTuple):
    """A change of variables, for J subjects, C columns of the design and d coordinates.

    Coefficient (c, k) is centre + (root·u)/√(firmness + reach/(s² + noise)).
    """

    design: np.ndarray  # [J, C], the first column ones
    sd_of: np.ndarray  # [d] which SD each coordinate has
    sd_rate: np.ndarray  # [G] of each SD's exponential prior
    effect_sd: np.ndarray  # [d] of the normal prior of each effect on a coordinate
    curvature: np.ndarray  # [J, d, d] Λ, positive semi-definite
    pull: np.ndarray  # [J, d] h
    centre: np.ndarray  # [C, d]
    root: np.ndarray  # [C·d, C·d] lower triangular
    firmness: np.ndarray  # [C, d] prior precision
    reach: np.ndarray  # [C] the sum of squares of each column
    noise: np.ndarray  # [d] the variance with which trials measure a subject


class Point(NamedTuple):
    """What `place` works out from a position, and `pull_back` needs again."""

    coefficients: np.ndarray  # [C, d] the population mean, then the effects
    sd: np.ndarray  # [G]
    theta: np.ndarray  # [J, d]
    factor: np.ndarray  # [J, d, d] L
    subject: np.ndarray  # [J, 3, d] rows ETA, SHIFT and TUG
    work: np.ndarray  # [C + d + 3, d]


ETA, SHIFT, TUG = 0, 1, 2  # η, L⁻¹b and h − Λμ


def new_point(frame: Frame) -> Point:
    (subjects, columns), d = frame.design.shape, len(frame.sd_of)
    return Point(
        np.empty((columns, d)),
        np.empty(frame.sd_of.max() + 1),
        np.empty((subjects, d)),
        np.empty((subjects, d, d)),
        np.empty((subjects, 3, d)),
        np.empty((columns + d + 3, d)),
    )


@step
def _solve_lower(factor: np.ndarray, x: np.ndarray) -> None:
    for i in range(len(x)):
        total = x[i]
        for k in range(i):
            total -= factor[i, k] * x[k]
        x[i] = total / factor[i, i]


@step
def _solve_upper(factor: np.ndarray, x: np.ndarray) -> None:
    for i in range(len(x) - 1, -1, -1):
        total = x[i]
        for k in range(i + 1, len(x)):
            total -= factor[k, i] * x[k]
        x[i] = total / factor[i, i]


@step
def _precision(frame: Frame, sd: float, c: int, k: int) -> float:
    return frame.firmness[c, k] + frame.reach[c] / (sd * sd + frame.noise[k])


@step
def _place(frame: Frame, x: np.ndarray, point: Point) -> float:
    columns, d = frame.centre.shape
    first_sd = columns * d
    first_z = first_sd + len(point.sd)
    total = 0.0
    for g in range(len(point.sd)):
        u = x[first_sd + g]
        tail = 0.5 * math.erfc(abs(u) * _ROOT_HALF)
        point.sd[g] = -(math.log(tail) if u > 0 else math.log1p(-tail)) / frame.sd_rate[g]
        total -= 0.5 * u * u
    s = point.work[0]
    for k in range(d):
        s[k] = point.sd[frame.sd_of[k]]
    for c in range(columns):
        for k in range(d):
            mixed = 0.0
            for i in range(c * d + k + 1):
                mixed += frame.root[c * d + k, i] * x[i]
            precision = _precision(frame, s[k], c, k)
            point.coefficients[c, k] = frame.centre[c, k] + mixed / math.sqrt(precision)
            total -= 0.5 * math.log(precision)
            if c:
                total -= 0.5 * (point.coefficients[c, k] / frame.effect_sd[k]) ** 2
    for j in range(len(point.theta)):
        theta, factor, curvature = point.theta[j], point.factor[j], frame.curvature[j]
        eta, shift, tug = point.subject[j, ETA], point.subject[j, SHIFT], point.subject[j, TUG]
        for k in range(d):
            theta[k] = 0.0
            for c in range(columns):
                theta[k] += frame.design[j, c] * point.coefficients[c, k]
        determinant = 1.0
        for i in range(d):
            tug[i] = frame.pull[j, i]
            for k in range(d):
                tug[i] -= curvature[i, k] * theta[k]
            shift[i] = s[i] * tug[i]
            for k in range(i + 1):
                entry = s[i] * curvature[i, k] * s[k]
                for m in range(k):
                    entry -= factor[i, m] * factor[k, m]
                factor[i, k] = math.sqrt(1.0 + entry) if k == i else entry / factor[k, k]
            determinant *= factor[i, i]
        _solve_lower(factor, shift)
        for k in range(d):
            eta[k] = shift[k] + x[first_z + j * d + k]
        _solve_upper(factor, eta)
        for k in range(d):
            theta[k] += s[k] * eta[k]
            total -= 0.5 * eta[k] * eta[k]
        total -= math.log(determinant)
    return total


@kernel
def place(frame: Frame, x: np.ndarray, point: Point) -> float:
    """Fill `point` from the position x.

    Returns its log density up to a constant, without the likelihood and the prior of the mean.
    """
    return _place(frame, x, point)


@kernel
def place_all(
    frame: Frame, xs: np.ndarray, point: Point, hyper: np.ndarray, theta: np.ndarray
) -> None:
    """For S positions, fill ``hyper[S, h]`` (coefficients, then log SDs) and ``theta[S, J, d]``."""
    columns, d = frame.centre.shape
    for i in range(len(xs)):
        _place(frame, xs[i], point)
        for k in range(d):
            for c in range(columns):
                hyper[i, c * d + k] = point.coefficients[c, k]
            for j in range(len(point.theta)):
                theta[i, j, k] = point.theta[j, k]
        for g in range(len(point.sd)):
            hyper[i, columns * d + g] = math.log(point.sd[g])


@step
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
def pull_back(
    frame: Frame,
    x: np.ndarray,
    point: Point,
    likelihood: tuple[np.ndarray, np.ndarray],
    prior: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
) -> float:
    """Fill `out` with the gradient of the whole log density at x, by the chain rule in reverse.

    `likelihood` is the value [J] and gradient [J, d] at the subjects that `place` gave, and `prior`
    is those, [1] and [1, d], of the mean. Returns the sum of the values. A name that ends in
    ``_bar`` is the gradient with respect to that quantity.
    """
    columns, d = frame.centre.shape
    first_sd = columns * d
    first_z = first_sd + len(point.sd)
    s, s_bar, b_bar = point.work[0], point.work[1], point.work[2]
    factor_bar, coefficients_bar = point.work[3 : 3 + d], point.work[3 + d :]
    total = prior[0][0]
    for k in range(d):
        s_bar[k] = 0.0
        coefficients_bar[0, k] = prior[1][0, k]
        for c in range(1, columns):
            coefficients_bar[c, k] = -point.coefficients[c, k] / frame.effect_sd[k] ** 2
    for j in range(len(point.theta)):
        total += likelihood[0][j]
        theta_bar, factor, curvature = likelihood[1][j], point.factor[j], frame.curvature[j]
        eta, shift, tug = point.subject[j, ETA], point.subject[j, SHIFT], point.subject[j, TUG]
        z_bar = out[first_z + j * d : first_z + (j + 1) * d]
        for k in range(d):
            z_bar[k] = s[k] * theta_bar[k] - eta[k]
        _solve_lower(factor, z_bar)
        for k in range(d):
            b_bar[k] = z_bar[k]
        _solve_upper(factor, b_bar)
        for i in range(d):
            for k in range(i + 1):
                factor_bar[i, k] = -eta[i] * z_bar[k] - b_bar[i] * shift[k]
            factor_bar[i, i] -= 1.0 / factor[i, i]
        _back_through_cholesky(factor, factor_bar)
        for i in range(d):
            s_bar[i] += theta_bar[i] * eta[i] + b_bar[i] * tug[i]
            for k in range(i + 1):
                s_bar[i] += factor_bar[i, k] * curvature[i, k] * s[k]
                s_bar[k] += factor_bar[i, k] * curvature[i, k] * s[i]
            mean_bar = theta_bar[i]
            for k in range(d):
                mean_bar -= curvature[i, k] * s[k] * b_bar[k]
            for c in range(columns):
                coefficients_bar[c, i] += frame.design[j, c] * mean_bar
    for i in range(first_z):
        out[i] = 0.0
    for c in range(columns):
        for k in range(d):
            precision = _precision(frame, s[k], c, k)
            mixed_bar = coefficients_bar[c, k] / math.sqrt(precision)
            for i in range(c * d + k + 1):
                out[i] += frame.root[c * d + k, i] * mixed_bar
            widening = frame.reach[c] * s[k] / (precision * (s[k] * s[k] + frame.noise[k]) ** 2)
            offset = point.coefficients[c, k] - frame.centre[c, k]
            s_bar[k] += (1.0 + coefficients_bar[c, k] * offset) * widening
    for k in range(d):
        out[first_sd + frame.sd_of[k]] += s_bar[k]
    for g in range(len(point.sd)):
        u, rate = x[first_sd + g], frame.sd_rate[g]
        slope = math.exp(rate * point.sd[g] - 0.5 * u * u) / (rate * _ROOT_TAU)
        out[first_sd + g] = out[first_sd + g] * slope - u
    return total
