"""Feedback and responses, as codes into one list of categories."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastproto import limits
from fastproto.data.cells import label_key, listing
from fastproto.data.tables.table import Table, count_codes, is_rare, recode
from fastproto.data.trials import ABSENT
from fastproto.errors import InputError

_MIN_RESPONSES = 10  # per category, before a category that nobody chose is suspicious
_RARITY = 3  # a rare category has this many times fewer trials than the average one
_RIGHT = ("1", "correct", "right", "yes")
VERDICTS = (*_RIGHT, "0", "-1", "incorrect", "wrong", "no", "error")
_ADVICE_FOR_MORE_CATEGORIES = {
    "correct": "Otherwise name the true category in feedback= and the choice in response=, with "
    "minimal_feedback=True if people were told only right or wrong.",
    "swap_responses_where": "Otherwise recode the responses with if and else in derive=.",
}
_CONFIRM = "or confirm it by listing all the categories in categories=."


def read_choices(
    table: Table,
    withheld: np.ndarray,
    swapped: np.ndarray | None,
    given: Sequence[str],
    other_responses: str,
) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Return the categories, and the [N] arrays feedback, category and response of `Trials`.

    The categories are inferred from the data unless they are `given`.

    The `withheld` rows gave no feedback, so a label there that is not a category is absent. In the
    `swapped` rows, each of two responses stands for the other.
    """
    named, categories, arrays = table.named, given, {}
    for feedback in named["feedback"]:
        categories = categories or _categories_in(table, feedback, ~withheld)
        advice = "Add it to categories=, or list it in missing= if it means no feedback."
        arrays["feedback"] = table.encode(feedback, categories, "categories", advice, ~withheld)
    for response in named["response"]:
        categories = categories or _response_categories(table, response, other_responses)
        arrays["response"] = _responses(table, response, categories, bool(given), other_responses)
        if swapped is not None:
            arrays["response"] = _flip(
                arrays["response"], swapped, categories, "swap_responses_where"
            )
    for correct in named["correct"]:
        # With two categories, correctness gives the category from the choice, or the reverse.
        known, implied = ("response", "feedback") if named["response"] else ("feedback", "response")
        verdict = _verdicts(table, correct, arrays[known] != ABSENT)
        other = _flip(arrays[known], verdict == 0, categories, "correct")
        arrays[implied] = np.where(verdict != ABSENT, other, ABSENT)
    if withheld.any() and (key := arrays.get("feedback")) is not None:
        arrays |= {"category": key, "feedback": np.where(withheld, ABSENT, key)}
    if named["feedback"] and named["response"] and not given:
        _check_spurious_categories(table, categories, arrays["feedback"], arrays["response"])
    return tuple(categories), arrays


def read_answer_key(
    table: Table, name: str, categories: Sequence[str], withheld: np.ndarray
) -> np.ndarray:
    """[N] the true categories, from a column of their own. `withheld` is as in `read_choices`."""
    advice = "Use the responses' labels, or list it in missing= if it means no right answer."
    key = table.encode(name, categories, "categories", advice, ~withheld)
    if (key == ABSENT).all():
        raise InputError(f"{table.name}: {name!r} holds no category. Check category=.")
    return key


def _categories_in(table: Table, name: str, rows: np.ndarray) -> list[str]:
    """The labels that the column has in these [N] rows."""
    codes, labels = table.labels(name, most=limits.CATEGORIES)
    seen = [labels[code] for code in np.flatnonzero(count_codes(codes[rows], len(labels)))]
    if not 2 <= len(seen) <= limits.CATEGORIES:
        advice = "Check the column, or list them in categories=."
        if len(seen) == 1 and np.any(codes[rows] == ABSENT):
            advice = f"If an empty cell is the other one, pass fill={ {name: 'none'} }. {advice}"
        problem = f"expected 2 to {limits.CATEGORIES} categories; found {len(seen):,}"
        raise table.column_error(name, f"{problem} ({listing(seen)}). {advice}")
    return seen


def _response_categories(table: Table, name: str, other_responses: str) -> list[str]:
    """Infer the categories from the responses, when there is no feedback column."""
    codes, labels = table.labels(name, most=limits.CATEGORIES)
    rows = np.ones(len(table), bool)
    if other_responses == "missing":
        if not table.named["correct"]:
            raise InputError("other_responses='missing' needs feedback= or categories=.")
        counts = count_codes(codes, len(labels))  # stray keys are far rarer than the second choice
        second = np.sort(counts)[-2:].min(initial=len(codes))
        rows = np.isin(codes, np.flatnonzero(counts * _RARITY >= second))
    categories = _categories_in(table, name, rows)
    if (table.named["reward"] or table.named["outcomes"]) and len(categories) > 2:
        problem = f"is far rarer than the other options ({listing(categories)})"
        advice = "List the real ones in categories=, with other_responses='missing' for stray keys."
        table.refuse(is_rare(codes, len(labels)), name, problem, advice)
    return categories


