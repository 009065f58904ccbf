"""Trials of many subjects, as ragged arrays."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from fastproto.data.cells import ABSENT as ABSENT
from fastproto.data.cells import listing
from fastproto.data.layout import Layout
from fastproto.data.tables.expressions import scored_rows
from fastproto.data.tables.table import CAUTION as CAUTION
from fastproto.data.tables.table import Table
from fastproto.display import HtmlView, View
from fastproto.errors import InputError, require_count

# Every array that has one entry per row, with the type that the kernels expect.
ROW_ARRAYS: dict[str, type] = {
    "restart": np.bool_,
    "stimulus": np.int32,
    "feedback": np.int16,
    "category": np.int16,
    "minimal": np.bool_,
    "response": np.int16,
    "confidence": np.int16,
    "rt": np.float64,
    "timed_out": np.bool_,
    "block": np.int32,
    "taught": np.int16,
    "scored": np.bool_,
    "payoff": np.float64,
    "outcomes": np.float64,  # the only one with a second axis
    "original_response": np.int16,
}
# The option of `read_trials` that supplies an array, where their names differ.
_READER_OPTIONS = {"stimuli": "features", "stimulus": "features", "payoff": "reward"}
_ROW_BY_ROW: dict[str, Any] = {"left_index": True, "right_index": True}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Trials(HtmlView):
    """The trials of one or more subjects, as returned by ``read_trials`` and ``simulate``.

    There are N rows in trial order, for J subjects. Subject j has the rows
    ``offsets[j]:offsets[j + 1]``. Every column is optional, and a model declares those it needs.

    Attributes:
        layout: the labels and scales that give the codes and values their meaning.
        offsets: [J + 1] the first row of each subject, and then N.
        subjects: [J] labels: text when read, the numbers from 1 when simulated.
        restart: [N] True on the first trial of each series, where learning starts afresh.
        stimuli: [S, F] the distinct stimuli, on the model's feature scale.
        stimulus: [N] the row of `stimuli` shown.
        feedback: [N] the category that the feedback revealed, as an index into
            ``layout.categories``, or `ABSENT`.
        category: [N] the right answer, also where the feedback was none or false, and `ABSENT` for
            transfer items. Read it as `answer_key`, since it may be left out if it is `feedback`.
        minimal: [N] True where the person was told only right or wrong. Each has a `category`.
        response: [N] the category chosen, or `ABSENT`.
        confidence: [N] indices into ``layout.levels``, or `ABSENT`.
        rt: [N] times divided by ``layout.rt_scale``, or NaN.
        timed_out: [N] True where ``layout.deadline`` passed without a response. `rt` is NaN there.
        block: [N] block numbers, from 1.
        taught: [N] `categories_taught` as it was before the series were cut short.
        scored: [N] False on the trials that teach but add nothing to the likelihood. Read it as
            `selected`, since it is left out if every trial is scored.
        payoff: [N] rewards divided by ``layout.reward_scale``, or NaN where none was shown. With
            rewards, the categories are the options and `category` is the best of them.
        outcomes: [N, K] what each option would have paid, on the same scale.
        original_response: [N] in a one-step-ahead simulation, the observed choices, from which the
            learner was updated and to which `payoff` belongs.
        table: the user's own columns, row for row.
        truth: for simulated trials, each reported parameter's [J] true values.
        population_truth: for a simulated population, the true value of each of its parameters.
        contingent: whether the feedback is known to have depended on the responses.
        notes: messages on what the reader changed or left out.

    Examples:
        >>> trials.select(1, 2).head(10).to_frame()
        >>> print(trials.describe())
    """

    layout: Layout
    subjects: np.ndarray
    offsets: np.ndarray
    restart: np.ndarray
    stimuli: np.ndarray | None = None
    stimulus: np.ndarray | None = None
    feedback: np.ndarray | None = None
    category: np.ndarray | None = None
    minimal: np.ndarray | None = None
    response: np.ndarray | None = None
    confidence: np.ndarray | None = None
    rt: np.ndarray | None = None
    timed_out: np.ndarray | None = None
    block: np.ndarray | None = None
    taught: np.ndarray | None = None
    scored: np.ndarray | None = None
    payoff: np.ndarray | None = None
    outcomes: np.ndarray | None = None
    original_response: np.ndarray | None = None
    table: pd.DataFrame | None = None
    truth: Mapping[str, np.ndarray] | None = None
    population_truth: Mapping[str, float] | None = None
    contingent: bool = False
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name, dtype in {**ROW_ARRAYS, "offsets": np.int64, "stimuli": np.float64}.items():
            if (array := getattr(self, name)) is not None:
                array = np.require(array, dtype, ["C", "W"])
                shape = (len(self), len(self.layout.categories))[: 2 if name == "outcomes" else 1]
                if name in ROW_ARRAYS and array.shape != shape:
                    raise InputError(f"{name} must have shape {shape}; got {array.shape}.")
                object.__setattr__(self, name, array)

    def __len__(self) -> int:
        return int(self.offsets[-1])

    @property
    def n_subjects(self) -> int:
        return len(self.offsets) - 1

    @property
    def counts(self) -> np.ndarray:
        """[J] the number of trials of each subject."""
        return np.diff(self.offsets)

    @cached_property
    def owner(self) -> np.ndarray:
        """[N] the index of each row's subject."""
        return np.repeat(np.arange(self.n_subjects), self.counts)

    @cached_property
    def position(self) -> np.ndarray:
        """[N] each row's zero-based index among its subject's trials, counted across series."""
        return np.arange(len(self)) - self.offsets[self.owner]

    @cached_property
    def previous(self) -> np.ndarray:
        """[N] the last earlier row of the same series with the same stimulus, or −1."""
        group = np.cumsum(self.restart) * len(self.column("stimuli")) + self.column("stimulus")
        rows, found = np.argsort(group, kind="stable"), np.full(len(self), -1)
        found[rows[1:]] = np.where(np.diff(group[rows]) == 0, rows[:-1], -1)
        return found

    @cached_property
    def selected(self) -> np.ndarray:
        """[N] the trials that `score_where` selected for scoring; by default all."""
        return np.ones(len(self), bool) if self.scored is None else self.scored

    @cached_property
    def unrestricted(self) -> Self:
        """The same trials, with all of them scored."""
        return replace(self, scored=None)

    @property
    def features(self) -> np.ndarray:
        """[N, F] each trial's stimulus, on the model's feature scale."""
        return self.column("stimuli")[self.column("stimulus")]

    @property
    def answer_key(self) -> np.ndarray:
        """[N] the correct category, whether or not it was shown, or `ABSENT` if there is none."""
        return self.column("feedback") if self.category is None else self.category

    @property
    def has_false_feedback(self) -> bool:
        """Whether any feedback differs from the correct category."""
        return self.category is not None and bool(self._false_feedback().any())

    def _false_feedback(self) -> np.ndarray:
        feedback, key = self.column("feedback"), self.answer_key
        return np.asarray((feedback != key) & (feedback != ABSENT) & (key != ABSENT))

    @property
    def reward(self) -> np.ndarray:
        """[N] the reward for `after_response`, which is `payoff` if present, or else `verdict`."""
        return self.verdict if self.payoff is None else self.payoff

    @property
    def verdict(self) -> np.ndarray:
        """[N] +1 if the feedback said correct, -1 if wrong, and 0 without feedback or response."""
        feedback, response = self.column("feedback"), self.column("response")
        told = feedback != ABSENT
        if self.minimal is not None:
            told |= self.minimal
        return np.where(feedback == response, np.int8(1), np.int8(-1)) * (
            told & (response != ABSENT)
        )

    @property
    def told_right(self) -> np.ndarray:
        """[N] 1 if the feedback said correct, 0 if it said wrong, and otherwise `ABSENT`."""
        verdict = self.verdict
        return np.where(verdict != 0, verdict > 0, ABSENT)

    @cached_property
    def stimuli_shown(self) -> np.ndarray:
        """The sorted indices of the rows of `stimuli` that occur in the trials."""
        return np.unique(self.column("stimulus"))

    @cached_property
    def categories_taught(self) -> np.ndarray:
        """[N] how many categories are trained anywhere in each row's series."""
        if self.taught is not None:
            return self.taught
        trained = self.column("feedback")
        if self.minimal is not None:  # the count must not depend on later responses
            trained = np.where(self.minimal, self.answer_key, trained)
        series = np.cumsum(self.restart)
        seen = np.zeros((series.max(initial=0) + 1, len(self.layout.categories) + 1), bool)
        seen[series, trained] = True  # ABSENT is −1, so it indexes the spare last column
        return seen[:, :-1].sum(axis=1, dtype=np.int16)[series]

    @property
    def cautions(self) -> list[str]:
        """The reader's `notes` about probable mistakes, without their prefix."""
        return [note.removeprefix(CAUTION) for note in self.notes if note.startswith(CAUTION)]

    @property
    def remarks(self) -> list[str]:
        """The reader's `notes` other than the `cautions`."""
        return [note for note in self.notes if not note.startswith(CAUTION)]

    @property
    def params(self) -> pd.DataFrame:
        """The true parameters of simulated subjects, a row each."""
        if self.truth is None:
            raise InputError("Only simulated trials have true parameters.")
        truth = {"subject_" if name == "subject" else name: x for name, x in self.truth.items()}
        return pd.DataFrame({"subject": self.subjects, **truth})

    @property
    def row_arrays(self) -> dict[str, Any]:
        """The arrays with one entry per row that these trials have, by name."""
        return {name: x for name in ROW_ARRAYS if (x := getattr(self, name)) is not None}

    def column(self, name: str) -> np.ndarray:
        """Return an optional array. If it is absent, raise an error that says how to supply it."""
        array: np.ndarray | None = getattr(self, name)
        if array is None:
            option = _READER_OPTIONS.get(name, name)
            message = (
                f"These trials have no {option}. Name the column with {option}= when reading them."
            )
            if option in ("features", "feedback") and self.response is not None:
                message += " If each choice was followed by a reward, name that in reward=."
            raise InputError(message)
        return array

    def with_responses(self, response: np.ndarray) -> Self:
        """Replace the [N] responses, and update what minimal feedback reveals.

        Such feedback reveals the category after a correct response, or after any response if there
        are only two categories.
        """
        if self.minimal is None:
            return replace(self, response=response)
        key = self.column("category")
        revealed = response != ABSENT if len(self.layout.categories) == 2 else response == key
        feedback = np.where(self.minimal, np.where(revealed, key, ABSENT), self.column("feedback"))
        return replace(self, response=response, feedback=feedback)

    def with_payoffs(self) -> Self:
        """The same trials, with the reward that `outcomes` holds for each response."""
        response = self.column("response")
        paid = self.column("outcomes")[np.arange(len(self)), response]
        return replace(self, payoff=np.where(response != ABSENT, paid, np.nan))

    def score_where(self, expression: str | None) -> Self:
        """The same trials, of which only those that meet a filter are scored.

        A model still learns from every trial.

        Args:
            expression: a filter, written like ``where`` of ``read_trials``. It replaces any earlier
                one, and ``None`` scores all trials again.

        Examples:
            >>> fp.fit(fp.Prototype(), trials.score_where("trial > 32"), seed=1)
        """
        if expression is None:
            return self.unrestricted
        table = Table.of_frame("The trials' table", self.with_columns({}))
        scored = scored_rows(table, expression)
        notes = tuple(dict.fromkeys([*self.notes, *table.notes]))
        return replace(self, scored=None if scored.all() else scored, notes=notes)

    def digest(self) -> str:
        """A hex digest of the codes and scaled values: the same in any units, on any machine."""
        arrays = {name: getattr(self, name) for name in ("offsets", "stimuli", *ROW_ARRAYS)}
        if self.layout.deadline is not None:
            arrays["deadline"] = np.array([self.layout.deadline / self.layout.rt_scale])
        digest = hashlib.sha256()
        for name, array in arrays.items():
            if array is not None:
                if array.dtype.kind == "f":  # the offset 1/π keeps round numbers off the boundaries
                    array = np.nan_to_num(np.floor(array * 1e6 + 1 / np.pi), nan=0.5)
                digest.update(f"{name}{array.shape}".encode())
                digest.update(array)
        return digest.hexdigest()

    def take(self, index: slice | Sequence[int] | np.ndarray) -> Self:
        """The subjects at these positions, which may repeat: ``take([0, 0, 2])``."""
        chosen = np.arange(self.n_subjects)[index]
        return self._subset(chosen, self.counts[chosen])

    def head(self, counts: int | np.ndarray) -> Self:
        """The first trials of each subject: ``head(100)``, or a count for each of the [J]."""
        if np.ndim(counts) == 0:
            require_count("The number of trials to keep", counts)
        whole = self if self.feedback is None else replace(self, taught=self.categories_taught)
        return whole._subset(np.arange(self.n_subjects), np.minimum(self.counts, counts))

    def select(self, *subjects: object) -> Self:
        """The subjects with these labels: ``select("p01", "p02")``, or a list of them."""
        labels = [x for given in subjects for x in np.ravel(np.array(given, object))]
        if not labels:
            raise InputError("select needs at least one subject's label; got none.")
        return self.take([self.index(label) for label in labels])

    def index(self, subject: object) -> int:
        """The position of the subject with this label."""
        if str(subject) not in self._subject_positions:
            first = ", ".join(map(str, self.subjects[:10]))
            raise InputError(f"No subject {subject!r}. The first are: {first}.")
        return self._subject_positions[str(subject)]

    @cached_property
    def _subject_positions(self) -> dict[str, int]:
        """The first position of each label."""
        return {str(self.subjects[j]): j for j in reversed(range(self.n_subjects))}

    def _subset(self, chosen: np.ndarray, counts: np.ndarray) -> Self:
        offsets = np.concatenate([[0], np.cumsum(counts)])
        rows = np.arange(offsets[-1]) + np.repeat(self.offsets[chosen] - offsets[:-1], counts)
        changes = {name: array[rows] for name, array in self.row_arrays.items()}
        if self.table is not None:
            changes["table"] = self.table.take(rows).reset_index(drop=True)
        if self.truth is not None:
            changes["truth"] = {name: values[chosen] for name, values in self.truth.items()}
        return replace(self, subjects=self.subjects[chosen], offsets=offsets, **changes)

    def to_frame(self) -> pd.DataFrame:
        """One row per trial, in the user's labels and units. `trial` counts from 1.

        Simulated trials include their groups and predictors.
        """
        layout = self.layout
        columns: dict[str, Any] = {"subject": self.subjects[self.owner], "trial": self.position + 1}
        if self.restart.sum() > self.n_subjects:
            started = np.cumsum(self.restart)
            columns["series"] = started - started[self.offsets[self.owner]] + 1
        if self.block is not None:
            columns["block"] = self.block
        labelled = {
            name: _labels(codes, layout.levels if name == "confidence" else layout.categories)
            for name in ("category", "feedback", "response", "confidence")
            if (codes := getattr(self, name)) is not None
        }
        if self.payoff is not None:
            if np.all(self.feedback == ABSENT):
                del labelled["feedback"]
            labelled["reward"] = _in_units(self.payoff, layout)
        if self.outcomes is not None:
            each = zip(layout.categories, _in_units(self.outcomes, layout).T, strict=True)
            labelled |= {f"outcome_{label}": values for label, values in each}
        if self.rt is not None:
            labelled["rt"] = self.rt * layout.rt_scale
        if self.timed_out is not None:
            labelled["timed_out"] = self.timed_out
        if self.scored is not None:
            labelled["scored"] = self.scored
        if self.stimuli is not None:
            for name, values in layout.to_columns(layout.unscale(self.features)).items():
                columns[f"feature_{name}" if name in columns or name in labelled else name] = values
        frame = pd.DataFrame(columns | labelled)
        if self.truth is None or self.table is None:
            return frame
        return frame.merge(self.table, suffixes=(None, "_input"), **_ROW_BY_ROW)

    def with_columns(self, columns: Mapping[str, Any]) -> pd.DataFrame:
        """Add [N] `columns` to the user's table. On a clash, the user's column gets ``_input``."""
        own = self.to_frame() if self.table is None or self.truth is not None else self.table
        added = pd.DataFrame(dict(columns), index=own.index)
        return own.merge(added, suffixes=("_input", None), **_ROW_BY_ROW)

    def summary(self) -> pd.DataFrame:
        """A row for each subject: trials, mean reward, accuracy, and any true values."""
        table = pd.DataFrame({"subject": self.subjects, "trials": self.counts})
        if self.payoff is not None:
            table["reward"] = (
                pd.Series(_in_units(self.payoff, self.layout)).groupby(self.owner).mean()
            )
        if self.feedback is not None and self.response is not None:
            counted = (self.answer_key != ABSENT) & (self.response != ABSENT)
            correct = pd.Series((self.answer_key == self.response)[counted])
            if self.payoff is None or counted.any():
                table["accuracy"] = correct.groupby(self.owner[counted]).mean()
        return table.assign(**(self.truth or {}), **(self.population_truth or {}))

    def describe(self) -> str:
        """A summary of these trials in a few lines of text."""
        layout = self.layout
        fewest, most = self.counts.min(), self.counts.max()
        each = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
        lines = [f"subjects: {self.n_subjects:,}", f"trials: {len(self):,} ({each} per subject)"]
        if (series := int(self.restart.sum())) > self.n_subjects:
            lines.append(f"series: {series:,}")
        if self.scored is not None:
            lines.append(f"trials selected by score_where: {self.scored.sum():,}")
            if len(unscored := np.delete(self.subjects, self.owner[self.scored])):
                lines.append(f"subjects without any selected trial: {listing(unscored)}")
        if layout.categories:
            lines.append(f"categories: {', '.join(layout.categories)}")
        if self.response is not None:
            lines.append(f"missed responses: {self._describe_missed()}")
            if len(silent := np.delete(self.subjects, self.owner[self.response != ABSENT])):
                lines.append(f"subjects without any response: {listing(silent)}")
        if self.payoff is not None:
            lines += self._describe_rewards()
        if self.feedback is not None and (self.payoff is None or (self.feedback != ABSENT).any()):
            without_feedback = self.feedback == ABSENT
            if self.minimal is not None:
                without_feedback &= ~self.minimal
                lines.append(f"trials that told only right or wrong: {self.minimal.sum():,}")
            lines.append(f"trials without feedback: {without_feedback.sum():,}")
            if self.has_false_feedback:
                lines.append(f"trials with false feedback: {self._false_feedback().sum():,}")
        for name, slope, shift in zip(
            layout.features, layout.feature_slope, layout.feature_shift, strict=True
        ):
            if name in layout.dimensions:
                lines.append(f"feature scale: {slope:.6g} * {name} {shift:+.6g}")
        if self.confidence is not None:
            lines.append(f"rating levels: {', '.join(layout.levels)}")
            lines.append(f"missing ratings: {np.sum(self.confidence == ABSENT):,}")
        if self.rt is not None:
            lines.append(f"time scale: divided by {layout.rt_scale:.6g}")
            late = 0 if self.timed_out is None else self.timed_out.sum()
            lines.append(f"missing times: {np.isnan(self.rt).sum() - late:,}")
            if layout.deadline is not None:
                lines.append(f"timed out at {layout.deadline:g}: {late:,}")
        return "\n".join([*lines, *self.notes])

    def _describe_rewards(self) -> list[str]:
        raw = _in_units(self.column("payoff"), self.layout)
        unpaid = np.sum(np.isnan(raw) & (self.response != ABSENT))
        low, high = np.fmin.reduce(raw), np.fmax.reduce(raw)
        return [
            f"rewards: {low:g} to {high:g}, divided by {self.layout.reward_scale:.6g}",
            f"responses without a reward shown: {unpaid:,}",
        ]

    def _describe_missed(self) -> str:
        """How many responses were missed, and by whom if one subject has a large share."""
        each = np.bincount(self.owner[self.response == ABSENT], minlength=self.n_subjects)
        total, most, j = each.sum(), each.max(), each.argmax()
        if most >= max(10, total / 10) and most * (self.n_subjects - 1) > 3 * (total - most):
            return f"{total:,} ({most:,} of them by subject {self.subjects[j]})"
        return f"{total:,}"

    def _view(self) -> View:
        return View("Trials", self.describe(), self.summary(), "summary()")

    def __repr__(self) -> str:
        return "Trials\n  " + self.describe().replace("\n", "\n  ")


def best_options(values: np.ndarray) -> np.ndarray:
    """[...] the largest of ``values[..., K]``, or `ABSENT` where it is tied or any is NaN."""
    is_single = (values == values.max(axis=-1, keepdims=True)).sum(axis=-1) == 1
    return np.where(is_single, values.argmax(axis=-1), ABSENT).astype(np.int16)


def _in_units(payoffs: np.ndarray, layout: Layout) -> np.ndarray:
    """Rewards in the user's units, without the rounding error that the scale left."""
    scale = layout.reward_scale or 1.0
    return np.round(payoffs * scale, 12 - int(np.log10(scale)))


def _labels(codes: np.ndarray, labels: tuple[str, ...]) -> Any:
    """Convert codes to labels, which are integers if all of them can be, and otherwise text."""
    whole = all(
        label.removeprefix("-").isdecimal() and len(label) < 18 and str(int(label)) == label
        for label in labels
    )
    known = pd.array([int(label) for label in labels] if whole else list(labels))
    values = known.take(codes.astype(np.intp), allow_fill=True)
    return values.to_numpy(np.int64) if whole and codes.min(initial=0) >= 0 else values
