"""The test statistics for predictive checks of ratings and times."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fastproto.data.cells import as_numbers
from fastproto.data.trials import ABSENT, Trials
from fastproto.models.confidence.copula import Copula
from fastproto.models.confidence.outcomes import outcome, timed_out
from fastproto.models.effects.coding import CORRECT, Coding, accuracy, read_groups, trial_column
from fastproto.models.learners.accuracy import group_means
from fastproto.models.prepared import prepared
from fastproto.models.statistic import Statistic

_QUANTILES = np.array([0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99])
_EDGE_ROWS = 20_000  # rows used to estimate those quantiles, which is repeated for every subject
_MOST_VALUES, _BINS = 10, 6  # a predictor with more than 10 values is shown in 6 bins


def copula_statistics(
    copula: Copula, trials: Trials, observed: Trials, conditions: Sequence[str]
) -> list[Statistic]:
    """The test statistics for ratings, times and binary responses in predictive checks.

    `conditions` are the model's `depends_on` columns.
    """
    margins = [*copula.predictors, "binary"] if copula.joint else list(copula.predictors)
    outcomes = {margin: outcome(copula, trials, margin) for margin in margins}
    found = rating_statistics(trials, observed, outcomes, copula.binary or "accuracy")
    if "rt" in outcomes and (deadline := observed.layout.deadline) is not None:
        late = timed_out(copula, trials)
        share = group_means(trials, np.where(late | ~np.isnan(outcomes["rt"]), 0, ABSENT), late, 1)
        found.append(
            Statistic("timed out", "deadline", "share of trials", [f"{deadline:g}"], share)
        )
    if "confidence" in outcomes:
        columns = list(dict.fromkeys([*copula.columns, *conditions]))
        if not columns and copula.joint and observed.block is not None:
            columns = ["block"]
        found += _mean_ratings(trials, observed, outcomes["confidence"], columns)
    return found


def _mean_ratings(
    trials: Trials, observed: Trials, ratings: np.ndarray, columns: Sequence[str]
) -> list[Statistic]:
    """The mean rating along each column, separately for correct and error trials if known."""
    rated, found = ratings != ABSENT, []
    lines = {"": rated}
    if observed.response is not None and observed.feedback is not None:
        right = accuracy(trials)
        lines = {"correct": rated & (right == 1), "error": rated & (right == 0)}
    elif CORRECT in columns and len((split := _points(CORRECT, trials, observed))[0]) == 2:
        lines = {f"{CORRECT} = {x}": rated & (split[1] == i) for i, x in enumerate(split[0])}
    for column in [x for x in columns if x != CORRECT] or columns:
        x, point = _points(column, trials, observed)
        panel = f"rating by {column}"
        for line, kept in ({"": rated} if column == CORRECT else lines).items():
            means = group_means(trials, np.where(kept, point, ABSENT), ratings + 1, len(x))
            name = f"{panel}, {line}" if line else panel
            title = panel if line else ""
            found.append(Statistic(name, column, "mean level", x, means, title, line))
    return found


def _points(column: str, trials: Trials, observed: Trials) -> tuple[Any, np.ndarray]:
    """Bin a column. Return the x values, and [N] each row's bin or `ABSENT`."""
    x, edges = prepared(observed, _observed_axis, column)
    cells = trial_column("predictors", column, trials)
    values = Coding(column, tuple(x) if edges is None else ()).read(cells)
    point = values.argmax(axis=1) if edges is None else edges.searchsorted(values[:, 0])
    return x, np.where(np.isnan(values[:, 0]), ABSENT, point)


def _observed_axis(observed: Trials, column: str) -> tuple[Any, np.ndarray | None]:
    return _axis(trial_column("predictors", column, observed).dropna())


