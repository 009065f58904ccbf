"""The exact posterior of the population frequencies of M models (Stephan et al. 2009).

Each subject follows one model, and the frequencies f have a uniform Dirichlet prior. With the log
evidence L of each subject n and model k,

    p(f | L) ∝ Π_n Σ_k f_k·exp(L_nk).

Gibbs sampling of the subjects' models mixes slowly when models are similar. So the assignments are
marginalised, and f is slice-sampled along the columns of the Cholesky factor of its posterior
covariance. The density is log-concave, so it has one mode. Bridge sampling gives its normalising
constant.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from fastproto.blocks import CACHE_CELLS, blocks
from fastproto.inference.samplers.evidence import bridge_estimate
from fastproto.kernels.lanes import WIDE, aligned
from fastproto.kernels.sampling.frequencies import sample_weights
from fastproto.kernels.streams import Streams

_TARGET_ERROR = 0.0025  # the Monte Carlo error of exceedances and quantiles at which sampling stops
_PILOT_RUNS, _PILOT_DRAWS = 4, 100  # for each model
_RUN_DRAWS, _MOST_RUNS = 24_000, 16
_BATCH = 500  # draws in a batch mean, far more than their autocorrelation time
_EM_STEPS = 20
_LEVELS = (0.05, 0.95)
_EDGE = 1e-9  # keeps a share strictly between 0 and 1


class RandomEffects(NamedTuple):
    """The posterior over M models, for n subjects.

    Attributes:
        probability: [n, M] that each subject follows each model.
        frequency: [M] the posterior means.
        interval: [2, M] their 5% and 95% quantiles.
        exceedance: [M] the probability that each model is the most frequent.
        log_bayes_factor: of free frequencies against equal ones.
        log_bayes_factor_mcse: its Monte Carlo error.
        mcse: the largest Monte Carlo error of a quantile, an exceedance probability or the risk.
    """

    probability: np.ndarray
    frequency: np.ndarray
    interval: np.ndarray
    exceedance: np.ndarray
    log_bayes_factor: float
    log_bayes_factor_mcse: float
    mcse: float

    @property
    def risk(self) -> float:
        """The probability that all models are equally frequent: the Bayesian omnibus risk."""
        return float(special.expit(-self.log_bayes_factor))

    @property
    def protected_exceedance(self) -> np.ndarray:
        """The exceedance probabilities, corrected for the omnibus risk (Rigoux et al. 2014)."""
        return (1 - self.risk) * self.exceedance + self.risk / len(self.exceedance)

    def in_order(self, order: np.ndarray) -> Self:
        """The same posterior, with its models in this order."""
        return self._replace(
            probability=self.probability[:, order],
            frequency=self.frequency[order],
            interval=self.interval[:, order],
            exceedance=self.exceedance[order],
        )


def random_effects(log_evidence: np.ndarray, stream: Streams) -> RandomEffects:
    """The posterior, from ``log_evidence[n, M]``."""
    evidence = special.softmax(log_evidence, axis=1)
    draws, exceedance, error = sample_frequencies(evidence, stream.fork("draws"))

    kept = draws[:: len(draws) // _RUN_DRAWS]
    probability = np.zeros(evidence.shape)
    for part in blocks(len(kept), len(evidence), CACHE_CELLS):
        probability += np.reciprocal(evidence @ kept[part].T) @ kept[part]
    log_factor, log_factor_error = _log_bayes_factor(evidence, kept, stream.generator())
    risk = special.expit(-log_factor)
    return RandomEffects(
        probability=probability * evidence / len(kept),
        frequency=draws.mean(axis=0),
        interval=np.quantile(draws, _LEVELS, axis=0),
        exceedance=exceedance,
        log_bayes_factor=log_factor,
        log_bayes_factor_mcse=log_factor_error,
        mcse=max(error, risk * (1 - risk) * log_factor_error),
    )


def sample_frequencies(
    evidence: np.ndarray, stream: Streams
) -> tuple[np.ndarray, np.ndarray, float]:
    """Draws [S, M], the exceedance probabilities, and the largest Monte Carlo error.

    Each row of ``evidence[n, M]`` sums to one. The first pilot run takes its covariance from the
    Dirichlet distribution of the expected counts.
    """
    models = evidence.shape[1]
    keys = iter(stream.split(_PILOT_RUNS + _MOST_RUNS).keys)
    counts = np.ones(models)
    for _ in range(_EM_STEPS):
        counts = 1 + counts * ((1 / (evidence @ counts)) @ evidence)
    # With the rare models first, no later direction moves a frequency that is close to zero.
    order = np.argsort(counts, kind="stable")
    evidence = evidence[:, order]
    counts = counts[order]
    inverse = np.argsort(order)
    state = counts / counts.sum()
    covariance = (np.diag(state) - np.outer(state, state)) / (counts.sum() + 1)
    for _ in range(_PILOT_RUNS):
        pilot = _run(evidence, state, covariance, next(keys), _PILOT_DRAWS * models)
        covariance = np.cov(pilot.T)
    runs, by_batch = [], np.empty((3, 0, models))
    for key in keys:
        runs.append(_run(evidence, state, covariance, key, _RUN_DRAWS))
        batches = runs[-1].reshape(-1, _BATCH, models)
        wins = (batches.argmax(axis=2, keepdims=True) == np.arange(models)).mean(axis=1)
        by_batch = np.concatenate([by_batch, [wins, *np.quantile(batches, _LEVELS, axis=1)]], 1)
        error = float(by_batch.std(axis=1, ddof=1).max() / np.sqrt(by_batch.shape[1]))
        if error <= _TARGET_ERROR:
            break
    return np.concatenate(runs)[:, inverse], by_batch[0].mean(axis=0)[inverse], error


def _run(
    evidence: np.ndarray, state: np.ndarray, covariance: np.ndarray, key: np.uint64, count: int
) -> np.ndarray:
    """[count, M] successive draws, starting from `state`, which is updated in place."""
    root = np.linalg.cholesky(covariance[:-1, :-1]).T
    directions = np.ascontiguousarray(np.column_stack([root, -root.sum(axis=1)]))
    subjects, models = evidence.shape
    rows = -(-subjects // len(WIDE))
    memory = aligned(models * rows, WIDE)
    lines = memory.reshape(models, -1)
    lines[0], lines[1:] = 1, 0
    lines[1:, :subjects] = directions @ evidence.T / (evidence @ state)
    draws = np.empty((count, models))
    sample_weights(state, directions, memory, rows, WIDE, np.empty(len(WIDE)), key, draws)
    return draws


def _log_bayes_factor(
    evidence: np.ndarray, draws: np.ndarray, rng: np.random.Generator
) -> tuple[float, float]:
    """The log Bayes factor of free against equal frequencies, and its Monte Carlo error."""
    order = np.argsort(draws.mean(axis=0))  # the proposal fits best with the rare models first
    evidence, models = evidence[:, order], len(order)
    fitted, bridged = np.split(draws[:, order], [len(draws) // 6])
    proposal = _StickBreaking.fit(fitted)

    def log_ratio(f: np.ndarray) -> np.ndarray:
        parts = blocks(len(f), len(evidence), CACHE_CELLS)
        # Equal frequencies give every subject 1 / M, and the prior's density is (M − 1)!.
        likelihood = [np.log(models * f[part] @ evidence.T).sum(axis=1) for part in parts]
        return np.concatenate(likelihood) + special.gammaln(models) - proposal.log_density(f)

    return bridge_estimate(log_ratio(proposal.draw(len(bridged), rng)), log_ratio(bridged))


class _StickBreaking(NamedTuple):
    """A distribution on the simplex, in which each frequency takes a beta share of what is left.

    The frequency's mean is linear in the earlier ones. That covers every Dirichlet distribution,
    and also the narrow ridge of models that are alike.

    Attributes:
        centre: [M - 1] the means of all frequencies but the last.
        slopes: [M - 1, M - 1] in row k, the regression of frequency k on the earlier ones.
        concentration: [M - 1] the sum of each beta distribution's parameters.
    """

    centre: np.ndarray
    slopes: np.ndarray
    concentration: np.ndarray

    @classmethod
    def fit(cls, draws: np.ndarray) -> Self:
        free = draws[:, :-1]
        root = np.linalg.cholesky(np.atleast_2d(np.cov(free.T)))
        slopes = np.tril(-np.diag(root)[:, None] * np.linalg.inv(root), -1)
        means_only = cls(free.mean(axis=0), slopes, np.full(len(root), np.inf))
        remaining = _remaining(draws)
        mean = means_only._mean_share(free, remaining)
        ratio = (mean * (1 - mean)).mean(axis=0) / np.square(free / remaining - mean).mean(axis=0)
        return means_only._replace(concentration=np.maximum(ratio - 1, 1))

    def _mean_share(
        self, free: np.ndarray, remaining: np.ndarray, k: int | slice = slice(None)
    ) -> np.ndarray:
        mean = (self.centre[k] + (free - self.centre) @ self.slopes[k].T) / remaining
        margin = 0.5 / (1 + self.concentration[k])  # keeps the beta from concentrating at 0 or 1
        return mean.clip(margin, 1 - margin)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        free, remaining = np.zeros((count, len(self.centre))), np.ones(count)
        for k, concentration in enumerate(self.concentration):
            mean = self._mean_share(free, remaining, k)
            share = rng.beta(concentration * mean, concentration * (1 - mean)).clip(
                _EDGE, 1 - _EDGE
            )
            free[:, k], remaining = remaining * share, remaining * (1 - share)
        return np.column_stack([free, remaining])

    def log_density(self, f: np.ndarray) -> np.ndarray:
        free, remaining = f[:, :-1], _remaining(f)
        a = self.concentration * self._mean_share(free, remaining)
        b = self.concentration - a
        rest = np.column_stack([remaining[:, 1:], f[:, -1]])
        terms = (
            (a - 1) * np.log(free / remaining)
            + (b - 1) * np.log(rest / remaining)
            - np.log(remaining)
        )
        terms += special.gammaln(self.concentration) - special.gammaln(a) - special.gammaln(b)
        return terms.sum(axis=1)


def _remaining(f: np.ndarray) -> np.ndarray:
    """[S, M - 1] the length of the stick that remains before each frequency but the last."""
    return f[:, ::-1].cumsum(axis=1)[:, :0:-1]
