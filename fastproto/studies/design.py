"""Design analysis: the trials, subjects and scenario that give a stated precision or power."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, Unpack

import numpy as np
import pandas as pd

from fastproto.checks.contraction import LEAST_CONTRACTION
from fastproto.checks.wording import count
from fastproto.data.cells import listing
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice, require_distinct
from fastproto.inference.result import Fit
from fastproto.models.grid import Grid
from fastproto.models.model import Model
from fastproto.models.parameters import EFFECT_PREFIX
from fastproto.models.population.rows import CORRELATION_PREFIXES
from fastproto.models.population.structure import Covariates, Names, Structure
from fastproto.studies.estimates import INTERVAL, Estimates, is_population_row, without_plain_scale
from fastproto.studies.plans import OWN_TRIALS, estimation_plan, in_scenario, read_length
from fastproto.studies.rounds import Condition
from fastproto.studies.running.runner import Running, run
from fastproto.studies.study import Cell

type Goals = Mapping[str, Mapping[str, float]]  # by measure (width or power), then by parameter

_KEYS = ["scenario", "blocks", "subjects", "trials"]
_EFFECTS = (EFFECT_PREFIX, *CORRELATION_PREFIXES)
_DEFAULT_POWER = 0.8
_MOST_EFFECTS, _MOST_DESIGNS = 6, 6  # the verdict describes at most this many individually
_SIGN_DRAWS = 200  # true values drawn to decide whether the sign of an effect is known


def design(
    model: Model | Fit,
    task: Task | Trials | None = None,
    *,
    blocks: int | Sequence[int] | None = None,
    trials: int | Sequence[int] | None = None,
    subjects: int | Sequence[int] | None = None,
    scenarios: str | Sequence[str] | None = None,
    pooling: str | None = None,
    covariates: Covariates = (),
    correlated: bool | Names = False,
    shared: Names = (),
    reliability: str | None = None,
    effect: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    precision: float | Mapping[str, float] | None = None,
    power: float | Mapping[str, float] | None = None,
    n: int = 200,
    seed: int | None = None,
    sampler: str = "auto",
    draws: int = 2000,
    **running: Unpack[Running],
) -> "Design":
    """Plan a sample size by simulation, for a stated precision or power.

    Each design is one combination of task length, number of subjects and scenario. It is simulated
    and fitted n times. ``precision`` and ``power`` affect only how the results are judged, so they
    may change between runs on one folder.

    Args:
        model: a model, or a pilot's fit, which gives the true values and by default the trials.
        task: a task, or trials whose sequences are reused.
        blocks: the lengths to try, for each phase with feedback. By default the task's own.
        trials: the same, counted in trials. Your own trials are stretched to this length, phase by
            phase.
        subjects: the population sizes to try. By default a replication is one subject, or as many
            as a pooled pilot had.
        scenarios: the scenarios to try. By default the task's own.
        pooling: by default that of a pooled pilot, or ``"partial"`` if there are ``subjects``.
        covariates, correlated, shared, reliability: the population's structure, as in ``fit``.
        effect: a difference between two equal groups of the subjects, on the unconstrained
            scale, such as ``{"log_r": 0.5}``.
        params: true values to assume, as in ``simulate``. The rest come from the pilot or the
            prior. The mean of a ``depends_on`` shift is an effect within subjects. A correlation
            or a reliability counts as an effect too.
        precision: the largest acceptable mean width of the 90% interval, by parameter. One number
            applies to every parameter of a subject. In a population it applies to the correlations
            and reliabilities if there are any, and otherwise to every mean.
        power: the minimum probability of detecting an effect, by name. One number, by default 0.8,
            applies to each effect whose true sign is known. The verdict reports the power and the
            required design for each effect separately.
        n: the number of replications of each design.
        seed: the random seed. By default a new one, which the result records.
        sampler: the sampler of each fit, as in ``fit``.
        draws: the number of posterior draws in each replication.
        **running: ``workers``, ``out`` and the other options for running a study, as in
            ``recover``.

    Returns:
        A ``Design``.

    Examples:
        >>> goal = {"log_r": 2.0}
        >>> fp.design(fp.Prototype(), blocks=[4, 16], precision=goal, n=30, seed=1, workers=1)
        >>> fp.design(pooled, subjects=[20, 40], trials=[200, 400], seed=1)  # doctest: +SKIP

    References:
        Wang, F., & Gelfand, A. E. (2002). A simulation-based approach to Bayesian sample size
        determination for performance under a given model and for separating models. Statistical
        Science, 17(2), 193–208.
    """
    pilot = model if isinstance(model, Fit) and model.pooling != "none" else None
    sizes = require_distinct("subjects", subjects, pilot.trials.n_subjects if pilot else 1)
    if sizes == [1] and (covariates or correlated or shared or reliability):
        raise InputError(
            "covariates, correlated, shared and reliability describe a population. Add, say, "
            "subjects=[40, 80]."
        )
    if pooling is None:
        pooling = (
            "none" if sizes == [1] else pilot.pooling if pilot and effect is None else "partial"
        )
    structure = Structure.read(pooling, covariates, correlated, shared, reliability)
    if effect is not None and sizes == [1]:
        raise InputError("effect is a difference between groups. Add, say, subjects=[10, 20].")
    if not isinstance(params, Mapping | None):
        raise InputError(f"params must be a dict by parameter name; got {params!r}.")
    plan = estimation_plan(
        "design",
        model,
        task,
        running,
        scenarios=scenarios,
        length=read_length(blocks, trials),
        fit_model=None,
        structure=structure,
        subjects=sizes,
        effect=effect,
        grid=Grid({x: [params[x]] for x in params}, argument="params") if params else None,
        sampler=sampler,
        draws=draws,
    )
    names, first = list(plan.metadata["prior_sd"]), plan.conditions[0]
    shifts = first.model.space(first.layout).shift_rows
    signed = set(shifts) if sizes == [1] else {f"pop_{name}_mean" for name in shifts}
    effects = [name for name in names if name in signed or name.startswith(_EFFECTS)]
    known_signs, open_signs = _split_by_sign_certainty(effects, first)
    in_trials = blocks is None and (trials is not None or first.task.is_own)
    plan.metadata.update(
        effects=effects,
        open_signs=open_signs,
        length="trials" if in_trials else "blocks",
        goals={
            "width": _width_goals(precision, names),
            "power": _power_goals(power, effects, known_signs),
        },
    )
    return Design(*run(plan, n, seed, running))


def _split_by_sign_certainty(
    effects: list[str], condition: Condition
) -> tuple[list[str], list[str]]:
    """The effects whose true sign is known, and those whose true values take either sign."""
    truths = [condition.truths(np.array([i])) for i in range(_SIGN_DRAWS if effects else 0)]
    signs = {x: np.sign([each[x] for each in truths]) for x in effects}
    known_signs = [x for x in effects if abs(signs[x].mean()) >= INTERVAL]
    return known_signs, [x for x in effects if x not in known_signs and signs[x].any()]


def _power_goals(power: Any, effects: list[str], known_signs: list[str]) -> dict[str, float]:
    for goal in power.values() if isinstance(power, Mapping) else [power]:
        if not (power is None or (isinstance(goal, Real) and 0 < float(goal) < 1)):
            raise InputError(f"power must be a number between 0 and 1; got {goal!r}.")
    if isinstance(power, Mapping):
        for name in power:
            require_choice("An effect in power", name, effects)
        return {name: float(goal) for name, goal in power.items()}
    if power is not None and not known_signs:
        raise InputError(
            "power is the chance of detecting an effect. Add one that is not zero, such as "
            "effect={'log_r': 0.5}, or the mean of a shift in params."
        )
    return dict.fromkeys(known_signs, float(power or _DEFAULT_POWER))


def _width_goals(precision: Any, names: list[str]) -> dict[str, float]:
    if precision is None:
        return {}
    if not isinstance(precision, Mapping):
        means = [name for name in names if name.startswith("pop_") and name.endswith("_mean")]
        correlations = [name for name in names if means and name.startswith(CORRELATION_PREFIXES)]
        precision = dict.fromkeys(correlations or means or without_plain_scale(names), precision)
    for name, width in precision.items():
        require_choice("A parameter in precision", name, names)
        if not (isinstance(width, Real) and 0 < float(width) < math.inf):
            raise InputError(f"precision must be a positive width; got {width!r} for {name}.")
    return {name: float(width) for name, width in precision.items()}


class Design(Estimates):
    """The result of ``design``: the precision and power of every design that was tried.

    In its tables, a design's ``trials`` are counted over all its subjects, and ``trials_each``
    are one subject's.

    Examples:
        >>> result = fp.design(fp.Prototype(), blocks=[4, 16], precision=3, n=30, seed=1, workers=1)
        >>> result.smallest()
    """

    @property
    def length(self) -> str:
        """The unit of a subject's task length, ``"blocks"`` or ``"trials"``."""
        return str(self._record.get("length", "blocks"))

    @property
    def _effects(self) -> list[str]:
        between = [name for name in self.parameters if name.startswith(EFFECT_PREFIX)]
        return [x for x in self._record.get("effects", between) if x in self.parameters]

    def summary(self) -> pd.DataFrame:
        """A row for each design and parameter: the columns of `accuracy`, and ``power``.

        Power is the proportion of replications in which the 90% interval of an effect lies on the
        true side of zero. For a true effect of zero it is the two-sided false-positive rate.
        """
        return self.accuracy().merge(self._tabulate(self._power), on=[*_KEYS, "parameter"])

    def designs(self) -> pd.DataFrame:
        """A row for each design, the smallest first and, among those of one size, the best.

        The best has the largest margin, relative to the goal, on the goal that it meets worst.
        ``meets`` says that its estimates reach every goal at once, and ``clearly`` that they do so
        by two Monte Carlo errors. Both are False when no goal was stated. ``power_<effect>`` is
        given for every effect, and ``width_<parameter>`` where a precision was asked for.
        """
        return self._ranked(self._record["goals"])

    def goals(self) -> pd.DataFrame:
        """A row for each design and goal, the smallest design first.

        The ``estimate`` of a ``parameter``'s ``measure`` (width or power), with its ``mcse``, is
        compared with the ``goal``. ``meets`` and ``clearly`` judge that goal alone.
        """
        judged = _compare_with_goals(self._summary, self._record["goals"])
        return _smallest_first(judged.drop(columns="margin"))

    def smallest(self, effect: str | None = None) -> dict[str, Any] | None:
        """The first row of `designs` that meets every goal, or has the power for one `effect`.

        With an `effect`, such as ``"effect_log_r_group_B_vs_A"``, ``meets`` and ``clearly`` refer
        to its power alone. The result is None if none of the designs is sufficient.
        """
        if effect is None:
            return self.smallest_meeting(self._record["goals"])
        require_choice("effect", effect, self._effects)
        return self.smallest_meeting(self._power_goal(effect))

    def smallest_meeting(self, goals: Goals, *, clearly: bool = False) -> dict[str, Any] | None:
        """The best of the smallest designs that meet goals such as ``{"width": {"log_r": 1}}``."""
        designs = self._ranked(goals)
        return next(
            iter(designs[designs["clearly" if clearly else "meets"]].to_dict("records")), None
        )

    @cached_property
    def _summary(self) -> pd.DataFrame:
        return self.summary()

    def _ranked(self, goals: Goals) -> pd.DataFrame:
        """`designs`, judged by these goals. The order of the scenarios in the call has no effect.

        Ties, as when two scenarios have a power of 100%, are broken by the interval width.
        """
        table = self._summary
        judged = _compare_with_goals(table, goals)
        concerned = table[table["parameter"].isin(judged["parameter"])] if len(judged) else table
        found = concerned.groupby(_KEYS)[["width"]].agg(lambda width: np.log(width).mean())
        found = found.join(judged.groupby(_KEYS)[["meets", "clearly", "margin"]].min())
        found = found.reset_index().sort_values(
            ["margin", "width", "scenario"], ascending=[False, True, True]
        )
        found = found[_KEYS].join(found[["meets", "clearly"]].eq(True))
        widths = self._record["goals"]["width"]
        for measure, names in (("power", self._effects), ("width", widths)):
            for name in names:
                own = table.loc[table["parameter"] == name, [*_KEYS, measure]]
                found = found.merge(own.rename(columns={measure: f"{measure}_{name}"}), how="left")
        return _smallest_first(found)

    def _power_goal(self, effect: str) -> Goals:
        """The power that was requested, or the default if the effect has no goal."""
        return {
            "power": {effect: float(self._record["goals"]["power"].get(effect, _DEFAULT_POWER))}
        }

    def findings(self) -> list[str]:
        goals, designs = self._record["goals"], self.designs()
        sentences = self._precision_findings() + self._power_findings(designs)
        if not sentences:
            sentences = [
                *self._contraction_findings(),
                "To choose by precision, give the widest acceptable interval, as in precision=1.5.",
            ]
        if best := self.smallest():
            if bool(goals["width"]) + len(goals["power"]) > 1:
                sentences.append(
                    f"The smallest design that meets every goal is {self._describe_design(best)}."
                )
            if not best["clearly"] and (goals["width"] or len(goals["power"]) > 1):
                sentences.append(
                    "The smallest design's margin is within Monte Carlo error. Use a larger n."
                )
        return (
            sentences
            + self._prior_dominated_findings(self.accuracy())
            + self._prior_truth_findings()
        )

    def _precision_findings(self) -> list[str]:
        if not (widths := self._record["goals"]["width"]):
            return []
        wanted = " and ".join(
            f"a {INTERVAL:.0%} interval of {name} at most {width:g} wide (±{width / 2:g})"
            for name, width in widths.items()
        )
        if best := self.smallest_meeting({"width": widths}):
            return [f"The smallest design that gives {wanted} is {self._describe_design(best)}."]
        more = f"{self.length} or subjects" if self._is_pooled else self.length
        return [f"No design tried gives {wanted}. Try more {more}, as a new study."]

    def _power_findings(self, designs: pd.DataFrame) -> list[str]:
        """A sentence for each effect: those with a goal first, then by decreasing power."""
        goals = self._record["goals"]["power"]
        real = [x for x in self._effects if any(cell[f"true_{x}"].any() for cell in self.cells)]
        most = {x: designs[f"power_{x}"].max() for x in real or self._effects}
        unsigned = [x for x in self._record.get("open_signs", ()) if x in most]
        judged = [x for x in most if x in goals or x not in unsigned]
        effects = sorted(judged, key=lambda x: (x not in goals, -most[x]))
        sentences = []
        for effect in effects[:_MOST_EFFECTS]:
            power = self._describe_power(designs, effect)
            sentences.append(
                f"The power for {effect} is {power}, {self._describe_goal(designs, effect)}."
                if real
                else f"{effect} is zero, and is falsely detected in {power}."
            )
        if others := effects[_MOST_EFFECTS:]:
            sentences.append(
                f"The summary gives {count(len(others), 'more effect')}, whose power is "
                f"at most {max(most[x] for x in others):.0%}."
            )
        if effects:
            table = self.summary().dropna(subset="power")
            rounds = count(int((table["rounds"] - table["failed"]).min()), "replication")
            sentences.append(
                f"Each of these is from {rounds}, and has a Monte Carlo error of up to "
                f"{100 * table['power_mcse'].max():.0f} percentage points."
            )
        return sentences + self._uncertain_sign_findings(unsigned)

    def _describe_goal(self, designs: pd.DataFrame, effect: str) -> str:
        """Whether the power is reached, and whether Monte Carlo error could reverse that."""
        goals = self._power_goal(effect)
        caveat = " but within Monte Carlo error of it"
        wanted = f"{goals['power'][effect]:.0%}"
        if (best := self.smallest_meeting(goals)) is None:
            rows = _compare_with_goals(self._summary, goals)
            near = (rows["estimate"] + 2 * rows["mcse"] >= rows["goal"]).any()
            return f"short of {wanted}{caveat if near else ''}"
        words = f"first reaching {wanted} with {self._describe_briefly(designs, best)}"
        if not best["clearly"]:
            words += caveat
            if sure := self.smallest_meeting(goals, clearly=True):
                words += f" (and clearly with {self._describe_briefly(designs, sure)})"
        return words

    def _uncertain_sign_findings(self, effects: list[str]) -> list[str]:
        if not effects:
            return []
        source = "prior" if self._record["settings"].get("fit") is None else "pilot"
        names = listing(effects, _MOST_EFFECTS, width=None)
        return [
            f"The {source} leaves open the sign of {names}. Such an effect may be near zero, so "
            "a low power for it is no reason to run more subjects. To plan for one, give the "
            "smallest value that matters in params= or, between groups of subjects, in effect=."
        ]

    def _describe_power(self, designs: pd.DataFrame, effect: str) -> str:
        """An effect's power in each design, or its range if there are many."""
        power = designs[f"power_{effect}"].dropna()
        if many := len(power) > _MOST_DESIGNS:
            power = power.sort_values(kind="stable").iloc[[0, -1]]
        rows = designs.loc[power.index].to_dict("records")
        each = [
            f"{row[f'power_{effect}']:.0%} with {self._describe_briefly(designs, row)}"
            for row in rows
        ]
        return "from " + " to ".join(each) if many else ", ".join(each)

    def _describe_briefly(self, designs: pd.DataFrame, design: Mapping[str, Any]) -> str:
        """Name a design by the factors that vary between designs, such as "40 subjects"."""
        words = count(design["subjects"], "subject")
        if designs["trials_each"].nunique() > 1:
            words += f" of {self._describe_length(design)}"
        if designs["scenario"].nunique() > 1:
            words += f" {in_scenario(design['scenario'])}"
        return words

    def _describe_design(self, design: Mapping[str, Any]) -> str:
        return (
            f"{count(design['subjects'], 'subject')} with {self._describe_length(design)} "
            f"{in_scenario(design['scenario'])} ({design['trials']:,} trials in all)"
        )

    def _describe_length(self, design: Mapping[str, Any]) -> str:
        if self.length == "blocks":
            return count(design["blocks"], "block")
        return count(design["trials"] // design["subjects"], "trial")

    def _contraction_findings(self) -> list[str]:
        """A sentence on the smallest design that leaves no parameter mostly prior, if any does."""
        table = self.accuracy()
        table = table[table["parameter"].isin(self.main_parameters)]
        least = table.groupby(_KEYS, sort=False, as_index=False)["contraction"].min()
        least = least.sort_values(["contraction", "scenario"], ascending=[False, True])
        enough = _smallest_first(least[least["contraction"] >= LEAST_CONTRACTION]).head(1)
        return [
            "The smallest design that leaves no parameter mostly prior is "
            f"{self._describe_design(row)}."
            for row in enough.to_dict("records")
        ]

    def _prior_truth_findings(self) -> list[str]:
        """A sentence on the true values that `params` left to the prior, if there are any."""
        cell = next(cell for cell in self.cells if cell.fitted.any())
        drawn = [
            name
            for name in self.main_parameters
            if is_population_row(name) == self._is_pooled
            and len(np.unique(cell[f"true_{name}"])) > 1
        ]
        if not drawn or self._record["settings"].get("fit") is not None:
            return []
        return [
            f"The true {', '.join(drawn)} came from the prior. Realistic values, given in params=, "
            "may need many more trials."
        ]

    def _power(self, cell: Cell) -> Iterator[dict[str, Any]]:
        effects = self._effects
        for name in self.parameters:
            power = error = np.nan
            if name in effects and (n := int(cell.fitted.sum())):
                true, low, high = (cell[f"{column}_{name}"] for column in ("true", "q5", "q95"))
                hits = int((((low > 0) & (true >= 0)) | ((high < 0) & (true <= 0))).sum())
                smoothed = (hits + 1) / (n + 2)  # keeps the MCSE above 0 at a power of 0 or 1
                power, error = hits / n, (smoothed * (1 - smoothed) / n) ** 0.5
            yield {"parameter": name, "power": power, "power_mcse": error}


def _compare_with_goals(summary: pd.DataFrame, goals: Goals) -> pd.DataFrame:
    """The rows of `Design.goals`, with each one's ``margin`` as a share of its goal."""
    parts = []
    for measure in ("width", "power"):
        wanted = goals.get(measure, {})
        rows = summary[summary["parameter"].isin(list(wanted))]
        estimate, error = rows[measure], rows[f"{measure}_mcse"]
        goal = rows["parameter"].map(wanted).astype(float)
        margin = estimate - goal if measure == "power" else goal - estimate
        found = rows[[*_KEYS, "parameter"]].assign(measure=measure, estimate=estimate, mcse=error)
        found = found.assign(goal=goal, meets=margin >= 0, clearly=margin >= 2 * error)
        parts.append(found.assign(margin=margin / goal))
    return pd.concat(parts)


def _smallest_first(table: pd.DataFrame) -> pd.DataFrame:
    table = table.sort_values(["trials", "subjects"], kind="stable", ignore_index=True)
    table.insert(_KEYS.index("trials"), "trials_each", table["trials"] // table["subjects"])
    return table


def for_display(table: pd.DataFrame) -> pd.DataFrame:
    """A table of designs with trials per subject, and no ``blocks`` for a user's own trials."""
    if "trials_each" in table:
        table = table.drop(columns="trials")
    else:
        table = table.assign(trials=table["trials"] // table["subjects"])
        table = table.rename(columns={"trials": "trials_each"})
    return table.drop(columns="blocks") if (table["scenario"] == OWN_TRIALS).all() else table
