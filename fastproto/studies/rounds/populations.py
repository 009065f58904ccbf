"""Replications in which a whole population is simulated and fitted."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, Literal

import numpy as np

from fastproto.data.trials import Trials
from fastproto.inference.fitting import infer
from fastproto.inference.posterior import reported
from fastproto.kernels.streams import Streams
from fastproto.models.effects.covariates import design_for
from fastproto.models.model import Model
from fastproto.models.parameters import Values
from fastproto.models.population import Hyperparameters
from fastproto.models.population.structure import Structure
from fastproto.models.simulation import (
    draw_population,
    simulate_agents,
    two_groups,
    with_covariates,
)
from fastproto.studies.rounds import ReplicationColumns
from fastproto.studies.rounds.estimation import LOG_LIKELIHOOD, Estimation, rank
from fastproto.studies.rounds.fitted import Cohort, FittedPopulation, subject_of

FROM_PRIOR: Final = "from the prior"  # in place of an effect
_PRIOR_DRAWS = 8192

type Effect = Mapping[str, Any] | Literal["from the prior"] | None


@dataclass(frozen=True, kw_only=True, eq=False)
class PopulationEstimation(Estimation):
    """One population per replication. Its parameters and its first subject's are recorded.

    Subjects of one population are not independent, so each replication records only one. That keeps
    the ranks and the Monte Carlo errors valid.

    Attributes:
        structure: the pooling options, of both the simulation and the fit.
        cohort: the real subjects whose covariates are copied, if there are any.
        effect: the difference between two groups of subjects, as in `simulate`, or `FROM_PRIOR`.
        fitted_population: the posterior from which the populations come, in place of the prior.
    """

    subjects: int
    structure: Structure
    cohort: Cohort | None = None
    effect: Effect = None
    fitted_population: FittedPopulation | None = None

    @property
    def batch(self) -> int:
        return 1

    @property
    def lists_plain_scale(self) -> bool:
        return False  # the prior of exp(mean + sd·z) has no variance to contract

    @cached_property
    def _columns(self) -> dict[str, Any]:
        """The subjects' covariates."""
        cohort, size = self.cohort, self.subjects
        return cohort.covariates_of(size) if cohort else two_groups(size, self.effect)

    def _hyperparameters(self, model: Model) -> Hyperparameters:
        each = np.arange(self.subjects + 1)
        rows = Trials(layout=self.layout, subjects=each[1:], offsets=each, restart=each[1:] > 0)
        rows = with_covariates(rows, self._columns)
        design = design_for(rows, self.structure.covariates)
        return Hyperparameters(model, self.layout, design, self.structure, rows)

    @cached_property
    def _population(self) -> Hyperparameters:
        return self._hyperparameters(self.model)

    def prior_draws(self) -> Values:
        population = self._hyperparameters(self.fit_model)
        stream = Streams.from_seed(0, 1)
        hyper = population.draw(stream, _PRIOR_DRAWS)[0]
        z = stream.fork("subject").split(_PRIOR_DRAWS).normal(population.space.dimension)
        first = population.subjects(hyper, z, population.design[0])
        return population.prior_rows | reported(self.fit_model, self.layout, first)

    def _draw(self, rounds: np.ndarray) -> tuple[dict[str, float], Values]:
        """The population of this one replication, and its subjects' values."""
        point = {} if self.grid is None else self.grid[rounds]
        stream, fitted = self.streams(rounds), self.fitted_population
        return draw_population(
            self._population,
            stream,
            params={name: value[0] for name, value in point.items()},
            effect=None if self.effect == FROM_PRIOR else self.effect,
            hyper=None if fitted is None else fitted.draw(self._population, self.cohort, stream),
            argument="params" if self.grid is None else self.grid.argument,
        )

    def truths(self, rounds: np.ndarray) -> Values:
        shared, values = self._draw(rounds)
        own = self.model.report(self.layout, values)
        return {name: np.atleast_1d(x)[:1] for name, x in (shared | own).items()}

    def measure(self, rounds: np.ndarray) -> ReplicationColumns:
        stream = self.streams(rounds)
        _, values = self._draw(rounds)
        size = self.subjects
        numbers = subject_of(rounds * size + np.arange(size), self.task.n_sequences)
        if self.cohort:
            numbers = self.cohort.source_subjects(size)
        agents = simulate_agents(
            self.model, self.task.for_agents(numbers), values, stream.split(size)
        )
        trials = with_covariates(agents, self._columns)
        fitted = self.fit_model.resolve(trials)
        posterior = infer(
            fitted,
            trials,
            stream.fork("fit").split(size),
            structure=self.structure,
            sampler=self.sampler,
            draws=self.draws,
        )
        draws = {name: x[None] for name, x in posterior.population.items()}
        draws |= reported(fitted, trials.layout, posterior.theta[:1])
        columns = self.compare(self.truths(rounds), draws, stream)
        if self.ranked:
            scores = self.scores(trials, values, fitted, posterior).sum(axis=0, keepdims=True)
            columns[f"rank_{LOG_LIKELIHOOD}"] = rank(scores[:, 0], scores[:, 1:], stream)
        checks = (posterior.diagnostics, posterior.population_diagnostics)
        ess = np.min([each.ess.min() for each in checks if each is not None], keepdims=True)
        return columns | {"ess": ess, "converged": posterior.converged.all(keepdims=True)}
