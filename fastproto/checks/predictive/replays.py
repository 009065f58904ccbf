"""Replicating each subject's outcomes under many draws, and computing the test statistics."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastproto.blocks import BLOCK_CELLS, CACHE_CELLS, block_size, slices
from fastproto.checks.predictive.curves import (
    Bands,
    Curve,
    bands,
    distances,
    family_p_values,
    mean_present,
    trends,
)
from fastproto.checks.predictive.subsets import Columns, read_subsets, take_rows
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.kernels.lanes import WIDE
from fastproto.kernels.streams import Streams
from fastproto.models.binding import BoundModel
from fastproto.models.learners.step_learner import StepLearner
from fastproto.models.model import Model
from fastproto.models.statistic import Statistic
from fastproto.parallel import progress_bar, thread_map, worker_count

ALPHA = 0.01  # a statistic fails the check if its p-value is below this
FAMILY_ALPHA = 0.05  # and its adjusted p-value is below this
_MOST_SUBSETS = 64
_NUMBERS_PER_ROW = 4  # the approximate memory of a replicated trial, in numbers


def statistics_of(bound: BoundModel, replicated: Trials | None = None) -> list[Statistic]:
    if not (found := bound.statistics(replicated)):
        raise InputError(
            f"The {bound.model.name} model does not define statistics(), which predictive checks "
            "need."
        )
    return found


class _Subset(NamedTuple):
    labels: dict[str, str]
    bound: BoundModel  # to the subset's observed trials
    places: dict[int, int]  # maps a subject's index to their position in this subset
    observed: list[Statistic]
    totals: list[np.ndarray]  # [2, n, G] for each statistic: weighted sums, and their weights
    subjects: list[dict[int, Bands]]


def replay_curves(
    model: Model,
    trials: Trials,
    theta: np.ndarray,
    seed: int,
    by: Columns | None,
    workers: int | None,
) -> dict[str, Curve]:
    """The curves of replications under ``theta[J, n, d]``, made a few subjects at a time."""
    n, space = theta.shape[1], model.space(trials.layout)
    member, subsets = _split_into_subsets(model, trials, by, n)
    streams = Streams.from_seed(seed, trials.n_subjects).fork("replay")
    source = replace(trials, truth=None, table=trials.table if _may_read_table(model) else None)

    def run(j: int) -> dict[int, list[tuple[np.ndarray, Bands]]]:
        own = streams[[j]].split(n)
        own_member = member[trials.offsets[j] : trials.offsets[j + 1]]
        pieces: dict[int, list[list[np.ndarray]]] = {
            s: [] for s in np.unique(own_member[own_member >= 0]).tolist()
        }
        is_divided = len(pieces) > 1 or (own_member < 0).any()
        copies = None
        for part in slices(n, _copies_at_once(len(own_member))):
            if copies is None or copies.n_subjects != part.stop - part.start:
                copies = source.take([j] * (part.stop - part.start))
                bound = model.bind(copies)
                rows = {
                    s: np.flatnonzero(np.tile(own_member == s, copies.n_subjects)) for s in pieces
                }
                blank = {s: take_rows(copies, rows[s]) for s in pieces if is_divided}
            replicated = bound.replay(space.constrain(theta[j, part, None]), own[part])
            for s, kept in pieces.items():
                some = _replicated_rows(blank[s], replicated, rows[s]) if blank else replicated
                kept.append([x.values for x in subsets[s].bound.statistics(some)])
        found = {}
        for s, kept in pieces.items():
            each = map(np.concatenate, zip(*kept, strict=True))
            place = subsets[s].places[j]
            pairs = zip(each, subsets[s].observed, strict=True)
            found[s] = [(x, bands(x, seen.values[place])) for x, seen in pairs]
        return found

    points = sum(len(x.x) for subset in subsets for x in subset.observed)
    each = min(block_size(n * points, BLOCK_CELLS), 16)
    with progress_bar(trials.n_subjects, "predictive check", unit="subject") as bar:
        for batch in slices(trials.n_subjects, each * worker_count(workers)):
            indices = range(batch.start, batch.stop)
            for j, found in zip(indices, thread_map(run, indices, workers=workers), strict=True):
                for s, results in found.items():
                    for i, (values, subject_bands) in enumerate(results):
                        seen, place = subsets[s].observed[i], subsets[s].places[j]
                        _add_subject(subsets[s].totals[i], values, seen, place)
                        subsets[s].subjects[i][j] = subject_bands
            bar.update(len(indices))
    return _curves(subsets, trials.n_subjects)


def _may_read_table(model: Model) -> bool:
    """Whether replications may need the user's columns, which are slow to copy for each one."""
    if not isinstance(model, StepLearner) or model.depends_on or model.columns:
        return True
    methods = (getattr(type(model), name) for name in ("replay", "probabilities", "statistics"))
    is_overridden = any(not method.__module__.startswith("fastproto.") for method in methods)
    return is_overridden or any(map(_may_read_table, model.inner_models.values()))


