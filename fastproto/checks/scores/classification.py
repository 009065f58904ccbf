"""Classifying each subject's strategy in each block, by the marginal likelihood of the block."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.checks.predictive.subsets import Columns, read_subsets, take_rows
from fastproto.checks.scores.rivals import require_rivals
from fastproto.checks.scores.selection import Selection, subject_labels
from fastproto.data.layout import Layout
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_count
from fastproto.inference.fitting import fit
from fastproto.kernels.streams import resolve_seed
from fastproto.models.effects.coding import detachable
from fastproto.models.learners.accuracy import series_places
from fastproto.models.learners.bound import Bound
from fastproto.models.learners.guessing import Guessing
from fastproto.models.model import Model, require_model, require_trials

_PROBES = 8  # parameter values at which a model is tested for memory


def classify(
    trials: Trials,
    models: Mapping[str, Model] | None = None,
    *,
    per: int | Columns = 100,
    by: Columns | None = None,
    draws: int = 4000,
    seed: int | None = None,
    workers: int | None = None,
) -> Selection:
    """Classify each subject's strategy in each block, by random-effects model selection.

    Every model is fitted to each block with separate parameters. A model that learns runs over all
    earlier trials of the series, but only the block's trials are scored. In the result's `fits`,
    each block is a subject, with a name such as ``"7, block 2"``.

    Args:
        trials: the trials to classify.
        models: the candidate models, by name. The default is the set of decision-bound models: a
            rule on each feature, the linear bound, with two features a conjunction for each
            category, and guessing with and without bias.
        per: the number of trials in a block, counted within each series. A remainder of under half
            a block joins the block before it. Or the columns that mark the blocks.
        by: columns that divide the subjects into groups, each with its own model frequencies.
        draws: the number of posterior draws of each fit.
        seed: the random seed; by default a new one, which the result records.
        workers: the number of threads; by default one per core.

    Returns:
        A `Selection`, with `assignments()`, `overall()` and `verdict()`.

    Examples:
        >>> models = {"prototype": fp.Prototype(), "guessing": fp.Guessing()}
        >>> fp.classify(trials, models, per=64, seed=1).assignments()

    References:
        Stephan, K. E., Penny, W. D., Daunizeau, J., Moran, R. J., & Friston, K. J. (2009). Bayesian
        model selection for group studies. NeuroImage, 46, 1004–1017.
    """
    require_trials(trials)
    models = decision_bounds(trials.layout) if models is None else models
    if not isinstance(models, Mapping) or len(models) < 2:
        raise InputError(f"models must be a dict of two or more models by name; got {models!r}.")
    for name, model in models.items():  # validate all the models before fitting any
        require_model(model, f"models[{name!r}]")
    resolved = {name: model.resolve(trials) for name, model in models.items()}
    people, seed = subject_labels(trials, by), resolve_seed(seed)

    block, names = _blocks(trials, per)
    rows = np.flatnonzero(trials.selected)
    unit = (trials.owner * len(names) + block)[rows]
    rows, unit = rows[np.argsort(unit, kind="stable")], np.sort(unit)
    subject, own = np.divmod(np.unique(unit), len(names))
    labels = people.take(subject).reset_index(drop=True)
    blocks = pd.Categorical.from_codes(own, names, ordered=True)
    labels.insert(1, "block", blocks.remove_unused_categories())
    titles = np.array(
        [f"{x}, block {name}" for x, name in zip(labels["subject"], blocks, strict=True)]
    )

    all_trials = detachable(trials.unrestricted)
    blocks_only = replace(take_rows(all_trials, rows, unit), subjects=titles)
    learners = [x for x, model in resolved.items() if _has_memory(model, trials, blocks_only, rows)]
    shared = (
        replace(_with_history(all_trials, rows, unit), subjects=titles) if learners else blocks_only
    )
    fits = {}
    for name, model in resolved.items():
        # A model without memory has the same likelihood on the blocks alone, at less cost.
        some = shared if name in learners else blocks_only
        found = fit(model, some, draws=draws, seed=seed, workers=workers)
        fits[name] = replace(found, trials=shared)
    return Selection.of(require_rivals(fits), labels, seed=seed, workers=workers)


def _has_memory(model: Model, trials: Trials, blocks_only: Trials, rows: np.ndarray) -> bool:
    """Whether the log-likelihood of these `rows` depends on trials outside their block."""
    values = model.space(trials.layout).probes(trials.n_subjects, _PROBES)
    owner = trials.owner[rows[blocks_only.offsets[:-1]]]
    by_block = {name: x[owner] for name, x in values.items()}
    isolated = model.bind(blocks_only).score_trials(by_block, _PROBES)
    in_context = model.bind(trials).score_trials(values, _PROBES)[:, rows]
    return not np.allclose(in_context, isolated, rtol=0, atol=1e-12)


def _with_history(trials: Trials, rows: np.ndarray, unit: np.ndarray) -> Trials:
    """One subject per unit, whose `rows` are scored and preceded by the rest of their series."""
    starts = np.flatnonzero(trials.restart)
    first = starts[np.cumsum(trials.restart)[rows] - 1]
    is_last = np.append((np.diff(unit) != 0) | (np.diff(first) != 0), True)  # of a unit's series
    lengths = (rows - first + 1)[is_last]
    if lengths.sum() > limits.ROWS:
        raise InputError(
            f"With their histories, these blocks have {lengths.sum():,} trials, and the limit is "
            f"{limits.ROWS:,}. Choose longer blocks with per=."
        )
    shift = np.cumsum(lengths) - lengths - first[is_last]  # from a row to its index in the result
    history = np.arange(lengths.sum()) - np.repeat(shift, lengths)
    scored = np.zeros(len(history), bool)
    scored[rows + shift[np.cumsum(is_last) - is_last]] = True
    return replace(take_rows(trials, history, np.repeat(unit[is_last], lengths)), scored=scored)


def decision_bounds(layout: Layout) -> dict[str, Model]:
    """The standard set of decision-bound models for two categories."""
    if len(layout.categories) != 2 or not layout.features:
        raise InputError(
            "Decision bounds need features and two categories; got "
            f"{len(layout.features)} and {len(layout.categories)}. Name other models instead."
        )
    found: dict[str, Model] = {f"rule_{name}": Bound(features=[name]) for name in layout.dimensions}
    if len(layout.dimensions) > 1:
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
