"""Prior distributions, on a parameter's own (constrained) scale."""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, fields
from typing import Any, ClassVar

import numpy as np
from scipy import special

from fastproto.errors import InputError, require_choice


@dataclass(frozen=True)
class Prior(ABC):
    """A distribution for each number of a parameter. Every setting but `mean` is positive."""

    families: ClassVar[dict[str, type["Prior"]]] = {}

    def __init_subclass__(cls) -> None:
        Prior.families[cls.__name__] = cls

    def __post_init__(self) -> None:
        for field in fields(self):
            given = getattr(self, field.name)
            value = np.asarray(given)
            valid = value.dtype.kind in "iuf" and bool(np.isfinite(value).all())
            valid = valid and value.ndim <= isinstance(self, Dirichlet)
            if not valid or (field.name != "mean" and (value <= 0).any()):
                kind = "finite" if field.name == "mean" else "positive"
                raise InputError(
                    f"{type(self).__name__}'s {field.name} must be a {kind} number; got {given!r}."
                )
            plain = value.astype(float).tolist()
            object.__setattr__(self, field.name, tuple(plain) if value.ndim else plain)

    @abstractmethod
    def log_density(self, x: np.ndarray) -> np.ndarray:
        """The normalised log density of each number."""

    @abstractmethod
    def quantile(self, u: np.ndarray) -> np.ndarray:
        """The inverse of the distribution function."""

    def spec(self) -> dict[str, Any]:
        return {"family": type(self).__name__, **asdict(self)}

    @staticmethod
    def from_spec(spec: dict[str, Any]) -> "Prior":
        settings = dict(spec)
        family = settings.pop("family")
        require_choice("A prior's family", family, Prior.families)
        return Prior.families[family](**settings)


@dataclass(frozen=True)
class Normal(Prior):
    """For an unbounded parameter, centred biases or ordered cutpoints.

    fp.Prototype(priors={"log_r": fp.Normal(0, 2)})
    """

    mean: float = 0.0
    sd: float = 1.0

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return np.square(x - self.mean) * (-0.5 / self.sd**2) - math.log(self.sd * math.tau**0.5)

    def quantile(self, u: np.ndarray) -> np.ndarray:
        return self.mean + self.sd * special.ndtri(u)


@dataclass(frozen=True)
class HalfNormal(Prior):
    """For a positive parameter: the size of a Normal(0, sd).

    fp.Confidence(priors={"sigma": fp.HalfNormal(1)})
    """

    sd: float = 1.0

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return np.square(x) * (-0.5 / self.sd**2) - math.log(self.sd * math.tau**0.5 / 2)

    def quantile(self, u: np.ndarray) -> np.ndarray:
        return self.sd * math.sqrt(2) * special.erfinv(u)


@dataclass(frozen=True)
class Exponential(Prior):
    """For a positive parameter or a population's SD, with mean 1/rate.

    fp.Prototype(priors={"pop_log_r_sd": fp.Exponential(1)})
    """

    rate: float = 1.0

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return math.log(self.rate) - self.rate * x

    def quantile(self, u: np.ndarray) -> np.ndarray:
        return -np.log1p(-u) / self.rate


@dataclass(frozen=True)
class Beta(Prior):
    """For a probability, with mean a/(a + b).

    fp.Prototype(lapse=True, priors={"lapse": fp.Beta(1, 19)})
    """

    a: float = 1.0
    b: float = 1.0

    def log_density(self, x: np.ndarray) -> np.ndarray:
        kernel = (self.a - 1) * np.log(x) + (self.b - 1) * np.log1p(-x)
        return kernel - special.betaln(self.a, self.b)

    def quantile(self, u: np.ndarray) -> np.ndarray:
        return special.betaincinv(self.a, self.b, u)


@dataclass(frozen=True)
class LKJ(Prior):
    """For one correlation, with density proportional to (1 − rho²)^(eta − 1).

    fp.Confidence(priors={"rho": fp.LKJ(4)})
    """

    eta: float = 2.0

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return (self.eta - 1) * (np.log1p(x) + np.log1p(-x)) - special.betaln(0.5, self.eta)

    def quantile(self, u: np.ndarray) -> np.ndarray:
        return 2 * special.betaincinv(self.eta, self.eta, u) - 1


@dataclass(frozen=True)
class Dirichlet(Prior):
    """For weights that sum to one: one concentration for all, or one for each.

        fp.Prototype(attention=True, priors={"w": fp.Dirichlet([2, 1])})

    The weights lie along the last axis. `quantile` gives gamma variates, to be normalised.
    """

    concentration: float | tuple[float, ...] = 1.0

    def log_density(self, x: np.ndarray) -> np.ndarray:
        alpha = np.broadcast_to(self.concentration, x.shape[-1])
        constant = special.gammaln(alpha.sum()) / len(alpha) - special.gammaln(alpha)
        return (alpha - 1) * np.log(x) + constant

    def quantile(self, u: np.ndarray) -> np.ndarray:
        return special.gammaincinv(self.concentration, u)
