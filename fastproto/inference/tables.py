"""A fit's tables: estimates by subject, estimates of the group, and convergence checks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from fastproto.inference.contents import FitContents
from fastproto.inference.convergence import RULES, Diagnostics
from fastproto.models.parameters import EFFECT_PREFIX, Values
from fastproto.models.supports import ORDERED

_STATISTICS = ("mean", "sd", "q5", "q50", "q95")


def _summarise(draws: np.ndarray) -> dict[str, np.ndarray]:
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
    each = [_summarise(x) for x in draws.values()]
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


class _Row(NamedTuple):
    parameter: str
    quantity: str
    scale: str
    estimate: float
    q5: float = np.nan
    q95: float = np.nan
    p_positive: float = np.nan


def group_table(fit: FitContents) -> tuple[pd.DataFrame, str]:
    """The table for a paper, and its caption.

    It has `scale` only if some row is not on its parameter's own, and `p_positive` only if some
    row is an effect.
    """
    subjects = _subjects_with_outcomes(fit)
    derived, alike = _merge_features(fit.derived, fit.trials.layout.features)
    if fit.population is not None:
        rows = _population_rows(fit, list(fit.population.contrasts), derived)
        notes = [
            f"Posterior medians and 90% intervals for the population of {fit.trials.n_subjects:,} "
            "subjects. An sd is between subjects."
        ]
        if any(row.quantity == "typical" for row in rows):
            notes.append("A typical value is that of a subject at the population's centre.")
    elif len(subjects) > 1:
        rows = _rows_over_subjects(fit, subjects, derived)
        notes = [
            f"The mean and SD of {len(subjects):,} subjects' posterior means, with 90% t intervals"
            + "; in your own units, the median of their medians" * bool(derived)
            + ". Each estimate leans on the prior, so for a claim about the group, fit with "
            "pooling='partial'."
        ]
    else:
        j = subjects[0] if len(subjects) else 0
        rows = _subject_rows(fit, j, derived)
        notes = [f"Posterior medians and 90% intervals for subject {fit.trials.subjects[j]}."]
    if alike:
        notes.append(f"Every feature has the same {' and '.join(alike)}.")
    if not (converged := bool(fit.posterior.converged.all())):
        notes.insert(0, "The fit failed its convergence checks, so do not report this table.")
    table = pd.DataFrame(rows, columns=list(_Row._fields)).assign(converged=converged)
    unused = {"scale": table["scale"].eq("").all(), "p_positive": table["p_positive"].isna().all()}
    return table.drop(columns=[name for name in unused if unused[name]]), " ".join(notes)


def _subjects_with_outcomes(fit: FitContents) -> np.ndarray:
    """The others' posteriors are the prior, and say nothing of the group."""
    return np.unique(fit.trials.owner[fit.model.scored(fit.trials)])


