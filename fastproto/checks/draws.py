"""Posterior and prior draws in the forms that the checks need."""

import numpy as np

from fastproto.blocks import evenly_spaced
from fastproto.errors import InputError, require_count
from fastproto.inference.contents import without_exponentials
from fastproto.inference.posterior import reported
from fastproto.inference.result import Fit
from fastproto.kernels.streams import Streams, lattice
from fastproto.models.binding import BoundModel
from fastproto.models.parameters import Space, Values

_PRIOR_DRAWS = 8192


def require_fit(fit: object, name: str = "fit") -> None:
    if not isinstance(fit, Fit):
        raise InputError(f"{name} must come from fit() or load(); got {type(fit).__name__}.")


def thinned(fit: Fit, draws: int, name: str = "draws") -> np.ndarray:
    """theta[J, n, d]: at most `draws` evenly spaced draws, the same ones for every subject."""
    available = fit.posterior.theta.shape[1]
    n = min(require_count(name, draws, least=20), available)
    return fit.posterior.theta[:, evenly_spaced(available, n)]


def first_draw(fit: Fit) -> tuple[BoundModel, Values, int]:
    """Arguments for a cheap call of a `BoundModel` method, to find out what the model provides."""
    values = fit.model.space(fit.trials.layout).constrain(fit.posterior.theta[:1, :1])
    return fit.model.bind(fit.trials.take([0])), values, 1


def declared_draws(fit: Fit) -> tuple[Values, Values]:
    """The population's draws [S] and the subjects' [J, S], omitting x where there is log_x.

    A parameter that all subjects share is listed only among the population's draws.
    """
    space = fit.model.space(fit.trials.layout)
    shared = fit.structure.shared_in(space)
    names = {x for p, _ in space.free if p.name in shared for x in (*p.names, *p.contrasts)}
    each = {name: x for name, x in without_exponentials(fit).items() if name not in names}
    return fit.posterior.population, each


def prior_draws(fit: Fit) -> Values:
    """[8192] prior draws of each reported parameter, from a fixed seed.

    In a population, a subject's prior is that of a randomly chosen member.
    """
    layout, population = fit.trials.layout, fit.population
    if population is None:
        return reported(fit.model, layout, _latin_hypercube(fit.model.space(layout)))
    n, stream = _PRIOR_DRAWS, _Stratified.from_seed(0, 1).fork("member")
    hyper = population.draw(stream, n)[0]
    design = population.design[np.arange(n) % fit.trials.n_subjects]
    z = stream.normal(n * population.space.dimension).reshape(n, -1)
    theta = population.subjects(hyper, z, design)
    return population.report(hyper) | reported(fit.model, layout, theta)


class _Stratified(Streams):
    """A stream of uniforms that are stratified in each column when read as `_PRIOR_DRAWS` rows."""

    def uniform(self, n: int) -> np.ndarray:
        places, column = np.indices((_PRIOR_DRAWS, n // _PRIOR_DRAWS))
        within = 0.5 + 1e-6 * column  # the offset keeps the cutpoints of a draw distinct
        return (self.generator().permuted(places, axis=0) + within).reshape(1, n) / _PRIOR_DRAWS


def _latin_hypercube(space: Space) -> np.ndarray:
    """theta[n, d]: a Latin hypercube sample of the prior, with one lattice for each parameter.

    A single lattice for all parameters could give a vector a set of correlated dimensions, which
    would make its prior density look uneven.
    """
    theta = np.empty((_PRIOR_DRAWS, space.dimension))
    rng = np.random.default_rng(0)
    for p, at in space.free:
        uniforms = rng.permutation(lattice(_PRIOR_DRAWS, p.size).T)
        theta[:, at] = p.support.unconstrain(p.support.draw(p.prior, uniforms))
    return theta
