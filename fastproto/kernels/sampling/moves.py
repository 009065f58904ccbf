"""The Metropolis-Hastings moves of a population, for B chains side by side.

A ``propose_`` kernel fills a proposal and its log acceptance ratio, apart from the likelihood and
the prior of the population mean. Those are the model's, so the caller adds them before it calls an
``accept_`` kernel. Each call takes its random numbers from a key of its own.
"""

import math
from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import kernel, step
from fastproto.kernels.sampling.conditionals import Quadratics, condition, solve_lower, solve_upper
from fastproto.kernels.sampling.mixture import Components
from fastproto.kernels.streams import child, normal_pair, uniform

_DF = 6  # of every Student-t


class Hyperprior(NamedTuple):
    """The prior of J subjects, with C columns in the design, d coordinates and G SDs."""

    design: np.ndarray  # [J, C], the first column ones
    sd_of: np.ndarray  # [d] which SD each coordinate has
    sd_rate: np.ndarray  # [G] of each SD's exponential prior
    centre: np.ndarray  # [C, d] of each coefficient's normal prior; for the mean, an approximation
    precision: np.ndarray  # [C, d] likewise


class State(NamedTuple):
    position: np.ndarray  # [B, h] the coefficients row by row, then the square root of each SD
    log_prior: np.ndarray  # [B] of the population mean
    theta: np.ndarray  # [J, B, d]
    log_likelihood: np.ndarray  # [J, B]


class Blocks(NamedTuple):
    """Sets of a position's entries. Given the rest, each set is roughly Student-t once whitened."""

    size: np.ndarray  # [K]
    centre: np.ndarray  # [h]
    whitener: np.ndarray  # [K, h, h], of which `size` rows are used
    root: np.ndarray  # [K, h, h] likewise: the change of position for each white coordinate
    step_size: np.ndarray  # [K]


class Jumps(NamedTuple):
    """T tries of independent proposals, from a mixture of M Student-t for each subject."""

    subject: np.ndarray  # [T] whose each try is, in order
    share: np.ndarray  # [J, M]
    mixture: Components


def workspace(prior: Hyperprior, state: State) -> np.ndarray:
    """Scratch memory for any of the kernels."""
    return np.empty((max(prior.centre.shape) + 6, state.position.shape[1]))


