"""Importance proposals: a mixture of multivariate Student-t for each of J data sets.

Points are held as ``[J, d, n]``, so that each coordinate is contiguous.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from scipy import special

from fastproto.kernels.lanes import WIDE
from fastproto.kernels.sampling.mixture import Components, normal_moments, student_log_density
from fastproto.kernels.sampling.resampling import resample
from fastproto.kernels.streams import Streams, lattice

_DF = 5  # degrees of freedom
_BANK = 2**15  # the least length of the evenly spread sequence from which points are taken
_BROAD_SHARE = 0.15  # of a mixture, given to one component that covers all the others
_EM_POINTS, _EM_STEPS = 2048, 12


@dataclass(frozen=True, eq=False)
class Proposal:
    share: np.ndarray  # [J, C]
    centre: np.ndarray  # [J, C, d]
    root: np.ndarray  # [J, C, d, d] lower Cholesky factors of the scale matrices

    @classmethod
    def fit(cls, points: np.ndarray, weights: np.ndarray) -> Self:
        """One component at the mean and covariance under normalised ``weights[J, n]``."""
        centre, covariance = _moments(points, weights)
        return cls(np.ones((len(points), 1)), centre[:, None], _root(covariance)[:, None])

    @classmethod
    def fit_equally(cls, theta: np.ndarray) -> Self:
        """`fit`, to one data set's equally weighted ``theta[n, d]``."""
        return cls.fit(theta.T[None], np.full((1, len(theta)), 1 / len(theta)))

    @classmethod
    def of_components(cls, centres: np.ndarray, scales: np.ndarray) -> Self:
        """For one data set, equal shares of ``centres[C, d]`` with scale matrices ``[C, d, d]``."""
        return cls(np.full((1, len(centres)), 1 / len(centres)), centres[None], _root(scales)[None])

    @classmethod
    def fit_mixture(
        cls, points: np.ndarray, weights: np.ndarray, components: int, streams: Streams
    ) -> Self:
        """`components` local components by EM, beside a broad one."""
        sets, d, _ = points.shape
        centre, covariance = _moments(points, weights)
        whole_lanes = points.shape[2] // len(WIDE) * len(WIDE)
        index = resample(streams.keys, weights, min(_EM_POINTS, whole_lanes))
        x = np.array([own.take(picks, axis=1) for own, picks in zip(points, index, strict=True)])
        # Each local covariance is shrunk towards the broad one, more so with few effective points.
        shrink = ((d + 2) * np.square(weights).sum(axis=1)).clip(1e-3)[:, None, None, None]
        share = np.full((sets, components), 1 / components)
        centres = x[:, :, :components].swapaxes(1, 2)
        roots = np.repeat(_root(covariance)[:, None], components, axis=1)
        for _ in range(_EM_STEPS):
            moments = normal_moments(x, _components(share, centres, roots))
            share = moments[..., 0, 0]
            moments = moments / share[..., None, None]
            step = moments[..., 0, 1:]
            centres = centres + step
            local = moments[..., 1:, 1:] - step[..., None] * step[..., None, :]
            mass = share[..., None, None]
            roots = _root((mass * local + shrink * covariance[:, None]) / (mass + shrink))
        return cls(
            np.column_stack([np.full(sets, _BROAD_SHARE), (1 - _BROAD_SHARE) * share]),
            np.concatenate([centre[:, None], centres], axis=1),
            np.concatenate([1.3 * _root(covariance)[:, None], roots], axis=1),
        )

    @classmethod
    def fit_draws(cls, theta: np.ndarray, components: int, streams: Streams) -> Self:
        """`fit_mixture`, to equally weighted ``theta[J, n, d]``."""
        weights = np.full(theta.shape[:2], 1 / theta.shape[1])
        return cls.fit_mixture(np.ascontiguousarray(theta.mT), weights, components, streams)

    def blend(self, other: Self, weight: float) -> Self:
        """This mixture's components and, with that share, the other's."""
        return type(self)(
            np.hstack([(1 - weight) * self.share, weight * other.share]),
            np.hstack([self.centre, other.centre]),
            np.hstack([self.root, other.root]),
        )

    def reweighted(self, points: np.ndarray) -> Self:
        """For one data set, an EM step of the shares on ``points[d, n]``. Idle components go."""
        [share] = normal_moments(points[None], self.components)[..., 0, 0]
        used = share > min(0.5 / points.shape[1], share.max() / 2)
        shares = share[None, used] / share[used].sum()
        return type(self)(shares, self.centre[:, used], self.root[:, used])

    def whiteners_at(self, theta: np.ndarray) -> np.ndarray:
        """For one data set, [n, d, d] of the component that is densest at each ``theta[n, d]``."""
        [height], [centre], [whitener] = self.components
        squared = np.square(whitener @ (theta.T - centre[..., None])).sum(axis=1)
        return whitener[(height[:, None] + _log_student(squared, theta.shape[1])).argmax(axis=0)]

    @cached_property
    def components(self) -> Components:
        return _components(self.share, self.centre, self.root)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """[J, n] at ``points[J, d, n]``."""
        return _log_mixture(np.ascontiguousarray(points), self.components)

    def take(self, index: Any) -> Self:
        return type(self)(self.share[index], self.centre[index], self.root[index])

    def draw_independently(self, n: int, random: np.random.RandomState) -> np.ndarray:
        """[n, d] for the first data set, as a Metropolis-Hastings step needs them."""
        c = np.searchsorted(self.share[0].cumsum()[:-1], random.random_sample(n))
        spread = np.sqrt(_DF / random.chisquare(_DF, (n, 1)))
        standard = spread * random.standard_normal((n, self.centre.shape[-1]))
        return self.centre[0, c] + np.matvec(self.root[0, c], standard)

    def draw(self, n: int, streams: Streams) -> tuple[np.ndarray, np.ndarray]:
        """Points ``[J, d, n]`` and their log density ``[J, n]``.

        Each data set takes a random run of one evenly spread sequence, and rotates it at random.
        Without that, the sequence's own unevenness would bias every fit in the same way.
        """
        sets, components, d = self.centre.shape
        size = max(_BANK, 1 << (n - 1).bit_length())
        start = (streams.uniform(1)[:, 0] * size).astype(int)
        runs = np.lib.stride_tricks.sliding_window_view(_bank(d, size), n, axis=1).swapaxes(0, 1)
        standard = runs[start]
        roots = self.root @ _rotations(streams.fork("rotation"), d)[:, None]
        if components == 1:
            points = roots[:, 0] @ standard[:, :d]
            points += self.centre[:, 0, :, None]
            return points, standard[:, d] - _log_determinant(self.root)
        ends = np.rint(self.share.cumsum(axis=1) * n).astype(int)
        counts = np.diff(ends, prepend=0)
        points = np.empty((sets, d, n))
        for j, c in np.ndindex(sets, components):
            mine = slice(ends[j, c] - counts[j, c], ends[j, c])
            points[j, :, mine] = roots[j, c] @ standard[j, :d, mine] + self.centre[j, c, :, None]
        return points, _log_mixture(points, _components(counts / n, self.centre, self.root))


