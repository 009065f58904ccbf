"""Scenarios: the order of the stimuli, and the category of each on every trial."""

from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import kernel
from fastproto.kernels.streams import normal, shuffle


class Schedule(NamedTuple):
    """The stimuli and feedback scheduled for J agents over T trials."""

    stimuli: np.ndarray  # [S, F]
    stimulus: np.ndarray  # [J, T] rows of `stimuli`, int32
    label: np.ndarray  # [J, T] the feedback before any label rotation, int16
    streak: float  # consecutive correct responses that rotate the labels; infinite for never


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


def labels_of(labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """``labels[rows]``, without the int64 copy of `rows` that NumPy makes first."""
    out = np.empty(rows.shape, labels.dtype)
    _labels_of(labels, rows.ravel(), out.ravel())
    return out


@kernel
def _labels_of(labels: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(rows)):
        out[i] = labels[np.uint32(rows[i])]


def drifting_labels(
    keys: np.ndarray, stimuli: np.ndarray, stimulus: np.ndarray, centres: np.ndarray, sd: float
) -> np.ndarray:
    """[J, T] the nearest of ``centres[J, K, F]`` in city-block distance. They drift in place."""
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
