"""Rounds in which a whole population is simulated and fitted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastproto.inference.fitting import infer
from fastproto.inference.posterior import reported
from fastproto.kernels.streams import Streams
from fastproto.models.covariates import code_covariates
from fastproto.models.parameters import Values
from fastproto.models.population import Hyperparameters
from fastproto.models.simulation import draw_population, simulate_population, two_groups
from fastproto.studies.estimation import LOG_LIKELIHOOD, Estimation, rank
from fastproto.studies.rounds import Columns

_PRIOR_DRAWS = 8192


@dataclass(frozen=True, kw_only=True, eq=False)
class PopulationEstimation(Estimation):
    """One population a round. Its parameters are recorded, and those of its first subject.

    Subjects of one population are not independent, so one a round keeps ranks and errors honest.

    Attributes:
        effect: the difference between two groups of subjects, as in `simulate`.
    """

    subjects: int
    effect: Mapping[str, Any] | None = None

    @property
    def batch(self) -> int:
        return 1

    @property
    def lists_plain_scale(self) -> bool:
        return False  # the prior of exp(mean + sd·z) has no variance to contract

    def prior_draws(self) -> Values:
        design = code_covariates(self.subjects, two_groups(self.subjects, self.effect))
        population = Hyperparameters(self.fit_model, self.layout, design)
        stream = Streams.from_seed(0, 1)
        coefficients, sd = population.split(population.draw(stream, _PRIOR_DRAWS)[0])
        z = stream.fork("subject").split(_PRIOR_DRAWS).normal(population.space.dimension)
        first = population.design[0] @ coefficients + sd[:, population.sd_of] * z
        return population.prior_rows | reported(self.fit_model, self.layout, first)

    def _population(self, rounds: np.ndarray) -> dict[str, Any]:
        """The arguments that make the population of this one round."""
        point = {} if self.grid is None else self.grid[rounds]
        return {
            "model": self.model,
            "task": self.task,
            "stream": self.streams(rounds),
            "subjects": self.subjects,
            "params": {name: value[0] for name, value in point.items()},
            "effect": self.effect,
        }

    def truths(self, rounds: np.ndarray) -> Values:
        shared, values = draw_population(**self._population(rounds))
        own = self.model.report(self.layout, values)
        return {name: np.atleast_1d(x)[:1] for name, x in (shared | own).items()}

    def measure(self, rounds: np.ndarray) -> Columns:
        stream, recipe = self.streams(rounds), self._population(rounds)
        trials = simulate_population(**recipe)
        fitted = self.fit_model.settle(trials)
        posterior = infer(
            fitted,
            trials,
            stream.fork("fit").split(self.subjects),
            pooling="partial",
            covariates=list(two_groups(self.subjects, self.effect)),
            sampler=self.sampler,
            draws=self.draws,
        )
        draws = {name: x[None] for name, x in posterior.population.items()}
        draws |= reported(fitted, trials.layout, posterior.theta[:1])
        columns = self.compare(self.truths(rounds), draws, stream)
        if self.ranked:
            _, values = draw_population(**recipe)
            scores = self.scores(trials, values, fitted, posterior).sum(axis=0, keepdims=True)
            columns[f"rank_{LOG_LIKELIHOOD}"] = rank(scores[:, 0], scores[:, 1:], stream)
        checks = (posterior.diagnostics, posterior.population_diagnostics)
        ess = np.min([each.ess.min() for each in checks if each is not None], keepdims=True)
        return columns | {"ess": ess, "converged": posterior.converged.all(keepdims=True)}
