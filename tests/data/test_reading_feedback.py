"""Reading right-or-wrong and absent feedback, and refusing columns that only resemble feedback."""

import numpy as np
import pandas as pd
import pytest

import fastproto as fp
from tests.support.study_files import assert_same, edited, read, study

# Each kind of person's chance of picking the likelier category, by trials since the last reversal.
PEOPLE = {
    "guesser": lambda since: 0.5,
    "learner": lambda since: 0.9 - 0.4 * np.exp(-since / 30),
    "learning maximiser": lambda since: 1 - 0.5 * np.exp(-since / 4),
    "practised maximiser": lambda since: 1.0,
    "tiring": lambda since: 1 - since / 400,
}


def experiment(people="learner", *, n=12, validity=1.0, reversal=200, continuous=False):
    """Categories 0 and 1, counterbalanced between subjects, and whether each response was right."""
    rng = np.random.default_rng(4)
    subject, trial = np.divmod(np.arange(n * 200), 200)
    x = rng.normal(size=(2, n * 200))
    x = x if continuous else np.sign(x)
    likelier = (x[0] > 0) ^ (subject % 2) ^ (trial // reversal % 2)
    cat = likelier ^ (rng.random(n * 200) > validity)
    resp = likelier ^ (rng.random(n * 200) > PEOPLE[people](trial % reversal))
    columns = {"subject": subject, "trial": trial, "x": x[0], "bar_height": x[1]}
    return pd.DataFrame(columns | {"cat": cat, "resp": resp, "k": 1 * (cat == resp)})


@pytest.mark.parametrize("people", PEOPLE)
@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(
    "task", [{}, {"validity": 0.8}, {"reversal": 100}, {"reversal": 25, "validity": 0.8}], ids=str
)
def test_rightly_named_columns_are_read_whoever_did_whichever_task(people, continuous, task):
    frame = experiment(people, continuous=continuous, **task)
    trials = read(frame)
    np.testing.assert_array_equal(trials.feedback, frame.cat)
    assert people == "practised maximiser" or not trials.notes


def test_one_practised_maximiser_or_one_who_keeps_to_one_key_is_read():
    assert not read(experiment("practised maximiser", n=1, validity=0.75)).notes
    frame = experiment(n=1)
    assert read(frame.assign(resp=1 * (frame.trial % 10 > 0))).response.mean() == 0.9


@pytest.mark.parametrize("features", [None, ["x", "bar_height"]])
def test_correctness_without_a_learning_curve_is_refused_as_a_groups_response(features):
    frame = experiment("practised maximiser", validity=0.8)
    with pytest.raises(fp.InputError, match=r"'k' seems to say whether.*leave out response="):
        read(frame, response="k", features=features)
    followed = read(frame, response=None, correct="k", features=features)
    np.testing.assert_array_equal(followed.response, frame.resp)
    assert not read(frame, response="k", features=features, trust="k").notes


def test_a_groups_bias_is_read_where_the_labels_cannot_mean_right_and_wrong():
    frame, sides = experiment(), np.array(["left", "right"])
    assert not read(frame.assign(cat=sides[frame.cat], resp=sides[1 * (frame.trial > 20)])).notes


def test_guessers_on_unequal_categories_are_read():
    frame = experiment("guesser").assign(cat=lambda x: 1 * (x.x + x.bar_height > 0))
    assert not read(frame).notes
    (note,) = read(frame, features=None).notes
    assert note.startswith("Caution: ")


def test_rewards_and_correctness_are_read_together_without_features():
    frame = experiment(n=3).assign(points=lambda x: 10 * x.k)
    trials = read(frame, features=None, feedback=None, correct="k", reward="points")
    np.testing.assert_array_equal(trials.feedback, frame.cat)


@pytest.mark.parametrize("people", ["learner", "learning maximiser"])
@pytest.mark.parametrize("continuous", [False, True])
def test_exchanged_columns_are_refused(people, continuous):
    frame = experiment(people, continuous=continuous)
    with pytest.raises(fp.InputError, match="Swap feedback= and response="):
        read(frame, feedback="resp", response="cat", categories=[0, 1])
    assert not read(frame, feedback="resp", response="cat", trust="resp").notes


def test_exchanged_columns_without_any_learning_get_a_caution():
    frame = experiment("practised maximiser", validity=0.8)
    (note,) = read(frame).notes
    assert note.startswith("Caution: ") and "Swap" in note


@pytest.mark.parametrize("people", ["guesser", "learner", "tiring"])
@pytest.mark.parametrize("continuous", [False, True])
def test_correctness_and_errors_are_refused_as_feedback_under_any_name(people, continuous):
    frame = experiment(people, n=1, continuous=continuous)
    for column in (frame.k, 1 - frame.k, frame.k.astype(bool)):
        with pytest.raises(fp.InputError, match=r"'cat' seems to say whether.*correct="):
            read(frame.assign(cat=column))


def test_correctness_is_refused_whatever_the_category_structure():
    frame = experiment(n=1)
    exclusive_or = 1 * (frame.x == frame.bar_height)
    frame = frame.assign(cat=exclusive_or, resp=np.where(frame.k, exclusive_or, 1 - exclusive_or))
    assert not read(frame).notes
    with pytest.raises(fp.InputError, match="correct="):
        read(frame, feedback="k")


def test_correctness_that_grows_is_refused_as_the_response_and_without_features():
    frame = experiment()
    with pytest.raises(fp.InputError, match=r"'k' seems to say whether.*response="):
        read(frame, response="k")
    with pytest.raises(fp.InputError, match=r"'k' seems to say whether.*correct="):
        read(frame, feedback="k", features=None)
    (note,) = read(frame.query("subject == 0"), feedback="k", features=None).notes
    assert note.startswith("Caution: 'k' seems to say whether")


def test_correctness_beside_four_categories_does_not_turn_two_into_stray_keys():
    frame = study().assign(resp=[0, 1, 2, 3] * 6, cat=[0, 1, 1] * 8)
    with pytest.raises(fp.InputError, match="correct="):
        read(frame, other_responses="missing")


@pytest.mark.parametrize("words", [(0, 1), (False, True), ("Incorrect", "CORRECT")])
def test_right_or_wrong_gives_the_category(words):
    frame = study()
    frame["told"] = np.array(words)[1 * (frame.cat == frame.resp)]
    options = {"feedback": None, "correct": "told"}
    assert_same(read(frame.drop(columns="cat"), **options), read(frame))
    stray = read(edited(frame, 5, "resp", "space"), other_responses="missing", **options)
    assert np.flatnonzero(stray.feedback < 0).tolist() == [5]
    with pytest.raises(fp.InputError, match=r"two categories; found.*minimal_feedback=True"):
        read(edited(frame, 5, "resp", "space"), **options)
    with pytest.raises(
        fp.InputError, match="row 5: 'late' is not among the words for right and wrong"
    ):
        read(edited(frame, 5, "told", "late"), **options)


def test_a_code_for_missing_times_does_not_take_the_errors_out_of_correct():
    frame = pd.DataFrame({"x": [1, 2, 3, 4], "key": list("abab"), "acc": [1, 0, 1, 1]})
    frame["ms"] = [510, 620, 0, 480]
    options = {"features": "x", "response": "key", "correct": "acc", "rt": "ms"}
    with pytest.raises(fp.InputError, match="missing= takes 0 out of 'acc'"):
        fp.read_trials(frame, missing=0, **options)
    assert fp.read_trials(frame, missing={"ms": 0}, **options).feedback.tolist() == [0, 0, 0, 1]


def test_correct_refuses_a_column_of_errors_or_of_categories():
    frame = experiment(n=1)
    with pytest.raises(fp.InputError, match="seems to mark errors"):
        read(frame.assign(k=1 - frame.k), feedback=None, correct="k")
    with pytest.raises(fp.InputError, match="Name it in feedback="):
        read(frame, feedback=None, correct="cat")


def misled():
    """Learners whose verdicts `k`, and the category that those imply, turn random half way."""
    frame = experiment(n=3)
    frame["k"] = frame.k.where(frame.trial < 100, np.random.default_rng(1).integers(2, size=600))
    return frame.assign(shown=frame.resp ^ (1 - frame.k))


FALSE_FEEDBACK = {"feedback": None, "correct": "k", "category": "cat"}


@pytest.mark.parametrize("told", [{"feedback": "shown"}, {"feedback": None, "correct": "k"}])
def test_accuracy_goes_by_the_true_category_and_learning_by_what_was_shown(told, tmp_path):
    frame = misled()
    trials = read(frame.sample(frac=1, random_state=0), category="cat", **told)
    assert f"false feedback: {(frame.cat != frame.shown).sum()}\n" in trials.describe()
    right = (frame.cat == frame.resp).groupby(frame.subject).mean()
    np.testing.assert_allclose(trials.summary()["accuracy"], right)
    log_p, without = (
        fp.log_posterior(fp.Prototype(), x.select("1")) for x in (trials, read(frame, **told))
    )
    np.testing.assert_array_equal(log_p(theta := log_p.draw_prior(8, seed=1)), without(theta))
    fp.fit(fp.Prototype(), trials, seed=1).save(tmp_path / "fit.nc")
    saved = fp.load(tmp_path / "fit.nc").trials
    np.testing.assert_array_equal(saved.answer_key, frame.cat)
    np.testing.assert_array_equal(saved.feedback, frame.shown)


@pytest.mark.parametrize("model", [fp.Prototype(), fp.Delta(), fp.Guessing()], ids=lambda x: x.name)
def test_agents_are_shown_the_false_feedback_and_keep_the_true_category(model):
    frame = misled()
    agents = fp.simulate(model, read(frame, **FALSE_FEEDBACK), n=3, seed=1)
    np.testing.assert_array_equal(agents.feedback, frame.shown)
    np.testing.assert_array_equal(agents.answer_key, frame.cat)
    without = fp.simulate(model, read(frame, feedback="shown"), n=3, seed=1)
    np.testing.assert_array_equal(agents.response, without.response)


def test_the_verdicts_shown_remain_an_outcome_when_they_are_not_the_accuracy():
    trials = read(misled(), **FALSE_FEEDBACK)
    assert "k" not in fp.simulate(fp.Prototype(), trials, seed=1).table
    with pytest.raises(fp.InputError, match="'k' repeats each trial's own verdict"):
        fp.fit(fp.Prototype(depends_on={"log_r": "k"}), trials)


def test_a_true_category_may_be_empty_but_not_unknown():
    frame = misled()
    trials = read(edited(frame, 5, "cat", None), **FALSE_FEEDBACK)
    assert (trials.answer_key[5], trials.feedback[5]) == (-1, frame.shown[5])
    probe = edited(frame, 5, "cat", "probe")
    trials = read(probe, no_feedback_where="trial in [5, 6]", **FALSE_FEEDBACK)
    assert trials.answer_key[5:7].tolist() == [-1, frame.cat[6]]
    assert trials.feedback[5:7].tolist() == [-1, -1]
    for table, options, message in [
        (probe, {}, "'cat', row 5: 'probe' is not among"),
        (frame.assign(cat=None), {}, "'cat' holds no category"),
        (frame, {"correct": None}, "category= does nothing without feedback= or correct="),
        (frame, {"minimal_feedback": True}, "does not go with category="),
        (frame, {"feedback": "cat", "category": None}, "true category in category="),
    ]:
        with pytest.raises(fp.InputError, match=message):
            read(table, **FALSE_FEEDBACK | options)


def test_a_subject_with_a_large_share_of_the_missed_responses_is_named():
    frame = experiment()
    frame["resp"] = frame.resp.mask(frame.trial < 12)
    assert "missed responses: 144\n" in read(frame).describe()
    assert "missed responses: 12\n" in read(frame).select("3").describe()
    frame["resp"] = frame.resp.mask((frame.subject == 7) & (frame.trial < 90))
    assert "missed responses: 222 (90 of them by subject 7)\n" in read(frame).describe()


def test_a_category_that_was_not_shown_stays_in_the_answer_key():
    frame = edited(edited(study(), 10, "cat", None), 11, "cat", "probe")
    trials = read(frame, no_feedback_where="trial > 8").select("02")
    assert trials.feedback.tolist() == [0, 1] * 4 + [-1] * 4
    assert trials.answer_key.tolist() == [0, 1] * 5 + [-1] * 2
    assert not trials.reward[8:].any()


@pytest.mark.parametrize(
    ("categories", "known"), [("abc", [0, -1, -1, -1]), ("ab", [0, 1, -1, -1])]
)
def test_minimal_feedback_reveals_an_errors_category_only_of_two(categories, known):
    frame = pd.DataFrame({"cat": list("abba"), "resp": ["a", "a", None, "b"], "test": [0, 0, 0, 1]})
    options = {"categories": list(categories), "no_feedback_where": "test"}
    trials = fp.read_trials(
        frame, feedback="cat", response="resp", minimal_feedback=True, **options
    )
    assert trials.feedback.tolist() == known
    assert trials.category.tolist() == [0, 1, 1, 0]
    assert trials.reward.tolist() == [1, -1, 0, 0]
    assert trials.categories_taught.tolist() == [2] * 4
    assert trials.with_responses(trials.category).feedback.tolist() == [0, 1, 1, -1]
