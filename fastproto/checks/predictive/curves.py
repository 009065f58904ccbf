"""One test statistic's predictive distribution, its p-value, and the direction of a misfit."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastproto.models.statistic import BEST_CHOICES, Statistic

QUANTILES = {"q5": 0.05, "q25": 0.25, "q50": 0.5, "q75": 0.75, "q95": 0.95}
_WORDS = {1: "too high", -1: "too low"}  # describes the simulations, by the sign of their excess
_SDS_IN_BAND = 3.29  # the width of a normal's 90% interval, in SDs


class Bands(NamedTuple):
    """A statistic's simulated quantiles and observed values at its G points.

    Attributes:
        quantiles: [5, G] the 5%, 25%, 50%, 75% and 95% quantiles. NaN where there are no trials.
        observed: [G], or None when a task was simulated.
        p_value: the proportion of simulations as far from the simulated mean as the observed
            values. The discrepancy is the squared standardised distance over all points and, for
            the group's learning curve, also its trend. NaN without observed values.
    """

    quantiles: np.ndarray
    observed: np.ndarray | None
    p_value: float

    @property
    def excess(self) -> np.ndarray:
        """[G] the simulated median minus the observed value."""
        return self.quantiles[2] - (np.nan if self.observed is None else self.observed)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Curve:
    """One statistic of a predictive check, in one subset of the trials.

    Attributes:
        statistic: its names and points, without its values.
        subset: the value of each column that the check was split `by` or, in a prior check, its
            model, scenario and grid point.
        mean: [G] the mean of the simulations that `group` summarises.
        group: the bands of the mean over subjects, with the statistic's weights, or of single
            agents for a simulated task.
        subjects: the bands of each subject, all NaN for one outside the subset. Empty for a
            simulated task.
        p_adjusted: the p-value, adjusted for all the curves of the check.
        missed: whether the group fails the check on this statistic.
    """

    statistic: Statistic
    group: Bands
    subjects: list[Bands] = field(default_factory=list)
    subset: dict[str, Any] = field(default_factory=dict)
    mean: np.ndarray = field(default_factory=lambda: np.empty(0))
    p_adjusted: float = np.nan
    missed: bool = False

    @property
    def x(self) -> Any:
        """[G] numbers for a curve, or text for separate points."""
        return self.statistic.x

    @property
    def where(self) -> str:
        """The subset in words, such as "condition = easy"; or ""."""
        return ", ".join(f"{column} = {value}" for column, value in self.subset.items())

    @property
    def name(self) -> str:
        return f"{self.statistic.name} ({self.where})" if self.subset else self.statistic.name

    @property
    def title(self) -> str:
        """The title of its shared panel, or else its statistic's name."""
        return self.statistic.panel or self.statistic.name

    @property
    def is_learning_curve(self) -> bool:
        return self.statistic.series is not None and self.statistic.y_label in (
            "accuracy",
            BEST_CHOICES,
        )

    @property
    def kind(self) -> str:
        """`title`, except that all learning curves share one name whatever their bin widths."""
        return "learning curve" if self.is_learning_curve else self.title

    def direction(self) -> str:
        """How the simulations differ from the group, such as "too high early and too low late"."""
        statistic, (low, _, middle, _, high) = self.statistic, self.group.quantiles
        z = self.group.excess / np.maximum((high - low) / _SDS_IN_BAND, 1e-3)
        if (observed := self.group.observed) is None or np.isnan(z).all():
            return ""
        if np.asarray(self.x).dtype.kind in "iuf" and (
            by_thirds := _direction_by_thirds(statistic, z)
        ):
            return by_thirds
        overall = _signs(*[z[~np.isnan(z)]] * 2)[0]
        at = np.nanargmax(overall * z if overall else np.abs(z))
        word = _WORDS[1 if z[at] > 0 else -1]
        if overall:
            word += " overall, and most"
        return (
            f"{word} at {self.point(at)}, with {middle[at]:.2f} for an observed {observed[at]:.2f}"
        )

    def point(self, index: int | np.intp) -> str:
        """Describe a point, as in "block 3" or "stimulus (height = 1, position = 4)"."""
        x, label = self.x[index], self.statistic.x_label.removeprefix("up to ")
        noun, *features = re.split(r" \(|, ", label.removesuffix(")"))
        if not isinstance(x, str):
            return f"{noun} {x:.4g}"
        if len(features) == len(values := x.split(", ")):
            return f"{noun} ({', '.join(map('{} = {}'.format, features, values))})"
        return f"{noun} {x}"


