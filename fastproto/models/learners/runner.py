"""Running a learner's steps over trials: compiled if possible, and otherwise as plain Python."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numba import config

from fastproto import limits
from fastproto.compiler.executable import Capacity, Executable
from fastproto.compiler.frontend.names import Lookups
from fastproto.compiler.frontend.source import UnsupportedError
from fastproto.compiler.interface import CAPACITY, PROBABILITIES, grows
from fastproto.compiler.ir import FOREVER, Line, Loop, Role, varies, walk
from fastproto.compiler.passes.dependence import possible_jumps
from fastproto.compiler.pipeline import Options, read
from fastproto.compiler.plain import run_plainly
from fastproto.data.layout import Layout
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.kernels.lanes import SINGLE, WIDE, Width, width_for
from fastproto.kernels.lanes.batch import pack
from fastproto.kernels.learners import loops
from fastproto.kernels.learners.feedback import Contingencies
from fastproto.kernels.learners.loops import Batch, Observed, Scores
from fastproto.models import registry
from fastproto.models.learner_inputs import as_seen_by, column_values
from fastproto.models.learners import agreement
from fastproto.models.parameters import Values
from fastproto.models.prepared import dtype_of, prepared

_ONE_CONDITION = np.empty(0, np.int32)
_FEW_TRIALS = 100_000


def runner_for(learner: Any, layout: Layout) -> "Compiled | Interpreted":
    if getattr(config, "DISABLE_JIT", False):
        return Interpreted(learner, layout)
    lookups = Lookups()
    try:
        return Compiled(learner, layout, lookups)
    except UnsupportedError as error:
        return Interpreted(learner, layout, str(error), lookups)


def is_built_in(learner: Any) -> bool:
    """Whether a learner and all the models inside it are the package's own."""
    inner = learner.inner_models.values()
    return registry.is_built_in(type(learner)) and all(map(is_built_in, inner))


class Interpreted:
    """The steps as plain Python, one parameter value at a time."""

    has_float32 = False
    possible_jumps = ()  # none is known, and a numerical search would take too long

    def __init__(
        self, learner: Any, layout: Layout, slow_because: str = "", lookups: Lookups | None = None
    ) -> None:
        self.learner, self.slow_because, self.lookups = learner, slow_because, lookups or Lookups()
        self.declared = learner.declared(layout)

    def explain(self) -> str:
        why = self.slow_because or "NUMBA_DISABLE_JIT is set."
        return f"The {self.learner.name} model runs as plain Python, which is very slow. {why}"

    @np.errstate(all="ignore")
    def run(self, trials: Trials, values: Values, evidence: np.ndarray, state: Values) -> None:
        """Fill in ``evidence[N, K]`` and each array of `state`, given each row's `values`."""
        declared, interface = self.declared, self.declared.interface
        named = {name: declared.value(name, values) for name in declared.parameters}
        named |= column_values(declared.columns, trials)
        if declared.components:
            named[PROBABILITIES] = self.run_components(trials, values, state)
            theirs = {name for x in declared.components for name in x.names.values()}
            state = {name: x for name, x in state.items() if name not in theirs}
            kept_here = declared.state.keys() - theirs - {PROBABILITIES}
            interface = interface._replace(state={x: declared.state[x] for x in kept_here})
        seen = as_seen_by(self.learner, trials)
        for t, own in run_plainly(self.learner, interface, seen, named, evidence):
            for name, kept in state.items():
                kept[t] = getattr(own, name)

    def run_components(self, trials: Trials, values: Values, state: Values) -> np.ndarray:
        """[N, S, K] each component's probabilities, which do not depend on the combining steps."""
        found = []
        for part in self.declared.components:
            names = {**part.names, **part.options}.items()
            own, own_state = ({x: d[y] for x, y in names if y in d} for d in (values, state))
            evidence = np.zeros((len(trials), self.declared.size("category")))
            Interpreted(part.learner, trials.layout).run(trials, own, evidence, own_state)
            found.append(part.learner.choose(evidence, own))
        return np.stack(found, axis=1)

    def trace(
        self, trials: Trials, values: Values, n: int, *, state: bool = True
    ) -> tuple[np.ndarray, Values]:
        declared, each = self.declared, self.learner.conditions(trials, values).by_row(trials)
        evidence = np.zeros((n, len(trials), declared.size("category")))
        found = {
            name: np.empty((n, len(trials), *map(declared.size, axes)))
            for name, axes in declared.state.items()
            if state and not grows(axes)
        }
        for i in range(n):
            own = {name: x[:, i] for name, x in each.items()}
            self.run(trials, own, evidence[i], {name: x[i] for name, x in found.items()})
        options = {name: x.swapaxes(0, 1) for name, x in each.items()}
        return self.learner.choose(evidence, options), found

    def score(self, trials: Trials, values: Values, n: int, *_: str) -> Scores:
        p = self.trace(trials, values, n, state=False)[0]
        response = trials.column("response")
        scored = (response >= 0) & trials.selected
        terms = np.where(scored, np.log(p[:, np.arange(len(trials)), response]), 0.0).T
        total = np.zeros((trials.n_subjects, n))
        np.add.at(total, trials.owner, terms)
        return Scores(total, terms, *[np.empty(0)] * 3)


