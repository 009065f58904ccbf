"""The prototype learner: a Kalman filter on each category's centre."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from fastproto.data.layout import FEATURE_MEAN, Layout
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice
from fastproto.kernels.learners import prototype as one_variance
from fastproto.kernels.learners import prototype_2x2 as full_covariance
from fastproto.kernels.learners import prototype_odds as odds
from fastproto.kernels.learners import prototype_pair as pair
from fastproto.kernels.learners.prototype import Setup
from fastproto.models.learners.beliefs import (
    belief_columns,
    read_full_covariance,
    read_one_variance,
)
from fastproto.models.learners.compiled import CompiledLearner
from fastproto.models.learners.learner import attention_parameter
from fastproto.models.model import StanTwin, plain
from fastproto.models.parameters import Parameter, Values
from fastproto.models.priors import Normal

_SHAPES = ("noise_shape", "drift_shape", "start_covariance")


@dataclass(frozen=True, kw_only=True)
class Prototype(CompiledLearner):
    """A Gaussian belief (m, S) about each category's centre, updated by a Kalman filter.

    On each trial every belief drifts (S += Q), the evidence for a category is the log density of
    the stimulus under Normal(m, S + R), and the category given as feedback is updated. The
    parameters are ``log_r`` and ``log_q``, where R = r·noise_shape and Q = q·drift_shape are
    variances on the model's feature scale.

    Attributes:
        attention: fit weights ``w`` that sum to one. True multiplies the stimulus and the start
            means by F·w, so that equal weights are the plain model; ``"chapter"`` multiplies by w.
        filter: ``"auto"`` keeps one variance per category whenever that is exact, and otherwise
            the full covariance of two features. ``"2x2"`` always keeps the full covariance.
        noise_shape, drift_shape, start_covariance: a positive number, for that multiple of the
            identity, or a positive-definite 2×2 matrix.
        start_mean: on the model's scale: one number, one per feature, a [K, F] array, or a dict
            from category to one number or one per feature.
    """

    name: ClassVar[str] = "prototype"

    attention: bool | str = False
    filter: str = "auto"
    noise_shape: Any = 1.0
    drift_shape: Any = 1.0
    start_covariance: Any = 10.0
    start_mean: Any = FEATURE_MEAN

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("attention", self.attention, (False, True, "chapter"))
        require_choice("filter", self.filter, ("auto", "2x2"))
        for option in ("attention", *_SHAPES, "start_mean"):
            object.__setattr__(self, option, plain(getattr(self, option)))
        self.kernels()  # checks the shapes

    def declare_own(self, layout: Layout) -> Sequence[Parameter]:
        features = len(layout.features)
        has_matrix = any(np.ndim(getattr(self, option)) for option in _SHAPES)
        if (has_matrix or self.filter == "2x2") and features != 2:
            raise InputError(f"The 2x2 filter and its matrices need two features; got {features}.")
        self.setup(layout)  # checks the start means
        parameters = [
            Parameter("log_r", Normal(0, 1)),
            Parameter("log_q", Normal(-2, 1), may_vanish=True),
        ]
        if self.attention:
            parameters.append(attention_parameter(layout))
        return parameters

    @cached_property
    def _shapes(self) -> np.ndarray:
        return np.array([_symmetric(option, getattr(self, option)) for option in _SHAPES])

    @cached_property
    def _is_full(self) -> bool:
        xx, xy, yy = self._shapes.T
        return self.filter == "2x2" or bool(xy.any() or (xx != yy).any())

    @cached_property
    def _setups(self) -> dict[Layout, Setup]:
        return {}

    def kernels(self) -> Any:
        return full_covariance if self._is_full else one_variance

    def setup(self, layout: Layout) -> Setup:
        if (setup := self._setups.get(layout)) is None:
            start = _start_means(self.start_mean, layout)
            setup = Setup(start, self._shapes, bool(self.attention), self.temperature)
            self._setups[layout] = setup
        return setup

    def memory_rows(self, layout: Layout, stimuli: int) -> int:
        return odds.ring_rows(len(layout.categories))

    def own_rows(self, layout: Layout, values: Values) -> Sequence[np.ndarray]:
        weights = self._weights(values).transpose(2, 0, 1) if self.attention else ()
        return [values["log_r"], values["log_q"], *weights]

    def _weights(self, values: Values) -> np.ndarray:
        return values["w"] * (1 if self.attention == "chapter" else values["w"].shape[-1])

    def _known(self, layout: Layout) -> odds.Known:
        bare = not (self.attention or self.has_options)
        return odds.known_for(len(layout.categories), len(layout.features), plain=bare)

    def likelihood_kernel(self, layout: Layout) -> Any:
        return full_covariance.score if self._is_full else partial(odds.score, self._known(layout))

    def simulation_kernel(self, layout: Layout) -> Any:
        if self._is_full or len(layout.categories) > 2:
            return self.kernels().simulate
        return partial(pair.simulate, self._known(layout))

    def regressors(self, trials: Trials, values: Values, n: int) -> Values:
        out = self._run(trials, values, n, "probabilities", "states")
        read = read_full_covariance if self._is_full else read_one_variance
        beliefs = read(out.states.transpose(2, 0, 1), trials.layout, bool(self.attention))
        choices = zip(trials.layout.categories, out.probabilities.transpose(1, 2, 0), strict=True)
        return {f"p_{label}": p for label, p in choices} | belief_columns(beliefs, trials)

    def stan_twin(self, trials: Trials) -> StanTwin:
        features = len(trials.layout.features)
        data = self.stan_learner_data(trials)
        data["start_mean"] = _start_means(self.start_mean, trials.layout)
        data["attention_scale"] = {False: 0, True: features, "chapter": 1}[self.attention]
        for option in _SHAPES:
            shape = np.array(getattr(self, option), float)
            data[option] = (shape + shape.T) / 2 if shape.ndim else shape * np.eye(features)
        return StanTwin("prototype", data)

    def trajectory(self, trials: Trials, params: Mapping[str, Any]) -> pd.DataFrame:
        """The trials with the learner's state on each: after the drift, before the feedback.

        `params` has one value for each parameter, or one for each subject. The added columns are
        ``p_<category>`` and those of `fastproto.models.learners.beliefs.belief_columns`.
        """
        self.settle(trials)
        space = self.space(trials.layout)
        each = space.broadcast(space.read(params), (trials.n_subjects,))
        columns = self.regressors(trials, {name: x[:, None] for name, x in each.items()}, 1)
        return trials.with_columns({name: column[0] for name, column in columns.items()})


def _symmetric(option: str, given: Any) -> tuple[float, float, float]:
    """xx, xy and yy of a shape."""
    try:
        matrix = np.array(given, float)
        (xx, xy), (yx, yy) = np.diag([matrix, matrix]) if matrix.ndim == 0 else matrix
        in_range = 1e-10 <= min(xx, yy) <= max(xx, yy) <= 1e10
        if in_range and abs(xy - yx) <= 1e-9 * (xx * yy) ** 0.5 and xy**2 < xx * yy * (1 - 1e-9):
            return float(xx), float(xy), float(yy)
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"{option} must be a positive number or a symmetric positive-definite 2x2 matrix, with "
        f"variances from 1e-10 to 1e10; got {given!r}."
    )


def _start_means(given: Any, layout: Layout) -> np.ndarray:
    """[K, F] start means."""
    means = np.full((len(layout.categories), len(layout.features)), FEATURE_MEAN)
    labels = [label.casefold() for label in layout.categories]
    try:
        if isinstance(given, Mapping):
            for label, mean in given.items():
                means[labels.index(label.casefold())] = mean
        else:
            means[:] = given
        if (np.abs(means) < 1e100).all():
            return means
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"start_mean must be a finite number, one for each of the {means.shape[1]} features, or a "
        f"dict of those by category ({', '.join(layout.categories)}); got {given!r}."
    )
