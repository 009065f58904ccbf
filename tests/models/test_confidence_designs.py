"""The confidence model in a user's design: interactions, conditions, tasks and their checks."""

import json
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest

import fastproto as fp
from fastproto.kernels.streams import Streams
from fastproto.models.specs import model_from_spec, model_spec
from tests.support.model_table import Recency

PARAMS = {"cutpoint": [-1, 0, 1.5], "mu": -0.3, "sigma": 0.4, "rho": -0.5}
JOINT = PARAMS | {"confidence_p_slope": 1, "rt_p_slope": -0.2}
LOADS = fp.Task.kruschke(conditions={"load": ["low", "high"]})


def folded_x():
    """Confidence rises with contrast after a right answer, and falls after a wrong one."""
    rng, n = np.random.default_rng(1), 3000
    contrast, shown = rng.choice([1, 2, 3], n), rng.choice(["L", "R"], n)
    right = rng.random(n) < 0.45 + 0.14 * contrast
    felt = np.where(right, 0.8, -0.8) * (contrast - 1) + rng.logistic(size=n)
    frame = pd.DataFrame({"contrast": contrast, "shown": shown, "rt": rng.lognormal(0, 0.3, n)})
    frame["said"] = np.where(right == (shown == "L"), "L", "R")
    frame["sure"] = np.digitize(felt, [-1, 0, 1.5]) + 1
    trials = fp.read_trials(frame, feedback="shown", response="said", confidence="sure", rt="rt")
    return frame.assign(right=right), trials


def test_an_interaction_is_recovered_and_the_check_misses_without_it():
    frame, trials = folded_x()
    expected = frame.groupby(["right", "contrast"])["sure"].mean()

    def fit_and_check(*predictors):
        model = fp.Confidence(predictors={"confidence": predictors})
        fit = fp.fit(model, trials, seed=1, draws=1000, workers=1)
        curves = fp.posterior_predictive(fit, n=200, seed=1, workers=1).curves
        lines = {x: curves[f"rating by contrast, {x}"].group for x in ("correct", "error")}
        np.testing.assert_allclose(lines["correct"].observed, expected[True])
        np.testing.assert_allclose(lines["error"].observed, expected[False])
        return fit, abs(lines["error"].quantiles[2] - lines["error"].observed).max()

    fit, gap = fit_and_check("correct*contrast")
    slope = fit.draws["confidence_slope_correct_yes_vs_no_by_contrast"].mean()
    assert slope == pytest.approx(1.6 * frame["contrast"].std(), abs=0.3)
    assert gap < 0.15 < 0.4 < fit_and_check("correct", "contrast")[1]


def test_a_simulation_on_own_trials_keeps_the_persons_errors():
    _, trials = folded_x()
    model = fp.Confidence(predictors={"confidence": "correct"})
    params = PARAMS | {"confidence_slope_correct": [-2, 2]}
    new = fp.simulate(model, trials, params=params, seed=1)
    assert np.array_equal(new.response, trials.response)
    right = trials.response == trials.feedback
    assert new.confidence[right].mean() > new.confidence[~right].mean() + 1


def test_an_interaction_is_the_product_of_its_columns():
    model = fp.Confidence(levels=4, predictors="a*b")
    trials = fp.simulate(model, fp.Task.without_stimuli(trials=30), seed=1)
    trials = replace(trials, table=trials.table.eval("c = a * b"))
    spelt = fp.Confidence(predictors=["a", "b", "c"], scales=dict.fromkeys("abc", ((), (), ())))
    params = PARAMS | {"confidence_slope": [0.5, -1, 2], "rt_slope": [0.1, 0.2, -0.3]}
    found, expected = (x.log_likelihood(trials, params) for x in (model, spelt))
    assert found == pytest.approx(expected, rel=1e-12)


def test_a_column_with_a_star_in_its_name_stays_one_column():
    trials = fp.simulate(fp.Confidence(predictors="x"), seed=1)
    trials = replace(trials, table=trials.table.rename(columns={"x": "a*b"}))
    assert list(fp.Confidence(predictors="a*b").resolve(trials).scales) == ["a*b"]


