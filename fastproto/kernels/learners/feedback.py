"""The feedback that a simulated subject receives after a response."""

import math
from typing import NamedTuple

import numpy as np

from fastproto.kernels.jit import inlined, kernel


class Contingencies(NamedTuple):
    """[N] arrays that determine simulated responses and feedback. Negative codes mean absent."""

    category: np.ndarray  # the correct category, which is overwritten after a reversal
    told: np.ndarray  # whether the trial gives feedback
    minimal: np.ndarray  # whether that is only right or wrong
    streak: np.ndarray  # consecutive correct answers that trigger a reversal, or infinity
    chance: np.ndarray  # the uniform number that picks the response
    outcomes: np.ndarray = np.empty((0, 0))  # [N, K] any rewards, before reversals


@inlined
def give_feedback(
    plan: Contingencies, t: int, response: int, run: int, flips: int, categories: int
) -> tuple[int, int, int]:
    """The category revealed on trial t, or −1, and the updated streak and count of reversals."""
    if plan.category[t] < 0:
        return -1, run, flips
    plan.category[t] = (plan.category[t] + flips) % categories
    if plan.streak[t] < math.inf:
        run = run + 1 if response == plan.category[t] else 0
        if run >= plan.streak[t]:
            run, flips = 0, flips + 1
    known = response == plan.category[t] or (categories == 2 and response >= 0)
    revealed = plan.told[t] and (known or not plan.minimal[t])
    return (int(plan.category[t]) if revealed else -1), run, flips


@kernel
def feedback_for(
    plan: Contingencies, restart: np.ndarray, response: np.ndarray, categories: int, out: np.ndarray
) -> None:
    """Fill ``out[N]`` with the feedback that these responses would be given."""
    run, flips = 0, 0
    for t in range(len(out)):
        if restart[t]:
            run, flips = 0, 0
        out[t], run, flips = give_feedback(plan, t, response[t], run, flips, categories)
