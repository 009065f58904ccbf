"""True values drawn from a fit's posterior, in place of the prior."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Self

import numpy as np
import pandas as pd

from fastproto.blocks import evenly_spaced
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.inference.fitting import fit as fit_model
from fastproto.inference.group_table import has_intervals
from fastproto.inference.result import Fit
from fastproto.kernels.streams import Streams
from fastproto.models.effects.covariates import design_for
from fastproto.models.model import Model
from fastproto.models.population import Hyperparameters
from fastproto.models.population.structure import INDEPENDENT, UNPOOLED, Structure
from fastproto.models.simulation import task_for
from fastproto.parallel import LOG

_DRAWS = 500  # draws kept of each posterior, since they are sent with every chunk


def model_and_task(
    source: Model | Fit, task: Task | Trials | None, structure: Structure = UNPOOLED
) -> tuple[Model, Task]:
    """The resolved model of a study, and its task. A fit brings its trials and feature scale."""
    if not isinstance(source, Fit):
        return structure.resolve_task(source, task_for(source, task))
    fitted = source.trials.layout
    task = task_for(source.model, source.trials if task is None else task)
    if sorted(task.layout.features) == sorted(fitted.features):
        task = task.on_scale(fitted)
    model, task = source.structure.resolve_task(source.model, task)
    old, new = (
        ", ".join(name for p, _ in model.space(layout).free for name in p.names)
        for layout in (fitted, model.task_layout(task))
    )
    if old != new:
        raise InputError(f"The fit has values for {old}, and this task needs them for {new}.")
    return model, task


def subject_of(numbers: np.ndarray, subjects: int) -> np.ndarray:
    """The subject of each replication. Each cycle visits all of them, in a well-mixed order."""
    step = next(x for x in count(round(0.618 * subjects)) if math.gcd(x, subjects) == 1)
    return numbers % subjects * step % subjects


def fit_record(*fits: Fit) -> dict[str, Any] | None:
    """A record that identifies these fits, which share one set of trials."""
    if not fits:
        return None
    draws = b"".join(_thinned(fit.posterior.theta, 1).astype("<f4").tobytes() for fit in fits)
    blocks = all(", block " in str(label) for label in fits[0].trials.subjects)  # from `classify`
    return ({"unit": "block"} if blocks else {}) | {
        "digest": hashlib.sha256(draws).hexdigest(),
        "subjects": fits[0].trials.n_subjects,
        "pooled": any(fit.pooling != "none" for fit in fits),
        "converged": all(fit.converged for fit in fits),
    }


@dataclass(frozen=True, eq=False)
class FittedSubjects:
    """Draws ``theta[J, S, d]`` of each subject's posterior."""

    theta: np.ndarray

    @classmethod
    def of(cls, fit: Fit | None) -> Self | None:
        return None if fit is None else cls(_thinned(fit.posterior.theta, 1))

    def draw(self, subjects: np.ndarray, streams: Streams) -> np.ndarray:
        """theta[rounds, d], for each round's subject and stream."""
        return self.theta[subjects, random_draw_index(streams, self.theta.shape[1])]


@dataclass(frozen=True, eq=False)
class Cohort:
    """Real subjects, whose covariates simulated ones copy.

    Attributes:
        design: [J, C] their coded covariates.
        columns: a row for each, of the columns that do not change within a subject.
    """

    design: np.ndarray
    columns: pd.DataFrame

    @classmethod
    def of(cls, trials: Trials, covariates: Sequence[str]) -> Self:
        design = design_for(trials, covariates).matrix
        assert trials.table is not None
        by_subject = trials.table.groupby(trials.owner)
        return cls(design, by_subject.first().loc[:, (by_subject.nunique() <= 1).all()])

    def source_subjects(self, subjects: int) -> np.ndarray:
        """The real subject whose covariates each new one has. Groups keep their shares."""
        order = np.lexsort(self.design.T)
        return order[(2 * np.arange(subjects) + 1) * len(order) // (2 * subjects)]

    def covariates_of(self, subjects: int) -> dict[str, Any]:
        return {
            name: x.array.take(self.source_subjects(subjects)) for name, x in self.columns.items()
        }


@dataclass(frozen=True, eq=False)
class FittedPopulation:
    """Draws of a population's posterior, from which new subjects come.

    Attributes:
        coefficients: [S, C, d], or [S, 1, d] for the average subject if covariates are left out.
        covariance: [S, k] in its unconstrained form.
    """

    coefficients: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, fit: Fit, *, with_covariates: bool) -> Self:
        assert fit.population is not None and fit.posterior.hyper is not None
        coefficients, covariance = fit.population.split(_thinned(fit.posterior.hyper, 0))
        if not with_covariates:
            coefficients = fit.population.design.mean(axis=0, keepdims=True) @ coefficients
        return cls(coefficients, covariance)

    def draw(
        self, population: Hyperparameters, cohort: Cohort | None, stream: Streams
    ) -> np.ndarray:
        """hyper[h] for a population whose covariates may be coded on another scale."""
        (s,) = random_draw_index(stream, len(self.covariance))
        size = len(population.design)
        design = (
            np.ones((size, 1)) if cohort is None else cohort.design[cohort.source_subjects(size)]
        )
        means = design @ self.coefficients[s]
        return population.join(np.linalg.lstsq(population.design, means)[0], self.covariance[s])


def pooled_like(fit: Fit, asked: Structure, workers: int | None) -> Fit:
    """The fit, made again if it lacks the pooling or an option that was asked for."""
    options = (fit.structure if fit.pooling == asked.pooling else asked).options()
    options |= {name: value for name, value in asked.options().items() if value}
    if (structure := Structure.read(**options)) == fit.structure:
        return fit
    LOG.info("Pooling the fit's subjects, to learn the population that they come from.")
    group = fit.group_fit(workers=workers) if structure == INDEPENDENT else fit
    if group is not fit and has_intervals(group):
        return group
    # A full fit may run for longer than the group fit, and warns if it does not converge.
    return fit_model(fit.model, fit.trials, **options, seed=fit.seed, workers=workers)


def _thinned(draws: np.ndarray, axis: int) -> np.ndarray:
    return draws.take(evenly_spaced(draws.shape[axis], _DRAWS), axis=axis)


def random_draw_index(streams: Streams, draws: int) -> np.ndarray:
    """The index of one of so many posterior draws, for each stream."""
    return (streams.fork("posterior").uniform(1)[:, 0] * draws).astype(int)
