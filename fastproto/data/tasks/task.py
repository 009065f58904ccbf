"""Tasks: what a simulated agent is shown, and how feedback is decided."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from fastproto import limits
from fastproto.data.layout import Layout
from fastproto.data.reading.reader import read_stimuli
from fastproto.data.reading.sources import Source
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice, require_count
from fastproto.kernels.scenario import Schedule, drifting_labels, shuffled_blocks
from fastproto.kernels.streams import Streams

SCENARIOS = ("static", "contingent_shift", "drift")

_KRUSCHKE = ((1, 2), (1, 3), (2, 4), (3, 4), (2, 1), (3, 1), (4, 2), (4, 3))


@dataclass(frozen=True, kw_only=True, repr=False)
class Task:
    """Blocks of stimuli, each block a fresh shuffle, with feedback set by a scenario.

    Make one with `kruschke`, `from_table` or `without_stimuli`.

    Attributes:
        stimuli: [S][F] on the model's feature scale, which `layout` holds.
        labels: [S] each stimulus's category, as an index into ``layout.categories``.
        scenario: ``"static"`` shows the stimulus's category. ``"contingent_shift"`` moves every
            label on by one after `streak` correct responses in a row. ``"drift"`` shows the
            category with the nearest centre, and the centres, which start at the category means,
            take a normal step of SD `drift_sd` (on the model's scale) before every trial.
        blocks: how often each stimulus is shown. A task without stimuli has this many trials.
    """

    layout: Layout
    stimuli: tuple[tuple[float, ...], ...] = ()
    labels: tuple[int, ...] = ()
    scenario: str = "static"
    blocks: int = 8
    streak: int = 8
    drift_sd: float = 0.05

    def __post_init__(self) -> None:
        require_choice("scenario", self.scenario, SCENARIOS if self.stimuli else ["static"])
        most = limits.TRIALS // max(len(self.stimuli), 1)
        object.__setattr__(self, "blocks", require_count("blocks", self.blocks, most=most))
        object.__setattr__(self, "streak", require_count("streak", self.streak))
        if not (isinstance(self.drift_sd, Real) and 0 <= float(self.drift_sd) < math.inf):
            raise InputError(f"drift_sd must be a finite number, 0 or more; got {self.drift_sd!r}.")
        object.__setattr__(self, "drift_sd", float(self.drift_sd))

    @classmethod
    def kruschke(cls, **settings: Any) -> Self:
        """The eight stimuli of Kruschke (1993). Takes scenario, blocks, streak and drift_sd."""
        raw = np.array(_KRUSCHKE, float)
        layout = Layout.for_features(
            ("height", "position"), raw, standardize=False, categories=("0", "1")
        )
        stimuli = tuple(map(tuple, raw.tolist()))
        return cls(layout=layout, stimuli=stimuli, labels=(0,) * 4 + (1,) * 4, **settings)

    @classmethod
    def from_table(
        cls,
        table: Source,
        *,
        features: str | Sequence[str],
        category: str,
        standardize: bool = True,
        **settings: Any,
    ) -> Self:
        """A task with a stimulus for each row of a DataFrame or file, read as trials are.

        Settings are as for `kruschke`.
        """
        layout, raw, labels = read_stimuli(
            table, features=features, category=category, standardize=standardize
        )
        stimuli = tuple(map(tuple, layout.scale(raw).tolist()))
        return cls(layout=layout, stimuli=stimuli, labels=tuple(labels.tolist()), **settings)

    @classmethod
    def without_stimuli(cls, *, trials: int = 500) -> Self:
        """Bare trials, for a model that needs no stimuli."""
        return cls(layout=Layout(), blocks=require_count("trials", trials, most=limits.TRIALS))

    @property
    def n_trials(self) -> int:
        return self.blocks * max(len(self.stimuli), 1)

    def replace(self, **settings: Any) -> Self:
        """This task with another scenario, blocks, streak or drift_sd."""
        return replace(self, **settings)

    def spec(self) -> dict[str, Any]:
        """Plain data from which `from_spec` rebuilds the task."""
        return asdict(self)

    @classmethod
    def from_spec(cls, spec: dict[str, Any]) -> Self:
        rebuilt: dict[str, Any] = {
            "layout": Layout.from_spec(spec["layout"]),
            "stimuli": tuple(map(tuple, spec["stimuli"])),
            "labels": tuple(spec["labels"]),
        }
        return cls(**(spec | rebuilt))

    def schedule(self, streams: Streams) -> Schedule:
        """A fresh schedule for each stream's agent."""
        if not self.stimuli:
            raise InputError("This model needs a task with stimuli, such as Task.kruschke().")
        stimuli, labels = np.array(self.stimuli), np.array(self.labels, np.int16)
        stimulus, label = shuffled_blocks(streams.fork("order").keys, labels, self.blocks)
        if self.scenario == "drift":
            start = np.array([stimuli[labels == c].mean(axis=0) for c in range(labels.max() + 1)])
            keys = streams.fork("drift").keys
            label = drifting_labels(keys, stimuli, stimulus, start, self.drift_sd)
        streak = self.streak if self.scenario == "contingent_shift" else math.inf
        return Schedule(stimuli, stimulus, label, float(streak))

    def trials(self, agents: int, **columns: np.ndarray) -> Trials:
        """The trials of `agents` agents, from their ``[agents, n_trials]`` columns."""
        position = np.arange(self.n_trials, dtype=np.int32)
        fields: dict[str, Any] = {name: values.ravel() for name, values in columns.items()}
        if "stimulus" in columns:
            fields["stimuli"] = np.array(self.stimuli)
            fields["block"] = np.tile(position // len(self.stimuli) + 1, agents)
        return Trials(
            layout=self.layout,
            subjects=np.arange(1, agents + 1),
            offsets=np.arange(agents + 1) * self.n_trials,
            restart=np.tile(position == 0, agents),
            contingent=self.scenario == "contingent_shift",
            **fields,
        )

    def __repr__(self) -> str:
        if not self.stimuli:
            return f"Task({self.blocks} trials without stimuli)"
        return (
            f"Task({len(self.stimuli)} stimuli in {len(self.layout.categories)} categories, "
            f"{self.blocks} blocks, scenario={self.scenario!r})"
        )
