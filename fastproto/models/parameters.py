"""A model's parameters, and the unconstrained space in which they are sampled.

The package uses two representations of a point:

- `theta[..., d]`: the free parameters' unconstrained coordinates. Samplers use only these.
- `values`: each parameter by name, on its own scale, including the fixed ones. A scalar is
  ``[...]`` and a vector is ``[..., size]``. Models use only these.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from fastproto import limits
from fastproto.data.layout import Layout
from fastproto.errors import InputError, require_choice
from fastproto.kernels.streams import Streams, lattice
from fastproto.models.priors import (
    LKJ,
    UNBOUNDED,
    Dirichlet,
    Exponential,
    Gamma,
    LogNormal,
    Normal,
    Prior,
)
from fastproto.models.supports import CORRELATION, REAL, Differences, Interval, Support, implied_by

type Values = dict[str, np.ndarray]

EFFECT_PREFIX = "effect_"
_SD_PRIOR, _EFFECT_PRIOR = Exponential(2.0), Normal(0, 0.5)
_AXES = {"feature": "features", "category": "categories"}


@dataclass(frozen=True)
class Parameter:
    """The declaration of one scalar or vector parameter of a model.

    A scalar named ``log_x`` is also reported as ``x``, and its value or prior may be given as that
    of ``x``. A vector's elements are reported as ``name_label``.

    Args:
        name: the name by which the steps, `priors`, `fixed` and summaries refer to it.
        prior: its default prior.
        support: its range, from `fastproto.models.supports`. By default it is the prior's, such as
            the unit interval for `Beta`.
        labels: makes it a vector. A list of labels, or ``"feature"`` or ``"category"`` for those of
            the trials.
        may_vanish: whether the x of a ``log_x`` may be 0. Fits then test it against zero.
        sd_prior: the prior of its between-subject SD in a population.
        effect_prior: the prior of each effect on it, of a covariate or through `depends_on`.
        shift_of: set internally for a shift that `depends_on` adds: the parameter that it shifts.
        stem: the prefix of the names of a vector's elements, if it differs from `name`.
        contrasts: additional reported rows by name, as weights on its elements.

    Examples:
        >>> fp.Parameter("log_r", fp.Normal(0, 1))
        >>> fp.Parameter("w", fp.Dirichlet(1), labels="feature")
    """

    name: str
    prior: Prior
    support: Support = REAL
    labels: Sequence[str] | None = None
    may_vanish: bool = False
    sd_prior: Exponential = _SD_PRIOR
    effect_prior: Normal = _EFFECT_PRIOR
    shift_of: str | None = None
    stem: str | None = None
    contrasts: Mapping[str, Mapping[str, float]] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.prior, Prior):
            raise InputError(
                f"The prior of {self.name} must be a distribution, such as Normal(0, 1); got "
                f"{self.prior!r}."
            )
        if self.support is REAL:
            object.__setattr__(self, "support", implied_by(self.prior, self.name))
        if isinstance(self.labels, str):
            require_choice(f"The labels of {self.name}, as one word,", self.labels, _AXES)
        elif self.labels is not None:
            object.__setattr__(self, "labels", tuple(map(str, self.labels)))
        elif self.support.tied:
            raise InputError(f"{self.name} is a vector, so it needs labels=, such as 'feature'.")

    def labelled(self, layout: Layout) -> "Parameter":
        """The parameter with ``"feature"`` or ``"category"`` replaced by the layout's labels."""
        if not isinstance(self.labels, str):
            return self
        labels, least = getattr(layout, _AXES[self.labels]), 1 + self.support.tied
        if len(labels) < least:
            raise InputError(
                f"{self.name} needs {least} or more {_AXES[self.labels]}; got {len(labels)}."
            )
        return replace(self, labels=labels)

    @property
    def size(self) -> int:
        return 1 if self.labels is None else len(self.labels)

    @property
    def dimension(self) -> int:
        """The number of unconstrained coordinates."""
        return self.support.dimension(self.size)

    @property
    def names(self) -> list[str]:
        """The name of each element."""
        stem = self.stem or self.name
        return [self.name] if self.labels is None else [f"{stem}_{x}" for x in self.labels]

    @property
    def plain_name(self) -> str | None:
        """``x`` for a scalar named ``log_x``."""
        logged = self.labels is None and not self.shift_of and self.name.startswith("log_")
        return self.name.removeprefix("log_") if logged else None

    @property
    def has_prior_on_plain_scale(self) -> bool:
        """Whether it is ``log_x`` and its prior is that of ``x``."""
        return isinstance(self.support, Interval) and self.support.logged

    @property
    def can_reach_zero(self) -> bool:
        """Whether x may be zero, and its prior does not bound it away from zero."""
        lowest = 0 if self.has_prior_on_plain_scale else -np.inf
        return self.may_vanish and self.prior.bounds[0] == lowest

    @property
    def priors(self) -> dict[str, Prior]:
        """Its own prior, then those of its population SD and effects, by name."""
        return {
            str(self.plain_name) if self.has_prior_on_plain_scale else self.name: self.prior,
            f"pop_{self.name}_sd": self.sd_prior,
            EFFECT_PREFIX + self.name: self.effect_prior,
        }

    @property
    def prior_names(self) -> set[str]:
        """Every name under which a user may give one of its priors."""
        return {self.name, self.plain_name or self.name, *self.priors}

    def with_priors(self, given: Mapping[str, Prior]) -> "Parameter":
        """The parameter with any of the given priors that apply to it."""
        usual, sd_name, effect_name = self.priors
        name, *others = [x for x in (self.name, self.plain_name) if x and x in given] or [usual]
        if others:
            raise InputError(f"priors gives both {self.name} and {self.plain_name}. Keep one.")
        prior = given.get(name, self.prior)
        support = self._support_under(name, prior)
        sd, effect = given.get(sd_name, self.sd_prior), given.get(effect_name, self.effect_prior)
        widest = limits.LOG_PRIOR_SD if self.plain_name else np.inf
        if not isinstance(sd, Exponential) or sd.rate < 1 / widest:
            bound = f", with a rate of at least {1 / widest:g}" if widest < np.inf else ""
            raise InputError(f"The prior of {sd_name} must be Exponential{bound}; got {sd!r}.")
        if not isinstance(effect, Normal) or effect != Normal(0, min(effect.sd, widest)):
            bound = f" and an SD of at most {widest}" if widest < np.inf else ""
            raise InputError(
                f"The prior of {effect_name} must be Normal, with mean 0{bound}, and untruncated; "
                f"got {effect!r}."
            )
        return replace(self, prior=prior, support=support, sd_prior=sd, effect_prior=effect)

    def _support_under(self, name: str, prior: Prior) -> Support:
        """Its support with this prior, given under this name. An unsuitable prior is refused."""
        domain, logged = self.support.domain, name != self.name
        if not isinstance(prior, Prior):
            raise InputError(
                f"The prior of {name} must be a distribution, such as Normal(0, 1); got {prior!r}."
            )
        if problem := self._unsuitability(prior, logged=logged):
            raise InputError(f"The prior of {name} {problem}; got {prior!r}.")
        # A very wide prior puts nearly all its mass where the likelihood is flat, and samplers then
        # miss the peak.
        is_logarithm = bool(self.plain_name) and not logged
        if is_logarithm or logged or isinstance(prior, Gamma | LogNormal):
            sd = _sd_of_logarithm(prior, already_logged=is_logarithm)
            if sd > limits.LOG_PRIOR_SD:
                raise InputError(
                    f"The SD of the prior of {name if is_logarithm else f'log({name})'} is limited "
                    f"to {limits.LOG_PRIOR_SD}; {prior!r} gives about {sd:.0f} or more. For a "
                    "logarithm an SD of 3 is already vague, and spans five orders of magnitude."
                )
        if domain.priors or (prior.bounds == domain.bounds and not logged):
            return domain
        return Interval(prior.bounds, name, domain, logged)

    def _unsuitability(self, prior: Prior, *, logged: bool) -> str | None:
        """The requirement that the prior violates, or None. `logged` is as in `Interval`."""
        domain, (low, high) = self.support.domain, prior.bounds
        if domain.priors:
            if not isinstance(prior, domain.priors) or prior.is_truncated:
                kinds = " or ".join(kind.__name__ for kind in domain.priors)
                return f"must be {kinds}, with no bounds, as its values are {domain.description}"
            if isinstance(prior, Dirichlet) and np.size(prior.concentration) not in (1, self.size):
                return f"needs 1 or {self.size} concentrations"
            if isinstance(domain, Differences) and isinstance(prior, Normal) and prior.mean:
                return "is that of the difference between any two groups, so its mean must be 0"
            return None
        if isinstance(prior, Dirichlet):
            return "cannot be Dirichlet, which is for weights that sum to one"
        if isinstance(prior, LKJ) and domain is not CORRELATION:
            return "cannot be LKJ, which is for a correlation"
        if self.shift_of and prior.bounds != UNBOUNDED:
            return "must be Normal or StudentT, with no bounds, because it is a shift"
        if self.plain_name and domain is REAL and low == 0 and not (logged or prior.is_truncated):
            return (
                f"must allow negative values, because it is a logarithm. For a prior of "
                f"{self.plain_name} itself, name {self.plain_name!r} in priors"
            )
        lower, upper = np.exp(domain.bounds) if logged else domain.bounds
        if low < lower or high > upper:
            bounds = {"lower": lower, "upper": upper}.items()
            needed = ", ".join(f"{side}={x:g}" for side, x in bounds if np.isfinite(x))
            return (
                f"must have all its mass between {lower:g} and {upper:g}, for example a Normal or "
                f"StudentT with {needed}"
            )
        return None

    def read(self, name: str, given: Any) -> np.ndarray:
        """Validate a value given under one of this parameter's names, and convert it."""
        try:
            x = np.asarray(given, float)
        except (TypeError, ValueError):
            raise InputError(f"{name} must be numbers; got {given!r}.") from None
        if self.labels is not None and x.shape[-1:] != (self.size,):
            raise InputError(
                f"{name} needs {self.size} numbers ({', '.join(self.labels)}) along its last "
                f"axis; got shape {x.shape}."
            )
        domain = self.support.domain
        expected = domain.description
        with np.errstate(all="ignore"):
            if name == self.plain_name:
                x = np.log(x)
                expected = "finite and " + ("0 or more" if self.may_vanish else "positive")
                if domain.bounds != UNBOUNDED:
                    expected += f", with a logarithm that is {domain.description}"
            valid = domain.contains(np.atleast_1d(x)) or (
                self.may_vanish and domain.contains(x[x != -np.inf])
            )
        if not valid:
            shown = np.array2string(np.asarray(given), threshold=8).removesuffix(".")
            raise InputError(f"{name} must be {expected}; got {shown}.")
        return x

    def boxed(self, value: np.ndarray) -> np.ndarray:
        """The value with a trailing axis of elements, which has length 1 for a scalar."""
        return value[..., None] if self.labels is None else value

    def unboxed(self, x: np.ndarray) -> np.ndarray:
        """The inverse of `boxed`."""
        return x[..., 0] if self.labels is None else x