def test_a_continuous_predictor_is_checked_in_equal_bins():
    model = fp.Confidence(predictors="x")
    trials = fp.simulate(model, fp.Task.without_stimuli(trials=600), seed=1)
    found = {s.name: s for s in model.statistics(trials, trials)}["rating by x"]
    frame = trials.to_frame()
    bins = frame.groupby(pd.qcut(frame["x"], 6), observed=True)
    np.testing.assert_allclose(found.x, bins["x"].median())
    np.testing.assert_allclose(found.values[0], bins["confidence"].mean())


def test_a_joint_model_draws_ratings_from_its_own_correctness():
    model = fp.Confidence(learner=fp.Guessing(), levels=4, predictors={"confidence": "correct"})
    params = JOINT | {"confidence_slope_correct": [-5, 5]}
    trials = fp.simulate(model, n=5, params=params, seed=1)
    model = model.resolve(trials)
    again = model.bind(trials).replay(model.read_params(trials, params)[0], Streams.from_seed(2, 5))
    assert np.mean(again.response != trials.response) > 0.3
    for each in (trials, again):
        assert np.mean(each.confidence == 3 * (each.response == each.feedback)) > 0.9


def test_correctness_cannot_be_both_an_outcome_and_a_predictor():
    with pytest.raises(fp.InputError, match="Drop binary="):
        fp.Confidence(binary="accuracy", predictors="correct").resolve(folded_x()[1])
    circular = fp.Confidence(binary="accuracy", depends_on={"binary_intercept": "correct"})
    with pytest.raises(fp.InputError, match="own accuracy"):
        circular.resolve(folded_x()[1])
    assert fp.Confidence(depends_on={"rho": "correct"}).resolve(folded_x()[1]).codings


def test_a_joint_models_learner_cannot_follow_the_time_that_it_helps_to_predict():
    trials = fp.simulate(fp.Confidence(learner=fp.Guessing()), seed=1)
    learner = fp.Prototype(depends_on={"log_r": "rt"})
    assert learner.resolve(trials).codings
    with pytest.raises(fp.InputError, match="own rt"):
        fp.Confidence(learner=learner).resolve(trials)


def test_nobody_is_told_to_drop_timeouts_for_a_predictor_of_the_time():
    model = fp.Confidence(learner=fp.Guessing(), levels=4, deadline=0.9)
    trials = fp.simulate(model, params=JOINT, seed=1)
    with pytest.raises(fp.InputError, match="'correct' of the time is unknown on trials that"):
        fp.Confidence(predictors="correct").resolve(trials)
    assert fp.Confidence(predictors={"confidence": "correct"}).resolve(trials).scales


@pytest.mark.parametrize("learner", [None, Recency(fixed={"pull": 1})], ids=["plain", "joint"])
def test_each_condition_is_scored_at_its_own_values(learner):
    """The learner's state is carried across the changes, as the unshifted model carries it."""
    varied = {"cutpoint": "load", "sigma": "load", "rho": "load"}
    plain = fp.Confidence(learner=learner, levels=4, deadline=1.0)
    model = replace(plain, depends_on=varied).resolve_task(LOADS)
    base, step = JOINT if learner else PARAMS, np.array([1, 0.4, -0.6])
    shifts = {"cutpoint": step, "sigma": 0.5, "rho": 0.8}
    params = base | {f"{name}_load_low_vs_high": x for name, x in shifts.items()}
    trials = fp.simulate(model, LOADS, n=3, params=params, seed=1).head(np.array([64, 5, 30]))
    expected = np.zeros(len(trials))
    for load, half in (("low", 0.5), ("high", -0.5)):
        gaps = np.array([1, 1.5]) * np.exp(half * step[1:])
        own = {
            "cutpoint": np.cumsum([-1 + half * step[0], *gaps]),
            "sigma": 0.4 * np.exp(half * 0.5),
            "rho": np.tanh(np.arctanh(-0.5) + half * 0.8),
        }
        terms = plain.log_likelihood(trials, base | own, pointwise=True)[0]
        expected += terms * (trials.table["load"] == load).to_numpy()
    np.testing.assert_allclose(model.log_likelihood(trials, params, pointwise=True)[0], expected)
    sums = model.log_likelihood(trials, params, by_subject=True)[0]
    np.testing.assert_allclose(sums, np.bincount(trials.owner, expected))


