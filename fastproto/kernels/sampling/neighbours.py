"""Neighbourhoods among ``points[d, n]``, by brute force."""

import numpy as np

from fastproto.kernels.jit import inlined, kernel

_BLOCK = 256


def nearest_higher(
    points: np.ndarray, height: np.ndarray, candidates: np.ndarray, radius: np.ndarray, most: int
) -> np.ndarray:
    """The index of each candidate's nearest higher point, or −1 if one is within its radius.

    The highest point of all gets −1 too. The result ends at the `most`-th index that is not −1.
    """
    order = np.argsort(-height)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    found = np.full(len(candidates), -1)
    given = (points.take(order, axis=1), rank[candidates], np.square(radius), most)
    found = found[: _nearest_higher(*given, found, np.empty(_BLOCK))]
    return np.where(found < 0, -1, order[found])


def nearest(points: np.ndarray, centres: np.ndarray, whiteners: np.ndarray, k: int) -> np.ndarray:
    """[C, k] the points nearest to each of ``centres[C, d]``, each in its own metric."""
    found = np.zeros((len(centres), k), np.int64)
    given = map(np.ascontiguousarray, (points, centres, whiteners))
    _nearest(*given, found, np.empty(k), np.empty((2, _BLOCK)))
    return found


@inlined
def _count_below(values: np.ndarray, count: int, limit: float) -> int:
    total = 0
    for i in range(count):
        total += values[i] < limit
    return total


@kernel
def _nearest_higher(
    points: np.ndarray,
    candidates: np.ndarray,
    limit: np.ndarray,
    most: int,
    found: np.ndarray,
    squared: np.ndarray,
) -> int:
    """The points are sorted from the highest down, so only those before a candidate are higher."""
    for c in range(len(candidates)):
        own, least = candidates[c], np.inf
        for first in range(0, own, _BLOCK):
            count = min(_BLOCK, own - first)
            for i in range(count):
                squared[i] = 0.0
            for a in range(len(points)):
                row, x = points[a, first:], points[a, own]
                for i in range(count):
                    squared[i] += (row[i] - x) ** 2
            if _count_below(squared, count, limit[c]):
                found[c] = -1
                break
            if _count_below(squared, count, least):
                for i in range(count):
                    if squared[i] < least:
                        found[c], least = first + i, squared[i]
        most -= found[c] >= 0
        if most == 0:
            return c + 1
    return len(candidates)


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
    (d, n), last, squared, white = points.shape, len(kept) - 1, work[0], work[1]
    for c in range(len(centres)):
        for i in range(len(kept)):
            kept[i] = np.inf
        for first in range((n - 1) // _BLOCK * _BLOCK, -1, -_BLOCK):  # later ones tend to be nearer
            count = min(_BLOCK, n - first)
            for i in range(count):
                squared[i] = 0.0
            for a in range(d):
                for i in range(count):
                    white[i] = 0.0
                for b in range(a + 1):
                    row, x, scale = points[b, first:], centres[c, b], whiteners[c, a, b]
                    for i in range(count):
                        white[i] += scale * (row[i] - x)
                for i in range(count):
                    squared[i] += white[i] * white[i]
            if not _count_below(squared, count, kept[last]):
                continue
            for i in range(count):
                if squared[i] < kept[last]:
                    at = last
                    while at > 0 and kept[at - 1] > squared[i]:
                        kept[at], found[c, at] = kept[at - 1], found[c, at - 1]
                        at -= 1
                    kept[at], found[c, at] = squared[i], first + i
