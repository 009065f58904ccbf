"""Means and correlations over groups of replications, with Monte Carlo standard errors."""

from dataclasses import dataclass

import numpy as np

type Estimate = tuple[np.ndarray, np.ndarray]  # [groups] the values, and their standard errors

_CONSTANT = 1e-9  # an SD below this fraction of the mean is rounding error


@dataclass(frozen=True)
class Groups:
    """R replications in `count` groups, assigned by ``index[R]``. Tiny groups give NaN."""

    index: np.ndarray
    count: int

    @classmethod
    def single(cls, size: int) -> "Groups":
        """One group of `size` replications."""
        return cls(np.zeros(size, int), 1)

    def __getitem__(self, kept: np.ndarray) -> "Groups":
        return Groups(self.index[kept], self.count)

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.index, minlength=self.count)

    @np.errstate(all="ignore")
    def mean(self, x: np.ndarray) -> Estimate:
        sizes = self.sizes
        mean = np.bincount(self.index, x, self.count) / sizes
        squares = np.bincount(self.index, (x - mean[self.index]) ** 2, self.count)
        return mean, np.sqrt(squares / (sizes - 1) / sizes)

    @np.errstate(all="ignore")
    def root_mean_square(self, x: np.ndarray) -> Estimate:
        square, error = self.mean(x**2)
        return np.sqrt(square), error / (2 * np.sqrt(square))

    def correlation(self, x: np.ndarray, y: np.ndarray) -> Estimate:
        """Pearson's r. Its error comes from the influence function, which assumes no normality."""
        x, y = self._standardized(x), self._standardized(y)
        r, _ = self.mean(x * y)
        return r, self.mean(x * y - r[self.index] * (x**2 + y**2) / 2)[1]

    @np.errstate(all="ignore")
    def _standardized(self, x: np.ndarray) -> np.ndarray:
        mean, _ = self.mean(x)
        centred = x - mean[self.index]
        sd, _ = self.root_mean_square(centred)
        varies = (sd > _CONSTANT * np.abs(mean)) & (self.sizes > 2)
        return centred / np.where(varies, sd, np.nan)[self.index]
