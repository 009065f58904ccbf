"""Confidence ratings, response times and a binary response under a Gaussian copula."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from fastproto.data.layout import Layout
from fastproto.data.tasks.task import Task
from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import InputError
from fastproto.kernels.copula.likelihood import SECOND, TIME, score
from fastproto.kernels.copula.tangent import sort_into_runs, tangent
from fastproto.kernels.lanes import WIDE
from fastproto.kernels.streams import Streams
from fastproto.models.confidence.copula import Copula
from fastproto.models.confidence.margins import Margins
from fastproto.models.confidence.options import ConfidenceOptions
from fastproto.models.confidence.statistics import rating_statistics
from fastproto.models.gradients import Gradient, by_differences
from fastproto.models.model import POINTWISE_CELLS, StanTwin, Statistic, Step
from fastproto.models.parameters import Values
from fastproto.parallel import slices


@dataclass(frozen=True, kw_only=True)
class Confidence(ConfidenceOptions):
    """An ordered rating, a response time and a binary response: any two, or all three.

    Each has its own margin, and correlated latent normals join them. With a `learner` the
    likelihood includes its choices, and the probability p that it gave to the response shifts
    the rating and the time by a slope times 5·(p − 1/K).

    Priors and fixed values apply to the times as scaled by the reader. Summaries, and the values
    given to `log_likelihood`, are in the user's units. A slope is per SD of its predictor.

    Attributes:
        link: ``"logit"`` or ``"probit"``, for the rating and the binary response.
        rt_margin: ``"lognormal"`` or ``"normal"``.
        binary: add the margin of the ``"choice"`` (the second of two categories) or of the
            ``"accuracy"`` (a response that equals the feedback).
        predictors: columns that shift every margin, or a dict of them by margin. Text, and
            numbers named as ``"site:group"``, give a shift for each group.
        learner: a model of the choices, such as ``Prototype()``.
        levels: the rating scale to simulate, as a count or as labels; by default 3.
        margins: which of ``"confidence"``, ``"rt"`` and ``"binary"`` to use; by default all
            that the trials have.
        scales: each predictor's groups, means and SDs. A fit sets them from its trials.
    """

    name: ClassVar[str] = "confidence"

    def settle(self, trials: Trials) -> Self:
        model = self
        if isinstance(trials, Trials):
            model = self._fitted_to(trials)
            Copula.of(model, trials)  # checks the columns
        return ConfidenceOptions.settle(model, trials)

    # The likelihood.

    def scored(self, trials: Trials) -> np.ndarray:
        if self.learner is not None:
            return self.learner.scored(trials)
        seen = Copula.of(self, trials).seen
        return (seen.codes != ABSENT).any(axis=1) | ~np.isnan(seen.time)

    def cost(self, trials: Trials) -> float:
        return len(trials) if self.learner is None else self.learner.cost(trials)

    def _log_p(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        """[N, n] the learner's terms, or [0, n] without a learner."""
        if self.learner is None:
            return np.empty((0, n))
        return np.require(self.learner.score_trials(trials, values, n).T, float, ["C", "W"])

    def _run(self, trials: Trials, values: Values, n: int, *, pointwise: bool) -> np.ndarray:
        copula = Copula.of(self, trials)
        rows, log_p = copula.rows(values, n), self._log_p(trials, values, n)
        return score(copula.seen, rows, log_p, second=SECOND in self.roles, pointwise=pointwise)

    def score_trials(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        return self._run(trials, values, n, pointwise=True).T

    def score(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        if self.learner is None:
            return self._run(trials, values, n, pointwise=False)
        total = np.empty((trials.n_subjects, n))
        for some, at in _pieces(trials, n):
            piece = {name: value[at] for name, value in values.items()}
            total[at] = self._run(some, piece, total[at].shape[1], pointwise=False)
        return total

    def gradient(self, trials: Trials) -> Gradient:
        """Differences of the likelihood's tangent, which takes one pass over the trials."""
        if SECOND in self.roles:
            return super().gradient(trials)
        space, copula = self.space(trials.layout), Copula.of(self, trials)
        runs = sort_into_runs(copula.seen)
        # The learner's coordinates come first, so only the first few points move it.
        moved = 1 + sum(p.dimension for p, _ in space.free if p.name not in copula.places)

        def nearby(points: np.ndarray) -> np.ndarray:
            values = space.constrain(points)
            log_p = self._log_p(trials, {name: x[:, :moved] for name, x in values.items()}, moved)
            return tangent(copula.seen, runs, copula.rows(values, points.shape[1]), log_p)

        return by_differences(nearby, trials.n_subjects, space.dimension)

    def _margins_at(self, trials: Trials, values: Values, n: int) -> Margins:
        copula = Copula.of(self, trials)
        return Margins(copula.seen, trials, copula.rows(values, n), self._log_p(trials, values, n))

    def _times(self, y: np.ndarray) -> np.ndarray:
        return np.exp(y.clip(-700, 700)) if self.rt_margin == "lognormal" else y

    def regressors(self, trials: Trials, values: Values, n: int) -> Values:
        found = {} if self.learner is None else self.learner.regressors(trials, values, n)
        margins, own = self._margins_at(trials, values, n), {}
        for role, margin in self.roles.items():
            if margin == "confidence":
                own["expected_level"] = margins.expected_level(role) + 1
            elif margin == "binary":
                own["p_binary"] = margins.expected_level(role)
            else:
                own["median_rt"] = self._times(margins.linear(TIME)) * trials.layout.rt_scale
                own["rt_z"] = margins.z()
        return found | {name: np.where(self.scored(trials), x, np.nan) for name, x in own.items()}

    def cumulative(self, trials: Trials, values: Values, n: int) -> dict[str, Step]:
        steps = {} if self.learner is None else self.learner.cumulative(trials, values, n)
        margins = self._margins_at(trials, values, n)
        return steps | {margin: margins.step(role) for role, margin in self.roles.items()}

    def predictions(self, trials: Trials, values: Values, n: int) -> Values:
        if self.learner is None:
            return super().predictions(trials, values, n)
        return self.learner.predictions(trials, values, n)

    def over_guessing(self, trials: Trials, values: Values, n: int) -> np.ndarray | None:
        return None if self.learner is None else self.learner.over_guessing(trials, values, n)

    def stan_twin(self, trials: Trials) -> StanTwin:
        if SECOND in self.roles:
            raise InputError(
                "A rating together with a binary response has no Stan program. Choose another "
                "sampler."
            )
        data: dict[str, Any] = {"K": 0, "F": 0, "response_options": [0] * 3, "attention_scale": 0}
        if self.learner is not None:
            program, data = self.learner.stan_twin(trials)
            if program != "prototype":
                raise InputError(
                    f"The {self.learner.name} model with ratings or times has no Stan program. "
                    "Choose another sampler."
                )
        copula = Copula.of(self, trials)
        data |= copula.stan_data(self.space(trials.layout).parameters)
        data["time"] = np.nan_to_num(
            trials.column("rt") if TIME in self.roles else copula.seen.time
        )
        data["log_time"] = int(self.rt_margin == "lognormal")
        data["cutpoint_sign"] = -1 if self.binary else 1
        return StanTwin("confidence", data)

    # Simulation.

    def default_task(self) -> Task:
        return Task.without_stimuli() if self.learner is None else self.learner.default_task()

    def task_layout(self, task: Task) -> Layout:
        if self.learner is not None:
            layout = self.learner.task_layout(task)
        elif task.scenario != "static":
            raise InputError(f"The scenario {task.scenario!r} needs a learner=, or use 'static'.")
        else:
            layout = Layout(categories=("0", "1") if self.binary else ())
        return replace(layout, levels=self._labels if "confidence" in self._margins else ())

    def generate(self, task: Task, values: Values, streams: Streams) -> Trials:
        layout = self.task_layout(task)
        if self.learner is None:
            trials = task.trials(len(streams))
        else:
            trials = self.learner.generate(task, values, streams)
        blank = np.zeros(len(trials), np.int16)
        columns: dict[str, Any] = {
            "response" if margin == "binary" else margin: blank + (margin == "rt")
            for margin in self._margins
        }
        if self.binary == "accuracy":
            columns["feedback"] = streams.fork("feedback").uniform(task.n_trials).ravel() > 0.5
        own = {p.column: p for each in self.terms.values() for p in each}
        if drawn := [p for column, p in own.items() if column not in layout.features]:
            columns["table"] = pd.DataFrame(
                {p.column: p.draw(streams, task.n_trials) for p in drawn}
            )
        return self._redraw(replace(trials, layout=layout, **columns), values, streams)

    def replay(self, trials: Trials, values: Values, streams: Streams) -> Trials:
        if self.learner is not None:
            trials = self.learner.replay(trials, values, streams)
        return self._redraw(trials, values, streams)

    def _redraw(self, trials: Trials, values: Values, streams: Streams) -> Trials:
        """New outcomes wherever the trials have one that counts."""
        margins = self._margins_at(trials, values, 1)
        drawn = margins.draw(streams.fork("copula"), binary=SECOND in self.roles)
        columns: dict[str, Any] = {}
        for role, margin in self.roles.items():
            if role == TIME:
                new = np.where(np.isnan(margins.seen.time), np.nan, self._times(drawn[TIME]))
                columns["rt"] = new
                continue
            new = drawn[role]
            if margin == "binary" and self.binary == "accuracy":
                new = (trials.column("feedback") + 1 - new) % len(trials.layout.categories)
            new = np.where(margins.seen.codes[:, role] == ABSENT, ABSENT, new)
            columns["response" if margin == "binary" else margin] = new
        return replace(trials, **columns)

    def statistics(self, trials: Trials, observed: Trials) -> list[Statistic]:
        found = [] if self.learner is None else self.learner.statistics(trials, observed)
        margins = {*self._margins, *(() if self.learner is None else ["binary"])}
        outcomes = {margin: self.outcome(trials, margin) for margin in margins}
        return found + rating_statistics(trials, observed, outcomes, self.binary or "accuracy")


def _pieces(trials: Trials, n: int) -> Iterator[tuple[Trials, tuple[slice, slice]]]:
    """Some subjects' trials and a block of ``[J, n]``, few enough to hold a term for each."""
    lanes, subjects = len(WIDE), trials.n_subjects
    if len(trials) * min(n, lanes) > POINTWISE_CELLS:
        subjects = max(POINTWISE_CELLS // (lanes * int(trials.counts.max())), 1)
    for who in slices(trials.n_subjects, subjects):
        some = trials if subjects >= trials.n_subjects else trials.take(who)
        for part in slices(n, max(POINTWISE_CELLS // 8 // max(len(some), 1) // lanes, 1) * lanes):
            yield some, (who, part)
