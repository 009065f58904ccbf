"""The loop that scores trials and the loop that simulates them, which every step learner shares.

They are given the learner's four compiled steps, each of which takes a `Moment` for ``self``.
Its memory is of two kinds:

    own      rows of lanes: the response options and the parameters, then state
    shared   single numbers, the same for every lane: an error's site, the stimulus, then
             constants, and state that depends on no parameter

The loops keep the evidence in `scratch_rows` of their own, which come before those of ``own``.

A function that takes a step is compiled again for every learner, whereas any other is cached.
So the two loops leave as much as they can to functions that take none.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastproto.kernels.jit import inlined, kernel
from fastproto.kernels.lanes import (
    SINGLE,
    Rows,
    Width,
    after,
    elementary,
    is_float32,
    lane_count,
    products,
    rows_of,
    splat,
    store,
)
from fastproto.kernels.lanes.batch import gather
from fastproto.kernels.learners import choice
from fastproto.kernels.learners.evidence import Sizes, inverse_probability, rows_per_trial, to_odds
from fastproto.kernels.learners.feedback import Contingencies, give_feedback

type Step = Callable[..., Any]

STIMULUS = 1  # the shared row at which the stimulus begins
# Columns of `Observed.counters`.
_STIMULUS, _N_STIMULI, _SERIES_STIMULI, _SERIES_TRIALS, TAUGHT, COUNTERS = range(6)


class Observed(NamedTuple):
    """The arrays of `Trials` that a learner reads. Negative codes mean absent."""

    offsets: np.ndarray
    restart: np.ndarray
    stimuli: np.ndarray
    stimulus: np.ndarray
    feedback: np.ndarray
    response: np.ndarray
    reward: np.ndarray  # integers for right and wrong, or else real and NaN where none was shown
    scored: np.ndarray  # False where the response teaches, but is neither scored nor simulated
    counters: np.ndarray  # [N, COUNTERS], or no rows if the learner has no use for them


class Batch(NamedTuple):
    """n parameter values for each of J subjects in each of C conditions, and memory to run them."""

    values: np.ndarray  # [J, C, P, n] the response options, if any, then the parameters
    condition: np.ndarray  # [N], or empty if C is 1
    own: np.ndarray
    shared: np.ndarray
    width: Width


class Scores(NamedTuple):
    """Where `score_loop` writes. An empty array, apart from `total`, is not computed."""

    total: np.ndarray  # [J, n] log-likelihood
    pointwise: np.ndarray  # [N, n] its terms; rows that are not scored are left as they are
    probabilities: np.ndarray  # [N, K, n] bounded
    own: np.ndarray  # [N, rows, n] the first rows of each memory, when the response is made
    shared: np.ndarray  # [N, rows]


class Moment(NamedTuple):
    """A learner's memory, and where it is in its series."""

    own: Rows
    shared: Rows
    trial: int
    n_trials: int
    stimulus: int
    n_stimuli: int
    series_trials: int  # this and the next are the capacities of the growing axes
    series_stimuli: int
    categories_taught: int


def count_stimuli(restart: np.ndarray, stimulus: np.ndarray, distinct: int) -> np.ndarray:
    """`Observed.counters`, except the column `TAUGHT`. Stimuli are numbered as they appear."""
    counters = np.zeros((len(restart), COUNTERS), np.int32)
    _count_stimuli(restart, stimulus, np.full(distinct, -1), counters)
    return counters


@kernel
def _count_stimuli(
    restart: np.ndarray, stimulus: np.ndarray, last_seen: np.ndarray, counters: np.ndarray
) -> None:
    head, count = 0, 0
    for t in range(len(restart)):
        if restart[t]:
            head, count = t, 0
        earlier = last_seen[stimulus[t]]
        counters[t, _STIMULUS] = counters[earlier, _STIMULUS] if earlier >= head else count
        count += earlier < head
        last_seen[stimulus[t]], counters[t, _N_STIMULI] = t, count
        counters[head, _SERIES_STIMULI], counters[head, _SERIES_TRIALS] = count, t - head + 1


