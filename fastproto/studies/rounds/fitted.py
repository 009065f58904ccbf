"""True values drawn from a fit's posterior, in place of the prior."""

import hashlib
import math
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Self

import numpy as np
import pandas as pd

from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.inference.fitting import fit as fit_model
from fastproto.inference.result import Fit
from fastproto.kernels.streams import Streams
from fastproto.models.model import Model
from fastproto.models.population import Hyperparameters
from fastproto.models.population.structure import Structure
from fastproto.models.simulation import task_for
from fastproto.parallel import LOG

_DRAWS = 500  # kept of each posterior, since every chunk of work carries them


def model_and_task(source: Model | Fit, task: Task | Trials | None) -> tuple[Model, Task]:
    """The settled model of a study, and its task. A fit brings its own trials and feature scale."""
    if not isinstance(source, Fit):
        task = task_for(source, task)
        return source.settle_task(task), task
    fitted = source.trials.layout
    task = task_for(source.model, source.trials if task is None else task)
    if sorted(task.layout.features) == sorted(fitted.features):
        task = task.on_scale(fitted)
    model = source.model.settle_task(task)
    old, new = (
        ", ".join(name for p, _ in model.space(layout).free for name in p.names)
        for layout in (fitted, model.task_layout(task))
    )
    if old != new:
        raise InputError(f"The fit has values for {old}, and this task needs them for {new}.")
    return model, task


def subject_of(numbers: np.ndarray, subjects: int) -> np.ndarray:
    """Whose turn each round or agent is. All come once a cycle, and a short run has a fair mix."""
    step = next(x for x in count(round(0.618 * subjects)) if math.gcd(x, subjects) == 1)
    return numbers % subjects * step % subjects


def fit_record(*fits: Fit) -> dict[str, Any] | None:
    """What tells these fits of one set of trials from others."""
    if not fits:
        return None
    draws = b"".join(_thinned(fit.posterior.theta, 1).astype("<f4").tobytes() for fit in fits)
    blocks = all(", block " in str(label) for label in fits[0].trials.subjects)  # from `classify`
    return ({"unit": "block"} if blocks else {}) | {
        "digest": hashlib.sha256(draws).hexdigest(),
        "subjects": fits[0].trials.n_subjects,
        "pooled": any(fit.pooling == "partial" for fit in fits),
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
        return self.theta[subjects, _any_draw(streams, self.theta.shape[1])]


@dataclass(frozen=True, eq=False)
class FittedPopulation:
    """Draws of a population's posterior, from which new subjects come.

    Attributes:
        coefficients: [S, C, d].
        covariance: [S, k] in its unconstrained form.
        design: [J, C] the fitted subjects' coded covariates.
        structure: the fit's pooling options, with its covariates only if they are kept.
        columns: a row for each fitted subject, of the columns that do not change within one.
    """

    coefficients: np.ndarray
    covariance: np.ndarray
    design: np.ndarray
    structure: Structure
    columns: pd.DataFrame

    @classmethod
    def of(cls, fit: Fit, *, with_covariates: bool, workers: int | None) -> Self:
        """The population of a fit, which is pooled first if it was not."""
        if fit.population is None:
            LOG.info("Pooling the fit's subjects, to learn the population that they come from.")
            fit = fit_model(
                fit.model, fit.trials, pooling="partial", seed=fit.seed, workers=workers
            )
        assert fit.population is not None and fit.posterior.hyper is not None
        coefficients, covariance = fit.population.split(_thinned(fit.posterior.hyper, 0))
        design = fit.population.design
        if not (with_covariates and fit.covariates):
            average = design.mean(axis=0, keepdims=True) @ coefficients
            structure = replace(fit.structure, covariates=(), targets={})
            return cls(average, covariance, design[:, :1], structure, pd.DataFrame())
        assert fit.trials.table is not None
        by_subject = fit.trials.table.groupby(fit.trials.owner)
        columns = by_subject.first().loc[:, (by_subject.nunique() <= 1).all()]
        return cls(coefficients, covariance, design, fit.structure, columns)

    def turns(self, subjects: int) -> np.ndarray:
        """The fitted subject whose covariates each new one has. Groups keep their shares."""
        order = np.lexsort(self.design.T)
        return order[(2 * np.arange(subjects) + 1) * len(order) // (2 * subjects)]

    def covariates_of(self, subjects: int) -> dict[str, Any]:
        return {name: x.array.take(self.turns(subjects)) for name, x in self.columns.items()}

    def draw(self, population: Hyperparameters, stream: Streams) -> np.ndarray:
        """hyper[h] for a population whose covariates may be coded on another scale."""
        (s,) = _any_draw(stream, len(self.covariance))
        means = self.design[self.turns(len(population.design))] @ self.coefficients[s]
        return population.join(np.linalg.lstsq(population.design, means)[0], self.covariance[s])


def _thinned(draws: np.ndarray, axis: int) -> np.ndarray:
    return draws.take(np.arange(_DRAWS) * draws.shape[axis] // _DRAWS, axis=axis)


def _any_draw(streams: Streams, draws: int) -> np.ndarray:
    return (streams.fork("posterior").uniform(1)[:, 0] * draws).astype(int)
