"""The response rule: from evidence to the probability of each response, for every learner.

    p = (1 − lapse)·softmax(evidence / temperature + bias) + lapse / K

This is its only source. Numba inlines these functions on rows of lanes, NumPy runs them on arrays
whose first axis is the category, and the compiler translates `probabilities` to Stan.

The options are rows too: the lapse, the inverse temperature, then the K biases.
"""

from typing import Any

import numpy as np
from numba.extending import overload

from fastproto.kernels.jit import inlined
from fastproto.kernels.lanes import (
    Lanes,
    Rows,
    at_least,
    at_most,
    elementary,
    is_float32,
    splat,
    sqrt,
    where,
)

FLOOR = 1e-9  # a response's probability is kept within [FLOOR, 1 − FLOOR]
LARGEST = 1e200  # evidence is clipped here, so that two infinities do not make a NaN
LAPSE, SHARPNESS, BIAS = 0, 1, 2
BLOCK = 16  # trials whose evidence a kernel collects before it scores their responses


def bounded_exp(x: Lanes) -> Lanes:
    """exp(x), which is never 0 or infinite."""
    return np.exp(np.clip(x, -700.0, 700.0))


@overload(bounded_exp, inline="always")
def _on_lanes(x: Any) -> Any:
    def exp(x: Any) -> Any:
        return elementary.exp(x)

    return exp


@inlined
def exponentiate(evidence: Rows, categories: int, options: Rows, has_options: bool) -> Lanes:
    """Replace each category's log evidence by its odds, and return their sum."""
    for c in range(categories):
        evidence[c] = at_most(at_least(evidence[c], -LARGEST), LARGEST)
        if has_options:
            evidence[c] = evidence[c] * options[SHARPNESS] + options[BIAS + c]
    if categories == 2:
        evidence[1], evidence[0] = bounded_exp(evidence[1] - evidence[0]), 1.0
        return 1.0 + evidence[1]
    largest = evidence[0]
    for c in range(1, categories):
        largest = at_least(largest, evidence[c])
    for c in range(categories):
        evidence[c] = bounded_exp(evidence[c] - largest)
    total = evidence[0]
    for c in range(1, categories):
        total = total + evidence[c]
    return total


@inlined
def add_up(odds: Rows, categories: int) -> Lanes:
    """`exponentiate`, for evidence whose logarithm was never taken, with no temperature or bias."""
    total = splat(odds, -0.0)  # adding to −0 is free
    for c in range(categories):
        odds[c] = where(odds[c] < 0.0, float("nan"), at_most(at_least(odds[c], 1e-305), 1e290))
        total = total + odds[c]
    return total


@inlined
def probability(share: Lanes, categories: int, options: Rows, has_options: bool) -> Lanes:
    """The bounded probability of a response that has this share of the odds."""
    if has_options:
        share = share + options[LAPSE] * (1.0 / categories - share)
    return at_most(at_least(share, FLOOR), 1.0 - FLOOR)


_exponentiate, _probability = (getattr(x, "py_func", x) for x in (exponentiate, probability))


def probabilities(evidence: Rows, categories: int, options: Rows, has_options: bool) -> None:
    """Replace each category's log evidence by its bounded probability, outside Numba."""
    total = _exponentiate(evidence, categories, options, has_options)
    for c in range(categories):
        evidence[c] = _probability(evidence[c] / total, categories, options, has_options)


@inlined
def following(c: int, by: int, categories: int) -> int:
    """``(c + by) % categories``, with which a loop over c's rivals needs no branch."""
    if categories == 2:
        return c ^ by
    return c + by - categories if c + by >= categories else c + by


@inlined
def times_power(x: Lanes, base: Lanes, halves: int) -> Lanes:
    """``x · base**(halves / 2)``, for `halves` from 0 to 15."""
    if halves & 1:
        x = x * sqrt(base)
    if halves & 2:
        x = x * base
    if halves & 4:
        x = x * (base * base)
    if halves & 8:
        x = x * ((base * base) * (base * base))
    return x


@inlined
def inverse_probability(odds: Lanes, categories: int, options: Rows, has_options: bool) -> Lanes:
    """One over the `probability` of a response that has these odds against it."""
    if has_options:
        plain = 1.0 + at_most(odds, 1e30)
        inverse = plain / (1.0 + options[LAPSE] * (plain * (1.0 / categories) - 1.0))
    else:
        inverse = 1.0 + odds
    if not is_float32(odds):  # where the bound rounds to 1
        inverse = at_least(inverse, 1 / (1 - FLOOR))
    return at_most(inverse, 1 / FLOOR)


@inlined
def respond(
    odds: Rows, total: Lanes, categories: int, options: Rows, has_options: bool, chance: Lanes
) -> Lanes:
    """Sample a category by inverting the cumulative distribution at the uniform `chance`."""
    response, cumulative, scale = splat(odds, 0.0), splat(odds, 0.0), 1.0 / total
    for c in range(categories - 1):
        cumulative = cumulative + probability(odds[c] * scale, categories, options, has_options)
        response = where(chance > cumulative, c + 1.0, response)
    return response
