"""Running a learner's steps over trials: compiled if possible, and otherwise as plain Python."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numba import config

from fastproto import limits
from fastproto.data.layout import Layout
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.kernels.lanes import SINGLE, Width, width_for
from fastproto.kernels.lanes.batch import pack
from fastproto.kernels.learners.feedback import Contingencies
from fastproto.kernels.learners.loops import (
    COUNTERS,
    TAUGHT,
    Batch,
    Observed,
    Scores,
    count_stimuli,
    room,
)
from fastproto.models.learners.steps.generation import Kernels, Switches
from fastproto.models.learners.steps.lane_values import NotOnLanesError
from fastproto.models.learners.steps.plain import run_plainly
from fastproto.models.learners.steps.probe import kinds_of, probe
from fastproto.models.learners.steps.source import MissingSourceError
from fastproto.models.parameters import Values

_TOLERANCE = 1e-7  # on a probability
_ONE_CONDITION = np.empty(0, np.int32)

# A sampler scores the same trials thousands of times.
_SEEN: "WeakKeyDictionary[Trials, dict[bool, tuple[Observed, dict[str, int]]]]" = (
    WeakKeyDictionary()
)


def runner_for(learner: Any, layout: Layout) -> "Compiled | Interpreted":
    if getattr(config, "DISABLE_JIT", False):
        return Interpreted(learner, layout)
    try:
        return Compiled(learner, layout)
    except MissingSourceError as error:
        return Interpreted(learner, layout, str(error))


def _by_condition(learner: Any, trials: Trials, values: Values) -> tuple[np.ndarray, Values]:
    """Each row's condition, and ``values[J, C, n]``."""
    if learner.depends_on:
        return learner.conditions(trials, values)
    return _ONE_CONDITION, {name: x[:, None] for name, x in values.items()}


class Interpreted:
    """The steps as plain Python, one parameter value at a time."""

    def __init__(self, learner: Any, layout: Layout, slow_because: str = "") -> None:
        self.learner, self.slow_because = learner, slow_because
        self.declared = learner.declared(layout)

    def is_current(self) -> bool:
        return True

    def explain(self) -> str:
        why = self.slow_because or "NUMBA_DISABLE_JIT is set."
        return f"The {self.learner.name} model runs as plain Python, which is very slow. {why}"

    def trace(
        self, trials: Trials, values: Values, n: int, *, state: bool = True
    ) -> tuple[np.ndarray, Values]:
        each, p, states = self.learner.conditions(trials, values).by_row(trials), [], []
        for i in range(n):
            own = {name: x[:, i] for name, x in each.items()}
            evidence, found = run_plainly(self.learner, self.declared, trials, own)
            p.append(self.learner.choose(evidence, own))
            states.append(found if state else {})
        return np.array(p), {name: np.array([x[name] for x in states]) for name in states[0]}

    def score(self, trials: Trials, values: Values, n: int, *_: str) -> Scores:
        p = self.trace(trials, values, n, state=False)[0]
        chosen = p[:, np.arange(len(trials)), trials.column("response")]
        terms = (np.log(chosen) * self.learner.scored(trials)).T
        total = np.zeros((trials.n_subjects, n))
        np.add.at(total, trials.owner, terms)
        return Scores(total, terms, *[np.empty(0)] * 3)


