"""The checks that a report runs on every fit."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from fastproto.checks.contraction import contraction
from fastproto.checks.draws import thinned
from fastproto.checks.predictive import posterior_predictive
from fastproto.checks.predictive.subsets import Columns, read_subsets
from fastproto.checks.scores.lfo import LFO, lfo
from fastproto.checks.scores.loo import LOO, loo, response_leak
from fastproto.checks.scores.pit import loo_pit
from fastproto.checks.sensitivity import sensitivity
from fastproto.errors import InputError
from fastproto.inference.result import Fit
from fastproto.models.effects.coding import AS_GROUPS
from fastproto.models.effects.conditioned import condition_columns
from fastproto.report.page import Section
from fastproto.report.sections import checks as check_sections

_MAX_WORK = 2**26  # the model's cost × draws, beyond which the slow checks use fewer draws
_FEWER_DRAWS, _FEWER_REPLAYS = 1000, 200
_MAX_CONDITIONS = 6  # into which the predictive check is split by default

type _Check = tuple[Callable[..., Any], Callable[[Any], Section]]  # computes it; makes its section


def standard_sections(
    fit: Fit, *, given: Sequence[str], by: Columns | None, workers: int | None
) -> list[Section]:
    """Run each standard check whose title is not among those `given`."""
    sections, pooled = [], fit.population is not None
    fewer, replays = fit, dict[str, Any]()
    if fit.model.cost(fit.trials) * fit.posterior.theta.shape[1] > _MAX_WORK:
        fewer = replace(fit, posterior=replace(fit.posterior, theta=thinned(fit, _FEWER_DRAWS)))
        replays = {"n": _FEWER_REPLAYS}
        which = "LOO and PIT" if pooled else "LOO, PIT and sensitivity"
        record = {f"draws for this page's {which}": str(fewer.posterior.theta.shape[1])}
        sections.append(Section("Checks", record=record))
    joint = fit if pooled else fewer  # for checks that pair a subject's draws with the population's
    standard: dict[str, _Check] = {
        "Posterior contraction": (partial(contraction, fit), check_sections.contraction_section),
        "Posterior predictive check": (
            partial(posterior_predictive, fit, by=by or _conditions(fit), **replays),
            check_sections.predictive_section,
        ),
        **(_future_score(joint) or _left_out_scores(fewer)),
        "Prior sensitivity": (partial(sensitivity, joint), check_sections.sensitivity_section),
    }
    for title, (check, describe) in standard.items():
        if title not in given:
            try:
                result = check(workers=workers)
            except InputError as reason:
                sections.append(Section(title))
                sections[-1].add_finding("note", f"This check does not apply. {reason}")
            else:
                sections.append(describe(result))
    return sections


def _left_out_scores(fit: Fit) -> dict[str, _Check]:
    """Run LOO and LOO-PIT. They share their smoothed weights, so PIT supplies the score."""
    pit = cache(partial(loo_pit, fit))

    def score(workers: int | None) -> LOO:
        with suppress(InputError):
            return pit(workers=workers).loo
        return loo(fit, workers=workers)

    return {
        "Leave-one-out score": (score, check_sections.loo_section),
        "Calibration of predictions": (pit, check_sections.pit_section),
    }


def _future_score(fit: Fit) -> dict[str, _Check]:
    """LFO where leave-one-out is invalid, and otherwise nothing."""
    leak = response_leak(fit)
    if not leak and fit.trials.contingent:
        leak = "The feedback depended on the responses"

    def describe(score: LFO) -> Section:
        section = check_sections.lfo_section(score)
        section.blocks.insert(0, f"{leak}, so this replaces leave-one-out and its PIT values.")
        return section

    score = partial(lfo, replace(fit, sampler="auto"))
    return {"Leave-future-out score": (score, describe)} if leak else {}


def _conditions(fit: Fit) -> list[str] | None:
    """The fit's covariates and `depends_on` columns, as long as they make few subsets."""
    asked = [x for term in fit.covariates for x in term.split("*")]
    chosen: list[str] = []
    for name in dict.fromkeys(
        x.strip().removesuffix(AS_GROUPS) for x in (*asked, *condition_columns(fit.model))
    ):
        with suppress(InputError):
            if len(read_subsets(fit.trials, [*chosen, name], "by")[1]) <= _MAX_CONDITIONS:
                chosen.append(name)
    return chosen or None
