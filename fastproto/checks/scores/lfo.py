"""Leave-future-out cross-validation (Bürkner, Gabry and Vehtari 2020).

Each trial is scored by the posterior of the trials before it. That posterior is approximated by the
latest fit's draws, weighted by the likelihood of the trials since that fit. When Pareto k exceeds
its threshold, the model is refitted.

Under partial pooling the posterior also conditions on all the other subjects' trials. They enter as
the subject's prior (see `membership`), so each subject is still refitted separately.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fastproto.blocks import slices
from fastproto.checks.draws import require_fit
from fastproto.checks.new_subjects import NewSubjects
from fastproto.checks.scores.membership import leave_out, newcomer
from fastproto.checks.scores.psis import log_mean, smooth
from fastproto.checks.scores.score import Score
from fastproto.checks.trialwise.windows import evaluate, log_likelihood, window_rows
from fastproto.checks.wording import count, name_subjects
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice, require_count
from fastproto.inference.convergence import MAX_PARETO_K
from fastproto.inference.fitting import infer
from fastproto.inference.result import Fit
from fastproto.kernels.streams import Streams, resolve_seed
from fastproto.parallel import one_blas_thread, progress_bar, thread_map

MIN_TRIALS = 16  # by default, the number of initial trials of each subject that are not scored
_SMOOTHED = 16  # trials smoothed at once; the work on those after a refit is discarded
_LEAST_WINDOW = 128  # the smallest number of trials that are evaluated ahead of a fit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LFO(Score):
    """The result of `lfo`: each trial's log predictive probability given the trials before it.

    Attributes:
        pareto_k: [R] the Pareto k at each trial, before any refit that it triggered.
        refit: [R] whether the model was refitted just before the trial.
        converged: [R] whether the fit that scored the trial passed its convergence checks.
        refits: the number of fits after the first of each subject.
        population_refits: the number of subjects without whom the population had to be refitted.
        failed_fits: the number of fits, including first ones, that failed their checks.
    """

    refit: np.ndarray
    converged: np.ndarray
    refits: int
    failed_fits: int
    min_trials: int
    exact: bool
    seed: int
    population_refits: int = 0

    def to_frame(self) -> pd.DataFrame:
        return super().to_frame().assign(refit=self.refit, converged=self.converged)

    def summary(self) -> pd.DataFrame:
        """A row for each subject: trials scored, elpd, se, max_pareto_k, refits and converged."""
        return (
            super()
            .summary()
            .assign(
                refits=[x.sum() for x in self.split(self.refit)],
                converged=[x.all() for x in self.split(self.converged)],
            )
        )

    def problems(self) -> list[str]:
        if not self.failed_fits:
            return []
        failed = self.trials.subjects[np.unique(self.trials.owner[self.rows[~self.converged]])]
        return [
            f"{count(self.failed_fits, 'fit')} to earlier trials failed the convergence checks, so "
            f"the score cannot be trusted for {name_subjects(failed)}. Fit with more draws or "
            "another sampler, or raise min_trials."
        ]

    def verdict(self) -> str:
        after = f", after each subject's first {self.min_trials:,}" if self.min_trials else ""
        kind = "exact leave-future-out" if self.exact else "leave-future-out"
        found = [
            f"The {kind} score is {self.elpd:,.1f} "
            f"(SE {self.se:,.1f}) over {count(len(self.rows), 'trial')}{after}, "
            f"with {count(self.refits, 'refit')}."
        ]
        if self.population_refits:
            whom = count(self.population_refits, "subject")
            found.append(f"For {whom}, the population was refitted without them.")
        if len(short := np.delete(self.trials.subjects, self.trials.owner[self.rows])):
            found.append(f"There were too few trials to score {name_subjects(short)}.")
        return " ".join(found + self.problems())


@one_blas_thread
def lfo(
    fit: Fit,
    *,
    trials: Trials | None = None,
    min_trials: int = MIN_TRIALS,
    exact: bool = False,
    seed: int | None = None,
    workers: int | None = None,
) -> LFO:
    """Leave-future-out cross-validation: score each trial given the trials before it.

    Under partial pooling, a subject's trial is scored given their own past and all the trials of
    the other subjects. A refit that fails its convergence checks is named in the verdict and marked
    in the tables.

    Args:
        fit: a result of `fit` or `load`.
        trials: trials of new subjects, to score in place of the fit's. Each is scored given their
            own past and all the fit's subjects.
        min_trials: the number of initial answered trials of each subject that are not scored. For
            new subjects it may be 0, which scores all their data.
        exact: refit before every trial, instead of only when Pareto k exceeds 0.7. A population is
            then also refitted without each subject.
        seed: the random seed; by default the fit's.
        workers: the number of threads; by default one per core.

    Returns:
        An `LFO`, with `elpd`, `se`, `summary()`, `to_frame()` and `verdict()`.

    Examples:
        >>> fp.lfo(fit).elpd

    References:
        Bürkner, P.-C., Gabry, J., & Vehtari, A. (2020). Approximate leave-future-out
        cross-validation for Bayesian time series models. Journal of Statistical Computation and
        Simulation, 90, 2499–2523.
    """
    require_fit(fit)
    min_trials = require_count("min_trials", min_trials, least=1 if trials is None else 0)
    require_choice("exact", exact, (False, True))
    seed = resolve_seed(fit.seed if seed is None else seed)
    new = None if trials is None else NewSubjects.of(fit, trials, workers)
    trials = fit.trials if new is None else new.trials
    scored = fit.model.bind(trials).scored
    answered = [np.flatnonzero(x) for x in np.split(scored, trials.offsets[1:-1])]
    if (most := max(map(len, answered))) <= min_trials:
        raise InputError(
            f"min_trials must leave a trial to score, and no subject answered more than {most:,}; "
            f"got {min_trials:,}."
        )
    ahead = [rows[min_trials:] for rows in answered]
    streams = Streams.from_seed(seed, trials.n_subjects).fork("lfo")
    forecasts = [
        _Forecast(fit, new, j, rows, streams[[j]]) for j, rows in enumerate(ahead) if len(rows)
    ]
    inner = workers if len(forecasts) == 1 else 1
    with progress_bar(sum(map(len, ahead)), "leaving the future out") as bar:
        thread_map(lambda forecast: forecast.run(exact, inner, bar), forecasts, workers=workers)
    return LFO(
        trials=trials,
        rows=np.concatenate([rows + trials.offsets[j] for j, rows in enumerate(ahead)]),
        pointwise=np.concatenate([forecast.scores for forecast in forecasts]),
        pareto_k=np.concatenate([forecast.pareto_k for forecast in forecasts]),
        refit=np.concatenate([forecast.refit for forecast in forecasts]),
        converged=np.concatenate([forecast.converged for forecast in forecasts]),
        refits=sum(int(forecast.refit.sum()) for forecast in forecasts),
        population_refits=sum(forecast.refitted_population for forecast in forecasts),
        failed_fits=sum(forecast.failed_fits for forecast in forecasts),
        min_trials=min_trials,
        exact=bool(exact),
        seed=seed,
    )


class _Forecast:
    """Computes subject j's scores in order. ``rows[s]`` is the trial that step s scores."""

    def __init__(
        self, fit: Fit, new: NewSubjects | None, j: int, rows: np.ndarray, stream: Streams
    ) -> None:
        self.fit, self.j, self.rows, self.stream = fit, j, rows, stream
        self.new, self.draws = new, fit.posterior.theta.shape[1]
        self.subject = (fit if new is None else new).trials.take([j])
        self.scores = np.zeros(len(rows))
        self.pareto_k = np.full(len(rows), -np.inf)
        self.converged = np.ones(len(rows), bool)
        self.refit = np.zeros(len(rows), bool)
        self.failed_fits, self.refitted_population = 0, False

    def run(self, exact: bool, workers: int | None, bar: Any) -> None:
        model, sampler = self.fit.model, self.fit.sampler
        to_theta: Callable[[np.ndarray], np.ndarray] = np.asarray
        if self.new is not None or self.fit.population is not None:
            if self.new is not None:
                left_out = newcomer(self.fit, self.new, self.j)
            else:
                others = self.stream.fork("others")
                left_out = leave_out(self.fit, self.j, others, exact=exact, workers=workers)
            self._record(left_out.converged, slice(None))
            self.refitted_population = left_out.refitted
            model = left_out.member
            sampler = "auto"
            to_theta = left_out.member.theta
        elif self.fit.pooling != "none":  # a pooled fit of a model without parameters
            sampler = "auto"
        step, steps = 0, len(self.rows)
        while step < steps:
            stream = self.stream.fork(f"step {step}")
            if self.new is not None and not self.rows[step]:  # there is no past to fit
                alone = self.new._replace(design=self.new.design[[self.j]])
                theta, converged = alone.draw(self.draws, stream)[0], True
            else:
                past = self.subject.head(int(self.rows[step]))
                found = infer(
                    model, past, stream, sampler=sampler, draws=self.draws, workers=workers
                )
                theta = to_theta(found.theta[0])
                converged = bool(found.converged.all())
            reached = self._advance(theta, step, step + 1 if exact else steps)
            self.refit[step] = step > 0
            self._record(converged, slice(step, reached))
            bar.update(reached - step)
            step = reached

    def _record(self, converged: bool, steps_scored: slice) -> None:
        self.converged[steps_scored] &= converged
        self.failed_fits += not converged

    def _advance(self, theta: np.ndarray, first: int, last: int) -> int:
        """Score steps from `first` until the weights become unreliable, and return that step."""
        model = self.fit.model
        log_likelihood_since = np.zeros(self.draws)
        start = first
        most = window_rows(len(self.rows), self.draws)
        while start < last:
            stop = min(start + min(max(start, _LEAST_WINDOW), most), last)
            rows = self.rows[start:stop]
            window = evaluate(model, log_likelihood, self.subject, theta, rows)["terms"]
            for part in slices(stop - start, _SMOOTHED):
                terms, at = window[part], start + part.start
                log_weights = np.empty(terms.shape)
                for i, term in enumerate(terms):
                    log_weights[i] = log_likelihood_since
                    log_likelihood_since += term
                weights, k = smooth(log_weights)
                if at == first:
                    k[0] = self.pareto_k[at]  # keep the k that triggered this refit
                unreliable = ~(k <= MAX_PARETO_K) & (np.arange(len(k)) + at > first)
                usable = int(unreliable.argmax()) if unreliable.any() else len(k)
                self.pareto_k[at : at + len(k[: usable + 1])] = k[: usable + 1]
                self.scores[at : at + usable] = log_mean(terms[:usable], weights[:usable])
                if unreliable.any():
                    return at + usable
            start = stop
        return last
