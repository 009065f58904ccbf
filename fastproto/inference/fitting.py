"""Fitting: choosing a sampler, distributing subjects over threads, and falling back on failure."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from fastproto import limits
from fastproto.blocks import slices
from fastproto.data.trials import Trials
from fastproto.errors import ConvergenceWarning, InputError, require_choice, require_count
from fastproto.inference.complete_pooling import as_one_subject, for_everyone
from fastproto.inference.density import LogPosterior, require_defined
from fastproto.inference.posterior import CHAINS, OverBudgetError, Posterior
from fastproto.inference.result import Fit
from fastproto.inference.samplers.evidence import bridge_sample
from fastproto.inference.samplers.importance import batches
from fastproto.inference.samplers.search.checking import with_search_gaps
from fastproto.inference.samplers.search.ruggedness import is_rugged
from fastproto.kernels.streams import Streams, resolve_seed
from fastproto.models.effects.covariates import design_for
from fastproto.models.model import Model, require_model
from fastproto.models.population import Population
from fastproto.models.population.structure import UNPOOLED, Covariates, Names, Structure
from fastproto.parallel import one_blas_thread, thread_map, watching, worker_count


class Sampler(NamedTuple):
    """A sampler's module, which is imported on first use to keep start-up fast.

    Attributes:
        module: its name within `fastproto.inference`.
        poolings: for "none" the module defines ``sample(model, trials, streams, draws)``, and for
            "partial" it defines ``sample_population(population, stream, draws)``.
        batched: whether it takes batches of subjects, on several threads, and returns their
            evidence. If not, it gets one subject at a time on the calling thread, so that Ctrl-C
            interrupts it.
        options: the keywords that it accepts: ``workers``; ``progress``, the label of a progress
            bar; ``persist``, false to give up early on a difficult subject; ``float32``, the
            subjects for whom it may use single precision; and ``bounded``, true to stop, or to
            raise `OverBudgetError`, instead of running for very long.
    """

    module: str
    poolings: tuple[str, ...] = ("none", "partial")
    batched: bool = False
    options: tuple[str, ...] = ()

    def run(self, function: str, *arguments: Any, **offered: Any) -> Posterior:
        module = import_module(f"fastproto.inference.{self.module}")
        options = {name: value for name, value in offered.items() if name in self.options}
        posterior: Posterior = getattr(module, function)(*arguments, **options)
        return posterior


_PARALLEL_OPTIONS = ("workers", "progress")
_SAMPLERS = {
    "importance": Sampler(
        "samplers.importance", ("none",), batched=True, options=("persist", "float32")
    ),
    "smc": Sampler("samplers.smc", ("none",), options=_PARALLEL_OPTIONS),
    "emcee": Sampler("samplers.ensemble", ("none",), options=_PARALLEL_OPTIONS),
    "gibbs": Sampler("samplers.gibbs", ("partial",), options=_PARALLEL_OPTIONS),
    "nuts": Sampler("samplers.nuts", options=(*_PARALLEL_OPTIONS, "bounded")),
    "stan": Sampler("stan.sampler", options=("workers",)),
}
SAMPLERS = ("auto", *_SAMPLERS)
# Up to these dimensions, each sampler is faster than the one that takes its place.
_MOST_FOR_EMCEE, _MOST_FOR_IMPORTANCE, _MOST_FOR_GIBBS = 8, 24, 32
# No fallback where a search has missed part of the posterior. These samplers would start from such
# a search and be checked against another, so they could pass with the same part missing.
_LOCAL_SAMPLERS = ("emcee", "nuts")
_SEARCH_POINTS = 25_000  # about what the search of a rugged likelihood evaluates
_PROBES = 32  # the numbers of prior points and subjects at which a model is fingerprinted


def fit(
    model: Model,
    trials: Trials,
    *,
    pooling: str = "none",
    covariates: Covariates = (),
    correlated: bool | Names = False,
    shared: Names = (),
    reliability: str | None = None,
    sampler: str = "auto",
    draws: int = 4000,
    seed: int | None = None,
    workers: int | None = None,
) -> Fit:
    """Sample the posterior of a model's parameters, for each subject or hierarchically.

    A fit that fails its convergence checks is returned with a `ConvergenceWarning`.

    Args:
        model: the model, such as ``fp.Prototype()``.
        trials: the result of `read_trials` or `simulate`.
        pooling: ``"none"`` fits each subject separately, ``"partial"`` fits a hierarchical model
            with a normal population, and ``"complete"`` fits one set of values to everyone.
        covariates: between-subject columns, categorical or numeric, that shift the population
            means. A dict gives the columns of each parameter, as in ``{"log_r": ["age"]}``.
        correlated: the parameters that may be correlated over subjects, or True for all scalars.
        shared: the parameters that have one value for all subjects.
        reliability: a column of sessions. Each parameter's correlation between them is estimated.
        sampler: ``"auto"`` starts with the fastest sampler for the model, and falls back to another
            if the checks fail. The samplers are ``"importance"`` (adaptive importance sampling),
            ``"smc"`` (sequential Monte Carlo) and ``"emcee"`` without pooling, ``"gibbs"`` with it,
            and ``"nuts"`` and ``"stan"`` for either.
        draws: the number of posterior draws to keep: a multiple of 4, from 1,000 to 1,000,000.
        seed: the same seed gives the same fit for any `workers`, and independent draws for other
            trials or another model. By default a new one is drawn, which the fit records.
        workers: the number of threads; by default one per core.

    Returns:
        A `Fit`.

    Examples:
        >>> fp.fit(fp.Prototype(), trials, seed=1).summary()
        >>> fp.fit(fp.Prototype(), trials, pooling="partial", seed=1)  # doctest: +SKIP

    References:
        Vehtari, A., Simpson, D., Gelman, A., Yao, Y., & Gabry, J. (2024). Pareto smoothed
        importance sampling. Journal of Machine Learning Research, 25(72), 1–58.

        Hoffman, M. D., & Gelman, A. (2014). The No-U-Turn sampler: Adaptively setting path lengths
        in Hamiltonian Monte Carlo. Journal of Machine Learning Research, 15, 1593–1623.
    """
    require_model(model)
    structure = Structure.read(pooling, covariates, correlated, shared, reliability)
    model, seed = structure.resolve(model, trials), resolve_seed(seed)
    posterior = infer(
        model,
        trials,
        Streams.from_seed(seed, trials.n_subjects).fork(_identity(model, trials, structure)),
        structure=structure,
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
        structure=structure,
    )
    if not result.converged:
        warnings.warn(result.verdict(), ConvergenceWarning, stacklevel=2)
    return result


@one_blas_thread
def infer(
    model: Model,
    trials: Trials,
    streams: Streams,
    *,
    structure: Structure = UNPOOLED,
    sampler: str = "auto",
    draws: int = 4000,
    workers: int | None = 1,
    progress: str | None = None,
    replications: np.ndarray | None = None,
) -> Posterior:
    """Sample as `fit` does, given a resolved model and one stream per subject. It never warns.

    Without pooling, a subject's posterior depends only on their own trials and stream, and on
    whether the job is large enough to repay compiling a float32 kernel. A study passes each
    subject's number among its `replications`, and switches to float32 at a fixed number. So its
    results depend neither on its size nor on how it is cut into chunks.
    """
    d = model.space(trials.layout).dimension
    _require_options(model, trials, structure, sampler, draws)
    options: dict[str, Any] = {"workers": worker_count(workers), "progress": progress}
    population = None if structure.pooling == "none" else Population(model, trials, structure)
    names = _sampler_order(model, trials, d, population, sampler)
    if not d:  # nothing to sample, and the evidence is exact
        return _concatenated(_each_subject("importance", model, trials, streams, draws, **options))
    if population is None:
        repaid = _repays_float32(model, trials, draws, replications)
        float32 = np.broadcast_to(repaid, trials.n_subjects)
        return _unpooled(names, model, trials, streams, draws, float32=float32, **options)
    stream = streams[:1].fork("population")
    if population.is_complete:
        single = _unpooled(names, model, as_one_subject(model, trials), stream, draws, **options)
        return for_everyone(single, population)
    return _pooled(names, population, stream, draws, **options)


def _repays_float32(
    model: Model, trials: Trials, draws: int, replications: np.ndarray | None
) -> bool | np.ndarray:
    """Whether unpooled sampling is enough work to repay compiling a float32 kernel."""
    cost = model.cost(trials) if replications is None else replications * trials.counts
    break_even, evaluations = model._float32_break_even(trials.layout), 2.0 * draws
    if replications is None and 0 < break_even - evaluations * cost <= _SEARCH_POINTS * cost:
        evaluations += _SEARCH_POINTS * is_rugged(model, trials).mean()
    return evaluations * cost >= break_even


def _pooled(
    names: Sequence[str], population: Population, stream: Streams, draws: int, **options: Any
) -> Posterior:
    """Try the samplers in turn until one converges. If none does, keep the highest ESS."""
    failed: list[Posterior] = []
    for name in names:
        if name in _LOCAL_SAMPLERS and any(x.diagnostics.missed_peaks.any() for x in failed):
            continue
        with suppress(OverBudgetError):
            found = _SAMPLERS[name].run(
                "sample_population", population, stream, draws, bounded=name != names[0], **options
            )
            model, trials = population.model, population.trials
            if name == "gibbs":  # it makes the search itself, and also samples from it
                require_defined(model, trials, found.theta)
            else:
                own = stream.split(trials.n_subjects)
                found = _check_chains(found, model, trials, own, population, **options)
            if found.converged.all():
                return found
            failed.append(found)
    return max(failed, key=lambda posterior: np.nan_to_num(posterior.least_ess))


def _unpooled(
    names: Sequence[str],
    model: Model,
    trials: Trials,
    streams: Streams,
    draws: int,
    *,
    float32: np.ndarray | None = None,
    **options: Any,
) -> Posterior:
    """Fit everyone with the first sampler, and those who still fail with each later one."""
    first, *later = names
    initial: dict[str, Any] = options | {"persist": not later, "float32": float32}
    posterior = _concatenated(_each_subject(first, model, trials, streams, draws, **initial))
    missed_peaks = np.zeros(trials.n_subjects, bool)
    for name in later:
        missed_peaks |= posterior.diagnostics.missed_peaks
        retried = ~posterior.converged
        if name in _LOCAL_SAMPLERS:
            retried &= ~missed_peaks
        if len(failed := np.flatnonzero(retried)):
            some, own = trials.take(failed), streams[failed].fork(name)
            parts = _each_subject(name, model, some, own, draws, bounded=True, **options)
            if any(finished := [part is not None for part in parts]):
                posterior.put(failed[finished], _concatenated(parts))
    return posterior


def _require_options(
    model: Model, trials: Trials, structure: Structure, sampler: str, draws: int
) -> None:
    require_choice("sampler", sampler, SAMPLERS)
    require_draws(draws)
    d = model.space(trials.layout).dimension
    if (cells := trials.n_subjects * draws * d) > limits.POSTERIOR_CELLS:
        raise InputError(
            f"Subjects times draws times parameters is limited to {limits.POSTERIOR_CELLS:,}; "
            f"got {cells:,}. Lower draws, or fit fewer subjects at a time."
        )
    if structure.covariates and not d:
        raise InputError(f"{model} has no free parameter for covariates to shift. Leave them out.")


def _sampler_order(
    model: Model, trials: Trials, d: int, population: Population | None, sampler: str
) -> list[str]:
    """The samplers to try in turn, for a model of d coordinates."""
    if population is None or (population.is_complete and d):
        kind = "none"
        order = ["emcee"] if d <= _MOST_FOR_EMCEE else ["smc", "nuts", "emcee"]
        if d <= _MOST_FOR_IMPORTANCE:
            order.insert(0, "importance")
    else:
        kind, order = "partial", ["gibbs", "nuts"] if d <= _MOST_FOR_GIBBS else ["nuts", "gibbs"]
    suitable = [name for name, entry in _SAMPLERS.items() if kind in entry.poolings]
    case = f"pooling={'none' if population is None else population.structure.pooling!r}"
    if kind == "partial" and population is not None and not population.is_independent:
        suitable.remove("nuts")
        case = "correlated, shared, reliability or covariates by parameter"
    require_choice(f"With {case}, sampler", sampler, ["auto", *suitable])
    if sampler != "auto":
        return [sampler]
    return [
        x for x in order if x in suitable and not (x == "nuts" and model.bind(trials).has_jumps)
    ]


def _identity(model: Model, trials: Trials, structure: Structure) -> str:
    """Text to mix into the seed, so that different fits with one seed are independent.

    It does not depend on the units of the trials. A model is identified by its likelihood at fixed
    points, which covers both its options and its source code.
    """
    space = model.space(trials.layout)
    few = trials.take(slice(_PROBES)) if trials.n_subjects > _PROBES else trials
    points = np.tile(space.prior_points[:_PROBES], (few.n_subjects, 1, 1))
    values = np.nan_to_num(model.bind(few).checked_likelihood(points), neginf=0)
    numbers = [
        # Weighted, so that a permutation changes it.
        np.sqrt(np.arange(1, len(x) + 1)) @ x.mean(axis=1)
        for x in (values, np.square(design_for(trials, structure.covariates).matrix + 1))
    ]
    priors = [repr(prior) for p, _ in space.free for prior in p.priors.values()]
    chosen = [*structure.correlated_in(space), *structure.shared_in(space), *structure.targets]
    return " ".join([trials.digest(), model.name, *priors, *chosen, *(f"{x:.7g}" for x in numbers)])


def require_draws(draws: int) -> int:
    """Return `draws` if every sampler can keep that many."""
    if require_count("draws", draws, least=1000, most=limits.DRAWS) % CHAINS:
        raise InputError(f"draws must be a multiple of {CHAINS}; got {draws}.")
    return int(draws)


def _each_subject(
    name: str,
    model: Model,
    trials: Trials,
    streams: Streams,
    draws: int,
    *,
    float32: np.ndarray | None = None,
    **options: Any,
) -> list[Posterior | None]:
    """The posterior of each batch or subject, and None where a `bounded` sampler gave up."""
    sampler, subjects = _SAMPLERS[name], trials.n_subjects
    workers, progress = options["workers"], options["progress"]

    def run(part: slice) -> Posterior | None:
        some = trials if part.stop - part.start == subjects else trials.take(part)
        own, single = streams[part], None if float32 is None else float32[part]
        try:
            found = sampler.run("sample", model, some, own, draws, float32=single, **options)
        except OverBudgetError:
            return None
        if sampler.batched:
            return found
        found = _check_chains(found, model, some, own)
        value, error = bridge_sample(LogPosterior(model, some), found.theta[0], own.fork("bridge"))
        return replace(found, log_evidence=np.array([value]), log_evidence_mcse=np.array([error]))

    if sampler.batched:
        parts = batches(subjects, workers, progress)
        return thread_map(run, parts, workers=workers, progress=progress)
    label = progress and f"{progress} ({name})"
    if name != "stan" or not label or subjects == 1:
        return thread_map(run, slices(subjects, 1), workers=1, progress=label)
    done: list[Posterior | None] = []
    with watching(f"Fitting {subjects:,} subjects with Stan", subjects, done.__len__):
        done.extend(map(run, slices(subjects, 1)))
    return done


def _check_chains(
    chains: Posterior,
    model: Model,
    trials: Trials,
    streams: Streams,
    population: Population | None = None,
    **options: Any,
) -> Posterior:
    """Check for what chains cannot detect themselves: an undefined region, or a missed mode."""
    require_defined(model, trials, chains.theta)
    if not chains.converged.all():
        return chains
    return with_search_gaps(chains, model, trials, streams.fork("check"), population, **options)


def _concatenated(parts: Sequence[Posterior | None]) -> Posterior:
    found = [part for part in parts if part is not None]
    return found[0] if len(found) == 1 else Posterior.concatenate(found)
