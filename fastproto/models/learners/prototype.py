"""The prototype learner: a Kalman filter on each category's centre."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numba import config

from fastproto.data.layout import FEATURE_MEAN, Layout
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice
from fastproto.kernels.streams import Streams
from fastproto.models.binding import skips_unscored
from fastproto.models.learners import prototype_shortcuts as shortcuts
from fastproto.models.learners.beliefs import belief_columns, in_own_units
from fastproto.models.learners.dimensions import attention_parameter, dimension_index
from fastproto.models.learners.prototype_options import start_means, symmetric
from fastproto.models.learners.step_learner import BUILT_IN_BREAK_EVEN, StepLearner
from fastproto.models.model import StanTwin, plain
from fastproto.models.parameters import Parameter, Values
from fastproto.models.priors import Exponential, Normal, Prior
from fastproto.models.stan.programs import prototype_data

_LEAST_WEIGHT = 1e-100  # a floor that keeps division by a weight finite
_LOG_Q = Parameter(
    "log_q",
    Normal(-5, 3),
    may_vanish=True,
    sd_prior=Exponential(2 / 3),
    effect_prior=Normal(0, 1.5),
)


@dataclass(frozen=True, kw_only=True)
class Prototype(StepLearner):
    """A prototype model that tracks each category's centre with a Kalman filter.

    The learner has a Gaussian belief (m, S) about each centre. On each trial every belief drifts (S
    += Q), the evidence for a category is the log density of the stimulus under Normal(m, S + R),
    and the category given as feedback is updated. The parameters are ``log_r`` and ``log_q``, where
    R = r·noise_shape and Q = q·drift_shape are variances on the model's feature scale.

    Args:
        attention: fit weights ``w`` that sum to one. True multiplies the stimulus and the start
            means by F·w, so that equal weights give the plain model. ``"chapter"`` multiplies by w.
        filter: ``"auto"`` keeps one variance per category whenever that is exact, and otherwise the
            full covariance of two features. ``"2x2"`` always keeps the full covariance.
        noise_shape: a positive number, for that multiple of the identity, or a positive-definite
            2×2 matrix.
        drift_shape: a number or matrix, as for `noise_shape`.
        start_covariance: the initial S, as a number or matrix. ``"fit"`` estimates the number, as
            ``log_start``. With the default, the first feedback moves a prototype nearly all the way
            to the stimulus.
        start_mean: the initial m on the model's scale: one number, one per feature, a [K, F] array,
            or a dict from category to one number or one per feature.
        **options: those of `Learner` and `Model`, such as `lapse`, `priors` and `fixed`.

    Note:
        `trajectory` and `regressors` give the beliefs after the drift and before the feedback. In
        your units, these are ``mean_<category>_<feature>``, ``var_<category>_<feature>`` and
        ``error_<feature>``, the stimulus minus the feedback category's mean. On the model's
        scale, ``prediction_error`` is the attention-weighted length of that error, and
        ``uncertainty`` and ``gain`` are the mean diagonals of that category's S and Kalman
        gain. The 2×2 filter adds ``cov_<category>`` and ``gain_<feature>_<feature>``. Columns
        about the feedback category are empty on a trial without feedback.

    Examples:
        >>> fp.Prototype(attention=True, lapse=True)

    References:
        Kalman, R. E. (1960). A new approach to linear filtering and prediction problems. Journal of
        Basic Engineering, 82, 35–45.
    """

    name: ClassVar[str] = "prototype"
    # A symmetric matrix is (xx, xy, yy). Where S is a multiple of the identity, xx alone is kept.
    state: ClassVar = {"mean": ("category", "feature"), "covariance": ("category", 3)}
    _has_nominal: ClassVar[bool] = False

    attention: bool | str = False
    filter: str = "auto"
    noise_shape: Any = 1.0
    drift_shape: Any = 1.0
    start_covariance: Any = 10.0
    start_mean: Any = FEATURE_MEAN

    def weight(self, f: int) -> float:
        if not self.attention:
            return 1.0
        own = self.w[self._dimension[f]] if self._has_nominal else self.w[f]
        return max(self.weight_scale * own, _LEAST_WEIGHT)

    def error(self, x: Any, c: int, f: int) -> float:
        """Attention weights the error, and the means are kept without it."""
        return self.weight(f) * (x[f] - self.mean[c, f])

    def start(self) -> None:
        scale = math.exp(min(max(self.log_start, -100), 100)) if self.fits_start else 1.0
        for c in range(self.n_categories):
            for i in range(3 if self.is_full else 1):
                self.covariance[c, i] = scale * self.first_covariance[i]
            for f in range(self.n_features):
                self.mean[c, f] = self.first_mean[c, f]

    def weigh(self, x: Any, evidence: Any) -> None:
        for c in range(self.n_categories):
            for i in range(3 if self.is_full else 1):
                self.covariance[c, i] += self.q * self.drift[i]
            if self.is_full:
                xx, xy, yy, determinant = self.precision(c)
                a, b = self.error(x, c, 0), self.error(x, c, 1)
                misfit = a * (xx * a + xy * b) + b * (xy * a + yy * b)
                evidence[c] = -0.5 * (math.log(determinant) + misfit)
            else:
                spread = self.covariance[c, 0] + self.r * self.noise[0]
                distance = sum(self.error(x, c, f) ** 2 for f in range(self.n_features))
                evidence[c] = -0.5 * (self.n_features * math.log(spread) + distance / spread)

    def learn(self, x: Any, category: int) -> None:
        if self.is_full:
            self.learn_2x2(x, category)
        else:
            noise = self.r * self.noise[0]
            gain = self.covariance[category, 0] / (self.covariance[category, 0] + noise)
            self.covariance[category, 0] = gain * noise
            for f in range(self.n_features):
                self.mean[category, f] += gain * (x[f] - self.mean[category, f])

    def precision(self, c: int) -> tuple[float, float, float, float]:
        """The inverse of S + R, and the determinant of S + R."""
        xx = self.covariance[c, 0] + self.r * self.noise[0]
        xy = self.covariance[c, 1] + self.r * self.noise[1]
        yy = self.covariance[c, 2] + self.r * self.noise[2]
        determinant = xx * yy - xy * xy
        return yy / determinant, -xy / determinant, xx / determinant, determinant

    def learn_2x2(self, x: Any, c: int) -> None:
        """G = S (S + R)⁻¹, m += G (x − m) and S = G R, which is (I − G) S without cancelling."""
        xx, xy, yy, _ = self.precision(c)
        g00 = self.covariance[c, 0] * xx + self.covariance[c, 1] * xy
        g01 = self.covariance[c, 0] * xy + self.covariance[c, 1] * yy
        g10 = self.covariance[c, 1] * xx + self.covariance[c, 2] * xy
        g11 = self.covariance[c, 1] * xy + self.covariance[c, 2] * yy
        a, b = self.error(x, c, 0), self.error(x, c, 1)
        self.mean[c, 0] += (g00 * a + g01 * b) / self.weight(0)
        self.mean[c, 1] += (g10 * a + g11 * b) / self.weight(1)
        self.covariance[c, 0] = self.r * (g00 * self.noise[0] + g01 * self.noise[1])
        self.covariance[c, 1] = self.r * (g00 * self.noise[1] + g01 * self.noise[2])
        self.covariance[c, 2] = self.r * (g10 * self.noise[1] + g11 * self.noise[2])

    # Options and parameters.

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("attention", self.attention, (False, True, "chapter"))
        require_choice("filter", self.filter, ("auto", "2x2"))
        for option in ("attention", "noise_shape", "drift_shape", "start_covariance", "start_mean"):
            object.__setattr__(self, option, plain(getattr(self, option)))
        self.is_full  # noqa: B018 (evaluating it validates the shapes)

    @property
    def fits_start(self) -> bool:
        return bool(self.start_covariance == "fit")

    @cached_property
    def shapes(self) -> np.ndarray:
        """[3, 3] the matrices that r, q and any fitted start variance multiply."""
        start = 1.0 if self.fits_start else self.start_covariance
        noise, drift = (symmetric(x, getattr(self, x)) for x in ("noise_shape", "drift_shape"))
        return np.array([noise, drift, symmetric("start_covariance", start)])

    @cached_property
    def is_full(self) -> bool:
        xx, xy, yy = self.shapes.T
        return self.filter == "2x2" or bool(xy.any() or (xx != yy).any())

    def declare_own(self, layout: Layout) -> Sequence[Parameter]:
        has_matrix = any(map(np.ndim, (self.noise_shape, self.drift_shape, self.start_covariance)))
        if (has_matrix or self.filter == "2x2") and (features := len(layout.features)) != 2:
            raise InputError(f"The 2x2 filter and its matrices need two features; got {features}.")
        self.constants(layout)  # checks the start means
        return [
            Parameter("log_r", Normal(0, 1)),
            _LOG_Q,
            *([Parameter("log_start", Normal(-1, 3))] if self.fits_start else []),
            *([attention_parameter(layout)] if self.attention else []),
        ]

    def chapter_priors(self) -> dict[str, Prior]:
        return Parameter("log_q", Normal(-2, 1)).priors

    def constants(self, layout: Layout) -> Mapping[str, Any]:
        if layout not in self._constants:  # cached, since a sampler asks thousands of times
            self._constants[layout] = {
                **dict(zip(("noise", "drift", "first_covariance"), self.shapes, strict=True)),
                "first_mean": start_means(self.start_mean, layout),
                "weight_scale": 1.0
                if self.attention == "chapter"
                else float(len(layout.dimensions)),
            }
            if layout.nominal:
                self._constants[layout] |= {
                    "_has_nominal": True,
                    "_dimension": tuple(dimension_index(layout)),
                }
        return self._constants[layout]

    @cached_property
    def _constants(self) -> dict[Layout, dict[str, Any]]:
        return {}

    # Reported quantities.

    def derived(self, layout: Layout, values: Values) -> Values:
        return in_own_units(self, layout, values)

    def state_columns(
        self, trials: Trials, values: Values, state: Values
    ) -> list[tuple[str, np.ndarray]]:
        if not self.keeps_steps_of(Prototype):
            return super().state_columns(trials, values, state)
        return belief_columns(self, trials, values, state)

    def stan_twin(self, trials: Trials) -> StanTwin:
        if not self.keeps_steps_of(Prototype) or (self.attention and trials.layout.nominal):
            return super().stan_twin(trials)
        means = self.constants(trials.layout)["first_mean"]
        return StanTwin("prototype", prototype_data(self, trials, means))

    # Hand-tuned kernels, which are used wherever they are exact.

    @property
    def has_shortcuts(self) -> bool:
        return not (self.is_full or self.depends_on) and self.keeps_steps_of(Prototype)

    @property
    def _is_smooth(self) -> bool:
        return self.has_shortcuts and not self.temperature  # a low one makes a step function

    def cost(self, trials: Trials) -> float:
        return len(trials) if self.has_shortcuts else super().cost(trials)

    def _float32_break_even(self, layout: Layout) -> float:
        if self.keeps_steps_of(Prototype) and not getattr(config, "DISABLE_JIT", False):
            return BUILT_IN_BREAK_EVEN  # without reading the steps, which a shortcut never needs
        return super()._float32_break_even(layout)

    @skips_unscored
    def score(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        if self.has_shortcuts:
            return shortcuts.score(self, trials, values, n, pointwise=False)
        return super().score(trials, values, n)

    @skips_unscored
    def score_trials(self, trials: Trials, values: Values, n: int) -> np.ndarray:
        if self.has_shortcuts:
            return shortcuts.score(self, trials, values, n, pointwise=True).T
        return super().score_trials(trials, values, n)

    def generate(self, task: Task, values: Values, streams: Streams) -> Trials:
        if self.has_shortcuts and task.is_table:
            return shortcuts.simulate(self, task, values, streams)
        return super().generate(task, values, streams)
