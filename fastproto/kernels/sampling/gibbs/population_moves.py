"""Moves of the population's coefficients and SDs: carrying the subjects along, or given them."""

import math
from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import inlined, kernel
from fastproto.kernels.sampling.conditionals import Quadratics, condition, solve_lower, solve_upper
from fastproto.kernels.sampling.gibbs.state import (
    Hyperprior,
    State,
    subject_prior,
    take_subject,
    unwhiten,
    whiten,
)
from fastproto.kernels.sampling.gibbs.student import add_normals, chi_square, crank_nicolson
from fastproto.kernels.streams import child, uniform


class Blocks(NamedTuple):
    """Sets of a position's entries. Given the rest, each set is roughly Student-t once whitened."""

    size: np.ndarray  # [K]
    centre: np.ndarray  # [h]
    whitener: np.ndarray  # [K, h, h], of which `size` rows are used
    root: np.ndarray  # [K, h, h] likewise: the change of position for each white coordinate
    step_size: np.ndarray  # [K]


@inlined
def _log_hyperprior(prior: Hyperprior, position: np.ndarray) -> float:
    """Of the effects and the square roots of the SDs, up to a constant."""
    columns, d = prior.centre.shape
    total = 0.0
    for c in range(1, columns):
        for k in range(d):
            total -= 0.5 * prior.precision[c, k] * position[c * d + k] ** 2
    for g in range(len(prior.sd_rate)):
        root = position[columns * d + g]
        total += math.log(root) - prior.sd_rate[g] * root * root if root > 0.0 else -math.inf
    return total


@kernel
def propose_population(
    key: np.uint64,
    prior: Hyperprior,
    quadratics: Quadratics,
    blocks: Blocks,
    chosen: np.ndarray,
    state: State,
    proposal: State,
    log_ratio: np.ndarray,
    work: np.ndarray,
) -> None:
    """Move block ``chosen[b]`` of each chain's position, and carry every subject at its own z."""
    subjects, chains, d = state.theta.shape
    mean, sd, shift, z, factor = work[0, :d], work[1, :d], work[2, :d], work[3, :d], work[6:]
    for b in range(chains):
        own, block, old, new = child(key, b), chosen[b], state.position[b], proposal.position[b]
        white, moved = work[4, : blocks.size[block]], work[5, : blocks.size[block]]
        for i in range(len(white)):
            white[i] = 0.0
            for k in range(len(old)):
                white[i] += blocks.whitener[block, i, k] * (old[k] - blocks.centre[k])
            moved[i] = white[i]
        total = crank_nicolson(own, moved, blocks.step_size[block] * (0.5 + uniform(own, 2)))
        for k in range(len(old)):
            new[k] = old[k]
            for i in range(len(white)):
                new[k] += blocks.root[block, i, k] * (moved[i] - white[i])
        total += _log_hyperprior(prior, new) - _log_hyperprior(prior, old)
        for j in range(subjects):
            subject_prior(prior, old, j, mean, sd)
            determinant = condition(quadratics, j, mean, sd, factor, shift)
            total += 0.5 * whiten(state.theta[j, b], mean, sd, factor, shift, z)
            subject_prior(prior, new, j, mean, sd)
            total += math.log(determinant / condition(quadratics, j, mean, sd, factor, shift))
            total -= 0.5 * unwhiten(proposal.theta[j, b], mean, sd, factor, shift, z)
        log_ratio[b] = total


@kernel
def accept_population(
    key: np.uint64, state: State, proposal: State, log_ratio: np.ndarray, accepted: np.ndarray
) -> None:
    """Accept each chain's proposal as a whole, and fill ``accepted[B]`` with 1 or 0."""
    subjects, chains = state.log_likelihood.shape
    for b in range(chains):
        total = log_ratio[b] + proposal.log_prior[b] - state.log_prior[b]
        for j in range(subjects):
            total += proposal.log_likelihood[j, b] - state.log_likelihood[j, b]
        accepted[b] = math.log(uniform(key, b)) < total
        if accepted[b]:
            _take_position(state, proposal, b)
            for j in range(subjects):
                take_subject(state, j, b, proposal.theta[j, b], proposal.log_likelihood[j, b])


@inlined
def _take_position(state: State, proposal: State, b: int) -> None:
    state.log_prior[b] = proposal.log_prior[b]
    for k in range(state.position.shape[1]):
        state.position[b, k] = proposal.position[b, k]


@kernel
def propose_coefficients(
    key: np.uint64,
    prior: Hyperprior,
    gram: np.ndarray,
    state: State,
    proposal: State,
    log_ratio: np.ndarray,
    work: np.ndarray,
) -> None:
    """Draw the coefficients given the subjects and the SDs, as if the mean's prior were normal.

    ``gram[C, C]`` is the design's transpose times itself.
    """
    (subjects, chains, d), columns = state.theta.shape, len(gram)
    x, factor = work[0, :columns], work[6:]
    for b in range(chains):
        old, new = state.position[b], proposal.position[b]
        for k in range(columns * d, len(old)):
            new[k] = old[k]
        log_ratio[b] = 0.0
        for k in range(d):
            weight = 1.0 / old[columns * d + prior.sd_of[k]] ** 4
            for c in range(columns):
                x[c] = prior.precision[c, k] * prior.centre[c, k]
                for j in range(subjects):
                    x[c] += weight * prior.design[j, c] * state.theta[j, b, k]
                for i in range(c + 1):
                    entry = weight * gram[c, i] + prior.precision[c, k] * (c == i)
                    for m in range(i):
                        entry -= factor[c, m] * factor[i, m]
                    factor[c, i] = math.sqrt(entry) if c == i else entry / factor[i, i]
            solve_lower(factor, x)
            add_normals(child(key, b * d + k), x, 1.0, 1.0)
            solve_upper(factor, x)
            for c in range(columns):
                new[c * d + k] = x[c]
            centre = prior.centre[0, k]
            gap = (new[k] - centre) ** 2 - (old[k] - centre) ** 2
            log_ratio[b] += 0.5 * prior.precision[0, k] * gap


@kernel
def accept_coefficients_and_move_sds(
    key: np.uint64,
    prior: Hyperprior,
    state: State,
    proposal: State,
    log_ratio: np.ndarray,
    work: np.ndarray,
) -> None:
    """Each SD is proposed given the subjects as under a flat prior, and accepted by its own."""
    subjects, chains, d = state.theta.shape
    groups = len(prior.sd_rate)
    mean, sd, squares, counts = work[0, :d], work[1, :d], work[2, :groups], work[3, :groups]
    for b in range(chains):
        own, position = child(key, b), state.position[b]
        if math.log(uniform(own, 0)) < log_ratio[b] + proposal.log_prior[b] - state.log_prior[b]:
            _take_position(state, proposal, b)
        for g in range(groups):
            squares[g], counts[g] = 0.0, 0.0
        for j in range(subjects):
            subject_prior(prior, position, j, mean, sd)
            for k in range(d):
                squares[prior.sd_of[k]] += (state.theta[j, b, k] - mean[k]) ** 2
                counts[prior.sd_of[k]] += 1.0
        for g in range(groups):
            at = len(position) - groups + g
            new = math.sqrt(squares[g] / chi_square(child(own, 2 * g + 1), int(counts[g]) - 1))
            if math.log(uniform(own, 2 * g + 2)) < prior.sd_rate[g] * (position[at] ** 2 - new):
                position[at] = math.sqrt(new)
