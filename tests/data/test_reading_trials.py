"""How `read_trials` interprets columns: order, labels, scales, filters and ratings."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastproto as fp
from tests.support.study_files import assert_same, edited, read, study


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 2**32))
def test_agrees_with_a_row_by_row_reading(seed):
    rng = np.random.default_rng(seed)
    spellings = {0: [1, 1.0, " 1", "1.0"], 1: ["a", "A "], -1: [None, "", "NA"]}
    rows = [
        {"subject": f"s{who}", "session": session, "trial": 3 * t, "x": rng.integers(3) + t % 2}
        | {"bar_height": t % 3, "f": t - 1 if t < 3 else rng.integers(2), "r": rng.integers(-1, 2)}
        for who in (2, 10, 11)
        for session in range(rng.integers(1, 3))
        for t in range(rng.integers(4, 9))
    ]
    for row in rows:
        for name, code in (("cat", row["f"]), ("resp", row["r"])):
            row[name] = spellings[code][rng.integers(len(spellings[code]))]
    trials = read(pd.DataFrame(rows).sample(frac=1, random_state=rng), series="session")
    raw = np.array([[row["x"], row["bar_height"]] for row in rows])
    taught = raw[[row["f"] >= 0 for row in rows]]
    expected = 2.5 + 1.25**0.5 * (raw - taught.mean(0)) / taught.std(0)
    np.testing.assert_allclose(trials.features, expected)
    assert len(trials.stimuli) == len(set(map(tuple, raw)))
    assert trials.subjects[trials.owner].tolist() == [row["subject"] for row in rows]
    assert trials.restart.tolist() == [row["trial"] == 0 for row in rows]
    assert trials.feedback.tolist() == [row["f"] for row in rows]
    assert trials.response.tolist() == [row["r"] for row in rows] == trials.table.r.tolist()


def test_row_order_matters_only_without_a_trial_column():
    frame = study()
    assert_same(read(frame.sample(frac=1, random_state=1)), read(frame))
    backwards = read(frame[::-1], trial=None)
    assert backwards.table.trial.tolist() == list(range(12, 0, -1)) * 2


def test_names_units_and_feature_order_leave_the_likelihood_alone():
    frame = study()
    other = frame.replace({"left": "z", "right": "a"}).assign(x=frame.x * -2.54e6 + 100)
    values = {"log_r": np.array([0.3]), "log_q": np.array([-1.0])}
    np.testing.assert_allclose(
        fp.Prototype().log_likelihood(
            read(other.assign(x=-other.x), features=["bar_height", "x"]), values
        ),
        fp.Prototype().log_likelihood(read(frame), values),
    )


def test_the_callers_frame_is_left_alone():
    frame = study()
    table = read(frame, missing="left", categories=["right", "other"], trust="resp").table
    table.loc[0, "x"] = 99.0
    pd.testing.assert_frame_equal(frame, study())


def test_a_dataframe_error_gives_the_index_label():
    with pytest.raises(fp.InputError, match="row 20: 'space'"):
        read(edited(study(), 20, "resp", "space")[12:])


def test_true_and_false_are_feature_values():
    trials = read(study().assign(x=["TRUE", "false"] * 12), standardize=False)
    assert trials.features[:2, 0].tolist() == [1, 0]


def test_subjects_01_and_1_stay_apart_and_say_so():
    trials = read(study().assign(subject=["01"] * 12 + [1.0] * 6 + [" 1"] * 6))
    assert trials.subjects.tolist() == ["01", "1"]
    assert "kept apart" in trials.describe()
    assert read(trials.table, where="subject != '01'").subjects.tolist() == ["1"]


def test_a_filter_tells_long_subject_numbers_apart():
    frame = study().assign(subject=np.repeat([2**60, 2**60 + 1], 12))
    assert read(frame, where=f"subject != {2**60}").subjects.tolist() == [str(2**60 + 1)]


@pytest.mark.parametrize("word", ["NaN", "NA", "null", "#N/A"])
def test_a_word_for_no_value_is_not_a_subject(word):
    frame = edited(study(), 23, "subject", word)
    with pytest.raises(fp.InputError, match=r"row 23: .*subject missing.*trust='subject'"):
        read(frame)
    assert_same(read(frame, where="`subject` != None"), read(frame[:23]))


def test_a_subject_may_be_called_na_if_trusted_or_be_several_columns():
    frame = study().assign(subject="NA", group=[2] * 12 + [1] * 12)
    people = pd.DataFrame({"group": [1, 2], "subject": "NA", "age": [30, 40]})
    trials = read(frame, subject=["group", "subject"], trust="subject", subject_table=people)
    assert trials.subjects.tolist() == ["1_NA", "2_NA"]
    assert trials.table["age"].tolist() == [30] * 12 + [40] * 12


def test_series_follow_their_first_trial_and_blocks_may_restart_the_count():
    frame = study().assign(part=(["pre"] * 4 + ["post"] * 8) * 2)
    trials = read(frame[::-1], series="part")
    assert np.flatnonzero(trials.restart).tolist() == [0, 4, 12, 16]
    frame = study().assign(trial=[1, 2, 3] * 8, run=np.repeat([0, 1, 2, 3] * 2, 3))
    trials = read(frame[::-1], block="run")
    np.testing.assert_array_equal(trials.table.x, frame.x)
    np.testing.assert_array_equal(trials.block, frame.run + 1)
    assert trials.restart.sum() == 2


def test_blocks_may_start_again_in_each_phase():
    frame = study().assign(phase=np.repeat([1, 2] * 2, 6), run=np.repeat([1, 2] * 4, 3))
    frame["trial"] = [1, 2, 3] * 8
    trials = read(frame[::-1], block=["phase", "run"])
    np.testing.assert_array_equal(trials.table.x, frame.x)
    assert trials.block.tolist() == np.repeat([1, 2, 3, 4] * 2, 3).tolist()
    words = frame.assign(phase=frame.phase.map({1: "train", 2: "test"}))
    with pytest.raises(fp.InputError, match="do not show the blocks' order"):
        read(words[::-1], block=["phase", "run"])
    assert read(words, block=["phase", "run"]).digest() == trials.digest()
    in_order = read(words, block=["phase", "run"], trial=None)
    np.testing.assert_array_equal(in_order.block, trials.block)


def test_the_digest_follows_the_values_and_not_their_units():
    frame = study()
    digest = read(frame, rt="ms").digest()
    converted = frame.assign(x=frame.x * 2.54 + 7, ms=frame.ms / 1000)
    assert read(converted, rt="ms").digest() == digest
    for column, value in (("x", 0.123), ("ms", 777), ("resp", None), ("cat", None)):
        assert read(edited(frame, 3, column, value), rt="ms").digest() != digest


@pytest.mark.parametrize(
    ("column", "value", "advice"),
    [
        ("resp", "space", "other_responses='missing'"),
        ("cat", "left.", "categories="),
        ("trial", 2, "row 1.*series="),
        ("trial", None, "where="),
        ("subject", " ", "where="),
        ("x", None, "where="),
        ("x", "3 cm", "plain numbers"),
        ("x", np.inf, "plain numbers"),
        ("x", 1e300, "units"),
        ("ms", "slow", "missing="),
        ("rating", 99, "missing="),
    ],
)
def test_a_bad_cell_is_named_with_the_advice(column, value, advice):
    with pytest.raises(fp.InputError, match=f"DataFrame, column '{column}', row 5: .*{advice}"):
        read(edited(study(), 5, column, value), rt="ms", confidence="rating")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "trial == 1"}, "expected 2 to 256 categories"),
        ({"where": "trial > 99"}, "no row meets"),
        ({"features": ["x", "X"]}, "Name it once"),
        ({"features": ["x", "same"]}, "'same'.*constant"),
        ({"response": "rating", "other_responses": "missing"}, "correct="),
        ({"other_responses": "drop"}, "other_responses must be one of"),
        ({"levels": [1, 2]}, "without confidence="),
        ({"categories": ["left", "LEFT"]}, "different labels"),
        ({"categories": ["left", "up"]}, "'cat', row 1: 'right'"),
        ({"trial": ["trial", "x"]}, "one column"),
        ({"missing": {"nowhere": 1}}, "Change missing="),
        ({"trust": "nowhere"}, "Change trust="),
        ({"correct": "rating"}, "replaces feedback="),
        ({"minimal_feedback": True, "response": None}, "without response="),
        ({"derive": "a=trial"}, "derive= must be a dict"),
        ({"derive": {"Trial": "trial + 1"}}, "has a column 'Trial'"),
        ({"derive": {"a": "cat.upper()"}}, "derive= cannot read"),
        ({"derive": {"a": "cat + 1"}}, "'left' is not a finite number"),
        ({"bins": 5}, "without confidence="),
        ({"bins": 1, "confidence": "rating"}, "bins must be"),
        ({"deadline": "2 s", "rt": "ms"}, "deadline= must be a number"),
        ({"scale": "other"}, "scale= must be other Trials"),
        ({"columns": ["a", "b"]}, "columns= is for text files"),
    ],
)
def test_mistaken_options_are_refused(options, message):
    with pytest.raises(fp.InputError, match=message):
        read(study().assign(same=0.1), **options)


def test_what_was_set_aside_is_reported():
    frame = edited(edited(study(), 5, "resp", "space"), 6, "cat", "None")
    trials = read(frame, other_responses="missing", no_feedback_where="trial > 10")
    assert np.flatnonzero(trials.response < 0).tolist() == [5]
    assert np.flatnonzero(trials.feedback < 0).tolist() == [6, 10, 11, 22, 23]
    for line in ("missed responses: 1", "without feedback: 5", "(space)", "feature scale"):
        assert line in trials.describe()


def test_one_slip_in_the_feedback_is_caught_in_a_short_study():
    with pytest.raises(fp.InputError, match=r"row 2: 'left twice'.*never as a response"):
        read(edited(study(), 2, "cat", "left twice"))


def test_a_feedback_code_does_not_become_a_category():
    frame = study(40)
    frame.loc[frame.trial > 30, "cat"] = "test"
    with pytest.raises(fp.InputError, match=r"row 30: 'test'.*never as a response"):
        read(frame)
    for advice in ({"missing": "TEST"}, {"no_feedback_where": "cat == 'test'"}):
        assert read(frame, **advice).layout.categories == ("left", "right")


def test_missing_codes_spare_the_columns_that_order_the_trials():
    trials = read(study(), missing=[4, "02"], rt="rating")
    assert (len(trials), np.isnan(trials.rt).sum()) == (24, 12)
    assert read(study(), missing={"rating": 4}).table.rating.isna().sum() == 6


def test_features_come_from_a_stimulus_table():
    stimuli = pd.DataFrame(
        {"image": ["01.jpg", "10.jpg", "11.jpg"], "a": [0, 1, 1], "b": [1, 0, 1]}
    )
    frame = study().assign(image=["10.jpg", "11.JPG", "01.jpg"] * 8)
    options = {"features": ["a", "b", "x"], "standardize": False}
    trials = read(frame, stimuli=stimuli, **options)
    assert trials.features[:3, :2].tolist() == [[1, 0], [1, 1], [0, 1]]
    np.testing.assert_array_equal(trials.features[:, 2], frame.x)
    unknown = edited(frame, 12, "image", "practice.jpg")
    with pytest.raises(fp.InputError, match=r"'image', row 12: 'practice\.jpg' names no stimulus"):
        read(unknown, stimuli=stimuli, **options)
    assert len(read(unknown, stimuli=stimuli, where="trial > 1", **options)) == 22
    with pytest.raises(fp.InputError, match="listed twice"):
        read(frame, stimuli=stimuli.iloc[[0, 1, 2, 0]], **options)
    with pytest.raises(fp.InputError, match="stimulus="):
        read(frame, stimuli=stimuli.assign(ms=1), **options)


FILTERS = {
    "trial < 5": lambda row: row["trial"] < 5,
    "2 <= trial < 9 & resp == 'LEFT'": lambda row: 2 <= row["trial"] < 9 and row["resp"] == "left",
    "not (x > -1 or trial % 2 == 0)": lambda row: row["x"] <= -1 and row["trial"] % 2,
    "subject in [2, 7] | rating not in (1, 2)": lambda r: r["subject"] == "02" or r["rating"] > 2,
    "cat != resp": lambda row: row["cat"] != row["resp"],
    "key.rt > 900 and Key.RT < 2000": lambda row: 900 < row["ms"] < 2000,
    "is test": lambda row: row["trial"] > 8,
    "~`is test`": lambda row: row["trial"] <= 8,
    "class = 'a & b'": lambda row: row["trial"] % 3 == 1,
    "class != 'None'": lambda row: row["trial"] % 3 != 0,
    "side == -1": lambda row: row["x"] < 0,
    "side not in [-1, 0]": lambda row: row["x"] > 0,
}


@pytest.mark.parametrize("text", FILTERS)
def test_where_keeps_the_rows_that_meet_it(text):
    frame = study()
    extra = {"key.rt": frame.ms, "is test": frame.trial > 8, "class": ["a & b", "c", "None"] * 8}
    frame = frame.assign(**extra, side=np.sign(frame.x))
    expected = [row["x"] for row in frame.to_dict("records") if FILTERS[text](row)]
    assert read(frame, where=text, categories=["left", "right"]).table.x.tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "open('made', 'w')",
        "x.abs() > 1",
        "x.__class__",
        "9**9**9 > x",
        "@x",
        "",
        "trial",
        "cat < 'm'",
        "cat == left",
        "[x for x in trial]",
        "(" * 999,
        "x > 1 # or",
        "x" + "+x" * 9999 + ">0",
        "x\0",
    ],
    ids=lambda text: repr(text[:20]),
)
def test_where_runs_no_code(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(fp.InputError):
        read(study(), where=text)
    assert not list(tmp_path.iterdir())


def test_derived_columns_serve_as_any_other():
    frame = study().assign(image=["0L.jpg", "1Lpt.jpg", "1S.jpg"] * 8)
    derive = {"arms": "image[0]", "size": "image[1]", "phase": "(trial - 1) // 4"}
    derive |= {"late": "phase > 0 and cat == 'left'"}
    options = {"features": ["arms", "size"], "series": "phase", "where": "phase < 2"}
    trials = read(frame, derive=derive, **options)
    by_hand = frame.assign(arms=[0, 1, 1] * 8, size=list("LLS") * 8, phase=(frame.trial - 1) // 4)
    by_hand["late"] = 1 * ((by_hand.phase > 0) & (by_hand.cat == "left"))
    assert_same(trials, expected := read(by_hand, **options))
    pd.testing.assert_frame_equal(trials.table, expected.table)


def test_a_derived_cell_is_missing_where_its_source_is():
    frame = study().assign(ms=[0, 500, 2000] * 8, code=["a", None, "ab"] * 8)
    derive = {"slow": "ms > 1000", "second": "code[1]"}
    table = read(frame, derive=derive, missing=0).table
    np.testing.assert_array_equal(table.slow[:3], [np.nan, 0, 1])
    assert table.second[:3].fillna("-").tolist() == ["-", "-", "b"]


def test_a_value_that_never_occurs_is_noted():
    assert "where: cat is never lfet" in read(study(), where="cat != 'lfet'").notes


def test_responses_counted_from_one_are_not_taken_for_stray_keys():
    frame = fp.simulate(fp.Prototype(), seed=1).to_frame()
    frame["response"] += 1  # 1 and 2, beside feedback of 0 and 1
    options = {"feedback": "feedback", "response": "response", "other_responses": "missing"}
    with pytest.raises(fp.InputError, match="0 is never a response"):
        fp.read_trials(frame, **options)
    assert fp.read_trials(frame, categories=[0, 1], **options).response.min() == -1


def test_subsets_refuse_what_would_be_empty():
    trials = fp.simulate(fp.Prototype(), n=3, seed=1)
    assert (
        trials.select([3, 1]).subjects.tolist() == trials.select(3, 1).subjects.tolist() == [3, 1]
    )
    for subset in (trials.select, *(partial(trials.head, n) for n in (0, -1, 2.5))):
        with pytest.raises(fp.InputError):
            subset()


def test_a_timeout_code_in_both_columns_is_no_category():
    frame = edited(edited(study(), 3, "cat", "timeout"), 3, "resp", "timeout")
    with pytest.raises(fp.InputError, match=r"'timeout' is rare.*missing="):
        read(frame, other_responses="missing")
    assert read(frame, missing="timeout").layout.categories == ("left", "right")
    assert len(read(frame, categories=["left", "right", "timeout"]).layout.categories) == 3


def test_trial_numbers_that_repeat_unnamed_get_a_caution():
    frame = study().rename(columns={"subject": "ID"})
    (note,) = read(frame, subject=None, trial=None).notes
    assert note.startswith("Caution: the numbers in 'trial' repeat")
    for options in ({"subject": "ID"}, {"series": "ID"}, {"block": "ID"}):
        assert not read(frame, **{"subject": None, "trial": None} | options).notes


def test_one_person_is_not_taken_for_several():
    frame = study().rename(columns={"resp": "subject_response"})
    frame = frame.assign(subject=np.repeat(["P01", "p01"], 12), day=np.repeat([1, 2], 12))
    trials = read(frame, subject=None, block="day", response="subject_response")
    assert trials.n_subjects == 1 and not any("Caution" in note for note in trials.notes)


def test_a_forgotten_subject_column_is_refused_or_cautioned():
    frame, bare = study().rename(columns={"subject": "SubjectID"}), {"subject": None, "trial": None}
    with pytest.raises(fp.InputError, match=r"add subject='SubjectID'.*'trial' repeat"):
        read(frame, **bare)
    with pytest.raises(fp.InputError, match="add subject='SubjectID'"):
        read(frame.assign(half=frame["trial"] > 6), series="half", **bare)
    for doubtful in (frame.drop(columns="trial"), frame.assign(trial=range(24))):
        (note,) = read(doubtful, **bare).notes
        assert note.startswith("Caution: 'SubjectID' has 2 values")
    assert not read(frame, series="SubjectID", **bare).notes
    assert not read(frame[:12].rename(columns={"rating": "subjective"}), **bare).notes


@pytest.mark.parametrize("columns", ["subject", "id", ["arm", "subject"]])
def test_the_tables_of_a_fit_share_their_subjects(columns):
    frame = study().astype({"subject": int}).assign(arm="a", id=np.repeat([7, 8], 12))
    fit = fp.fit(fp.Prototype(), read(frame, subject=columns), seed=1)
    table = fp.regressors(fit)
    assert len(table.merge(fit.summary().query("parameter == 'r'"), on="subject")) == 24
    own = table["subject" if columns == "subject" else "subject_input"]
    assert own.astype(int).tolist() == frame["subject"].tolist()


def test_digits_are_not_taken_from_codes_that_lost_their_leading_zeros():
    log = pd.DataFrame({"code": [12, 120, 201, 21] * 2, "cat": list("ABBA") * 2})
    options = {"features": ["a", "b"], "feedback": "cat"}
    with pytest.raises(fp.InputError, match="lost leading zeros"):
        fp.read_trials(log, derive={"a": "code[0]", "b": "code[1]"}, **options)
    trials = fp.read_trials(log, derive={"a": "code // 100", "b": "code // 10 % 10"}, **options)
    assert trials.table[["a", "b"]].to_numpy()[:4].tolist() == [[0, 1], [1, 2], [2, 0], [0, 2]]


def test_a_derived_column_can_mark_the_missing_cells_of_another():
    log = pd.DataFrame({"x": [1, 2, 3], "cat": list("ABA"), "ms": [400, None, 900]})
    derive = {"late": "ms == None", "slow": "ms > 500"}
    table = fp.read_trials(log, derive=derive, features="x", feedback="cat").table
    assert table["late"].tolist() == [0, 1, 0]
    assert table["slow"].isna().tolist() == [False, True, False]
