"""Catching, by their values, feedback and responses that were read from the wrong columns.

The stimulus predicts a true category from the first trial on. It does not predict correctness, nor
a beginner's choices. To predict a cell is to copy it from the most similar stimulus among the next
few of its series, which works for any category structure, and across a reversal.
"""

import numpy as np

from fastproto.data.cells import listing
from fastproto.data.tables.table import Table
from fastproto.data.trials import ABSENT, CAUTION, Trials
from fastproto.errors import InputError

_LENGTH, _ROWS = 300, 10_000  # trials looked at: the first of each series, and about so many in all
_CANDIDATES = np.arange(48)  # trials among which the most similar is sought
_SURE = 4.0  # standard errors
_FAR_BELOW_CHANCE = 0.6  # times the accuracy of a guess
_CORRECTNESS = "seems to say whether the response was right. "
_PROBLEMS = {
    "feedback": _CORRECTNESS
    + "Name it in correct= or reward=, or name the true category in feedback=.",
    "response": _CORRECTNESS + "Name the category chosen in response= or, with two categories, "
    "name this column in correct= and leave out response=.",
    "reward": "depends on the choice, as a reward does and a category cannot. Name it in reward=, "
    "or in correct= if it says right or wrong.",
    "correct": "seems to hold the true category. Name it in feedback=.",
    "both": "seems to hold the choices, and the response column the true category: the stimulus "
    "predicts that one better, from the first trial on. Swap feedback= and response=.",
}


