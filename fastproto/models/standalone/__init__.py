"""A learner as a standalone Stan program, with named parameters and their priors."""

import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastproto.compiler.backends.stan import text
from fastproto.compiler.backends.stan.evidence import (
    COLUMNS,
    RESPONSE_RULE,
    column,
    column_type,
    response_rule,
)
from fastproto.compiler.backends.stan.helpers import HELPERS, with_helpers
from fastproto.compiler.backends.stan.names import Identifiers
from fastproto.data.layout import Layout
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.models.effects.conditioned import shift_columns
from fastproto.models.effects.covariates import code_covariates, design_for
from fastproto.models.learner_inputs import as_seen_by, column_values
from fastproto.models.parameters import EFFECT_PREFIX, Parameter
from fastproto.models.population import Hyperparameters
from fastproto.models.population.structure import Structure
from fastproto.models.priors import Normal
from fastproto.models.stan.declarations import (
    SCALE_FUNCTIONS,
    Scale,
    declaration,
    on_coordinates,
    prior_statement,
    scale,
)
from fastproto.models.stan.translation import translated
from fastproto.models.standalone.correlations import Correlations
from fastproto.models.supports import Differences

_BLOCKS = (
    *("functions", "data", "transformed data", "parameters", "transformed parameters"),
    *("model", "generated quantities"),
)
_DATA_NAMES = "n_subjects n_trials n_categories n_features first_trial last_trial stimulus log_lik"
_LOCAL = "covariates j t first last n evidence p row"
_HELPERS = HELPERS | SCALE_FUNCTIONS
_POOLINGS = {
    "none": "subjects that share no parameter",
    "partial": "one population",
    "complete": "subjects that share every parameter",
}
_FLAG = "<lower=0, upper=1>"
_BOUNDS = {"restart": _FLAG, "scored": _FLAG, "reward": "<lower=-1, upper=1>", "payoff": ""}


def standalone(learner: Any, trials: Trials | None, structure: Structure) -> "Standalone":
    """The program for these trials or, without any, for trials like those of the default task."""
    if trials is None and (structure.covariates or structure.reliability or learner.depends_on):
        raise InputError(
            "With covariates, reliability or depends_on, the program depends on their groups. Give "
            "the trials."
        )
    learner = learner if trials is None else structure.resolve(learner, trials)
    layout = learner.default_task().layout if trials is None else trials.layout
    design = code_covariates(1, {}) if trials is None else design_for(trials, structure.covariates)

    def build(layout: Layout) -> Standalone:
        if structure.pooling == "none":
            return Standalone(learner, layout, None)
        return Standalone(
            learner, layout, Hyperparameters(learner, layout, design, structure, trials)
        )

    program = build(layout)
    try:
        program.is_general = build(_larger(layout)).blocks == program.blocks
    except InputError:
        program.is_general = False
    return program


def _larger(layout: Layout) -> Layout:
    """A layout with one more feature and category and another scale, to test generality."""
    return replace(
        layout,
        features=(*layout.features, "(another feature)"),
        feature_slope=(*(2 * x for x in layout.feature_slope), 1.0),
        feature_shift=(*(x + 1 for x in layout.feature_shift), 0.0),
        categories=(*layout.categories, "(another category)"),
    )


def _description(kind: type) -> str:
    """The prose of a class's own docstring, without its sections or reStructuredText markup."""
    about = inspect.cleandoc(vars(kind).get("__doc__") or "")
    if about.startswith(f"{kind.__name__}("):  # a dataclass's default docstring is its signature
        return ""
    about = re.split(r"(?m)^(?:Args|Attributes|Examples?|Notes?|References):$", about)[0]
    return about.replace("``", "").replace("::\n", ":\n").strip()


