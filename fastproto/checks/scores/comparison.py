"""Comparing models on the same trials, by their out-of-sample scores or by their evidence."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fastproto.checks.predictive.subsets import Columns
from fastproto.checks.scores.lfo import MIN_TRIALS, lfo
from fastproto.checks.scores.loo import loo
from fastproto.checks.scores.rivals import Rivals, require_rivals
from fastproto.checks.scores.score import Score, sum_error
from fastproto.checks.scores.selection import Selection
from fastproto.checks.scores.subjects import score_subjects
from fastproto.checks.wording import count
from fastproto.errors import InputError, require_choice
from fastproto.inference.result import Fit
from fastproto.parallel import one_blas_thread

METHODS = {"lfo": "leave-future-out", "loo": "leave-one-out", "subjects": "leave-one-subject-out"}
_QUESTIONS = {
    "lfo": "a subject's next trial from their earlier trials",
    "loo": "a subject's trial from their other trials",
    "subjects": "a new subject's trials",
}
LEAST_DIFFERENCE = 4.0  # below this, standard errors of score differences are unreliable


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Rivals):
    """The result of `compare` by a cross-validated score.

    Attributes:
        scores: each model's score, with the best first.
        method: ``"lfo"``, ``"loo"`` or ``"subjects"``.
    """

    scores: dict[str, Score]
    method: str

    @property
    def decisive(self) -> bool:
        """Whether the best model leads every other by over 4 and over two standard errors."""
        return bool(_is_clear_lead(self.overall())[1:].all())

    def overall(self) -> pd.DataFrame:
        """A row for each model, with the best first.

        `elpd` is the expected log predictive density, and `elpd_diff` is the model's minus the best
        model's. `se_diff` is its standard error from the paired differences of trials.
        `se_diff_subjects` uses the differences of subjects, and so generalises to other people. The
        two are equal when whole subjects are left out. `subjects_best` counts the subjects whom the
        model predicts best.
        """
        best, rows = self.scores[self.best], []
        tested = np.array([len(x) > 0 for x in best.split(best.rows)])
        totals = np.array([[x.sum() for x in s.split(s.pointwise)] for s in self.scores.values()])
        totals = totals[:, tested]
        wins = np.bincount(totals.argmax(axis=0), minlength=len(totals))
        for (name, score), total, won in zip(self.scores.items(), totals, wins, strict=True):
            between = {"se_diff_subjects": sum_error(total - totals[0]), "subjects_best": won}
            rows.append(_row(name, score.pointwise, best.pointwise, best.trial_counts) | between)
        return pd.DataFrame(rows)

    def by_subject(self) -> pd.DataFrame:
        """A row for each subject and model. Differences are from the model that is best overall."""
        each = {name: score.split(score.pointwise) for name, score in self.scores.items()}
        best = self.scores[self.best]
        counts = best.split(best.trial_counts)
        return pd.DataFrame(
            {"subject": subject} | _row(name, scores[j], each[self.best][j], counts[j])
            for j, subject in enumerate(best.trials.subjects)
            for name, scores in each.items()
        )

    def to_frame(self) -> pd.DataFrame:
        """A row for each model and scored trial, or each model and left-out subject."""
        tables = {name: score.to_frame() for name, score in self.scores.items()}
        return pd.concat(tables, names=["model"]).reset_index("model").reset_index(drop=True)

    def verdict(self) -> str:
        """Say which model predicts best, and how clearly."""
        table = self.overall()
        found = [
            f"The {METHODS[self.method]} score asks which model best predicts "
            f"{_QUESTIONS[self.method]}. By that score, {self.best} predicts best."
        ]
        gaps = zip(
            table["model"],
            table["elpd_diff"],
            difference_error(table),
            _is_clear_lead(table),
            strict=True,
        )
        for name, difference, error, clear in list(gaps)[1:]:
            ending = "a clear difference" if clear else "too little to tell the two apart"
            found.append(f"It leads {name} by {abs(difference):,.1f} (SE {error:,.1f}): {ending}.")
        if (subjects := int(table["subjects_best"].sum())) > 1:
            won = table["subjects_best"].iloc[0]
            found.append(f"It is the best for {won:,} of {count(subjects, 'subject')}.")
        if self.method != "subjects" and any(fit.covariates for fit in self.fits.values()):
            found.append(
                "A subject's own trials already reveal their group, so this score cannot show "
                "whether a covariate matters. For that, use method='subjects'."
            )
        return " ".join(found + self.problems())

    def problems(self) -> list[str]:
        return [f"For {name}: {x}" for name, score in self.scores.items() for x in score.problems()]


@one_blas_thread
def compare(
    fits: Mapping[str, Fit],
    *,
    method: str | None = None,
    by: Columns | None = None,
    min_trials: int | None = None,
    exact: bool = False,
    seed: int | None = None,
    workers: int | None = None,
) -> Comparison | Selection:
    """Compare fits of the same trials, by cross-validation or by Bayesian model selection.

    Args:
        fits: two or more fits, by name.
        method: ``"subjects"`` is leave-one-subject-out cross-validation, which asks which model
            best predicts a new subject. It is the default if any fit is pooled. ``"lfo"``, the
            default otherwise, and ``"loo"`` ask which best predicts another trial of the same
            subject. ``"evidence"`` is random-effects model selection, which estimates which model
            each subject follows and how frequent each model is.
        by: for ``"evidence"``, columns that divide the subjects into groups. Each group gets its
            own frequencies, and `group_differences` gives the Bayes factor for a difference.
        min_trials: as in `lfo`, where it is 16 by default. Giving it selects ``"lfo"``.
        exact: for ``"lfo"`` and ``"subjects"``, always refit instead of reweighting.
        seed: the random seed; by default each fit's.
        workers: the number of threads; by default one per core.

    Returns:
        A `Comparison` or, for ``"evidence"``, a `Selection`. Both have `overall()`, `by_subject()`,
        `goodness_of_fit()` and `verdict()`.

    Examples:
        >>> fits = {"prototype": fit, "guessing": fp.fit(fp.Guessing(), trials, seed=1)}
        >>> fp.compare(fits, method="loo").overall()
        >>> fp.compare(fits, method="evidence").assignments()

    References:
        Vehtari, A., Gelman, A., & Gabry, J. (2017). Practical Bayesian model evaluation using
        leave-one-out cross-validation and WAIC. Statistics and Computing, 27, 1413–1432.

        Stephan, K. E., Penny, W. D., Daunizeau, J., Moran, R. J., & Friston, K. J. (2009). Bayesian
        model selection for group studies. NeuroImage, 46, 1004–1017.

        Rigoux, L., Stephan, K. E., Friston, K. J., & Daunizeau, J. (2014). Bayesian model selection
        for group studies – revisited. NeuroImage, 84, 971–985.
    """
    fits = require_rivals(fits)
    if method is None:
        pooled = any(fit.population is not None for fit in fits.values())
        method = "subjects" if pooled and min_trials is None else "lfo"
    require_choice("method", method, [*METHODS, "evidence"])
    if min_trials is not None and method != "lfo":
        raise InputError(f'min_trials applies to method="lfo" only; got method="{method}".')
    if exact and method not in ("lfo", "subjects"):
        raise InputError(f'exact applies to method="lfo" or "subjects"; got method="{method}".')
    if method == "evidence":
        return Selection.of(fits, by=by, seed=seed, workers=workers)
    if by is not None:
        raise InputError(f'by applies to method="evidence" only; got method="{method}".')

    def score(fit: Fit) -> Score:
        if method == "subjects":
            return score_subjects(fit, exact=exact, seed=seed, workers=workers)
        if method == "loo":
            return loo(fit, workers=workers)
        first = MIN_TRIALS if min_trials is None else min_trials
        return lfo(fit, min_trials=first, exact=exact, seed=seed, workers=workers)

    scores = {name: score(fit) for name, fit in fits.items()}
    ranked = sorted(scores, key=lambda name: np.nan_to_num(-scores[name].elpd, nan=np.inf))
    return Comparison(
        fits={name: fits[name] for name in ranked},
        scores={name: scores[name] for name in ranked},
        method=method,
    )


def _row(name: str, scores: np.ndarray, best: np.ndarray, counts: np.ndarray) -> dict[str, object]:
    return {
        "model": name,
        "trials": int(counts.sum()),
        "elpd": scores.sum(),
        "se": sum_error(scores),
        "elpd_diff": (scores - best).sum(),
        "se_diff": sum_error(scores - best),
    }


def difference_error(overall: pd.DataFrame) -> np.ndarray:
    """The larger of each model's two standard errors of its difference from the best."""
    return np.fmax(overall["se_diff"].to_numpy(), overall["se_diff_subjects"].to_numpy())


def _is_clear_lead(overall: pd.DataFrame) -> np.ndarray:
    return -overall["elpd_diff"].to_numpy() > np.maximum(
        2 * difference_error(overall), LEAST_DIFFERENCE
    )
