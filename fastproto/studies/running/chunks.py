"""Splitting the remaining replications into chunks that take about half a second each.

That is long enough to amortise the cost of sending and storing a chunk, and short enough that a
crash loses little. No result depends on the chunk boundaries.
"""

import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

import fastproto
from fastproto.errors import InputError
from fastproto.studies.rounds import Condition, ReplicationColumns

_TARGET_SECONDS = 0.5
_LEAST_SECONDS = 0.05
_GROWTH = 8  # a chunk is at most this many times the size of one already timed


class Finished(NamedTuple):
    condition: int
    start: int
    columns: ReplicationColumns
    seconds: float


class Chunk(NamedTuple):
    """A chunk of replications, with everything that a remote worker needs to run it."""

    condition: Condition
    position: int
    start: int
    stop: int
    version: str = fastproto.__version__


def run_chunk(chunk: Chunk) -> Finished:
    if chunk.version != fastproto.__version__:
        raise InputError(
            f"A worker has fastproto {fastproto.__version__} and this study runs {chunk.version}. "
            "Install the same version on every machine."
        )
    began = time.perf_counter()
    columns = chunk.condition.run(np.arange(chunk.start, chunk.stop))
    return Finished(chunk.position, chunk.start, columns, time.perf_counter() - began)


class Backlog:
    """The queue of replications that have not yet been assigned to a worker.

    Attributes:
        left: how many there are.
    """

    def __init__(
        self,
        conditions: Sequence[Condition],
        gaps: Iterable[tuple[int, int, int]],
        chunk_size: int | None,
    ) -> None:
        self.conditions = conditions
        self._gaps = deque(gaps)
        self._fixed = chunk_size
        self._sizes = [1] * len(conditions)
        self._seconds_each = _TARGET_SECONDS  # per replication, in the latest chunk
        self.left = sum(stop - start for _, start, stop in self._gaps)

    @property
    def seconds_left(self) -> float:
        """A rough estimate of the time that one worker would need."""
        return self.left * self._seconds_each

    def take(self, workers: int) -> Chunk:
        """The next chunk. They shrink towards the end, so that the workers finish together."""
        position, start, stop = self._gaps.popleft()
        size = self._fixed or self._sizes[position]
        if workers > 1 and not self._fixed:
            size = min(
                size, max(self.left // (3 * workers), int(_LEAST_SECONDS / self._seconds_each), 1)
            )
        if start + size < stop:
            self._gaps.appendleft((position, start + size, stop))
            stop = start + size
        self.left -= stop - start
        return Chunk(self.conditions[position], position, start, stop)

    def record_time(self, finished: Finished) -> None:
        """Update the estimated time per replication, which sets the size of later chunks."""
        count, position = len(finished.columns["error"]), finished.condition
        self._seconds_each = max(finished.seconds, 1e-6) / count
        fitting = int(_TARGET_SECONDS / self._seconds_each)
        self._sizes[position] = max(min(fitting, max(count * _GROWTH, self._sizes[position])), 1)