def test_a_shift_of_a_normal_time_is_in_the_users_units():
    model = fp.Confidence(levels=4, rt_margin="normal", depends_on={"mu": "load"})
    params = PARAMS | {"mu": 900, "sigma": 50, "mu_load_low_vs_high": -200}
    frame = fp.simulate(model, LOADS, params=params, seed=1).to_frame()
    trials = fp.read_trials(frame, confidence="confidence", rt="rt")
    fit = fp.fit(model, trials, seed=1, draws=1000, workers=1)
    assert fit.draws["mu_load_low_vs_high"].mean() == pytest.approx(-200, abs=45)


def test_the_learners_parameters_may_be_named_on_either_model():
    outside = fp.Confidence(learner=fp.Prototype(), depends_on={"log_r": "load", "mu": "load"})
    inside = fp.Confidence(
        learner=fp.Prototype(depends_on={"log_r": "load"}), depends_on={"mu": "load"}
    )
    assert outside == inside
    with pytest.raises(fp.InputError, match="Keep one"):
        replace(inside, depends_on={"log_r": "trial"})


class Sensitive(fp.StepLearner):
    """A learner whose parameter has the same name as one of the copula's."""

    name = "sensitive"
    parameters = (fp.Parameter("rho", fp.Normal(0, 1)),)

    def weigh(self, x, evidence):
        evidence[0] = self.rho * x[0]


def test_a_learners_parameter_follows_its_conditions_whatever_its_name():
    model = fp.Confidence(learner=Sensitive(), margins=["rt"], depends_on={"rho": "load"})
    assert (model.depends_on, model.learner.depends_on) == ({}, {"rho": ("load",)})
    slopes = {"rt_slope_site": "load"}
    assert fp.Confidence(learner=Sensitive(), depends_on=slopes).learner.depends_on == {}


def test_a_learners_shifts_take_the_effect_prior_that_the_joint_model_was_given():
    priors = {"effect_log_r": fp.Normal(0, 2), "pop_log_r_sd": fp.Exponential(7)}
    options = {"depends_on": {"log_r": "load"}, "priors": priors}
    joint = fp.Confidence(learner=fp.Prototype(), **options).resolve_task(LOADS)
    found = joint.space(joint.task_layout(LOADS)).priors
    assert found["log_r_load_low_vs_high"] == fp.Normal(0, 2)
    assert found["pop_log_r_load_low_vs_high_sd"] == fp.Exponential(7)


class Stayer(fp.StepLearner):
    """It repeats a response that was rewarded, and leaves one that was not."""

    name = "stayer"
    has_jumps = True
    parameters = (fp.Parameter("pull", fp.Normal(1, 1)),)
    state: ClassVar = {"payoff": ("category",)}

    def weigh(self, x, evidence):
        for c in range(self.n_categories):
            evidence[c] = self.pull * self.payoff[c]

    def after_response(self, x, response, reward):
        for c in range(self.n_categories):
            self.payoff[c] = 0.0
        self.payoff[response] = reward

    def derived(self, layout, values):
        return {"odds": np.exp(values["pull"])}


def test_a_step_learner_that_reads_its_responses_serves_as_any_other():
    model = fp.Confidence(learner=Stayer(), levels=4, deadline=1.0, depends_on={"pull": "load"})
    assert (model.reads_responses, model.has_jumps) == (True, True)
    assert not (fp.Confidence().reads_responses or fp.Confidence().has_jumps)
    task = LOADS.replace(blocks=60)
    params = JOINT | {"pull": 1.0, "pull_load_low_vs_high": 1.0}
    fit = fp.fit(model, fp.simulate(model, task, params=params, seed=1), seed=1, draws=1000)
    rows = fit.summary().set_index("parameter")
    for name in ("pull", "pull_load_low_vs_high", "confidence_p_slope", "rt_p_slope", "mu"):
        assert abs(rows["mean"][name] - params[name]) < 4 * rows["sd"][name] < 1.5
    assert rows["mean"]["odds"] == pytest.approx(np.exp(fit.draws["pull"]).mean())


