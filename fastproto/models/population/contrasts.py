"""How unequally people differ in the contrasts of a term with three or more groups.

A term's k orthonormal contrasts have the covariance sd²·W between subjects, where W has the trace
k. Sphericity is W = I. Otherwise W is uniformly distributed over such matrices, which favours no
group and no basis. That is the distribution of a Wishart matrix with k + 1 degrees of freedom,
scaled to that trace.

W is proportional to AA', for a lower triangular A whose first entry is 1. The unconstrained form
holds A's other entries row by row, with the logarithm of each on the diagonal. Zeros give W = I.
"""

import math

import numpy as np
from scipy import special

MOST_CONTRASTS = 9  # of one term. With more, W would have over 50 parameters, and is left at I.


class ContrastCovariance:
    """One term's W.

    Attributes:
        sd: the place of the term's SD among the population's.
        coordinates: [k, n] the places of each contrast's coordinates, among those that vary.
        at: where its unconstrained form is in the covariance's.
    """

    def __init__(self, sd: int, coordinates: np.ndarray, start: int) -> None:
        self.sd, self.coordinates, self.k = sd, coordinates, len(coordinates)
        self._rows, self._columns = (x[1:] for x in np.tril_indices(self.k))
        self._diagonal, self.at = self._rows == self._columns, slice(start, start + len(self._rows))
        self._freedom = self.k + 1.0 - np.arange(self.k)  # of each diagonal entry's chi-square

    def _triangle(self, u: np.ndarray) -> np.ndarray:
        own, triangle = u[..., self.at], np.zeros((*u.shape[:-1], self.k, self.k))
        entries = np.where(self._diagonal, np.exp(own.clip(-100, 100)), own)
        triangle[..., 0, 0], triangle[..., self._rows, self._columns] = 1, entries
        return triangle

    def factor(self, u: np.ndarray) -> np.ndarray:
        """[..., k, k] the lower Cholesky factor of W."""
        triangle = self._triangle(u)
        return triangle * math.sqrt(self.k) / np.linalg.matrix_norm(triangle, keepdims=True)

    def unconstrain(self, factor: np.ndarray) -> np.ndarray:
        """The unconstrained form of any multiple of `factor`."""
        entries = factor[..., self._rows, self._columns] / factor[..., :1, 0]
        return np.log(entries, out=entries, where=self._diagonal)

    def place(self, block: np.ndarray, whole: np.ndarray) -> None:
        """Write ``block[..., k, k]`` into ``whole[..., v, v]``, for each number of the term."""
        for places in self.coordinates.T:
            whole[..., places[:, None], places] = block

    def log_prior(self, u: np.ndarray) -> np.ndarray:
        """[...] the normalised log density of the unconstrained form."""
        half, freedom = self.k * (self.k + 1) / 2, self._freedom
        constant = special.gammaln(half) - special.gammaln(freedom / 2).sum()
        constant += (self.k - 1) * (math.log(2) - self.k / 4 * math.log(math.pi))
        squares = np.square(self._triangle(u)).sum(axis=(-2, -1))
        return (
            constant + u[..., self.at][..., self._diagonal] @ freedom[1:] - half * np.log(squares)
        )

    def draw(self, uniforms: np.ndarray) -> np.ndarray:
        """The unconstrained form from the prior, by Bartlett's decomposition of [..., k, k]."""
        factor, each = special.ndtri(uniforms), np.arange(self.k)
        factor[..., each, each] = np.sqrt(special.chdtri(self._freedom, uniforms[..., each, each]))
        return self.unconstrain(factor)
