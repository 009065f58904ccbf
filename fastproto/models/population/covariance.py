"""How subjects vary about their population's mean: SDs, correlations, and the priors of both.

The covariance is diag(sd)·Ω·diag(sd). Each SD has an exponential prior, and the correlation matrix
Ω has an LKJ(2) prior on the coordinates that are correlated. The unconstrained form ``u`` holds the
log SDs, and then the inverse tanh of each canonical partial correlation, row by row (Lewandowski,
Kurowicka and Joe 2009).
"""

import math
from collections.abc import Collection

import numpy as np
from scipy import special

from fastproto.kernels.streams import Streams
from fastproto.models.parameters import Space

LKJ_SHAPE = 2.0


class Covariance:
    """The covariance between subjects of the v coordinates that are not shared by everyone.

    Attributes:
        varying: [v] those coordinates' places in theta.
        sd_of: [v] which of the G SDs each one has. The coordinates of a tied vector have one SD.
        sd_names: [G] the parameter, or the number of a vector, that each SD belongs to.
        sd_rate: [G] the rate of each SD's prior.
        correlated: [m] the places, among the v, of the coordinates that are correlated.
        pairs: the two names of each correlation, in the order of ``u``.
        size: the length of ``u``.
    """

    def __init__(self, space: Space, shared: Collection[str], correlated: Collection[str]) -> None:
        each = [
            (at.start + i, p, p.name if p.support.tied else p.names[i])
            for p, at in space.free
            if p.name not in shared
            for i in range(p.dimension)
        ]
        rates = {name: p.sd_prior.rate for _, p, name in each}
        self.varying = np.array([k for k, _, _ in each], np.int64)
        self.sd_names, self.sd_rate = list(rates), np.array(list(rates.values()), float)
        self.sd_of = np.array([self.sd_names.index(name) for *_, name in each], np.int64)
        self.correlated = np.flatnonzero([p.name in correlated for _, p, _ in each])
        self._rows, self._columns = np.tril_indices(len(self.correlated), -1)
        names = [each[i][2] for i in self.correlated]
        self.pairs = [(names[k], names[i]) for i, k in zip(self._rows, self._columns, strict=True)]
        self.size = len(rates) + len(self.pairs)
        # Under the LKJ prior, each partial correlation is Beta(shape, shape) on (−1, 1).
        self._shape = LKJ_SHAPE + (len(names) - 2 - self._columns) / 2
        self._members = np.equal.outer(self.sd_of, np.arange(len(rates))).astype(float)

    def sd(self, u: np.ndarray) -> np.ndarray:
        """[..., G]."""
        return np.exp(u[..., : len(self.sd_names)])

    def correlations(self, u: np.ndarray) -> np.ndarray:
        """[..., P] the correlation of each of `pairs`."""
        factor = self._correlation_factor(u)
        return (factor @ factor.mT)[..., self._rows, self._columns]

    def unconstrain(self, sd: np.ndarray, correlations: np.ndarray) -> np.ndarray:
        """The inverse of `sd` and `correlations`. It raises `LinAlgError` for impossible ones."""
        factor = np.linalg.cholesky(self._matrix(correlations) + self._matrix(correlations, 0).mT)
        left = np.square(factor)[..., ::-1].cumsum(axis=-1)[..., ::-1]
        at = (..., self._rows, self._columns)
        with np.errstate(divide="ignore"):
            return np.concatenate([np.log(sd), np.arctanh(factor[at] / np.sqrt(left[at]))], axis=-1)

    def _matrix(self, lower: np.ndarray, diagonal: float = 1.0) -> np.ndarray:
        """[..., m, m] with ``lower[..., P]`` below the diagonal and zeros above it."""
        matrix = np.tile(diagonal * np.eye(len(self.correlated)), (*lower.shape[:-1], 1, 1))
        matrix[..., self._rows, self._columns] = lower
        return matrix

    def _correlation_factor(self, u: np.ndarray) -> np.ndarray:
        """[..., m, m] the lower Cholesky factor of Ω."""
        partial = self._matrix(np.tanh(u[..., len(self.sd_names) :].clip(-15, 15)))
        partial[..., 1:] *= np.sqrt(1 - np.square(partial[..., :-1])).cumprod(axis=-1)
        return partial

    def factor(self, u: np.ndarray) -> np.ndarray:
        """[..., v, v] the lower Cholesky factor of the covariance."""
        return self.sd(u)[..., self.sd_of, None] * self._embedded(u, inverse=False)

    def precision(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse [..., v, v] of the covariance, and half its log determinant [...]."""
        whitener = self._embedded(u, inverse=True) / self.sd(u)[..., None, self.sd_of]
        return whitener.mT @ whitener, np.log(whitener.diagonal(0, -2, -1)).sum(axis=-1)

    def _embedded(self, u: np.ndarray, *, inverse: bool) -> np.ndarray:
        """The Cholesky factor of the correlations of all v coordinates, or its inverse."""
        whole = np.eye(len(self.varying))
        if self.pairs:
            whole, factor = np.tile(whole, (*u.shape[:-1], 1, 1)), self._correlation_factor(u)
            block = (..., self.correlated[:, None], self.correlated)
            whole[block] = np.linalg.inv(factor) if inverse else factor
        return whole

    def log_prior(self, u: np.ndarray, *, jacobian: bool) -> np.ndarray:
        """[...] the normalised log density of u or, without `jacobian`, of the SDs and Ω."""
        log_sd, y = u[..., : len(self.sd_names)], u[..., len(self.sd_names) :]
        total = np.log(self.sd_rate).sum() - np.exp(log_sd) @ self.sd_rate
        if jacobian:
            total = total + log_sd.sum(axis=-1)
        if self.pairs:
            power = self._shape if jacobian else LKJ_SHAPE - 1
            constant = special.betaln(0.5, self._shape).sum()
            total = total + (power * _log_sech_squared(y)).sum(axis=-1) - constant
        return total

    def draw(self, streams: Streams, n: int) -> np.ndarray:
        """u[len(streams), n, size] from the prior."""
        sd, partial = (
            streams.fork(label).uniform(n * size).reshape(len(streams), n, size)
            for label, size in (("sd", len(self.sd_names)), ("correlation", len(self.pairs)))
        )
        partial = special.logit(special.betaincinv(self._shape, self._shape, partial)) / 2
        return np.concatenate([np.log(-np.log1p(-sd) / self.sd_rate), partial], axis=-1)

    def estimate(self, residuals: np.ndarray) -> np.ndarray:
        """u[..., size] with the SDs of ``residuals[..., v, J]``, and with no correlation."""
        variance = np.square(residuals).mean(axis=-1) @ self._members / self._members.sum(axis=0)
        zeros = np.zeros((*variance.shape[:-1], len(self.pairs)))
        return self.unconstrain(np.sqrt(variance.clip(1e-12)), zeros)

    def update(self, u: np.ndarray, residuals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A Metropolis-Hastings update of ``u[B, size]``, given the ``residuals[B, v, J]``.

        Proposals come from the conjugate inverse chi-square or inverse Wishart distribution, so
        that only the priors decide whether they are accepted.
        """
        new, old_sd, subjects = u.copy(), self.sd(u), residuals.shape[-1]
        squares = np.vecdot(residuals, residuals) @ self._members
        freedom = subjects * self._members.sum(axis=0) - 1
        sd = np.sqrt(squares / rng.chisquare(freedom, squares.shape))
        accepted = rng.standard_exponential(sd.shape) > self.sd_rate * (sd - old_sd)
        accepted[:, self.sd_of[self.correlated]] = False
        np.copyto(new[:, : len(self.sd_names)], np.log(sd), where=accepted)
        return self._update_correlated(new, residuals, rng) if self.pairs else new

    def _update_correlated(
        self, u: np.ndarray, residuals: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        own, at = residuals[:, self.correlated], self.sd_of[self.correlated]
        chains, m, subjects = own.shape
        if subjects <= m + 1:  # the inverse Wishart would be improper, or nearly singular
            return u
        bartlett = self._matrix(rng.standard_normal((chains, len(self.pairs))), 0)
        diagonal = np.sqrt(rng.chisquare(subjects - 1 - np.arange(m), (chains, m)))
        bartlett[:, np.arange(m), np.arange(m)] = diagonal
        root = np.linalg.cholesky(own @ own.mT) @ np.linalg.inv(bartlett).mT
        sd = self.sd(u)
        sd[:, at] = np.linalg.norm(root, axis=-1)
        root /= sd[:, at, None]
        new = self.unconstrain(sd, (root @ root.mT)[:, self._rows, self._columns])

        def log_weight(x: np.ndarray) -> np.ndarray:
            log_determinant = _log_sech_squared(x[:, len(self.sd_names) :]).sum(axis=-1)
            return (m / 2 + LKJ_SHAPE - 1) * log_determinant - self.sd(x) @ self.sd_rate

        accepted = rng.standard_exponential(chains) > log_weight(u) - log_weight(new)
        return np.where(accepted[:, None], new, u)


def _log_sech_squared(y: np.ndarray) -> np.ndarray:
    """log(1 − tanh(y)²)."""
    return 2 * (math.log(2) - np.logaddexp(y, -y))
