"""Simulating the one-variance prototype learner on two categories, by `prototype_odds`."""

import numpy as np

from fastproto.kernels.jit import kernel, step
from fastproto.kernels.lanes import Lanes, Rows, after, lane_count, where
from fastproto.kernels.learners.choice import RUN
from fastproto.kernels.learners.learning import (
    CHANCE,
    LABEL,
    STIMULUS,
    Agents,
    Batch,
    answer,
    carve,
    present,
    record,
    seat,
)
from fastproto.kernels.learners.prototype import (
    GROWTH,
    MEAN,
    PRECISION,
    Setup,
    belief_of,
    distance,
    rates_of,
)
from fastproto.kernels.learners.prototype_odds import (
    RENEWED,
    SPREAD,
    Form,
    Known,
    begin,
    form_of,
    odds_against,
    rarity,
)
from fastproto.kernels.scenario import feedback


@step
def _filter(state: Rows, c: int, x: Rows, taught: Lanes, form: Form) -> tuple[Lanes, Lanes, Lanes]:
    """Category c's spread, its inverse and the misfit. Then learn where `taught`, and predict."""
    belief, growth = belief_of(state, form.features, c), rates_of(state, form.features)[GROWTH]
    spread, inverse = belief[SPREAD], 1.0 / belief[SPREAD]
    misfit = distance(state, belief, x, form.features, form.attends) * inverse
    belief[SPREAD] = where(taught, belief[RENEWED] - inverse, spread + growth)
    remaining = where(taught, inverse, 1.0)
    for f in range(form.features):
        belief[MEAN + f] = x[f] - remaining * (x[f] - belief[MEAN + f])
    return spread, inverse, misfit


@kernel
def simulate(known: Known, setup: Setup, agents: Agents, batch: Batch) -> None:
    form = form_of(known, setup, batch)
    features = form.features
    memory, options, _, stage, state = carve(batch, features)
    rates, streak = rates_of(state, features), agents.schedule.streak
    kept = after(memory, 2)
    ahead = RUN if streak == np.inf else 1  # how far the filter may run ahead of the responses
    for first in range(0, len(agents.keys), lane_count(state)):
        seat(batch, first, features)
        begin(state, setup, form)
        for run in range(0, agents.response.shape[1], RUN):
            length = present(agents, first, run, stage, features)
            for head in range(0, length, ahead):
                for i in range(head, min(head + ahead, length)):
                    trial = after(stage, i * (STIMULUS + features))
                    x = after(trial, STIMULUS)
                    trial[LABEL] = feedback(memory, trial[LABEL], 2)
                    spread, _inverse, kept[2 * i] = _filter(state, 0, x, trial[LABEL] == 0.0, form)
                    _spread, inverse, misfit = _filter(state, 1, x, trial[LABEL] == 1.0, form)
                    kept[2 * i], kept[2 * i + 1] = kept[2 * i] - misfit, spread * inverse
                for i in range(head, min(head + ahead, length)):
                    trial = after(stage, i * (STIMULUS + features))
                    gap, ratio = kept[2 * i] * rates[PRECISION], kept[2 * i + 1]
                    odds = odds_against(0, 1, gap, ratio, options, form)
                    chose_one = trial[CHANCE] * rarity(odds, options, form) > 1.0
                    answer(trial, where(chose_one, 1.0, 0.0), memory, streak, 2)
            record(agents, first, run, stage, features)
