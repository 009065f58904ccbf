"""A model bound to its trials: what samplers, checks and studies evaluate."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastproto.blocks import BLOCK_CELLS, blocks
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.kernels.streams import Streams
from fastproto.models import precision
from fastproto.models.gradients import Gradient, by_differences
from fastproto.models.jumps import likelihood_jumps, may_jump
from fastproto.models.parameters import Space, Values
from fastproto.models.prepared import with_store, without_store
from fastproto.models.statistic import CdfStep, Statistic
from fastproto.parallel import raise_if_cancelled


class BoundModel:
    """A resolved model and its trials, from `Model.bind`.

    Its methods are those of `Model` without the argument `trials`, and they also apply
    `score_where`: the model runs over every trial, and the terms of the unselected ones are
    dropped. Keep it while you evaluate the same trials, since it holds what the model's kernel has
    prepared from them.

    Attributes:
        model: a `Model`, which this module does not import because that class imports this one.
        space: the parameters.
        dtype: the precision of `score` and `score_trials`, if the model has kernels for it.
        uses_float32: [J] the subjects for whom `checked_likelihood` uses float32, whatever `dtype`.
    """

    def __init__(self, model: Any, trials: Trials, dtype: type = np.float64) -> None:
        self.model, self.trials, self.dtype = model, without_store(trials), dtype
        self.space: Space = model.space(trials.layout)
        self.uses_float32 = np.zeros(trials.n_subjects, bool)
        self._trials = with_store(trials, dtype)  # what the model's methods receive

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"uses_float32": self.uses_float32}
        return type(self), (self.model, self.trials, self.dtype), state

    def take(self, index: slice | Sequence[int] | np.ndarray) -> Self:
        """The same model, bound to some of the subjects."""
        some = type(self)(self.model, self.trials.take(index), self.dtype)
        some.uses_float32 = self.uses_float32[index]
        return some

    @cached_property
    def has_jumps(self) -> bool:
        """Whether the likelihood is discontinuous: as declared, or as found on these trials."""
        return bool(self.model.has_jumps) or (
            may_jump(self.model, self.trials.layout) and likelihood_jumps(self)
        )

    @cached_property
    def cost(self) -> float:
        """The work of scoring the trials once, where an ordinary trial counts as 1."""
        return float(self.model.cost(self.trials))

    # Methods that take unconstrained points.

    def likelihood(self, theta: np.ndarray) -> np.ndarray:
        """[J, n] each subject's log-likelihood at its own ``theta[J, n, d]``."""
        return self.score(self.space.constrain(theta), theta.shape[1])

    def checked_likelihood(self, theta: np.ndarray) -> np.ndarray:
        """`likelihood`, with −∞ where it is undefined, which means NaN or +∞.

        A sampler that uses it must then call `density.require_defined` on its draws.
        """
        with np.errstate(all="ignore"):
            values = self._mixed_precision(theta)
            return values if values.max() < np.inf else np.where(values < np.inf, values, -np.inf)

    def pointwise(self, theta: np.ndarray) -> np.ndarray:
        """[n, N] the terms of `likelihood`."""
        return self.score_trials(self.space.constrain(theta), theta.shape[1])

    def gradient(self) -> Gradient:
        """A function from ``theta[J, d]`` to the log-likelihood and its gradient, for one thread.

        A model's own gradient ignores `score_where` and `depends_on`, so those use differences.
        """
        if self.trials.scored is None and not self.model.depends_on:
            return self.model.gradient(self._trials)  # type: ignore[no-any-return]
        return by_differences(self.likelihood, self.trials.n_subjects, self.space.dimension)

    # Single precision.

    @cached_property
    def in_float32(self) -> Self:
        """The same model and trials, with the `dtype` float32."""
        return type(self)(self.model, self.trials, np.float32)

    def for_sampling(self, evaluations: float) -> Self:
        """A copy whose `checked_likelihood` uses float32 for the subjects where that is promising.

        Whoever samples with it must pass the draws to `fails_in_float32`, and sample the subjects
        that fail again in float64.

        Args:
            evaluations: about how many parameter values each subject will be scored at. A job too
                small to repay compiling a second kernel stays in float64. So call this once for
                the whole job, and `take` its parts.
        """
        if self.cost * evaluations <= self.model._float32_break_even(self.trials.layout):
            return self
        try:
            wrong = precision.fails_on_prior(
                self.in_float32.likelihood, self.likelihood, self._probes, self.model.has_jumps
            )
        except InputError:  # a check that rounding alone may fail, and only for some subjects
            if (count := self.trials.n_subjects) == 1:
                return self
            each = (self.take([j]).for_sampling(np.inf).uses_float32 for j in range(count))
            wrong = ~np.concatenate(list(each))
        return self.with_float32(~wrong)

    def with_float32(self, subjects: np.ndarray) -> Self:
        """A copy with ``subjects[J]`` as its `uses_float32`."""
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), uses_float32=subjects)
        vars(bound).pop("_by_precision", None)
        return bound

    def fails_in_float32(self, theta: np.ndarray) -> np.ndarray:
        """[J] the subjects whose draws ``theta[J, S, d]`` were biased by the use of float32."""
        return self.float32_error(theta) > precision.TOLERANCE

    def float32_error(self, theta: np.ndarray, thinning: int = precision.THINNING) -> np.ndarray:
        """[J] the likelihood's mean relative error at the draws ``theta[J, S, d]``, up to 1."""
        if not self.uses_float32.any():
            return np.zeros(len(theta))
        return self.uses_float32 * precision.error_on_posterior(
            self._single_precision, self.likelihood, theta, self._probes, thinning
        )

    @property
    def _probes(self) -> np.ndarray:
        points = self.space.prior_points[: precision.PRIOR_POINTS]
        return np.broadcast_to(points, (self.trials.n_subjects, *points.shape))

    def _mixed_precision(self, theta: np.ndarray) -> np.ndarray:
        count = np.count_nonzero(self.uses_float32)
        if count in (0, len(theta)):
            return self._single_precision(theta) if count else self.likelihood(theta)
        values = np.empty(theta.shape[:2])
        for subjects, part in self._by_precision:
            values[subjects] = part._mixed_precision(theta[subjects])
        return values

    @cached_property
    def _by_precision(self) -> list[tuple[np.ndarray, Self]]:
        groups = map(np.flatnonzero, (self.uses_float32, ~self.uses_float32))
        return [(subjects, self.take(subjects)) for subjects in groups]

    def _single_precision(self, theta: np.ndarray) -> np.ndarray:
        """`likelihood` in float32. Where that overflows or fails a check, float64 stands in."""
        try:
            values = self.in_float32.likelihood(theta)
        except InputError:  # possibly caused by rounding, which must not affect other subjects
            if len(theta) == 1:
                return self.likelihood(theta)
            each = (self.take([j])._single_precision(theta[[j]]) for j in range(len(theta)))
            return np.concatenate(list(each))
        if np.isfinite(values.sum()):
            return values
        finite = np.isfinite(values)
        # Use at least this many points, so the kernel's width does not depend on other subjects.
        count = max((~finite).sum(axis=1).max(), precision.PRIOR_POINTS)
        at = np.arange(len(theta))[:, None], np.argsort(finite, axis=1, kind="stable")[:, :count]
        values[at] = np.where(finite[at], values[at], self.likelihood(theta[at]))
        return values

    # Methods that take ``values[J, n]``.

    @cached_property
    def scored(self) -> np.ndarray:
        """[N] which rows add a term to the likelihood."""
        return np.logical_and(self.model.scored(self._trials), self.trials.selected)

    def score(self, values: Values, n: int) -> np.ndarray:
        raise_if_cancelled()
        if self._needs_masking(self.model.score):
            return summed_terms(self.score_trials, self.trials, values, n)
        return self.model.score(self._trials, values, n)  # type: ignore[no-any-return]

    def score_trials(self, values: Values, n: int) -> np.ndarray:
        return np.asarray(self._selected_terms(self.model.score_trials, values, n))

    def over_guessing(self, values: Values, n: int) -> np.ndarray | None:
        return self._selected_terms(self.model.over_guessing, values, n)

    def probabilities(self, values: Values, n: int) -> np.ndarray:
        """[n, N, K] the response probabilities. Only a learner has this method."""
        return np.asarray(self.model.probabilities(self._trials, values, n))

    def predictions(self, values: Values, n: int) -> Values:
        return dict(self.model.predictions(self._trials, values, n))

    def regressors(self, values: Values, n: int) -> Values:
        return dict(self.model.regressors(self._trials, values, n))

    def cumulative(self, values: Values, n: int) -> dict[str, CdfStep]:
        return dict(self.model.cumulative(self._trials, values, n))

    def replay(self, values: Values, streams: Streams) -> Trials:
        return self.model.replay(self._trials, values, streams)  # type: ignore[no-any-return]

    def statistics(self, replicated: Trials | None = None) -> list[Statistic]:
        """The statistics of these trials, or of replications of them in the same bins."""
        trials = self._trials if replicated is None else replicated
        return list(self.model.statistics(trials, self._trials))

    def _needs_masking(self, method: Callable[..., Any]) -> bool:
        return self.trials.scored is not None and not hasattr(method, "skips_unscored")

    def _selected_terms(
        self, method: Callable[..., np.ndarray | None], values: Values, n: int
    ) -> np.ndarray | None:
        raise_if_cancelled()
        if not self._needs_masking(method):
            return method(self._trials, values, n)
        # The method sees no selection, since it may update its state by an inner model's terms.
        terms = method(self._unrestricted, values, n)
        return None if terms is None else np.where(self.trials.selected, terms, 0.0)

    @cached_property
    def _unrestricted(self) -> Trials:
        return with_store(self.trials.unrestricted, self.dtype)


def skips_unscored[F: Callable[..., Any]](method: F) -> F:
    """Mark a model's method that itself omits the trials that `score_where` excludes.

    The mark is on the function, so a subclass that overrides the method does not inherit it.
    """
    vars(method)["skips_unscored"] = True
    return method


def summed_terms(
    score_trials: Callable[[Values, int], np.ndarray], trials: Trials, values: Values, n: int
) -> np.ndarray:
    """[J, n] each subject's sum of the ``[n, N]`` terms."""
    total = np.zeros((trials.n_subjects, n))
    started = trials.counts > 0
    for part in blocks(n, len(trials), BLOCK_CELLS):
        some = {name: value[:, part] for name, value in values.items()}
        terms = score_trials(some, part.stop - part.start)
        total[started, part] = np.add.reduceat(terms, trials.offsets[:-1][started], axis=1).T
    return total