def check_columns(table: Table, trials: Trials) -> None:
    """Refuse the columns named as feedback (or `correct`) and response, or add a caution."""
    option = "correct" if table.named["correct"] else "feedback"
    (feedback,), (response,) = table.named[option], table.named["response"]
    series = np.cumsum(trials.restart) - 1
    rows = np.flatnonzero((trials.answer_key != ABSENT) & (trials.column("response") != ABSENT))
    rows = rows[rows - np.flatnonzero(trials.restart)[series[rows]] < _LENGTH]
    rows = rows[(series[rows] - series[rows[:1]]) % (1 + len(rows) // _ROWS) == 0]
    if len(rows) < 16 or table.trusts(feedback) or table.trusts(response):
        return
    key, chosen, series = trials.answer_key[rows], trials.column("response")[rows], series[rows]
    first, end = (np.searchsorted(series, series, side)[:, None] for side in ("left", "right"))
    place, length = np.arange(len(rows))[:, None] - first, end - first
    early, several = -np.log1p(place[:, 0]), len(np.unique(trials.owner[rows])) > 2
    binary, wrong = len(trials.layout.categories) == 2, key != chosen

    def report(problem: str, *, sure: bool) -> None:
        name = response if problem == "response" else feedback
        text = f"{name!r} {_PROBLEMS[problem]} If it is named rightly, pass trust={name!r}."
        if sure:
            raise InputError(f"{table.name}: {text}")
        table.notes.append(CAUTION + text)

    if trials.stimuli is not None:
        features = trials.stimuli[trials.column("stimulus")[rows]]
        following = first + (place + 1 + _CANDIDATES % np.maximum(length - 1, 1)) % length
        near = _most_similar(features, following)
        implied = key ^ chosen  # the category, if the key is really correctness
        steady = np.mean(implied == implied[near]) > min(0.8, np.mean(key == key[near]))
        gain, own_gain = ((x == x[near]) - (x == x[following.T]).mean(0) for x in (implied, key))
        if binary and steady and min(_z(gain), _z(gain - own_gain)) > _SURE:
            report(option, sure=True)
        slips = chosen != chosen[near]
        if option == "feedback" and _z(1.0 * (key != key[near]) - slips) > _SURE:
            # A maximiser is steadier than the feedback too, but errors then fall only as far as
            # the responses change. Several people who never once change theirs get a caution.
            late = _most_similar(features, end - 1 - _CANDIDATES % length)
            gap, flawless = 1.0 * wrong - (chosen != chosen[late]), several and not slips.any()
            if (sure := _trend(gap, early) > _SURE) or flawless:
                report("both", sure=sure)
        if binary and option == "feedback":
            # A choice can only agree with a category. It goes with a reward for some stimuli, and
            # against it for the others.
            agreement = _association(trials.column("stimulus")[rows], key, chosen)
            if min(agreement.max(), -agreement.min()) > _SURE:
                report("reward", sure=True)
    for role, own, other in ((option, key, chosen), ("response", chosen, key)):
        # Correctness is lopsided whatever its partner holds, and grows more so with practice.
        usual = own == round(own.mean())
        unrelated = binary and max(abs(wrong.mean() - 0.5), abs(other.mean() - 0.5)) < 0.1
        if unrelated and usual.mean() > 0.6 and _z(1.0 * usual - ~wrong) > _SURE:
            report(role, sure=several and _trend(1.0 * ~usual, early) > _SURE)


def check_keys(table: Table, trials: Trials) -> None:
    """Refuse subjects who are so far below chance that their keys must have been exchanged."""
    (name,), categories = table.named["response"], len(trials.layout.categories)
    judged = (trials.answer_key != ABSENT) & (trials.response != ABSENT)
    owner, key, chosen = (
        x[judged] for x in (trials.owner, trials.answer_key, trials.column("response"))
    )
    subjects = trials.n_subjects
    keys, choices = (
        np.bincount(owner * categories + x, minlength=subjects * categories).reshape(subjects, -1)
        for x in (key, chosen)
    )
    count = np.maximum(keys.sum(axis=1), 1)
    chance = (keys * choices).sum(axis=1) / count**2
    accuracy = np.bincount(owner, key == chosen, subjects) / count
    z = (accuracy - chance) / np.sqrt(np.maximum(chance * (1 - chance), 1e-9) / count)
    low = accuracy < _FAR_BELOW_CHANCE * chance
    if table.trusts(name) or not np.any(low & (z < -np.sqrt(_SURE**2 + 2 * np.log(subjects)))):
        return
    low = (accuracy < chance) & (z < -3)
    way_out = (
        f"swap_responses_where={_rows_of(table, trials, low, z > 3)!r}"
        if categories == 2
        else "if and else in derive="
    )
    raise InputError(
        f"{table.name}: {name!r} is far below chance, at {accuracy[low].mean():.0%} correct, for "
        f"subject {listing(trials.subjects[low], 40)}, as if their keys were exchanged. Check who "
        f"had which keys, and recode them with {way_out}. If it is right, pass trust={name!r}."
    )


def _rows_of(table: Table, trials: Trials, low: np.ndarray, high: np.ndarray) -> str:
    """A filter on the column that divides the `low` subjects [J] from the `high`, or an example."""
    found = []
    for name, column in trials.with_columns({}).items() if high.any() else ():
        ours, theirs = column[low[trials.owner]], column[high[trials.owner]]
        if (
            column.nunique(dropna=False) == 2
            and ours.nunique() == 1
            and not theirs.isin(ours).any()
        ):
            found.append(f"`{name}` == {ours.tolist()[0]!r}")
    return found[0] if len(found) == 1 else f"{(table.named['subject'] or ['file'])[0]} in [...]"


def _association(group: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[groups] the correlation of two arrays of 0 and 1 within each group, in standard errors."""
    n, x, y, both = (np.bincount(group, w) for w in (None, first, second, first * second))
    return np.asarray(
        (n * both - x * y) * np.sqrt(n / np.maximum(1.0 * x * (n - x) * y * (n - y), 1))
    )


def _most_similar(features: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """[n] each row's nearest among its [n, k] candidates. Ties go to the first."""
    scaled = features / np.maximum(features.std(axis=0), 1e-300)
    distance = sum((values[candidates] - values[:, None]) ** 2 for values in scaled.T)
    return np.asarray(candidates[np.arange(len(features)), np.argmin(distance, axis=1)])


def _z(differences: np.ndarray) -> float:
    """How far their mean is above zero, in standard errors."""
    return float(differences.sum() / np.sqrt(1 + np.sum(differences**2)))


def _trend(values: np.ndarray, weight: np.ndarray) -> float:
    """How much `values` rise with `weight`, in standard errors."""
    weight = weight - weight.mean()
    return float(values @ weight / np.sqrt(1e-9 + values.var() * weight @ weight))
