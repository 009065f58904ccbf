"""Feedback and responses, as codes into one list of categories."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastproto import limits
from fastproto.data.cells import label_key, listing
from fastproto.data.tables.table import Table, is_rare, recoded, tally
from fastproto.data.trials import ABSENT
from fastproto.errors import InputError

_TELLING_RESPONSES = 10  # per category: with so many, one that nobody chose is suspect
_RARE = 3  # times fewer trials than the average category has
_RIGHT = ("1", "correct", "right", "yes")
_VERDICTS = (*_RIGHT, "0", "-1", "incorrect", "wrong", "no", "error")
_WITH_MORE_CATEGORIES = {
    "correct": "Otherwise name the true category in feedback= and the choice in response=, with "
    "minimal_feedback=True if people were told only right or wrong.",
    "swap_responses_where": "Otherwise recode the responses with if and else in derive=.",
}
_CONFIRM = "or confirm it by listing all the categories in categories=."
_COUNT_AS_MISSED = "Pass other_responses='missing' to count stray keys as missed responses,"
_USE_CORRECT = (
    "If the feedback says whether the response was right, name it in correct= instead, or if it is "
    "what the choice paid, in reward=."
)


def read_choices(
    table: Table,
    withheld: np.ndarray,
    swapped: np.ndarray | None,
    given: Sequence[str],
    other_responses: str,
) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The categories, if none are `given`, and the [N] feedback, category and response of `Trials`.

    The `withheld` rows gave no feedback, so they may list anything: what is no category is absent.
    In the `swapped` rows, each of two responses stands for the other.
    """
    named, categories, arrays = table.named, given, {}
    for feedback in named["feedback"]:
        codes, labels = table.labels(feedback, most=limits.CATEGORIES)
        categories = categories or _categories_in(table, feedback, codes[~withheld], labels)
        key = arrays["feedback"] = recoded(codes, labels, categories)
        bad = (key == ABSENT) & (codes != ABSENT) & ~withheld
        way_out = "Add it to categories=, or list it in missing= if it means no feedback."
        table.refuse(bad, feedback, f"is not among the categories {listing(categories)}", way_out)
    for response in named["response"]:
        codes, labels = table.labels(response, most=limits.CATEGORIES)
        usual = codes
        if other_responses == "missing" and not categories:
            if not named["correct"]:
                raise InputError("other_responses='missing' needs feedback= or categories=.")
            counts = tally(codes, len(labels))  # stray keys are far rarer than the second choice
            usual = np.flatnonzero(counts * _RARE >= np.sort(counts)[-2:].min(initial=len(codes)))
        categories = categories or _categories_in(table, response, usual, labels)
        answered = arrays["response"] = recoded(codes, labels, categories)
        if (bad := (answered == ABSENT) & (codes != ABSENT)).any():
            problem = f"is not among the categories {listing(categories)}"
            if way_out := _mismatch(answered, bad, categories, bool(given)):
                table.refuse(bad, response, problem, f"{way_out} {_recode(response, labels)}")
            if other_responses == "error":
                table.refuse(bad, response, problem, f"{_COUNT_AS_MISSED} {_CONFIRM}")
            strays = listing(labels[code] for code in np.unique(codes[bad]))
            table.notes.append(f"other responses counted as missed: {bad.sum():,} ({strays})")
        _check_withheld_responses(table, response, categories, answered)
        if (named["reward"] or named["outcomes"]) and not (given or named["feedback"]):
            table.refuse(
                is_rare(answered, len(categories)) & (len(categories) > 2),
                response,
                f"is far rarer than the other options ({listing(categories)})",
                "List the real ones in categories=, with other_responses='missing' for stray keys.",
            )
        if swapped is not None:
            answered = arrays["response"] = _exchanged(
                answered, swapped, categories, "swap_responses_where"
            )
    for correct in named["correct"]:
        # Of two categories, a verdict gives the right one from the choice, or the choice from it.
        known, implied = ("response", "feedback") if named["response"] else ("feedback", "response")
        verdict = _verdicts(table, correct, arrays[known] != ABSENT)
        other = _exchanged(arrays[known], verdict == 0, categories, "correct")
        arrays[implied] = np.where(verdict != ABSENT, other, ABSENT)
        key = arrays["feedback"]
    if withheld.any() and "feedback" in arrays:
        arrays |= {"category": key, "feedback": np.where(withheld, ABSENT, key)}
    if named["feedback"] and named["response"] and not given:
        _check_false_categories(table, feedback, categories, arrays["feedback"], answered)
    return tuple(categories), arrays


def read_answer_key(
    table: Table, name: str, categories: Sequence[str], withheld: np.ndarray
) -> np.ndarray:
    """[N] the true categories, from a column of their own. `withheld` is as in `read_choices`."""
    codes, labels = table.labels(name, most=limits.CATEGORIES)
    key = recoded(codes, labels, categories)
    bad = (key == ABSENT) & (codes != ABSENT) & ~withheld
    way_out = "Use the responses' labels, or list it in missing= if it means no right answer."
    table.refuse(bad, name, f"is not among the categories {listing(categories)}", way_out)
    if (key == ABSENT).all():
        raise InputError(f"{table.name}: {name!r} holds no category. Check category=.")
    return key


