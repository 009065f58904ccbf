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

from fastproto.kernels.jit import step
from fastproto.kernels.lanes import (
    Lanes,
    Rows,
    Width,
    after,
    lane_count,
    rows_of,
    splat,
    store,
    where,
    workspace,
)
from fastproto.kernels.lanes.batch import gather
from fastproto.kernels.lanes.elementary import log
from fastproto.kernels.learners.choice import BIAS, RUN, bounded, decide, respond
from fastproto.kernels.scenario import Schedule, count_streak, feedback
from fastproto.kernels.streams import uniforms

type Step = Callable[..., None]

SPARE = 2 * RUN + 2  # rows that a loop may use as it likes
LABEL, CHANCE, STIMULUS = 0, 1, 2  # rows of a trial on a simulation's stage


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
    work = workspace(SPARE + BIAS + 2 * categories + RUN * (STIMULUS + features) + rows, width)
    return Batch(own, options, categories, work, width)


@step
def carve(batch: Batch, features: int) -> tuple[Rows, Rows, Rows, Rows, Rows]:
    """The batch's memory, as spare rows, options, evidence, a stage for stimuli, and state."""
    spare = rows_of(batch.work, batch.width)
    options = after(spare, SPARE)
    evidence = after(options, BIAS + batch.categories)
    x = after(evidence, batch.categories)
    return spare, options, evidence, x, after(x, RUN * (STIMULUS + features))


@step
def score_loop(
    start: Step, weigh: Step, learn: Step, setup: Any, seen: Observed, batch: Batch, out: Scores
) -> None:
    """Run every parameter value over its data set's trials."""
    features, categories = seen.stimuli.shape[1], batch.categories
    _, options, evidence, x, state = carve(batch, features)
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
                            store(log(probability), out.pointwise[t], first)
                    for c in range(out.probabilities.shape[1]):
                        store(bounded(evidence[c]), out.probabilities[t, c], first)
                    for row in range(out.states.shape[1]):
                        store(state[row], out.states[t, row], first)
                    if seen.feedback[t] >= 0:
                        learn(state, setup, x, np.int64(seen.feedback[t]), 1.0)
                total = total + log(product)
            store(total, out.total[j], first)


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
    memory, options, evidence, stage, state = carve(batch, features)
    for first in range(0, len(agents.keys), lane_count(state)):
        seat(batch, first, features)
        start(state, setup, 0)
        for run in range(0, schedule.label.shape[1], RUN):
            for i in range(present(agents, first, run, stage, features)):
                trial = after(stage, i * (STIMULUS + features))
                x = after(trial, STIMULUS)
                weigh(state, setup, x, evidence)
                decide(evidence, categories, options, batch.options.shape[1] > 0)
                response = respond(evidence, categories, trial[CHANCE])
                trial[LABEL] = shown = feedback(memory, trial[LABEL], categories)
                answer(trial, response, memory, schedule.streak, categories)
                for c in range(categories):
                    learn(state, setup, x, c, where(shown == c, 1.0, 0.0))
            record(agents, first, run, stage, features)


@step
def seat(batch: Batch, first: int, features: int) -> None:
    """Give the lanes to the agents from `first` on."""
    memory, options, _, _, state = carve(batch, features)
    gather(state, batch.own[0], first)
    gather(options, batch.options[0], first)
    memory[0], memory[1] = 0.0, 0.0


@step
def present(agents: Agents, first: int, run: int, stage: Rows, features: int) -> int:
    """Lay out the trials from `run` on, and return how many. Spare lanes repeat the last agent."""
    schedule, rows = agents.schedule, STIMULUS + features
    length = min(RUN, schedule.label.shape[1] - run)
    for k in range(lane_count(stage)):
        j = min(first + k, len(agents.keys) - 1)
        labels, shown, key = schedule.label[j, run:], schedule.stimulus[j, run:], agents.keys[j]
        for i in range(length):
            trial, stimulus = after(stage, i * rows), np.uint32(shown[i])
            trial[LABEL, k] = float(labels[i])
            for f in range(features):
                trial[STIMULUS + f, k] = schedule.stimuli[stimulus, f]
        stage[CHANCE, k] = np.uint64(key).view(np.float64)
    keys = stage[CHANCE]
    for i in range(length):
        stage[i * rows + CHANCE] = uniforms(keys, run + i)
    return length


@step
def answer(trial: Rows, response: Lanes, memory: Rows, streak: float, categories: int) -> None:
    """Note the responses to a trial whose label has been replaced by the feedback shown."""
    count_streak(memory, trial[LABEL], response, streak, categories)
    trial[LABEL] = trial[LABEL] * 65536.0 + response


@step
def record(agents: Agents, first: int, run: int, stage: Rows, features: int) -> None:
    """Copy out what `answer` noted."""
    for k in range(min(lane_count(stage), len(agents.keys) - first)):
        feedback, response = agents.feedback[first + k, run:], agents.response[first + k, run:]
        for i in range(min(RUN, len(feedback))):
            both = np.int32(stage[i * (STIMULUS + features) + LABEL, k])
            feedback[i], response[i] = both >> 16, both & 65535
