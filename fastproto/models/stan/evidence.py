"""A learner's steps as one Stan function, from a subject's trials to the evidence on each."""

import ast
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastproto.data.trials import Trials
from fastproto.models.learners.steps.declared import GROWING, SIZES, STEPS, STIMULI
from fastproto.models.learners.steps.reading import Steps
from fastproto.models.learners.steps.source import Routine
from fastproto.models.learners.steps.trees import called, is_self
from fastproto.models.stan import text
from fastproto.models.stan.expressions import Variable
from fastproto.models.stan.flattening import (
    Flattener,
    callee,
    docstring,
    is_function,
    names_in,
)
from fastproto.models.stan.library import HELPERS
from fastproto.models.stan.names import Identifiers
from fastproto.models.stan.statements import (
    Writer,
    declared_type,
    indices_in,
    own_shape,
    variable_for,
)
from fastproto.models.stan.terms import Term, UntranslatableError

# The whole numbers that a function may need for each trial, and what they mean.
COLUMNS = {
    "restart": "1 on the first trial of a series, where learning starts afresh",
    "feedback": "the category that the person came to know; 0 if none",
    "response": "the category chosen; 0 if missed",
    "reward": "1 if told right, -1 if told wrong, 0 if told nothing",
    "stimulus_number": "the series' distinct stimuli, numbered as they first appear",
    "scored": "0 where the trial teaches but adds nothing to the likelihood",
    "taught": "how many categories get feedback in the series",
}


def column(trials: Trials, name: str) -> np.ndarray:
    """One of `COLUMNS`."""
    if name == "stimulus_number":
        met: dict[tuple[float, ...], int] = {}
        numbers = []
        for restart, x in zip(trials.restart, trials.features.tolist(), strict=True):
            met = {} if restart else met
            numbers.append(met.setdefault(tuple(x), len(met) + 1))
        return np.array(numbers, int)
    if name in ("feedback", "response"):
        return trials.column(name) + 1
    attribute = {"taught": "categories_taught", "scored": "selected"}.get(name, name)
    return getattr(trials, attribute).astype(int)


class Evidence(NamedTuple):
    """A function of the stimuli, `columns`, the two sizes, `parameters` and `constants`.

    Attributes:
        functions: its definition, after those of the functions that it calls.
        parameters: by the names that the steps use. One that varies is an array over trials.
    """

    name: str
    functions: list[str]
    columns: list[str]
    parameters: list[str]
    constants: dict[str, np.ndarray]


def translate(steps: Steps, name: str, varying: Collection[str] = ()) -> Evidence:
    """Translate the steps of the model `name`, whose `varying` parameters change by trial."""
    return _Translator(steps, name, varying).evidence()


def with_helpers(lines: list[str], others: Collection[str] = ()) -> list[str]:
    """The functions, after any of ours that they or the other lines call."""
    code, used = "\n".join(line.partition("//")[0] for line in [*lines, *others]), list[str]()
    for name, helper in reversed(HELPERS.items()):  # each may call those before it
        if re.search(rf"\b{name}\(", code):
            code, used = code + helper, [helper, *used]
    return [line for helper in used for line in [*helper.splitlines(), ""]] + lines


