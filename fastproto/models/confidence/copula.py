"""The margins of a confidence model, and the parameters and units that follow from them.

The kernels identify margins by role: a first, ordinal outcome; a second, binary one; and a time.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastproto.data.layout import Layout
from fastproto.kernels.copula import likelihood as kernels
from fastproto.kernels.copula.likelihood import SECOND, SLOPES, TIME
from fastproto.models.effects.predictors import Predictor, Predictors
from fastproto.models.parameters import Parameter, Values
from fastproto.models.priors import LKJ, Beta, Exponential, HalfNormal, Normal
from fastproto.models.supports import ORDERED

MARGINS = ("confidence", "rt", "binary")
RT_MARGINS = ("lognormal", "shifted_lognormal", "normal")

_TIME_ROWS = {
    "mu": kernels.MU,
    "sigma": kernels.SIGMA,
    "rt_shift": kernels.SHIFT,
    "contaminant_share": kernels.CONTAMINANT,
}
# LKJ(2) on three margins is these three independent priors (Lewandowski et al. 2009).
_CORRELATIONS = {1: {}, 2: {"rho": 2.0}, 3: {"rho": 2.5, "rho_binary_rt": 2.5, "rho_partial": 2.0}}


@dataclass(frozen=True, kw_only=True, eq=False)
class Copula:
    """The copula of a `Confidence` model, without its learner. It has that model's options.

    Attributes:
        predictors: those of each margin in use, with their scales.
        joint: whether there is a learner, which then gives each margin a further predictor.
    """

    predictors: Mapping[str, Predictors]
    link: str
    rt_margin: str
    contaminants: bool
    binary: str | None
    joint: bool
    driven_by: Mapping[str, str]

    @cached_property
    def roles(self) -> dict[int, str]:
        """The margin that plays each of the kernels' roles."""
        ordered = [margin for margin in ("confidence", "binary") if margin in self.predictors]
        return dict(enumerate(ordered)) | ({TIME: "rt"} if "rt" in self.predictors else {})

    @cached_property
    def slopes(self) -> dict[str, list[Parameter]]:
        """Each margin's parameters for its predictors, in the order of the design's columns."""
        return {margin: x.parameters(margin) for margin, x in self.predictors.items()}

    @cached_property
    def columns(self) -> dict[str, Predictor]:
        """The columns that any margin's predictors name."""
        return {p.column: p for each in self.predictors.values() for p in each}

    @property
    def outcomes(self) -> list[str]:
        """The arrays of the trials that hold the margins."""
        return ["response" if margin == "binary" else margin for margin in self.predictors]

    @property
    def logged(self) -> bool:
        return self.rt_margin != "normal"

    @property
    def shifted(self) -> bool:
        return self.rt_margin == "shifted_lognormal"

    def parameters(self, layout: Layout) -> list[Parameter]:
        own = []
        for margin in self.roles.values():
            if margin == "confidence":
                labels = tuple(map(str, range(1, len(layout.levels))))
                own.append(Parameter("cutpoint", Normal(0, 2), ORDERED, labels))
            elif margin == "binary":
                own.append(Parameter("binary_intercept", Normal(0, 2)))
            else:
                own += self._time_parameters
            if self.joint:
                own.append(Parameter(f"{margin}_p_slope", Normal(0, 1)))
            own += self.slopes[margin]
        return own + [Parameter(name, LKJ(x)) for name, x in _CORRELATIONS[len(self.roles)].items()]

    @cached_property
    def _time_parameters(self) -> list[Parameter]:
        # With wide priors, most of a shifted time's mass would lie just above the shift.
        width = 1 if self.shifted else 3
        own = [Parameter("mu", Normal(0, width)), Parameter("sigma", HalfNormal(width))]
        if self.shifted:
            own.append(Parameter("rt_shift", HalfNormal(0.5)))
        if self.contaminants:
            own.append(Parameter("contaminant_share", Beta(1, 19), sd_prior=Exponential(1)))
        return own

    def owns(self, name: str) -> bool:
        """Whether a parameter name belongs to the copula, and not to a learner."""
        # The slopes' names are not known until the predictors have been coded.
        slopes = tuple(f"{margin}_slope" for margin in self.predictors)
        return name in self.places(levels=2) or name.startswith(slopes)

    def places(self, levels: int) -> dict[str, int]:
        """Each parameter's first row in the kernels' array, if the first outcome has `levels`."""
        places, at = dict[str, int](), SLOPES
        for margin in self.roles.values():
            for p in self.slopes[margin]:
                places[p.name], at = at, at + p.size
        for role, margin in self.roles.items():
            if role == TIME:
                places |= {p.name: _TIME_ROWS[p.name] for p in self._time_parameters}
            else:
                name = "cutpoint" if margin == "confidence" else "binary_intercept"
                places[name] = at + (levels - 1) * (role == SECOND)
            if self.joint:
                row = kernels.TIME_ON_P if role == TIME else kernels.FIRST_ON_P
                places[f"{margin}_p_slope"] = row
        if len(self.roles) > 1:
            places["rho"] = kernels.RHO if TIME in self.roles else kernels.PARTIAL
        if len(self.roles) == 3:
            places |= {"rho_binary_rt": kernels.RHO_SECOND, "rho_partial": kernels.PARTIAL}
        return places

    def unbounded_times(self, parameters: Sequence[Parameter]) -> list[str]:
        """The names of the unbounded parameters that are in units of time.

        Their shifts are in those units too, unless a prior's bounds put them on another scale.
        """
        if TIME not in self.roles or self.logged:
            return []
        timed = {"mu", "rt_p_slope", *(p.name for p in self.slopes["rt"])}
        linear = {p.name for p in parameters if p.name in timed and not p.support.scale}
        return [p.name for p in parameters if p.name in timed or p.shift_of in linear]

    def in_units(self, parameters: Sequence[Parameter], values: Values, factor: float) -> Values:
        """The equivalent values for times that are multiplied by `factor`."""
        if TIME not in self.roles:
            return values
        timed = ["rt_shift"] if self.logged else ["sigma", *self.unbounded_times(parameters)]
        scaled = {name: x * factor if name in timed else x for name, x in values.items()}
        if self.logged and "mu" in values:
            scaled["mu"] = values["mu"] + math.log(factor)
        return scaled


def implied_correlation(values: Values) -> np.ndarray:
    """The correlation of the rating and the binary response, from the three fitted ones."""
    first, second = values["rho"], values["rho_binary_rt"]
    return first * second + values["rho_partial"] * np.sqrt((1 - first**2) * (1 - second**2))
