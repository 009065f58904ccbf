"""Code shared by the prototype learner's scoring and simulation kernels, for isotropic variances.

When the noise, the drift and the start covariance are multiples of the identity, so is every later
covariance. Take that variance v in units of the noise r. With the predictive variance s = v + 1,
one trial is:

    distance    |x − m|² / s
    taught      v = v/s + q/r,  m = x − (x − m)/s
    otherwise   v += q/r

A rival's odds against a category are ``ratio**(F/2) · 2**gap``. The ratio is that of their
predictive variances, and the gap is the difference of their distances times log₂e/2r. That takes
one exponential and no logarithm. The gain is the same for every feature, so attention only has to
weight the distance.
"""

from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import inlined
from fastproto.kernels.lanes import (
    Lanes,
    Rows,
    Width,
    after,
    at_least,
    at_most,
    rows_of,
    where,
    workspace,
)
from fastproto.kernels.lanes.elementary import LOG2_E, exp, exp2, log
from fastproto.kernels.learners.choice import BIAS, SHARPNESS, times_power

_LOG_LIMIT = 100.0  # logarithms are clipped here, so that products of variances stay finite
_MOST_FEATURES = 8  # for which a ratio of variances, to the power F/2, stays in range
_UNROLLED = 4  # features
_LOG_R, _LOG_Q, _LOG_START, _WEIGHTS = range(4)  # the rows of `FilterBatch.values`


class FilterBatch(NamedTuple):
    """n parameter values for each of J subjects, the learner's constants, and memory."""

    values: np.ndarray  # [J, P, n] log r, log q, log start, any F weights, any response options
    start_mean: np.ndarray  # [K, F]
    noise: float  # the multiples of r and q
    drift: float
    attends: bool
    has_options: bool
    tempered: bool
    work: np.ndarray
    width: Width


class Known(NamedTuple):
    """A kernel's compile-time constants, with which the usual small loops unroll.

    Each number is a tuple's length, which is part of its Numba type. Zero means unknown.
    """

    categories: Width
    features: Width
    plain: Width  # one, if there is neither attention nor a response option


class Filter(NamedTuple):
    """The filter's sizes and options, and the rows of memory that it uses."""

    categories: int
    features: int
    attends: bool
    has_options: bool
    by_logarithm: bool  # whether the ratio joins the gap, so that both can be tempered
    values: Rows
    weights: Rows
    options: Rows
    rates: Rows
    mean: Rows  # [K·F]
    free: Rows  # for the kernel's own use


# The rows of `Filter.rates`: log₂e/2r, q/r, 2 + q/r and the first v.
PRECISION, GROWTH, RENEWAL, FIRST_VARIANCE, _RATES = range(5)


def known_for(categories: int, features: int, *, plain: bool) -> Known:
    if categories > 2:
        return Known((), (), ())
    small = features <= _UNROLLED
    return Known((0, 0), (0,) * (features * small), (0,) * (plain and small))


def memory(categories: int, features: int, free: int, width: Width, dtype: type) -> np.ndarray:
    """`FilterBatch.work`, for a kernel that needs so many `Filter.free` rows."""
    values = _WEIGHTS + features + BIAS + categories
    return workspace(values + _RATES + categories * features + free, width, dtype)


@inlined
def filter_of(known: Known, batch: FilterBatch) -> Filter:
    categories = len(known.categories) or batch.start_mean.shape[0]
    features = len(known.features) or batch.start_mean.shape[1]
    attends, has_options, by_logarithm = False, False, False
    if not len(known.plain):
        attends, has_options = batch.attends, batch.has_options
        by_logarithm = batch.tempered or features > _MOST_FEATURES
    rates = rows_of(batch.work, batch.width)
    mean = after(rates, _RATES)
    values = after(mean, categories * features)
    weights = after(values, _WEIGHTS)
    options, free = after(weights, features * attends), after(weights, features + BIAS + categories)
    return Filter(
        categories,
        features,
        attends,
        has_options,
        by_logarithm,
        values,
        weights,
        options,
        rates,
        mean,
        free,
    )


@inlined
def _variance(logarithm: Lanes) -> Lanes:
    return exp(at_most(at_least(logarithm, -_LOG_LIMIT), _LOG_LIMIT))


@inlined
def set_rates(own: Filter, batch: FilterBatch) -> None:
    """Compute `Filter.rates` from the parameter values in the lanes."""
    unit = 1.0 / (_variance(own.values[_LOG_R]) * batch.noise)
    q = where(own.values[_LOG_Q] < -_LOG_LIMIT, 0.0, _variance(own.values[_LOG_Q]))
    own.rates[PRECISION], own.rates[GROWTH] = 0.5 * LOG2_E * unit, q * batch.drift * unit
    own.rates[RENEWAL] = 2.0 + own.rates[GROWTH]
    own.rates[FIRST_VARIANCE] = _variance(own.values[_LOG_START]) * unit + own.rates[GROWTH]


@inlined
def reset_means(own: Filter, batch: FilterBatch) -> None:
    for c in range(own.categories):
        for f in range(own.features):
            own.mean[c * own.features + f] = batch.start_mean[c, f]


@inlined
def odds_against(own: Filter, c: int, rival: int, gap: Lanes, ratio: Lanes) -> Lanes:
    """The rival's odds against c, from the gap and the ratio of c over the rival."""
    if own.by_logarithm:
        gap = gap + 0.5 * LOG2_E * own.features * log(ratio)
        if own.has_options:
            gap = gap * own.options[SHARPNESS]
    if own.has_options:
        gap = gap + (own.options[BIAS + rival] - own.options[BIAS + c]) * LOG2_E
    return times_power(exp2(gap), ratio, 0 if own.by_logarithm else own.features)
