"""The backward pass of a hidden Markov model over strategies."""

import numpy as np

from fastproto.kernels.jit import kernel


def smooth(belief: np.ndarray, rate: np.ndarray, restart: np.ndarray, one_way: bool) -> None:
    """Replace the filtered probabilities ``belief[n, N, S]`` by those given the whole series.

    ``rate[n, N]`` is the probability of a switch just before each trial.
    """
    _smooth(belief, rate, restart, one_way, np.empty(belief.shape[2]))


@kernel
def _smooth(
    belief: np.ndarray, rate: np.ndarray, restart: np.ndarray, one_way: bool, ratio: np.ndarray
) -> None:
    """`ratio` is memory for the next trial's smoothed probabilities over its predicted ones."""
    count = belief.shape[2]
    for i in range(len(belief)):
        for t in range(len(restart) - 2, -1, -1):
            if restart[t + 1]:
                continue
            now, later, leave = belief[i, t], belief[i, t + 1], rate[i, t + 1]
            for to in range(count):
                predicted = 0.0
                for s in range(count):
                    predicted += now[s] * _transition(s, to, count, leave, one_way)
                ratio[to] = later[to] / predicted if predicted > 0.0 else 0.0
            for s in range(count):
                total = 0.0
                for to in range(count):
                    total += now[s] * _transition(s, to, count, leave, one_way) * ratio[to]
                now[s] = total


@kernel
def _transition(source: int, to: int, count: int, rate: float, one_way: bool) -> float:
    if not one_way:
        return 1.0 - rate if to == source else rate / (count - 1)
    if to == source:
        return 1.0 if source == count - 1 else 1.0 - rate
    return rate if to == source + 1 else 0.0
