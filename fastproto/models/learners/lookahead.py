"""A probe of a whole-array learner, whose evidence could read what the person did not yet know."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastproto.data.trials import ABSENT, Trials
from fastproto.errors import InputError

_SUBJECTS, _TRIALS, _VALUES = 2, 24, 3


def require_no_lookahead(learner: Any, trials: Trials) -> None:
    """Refuse evidence of a wrong shape, or that moves with responses or feedback yet to come."""
    few = trials.take(np.argsort(-trials.counts, kind="stable")[:_SUBJECTS]).head(_TRIALS)
    space, categories = learner.space(few.layout), len(few.layout.categories)
    points = space.prior_points[:_VALUES]
    values = space.constrain(np.broadcast_to(points, (few.n_subjects, *points.shape)))
    title, shape = f"The evidence of the {learner.name} model", (_VALUES, len(few), categories)

    def evidence(**changes: Any) -> np.ndarray:
        found = learner.evidence(replace(few, **changes), values, _VALUES)
        if np.shape(found) != shape:
            raise InputError(
                f"{title} must have the shape [n, N, K], here {shape}; got {np.shape(found)}."
            )
        return np.array(found, float)

    def moves(rows: Any, **changes: Any) -> bool:
        return not np.allclose(evidence(**changes)[:, rows], usual[:, rows], equal_nan=True)

    usual, feedback, response = evidence(), few.column("feedback"), few.column("response")
    for other in ((response + 1) % categories, np.full(len(few), ABSENT)):
        if moves(slice(None), response=other):
            raise InputError(
                f"{title} reads the responses. A learner that depends on its own responses must "
                "be a StepLearner, with after_response."
            )
    for t in range(int(few.counts.max())):
        columns = {"feedback": feedback} | (
            {} if few.category is None else {"category": few.category}
        )
        later = {
            k: np.where(few.position >= t, (x + 1) % categories, x) for k, x in columns.items()
        }
        if moves(few.position <= t, **later):
            raise InputError(
                f"{title} on trial {t + 1} or before depends on the feedback of that trial or a "
                "later one, which the person had not yet seen. Choose first, and then update."
            )
