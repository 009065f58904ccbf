"""Nearest neighbours, each in the metric of its own lower triangular whitener.

The points are sorted by their first coordinate, and scanned outwards from the centre. The scan ends
when that coordinate alone is further than the neighbours found.
"""

import numpy as np

from fastproto.kernels.jit import inlined, kernel
from fastproto.kernels.lanes import WIDE, after, any_lane, load, rows_of, where, workspace
from fastproto.kernels.lanes.batch import gather
from fastproto.kernels.sampling.mixture import squared_distance

_LANES = len(WIDE)


class Neighbours:
    """An index of ``points[d, n]``, which have the heights ``height[n]``."""

    def __init__(self, points: np.ndarray, height: np.ndarray) -> None:
        self._order = points[0].argsort()
        self._points, self._height = points.take(self._order, axis=1), height[self._order]

    def nearest(self, centres: np.ndarray, whiteners: np.ndarray, k: int) -> np.ndarray:
        """[C, k] the indices of the points nearest to each of ``centres[C, d]``."""
        count = len(centres)
        return self._search(centres, whiteners, k, np.full(count, -np.inf), np.zeros(count), count)

    def nearest_higher(
        self,
        centres: np.ndarray,
        whitener: np.ndarray,
        height: np.ndarray,
        radius: np.ndarray,
        most: int,
    ) -> np.ndarray:
        """The index of the nearest point above each centre's `height`.

        It is −1 if there is none, or if one is within the centre's `radius`. The result ends at
        the `most`-th index that is not −1.
        """
        return self._search(centres, whitener[None], 1, height, np.square(radius), most)[:, 0]

    def _search(
        self,
        centres: np.ndarray,
        whiteners: np.ndarray,
        k: int,
        floor: np.ndarray,
        limit: np.ndarray,
        most: int,
    ) -> np.ndarray:
        found, work = np.full((len(centres), k), -1), workspace(2 * len(self._points) + 1, WIDE)
        given = map(np.ascontiguousarray, (centres, whiteners, floor, limit))
        found = found[: _search(self._points, self._height, *given, most, found, np.empty(k), work)]
        return np.where(found < 0, -1, self._order[found])


@inlined
def _insert(distance: float, index: int, kept: np.ndarray, found: np.ndarray) -> None:
    at = len(kept) - 1
    if distance < kept[at]:
        while at > 0 and kept[at - 1] > distance:
            kept[at], found[at] = kept[at - 1], found[at - 1]
            at -= 1
        kept[at], found[at] = distance, index


@kernel
def _search(
    points: np.ndarray,
    height: np.ndarray,
    centres: np.ndarray,
    whiteners: np.ndarray,
    floor: np.ndarray,
    limit: np.ndarray,
    most: int,
    found: np.ndarray,
    kept: np.ndarray,
    work: np.ndarray,
) -> int:
    """`kept` holds the squared distances of the points found so far, in ascending order."""
    (d, n), last, x = points.shape, len(kept) - 1, rows_of(work, WIDE)
    for c in range(len(centres)):
        centre, whitener = centres[c], whiteners[c % len(whiteners)]
        for i in range(len(kept)):
            kept[i] = np.inf
        left, right = 0, (n - 1) // _LANES * _LANES
        while left < right:  # bisect for the block that holds the centre
            middle = (left + right) // (2 * _LANES) * _LANES + _LANES
            left, right = (
                (middle, right) if points[0, middle] < centre[0] else (left, middle - _LANES)
            )
        while kept[0] >= limit[c]:  # the points from left to right have been scanned
            below = centre[0] - points[0, left - 1] if left > 0 else np.inf
            above = max(points[0, right] - centre[0], 0.0) if right < n else np.inf
            if not (whitener[0, 0] * min(below, above)) ** 2 < kept[last]:
                break
            first = left - _LANES if below < above else right
            left, right = min(left, first), max(right, first + _LANES)
            gather(x, points, first)
            squared = squared_distance(x, after(x, d), centre, whitener)
            x[2 * d] = where(load(x, height, first) > floor[c], squared, np.inf)
            if any_lane(x[2 * d] < kept[last]):
                for i in range(min(_LANES, n - first)):
                    _insert(x[2 * d, i], first + i, kept, found[c])
        if kept[0] < limit[c]:
            found[c, 0] = -1
        most -= found[c, 0] >= 0
        if most == 0:
            return c + 1
    return len(centres)
