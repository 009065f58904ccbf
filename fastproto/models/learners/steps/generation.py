"""A learner's generated module: writing it, loading it, and putting its errors in plain words."""

import hashlib
import re
import sys
from contextlib import suppress
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from fastproto.errors import InputError
from fastproto.files import atomic_path, cache_folder
from fastproto.kernels.lanes import SINGLE, Width, aligned
from fastproto.kernels.learners.loops import Batch
from fastproto.models.learners.steps import rewriting
from fastproto.models.learners.steps.declared import GROWING, STEPS, STIMULI
from fastproto.models.learners.steps.lane_code import write_for_lanes
from fastproto.models.learners.steps.memory import Memory, grows, size
from fastproto.models.learners.steps.number_code import write_for_one_number
from fastproto.models.learners.steps.reading import Steps
from fastproto.models.parameters import Values

_HEAD = """\
import math as _math

import numpy as _np
from numba import carray as _carray

from fastproto.kernels import lanes as _lanes
from fastproto.kernels.jit import inlined as _inlined, kernel as _kernel
from fastproto.kernels.jit import inlined_with_arrays as _inlined_with_arrays
from fastproto.kernels.lanes import address as _address, after as _after
from fastproto.kernels.learners import choice as _choice, functions as _functions, loops as _loops

_SPARE = {spare}
"""
_TAIL = """
@_inlined
def _start(self):
    _functions.clear(self.own, {own[0]}, {own[1]})
    _functions.clear(self.shared, {shared[0]}, {shared[1]})
    {start}

@_inlined
def _weigh(self, x, evidence):
    for c in range({categories}):
        evidence[c] = {neutral}
    {weigh}
    return _choice.{rule}

@_inlined
def _after_response(self, x, response, reward):
    {after_response}

@_inlined
def _learn(self, x, category):
    {learn}

@_kernel
def score(seen, batch, out):
    _loops.score_loop(_start, _weigh, _after_response, _learn, {shape}, seen, batch, out)

@_kernel
def simulate(seen, batch, plan, out):
    _loops.simulate_loop(_start, _weigh, _after_response, _learn, {shape}, seen, batch, plan, out)
"""
_NOISE = re.compile(r"Failed in .* pipeline|During: |\s*$")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class Switches(NamedTuple):
    """What about a model, apart from its steps, decides the code."""

    has_options: bool
    needs_logarithms: bool  # as a temperature or a bias does
    shifts: bool  # whether a parameter can change within a series


