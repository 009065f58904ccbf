"""What a study runs: conditions, each of which turns replication numbers into rows of results.

A round is one replication. Its random numbers come from the seed and its number alone, so a row
does not depend on which other replications were run with it. The conditions use common random
numbers, which reduces the variance of comparisons between them.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastproto.blocks import CACHE_CELLS, block_size, slices
from fastproto.data.layout import Layout
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.inference.fitting import infer
from fastproto.inference.posterior import Posterior
from fastproto.kernels.streams import Streams
from fastproto.models.model import Model
from fastproto.models.parameters import Values
from fastproto.models.simulation import draw_values, simulate_agents
from fastproto.studies.rounds.fitted import FittedSubjects, subject_of

# Each column has shape [rounds]; all are numeric except "error".
type ReplicationColumns = dict[str, np.ndarray]

_PROBES = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class Condition(ABC):
    """One combination of what a study varies: a scenario, a design or a generating model.

    Attributes:
        labels: what sets it apart from the others, such as ``{"scenario": "drift"}``.
        model: the one that generates.
        fitted: the posteriors from which its true values come, in place of the prior.
    """

    labels: dict[str, Any]
    model: Model
    task: Task
    sampler: str
    draws: int
    fitted: FittedSubjects | None = None
    seed: int = 0  # set by the runner, since it may come from the study's folder

    @abstractmethod
    def truths(self, rounds: np.ndarray) -> Values:
        """The true value of each parameter in these replications."""

    @abstractmethod
    def measure(self, rounds: np.ndarray) -> ReplicationColumns:
        """Simulate and fit. Gives the columns of `measures`, and ``true_<parameter>``."""

    @abstractmethod
    def measures(self) -> list[str]:
        """The names of the columns that a failed replication leaves empty."""

    @property
    def batch(self) -> int:
        """How many replications are simulated and fitted in one call."""
        return block_size(max(self.draws, self.task.n_trials), 4 * CACHE_CELLS)

    def streams(self, rounds: np.ndarray) -> Streams:
        return Streams.from_seed(self.seed, rounds)

    @cached_property
    def layout(self) -> Layout:
        return self.model.task_layout(self.task)

    def source_subjects(self, rounds: np.ndarray, subjects: int) -> np.ndarray:
        """Which of the real subjects gives each replication its posterior or its sequence."""
        return subject_of(rounds, subjects)

    def values(self, rounds: np.ndarray, given: Values) -> Values:
        """``values[rounds]`` of one agent per replication: those `given`, and the rest drawn."""
        streams = self.streams(rounds)
        if self.fitted is not None:
            theta = self.fitted.draw(self.source_subjects(rounds, len(self.fitted.theta)), streams)
            given = self.model.space(self.layout).constrain(theta) | given
        return draw_values(self.model, self.task, streams, given)

    def simulate(self, rounds: np.ndarray, values: Values) -> Trials:
        task = self.task.for_agents(self.source_subjects(rounds, self.task.n_sequences))
        return simulate_agents(self.model, task, values, self.streams(rounds))

    def fit(self, model: Model, trials: Trials, rounds: np.ndarray) -> Posterior:
        """The posterior of each replication's one agent, under a resolved model."""
        streams = self.streams(rounds).fork("fit")
        return infer(
            model, trials, streams, sampler=self.sampler, draws=self.draws, replications=rounds
        )

    def columns(self) -> list[str]:
        """The names of the numbers that `run` gives."""
        return [*true_columns(self.truths(np.arange(1))), *self.measures()]

    def run(self, rounds: np.ndarray) -> ReplicationColumns:
        """A row for every replication. One that raises keeps its true values and the message."""
        return join(
            [self._run_isolating_errors(rounds[part]) for part in slices(len(rounds), self.batch)]
        )

    def _run_isolating_errors(self, rounds: np.ndarray) -> ReplicationColumns:
        """Run a batch. If it raises, bisect it until each error has its own replication."""
        try:
            return self.measure(rounds) | {"error": np.full(len(rounds), None)}
        except Exception as error:
            if len(rounds) == 1:
                if isinstance(error, MemoryError) or self._is_mistaken_option(error):
                    raise
                empty = {name: np.full(1, np.nan) for name in self.measures()}
                message = np.array([f"{type(error).__name__}: {error}"[:500]], object)
                return true_columns(self.truths(rounds)) | empty | {"error": message}
        return join([self._run_isolating_errors(half) for half in np.array_split(rounds, 2)])

    def _is_mistaken_option(self, error: Exception) -> bool:
        """Whether the first replications all raise the same error, whatever their data."""
        if not isinstance(error, InputError):
            return False
        for probe in range(_PROBES):
            try:
                self.measure(np.array([probe]))
            except Exception as other:
                if str(other) == str(error):
                    continue
            return False
        return True


def true_columns(truths: Values) -> ReplicationColumns:
    return {f"true_{name}": value for name, value in truths.items()}


def join(parts: Sequence[ReplicationColumns]) -> ReplicationColumns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
