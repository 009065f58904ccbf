"""Parameters, priors and pooling as the data of stan/include/space_data.stan."""

from typing import Any

import numpy as np

from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.inference.stan.cmdstan import source_file
from fastproto.models import priors, supports
from fastproto.models.effects.conditioned import shift_table
from fastproto.models.model import Model, StanTwin
from fastproto.models.parameters import Parameter
from fastproto.models.population import Population
from fastproto.models.stan.declarations import on_coordinates, scale

# The codes of stan/include/space_functions.stan, which count from 1.
SUPPORTS = (
    supports.Support,
    supports.Positive,
    supports.Unit,
    supports.Correlation,
    supports.Ordered,
    supports.SumToZero,
    supports.Simplex,
    supports.Interval,  # and the next code is for the logarithm of one
)
PRIORS = (
    priors.Normal,
    priors.HalfNormal,
    priors.Exponential,
    priors.Beta,
    priors.LKJ,
    priors.Dirichlet,
    priors.StudentT,
    priors.Uniform,
    priors.Gamma,
    priors.LogNormal,
)


def unpooled(model: Model, trials: Trials, *, pointwise: bool = False) -> StanTwin:
    """A resolved model's program, with all its data, for subjects that share nothing."""
    program, own = model.stan_twin(trials)
    space, shifts = model.space(trials.layout), shift_table(model, trials)
    source = source_file(program).read_text("utf-8")
    if trials.scored is not None and not ("subject_end.stan" in source or "is_scored" in source):
        raise InputError(
            f"The {model.name} model's Stan program would ignore score_where. Have it include "
            "subject_end.stan or read is_scored, or choose another sampler."
        )
    if len(shifts.target) and "trial_values" not in source:
        raise InputError(
            f"The {model.name} model's Stan program would ignore depends_on. Have it read "
            "trial_values in place of values, or choose another sampler."
        )
    declared: list[list[int]] = []
    numbers: list[tuple[float, ...]] = []
    for p in space.parameters:
        fixed = space.fixed.get(p.name)
        if isinstance(p.support, supports.Differences):  # the programs read only its coordinates
            fixed = None if fixed is None else p.support.unconstrain(fixed)
            p = on_coordinates(p)
        declared.append([*_codes(p), p.size, p.dimension if fixed is None else 0])
        settings = [*p.prior.settings.values(), 0.0, 0.0][:3]
        columns = (*settings, 0.0 if fixed is None else fixed)
        numbers += zip(*(np.broadcast_to(column, p.size) for column in columns), strict=True)
    *prior_settings, fixed_values = np.reshape(numbers, (-1, 4)).T
    shared: dict[str, Any] = {
        "J": trials.n_subjects,
        "N": len(trials),
        "first_row": trials.offsets[:-1] + 1,
        "last_row": trials.offsets[1:],
        "is_scored": trials.selected.astype(int),
        "pointwise": int(pointwise),
        "n_parameters": len(declared),
        "n_values": len(numbers),
        "n_coordinates": space.dimension,
        "declared": declared,
        "prior_settings": np.array(prior_settings),
        "prior_bounds": np.reshape([p.prior.bounds for p in space.parameters], (-1, 2)),
        "fixed_values": fixed_values,
        "n_shifts": len(shifts.target),
        "shift_design": shifts.design,
        "shift_target": shifts.target + 1,
        "shift_source": shifts.source + 1,
        "shift_held": shifts.fixed,
        "pooled": 0,
        "n_sds": 0,
        "n_effects": 0,
        "n_correlations": 0,
        "n_terms": 0,
        "n_term_values": 0,
    }
    return StanTwin(program, shared | own)


def pooled(population: Population, centring: np.ndarray | float = 0.0) -> StanTwin:
    """The program and data of a population.

    `centring` [J, d] runs from 0, for the non-centred parameterisation, to 1, for the centred one.
    """
    program, data = unpooled(population.model, population.trials)
    covariance, d = population.covariance, population.space.dimension
    sd_of, slot = np.zeros((2, d), int)
    sd_of[covariance.varying], slot[covariance.varying] = covariance.sd_of + 1, covariance.slot
    shared = {
        "pooled": 1,
        "n_sds": len(covariance.sd_names),
        "n_effects": population.design.shape[1] - 1,
        "n_correlations": len(covariance.pairs),
        "sd_of": sd_of,
        "sd_slot": slot,
        "correlated_sds": np.array(covariance.pairs, int).reshape(-1, 2) + 1,
        "partial_prior_shape": covariance.shapes,
        "n_terms": len(covariance.terms),
        "n_term_values": covariance.size - len(covariance.sd_names) - len(covariance.pairs),
        "terms_declared": [[x.sd + 1, *x.coordinates.shape] for x in covariance.terms],
        "session_basis": session_basis(population),
        "subject_design": population.design[:, 1:],
        "has_effect": population.affected[1:].astype(float),
        "centring": np.full((data["J"], d), centring),
        "sd_prior_rate": covariance.sd_rate,
        "effect_prior_sd": population.effect_sd,
    }
    return StanTwin(program, data | shared)


def session_basis(population: Population) -> np.ndarray:
    """[d, d] `Covariance.basis`, with the shared coordinates left as they are."""
    basis, varying = np.eye(population.space.dimension), population.covariance.varying
    basis[np.ix_(varying, varying)] = population.covariance.basis
    return basis


def _codes(p: Parameter) -> tuple[int, int]:
    scale(p)  # raises for a prior that Stan lacks
    support = SUPPORTS.index(type(p.support)) + (2 if p.has_prior_on_plain_scale else 1)
    return support, PRIORS.index(type(p.prior)) + 1
