"""Leave-future-out cross-validation (Bürkner, Gabry and Vehtari 2020).

Each trial is scored by the posterior of the trials before it. That posterior is the last fit's
draws, weighted by the likelihood of the trials since. When the weights' tail grows too heavy, the
model is fitted again.

A *step* is a subject's s-th scored trial. The subjects of a population share their draws, so they
take each step together: none of a step's trials informs the score of another.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fastproto.checks.draws import require_fit
from fastproto.checks.scores.psis import log_mean, smooth
from fastproto.checks.scores.score import Score
from fastproto.checks.windows import WINDOW_CELLS, evaluate, log_likelihood, window_rows
from fastproto.checks.wording import count, name_subjects
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice, require_count
from fastproto.inference.convergence import MAX_PARETO_K
from fastproto.inference.fitting import infer
from fastproto.inference.posterior import Posterior
from fastproto.inference.result import Fit
from fastproto.kernels.streams import Streams, resolve_seed
from fastproto.parallel import progress_bar, slices, thread_map

_STRIDE = 16  # steps smoothed at once. Those after a refit among them are wasted.
_LEAST_WINDOW = 128  # steps scored ahead of a fit, unless it has seen more trials than that


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LFO(Score):
    """Each trial's score given the trials before it.

    Attributes:
        pareto_k: [R] as found on reaching each trial, before any refit that it caused.
        refit: [R] whether the model was fitted again just before the trial.
        converged: [R] whether the fit that scored the trial passed its checks.
        refits: how many fits were made after the first of each subject, or of the population.
        failed_fits: how many fits, first ones included, failed their checks.
    """

    refit: np.ndarray
    converged: np.ndarray
    refits: int
    failed_fits: int
    min_trials: int
    exact: bool
    seed: int

    def to_frame(self) -> pd.DataFrame:
        return super().to_frame().assign(refit=self.refit, converged=self.converged)

    def summary(self) -> pd.DataFrame:
        """A row for each subject: trials scored, elpd, se, max_pareto_k, refits and converged."""
        return (
            super()
            .summary()
            .assign(
                refits=[x.sum() for x in self.by_subject(self.refit)],
                converged=[x.all() for x in self.by_subject(self.converged)],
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
        found = [
            f"The {'exact ' * self.exact}leave-future-out score is {self.elpd:,.1f} "
            f"(SE {self.se:,.1f}) over {count(len(self.rows), 'trial')}, after each subject's "
            f"first {self.min_trials:,}, with {count(self.refits, 'refit')}."
        ]
        if len(short := np.delete(self.trials.subjects, self.trials.owner[self.rows])):
            found.append(f"There were too few trials to score {name_subjects(short)}.")
        return " ".join(found + self.problems())


def lfo(
    fit: Fit,
    *,
    min_trials: int = 16,
    exact: bool = False,
    seed: int | None = None,
    workers: int | None = None,
) -> LFO:
    """Score each trial by the posterior of the trials before it.

    Refits use the fit's own sampler, pooling, covariates and number of draws. One that fails its
    convergence checks is named in the verdict and marked in the tables.

    Args:
        min_trials: how many of each subject's answered trials are only learned from.
        exact: refit before every trial, instead of when Pareto k passes 0.7.
        seed: by default the fit's.
    """
    require_fit(fit)
    min_trials = require_count("min_trials", min_trials)
    require_choice("exact", exact, (False, True))
    seed, trials = resolve_seed(fit.seed if seed is None else seed), fit.trials
    scored = fit.model.scored(trials)
    answered = [np.flatnonzero(x) for x in np.split(scored, trials.offsets[1:-1])]
    if (most := max(map(len, answered))) <= min_trials:
        raise InputError(
            f"min_trials must leave a trial to score, and no subject answered more than {most:,}; "
            f"got {min_trials:,}."
        )
    ahead = [rows[min_trials:] for rows in answered]
    streams = Streams.from_seed(seed, trials.n_subjects).fork("lfo")
    pooled = fit.pooling != "none"
    groups = slices(trials.n_subjects, trials.n_subjects if pooled else 1)

    def walk(group: slice) -> _Walk:
        inner = workers if len(groups) == 1 else 1
        return _Walk(fit, trials.take(group), ahead[group], streams[group], inner).run(exact, bar)

    steps = sum(max(map(len, ahead[group])) for group in groups)
    with progress_bar(steps, "leaving the future out") as bar:
        walks = thread_map(walk, groups, workers=workers)

    def by_trial(name: str) -> np.ndarray:
        return np.concatenate(
            [np.broadcast_to(getattr(w, name), w.present.shape)[w.present] for w in walks]
        )

    return LFO(
        trials=trials,
        rows=np.concatenate([rows + trials.offsets[j] for j, rows in enumerate(ahead)]),
        pointwise=by_trial("scores"),
        pareto_k=by_trial("pareto_k"),
        refit=by_trial("refit"),
        converged=by_trial("converged"),
        refits=sum(int(w.refit.sum()) for w in walks),
        failed_fits=sum(w.failed_fits for w in walks),
        min_trials=min_trials,
        exact=bool(exact),
        seed=seed,
    )


class _Walk:
    """One subject, or one population, going through its steps.

    ``ahead[j][s]`` is the place, among subject j's trials, of the one scored at step s.
    """

    def __init__(
        self,
        fit: Fit,
        trials: Trials,
        ahead: list[np.ndarray],
        streams: Streams,
        workers: int | None,
    ) -> None:
        self.fit, self.trials, self.ahead = fit, trials, ahead
        self.streams, self.workers = streams, workers
        lengths = np.array([len(rows) for rows in ahead])
        self.steps, self.draws = int(lengths.max()), fit.posterior.theta.shape[1]
        self.present = np.arange(self.steps) < lengths[:, None]
        self.scores = np.zeros(self.present.shape)
        self.converged = np.zeros(self.present.shape, bool)
        self.pareto_k = np.full(self.steps, -np.inf)
        self.refit = np.zeros(self.steps, bool)
        self.failed_fits = 0

    def run(self, exact: bool, bar: Any) -> "_Walk":
        step = 0
        while step < self.steps:
            posterior = self._fit_before(step)
            reached = self._advance(posterior.theta, step, step + 1 if exact else self.steps)
            self.refit[step] = step > 0
            self.converged[:, step:reached] = passed = bool(posterior.converged.all())
            self.failed_fits += not passed
            bar.update(reached - step)
            step = reached
        return self

    def _fit_before(self, step: int) -> Posterior:
        seen = [
            rows[step] if step < len(rows) else total
            for rows, total in zip(self.ahead, self.trials.counts, strict=True)
        ]
        return infer(
            self.fit.model,
            self.trials.head(np.array(seen)),
            self.streams.fork(f"step {step}"),
            pooling=self.fit.pooling,
            covariates=self.fit.covariates,
            sampler=self.fit.sampler,
            draws=self.draws,
            workers=self.workers,
        )

    def _advance(self, theta: np.ndarray, first: int, last: int) -> int:
        """Score steps from `first` while these draws serve. Returns the first that they do not."""
        since, start = np.zeros(self.draws), first
        most = (
            window_rows(self.steps, self.draws)
            if len(theta) == 1
            else max(WINDOW_CELLS // (len(theta) * self.draws), 1)
        )
        while start < last:
            stop = min(start + min(max(start, _LEAST_WINDOW), most), last)
            window = self._terms(theta, start, stop)
            for part in slices(stop - start, _STRIDE):
                terms, at = window[:, part], start + part.start
                log_weights = np.empty(terms.shape[1:])
                for i, joint in enumerate(terms[0] if len(terms) == 1 else terms.sum(axis=0)):
                    log_weights[i] = since
                    since += joint
                weights, k = smooth(log_weights)
                if at == first:
                    k[0] = self.pareto_k[at]  # keep the one that asked for this fit
                heavy = ~(k <= MAX_PARETO_K) & (np.arange(len(k)) + at > first)
                good = int(heavy.argmax()) if heavy.any() else len(k)
                self.pareto_k[at : at + len(k[: good + 1])] = k[: good + 1]
                self.scores[:, at : at + good] = log_mean(terms[:, :good], weights[:good])
                if heavy.any():
                    return at + good
            start = stop
        return last

    def _terms(self, theta: np.ndarray, start: int, stop: int) -> np.ndarray:
        """[subjects, steps, draws] log-likelihoods, 0 where a subject has run out of trials."""
        model = self.fit.model

        def of(subject: Trials, j: int) -> np.ndarray:
            rows = self.ahead[j][start:stop]
            return evaluate(model, log_likelihood(model), subject, theta[j], rows)["terms"]

        if len(theta) == 1:
            return of(self.trials, 0)[None]
        terms = np.zeros((len(theta), stop - start, self.draws))
        for j in np.flatnonzero(self.present[:, start]).tolist():
            own = of(self.trials.take([j]), j)
            terms[j, : len(own)] = own
        return terms
