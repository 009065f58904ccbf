"""A fit's tables: estimates by subject, estimates of the group, and convergence checks."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fastproto.inference.contents import FitContents
from fastproto.inference.convergence import RULES, Diagnostics
from fastproto.models.parameters import EFFECT_PREFIX
from fastproto.models.supports import REAL

_STATISTICS = ("mean", "sd", "q5", "q50", "q95")
_GROUP_COLUMNS = ["parameter", "quantity", "estimate", "q5", "q95", "p_positive"]

type _Row = tuple[str, str, float, float, float, float]


def summarise(draws: np.ndarray) -> dict[str, np.ndarray]:
    """The mean, SD and the 5%, 50% and 95% quantiles along the last axis."""
    ordered = np.sort(draws)
    places = np.array([0.05, 0.5, 0.95]) * (draws.shape[-1] - 1)
    below = places.astype(int)
    low, high = ordered[..., below], ordered[..., below + 1]
    quantiles = np.moveaxis(low + (places - below) * (high - low), -1, 0)
    found = (ordered.mean(-1), ordered.std(-1, ddof=1), *quantiles)
    return dict(zip(_STATISTICS, found, strict=True))


def convergence_table(fit: FitContents) -> pd.DataFrame:
    posterior = fit.posterior
    tables = [_checks(posterior.diagnostics, fit.trials.subjects, list(fit.draws))]
    if posterior.population_diagnostics is not None:
        tables.insert(0, _checks(posterior.population_diagnostics, [None], [*posterior.population]))
    return pd.concat(tables, ignore_index=True)


def _checks(diagnostics: Diagnostics, subjects: Any, names: list[str]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            **_labels(subjects, names),
            "sampler": np.repeat(diagnostics.sampler, len(names)),
            **{name: getattr(diagnostics, name).ravel() for name in RULES},
            "converged": diagnostics.passed.ravel(),
        }
    )


def _labels(subjects: Any, names: list[str]) -> dict[str, np.ndarray]:
    return {
        "subject": np.repeat(subjects, len(names)),
        "parameter": np.tile(np.array(names, str), len(subjects)),
    }


def summary_table(fit: FitContents, *, derived: bool) -> pd.DataFrame:
    posterior, shifts = fit.posterior, _shifts(fit)
    draws = fit.draws | (fit.derived if derived else {})
    tables = [_estimates(draws, posterior.diagnostics, fit.trials.subjects, shifts)]
    if posterior.population_diagnostics is not None:
        shared = posterior.population | (fit.population_derived if derived else {})
        signed = {f"pop_{name}_mean" for name in shifts}
        signed |= {name for name in shared if name.startswith(EFFECT_PREFIX)}
        draws = {name: x[None] for name, x in shared.items()}
        tables.insert(0, _estimates(draws, posterior.population_diagnostics, [None], signed))
    table = pd.concat(tables, ignore_index=True)
    return table if fit.covariates or shifts else table.drop(columns="p_positive")


def _estimates(
    draws: dict[str, np.ndarray], diagnostics: Diagnostics, subjects: Any, signed: set[str]
) -> pd.DataFrame:
    """Rows for ``draws[J, S]``. The last may be derived, and have no checks of their own."""
    each = [summarise(x) for x in draws.values()]
    table = pd.DataFrame(_labels(subjects, list(draws)))
    for name in _STATISTICS:
        table[name] = np.array([found[name] for found in each]).T.ravel()
    unchecked = ((0, 0), (0, len(draws) - diagnostics.ess.shape[1]))

    def padded(check: np.ndarray) -> np.ndarray:
        return np.pad(check, unchecked, constant_values=np.nan).ravel()

    table["mcse"] = padded(diagnostics.mcse_ratio) * table["sd"]
    positive = [
        np.mean(x > 0, axis=1) if name in signed else np.full(len(x), np.nan)
        for name, x in draws.items()
    ]
    table["p_positive"] = np.array(positive).T.ravel()
    table["ess"], table["r_hat"] = padded(diagnostics.ess), padded(diagnostics.r_hat)
    passed = diagnostics.passed
    with_all = np.repeat(passed.all(axis=1, keepdims=True), unchecked[1][1], axis=1)
    table["converged"] = np.hstack([passed, with_all]).ravel()
    return table


def _shifts(fit: FitContents) -> set[str]:
    """The reported parameters that are differences within a subject."""
    return set(fit.model.space(fit.trials.layout).shift_rows)


def group_table(fit: FitContents) -> tuple[pd.DataFrame, str]:
    """The table for a paper, and a sentence on how it was made."""
    if fit.population is not None:
        rows = _population_rows(fit, list(fit.population.contrasts))
        note = (
            f"Posterior medians and 90% intervals for the population of {fit.trials.n_subjects:,} "
            "subjects. SDs between subjects, and effects, are on the unconstrained scale."
        )
    elif len(heard := _subjects_with_outcomes(fit)) > 1:
        rows = _rows_over_subjects(fit, heard)
        note = (
            f"The mean and SD of {len(heard):,} subjects' posterior means, with 90% t intervals"
            + "; in your own units, the median of their medians" * bool(fit.derived)
            + ". Each estimate leans on the prior, so for a claim about the group, fit with "
            "pooling='partial'."
        )
    else:
        shifts, j = _shifts(fit), heard[0] if len(heard) else 0
        rows = [_from_draws(x, "value", each[j], x in shifts) for x, each in _leading(fit).items()]
        note = f"Posterior medians and 90% intervals for subject {fit.trials.subjects[j]}."
    return pd.DataFrame(rows, columns=_GROUP_COLUMNS), note


def _leading(fit: FitContents) -> dict[str, np.ndarray]:
    """Every reported and derived quantity but the x of a log x, whose mean follows its tail."""
    plain = {p.plain_name for p, _ in fit.model.space(fit.trials.layout).free}
    return {name: x for name, x in fit.draws.items() if name not in plain} | fit.derived


def _subjects_with_outcomes(fit: FitContents) -> np.ndarray:
    """The others' posteriors are the prior, and say nothing of the group."""
    return np.unique(fit.trials.owner[fit.model.scored(fit.trials)])


