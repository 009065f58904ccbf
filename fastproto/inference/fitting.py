"""Fitting: choosing a sampler, spreading subjects over threads, and saying when a fit fails."""

import warnings
from collections.abc import Sequence

from fastproto import limits
from fastproto.data.trials import Trials
from fastproto.errors import ConvergenceWarning, InputError, require_choice, require_count
from fastproto.inference import importance
from fastproto.inference.posterior import CHAINS, Posterior
from fastproto.inference.result import Fit
from fastproto.kernels.streams import Streams, resolve_seed
from fastproto.models.model import Model
from fastproto.parallel import slices, thread_map

SAMPLERS = ("auto", "importance")
POOLINGS = ("none",)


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
        draws: posterior draws to keep for each subject.
        seed: the same seed gives the same fit for any `workers`. By default a fresh one is
            drawn, and recorded in the fit.
        workers: threads to use; by default one per core.
    """
    if not isinstance(model, Model):
        raise InputError(f"model must be a model, such as Prototype(); got {model!r}.")
    model, seed = model.settle(trials), resolve_seed(seed)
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
        covariates=tuple(covariates),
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
    require_count("draws", draws, least=1000, most=limits.DRAWS)
    if draws % CHAINS:
        raise InputError(f"draws must be a multiple of {CHAINS}; got {draws}.")

    def run(part: slice) -> Posterior:
        return importance.sample(model, trials.take(part), streams[part], draws)

    size = trials.n_subjects if workers == 1 and not progress else -(-trials.n_subjects // 32)
    parts = thread_map(run, slices(trials.n_subjects, size), workers=workers, progress=progress)
    return parts[0] if len(parts) == 1 else Posterior.concatenate(parts)
