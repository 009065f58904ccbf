"""The accuracy curves by which a learner's predictions are checked."""

import numpy as np

from fastproto.data.trials import ABSENT, Trials
from fastproto.models.model import Statistic

_RUNS = 8  # of equal length, which stand in when the trials have no blocks
_MOST_STIMULI = 64  # with more distinct stimuli than this, accuracy is given by category


def group_means(trials: Trials, group: np.ndarray, value: np.ndarray, groups: int) -> np.ndarray:
    """[J, groups] each subject's mean of ``value[N]`` by ``group[N]``, where that is 0 or more."""
    totals, counts = _group_sums(trials, group, value, groups)
    return _ratio(totals, counts)


def _group_sums(
    trials: Trials, group: np.ndarray, value: np.ndarray, groups: int
) -> tuple[np.ndarray, np.ndarray]:
    kept = group >= 0
    cell, cells = (trials.owner * groups + group)[kept], trials.n_subjects * groups
    totals, counts = np.bincount(cell, value[kept], cells), np.bincount(cell, minlength=cells)
    return totals.reshape(-1, groups), counts.reshape(-1, groups)


def _ratio(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.divide(totals, counts, out=np.full(totals.shape, np.nan), where=counts > 0)


def accuracy_statistics(trials: Trials, observed: Trials) -> list[Statistic]:
    """Agreement with the feedback shown: cumulative, by block or run of trials, and by stimulus."""
    feedback, response = trials.column("feedback"), trials.column("response")
    correct, counted = feedback == response, (feedback != ABSENT) & (response != ABSENT)

    def by(name: str, x_label: str, group: np.ndarray, x: np.ndarray | list[str]) -> Statistic:
        values = group_means(trials, np.where(counted, group, -1), correct, len(x))
        return Statistic(f"accuracy {name}", x_label, "accuracy", x, values)

    longest = int(observed.counts.max())
    trial = np.arange(1, longest + 1)
    totals, counts = _group_sums(trials, np.where(counted, trials.position, -1), correct, longest)
    cumulative = _ratio(totals.cumsum(1), counts.cumsum(1))
    cumulative[trial > trials.counts[:, None]] = np.nan
    found = [Statistic("cumulative accuracy", "trial", "accuracy so far", trial, cumulative)]

    if observed.block is None:
        length = -(-longest // _RUNS)
        ends = np.minimum(np.arange(0, longest, length) + length, longest)
        name = f"per {length:,} trials" if length > 1 else "per trial"
        found.append(by(name, "up to trial", trials.position // length, ends))
    else:
        blocks = observed.block_numbers
        found.append(by("by block", "block", blocks.searchsorted(trials.column("block")), blocks))

    shown = observed.stimuli_shown
    if len(shown) <= _MOST_STIMULI:
        raw = observed.layout.unscale(observed.column("stimuli")[shown])
        raw[np.abs(raw) < 1e-12 * np.abs(raw).max(axis=0)] = 0  # rounding left by the scale
        cells = [[f"{x:.4g}" for x in row] for row in raw.tolist()]
        digits = raw.shape[1] > 2 and all(len(x) == 1 for row in cells for x in row)
        labels = [("" if digits else ", ").join(row) for row in cells]  # such as 11001
        x_label = f"stimulus ({', '.join(observed.layout.features)})"
        group = shown.searchsorted(trials.column("stimulus"))
        found.append(by("by stimulus", x_label, group, labels))
    else:
        found.append(by("by category", "category", feedback, list(observed.layout.categories)))
    return found