def _add_subject(totals: np.ndarray, values: np.ndarray, seen: Statistic, place: int) -> None:
    """Add ``values[n, G]`` of the subject at `place` to the group's ``totals[2, n, G]``.

    People may stop on reaching a criterion, while replications keep the observed length. A mean of
    subjects' proportions would then be biased, since lucky subjects have fewer trials. Weighting by
    trials gives a ratio of totals, whose residuals have mean zero under any stopping rule that
    depends only on earlier trials (Wald's identity).
    """
    weights: np.ndarray | float = 1.0
    if seen.weights is not None:
        weights = seen.weights[place]
        if (ended := np.isnan(seen.values[place]) & (weights > 0)).any():
            values = values[:, np.maximum.accumulate(np.where(ended, 0, np.arange(len(ended))))]
    present = ~np.isnan(values)
    np.add(totals[0], weights * values, out=totals[0], where=present)
    np.add(totals[1], weights, out=totals[1], where=present)


def _observed_mean(seen: Statistic) -> np.ndarray:
    """[G] the group's observed values, weighted as its replications are."""
    totals = np.zeros((2, 1, len(seen.x)))
    for place, values in enumerate(seen.values):
        _add_subject(totals, values[None], seen, place)
    return np.asarray(totals[0, 0] / totals[1, 0])


def _split_into_subsets(
    model: Model, trials: Trials, by: Columns | None, n: int
) -> tuple[np.ndarray, list[_Subset]]:
    """[N] each row's subset, or −1 if it is not scored, and the subsets with totals of zero."""
    member, subsets = np.zeros(len(trials), np.int64), []
    labels: list[dict[str, str]] = [{}]
    if by is not None:
        member, table = read_subsets(trials, by, "by")
        if len(table) > _MOST_SUBSETS:
            raise InputError(
                f"by is limited to {_MOST_SUBSETS} combinations of values; "
                f"{', '.join(table)} gives {len(table):,}. Name a column of conditions."
            )
        labels = table.to_dict("records")
    present, selected = np.unique(member[trials.selected], return_inverse=True)
    member = np.full(len(trials), -1)
    member[trials.selected] = selected
    for s, label in enumerate(labels[i] for i in present):
        rows = np.flatnonzero(member == s)
        some = trials if len(rows) == len(trials) else take_rows(trials, rows)
        places = {j: i for i, j in enumerate(np.unique(trials.owner[rows]).tolist())}
        bound = model.bind(some)
        observed = bound.statistics()
        totals = [np.zeros((2, n, len(x.x))) for x in observed]
        subsets.append(_Subset(label, bound, places, observed, totals, [{} for _ in observed]))
    if not any(subset.observed for subset in subsets):
        statistics_of(subsets[0].bound)  # raises the error for a model without statistics
    return member, subsets


def _copies_at_once(rows: int) -> int:
    """A batch size that fits the CPU cache, but fills the SIMD lanes if memory allows."""
    cells = _NUMBERS_PER_ROW * rows
    return min(block_size(cells, CACHE_CELLS, multiple=len(WIDE)), block_size(cells, BLOCK_CELLS))


def _replicated_rows(blank: Trials, replicated: Trials, rows: np.ndarray) -> Trials:
    """`take_rows` of a replication, without copying the user's table again."""
    arrays = {name: x[rows] for name, x in replicated.row_arrays.items() if name != "restart"}
    return replace(blank, **arrays)


@np.errstate(invalid="ignore")
def _curves(subsets: list[_Subset], subjects: int) -> dict[str, Curve]:
    curves, each = [], []
    for subset in subsets:
        for seen, total, own in zip(subset.observed, subset.totals, subset.subjects, strict=True):
            simulated, observed = total[0] / total[1], _observed_mean(seen)
            if np.isnan(observed).all() and len(subsets) > 1:
                continue
            nothing = np.full((6, len(observed)), np.nan)
            absent = Bands(nothing[1:], nothing[0], np.nan)
            curve = Curve(
                statistic=seen.without_subjects(),
                subset=subset.labels,
                group=bands(simulated, observed),
                mean=mean_present(simulated),
                subjects=[own.get(j, absent) for j in range(subjects)],
            )
            discrepancies = [distances(simulated, observed)]
            if curve.is_learning_curve and np.sum(~np.isnan(observed)) > 1:
                discrepancies.append(trends(seen, simulated, observed))
                either = float(family_p_values(np.array(discrepancies)).min())
                curve = replace(curve, group=curve.group._replace(p_value=either))
            curves.append(curve)
            each.append(discrepancies)
    starts = np.cumsum([0, *map(len, each[:-1])])
    adjusted = np.minimum.reduceat(family_p_values(np.concatenate(each)), starts)
    tested = [not np.isnan(curve.group.p_value) for curve in curves]
    return {
        curve.name: replace(
            curve, p_adjusted=p, missed=p < FAMILY_ALPHA and curve.group.p_value < ALPHA
        )
        for curve, p in zip(curves, np.where(tested, adjusted, np.nan).tolist(), strict=True)
    }
