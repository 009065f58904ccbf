"""A phase in which each choice is followed by a reward."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from fastproto import limits
from fastproto.data.layout import Layout
from fastproto.data.tasks.phase import MINIMAL, Phase, Presentation
from fastproto.data.trials import best_options
from fastproto.errors import InputError, require_count
from fastproto.kernels.streams import Streams


@dataclass(frozen=True, kw_only=True)
class BanditPhase(Phase):
    """K options without features. `Task.bandit` describes the settings.

    Attributes:
        payoffs: [K] each option's probability of a win or, with `sd`, its mean reward.
    """

    own_settings: ClassVar[tuple[str, ...]] = ("reverse_every",)
    refused_settings: ClassVar[tuple[str, ...]] = ("shuffle", "frequency", "validity")

    stimuli: tuple[tuple[float, ...], ...] = ((),)  # one stimulus, which has no features
    payoffs: tuple[float, ...]
    win: float = 1.0
    loss: float = 0.0
    sd: float | None = None
    reverse_every: int | None = None

    @classmethod
    def of_options(cls, options: Any, **fields: Any) -> Self:
        if not isinstance(options, Mapping) or not 2 <= len(options) <= limits.CATEGORIES:
            raise InputError(
                f"options must be a dict of 2 to {limits.CATEGORIES} payoffs by name, such as "
                f"{{'A': 0.8, 'B': 0.2}}; got {options!r}."
            )
        payoffs = tuple(_number(f"The payoff of {name!r}", x) for name, x in options.items())
        given = {name: _number(name, x) for name, x in fields.items() if x is not None}
        if "sd" in given and len(given) > 1:
            raise InputError("With sd, the options are mean rewards. Leave out win and loss.")
        return cls(payoffs=payoffs, trials=100, block_size=10, **given)  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sd is None and not all(0 <= x <= 1 for x in self.payoffs):
            raise InputError(
                f"Each option's chance of a win must be from 0 to 1; got {self.payoffs}. For mean "
                "rewards, give their standard deviation as sd."
            )
        if self.win <= self.loss or (self.sd or 0) < 0:
            raise InputError("win must be above loss, and sd must be 0 or more.")
        if self.feedback == MINIMAL:
            raise InputError("A bandit shows its reward or not, so feedback must be True or False.")
        if self.reverse_every is not None:
            every = require_count("reverse_every", self.reverse_every)
            object.__setattr__(self, "reverse_every", every)
        if self.scenario == "contingent_shift" and self.payoffs.count(max(self.payoffs)) > 1:
            raise InputError("contingent_shift counts choices of the best option, so it needs one.")

    @property
    def is_table(self) -> bool:
        return False

    @property
    def teaches(self) -> bool:
        return bool(self.feedback)

    @property
    def reward_scale(self) -> float:
        """The mean absolute value of the nonzero rewards under random choice, before any drift."""
        if self.sd is None:
            chance = float(np.mean(self.payoffs))
            sizes = np.abs([self.win, self.loss])
            weights = np.array([chance, 1 - chance])
            return float(sizes.max() if not sizes.all() else sizes @ weights)
        sizes = np.array([_mean_absolute(mean, self.sd) for mean in self.payoffs])
        return float(sizes[sizes > 0].mean()) if sizes.any() else 1.0

    def describe(self) -> str:
        kind = "chances" if self.sd is None else "mean rewards"
        words = [f"a bandit with {kind} {', '.join(f'{x:g}' for x in self.payoffs)}"]
        words += [f"{self.trials} trials", f"scenario={self.scenario!r}"]
        if self.reverse_every:
            words.append(f"reverse_every={self.reverse_every}")
        if not self.feedback:
            words.append("feedback=False")
        return self._named(", ".join(words))

    def with_layout(self, old: Layout, new: Layout) -> Self:
        if sorted(old.categories) != sorted(new.categories):
            raise InputError(f"Every bandit needs the options {', '.join(new.categories)}.")
        payoffs = dict(zip(old.categories, self.payoffs, strict=True))
        return replace(self, payoffs=tuple(payoffs[name] for name in new.categories))

    def draw(self, streams: Streams, displacement: np.ndarray) -> Presentation:
        """Each stream's outcomes. A phase starts from its own payoffs, whatever came before."""
        shape = (len(streams), self.trials, len(self.payoffs))
        count = shape[1] * shape[2]
        means = np.array(self.payoffs)[None, None].repeat(self.trials, axis=1)
        if self.scenario == "drift":
            steps = streams.fork("drift").normal(count).reshape(shape)
            means = means + self.drift_sd * steps.cumsum(axis=1)
            if self.sd is None:
                means = 1 - np.abs(means % 2 - 1)  # reflected at 0 and at 1
        if self.reverse_every:
            means = rotated(means, np.arange(self.trials)[None] // self.reverse_every)
        if self.sd is None:
            wins = streams.fork("outcome").uniform(count).reshape(shape) < means
            outcomes = np.where(wins, self.win, self.loss)
        else:
            outcomes = means + self.sd * streams.fork("outcome").normal(count).reshape(shape)
        best = np.broadcast_to(best_options(means), shape[:2])
        stimulus = np.zeros(shape[:2], np.int32)
        return Presentation(
            np.empty((1, 0)), stimulus, best, outcomes if self.feedback else outcomes * np.nan
        )


def rotated(outcomes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """``outcomes[..., K]``, shifted cyclically along the options by ``steps[...]``."""
    options = outcomes.shape[-1]
    return np.take_along_axis(outcomes, (np.arange(options) - steps[..., None]) % options, axis=-1)


def _number(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise InputError(f"{name} must be a finite number; got {value!r}.")
    return float(value)


def _mean_absolute(mean: float, sd: float) -> float:
    """The mean of a folded normal distribution."""
    if sd == 0:
        return abs(mean)
    z = mean / sd / math.sqrt(2)
    return sd * math.sqrt(2 / math.pi) * math.exp(-z * z) + mean * math.erf(z)
