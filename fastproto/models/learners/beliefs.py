"""The prototype kernels' states, read back as named columns."""

from typing import NamedTuple

import numpy as np

from fastproto.data.layout import Layout
from fastproto.data.trials import ABSENT, Trials
from fastproto.kernels.learners import prototype as one
from fastproto.kernels.learners import prototype_2x2 as full
from fastproto.models.parameters import Values


class Beliefs(NamedTuple):
    """On the model's scale, for n parameter values and N trials.

    Matrices are dicts from (row, column) to [n, N, K], without the entries that are always zero.
    """

    weights: np.ndarray  # [n, N, F]
    mean: np.ndarray  # [n, N, K, F], not weighted
    covariance: dict[tuple[int, int], np.ndarray]  # of the weighted features; upper triangle
    gain: dict[tuple[int, int], np.ndarray]


def read_one_variance(states: np.ndarray, layout: Layout, attends: bool) -> Beliefs:
    """From ``states[n, N, rows]`` of `fastproto.kernels.learners.prototype`."""
    features, rows = len(layout.features), one.MEAN + len(layout.features)
    weights = states[..., one.WEIGHTS : one.WEIGHTS + features]
    beliefs = states[..., -len(layout.categories) * rows :].reshape(*states.shape[:2], -1, rows)
    relative = beliefs[..., one.VARIANCE]
    variance = relative * 0.5 / states[..., one.WEIGHTS + features + one.PRECISION, None]
    diagonal = [(f, f) for f in range(features)]
    return Beliefs(
        weights if attends else np.ones(weights.shape),
        beliefs[..., one.MEAN :],
        dict.fromkeys(diagonal, variance),
        dict.fromkeys(diagonal, relative / (relative + 1)),
    )


def read_full_covariance(states: np.ndarray, layout: Layout, attends: bool) -> Beliefs:
    """From ``states[n, N, rows]`` of `fastproto.kernels.learners.prototype_2x2`."""
    weights = states[..., one.WEIGHTS : one.WEIGHTS + 2]
    beliefs = states[..., full.BELIEFS :].reshape(*states.shape[:2], -1, full.BELIEF_ROWS)
    s, inverse = beliefs[..., full.COVARIANCE :], beliefs[..., full.INVERSE :]
    with np.errstate(invalid="ignore"):  # a feature that gets no attention has no mean
        mean = beliefs[..., full.MEAN :] / weights[..., None, :]
    return Beliefs(
        weights,
        mean,
        {(f, g): s[..., f + g] for f, g in ((0, 0), (1, 1), (0, 1))},
        {
            (f, g): s[..., f] * inverse[..., g] + s[..., f + 1] * inverse[..., g + 1]
            for f, g in np.ndindex(2, 2)
        },
    )


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def belief_columns(beliefs: Beliefs, trials: Trials) -> Values:
    """[n, N] columns of the beliefs held when the response is made.

    In the user's units, for every category: ``mean_<category>_<feature>``,
    ``var_<category>_<feature>`` and, from the 2×2 filter, ``cov_<category>``.

    For the category given as feedback, and NaN without feedback: ``error_<feature>`` (stimulus
    minus mean, in the user's units), and on the model's scale ``prediction_error`` (the length of
    the weighted error), ``uncertainty`` and ``gain`` (the mean diagonals of S and G) and, from the
    2×2 filter, G itself as ``gain_<row feature>_<column feature>``.
    """
    layout, feedback = trials.layout, trials.column("feedback")
    names, rows = layout.features, np.arange(len(trials))
    stretch = beliefs.weights * layout.feature_slope
    mean = layout.unscale(beliefs.mean)
    columns: Values = {}
    for c, category in enumerate(layout.categories):
        columns |= {f"mean_{category}_{name}": mean[..., c, f] for f, name in enumerate(names)}
        for (f, g), entry in beliefs.covariance.items():
            key = f"var_{category}_{names[f]}" if f == g else f"cov_{category}"
            columns[key] = entry[..., c] / (stretch[..., f] * stretch[..., g])

    def taught(by_category: np.ndarray) -> np.ndarray:
        return np.where(feedback == ABSENT, np.nan, by_category[:, rows, feedback])

    def mean_diagonal(matrix: dict[tuple[int, int], np.ndarray]) -> np.ndarray:
        return np.mean([taught(matrix[f, f]) for f in range(len(names))], axis=0)

    errors = [x - taught(beliefs.mean[..., f]) for f, x in enumerate(trials.features.T)]
    for name, error, slope in zip(names, errors, layout.feature_slope, strict=True):
        columns[f"error_{name}"] = error / slope
    columns["prediction_error"] = np.linalg.norm(np.stack(errors, -1) * beliefs.weights, axis=-1)
    columns["uncertainty"] = mean_diagonal(beliefs.covariance)
    columns["gain"] = mean_diagonal(beliefs.gain)
    if (0, 1) in beliefs.gain:
        columns |= {f"gain_{names[f]}_{names[g]}": taught(x) for (f, g), x in beliefs.gain.items()}
    return columns