def capacity(counters: np.ndarray) -> tuple[int, int]:
    """The most distinct stimuli, and the most trials, of any series."""
    stimuli, trials = counters[:, _SERIES_STIMULI:TAUGHT].max(axis=0, initial=0).tolist()
    return stimuli, trials


def scratch_rows(categories: int) -> int:
    """Rows for the running product, and for the evidence of a block of trials."""
    return products.ROWS + choice.BLOCK * 2 * categories


_scratch_rows = inlined(scratch_rows)


@inlined
def _end_of_block(condition: np.ndarray, block: int, limit: int) -> int:
    """The end of a block of trials that share their condition, and so their response options."""
    end = min(block + choice.BLOCK, limit)
    if len(condition):
        for t in range(block + 1, end):
            if condition[t] != condition[block]:
                return t
    return end


@inlined
def _moment(
    sizes: Sizes, counters: np.ndarray, own: Rows, shared: Rows, head: int, t: int
) -> Moment:
    """Trial t of a series that begins at the row `head`."""
    stimulus, n_stimuli, trials, stimuli, taught = 0, 0, 0, 0, 0
    if sizes.counts:
        now, first = np.uint64(t), np.uint64(head)
        stimulus, n_stimuli = counters[now, _STIMULUS], counters[now, _N_STIMULI]
        trials, stimuli = counters[first, _SERIES_TRIALS], counters[first, _SERIES_STIMULI]
        taught = counters[now, TAUGHT]
    return Moment(own, shared, t - head, t - head + 1, stimulus, n_stimuli, trials, stimuli, taught)


@inlined
def _before_any_trial(now: Moment) -> Moment:
    trials, stimuli, taught = now.series_trials, now.series_stimuli, now.categories_taught
    return Moment(now.own, now.shared, 0, 0, 0, 0, trials, stimuli, taught)


@inlined
def _show(sizes: Sizes, stimuli: np.ndarray, stimulus: int, x: Rows) -> None:
    for f in range(sizes.features):
        x[f] = stimuli[np.uint32(stimulus), f]


@inlined
def _trace_state(own: Rows, shared: Rows, out: Scores, row: int, first: int) -> None:
    for i in range(out.own.shape[1]):
        store(own[i], out.own[row, i], first)
    for i in range(out.shared.shape[1]):
        out.shared[row, i] = shared[i, 0]


@inlined
def _score_block(
    sizes: Sizes,
    responses: np.ndarray,
    scored: np.ndarray,
    total: Rows,
    own: Rows,
    block: int,
    end: int,
    traced: bool,
    out: Scores,
    first: int,
) -> None:
    """Multiply the running product by a block's terms, from the evidence that follows it."""
    for t in range(block, end):
        row = np.uint64(t)
        evidence = after(total, products.ROWS + (t - block) * rows_per_trial(sizes))
        response = np.int64(responses[row])
        if response >= 0 and scored[row]:
            inverse = inverse_probability(sizes, evidence, own, response)
            products.multiply(total, inverse)
            if len(out.pointwise):
                term = 0.0 * inverse - elementary.log(inverse)  # the first term propagates NaN
                store(term, out.pointwise[row], first)
        products.keep_in_range(total, t)
        if traced:
            odds = to_odds(sizes, evidence, own)
            for c in range(sizes.categories):
                p = choice.probability(evidence[c] / odds, sizes.categories, own, sizes.has_options)
                store(p, out.probabilities[row, c], first)


