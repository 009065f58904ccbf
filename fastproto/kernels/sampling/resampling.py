"""From weighted draws to equally weighted ones."""

import numpy as np

from fastproto.kernels.jit import kernel
from fastproto.kernels.streams import shuffle, uniform


def resample(keys: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """[J, count] indices by systematic resampling of normalised ``weights[J, n]``, shuffled."""
    index = np.zeros((len(keys), count), np.int64)
    _resample(keys, np.ascontiguousarray(weights), index)
    return index


@kernel
def _resample(keys: np.ndarray, weights: np.ndarray, index: np.ndarray) -> None:
    count = index.shape[1]
    for j in range(len(keys)):
        # Each draw marks where its run of copies begins; a running maximum fills the runs in.
        edge = uniform(keys[j], 0)
        for i in range(weights.shape[1]):
            if edge < count and weights[j, i] > 0:
                index[j, int(edge)] = i
                edge += weights[j, i] * count
        for k in range(1, count):
            index[j, k] = max(index[j, k], index[j, k - 1])
        shuffle(keys[j], 1, index[j])
