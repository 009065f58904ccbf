"""Simulating ratings, times and binary responses on given trials, with any deadline."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastproto.data.cells import matching_columns
from fastproto.data.trials import ABSENT, Trials
from fastproto.kernels.copula.likelihood import SECOND, TIME
from fastproto.kernels.streams import Streams
from fastproto.models.confidence.copula import Copula
from fastproto.models.confidence.drivers import Forecast
from fastproto.models.confidence.margins import Margins
from fastproto.models.confidence.outcomes import timed_out
from fastproto.models.confidence.scales import EVENLY_CORRECT
from fastproto.models.effects.coding import CORRECT, own_columns
from fastproto.models.effects.predictors import Predictor


def with_predictors(copula: Copula, trials: Trials, streams: Streams) -> Trials:
    """A task's trials `with_placeholders`, and with random values of any predictors it lacks."""
    longest, rows = int(trials.counts.max()), (trials.owner, trials.position)
    changes: dict[str, Any] = dict.fromkeys({"confidence", "rt"} - copula.predictors.keys())
    if copula.binary == "accuracy" and trials.feedback is None:
        changes["feedback"] = streams.fork("feedback").uniform(longest)[rows] > 0.5
    drawn = {
        column: p.draw(streams, longest).reshape(-1, longest)[rows]
        for column, p in copula.columns.items()
        if not _has(trials, p)
    }
    if drawn:
        table = pd.DataFrame() if trials.table is None else trials.table
        changes["table"] = table.assign(**drawn)
    return with_placeholders(copula, replace(trials, **changes))


def _has(trials: Trials, p: Predictor) -> bool:
    """Whether a task's trials give this predictor its values."""
    if matching_columns([*trials.layout.features, *own_columns(trials)], p.column):
        return True
    if p.column == CORRECT:
        return trials.response is not None and p.groups == EVENLY_CORRECT[0]
    counted = p.column in ("trial", "series") or (p.column == "block" and trials.block is not None)
    return counted and bool(p.means)


def with_placeholders(copula: Copula, trials: Trials) -> Trials:
    """Put a placeholder in each outcome that timed out, or whose whole column is absent.

    `redraw` replaces the placeholders. A rating stays missing if its predictors are missing too.
    """
    late, columns = timed_out(copula, trials), dict[str, Any](timed_out=None)
    if trials.scored is not None and trials.timed_out is not None:
        columns["timed_out"] = trials.timed_out & ~trials.scored
    for name in copula.outcomes + (["response"] if copula.joint else []):
        placeholder, column = int(name == "rt"), getattr(trials, name)
        if column is None:
            column = np.where(trials.selected, placeholder, np.nan if name == "rt" else ABSENT)
        columns[name] = np.where(late, placeholder, column)
    trials = replace(trials, **columns)
    for p in copula.predictors.get("confidence", ()) if late.any() else ():
        unknown = np.isnan(p.coded(trials, np.zeros_like(late))).any(axis=1)
        trials.column("confidence")[late & unknown] = ABSENT
    return trials


def redraw(copula: Copula, trials: Trials, margins: Margins, streams: Streams) -> Trials:
    """Draw new outcomes on the scored trials. Those past the deadline are left empty.

    Trials that `score_where` excluded keep their outcomes.
    """
    outcomes, longest = margins.outcomes, int(trials.counts.max())

    def normal(purpose: str) -> np.ndarray:
        return streams.fork("copula").fork(purpose).normal(longest)[trials.owner, trials.position]

    drawn = margins.draw(normal, second=SECOND in copula.roles)
    columns: dict[str, Any] = {}
    late, layout = np.zeros(len(trials), bool), trials.layout
    if TIME in copula.roles:
        times = np.where(np.isnan(outcomes.time), np.nan, drawn[TIME])
        if layout.deadline is not None:
            columns["timed_out"] = late = times >= layout.deadline / layout.rt_scale
        columns["rt"] = np.where(late, np.nan, times)
    response = np.where(late, ABSENT, trials.column("response")) if copula.joint else None
    for role in copula.roles.keys() - {TIME}:
        new, dropped = drawn[role], late | (outcomes.codes[:, role] == ABSENT)
        if copula.roles[role] == "confidence":
            columns["confidence"] = np.where(dropped, ABSENT, new)
            continue
        if copula.binary == "accuracy":
            new = (trials.answer_key + 1 - new) % len(layout.categories)
        response = np.where(dropped, ABSENT, new)
    if response is not None:
        columns["response"] = response
    if trials.scored is not None:
        for name, new in columns.items():
            if (observed := getattr(trials, name)) is not None:
                columns[name] = np.where(trials.scored, new, observed)
    trials = replace(trials, **columns)
    return trials if response is None else trials.with_responses(columns["response"])


def redraw_with_responses(
    trials: Trials,
    streams: Streams,
    forecast: Callable[[Trials], Forecast],
    finish: Callable[[Trials, Forecast], Trials],
) -> Trials:
    """Draw a joint model's outcomes under a deadline, which suppresses late responses.

    A suppressed response can change what the learner learns next. With the random numbers fixed,
    each pass is correct for at least one more trial than the last, so the iteration converges to
    the sequential result.

    Args:
        forecast: the learner's forecast at one parameter value, given trials' earlier responses.
        finish: `redraw`, given trials and the forecast from which their responses were drawn.
    """
    chance = streams.fork("response").uniform(int(trials.counts.max()))
    chance, observed = chance[trials.owner, trials.position], trials.column("response")
    due = (observed != ABSENT) & trials.selected
    history = trials
    while True:
        found = forecast(history)
        intended = (chance[:, None] > found.p[..., 0].cumsum(axis=1)[:, :-1]).sum(axis=1)
        new = finish(trials.with_responses(np.where(due, intended, observed)), found)
        if history is not trials and (new.column("response") == history.response).all():
            return new
        history = new