def _log_mixture(points: np.ndarray, parts: Components) -> np.ndarray:
    return student_log_density(points, parts, _DF) + _log_student(np.zeros(1), points.shape[1])


@lru_cache(maxsize=6)
def _bank(d: int, size: int) -> np.ndarray:
    """[d + 1, 2·size] standard t points above their log density, twice over so that runs wrap."""
    uniforms = lattice(size, d + 1)
    # Every run is evenly spread in radius, and the whole bank has each quantile exactly once.
    squared = d * special.fdtri(d, _DF, (uniforms[0].argsort().argsort() + 0.5) / size)
    direction = special.ndtri(uniforms[1:])
    points = direction * np.sqrt(squared / np.square(direction).sum(axis=0))
    return np.tile(np.vstack([points, _log_student(squared, d)]), 2)


def _rotations(streams: Streams, d: int) -> np.ndarray:
    """[J, d, d] orthogonal matrices, uniformly distributed."""
    q, r = np.linalg.qr(streams.normal(d * d).reshape(-1, d, d))
    return q * np.sign(r.diagonal(axis1=1, axis2=2))[:, None]


def _log_student(squared_distance: np.ndarray, d: int) -> np.ndarray:
    power = (_DF + d) / 2
    constant = special.gammaln(power) - special.gammaln(_DF / 2) - d / 2 * np.log(_DF * np.pi)
    return constant - power * np.log1p(squared_distance / _DF)


def _moments(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = points @ weights[..., None]
    offsets = points - centre
    return centre[..., 0], (offsets * weights[..., None, :]) @ offsets.swapaxes(-1, -2)


def _root(covariance: np.ndarray) -> np.ndarray:
    identity = np.eye(covariance.shape[-1])
    return np.linalg.cholesky(covariance + identity * (1e-9 * covariance + 1e-24))


def _log_determinant(root: np.ndarray) -> np.ndarray:
    return np.log(np.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)


def _components(share: np.ndarray, centre: np.ndarray, root: np.ndarray) -> Components:
    height = np.log(share.clip(1e-300)) - _log_determinant(root)
    return Components(*map(np.ascontiguousarray, (height, centre, np.linalg.inv(root))))
