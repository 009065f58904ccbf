"""Prior and likelihood sensitivity by power-scaling (Kallioinen et al. 2024).

The prior, or the likelihood, is raised to powers just below and above 1 by reweighting the draws. A
parameter's sensitivity is the cumulative Jensen–Shannon distance by which its distribution function
moves, per doubling of the power.

The published diagnosis reports a conflict whenever both sensitivities are high, which is common
even under a correct prior. The verdict therefore also requires the posterior to lie in the prior's
tail. For a parameter that can be zero, the lower tail is ignored if zero fits about as well as the
draws do, because the likelihood is flat there. A Bayes factor cannot detect that case, since it
penalises any posterior in the tail.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fastproto.checks.contraction import LEAST_CONTRACTION
from fastproto.checks.draws import declared_draws, prior_draws, require_fit, thinned
from fastproto.checks.scores.psis import smooth
from fastproto.checks.tables import parameter_rows
from fastproto.checks.wording import beyond_chance, caveat, name_parameters
from fastproto.display import HtmlView
from fastproto.inference.result import Fit
from fastproto.inference.vanishing import LOG_ZERO
from fastproto.parallel import one_blas_thread, thread_map

THRESHOLD = 0.05
POWERS = np.array([0.99, 1.01])
CONFLICT, STRONG_PRIOR, FINE = "prior-data conflict", "strong prior, weak likelihood", "fine"
UNKNOWN = "not computable"
_TAIL, _TAIL_CHANCE = 2, 0.05  # a z-score, and how often it is exceeded under a correct prior
_FAR_TAIL = 2.58  # exceeded with probability 0.01, so a single row is enough for a conflict
_FLAT = 1  # zero fits as well if it changes the log-likelihood by less than this
_ZERO_DRAWS = 256


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sensitivity(HtmlView):
    """The result of `sensitivity`.

    Attributes:
        converged: whether the fit passed its convergence checks.
    """

    table: pd.DataFrame
    converged: bool

    @property
    def conflicts(self) -> list[str]:
        """The parameters whose posteriors lie in the prior's tail more often than chance, at 1%.

        In a pooled fit only the population's rows count, since the subjects' follow from them.
        """
        shared = self.table[self.table["subject"].isna()]
        return [
            str(name)
            for name, rows in (shared if len(shared) else self.table).groupby(
                "parameter", sort=False
            )
            if beyond_chance(rows["in_tail"].sum(), len(rows), _TAIL_CHANCE)
            or (rows["in_tail"] & (rows["z"].abs() > _FAR_TAIL)).all()
        ]

    def summary(self) -> pd.DataFrame:
        """A row for each subject and parameter. Population rows come first, with no subject.

        `prior` and `likelihood` are the power-scaling sensitivities, `flagged` marks a `prior`
        above 0.05, and `diagnosis` is the published one. `z` is the standardised change of the
        mean, which is about standard normal under a correct prior. `in_tail` marks a flagged row
        with a z beyond ±2, unless the parameter is indistinguishable from zero.
        """
        return self.table.copy()

    def verdict(self) -> str:
        """Say which priors conflict with the data, and which only influence the estimates."""
        table, found = self.table, []
        conflicting = table["parameter"].isin(self.conflicts)
        if names := name_parameters(table, table["diagnosis"] == UNKNOWN):
            found.append(
                f"The likelihood is NaN at some draws, so the sensitivity of {names} cannot be "
                "computed."
            )
        if names := name_parameters(table, table["in_tail"] & conflicting):
            found.append(
                f"The data conflict with the prior of {names}: the posterior lies further into the "
                "prior's tail than chance explains. Refit with a wider prior, and report what "
                "changes."
            )
        if names := name_parameters(table, table["flagged"] & ~conflicting):
            found.append(
                f"The prior also matters for {names}."
                if conflicting.any()
                else f"The prior still matters for {names}: a different prior would move those "
                "estimates. "
                "That is common, and is no clear sign of conflict."
            )
        fine = f"No parameter's sensitivity to the prior is above {THRESHOLD}."
        return " ".join((found or [fine]) + caveat(self.converged))

    def __repr__(self) -> str:
        return self.verdict()


@one_blas_thread
def sensitivity(fit: Fit, *, workers: int | None = None) -> Sensitivity:
    """Measure prior and likelihood sensitivity by power-scaling, without refitting.

    Under partial pooling only the hyperpriors are scaled, because the distribution of subjects
    about the population mean is part of the model.

    Args:
        fit: a result of `fit` or `load`.
        workers: the number of threads; by default one per core.

    Returns:
        A `Sensitivity`, with `summary()`, `conflicts` and `verdict()`.

    Examples:
        >>> fp.sensitivity(fit).summary().query("flagged")

    References:
        Kallioinen, N., Paananen, T., Bürkner, P.-C., & Vehtari, A. (2024). Detecting and diagnosing
        prior and likelihood sensitivity with power-scaling. Statistics and Computing, 34, 57.
    """
    require_fit(fit)
    model, trials, theta = fit.model, fit.trials, fit.posterior.theta
    space, subjects = model.space(trials.layout), range(trials.n_subjects)
    shared, each = declared_draws(fit)

    def likelihood(j: int) -> np.ndarray:
        return model.bind(trials.take([j])).likelihood(theta[j : j + 1])[0]

    pooled_weights, found = None, []
    if fit.population is not None and fit.posterior.hyper is not None:
        log_prior = fit.population.log_prior(fit.posterior.hyper, jacobian=False)
        total = np.sum(thread_map(likelihood, subjects, workers=workers), axis=0)
        pooled_weights = _weights(log_prior, total)
        found.append([_sensitivities(x, pooled_weights) for x in shared.values()])

    def of_subject(j: int) -> list[np.ndarray]:
        weights = pooled_weights
        if weights is None:
            weights = _weights(space.log_prior(theta[j], jacobian=False), likelihood(j))
        return [_sensitivities(x[j], weights) for x in each.values()]

    found += thread_map(of_subject, subjects, workers=workers)
    prior, data = np.reshape([x for rows in found for x in rows], (-1, 2)).T
    table = parameter_rows(trials, list(shared), list(each))
    table["prior"] = prior
    table["likelihood"] = data
    table["flagged"] = prior > THRESHOLD
    kind = np.where(data > THRESHOLD, CONFLICT, STRONG_PRIOR)
    table["diagnosis"] = np.where(table["flagged"], kind, FINE)
    table.loc[np.isnan(prior + data), "diagnosis"] = UNKNOWN
    expected = prior_draws(fit)
    z = [_z(x, expected[name]) for name, x in (shared | each).items()]
    table["z"] = np.append(z[: len(shared)], np.array(z[len(shared) :]).T)
    table["in_tail"] = table["flagged"] & (table["z"].abs() > _TAIL)
    if (low := table["in_tail"] & (table["z"] < 0)).any():
        table["in_tail"] &= ~(low & _as_good_as_zero(fit, table))
    return Sensitivity(table=table, converged=fit.converged)


def _z(draws: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """[...] the standardised mean of ``draws[..., S]``, on the scale where the prior is N(0, 1).

    For data drawn from the prior, the variance of the posterior mean is the mean contraction.
    """
    scores = np.interp(draws, np.sort(prior), ndtri((np.arange(len(prior)) + 0.5) / len(prior)))
    return scores.mean(axis=-1) / np.sqrt(np.maximum(1 - scores.var(axis=-1), LEAST_CONTRACTION))


def _as_good_as_zero(fit: Fit, table: pd.DataFrame) -> np.ndarray:
    """Mark the rows of parameters that can be set to zero with almost no loss of likelihood."""
    model, trials, theta = fit.model, fit.trials, thinned(fit, _ZERO_DRAWS)
    flat = np.zeros(len(table), bool)
    for p, at in model.space(trials.layout).free:
        if not p.can_reach_zero:
            continue
        without = theta.copy()
        without[..., at] = LOG_ZERO
        gap = (fit.bound.likelihood(without) - fit.bound.likelihood(theta)).mean(axis=1)
        if fit.population is None:
            whose = table["subject"].isin(trials.subjects[np.abs(gap) < _FLAT])
            flat |= (whose & (table["parameter"] == p.name)).to_numpy()
        elif abs(gap.sum()) < _FLAT:
            flat |= table["parameter"].isin([p.name, f"pop_{p.name}_mean"]).to_numpy()
    return flat


def _weights(log_prior: np.ndarray, log_likelihood: np.ndarray) -> np.ndarray:
    """[4, S] the weights that scale the prior by each of the `POWERS`, then the likelihood."""
    return smooth(np.vstack([np.outer(POWERS - 1, x) for x in (log_prior, log_likelihood)]))[0]


def _sensitivities(draws: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[2] one parameter's sensitivity to the prior and to the likelihood."""
    order = draws.argsort()
    gaps, ordered = np.diff(draws[order]), weights[:, order]
    if not gaps.any():
        return np.zeros(2)
    distance = np.maximum(_distance(gaps, ordered), _distance(gaps[::-1], ordered[:, ::-1]))
    return (distance.reshape(2, 2) / np.abs(np.log2(POWERS))).mean(axis=1)


def _distance(gaps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[4] the distance from the unweighted ECDF to each weighted one, for sorted draws."""
    unweighted = np.arange(1, len(gaps) + 1) / (len(gaps) + 1)
    scaled = np.maximum(weights[:, :-1].cumsum(axis=1), 1e-300)
    middle = (unweighted + scaled) / 2
    divergence = unweighted * np.log2(unweighted / middle) + scaled * np.log2(scaled / middle)
    return np.sqrt(np.maximum((divergence * gaps).sum(axis=1), 0) / (2 * middle * gaps).sum(axis=1))