def test_a_learner_never_knows_a_response_that_came_too_late():
    """It depends on the last answered trial, which a timed-out trial must not replace."""
    model = fp.Confidence(learner=Stayer(), levels=4, deadline=0.7)
    trials = fp.simulate(model, LOADS, n=20, params=JOINT | {"pull": 30}, seed=1)
    assert np.array_equal(trials.timed_out, trials.response < 0)
    assert trials.timed_out.sum() > 50
    answered = trials.to_frame()[~trials.timed_out]
    last = answered.groupby("subject")["feedback"].shift().dropna()
    assert (answered["response"][last.index] == last).all()


def test_the_chapters_priors_reach_a_nested_learner():
    layout, chapter = LOADS.layout, fp.Prototype(priors="chapter")
    layout = replace(layout, levels=("1", "2"))
    expected = chapter.space(layout).priors
    assert expected["log_q"] == fp.Normal(-2, 1)
    stored = json.loads(json.dumps(model_spec(fp.Confidence(learner=fp.Prototype()))))
    for new in ("contaminants", "deadline", "depends_on", "codings"):
        del stored[new]
    for model in (
        fp.Confidence(learner=chapter),
        fp.Confidence(learner=fp.Prototype(), priors="chapter"),
        model_from_spec(stored, stored_format=1),
    ):
        assert model.space(layout).priors.items() >= expected.items()
    assert fp.Confidence(learner=fp.Prototype()).space(layout).priors["log_q"].sd == 3
    own = fp.Prototype(priors={"log_r": fp.Normal(1, 2)}, fixed={"q": 0})
    found = fp.Confidence(learner=own, priors="chapter").space(layout).priors
    assert found["log_r"] == fp.Normal(1, 2)


def test_a_tasks_conditions_serve_as_predictors():
    task = fp.Task.without_stimuli(trials=2000, conditions={"contrast": ["low", "high"]})
    params = PARAMS | {"rt_slope_contrast": [-0.25, 0.25]}
    model = fp.Confidence(levels=4, predictors={"rt": "contrast"})
    frame = fp.simulate(model, task, params=params, seed=1).to_frame()
    found = np.log(frame["rt"]).groupby(frame["contrast"]).mean()
    np.testing.assert_allclose(found[["high", "low"]], [-0.55, -0.05], atol=0.05)


@pytest.mark.parametrize("learner", [None, fp.Prototype()], ids=["plain", "joint"])
def test_a_users_own_trials_keep_their_design_and_gaps(learner):
    model = fp.Confidence(learner=learner, levels=5, deadline=1.0, predictors="x")
    params = (JOINT | {"r": 1, "q": 0.1} if learner else PARAMS) | {"cutpoint": [-1, 0, 1, 2]}
    params |= {"confidence_slope": [1], "rt_slope": [0.1]}
    own = fp.simulate(model, LOADS, n=2, params=params, seed=1).head(np.array([64, 40]))
    unrated = (own.position % 9 == 0) & ~own.timed_out
    own = replace(own, confidence=np.where(unrated, -1, own.confidence), truth=None)
    unaware = replace(model, levels=None, deadline=None)
    new = fp.simulate(unaware, own, n=2, params=params, seed=2)
    assert new.layout == own.layout
    assert np.array_equal(new.offsets, own.offsets)
    assert np.array_equal(new.table["x"], own.table["x"])
    assert np.array_equal(new.confidence < 0, unrated | new.timed_out)
    assert (own.timed_out & ~new.timed_out).any()
    assert (new.timed_out & ~own.timed_out).any()


def test_the_joint_model_runs_on_phases_with_minimal_feedback():
    training = fp.Task.kruschke(feedback="minimal")
    task = training.then(fp.Task.kruschke(blocks=1, feedback=False))
    model = fp.Confidence(learner=fp.Prototype(), levels=4, deadline=0.9)
    trials = fp.simulate(model, task, n=4, params=JOINT, seed=1)
    assert 0 < trials.timed_out.mean() < 0.5
    told = (trials.position < 64) & ~trials.timed_out
    assert np.array_equal(trials.feedback >= 0, told)
    assert np.isfinite(model.log_likelihood(trials, trials.truth)).all()
