"""The user's own trials as a task: agents take the subjects' sequences in turn."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from fastproto import limits
from fastproto.data.layout import Layout
from fastproto.data.tasks.task import Task
from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import InputError, require_count
from fastproto.kernels.streams import Streams

_LEAST_PHASE_LENGTH = 20  # a column marks phases if it changes less often than this, on average


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class OwnTask(Task):
    """Sequences with their order, series, missed responses and the feedback that was shown.

    Attributes:
        sequences: the trials. A simulation replaces the outcomes that its model explains.
        sequence_index: the subject whose sequence each agent takes. By default agent i takes the
            i-th.
        length: the length of these sequences, relative to the trials that were read.
    """

    is_own: ClassVar[bool] = True

    sequences: Trials
    sequence_index: np.ndarray | None = None
    length: float = 1.0

    @classmethod
    def of(cls, trials: Trials, *, without: Sequence[str] = ()) -> "OwnTask":
        """Make a task from these trials, leaving out the arrays named in `without`."""
        left_out: dict[str, Any] = dict.fromkeys([*without, "truth", "population_truth"])
        blank = replace(trials, table=_without_outcomes(trials), notes=(), **left_out)
        if trials.response is None and trials.stimulus is not None:
            blank = replace(blank, response=np.where(trials.selected, 0, ABSENT))
        if trials.minimal is not None:
            told = np.where(trials.minimal, trials.answer_key, trials.column("feedback"))
            blank = replace(blank, feedback=told)
        return cls(layout=trials.layout, phases=(), sequences=blank)

    @cached_property
    def n_trials(self) -> int:
        return int(self.sequences.counts.max())

    @property
    def blocks(self) -> int:
        """The largest number of blocks that a subject has, or 1 if the trials have none."""
        block = self.sequences.block
        return 1 if block is None else max(round(int(block.max()) * self.length), 1)

    @property
    def scenario(self) -> str:
        return "static"

    @property
    def example(self) -> Trials:
        return self.sequences

    def replace(self, **settings: Any) -> "OwnTask":
        """Resize the sequences, given the longest one's number of `trials` or `blocks`."""
        if settings.get("scenario") == self.scenario:
            del settings["scenario"]
        if not settings:
            return self
        if list(settings) == ["trials"]:
            wanted = require_count("trials", settings["trials"], most=limits.TRIALS)
            factor = wanted / self.n_trials
        elif list(settings) == ["blocks"] and self.sequences.block is not None:
            factor = require_count("blocks", settings["blocks"]) / self.blocks
        else:
            raise InputError(
                "Your own trials keep the feedback that was shown, and only their length can "
                f"change: give trials, or blocks if they were read with block=; got {settings}."
            )
        if factor == 1:
            return self
        require_count("The number of trials", round(factor * len(self.sequences)), most=limits.ROWS)
        sequences = _stretched(self.sequences, factor)
        return replace(self, sequences=sequences, length=self.length * factor)

    def _converted(self, layout: Layout) -> "OwnTask":
        order = [self.layout.features.index(name) for name in layout.features]
        stimuli = layout.scale(self.layout.unscale(self.sequences.column("stimuli"))[:, order])
        factor = (self.layout.reward_scale or 1) / (layout.reward_scale or 1)
        rewards: dict[str, Any] = {
            name: factor * x
            for name in ("payoff", "outcomes")
            if (x := getattr(self.sequences, name)) is not None
        }
        sequences = replace(self.sequences, layout=layout, stimuli=stimuli, **rewards)
        return replace(self, layout=layout, sequences=sequences)

    def spec(self) -> dict[str, Any]:
        """Digests that identify these trials. They are not enough to rebuild them."""
        table, columns = self.sequences.table, {}
        for name, cells in {} if table is None else table.items():
            codes, values = pd.factorize(cells)
            text = codes.astype("<i8").tobytes() + "\0".join(map(str, values)).encode()
            columns[str(name)] = hashlib.sha256(text).hexdigest()[:16]
        sizes = {"subjects": self.n_sequences, "rows": len(self.sequences)}
        own = {"digest": self.sequences.digest(), "columns": columns, **sizes}
        return {"layout": self.layout.spec(), "own": own}

    @property
    def n_sequences(self) -> int:
        return self.sequences.n_subjects

    def for_agents(self, numbers: np.ndarray) -> "OwnTask":
        return replace(self, sequence_index=numbers % self.n_sequences)

    def draw(self, streams: Streams) -> Trials:
        return self.trials(len(streams))

    def trials(self, agents: int, **columns: np.ndarray) -> Trials:
        """The sequences of `agents` agents, with each column truncated to the agent's length."""
        index = self.sequence_index
        taken = self.sequences.take(
            np.arange(agents) % self.n_sequences if index is None else index
        )
        at = taken.owner, taken.position
        fields: dict[str, Any] = {name: x.reshape(agents, -1)[at] for name, x in columns.items()}
        return replace(taken, subjects=np.arange(1, agents + 1), **fields)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OwnTask) and self.spec() == other.spec()

    def __repr__(self) -> str:
        return f"Task(the trials of {self.sequences.n_subjects:,} subjects)"


