"""`Fit`: a posterior together with everything that made it."""

import os
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import metadata
from platform import python_version
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import fastproto
from fastproto.data.cells import listing
from fastproto.data.trials import Trials
from fastproto.inference.convergence import RULES, Diagnostics
from fastproto.inference.posterior import Posterior, reported
from fastproto.models.model import Model
from fastproto.models.parameters import EFFECT_PREFIX, Values
from fastproto.models.population import Population

if TYPE_CHECKING:
    import xarray as xr

_MOST_NAMED = 50  # subjects in a verdict
_installed = cache(metadata.version)  # reading the metadata takes longer than a small fit


def current_versions() -> dict[str, str]:
    """The versions of everything that can move a number."""
    libraries = ("numpy", "scipy", "numba", "pandas", "emcee", "nutpie", "cmdstanpy", "arviz")
    found = {name: _installed(name) for name in libraries}
    return {"fastproto": fastproto.__version__, "python": python_version(), **found}


def summarise(draws: np.ndarray) -> dict[str, np.ndarray]:
    """The mean, SD and the 5%, 50% and 95% quantiles along the last axis."""
    ordered = np.sort(draws)
    places = np.array([0.05, 0.5, 0.95]) * (draws.shape[-1] - 1)
    below = places.astype(int)
    low, high = ordered[..., below], ordered[..., below + 1]
    q5, q50, q95 = np.moveaxis(low + (places - below) * (high - low), -1, 0)
    return {
        "mean": ordered.mean(-1),
        "sd": ordered.std(-1, ddof=1),
        "q5": q5,
        "q50": q50,
        "q95": q95,
    }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit:
    """A fitted model, the same from every sampler.

    Attributes:
        sampler: the one asked for. `convergence` names the one that each subject ended with.
    """

    model: Model
    trials: Trials
    posterior: Posterior
    seed: int
    sampler: str
    pooling: str = "none"
    covariates: tuple[str, ...] = ()
    versions: dict[str, str] = field(default_factory=current_versions)

    @cached_property
    def draws(self) -> Values:
        """[subjects, draws] of each reported parameter. `posterior.population` has the rest."""
        return reported(self.model, self.trials.layout, self.posterior.theta)

    @cached_property
    def population(self) -> Population | None:
        """The population behind `posterior.hyper`, with its prior. None without pooling."""
        pooled = self.posterior.hyper is not None
        return Population(self.model, self.trials, self.covariates) if pooled else None

    @property
    def log_evidence(self) -> pd.Series:
        """Each subject's log marginal likelihood. NaN unless it came from importance sampling."""
        index = pd.Index(self.trials.subjects, name="subject")
        return pd.Series(self.posterior.log_evidence, index, name="log_evidence")

    @property
    def converged(self) -> bool:
        return bool(self.posterior.converged.all())

    def summary(self) -> pd.DataFrame:
        """A row for each subject and parameter. Population rows come first, with no subject.

        With covariates, ``p_positive`` is the probability that each effect is above zero.
        """
        checks = self.convergence()
        each = [summarise(x) for x in self.draws.values()]
        shared = [summarise(x) for x in self.posterior.population.values()]
        table = checks[["subject", "parameter"]].copy()
        for name in ("mean", "sd", "q5", "q50", "q95"):
            table[name] = np.append([s[name] for s in shared], np.array([s[name] for s in each]).T)
        table["mcse"] = checks["mcse_ratio"] * table["sd"]
        if self.covariates:
            table["p_positive"] = pd.Series(
                np.mean(x > 0) if name.startswith(EFFECT_PREFIX) else np.nan
                for name, x in self.posterior.population.items()
            )
        return table.join(checks[["ess", "r_hat", "converged"]])

    def convergence(self) -> pd.DataFrame:
        """The convergence checks, row for row with `summary`. NaN where a sampler has none."""
        posterior = self.posterior
        tables = [_check_table(posterior.diagnostics, self.trials.subjects, list(self.draws))]
        if posterior.population_diagnostics is not None:
            names = list(posterior.population)
            tables.insert(0, _check_table(posterior.population_diagnostics, [None], names))
        return pd.concat(tables, ignore_index=True)

    def verdict(self) -> str:
        """Whether the fit can be trusted, in a sentence that names any subject who failed."""
        if self.converged:
            return "The fit passed every convergence check."
        failed = self.trials.subjects[~self.posterior.diagnostics.passed.all(axis=1)]
        named = f"subject{'s' * (len(failed) > 1)} {listing(failed, _MOST_NAMED)}"
        who = [named] if len(failed) else []
        shared = self.posterior.population_diagnostics
        if shared is not None and not shared.passed.all():
            who.insert(0, "the population")
        return (
            f"The fit failed its convergence checks for {' and '.join(who)}. Do not report those "
            "estimates; the convergence table says which checks failed."
        )

    def log_likelihood(self) -> np.ndarray:
        """[draws, trials] pointwise log-likelihoods, computed now. An unscored trial's is 0."""
        return self.model.pointwise(self.trials, self.posterior.theta)

    def to_arviz(self, *, log_likelihood: bool = False) -> "xr.DataTree":
        """An ArviZ tree with labelled subjects and, if asked, pointwise log-likelihoods.

        Importance draws are resampled, so take their ESS from `convergence` and not from ArviZ.
        """
        from fastproto.inference.tree import to_tree

        return to_tree(self, log_likelihood=log_likelihood)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one netCDF file, from which `fastproto.load` rebuilds the fit."""
        from fastproto.inference.storage import save

        save(self, path, overwrite=overwrite)

    def __repr__(self) -> str:
        return f"Fit of {self.model} to {self.trials.n_subjects} subject(s). {self.verdict()}"


def _check_table(diagnostics: Diagnostics, subjects: Any, names: list[str]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "subject": np.repeat(subjects, len(names)),
            "parameter": np.tile(np.array(names, str), len(subjects)),
            "sampler": np.repeat(diagnostics.sampler, len(names)),
            **{name: getattr(diagnostics, name).ravel() for name in RULES},
            "converged": diagnostics.passed.ravel(),
        }
    )
