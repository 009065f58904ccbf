"""Converting any MCMC sampler's chains to a `Posterior`, with their convergence diagnostics."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastproto.data.layout import Layout
from fastproto.inference.convergence import Diagnostics
from fastproto.inference.convergence.mixing import chain_checks, ebfmi
from fastproto.inference.posterior import CHAINS, Posterior, reported
from fastproto.models.model import Model
from fastproto.models.population import Population


def subject_posterior(
    sampler: str,
    model: Model,
    layout: Layout,
    theta: np.ndarray,
    *,
    divergences: int | None = None,
    energy: np.ndarray | None = None,
    nested: bool = False,
) -> Posterior:
    """One subject's posterior, from unconstrained ``theta[CHAINS, n, d]``.

    Args:
        divergences, energy: of a Hamiltonian sampler: the count and ``[CHAINS, steps]``, over
            every step after the warm-up, kept or not.
        nested: as in `chain_checks`.
    """
    theta = theta.reshape(1, -1, theta.shape[-1])
    rows = reported(model, layout, theta).values()
    return Posterior(
        theta=theta,
        diagnostics=_diagnose(sampler, rows, _hamiltonian(divergences, energy), nested),
        log_evidence=np.full(1, np.nan),
        energy=_last_steps(energy, theta.shape[1]),
    )


def population_posterior(
    sampler: str,
    population: Population,
    hyper: np.ndarray,
    theta: np.ndarray,
    *,
    divergences: int | None = None,
    energy: np.ndarray | None = None,
) -> Posterior:
    """A population's posterior, from ``hyper[CHAINS, n, h]`` and ``theta[CHAINS, n, J, d]``.

    `divergences` and `energy` are as in `subject_posterior`.
    """
    hyper = hyper.reshape(-1, population.size)
    theta = np.ascontiguousarray(theta.reshape(-1, *theta.shape[2:]).swapaxes(0, 1))
    shared, run = population.report(hyper), _hamiltonian(divergences, energy)
    return Posterior(
        theta=theta,
        diagnostics=subject_diagnostics(sampler, population, theta, run),
        log_evidence=np.full(len(theta), np.nan),
        energy=_last_steps(energy, len(hyper)),
        population=shared,
        hyper=hyper,
        population_diagnostics=population_diagnostics(sampler, shared, run),
    )


def population_diagnostics(
    sampler: str, rows: Mapping[str, np.ndarray], run: dict[str, Any] | None = None
) -> Diagnostics:
    """The checks of a population's own reported quantities, each with its draws [S]."""
    return _diagnose(sampler, (x[None] for x in rows.values()), run or {})


def subject_diagnostics(
    sampler: str, population: Population, theta: np.ndarray, run: dict[str, Any] | None = None
) -> Diagnostics:
    """The checks of some of a population's subjects, from their ``theta[J, S, d]``."""
    each = reported(population.model, population.layout, theta)
    return _diagnose(sampler, each.values(), run or {})


def _last_steps(energy: np.ndarray | None, draws: int) -> np.ndarray | None:
    return None if energy is None else energy[:, -(draws // CHAINS) :].reshape(1, -1)


def _hamiltonian(divergences: int | None, energy: np.ndarray | None) -> dict[str, Any]:
    return {} if energy is None else {"divergences": divergences, "ebfmi": ebfmi(energy)}


def _diagnose(
    sampler: str, rows: Iterable[np.ndarray], run: dict[str, Any], nested: bool = False
) -> Diagnostics:
    """The diagnostics of P quantities, each with draws [J, S]."""
    x = np.stack(list(rows), axis=1)
    sets, quantities, draws = x.shape
    checks = chain_checks(x.reshape(-1, CHAINS, draws // CHAINS), nested=nested)
    shaped = {name: check.reshape(sets, quantities) for name, check in checks.items()}
    return Diagnostics.of(sampler, (sets, quantities), **shaped, **run)