@inlined
def score_loop(
    start: Step,
    weigh: Step,
    after_response: Step,
    learn: Step,
    sizes: Sizes,
    seen: Observed,
    batch: Batch,
    out: Scores,
) -> None:
    """Run every parameter value over its subject's trials. Only float64 kernels can trace.

    The steps run over a block of trials, whose responses are scored afterwards. Two short loops
    spill fewer registers than a long one, and the processor overlaps their iterations.
    """
    total, shared = rows_of(batch.own, batch.width), rows_of(batch.shared, SINGLE)
    categories, x = sizes.categories, after(shared, STIMULUS)
    own, pending = after(total, _scratch_rows(categories)), after(total, products.ROWS)
    traced = out.probabilities.shape[1] > 0 and not is_float32(own[0])
    for j in range(len(seen.offsets) - 1):
        for first in range(0, out.total.shape[1], lane_count(own)):
            products.start(total)
            block, head, loaded = seen.offsets[j], 0, -1
            while block < seen.offsets[j + 1]:
                end = _end_of_block(batch.condition, block, seen.offsets[j + 1])
                condition = batch.condition[block] if len(batch.condition) else 0
                if condition != loaded:
                    gather(own, batch.values[j, condition], first)
                    loaded = condition
                for t in range(block, end):
                    row = np.uint64(t)
                    head = t if seen.restart[row] else head
                    now = _moment(sizes, seen.counters, own, shared, head, t)
                    if t == head:
                        start(_before_any_trial(now))
                    _show(sizes, seen.stimuli, seen.stimulus[row], x)
                    weigh(now, x, after(pending, (t - block) * rows_per_trial(sizes)))
                    if traced:
                        _trace_state(own, shared, out, row, first)
                    response, category = np.int64(seen.response[row]), np.int64(seen.feedback[row])
                    if response >= 0:  # adding 0 widens a small integer
                        after_response(now, x, response, seen.reward[row] + 0)
                    if category >= 0:
                        learn(now, x, category)
                _score_block(
                    sizes, seen.response, seen.scored, total, own, block, end, traced, out, first
                )
                block = end
            store(0.0 - products.logarithm(total), out.total[j], first)


@inlined
def simulate_loop(
    start: Step,
    weigh: Step,
    after_response: Step,
    learn: Step,
    sizes: Sizes,
    seen: Observed,
    batch: Batch,
    plan: Contingencies,
    chosen: np.ndarray,
) -> None:
    """Run one value for each subject, and overwrite the due responses, the feedback and rewards.

    ``chosen[N]`` gets the probability of each response given.
    """
    evidence, shared = rows_of(batch.own, batch.width), rows_of(batch.shared, SINGLE)
    categories, x = sizes.categories, after(shared, STIMULUS)
    own, has_options = after(evidence, _scratch_rows(categories)), sizes.has_options
    for j in range(len(seen.offsets) - 1):
        head, loaded, run, flips = 0, -1, 0, 0
        for t in range(seen.offsets[j], seen.offsets[j + 1]):
            condition = batch.condition[t] if len(batch.condition) else 0
            if condition != loaded:
                gather(own, batch.values[j, condition], 0)
                loaded = condition
            if seen.restart[t]:
                head, run, flips = t, 0, 0
            now = _moment(sizes, seen.counters, own, shared, head, t)
            if t == head:
                start(_before_any_trial(now))
            _show(sizes, seen.stimuli, seen.stimulus[np.uint64(t)], x)
            weigh(now, x, evidence)
            response = np.int64(seen.response[t])
            if response >= 0 and seen.scored[t]:
                odds, chance = to_odds(sizes, evidence, own), splat(own, plan.chance[t])
                store(
                    choice.respond(evidence, odds, categories, own, has_options, chance), chosen, t
                )
                response = np.int64(chosen[t])
                p = choice.probability(evidence[response] / odds, categories, own, has_options)
                store(p, chosen, t)
            scheduled = plan.category[t]
            category, run, flips = give_feedback(plan, t, int(response), run, flips, categories)
            seen.response[t], seen.feedback[t] = response, category
            if len(plan.outcomes):  # a reversal rotates the outcomes along with the best option
                option = (response - plan.category[t] + scheduled) % categories
                seen.reward[t] = plan.outcomes[t, option]
            else:
                seen.reward[t] = plan.told[t] * (1 if response == category else -1)
            if response >= 0:  # adding 0 widens a small integer
                after_response(now, x, response, seen.reward[t] + 0)
            if category >= 0:
                learn(now, x, category)
