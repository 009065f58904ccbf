"""The results of a study in memory: a few numbers per replication, and no posterior draws."""

from collections.abc import Iterator, Sequence

import numpy as np

from fastproto.studies.rounds import ReplicationColumns


class ReplicationTable:
    """Storage for n replications of each condition, filled in any order.

    Attributes:
        numbers: [conditions, n] for each column.
        errors: [conditions, n] the message of a replication that raised, or None.
        done: [conditions, n] which replications have been run.
    """

    def __init__(self, columns: Sequence[str], conditions: int, n: int) -> None:
        self.numbers = {name: np.zeros((conditions, n)) for name in columns}
        self.errors = np.full((conditions, n), None)
        self.done = np.zeros((conditions, n), bool)

    def put(self, condition: int, start: int, columns: ReplicationColumns) -> None:
        """Store the replications from `start` on. Any past n are left out."""
        count = max(min(len(columns["error"]), self.done.shape[1] - start), 0)
        at = condition, slice(start, start + count)
        for name, array in self.numbers.items():
            array[at] = columns[name][:count]
        self.errors[at] = columns["error"][:count]
        self.done[at] = True

    def gaps(self) -> Iterator[tuple[int, int, int]]:
        """The condition, start and stop of each contiguous range that has not been run."""
        for condition, done in enumerate(self.done):
            edges = np.flatnonzero(np.diff(done, prepend=True, append=True))
            for start, stop in edges.reshape(-1, 2).tolist():
                yield condition, start, stop
