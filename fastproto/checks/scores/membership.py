"""The prior for one subject that is implied by the rest of a pooled fit.

Given the population's parameters h, subjects are independent. So the posterior of h without subject
j is the fit's, weighted by the reciprocal of j's marginal likelihood at h. The prior of j given
everyone else is the mixture of the population normals over those weighted draws.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, NoReturn, Self

import numpy as np
from scipy.special import logsumexp

from fastproto.blocks import CACHE_CELLS, blocks, evenly_spaced
from fastproto.checks.new_subjects import NewSubjects
from fastproto.checks.scores.psis import log_mean, smooth
from fastproto.data.layout import Layout
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.inference.convergence import MAX_PARETO_K
from fastproto.inference.fitting import infer
from fastproto.inference.posterior import Posterior
from fastproto.inference.result import Fit
from fastproto.kernels.streams import Streams
from fastproto.models.binding import skips_unscored
from fastproto.models.model import Model
from fastproto.models.parameters import Parameter, Values
from fastproto.models.population import Population
from fastproto.models.priors import Normal

_COMPONENTS = 1000  # the number of population draws in the mixture
_POINTS = (12, 96)  # importance samples per component; the second is used if k is too high
_DEFENSIVE = 0.25  # the proportion of those samples drawn from the population's own normal


class NormalMixture(NamedTuple):
    """A mixture of S normals: ``mean[S, d]``, Cholesky ``factor[S, d, d]`` and ``weights[S]``."""

    mean: np.ndarray
    factor: np.ndarray
    weights: np.ndarray

    def moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean [d], the between-component covariance [d, d], and the total covariance."""
        centre = self.weights @ self.mean
        between = (self.mean - centre).T * self.weights @ (self.mean - centre)
        return (
            centre,
            between,
            between + np.tensordot(self.weights, self.factor @ self.factor.mT, 1),
        )


class LeftOut(NamedTuple):
    """A subject's model, under the prior that the other subjects give it."""

    member: "Member"
    pareto_k: float  # of the weights that remove the subject from the fit, before any refit
    converged: bool  # whether the population's fit passed its checks
    refitted: bool  # whether the population had to be fitted again without the subject


def leave_out(fit: Fit, j: int, stream: Streams, *, exact: bool, workers: int | None) -> LeftOut:
    """Remove subject j from a pooled fit, by weights or, if those are unstable, by a refit."""
    assert fit.population is not None
    mixture, k = _reweighted(fit.population, fit.posterior, j, stream)
    if not exact and k <= MAX_PARETO_K:
        return LeftOut(Member.of(fit.model, mixture), k, fit.converged, False)
    # One trial keeps the subject's row in the design matrix. Reweighting then removes it.
    others = fit.trials.head(np.where(np.arange(fit.trials.n_subjects) == j, 1, fit.trials.counts))
    posterior = infer(
        fit.model,
        others,
        stream.split(others.n_subjects),
        structure=fit.structure,
        sampler=fit.sampler,
        draws=fit.posterior.theta.shape[1],
        workers=workers,
    )
    mixture, _ = _reweighted(Population(fit.model, others, fit.structure), posterior, j, stream)
    return LeftOut(Member.of(fit.model, mixture), k, bool(posterior.converged.all()), True)


def newcomer(fit: Fit, new: NewSubjects, j: int) -> LeftOut:
    """New subject j, under the prior that all the fit's subjects give it."""
    mean, factor = new.population.subject_prior(new.spaced(_COMPONENTS), new.design[j])
    mixture = NormalMixture(mean, factor, np.full(_COMPONENTS, 1 / _COMPONENTS))
    return LeftOut(Member.of(fit.model, mixture), -np.inf, new.converged, False)


def _reweighted(
    population: Population, posterior: Posterior, j: int, stream: Streams
) -> tuple[NormalMixture, float]:
    """Subject j's prior given the others' trials, and the Pareto k of its weights.

    Each marginal likelihood is estimated from a few points, one of which is the posterior's own
    draw. That makes its reciprocal unbiased, however few they are.
    """
    assert posterior.hyper is not None
    kept = evenly_spaced(len(posterior.hyper), _COMPONENTS)
    mean, factor = population.subject_prior(posterior.hyper[kept], population.design[j])
    everyone = NormalMixture(mean, factor, np.full(_COMPONENTS, 1 / _COMPONENTS))
    own_draws = np.matvec(np.linalg.pinv(factor), posterior.theta[j, kept] - mean)
    centre, root = _conditional(everyone, posterior.theta[j])

    rng, subject = stream.generator(), population.trials.take([j])
    for points in _POINTS:
        shape = (_COMPONENTS, points, mean.shape[1])
        noise = rng.normal(size=shape)
        guided = centre[:, None] + noise @ np.linalg.inv(root)
        z = np.where(rng.random((*shape[:2], 1)) < _DEFENSIVE, noise, guided)
        z[:, 0] = own_draws
        log_ratio = np.square(z).sum(-1) / 2 - np.square((z - centre[:, None]) @ root).sum(-1) / 2
        log_ratio += np.log(np.diagonal(root, axis1=1, axis2=2)).sum(-1, keepdims=True)
        theta = (mean[:, None] + z @ factor.mT).reshape(1, -1, shape[2])
        terms = population.model.bind(subject).likelihood(theta).reshape(shape[:2])
        terms -= np.logaddexp(np.log(_DEFENSIVE), np.log(1 - _DEFENSIVE) + log_ratio)
        weights, k = smooth(-logsumexp(terms, axis=1)[None])
        if k[0] <= MAX_PARETO_K:
            break
    return everyone._replace(weights=weights[0]), float(k[0])


