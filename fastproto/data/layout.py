"""The labels and scales that give meaning to the codes and values of `Trials`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

# Initial beliefs and priors assume that features have the mean and variance of the Kruschke task.
FEATURE_MEAN = 2.5
FEATURE_VARIANCE = 1.25
# The slope of an indicator. Two values of a nominal feature differ in two indicators, which puts
# them as far apart as the two values of a balanced binary feature.
INDICATOR_SLOPE = (2 * FEATURE_VARIANCE) ** 0.5
_SINCE_FORMAT_3 = ("reward_scale", "nominal")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Labels and scales, fixed once and kept by every subset of the trials.

    A model sees feature f as ``raw * feature_slope[f] + feature_shift[f]`` and a response time as
    ``raw / rt_scale``. Category and rating codes index `categories` and `levels`. Where ratings
    were grouped, `level_edges` holds the lowest rating of each level but the first. They and
    `deadline`, the time after which a trial ended unanswered, are in the user's units. Where
    choices were followed by rewards, a learner sees ``raw / reward_scale``.

    `nominal` holds each nominal feature's name and values. In `features` it has an indicator for
    each value, such as ``colour_red``, and in `dimensions` it appears once.
    """

    features: tuple[str, ...] = ()
    feature_slope: tuple[float, ...] = ()
    feature_shift: tuple[float, ...] = ()
    categories: tuple[str, ...] = ()
    levels: tuple[str, ...] = ()
    level_edges: tuple[float, ...] = ()
    rt_scale: float = 1.0
    deadline: float | None = None
    reward_scale: float | None = None
    nominal: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @classmethod
    def for_features(
        cls, names: tuple[str, ...], raw: np.ndarray, *, standardize: bool, **rest: Any
    ) -> Self:
        """The layout whose map takes ``raw[rows, F]`` to the standard mean and variance."""
        slope, shift = np.ones(len(names)), np.zeros(len(names))
        if standardize:
            size = np.abs(raw).max(axis=0)  # dividing first avoids overflow in the squares
            slope = np.sqrt(FEATURE_VARIANCE) / ((raw / size).std(axis=0) * size)
            shift = FEATURE_MEAN - slope * raw.mean(axis=0)
        return cls(
            features=names,
            feature_slope=tuple(slope.tolist()),
            feature_shift=tuple(shift.tolist()),
            **rest,
        )

    def spec(self) -> dict[str, Any]:
        """The layout as JSON data. Unused newer fields are omitted, to match stored records."""
        return {name: x for name, x in asdict(self).items() if x or name not in _SINCE_FORMAT_3}

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> Self:
        """Rebuild a layout from its `spec`, which may have been stored as JSON."""
        return cls(**{key: as_tuples(value) for key, value in spec.items()})

    @property
    def dimensions(self) -> tuple[str, ...]:
        """The features as the user named them, each of which has one attention weight."""
        return tuple(dict.fromkeys(self.dimension_of))

    @property
    def dimension_of(self) -> tuple[str, ...]:
        """[F] the dimension that each feature belongs to."""
        owners = {x: name for name, values in self.nominal for x in indicator_names(name, values)}
        return tuple(owners.get(feature, feature) for feature in self.features)

    def to_columns(self, raw: np.ndarray) -> dict[str, np.ndarray]:
        """A column for each dimension of ``raw[N, F]``, with a nominal feature's own values."""
        columns, nominal = {}, dict(self.nominal)
        for name in self.dimensions:
            own = raw[:, np.array(self.dimension_of) == name]
            columns[name] = np.array(nominal[name])[own.argmax(1)] if name in nominal else own[:, 0]
        return columns

    def scale(self, raw: np.ndarray) -> np.ndarray:
        """Map ``raw[..., F]`` from the user's units to the model's."""
        return np.ascontiguousarray(raw * np.array(self.feature_slope) + self.feature_shift)

    def unscale(self, scaled: np.ndarray) -> np.ndarray:
        """Map ``scaled[..., F]`` from the model's units back to the user's."""
        return (scaled - np.array(self.feature_shift)) / self.feature_slope


def indicator_names(name: str, values: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"{name}_{value}" for value in values)


def as_tuples(value: Any) -> Any:
    """Convert nested arrays and lists to nested tuples of Python values."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(as_tuples, value)) if isinstance(value, list | tuple) else value
