"""The data of a fit, from which its tables, its file and its ArviZ tree are made."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import metadata
from platform import python_version

import numpy as np

import fastproto
from fastproto.data.trials import Trials
from fastproto.inference.posterior import Posterior, reported
from fastproto.models.binding import BoundModel
from fastproto.models.model import Model
from fastproto.models.parameters import Values
from fastproto.models.population import Population
from fastproto.models.population.structure import Structure

_installed = cache(metadata.version)  # reading the metadata takes longer than a small fit


def current_versions() -> dict[str, str]:
    """The versions of everything that can affect a numerical result."""
    libraries = ("numpy", "scipy", "numba", "pandas", "emcee", "nutpie", "cmdstanpy", "arviz")
    found = {name: _installed(name) for name in libraries}
    return {"fastproto": fastproto.__version__, "python": python_version(), **found}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FitContents:
    """A posterior together with everything that produced it. `Fit` documents the fields."""

    model: Model
    trials: Trials
    posterior: Posterior
    seed: int
    sampler: str
    structure: Structure = field(default_factory=Structure)
    versions: dict[str, str] = field(default_factory=current_versions)

    @property
    def pooling(self) -> str:
        """``"none"``, ``"partial"`` or ``"complete"``."""
        return self.structure.pooling

    @property
    def covariates(self) -> tuple[str, ...]:
        """Every term that shifts the population's mean of some parameter."""
        return self.structure.covariates

    @cached_property
    def bound(self) -> BoundModel:
        """The model bound to the trials."""
        return self.model.bind(self.trials)

    @cached_property
    def draws(self) -> Values:
        """The draws ``[subjects, draws]`` of each reported parameter, by name.

        The population's draws are in ``posterior.population``.
        """
        return reported(self.model, self.trials.layout, self.posterior.theta)

    @cached_property
    def derived(self) -> Values:
        """The draws [subjects, draws] of each quantity derived in the user's units."""
        return self._derived_at(self.posterior.theta)

    @cached_property
    def population(self) -> Population | None:
        """The population model that `posterior.hyper` parameterises, or None without pooling."""
        pooled = self.posterior.hyper is not None
        return Population(self.model, self.trials, self.structure) if pooled else None

    @cached_property
    def population_derived(self) -> Values:
        """The [draws] of `derived` for a subject at the population mean, named ``pop_x_mean``."""
        if self.population is None or self.posterior.hyper is None:
            return {}
        mean = self.population.split(self.posterior.hyper)[0][:, 0]
        return {f"pop_{name}_mean": x for name, x in self._derived_at(mean).items()}

    @property
    def shift_rows(self) -> set[str]:
        """The reported parameters that are differences within a subject."""
        return set(self.model.space(self.trials.layout).shift_rows)

    def log_likelihood(self) -> np.ndarray:
        """[draws, trials] pointwise log-likelihoods, computed now. An unscored trial's is 0."""
        return self.bound.pointwise(self.posterior.theta)

    def _derived_at(self, theta: np.ndarray) -> Values:
        layout = self.trials.layout
        rows = self.model.derived(layout, self.model.space(layout).constrain(theta))
        return {name: np.broadcast_to(x, theta.shape[:-1]) for name, x in rows.items()}


def without_exponentials(fit: FitContents) -> Values:
    """The subjects' draws ``[J, S]``, omitting the heavy-tailed x wherever there is a log_x."""
    implied = {p.plain_name for p, _ in fit.model.space(fit.trials.layout).free}
    return {name: x for name, x in fit.draws.items() if name not in implied}
