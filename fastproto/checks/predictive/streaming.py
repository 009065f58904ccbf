"""Quantiles and means of a stream of simulations, in constant memory."""

from collections.abc import Sequence

import numpy as np

from fastproto.kernels.quantiles import count_between_edges

PILOT = 4096  # the number of initial rows whose values become the histogram's edges


class StreamingQuantiles:
    """A histogram of each of G columns, built from batches ``values[J, G]``, ignoring NaN.

    The distinct values in the first `PILOT` rows or more are a column's bin edges. After that, only
    the counts at each edge and between adjacent edges are kept, so memory does not grow.

    An order statistic that equals an edge is exact. Any other is interpolated within the bin that
    holds the exact one. For independent rows, the probability that this bin holds more than 0.4% of
    the distribution is about one in a million.
    """

    def __init__(self) -> None:
        self._pilot: list[np.ndarray] = []
        self._edges = np.empty(0)

    def add(self, values: np.ndarray) -> None:
        values = np.ascontiguousarray(values, float)
        if len(self._edges):
            count_between_edges(values, self._edges, self._starts, self._counts, self._sums)
            return
        self._pilot.append(values)
        if sum(map(len, self._pilot)) >= PILOT:
            self._end_pilot()

    def _end_pilot(self) -> None:
        if len(self._edges):
            return
        columns = self._pilot[0].shape[1]
        ordered = np.vstack([*self._pilot, np.full(columns, np.inf)]).T.copy()
        ordered.sort()
        distinct = ~np.isnan(ordered)
        distinct[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
        self._edges = ordered[distinct]
        self._starts = np.append(0, distinct.sum(axis=1).cumsum())
        del ordered
        self._counts = np.zeros((len(self._edges), 2), np.int64)
        self._sums = np.zeros(columns)
        while self._pilot:
            self.add(self._pilot.pop(0))

    @np.errstate(invalid="ignore")
    def summarise(self, levels: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        """[levels, G] quantiles as `np.nanquantile` defines them, and [G] means."""
        self._end_pilot()
        cumulative = np.append(0, self._counts.cumsum())
        before = cumulative[2 * self._starts[:-1]]
        sizes = np.diff(cumulative[2 * self._starts])
        places = np.outer(levels, np.maximum(sizes - 1, 0))
        low, high = (self._ranked(before + x(places), cumulative) for x in (np.floor, np.ceil))
        quantiles = np.where(low == high, low, low + places % 1 * (high - low))
        return np.where(sizes > 0, quantiles, np.nan), self._sums / sizes

    def _ranked(self, ranks: np.ndarray, cumulative: np.ndarray) -> np.ndarray:
        """The order statistics at ``ranks[levels, G]``, which are cumulative across columns."""
        slot = np.minimum(cumulative.searchsorted(ranks, "right"), len(cumulative) - 1) - 1
        edge, is_equal = np.divmod(slot, 2)
        low = self._edges[np.maximum(edge - 1, self._starts[:-1])]
        high = self._edges[edge]
        share = (ranks - cumulative[slot] + 1) / (cumulative[slot + 1] - cumulative[slot] + 1)
        between = np.where(np.isinf(high), low, low + share * (high - low))
        return np.where(is_equal, high, np.where(np.isinf(low), np.nan, between))