def _direction_by_thirds(statistic: Statistic, z: np.ndarray) -> str:
    """The direction of the misfit in a curve's first and last thirds; "" if neither is clear."""
    first, last = _signs(*(z[third] for third in _outer_thirds(statistic, ~np.isnan(z))))
    if first == last != 0:
        return f"{_WORDS[first]} throughout"
    ends = ["early", "late"]
    if statistic.series is None:
        ends = [f"at {end} {statistic.x_label}" for end in ("low", "high")]
    return " and ".join(
        f"{_WORDS[x]} {end}" for x, end in zip((first, last), ends, strict=True) if x
    )


def _outer_thirds(statistic: Statistic, present: np.ndarray) -> list[np.ndarray]:
    """The indices of the first and of the last third of each series' points."""
    points = np.flatnonzero(present)
    series = np.zeros(len(present)) if statistic.series is None else statistic.series
    each = np.split(points, np.flatnonzero(np.diff(series[points])) + 1)
    if max(map(len, each)) < 2:
        each = [points]
    ends = [(x[: -(-len(x) // 3)], x[-len(x) // 3 :]) for x in each]
    return [np.concatenate(part) for part in zip(*ends, strict=True)]


def _signs(early: np.ndarray, late: np.ndarray) -> list[int]:
    """The sign of each mean z-score if it is clear, or if the two are clearly opposed; else 0."""
    means, error = np.array([early.mean(), late.mean()]), len(early) ** -0.5
    opposed = means.prod() < 0 and np.abs(means).min() > error
    return [int(np.sign(x)) if opposed or abs(x) > max(2 * error, 1) else 0 for x in means]


@np.errstate(invalid="ignore")
def mean_present(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """`np.nanmean`, without a warning for a slice that is all NaN."""
    present = ~np.isnan(values)
    return values.sum(axis, where=present) / present.sum(axis)


def bands(simulated: np.ndarray, observed: np.ndarray | None) -> Bands:
    """Summarise ``simulated[n, G]``, ignoring NaN."""
    ordered, points = np.sort(simulated.T), np.arange(simulated.shape[1])
    last = np.maximum(np.sum(~np.isnan(ordered), axis=1) - 1, 0)
    places = np.outer(list(QUANTILES.values()), last)
    below = places.astype(int)
    low = ordered[points, below]
    high = ordered[points, np.minimum(below + 1, last)]
    quantiles = low + (places - below) * (high - low)
    del ordered
    if observed is None or np.isnan(observed).all():
        return Bands(quantiles, observed, np.nan)
    found = distances(simulated, observed)
    return Bands(quantiles, observed, float(np.mean(found >= found[0])))


def distances(simulated: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """[1 + n] the mean squared z-score of the data, and then of each simulation.

    The data are included in the standardisation, so they are exchangeable with the simulations.
    """
    squares = np.vstack([observed, simulated])
    squares -= mean_present(squares)
    squares **= 2
    squares /= np.maximum(mean_present(squares), 1e-18)
    return mean_present(squares, axis=1)


def trends(statistic: Statistic, simulated: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """[1 + n] `distances` for the rise from the first to the last third of each series.

    A wrong slope can leave every point near its band, which the overall distance does not detect.
    """
    early, late = _outer_thirds(statistic, ~np.isnan(observed))
    values = np.vstack([observed, simulated])
    rise = mean_present(values[:, late], axis=1) - mean_present(values[:, early], axis=1)
    return distances(rise[1:, None], rise[:1])


def family_p_values(each: np.ndarray) -> np.ndarray:
    """[C] family-wise adjusted p-values, from the `distances` ``each[C, 1 + n]`` of C curves.

    This is the max-T adjustment of Westfall and Young, applied to cube roots, which are
    approximately normal.
    """
    z = np.cbrt(each)
    z -= mean_present(z, axis=1)[:, None]
    z /= np.maximum(np.sqrt(mean_present(z**2, axis=1)), 1e-9)[:, None]
    return np.mean(np.fmax.reduce(z) >= z[:, :1], axis=1)
