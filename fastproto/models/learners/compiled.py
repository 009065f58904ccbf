"""Learners whose steps are compiled into the loops of `fastproto.kernels.learners.learning`."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastproto.data.layout import Layout
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.kernels.lanes import WIDE, Width, width_for
from fastproto.kernels.learners.choice import BIAS, LAPSE, SHARPNESS
from fastproto.kernels.learners.learning import Agents, Batch, Observed, Scores, new_batch
from fastproto.kernels.streams import Streams
from fastproto.models.gradients import Gradient, by_differences
from fastproto.models.learners.learner import Learner, sharpness
from fastproto.models.parameters import Values


@dataclass(frozen=True, kw_only=True)
class CompiledLearner(Learner):
    """Packs parameters for a learner's kernels, and unpacks what they return."""

    @abstractmethod
    def kernels(self) -> Any:
        """The module with the learner's `score` and `simulate` kernels, and its `state_rows`."""

    @abstractmethod
    def setup(self, layout: Layout) -> Any:
        """The constants that the kernels take."""

    @abstractmethod
    def own_rows(self, layout: Layout, values: Values) -> Sequence[np.ndarray | float]:
        """The numbers with which the kernels' state begins, [J, n] each."""

    def scoring_setup(self, trials: Trials) -> Any:
        """`setup`, for a learner whose constants depend on the trials that it scores."""
        return self.setup(trials.layout)

    def memory_rows(self, layout: Layout, stimuli: int) -> int:
        """Rows to follow the state, where a series shows at most this many distinct stimuli."""
        return 0

    @property
    def has_options(self) -> bool:
        return self.lapse or self.temperature or self.bias

    def likelihood_kernel(self, layout: Layout) -> Any:
        """`score`, or a quicker kernel that writes only the totals and their terms."""
        return self.kernels().score

    def simulation_kernel(self, layout: Layout) -> Any:
        return self.kernels().simulate

    def score(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        return self._run(trials, values, n).total

    def gradient(self, trials: Trials) -> Gradient:
        """Differences of `score`, with everything but the parameters prepared once."""
        layout = trials.layout
        space, setup, seen = self.space(layout), self.scoring_setup(trials), observed(trials)
        sets, n = trials.n_subjects, space.dimension + 1
        zeros = space.constrain(np.zeros((sets, n, space.dimension)))
        batch, scores = self._scoring_batch(trials, zeros, n), self._scores(trials, n)
        kernel = self.likelihood_kernel(layout)

        def likelihood(theta: np.ndarray) -> np.ndarray:
            values = space.constrain(theta)
            self._pack(values, self.own_rows(layout, values), batch.own, batch.options)
            kernel(setup, seen, batch, scores)
            return scores.total

        return by_differences(likelihood, sets, space.dimension)

    def score_trials(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        return self._run(trials, values, n, "pointwise").pointwise.T

    def probabilities(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        return self._run(trials, values, n, "probabilities").probabilities.transpose(2, 0, 1)

    def generate(self, task: Task, values: Values, streams: Streams) -> Trials:
        schedule = task.schedule(streams)
        feedback, response = schedule.label, np.empty_like(schedule.label)  # replaced once read
        across = {name: value.swapaxes(0, 1) for name, value in values.items()}
        self.simulation_kernel(task.layout)(
            self.setup(task.layout),
            Agents(schedule, streams.fork("response").keys, feedback, response),
            self._batch(task.layout, across, (1, len(streams)), WIDE, len(task.stimuli)),
        )
        return task.trials(
            len(streams), stimulus=schedule.stimulus, feedback=feedback, response=response
        )

    def _run(self, trials: Trials, values: Values, n: int, *wanted: str) -> Scores:
        out = self._scores(trials, n, *wanted)
        batch = self._scoring_batch(trials, values, n)
        whole = "probabilities" in wanted or "states" in wanted
        kernel = self.kernels().score if whole else self.likelihood_kernel(trials.layout)
        kernel(self.scoring_setup(trials), observed(trials), batch, out)
        return out

    def _scores(self, trials: Trials, n: int, *wanted: str) -> Scores:
        layout, rows = trials.layout, len(trials)
        return Scores(
            np.empty((trials.n_subjects, n)),
            np.zeros((rows * ("pointwise" in wanted), n)),
            np.empty((rows, len(layout.categories) * ("probabilities" in wanted), n)),
            np.empty((rows, self._state_rows(layout) if "states" in wanted else 0, n)),
        )

    def _state_rows(self, layout: Layout) -> int:
        return int(self.kernels().state_rows(len(layout.categories), len(layout.features)))

    def _scoring_batch(self, trials: Trials, values: Values, n: int) -> Batch:
        stimuli = min(len(trials.column("stimuli")), int(trials.counts.max()))
        return self._batch(trials.layout, values, (trials.n_subjects, n), width_for(n), stimuli)

    def _batch(
        self, layout: Layout, values: Values, shape: tuple[int, ...], width: Width, stimuli: int
    ) -> Batch:
        categories, rows = len(layout.categories), self.own_rows(layout, values)
        own = np.empty((shape[0], len(rows), shape[1]))
        options = np.empty((shape[0], (BIAS + categories) * self.has_options, shape[1]))
        self._pack(values, rows, own, options)
        return new_batch(
            own,
            options,
            categories=categories,
            features=len(layout.features),
            rows=self._state_rows(layout) + self.memory_rows(layout, stimuli),
            width=width,
        )

    def _pack(
        self,
        values: Values,
        rows: Sequence[np.ndarray | float],
        own: np.ndarray,
        options: np.ndarray,
    ) -> None:
        for i, row in enumerate(rows):
            own[:, i] = row
        if options.size:
            options[:, LAPSE] = values["lapse"] if self.lapse else 0.0
            options[:, SHARPNESS] = sharpness(values) if self.temperature else 1.0
            options[:, BIAS:] = values["bias"].swapaxes(1, 2) if self.bias else 0.0


def observed(trials: Trials) -> Observed:
    return Observed(*map(trials.column, Observed._fields))
