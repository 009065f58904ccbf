"""Comparing models by their out-of-sample scores on the same trials."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fastproto.checks.draws import first_draw, require_fit
from fastproto.checks.scores.lfo import lfo
from fastproto.checks.scores.loo import loo
from fastproto.checks.scores.score import Score, sum_error
from fastproto.checks.wording import count
from fastproto.errors import InputError, require_choice
from fastproto.inference.result import Fit

METHODS = {"lfo": "leave-future-out", "loo": "leave-one-out"}
LEAST_DIFFERENCE = 4.0  # below this, standard errors of score differences are not dependable
_COLUMNS = ("response", "confidence", "rt")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison:
    """Models' scores on the same trials.

    Attributes:
        scores: each model's `LFO` or `LOO` result, the best first.
        method: ``"lfo"`` or ``"loo"``.
    """

    scores: dict[str, Score]
    method: str

    @property
    def best(self) -> str:
        """The name of the model with the highest score. The verdict says if the lead is clear."""
        return next(iter(self.scores))

    @property
    def decisive(self) -> bool:
        """Whether the best model clearly leads every other."""
        return bool(_clear(self.overall())[1:].all())

    def overall(self) -> pd.DataFrame:
        """A row for each model, the best first.

        `elpd_diff` is the model's score less the best's. `se_diff` is its standard error from the
        paired differences of trials, and `se_diff_subjects` from those of subjects, which is the
        one that speaks for other people. `subjects_best` counts those whom it predicts best.
        """
        best, rows = self.scores[self.best], []
        tested = np.array([len(x) > 0 for x in best.by_subject(best.rows)])
        totals = np.array(
            [[x.sum() for x in s.by_subject(s.pointwise)] for s in self.scores.values()]
        )[:, tested]
        wins = np.bincount(totals.argmax(axis=0), minlength=len(totals))
        for (name, score), total, won in zip(self.scores.items(), totals, wins, strict=True):
            between = {"se_diff_subjects": sum_error(total - totals[0]), "subjects_best": won}
            rows.append(_row(name, score.pointwise, best.pointwise) | between)
        return pd.DataFrame(rows)

    def by_subject(self) -> pd.DataFrame:
        """A row for each subject and model. Differences are from the model that is best overall."""
        each = {name: score.by_subject(score.pointwise) for name, score in self.scores.items()}
        return pd.DataFrame(
            {"subject": subject} | _row(name, scores[j], each[self.best][j])
            for j, subject in enumerate(self.scores[self.best].trials.subjects)
            for name, scores in each.items()
        )

    def summary(self) -> pd.DataFrame:
        """`overall`, whose rows have no subject, and then `by_subject`."""
        overall, each = self.overall(), self.by_subject().astype({"subject": object})
        overall.insert(0, "subject", None)
        table = pd.concat([overall, each], ignore_index=True)
        return table.astype({"subjects_best": "Int64"})

    def to_frame(self) -> pd.DataFrame:
        """A row for each model and scored trial."""
        tables = {name: score.to_frame() for name, score in self.scores.items()}
        return pd.concat(tables, names=["model"]).reset_index("model").reset_index(drop=True)

    def verdict(self) -> str:
        table = self.overall()
        found = [f"By the {METHODS[self.method]} score, {self.best} predicts best."]
        gaps = zip(table["model"], table["elpd_diff"], _error(table), _clear(table), strict=True)
        for name, difference, error, clear in list(gaps)[1:]:
            ending = "a clear difference" if clear else "too little to tell the two apart"
            found.append(f"It leads {name} by {abs(difference):,.1f} (SE {error:,.1f}): {ending}.")
        if (subjects := int(table["subjects_best"].sum())) > 1:
            won = table["subjects_best"].iloc[0]
            found.append(f"It is the best for {won:,} of {count(subjects, 'subject')}.")
        for name, score in self.scores.items():
            found += [f"For {name}: {problem}" for problem in score.problems()]
        return " ".join(found)

    def __repr__(self) -> str:
        return self.verdict()


def compare(
    fits: Mapping[str, Fit],
    *,
    method: str = "lfo",
    min_trials: int = 16,
    exact: bool = False,
    seed: int | None = None,
    workers: int | None = None,
) -> Comparison:
    """Compare fits of the same trials by paired differences of their predictive scores.

    Args:
        fits: two or more, by name.
        method: ``"lfo"`` or ``"loo"``. `min_trials`, `exact` and `seed` are those of `lfo`.
    """
    if not isinstance(fits, Mapping) or len({str(name) for name in fits}) < max(len(fits), 2):
        raise InputError(
            'fits must be a dict of two or more fits by name, such as {"prototype": fit, '
            '"exemplar": other}.'
        )
    require_choice("method", method, METHODS)
    if method == "loo" and (min_trials != 16 or exact):
        raise InputError('min_trials and exact apply to method="lfo" only; got method="loo".')
    for name, fit in fits.items():
        require_fit(fit, f"fits[{name!r}]")
    (first_name, first), *others = fits.items()
    for name, fit in others:
        if difference := _difference(first, fit):
            raise InputError(
                f"{first_name!r} and {name!r} are fits of different data: their {difference} "
                "differ. Fit every model to the same trials."
            )
    scores = {
        str(name): loo(fit, workers=workers)
        if method == "loo"
        else lfo(fit, min_trials=min_trials, exact=exact, seed=seed, workers=workers)
        for name, fit in fits.items()
    }
    ranked = sorted(scores, key=lambda name: np.nan_to_num(-scores[name].elpd, nan=np.inf))
    return Comparison(scores={name: scores[name] for name in ranked}, method=method)


def _difference(one: Fit, other: Fit) -> str | None:
    """What keeps two fits' scores from being compared, if anything."""
    a, b = one.trials, other.trials
    if not np.array_equal(a.subjects.astype(str), b.subjects.astype(str)):
        return "subjects"
    if not np.array_equal(a.offsets, b.offsets):
        return "numbers of trials"
    if (outcomes := _outcomes(one)) != _outcomes(other):
        return "modelled outcomes"
    for name in ("feedback", *(x if x in _COLUMNS else "response" for x in outcomes)):
        x, y = getattr(a, name), getattr(b, name)
        if x is not None and y is not None and not np.array_equal(x, y, equal_nan=True):
            return f"{name} columns"
    if not np.array_equal(one.model.scored(a), other.model.scored(b)):
        return "scored trials"
    if a.stimuli is not None and b.stimuli is not None:
        x, y = a.layout.unscale(a.features), b.layout.unscale(b.features)
        for f, name in enumerate(a.layout.features):  # models may be given different features
            if name in b.layout.features:
                theirs = y[:, b.layout.features.index(name)]
                if not np.allclose(x[:, f], theirs, rtol=0, atol=1e-9 * np.abs(theirs).max()):
                    return "stimuli"
    return None


def _outcomes(fit: Fit) -> list[str]:
    """What the model's score is a probability of."""
    names = fit.model.cumulative(*first_draw(fit)).keys() or set(fit.model.needs) & set(_COLUMNS)
    is_pair = len(fit.trials.layout.categories) == 2  # a binary margin is then the response itself
    return sorted("response" if name == "binary" and is_pair else name for name in names)


def _row(name: str, scores: np.ndarray, best: np.ndarray) -> dict[str, object]:
    return {
        "model": name,
        "trials": len(scores),
        "elpd": scores.sum(),
        "se": sum_error(scores),
        "elpd_diff": (scores - best).sum(),
        "se_diff": sum_error(scores - best),
    }


def _error(overall: pd.DataFrame) -> np.ndarray:
    return np.fmax(overall["se_diff"].to_numpy(), overall["se_diff_subjects"].to_numpy())


def _clear(overall: pd.DataFrame) -> np.ndarray:
    return -overall["elpd_diff"].to_numpy() > np.maximum(2 * _error(overall), LEAST_DIFFERENCE)
