"""Which strategy each person used in each block, by fitting every block apart."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.checks.predictive.subsets import Columns, read_subsets, take_rows
from fastproto.checks.scores.rivals import require_rivals
from fastproto.checks.scores.selection import Selection
from fastproto.data.layout import Layout
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_count
from fastproto.inference.fitting import fit
from fastproto.kernels.streams import resolve_seed
from fastproto.models.learners.accuracy import series_places
from fastproto.models.learners.bound import Bound
from fastproto.models.learners.guessing import Guessing
from fastproto.models.model import Model, require_model


def classify(
    trials: Trials,
    models: Mapping[str, Model] | None = None,
    *,
    per: int | Columns = 100,
    draws: int = 4000,
    seed: int | None = None,
    workers: int | None = None,
) -> Selection:
    """Fit every model to each block of each subject apart, and compare them by evidence.

        fp.classify(trials, per=100).assignments()

    A model that learns starts afresh in each block. In the result's `fits`, each block is a
    subject, named like ``"7, block 2"``.

    Args:
        models: by name. By default the decision bounds: a rule on each feature, the linear bound,
            with two features a conjunction for each category, and guessing with and without bias.
        per: the trials in a block, counted within each series. A remainder of under half a block
            joins the block before it. Or the columns that mark the blocks.
    """
    if not isinstance(trials, Trials):
        raise InputError(
            f"trials must come from read_trials or simulate; got {type(trials).__name__}."
        )
    models = decision_bounds(trials.layout) if models is None else models
    if not isinstance(models, Mapping) or len(models) < 2:
        raise InputError(f"models must be a dict of two or more models by name; got {models!r}.")
    block, names = _blocks(trials, per)
    unit = trials.owner * len(names) + block
    rows = np.argsort(unit, kind="stable")
    apart = take_rows(trials, rows, unit[rows])
    blocks = pd.Categorical.from_codes(block[rows[apart.offsets[:-1]]], names, ordered=True)
    labels = pd.DataFrame({"subject": apart.subjects, "block": blocks})
    own = [f"{subject}, block {name}" for subject, name in zip(apart.subjects, blocks, strict=True)]
    apart, seed = replace(apart, subjects=np.array(own)), resolve_seed(seed)
    for name, model in models.items():  # before any is fitted
        require_model(model, f"models[{name!r}]")
        model.settle(apart)
    fits = {
        x: fit(model, apart, draws=draws, seed=seed, workers=workers) for x, model in models.items()
    }
    return Selection.of(require_rivals(fits), labels)


def decision_bounds(layout: Layout) -> dict[str, Model]:
    """The strategies that are usually told apart, for two categories."""
    if len(layout.categories) != 2 or not layout.features:
        raise InputError(
            "Decision bounds need features and two categories; got "
            f"{len(layout.features)} and {len(layout.categories)}. Name other models instead."
        )
    found: dict[str, Model] = {f"rule_{name}": Bound(features=[name]) for name in layout.features}
    if len(layout.features) > 1:
        found["linear"] = Bound()
    if len(layout.features) == 2:
        found |= {f"conjunction_{name}": Bound(conjunctive=name) for name in layout.categories}
    return found | {"guessing": Guessing(), "biased_guessing": Guessing(bias=True)}


def _blocks(trials: Trials, per: int | Columns) -> tuple[np.ndarray, list[str]]:
    """[N] each row's block, and the blocks' labels."""
    if not isinstance(per, int | np.integer):
        block, table = read_subsets(trials, per, "per")
        return block, [", ".join(row) for row in table.to_numpy()]
    length = require_count("per", per, least=2, most=limits.TRIALS)
    series, place = series_places(trials)
    started = np.cumsum(place == 0) - 1
    last = np.maximum((np.bincount(started) + length // 2) // length - 1, 0)[started]
    codes, block = np.unique(
        (series << 32) + np.minimum(place // length, last), return_inverse=True
    )
    return block, [str(number + 1) for number in range(len(codes))]
