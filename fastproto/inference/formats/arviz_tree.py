"""Converting a fit to the `DataTree` that ArviZ reads."""

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastproto.blocks import CACHE_CELLS, blocks
from fastproto.data.trials import ROW_ARRAYS
from fastproto.inference.contents import FitContents
from fastproto.inference.posterior import CHAINS
from fastproto.kernels.streams import Streams
from fastproto.models.model import OUTCOMES

if TYPE_CHECKING:
    import xarray as xr

_DIMENSIONS = ("chain", "draw", "subject", "sample")  # ArviZ stacks the first two as "sample"
_TIE_BREAK = 1e-10


def posterior_variables(fit: FitContents) -> dict[str, Any]:
    """The dimensions and values of each reported parameter, and of the coordinates."""
    variables = {name: _by_chain(x) for name, x in fit.posterior.population.items()}
    variables |= {name: _by_chain(x.T, "subject") for name, x in fit.draws.items()}
    named = {_variable_name(name, variables): x for name, x in variables.items()}
    return _draw_coordinates(fit) | {"subject": (("subject",), fit.trials.subjects)} | named


def _variable_name(parameter: str, parameters: Collection[str]) -> str:
    """A name that a tree can hold: it has no slash, and is not the name of a dimension."""
    name = parameter.replace("/", "∕")
    while name in _DIMENSIONS or (name != parameter and name in parameters):
        name += "_"
    return name


def to_tree(fit: FitContents, *, log_likelihood: bool, predictive: bool) -> "xr.DataTree":
    """The tree that `Fit.to_arviz` describes."""
    import xarray as xr

    trials, draws = fit.trials, _draw_coordinates(fit)
    scored = np.flatnonzero(fit.bound.scored)
    rows = {"row": scored, "row_subject": ("row", trials.subjects[trials.owner[scored]])}
    arrays = {name: x[scored] for name, x in trials.row_arrays.items()}
    columns = {name: (("row", "option")[: x.ndim], x) for name, x in arrays.items()}
    observed = {name: columns.pop(name) for name in _outcomes(fit)}
    posterior = posterior_variables(fit)
    if not fit.draws:  # ArviZ cannot score a posterior without variables
        posterior["no_parameters"] = _by_chain(np.zeros(fit.posterior.theta.shape[1]))
    groups = {
        "posterior": xr.Dataset(posterior),
        "log_prior": xr.Dataset(_log_prior(fit), draws),
        "observed_data": xr.Dataset(observed, rows),
        "constant_data": xr.Dataset(columns, rows),
    }
    if fit.posterior.energy is not None:  # the energies of independent subjects add
        energy = _by_chain(np.nansum(fit.posterior.energy, axis=0))
        groups["sample_stats"] = xr.Dataset({"energy": energy}, draws)
    if log_likelihood:
        name = "response" if "response" in fit.model.needs else "trial"
        terms = _by_chain(_break_ties(fit.log_likelihood()[:, scored]), "row")
        groups["log_likelihood"] = xr.Dataset({name: terms}, draws | rows)
    if predictive:
        outcomes = {name: _by_chain(x[:, scored], "row") for name, x in _replayed(fit).items()}
        groups["posterior_predictive"] = xr.Dataset(outcomes, draws | rows)
    return xr.DataTree.from_dict(groups)


def _break_ties(terms: np.ndarray) -> np.ndarray:
    """Add a tiny jitter to ``terms[S, R]`` in place, so that no two draws are tied.

    ArviZ fails on a term that is equal in many draws, as that of a learner's first trial is.
    """
    terms -= _TIE_BREAK * np.linspace(0, 1, len(terms))[:, None]
    return terms


def _log_prior(fit: FitContents) -> dict[str, Any]:
    """The priors that `sensitivity` scales: each subject's, or else the population's own."""
    if fit.population is not None and fit.posterior.hyper is not None:
        terms = fit.population.log_prior(fit.posterior.hyper, jacobian=False)
        return {"population": _by_chain(terms)}
    terms = fit.model.space(fit.trials.layout).log_prior(fit.posterior.theta, jacobian=False)
    return {
        "parameters": _by_chain(_break_ties(terms.T), "subject"),
        "subject": (("subject",), fit.trials.subjects),
    }


def _outcomes(fit: FitContents) -> list[str]:
    """The outcome columns that the model predicts. For a learner, that is only the response."""
    present = [name for name in OUTCOMES if getattr(fit.trials, name) is not None]
    return [name for name in present if name in fit.model.needs] or present


def _replayed(fit: FitContents) -> dict[str, np.ndarray]:
    """[S, N] each outcome, replicated under every posterior draw."""
    model, theta, trials = fit.model, fit.posterior.theta, replace(fit.trials, truth=None)
    space, n = model.space(trials.layout), theta.shape[1]
    found: dict[str, np.ndarray] = {
        name: np.empty((n, len(trials)), ROW_ARRAYS[name]) for name in _outcomes(fit)
    }
    streams = Streams.from_seed(fit.seed, trials.n_subjects).fork("replay")
    for j, count in enumerate(trials.counts):
        own, rows = streams[[j]].split(n), slice(*trials.offsets[j : j + 2])
        for part in blocks(n, count, CACHE_CELLS):
            copies = trials.take([j] * (part.stop - part.start))
            replicated = model.bind(copies).replay(space.constrain(theta[j, part, None]), own[part])
            for name, x in found.items():
                x[part, rows] = replicated.column(name).reshape(copies.n_subjects, count)
    return found


def _by_chain(draws: np.ndarray, *rest: str) -> tuple[tuple[str, ...], np.ndarray]:
    return ("chain", "draw", *rest), draws.reshape(CHAINS, len(draws) // CHAINS, *draws.shape[1:])


def _draw_coordinates(fit: FitContents) -> dict[str, Any]:
    sizes = {"chain": CHAINS, "draw": fit.posterior.theta.shape[1] // CHAINS}
    return {name: ((name,), np.arange(size)) for name, size in sizes.items()}