class _Translator:
    def __init__(self, steps: Steps, name: str, varying: Collection[str]) -> None:
        self.steps, self.model, self.declared = steps, name, steps.declared
        self.parameters = [x for x in self.declared.parameters if x in steps.parameters]
        self.varying = [x for x in self.parameters if self.declared.parameters[x].name in varying]
        self.function_names, self.names = Identifiers(HELPERS), Identifiers()
        self.name = self.function_names.new_function(f"{name}_evidence")
        self.functions: dict[tuple[Any, ...], tuple[str, list[int], Term]] = {}
        self.definitions: list[str] = []
        axes = {axis for own in steps.state.values() for axis in own}
        self.grows = [x for x in GROWING if x in axes or steps.uses(x, GROWING[x])]
        if steps.uses(STIMULI) and "stimulus" not in self.grows:
            self.grows.append("stimulus")
        self.own: dict[str, Variable] = {}
        self.declare_own()

    # The names that all steps share.

    def declare_own(self) -> None:
        steps = self.steps
        for name in [*SIZES.values(), *(GROWING[x] for x in self.grows)]:
            self.add(name, Term("", "int", fixed=True))
        for name in filter(steps.uses, [*GROWING, "_categories_taught"]):
            self.add(name, Term("", "int", offset=name in GROWING, fixed=True))
        ranks = {x: int(self.declared.parameters[x].labels is not None) for x in self.parameters}
        for name, rank in (ranks | {name: x.ndim for name, x in steps.data.items()}).items():
            term = self.add(name, Term("", shape=("",) * rank, fixed=True))
            self.own[name] = Variable(replace(term, shape=own_shape(term)))
        self.arrays: dict[str, Any] = dict(steps.state)
        if steps.uses(STIMULI):
            self.arrays[STIMULI] = ("stimulus", "feature")
        for name, axes in self.arrays.items():
            shape = tuple(str(x) if isinstance(x, int) else self.size(x) for x in axes)
            growing = frozenset(i for i, x in enumerate(axes) if x in GROWING)
            term = self.add(name, Term("", shape=shape, fixed=name == STIMULI))
            self.own[name] = Variable(term, growing)

    def add(self, name: str, term: Term) -> Term:
        self.own[name] = Variable(replace(term, text=self.names.new(name)))
        return self.own[name].term

    def size(self, axis: Any) -> str:
        return self.spelled((SIZES | GROWING)[axis])

    def spelled(self, name: str) -> str:
        return self.own[name].term.text

    # The function itself.

    def evidence(self) -> Evidence:
        steps, routines = self.steps, self.steps.routines
        roles: dict[str, str] = {}
        for step in STEPS.keys() & routines.keys():
            roles |= dict(zip(STEPS[step], routines[step].arguments, strict=True))
        roles |= dict(zip(STEPS["weigh"], routines["weigh"].arguments, strict=True))
        self.roles = {role: self.names.new(roles[role]) for role in sorted(roles)}
        needs = {
            "restart": True,
            "feedback": "learn" in routines,
            "response": "after_response" in routines,
            "reward": "after_response" in routines,
            "stimulus_number": "stimulus" in self.grows,
            "taught": steps.uses("_categories_taught"),
        }
        columns = [name for name in COLUMNS if needs.get(name)]
        # Our own names give way to the user's.
        spare = Identifiers(
            self.names.taken | names_in((x.tree for x in routines.values()), ast.Store)
        )
        wanted = {name: f"{name}s" if name in roles else name for name in columns}
        wanted |= {name: name for name in ("features", "t", "most_stimuli", "by_trial")}
        self.ours = ours = {key: spare.new(name) for key, name in wanted.items()}
        self.by_trial = {x: spare.new(f"{x}_by_trial") for x in self.varying}
        self.names.taken |= {*ours.values(), *self.by_trial.values()}

        arguments = [f"array[] vector {ours['features']}"]
        arguments += [f"array[] int {ours[name]}" for name in columns]
        for name in [*SIZES.values(), *self.parameters, *steps.data]:
            term = self.own[name].term
            kind = declared_type(term, sized=False)
            listed = name in self.by_trial
            arguments.append(
                f"array[] {kind} {self.by_trial[name]}" if listed else f"{kind} {term.text}"
            )
        count = f"size({ours['features']})"
        body = [
            *self.declarations(),
            f"array[{count}] vector[{self.size('category')}] {ours['by_trial']};",
            *text.block(f"for ({ours['t']} in 1 : {count})", self.trial()),
            f"return {ours['by_trial']};",
        ]
        lines = [
            *self.definitions,
            "// Each category's log evidence on each of one subject's trials, before its feedback.",
            *text.block(f"array[] vector {self.name}({', '.join(arguments)})", body),
        ]
        return Evidence(self.name, lines, columns, self.parameters, dict(steps.data))

    def room(self, name: str) -> tuple[str, ...]:
        """The sizes with which a state is declared."""
        most = {"trial": f"size({self.ours['features']})", "stimulus": self.ours["most_stimuli"]}
        pairs = zip(self.arrays[name], self.own[name].term.shape, strict=True)
        return tuple(most.get(axis, size) for axis, size in pairs)

    def declarations(self) -> list[str]:
        lines = [f"{text.real_type(self.room(x))} {self.spelled(x)};" for x in self.arrays]
        if numbers := self.ours.get("stimulus_number"):
            most = f"size({numbers}) > 0 ? max({numbers}) : 0"
            lines.insert(0, f"int {self.ours['most_stimuli']} = {most};")
        counters = [name for name in (*GROWING, *GROWING.values()) if name in self.own]
        return lines + [f"int {self.spelled(name)};" for name in counters]

    def trial(self) -> list[str]:
        ours, roles, own = self.ours, self.roles, self.spelled
        now = {name: f"{spelled}[{ours['t']}]" for name, spelled in ours.items()}
        lines = []
        for name, listed in self.by_trial.items():
            kind = f"vector[rows({listed}[1])]" if self.own[name].term.shape else "real"
            lines.append(f"{kind} {own(name)} = {listed}[{ours['t']}];")
        if "taught" in ours:
            lines.append(f"int {own('_categories_taught')} = {now['taught']};")
        start = self.step("start")
        fresh = [f"{own(name)} = {text.filled('0', self.room(name))};" for name in self.arrays]
        fresh += [f"{self.size(axis)} = 0;" for axis in self.grows]
        fresh += [f"{own(axis)} = 1;" for axis in GROWING if axis in self.own and start]
        if fresh := fresh + start:
            lines += text.block(f"if ({now['restart']})", fresh)

        lines.append(f"vector[{self.size('feature')}] {roles['x']} = {now['features']};")
        if "trial" in self.grows:
            lines.append(f"{self.size('trial')} += 1;")
            lines += [f"{own('trial')} = {self.size('trial')};"] if "trial" in self.own else []
        if number := now.get("stimulus_number"):
            lines.append(f"{self.size('stimulus')} = max({self.size('stimulus')}, {number});")
            lines += [f"{own('stimulus')} = {number};"] if "stimulus" in self.own else []
            lines += [f"{own(STIMULI)}[{number}] = {roles['x']}';"] if STIMULI in self.own else []

        categories = self.size("category")
        lines.append(f"vector[{categories}] {roles['evidence']} = zeros_vector({categories});")
        lines += text.block("", self.step("weigh"))
        lines.append(f"{now['by_trial']} = made_finite({roles['evidence']});")
        if "response" in ours:
            given = [f"int {roles[name]} = {now[name]};" for name in ("response", "reward")]
            lines += text.block(f"if ({now['response']} > 0)", given + self.step("after_response"))
        if "feedback" in ours:
            given = [f"int {roles['category']} = {now['feedback']};"]
            lines += text.block(f"if ({now['feedback']} > 0)", given + self.step("learn"))
        return lines

    def step(self, name: str) -> list[str]:
        if (routine := self.steps.routines.get(name)) is None:
            return []
        types = {
            "x": Term("", shape=(self.size("feature"),), fixed=True),
            "evidence": Term("", shape=(self.size("category"),)),
            "reward": Term("", "int", fixed=True),
        }
        given = {f"self.{key}": variable for key, variable in self.own.items()}
        for role in STEPS[name]:
            term = types.get(role, Term("", "int", offset=1, fixed=True))
            given[self.roles[role]] = Variable(replace(term, text=self.roles[role]))
        flattener = Flattener(self.steps, Identifiers(self.names.taken))
        body = flattener.in_place(routine, [_name(self.roles[role]) for role in STEPS[name]])
        title = f"{name}: {docstring(routine)}".removesuffix(": ")
        return text.comment(title) + self.write(flattener, body, given)[0]

    def write(
        self, flattener: Flattener, body: list[Any], given: dict[str, Variable]
    ) -> tuple[list[str], Term | None]:
        named = {name: value for (_, value), name in flattener.constants.items()}
        given = given | {name: Variable(Term(name, fixed=True)) for name in named}
        writer = Writer(body, given, flattener.names, self.call)
        lines = [f"real {name} = {text.real(value)};" for name, value in named.items()]
        return lines + writer.lines(), writer.result

    # The functions that steps call.

    def call(self, node: ast.Call, caller: Writer) -> Term | None:
        if (routine := callee(self.steps, node)) is None:
            return None
        if not is_function(self.steps, routine):
            raise UntranslatableError(
                f"{called(node)}() within a longer expression, since it changes an array or does "
                "not give one value. Call it on a line of its own"
            )
        given = [caller.visit(x) for x in node.args]
        key = (routine.tree.name, *((x.kind, len(x.shape)) for x in given))
        if key not in self.functions:
            self.functions[key] = self.define(routine, given)
        name, offsets, result = self.functions[key]
        passed = [x.at(offset).text for x, offset in zip(given, offsets, strict=True)]
        passed += map(self.spelled, self.needs(routine))
        result = replace(result, text=f"{name}({', '.join(passed)})")
        return replace(result, shape=own_shape(result))

    def needs(self, routine: Routine) -> list[str]:
        """What of ``self`` a routine or its callees read, and how far that has grown."""
        found: set[Any] = set()
        for node in ast.walk(routine.tree):
            inner = callee(self.steps, node)
            found |= set(self.needs(inner)) if inner else {is_self(node)}
        found |= {
            GROWING.get(x) for name in self.arrays if name in found for x in self.arrays[name]
        }
        return [name for name in self.own if name in found]

    def define(self, routine: Routine, passed: list[Term]) -> tuple[str, list[int], Term]:
        """Write a routine for arguments of these types."""
        own = {}
        for name in self.needs(routine):
            term, growing = self.own[name]
            shape = [term.shape[i] if i in growing else x for i, x in enumerate(own_shape(term))]
            own[f"self.{name}"] = Variable(replace(term, shape=tuple(shape), fixed=True), growing)
        flattener = Flattener(self.steps, Identifiers(x.term.text for x in own.values()))
        names = [flattener.names.new(name) for name in routine.arguments]
        body = flattener.body(routine, list(map(_name, names)))
        given = {}
        for name, x in zip(names, passed, strict=True):
            term = variable_for(name, x, indices_in(body))
            given[name] = Variable(replace(term, shape=own_shape(term), fixed=True))
        lines, result = self.write(flattener, body, given | own)
        if result is None:
            raise UntranslatableError("a function that never gives a value")
        title = self.function_names.new_function(f"{self.model}_{routine.tree.name.strip('_')}")
        typed = (f"{declared_type(x, sized=False)} {x.text}" for x, _ in (given | own).values())
        head = f"{declared_type(result, sized=False)} {title}({', '.join(typed)})"
        self.definitions += [*text.comment(docstring(routine)), *text.block(head, lines), ""]
        return title, [x.term.offset for x in given.values()], result


def _name(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())
