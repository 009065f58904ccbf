"""Cross-checking against Stan, by pointwise log-likelihood and by posterior."""

import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fastproto.checks.wording import count
from fastproto.data.trials import Trials
from fastproto.display import HtmlView
from fastproto.errors import ConvergenceWarning, InputError, require_choice, require_count
from fastproto.inference.convergence.mixing import chain_checks
from fastproto.inference.fitting import SAMPLERS, fit
from fastproto.inference.posterior import CHAINS, Posterior
from fastproto.inference.result import Fit
from fastproto.inference.stan import scoring as stan_scoring
from fastproto.inference.stan.cmdstan import find_cmdstan
from fastproto.inference.stan.csv_files import Files, StanOutput, read_output
from fastproto.inference.stan.data import unpooled
from fastproto.inference.stan.named_draws import posterior_from
from fastproto.inference.stan.sampler import has_mixed
from fastproto.kernels.streams import Streams, resolve_seed
from fastproto.models.model import Model, require_model
from fastproto.models.population import Population
from fastproto.models.population.structure import Covariates, Names, Structure

LIKELIHOOD_TOLERANCE = 1e-9
FALSE_ALARMS = 0.001  # the family-wise false positive rate when both samplers are correct
_ROUNDING = 1e3  # the factor by which a log-likelihood term may amplify rounding in a CSV file
_TAIL_PROBABILITY = 0.1  # the tail probability by which the widths of two posteriors are compared
_POINTS = 10  # parameter values per subject, from the prior and again from the posterior


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Crosscheck(HtmlView):
    """The result of `crosscheck`.

    Attributes:
        fit: fastproto's fit.
        stan_fit: Stan's fit, or None if the likelihood is discontinuous.
        likelihood_difference: the largest difference between the two pointwise log-likelihoods, at
            draws from the prior and the posterior. It is relative for terms larger than 1 in
            magnitude, and None if the user's own Stan output has no `log_lik`.
        tolerance: the largest difference that is allowed. It is wider for the user's own output,
            whose numbers are rounded.
        seconds: the wall time of fastproto's fit. It includes compilation only with `stan_output`.
        stan_seconds: the wall time of Stan's fit without compilation or, with `stan_output`, the
            total over its chains.
    """

    fit: Fit
    stan_fit: Fit | None
    likelihood_difference: float | None
    seconds: float
    stan_seconds: float
    tolerance: float = LIKELIHOOD_TOLERANCE

    def summary(self) -> pd.DataFrame:
        """Both posteriors, with a row for each subject and parameter.

        `z` is the difference of the means divided by `mcse`, their combined Monte Carlo standard
        error. `z_spread` is the same statistic for the proportion of draws outside the 90% interval
        of both fits together, and is positive where fastproto's posterior is wider. Unlike that of
        an SD, its error is known even for heavy tails. A row `agrees` if both are within ±
        `threshold`, which has a Bonferroni correction for the number of rows.
        """
        return self._table.copy()

    @cached_property
    def _table(self) -> pd.DataFrame:
        ours = self.fit.summary(derived=False)
        table = ours[["subject", "parameter", "mean", "sd"]]
        if self.stan_fit is None:
            return table
        theirs = self.stan_fit.summary(derived=False)
        table = table.assign(
            stan_mean=theirs["mean"],
            stan_sd=theirs["sd"],
            mcse=np.hypot(ours["mcse"], theirs["mcse"]),
        )
        table["z"] = (table["mean"] - table["stan_mean"]) / table["mcse"]
        table["z_spread"] = _spread_differences(self.fit, self.stan_fit)
        table["threshold"] = -special.ndtri(FALSE_ALARMS / 4 / max(len(table), 1))
        table["agrees"] = larger_z(table) <= table["threshold"]
        return table

    @property
    def agrees(self) -> bool:
        """Whether the likelihoods and every mean and spread agree, and both fits converged."""
        return not self._differences() and not self._unconverged()

    def verdict(self) -> str:
        """Say whether Stan agrees and, if not, where the largest difference is."""
        if differences := self._differences():
            sentences = ["Stan disagrees.", *differences]
        elif self.stan_fit is None:
            sentences = [
                "Stan agrees on the likelihood. It is discontinuous, so Stan did not sample the "
                "posterior."
            ]
        elif not self._unconverged():
            sentences = ["Stan agrees.", self._largest_z()]
        elif self.fit.converged and has_mixed(self.stan_fit.posterior) and self._table.agrees.all():
            sentences = [
                "The posteriors match, but Stan's own diagnostics failed.",
                self._largest_z(),
            ]
        else:
            sentences = ["The posteriors cannot be compared."]
        sentences += self._unconverged()
        if (difference := self.likelihood_difference) is None:
            sentences.append("The output has no log_lik, so the likelihoods were not compared.")
        elif difference <= self.tolerance:
            sentences.append(f"The log-likelihoods agree to {difference:.1e}.")
        if np.isfinite(self.stan_seconds):
            sentences.append(
                f"fastproto took {self.seconds:.3g} s and Stan {self.stan_seconds:.3g} s."
            )
        return " ".join(sentences)

    def _differences(self) -> list[str]:
        found = []
        if not (self.likelihood_difference or 0) <= self.tolerance:
            found.append(
                f"The log-likelihoods differ by up to {self.likelihood_difference:.1e}, where "
                f"{self.tolerance:.0e} is allowed."
            )
        table = self._table
        if self.stan_fit is None:
            return found
        if len(failing := table[~table["agrees"]]) and not self._unconverged():
            sizes = larger_z(failing).fillna(np.inf)
            worst = failing.loc[sizes.idxmax()]
            what = "spread" if abs(worst["z_spread"]) > abs(worst["z"]) else "mean"
            whose = "" if pd.isna(worst["subject"]) else f" of subject {worst['subject']}"
            found.append(
                f"In {len(failing):,} of {count(len(table), 'estimate')} the difference is over "
                f"{worst['threshold']:.1f} Monte Carlo errors; the largest is "
                f"{sizes.max():.1f}, for the {what} of {worst['parameter']}{whose}."
            )
        return found

    def _largest_z(self) -> str:
        z = larger_z(self._table).to_numpy()
        return (
            f"The means and spreads of {count(len(z), 'estimate')} differ by at most "
            f"{z.max(initial=0):.1f} Monte Carlo errors."
        )

    def _unconverged(self) -> list[str]:
        sentences = []
        for name, result in (("fastproto", self.fit), ("Stan", self.stan_fit)):
            if result is not None and not result.converged:
                divergences = int(np.nan_to_num(result.posterior.diagnostics.divergences).max())
                found = count(divergences, "divergent transition")
                cause = f"it had {found}, which more draws will not fix"
                sentences.append(
                    f"{name}'s fit failed its convergence checks; "
                    f"{cause if divergences else 'try more draws'}."
                )
        return sentences

    def __repr__(self) -> str:
        return self.verdict()


