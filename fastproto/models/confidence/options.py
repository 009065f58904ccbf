"""The options of the confidence model, and the parameters and columns that follow from them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastproto import limits
from fastproto.data.layout import Layout
from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import InputError, require_choice, require_count
from fastproto.kernels.copula.likelihood import TIME
from fastproto.models.learners.learner import Learner
from fastproto.models.model import Model, plain
from fastproto.models.parameters import Parameter, Space, Values
from fastproto.models.predictors import Predictor, require_other_than, slope_parameters
from fastproto.models.priors import LKJ, HalfNormal, Normal
from fastproto.models.supports import CORRELATION, ORDERED, POSITIVE

MARGINS = ("confidence", "rt", "binary")

_LEVELS = ("1", "2", "3")  # of a simulated rating, unless the model says otherwise
_IMPLIED = "rho_confidence_binary"  # reported, but not a parameter


@dataclass(frozen=True, kw_only=True)
class ConfidenceOptions(Model):
    """The declaring half of `Confidence`, whose docstring describes the options."""

    link: str = "logit"
    rt_margin: str = "lognormal"
    binary: str | None = None
    predictors: Any = field(default_factory=dict)
    learner: Learner | None = None
    levels: Any = None
    margins: Any = None
    scales: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("link", self.link, ("logit", "probit"))
        require_choice("rt_margin", self.rt_margin, ("lognormal", "normal"))
        require_choice("binary", self.binary, (None, "choice", "accuracy"))
        if not isinstance(self.learner, Learner | None):
            raise InputError(f"learner must be a learner, such as Prototype(); got {self.learner}.")
        if self.learner is not None and self.binary:
            raise InputError("A learner models the choices already. Drop binary= or learner=.")
        if isinstance(self.predictors, Mapping):
            predictors: Any = {m: _names("predictors", x) for m, x in self.predictors.items()}
        else:
            predictors = _names("predictors", self.predictors) or {}
        scales = plain(self.scales)
        if not isinstance(scales, Mapping) or not all(
            isinstance(scale, tuple) and len(scale) == 3 for scale in scales.values()
        ):
            raise InputError(f"scales is set by a fit, so leave it out; got {self.scales!r}.")
        tidy = {
            "predictors": predictors,
            "scales": scales,
            "levels": plain(self.levels),
        }
        if self.margins is not None:
            tidy["margins"] = _names("margins", self.margins)
        for option, value in tidy.items():
            object.__setattr__(self, option, value)
        self._check_margins()
        require_count("The number of levels", len(self._labels), least=2, most=limits.LEVELS)

    def _check_margins(self) -> None:
        for margin in self._margins:
            require_choice("Each of margins", margin, MARGINS)
        if ("binary" in self._margins) != bool(self.binary):
            raise InputError("margins must include 'binary' exactly when binary= is given.")
        if len(self._margins) + (self.learner is not None) < 2:
            raise InputError(
                "The confidence model needs two of ratings, times and a binary response, or a "
                f"learner and one of the first two; got {', '.join(self._margins) or 'none'}. "
                "Name the columns with confidence= and rt= when reading the trials, or add "
                "binary='choice' or binary='accuracy' to the model."
            )
        if isinstance(self.predictors, Mapping):
            for margin in self.predictors:
                require_choice("Each key of predictors", margin, self._margins)
        for each in self.terms.values():
            if len({p.column.casefold() for p in each}) < len(each):
                raise InputError(f"predictors names a column twice: {self.predictors}. Keep one.")

    @cached_property
    def _margins(self) -> tuple[str, ...]:
        return MARGINS[: 2 + bool(self.binary)] if self.margins is None else self.margins

    @cached_property
    def roles(self) -> dict[int, str]:
        """The margin that plays each of the kernels' roles."""
        ordered = [margin for margin in ("confidence", "binary") if margin in self._margins]
        return dict(enumerate(ordered)) | ({TIME: "rt"} if "rt" in self._margins else {})

    @cached_property
    def _labels(self) -> tuple[str, ...]:
        if self.levels is None:
            return _LEVELS
        if isinstance(self.levels, tuple):
            return _names("levels", tuple(map(str, self.levels)))
        count = require_count("levels", self.levels, least=2, most=limits.LEVELS)
        return tuple(map(str, range(1, count + 1)))

    @cached_property
    def terms(self) -> dict[str, list[Predictor]]:
        """Each margin's predictors, with their scales."""
        given = self.predictors
        by_margin = given if isinstance(given, Mapping) else dict.fromkeys(self._margins, given)
        return {
            margin: [Predictor(x, *self.scales.get(x, ())) for x in by_margin.get(margin, ())]
            for margin in self._margins
        }

    @cached_property
    def slopes(self) -> dict[str, list[Parameter]]:
        """Each margin's parameters for those, in the order of the design's columns."""
        return {margin: slope_parameters(margin, each) for margin, each in self.terms.items()}

    # Parameters.

    def declare(self, layout: Layout) -> Sequence[Parameter]:
        own = []
        for margin in self.roles.values():
            if margin == "confidence":
                labels = tuple(map(str, range(1, len(layout.levels))))
                own.append(Parameter("cutpoint", Normal(0, 2), ORDERED, labels))
            elif margin == "binary":
                own.append(Parameter("binary_intercept", Normal(0, 2)))
            else:
                own += [Parameter("mu", Normal(0, 3)), Parameter("sigma", HalfNormal(3), POSITIVE)]
            if self.learner is not None:
                own.append(Parameter(f"{margin}_p_slope", Normal(0, 1)))
            own += self.slopes[margin]
        # LKJ(2) on three margins is these three independent priors (Lewandowski et al. 2009).
        three = {"rho": 2.5, "rho_binary_rt": 2.5, "rho_partial": 2.0}
        shapes = {1: {}, 2: {"rho": 2.0}, 3: three}[len(self._margins)]
        own += [Parameter(name, LKJ(eta), CORRELATION) for name, eta in shapes.items()]
        learned = [] if self.learner is None else self.learner.space(layout).parameters
        taken = {name for p in learned for name in (p.name, p.plain_name)}
        if clashes := [p.name for p in own if p.name in taken]:
            raise InputError(f"The learner and the copula both have {clashes[0]}. Rename one.")
        return [*learned, *own]

    def space(self, layout: Layout) -> Space:
        if (space := self._spaces.get(layout)) is None:
            held = {} if self.learner is None else self.learner.fixed
            if twice := sorted(held.keys() & self.fixed.keys()):
                raise InputError(f"{twice[0]} is fixed in the learner and here too. Keep one.")
            space = Space(self.declare(layout), self.priors, {**held, **self.fixed})
            self._spaces[layout] = space
        return space

    def report(self, layout: Layout, values: Values) -> Values:
        values = self._in_units(values, layout.rt_scale)
        shown = super().report(layout, values)
        if self.learner is not None:
            free = {name for p, _ in self.space(layout).free for name in (*p.names, p.plain_name)}
            held = self.learner.space(layout).flatten(values).keys() - free
            shown |= {k: x for k, x in self.learner.report(layout, values).items() if k not in held}
        if "rho_partial" in shown:
            first, second = values["rho"], values["rho_binary_rt"]
            rest = np.sqrt((1 - first**2) * (1 - second**2))
            shown[_IMPLIED] = first * second + values["rho_partial"] * rest
        return shown

    def units(self, layout: Layout) -> dict[str, float]:
        return dict.fromkeys(self._in_time_units, layout.rt_scale)

    @cached_property
    def _in_time_units(self) -> tuple[str, ...]:
        """The unbounded parameters that are themselves times."""
        if "rt" not in self._margins or self.rt_margin == "lognormal":
            return ()
        return ("mu", "rt_p_slope", *(p.name for p in self.slopes["rt"]))

    def read_params(self, trials: Trials, params: Mapping[str, Any]) -> tuple[Values, int]:
        given = {k: x for k, x in params.items() if k != _IMPLIED or "rho_partial" not in params}
        values, n = super().read_params(trials, given)
        free = {p.name: values[p.name] for p, _ in self.space(trials.layout).free}
        return values | self._in_units(free, 1 / trials.layout.rt_scale), n

    def _in_units(self, values: Values, factor: float) -> Values:
        """The values that describe times `factor` times as large."""
        if "rt" not in self._margins:
            return values
        if self.rt_margin == "lognormal":
            return {k: x + math.log(factor) if k == "mu" else x for k, x in values.items()}
        timed = ("sigma", *self._in_time_units)
        return {k: x * factor if k in timed else x for k, x in values.items()}

    # Trials.

    def _fitted_to(self, trials: Trials) -> Self:
        """The model with the margins, the rating scale and the predictors' scales of the trials."""
        changes: dict[str, Any] = {}
        if self.learner is not None:
            changes["learner"] = self.learner.settle(trials)
        present = tuple(m for m in self._margins if getattr(trials, m, True) is not None)
        if self.margins is None and present != self._margins:
            changes["margins"] = present
        if "confidence" in present and (levels := trials.layout.levels) != self._labels:
            if self.levels is not None and len(levels) != len(self._labels):
                raise InputError(
                    f"The model has {len(self._labels)} levels and the trials {len(levels)}. Leave "
                    "levels= out of the model, or give the whole scale to read_trials(levels=)."
                )
            changes["levels"] = levels
        scales, truth = dict(self.scales), trials.truth or {}
        for margin, predictors in self.terms.items():
            for given, *_ in predictors:
                # Simulated slopes are true for the predictor as it was drawn.
                if given not in self.scales and f"{margin}_slope_{given}" not in truth:
                    require_other_than(self.outcome(trials, margin), margin, given, trials)
                    if given not in scales:
                        scales[given] = Predictor.measure(given, trials)[1:]
        settled = replace(self, scales=scales, **changes)
        return self if settled == self else settled  # which keeps what it has cached

    def outcome(self, trials: Trials, margin: str) -> np.ndarray:
        """[N] a margin's codes or times: `ABSENT` or NaN where a trial has none that counts.

        Without `binary`, the binary outcome is accuracy.
        """
        if margin != "binary":
            found = trials.column(margin)
        elif self.binary == "choice":
            found = trials.column("response")
            if (count := len(trials.layout.categories)) != 2:
                raise InputError(
                    f"binary='choice' needs two categories; got {count}. Use binary='accuracy'."
                )
        else:
            response, feedback = trials.column("response"), trials.column("feedback")
            known = (response != ABSENT) & (feedback != ABSENT)
            found = np.where(known, response == feedback, ABSENT)
        if self.learner is None:
            return found
        return np.where(self.learner.scored(trials), found, np.nan if margin == "rt" else ABSENT)

    def __str__(self) -> str:
        return Model.__str__(replace(self, scales={}))


def _names(option: str, given: Any) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    names = (given,) if isinstance(given, str) else plain(given)
    valid = isinstance(names, tuple) and all(isinstance(name, str) for name in names)
    if not valid or len(set(names)) < len(names):
        raise InputError(f"{option} must be a list of different names; got {given!r}.")
    return tuple(names)
