"""The copula of a time and one ordered outcome, to first order round one parameter value.

A gradient by differences asks for d + 1 values that lie very close together. Here the first is
scored along with its exact derivatives, and the others follow from those. Lanes hold trials, which
are sorted so that those of one block share a level.

With l and h the limits inside Φ in `copula.likelihood`, and P = Φ(h) − Φ(l), all the
derivatives come from ∂log P/∂h = φ(h)/P and ∂log P/∂l = −φ(l)/P.
"""

import math
from typing import NamedTuple

import numpy as np

from fastproto.kernels.copula.likelihood import (
    FIRST,
    FIRST_ON_P,
    LEARNER_GAIN,
    MU,
    RHO,
    SECOND,
    SIGMA,
    SLOPES,
    TIME_ON_P,
    Outcomes,
    cut_off,
    latent,
)
from fastproto.kernels.copula.normal import FAR, ROOT_TAU, between, scaled_tail
from fastproto.kernels.jit import kernel, step
from fastproto.kernels.lanes import (
    WIDE,
    Rows,
    Width,
    after,
    at_least,
    lane_count,
    rows_of,
    splat,
    where,
    workspace,
)
from fastproto.kernels.lanes.batch import gather
from fastproto.kernels.lanes.elementary import exp, log

_Y, _LOG_SLOPE, _DESIGN = range(3)  # the rows of `Runs.fields`
# The first rows of the workspace. The last three kinds have one row for each side of a level.
_LANE, _TOTAL, _QUANTILE, _BY_CUTPOINT, _LIMIT, _ROWS = 0, 1, 2, 4, 6, 8


class Runs(NamedTuple):
    """The trials in runs of one subject and one level, either all with a time or all without."""

    order: np.ndarray  # [N] the trials, sorted
    fields: np.ndarray  # [2 + P, N] in that order, with 0 for a missing time
    starts: np.ndarray  # [C + 1] of each run
    offsets: np.ndarray  # [J + 1] each subject's runs


def sort_into_runs(seen: Outcomes) -> Runs:
    owner = np.repeat(np.arange(len(seen.offsets) - 1), np.diff(seen.offsets))
    cells = (owner * (seen.levels + 1) + seen.codes[:, FIRST] + 1) * 2 + np.isnan(seen.time)
    order = cells.argsort(kind="stable")
    fields = np.nan_to_num(np.vstack([seen.time, seen.log_slope, seen.design.T])).take(order, 1)
    starts = np.append(np.flatnonzero(np.diff(cells[order], prepend=-1)), len(order))
    return Runs(order, fields, starts, starts.searchsorted(seen.offsets))


def tangent(seen: Outcomes, runs: Runs, parameters: np.ndarray, log_p: np.ndarray) -> np.ndarray:
    """[J, n] the log-likelihood: exact at the first of ``parameters[J, rows, n]``, then linear.

    A learner's ``log_p[N, m]`` may stop short of n, if the later values leave it as at the first.
    """
    sets, rows, n = parameters.shape
    log_p = log_p.take(runs.order, 0).T.copy() if len(log_p) else np.empty((0, 0))
    work = workspace(_ROWS + len(runs.fields) + rows + 2 * n, WIDE)
    out = np.empty((sets, n))
    _tangent(seen, runs, parameters, log_p, out, work, WIDE)
    return out


@step
def _sum(rows: Rows, row: int) -> float:
    total = 0.0
    for k in range(lane_count(rows)):
        total += rows[row, k]
    return total


