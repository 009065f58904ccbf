"""Statistical checks that the feedback and the responses were read from the right columns.

The stimulus predicts a true category from the first trial on. It does not predict correctness, nor
a beginner's choices. Prediction is by the nearest neighbour among the next few trials of a series,
which works for any category structure, and across a reversal.
"""

import numpy as np

from fastproto.data.cells import label_key, listing
from fastproto.data.reading.choices import VERDICTS
from fastproto.data.tables.table import Table
from fastproto.data.trials import ABSENT, Trials

_TRIALS_PER_SERIES, _MAX_ROWS = 300, 10_000  # the size of the sample that is checked
_OFFSETS = np.arange(48)  # of the trials among which the nearest neighbour is sought
_Z_THRESHOLD = 4.0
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
    """Refuse, or caution against, the columns named as feedback (or `correct`) and response."""
    option = "correct" if table.named["correct"] else "feedback"
    (feedback,), (response,) = table.named[option], table.named["response"]
    series = np.cumsum(trials.restart) - 1
    rows = np.flatnonzero((trials.answer_key != ABSENT) & (trials.column("response") != ABSENT))
    rows = rows[rows - np.flatnonzero(trials.restart)[series[rows]] < _TRIALS_PER_SERIES]
    rows = rows[(series[rows] - series[rows[:1]]) % (1 + len(rows) // _MAX_ROWS) == 0]
    if len(rows) < 16 or table.trusts(feedback) or table.trusts(response):
        return
    key = trials.answer_key[rows]
    chosen = trials.column("response")[rows]
    series = series[rows]
    first, end = (np.searchsorted(series, series, side)[:, None] for side in ("left", "right"))
    position, length = np.arange(len(rows))[:, None] - first, end - first
    earliness = -np.log1p(position[:, 0])
    is_group = len(np.unique(trials.owner[rows])) > 2
    is_binary, wrong = len(trials.layout.categories) == 2, key != chosen
    columns = {option: key, "response": chosen}  # those that could still be correctness

    def report(problem: str, *, is_certain: bool = True) -> None:
        name = response if problem == "response" else feedback
        table.suspect(name, _PROBLEMS[problem], is_certain=is_certain)

    if trials.layout.features:
        features = trials.column("stimuli")[trials.column("stimulus")[rows]]
        following = first + (position + 1 + _OFFSETS % np.maximum(length - 1, 1)) % length
        neighbour = _nearest(features, following)

        def gain(x: np.ndarray) -> np.ndarray:
            """[n] how much better the nearest neighbour predicts x than any nearby trial does."""
            return np.asarray((x == x[neighbour]) - (x == x[following.T]).mean(0))

        # If either of two binary columns is correctness, their XOR is the column that is missing.
        # That is then the most predictable of the three, and correctness is the least.
        implied = key ^ chosen
        implied_gain, key_gain = gain(implied), gain(key)
        is_stable = np.mean(implied == implied[neighbour]) > min(
            0.8, np.mean(key == key[neighbour])
        )
        z = min(_z(implied_gain), _z(implied_gain - key_gain))
        if is_binary and is_stable and z > _Z_THRESHOLD:
            report("response" if _z(key_gain - gain(chosen)) > 2 else option)
        changes = chosen != chosen[neighbour]
        if option == "feedback" and _z(1.0 * (key != key[neighbour]) - changes) > _Z_THRESHOLD:
            # A maximiser is also more predictable than the feedback, but errors then fall only as
            # far as the responses change. A group whose responses never change gets a caution.
            late = _nearest(features, end - 1 - _OFFSETS % length)
            unexplained = 1.0 * wrong - (chosen != chosen[late])
            falls = _trend(unexplained, earliness) > _Z_THRESHOLD
            if falls or (is_group and not changes.any()):
                report("both", is_certain=falls)
        if is_binary and option == "feedback":
            # A choice correlates positively with a category. Its correlation with a reward is
            # positive for some stimuli and negative for others.
            association = _association(trials.column("stimulus")[rows], key, chosen)
            if min(association.max(), -association.min()) > _Z_THRESHOLD:
                report("reward")
        columns = {x: y for x, y in columns.items() if _z(gain(y) - implied_gain) < _Z_THRESHOLD}
    labels = set(map(label_key, trials.layout.categories))
    if not (is_binary and labels <= {*VERDICTS, "2"} and _is_at_chance(key, chosen)):
        return
    for role, values in columns.items():
        # As read, people ignore the category. If this column is correctness, they are accurate.
        # One person may really keep to one key, but a group hardly does. Categories often do have
        # unequal base rates, but those do not grow with practice.
        is_mode = values == round(values.mean())
        other = key ^ chosen ^ values
        is_skewed = is_mode.mean() > max(0.6, other.mean(), 1 - other.mean())
        if is_skewed and _z(1.0 * is_mode - ~wrong) > _Z_THRESHOLD:
            grows = _trend(1.0 * ~is_mode, earliness) > _Z_THRESHOLD
            report(role, is_certain=is_group and (role == "response" or grows))


def _is_at_chance(key: np.ndarray, chosen: np.ndarray) -> bool:
    """Whether two binary columns agree about as often as they would if they were independent."""
    chance = key.mean() * chosen.mean() + (1 - key.mean()) * (1 - chosen.mean())
    return bool(abs(np.mean(key == chosen) - chance) < 0.1)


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
    if not np.any(low & (z < -np.sqrt(_Z_THRESHOLD**2 + 2 * np.log(subjects)))):
        return
    low = (accuracy < chance) & (z < -3)
    advice = (
        f"swap_responses_where={_separating_filter(table, trials, low, z > 3)!r}"
        if categories == 2
        else "if and else in derive="
    )
    table.suspect(
        name,
        f"is far below chance, at {accuracy[low].mean():.0%} correct, for subject "
        f"{listing(trials.subjects[low], 40)}, as if their keys were exchanged. Check who had "
        f"which keys, and recode them with {advice}.",
    )


def _separating_filter(table: Table, trials: Trials, low: np.ndarray, high: np.ndarray) -> str:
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


def _nearest(features: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """[n] each row's nearest neighbour among its [n, k] candidates. Ties go to the first."""
    scaled = features / np.maximum(features.std(axis=0), 1e-300)
    distance = sum((values[candidates] - values[:, None]) ** 2 for values in scaled.T)
    return np.asarray(candidates[np.arange(len(features)), np.argmin(distance, axis=1)])


def _z(differences: np.ndarray) -> float:
    """The z statistic of their mean."""
    return float(differences.sum() / np.sqrt(1 + np.sum(differences**2)))


def _trend(values: np.ndarray, weight: np.ndarray) -> float:
    """The z statistic of the correlation of `values` with `weight`."""
    weight = weight - weight.mean()
    return float(values @ weight / np.sqrt(1e-9 + values.var() * weight @ weight))