class Compiled:
    """The steps' kernels for one layout: SIMD code to score, and scalar code to simulate."""

    slow_because = ""

    def __init__(self, learner: Any, layout: Layout, lookups: Lookups | None = None) -> None:
        self.learner, self.layout, self.lookups = learner, layout, lookups or Lookups()
        self.declared = declared = learner.declared(layout)
        self.program = read(learner, declared.interface, self.lookups)
        _watch_constants(learner, layout, self.lookups)
        self.options = Options(
            learner.has_options,
            learner.temperature or learner.bias,
            declared.names_of({p.shift_of for p in learner.space(layout).parameters}),
        )

    @cached_property
    def simd(self) -> Executable:
        return Executable(self.program, self.declared.interface, self.options, simd=True)

    @cached_property
    def scalar(self) -> Executable:
        return Executable(self.program, self.declared.interface, self.options, simd=False)

    @cached_property
    def has_float32(self) -> bool:
        """False if a ``while`` depends on parameters, since in float32 it might never end."""
        loops = (x for x, _ in walk(self.program.statements) if isinstance(x, Loop))
        return not any(x.stop == FOREVER and varies(x.test) for x in loops)

    @cached_property
    def possible_jumps(self) -> tuple[Line, ...]:
        return tuple(dict.fromkeys(possible_jumps(self.program)))

    def explain(self) -> str:
        lanes = len(width_for(1000))
        text = f"The {self.learner.name} model runs on lanes, {lanes} parameter values at a time."
        lines = [f"\n{line}" for line in self.learner.possible_jumps(self.layout)]
        return text + (f" Its likelihood may jump at:{''.join(lines)}" if lines else "")

    def score(self, trials: Trials, values: Values, n: int, *wanted: str) -> Scores:
        """`wanted` may have ``"pointwise"``, ``"probabilities"`` and ``"state"``."""
        dtype = (
            dtype_of(trials) if self.has_float32 and "probabilities" not in wanted else np.float64
        )
        # Per-trial results for a few values are not needed often enough to repay compiling a
        # narrower kernel than the samplers use.
        is_brief = bool(wanted) and 2 * n <= len(WIDE) and len(trials) <= _FEW_TRIALS
        width = width_for(limits.DRAWS if is_brief else n, dtype)
        prepared(trials, _check_scores, self, width_for(len(width)))  # always in float64
        return self.run(self.simd, trials, values, n, width, *wanted, dtype=dtype)

    def trace(
        self, trials: Trials, values: Values, n: int, *, state: bool
    ) -> tuple[np.ndarray, Values]:
        out = self.score(trials, values, n, "probabilities", *(["state"] if state else []))
        found = self.simd.state(out.own, out.shared) if state else {}
        return out.probabilities.transpose(2, 0, 1), found

    def simulate(
        self, trials: Trials, values: Values, plan: Contingencies
    ) -> tuple[np.ndarray, np.ndarray]:
        prepared(trials, _check_simulation, self)
        response, feedback, chosen = self.run_simulation(trials, values, plan)
        self.learner.require_defined(trials, values, chosen)
        return response, feedback

    def run_simulation(
        self, trials: Trials, values: Values, plan: Contingencies
    ) -> tuple[np.ndarray, ...]:
        """[N] the responses, the feedback, and the probability of each response."""
        seen, batch = self._prepare(self.scalar, trials, values, 1, SINGLE, np.float64)
        seen = seen._replace(
            **{x: getattr(seen, x).copy() for x in ("response", "feedback", "reward")}
        )
        self.scalar.run("simulate", seen, batch, plan, chosen := np.ones(len(trials)))
        return seen.response, seen.feedback, chosen

    def run(
        self,
        code: Executable,
        trials: Trials,
        values: Values,
        n: int,
        width: Width,
        *wanted: str,
        dtype: type = np.float64,
    ) -> Scores:
        rows, traced = len(trials), code.memory.traced
        categories = len(self.layout.categories) if "probabilities" in wanted else 0
        out = Scores(
            np.empty((trials.n_subjects, n)),
            np.zeros((rows if "pointwise" in wanted else 0, n)),
            np.empty((rows, categories, n)),
            np.empty((rows, traced[True] if "state" in wanted else 0, n)),
            np.empty((rows, traced[False] if "state" in wanted else 0)),
        )
        code.run("score", *self._prepare(code, trials, values, n, width, dtype), out)
        return out

    def _prepare(
        self, code: Executable, trials: Trials, values: Values, n: int, width: Width, dtype: type
    ) -> tuple[Observed, Batch]:
        seen, capacity = prepared(trials, _observe, self, code)
        index, each, count = _ONE_CONDITION, {name: x[:, None] for name, x in values.items()}, 1
        if self.learner.depends_on:
            index, each = self.learner.conditions(trials, values)
            count = int(index.max(initial=0)) + 1
        named = {name: self.declared.value(name, each, dtype) for name in code.parameters}
        rows = self.learner.option_rows(len(self.layout.categories), each)
        shape = trials.n_subjects, count, n
        return seen, code.batch(
            pack(rows + code.parameter_rows(named), shape), index, width, capacity, dtype
        )

    def require_capacity(self, code: Executable, capacity: Capacity) -> None:
        title = f"The {self.learner.name} model"
        if capacity[0] > limits.EXEMPLARS and any(
            CAPACITY["stimulus"] in x.shape for x in code.program.buffers(*Role)
        ):
            raise InputError(
                f"{title} stores up to {limits.EXEMPLARS:,} distinct stimuli for a series, and "
                f"here one has {capacity[0]:,}. Round the features, or keep fewer trials "
                "with where=."
            )
        if (size := max(code.rows(capacity))) > limits.STATE:
            raise InputError(
                f"{title} may hold up to {limits.STATE:,} numbers of state, and these trials need "
                f"{size:,}. Keep fewer trials with where=."
            )


