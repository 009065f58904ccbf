"""A learner as one Stan program that stands alone, with named parameters and their priors."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastproto.compiler.backends.stan import text
from fastproto.compiler.backends.stan.evidence import COLUMNS, RESPONSE_RULE, column, response_rule
from fastproto.compiler.backends.stan.helpers import HELPERS, with_helpers
from fastproto.compiler.backends.stan.names import Identifiers
from fastproto.data.layout import Layout
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice
from fastproto.models.effects.coding import DesignMatrix
from fastproto.models.effects.conditioned import shift_columns
from fastproto.models.effects.covariates import design_for
from fastproto.models.parameters import EFFECT_PREFIX, Parameter
from fastproto.models.priors import Normal
from fastproto.models.stan.declarations import (
    SCALE_FUNCTIONS,
    Scale,
    declaration,
    on_coordinates,
    prior_statement,
    scale,
)
from fastproto.models.stan.twin import translated
from fastproto.models.supports import Differences

_BLOCKS = (
    *("functions", "data", "transformed data", "parameters", "transformed parameters"),
    *("model", "generated quantities"),
)
_OURS = "n_subjects n_trials n_categories n_features first_trial last_trial stimulus log_lik"
_LOCAL = "covariates j t first last n evidence p row"
_HELPERS = HELPERS | SCALE_FUNCTIONS
_FLAG = "<lower=0, upper=1>"
_BOUNDS = {"restart": _FLAG, "scored": _FLAG, "reward": "<lower=-1, upper=1>"}


def standalone(
    learner: Any,
    trials: Trials | None,
    pooling: str,
    covariates: Sequence[str],
) -> "Standalone":
    """The program for these trials or, without any, for trials like those of the default task."""
    require_choice("pooling", pooling, ("none", "partial"))
    covariates = [covariates] if isinstance(covariates, str) else list(covariates)
    if covariates and pooling == "none":
        raise InputError("covariates shift the means of a population. Add pooling='partial'.")
    if trials is None and (covariates or learner.depends_on):
        raise InputError(
            "With covariates or depends_on, the program depends on their groups. Give the trials."
        )
    learner = learner if trials is None else learner.settle(trials)
    layout = learner.default_task().layout if trials is None else trials.layout
    design = design_for(trials, covariates) if trials is not None and covariates else None

    def written(layout: Layout) -> Standalone:
        return Standalone(learner, layout, pooling == "partial", design)

    program = written(layout)
    try:
        program.is_general = written(_larger(layout)).blocks == program.blocks
    except InputError:
        program.is_general = False
    return program


def _larger(layout: Layout) -> Layout:
    """One more feature and category, and another scale."""
    return replace(
        layout,
        features=(*layout.features, "(another feature)"),
        feature_slope=(*(2 * x for x in layout.feature_slope), 1.0),
        feature_shift=(*(x + 1 for x in layout.feature_shift), 0.0),
        categories=(*layout.categories, "(another category)"),
    )


class Standalone:
    """One program and its data.

    Attributes:
        blocks: the lines of each block but the data's.
        is_general: whether those are the same for any categories and features.
    """

    def __init__(
        self, learner: Any, layout: Layout, pooled: bool, design: DesignMatrix | None
    ) -> None:
        self.learner, self.layout, self.pooled, self.design = learner, layout, pooled, design
        self.space, self.is_general = learner.space(self.layout), False
        self.shifts = [p for p in self.space.parameters if p.shift_of]
        self.varying = {p.shift_of for p in self.shifts if p.shift_of}
        self.evidence = translated(learner, layout)
        self.columns = list(dict.fromkeys([*self.evidence.columns, "response", "scored"]))
        self.blocks: dict[str, list[str]] = {name: [] for name in _BLOCKS}

        names = self.names = Identifiers([*_HELPERS, RESPONSE_RULE, self.evidence.name])
        self.spelled = {p.name: names.new(p.name) for p in self.space.parameters}
        plain = {p.plain_name: p for p, _ in self.space.free if p.plain_name}
        self.spelled |= {name: names.new(name) for name in plain}
        self.ours = {x: names.new(x) for x in [*_OURS.split(), *self.columns, *_LOCAL.split()]}
        self.conditions = {
            p.name: names.new(p.name.removeprefix(f"{p.shift_of}_")) for p in self.shifts
        }
        self.widths = {name: len(at) for name, at in self.space.effects.columns.items()}
        self.constants = {name: names.new(name) for name in self.evidence.constants}

        for name, value in self.evidence.constants.items():
            self.hold(self.constants[name], value)
        self.subject: list[str] = []  # the body of the loop over subjects
        for p in self.space.parameters:
            if p.name in self.space.fixed:
                self.hold(self.spelled[p.name], self.space.fixed[p.name], "fixed")
            elif isinstance(p.support, Differences):
                self.add_differences(p, p.support.basis)
            else:
                (self.add_pooled if pooled else self.add_separate)(p)
        self.add("generated quantities", *(
            f"vector[{self.ours['n_subjects']}] {self.spelled[name]} = exp({self.spelled[p.name]});"
            for name, p in plain.items()
        ))  # fmt: skip
        self.add_likelihood()
        others = [line for block in self.blocks.values() for line in block]
        functions = [*self.evidence.lines, "", *response_rule()]
        self.add("functions", *with_helpers(functions, others, _HELPERS))

    def add(self, block: str, *lines: str) -> None:
        self.blocks[block] += lines

    def size(self, p: Parameter) -> str:
        """A vector's length, and nothing for a number."""
        axes = {self.layout.categories: "n_categories", self.layout.features: "n_features"}
        if p.labels is None:
            return ""
        if self.widths.get(p.name) == 1:  # a shift is as long as what it moves
            (p,) = (x for x in self.space.parameters if x.name == p.shift_of)
        return self.ours[axes[tuple(p.labels)]] if p.labels in axes else str(p.size)

    def hold(self, name: str, value: np.ndarray, remark: str = "") -> None:
        kind = text.real_type(tuple(map(str, value.shape)))
        self.add(
            "transformed data", text.remarked(f"{kind} {name} = {text.literal(value)};", remark)
        )

    # Parameters and priors.

    def own_prior(self, name: str, p: Parameter) -> str:
        is_centred = p.support.tied and isinstance(p.prior, Normal)  # so its mean has no effect
        prior = replace(p.prior, mean=0) if is_centred else p.prior  # type: ignore[call-arg]
        return prior_statement(name, prior, self.size(p), logged=p.has_prior_on_plain_scale)

    def each(self, p: Parameter, name: str, count: str, statement: Callable[[str], str]) -> None:
        """A prior for `count` numbers, or for so many vectors."""
        if p.labels is None:
            self.add("model", statement(name))
        else:
            j = self.ours["j"]
            self.add("model", *text.block(f"for ({j} in 1 : {count})", [statement(f"{name}[{j}]")]))

    def add_separate(self, p: Parameter) -> None:
        name, subjects = self.spelled[p.name], self.ours["n_subjects"]
        self.add("parameters", declaration(scale(p), self.size(p), name, subjects))
        self.each(p, name, subjects, lambda x: self.own_prior(x, p))

    def add_pooled(self, p: Parameter) -> None:
        name, kind, size = self.spelled[p.name], scale(p), self.size(p)
        subjects, j = self.ours["n_subjects"], self.ours["j"]
        mean, sd, z = (
            self.names.new(x.format(p.name)) for x in ("pop_{}_mean", "pop_{}_sd", "z_{}")
        )
        free = Scale(vector="sum_to_zero_vector") if p.support.tied else Scale()
        sds = "" if p.support.tied else size
        self.add(
            "parameters",
            declaration(kind, size, mean),
            declaration(Scale("<lower=0>"), sds, sd),
            declaration(free, size, z, subjects),
        )
        self.add("model", self.own_prior(mean, p), prior_statement(sd, p.sd_prior))
        self.each(p, z, subjects, "{} ~ std_normal();".format)
        parts = [kind.free.format(mean), *self.add_effects(p, free)]
        parts.append(f"{sd} {'.*' if sds else '*'} {z}[{j}]")
        self.add("transformed parameters", declaration(Scale(), size, name, subjects))
        self.subject.append(f"{name}[{j}] = {kind.bound.format(' + '.join(parts))};")

    def add_differences(self, p: Parameter, basis: np.ndarray) -> None:
        """Sample its coordinates, on which the groups are alike, and give its numbers as well."""
        name, subjects, j = self.spelled[p.name], self.ours["n_subjects"], self.ours["j"]
        raw, size = on_coordinates(p), str(p.dimension)
        matrix, z = (self.names.new(x.format(p.name)) for x in ("basis_{}", "z_{}"))
        self.hold(matrix, basis.T, "so that every pair of groups has the same prior")
        self.add("parameters", declaration(Scale(), size, z, subjects))
        total = f"{z}[{j}]"
        if self.pooled:
            forms = ("pop_{}_raw", "pop_{}_mean", "pop_{}_sd")
            centre, mean, sd = (self.names.new(x.format(p.name)) for x in forms)
            self.add("parameters", declaration(Scale(), size, centre), f"real<lower=0> {sd};")
            self.add("model", prior_statement(centre, p.prior), prior_statement(sd, p.sd_prior))
            self.add("generated quantities", f"vector[{p.size}] {mean} = {matrix} * {centre};")
            effects = self.add_effects(raw, Scale(), (matrix, str(p.size)))
            total = f"({' + '.join([centre, *effects, f'{sd} * {total}'])})"
        prior = Normal(0, 1) if self.pooled else p.prior
        self.each(raw, z, subjects, lambda x: prior_statement(x, prior))
        self.add("transformed parameters", declaration(Scale(), str(p.size), name, subjects))
        self.subject.append(f"{name}[{j}] = {matrix} * {total};")

    def add_effects(
        self, p: Parameter, free: Scale, mapped: tuple[str, str] | None = None
    ) -> list[str]:
        """What the covariates add to a subject's mean. `mapped` is a basis and its rows."""
        if self.design is None:
            return []
        count, size = self.design.matrix.shape[1] - 1, self.size(p)
        slopes, row = (
            self.names.new(f"slopes_{p.name}"),
            f"{self.ours['covariates']}[{self.ours['j']}",
        )
        self.add("parameters", declaration(free, size, slopes, str(count)))
        self.each(p, slopes, str(count), lambda x: prior_statement(x, p.effect_prior))
        for label, weights in self.design.contrasts.items():
            name = self.names.new(f"{EFFECT_PREFIX}{p.name}_{label}")
            parts = [f"{text.real(w)} * {slopes}[{k}]" for k, w in enumerate(weights) if k and w]
            total = " + ".join(parts).replace("+ -", "- ")
            total, rows = (f"{mapped[0]} * ({total})", mapped[1]) if mapped else (total, size)
            self.add("generated quantities", f"{declaration(Scale(), rows, name)[:-1]} = {total};")
        if not size:
            return [f"{row}] * {slopes}"]
        return [f"{row}, {k}] * {slopes}[{k}]" for k in range(1, count + 1)]

    # The likelihood.

    def value(self, p: Parameter) -> str:
        """Subject j's."""
        return self.spelled[p.name] + f"[{self.ours['j']}]" * (p.name not in self.space.fixed)

    def by_trial(self) -> dict[str, str]:
        """Add each varying parameter's value on each of a subject's trials, and name those."""
        t, n, names, lines = self.ours["t"], self.ours["n"], {}, []
        row = f"{self.ours['first']} + {t} - 1"
        for p in (p for p in self.space.parameters if p.name in self.varying):
            name = names[p.name] = self.names.new(f"{p.name}_by_trial")
            kind = text.real_type((self.size(p),) * (p.labels is not None))
            self.subject.append(f"array[{n}] {kind} {name};")
            parts = [scale(p).free.format(self.value(p))]
            for shift in (x for x in self.shifts if x.shift_of == p.name):
                value, coded = self.value(shift), f"{self.conditions[shift.name]}[{row}]"
                if (width := self.widths[shift.name]) == 1:
                    parts.append(f"{value} * {coded}")
                elif p.labels is None:
                    parts.append(f"dot_product({value}, {coded})")
                else:
                    parts.append(f"to_matrix({value}, {p.size}, {width}) * {coded}")
            lines.append(f"{name}[{t}] = {scale(p).bound.format(' + '.join(parts))};")
        self.subject += text.block(f"for ({t} in 1 : {n})", lines) if lines else []
        return names

    def add_likelihood(self) -> None:
        ours, learner = self.ours, self.learner
        t, p, row, log_lik = (ours[x] for x in ("t", "p", "row", "log_lik"))
        first, last, n = ours["first"], ours["last"], ours["n"]
        self.subject += [
            f"int {first} = {ours['first_trial']}[{ours['j']}];",
            f"int {last} = {ours['last_trial']}[{ours['j']}];",
            f"int {n} = {last} - {first} + 1;",
        ]
        own = f"{first} : {last}"
        listed = self.by_trial()
        arguments = [f"{ours[x]}[{own}]" for x in ("stimulus", *self.evidence.columns)]
        arguments += [ours["n_categories"], ours["n_features"]]
        for name in self.evidence.parameters:
            parameter = learner.declared(self.layout).parameters[name]
            value = listed.get(parameter.name) or self.value(parameter)
            arguments.append(value if name == parameter.name else f"exp({value})")
        call = f"{self.evidence.name}({', '.join([*arguments, *self.constants.values()])})"
        vector = f"vector[{ours['n_categories']}]"
        self.subject.append(f"array[{n}] {vector} {ours['evidence']} = {call};")

        def option(name: str) -> str:
            (found,) = (x for x in self.space.parameters if x.name == name)
            return f"{listed[name]}[{t}]" if name in listed else self.value(found)

        lapse = option("lapse") if learner.lapse else "0"
        sharpness = f"exp(-{option('log_temperature')})" if learner.temperature else "1"
        bias = option("bias") if learner.bias else f"zeros_vector({ours['n_categories']})"
        options = f"append_row([{lapse}, {sharpness}]', {bias}), {int(learner.has_options)}"
        choice = [
            f"{vector} {p} = {RESPONSE_RULE}({ours['evidence']}[{t}], {options});",
            f"{log_lik}[{row}] = log({p}[{ours['response']}[{row}]]);",
        ]
        trial = [
            f"int {row} = {first} + {t} - 1;",
            *text.block(f"if ({ours['scored']}[{row}] && {ours['response']}[{row}] > 0)", choice),
        ]
        self.subject += text.block(f"for ({t} in 1 : {n})", trial)
        self.add(
            "transformed parameters",
            f"vector[{ours['n_trials']}] {log_lik} = zeros_vector({ours['n_trials']});"
            "  // stays 0 where the response was missed or is not scored",
            *text.block(f"for ({ours['j']} in 1 : {ours['n_subjects']})", self.subject),
        )
        self.add("model", f"target += sum({log_lik});")

    # The whole.

    def data_block(self) -> list[str]:
        ours, layout = self.ours, self.layout
        subjects, trials = ours["n_subjects"], ours["n_trials"]
        lines = [f"int<lower=1> {subjects};", f"int<lower=0> {trials};  // of all subjects"]
        for name, labels in (("n_categories", layout.categories), ("n_features", layout.features)):
            pinned = f"int<lower={len(labels)}, upper={len(labels)}> {ours[name]};"
            line = text.remarked(pinned, ", ".join(labels))
            lines.append(f"int<lower=1> {ours[name]};" if self.is_general else line)
        lines += [
            f"array[{subjects}] int<lower=1> {ours['first_trial']};  // each subject's rows",
            f"array[{subjects}] int<upper={trials}> {ours['last_trial']};",
            f"array[{trials}] vector[{ours['n_features']}] {ours['stimulus']};"
            "  // on the model's feature scale",
        ]
        for name in self.columns:
            bounds = _BOUNDS.get(name, f"<lower=0, upper={ours['n_categories']}>")
            bounds = "<lower=1>" if name == "stimulus_number" else bounds
            lines.append(text.remarked(f"array[{trials}] int{bounds} {ours[name]};", COLUMNS[name]))
        for shift, name in self.conditions.items():
            width = str(self.widths[shift]) if self.widths[shift] > 1 else ""
            lines.append(f"{declaration(Scale(), width, name, trials)}  // centred")
        if self.design is not None:
            count = self.design.matrix.shape[1] - 1
            lines.append(
                f"matrix[{subjects}, {count}] {ours['covariates']};  // groups as contrasts"
            )
        return lines

    def text(self) -> str:
        about = inspect.cleandoc(vars(type(self.learner)).get("__doc__") or "")
        about = "" if about.startswith(f"{type(self.learner).__name__}(") else about
        about = re.sub(r"(\n +fp\..*)+\n", "", about).replace("``", "")  # no calls of Python
        kind = "one population" if self.pooled else "subjects that share no parameter"
        lines = text.comment(
            f"{self.learner}, for {kind}.\n\n"
            + f"{about.partition('Attributes:')[0].strip()}\n\n".lstrip()
            + "Translated from Python by fastproto. For the data, call the model's stan_data() with"
            "\nthe trials, and with the options that stan_program() had."
        )
        if not self.is_general:
            lines += text.comment(
                "Some numbers here hold only for these categories and features. For others, give\n"
                "stan_program() your trials."
            )
        for name, block in (self.blocks | {"data": self.data_block()}).items():
            lines += text.block(name, block) if block else []
        return text.laid_out(lines)

    def data(self, trials: Trials) -> dict[str, Any]:
        """Plain numbers and lists, which `json.dump` takes."""
        found = {
            "n_subjects": trials.n_subjects,
            "n_trials": len(trials),
            "n_categories": len(self.layout.categories),
            "n_features": len(self.layout.features),
            "first_trial": trials.offsets[:-1] + 1,
            "last_trial": trials.offsets[1:],
            "stimulus": trials.features,
            **{name: column(trials, name) for name in self.columns},
            **({} if self.design is None else {"covariates": self.design.matrix[:, 1:]}),
        }
        found = {self.ours[name]: value for name, value in found.items()}
        for p, x in zip(self.shifts, shift_columns(self.learner, trials).values(), strict=True):
            coded = p.support.per_difference(x) if isinstance(p.support, Differences) else x[:, 0]
            found[self.conditions[p.name]] = coded
        return {name: np.asarray(value).tolist() for name, value in found.items()}
