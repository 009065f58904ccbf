"""One subject's log posterior as a function, and the check that a likelihood is defined."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_count
from fastproto.inference.posterior import reported
from fastproto.kernels.streams import Streams, resolve_seed
from fastproto.models.binding import BoundModel
from fastproto.models.model import Model, require_model
from fastproto.models.parameters import Values

_STEP = 0.25  # a draw is perturbed by this fraction of the difference between two others
_MOST_PERTURBED = 2000
_MOST_UNDEFINED = 5e-4  # the tolerated proportion of perturbed draws; about 0.1% of a normal's mass


def require_defined(model: Model, trials: Trials, theta: np.ndarray) -> None:
    """Refuse a likelihood that is undefined where the posterior ``theta[J, S, d]`` has mass.

    No draw lies in such a region, but if it borders the draws, small perturbations reach it.
    """
    theta = theta[:, :: -(-theta.shape[1] // _MOST_PERTURBED)]
    first, second = (np.roll(theta, k * theta.shape[1] // 3, axis=1) for k in (1, 2))
    perturbed = theta + _STEP * (first - second)
    with np.errstate(all="ignore"):
        undefined = ~(model.bind(trials).likelihood(perturbed) < np.inf)
    if len(subjects := np.flatnonzero(undefined.mean(axis=1) > _MOST_UNDEFINED)):
        j = int(subjects[0])
        raise unusable_likelihood(model, trials, j, perturbed[j, undefined[j].argmax()])


def unusable_likelihood(model: Model, trials: Trials, j: int, theta: np.ndarray) -> InputError:
    """The error that names subject j and its values at ``theta[d]``."""
    space = model.space(trials.layout)
    with np.errstate(all="ignore"):
        value = model.bind(trials.take([j])).likelihood(theta[None, None]).item()
    found = "-inf at all the values tried, as" if value == -np.inf else f"{value}"
    values = space.flatten(space.constrain(theta), derived=False)
    where = ", ".join(f"{name} = {x:.6g}" for name, x in values.items())
    return InputError(
        f"The {model.name} model's log-likelihood is {found} for subject {trials.subjects[j]}"
        + (f" at {where}" if where else "")
        + ". Correct the model, or narrow its priors to where it is defined. "
        "log_likelihood(trials, params, pointwise=True) shows the first trial that goes wrong."
    )


@dataclass(frozen=True, eq=False)
class LogPosterior:
    """The log prior plus the log-likelihood on unconstrained coordinates, with the Jacobian.

    Its exponential integrates to the evidence. It can be pickled, for a process pool.
    """

    model: Model
    trials: Trials

    @cached_property
    def _bound(self) -> BoundModel:
        return self.model.bind(self.trials)

    @property
    def ndim(self) -> int:
        return self._bound.space.dimension

    def __call__(self, theta: Any) -> Any:
        """The density ``[...]`` at ``theta[..., ndim]``. It is −∞ where undefined, never NaN."""
        points = self._read(theta)
        flat = points.reshape(1, -1, self.ndim)
        with np.errstate(all="ignore"):
            total = self._bound.space.log_prior(flat)
            total += self._bound.likelihood(flat)
        return np.fmax(total, -np.inf).reshape(points.shape[:-1])[()]

    def draw_prior(self, n: int, *, seed: int | None = None) -> np.ndarray:
        """[n, ndim] draws from the prior, as starting points."""
        streams = Streams.from_seed(resolve_seed(seed), 1)
        return self._bound.space.draw(streams, require_count("n", n))[0]

    def parameters(self, theta: Any) -> Values:
        """Convert ``theta[..., ndim]`` to the reported parameters, each of shape ``[...]``."""
        return reported(self.model, self.trials.layout, self._read(theta))

    def _read(self, theta: Any) -> np.ndarray:
        points = np.asarray(theta, float)
        if points.shape[-1:] != (self.ndim,):
            raise InputError(
                f"theta needs {self.ndim} numbers along its last axis; got shape {points.shape}."
            )
        return points


def log_posterior(model: Model, trials: Trials) -> LogPosterior:
    """One subject's unnormalised log posterior, for your own sampler or optimiser.

    Args:
        model: a model with at least one free parameter.
        trials: the trials of one subject.

    Returns:
        A vectorised function of the unconstrained coordinates ``theta[..., ndim]``, which includes
        the Jacobian. It also has `ndim`, ``draw_prior(n, seed=)`` for starting points, and
        ``parameters(theta)`` for the values by name.

    Examples:
        >>> log_p = fp.log_posterior(fp.Prototype(), trials.select(trials.subjects[0]))
        >>> log_p(log_p.draw_prior(32, seed=1))
    """
    require_model(model)
    density = LogPosterior(model.resolve(trials), trials)
    if trials.n_subjects != 1:
        raise InputError(
            f"trials must be one subject's; got {trials.n_subjects:,} subjects. Choose one with "
            f"trials.select({str(trials.subjects[0])!r})."
        )
    if not density.ndim:
        raise InputError(f"model must have a free parameter; {model} has none.")
    return density