def _from_draws(parameter: str, quantity: str, draws: np.ndarray, signed: bool) -> _Row:
    median, low, high = np.quantile(draws, [0.5, 0.05, 0.95])
    return parameter, quantity, median, low, high, float(np.mean(draws > 0)) if signed else np.nan


def _population_rows(fit: FitContents, contrasts: list[str]) -> list[_Row]:
    shifts, rows = _shifts(fit), []
    for name, draws in (fit.posterior.population | fit.population_derived).items():
        if name.startswith(EFFECT_PREFIX):
            quantity = max((x for x in contrasts if name.endswith(f"_{x}")), key=len)
            parameter = name.removeprefix(EFFECT_PREFIX).removesuffix(f"_{quantity}")
            rows.append(_from_draws(parameter, quantity, draws, True))
        else:
            parameter, _, quantity = name.removeprefix("pop_").rpartition("_")
            signed = quantity == "mean" and parameter in shifts
            rows.append(_from_draws(parameter, quantity, draws, signed))
    order = list(dict.fromkeys(row[0] for row in rows))
    return sorted(rows, key=lambda row: order.index(row[0]))


def _rows_over_subjects(fit: FitContents, subjects: np.ndarray) -> list[_Row]:
    free = fit.model.space(fit.trials.layout).free
    unbounded = _shifts(fit) | {name for p, _ in free if p.support == REAL for name in p.names}
    shifts, freedom, rows = _shifts(fit), len(subjects) - 1, []
    for name, everyone in _leading(fit).items():
        draws = everyone[subjects]
        if name in fit.derived:  # often a ratio or an exponential, whose mean follows its tail
            rows.append((name, "median", *_median_interval(np.median(draws, axis=1)), np.nan))
            continue
        estimates = draws.mean(axis=1)
        mean, sd = estimates.mean(), estimates.std(ddof=1)
        error = sd / np.sqrt(len(subjects))
        interval = mean + np.array([-1, 1]) * special.stdtrit(freedom, 0.95) * error
        if name not in unbounded:  # the draws show how far it can reach
            interval = interval.clip(draws.min(), draws.max())
        positive = special.stdtr(freedom, mean / error) if name in shifts else np.nan
        rows.append((name, "mean", mean, interval[0], interval[1], positive))
        rows.append((name, "sd", sd, np.nan, np.nan, np.nan))
    return rows


def _median_interval(values: np.ndarray) -> tuple[float, float, float]:
    """The median, and the two values that hold it between them with a chance of 90% or more."""
    ordered, n = np.sort(values), len(values)
    k = int(np.sum(special.bdtr(np.arange(n), n, 0.5) <= 0.05))
    low, high = (ordered[k - 1], ordered[-k]) if k else (np.nan, np.nan)
    return float(np.median(ordered)), low, high
