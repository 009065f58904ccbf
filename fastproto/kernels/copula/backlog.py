"""A queue that defers calls of `log_rectangle` until there are enough to fill its SIMD lanes.

While a sampler is far from the posterior, one rectangle in ten needs the slow integral, so nearly
every trial has some lane that does. The queue collects those lanes from many trials. It is first
in, first out, so no lane's sum depends on its neighbours.

It is a ring buffer of two blocks of lanes. The caller counts the entries `added` and `cleared`.
"""

import numpy as np

from fastproto.kernels.copula.bivariate import log_rectangle
from fastproto.kernels.copula.normal import either
from fastproto.kernels.jit import inlined
from fastproto.kernels.lanes import Lanes, Rows, after, lane_count, splat
from fastproto.kernels.lanes.elementary import log

_R, _LOW, _HIGH, _EDGE, _FACTOR, _OTHER, _LANE, _TRIAL, _BLOCK = range(9)  # the rows of a block
_OFFERED, _P = 2 * _BLOCK, 2 * _BLOCK + _LANE  # one trial's arguments, and the lanes that need them
SUMS = _P + 1  # the row of each lane's sum of cleared terms
BACKLOG_ROWS = SUMS + 1


@inlined
def reset(backlog: Rows) -> None:
    for row in range(BACKLOG_ROWS):
        backlog[row] = 0.0


@inlined
def add(
    backlog: Rows, added: int, p: Lanes, arguments: tuple[Lanes, ...], trial: int, used: int
) -> int:
    """Enqueue the `arguments` where p is 0 in the first `used` lanes. Return the new `added`.

    They are the four of `log_rectangle`, and then the logarithms of a and b in the trial's
    likelihood, a·rectangle + b.
    """
    lanes = lane_count(backlog)
    backlog[_P] = p
    for row in range(_LANE):
        backlog[_OFFERED + row] = arguments[row]
    for k in range(used):
        if backlog[_P, k] == 0.0:
            block, place = after(backlog, added // lanes % 2 * _BLOCK), added % lanes
            for row in range(_LANE):
                block[row, place] = backlog[_OFFERED + row, k]
            block[_LANE, place], block[_TRIAL, place] = float(k), float(trial)
            added += 1
    return added


@inlined
def clear(
    backlog: Rows, added: int, cleared: int, repeats: np.ndarray, pointwise: np.ndarray, first: int
) -> int:
    """Integrate the older block, and return the new `cleared`.

    Lane k's terms are added to ``pointwise[trial, first + k]`` if that has rows, and otherwise to
    `SUMS`, ``repeats[trial]`` times.
    """
    lanes = lane_count(backlog)
    block, count = after(backlog, cleared // lanes % 2 * _BLOCK), min(added - cleared, lanes)
    regular = block[_FACTOR] + log_rectangle(block[_R], block[_LOW], block[_HIGH], block[_EDGE])
    one = splat(backlog, 1.0)
    mass, power = either(one, regular, one, block[_OTHER])
    backlog[_P] = power + log(mass)
    for place in range(count):
        k, trial = int(block[_LANE, place]), int(block[_TRIAL, place])
        if len(pointwise):
            pointwise[trial, first + k] += backlog[_P, place]
        else:
            backlog[SUMS, k] += repeats[trial] * backlog[_P, place]
    return cleared + count
