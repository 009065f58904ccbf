"""The reference sampler: NUTS on the model's Stan program, which shares no code with the kernels.

A run that fails its diagnostics is repeated once, with a smaller step size and three times the
length. It is not repeated if one subject's chains mix well but diverge often. A smaller step size
removes only some of those divergences, at ten times the cost, and even one fails the run.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.inference.posterior import CHAINS, Posterior
from fastproto.inference.samplers.chains import population_posterior, subject_posterior
from fastproto.inference.stan import data as stan_data
from fastproto.inference.stan.cmdstan import executable
from fastproto.inference.stan.runs import Starts, run_chains
from fastproto.kernels.streams import Streams
from fastproto.models.model import Model
from fastproto.models.population import Population

_INITIAL_CANDIDATES = 4  # prior draws from which each chain's initial value is chosen
_MANY_DIVERGENT = 0.02  # the share of divergent transitions
_SUBJECT: dict[str, Any] = {"warmup": 300, "acceptance": 0.85}
_PILOT: dict[str, Any] = {"warmup": 100, "draws": 200}
_POPULATION: dict[str, Any] = {"warmup": 500, "acceptance": 0.95}
_CAREFUL: dict[str, Any] = {
    "warmup": 1000,
    "acceptance": 0.99,
    "thin": 3,
    "label": "Repeating a Stan run that did not converge",
}


def sample(
    model: Model, trials: Trials, streams: Streams, draws: int, *, workers: int = 1
) -> Posterior:
    """The posterior of one subject, with `workers` chains at a time."""
    _require_smooth(model, trials)
    name, data = stan_data.unpooled(model, trials)
    program, rng = executable(name), streams.generator()
    origins = [{"subject_raw": x[None]} for x in _origins(model, trials, streams)]

    def run(settings: dict[str, Any]) -> Posterior:
        found = run_chains(program, data, rng, draws, workers=workers, origins=origins, **settings)
        theta = found["theta"][:, :, 0]
        return subject_posterior("stan", model, trials.layout, theta, **_dynamics(found))

    first = run(_SUBJECT)
    is_hopeless = first.diagnostics.divergences.max() > _MANY_DIVERGENT * draws and has_mixed(first)
    return first if first.converged.all() or is_hopeless else run(_CAREFUL)


def has_mixed(posterior: Posterior) -> bool:
    """Whether each subject's chains pass every check other than that for divergences."""
    checks = posterior.diagnostics
    return bool(replace(checks, divergences=np.zeros_like(checks.divergences)).passed.all())


def sample_population(
    population: Population, streams: Streams, draws: int, *, workers: int = 1
) -> Posterior:
    """Sample a population. A short non-centred pilot run chooses the degree of centring."""
    _require_smooth(population.model, population.trials)
    name, data = stan_data.pooled(population)
    program, rng = executable(name), streams.generator()
    means = _origins(population.model, population.trials, streams)
    origins = _population_origins(population, means, 0.0)
    found = run_chains(program, data, rng, workers=workers, origins=origins, **_PILOT)
    for settings in (_POPULATION, _CAREFUL):
        _, data = stan_data.pooled(population, centring := _centring(population, found))
        origins = _population_origins(population, means, centring)
        found = run_chains(program, data, rng, draws, workers=workers, origins=origins, **settings)
        posterior = population_posterior(
            "stan", population, _hyper(population, found), found["theta"], **_dynamics(found)
        )
        if posterior.converged.all():
            break
    return posterior


def _require_smooth(model: Model, trials: Trials) -> None:
    if model.bind(trials).has_jumps:
        raise InputError(
            f"The {model.name} model's likelihood jumps, which misleads Stan's NUTS. Leave sampler "
            "at 'auto'; crosscheck still compares the likelihood with Stan's."
        )


def _origins(model: Model, trials: Trials, streams: Streams) -> np.ndarray:
    """Initial values ``theta[CHAINS, d]``, each the most likely of a few prior draws.

    Stan's default initial values, from −2 to 2, can lie where a learning rule diverges, and the
    chain then stays there.
    """
    theta = model.space(trials.layout).draw(streams.fork("origins"), CHAINS * _INITIAL_CANDIDATES)
    totals = model.bind(trials).likelihood(theta.repeat(trials.n_subjects, axis=0)).sum(axis=0)
    best = np.nan_to_num(totals, nan=-np.inf).reshape(CHAINS, _INITIAL_CANDIDATES).argmax(axis=1)
    return theta.reshape(CHAINS, _INITIAL_CANDIDATES, -1)[np.arange(CHAINS), best]


def _population_origins(
    population: Population, means: np.ndarray, centring: np.ndarray | float
) -> Starts:
    """Every subject at the mean, with no effects and no correlations."""
    (subjects, columns), d = population.design.shape, population.space.dimension
    basis, covariance = stan_data.session_basis(population), population.covariance
    common = {
        "pop_log_sd": -np.log(covariance.sd_rate) - 1,
        "pop_partial": np.zeros(len(covariance.pairs)),
        "pop_term": np.zeros(sum(x.at.stop - x.at.start for x in covariance.terms)),
        "pop_effect": np.zeros((columns - 1, d)),
    }
    return [
        {name: x for name, x in common.items() if x.size}
        | {
            "pop_mean": mean,
            "subject_raw": np.broadcast_to(centring * (basis @ mean), (subjects, d)),
        }
        for mean in means
    ]


def _dynamics(found: dict[str, np.ndarray]) -> dict[str, Any]:
    return {"divergences": int(found["divergences"]), "energy": found["energy"]}


def _hyper(population: Population, found: dict[str, np.ndarray]) -> np.ndarray:
    """The population's draws ``hyper[CHAINS, n, h]``, in the order of `Population`."""
    means = found["pop_mean"][:, :, None]
    effects = [found["pop_effect"]] if len(population.affected) > 1 else []
    covariance = [
        found[name] for name in ("pop_log_sd", "pop_partial", "pop_term") if name in found
    ]
    return population.join(np.concatenate([means, *effects], 2), np.concatenate(covariance, 2))


def _centring(population: Population, found: dict[str, np.ndarray]) -> np.ndarray:
    """[J, d] the share of each subject's precision that its own trials give.

    It is evaluated at a small population SD, where too much centring causes divergences.
    """
    covariance, hyper = population.covariance, _hyper(population, found)[:, :, None]
    mean = population.subject_prior(hyper, population.design)[0]
    factor = covariance.factor(population.split(hyper)[1])
    sd = (covariance.basis @ factor).diagonal(0, -2, -1)  # given the coordinates before it
    z = np.matvec(np.linalg.inv(factor), (found["theta"] - mean)[..., covariance.varying])
    smallness = np.quantile(sd, 0.05, axis=(0, 1)) / np.median(sd, axis=(0, 1))
    odds = np.zeros(mean.shape[2:])
    odds[:, covariance.varying] = np.maximum(1 / z.var(axis=(0, 1)) - 1, 0) * smallness**2
    return odds / (1 + odds)
