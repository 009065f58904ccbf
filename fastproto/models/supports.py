"""The supports of parameters, and their transforms from unconstrained coordinates.

Arrays hold a parameter's elements along the last axis: `u` is unconstrained and `x` constrained.
The coordinates are part of the model, because a population is normal on them.
"""

import math
from dataclasses import dataclass, field
from functools import cache, cached_property, reduce
from typing import Any, ClassVar, SupportsIndex

import numpy as np
from scipy import special

from fastproto.errors import InputError
from fastproto.models.priors import UNBOUNDED, Dirichlet, Normal, Prior, StudentT

_TINY = 1e-300
_TOLERANCE = 1e-6  # for the sum of numbers that a user typed
_ROUNDING = 1e-4  # the relative amount by which a value stored with 6 digits may exceed a bound


class Support:
    """The real numbers, and the base class of the other supports."""

    description = "finite"
    scale = ""  # the name of u's scale in tables, unless it is linear in x
    bounds = UNBOUNDED  # of each element
    # The prior families, untruncated, that suit a constrained vector. If none are listed, any prior
    # within the bounds is accepted.
    priors: ClassVar[tuple[type[Prior], ...]] = ()
    # Whether the elements are constrained jointly and symmetrically, as by a fixed sum. A
    # population then has one SD for all of them.
    tied: ClassVar[bool] = False

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """This module's constants are compared by identity, so they are pickled by name."""
        names = (name for name, constant in globals().items() if constant is self)
        return next(names, None) or super().__reduce_ex__(protocol)

    def dimension(self, size: int) -> int:
        """The number of unconstrained coordinates of a vector of this size."""
        return size - self.tied

    @property
    def domain(self) -> "Support":
        """Where the model is defined. A prior may restrict the parameter to a part of that."""
        return self

    @property
    def of_effects(self) -> "Support":
        """The support of an effect on the parameter, when it is given element by element."""
        return SUM_TO_ZERO if self.tied else REAL

    def constrain(self, u: np.ndarray) -> np.ndarray:
        return u

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        return x

    def log_jacobian(self, u: np.ndarray, x: np.ndarray) -> np.ndarray | float:
        """log |dx/du|, with the last axis summed out."""
        return 0.0

    def contains(self, x: np.ndarray) -> bool:
        return bool(np.isfinite(x).all())

    def log_prior(self, prior: Prior, x: np.ndarray) -> np.ndarray:
        """The normalised log density of x, with the last axis summed out."""
        terms = prior.log_density(x)
        return terms[..., 0] if terms.shape[-1] == 1 else terms.sum(-1)

    def draw(self, prior: Prior, uniforms: np.ndarray) -> np.ndarray:
        """Draw x from the prior by inverse transform sampling, with one uniform per element."""
        return prior.quantile(uniforms)


class Positive(Support):
    """x = exp(u)."""

    description = "positive"
    scale = "log"
    bounds = (0.0, math.inf)

    def constrain(self, u: np.ndarray) -> np.ndarray:
        return np.exp(u.clip(-200, 200))

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        return np.log(x)

    def log_jacobian(self, u: np.ndarray, x: np.ndarray) -> np.ndarray:
        return u.sum(-1)

    def contains(self, x: np.ndarray) -> bool:
        return super().contains(x) and bool((x > 0).all())


class Unit(Support):
    """x = logistic(u)."""

    description = "between 0 and 1"
    scale = "logit"
    bounds = (0.0, 1.0)

    def constrain(self, u: np.ndarray) -> np.ndarray:
        return special.expit(u.clip(-600, 36))

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        return special.logit(x.clip(_TINY, 1 - 1e-16))

    def log_jacobian(self, u: np.ndarray, x: np.ndarray) -> np.ndarray:
        return (2 * special.log_expit(u) - u).sum(-1)

    def contains(self, x: np.ndarray) -> bool:
        return bool(((x >= 0) & (x <= 1)).all())


class Correlation(Support):
    """x = tanh(u)."""

    description = "strictly between -1 and 1"
    scale = "atanh"
    bounds = (-1.0, 1.0)

    def constrain(self, u: np.ndarray) -> np.ndarray:
        return np.tanh(u.clip(-18, 18))

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        return np.arctanh(x.clip(-1 + 1e-16, 1 - 1e-16))

    def log_jacobian(self, u: np.ndarray, x: np.ndarray) -> np.ndarray:
        return 2 * (math.log(2) + u + special.log_expit(-2 * u)).sum(-1)

    def contains(self, x: np.ndarray) -> bool:
        return bool((np.abs(x) < 1).all())