def _mismatch(answered: np.ndarray, bad: np.ndarray, categories: Sequence[str], given: bool) -> str:
    """What to say if the `bad` responses are too many to be stray keys, and else nothing."""
    chosen = tally(answered, len(categories))
    unchosen = not chosen.all() and bad.sum() >= _TELLING_RESPONSES
    verdicts = [*map(label_key, categories)] == ["0", "1"] and bad.mean() > 1 / 3
    if chosen.any() and (given or not (unchosen or verdicts)):
        return ""
    never = f"{categories[int(chosen.argmin())]} is never a response. " * bool(unchosen)
    return f"{never}The two columns seem to use different labels. {_USE_CORRECT}"


def _recode(name: str, labels: Sequence[str]) -> str:
    expression = f"'A' if {name} == {labels[0]!r} else 'B' if {name} == {labels[-1]!r} else None"
    return (
        "If the responses are keys, give each the label of its category, as in "
        f"derive={ {'chosen': expression} } with response='chosen'."
    )


def _categories_in(table: Table, name: str, codes: np.ndarray, labels: list[str]) -> list[str]:
    """The `labels` that occur among the column's `codes`."""
    seen = [labels[code] for code in np.flatnonzero(tally(codes, len(labels)))]
    if not 2 <= len(seen) <= limits.CATEGORIES:
        way_out = "Check the column, or list them in categories=."
        if len(seen) == 1 and np.any(codes == ABSENT):
            way_out = f"If an empty cell is the other one, pass fill={ {name: 'none'} }. {way_out}"
        raise InputError(
            f"{table.place(0, name)} and below: expected 2 to {limits.CATEGORIES} categories; "
            f"found {len(seen):,} ({listing(seen)}). {way_out}"
        )
    return seen


def _exchanged(
    codes: np.ndarray, rows: np.ndarray, categories: Sequence[str], option: str
) -> np.ndarray:
    """[N] the other of two categories in these `rows`."""
    if len(categories) != 2:
        way_out = _WITH_MORE_CATEGORIES[option]
        raise InputError(
            f"{option}= applies only where there are two categories; found {listing(categories)}. "
            f"For stray keys, pass other_responses='missing'. {way_out}"
        )
    return np.where(rows & (codes != ABSENT), 1 - codes, codes)


def _verdicts(table: Table, name: str, judged: np.ndarray) -> np.ndarray:
    """[N] 1 for right, 0 for wrong and otherwise `ABSENT`. Only the `judged` rows need be clear."""
    codes, labels = table.labels(name, most=limits.CATEGORIES)
    word = np.where(judged, recoded(codes, labels, _VERDICTS), ABSENT)
    way_out = (
        f"Say which value is right, as in derive={{'right': \"{name} == 'hit'\"}} with "
        "correct='right', or name a column of points in reward=. Only a code for no feedback "
        "belongs in missing=."
    )
    bad = (word == ABSENT) & (codes != ABSENT) & judged
    table.refuse(bad, name, "says neither right nor wrong", way_out)
    if np.any(word == _VERDICTS.index("0")):
        way_out = "Give the one that means no feedback in missing={column: code}."
        table.refuse(word == _VERDICTS.index("-1"), name, "and 0 could both mean wrong", way_out)
    known, right = word != ABSENT, word < len(_RIGHT)
    taken = table.codes.get(table.find(name), set()) & {"1", "0", "-1"}
    if taken and ("1" in taken or right[known].all()):
        raise InputError(
            f"missing= takes {min(taken)} out of {name!r}, where it is a verdict, so those trials "
            "would teach nothing. Give the code for its own column: missing={column: codes}."
        )
    if right[known].sum() < 0.45 * known.sum() - 2 * np.sqrt(known.sum()):
        problem = "puts people far below chance, so the column seems to mark errors"
        way_out = f"Use derive={{'right': '1 - {name}'}} with correct='right'."
        table.doubt(known & ~right, name, problem, way_out)
    return np.where(known, right, ABSENT)


def _check_withheld_responses(
    table: Table, name: str, categories: Sequence[str], answered: np.ndarray
) -> None:
    """Refuse empty cells that stand for the one category that is never chosen, as in go/no-go."""
    empty = table.column(name).isna().to_numpy()
    unchosen = np.flatnonzero(tally(answered, len(categories)) == 0)
    if len(unchosen) == 1 and empty.sum() >= max(_TELLING_RESPONSES, len(empty) / 20):
        label = categories[unchosen[0]]
        problem = f"would count as missed, yet {label} is never a response"
        way_out = (
            f"If withholding the response was the way to choose it, pass fill={ {name: label} }."
        )
        table.doubt(empty, name, problem, way_out)


def _check_false_categories(
    table: Table, name: str, categories: Sequence[str], shown: np.ndarray, answered: np.ndarray
) -> None:
    """Refuse a third label that is a typing slip, or a code for no feedback or for a timeout."""
    count = len(categories)
    taught, chosen = tally(shown, count), tally(answered, count)
    together = tally(shown[shown == answered], count)
    alone = taught + chosen - 2 * together
    letters = [re.sub(r"\W", "", label_key(label)) for label in categories]
    for code, label in enumerate(categories):
        problem = None
        if not chosen[code]:
            table.notes.append(f"category {label} is never a response")
            telling = _TELLING_RESPONSES * (count if taught[code] > 1 else 1)
            if chosen.sum() >= telling or letters.count(letters[code]) > 1:
                problem = "is given as feedback but never as a response"
        elif alone.any() and not alone[code] and taught[code] * count * _RARE < taught.sum():
            problem = "is rare, and is the feedback on just the rows where it is the response"
        if problem and count > 2:
            way_out = f"Correct it, list it in missing= if it means no feedback, {_CONFIRM}"
            table.refuse(shown == code, name, problem, way_out)