def _axis(cells: pd.Series) -> tuple[Any, np.ndarray | None]:
    """The points of an axis, and for numbers the edges between them. Many numbers are binned."""
    numbers = as_numbers(cells)
    if not len(numbers) or not np.isfinite(numbers).all():
        return read_groups(cells)[1] or [""], None
    x = np.unique(numbers)
    if len(x) <= _MOST_VALUES:
        return x.astype(int) if (x == x.round()).all() else x, (x[1:] + x[:-1]) / 2
    edges = np.unique(np.quantile(numbers, np.arange(1, _BINS) / _BINS, method="lower"))
    edges = edges[edges < x[-1]]
    return pd.Series(numbers).groupby(edges.searchsorted(numbers)).median().to_numpy(), edges


def rating_statistics(
    trials: Trials, observed: Trials, outcomes: Mapping[str, np.ndarray], binary: str = "accuracy"
) -> list[Statistic]:
    """Statistics of each margin and of each pair's dependence, from the [N] `outcomes`.

    `binary` says what that margin is: "choice" or "accuracy".
    """
    layout, found, groups = observed.layout, [], {}
    levels = list(layout.levels)
    if (ratings := outcomes.get("confidence")) is not None:
        shares = _shares(trials, ratings, len(levels))
        found.append(Statistic("rating frequencies", "rating", "share of trials", levels, shares))
        groups["rating"] = levels, ratings
    if (codes := outcomes.get("binary")) is not None:
        labels = list(layout.categories) if binary == "choice" else ["error", "correct"]
        groups[binary] = labels, codes
        if ratings is not None:
            means = group_means(trials, np.where(codes < 0, ABSENT, ratings), codes, len(levels))
            y_label = f"share of {labels[1]}" if binary == "choice" else binary
            found.append(Statistic(f"{binary} by rating", "rating", y_label, levels, means))
    if (times := outcomes.get("rt")) is not None:
        found.append(_time_distribution(trials, times, observed))
        for name, (labels, codes) in groups.items():
            medians = _medians(trials, codes, times, len(labels)) * layout.rt_scale
            found.append(Statistic(f"time by {name}", name, "median time", labels, medians))
    return found


def _time_distribution(trials: Trials, times: np.ndarray, observed: Trials) -> Statistic:
    """The distribution function, at quantiles of the observed times."""
    some = observed.column("rt")[:: len(observed) // _EDGE_ROWS + 1]
    known = np.sort(some[~np.isnan(some)])
    edges = np.unique(np.quantile(known, _QUANTILES)) if len(known) else np.ones(1)
    bins = np.where(np.isnan(times), ABSENT, edges.searchsorted(times))
    shares = _shares(trials, bins, len(edges) + 1).cumsum(axis=1)[:, :-1]
    x = edges * observed.layout.rt_scale
    return Statistic("time distribution", "response time", "share at or below", x, shares)


def _shares(trials: Trials, codes: np.ndarray, count: int) -> np.ndarray:
    """[J, count] the share of each code, among a subject's rows that have one."""
    cells = (trials.owner * count + codes)[codes != ABSENT]
    counts = np.bincount(cells, minlength=trials.n_subjects * count).reshape(-1, count)
    with np.errstate(invalid="ignore"):
        return counts / counts.sum(axis=1, keepdims=True)


def _medians(trials: Trials, codes: np.ndarray, times: np.ndarray, count: int) -> np.ndarray:
    """[J, count] each subject's median time at each code."""
    kept = (codes != ABSENT) & ~np.isnan(times)
    cells, times = (trials.owner * count + codes)[kept], times[kept]
    counts = np.bincount(cells, minlength=trials.n_subjects * count)
    by_time = times.argsort()  # then sort by cell, which is fast in a narrow integer type
    by_cell = cells.astype(np.min_scalar_type(len(counts)))[by_time].argsort(kind="stable")
    ordered = np.append(times[by_time[by_cell]], np.nan)
    starts = counts.cumsum() - counts
    middle = (ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2
    return np.where(counts > 0, middle, np.nan).reshape(-1, count)
