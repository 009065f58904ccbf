"""The one-variance prototype learner's likelihood at its fastest.

A likelihood needs only each rival's odds against the response, ``ratio**(F/2) · 2**gap``, which
take one exponential and no logarithm. The ratio is of spreads s = v + 1, and the gap is of
misfits |x − m|²/s. A belief holds the spread that it predicts for the next trial, which shortens
the chain from one trial to the next to a division and a subtraction:

    taught      s = 2 + q/r − 1/s,  m = x − (x − m)/s
    otherwise   s += q/r

The filter is bound by its divisions and the odds by their multiplications. So a trial is scored
`_LAG` trials after it was filtered, and the processor works on both at once.
"""

from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import kernel, step
from fastproto.kernels.lanes import (
    Lanes,
    Rows,
    Width,
    after,
    at_least,
    at_most,
    lane_count,
    splat,
    sqrt,
    store,
)
from fastproto.kernels.lanes.batch import gather
from fastproto.kernels.lanes.elementary import LOG2_E, exp2, log
from fastproto.kernels.learners.choice import BIAS, FLOOR, LAPSE, RUN, SHARPNESS
from fastproto.kernels.learners.learning import Batch, Observed, Scores, carve
from fastproto.kernels.learners.prototype import (
    GROWTH,
    INVERSE,
    MEAN,
    PRECISION,
    VARIANCE,
    WEIGHTS,
    Setup,
    belief_of,
    rates_of,
    reset,
)

SPREAD, RENEWED = VARIANCE, INVERSE  # what those rows of a belief hold here: s and 2 + q/r

_MOST_FEATURES = 8  # for which a ratio of spreads, to the power F/2, stays in range
_UNROLLED = 4  # features
_LAG, _RING = 2, 4
_MISFIT, _SPREAD = 0, 1  # rows of a category in the ring


class Known(NamedTuple):
    """What a kernel is compiled for, so that the usual small loops unroll.

    Each number is a tuple's length, which is part of its Numba type. Zero is left open.
    """

    categories: Width
    features: Width
    plain: Width  # one, if there is neither attention nor a response option


class Form(NamedTuple):
    """What decides the work in a trial."""

    categories: int
    features: int
    attends: bool
    has_options: bool
    by_logarithm: bool  # whether the ratio joins the gap, so that both can be tempered


def known_for(categories: int, features: int, *, plain: bool) -> Known:
    if categories > 2:
        return Known((), (), ())
    small = features <= _UNROLLED
    return Known((0, 0), (0,) * (features * small), (0,) * (plain and small))


def ring_rows(categories: int) -> int:
    """The rows that must follow the state."""
    return _RING * 2 * categories


@step
def form_of(known: Known, setup: Setup, batch: Batch) -> Form:
    categories = len(known.categories) or setup.start_mean.shape[0]
    features = len(known.features) or setup.start_mean.shape[1]
    if len(known.plain):
        return Form(categories, features, False, False, False)
    by_logarithm = setup.tempered or features > _MOST_FEATURES
    return Form(categories, features, setup.attends, batch.options.shape[1] > 0, by_logarithm)


@step
def begin(state: Rows, setup: Setup, form: Form) -> None:
    """Start a series. The precision is scaled so that a gap is a logarithm to base 2."""
    reset(state, setup, form.categories, form.features)
    rates = rates_of(state, form.features)
    rates[PRECISION] = rates[PRECISION] * LOG2_E
    for c in range(form.categories):
        belief = belief_of(state, form.features, c)
        belief[SPREAD] = belief[VARIANCE] + rates[GROWTH] + 1.0
        belief[RENEWED] = 2.0 + rates[GROWTH]


@step
def odds_against(c: int, rival: int, gap: Lanes, ratio: Lanes, options: Rows, form: Form) -> Lanes:
    """The rival's odds against c, from c's lead in misfit and its spread over the rival's."""
    if form.by_logarithm:
        gap = gap + 0.5 * LOG2_E * form.features * log(ratio)
        if form.has_options:
            gap = gap * options[SHARPNESS]
    if form.has_options:
        gap = gap + (options[BIAS + rival] - options[BIAS + c]) * LOG2_E
    odds = exp2(gap)
    if not form.by_logarithm:
        if form.features & 1:
            odds = odds * sqrt(ratio)
        if form.features & 2:
            odds = odds * ratio
        if form.features & 4:
            odds = odds * (ratio * ratio)
        if form.features & 8:
            odds = odds * ((ratio * ratio) * (ratio * ratio))
    return odds