def _without_outcomes(trials: Trials) -> pd.DataFrame | None:
    """The user's table without copies of the observed outcomes, which a simulation replaces."""
    if (table := trials.table) is None:
        return None
    outcomes = [x for x in (trials.response, trials.confidence) if x is not None]
    if trials.response is not None and trials.feedback is not None:
        judged = (trials.response != ABSENT) & (trials.answer_key != ABSENT)
        outcomes.append(np.where(judged, trials.response == trials.answer_key, ABSENT))
        if trials.has_false_feedback:
            outcomes.append(trials.told_right)
    copies = [
        name
        for name, cells in table.items()
        if any(_is_recoding(cells, outcome) for outcome in outcomes)
        or any(_is_rescaling(cells, amounts) for amounts in (trials.rt, trials.payoff))
    ]
    return table.drop(columns=copies)


def _is_recoding(cells: pd.Series, outcome: np.ndarray) -> bool:
    """Whether the cells map one-to-one to the outcome's codes, wherever it is present."""
    known = outcome != ABSENT
    codes, kinds = pd.factorize(cells, use_na_sentinel=False)
    pairs = pd.unique(outcome[known].astype(np.int64) * len(kinds) + codes[known])
    return 1 < len(pairs) == len(set(pairs // len(kinds))) == len(set(pairs % len(kinds)))


def _is_rescaling(cells: pd.Series, times: np.ndarray | None) -> bool:
    """Whether the cells are these times or rewards, in any unit."""
    if times is None or not (known := times > 0).any():
        return False
    if not np.isfinite(pd.to_numeric(cells[known][:1], errors="coerce").astype(float)).all():
        return False
    unit = pd.to_numeric(cells[known], errors="coerce").to_numpy(float) / times[known]
    return bool(unit[0] > 0 and np.allclose(unit, unit[0]))


def _stretched(trials: Trials, factor: float) -> Trials:
    """Trials `factor` times as long. Each series and phase is truncated or repeated."""
    starts = trials.restart.copy()
    columns = [] if trials.table is None else [cells for _, cells in trials.table.items()]
    told = [] if trials.feedback is None else [trials.feedback == ABSENT]
    for cells in (*columns, *told, trials.selected):
        changes = (np.diff(pd.factorize(cells)[0], prepend=0) != 0) & ~trials.restart
        if changes.sum() * _LEAST_PHASE_LENGTH <= len(trials):
            starts |= changes
    first = np.flatnonzero(starts)
    old, place = np.diff(first, append=len(trials)), trials.position[first]
    new = np.maximum(np.round((place + old) * factor) - np.round(place * factor), place == 0)
    new = np.maximum(new, trials.restart[first]).astype(int)
    part = np.repeat(np.arange(len(first)), new)
    step = np.arange(len(part)) - (np.cumsum(new) - new)[part]
    rows = first[part] + step % old[part]
    evenly = first[part] + step * old[part] // new[part]
    fields = {name: x[evenly if name == "block" else rows] for name, x in trials.row_arrays.items()}
    fields["restart"] &= step == 0
    if trials.table is not None:
        table = fields["table"] = trials.table.take(rows).reset_index(drop=True)
        for name, cells in trials.table.items():
            steps = np.diff(pd.to_numeric(cells, errors="coerce").to_numpy(float))
            if (steps[~starts[1:]] >= 0).all():  # counters must keep increasing
                table[name] = cells.array.take(evenly)
    counts = np.bincount(trials.owner[rows], minlength=trials.n_subjects)
    return replace(trials, offsets=np.append(0, np.cumsum(counts)), **fields)
