"""Importance proposals: a mixture of multivariate Student-t for each of J data sets.

Points are held as ``[J, d, n]``, so that each coordinate is contiguous.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from scipy import special

from fastproto.kernels.sampling import mixture
from fastproto.kernels.sampling.mixture import Components, expectation_maximisation
from fastproto.kernels.sampling.resampling import resample
from fastproto.kernels.streams import Streams, lattice

_BANK = 2**15  # the least length of the low-discrepancy sequence from which points are taken
_BROAD_SHARE = 0.15  # of a mixture, given to one component that covers all the others
_EM_POINTS = 512  # at most, for each of the first four coordinates
EM_STEPS = 12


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
        cls,
        points: np.ndarray,
        weights: np.ndarray,
        components: int,
        streams: Streams,
        *,
        steps: int = EM_STEPS,
    ) -> Self:
        """`components` local components, fitted by so many `steps` of EM, beside a broad one."""
        sets, d, n = points.shape
        centre, covariance = _moments(points, weights)
        # Each local covariance is shrunk towards the broad one, more so with few effective points.
        prior = covariance, ((d + 2) * np.vecdot(weights, weights)).clip(1e-3)
        if n > (most := _EM_POINTS * min(d, 4)):
            points = resample(streams.fork("subsample").keys, points, weights, most)
            weights = np.full((sets, most), 1 / most)
        root = _root(covariance)[:, None]
        start = (
            np.full((sets, components), 1 / components),
            resample(streams.keys, points, weights, components).mT,
            root.repeat(components, axis=1),
        )
        share, centres, roots = expectation_maximisation(points, weights, start, steps, prior)
        return cls(
            np.column_stack([np.full(sets, _BROAD_SHARE), (1 - _BROAD_SHARE) * share]),
            np.concatenate([centre[:, None], centres], axis=1),
            np.concatenate([1.3 * root, roots], axis=1),
        )

    @classmethod
    def fit_draws(cls, theta: np.ndarray, components: int, streams: Streams) -> Self:
        """`fit_mixture`, to equally weighted ``theta[J, n, d]``."""
        weights = np.full(theta.shape[:2], 1 / theta.shape[1])
        return cls.fit_mixture(np.ascontiguousarray(theta.mT), weights, components, streams)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the proposals of separate data sets, which have equally many components."""
        fields = zip(*((x.share, x.centre, x.root) for x in parts), strict=True)
        return cls(*map(np.concatenate, fields))

    def blend(self, other: Self, weight: float) -> Self:
        """This mixture's components and, with that share, the other's."""
        return type(self)(
            np.hstack([(1 - weight) * self.share, weight * other.share]),
            np.hstack([self.centre, other.centre]),
            np.hstack([self.root, other.root]),
        )

    def reweighted(self, points: np.ndarray) -> Self:
        """For one data set, two EM steps of the shares on ``points[d, n]``.

        Components that are left with a negligible share are dropped.
        """
        equal = np.full((1, points.shape[1]), 1 / points.shape[1])
        start = self.share, self.centre, self.root
        [share], _, _ = expectation_maximisation(points[None], equal, start, 2)
        used = share > min(0.5 / points.shape[1], share.max() / 2)
        shares = share[None, used] / share[used].sum()
        return type(self)(shares, self.centre[:, used], self.root[:, used])

    def whiteners_at(self, theta: np.ndarray) -> np.ndarray:
        """For one data set, [n, d, d] of the component that is densest at each ``theta[n, d]``."""
        [height], [centre], [whitener] = self.components
        white, d = whitener @ (theta.T - centre[..., None]), theta.shape[1]
        # The density is this to the power −(df + d) / 2.
        base = (df := _degrees_of_freedom(d)) + np.einsum("can,can->cn", white, white)
        return whitener[(base * np.exp(-2 / (df + d) * height)[:, None]).argmin(axis=0)]

    @cached_property
    def components(self) -> Components:
        return _components(self.share, self.centre, self.root)

    @property
    def log_peaks(self) -> np.ndarray:
        """[J, C] each component's term in the log density at its own centre."""
        return self.components.log_height + _log_student(0.0, self.centre.shape[2])

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """[J, n] at ``points[J, d, n]``."""
        return _log_mixture(np.ascontiguousarray(points), self.components)

    def take(self, index: Any) -> Self:
        return type(self)(self.share[index], self.centre[index], self.root[index])

    def draw_independently(
        self, n: int, random: np.random.Generator | np.random.RandomState
    ) -> np.ndarray:
        """Points ``[J, d, n]`` that are independent, as a Metropolis-Hastings step needs them."""
        sets, components, d = self.centre.shape
        chosen = _categorical(self.share[..., None], random.random((sets, 1, n)))[:, 0]
        chosen += components * np.arange(sets)[:, None]
        centre, root = self.centre.reshape(-1, d)[chosen], self.root.reshape(-1, d, d)[chosen]
        df = _degrees_of_freedom(d)
        standard = random.standard_normal((sets, n, d))
        standard *= np.sqrt(df / random.chisquare(df, (sets, n, 1)))
        return np.asarray(centre + np.einsum("jnab,jnb->jna", root, standard)).mT

    def crank_nicolson(
        self, points: np.ndarray, size: np.ndarray, jumps: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A step from ``points[J, d, n]`` that is reversible under this mixture (tpCN).

        Each point is assigned to a component by its responsibilities, and takes a step of
        ``size[J, 1, n]`` in that component's standardised coordinates. Where ``jumps[J, 1, n]`` is
        true, it is mapped back through a component that is drawn by the shares.

        Returns:
            The new points, and [J, n] the log ratio of the density at the old ones to theirs.
        """
        d, (height, centre, whitener) = points.shape[1], self.components
        white = whitener @ (points[:, None] - centre[..., None])
        squared, df = np.einsum("jcan,jcan->jcn", white, white), _degrees_of_freedom(d)
        chosen, logs = None, height[..., None] + _log_student(squared, d)
        if height.shape[1] > 1:
            chosen = _categorical(special.softmax(logs, axis=1), random.random(size.shape))
            white = np.take_along_axis(white, chosen[:, None], axis=1)
            squared = np.take_along_axis(squared, chosen, axis=1)
            other = _categorical(self.share[..., None], random.random(size.shape))
            chosen = np.where(jumps, other, chosen)
        noise = random.standard_normal(points.shape)
        noise *= size * np.sqrt((df + squared) / random.chisquare(df + d, size.shape))
        noise += np.sqrt(1 - size**2) * white[:, 0]
        moved = self.root @ noise[:, None] + centre[..., None]
        if chosen is not None:
            moved = np.take_along_axis(moved, chosen[:, None], axis=1)
        return moved[:, 0], np.logaddexp.reduce(logs, axis=1) - self.log_density(moved[:, 0])

    def draw(self, n: int, streams: Streams) -> tuple[np.ndarray, np.ndarray]:
        """Points ``[J, d, n]`` and their log density ``[J, n]``.

        Each data set takes a random run of one low-discrepancy sequence, and rotates it at random.
        Without that, the sequence's own error would bias every fit in the same way.
        """
        _, components, d = self.centre.shape
        size = max(_BANK, 1 << (n - 1).bit_length())
        bank, start = _bank(d, size), (streams.uniform(1)[:, 0] * size).astype(int)
        scales = self.root @ _rotations(streams.fork("rotation"), d)[:, None]
        ends = np.rint(self.share.cumsum(axis=1) * n).astype(int).clip(0, n)
        points = mixture.transform(bank, start, ends, self.centre, scales)
        if components == 1:
            log_density = np.lib.stride_tricks.sliding_window_view(bank[d], n)[start]
            log_density -= _log_determinant(self.root)
            return points, log_density
        ends[:, 1:] -= ends[:, :-1].copy()
        return points, _log_mixture(points, _components(ends / n, self.centre, self.root))


def _degrees_of_freedom(d: int) -> int:
    """At least 5, with an even sum, as `mixture.student_log_density` needs.

    With far fewer than d, the radii would vary so much more than a normal's that most were wasted.
    """
    return max(d, 6 - d % 2)


def _categorical(probabilities: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """[J, 1, n] the category at each of ``uniforms[J, 1, n]``, for ``probabilities[J, C, n]``."""
    return np.asarray((uniforms > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1, keepdims=True))


def _log_mixture(points: np.ndarray, parts: Components) -> np.ndarray:
    d = points.shape[1]
    parts = parts._replace(log_height=parts.log_height + _log_student(0.0, d))
    return mixture.student_log_density(points, parts, _degrees_of_freedom(d))


@lru_cache(maxsize=6)
def _bank(d: int, size: int) -> np.ndarray:
    """[d + 1, 2·size] standard t points above their log density, twice over so that runs wrap."""
    uniforms = lattice(size, d + 1)
    # Every run is evenly spread in radius, and the whole bank has each quantile exactly once.
    levels = (uniforms[0].argsort().argsort() + 0.5) / size
    squared = d * special.fdtri(d, _degrees_of_freedom(d), levels)
    direction = special.ndtri(uniforms[1:])
    points = direction * np.sqrt(squared / np.square(direction).sum(axis=0))
    return np.tile(np.vstack([points, _log_student(squared, d)]), 2)


def _rotations(streams: Streams, d: int) -> np.ndarray:
    """[J, d, d] orthogonal matrices, uniformly distributed."""
    q, r = np.linalg.qr(streams.normal(d * d).reshape(-1, d, d))
    return q * np.sign(r.diagonal(axis1=1, axis2=2))[:, None]


def _log_student(squared_distance: np.ndarray | float, d: int) -> np.ndarray:
    df = _degrees_of_freedom(d)
    power = (df + d) / 2
    constant = math.lgamma(power) - math.lgamma(df / 2) - d / 2 * math.log(df * math.pi)
    return np.asarray(constant - power * np.log1p(squared_distance / df))


def _moments(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = points @ weights[..., None]
    offsets = points - centre
    return centre[..., 0], (offsets * weights[..., None, :]) @ offsets.swapaxes(-1, -2)


def _root(covariance: np.ndarray) -> np.ndarray:
    jitter = mixture.RELATIVE_JITTER * covariance + mixture.ABSOLUTE_JITTER
    return np.linalg.cholesky(covariance + np.eye(covariance.shape[-1]) * jitter)


def _log_determinant(root: np.ndarray) -> np.ndarray:
    return np.log(np.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)


def _components(share: np.ndarray, centre: np.ndarray, root: np.ndarray) -> Components:
    height = np.log(share.clip(1e-300)) - _log_determinant(root)
    return Components(*map(np.ascontiguousarray, (height, centre, mixture.inverses(root))))
