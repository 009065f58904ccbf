"""How subjects vary about their population's mean: SDs, correlations, and the priors of both.

The covariance is diag(sd)·Ω·diag(sd). Each SD has an exponential prior. The correlation matrix Ω is
block diagonal, with an LKJ(2) prior on each block. The unconstrained form ``u`` holds the log SDs,
and then the inverse tanh of each canonical partial correlation, row by row (Lewandowski, Kurowicka
and Joe 2009).

With sessions, that is the covariance of a parameter's values in the sessions, which are a linear
map of its average and its shifts. The coordinates of a vector that has one SD also have one
correlation between two sessions, so that no result depends on their basis.

The contrasts of a term with three or more groups have a covariance of their own (see `contrasts`),
whose unconstrained form comes last in ``u``.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy import special

from fastproto.kernels.streams import Streams
from fastproto.models.parameters import Parameter, Space
from fastproto.models.population.contrasts import MOST_CONTRASTS, ContrastCovariance
from fastproto.models.population.rows import Row
from fastproto.models.population.sessions import NO_SESSIONS, Sessions
from fastproto.models.supports import Differences, contrast_basis

LKJ_SHAPE = 2.0


class Block(NamedTuple):
    """A set of m SDs whose coordinates are correlated with each other.

    Attributes:
        sds: [m] their places among the G.
        coordinates: [m, n] the places, among the v, of each one's coordinates.
        pairs: the places of the block's correlations among the P.
    """

    sds: np.ndarray
    coordinates: np.ndarray
    pairs: np.ndarray


class Covariance:
    """The covariance between subjects of the v coordinates that are not shared by everyone.

    Attributes:
        varying: [v] those coordinates' places in theta.
        basis: [v, v] the map from those to their values in the sessions, which take the places of
            a parameter and its shifts. Without sessions it is the identity.
        sd_of: [v] which of the G SDs each one has. The coordinates of a tied vector have one SD.
        slot: [v] each one's place among the coordinates that have its SD.
        sd_rows: [G] the parameter or number of a vector, and any session, of each SD.
        sd_owners: [G] the declared parameter of each SD.
        sd_rate: [G] the rate of each SD's prior.
        pairs: [P, 2] the two SDs of each correlation, in the order of ``u``.
        pair_rows: [P] what each correlation is reported as.
        shapes: [P] each partial correlation has the prior Beta(shape, shape) on (−1, 1).
        terms: the covariance of the contrasts of each term that is not taken to be spherical.
        size: the length of ``u``.
    """

    def __init__(
        self,
        space: Space,
        shared: Collection[str],
        correlated: Collection[str],
        sessions: Sessions = NO_SESSIONS,
        sphericity: bool = False,
    ) -> None:
        free = {p.name: (p, at) for p, at in space.free if p.name not in shared}
        self.sessions = sessions
        self.varying = np.array(
            [k for _, at in free.values() for k in range(at.start, at.stop)], int
        )
        self.basis = np.eye(len(self.varying))
        each: dict[int, tuple[Row, Parameter, int]] = {}
        for name, (p, at) in free.items():
            if name in sessions.shifts.values():
                continue
            places, labels = np.r_[at], [""]
            if name in sessions.shifts:
                places = np.r_[at, free[sessions.shifts[name]][1]]
                labels = [f"{sessions.coding.column}_{x}" for x in sessions.coding.groups]
            places = self.varying.searchsorted(places).reshape(len(labels), p.dimension)
            if name in sessions.shifts:
                codes = np.column_stack([np.ones(len(labels)), contrast_basis(len(labels))])
                self.basis[np.ix_(places.ravel(), places.ravel())] = np.kron(
                    codes, np.eye(p.dimension)
                )
            for (s, i), place in np.ndenumerate(places):
                number, slot = (name, i) if p.support.tied else (p.names[i], 0)
                each[int(place)] = Row("sd", number, labels[s]), p, slot
        ordered = [each[place] for place in sorted(each)]
        owners = {row: p for row, p, _ in ordered}
        self.sd_rows, self.sd_owners = list(owners), [p.name for p in owners.values()]
        self.sd_names = [row.label for row in owners]
        self.sd_rate = np.array([p.sd_prior.rate for p in owners.values()], float)
        self.sd_of = np.array([self.sd_rows.index(row) for row, *_ in ordered], np.int64)
        self.slot = np.array([slot for *_, slot in ordered], np.int64)
        self._members = np.equal.outer(self.sd_of, np.arange(len(owners))).astype(float)
        self._same_slot = np.equal.outer(self.slot, self.slot)
        self._from_sessions = np.linalg.inv(self.basis)
        self._correlate(correlated)
        self.size = len(owners) + len(self.pairs)
        self._partials = slice(len(owners), self.size)
        self.terms: list[ContrastCovariance] = []
        for g, (row, p) in enumerate(owners.items()):
            k = len(p.support.mixing) if isinstance(p.support, Differences) else 1
            if 1 < k <= MOST_CONTRASTS and not (sphericity or row.other):
                places = np.flatnonzero(self.sd_of == g).reshape(k, -1)
                self.terms.append(ContrastCovariance(g, places, self.size))
                self.size = self.terms[-1].at.stop

    def _correlate(self, correlated: Collection[str]) -> None:
        """Set the blocks: one of the `correlated` parameters, and one of each other's sessions."""
        members: dict[str | None, list[int]] = {}
        for g, (row, owner) in enumerate(zip(self.sd_rows, self.sd_owners, strict=True)):
            if owner in correlated or self.sessions.shifts.get(owner) in correlated:
                members.setdefault(None, []).append(g)
            elif row.other:
                members.setdefault(row.parameter, []).append(g)
        shapes = {
            (sds[i], sds[k]): LKJ_SHAPE + (len(sds) - 2 - k) / 2
            for sds in members.values()
            for i in range(len(sds))
            for k in range(i)
        }
        self.pairs = [(first, second) for second, first in sorted(shapes)]
        self.shapes = np.array([shapes[pair[::-1]] for pair in self.pairs])
        self._columns, self._rows = np.array(self.pairs, int).reshape(-1, 2).T
        self.pair_rows = [self._pair_row(*pair) for pair in self.pairs]
        self.blocks = [
            Block(
                np.array(sds),
                np.array([np.flatnonzero(self.sd_of == g) for g in sds]),
                np.flatnonzero(np.isin(self._rows, sds)),
            )
            for sds in members.values()
        ]

    def _pair_row(self, first: int, second: int) -> Row:
        a, b, coding = self.sd_rows[first], self.sd_rows[second], self.sessions.coding
        if a.parameter != b.parameter:
            return Row("correlation", a.label, b.label)
        which = f"{a.other}_with_{b.other.removeprefix(f'{coding.column}_')}"
        return Row("reliability", a.parameter, which if len(coding.groups) > 2 else "")

    def sd(self, u: np.ndarray) -> np.ndarray:
        """[..., G]."""
        return np.exp(u[..., : len(self.sd_names)])

    def correlations(self, u: np.ndarray) -> np.ndarray:
        """[..., P] the correlation of each of `pairs`."""
        factor = self._correlation_factor(u)
        return (factor @ factor.mT)[..., self._rows, self._columns]

    def unconstrain(self, sd: np.ndarray, correlations: np.ndarray) -> np.ndarray:
        """The inverse of `sd` and `correlations`, with every term spherical.

        It raises `LinAlgError` for impossible correlations.
        """
        factor = np.linalg.cholesky(self._matrix(correlations) + self._matrix(correlations, 0).mT)
        left = np.square(factor)[..., ::-1].cumsum(axis=-1)[..., ::-1]
        at = (..., self._rows, self._columns)
        u = np.zeros((*sd.shape[:-1], self.size))
        with np.errstate(divide="ignore"):
            u[..., : sd.shape[-1]] = np.log(sd)
        u[..., self._partials] = np.arctanh(factor[at] / np.sqrt(left[at]))
        return u

    def _matrix(self, lower: np.ndarray, diagonal: float = 1.0) -> np.ndarray:
        """[..., G, G] with ``lower[..., P]`` below the diagonal and zeros above it."""
        size = len(self.sd_names)
        matrix = np.zeros((*lower.shape[:-1], size, size))
        matrix[..., np.arange(size), np.arange(size)] = diagonal
        matrix[..., self._rows, self._columns] = lower
        return matrix

    def _correlation_factor(self, u: np.ndarray) -> np.ndarray:
        """[..., G, G] the lower Cholesky factor of Ω."""
        partial = self._matrix(np.tanh(u[..., self._partials].clip(-15, 15)))
        partial[..., 1:] *= np.sqrt(1 - np.square(partial[..., :-1])).cumprod(axis=-1)
        return partial

    def factor(self, u: np.ndarray) -> np.ndarray:
        """[..., v, v] a square root of the covariance. Without sessions it is Cholesky's."""
        factor = self.sd(u)[..., self.sd_of, None] * self._embedded(u, inverse=False)
        return self._from_sessions @ factor if self.sessions.shifts else factor

    def precision(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse [..., v, v] of the covariance, and half its log determinant [...].

        The determinant leaves out that of `basis`, which is constant.
        """
        if not (self.pairs or self.terms):
            log_sd = u.take(self.sd_of, axis=-1)
            return np.exp(-2 * log_sd)[..., None] * np.eye(len(self.sd_of)), -log_sd.sum(axis=-1)
        whitener = self._embedded(u, inverse=True) / self.sd(u)[..., None, self.sd_of]
        log_scale = np.log(whitener.diagonal(0, -2, -1)).sum(axis=-1)
        whitener = whitener @ self.basis if self.sessions.shifts else whitener
        return whitener.mT @ whitener, log_scale

    def _embedded(self, u: np.ndarray, *, inverse: bool) -> np.ndarray:
        """The Cholesky factor of the correlations of all v coordinates, or its inverse."""
        whole = np.tile(np.eye(len(self.varying)), (*u.shape[:-1], 1, 1))
        if self.pairs:
            factor = self._correlation_factor(u)
            factor = np.linalg.inv(factor) if inverse else factor
            whole = factor[..., self.sd_of[:, None], self.sd_of] * self._same_slot
        for term in self.terms:
            term.place(np.linalg.inv(term.factor(u)) if inverse else term.factor(u), whole)
        return whole

    def log_prior(self, u: np.ndarray, *, jacobian: bool) -> np.ndarray:
        """[...] the normalised log density of u or, without `jacobian`, of the SDs and Ω."""
        log_sd, y = u[..., : len(self.sd_names)], u[..., self._partials]
        total = np.log(self.sd_rate).sum() - np.exp(log_sd) @ self.sd_rate
        if jacobian:
            total = total + log_sd.sum(axis=-1) + sum(term.log_prior(u) for term in self.terms)
        if self.pairs:
            power = self.shapes if jacobian else LKJ_SHAPE - 1
            constant = special.betaln(0.5, self.shapes).sum()
            total = total + (power * _log_sech_squared(y)).sum(axis=-1) - constant
        return total

    def draw(self, streams: Streams, n: int) -> np.ndarray:
        """u[len(streams), n, size] from the prior."""
        sd, partial = (
            streams.fork(label).uniform(n * size).reshape(len(streams), n, size)
            for label, size in (("sd", len(self.sd_names)), ("correlation", len(self.pairs)))
        )
        partial = special.logit(special.betaincinv(self.shapes, self.shapes, partial)) / 2
        parts = [np.log(-np.log1p(-sd) / self.sd_rate), partial]
        for term in self.terms:
            uniforms = streams.fork(f"term {term.sd}").uniform(n * term.k**2)
            parts.append(term.draw(uniforms.reshape(len(streams), n, term.k, term.k)))
        return np.concatenate(parts, axis=-1)

    def estimate(self, residuals: np.ndarray) -> np.ndarray:
        """u[..., size] with the SDs of ``residuals[..., v, J]``, and with no correlation."""
        residuals = self.basis @ residuals
        variance = np.square(residuals).mean(axis=-1) @ self._members / self._members.sum(axis=0)
        zeros = np.zeros((*variance.shape[:-1], len(self.pairs)))
        return self.unconstrain(np.sqrt(variance.clip(1e-12)), zeros)

    def update(self, u: np.ndarray, residuals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A Metropolis-Hastings update of ``u[B, size]``, given the ``residuals[B, v, J]``.

        Proposals come from the conjugate inverse chi-square or inverse Wishart distribution, so
        that only the priors decide whether they are accepted.
        """
        new, old_sd, subjects = u.copy(), self.sd(u), residuals.shape[-1]
        residuals = self.basis @ residuals if self.sessions.shifts else residuals
        squares = np.vecdot(residuals, residuals) @ self._members
        freedom = subjects * self._members.sum(axis=0) - 1
        sd = np.sqrt(squares / rng.chisquare(freedom, squares.shape))
        accepted = rng.standard_exponential(sd.shape) > self.sd_rate * (sd - old_sd)
        accepted[:, self._rows] = accepted[:, self._columns] = False
        for term in self.terms:
            accepted[:, term.sd] = False
            self._update_term(term, new, residuals[:, term.coordinates], rng)
        np.copyto(new[:, : len(self.sd_names)], np.log(sd), where=accepted)
        return self._update_correlated(new, residuals, rng) if self.pairs else new

    def _update_term(
        self, term: ContrastCovariance, u: np.ndarray, own: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Update a term's SD and W in place, given its residuals ``own[B, k, n, J]``."""
        if own[0, 0].size <= term.k + 1:
            return
        root = _inverse_wishart_root(own.reshape(len(u), term.k, -1), rng)
        new, root = u.copy(), np.linalg.cholesky(root @ root.mT)
        new[:, term.sd] = np.log(np.linalg.matrix_norm(root) / math.sqrt(term.k))
        new[:, term.at] = term.unconstrain(root)
        before, after = (
            term.k * np.log(term.factor(x).diagonal(0, 1, 2)).sum(axis=1)
            - (term.k - 1) * x[:, term.sd]
            - self.sd_rate[term.sd] * np.exp(x[:, term.sd])
            for x in (u, new)
        )
        np.copyto(u, new, where=(rng.standard_exponential(len(u)) > before - after)[:, None])

    def _update_correlated(
        self, u: np.ndarray, residuals: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        chains, count = len(u), len(self.sd_names)
        sd, correlations = self.sd(u), np.zeros((chains, len(self.pairs)))
        # With fewer observations, the inverse Wishart would be improper or nearly singular.
        blocks = [x for x in self.blocks if residuals[0, x.coordinates[0]].size > len(x.sds) + 1]
        for block in blocks:
            m = len(block.sds)
            root = _inverse_wishart_root(
                residuals[:, block.coordinates].reshape(chains, m, -1), rng
            )
            sd[:, block.sds] = np.linalg.norm(root, axis=-1)
            root /= sd[:, block.sds, None]
            correlations[:, block.pairs] = (root @ root.mT)[:, np.tri(m, k=-1, dtype=bool)]
        new = self.unconstrain(sd, correlations)
        log_determinants = _log_sech_squared(new[:, count:]) - _log_sech_squared(u[:, count:])
        log_sd_priors = (self.sd(u) - sd) * self.sd_rate
        accepted = np.zeros(u.shape, bool)
        for sds, _, pairs in blocks:
            log_ratio = (len(sds) / 2 + LKJ_SHAPE - 1) * log_determinants[:, pairs].sum(axis=1)
            is_accepted = rng.standard_exponential(chains) > -log_ratio - log_sd_priors[:, sds].sum(
                axis=1
            )
            accepted[:, sds] = accepted[:, count + pairs] = is_accepted[:, None]
        return np.where(accepted, new, u)


def _inverse_wishart_root(residuals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[B, m, m] the root of a covariance drawn given ``residuals[B, m, n]``."""
    chains, m, n = residuals.shape
    bartlett = rng.standard_normal((chains, m, m)) * np.tri(m, k=-1)
    diagonal = np.sqrt(rng.chisquare(n - 1 - np.arange(m), (chains, m)))
    bartlett[:, np.arange(m), np.arange(m)] = diagonal
    return np.asarray(np.linalg.cholesky(residuals @ residuals.mT) @ np.linalg.inv(bartlett).mT)


def _log_sech_squared(y: np.ndarray) -> np.ndarray:
    """log(1 − tanh(y)²)."""
    return 2 * (math.log(2) - np.logaddexp(y, -y))