@step
def rarity(odds: Lanes, options: Rows, form: Form) -> Lanes:
    """One over the probability of a response that has these odds against it in all."""
    if not form.has_options:
        return 1.0 + odds
    plain = 1.0 + at_most(odds, 1e100)
    return plain / (1.0 + options[LAPSE] * (plain * (1.0 / form.categories) - 1.0))


@step
def _following(c: int, by: int, form: Form) -> int:
    """The category `by` places after c, in a circle. This order spares the loops a branch on c."""
    if form.categories == 2:
        return c ^ by
    return c + by - form.categories if c + by >= form.categories else c + by


@step
def _slot(state: Rows, i: int, form: Form) -> Rows:
    """Trial i's misfit and spread for each category, in a ring that follows the beliefs."""
    ring = belief_of(state, form.features, form.categories)
    return after(ring, (i & (_RING - 1)) * 2 * form.categories)


@step
def _filter(state: Rows, i: int, x: np.ndarray, c: int, taught: bool, form: Form) -> None:
    """Note category c's misfit on trial i, learn if it is taught, and predict the next spread."""
    belief = belief_of(state, form.features, c)
    now, coming = after(_slot(state, i, form), 2 * c), after(_slot(state, i + 1, form), 2 * c)
    inverse, squared = 1.0 / now[_SPREAD], splat(state, -0.0)
    if taught:
        coming[_SPREAD] = belief[RENEWED] - inverse
    else:
        coming[_SPREAD] = now[_SPREAD] + rates_of(state, form.features)[GROWTH]
    for f in range(form.features):
        value = x[f]
        error = value - belief[MEAN + f]
        if taught:
            belief[MEAN + f] = value - inverse * error
        if form.attends:
            error = error * state[WEIGHTS + f]
        squared = squared + error * error
    now[_MISFIT] = squared * inverse


@step
def _judge(state: Rows, i: int, response: int, options: Rows, form: Form) -> Lanes:
    """One over the bounded probability of trial i's response."""
    own, odds = after(_slot(state, i, form), 2 * response), splat(state, -0.0)
    for by in range(1, form.categories):
        c = _following(response, by, form)
        rival = after(_slot(state, i, form), 2 * c)
        gap = (own[_MISFIT] - rival[_MISFIT]) * rates_of(state, form.features)[PRECISION]
        odds = odds + odds_against(response, c, gap, own[_SPREAD] / rival[_SPREAD], options, form)
    return at_most(at_least(rarity(odds, options, form), 1 / (1 - FLOOR)), 1 / FLOOR)


@kernel
def score(known: Known, setup: Setup, seen: Observed, batch: Batch, out: Scores) -> None:
    """As `prototype.score`, but it writes only the totals and their terms."""
    form = form_of(known, setup, batch)
    total, options, _, _, state = carve(batch, form.features)
    for j in range(len(seen.offsets) - 1):
        head, length = seen.offsets[j], seen.offsets[j + 1] - seen.offsets[j]
        for first in range(0, out.total.shape[1], lane_count(state)):
            gather(state, batch.own[j], first)
            gather(options, batch.options[j], first)
            total[0], product = 0.0, splat(state, 1.0)
            for i in range(-_LAG, length):
                if i >= 0:
                    t = np.uint64(head + i)
                    if seen.response[t] >= 0:
                        rare = _judge(state, i, np.int64(seen.response[t]), options, form)
                        product = product * rare
                        if len(out.pointwise):
                            store(-log(rare), out.pointwise[t], first)
                    if i & (RUN - 1) == RUN - 1 or i == length - 1:
                        total[0], product = total[0] - log(product), splat(state, 1.0)
                ahead = i + _LAG
                if ahead < length:
                    t = np.uint64(head + ahead)
                    if seen.restart[t]:
                        begin(state, setup, form)
                        for k in range(form.categories):
                            spread = belief_of(state, form.features, k)[SPREAD]
                            _slot(state, ahead, form)[2 * k + _SPREAD] = spread
                    x, c = seen.stimuli[np.uint32(seen.stimulus[t])], np.int64(seen.feedback[t])
                    if c >= 0:
                        _filter(state, ahead, x, c, True, form)
                    else:
                        _filter(state, ahead, x, 0, False, form)
                    for by in range(1, form.categories):
                        _filter(state, ahead, x, _following(max(c, 0), by, form), False, form)
            store(total[0], out.total[j], first)