def crosscheck(
    model: Model,
    trials: Trials,
    *,
    pooling: str = "none",
    covariates: Covariates = (),
    correlated: bool | Names = False,
    shared: Names = (),
    reliability: str | None = None,
    subjects: int | Sequence[object] | None = None,
    stan_output: Files | None = None,
    stan_names: Mapping[str, str | None] | None = None,
    sampler: str = "auto",
    draws: int = 4000,
    seed: int | None = None,
    workers: int | None = None,
) -> Crosscheck:
    """Fit the trials with fastproto and with the model's Stan program, and compare the two.

    Args:
        model: a model that has a Stan program.
        trials: the trials to fit.
        pooling: ``"none"``, ``"partial"`` or ``"complete"``, as in `fit`.
        covariates: as in `fit`.
        correlated: as in `fit`.
        shared: as in `fit`.
        reliability: as in `fit`.
        subjects: a list of labels, or a number of evenly spaced subjects, to which the check is
            limited because Stan is slow. By default all are used.
        stan_output: the CSV files of an existing Stan fit, as a pattern, a folder or a list.
            CmdStan is then not needed, and `subjects` lists the fitted subjects in Stan's order.
        stan_names: maps each parameter that has another name in `stan_output` to Stan's variable,
            or to a part of one such as ``"theta[:,2]"``.
        sampler: the sampler on fastproto's side, as in `fit`.
        draws: the number of posterior draws of each fit.
        seed: the random seed; by default a new one, which the result records.
        workers: the number of threads; by default one per core.

    Returns:
        A `Crosscheck`, with `agrees`, `summary()` and `verdict()`.

    Examples:
        >>> fp.crosscheck(fp.Prototype(), trials, subjects=2, seed=1).agrees  # doctest: +SKIP
        >>> fp.crosscheck(fp.Prototype(), trials, stan_output="chains-*.csv")  # doctest: +SKIP
    """
    require_model(model)
    require_choice("sampler", sampler, [name for name in SAMPLERS if name != "stan"])
    structure = Structure.read(pooling, covariates, correlated, shared, reliability)
    model, seed = structure.resolve(model, trials), resolve_seed(seed)
    if stan_output is None and stan_names:
        raise InputError("stan_names applies only to a Stan fit of your own. Add stan_output.")
    if stan_output is not None and isinstance(subjects, Integral):
        raise InputError(
            "With stan_output, subjects must list the labels of the subjects that Stan fitted; got "
            f"{subjects!r}."
        )
    trials = _select_subjects(trials, subjects)

    def timed(name: str) -> tuple[Fit, float]:
        start = time.perf_counter()
        options: dict[str, Any] = structure.options() | {"draws": draws}
        # The verdict reports a failure to converge.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            result = fit(model, trials, sampler=name, seed=seed, workers=workers, **options)
        return result, time.perf_counter() - start

    if stan_output is not None:
        names, output = _read_names(stan_names), read_output(stan_output)
        population = None if pooling == "none" else Population(model, trials, structure)
        posterior = posterior_from(output, names, model, trials, population)
        terms = names.get("log_lik", "log_lik" if "log_lik" in output.variables else None)
        difference = (
            _difference_at_draws(model, trials, posterior, output, terms) if terms else None
        )
        ours, seconds = timed(sampler)
        return Crosscheck(
            fit=ours,
            stan_fit=replace(ours, posterior=posterior, sampler="stan"),
            likelihood_difference=difference,
            seconds=seconds,
            stan_seconds=output.seconds,
            tolerance=max(_ROUNDING * 10.0**-output.figures, LIKELIHOOD_TOLERANCE),
        )
    unpooled(model, trials)  # fail before the first fit if the model has no Stan program
    find_cmdstan()
    ours, seconds = timed(sampler)  # this fit compiles the kernels, so it is timed again below
    difference, theirs, stan_seconds = _likelihood_difference(ours), None, np.nan
    if not ours.bound.has_jumps:
        (ours, seconds), (theirs, stan_seconds) = timed(sampler), timed("stan")
    return Crosscheck(
        fit=ours,
        stan_fit=theirs,
        likelihood_difference=difference,
        seconds=seconds,
        stan_seconds=stan_seconds,
    )


