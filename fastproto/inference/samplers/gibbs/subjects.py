"""Metropolis-Hastings moves of the subjects, given their population.

The B states of each subject are the last axis of every array. They may be the current states of
the chains, or all the draws that the chains have kept.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastproto.inference.samplers.proposal import Proposal
from fastproto.kernels.sampling.transport import Noise, Normals, Surrogate, transport
from fastproto.models.population import Population
from fastproto.models.precision import Likelihood

_LARGEST_TERM = 1e8  # the largest term that one subject may add to a log acceptance ratio


class State(NamedTuple):
    """B values of each subject's parameters."""

    theta: np.ndarray  # [J, d, B]
    log_likelihood: np.ndarray  # [J, B]

    def accept(self, proposed: "State", accepted: np.ndarray) -> None:
        """Take the proposed values in place, where ``accepted[J, B]``."""
        np.copyto(self.theta, proposed.theta, where=accepted[:, None])
        np.copyto(self.log_likelihood, proposed.log_likelihood, where=accepted)


type Move = Callable[[State, Normals, np.random.Generator], tuple[State, np.ndarray]]


class Proposer(NamedTuple):
    """The proposals for some subjects. Each method returns a `State` and its log acceptance ratio.

    Attributes:
        varying: the coordinates that are not shared by everyone.
        surrogate: an approximation to each likelihood.
        mixture: of the varying coordinates. It covers every mode of each posterior seen so far.
    """

    varying: np.ndarray
    likelihood: Likelihood
    surrogate: Surrogate
    mixture: Proposal

    def step(
        self, now: State, prior: Normals, size: np.ndarray, random: np.random.Generator
    ) -> tuple[State, np.ndarray]:
        """A Crank-Nicolson step within the surrogate posterior.

        Where ``size[J, B]`` is 1 or more, that is an independent draw.
        """
        subjects, states = size.shape
        noise = Noise(
            np.sqrt(1 - np.square(size).clip(max=1)),
            random.standard_normal((subjects, len(self.varying), states)),
            random.random((subjects, 2, states)),
            np.zeros(subjects, bool),
        )
        new, ratio = transport(self.surrogate, self.varying, prior, prior, now.theta, noise)
        return self._score(now, new, ratio)

    def draw(
        self, now: State, prior: Normals, random: np.random.Generator
    ) -> tuple[State, np.ndarray]:
        """An independent draw from the surrogate posterior."""
        return self.step(now, prior, np.ones(now.log_likelihood.shape), random)

    def jump(
        self, now: State, prior: Normals, random: np.random.Generator
    ) -> tuple[State, np.ndarray]:
        """An independent draw from the mixture."""
        states, old, new = now.theta.shape[2], now.theta[:, self.varying], now.theta.copy()
        new[:, self.varying] = drawn = self.mixture.draw_independently(states, random)
        density = self.mixture.log_density(np.concatenate([old, drawn], axis=2))
        # The difference of two quadratic forms is the product of their sum and their difference.
        middle = (drawn + old) / 2 - prior.mean[:, self.varying]
        change = np.einsum("ikb,jkb,jib->jb", prior.precision, drawn - old, middle)
        return self._score(now, new, density[:, :states] - density[:, states:] - change)

    def choose(self, now: State, prior: Normals, count: int, random: np.random.Generator) -> State:
        """One of the present state and `count` jumps, chosen by their importance weights.

        This is iterated sampling importance resampling, which needs no acceptance step.
        """
        tiled = State(*(np.tile(x, count) for x in now))
        jumps, ratio = self.jump(tiled, Normals(*(np.tile(x, count) for x in prior)), random)
        subjects, states = now.log_likelihood.shape
        log_weights = np.hstack([np.zeros((subjects, states)), np.fmax(ratio, -np.inf)])
        scores = log_weights + random.gumbel(size=log_weights.shape)
        chosen = states * scores.reshape(subjects, -1, states).argmax(axis=1) + np.arange(states)
        theta, values = (np.concatenate(pair, axis=-1) for pair in zip(now, jumps, strict=True))
        return State(
            np.take_along_axis(theta, chosen[:, None], -1), np.take_along_axis(values, chosen, -1)
        )

    def carry(
        self, now: State, priors: tuple[Normals, Normals], noise: Noise, own: np.ndarray | None
    ) -> tuple[State, np.ndarray]:
        """Keep each subject's quantile as the prior changes, moving all coordinates or `own`."""
        if own is None:
            new, ratio = transport(self.surrogate, self.varying, *priors, now.theta, noise)
        else:
            (old, before), (prior, after) = (
                given_others(x, now.theta, self.varying, own) for x in priors
            )
            new, ratio = transport(self.surrogate, self.varying[own], old, prior, now.theta, noise)
            ratio += after - before
        # Rounding would dominate a sum of enormous terms. The reverse move is rejected too.
        return self._score(now, new, np.where(np.abs(ratio) < _LARGEST_TERM, ratio, np.nan))

    def _score(self, now: State, new: np.ndarray, ratio: np.ndarray) -> tuple[State, np.ndarray]:
        values = self.likelihood(new.mT)
        with np.errstate(invalid="ignore"):
            return State(new, values), ratio + values - now.log_likelihood


def is_accepted(log_ratio: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The Metropolis-Hastings decision. A ratio of NaN is rejected."""
    return np.asarray(random.standard_exponential(log_ratio.shape) > -log_ratio)


def subject_priors(
    population: Population, hyper: np.ndarray, subjects: np.ndarray | slice = slice(None)
) -> tuple[Normals, np.ndarray]:
    """The subjects' priors under ``hyper[B, h]``, and [B] the log normalising factor of each."""
    coefficients, covariance = population.split(hyper)
    precision, log_scale = population.covariance.precision(covariance)
    by_column = coefficients.transpose(1, 2, 0).reshape(coefficients.shape[1], -1)
    mean = (population.design[subjects] @ by_column).reshape(-1, coefficients.shape[2], len(hyper))
    return Normals(mean, np.ascontiguousarray(precision.transpose(1, 2, 0))), log_scale


def given_others(
    prior: Normals, theta: np.ndarray, varying: np.ndarray, own: np.ndarray
) -> tuple[Normals, np.ndarray]:
    """The prior of the coordinates ``varying[own]``, with the others fixed at ``theta[J, d, B]``.

    Also returns [J, B] the log density of those others, without its normalising factor.
    """
    offset = (theta - prior.mean)[:, varying]
    offset[:, own] = 0
    gradient = np.einsum("ikb,jkb->jib", prior.precision, offset)
    precision = np.ascontiguousarray(prior.precision[np.ix_(own, own)])
    shift = np.einsum("bik,jkb->jib", np.linalg.inv(precision.T), gradient[:, own])
    mean = theta.copy()
    mean[:, varying[own]] = prior.mean[:, varying[own]] - shift
    squared = (offset * gradient).sum(axis=1) - (shift * gradient[:, own]).sum(axis=1)
    return Normals(mean, precision), -squared / 2
