"""The phrases that the checks' verdicts share."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import bdtrc

_MOST_NAMED, _MOST_PARAMETERS = 4, 6  # subjects, and parameters, that a sentence names


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def beyond_chance(hits: int, subjects: int, chance: float) -> bool:
    """Whether so many hits come less than once in 100 times, if each subject has this chance."""
    return bool(hits and bdtrc(hits - 1, subjects, min(chance, 1)) < 0.01)


def name_subjects(labels: Sequence[object] | np.ndarray) -> str:
    """Such as "subjects 3, 7", or just "12 subjects" where a list would be long."""
    if len(labels) > _MOST_NAMED:
        return count(len(labels), "subject")
    return f"subject{'s' * (len(labels) > 1)} {', '.join(map(str, labels))}"


def name_some(labels: np.ndarray, subjects: int) -> str:
    """Such as "2 of 20 subjects (3, 7)", without the labels where they are many."""
    if subjects == 1:
        return name_subjects(labels)
    named = f" ({', '.join(map(str, labels))})" * (len(labels) <= _MOST_NAMED)
    return f"{len(labels):,} of {subjects:,} subjects{named}"


def name_parameters(table: pd.DataFrame, marked: pd.Series) -> str:
    """The parameters with marked rows, such as "log_r, log_q (3 of 20 subjects)"; or ""."""
    rows = marked.groupby(table["parameter"], sort=False).agg(["sum", "size"])
    names = [
        f"{name}" + f" ({hits:,} of {total:,} subjects)" * (total > 1)
        for name, hits, total in rows.itertuples()
        if hits
    ]
    more = len(names) - _MOST_PARAMETERS
    return ", ".join(names[:_MOST_PARAMETERS]) + f" and {more:,} more" * (more > 0)


def caveat(converged: bool) -> list[str]:
    """The sentence owed by a check that rests on the draws of a failed fit."""
    failed = "The fit failed its convergence checks, so this result cannot be trusted."
    return [] if converged else [failed]
