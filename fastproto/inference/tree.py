"""A fit in the shapes that ArviZ reads."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastproto.data.trials import ROW_ARRAYS
from fastproto.inference.posterior import CHAINS

if TYPE_CHECKING:
    import xarray as xr

    from fastproto.inference.result import Fit


def posterior_variables(fit: "Fit") -> dict[str, Any]:
    """The dimensions and values of each reported parameter, and of the coordinates."""
    variables = {name: _by_chain(x) for name, x in fit.posterior.population.items()}
    variables |= {name: _by_chain(x.T, "subject") for name, x in fit.draws.items()}
    named = {name.replace("/", "∕"): x for name, x in variables.items()}  # "/" parts a tree's paths
    return _draw_coordinates(fit) | {"subject": (("subject",), fit.trials.subjects)} | named


def to_tree(fit: "Fit", *, log_likelihood: bool) -> "xr.DataTree":
    import xarray as xr

    trials = fit.trials
    scored = np.flatnonzero(fit.model.scored(trials))
    rows = {"row": scored, "row_subject": ("row", trials.subjects[trials.owner[scored]])}
    columns = {name: x for name in ROW_ARRAYS if (x := getattr(trials, name)) is not None}
    groups = {
        "posterior": xr.Dataset(posterior_variables(fit)),
        "observed_data": xr.Dataset(
            {name: ("row", x[scored]) for name, x in columns.items()}, rows
        ),
    }
    if log_likelihood:
        name = "response" if "response" in fit.model.needs else "trial"
        terms = _by_chain(fit.log_likelihood()[:, scored], "row")
        groups["log_likelihood"] = xr.Dataset({name: terms}, _draw_coordinates(fit) | rows)
    return xr.DataTree.from_dict(groups)


def _by_chain(draws: np.ndarray, *rest: str) -> tuple[tuple[str, ...], np.ndarray]:
    return ("chain", "draw", *rest), draws.reshape(CHAINS, len(draws) // CHAINS, *draws.shape[1:])


def _draw_coordinates(fit: "Fit") -> dict[str, Any]:
    sizes = {"chain": CHAINS, "draw": fit.posterior.theta.shape[1] // CHAINS}
    return {name: ((name,), np.arange(size)) for name, size in sizes.items()}
