"""Nearest neighbours among the points of a search, in the metric of a lower triangular whitener."""

import numpy as np

from fastproto.kernels.jit import inlined, kernel
from fastproto.kernels.lanes import WIDE, after, any_lane, load, rows_of, splat, workspace
from fastproto.kernels.lanes.batch import gather
from fastproto.kernels.sampling.mixture import squared_distance

_LANES = len(WIDE)


class Neighbours:
    """An index of ``points[d, n]``, which have the heights ``height[n]``."""

    def __init__(self, points: np.ndarray, height: np.ndarray) -> None:
        self._points, self._height = points, height

    def nearest(self, centres: np.ndarray, whiteners: np.ndarray, k: int) -> np.ndarray:
        """[C, k] the indices of the points nearest to each of ``centres[C, d]``.

        The points are sorted by their first coordinate, and scanned outwards from the centre. The
        scan ends when that coordinate alone is further than the neighbours found.
        """
        order = self._points[0].argsort()
        found, work = np.full((len(centres), k), -1), workspace(2 * len(self._points) + 1, WIDE)
        given = map(np.ascontiguousarray, (self._points.take(order, axis=1), centres, whiteners))
        _nearest(*given, found, np.empty(k), work)
        return np.where(found < 0, -1, order[found])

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
        the `most`-th index that is not −1. Only the higher points are scanned, from the lowest up.
        """
        depth = -self._height
        order = np.flatnonzero(self._height > height.min(initial=np.inf))
        order = order[depth[order].argsort()]
        higher = np.searchsorted(depth[order], -height)
        white = whitener @ self._points.take(order, axis=1)
        found, work = np.full(len(centres), -1), workspace(1, WIDE)
        done = _nearest_among_first(
            white, centres @ whitener.T, higher, radius**2, most, found, work
        )
        return np.append(order, -1)[found[:done]]


@inlined
def _insert(distance: float, index: int, kept: np.ndarray, found: np.ndarray) -> None:
    at = len(kept) - 1
    if distance < kept[at]:
        while at > 0 and kept[at - 1] > distance:
            kept[at], found[at] = kept[at - 1], found[at - 1]
            at -= 1
        kept[at], found[at] = distance, index


@kernel
def _nearest(
    points: np.ndarray,
    centres: np.ndarray,
    whiteners: np.ndarray,
    found: np.ndarray,
    kept: np.ndarray,
    work: np.ndarray,
) -> None:
    """`kept` holds the squared distances of the points found so far, in ascending order."""
    (d, n), last, x = points.shape, len(kept) - 1, rows_of(work, WIDE)
    for c in range(len(centres)):
        centre, whitener = centres[c], whiteners[c]
        for i in range(len(kept)):
            kept[i] = np.inf
        left, right = 0, (n - 1) // _LANES * _LANES
        while left < right:  # bisect for the block that holds the centre
            middle = (left + right) // (2 * _LANES) * _LANES + _LANES
            left, right = (
                (middle, right) if points[0, middle] < centre[0] else (left, middle - _LANES)
            )
        while True:  # the points from left to right have been scanned
            below = centre[0] - points[0, left - 1] if left > 0 else np.inf
            above = max(points[0, right] - centre[0], 0.0) if right < n else np.inf
            if not (whitener[0, 0] * min(below, above)) ** 2 < kept[last]:
                break
            first = left - _LANES if below < above else right
            left, right = min(left, first), max(right, first + _LANES)
            gather(x, points, first)
            x[2 * d] = squared_distance(x, after(x, d), centre, whitener)
            if any_lane(x[2 * d] < kept[last]):
                for i in range(min(_LANES, n - first)):
                    _insert(x[2 * d, i], first + i, kept, found[c])


@kernel
def _nearest_among_first(
    points: np.ndarray,
    centres: np.ndarray,
    counts: np.ndarray,
    limits: np.ndarray,
    most: int,
    found: np.ndarray,
    work: np.ndarray,
) -> int:
    """For each centre the nearest of the first `counts` points, unless it is within the limit."""
    x = rows_of(work, WIDE)
    for c in range(len(centres)):
        least, first = np.inf, (counts[c] - 1) // _LANES * _LANES
        while first >= 0 and least >= limits[c]:
            squared = splat(x, 0.0)
            for k in range(len(points)):
                offset = load(x, points[k], first) - centres[c, k]
                squared += offset * offset
            if any_lane(squared < least):
                x[0] = squared
                for i in range(min(_LANES, counts[c] - first)):
                    if x[0, i] < least:
                        least, found[c] = x[0, i], first + i
            first -= _LANES
        if least < limits[c]:
            found[c] = -1
        most -= found[c] >= 0
        if most == 0:
            return c + 1
    return len(centres)