def larger_z(table: pd.DataFrame) -> pd.Series:
    """The larger of each row's two absolute z-scores, or NaN if either is NaN."""
    return table[["z", "z_spread"]].abs().max(axis=1, skipna=False)


def _spread_differences(ours: Fit, theirs: Fit) -> np.ndarray:
    """`z_spread` for each row of the summary."""
    if not ours.draws:
        return np.empty(0)
    both = [_rows(ours), _rows(theirs)]
    low, high = np.quantile(
        np.hstack(both), [_TAIL_PROBABILITY / 2, 1 - _TAIL_PROBABILITY / 2], axis=1
    )[..., None]
    shares, errors = [], []
    for result, x in zip((ours, theirs), both, strict=True):
        outside = ((x < low) | (x > high)).astype(float)
        chained = chain_checks(outside.reshape(len(x), CHAINS, -1))["mcse_ratio"]
        shares.append(outside.mean(axis=1))
        # Resampled importance draws appear independent, so the fit's own error is a lower bound.
        errors.append(np.fmax(chained, result.convergence()["mcse_ratio"].to_numpy()))
    return (shares[0] - shares[1]) / (
        np.hypot(*errors) * np.sqrt(_TAIL_PROBABILITY * (1 - _TAIL_PROBABILITY))
    )


