"""Moves of each subject, given the population."""

import math
from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import inlined, kernel
from fastproto.kernels.sampling.conditionals import Quadratics, condition, solve_lower
from fastproto.kernels.sampling.gibbs.state import (
    Hyperprior,
    State,
    subject_prior,
    take_subject,
    unwhiten,
    whiten,
)
from fastproto.kernels.sampling.gibbs.student import DF, crank_nicolson
from fastproto.kernels.sampling.mixture import Components
from fastproto.kernels.streams import child, uniform


class Jumps(NamedTuple):
    """T tries of independent proposals, from a mixture of M Student-t for each subject."""

    subject: np.ndarray  # [T] whose each try is, in order
    share: np.ndarray  # [J, M]
    mixture: Components


@kernel
def propose_subjects(
    key: np.uint64,
    prior: Hyperprior,
    quadratics: Quadratics,
    step_size: np.ndarray,
    state: State,
    theta: np.ndarray,
    log_ratio: np.ndarray,
    work: np.ndarray,
) -> None:
    """Fill ``theta[J, B, d]`` and ``log_ratio[J, B]``, by steps of about ``step_size[J]`` in z."""
    subjects, chains, d = theta.shape
    mean, sd, shift, z, factor = work[0, :d], work[1, :d], work[2, :d], work[3, :d], work[6:]
    for j in range(subjects):
        for b in range(chains):
            own = child(key, j * chains + b)
            subject_prior(prior, state.position[b], j, mean, sd)
            condition(quadratics, j, mean, sd, factor, shift)
            before = whiten(state.theta[j, b], mean, sd, factor, shift, z)
            ratio = crank_nicolson(own, z, step_size[j] * (0.5 + uniform(own, 2)))
            after = unwhiten(theta[j, b], mean, sd, factor, shift, z)
            log_ratio[j, b] = ratio + 0.5 * (before - after)


@kernel
def accept_subjects(
    key: np.uint64,
    state: State,
    theta: np.ndarray,
    log_likelihood: np.ndarray,
    log_ratio: np.ndarray,
    accepted: np.ndarray,
) -> None:
    """Accept each subject by itself, and fill ``accepted[J]`` with the share of chains that did."""
    subjects, chains = log_ratio.shape
    for j in range(subjects):
        accepted[j] = 0.0
        for b in range(chains):
            total = log_ratio[j, b] + log_likelihood[j, b] - state.log_likelihood[j, b]
            if total > 0.0 or uniform(key, j * chains + b) < math.exp(total):
                accepted[j] += 1.0 / chains
                take_subject(state, j, b, theta[j, b], log_likelihood[j, b])


@kernel
def propose_jumps(key: np.uint64, jumps: Jumps, theta: np.ndarray) -> None:
    """Fill ``theta[T, B, d]`` with independent draws from each try's mixture."""
    tries, chains, d = theta.shape
    for t in range(tries):
        j = jumps.subject[t]
        for b in range(chains):
            own, new = child(key, t * chains + b), theta[t, b]
            c, left = 0, uniform(own, 2) - jumps.share[j, 0]
            while left > 0.0 and c + 1 < jumps.share.shape[1]:
                c, left = c + 1, left - jumps.share[j, c + 1]
            for k in range(d):
                new[k] = 0.0
            crank_nicolson(own, new, 1.0)
            solve_lower(jumps.mixture.whitener[j, c], new)
            for k in range(d):
                new[k] += jumps.mixture.centre[j, c, k]


@inlined
def _log_weight(
    mixture: Components, j: int, x: np.ndarray, mean: np.ndarray, sd: np.ndarray
) -> float:
    """Of the population's normal over subject j's mixture, up to a constant."""
    density, normal, d = 1e-300, 0.0, len(x)
    for c in range(mixture.centre.shape[1]):
        squared = 0.0
        for i in range(d):
            white = 0.0
            for k in range(i + 1):
                white += mixture.whitener[j, c, i, k] * (x[k] - mixture.centre[j, c, k])
            squared += white * white
        density += math.exp(mixture.log_height[j, c] - 0.5 * (DF + d) * math.log(1 + squared / DF))
    for k in range(d):
        normal -= 0.5 * ((x[k] - mean[k]) / sd[k]) ** 2
    return normal - math.log(density)


@kernel
def accept_jumps(
    key: np.uint64,
    prior: Hyperprior,
    jumps: Jumps,
    state: State,
    theta: np.ndarray,
    log_likelihood: np.ndarray,
    work: np.ndarray,
) -> None:
    """Take the tries in turn. They do not depend on the state, so each is a whole move."""
    tries, chains, d = theta.shape
    mean, sd, current = work[0, :d], work[1, :d], 0.0
    for b in range(chains):
        for t in range(tries):
            j = jumps.subject[t]
            if t == 0 or j != jumps.subject[t - 1]:
                subject_prior(prior, state.position[b], j, mean, sd)
                current = _log_weight(jumps.mixture, j, state.theta[j, b], mean, sd)
                current += state.log_likelihood[j, b]
            weight = _log_weight(jumps.mixture, j, theta[t, b], mean, sd) + log_likelihood[t, b]
            if weight > current or uniform(key, t * chains + b) < math.exp(weight - current):
                take_subject(state, j, b, theta[t, b], log_likelihood[t, b])
                current = weight