class Compiled:
    """The steps' kernels for one layout. Each is checked against plain Python on first use."""

    def __init__(self, learner: Any, layout: Layout) -> None:
        self.learner, self.layout, self.slow_because = learner, layout, ""
        self.steps = learner.steps(layout)
        self.switches = Switches(
            learner.has_options, learner.temperature or learner.bias, bool(learner.depends_on)
        )
        try:
            self.kernels = Kernels(self.steps, self.switches, on_lanes=True)
        except NotOnLanesError as error:
            self.kernels, self.slow_because = self._on_one_number, f"{error}.\n{error.line}"

    @cached_property
    def _on_one_number(self) -> Kernels:
        return Kernels(self.steps, self.switches, on_lanes=False)

    def is_current(self) -> bool:
        return self.steps.is_current()

    def explain(self) -> str:
        title = f"The {self.learner.name} model runs"
        if not self.slow_because:
            return f"{title} on lanes, {len(width_for(1000))} parameter values at a time."
        return f"{title} one value at a time, several times more slowly, as {self.slow_because}"

    def score(self, trials: Trials, values: Values, n: int, *wanted: str) -> Scores:
        """`wanted` may have ``"pointwise"``, ``"probabilities"`` and ``"state"``."""
        kernels = self.kernels
        width = width_for(n) if kernels.on_lanes else SINGLE

        def compiled(few: Trials, some: Values) -> tuple[Trials, np.ndarray]:
            out = self._score(kernels, few, some, 1, width, ["probabilities"])
            return few, out.probabilities[np.arange(len(few)), few.column("response"), 0]

        self._check_once(kernels, width, trials, compiled)
        return self._score(kernels, trials, values, n, width, wanted)

    def trace(
        self, trials: Trials, values: Values, n: int, *, state: bool
    ) -> tuple[np.ndarray, Values]:
        out = self.score(trials, values, n, "probabilities", *["state"] * state)
        found = self.kernels.state(out.own, out.shared) if state else {}
        return out.probabilities.transpose(2, 0, 1), found

    def simulate(
        self, trials: Trials, values: Values, plan: Contingencies
    ) -> tuple[np.ndarray, np.ndarray]:
        def compiled(few: Trials, some: Values) -> tuple[Trials, np.ndarray]:
            told, chance = few.column("feedback") >= 0, np.arange(1, len(few) + 1) * 2**-0.5 % 1
            own = Contingencies(
                few.column("feedback"), told, told & False, np.full(len(few), np.inf), chance
            )
            response, _, chosen = self._simulate(few, some, own)
            return replace(few, response=response, minimal=None), chosen

        self._check_once(self._on_one_number, "simulate", trials, compiled)
        response, feedback, chosen = self._simulate(trials, values, plan)
        self.learner.require_defined(trials, values, chosen)
        return response, feedback

    def _simulate(
        self, trials: Trials, values: Values, plan: Contingencies
    ) -> tuple[np.ndarray, ...]:
        kernels, chosen = self._on_one_number, np.ones(len(trials))
        seen, batch = self._prepare(kernels, trials, values, 1, SINGLE)
        seen = seen._replace(response=seen.response.copy(), feedback=seen.feedback.copy())
        kernels.run("simulate", seen, batch, plan, chosen)
        return seen.response, seen.feedback, chosen

    def _score(
        self, kernels: Kernels, trials: Trials, values: Values, n: int, width: Width, wanted: Any
    ) -> Scores:
        rows, traced = len(trials), kernels.memory.traced
        categories = len(self.layout.categories) * ("probabilities" in wanted)
        out = Scores(
            np.empty((trials.n_subjects, n)),
            np.zeros((rows * ("pointwise" in wanted), n)),
            np.empty((rows, categories, n)),
            np.empty((rows, traced[True] * ("state" in wanted), n)),
            np.empty((rows, traced[False] * ("state" in wanted))),
        )
        kernels.run("score", *self._prepare(kernels, trials, values, n, width), out)
        return out

    def _prepare(
        self, kernels: Kernels, trials: Trials, values: Values, n: int, width: Width
    ) -> tuple[Observed, Batch]:
        seen, space = _observe(trials, counts=kernels.counts)
        if kernels.grows:
            self._require_room(kernels, space)
        index, each = _by_condition(self.learner, trials, values)
        rows = self.learner.option_rows(self.layout, each) + kernels.rows(each)
        packed = pack(rows, (trials.n_subjects, int(index.max(initial=0)) + 1, n))
        return seen, kernels.batch(packed, index, width, space)

    def _require_room(self, kernels: Kernels, space: dict[str, int]) -> None:
        title = f"The {self.learner.name} model"
        stores = any("stimulus" in axes for axes in kernels.steps.state.values())
        if stores and space["stimulus"] > limits.EXEMPLARS:
            raise InputError(
                f"{title} stores up to {limits.EXEMPLARS:,} distinct stimuli for a series, and "
                f"here one has {space['stimulus']:,}. Round the features, or keep fewer trials "
                "with where=."
            )
        if (size := kernels.state_size(space)) > limits.STATE:
            raise InputError(
                f"{title} may hold up to {limits.STATE:,} numbers of state, and these trials need "
                f"{size:,}. Keep fewer trials with where=."
            )

    def _check_once(
        self, kernels: Kernels, kernel: object, trials: Trials, compiled: Callable[..., Any]
    ) -> None:
        """Hold a kernel to plain Python, again whenever it meets a new kind of trial.

        `compiled` gives the trials that it ran, and the probability of each one's response.
        """
        checked = kernels.module.checked.setdefault(kernel, set())
        if (kinds := kinds_of(trials)).keys() <= checked:
            return
        few, values = probe(self.learner, trials, kinds)
        plain = Interpreted(self.learner, self.layout)
        p = plain.trace(few, values, 1, state=False)[0]  # first, since its errors are the clearer
        ran, found = compiled(few, values)
        if ran is not few:
            p = plain.trace(ran, values, 1, state=False)[0]
        expected = p[0, np.arange(len(ran)), ran.column("response")]
        close = np.isclose(found, expected, 0, _TOLERANCE, equal_nan=True)
        if len(wrong := np.flatnonzero(~close & self.learner.scored(ran))):
            t = wrong[0]
            raise InputError(
                f"The compiled {self.learner.name} model differs from the same steps in plain "
                f"Python, first on trial {ran.position[t] + 1} of a test ({found[t]:.9g} against "
                f"{expected[t]:.9g}). Look for a whole number that passes 2**63, for arithmetic on "
                "truth values, or for something kept outside the state. If the file was edited "
                "after it was imported, import it again."
            )
        checked.update(kinds)


def _observe(trials: Trials, *, counts: bool) -> tuple[Observed, dict[str, int]]:
    """The trials as the kernels read them, and the room that growing axes need."""
    kept = _SEEN.setdefault(trials, {})
    if counts not in kept:
        counters = np.empty((0, COUNTERS), np.int32)
        if counts:  # equal stimuli are one, whichever rows of the table hold them
            distinct, same = np.unique(trials.column("stimuli"), axis=0, return_inverse=True)
            counters = count_stimuli(trials.restart, same[trials.column("stimulus")], len(distinct))
            counters[:, TAUGHT] = trials.categories_taught
        columns = map(trials.column, Observed._fields[:-3])
        seen = Observed(*columns, trials.reward.astype(np.int8), trials.selected, counters)  # type: ignore[call-arg]
        kept[counts] = seen, dict(zip(("stimulus", "trial"), room(counters), strict=True))
    return kept[counts]