class Standalone:
    """One program and its data.

    Attributes:
        blocks: the lines of every block except the data block.
        is_general: whether those lines are the same for any categories and features.
        parameter_ids: the Stan identifier of each parameter.
        ids: the identifier of each variable that every program has.
    """

    def __init__(self, learner: Any, layout: Layout, population: Hyperparameters | None) -> None:
        self.learner, self.layout, self.population = learner, layout, population
        self.covariates = np.empty((0, 0)) if population is None else population.design[:, 1:]
        self.space, self.is_general = learner.space(self.layout), False
        self.shifts = [p for p in self.space.parameters if p.shift_of]
        self.varying = {p.shift_of for p in self.shifts if p.shift_of}
        self.evidence = translated(learner, layout)
        self.columns = list(dict.fromkeys([*self.evidence.columns, "response", "scored"]))
        self.blocks: dict[str, list[str]] = {name: [] for name in _BLOCKS}

        names = self.names = Identifiers([*_HELPERS, RESPONSE_RULE, self.evidence.name])
        self.parameter_ids = {p.name: names.new(p.name) for p in self.space.parameters}
        plain = {p.plain_name: p for p, _ in self.space.free if p.plain_name}
        self.parameter_ids |= {name: names.new(name) for name in plain}
        self.ids = {x: names.new(x) for x in [*_DATA_NAMES.split(), *self.columns, *_LOCAL.split()]}
        self.conditions = {
            p.name: names.new(p.name.removeprefix(f"{p.shift_of}_")) for p in self.shifts
        }
        self.widths = {name: len(at) for name, at in self.space.effects.columns.items()}
        self.inputs = {name: names.new(name) for name in self.evidence.inputs}
        self.constants = {name: names.new(name) for name in self.evidence.constants}

        for name, value in self.evidence.constants.items():
            self.add_constant(self.constants[name], value)
        self.subject: list[str] = []  # the body of the loop over subjects
        if population is not None:
            self.correlations = Correlations(
                self.space, population.covariance, names, self.ids, self.size
            )
            for block, lines in self.correlations.blocks.items():
                self.add(block, *lines)
        for p in self.space.parameters:
            if p.name in self.space.fixed:
                self.add_constant(self.parameter_ids[p.name], self.space.fixed[p.name], "fixed")
            elif isinstance(p.support, Differences):
                self.add_differences(p, p.support.basis)
            elif population is None:
                self.add_separate(p)
            else:
                self.add_pooled(p, population)
        for name, p in plain.items():
            x, log_x = self.parameter_ids[name], self.parameter_ids[p.name]
            kind = f"vector[{self.ids['n_subjects']}]"
            self.add("generated quantities", f"{kind} {x} = exp({log_x});")
        self.add_likelihood()
        others = [line for block in self.blocks.values() for line in block]
        functions = [*self.evidence.lines, "", *response_rule()]
        self.add("functions", *with_helpers(functions, others, _HELPERS))

    def add(self, block: str, *lines: str) -> None:
        self.blocks[block] += lines

    def size(self, p: Parameter) -> str:
        """A vector's length as Stan code, or "" for a scalar."""
        axes = {self.layout.categories: "n_categories", self.layout.features: "n_features"}
        if p.labels is None:
            return ""
        if self.widths.get(p.name) == 1:  # a shift has the length of the parameter that it shifts
            (p,) = (x for x in self.space.parameters if x.name == p.shift_of)
        return self.ids[axes[tuple(p.labels)]] if p.labels in axes else str(p.size)

    def add_constant(self, name: str, value: np.ndarray, remark: str = "") -> None:
        kind = text.real_type(tuple(map(str, value.shape)))
        self.add(
            "transformed data", text.remarked(f"{kind} {name} = {text.literal(value)};", remark)
        )

    # Parameters and priors.

    def own_prior(self, name: str, p: Parameter) -> str:
        is_centred = p.support.tied and isinstance(p.prior, Normal)  # so its mean has no effect
        prior = replace(p.prior, mean=0) if is_centred else p.prior  # type: ignore[call-arg]
        return prior_statement(name, prior, self.size(p), logged=p.has_prior_on_plain_scale)

    def add_priors(
        self, p: Parameter, name: str, count: str, statement: Callable[[str], str]
    ) -> None:
        """Add a prior for `count` scalars, or for `count` vectors."""
        if p.labels is None:
            self.add("model", statement(name))
        else:
            j = self.ids["j"]
            self.add("model", *text.block(f"for ({j} in 1 : {count})", [statement(f"{name}[{j}]")]))

    def add_separate(self, p: Parameter) -> None:
        name, subjects = self.parameter_ids[p.name], self.ids["n_subjects"]
        self.add("parameters", declaration(scale(p), self.size(p), name, subjects))
        self.add_priors(p, name, subjects, lambda x: self.own_prior(x, p))

    def add_pooled(self, p: Parameter, population: Hyperparameters) -> None:
        name, kind, size = self.parameter_ids[p.name], scale(p), self.size(p)
        subjects, j = self.ids["n_subjects"], self.ids["j"]
        value = mean = self.names.new(f"pop_{p.name}_mean")
        self.add("parameters", declaration(kind, size, mean))
        self.add("model", self.own_prior(mean, p))
        if p.name not in population.shared:
            free = Scale(vector="sum_to_zero_vector") if p.support.tied else Scale()
            if (deviation := self.correlations.deviation(p)) is None:
                sds = "" if p.support.tied else size
                sd, z = self.add_sd(p, sds), self.add_scores(p, free, size)
                deviation = f"{sd} {'.*' if sds else '*'} {z}"
            parts = [kind.free.format(mean), *self.add_effects(p, free, population), deviation]
            value = kind.bound.format(" + ".join(parts))
        self.add("transformed parameters", declaration(Scale(), size, name, subjects))
        self.subject.append(f"{name}[{j}] = {value};")

    def add_sd(self, p: Parameter, size: str) -> str:
        sd = self.names.new(f"pop_{p.name}_sd")
        self.add("parameters", declaration(Scale("<lower=0>"), size, sd))
        self.add("model", prior_statement(sd, p.sd_prior))
        return sd

    def add_scores(self, p: Parameter, free: Scale, size: str, prior: str = "") -> str:
        """Declare all subjects' z-scores, or coordinates with this `prior`. Returns subject j's."""
        z, subjects = self.names.new(f"z_{p.name}"), self.ids["n_subjects"]
        self.add("parameters", declaration(free, size, z, subjects))
        self.add_priors(p, z, subjects, (prior or "{} ~ std_normal();").format)
        return f"{z}[{self.ids['j']}]"

    def add_differences(self, p: Parameter, basis: np.ndarray) -> None:
        """Sample its exchangeable coordinates, and derive the differences from them."""
        name, subjects, j = (
            self.parameter_ids[p.name],
            self.ids["n_subjects"],
            self.ids["j"],
        )
        raw, size, population = on_coordinates(p), str(p.dimension), self.population
        matrix = self.names.new(f"basis_{p.name}")
        self.add_constant(matrix, basis.T, "so that every pair of groups has the same prior")
        if population is None:
            value = (
                f"{matrix} * {self.add_scores(raw, Scale(), size, prior_statement('{}', p.prior))}"
            )
        else:
            centre, mean = (self.names.new(f"pop_{p.name}_{x}") for x in ("raw", "mean"))
            self.add("parameters", declaration(Scale(), size, centre))
            self.add("model", prior_statement(centre, p.prior))
            self.add("generated quantities", f"vector[{p.size}] {mean} = {matrix} * {centre};")
            parts = [centre, *self.add_effects(raw, Scale(), population, (matrix, str(p.size)))]
            deviation = self.correlations.deviation(p)
            if deviation is None and p.name not in population.shared:
                sd, z = self.add_sd(p, ""), self.add_scores(raw, Scale(), size)
                parts.append(f"{sd} * {self.add_contrast_covariance(p, z, population)}")
            value = f"{matrix} * ({' + '.join(parts)})" + (f" + {deviation}" if deviation else "")
        self.add("transformed parameters", declaration(Scale(), str(p.size), name, subjects))
        self.subject.append(f"{name}[{j}] = {value};")

    def add_contrast_covariance(self, p: Parameter, z: str, population: Hyperparameters) -> str:
        """A term's z-scores, with the covariance of its contrasts unless they are spherical."""
        covariance = population.covariance
        for term in (x for x in covariance.terms if covariance.sd_owners[x.sd] == p.name):
            (k, n), root = term.coordinates.shape, self.names.new(f"contrast_root_{p.name}")
            self.add("parameters", f"cholesky_factor_cov[{k}] {root};  // its size has no effect")
            self.add("model", f"{root} ~ wishart_cholesky({k + 1}, identity_matrix({k}));")
            mixed = f"{root} * {z}" if n == 1 else f"to_vector(to_matrix({z}, {n}, {k}) * {root}')"
            return f"sqrt({k}) / norm2(to_vector({root})) * {mixed}"
        return z

    def add_effects(
        self,
        p: Parameter,
        free: Scale,
        population: Hyperparameters,
        mapped: tuple[str, str] | None = None,
    ) -> list[str]:
        """The covariates' term in a subject's mean. `mapped` is a basis and its rows."""
        (start,) = (at.start for x, at in self.space.free if x.name == p.name)
        affected, size = population.affected[:, start], self.size(p)
        if not len(columns := np.flatnonzero(affected)[1:]):
            return []
        slopes, count = self.names.new(f"slopes_{p.name}"), str(len(columns))
        row = f"{self.ids['covariates']}[{self.ids['j']}"
        self.add("parameters", declaration(free, size, slopes, count))
        self.add_priors(p, slopes, count, lambda x: prior_statement(x, p.effect_prior))
        for label, weights in population.contrasts.items():
            if not affected[weights != 0].all():
                continue
            name = self.names.new(f"{EFFECT_PREFIX}{p.name}_{label}")
            parts = [
                f"{text.real(w)} * {slopes}[{k}]" for k, w in enumerate(weights[columns], 1) if w
            ]
            total = " + ".join(parts).replace("+ -", "- ")
            total, rows = (f"{mapped[0]} * ({total})", mapped[1]) if mapped else (total, size)
            self.add("generated quantities", f"{declaration(Scale(), rows, name)[:-1]} = {total};")
        if not size and affected.all():
            return [f"{row}] * {slopes}"]
        return [f"{row}, {column}] * {slopes}[{k}]" for k, column in enumerate(columns, 1)]

    # The likelihood.

    def value(self, p: Parameter) -> str:
        """Subject j's value of the parameter, as Stan code."""
        name = self.parameter_ids[p.name]
        return name if p.name in self.space.fixed else f"{name}[{self.ids['j']}]"

    def by_trial(self) -> dict[str, str]:
        """Add each varying parameter's value on each of a subject's trials. Returns their names."""
        t, n, names, lines = self.ids["t"], self.ids["n"], {}, []
        row = f"{self.ids['first']} + {t} - 1"
        for p in (p for p in self.space.parameters if p.name in self.varying):
            name = names[p.name] = self.names.new(f"{p.name}_by_trial")
            kind = text.real_type(() if p.labels is None else (self.size(p),))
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
        ids, learner = self.ids, self.learner
        t, p, row, log_lik = (ids[x] for x in ("t", "p", "row", "log_lik"))
        first, last, n = ids["first"], ids["last"], ids["n"]
        self.subject += [
            f"int {first} = {ids['first_trial']}[{ids['j']}];",
            f"int {last} = {ids['last_trial']}[{ids['j']}];",
            f"int {n} = {last} - {first} + 1;",
        ]
        own = f"{first} : {last}"
        per_trial = self.by_trial()
        arguments = [f"{ids[x]}[{own}]" for x in ("stimulus", *self.evidence.columns)]
        arguments += [ids["n_categories"], ids["n_features"]]
        for name in self.evidence.parameters:
            parameter = learner.declared(self.layout).parameters[name]
            value = per_trial.get(parameter.name) or self.value(parameter)
            arguments.append(value if name == parameter.name else f"exp({value})")
        arguments += [f"{name}[{own}]" for name in self.inputs.values()]
        call = f"{self.evidence.name}({', '.join([*arguments, *self.constants.values()])})"
        vector = f"vector[{ids['n_categories']}]"
        self.subject.append(f"array[{n}] {vector} {ids['evidence']} = {call};")

        def option(name: str) -> str:
            (found,) = (x for x in self.space.parameters if x.name == name)
            return f"{per_trial[name]}[{t}]" if name in per_trial else self.value(found)

        lapse = option("lapse") if learner.lapse else "0"
        sharpness = f"exp(-{option('log_temperature')})" if learner.temperature else "1"
        bias = option("bias") if learner.bias else f"zeros_vector({ids['n_categories']})"
        options = f"append_row([{lapse}, {sharpness}]', {bias}), {int(learner.has_options)}"
        choice = [
            f"{vector} {p} = {RESPONSE_RULE}({ids['evidence']}[{t}], {options});",
            f"{log_lik}[{row}] = log({p}[{ids['response']}[{row}]]);",
        ]
        trial = [
            f"int {row} = {first} + {t} - 1;",
            *text.block(
                f"if ({ids['scored']}[{row}] && {ids['response']}[{row}] > 0)",
                choice,
            ),
        ]
        self.subject += text.block(f"for ({t} in 1 : {n})", trial)
        self.add(
            "transformed parameters",
            f"vector[{ids['n_trials']}] {log_lik} = zeros_vector({ids['n_trials']});"
            "  // stays 0 where the response was missed or is not scored",
            *text.block(f"for ({ids['j']} in 1 : {ids['n_subjects']})", self.subject),
        )
        self.add("model", f"target += sum({log_lik});")

    # The complete program.

    def data_block(self) -> list[str]:
        ids, layout = self.ids, self.layout
        subjects, trials = ids["n_subjects"], ids["n_trials"]
        units = (
            "on the model's feature scale" if self.learner.standardize else "in the file's units"
        )
        lines = [f"int<lower=1> {subjects};", f"int<lower=0> {trials};  // of all subjects"]
        for name, labels in (("n_categories", layout.categories), ("n_features", layout.features)):
            pinned = f"int<lower={len(labels)}, upper={len(labels)}> {ids[name]};"
            line = text.remarked(pinned, ", ".join(labels))
            lines.append(
                f"int<lower={min(len(labels), 1)}> {ids[name]};" if self.is_general else line
            )
        lines += [
            f"array[{subjects}] int<lower=1> {ids['first_trial']};  // each subject's rows",
            f"array[{subjects}] int<upper={trials}> {ids['last_trial']};",
            f"array[{trials}] vector[{ids['n_features']}] {ids['stimulus']};  // {units}",
        ]
        columns = self.learner.declared(layout).columns
        for name, parameter_ids in self.inputs.items():
            kind = "real" if columns[name] else f"vector[{ids['n_features']}]"
            about = f"the column {columns[name]}" if columns[name] else "in the file's units"
            lines.append(text.remarked(f"array[{trials}] {kind} {parameter_ids};", about))
        for name in self.columns:
            bounds = _BOUNDS.get(name, f"<lower=0, upper={ids['n_categories']}>")
            bounds = "<lower=1>" if name == "stimulus_number" else bounds
            line = f"array[{trials}] {column_type(name)}{bounds} {ids[name]};"
            lines.append(text.remarked(line, COLUMNS[name]))
        for shift, name in self.conditions.items():
            width = str(self.widths[shift]) if self.widths[shift] > 1 else ""
            lines.append(f"{declaration(Scale(), width, name, trials)}  // centred")
        if count := self.covariates.shape[1]:
            lines.append(
                f"matrix[{subjects}, {count}] {ids['covariates']};  // groups as contrasts"
            )
        return lines

    def text(self) -> str:
        kind = _POOLINGS["none" if self.population is None else self.population.structure.pooling]
        lines = text.comment(
            f"{self.learner}, for {kind}.\n\n"
            + f"{_description(type(self.learner))}\n\n".lstrip()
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
        """The data as plain numbers and lists, which `json.dump` accepts."""
        found = {
            "n_subjects": trials.n_subjects,
            "n_trials": len(trials),
            "n_categories": len(self.layout.categories),
            "n_features": len(self.layout.features),
            "first_trial": trials.offsets[:-1] + 1,
            "last_trial": trials.offsets[1:],
            "stimulus": as_seen_by(self.learner, trials).features,
            **{name: column(trials, name) for name in self.columns},
            **({"covariates": self.covariates} if self.covariates.size else {}),
        }
        found = {self.ids[name]: value for name, value in found.items()}
        inputs = column_values(self.learner.declared(self.layout).columns, trials)
        found |= {parameter_ids: inputs[name] for name, parameter_ids in self.inputs.items()}
        for p, x in zip(self.shifts, shift_columns(self.learner, trials).values(), strict=True):
            coded = p.support.per_difference(x) if isinstance(p.support, Differences) else x[:, 0]
            found[self.conditions[p.name]] = coded
        return {name: np.asarray(value).tolist() for name, value in found.items()}