def require_distinct_rows(parameters: Sequence[Parameter]) -> None:
    """Refuse names that would collide in a summary, such as x and log_x."""
    rows = Counter(x for p in parameters for x in {p.name, p.plain_name, *p.names} if x)
    if duplicates := sorted(name for name, count in rows.items() if count > 1):
        raise InputError(
            f"The model has two parameters named {duplicates[0]}, counting the x of each log_x and "
            "the elements of each vector. Rename one."
        )


class Space:
    """A model's declared parameters, with the user's priors and fixed values applied.

    Attributes:
        parameters: all the parameters, in the order declared.
        fixed: the value of each fixed parameter.
        free: the other parameters, each with its slice of theta's last axis.
        dimension: d, the length of that axis.
        contrasts: additional reported rows by name, as weights on elements of the free parameters.
    """

    def __init__(
        self, declared: Sequence[Parameter], priors: Mapping[str, Prior], fixed: Mapping[str, Any]
    ) -> None:
        names = [parameter.name for parameter in declared]
        if duplicates := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"The model has two parameters named {duplicates[0]}. Rename one.")
        for name in priors:
            if not any(name in p.prior_names for p in declared):
                raise unknown_parameter("priors", name, names)
        self.parameters = tuple(p.with_priors(priors) for p in declared)
        self.fixed: Values = {}  # `read` needs these two attributes to exist
        self.contrasts: dict[str, Mapping[str, float]] = {}
        self.fixed = self.read(fixed, argument="fixed")
        self.free: list[tuple[Parameter, slice]] = []
        self.dimension = 0
        for p in self.parameters:
            if p.name not in self.fixed:
                self.free.append((p, slice(self.dimension, self.dimension + p.dimension)))
                self.dimension += p.dimension
            elif p.prior_names & priors.keys():
                raise InputError(f"{p.name} is both fixed and given a prior. Choose one.")
            elif p.boxed(self.fixed[p.name]).ndim > 1:
                raise InputError(f"fixed takes one value for {p.name}; got several.")
        self.contrasts = {name: x for p, _ in self.free for name, x in p.contrasts.items()}

    @property
    def priors(self) -> dict[str, Prior]:
        """Every prior that a fit can use, given or by default, under its name in `Model.priors`."""
        return {name: prior for p, _ in self.free for name, prior in p.priors.items()}

    @property
    def shift_rows(self) -> list[str]:
        """The reported rows that are effects within subjects."""
        shifts = [p for p, _ in self.free if p.shift_of]
        return [x for p in shifts for x in p.names] + [x for p in shifts for x in p.contrasts]

    def probes(self, subjects: int, n: int) -> Values:
        """Deterministic test ``values[J, n]`` of moderate size, independent of the priors."""
        shape = (subjects, n, self.dimension)
        return self.constrain(np.sin(1.0 + np.arange(np.prod(shape))).reshape(shape))

    def read(self, given: Mapping[str, Any], *, argument: str = "params") -> Values:
        """Check a user's values, and key them by declared name. Some may be left out.

        A vector may also be given by element, and x together with log x if they agree. A table of
        reported parameters can therefore be passed back in.
        """
        if not hasattr(given, "keys"):  # a data frame is accepted too
            raise InputError(f"{argument} must be a dict by parameter name; got {given!r:.80}.")
        remaining, values = dict(given), {}
        for name, weights in self.contrasts.items():
            if name in remaining and not (
                all(part in remaining for part in weights)
                and np.allclose(remaining.pop(name), _weighted(weights, remaining))
            ):
                raise InputError(f"{name} follows from {' and '.join(weights)}. Give those.")
        for p in self.parameters:
            if p.labels is not None and any(name in remaining for name in p.names):
                if missing := [name for name in p.names if name not in remaining]:
                    raise InputError(
                        f"{argument} gives only part of the vector {p.name}. Give "
                        f"{', '.join(missing)} as well."
                    )
                numbers = np.broadcast_arrays(*(remaining.pop(name) for name in p.names))
                remaining.setdefault(p.name, np.stack(numbers, axis=-1))
            found = [
                p.read(name, remaining.pop(name))
                for name in (p.name, p.plain_name)
                if name in remaining
            ]
            if len(found) == 2 and not np.allclose(found[0], found[1]):
                raise InputError(f"{argument} gives both {p.name} and {p.plain_name}. Keep one.")
            if found and p.name in self.fixed:
                raise InputError(f"{argument} gives {p.name}, which this model holds fixed.")
            if found:
                values[p.name] = found[0]
        if remaining:
            known = [name for p in self.parameters for name in (p.name, p.plain_name) if name]
            raise unknown_parameter(argument, next(iter(remaining)), known)
        return values

    def broadcast(self, values: Values, shape: tuple[int, ...]) -> Values:
        """Add the fixed parameters to the free `values`, and broadcast all to the batch `shape`."""
        complete = {}
        for p in self.parameters:
            value = self.fixed.get(p.name, values.get(p.name))
            if value is None:
                raise InputError(f"params lacks {p.name}. Give it, or fix it in the model.")
            try:
                complete[p.name] = p.unboxed(np.broadcast_to(p.boxed(value), (*shape, p.size)))
            except ValueError:
                raise InputError(
                    f"{p.name} needs one value, or values of shape {shape}; got {value.shape}."
                ) from None
        return complete

    def constrain(self, theta: np.ndarray) -> Values:
        """Every parameter's value at ``theta[..., d]``."""
        values = {p.name: p.unboxed(p.support.constrain(theta[..., at])) for p, at in self.free}
        for name, value in self.fixed.items():
            values[name] = np.broadcast_to(value, theta.shape[:-1] + value.shape)
        return values

    def unconstrain(self, values: Values) -> np.ndarray:
        """Convert values to theta. The space must have at least one free parameter."""
        parts = [p.support.unconstrain(p.boxed(values[p.name])) for p, _ in self.free]
        return np.concatenate(parts, axis=-1)

    def log_prior(self, theta: np.ndarray, *, jacobian: bool = True) -> np.ndarray:
        """[...] the normalised log density of theta or, without `jacobian`, of its values.

        The latter is for power-scaling. A truncated prior always keeps its Jacobian, because
        scaling a flat density would not reveal that a bound constrains the posterior.
        """
        total = np.zeros(theta.shape[:-1])
        for p, at in self.free:
            u = theta[..., at]
            x = p.support.constrain(u)
            total += p.support.log_prior(p.prior, x)
            if p.support is not REAL and (jacobian or p.prior.is_truncated):
                total += p.support.log_jacobian(u, x)
        return total

    def draw(self, streams: Streams, n: int = 1) -> np.ndarray:
        """theta[J, n, d] from the prior."""
        size = sum(p.size for p, _ in self.free)
        return self._from_uniforms(streams.uniform(n * size).reshape(len(streams), n, size))

    @cached_property
    def prior_points(self) -> np.ndarray:
        """theta[n, d]: a fixed quasi-random sample of the prior, for its moments and plots."""
        return self._from_uniforms(lattice(8192, sum(p.size for p, _ in self.free)).T)

    def _from_uniforms(self, uniforms: np.ndarray) -> np.ndarray:
        theta = np.empty((*uniforms.shape[:-1], self.dimension))
        for p, at in self.free:
            mine, uniforms = uniforms[..., : p.size], uniforms[..., p.size :]
            theta[..., at] = p.support.unconstrain(p.support.draw(p.prior, mine))
        return theta

    def flatten(self, values: Values, *, derived: bool = True) -> Values:
        """Each element of the free parameters by name, then, if `derived`, the implied rows."""
        flat = {
            name: p.boxed(values[p.name])[..., i]
            for p, _ in self.free
            for i, name in enumerate(p.names)
        }
        if derived:
            flat |= {p.plain_name: np.exp(flat[p.name]) for p, _ in self.free if p.plain_name}
            flat |= {name: _weighted(weights, flat) for name, weights in self.contrasts.items()}
        return flat


