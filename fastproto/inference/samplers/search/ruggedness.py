"""Whether a likelihood is rugged, judged by how it behaves along lines through the prior.

Each line is evaluated on a coarse grid, and the grid is refined twice around its roughest point.
A smooth function then looks like a polynomial. One with jumps, or with the chaos of a learning rule
that overshoots, is still rough.
"""

import numpy as np

from fastproto.data.trials import Trials
from fastproto.kernels.streams import lattice
from fastproto.models.model import Model
from fastproto.models.parameters import Space

_LINES_PER_COORDINATE, _MOST_LINES = 4, 32
_GRID = np.linspace(0, 1, 16)[:, None]
_REFINEMENTS = 2
_FEW_COORDINATES = 8  # with more the lines are longer, so they are refined once more
_LARGEST_SMOOTH = 0.1  # roughness


def is_rugged(model: Model, trials: Trials) -> np.ndarray:
    """[J] whether each subject's likelihood is rugged. No random numbers are used."""
    if model._is_smooth:
        return np.zeros(trials.n_subjects, bool)
    lines = _lines(model.space(trials.layout))
    suspects, theta = np.arange(trials.n_subjects), np.tile(lines, (trials.n_subjects, 1, 1, 1))
    for _ in range(_REFINEMENTS + 1 + (lines.shape[-1] > _FEW_COORDINATES)):
        some = trials if len(suspects) == trials.n_subjects else trials.take(suspects)
        values = model.bind(some).checked_likelihood(theta.reshape(len(theta), -1, theta.shape[-1]))
        roughness = _roughness(values.reshape(theta.shape[:-1]))
        largest = roughness.max(axis=2)
        rough = np.flatnonzero(largest.max(axis=1) > _LARGEST_SMOOTH)
        if not len(suspects := suspects[rough]):
            break
        # The rougher half of the lines go on, each over two steps around its roughest point.
        j, line = rough[:, None], np.argsort(-largest[rough])[:, : -(-theta.shape[1] // 2)]
        centre = roughness[j, line].argmax(axis=-1) + 2
        theta = _between(theta[j, line, centre - 1], theta[j, line, centre + 1])
    return np.isin(np.arange(trials.n_subjects), suspects)


@np.errstate(all="ignore")
def _roughness(values: np.ndarray) -> np.ndarray:
    """The fourth differences along each line, as far as they come from a sudden downward bend.

    An upward bend makes no peak, and the bounds on probabilities put some into any likelihood.
    """
    second = np.diff(values, 2)
    bend = 2 * np.minimum(second.mean(axis=-1, keepdims=True), 0) - second[..., 1:-1]
    roughness = np.minimum(np.abs(np.diff(second, 2)), bend)
    return np.where(np.isfinite(roughness), roughness, 0)


def _lines(space: Space) -> np.ndarray:
    """theta[lines, points, d], each from 3 prior SDs out to near the prior's mean."""
    d, prior = space.dimension, space.prior_points[:512]
    count = min(_LINES_PER_COORDINATE * d, _MOST_LINES)
    outer, inner = np.hsplit(2 * lattice(count, 2 * d).T - 1, 2)
    outer /= np.abs(outer).max(axis=1, keepdims=True)
    return prior.mean(axis=0) + prior.std(axis=0) * _between(3 * outer, 1.5 * inner)


def _between(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    return start[..., None, :] + _GRID * (end - start)[..., None, :]