@step
def _chi_square(key: np.uint64, df: int) -> float:
    total, product = 0.0, 1.0
    for i in range(df // 2):
        product *= uniform(key, i + 2)
        if product < 1e-200:
            total, product = total + math.log(product), 1.0
    odd = normal_pair(key, 0)[0] ** 2 if df % 2 else 0.0
    return odd - 2.0 * (total + math.log(product))


@step
def _add_normals(key: np.uint64, x: np.ndarray, keep: float, scale: float) -> None:
    """Replace x by keep·x + scale·noise."""
    for i in range(0, len(x), 2):
        first, second = normal_pair(key, i // 2)
        x[i] = keep * x[i] + scale * first
        if i + 1 < len(x):
            x[i + 1] = keep * x[i + 1] + scale * second


@step
def _squared(x: np.ndarray) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * x[i]
    return total


@step
def _crank_nicolson(key: np.uint64, z: np.ndarray, size: float) -> float:
    """Move z reversibly under a standard Student-t, and return the log ratio of the proposals.

    With a `size` of 1 or more the new point is an independent draw.
    """
    before = _DF + _squared(z)
    if size >= 1.0:
        keep, variance = 0.0, _DF / _chi_square(child(key, 0), _DF)
    else:
        keep = math.sqrt(1.0 - size * size)
        variance = size * size * before / _chi_square(child(key, 0), _DF + len(z))
    _add_normals(child(key, 1), z, keep, math.sqrt(variance))
    return 0.5 * (_DF + len(z)) * math.log((_DF + _squared(z)) / before)


@step
def _subject_prior(
    prior: Hyperprior, position: np.ndarray, j: int, mean: np.ndarray, sd: np.ndarray
) -> None:
    columns, d = prior.centre.shape
    for k in range(d):
        total = 0.0
        for c in range(columns):
            total += prior.design[j, c] * position[c * d + k]
        mean[k], sd[k] = total, position[columns * d + prior.sd_of[k]] ** 2


@step
def _whiten(
    theta: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    factor: np.ndarray,
    shift: np.ndarray,
    z: np.ndarray,
) -> float:
    """Fill z from θ, and return |η|²."""
    for k in range(len(z)):
        z[k] = (theta[k] - mean[k]) / sd[k]
    squared = _squared(z)
    for k in range(len(z)):
        total = -shift[k]
        for i in range(k, len(z)):
            total += factor[i, k] * z[i]
        z[k] = total
    return squared


@step
def _unwhiten(
    theta: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    factor: np.ndarray,
    shift: np.ndarray,
    z: np.ndarray,
) -> float:
    """Fill θ from z, which is spent, and return |η|²."""
    for k in range(len(z)):
        z[k] += shift[k]
    solve_upper(factor, z)
    for k in range(len(z)):
        theta[k] = mean[k] + sd[k] * z[k]
    return _squared(z)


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
            _subject_prior(prior, state.position[b], j, mean, sd)
            condition(quadratics, j, mean, sd, factor, shift)
            before = _whiten(state.theta[j, b], mean, sd, factor, shift, z)
            ratio = _crank_nicolson(own, z, step_size[j] * (0.5 + uniform(own, 2)))
            after = _unwhiten(theta[j, b], mean, sd, factor, shift, z)
            log_ratio[j, b] = ratio + 0.5 * (before - after)


@step
def _take_subject(state: State, j: int, b: int, theta: np.ndarray, log_likelihood: float) -> None:
    state.log_likelihood[j, b] = log_likelihood
    for k in range(len(theta)):
        state.theta[j, b, k] = theta[k]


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
                _take_subject(state, j, b, theta[j, b], log_likelihood[j, b])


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
            _crank_nicolson(own, new, 1.0)
            solve_lower(jumps.mixture.whitener[j, c], new)
            for k in range(d):
                new[k] += jumps.mixture.centre[j, c, k]


@step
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
        density += math.exp(
            mixture.log_height[j, c] - 0.5 * (_DF + d) * math.log(1 + squared / _DF)
        )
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
                _subject_prior(prior, state.position[b], j, mean, sd)
                current = _log_weight(jumps.mixture, j, state.theta[j, b], mean, sd)
                current += state.log_likelihood[j, b]
            weight = _log_weight(jumps.mixture, j, theta[t, b], mean, sd) + log_likelihood[t, b]
            if weight > current or uniform(key, t * chains + b) < math.exp(weight - current):
                _take_subject(state, j, b, theta[t, b], log_likelihood[t, b])
                current = weight


@step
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
        total = _crank_nicolson(own, moved, blocks.step_size[block] * (0.5 + uniform(own, 2)))
        for k in range(len(old)):
            new[k] = old[k]
            for i in range(len(white)):
                new[k] += blocks.root[block, i, k] * (moved[i] - white[i])
        total += _log_hyperprior(prior, new) - _log_hyperprior(prior, old)
        for j in range(subjects):
            _subject_prior(prior, old, j, mean, sd)
            determinant = condition(quadratics, j, mean, sd, factor, shift)
            total += 0.5 * _whiten(state.theta[j, b], mean, sd, factor, shift, z)
            _subject_prior(prior, new, j, mean, sd)
            total += math.log(determinant / condition(quadratics, j, mean, sd, factor, shift))
            total -= 0.5 * _unwhiten(proposal.theta[j, b], mean, sd, factor, shift, z)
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
                _take_subject(state, j, b, proposal.theta[j, b], proposal.log_likelihood[j, b])


@step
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
            _add_normals(child(key, b * d + k), x, 1.0, 1.0)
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
            _subject_prior(prior, position, j, mean, sd)
            for k in range(d):
                squares[prior.sd_of[k]] += (state.theta[j, b, k] - mean[k]) ** 2
                counts[prior.sd_of[k]] += 1.0
        for g in range(groups):
            at = len(position) - groups + g
            new = math.sqrt(squares[g] / _chi_square(child(own, 2 * g + 1), int(counts[g]) - 1))
            if math.log(uniform(own, 2 * g + 2)) < prior.sd_rate[g] * (position[at] ** 2 - new):
                position[at] = math.sqrt(new)