def _watch_constants(learner: Any, layout: Layout, lookups: Lookups) -> None:
    """A user's `constants` may read global names, and so change after compilation."""
    if not type(learner).constants.__module__.startswith("fastproto."):
        for name in learner.constants(layout):
            find = partial(lambda key: learner.constants(layout)[key], name)
            lookups.get((id(learner), "constants", name), find, by_value=True)
    for component in learner.inner_models.values():
        _watch_constants(component, layout, lookups)


def _check_scores(trials: Trials, runner: Compiled, width: Width) -> None:
    def compiled(some: Trials, values: Values) -> tuple[Trials, np.ndarray]:
        return some, runner.run(runner.simd, some, values, 1, width, "probabilities").probabilities[
            ..., 0
        ]

    _check(trials, runner, runner.simd, compiled)


def _check_simulation(trials: Trials, runner: Compiled) -> None:
    def compiled(some: Trials, values: Values) -> tuple[Trials, np.ndarray]:
        feedback, chance = some.column("feedback"), np.arange(1, len(some) + 1) * 2**-0.5 % 1
        never = np.full(len(some), np.inf)
        plan = Contingencies(feedback.copy(), feedback >= 0, never < 0, never, chance)
        if some.payoff is not None:  # every option pays what the subject got
            options = len(runner.layout.categories)
            plan = plan._replace(outcomes=some.payoff[:, None].repeat(options, axis=1))
        response, _, chosen = runner.run_simulation(some, values, plan)
        is_chosen = response[:, None] == np.arange(len(runner.layout.categories))
        p = np.ma.array(np.broadcast_to(chosen[:, None], is_chosen.shape), mask=~is_chosen)
        return replace(some, response=response, minimal=None), p

    _check(trials, runner, runner.scalar, compiled)


def _check(trials: Trials, runner: Compiled, code: Executable, run: agreement.Run) -> None:
    """Compare with plain Python. For the built-in learners, the test suite does that."""
    if is_built_in(runner.learner):
        return
    capacity = prepared(trials, _observe, runner, code)[1]
    lengths = {n for x in code.program.buffers(*Role) for n in x.shape}
    stored = max(
        n if axis in lengths else 0 for axis, n in zip(CAPACITY.values(), capacity, strict=True)
    )
    is_simulated = trials.truth is not None or not code.source.simd
    budget = agreement.SIMULATED_BUDGET if is_simulated else agreement.BUDGET
    record = vars(code.module).setdefault("agreement", agreement.Agreement())
    record.require(lambda: Interpreted(runner.learner, runner.layout), run, trials, stored, budget)


def _observe(trials: Trials, runner: Compiled, code: Executable) -> tuple[Observed, Capacity]:
    """The trials as the kernels read them, and the capacity that growing axes need."""
    counters = np.empty((0, loops.COUNTERS), np.int32)
    if code.source.counts:  # identical stimuli count once, whichever rows of the table hold them
        distinct, same = np.unique(trials.column("stimuli"), axis=0, return_inverse=True)
        counters = loops.count_stimuli(
            trials.restart, same[trials.column("stimulus")], len(distinct)
        )
        counters[:, loops.TAUGHT] = trials.categories_taught
    columns = map(trials.column, Observed._fields[:-3])
    seen = Observed(
        *columns,
        trials.verdict.astype(np.int8) if trials.payoff is None else trials.payoff,
        trials.selected,
        counters,
    )  # type: ignore[call-arg]
    seen = seen._replace(stimuli=as_seen_by(runner.learner, trials).column("stimuli"))
    if own := column_values(runner.declared.columns, trials):  # they follow x, in a row per trial
        rows = np.column_stack([seen.stimuli[seen.stimulus], *own.values()])
        stimulus = np.arange(len(trials), dtype=seen.stimulus.dtype)
        seen = seen._replace(stimuli=np.ascontiguousarray(rows), stimulus=stimulus)
    runner.require_capacity(code, capacity := loops.capacity(counters))
    return seen, capacity
