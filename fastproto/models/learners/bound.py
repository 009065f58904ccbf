"""Decision-bound models, which describe a fixed strategy and do not learn."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastproto.data.cells import label_key, listing, matching_columns
from fastproto.data.layout import FEATURE_MEAN, Layout
from fastproto.errors import InputError
from fastproto.models.learners.step_learner import StepLearner
from fastproto.models.model import plain
from fastproto.models.parameters import Parameter, Values
from fastproto.models.priors import Normal

TINY = 1e-300  # stands for zero under a logarithm


def tails(z: float) -> tuple[float, float]:
    """Φ(z) and Φ(−z), for the standard normal distribution function. They share most work."""
    scaled = z * math.sqrt(0.5)
    return 0.5 * math.erfc(-scaled), 0.5 * math.erfc(scaled)


@dataclass(frozen=True, kw_only=True)
class Bound(StepLearner):
    """A decision-bound model: a fixed, noisy boundary between two categories.

    The bound is linear, or a conjunction of two criteria::

        linear:       P(second category) = Φ(Σ slope·(x − 2.5) + intercept)
        conjunctive:  P(that category) = Π Φ(slope·(x − 2.5) + intercept)

    A summary adds ``criterion_<feature>`` and ``noise_sd_<feature>`` in the user's units. For a
    linear bound on several features, they apply along one feature with the others at their means.

    Args:
        features: the names of the features to use; by default all. One feature gives a
            unidimensional rule.
        conjunctive: for a conjunction of two features, the category that occupies the corner.
        **options: those of `Learner` and `Model`, such as `lapse`, `priors` and `fixed`.

    Examples:
        >>> fp.Bound(features=["height"])
        >>> fp.Bound(conjunctive="B")

    References:
        Ashby, F. G., & Gott, R. E. (1988). Decision rules in the perception and categorization of
        multidimensional stimuli. Journal of Experimental Psychology: Learning, Memory, and
        Cognition, 14, 33–53.
    """

    name: ClassVar[str] = "bound"

    features: Any = None
    conjunctive: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        names = (self.features,) if isinstance(self.features, str) else plain(self.features)
        if names is not None and not (names and isinstance(names, tuple)):
            raise InputError(f"features must be a list of names; got {self.features!r}.")
        object.__setattr__(self, "features", names)
        object.__setattr__(self, "conjunctive", plain(self.conjunctive))

    def declare_own(self, layout: Layout) -> Sequence[Parameter]:
        names = [layout.features[f] for f in self.constants(layout)["used"]]
        return [
            Parameter("slope", Normal(0, 1.5), labels=names),
            Parameter("intercept", Normal(0, 1), labels=names if self.in_corner else None),
        ]

    def weigh(self, x: Any, evidence: Any) -> None:
        if self.in_corner:
            first = self.slope[0] * (x[self.used[0]] - FEATURE_MEAN) + self.intercept[0]
            second = self.slope[1] * (x[self.used[1]] - FEATURE_MEAN) + self.intercept[1]
            (above, below), (right, left) = tails(first), tails(second)
            inside, outside = above * right, below + above * left
        else:
            z = self.intercept
            for i in range(self.n_used):
                z += self.slope[i] * (x[self.used[i]] - FEATURE_MEAN)
            inside, outside = tails(z)
        evidence[self.owner] = math.log(inside + TINY)
        evidence[1 - self.owner] = math.log(outside + TINY)

    @property
    def in_corner(self) -> bool:
        return self.conjunctive is not None

    def constants(self, layout: Layout) -> Mapping[str, Any]:
        if len(layout.categories) != 2:
            raise InputError(f"A bound divides two categories; got {len(layout.categories)}.")
        if not layout.features:
            raise InputError("A bound needs features, and these trials have none.")
        found = [
            matching_columns(layout.dimensions, str(x)) for x in self.features or layout.dimensions
        ]
        if any(len(x) != 1 for x in found) or len({x[0] for x in found}) < len(found):
            raise InputError(
                f"features must name some of {listing(layout.dimensions)}, each once; got "
                f"{self.features!r}."
            )
        used = tuple(f for (name,) in found for f, x in enumerate(layout.dimension_of) if x == name)
        labels = [label_key(label) for label in layout.categories]
        owner = label_key(self.conjunctive) if self.in_corner else labels[1]
        if owner not in labels:
            raise InputError(
                f"conjunctive must be one of {listing(layout.categories)}; got "
                f"{self.conjunctive!r}."
            )
        if self.in_corner and len(used) != 2:
            raise InputError(
                f"A conjunctive bound needs two features that are not nominal; got {len(used)}."
            )
        return {"used": used, "n_used": len(used), "owner": labels.index(owner)}

    @np.errstate(divide="ignore", invalid="ignore")
    def derived(self, layout: Layout, values: Values) -> Values:
        rows: Values = {}
        for i, f in enumerate(self.constants(layout)["used"]):
            if layout.features[f] not in layout.dimensions:  # a nominal feature has no criterion
                continue
            slope, unit = values["slope"][..., i], layout.feature_slope[f]
            intercept = values["intercept"][..., i] if self.in_corner else values["intercept"]
            criterion = FEATURE_MEAN - intercept / slope
            rows[f"criterion_{layout.features[f]}"] = (criterion - layout.feature_shift[f]) / unit
            rows[f"noise_sd_{layout.features[f]}"] = 1 / np.abs(slope * unit)
        return rows