class Kernels:
    """A learner's kernels, on lanes or on one number.

    Attributes:
        takes_odds: whether the steps give odds in place of log evidence.
        counts: whether the kernels read `Observed.counters`.
    """

    def __init__(self, steps: Steps, switches: Switches, *, on_lanes: bool) -> None:
        """Raises `NotOnLanesError` if the steps cannot run `on_lanes`."""
        self.steps = steps = rewriting.keeping_stimuli(steps)
        self.on_lanes, self.hoisted = on_lanes, {}
        self.takes_odds = not switches.needs_logarithms and rewriting.drop_logarithms(steps)
        tables = rewriting.tabulate(steps) if on_lanes and not switches.shifts else []
        if on_lanes:
            self.hoisted = rewriting.hoist(steps)
        declared = {x: steps.declared.parameters[x] for x in steps.parameters if steps.uses(x)}
        shapes = {name: () if p.labels is None else (p.size,) for name, p in declared.items()}
        self.parameters = shapes | dict.fromkeys(self.hoisted, ())

        def lay_out(varying: Any) -> Memory:
            options = switches.has_options
            return Memory(steps, self.parameters, varying, has_options=options, tables=tables)

        if on_lanes:
            self.listing, self.memory = write_for_lanes(steps, lay_out)
        else:
            self.memory = lay_out(steps.state)
            self.listing = write_for_one_number(steps, self.memory)
        self.grows = any(map(grows, steps.state.values()))
        self.counts = self.grows or steps.uses(
            "stimulus", GROWING["stimulus"], "_categories_taught"
        )
        self.head = _HEAD.format(spare=self.memory.spare)
        body = "\n".join(code for code, _ in self.listing.lines)
        self.module = _load(self.head + body + self._tail(switches.has_options))

    def _tail(self, has_options: bool) -> str:
        categories, features = map(self.steps.declared.size, ("category", "feature"))
        calls = {
            name: f"_run_{name}({', '.join(['self', *arguments])})"
            for name, arguments in STEPS.items()
            if name in self.steps.routines
        }
        odds, options = f"evidence, {categories}", f"_after(evidence, {categories}), {has_options}"
        return _TAIL.format(
            own=self.memory.state[True],
            shared=self.memory.state[False],
            categories=categories,
            neutral=1.0 if self.takes_odds else 0.0,
            rule=f"add_up({odds})" if self.takes_odds else f"exponentiate({odds}, {options})",
            shape=f"_loops.Sizes({categories}, {features}, {has_options}, {self.counts})",
            **dict.fromkeys(STEPS, "pass") | calls,
        )

    def rows(self, values: Values) -> list[Any]:
        """The parameters' rows of `Batch.values`, from ``values[J, C, n]``."""
        steps = self.steps
        numbers = {name: steps.declared.value(name, values) for name in steps.parameters}
        if self.hoisted:
            known = SimpleNamespace(**steps.data, **numbers)
            numbers |= {name: rewriting.evaluate(x, known) for name, x in self.hoisted.items()}
        return [
            row
            for name, shape in self.parameters.items()
            for row in (np.moveaxis(numbers[name], -1, 0) if shape else [numbers[name]])
        ]

    def state_size(self, room: dict[str, int]) -> int:
        return size(*self.memory.used[True], **room)

    def batch(
        self, values: np.ndarray, condition: np.ndarray, width: Width, room: dict[str, int]
    ) -> Batch:
        shared = aligned(size(*self.memory.used[False], **room), SINGLE)
        shared[0] = 0
        for name, array in self.steps.data.items():
            first = size(*self.memory.places[name].before)
            shared[first : first + array.size] = array.ravel()
        return Batch(values, condition, aligned(self.state_size(room), width), shared, width)

    def state(self, own: np.ndarray, shared: np.ndarray) -> Values:
        """[n, N, ...] the state that does not grow, from what `score_loop` traced."""
        found, memories = {}, {True: own.transpose(2, 0, 1), False: shared[None]}
        for name in self.steps.declared.state.keys() & self.memory.places.keys() - {STIMULI}:
            varies, before, shape = self.memory.places[name]
            if not grows(shape):
                rows = memories[varies][..., size(*before) : size(*before, shape)]
                lengths: Any = (own.shape[2], len(own), *shape)
                found[name] = np.broadcast_to(rows.reshape(-1, *lengths[1:]), lengths)
        return found

    def run(self, kernel: str, seen: Any, batch: Batch, *rest: Any) -> None:
        try:
            getattr(self.module, kernel)(seen, batch, *rest)
        except IndexError:
            line = self.listing.sites[int(batch.shared[0])]
            raise InputError(f"An index is out of range in a learner's step.\n{line}") from None
        except (NumbaError, UnsupportedBytecodeError) as error:
            raise InputError(self._explain(_COLOUR.sub("", str(error)))) from None
        except Exception as error:  # raised by the step itself, or by NumPy
            line = self.listing.sites[int(batch.shared[0])]
            raise InputError(f"A learner's step failed, with {error!r}.\n{line}") from None

    def _explain(self, message: str) -> str:
        first, lines = self.head.count("\n") + 1, self.listing.lines
        found = re.findall(rf'{self.module.__name__}\.py"?,? \(?(?:line )?(\d+)', message)
        own = [lines[int(x) - first][1] for x in found if 0 <= int(x) - first < len(lines)]
        said = [x.strip() for x in message.splitlines() if not _NOISE.match(x)][:3]
        cause = next((x for x in said if x.startswith(">>>")), said[0]).removeprefix(">>> ")
        if cause.startswith(("checked(", "getitem(", "setitem(")):
            cause = "an index that is not a whole number. State is real, so write int(...)."
        cause = re.sub(r"\b_(?:self_|run_)?(?=[a-z])", "", cause)[:160]
        return f"A learner's step cannot be compiled. Numba stopped at: {cause}\n{(own or [''])[0]}"


@cache
def _load(text: str) -> Any:
    """The module with this text. Its name and file follow the text, so none is ever stale."""
    name = f"fastproto_steps_{hashlib.sha256(text.encode()).hexdigest()[:24]}"
    path, stored = cache_folder() / "learners" / f"{name}.py", b""
    with suppress(OSError):
        stored = path.read_bytes()
    try:
        if stored != text.encode():
            with atomic_path(path) as scratch:
                scratch.write_bytes(text.encode())
    except OSError:
        path = path.with_name("unsaved") / path.name  # which Numba then compiles in each process
    module: Any = sys.modules.setdefault(name, ModuleType(name))
    exec(compile(text, path, "exec"), vars(module))
    module.checked = {}  # for each kernel, the kinds of trial on which it has matched plain Python
    return module
