"""Power-scaling sensitivity (Kallioinen et al. 2024).

The prior, or the likelihood, is raised to a power just under and just over 1 by reweighting the
draws. A parameter's sensitivity is how far that moves its distribution function, by the cumulative
Jensen–Shannon distance, for each doubling of the power.

That diagnosis says "conflict" wherever both matter, which is common even when the prior is right.
So the verdict asks as well whether the posterior lies in the prior's tail. The low tail of a
parameter that may vanish does not count where zero fits about as well as the draws do: the
likelihood is flat there, so the prior holds the posterior back from nothing. A Bayes factor cannot
say that, since it charges a posterior for lying in the tail.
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
from fastproto.inference.result import Fit
from fastproto.inference.vanishing import LOG_ZERO
from fastproto.parallel import one_blas_thread, thread_map

THRESHOLD = 0.05
POWERS = np.array([0.99, 1.01])
CONFLICT, STRONG_PRIOR, FINE = "prior-data conflict", "strong prior, weak likelihood", "fine"
UNKNOWN = "not computable"
_TAIL, _TAIL_CHANCE = 2, 0.05  # a z, and how often it is passed under a prior that is right
_FAR_TAIL = 2.58  # passed once in 100 times, so that one row is enough
_FLAT = 1  # a gap in log-likelihood within which zero fits as well
_ZERO_DRAWS = 256


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sensitivity:
    """How far each posterior moves when the prior, or the likelihood, is strengthened.

    fp.sensitivity(fit).summary().query("flagged")
    """

    table: pd.DataFrame
    converged: bool

    @property
    def conflicts(self) -> list[str]:
        """The parameters whose posteriors lie in the prior's tail beyond chance, at 1%.

        In a population only its own rows count, since the subjects' follow from them.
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

        `prior`, `likelihood`, `flagged` and `diagnosis` are those of power-scaling. `z` is the
        move of the mean, which is about standard normal if the prior is right, and `in_tail` marks
        a flagged row with a z beyond ±2, unless it is merely as good as zero.
        """
        return self.table.copy()

    def verdict(self) -> str:
        """Which priors conflict with the data, and which merely matter."""
        table, found = self.table, []
        conflicting = table["parameter"].isin(self.conflicts)
        if names := name_parameters(table, table["diagnosis"] == UNKNOWN):
            found.append(
                f"The likelihood is not a number at some draws, so nothing can be said of {names}."
            )
        if names := name_parameters(table, table["in_tail"] & conflicting):
            found.append(
                f"The data conflict with the prior of {names}: the posterior lies further into the "
                "prior's tail than chance explains, and the prior holds it back. Refit with a "
                "wider prior, and report what changes."
            )
        if names := name_parameters(table, table["flagged"] & ~conflicting):
            found.append(
                f"The prior also matters for {names}."
                if conflicting.any()
                else f"The prior still matters for {names}: another would move those estimates. "
                "That is common, and is no clear sign of conflict."
            )
        fine = f"No parameter's sensitivity to the prior is above {THRESHOLD}."
        return " ".join((found or [fine]) + caveat(self.converged))

    def __repr__(self) -> str:
        return self.verdict()


@one_blas_thread
def sensitivity(fit: Fit, *, workers: int | None = None) -> Sensitivity:
    """Power-scale the prior and the likelihood, without refitting.

        fp.sensitivity(fit).conflicts

    Under partial pooling the priors scaled are the population's own. The spread of subjects about
    the population is part of the model.
    """
    require_fit(fit)
    model, trials, theta = fit.model, fit.trials, fit.posterior.theta
    space, subjects = model.space(trials.layout), range(trials.n_subjects)
    shared, each = declared_draws(fit)

    def likelihood(j: int) -> np.ndarray:
        return model.bind(trials.take([j])).likelihood(theta[j : j + 1])[0]

    together, found = None, []
    if fit.population is not None and fit.posterior.hyper is not None:
        log_prior = fit.population.log_prior(fit.posterior.hyper, jacobian=False)
        total = np.sum(thread_map(likelihood, subjects, workers=workers), axis=0)
        together = _weights(log_prior, total)
        found.append([_sensitivities(x, together) for x in shared.values()])

    def of_subject(j: int) -> list[np.ndarray]:
        weights = together
        if weights is None:
            weights = _weights(space.log_prior(theta[j], jacobian=False), likelihood(j))
        return [_sensitivities(x[j], weights) for x in each.values()]

    found += thread_map(of_subject, subjects, workers=workers)
    prior, data = np.reshape([x for rows in found for x in rows], (-1, 2)).T
    table = parameter_rows(trials, list(shared), list(each))
    table["prior"], table["likelihood"], table["flagged"] = prior, data, prior > THRESHOLD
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
    """[...] how far ``draws[..., S]`` moved, on the scale where the prior is standard normal.

    Over data from the prior, the variance of that move is the mean contraction.
    """
    scores = np.interp(draws, np.sort(prior), ndtri((np.arange(len(prior)) + 0.5) / len(prior)))
    return scores.mean(axis=-1) / np.sqrt(np.maximum(1 - scores.var(axis=-1), LEAST_CONTRACTION))


def _as_good_as_zero(fit: Fit, table: pd.DataFrame) -> np.ndarray:
    """The rows of a parameter that may vanish, if setting it to zero hardly changes the fit."""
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
    """[4] from the plain distribution function to each weighted one, for draws in order."""
    plain = np.arange(1, len(gaps) + 1) / (len(gaps) + 1)
    scaled = np.maximum(weights[:, :-1].cumsum(axis=1), 1e-300)
    middle = (plain + scaled) / 2
    divergence = plain * np.log2(plain / middle) + scaled * np.log2(scaled / middle)
    return np.sqrt(np.maximum((divergence * gaps).sum(axis=1), 0) / (2 * middle * gaps).sum(axis=1))
