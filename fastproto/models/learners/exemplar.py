"""The exemplar learner: Nosofsky's (1986) Generalized Context Model, with forgetting."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from fastproto.data.layout import FEATURE_MEAN, Layout
from fastproto.errors import require_choice
from fastproto.models.learners.learner import attention_parameter
from fastproto.models.learners.mean_similarity import MeanSimilarity
from fastproto.models.learners.steps.declared import Axes
from fastproto.models.learners.steps.memory import TABULATED
from fastproto.models.learners.steps.reading import largest, where
from fastproto.models.parameters import Parameter
from fastproto.models.priors import Normal

TINY = 1e-300  # stands for zero under a logarithm or a root
FAINT = 1e-150  # a weight that is as good as forgotten, and is spared slow subnormal arithmetic
FADED = 1e-50  # a recency below this is multiplied into the strengths, which keeps them in range
STEEPEST = 300.0  # the largest exponent of a factor
_MOST_FACTORS = 4  # features, beyond which one exponential is the cheaper


@dataclass(frozen=True, kw_only=True)
class Exemplar(MeanSimilarity):
    """Stores every stimulus that came with feedback, and sums its similarity to each category's.

        evidence = log(background + Σ exp(−decay·age)·exp(−c·distance))

        fp.fit(fp.Exemplar(attention=True, temperature=True), trials)

    Age counts every trial, and the last one's is 1. The literature's γ is 1/temperature.

    Attributes:
        attention: fit the features' weights ``w``, which sum to one. Otherwise they are equal.
        metric: ``"cityblock"``, Σ w·|x − e|, or ``"euclidean"``, √Σ w·(x − e)².
        similarity: ``"mean"`` takes the weighted mean in place of the sum, with no background,
            and so ignores base rates. Its evidence is flat until each category that gets feedback
            in the series has a member, and a category that never does has none.
    """

    name: ClassVar[str] = "exemplar"
    has_factors: ClassVar[bool] = False  # unless `constants` says so
    # Equal members share one strength. Their Σ exp(−decay·age) is strength·recency.
    state: ClassVar[Mapping[str, Axes]] = {
        "strength": ("stimulus", "category"),
        "_recency": ("category",),
        "_total": ("category",),
        "_factor": ("stimulus", "feature", 2),  # exp(±c·w·(x − 2.5))
        "_factored": (),  # how many stimuli have their factors
        "_farthest": (),  # the largest |x − 2.5| among them
    }

    if TYPE_CHECKING:  # the state that is a single number
        _factored = _farthest = 0.0

    attention: bool = False
    metric: str = "cityblock"
    similarity: str = "sum"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("attention", self.attention, (False, True))
        require_choice("metric", self.metric, ("cityblock", "euclidean"))
        require_choice("similarity", self.similarity, ("sum", "mean"))
        object.__setattr__(self, "attention", bool(self.attention))

    @classmethod
    def upgrade_spec(cls, spec: dict[str, Any], stored_format: int) -> dict[str, Any]:
        return {"similarity": "mean"} | spec if stored_format == 1 else spec

    def declare_own(self, layout: Layout) -> Sequence[Parameter]:
        background = Parameter("log_background", Normal(-1, 2.5), may_vanish=True)
        return [
            Parameter("log_c", Normal(1, 1) if self.similarity == "sum" else Normal(0, 1)),
            Parameter(
                "log_decay",
                Normal(-4, 2) if self.similarity == "sum" else Normal(-3, 1.5),
                may_vanish=True,
            ),
            *([background] if self.similarity == "sum" else []),
            *([attention_parameter(layout)] if self.attention else []),
        ]

    def constants(self, layout: Layout) -> Mapping[str, Any]:
        steady = self.depends_on.keys().isdisjoint({"c", "log_c", "w"})
        few = len(layout.features) <= _MOST_FACTORS
        plain = self.keeps_steps_of(Exemplar)
        return {"has_factors": self.metric == "cityblock" and steady and few and plain}

    def distance(self, i: int, j: int) -> float:
        total = 0.0
        for f in range(self.n_features):
            gap = abs(self.stimuli[i, f] - self.stimuli[j, f])
            weight = self.w[f] if self.attention else 1 / self.n_features
            total += weight * (gap if self.metric == "cityblock" else gap**2)
        return total if self.metric == "cityblock" else math.sqrt(total + TINY)

    def similarity_of(self, i: int, j: int) -> float:
        return math.exp(-self.c * self.distance(i, j))

    def weigh(self, x: Any, evidence: Any) -> None:
        if self.similarity == "mean":
            self.weigh_by_mean(evidence)
            return
        for k in range(self.n_categories):
            self._recency[k] = max(self._recency[k] * math.exp(-self.decay), FAINT * FADED)
            self._total[k] = 0.0
        if self.has_factors and self.n_stimuli > TABULATED:
            self.add_up_products(x)
        else:
            for e in range(self.n_stimuli):
                self.add_member(e, self.similarity_of(self.stimulus, e))
        for k in range(self.n_categories):
            evidence[k] = math.log(self.background + self._recency[k] * self._total[k] + TINY)

    def add_member(self, e: int, similarity: float) -> None:
        for k in range(self.n_categories):
            self._total[k] += self.strength[e, k] * similarity

    def learn(self, x: Any, category: int) -> None:
        if self.similarity == "mean":
            self.learn_by_mean(category)
            return
        recency = self._recency[category]
        if largest(recency < FADED) > 0:
            for e in range(self.n_stimuli):
                strength = self.strength[e, category]
                faded = max(strength * recency, FAINT)
                self.strength[e, category] = where(recency < FADED, faded, strength)
            self._recency[category] = where(recency < FADED, 1.0, recency)
        self.strength[self.stimulus, category] += 1 / self._recency[category]

    # With many stimuli, exponentials are most of the work. But exp(−|a − b|) is exp(−a)·exp(b) for
    # a > b, so a city-block similarity is a product of factors that each stimulus needs only once.

    def add_up_products(self, x: Any) -> None:
        self.find_factors()
        steep = self.c * self._farthest > STEEPEST
        if largest(self.c * self._farthest > STEEPEST) == 0:
            for e in range(self.n_stimuli):
                self.add_member(e, self.product(x, e))
        else:
            for e in range(self.n_stimuli):
                direct = self.similarity_of(self.stimulus, e)
                self.add_member(e, where(steep, direct, self.product(x, e)))

    def product(self, x: Any, e: int) -> float:
        similarity = 1.0
        for f in range(self.n_features):
            above = int(self.stimuli[e, f] > x[f])
            similarity *= self._factor[e, f, above] * self._factor[self.stimulus, f, 1 - above]
        return similarity

    def find_factors(self) -> None:
        for e in range(int(self._factored), self.n_stimuli):
            for f in range(self.n_features):
                place = self.stimuli[e, f] - FEATURE_MEAN
                weight = self.w[f] if self.attention else 1 / self.n_features
                exponent = min(max(self.c * weight * place, -STEEPEST), STEEPEST)
                self._factor[e, f, 0] = math.exp(exponent)
                self._factor[e, f, 1] = math.exp(-exponent)
                self._farthest = max(self._farthest, abs(place))
        self._factored = self.n_stimuli