def _conditional(prior: NormalMixture, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A normal approximation, per component, to the z-scores of a subject with ``theta[n, d]``.

    Returns its mean [S, d] and the Cholesky factor of its precision [S, d, d]. The likelihood is
    approximated by the normal that turns the prior's moments into those of the draws.
    """
    centre, _, covariance = prior.moments()
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    white = (theta - centre) @ whiten.T
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(white.T)))
    gained = np.maximum(1 / np.maximum(variances, 1e-12) - 1, 0)
    basis = axes.T @ whiten
    precision = basis.T * gained @ basis
    slope = ((gained + 1) * (white.mean(axis=0) @ axes)) @ basis - (prior.mean - centre) @ precision
    total = np.eye(len(centre)) + prior.factor.mT @ precision @ prior.factor
    mean = np.linalg.solve(total, prior.factor.mT @ slope[..., None])[..., 0]
    return mean, np.linalg.cholesky(total)


@dataclass(frozen=True, kw_only=True, eq=False)
class Member(Model):
    """One subject of a population, as a model that any sampler can fit without pooling.

    Its coordinates u are those of `model`, standardised by the moments of `mixture`. They have
    standard normal priors, and the first trial's term carries the mixture's ratio to those.
    """

    model: Model
    mixture: NormalMixture

    @classmethod
    def of(cls, model: Model, mixture: NormalMixture) -> Self:
        member = cls(model=model, mixture=mixture)
        vars(member).update(name=model.name, has_jumps=model.has_jumps)
        return member

    @cached_property
    def _scale(self) -> tuple[np.ndarray, np.ndarray]:
        centre, _, covariance = self.mixture.moments()
        return centre, np.linalg.cholesky(covariance)

    def theta(self, u: np.ndarray) -> np.ndarray:
        """The model's own ``theta[..., d]``."""
        centre, root = self._scale
        return centre + u @ root.T

    @cached_property
    def _quadratics(self) -> np.ndarray:
        """[(d + 1)², S] each component's log density, as a quadratic form in (u, 1).

        When the population SD is near zero, the components are very narrow. Kernel shrinkage (Liu
        and West 2001) therefore moves part of the between-component variance into the components,
        which preserves the mixture's mean and covariance. Silverman's rule sets the bandwidth.
        """
        (mean, factor, weights), (centre, root) = self.mixture, self._scale
        d, whiten = len(centre), np.linalg.inv(root)
        moved = min((4 * np.square(weights).sum() / (d + 2)) ** (2 / (d + 4)), 1)
        covariance = factor @ factor.mT + moved * self.mixture.moments()[1]
        precision = np.linalg.inv(whiten @ covariance @ whiten.T)
        centres = (1 - moved) ** 0.5 * (mean - centre) @ whiten.T
        offset = np.concatenate(
            [np.broadcast_to(np.eye(d), precision.shape), -centres[..., None]], 2
        )
        forms = -0.5 * offset.mT @ precision @ offset
        forms[:, d, d] += np.linalg.slogdet(precision)[1] / 2
        return forms.reshape(len(forms), -1).T.copy()

    def log_prior_ratio(self, u: np.ndarray) -> np.ndarray:
        """[n] the mixture's log density at ``u[n, d]``, minus the standard normal's."""
        found = np.square(u).sum(axis=1) / 2
        padded = np.column_stack([u, np.ones(len(u))])
        for part in blocks(len(u), len(self.mixture.weights), CACHE_CELLS):
            products = (padded[part, :, None] * padded[part, None]).reshape(
                -1, len(self._quadratics)
            )
            found[part] += log_mean(products @ self._quadratics, self.mixture.weights)
        return found

    def declare(self, layout: Layout) -> Sequence[Parameter]:
        return [Parameter(f"u{i}", Normal(0, 1)) for i in range(self.mixture.mean.shape[1])]

    def cost(self, trials: Trials) -> float:
        return self.model.cost(trials)

    @skips_unscored
    def score_trials(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        u = self.space(trials.layout).unconstrain(values)
        terms = self.model.bind(trials).pointwise(self.theta(u))
        terms[:, 0] += self.log_prior_ratio(u[0])
        return terms

    def generate(self, *_: object) -> NoReturn:
        raise InputError("A member of a population can only be fitted. Simulate its model instead.")