class Coordinates(NamedTuple):
    """A reparameterisation of ``theta[..., d]``, and its inverse. Its Jacobian must be 1."""

    from_theta: Callable[[np.ndarray], np.ndarray] = np.asarray
    to_theta: Callable[[np.ndarray], np.ndarray] = np.asarray


@cache
def _sd_of_logarithm(prior: Prior, *, already_logged: bool) -> float:
    """Estimated from evenly spaced quantiles, so it is finite even for a Cauchy distribution."""
    x = prior.quantile((np.arange(1024) + 0.5) / 1024)
    return float(np.std(x if already_logged else np.log(x.clip(1e-300, 1e300))))


def _weighted(weights: Mapping[str, float], numbers: Mapping[str, Any]) -> np.ndarray:
    return np.asarray(sum(weight * np.asarray(numbers[name]) for name, weight in weights.items()))


def unknown_parameter(argument: str, name: str, known: Sequence[str]) -> InputError:
    hint = "A parameter that belongs to an option, such as lapse, needs that option switched on."
    if whole := [x for x in known if name.startswith(f"{x}_")]:
        hint = f"If it belongs to {max(whole, key=len)}, give that as a whole."
    if argument == "priors" and name.startswith(("pop_", EFFECT_PREFIX)):
        hint = "In a population, x names the prior of x's mean, beside pop_x_sd and effect_x."
    return InputError(
        f"{argument} names {name!r}; this model has: {', '.join(known) or 'no parameters'}. {hint}"
    )
