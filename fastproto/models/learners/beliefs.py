"""The prototype learner's parameters and beliefs, as a user reads them."""

from typing import Any

import numpy as np

from fastproto.data.layout import Layout
from fastproto.data.trials import ABSENT, Trials
from fastproto.models.learners.dimensions import dimension_index
from fastproto.models.parameters import Values

_SQUARE = np.array([[0, 1], [1, 2]])  # from (xx, xy, yy) to the matrix


def _weights(model: Any, layout: Layout, values: Values) -> np.ndarray:
    """[..., F] what each feature is multiplied by."""
    if not model.attention:
        return np.ones((*values["log_r"].shape, len(layout.features)))
    return values["w"][..., dimension_index(layout)] * model.constants(layout)["weight_scale"]


@np.errstate(divide="ignore", over="ignore")
def in_own_units(model: Any, layout: Layout, values: Values) -> Values:
    """The SD of the noise, of one trial's drift and of a fitted start, in each feature's units."""
    stretch, rows = _weights(model, layout, values) * layout.feature_slope, {}
    free = {p.name for p, _ in model.space(layout).free}
    kinds = {"log_r": "noise", "log_q": "drift", "log_start": "start"}
    for (name, kind), shape in zip(kinds.items(), model.shapes, strict=True):
        for f, feature in enumerate(layout.features if name in free else ()):
            sd = np.exp(values[name] / 2) * np.sqrt(shape[2 if f else 0])
            rows[f"{kind}_sd_{feature}"] = sd / stretch[..., f]
    return rows


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def belief_columns(
    model: Any, trials: Trials, values: Values, state: Values
) -> list[tuple[str, np.ndarray]]:
    """[n, N] columns of the beliefs held when the response is made.

    In the user's units, for every category: ``mean_<category>_<feature>``,
    ``var_<category>_<feature>`` and, from the 2×2 filter, ``cov_<category>``.

    For the category given as feedback, and NaN without feedback: ``error_<feature>`` (stimulus
    minus mean, in the user's units), and on the model's scale ``prediction_error`` (the length of
    the weighted error), ``uncertainty`` and ``gain`` (the mean diagonals of S and G) and, from the
    2×2 filter, G itself as ``gain_<row feature>_<column feature>``.
    """
    layout, feedback, full = trials.layout, trials.column("feedback"), model.is_full
    each = {
        name: x.swapaxes(0, 1)
        for name, x in model.conditions(trials, values).by_row(trials).items()
    }
    names, weights, covariance = layout.features, _weights(model, layout, each), state["covariance"]
    mean = state["mean"]
    stretch, shown, columns = weights * layout.feature_slope, layout.unscale(mean), []
    for c, category in enumerate(layout.categories):
        columns += [(f"mean_{category}_{name}", shown[..., c, f]) for f, name in enumerate(names)]
        for f, name in enumerate(names):
            variance = covariance[..., c, 2 * f * full]
            columns.append((f"var_{category}_{name}", variance / stretch[..., f] ** 2))
        if full:
            columns.append((f"cov_{category}", covariance[..., c, 1] / stretch.prod(axis=-1)))

    def taught(by_category: np.ndarray) -> np.ndarray:
        known = (feedback != ABSENT)[:, None]
        return np.where(known, by_category[:, np.arange(len(trials)), feedback], np.nan)

    error, own = trials.features - taught(mean), taught(covariance)
    columns += [
        (f"error_{x}", error[..., f] / layout.feature_slope[f]) for f, x in enumerate(names)
    ]
    columns.append(("prediction_error", np.linalg.norm(error * weights, axis=-1)))
    spread = own + model.declared(layout).value("r", each)[..., None] * model.shapes[0]
    if not full:
        return [*columns, ("uncertainty", own[..., 0]), ("gain", own[..., 0] / spread[..., 0])]
    xx, xy, yy = np.moveaxis(spread, -1, 0)
    inverse = np.stack([yy, -xy, xx], axis=-1) / (xx * yy - xy * xy)[..., None]
    gain = own[..., _SQUARE] @ inverse[..., _SQUARE]
    columns.append(("uncertainty", (own[..., 0] + own[..., 2]) / 2))
    columns.append(("gain", (gain[..., 0, 0] + gain[..., 1, 1]) / 2))
    return columns + [(f"gain_{names[f]}_{names[g]}", gain[..., f, g]) for f, g in np.ndindex(2, 2)]