@kernel
def _tangent(
    seen: Outcomes,
    runs: Runs,
    parameters: np.ndarray,
    learned: np.ndarray,
    out: np.ndarray,
    work: np.ndarray,
    width: Width,
) -> None:
    """``learned[m, N]`` is `log_p` in the order of the runs."""
    _, rows, n = parameters.shape
    own = rows_of(work, width)
    fields = after(own, _ROWS)
    by = after(fields, len(runs.fields))  # the derivative by each row of the parameters
    change = after(by, rows)  # what the learner's terms add at each of the n values
    log_p = after(change, n)
    columns, ratings = seen.design.shape[1], seen.columns[SECOND]
    zero, lanes, driven = splat(own, 0.0), lane_count(own), len(learned) > 0
    for k in range(lanes):
        own[_LANE, k] = float(k)
    for j in range(len(out)):
        theta = parameters[j, :, 0]
        own[_TOTAL] = zero
        for row in range(rows + n):
            by[row] = zero
        for run in range(runs.offsets[j], runs.offsets[j + 1]):
            begin, end = runs.starts[run], runs.starts[run + 1]
            level = seen.codes[runs.order[begin], FIRST]
            timed = 0.0 if math.isnan(seen.time[runs.order[begin]]) else 1.0
            rho, precision = timed * theta[RHO], timed / theta[SIGMA]
            shrink = 1.0 / math.sqrt((1.0 - rho) * (1.0 + rho))
            log_scale = timed * math.log(theta[SIGMA] * ROOT_TAU)
            # The sides on which the level has a cutpoint. A missing level has neither.
            sides = range(int(level <= 0), 1 + int(0 <= level < seen.levels - 1))
            below = SLOPES + columns + level - 1
            own[_LIMIT], own[_LIMIT + 1] = -FAR, FAR
            for start in range(begin, end, lanes):
                gather(fields, runs.fields, start)
                gather(log_p, learned, start)
                weight = where(own[_LANE] < end - start, 1.0, 0.0)
                p = exp(log_p[0]) if driven else zero + seen.guess
                drive = LEARNER_GAIN * (p - seen.guess)
                shift, mean = theta[FIRST_ON_P] * drive, theta[MU] + theta[TIME_ON_P] * drive
                for column in range(columns):
                    effect = theta[SLOPES + column] * fields[_DESIGN + column]
                    shift, mean = (
                        (shift + effect, mean) if column < ratings else (shift, mean + effect)
                    )
                z = (fields[_Y] - mean) * precision
                for side in sides:
                    if start == begin or driven or ratings:
                        x = theta[below + side] - shift
                        own[_QUANTILE + side], own[_BY_CUTPOINT + side] = latent(x, seen.logit), 1.0
                        if seen.logit:  # its density over the normal's, at the same probability
                            tail = scaled_tail(abs(own[_QUANTILE + side]))
                            own[_BY_CUTPOINT + side] = ROOT_TAU * tail / (1.0 + exp(-abs(x)))
                    own[_LIMIT + side] = (own[_QUANTILE + side] - rho * cut_off(z)) * shrink
                mass, power = between(own[_LIMIT], own[_LIMIT + 1])
                term = fields[_LOG_SLOPE] - log_scale - 0.5 * z * z + power + log(mass)
                own[_TOTAL] += weight * (term + log_p[0] if driven else term)

                scale, by_quantiles, by_shift = weight * (shrink / ROOT_TAU) / mass, zero, zero
                for side in sides:
                    limit = own[_LIMIT + side]
                    density = exp(at_least(-0.5 * limit * limit - power, -100.0))
                    by_quantile = density * (scale if side else -scale)
                    by_cutpoint = by_quantile * own[_BY_CUTPOINT + side]
                    by[below + side] += by_cutpoint
                    by[RHO] += by_quantile * (rho * shrink * limit - z)
                    by_quantiles, by_shift = by_quantiles + by_quantile, by_shift - by_cutpoint
                by_mean = (weight * z + rho * by_quantiles) * precision
                by[MU] += by_mean
                by[SIGMA] += z * by_mean - weight * precision
                by[FIRST_ON_P] += by_shift * drive
                by[TIME_ON_P] += by_mean * drive
                for column in range(columns):
                    by_effect = by_shift if column < ratings else by_mean
                    by[SLOPES + column] += by_effect * fields[_DESIGN + column]
                by_drive = by_shift * theta[FIRST_ON_P] + by_mean * theta[TIME_ON_P]
                for i in range(1, len(learned)):
                    change[i] += (weight + by_drive * LEARNER_GAIN * p) * (log_p[i] - log_p[0])
        for i in range(n):
            for row in range(rows):
                change[i] += by[row] * (parameters[j, row, i] - theta[row])
            out[j, i] = _sum(own, _TOTAL) + _sum(change, i)
