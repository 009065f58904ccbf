"""Does Stan agree? One model and its trials, compared term by term and by posterior."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fastproto.checks.wording import count
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice, require_count
from fastproto.inference import stan_scoring
from fastproto.inference.cmdstan import find_cmdstan
from fastproto.inference.fitting import SAMPLERS, fit
from fastproto.inference.result import Fit
from fastproto.kernels.streams import Streams, resolve_seed
from fastproto.models.model import Model

LIKELIHOOD_TOLERANCE = 1e-9
FALSE_ALARMS = 0.001  # the chance that two right samplers differ on any parameter at all
_POINTS = 10  # for each subject, from the prior and again from the posterior


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Crosscheck:
    """fastproto beside Stan.

    Attributes:
        fit, stan_fit: the two fits.
        likelihood_difference: the largest between two pointwise log-likelihoods, at draws from the
            prior and the posterior. It is relative for a term larger than 1 in size.
        seconds, stan_seconds: the wall time of each fit, without compilation.
    """

    fit: Fit
    stan_fit: Fit
    likelihood_difference: float
    seconds: float
    stan_seconds: float

    def summary(self) -> pd.DataFrame:
        """Both posteriors, a row for each subject and parameter.

        `z` is the difference of the means over `mcse`, their combined Monte Carlo error. A row
        agrees if z is within ± `threshold`, which grows with the number of rows.
        """
        ours, theirs = self.fit.summary(), self.stan_fit.summary()
        table = ours[["subject", "parameter", "mean", "sd"]].assign(
            stan_mean=theirs["mean"],
            stan_sd=theirs["sd"],
            mcse=np.hypot(ours["mcse"], theirs["mcse"]),
        )
        table["z"] = (table["mean"] - table["stan_mean"]) / table["mcse"]
        table["threshold"] = -special.ndtri(FALSE_ALARMS / 2 / max(len(table), 1))
        table["agrees"] = table["z"].abs() <= table["threshold"]
        return table

    @property
    def agrees(self) -> bool:
        """Whether the likelihoods and every mean agree, and both fits converged."""
        return not self._differences() and not self._unconverged()

    def verdict(self) -> str:
        """The result in plain words."""
        if differences := self._differences():
            said = ["Stan disagrees.", *differences]
        elif self._unconverged():
            said = ["The likelihoods agree, but the posteriors cannot be compared."]
        else:
            z = self.summary()["z"].abs().to_numpy()
            said = [
                f"Stan agrees. The log-likelihoods differ by at most "
                f"{self.likelihood_difference:.1e} on a trial, and {count(len(z), 'mean')} by at "
                f"most {z.max(initial=0):.1f} Monte Carlo errors."
            ]
        timing = f"fastproto took {self.seconds:.3g} s and Stan {self.stan_seconds:.3g} s."
        return " ".join([*said, *self._unconverged(), timing])

    def _differences(self) -> list[str]:
        found = []
        if not self.likelihood_difference <= LIKELIHOOD_TOLERANCE:
            found.append(
                f"The log-likelihoods differ by up to {self.likelihood_difference:.1e} on a trial, "
                f"where {LIKELIHOOD_TOLERANCE:.0e} is allowed."
            )
        table = self.summary()
        if len(apart := table[~table["agrees"]]) and not self._unconverged():
            worst = apart.loc[apart["z"].abs().fillna(np.inf).idxmax()]
            whose = "" if pd.isna(worst["subject"]) else f" of subject {worst['subject']}"
            found.append(
                f"In {len(apart):,} of {count(len(table), 'mean')} the difference is over "
                f"{worst['threshold']:.1f} Monte Carlo errors; the largest is "
                f"{abs(worst['z']):.1f}, for {worst['parameter']}{whose}."
            )
        return found

    def _unconverged(self) -> list[str]:
        return [
            f"{name}'s fit failed its convergence checks; try more draws."
            for name, result in (("fastproto", self.fit), ("Stan", self.stan_fit))
            if not result.converged
        ]

    def __repr__(self) -> str:
        return self.verdict()


def crosscheck(
    model: Model,
    trials: Trials,
    *,
    pooling: str = "none",
    covariates: Sequence[str] = (),
    subjects: int | Sequence[object] | None = None,
    sampler: str = "auto",
    draws: int = 4000,
    seed: int | None = None,
    workers: int | None = None,
) -> Crosscheck:
    """Fit the trials with fastproto and with the model's Stan program, and compare the two.

    Args:
        subjects: Stan is slow, so limit the check: to so many subjects, spread evenly through
            the trials, or to a list of labels. By default it takes them all.
        sampler: fastproto's side. The other options are those of `fit`.
    """
    if not isinstance(model, Model):
        raise InputError(f"model must be a model, such as Prototype(); got {model!r}.")
    require_choice("sampler", sampler, [name for name in SAMPLERS if name != "stan"])
    model, seed = model.settle(trials), resolve_seed(seed)
    trials = _choose(trials, subjects)
    model.stan_twin(trials)  # refuse now what would be refused after the first fit
    find_cmdstan()

    def timed(name: str) -> tuple[Fit, float]:
        start = time.perf_counter()
        options: dict[str, Any] = {"pooling": pooling, "covariates": covariates, "draws": draws}
        result = fit(model, trials, sampler=name, seed=seed, workers=workers, **options)
        return result, time.perf_counter() - start

    first, _ = timed(sampler)  # this fit compiles the kernels, and the scoring compiles Stan
    difference = _likelihood_difference(first)
    (ours, seconds), (theirs, stan_seconds) = timed(sampler), timed("stan")
    return Crosscheck(
        fit=ours,
        stan_fit=theirs,
        likelihood_difference=difference,
        seconds=seconds,
        stan_seconds=stan_seconds,
    )


def _choose(trials: Trials, subjects: Any) -> Trials:
    if subjects is None:
        return trials
    if isinstance(subjects, Integral):
        number = min(require_count("subjects", subjects), trials.n_subjects)
        return trials.take(np.linspace(0, trials.n_subjects - 1, number).round().astype(int))
    labels = np.ravel(subjects) if np.ndim(subjects) == 1 or isinstance(subjects, str) else ()
    if not len(labels):
        raise InputError(f"subjects must be a whole number or a list of labels; got {subjects!r}.")
    return trials.select(*dict.fromkeys(map(str, labels)))


def _likelihood_difference(result: Fit) -> float:
    """NaN if either side gives one."""
    model, trials, draws = result.model, result.trials, result.posterior.theta
    streams = Streams.from_seed(result.seed, trials.n_subjects).fork("crosscheck")
    prior = model.space(trials.layout).draw(streams, _POINTS)
    theta = np.concatenate([prior, draws[:, :: draws.shape[1] // _POINTS]], axis=1)
    ours, theirs = model.pointwise(trials, theta), stan_scoring.pointwise(model, trials, theta)
    apart = ours != theirs  # equal infinities are no difference
    with np.errstate(invalid="ignore"):
        scaled = np.abs(ours[apart] - theirs[apart]) / np.maximum(np.abs(ours[apart]), 1)
    return float(scaled.max(initial=0))
