"""Predictive checks by condition, by series and by stimulus, and what their verdicts say."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fastproto as fp
from fastproto.checks.predictive import replays
from fastproto.checks.predictive.curves import distances, family_p_values, trends
from fastproto.models.statistic import Statistic
from tests.support.report_pages import assert_tidy, has_line, report

QUICK = {"seed": 1, "draws": 1000, "workers": 1}
KNOWN = fp.Prototype(fixed={"r": 1.5, "q": 0.05})
ROLES = {name: name for name in ("feedback", "response", "subject")}


def frame_of(r, n=20, blocks=8, seed=1):
    task = fp.Task.kruschke(blocks=blocks)
    return fp.simulate(fp.Prototype(), task, n=n, params={"r": r, "q": 0.05}, seed=seed).to_frame()


def checked(frame, features=("height", "position"), by=None, **roles):
    trials = fp.read_trials(frame, features=list(features), **ROLES | roles)
    return fp.posterior_predictive(fp.fit(KNOWN, trials, **QUICK), by=by, n=300, workers=1)


def test_opposite_misses_hide_in_the_average_and_show_by_condition(tmp_path):
    frame = frame_of(np.tile([0.6, 4.0], 10))
    frame["group"] = np.where(frame["subject"] % 2, "sharp", "blunt")
    assert not checked(frame).learning_curves[0].missed
    check = checked(frame, by="group")
    tests = check.tests().query("statistic == 'accuracy per 8 trials'").set_index("group")
    assert tests["direction"].to_dict() == {
        "blunt": "too high throughout",
        "sharp": "too low throughout",
    }
    assert "With group = sharp, the posterior predictive check fails" in check.verdict()
    assert "In every" not in check.verdict()
    every = pd.concat([check.tests(), checked(frame_of(1.5), by="block").tests()])
    assert every["missed"].equals(every.eval("p_value < 0.01 and p_adjusted < 0.05"))
    assert every.eval("p_adjusted >= p_value").all() and every.eval("p_adjusted > p_value").any()
    assert len(check.by_subject().groupby(["subject", "group"])) == 20
    assert "group = blunt" in report(check, tmp_path).text("verdict")


def test_subsets_within_subjects_are_the_same_replays_taken_apart():
    frame = frame_of(1.5, n=6).assign(x=lambda t: np.where(t["trial"] > 32, "late", "early"))
    frame["subject_half"] = frame["subject"] % 2
    whole, split = checked(frame, block="block"), checked(frame, by="x", block="block")
    rows = "statistic == 'accuracy by block'"
    apart = split.summary().query(rows).reset_index(drop=True)
    assert apart.pop("x_input").tolist() == ["early"] * 4 + ["late"] * 4
    pd.testing.assert_frame_equal(apart, whole.summary().query(rows).reset_index(drop=True))
    both = checked(frame, by=["subject_half", "x"], block="block")
    own = frame.query("subject_half == 1 and x == 'late'")
    curve = both.curves["cumulative accuracy (subject_half = 1, x = late)"]
    assert curve.group.observed[-1] == pytest.approx((own["response"] == own["feedback"]).mean())
    assert both.consistent and "for each subject_half and x" in both.verdict()
    for width in (3.4, 7):
        assert_tidy(fp.plot_predictive(both, width=width))
    for name in ("learning curve", "accuracy by block"):
        assert len(fp.plot_predictive(both, statistics=name).axes) == 4
    assert len(fp.plot_predictive(both, subject=1, statistics="accuracy by block").axes) == 2
    for by, words in (
        ("nothing", "by must be among"),
        (["trial", "subject"], "limited"),
        (3, "by must"),
    ):
        with pytest.raises(fp.InputError, match=words):
            checked(frame, by=by)


def test_panels_follow_two_columns_even_where_a_combination_is_missing():
    frame = frame_of(1.5, n=5).assign(phase=lambda t: t["trial"] // 22)
    frame["group"] = np.where(frame["subject"] > 2, "b", "a")
    check = checked(frame.query("group == 'b' or phase < 2"), by=["phase", "group"])
    figure = fp.plot_predictive(check, statistics=["cumulative accuracy", "learning curve"])
    corners = np.array([axes.get_position().min * [1, -1] for axes in figure.axes])
    columns, rows = (np.unique(x, return_inverse=True)[1].tolist() for x in corners.T)
    titles = [axes.get_title("left").split() for axes in figure.axes]
    assert columns == [int(phase[0]) for _, phase, _ in titles] == [0, 1, 0, 1, 2] * 2
    assert rows == [0, 0, 1, 1, 1, 2, 2, 3, 3, 3] and [x[2] for x in titles] == [*"aabbb"] * 2
    assert figure.get_suptitle() == "Means of 2 to 3 subjects each, by phase and group"
    assert_tidy(fp.plot_predictive(check, width=3.4))


def test_subsets_come_in_the_order_of_an_ordered_categorical():
    frame, phases = frame_of(1.5, n=2), ["learn", "intervene", "test", "unused"]
    codes = np.digitize(frame["trial"], [9, 25, 57])
    frame["phase"] = pd.Categorical.from_codes(np.where(codes < 3, codes, -1), phases, ordered=True)
    check = checked(frame, by="phase")
    titles = [axes.get_title("left") for axes in fp.plot_predictive(check).axes]
    assert titles == ["learn", "intervene", "test", "(empty)"] * 3  # though their runs differ
    curves = check.summary().query("statistic == 'cumulative accuracy'")
    lengths = curves.groupby("phase", sort=False).size()
    assert [*lengths.items()] == [("learn", 8), ("intervene", 16), ("test", 32), ("(empty)", 8)]


def test_the_verdict_tells_early_from_late_and_lists_no_crowd():
    frame = frame_of(1.5)
    coin = np.random.default_rng(0).integers(2, size=len(frame))
    frame["response"] = np.where(frame["trial"] > 32, frame["feedback"], coin)
    verdict = checked(frame).verdict()
    assert "learning curve: the model's accuracy is too high early and too low late" in verdict
    assert " of 20 subjects, which is more than chance" in verdict and len(verdict) < 400


@pytest.mark.parametrize(
    ("name", "gaps", "words"),
    [
        ("accuracy by block", {3: -0.2}, "too high at block 4, with"),
        ("accuracy by block", {4: 0.2}, "too low at block 5, with"),
        (
            "accuracy by stimulus",
            dict.fromkeys(range(8), 0.2),
            "too low overall, and most at stimulus (height = ",
        ),
    ],
)
def test_a_miss_that_is_neither_early_nor_late_has_a_direction(name, gaps, words):
    curve = checked(frame_of(1.5, n=2), block="block").curves[name]
    observed = curve.group.quantiles[2].copy()
    observed[list(gaps)] += list(gaps.values())
    assert words in replace(curve, group=curve.group._replace(observed=observed)).direction()


def test_a_wrong_slope_is_found_more_often_than_by_distance_at_no_more_false_alarms():
    rng, statistic = (
        np.random.default_rng(1),
        checked(frame_of(1.5, n=2)).learning_curves[0].statistic,
    )

    def rates(slope):
        found = []
        for x in rng.normal(size=(400, 301, 8)):
            observed = x[0] + slope * np.linspace(-1, 1, 8)
            ways = np.array([distances(x[1:], observed), trends(statistic, x[1:], observed)])
            found.append([np.mean(ways[0] >= ways[0, 0]), family_p_values(ways).min()])
        return np.mean(np.array(found) < 0.01, axis=0)

    by_distance, by_either = rates(1.7)
    assert by_either > by_distance + 0.08 and rates(0)[1] < 0.03


def test_subsets_that_are_missed_alike_share_a_sentence():
    frame = frame_of(0.1).assign(group=lambda t: np.where(t["subject"] % 2, "a", "b"))
    verdict = checked(frame, by="group").verdict()
    assert "In every group, the" in verdict and verdict.count("too low") == 1


def test_many_statistics_raise_no_more_false_alarms_than_a_few():
    rng, raw, adjusted = np.random.default_rng(1), [], []
    for _ in range(100):
        each = np.array([distances(x[1:], x[0]) for x in rng.normal(size=(40, 201, 6))])
        raw.append(((each >= each[:, :1]).mean(axis=1) < 0.01).any())
        adjusted.append((family_p_values(each) < 0.05).any())
    assert np.mean(adjusted) < 0.12 < 0.2 < np.mean(raw)


@pytest.mark.parametrize("blocks", [{}, {"block": "again"}])
def test_no_point_mixes_two_series(blocks):
    frame = frame_of(1.5, n=3)
    first = frame["trial"] <= 20 + frame["subject"]
    frame["series"] = np.where(first, 1, 2)
    frame["again"] = frame.groupby(["subject", "series"]).cumcount() // 16 + 1
    frame["response"] = np.where(first, frame["feedback"], 1 - frame["feedback"])
    trials = fp.simulate(KNOWN, n=3, seed=1)
    trials = replace(
        trials,
        response=frame["response"].to_numpy(),
        feedback=frame["feedback"].to_numpy(),
        restart=~frame.duplicated(["subject", "series"]).to_numpy(),
        block=frame["again"].to_numpy() if blocks else None,
    )
    check = fp.posterior_predictive(fp.fit(KNOWN, trials, **QUICK), n=20)
    for curve in (check.learning_curves[0], check.curves["cumulative accuracy"]):
        assert curve.group.observed.tolist() == (1 - curve.statistic.series).tolist()
        assert (np.diff(curve.x) > 0).all()
    assert np.isnan(fp.plot_predictive(check).axes[1].lines[-1].get_ydata()).sum() == 1


def with_transfer(choice):
    """Training, and then a 5 × 5 grid of new stimuli with neither category nor feedback."""
    grid = pd.MultiIndex.from_product([range(1, 21), *[np.arange(5) + 0.5] * 2])
    test = grid.to_frame(index=False, name=["subject", "height", "position"])
    test = test.assign(response=choice(test), phase="transfer")
    frame = pd.concat([frame_of(1.5).assign(phase="training"), test])
    return frame.drop(columns=["trial", "block"]).sort_values("subject", kind="stable")


def test_transfer_items_count_though_they_have_no_accuracy():
    check = checked(with_transfer(lambda t: (t["height"] < t["position"]).astype(int)), by="phase")
    missed = check.tests().query("missed")
    assert missed[["phase", "statistic"]].to_numpy().tolist() == [
        ["transfer", "share of 0 by stimulus"]
    ]
    curve = check.curves["share of 0 by stimulus (phase = transfer)"]
    height, position = curve.statistic.stimuli.T
    assert np.array_equal(curve.group.observed, height >= position - 1e-9) and len(height) == 25
    figure = fp.plot_generalisation(check)
    observed, predicted = (axes.collections[0] for axes in figure.axes[3:5])
    assert np.array_equal(observed.get_array(), curve.group.observed)
    assert np.array_equal(predicted.get_array(), curve.group.quantiles[2])
    assert np.array_equal(observed.get_offsets(), curve.statistic.stimuli)
    assert_tidy(figure)


def test_accuracy_is_by_the_answer_key_where_none_was_shown():
    trials = fp.simulate(KNOWN, n=4, seed=1)
    hidden = np.where(trials.position < 32, trials.feedback, -1)
    fit = fp.fit(KNOWN, replace(trials, feedback=hidden, category=trials.feedback), **QUICK)
    (curve,) = fp.posterior_predictive(fit, n=20).learning_curves
    expected = (trials.response == trials.feedback).reshape(4, 8, 8).mean((0, 2))
    np.testing.assert_allclose(curve.group.observed, expected)


def test_test_trials_have_points_of_their_own_however_long_training_was():
    trials = fp.simulate(KNOWN, n=2, seed=1)
    key, taught = trials.feedback, trials.position < np.array([59, 61])[trials.owner]
    shown, response = np.where(taught, key, -1), np.where(taught, key, 1 - key)
    trials = replace(trials, feedback=shown, category=key, response=response, block=None)
    check = fp.posterior_predictive(fp.fit(KNOWN, trials, **QUICK), n=20)
    (curve,) = check.learning_curves
    assert curve.group.observed.tolist() == [1] * 8 + [0] and curve.x[-3:].tolist() == [56, 61, 64]
    assert has_line(fp.plot_predictive(check).axes[1], [64], [0])


def test_statistics_that_share_a_panel_are_drawn_together():
    check = checked(frame_of(1.5, n=2), block="block")
    (curve,) = check.learning_curves
    other = curve.group._replace(observed=curve.group.observed / 2)
    curves = {
        line: replace(curve, statistic=curve.statistic._replace(panel="both", line=line), group=x)
        for line, x in (("correct", curve.group), ("error", other))
    }
    figure = fp.plot_predictive(replace(check, curves=curves))
    (axes,) = figure.axes
    assert has_line(axes, y=curve.group.observed) and has_line(axes, y=other.observed)
    assert [key.get_text() for key in figure.legends[0].texts][-2:] == ["correct", "error"]


@pytest.mark.parametrize(("features", "categories"), [(1, 2), (2, 3), (3, 2)])
def test_continuous_stimuli_are_checked_by_region(features, categories):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.random((240, features))).add_prefix("f")
    names, kind = list(table), (table["f0"] * categories).astype(int)
    task = fp.Task.from_table(table.assign(kind=kind), features=names, category="kind", blocks=1)
    trials = fp.simulate(KNOWN, task, seed=1)
    check = fp.posterior_predictive(fp.fit(KNOWN, trials, **QUICK), n=50)
    curve, frame = check.curves["share of 0 by region"], trials.to_frame()
    cells = [pd.cut(frame[name], {1: 12, 2: 6, 3: 4}[features]) for name in names[::-1]]
    expected = frame.assign(response=frame["response"] == 0).groupby(cells)[[*names, "response"]]
    np.testing.assert_allclose(
        np.column_stack([curve.statistic.stimuli, curve.group.observed]), expected.mean()
    )
    figure = fp.plot_generalisation(check, width=3.4)
    assert_tidy(figure)
    assert features > 1 or has_line(figure.axes[0], y=curve.group.observed)


def test_stopping_at_a_criterion_raises_no_false_alarm(monkeypatch):
    frame = frame_of(1.5, n=300)
    right = (frame["response"] == frame["feedback"]).groupby(frame["subject"])
    has_stopped = right.transform(lambda x: (x.rolling(8).sum() == 8).cummax().shift(1) == 1)
    frame = frame[~has_stopped]
    check = checked(frame)
    assert check.consistent
    so_far = check.curves["cumulative accuracy"].group.observed
    for trial in (5, 20, len(so_far)):
        expected = frame.query(f"trial <= {trial}").eval("response == feedback").mean()
        assert so_far[trial - 1] == pytest.approx(expected)
    # The negative control gives each subject's proportions the same weight.
    add = replays._add_subject
    monkeypatch.setattr(
        replays, "_add_subject", lambda a, b, seen, j: add(a, b, seen._replace(weights=None), j)
    )
    failed = checked(frame).tests().query("missed")["statistic"]
    assert {"cumulative accuracy", "accuracy by stimulus"} <= set(failed)


def test_a_learner_that_reads_the_table_finds_it_in_each_replication():
    class ByHalf(fp.Prototype):
        def statistics(self, trials, observed):
            late = trials.table["late"].to_numpy().reshape(trials.n_subjects, -1)
            return [Statistic("late", "half", "share", ["all"], late.mean(1, keepdims=True))]

    frame = frame_of(1.5, n=2).assign(late=lambda t: t["trial"] > 48)
    trials = fp.read_trials(frame, features=["height", "position"], **ROLES)
    fit = fp.fit(ByHalf(fixed=KNOWN.fixed), trials, **QUICK)
    assert fp.posterior_predictive(fit, n=20, workers=1).summary()["q50"].tolist() == [0.25]
