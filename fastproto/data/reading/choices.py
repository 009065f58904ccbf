"""Feedback and responses, as codes into one list of categories."""

import re
from collections.abc import Sequence

import numpy as np

from fastproto import limits
from fastproto.data.cells import label_key, listing
from fastproto.data.reading.correctness import check_not_correctness
from fastproto.data.reading.table import Table, recoded, tally
from fastproto.data.trials import ABSENT
from fastproto.errors import InputError

_MOST_SPELLINGS = 20_000  # of all categories and stray keys together
_TELLING_RESPONSES = 10  # per category: with so many, one that nobody chose is suspect
_RARE = 3  # times fewer trials than the average category has


def read_choices(
    table: Table,
    *,
    feedback: str | None,
    response: str | None,
    withheld: np.ndarray,
    categories: Sequence[str],
    strays_are_missing: bool,
) -> tuple[tuple[str, ...], np.ndarray | None, np.ndarray | None]:
    """The categories, and the [N] feedback and response codes. `withheld` rows gave no feedback."""
    given, shown, answered = bool(categories), None, None
    for name in filter(None, (feedback, response)):
        _require_few_spellings(table, name)
    if feedback and response and not given:
        check_not_correctness(table, "feedback", feedback, response)
        check_not_correctness(table, "response", response, feedback)
    if feedback:
        codes, labels = table.labels(feedback)
        codes[withheld] = ABSENT
        categories = categories or _seen(table, feedback, codes, labels)
        shown = recoded(codes, labels, categories)
        if (bad := (shown == ABSENT) & (codes != ABSENT)).any():
            problem = f"is not among the categories {listing(categories)}"
            way_out = "Add it to categories=, or list it in missing= if it means no feedback."
            table.refuse(bad, feedback, problem, way_out)
    if response:
        codes, labels = table.labels(response)
        if strays_are_missing and not categories:
            raise InputError("other_responses='missing' needs feedback= or categories=.")
        categories = categories or _seen(table, response, codes, labels)
        answered = recoded(codes, labels, categories)
        if (bad := (answered == ABSENT) & (codes != ABSENT)).any():
            problem = f"is not among the categories {listing(categories)}"
            if (answered == ABSENT).all():
                way_out = (
                    "No response is. Responses and feedback must use the same labels, and "
                    "feedback= must hold the true category, not whether the response was right."
                )
                table.refuse(bad, response, problem, way_out)
            chosen = tally(answered, len(categories))
            if not given and not chosen.all() and np.sum(bad) >= _TELLING_RESPONSES:
                way_out = (
                    f"{categories[int(chosen.argmin())]} is never a response, so the two columns "
                    "seem to use different labels. Recode one, or confirm them in categories=."
                )
                table.refuse(bad, response, problem, way_out)
            if not strays_are_missing:
                way_out = (
                    "Pass other_responses='missing' to count stray keys as missed responses, or "
                    "list all the categories in categories=."
                )
                table.refuse(bad, response, problem, way_out)
            strays = listing(labels[code] for code in np.unique(codes[bad]))
            table.notes.append(f"other responses counted as missed: {bad.sum():,} ({strays})")
    if feedback and shown is not None and answered is not None and not given:
        _check_unchosen(table, feedback, categories, shown, answered)
        _check_shared_code(table, feedback, len(categories), shown, answered)
    return tuple(categories), shown, answered


def _require_few_spellings(table: Table, name: str) -> None:
    if (count := table.n_distinct(name)) > _MOST_SPELLINGS:
        raise InputError(
            f"{table.place(0, name)} and below: {count:,} different values, and the limit is "
            f"{limits.CATEGORIES} categories. Check that this is the column meant."
        )


def _seen(table: Table, name: str, codes: np.ndarray, labels: list[str]) -> list[str]:
    seen = [labels[code] for code in np.flatnonzero(tally(codes, len(labels)))]
    if not 2 <= len(seen) <= limits.CATEGORIES:
        raise InputError(
            f"{table.place(0, name)} and below: expected 2 to {limits.CATEGORIES} categories; "
            f"found {len(seen):,} ({listing(seen)}). Check the column, or list them in categories=."
        )
    return seen


def _check_unchosen(
    table: Table, name: str, categories: Sequence[str], shown: np.ndarray, answered: np.ndarray
) -> None:
    """Feedback that is never a response is usually a typing slip or a code for no feedback."""
    chosen = tally(answered, len(categories))
    letters = [re.sub(r"\W", "", label_key(label)) for label in categories]
    # A label that is shown only once is suspect sooner.
    needed = _TELLING_RESPONSES * np.where(tally(shown, len(chosen)) > 1, len(chosen), 1)
    for code in np.flatnonzero(chosen == 0).tolist():
        if len(categories) > 2 and (
            chosen.sum() >= needed[code] or letters.count(letters[code]) > 1
        ):
            table.refuse(
                shown == code,
                name,
                "is given as feedback but never as a response",
                "Correct it, list it in missing= if it means no feedback, or confirm it by "
                "listing all the categories in categories=.",
            )
        table.notes.append(f"category {categories[code]} is never a response")


def _check_shared_code(
    table: Table, name: str, categories: int, shown: np.ndarray, answered: np.ndarray
) -> None:
    """A rare label that is the feedback just where it is the response is a code for timeouts."""
    if categories > 2:
        together = tally(shown[shown == answered], categories)
        alone = tally(shown, categories) + tally(answered, categories) - 2 * together
        rare = together * categories * _RARE < np.sum(shown != ABSENT)
        for code in np.flatnonzero((together > 0) & (alone == 0) & rare & alone.any()):
            table.refuse(
                shown == code,
                name,
                "is rare, and is the feedback on just the rows where it is the response",
                "List it in missing= if it marks a missed trial, or confirm it by listing all the "
                "categories in categories=.",
            )