@dataclass(frozen=True)
class Interval(Support):
    """Between the bounds of a prior: y = lower + (upper − lower)·logistic(u).

    With only one finite bound, y = lower + exp(u) or y = upper − exp(−u), so y always rises with u.

    Attributes:
        name: what the user calls y.
        within: the support that the model declares, if the prior is narrower than that.
        logged: whether the parameter is x = log y, with its prior on y. Otherwise x = y.
    """

    bounds: tuple[float, float] = field()  # with no default
    name: str
    within: Support | None = None
    logged: bool = False

    @property
    def domain(self) -> Support:
        return self.within or self

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"between {self.bounds[0]:g} and {self.bounds[1]:g}"

    @property
    def scale(self) -> str:  # type: ignore[override]
        lower, upper = self.bounds
        if lower == -math.inf:
            return f"-log({upper:g} - {self.name})" if upper else f"-log(-{self.name})"
        above = f"({self.name} {'-' if lower > 0 else '+'} {abs(lower):g})" if lower else self.name
        if upper < math.inf:
            return f"logit({above} / {upper - lower:g})".replace(" / 1)", ")")
        return f"log{above}" if lower else "" if self.logged else "log"

    def constrain(self, u: np.ndarray) -> np.ndarray:
        lower, upper = self.bounds
        if upper == math.inf:
            y = lower + POSITIVE.constrain(u)
        elif lower == -math.inf:
            y = upper - POSITIVE.constrain(-u)
        else:
            y = lower + (upper - lower) * special.expit(u.clip(-200, 30))
        return np.log(y) if self.logged else y

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        (lower, upper), y = self.bounds, np.exp(x) if self.logged else x
        nearest = np.clip(y, lower, upper)
        if (outside := np.abs(y - nearest) > _ROUNDING * np.abs(nearest) + _TINY).any():
            raise InputError(
                f"{self.name} must be {self.description}, the range of its prior; got "
                f"{y[outside].flat[0]:g}. Change the value, or widen the prior."
            )
        gaps = ((1, nearest - lower, lower), (-1, upper - nearest, upper))
        # A value on a bound is taken to lie one rounding error inside it.
        logs = (s * np.log(gap + _TINY + 1e-16 * abs(b)) for s, gap, b in gaps if math.isfinite(b))
        return np.asarray(sum(logs))

    def log_jacobian(self, u: np.ndarray, x: np.ndarray) -> np.ndarray:
        """log |dy/du|, since `log_prior` is the density of y."""
        lower, upper = self.bounds
        if math.isinf(upper - lower):
            return np.minimum(u if upper == math.inf else -u, 200).sum(-1)
        return UNIT.log_jacobian(u, x) + math.log(upper - lower) * u.shape[-1]

    def contains(self, x: np.ndarray) -> bool:
        return super().contains(x) and bool(((self.bounds[0] <= x) & (x <= self.bounds[1])).all())

    def log_prior(self, prior: Prior, x: np.ndarray) -> np.ndarray:
        return super().log_prior(prior, np.exp(x) if self.logged else x)

    def draw(self, prior: Prior, uniforms: np.ndarray) -> np.ndarray:
        y = prior.quantile(uniforms)
        return np.log(np.maximum(y, _TINY)) if self.logged else y


class Ordered(Support):
    """An increasing vector: u is the first element, then the logarithm of each gap."""

    description = "finite and increasing"
    scale = "log gap"
    priors = (Normal, StudentT)

    def constrain(self, u: np.ndarray) -> np.ndarray:
        gaps = np.exp(np.minimum(u[..., 1:], 200))
        return np.concatenate([u[..., :1], gaps], axis=-1).cumsum(-1)

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        return np.concatenate([x[..., :1], np.log(np.diff(x))], axis=-1)

    def log_jacobian(self, u: np.ndarray, x: np.ndarray) -> np.ndarray:
        return u[..., 1:].sum(-1)

    def contains(self, x: np.ndarray) -> bool:
        return super().contains(x) and bool((np.diff(x) > 0).all())

    def log_prior(self, prior: Prior, x: np.ndarray) -> np.ndarray:
        return super().log_prior(prior, x) + math.lgamma(x.shape[-1] + 1)

    def draw(self, prior: Prior, uniforms: np.ndarray) -> np.ndarray:
        return np.sort(prior.quantile(uniforms))


@cache
def helmert(size: int, squared_norm: float = 1.0) -> np.ndarray:
    """[size − 1, size] an orthogonal basis of the vectors that sum to zero.

    Row i (from 1) is proportional to i ones, then −i, then zeros.
    """
    i = np.arange(1, size)
    rows = np.tri(size - 1, size) - np.eye(size - 1, size, 1) * i[:, None]
    return rows / np.sqrt(i * (i + 1) / squared_norm)[:, None]


def contrast_basis(size: int) -> np.ndarray:
    """[size, size − 1] the coding of a factor: orthonormal contrasts, divided by √2.

    Any two rows are a distance of 1 apart, so independent coefficients with one normal prior give
    that prior to the difference of every pair of groups. Two groups are coded −0.5 and 0.5.
    """
    return -helmert(size, 0.5).T


