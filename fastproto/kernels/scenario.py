"""Scenarios: which stimulus comes when, and which feedback follows a response."""

from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import kernel, step
from fastproto.kernels.lanes import NARROW, Lanes, Rows, rows_of, where, workspace
from fastproto.kernels.streams import normal, shuffle

_RUN, _FLIPS = 0, 1


class Schedule(NamedTuple):
    """What J agents will be shown over T trials."""

    stimuli: np.ndarray  # [S, F]
    stimulus: np.ndarray  # [J, T] rows of `stimuli`, int32
    label: np.ndarray  # [J, T] the feedback before any flip, int16
    streak: float  # correct responses in a row that move the labels on; infinite for never


@step
def feedback(memory: Rows, label: Lanes, categories: int) -> Lanes:
    """The feedback to show. `memory` is the run of correct responses and the flips, first zero."""
    shown = label + memory[_FLIPS]
    return where(shown >= categories, shown - categories, shown)


@step
def count_streak(
    memory: Rows, shown: Lanes, response: Lanes, streak: float, categories: int
) -> None:
    """Take note of a response, which may move the labels on from the next trial."""
    if streak < np.inf:
        run = where(response == shown, memory[_RUN] + 1.0, 0.0)
        flips = where(run >= streak, memory[_FLIPS] + 1.0, memory[_FLIPS])
        memory[_RUN] = where(run >= streak, 0.0, run)
        memory[_FLIPS] = where(flips >= categories, 0.0, flips)


def feedback_for(schedule: Schedule, response: np.ndarray, categories: int) -> np.ndarray:
    """[J, T] the feedback that these [J, T] responses would be given."""
    shown = np.empty_like(schedule.label)
    _feedback_for(schedule, response, categories, shown, workspace(4, NARROW))
    return shown


@kernel
def _feedback_for(
    schedule: Schedule, response: np.ndarray, categories: int, shown: np.ndarray, work: np.ndarray
) -> None:
    rows = rows_of(work, NARROW)
    for j in range(shown.shape[0]):
        rows[0], rows[1] = 0.0, 0.0
        for t in range(shown.shape[1]):
            rows[2], rows[3] = float(schedule.label[j, t]), float(response[j, t])
            rows[2] = feedback(rows, rows[2], categories)
            count_streak(rows, rows[2], rows[3], schedule.streak, categories)
            shown[j, t] = rows[2, 0]


def shuffled_blocks(keys: np.ndarray, order: np.ndarray, size: int) -> np.ndarray:
    """[J, T] each agent's own shuffle of ``order[T]``, within blocks of `size`."""
    shuffled = np.tile(order, (len(keys), 1))
    _shuffle_blocks(keys, size, shuffled)
    return shuffled


@kernel
def _shuffle_blocks(keys: np.ndarray, size: int, order: np.ndarray) -> None:
    for j in range(len(keys)):
        for first in range(0, order.shape[1], size):
            shuffle(keys[j], first, order[j, first : first + size])


def drifting_labels(
    keys: np.ndarray, stimuli: np.ndarray, stimulus: np.ndarray, centres: np.ndarray, sd: float
) -> np.ndarray:
    """[J, T] the nearest by city-block distance of ``centres[J, K, F]``, which walk in place."""
    label = np.zeros(stimulus.shape, np.int16)
    _drifting_labels(keys, stimuli, stimulus, centres, sd, label)
    return label


@kernel
def _drifting_labels(
    keys: np.ndarray,
    stimuli: np.ndarray,
    stimulus: np.ndarray,
    centres: np.ndarray,
    sd: float,
    label: np.ndarray,
) -> None:
    agents, categories, features = centres.shape
    for j in range(agents):
        used = 0
        for t in range(label.shape[1]):
            nearest = np.inf
            for c in range(categories):
                distance = 0.0
                for f in range(features):
                    centres[j, c, f] += sd * normal(keys[j], used)
                    used += 1
                    distance += abs(stimuli[stimulus[j, t], f] - centres[j, c, f])
                if distance < nearest:
                    nearest, label[j, t] = distance, c
