"""Does Stan agree? One model and its trials, compared term by term and by posterior."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fastproto.checks.wording import count
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice, require_count
from fastproto.inference.fitting import SAMPLERS, fit
from fastproto.inference.mixing import chain_checks
from fastproto.inference.posterior import CHAINS
from fastproto.inference.result import Fit
from fastproto.inference.stan import scoring as stan_scoring
from fastproto.inference.stan.cmdstan import find_cmdstan
from fastproto.kernels.streams import Streams, resolve_seed
from fastproto.models.model import Model, require_model

LIKELIHOOD_TOLERANCE = 1e-9
FALSE_ALARMS = 0.001  # the chance that two right samplers differ on any parameter at all
_OUTSIDE = 0.1  # the share of draws whose place tells the spread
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

        `z` is the difference of the means over `mcse`, their combined Monte Carlo error. `z_spread`
        is that of the shares of draws outside the 90% interval of both, and is positive where
        fastproto's posterior is wider. Unlike an SD's, its error is known however heavy the tails.
        A row agrees if both are within ± `threshold`, which grows with the number of rows.
        """
        return self._table.copy()

    @cached_property
    def _table(self) -> pd.DataFrame:
        ours, theirs = self.fit.summary(), self.stan_fit.summary()
        table = ours[["subject", "parameter", "mean", "sd"]].assign(
            stan_mean=theirs["mean"],
            stan_sd=theirs["sd"],
            mcse=np.hypot(ours["mcse"], theirs["mcse"]),
        )
        table["z"] = (table["mean"] - table["stan_mean"]) / table["mcse"]
        table["z_spread"] = _spread_differences(self.fit, self.stan_fit)
        table["threshold"] = -special.ndtri(FALSE_ALARMS / 4 / max(len(table), 1))
        table["agrees"] = _larger_z(table) <= table["threshold"]
        return table

    @property
    def agrees(self) -> bool:
        """Whether the likelihoods and every mean and spread agree, and both fits converged."""
        return not self._differences() and not self._unconverged()

    def verdict(self) -> str:
        """The result in plain words."""
        if differences := self._differences():
            said = ["Stan disagrees.", *differences]
        elif self._unconverged():
            said = ["The likelihoods agree, but the posteriors cannot be compared."]
        else:
            z = _larger_z(self._table).to_numpy()
            said = [
                f"Stan agrees. The log-likelihoods differ by at most "
                f"{self.likelihood_difference:.1e} on a trial, and the means and spreads of "
                f"{count(len(z), 'estimate')} by at most {z.max(initial=0):.1f} Monte Carlo "
                "errors."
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
        table = self._table
        if len(apart := table[~table["agrees"]]) and not self._unconverged():
            sizes = _larger_z(apart).fillna(np.inf)
            worst = apart.loc[sizes.idxmax()]
            what = "spread" if abs(worst["z_spread"]) > abs(worst["z"]) else "mean"
            whose = "" if pd.isna(worst["subject"]) else f" of subject {worst['subject']}"
            found.append(
                f"In {len(apart):,} of {count(len(table), 'estimate')} the difference is over "
                f"{worst['threshold']:.1f} Monte Carlo errors; the largest is "
                f"{sizes.max():.1f}, for the {what} of {worst['parameter']}{whose}."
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
    require_model(model)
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


def _larger_z(table: pd.DataFrame) -> pd.Series:
    return table[["z", "z_spread"]].abs().max(axis=1, skipna=False)


def _spread_differences(ours: Fit, theirs: Fit) -> np.ndarray:
    """`z_spread` for each row of the summary."""
    if not ours.draws:
        return np.empty(0)
    both = [_rows(ours), _rows(theirs)]
    low, high = np.quantile(np.hstack(both), [_OUTSIDE / 2, 1 - _OUTSIDE / 2], axis=1)[..., None]
    shares, errors = [], []
    for result, x in zip((ours, theirs), both, strict=True):
        outside = ((x < low) | (x > high)).astype(float)
        chained = chain_checks(outside.reshape(len(x), CHAINS, -1))["mcse_ratio"]
        shares.append(outside.mean(axis=1))
        # Resampled importance draws look independent, so the fit's own error is a floor.
        errors.append(np.fmax(chained, result.convergence()["mcse_ratio"].to_numpy()))
    return (shares[0] - shares[1]) / (np.hypot(*errors) * np.sqrt(_OUTSIDE * (1 - _OUTSIDE)))


def _rows(result: Fit) -> np.ndarray:
    """[rows of the summary, draws]."""
    each = np.stack(list(result.draws.values()), axis=1)
    return np.vstack([*result.posterior.population.values(), *each])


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
