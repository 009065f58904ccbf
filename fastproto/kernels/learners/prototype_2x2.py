"""The prototype learner for two features, with a full covariance in closed form.

A symmetric 2×2 matrix is three numbers (xx, xy, yy). With T = S + R:

    predict     S += Q
    decide      l = −½·log det T − ½·(x − m)ᵀ T⁻¹ (x − m)
    learn       G = S T⁻¹,  m += G (x − m),  S = (I − G) S (I − G)ᵀ + G R Gᵀ

I − G is taken as R T⁻¹, which does not cancel when the gain is near one. Attention multiplies
the stimulus and the start means, so the means in the state are weighted.
"""

from fastproto.kernels.jit import kernel, step
from fastproto.kernels.lanes import Lanes, Rows, after, splat, where
from fastproto.kernels.lanes.elementary import log
from fastproto.kernels.learners.learning import (
    Agents,
    Batch,
    Observed,
    Scores,
    score_loop,
    simulate_loop,
)
from fastproto.kernels.learners.prototype import DRIFT, NOISE, START, WEIGHTS, Setup, variances

type Symmetric = tuple[Lanes, Lanes, Lanes]
type Square = tuple[Lanes, Lanes, Lanes, Lanes]

# Rows of the state: log r, log q, two weights, R, Q, then the beliefs.
_R, _Q, BELIEFS = 4, 7, 10
COVARIANCE, INVERSE, MEAN, BELIEF_ROWS = 0, 3, 6, 8


def state_rows(categories: int, features: int) -> int:
    return BELIEFS + categories * BELIEF_ROWS


@step
def _matrix(rows: Rows, first: int) -> Symmetric:
    return rows[first], rows[first + 1], rows[first + 2]


@step
def _times(a: Symmetric, b: Symmetric) -> Square:
    """a·b, row by row."""
    return (
        a[0] * b[0] + a[1] * b[1],
        a[0] * b[1] + a[1] * b[2],
        a[1] * b[0] + a[2] * b[1],
        a[1] * b[1] + a[2] * b[2],
    )


@step
def _sandwich(g: Square, s: Symmetric) -> Symmetric:
    """g·s·gᵀ."""
    top = g[0] * s[0] + g[1] * s[1], g[0] * s[1] + g[1] * s[2]
    bottom = g[2] * s[0] + g[3] * s[1], g[2] * s[1] + g[3] * s[2]
    return (
        top[0] * g[0] + top[1] * g[1],
        top[0] * g[2] + top[1] * g[3],
        bottom[0] * g[2] + bottom[1] * g[3],
    )


@step
def _error(state: Rows, belief: Rows, x: Rows) -> tuple[Lanes, Lanes]:
    return x[0] * state[WEIGHTS] - belief[MEAN], x[1] * state[WEIGHTS + 1] - belief[MEAN + 1]


@step
def _start(state: Rows, setup: Setup, row: int) -> None:
    r, q = variances(state)
    if not setup.attends:
        state[WEIGHTS] = state[WEIGHTS + 1] = splat(state, 1.0)
    for i in range(3):
        state[_R + i], state[_Q + i] = r * setup.shapes[NOISE, i], q * setup.shapes[DRIFT, i]
    for c in range(len(setup.start_mean)):
        belief = after(state, BELIEFS + c * BELIEF_ROWS)
        for i in range(3):
            belief[COVARIANCE + i] = setup.shapes[START, i]
        for f in range(2):
            belief[MEAN + f] = setup.start_mean[c, f] * state[WEIGHTS + f]


@step
def _weigh(state: Rows, setup: Setup, x: Rows, evidence: Rows) -> None:
    for c in range(len(setup.start_mean)):
        belief = after(state, BELIEFS + c * BELIEF_ROWS)
        for i in range(3):
            belief[COVARIANCE + i] = belief[COVARIANCE + i] + state[_Q + i]
        s, r = _matrix(belief, COVARIANCE), _matrix(state, _R)
        xx, xy, yy = s[0] + r[0], s[1] + r[1], s[2] + r[2]
        determinant = xx * yy - xy * xy
        scale = 1.0 / determinant
        xx, xy, yy = yy * scale, -xy * scale, xx * scale
        belief[INVERSE], belief[INVERSE + 1], belief[INVERSE + 2] = xx, xy, yy
        a, b = _error(state, belief, x)
        evidence[c] = -0.5 * (log(determinant) + a * (xx * a + xy * b) + b * (xy * a + yy * b))


@step
def _learn(state: Rows, setup: Setup, x: Rows, c: int, share: Lanes) -> None:
    belief = after(state, BELIEFS + c * BELIEF_ROWS)
    s, r, inverse = _matrix(belief, COVARIANCE), _matrix(state, _R), _matrix(belief, INVERSE)
    gain = _times(s, inverse)
    a, b = _error(state, belief, x)
    belief[MEAN] = belief[MEAN] + share * (gain[0] * a + gain[1] * b)
    belief[MEAN + 1] = belief[MEAN + 1] + share * (gain[2] * a + gain[3] * b)
    kept, added = _sandwich(_times(r, inverse), s), _sandwich(gain, r)
    taught = splat(state, 0.0) < share
    for i in range(3):
        belief[COVARIANCE + i] = where(taught, kept[i] + added[i], s[i])


@kernel
def score(setup: Setup, seen: Observed, batch: Batch, out: Scores) -> None:
    score_loop(_start, _weigh, _learn, setup, seen, batch, out)


@kernel
def simulate(setup: Setup, agents: Agents, batch: Batch) -> None:
    simulate_loop(_start, _weigh, _learn, setup, agents, batch)
