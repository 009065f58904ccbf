"""The two loops that every compiled learner shares: one scores trials and one simulates them.

A learner is three steps over its `state`, which is rows of lanes that begin with its parameters:

    start(state, setup, row)                a series begins, at this row of the trials
    weigh(state, setup, x, evidence)        predict, then write each category's log evidence
    learn(state, setup, x, c, share)        learn from feedback c where `share` is 1, not where 0

`x` is the stimulus, a row per feature, and `setup` is whatever constants the learner needs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastproto.kernels.batch import gather, scatter
from fastproto.kernels.choice import BIAS, RUN, bounded, decide, respond
from fastproto.kernels.elementary import log
from fastproto.kernels.jit import step
from fastproto.kernels.lanes import (
    Lanes,
    Rows,
    Width,
    after,
    lane_count,
    rows_of,
    splat,
    where,
    workspace,
)
from fastproto.kernels.scenario import Schedule, give_feedback
from fastproto.kernels.streams import uniform

type Step = Callable[..., None]

SPARE = 2 * RUN  # rows that a loop may use as it likes
_LABEL, CHANCE = 2, 3  # in a simulation, the spare rows after the feedback's memory


class Observed(NamedTuple):
    """The arrays of `Trials` that a learner reads. Negative codes mean absent."""

    offsets: np.ndarray
    restart: np.ndarray
    stimuli: np.ndarray
    stimulus: np.ndarray
    feedback: np.ndarray
    response: np.ndarray


class Batch(NamedTuple):
    """n parameter values for each of J data sets, and the memory to run them in."""

    own: np.ndarray  # [J, P, n] the learner's parameters
    options: np.ndarray  # [J, 2 + K, n] the response options, or [J, 0, n] without any
    categories: int
    work: np.ndarray
    width: Width


class Scores(NamedTuple):
    """Where `score_loop` writes. An empty array, apart from `total`, is not wanted."""

    total: np.ndarray  # [J, n] log-likelihood
    pointwise: np.ndarray  # [N, n] its terms; rows of missed responses are left as they are
    probabilities: np.ndarray  # [N, K, n] bounded
    states: np.ndarray  # [N, rows, n] the state after predicting and before learning


def new_batch(
    own: np.ndarray, options: np.ndarray, *, categories: int, features: int, rows: int, width: Width
) -> Batch:
    """A batch for a learner whose state, parameters included, takes `rows` rows."""
    work = workspace(SPARE + BIAS + 2 * categories + features + rows, width)
    return Batch(own, options, categories, work, width)


@step
def carve(batch: Batch, features: int) -> tuple[Rows, Rows, Rows, Rows, Rows]:
    """The batch's memory, as spare rows, options, evidence, stimulus and state."""
    spare = rows_of(batch.work, batch.width)
    options = after(spare, SPARE)
    evidence = after(options, BIAS + batch.categories)
    x = after(evidence, batch.categories)
    return spare, options, evidence, x, after(x, features)


@step
def score_loop(
    start: Step, weigh: Step, learn: Step, setup: Any, seen: Observed, batch: Batch, out: Scores
) -> None:
    """Run every parameter value over its data set's trials."""
    features, categories = seen.stimuli.shape[1], batch.categories
    spare, options, evidence, x, state = carve(batch, features)
    for j in range(len(seen.offsets) - 1):
        for first in range(0, out.total.shape[1], lane_count(state)):
            gather(state, batch.own[j], first)
            gather(options, batch.options[j], first)
            total = splat(state, 0.0)
            for run in range(seen.offsets[j], seen.offsets[j + 1], RUN):
                product = splat(state, 1.0)
                for t in range(run, min(run + RUN, seen.offsets[j + 1])):
                    if seen.restart[t]:
                        start(state, setup, t)
                    for f in range(features):
                        x[f] = seen.stimuli[seen.stimulus[t], f]
                    weigh(state, setup, x, evidence)
                    decide(evidence, categories, options, batch.options.shape[1] > 0)
                    if seen.response[t] >= 0:
                        probability = bounded(evidence[seen.response[t]])
                        product = product * probability
                        if len(out.pointwise):
                            spare[0] = log(probability)
                            scatter(spare, 0, out.pointwise[t], first)
                    for c in range(out.probabilities.shape[1]):
                        spare[0] = bounded(evidence[c])
                        scatter(spare, 0, out.probabilities[t, c], first)
                    for row in range(out.states.shape[1]):
                        scatter(state, row, out.states[t, row], first)
                    if seen.feedback[t] >= 0:
                        learn(state, setup, x, np.int64(seen.feedback[t]), 1.0)
                total = total + log(product)
            spare[0] = total
            scatter(spare, 0, out.total[j], first)


class Agents(NamedTuple):
    """J simulated agents: what they meet, their random streams, and where their trials go."""

    schedule: Schedule
    keys: np.ndarray  # [J]
    feedback: np.ndarray  # [J, T]
    response: np.ndarray  # [J, T]


@step
def simulate_loop(
    start: Step, weigh: Step, learn: Step, setup: Any, agents: Agents, batch: Batch
) -> None:
    """Run an agent in each lane. The batch is one data set whose n values are the agents."""
    schedule, categories = agents.schedule, batch.categories
    features = schedule.stimuli.shape[1]
    spare, options, evidence, x, state = carve(batch, features)
    for first in range(0, len(agents.keys), lane_count(state)):
        seat(agents, batch, first, features)
        start(state, setup, 0)
        for t in range(schedule.label.shape[1]):
            present(agents, first, t, spare, x, features)
            weigh(state, setup, x, evidence)
            decide(evidence, categories, options, batch.options.shape[1] > 0)
            response = respond(evidence, categories, spare[CHANCE])
            shown = record(agents, first, t, spare, response, categories)
            for c in range(categories):
                learn(state, setup, x, c, where(shown == c, 1.0, 0.0))


@step
def seat(agents: Agents, batch: Batch, first: int, features: int) -> None:
    """Give the lanes to the agents from `first` on."""
    spare, options, _, x, state = carve(batch, features)
    gather(state, batch.own[0], first)
    gather(options, batch.options[0], first)
    for row in range(CHANCE + 1):
        spare[row] = 0.0
    for f in range(features):
        x[f] = 0.0


@step
def present(agents: Agents, first: int, t: int, spare: Rows, x: Rows, features: int) -> None:
    """Fetch trial t's stimulus, its label, and the uniform that will decide the response."""
    schedule, trial = agents.schedule, np.uint64(t)
    for k in range(min(lane_count(x), len(agents.keys) - first)):
        j = np.uint64(first + k)
        spare[_LABEL, k] = float(schedule.label[j, trial])
        spare[CHANCE, k] = uniform(agents.keys[j], t)
        for f in range(features):
            x[f, k] = schedule.stimuli[np.uint32(schedule.stimulus[j, trial]), f]


@step
def record(
    agents: Agents, first: int, t: int, spare: Rows, response: Lanes, categories: int
) -> Lanes:
    """Keep trial t's responses, and return the feedback that they get."""
    shown = give_feedback(spare, spare[_LABEL], response, agents.schedule.streak, categories)
    spare[_LABEL], spare[CHANCE] = shown, response
    for k in range(min(lane_count(spare), len(agents.keys) - first)):
        j = np.uint64(first + k)
        agents.feedback[j, np.uint64(t)] = spare[_LABEL, k]
        agents.response[j, np.uint64(t)] = spare[CHANCE, k]
    return shown