def _responses(
    table: Table, name: str, categories: Sequence[str], are_given: bool, other_responses: str
) -> np.ndarray:
    """[N] the category chosen. `are_given` says whether the user listed the categories."""
    codes, labels = table.labels(name, most=limits.CATEGORIES)
    response = recode(codes, labels, categories)
    counts = count_codes(response, len(categories))
    unchosen = [label for label, count in zip(categories, counts, strict=True) if not count]
    if (other := (response == ABSENT) & (codes != ABSENT)).any():
        problem = f"is not among the categories {listing(categories)}"
        replaces_a_category = bool(unchosen) and other.sum() >= _MIN_RESPONSES
        beside_verdicts = [*map(label_key, categories)] == ["0", "1"] and other.mean() > 1 / 3
        if not counts.any() or (not are_given and (replaces_a_category or beside_verdicts)):
            never = f"{unchosen[0]} is never a response. " if replaces_a_category else ""
            table.refuse(other, name, problem, never + _recoding_advice(table, name, categories))
        if other_responses == "error":
            advice = "Pass other_responses='missing' to count stray keys as missed responses, "
            table.refuse(other, name, problem, advice + _CONFIRM)
        strays = listing(labels[code] for code in np.unique(codes[other]))
        table.notes.append(f"other responses counted as missed: {other.sum():,} ({strays})")
    empty = codes == ABSENT
    if len(unchosen) == 1 and empty.sum() >= max(_MIN_RESPONSES, len(empty) / 20):  # go/no-go
        columns = [*table.named["feedback"], name]
        fill = {x: unchosen[0] for x in columns if not table.contains(x, unchosen[0])}
        problem = f"would count as missed, yet {unchosen[0]} is never a response"
        advice = f"If withholding the response was the way to choose it, pass fill={fill}."
        table.refuse_untrusted(empty, name, problem, advice)
    return response


def _recoding_advice(table: Table, name: str, categories: Sequence[str]) -> str:
    """Advice for responses whose labels are not those of the feedback."""
    codes, labels = table.labels(name)
    commonest = np.sort(np.argsort(-count_codes(codes, len(labels)))[: min(len(categories), 6)])
    pairs = zip(categories, commonest, strict=False)
    expression = "".join(f"{x!r} if {name} == {labels[i]!r} else " for x, i in pairs) + "None"
    return (
        "The two columns seem to use different labels. If the feedback says whether the response "
        "was right, name it in correct= instead, or if it is what the choice paid, in reward=. If "
        "the responses are keys, give each key the category that it stood for, as in "
        f"derive={ {'chosen': expression} } with response='chosen'."
    )


def _flip(
    codes: np.ndarray, rows: np.ndarray, categories: Sequence[str], option: str
) -> np.ndarray:
    """[N] the codes, with the other of two categories in these `rows`."""
    if len(categories) != 2:
        raise InputError(
            f"{option}= applies only where there are two categories; found {listing(categories)}. "
            f"For stray keys, pass other_responses='missing'. {_ADVICE_FOR_MORE_CATEGORIES[option]}"
        )
    return np.where(rows & (codes != ABSENT), 1 - codes, codes)


def _verdicts(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    """[N] 1 for right and 0 for wrong in these `rows`, and otherwise `ABSENT`."""
    advice = (
        f"Say which value is right, as in derive={{'right': \"{name} == 'hit'\"}} with "
        "correct='right', or name a column of points in reward=. Only a code for no feedback "
        "belongs in missing=."
    )
    word = table.encode(name, VERDICTS, "words for right and wrong:", advice, rows)
    word[~rows] = ABSENT
    if np.any(word == VERDICTS.index("0")):
        advice = "Give the one that means no feedback in missing={column: code}."
        table.refuse(word == VERDICTS.index("-1"), name, "and 0 could both mean wrong", advice)
    known, right = word != ABSENT, word < len(_RIGHT)
    removed = table.codes.get(table.find(name), set()) & {"1", "0", "-1"}
    if removed and ("1" in removed or right[known].all()):
        raise InputError(
            f"missing= takes {min(removed)} out of {name!r}, where it is a verdict, so those "
            "trials would teach nothing. Give the code for its own column: missing={column: codes}."
        )
    if right[known].sum() < 0.45 * known.sum() - 2 * np.sqrt(known.sum()):
        problem = "puts people far below chance, so the column seems to mark errors"
        derive = {"right": f"{name} == {VERDICTS[word[known & ~right][0]]!r}"}
        advice = f"Use derive={derive} with correct='right'."
        table.refuse_untrusted(known & ~right, name, problem, advice)
    return np.where(known, right, ABSENT)


def _check_spurious_categories(
    table: Table, categories: Sequence[str], feedback: np.ndarray, response: np.ndarray
) -> None:
    """Refuse a third label that is a typing error, or a code for no feedback or for a timeout."""
    count = len(categories)
    shown, chosen = count_codes(feedback, count), count_codes(response, count)
    unpaired = shown + chosen - 2 * count_codes(feedback[feedback == response], count)
    letters = [re.sub(r"\W", "", label_key(label)) for label in categories]
    for code, label in enumerate(categories):
        problem = None
        if not chosen[code]:
            table.notes.append(f"category {label} is never a response")
            enough = _MIN_RESPONSES * (count if shown[code] > 1 else 1)
            if chosen.sum() >= enough or letters.count(letters[code]) > 1:
                problem = "is given as feedback but never as a response"
        elif unpaired.any() and not unpaired[code] and shown[code] * count * _RARITY < shown.sum():
            problem = "is rare, and is the feedback on just the rows where it is the response"
        if problem and count > 2:
            advice = f"Correct it, list it in missing= if it means no feedback, {_CONFIRM}"
            table.refuse(feedback == code, table.named["feedback"][0], problem, advice)
