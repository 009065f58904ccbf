"""The summaries by which predictions of ratings and times are checked."""

from collections.abc import Mapping

import numpy as np

from fastproto.data.trials import ABSENT, Trials
from fastproto.models.learners.accuracy import group_means
from fastproto.models.model import Statistic

_QUANTILES = np.array([0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99])
_EDGE_ROWS = 20_000  # enough to place those, which is done again for every subject


def rating_statistics(
    trials: Trials, observed: Trials, outcomes: Mapping[str, np.ndarray], binary: str = "accuracy"
) -> list[Statistic]:
    """Each margin's distribution and each pair's dependence, from the [N] `outcomes` by margin.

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
    by_time = times.argsort()  # and then by cell, which is quick in a narrow type
    by_cell = cells.astype(np.min_scalar_type(len(counts)))[by_time].argsort(kind="stable")
    ordered = np.append(times[by_time[by_cell]], np.nan)
    starts = counts.cumsum() - counts
    middle = (ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2
    return np.where(counts > 0, middle, np.nan).reshape(-1, count)
