"""Complete pooling: one set of values for everyone, fitted as if all trials were one subject's."""

from dataclasses import replace

import numpy as np

from fastproto.data.trials import Trials
from fastproto.inference.convergence import RULES, Diagnostics
from fastproto.inference.posterior import Posterior, reported
from fastproto.models.population import Population


def as_one_subject(trials: Trials) -> Trials:
    """Every subject's series, as the series of a single subject."""
    everyone = np.array(["(everyone)"], object)
    return replace(trials, subjects=everyone, offsets=trials.offsets[[0, -1]], truth=None)


def for_everyone(single: Posterior, population: Population) -> Posterior:
    """The posterior of `as_one_subject`, as that of a population whose subjects do not differ."""
    (hyper,), subjects = single.theta, len(population.design)
    names = list(reported(population.model, population.layout, hyper[:1]))
    columns = [names.index(row.parameter) for row in population.rows.values()]
    checks = single.diagnostics
    return Posterior(
        theta=single.theta.repeat(subjects, axis=0),
        diagnostics=Diagnostics.concatenate([checks] * subjects),
        log_evidence=np.full(subjects, np.nan),
        energy=single.energy,
        population=population.report(hyper),
        hyper=hyper,
        population_diagnostics=replace(
            checks, **{name: getattr(checks, name)[:, columns] for name in RULES}
        ),
    )
