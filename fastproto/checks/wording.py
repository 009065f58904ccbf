"""Phrases that several verdicts use."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from fastproto.data.cells import listing

_MOST_NAMED, _MOST_PARAMETERS = 4, 6  # the most subjects and parameters that a sentence lists


def count(number: int, noun: str) -> str:
    """A number with its noun, such as "1 trial" or "1,200 trials"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def and_list(items: Iterable[str], separator: str = ", ", conjunction: str = " and ") -> str:
    """Join items as in a sentence, such as "a, b and c"."""
    *others, last = list(items) or [""]
    return separator.join(others) + conjunction + last if others else last


def beyond_chance(hits: int, subjects: int, chance: float) -> bool:
    """A one-sided binomial test at 1%, where each subject is a hit with probability `chance`."""
    return bool(hits and bdtrc(hits - 1, subjects, min(chance, 1)) < 0.01)


def name_subjects(labels: Sequence[object] | np.ndarray) -> str:
    """A phrase such as "subjects 3, 7", or "12 subjects" if the list would be long."""
    if len(labels) > _MOST_NAMED:
        return count(len(labels), "subject")
    noun = "subjects" if len(labels) > 1 else "subject"
    return f"{noun} {', '.join(map(str, labels))}"


def name_some(labels: np.ndarray, subjects: int) -> str:
    """A phrase such as "2 of 20 subjects (3, 7)", without the labels if there are many."""
    if subjects == 1:
        return name_subjects(labels)
    named = f" ({', '.join(map(str, labels))})" if len(labels) <= _MOST_NAMED else ""
    return f"{len(labels):,} of {subjects:,} subjects{named}"


def name_parameters(table: pd.DataFrame, marked: pd.Series) -> str:
    """List the parameters that have marked rows, as in "log_r, log_q (3 of 20 subjects)"."""
    rows = marked.groupby(table["parameter"], sort=False).agg(["sum", "size"])
    names = [
        f"{name} ({hits:,} of {total:,} subjects)" if total > 1 else str(name)
        for name, hits, total in rows.itertuples()
        if hits
    ]
    return listing(names, _MOST_PARAMETERS, width=None)


def caveat(converged: bool) -> list[str]:
    """The warning to append to a verdict if the fit did not converge, as a list of sentences."""
    failed = "The fit failed its convergence checks, so this result cannot be trusted."
    return [] if converged else [failed]
