"""Fitting: choosing a sampler, spreading subjects over threads, and saying when a fit fails."""

import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from fastproto import limits
from fastproto.data.trials import Trials
from fastproto.errors import ConvergenceWarning, InputError, require_choice, require_count
from fastproto.inference.posterior import CHAINS, Posterior
from fastproto.inference.result import Fit
from fastproto.kernels.streams import Streams, resolve_seed
from fastproto.models.model import Model, require_model
from fastproto.models.population import POOLINGS, Population
from fastproto.parallel import slices, thread_map, worker_count


class Sampler(NamedTuple):
    """A module of this package with ``sample(model, trials, streams, draws)``.

    Attributes:
        batched: whether it takes chunks of subjects, on several threads. If not, it gets one
            subject at a time on the calling thread, where Ctrl-C reaches it.
        pools: whether it has ``sample_population(population, streams, draws)``, for one stream.
        options: which of the keywords ``workers`` and ``progress`` those functions take.
    """

    module: str
    batched: bool = False
    pools: bool = False
    options: tuple[str, ...] = ()

    def run(self, function: str, *arguments: Any, **offered: Any) -> Posterior:
        module = import_module(f"fastproto.inference.{self.module}")
        options = {name: value for name, value in offered.items() if name in self.options}
        posterior: Posterior = getattr(module, function)(*arguments, **options)
        return posterior


_SAMPLERS = {
    "importance": Sampler("samplers.importance", batched=True),
    "emcee": Sampler("samplers.ensemble", options=("workers",)),
    "gibbs": Sampler("samplers.gibbs", pools=True, options=("workers", "progress")),
    "nuts": Sampler("samplers.nuts", pools=True, options=("workers", "progress")),
    "stan": Sampler("stan.sampler", pools=True, options=("workers",)),
}
SAMPLERS = ("auto", *_SAMPLERS)
_LADDER = ("importance", "nuts", "emcee")  # what "auto" tries, for each subject still failing


def fit(
    model: Model,
    trials: Trials,
    *,
    pooling: str = "none",
    covariates: Sequence[str] = (),
    sampler: str = "auto",
    draws: int = 4000,
    seed: int | None = None,
    workers: int | None = None,
) -> Fit:
    """Fit a model to each subject's trials.

    A fit that fails its convergence checks is returned with a `ConvergenceWarning`.

    Args:
        pooling: ``"partial"`` fits the subjects as members of one population.
        covariates: subject-level columns, of groups or numbers, that shift the population means.
        sampler: ``"auto"`` takes importance sampling, then NUTS and then emcee for any subject
            whose checks fail, and NUTS for a population. Or name one of those, or ``"stan"``.
        draws: posterior draws to keep for each subject.
        seed: the same seed gives the same fit for any `workers`. By default a fresh one is
            drawn, and recorded in the fit.
        workers: threads to use; by default one per core.
    """
    require_model(model)
    model, seed = model.settle(trials), resolve_seed(seed)
    covariates = _column_names(covariates)
    if covariates and not model.space(trials.layout).dimension:
        raise InputError(f"{model} has no free parameter for covariates to shift. Leave them out.")
    posterior = infer(
        model,
        trials,
        Streams.from_seed(seed, trials.n_subjects).fork("fit"),
        pooling=pooling,
        covariates=covariates,
        sampler=sampler,
        draws=draws,
        workers=workers,
        progress="fitting",
    )
    result = Fit(
        model=model,
        trials=trials,
        posterior=posterior,
        seed=seed,
        sampler=sampler,
        pooling=pooling,
        covariates=covariates,
    )
    if not result.converged:
        warnings.warn(result.verdict(), ConvergenceWarning, stacklevel=2)
    return result


def infer(
    model: Model,
    trials: Trials,
    streams: Streams,
    *,
    pooling: str = "none",
    covariates: Sequence[str] = (),
    sampler: str = "auto",
    draws: int = 4000,
    workers: int | None = 1,
    progress: str | None = None,
) -> Posterior:
    """The draws behind `fit`, without a warning, for a settled model and a stream per subject.

    Without pooling, a subject's posterior depends on its own trials and stream alone.
    """
    require_choice("sampler", sampler, SAMPLERS)
    require_choice("pooling", pooling, POOLINGS)
    require_draws(draws)
    d = model.space(trials.layout).dimension
    if (cells := trials.n_subjects * draws * d) > limits.POSTERIOR_CELLS:
        raise InputError(
            f"Subjects times draws times parameters is limited to {limits.POSTERIOR_CELLS:,}; "
            f"got {cells:,}. Lower draws, or fit fewer subjects at a time."
        )
    if covariates and pooling == "none":
        raise InputError("covariates shift the means of a population. Add pooling='partial'.")
    options = {"workers": worker_count(workers), "progress": progress}
    if pooling == "partial":
        pooled = [name for name, entry in _SAMPLERS.items() if entry.pools]
        require_choice("With pooling='partial', sampler", sampler, ["auto", *pooled])
        population = Population(model, trials, covariates)
    if not d:  # nothing to sample, and the evidence is exact
        return _each_subject("importance", model, trials, streams, draws, **options)
    if pooling == "partial":
        entry = _SAMPLERS["nuts" if sampler == "auto" else sampler]
        stream = streams[:1].fork("population")
        return entry.run("sample_population", population, stream, draws, **options)
    first, *stronger = _LADDER if sampler == "auto" else [sampler]
    posterior = _each_subject(first, model, trials, streams, draws, **options)
    for name in stronger:
        if len(failed := np.flatnonzero(~posterior.converged)):
            own = streams[failed].fork(name)
            posterior.put(
                failed, _each_subject(name, model, trials.take(failed), own, draws, **options)
            )
    return posterior


def require_draws(draws: int) -> int:
    """Return `draws` if every sampler can keep that many."""
    if require_count("draws", draws, least=1000, most=limits.DRAWS) % CHAINS:
        raise InputError(f"draws must be a multiple of {CHAINS}; got {draws}.")
    return int(draws)


def _each_subject(
    name: str, model: Model, trials: Trials, streams: Streams, draws: int, **options: Any
) -> Posterior:
    sampler, subjects = _SAMPLERS[name], trials.n_subjects
    workers, progress = options["workers"], options["progress"]

    def run(part: slice) -> Posterior:
        some = trials if part.stop - part.start == subjects else trials.take(part)
        return sampler.run("sample", model, some, streams[part], draws, workers=workers)

    if sampler.batched:
        size = subjects if workers == 1 and not progress else -(-subjects // 32)
        parts = thread_map(run, slices(subjects, size), workers=workers, progress=progress)
    else:
        label = progress and f"{progress} ({name})"
        parts = thread_map(run, slices(subjects, 1), workers=1, progress=label)
    return parts[0] if len(parts) == 1 else Posterior.concatenate(parts)


def _column_names(covariates: Any) -> tuple[str, ...]:
    names = [covariates] if isinstance(covariates, str) else covariates
    if names is None:
        return ()
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"covariates must be a list of column names; got {covariates!r}.")
    return tuple(names)