def _combine(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """``weights @ rows``, summed in an order that does not depend on the batch size."""
    out = np.zeros((rows.shape[1], *weights.shape[:-1]))
    for i, row in enumerate(rows):
        out += np.multiply.outer(row, weights[..., i])
    return out.transpose(*range(1, out.ndim), 0)


class SumToZero(Support):
    """x = u·helmert. The prior is that of independent normals, once centred."""

    description = "finite and sum to zero"
    priors = (Normal,)
    tied = True

    def constrain(self, u: np.ndarray) -> np.ndarray:
        """The product as a cumulative sum, whose cost is linear in the size."""
        i = np.arange(1.0, u.shape[-1] + 1).reshape(-1, *[1] * (u.ndim - 1))
        scaled = np.divide(u.transpose(-1, *range(u.ndim - 1)), np.sqrt(i * (i + 1)), order="C")
        x = np.zeros((len(scaled) + 1, *u.shape[:-1]))
        for k in reversed(range(len(scaled))):
            x[k] = x[k + 1] + scaled[k]
        x[1:] -= i * scaled
        return x.transpose(*range(1, x.ndim), 0)

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        return _combine(x, helmert(x.shape[-1]).T)

    def contains(self, x: np.ndarray) -> bool:
        slack = _TOLERANCE * np.maximum(np.abs(x).max(-1), 1)
        return super().contains(x) and bool((np.abs(x.sum(-1)) <= slack).all())

    def log_prior(self, prior: Prior, x: np.ndarray) -> np.ndarray:
        centre = prior.quantile(np.array(0.5))  # centring removes the mean, and one dimension
        return super().log_prior(prior, x + centre) - prior.log_density(centre)

    def draw(self, prior: Prior, uniforms: np.ndarray) -> np.ndarray:
        x = prior.quantile(uniforms)
        return x - x.mean(-1, keepdims=True)


class Simplex(Support):
    """x = softmax(u·helmert)."""

    description = "0 or more and sum to one"
    scale = "log ratio"
    priors = (Dirichlet,)
    tied = True

    def constrain(self, u: np.ndarray) -> np.ndarray:
        logits = SUM_TO_ZERO.constrain(u)
        x = np.exp(logits - logits.max(-1, keepdims=True))
        return np.maximum(x / x.sum(-1, keepdims=True), _TINY)

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        return SUM_TO_ZERO.unconstrain(np.log(np.maximum(x, _TINY)))

    def log_jacobian(self, u: np.ndarray, x: np.ndarray) -> np.ndarray:
        return np.log(x).sum(-1) + 0.5 * math.log(x.shape[-1])

    def contains(self, x: np.ndarray) -> bool:
        return bool((x >= 0).all() and (np.abs(x.sum(-1) - 1) <= _TOLERANCE).all())

    def draw(self, prior: Prior, uniforms: np.ndarray) -> np.ndarray:
        x = np.maximum(prior.quantile(uniforms), _TINY)
        return x / x.sum(-1, keepdims=True)


@dataclass(frozen=True)
class Differences(Support):
    """Each group minus the first, where u holds the coefficients of `contrast_basis`.

    The prior applies to each coefficient, so no result depends on which group comes first.

    Attributes:
        groups: the number of groups in each of the crossed columns. A slope counts as two.
        numbers: the number of elements of each difference, which vary fastest in x.
        each: the support of one difference, which must be linear.
    """

    groups: tuple[int, ...]
    numbers: int = 1
    each: Support = field(default_factory=Support)

    description = "finite, and for weights or biases sum to zero in each difference"
    priors = (Normal,)
    tied = True

    @cached_property
    def mixing(self) -> np.ndarray:
        """[k, k] a row for each coefficient, of the k differences that it makes."""
        return reduce(np.kron, [(x[1:] - x[0]).T for x in map(contrast_basis, self.groups)])

    @cached_property
    def basis(self) -> np.ndarray:
        return np.kron(self.mixing, self.each.constrain(np.eye(self.each.dimension(self.numbers))))

    def per_difference(self, columns: np.ndarray) -> np.ndarray:
        """[rows, k] coded columns, recoded to multiply the differences instead of coefficients."""
        return np.linalg.solve(self.mixing, columns.T).T

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.pinv(self.basis)

    def dimension(self, size: int) -> int:
        return len(self.basis)

    @property
    def of_effects(self) -> Support:
        return self

    def constrain(self, u: np.ndarray) -> np.ndarray:
        return _combine(u, self.basis)

    def unconstrain(self, x: np.ndarray) -> np.ndarray:
        return _combine(x, self._inverse)

    def contains(self, x: np.ndarray) -> bool:
        return self.each.contains(x.reshape(-1, self.numbers))

    def log_prior(self, prior: Prior, x: np.ndarray) -> np.ndarray:
        return super().log_prior(prior, self.unconstrain(x))

    def draw(self, prior: Prior, uniforms: np.ndarray) -> np.ndarray:
        return self.constrain(prior.quantile(uniforms[..., : len(self.basis)]))


REAL = Support()
POSITIVE = Positive()
UNIT = Unit()
CORRELATION = Correlation()
ORDERED = Ordered()
SUM_TO_ZERO = SumToZero()
SIMPLEX = Simplex()


def implied_by(prior: Prior, name: str) -> Support:
    """Where this prior of the parameter `name` has its mass."""
    if isinstance(prior, Dirichlet):
        return SIMPLEX
    usual = (x for x in (REAL, POSITIVE, UNIT, CORRELATION) if x.bounds == prior.bounds)
    return next(usual, Interval(prior.bounds, name))
