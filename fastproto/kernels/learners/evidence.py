"""From the rows that a compiled `weigh` fills to odds and probabilities.

For K categories, those rows take one of three forms, which the compiler chooses:

    K log odds e
    K odds, if `Sizes.gives_odds`
    K numbers a and then K numbers s, where e = a + k·log(s), if k = `Sizes.log_weight` is not 0
"""

from typing import NamedTuple

from fastproto.kernels.jit import inlined
from fastproto.kernels.lanes import (
    Lanes,
    Rows,
    after,
    any_lane,
    at_least,
    at_most,
    by_precision,
    elementary,
    splat,
    where,
)
from fastproto.kernels.learners import choice
from fastproto.kernels.learners.choice import BIAS, SHARPNESS
from fastproto.kernels.learners.functions import log

# The base-2 logarithm of the largest (s/s')**k that cannot undo the clipping in `elementary.exp`.
_LARGEST_POWER = (500.0, 60.0)


class Sizes(NamedTuple):
    """The constants that a kernel is compiled for."""

    categories: int
    features: int
    has_options: bool
    counts: bool  # whether it reads the counters
    gives_odds: bool
    log_weight: float


@inlined
def rows_per_trial(sizes: Sizes) -> int:
    return 2 * sizes.categories if sizes.log_weight else sizes.categories


@inlined
def to_odds(sizes: Sizes, evidence: Rows, options: Rows) -> Lanes:
    """Replace the first K rows by each category's odds, and return their sum."""
    if sizes.gives_odds:
        return choice.add_up(evidence, sizes.categories)
    if sizes.log_weight:
        _take_logarithms(sizes, evidence, splat(evidence, 1.0) > 0.0)
    return choice.exponentiate(evidence, sizes.categories, options, sizes.has_options)


@inlined
def inverse_probability(sizes: Sizes, evidence: Rows, options: Rows, response: int) -> Lanes:
    """One over the probability of one response, which takes less work than `to_odds`."""
    if sizes.gives_odds:
        odds = choice.add_up(evidence, sizes.categories) / evidence[response] - 1.0
    else:
        odds = _odds_against(sizes, evidence, options, response)
    return choice.inverse_probability(odds, sizes.categories, options, sizes.has_options)


@inlined
def _odds_against(sizes: Sizes, evidence: Rows, options: Rows, response: int) -> Lanes:
    s, halves = after(evidence, sizes.categories), int(2 * sizes.log_weight)
    if halves:
        least, most = s[0], s[0]
        for c in range(1, sizes.categories):
            least, most = at_most(least, s[c]), at_least(most, s[c])
        limit = 2.0 ** (by_precision(least, _LARGEST_POWER) / max(abs(sizes.log_weight), 1.0))
        extreme = ~(least * limit > most)  # which includes any s that is 0, negative or infinite
        if any_lane(extreme):
            _take_logarithms(sizes, evidence, extreme)
    odds, chosen = splat(evidence, -0.0), evidence[response]
    for by in range(1, sizes.categories):
        c = choice.following(response, by, sizes.categories)
        gap = where(evidence[c] == chosen, 0.0, evidence[c] - chosen)  # even if both are infinite
        if sizes.has_options:
            gap = gap * options[SHARPNESS] + (options[BIAS + c] - options[BIAS + response])
        rival = elementary.exp(gap)
        if halves:
            ratio = s[c] / s[response] if halves > 0 else s[response] / s[c]
            rival = choice.times_power(rival, ratio, abs(halves))
        odds = odds + rival
    return odds


@inlined
def _take_logarithms(sizes: Sizes, evidence: Rows, mask: Lanes) -> None:
    """In the lanes of the mask, move k·log(s) into a, and leave s at 1."""
    s = after(evidence, sizes.categories)
    for c in range(sizes.categories):
        evidence[c] = where(mask, evidence[c] + sizes.log_weight * log(s[c]), evidence[c])
        s[c] = where(mask, 1.0, s[c])