def _merge_features(derived: Values, features: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The label of each derived row to show, and the labels that stand for several.

    One row ``x`` replaces ``x_<feature>`` if that is the same for every feature.
    """
    labels, merged = {name: name for name in derived}, []
    for first in derived if len(features) > 1 else ():
        stem = first.removesuffix(f"_{features[0]}")
        others = [f"{stem}_{feature}" for feature in features[1:]]
        if stem != first and all(
            name in derived and np.allclose(derived[name], derived[first], rtol=1e-9, atol=0)
            for name in others
        ):
            labels = {name: x for name, x in labels.items() if name not in others} | {first: stem}
            merged.append(stem)
    return labels, merged


def _scales(fit: FitContents) -> dict[str, str]:
    """For each free parameter and each of its numbers, the scale on which effects add."""
    space, scales = fit.model.space(fit.trials.layout), dict[str, str]()
    declared = {p.name: p for p in space.parameters}
    for p, _ in space.free:
        moved = declared[p.shift_of or p.name]
        scales |= dict.fromkeys([p.name, *p.names], moved.support.scale)
        if moved.support is ORDERED:
            scales |= dict.fromkeys(p.names[:: moved.size], "")
    return scales | {name: scales[next(iter(parts))] for name, parts in space.contrasts.items()}


def _without_exponentials(fit: FitContents) -> Values:
    """The reported draws but the x of each log x, whose mean follows its tail."""
    plain = {p.plain_name for p, _ in fit.model.space(fit.trials.layout).free}
    return {name: x for name, x in fit.draws.items() if name not in plain}


def _from_draws(parameter: str, quantity: str, draws: np.ndarray, scale: str = "") -> _Row:
    return _Row(parameter, quantity, scale, *np.quantile(draws, [0.5, 0.05, 0.95]))


def _effect(parameter: str, quantity: str, draws: np.ndarray, scale: str) -> _Row:
    row = _from_draws(parameter, quantity, draws, scale)
    return row._replace(p_positive=float(np.mean(draws > 0)))


def _subject_rows(fit: FitContents, j: int, derived: dict[str, str]) -> list[_Row]:
    shifts, scales = _shifts(fit), _scales(fit)
    rows = [
        _effect(name, "value", x[j], scales[name])
        if name in shifts
        else _from_draws(name, "value", x[j])
        for name, x in _without_exponentials(fit).items()
    ]
    return rows + [_from_draws(x, "value", fit.derived[name][j]) for name, x in derived.items()]


def _population_rows(fit: FitContents, contrasts: list[str], derived: dict[str, str]) -> list[_Row]:
    shifts, scales, rows = _shifts(fit), _scales(fit), []
    for name, draws in fit.posterior.population.items():
        if name.startswith(EFFECT_PREFIX):
            contrast = max((x for x in contrasts if name.endswith(f"_{x}")), key=len)
            parameter = name.removeprefix(EFFECT_PREFIX).removesuffix(f"_{contrast}")
            rows.append(_effect(parameter, contrast, draws, scales[parameter]))
            continue
        parameter, _, quantity = name.removeprefix("pop_").rpartition("_")
        if quantity == "sd":
            rows.append(_from_draws(parameter, "sd", draws, scales[parameter]))
        elif parameter in shifts:
            rows.append(_effect(parameter, "mean", draws, scales[parameter]))
        else:  # a mean that has been transformed back is no longer a mean
            linear = scales.get(parameter) == ""
            rows.append(_from_draws(parameter, "mean" if linear else "typical", draws))
    # A vector whose numbers share one SD has that after the last of them.
    space = fit.model.space(fit.trials.layout)
    last = {p.name: p.names[-1] for p, _ in space.free}
    owner = {name: p.name for p, _ in space.free for name in p.names}
    last |= {owner[next(iter(parts))]: name for name, parts in space.contrasts.items()}
    order = {name: i for i, name in enumerate(dict.fromkeys(row.parameter for row in rows))}
    rows.sort(
        key=lambda row: (order[last.get(row.parameter, row.parameter)], row.parameter in last)
    )
    for name, label in derived.items():
        rows.append(_from_draws(label, "typical", fit.population_derived[f"pop_{name}_mean"]))
    return rows


def _rows_over_subjects(
    fit: FitContents, subjects: np.ndarray, derived: dict[str, str]
) -> list[_Row]:
    shifts, scales, freedom, rows = _shifts(fit), _scales(fit), len(subjects) - 1, []
    for name, everyone in _without_exponentials(fit).items():
        draws = everyone[subjects]
        estimates = draws.mean(axis=1)
        mean, sd = estimates.mean(), estimates.std(ddof=1)
        error = sd / np.sqrt(len(subjects))
        interval = mean + np.array([-1, 1]) * special.stdtrit(freedom, 0.95) * error
        scale, positive = "", np.nan
        if name in shifts:
            scale, positive = scales[name], special.stdtr(freedom, mean / error)
        elif scales.get(name) != "":  # it is bounded, and the draws show how far it can reach
            interval = interval.clip(draws.min(), draws.max())
        rows.append(_Row(name, "mean", scale, mean, interval[0], interval[1], positive))
        rows.append(_Row(name, "sd", scale, sd))
    for name, label in derived.items():  # often ratios or exponentials, with long tails
        medians = np.median(fit.derived[name][subjects], axis=1)
        rows.append(_Row(label, "median", "", *_median_interval(medians)))
    return rows


def _median_interval(values: np.ndarray) -> tuple[float, float, float]:
    """The median, and the two values that hold it between them with a chance of 90% or more."""
    ordered, n = np.sort(values), len(values)
    k = int(np.sum(special.bdtr(np.arange(n), n, 0.5) <= 0.05))
    low, high = (ordered[k - 1], ordered[-k]) if k else (np.nan, np.nan)
    return float(np.median(ordered)), low, high
