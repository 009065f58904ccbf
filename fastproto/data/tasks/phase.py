"""One phase of a task: its stimuli, their order, and the feedback that follows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastproto import limits
from fastproto.data.layout import Layout, as_tuples
from fastproto.data.trials import ABSENT
from fastproto.errors import InputError, require_choice, require_count
from fastproto.kernels.scenario import drifting_labels, labels_of, shuffled_blocks
from fastproto.kernels.streams import Streams

SCENARIOS = ("static", "contingent_shift", "drift")
MINIMAL = "minimal"


class Presentation(NamedTuple):
    """The stimuli and answers of J agents in the T trials of a phase."""

    stimuli: np.ndarray  # [S, F]
    stimulus: np.ndarray  # [J, T] rows of `stimuli`
    category: np.ndarray  # [J, T] the correct category before any label rotation, or ABSENT
    outcomes: np.ndarray | None = None  # [J, T, K] what each option pays, in the user's units


@dataclass(frozen=True, kw_only=True)
class Phase:
    """Blocks of S stimuli, or of samples from S Gaussians. `Task` describes the settings.

    Attributes:
        stimuli: [S][F] the stimuli, or the Gaussians' means, on the model's feature scale.
        labels: [S] the category of each, or `ABSENT` for a transfer item.
        covariances: [S][F][F] of the Gaussians. Empty for a table of stimuli.
        frequency: [S] how often each is shown, relative to the others.
        validity: [S] the probability that the feedback names its label.
        trials: how many there are. The last block may be cut short.
        restart: whether learning starts afresh here.
        conditions: for each of the user's columns, the values that the blocks take in turn.
    """

    own_settings: ClassVar[tuple[str, ...]] = ()  # beyond those of every task
    refused_settings: ClassVar[tuple[str, ...]] = ()

    stimuli: tuple[tuple[float, ...], ...] = ()
    labels: tuple[int, ...] = ()
    covariances: tuple[tuple[tuple[float, ...], ...], ...] = ()
    frequency: tuple[float, ...] = ()
    validity: tuple[float, ...] = ()
    block_size: int = 1
    trials: int
    shuffle: bool = True
    scenario: str = "static"
    streak: int = 8
    drift_sd: float = 0.05
    feedback: bool | str = True
    restart: bool = False
    name: str | None = None
    conditions: tuple[tuple[str, tuple[Any, ...]], ...] = ()

    def __post_init__(self) -> None:
        require_choice("scenario", self.scenario, SCENARIOS if self.stimuli else ["static"])
        require_choice("feedback", self.feedback, (True, False, MINIMAL))
        require_choice("shuffle", self.shuffle, (True, False))
        require_choice("restart", self.restart, (True, False))
        if not (isinstance(self.drift_sd, Real) and 0 <= float(self.drift_sd) < math.inf):
            raise InputError(f"drift_sd must be a finite number, 0 or more; got {self.drift_sd!r}.")
        if not (self.name is None or (isinstance(self.name, str) and self.name.strip())):
            raise InputError(f"phase must be a name, such as 'training'; got {self.name!r}.")
        normalised = {
            "trials": require_count("trials", self.trials, most=limits.TRIALS),
            "block_size": require_count("block_size", self.block_size, most=limits.TRIALS),
            "streak": require_count("streak", self.streak),
            "drift_sd": float(self.drift_sd),
            "feedback": MINIMAL if self.feedback == MINIMAL else bool(self.feedback),
            "shuffle": bool(self.shuffle),
            "restart": bool(self.restart),
        }
        for name, value in normalised.items():
            object.__setattr__(self, name, value)

    @classmethod
    def of_table(cls, layout: Layout, raw: np.ndarray, labels: Any) -> Self:
        """The stimuli ``raw[S, F]``, in the user's units, with the default settings."""
        return cls(
            stimuli=as_tuples(layout.scale(raw)),
            labels=as_tuples(np.array(labels, int)),
            frequency=(1.0,) * len(raw),
            validity=(1.0,) * len(raw),
            block_size=len(raw),
            trials=len(raw) * min(8, limits.TRIALS // len(raw)),
        )

    @property
    def blocks(self) -> int:
        return -(-self.trials // self.block_size)

    @property
    def is_table(self) -> bool:
        """Whether every block shows a fixed list of stimuli."""
        return bool(self.stimuli) and not self.covariances

    @property
    def teaches(self) -> bool:
        """Whether any trial has feedback."""
        return bool(self.feedback) and any(label != ABSENT for label in self.labels)

    def describe(self) -> str:
        """The phase in a few words."""
        if not self.stimuli:
            return f"{self.trials} trials without stimuli"
        categories = len(set(self.labels) - {ABSENT})
        words = [f"{len(self.stimuli)} stimuli in {categories} categories", f"{self.blocks} blocks"]
        if self.covariances:
            words = [f"{categories} Gaussian categories", f"{self.trials} trials"]
        words.append(f"scenario={self.scenario!r}")
        defaults = {"feedback": True, "shuffle": True, "restart": False}
        words += [f"{x}={getattr(self, x)!r}" for x in defaults if getattr(self, x) != defaults[x]]
        return self._named(", ".join(words))

    def _named(self, description: str) -> str:
        return description if self.name is None else f"{self.name}: {description}"

    def with_layout(self, old: Layout, new: Layout) -> Self:
        """This phase converted from the `old` layout to a `new` one with the same features."""
        labels = [
            x if x == ABSENT else new.categories.index(old.categories[x]) for x in self.labels
        ]
        order = [old.features.index(name) for name in new.features]
        factor = np.array(new.feature_slope) / np.array(old.feature_slope)[order]
        shift = np.array(new.feature_shift) - factor * np.array(old.feature_shift)[order]
        covariances = [
            np.array(each)[np.ix_(order, order)] * np.outer(factor, factor)
            for each in self.covariances
        ]
        return replace(
            self,
            stimuli=as_tuples(np.array(self.stimuli)[:, order] * factor + shift),
            labels=tuple(labels),
            covariances=as_tuples(covariances),
        )

    def draw(self, streams: Streams, displacement: np.ndarray) -> Presentation:
        """Draw the order, the Gaussian samples and the feedback for each stream.

        ``displacement[J, K, F]`` is how far each category has drifted, and is updated in place.
        """
        points, labels = np.array(self.stimuli), np.array(self.labels, np.int16)
        if self.shuffle:
            rows = shuffled_blocks(streams.fork("order").keys, self._order, self.block_size)
        else:
            rows = np.tile(self._order, (len(streams), 1))
        category = labels_of(labels, rows)
        if self.covariances:
            samples = self._sample(streams, rows, category, displacement)
            shown = Presentation(samples, np.arange(rows.size).reshape(rows.shape), category)
        else:
            if self.scenario == "drift":
                nearest = self._nearest(streams, rows, displacement)
                category = np.where(category == ABSENT, category, nearest)
            first = self._first_equal
            distinct = (first == np.arange(len(first))).all()
            shown = Presentation(points, rows if distinct else first[rows], category)
        if min(self.validity) < 1:
            categories = displacement.shape[1]
            validity = np.array(self.validity)[rows]
            invalid = (streams.fork("validity").uniform(self.trials) > validity) & (category >= 0)
            step = streams.fork("other category").uniform(self.trials) * (categories - 1)
            category[invalid] = (category + 1 + step.astype(np.int16))[invalid] % categories
        return shown

    @cached_property
    def _first_equal(self) -> np.ndarray:
        return first_equal(np.array(self.stimuli))

    @cached_property
    def _order(self) -> np.ndarray:
        """[T] rows of `stimuli` before shuffling, interleaved according to their frequencies."""
        share = np.array(self.frequency) / max(self.frequency)
        counts = np.ceil(share * (self.trials / share.sum() + 1)).astype(int)
        rows = np.repeat(np.arange(len(share), dtype=np.int32), counts)
        repeat = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        due = (repeat + 0.5) / np.array(self.frequency)[rows]
        return rows[np.argsort(due, kind="stable")[: self.trials]]

    def _nearest(self, streams: Streams, rows: np.ndarray, displacement: np.ndarray) -> np.ndarray:
        """[J, T] the category whose drifting centre is nearest to each stimulus."""
        points, labels = np.array(self.stimuli), np.array(self.labels)
        start = np.full(displacement.shape[1:], np.inf)  # an empty category is never the nearest
        present = np.unique(labels[labels != ABSENT])
        for c in present:
            start[c] = points[labels == c].mean(axis=0)
        centres = start + displacement
        nearest = drifting_labels(streams.fork("drift").keys, points, rows, centres, self.drift_sd)
        displacement[:, present] = centres[:, present] - start[present]
        return nearest

    def _sample(
        self, streams: Streams, rows: np.ndarray, category: np.ndarray, displacement: np.ndarray
    ) -> np.ndarray:
        """[J·T, F] a sample of each row's Gaussian, centred on its current, drifted mean."""
        agents, _, features = displacement.shape

        def normal(purpose: str) -> np.ndarray:
            return streams.fork(purpose).normal(self.trials * features).reshape(*rows.shape, -1)

        samples = normal("sample")
        for s, (mean, covariance) in enumerate(zip(self.stimuli, self.covariances, strict=True)):
            samples[rows == s] = mean + samples[rows == s] @ np.linalg.cholesky(covariance).T
        samples += displacement[np.arange(agents)[:, None], category]
        if self.scenario == "drift":
            for c in self.labels:
                walk = self.drift_sd * normal(f"drift {c}").cumsum(axis=1)
                samples[category == c] += walk[category == c]
                displacement[:, c] += walk[:, -1]
        return samples.reshape(-1, features)


def first_equal(points: np.ndarray) -> np.ndarray:
    """[S] for each row of ``points[S, F]``, the index of the first equal row."""
    _, first, place = np.unique(points.round(9), axis=0, return_index=True, return_inverse=True)
    return first[place].astype(np.int32)