def _rows(result: Fit) -> np.ndarray:
    """The draws as one array, [rows of the summary, draws]."""
    each = np.stack(list(result.draws.values()), axis=1)
    return np.vstack([*result.posterior.population.values(), *each])


def _select_subjects(trials: Trials, subjects: Any) -> Trials:
    if subjects is None:
        return trials
    if isinstance(subjects, Integral):
        number = min(require_count("subjects", subjects), trials.n_subjects)
        return trials.take(np.linspace(0, trials.n_subjects - 1, number).round().astype(int))
    labels = np.ravel(subjects) if np.ndim(subjects) == 1 or isinstance(subjects, str) else ()
    if not len(labels):
        raise InputError(f"subjects must be a whole number or a list of labels; got {subjects!r}.")
    return trials.select(*dict.fromkeys(map(str, labels)))


def _read_names(given: Any) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"stan_names must be a dict from our names to Stan's; got {given!r}.")
    return dict(given or {})


def _likelihood_difference(result: Fit) -> float:
    """The largest difference from Stan's pointwise log-likelihood, or NaN if either gives NaN."""
    model, trials, draws = result.model, result.trials, result.posterior.theta
    streams = Streams.from_seed(result.seed, trials.n_subjects).fork("crosscheck")
    prior = model.space(trials.layout).draw(streams, _POINTS)
    theta = np.concatenate([prior, draws[:, :: draws.shape[1] // _POINTS]], axis=1)
    ours = model.pointwise(trials, theta)
    theirs = stan_scoring.pointwise(model, trials, theta)
    return _largest_difference(ours, theirs)


def _difference_at_draws(
    model: Model, trials: Trials, posterior: Posterior, output: StanOutput, name: str
) -> float:
    """The largest difference from the log-likelihood stored with Stan's own draws.

    Stan's terms may be per trial, per scored trial, per subject, or a single total.
    """
    given = output.get(name)
    some = slice(None, None, len(given) // _POINTS)
    terms, given = model.pointwise(trials, posterior.theta[:, some]), given[some]
    given = given.reshape(len(given), -1)
    by_subject = np.transpose([part.sum(1) for part in np.split(terms, trials.offsets[1:-1], 1)])
    forms = [terms, terms[:, model.bind(trials).scored], by_subject, terms.sum(1, keepdims=True)]
    for ours in forms:
        if ours.shape == given.shape:
            return _largest_difference(ours, given)
    raise InputError(
        f"In the Stan output, {name} has {given.shape[1]:,} terms, where there are "
        f"{count(len(trials), 'trial')}, {forms[1].shape[1]:,} of them scored. Give the trials "
        "that Stan fitted, or leave the likelihood out with stan_names={'log_lik': None}."
    )


def _largest_difference(ours: np.ndarray, theirs: np.ndarray) -> float:
    differs = ours != theirs  # equal infinities count as agreement
    with np.errstate(invalid="ignore"):
        scaled = np.abs(ours[differs] - theirs[differs]) / np.maximum(np.abs(ours[differs]), 1)
    return float(scaled.max(initial=0))
