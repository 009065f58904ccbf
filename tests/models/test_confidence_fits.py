"""The confidence model's fits, units, options, simulation and calibration."""

import json
import pickle
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import fastproto as fp
from fastproto.kernels.streams import Streams
from fastproto.models.population import Population
from fastproto.models.population.structure import Structure
from fastproto.models.specs import model_from_spec, model_spec
from tests import REFERENCE_DIR
from tests.support.model_table import Recency

REFERENCE = json.loads((REFERENCE_DIR / "copula_posterior.json").read_text())
PARAMS = {"cutpoint": [-1, 0, 1.5], "mu": -0.3, "sigma": 0.4, "rho": -0.5}


def study(**slopes):
    """A table of two people, with times in seconds and the predictors `level` and `site`."""
    model = fp.Confidence(levels=4, predictors="x")
    params = PARAMS | {"confidence_slope": [0.8], "rt_slope": [-0.2]} | slopes
    task = fp.Task.without_stimuli(trials=200)
    frame = fp.simulate(model, task, n=2, params=params, seed=1).to_frame()
    return frame.assign(level=50 + 10 * frame["x"], site=np.resize(["V1", "PFC", "sham"], 400))


def read(frame, **options):
    options = {"confidence": "confidence", "rt": "rt", "subject": "subject"} | options
    return fp.read_trials(frame, **options)


def means(fit):
    return fit.summary().pivot(index="subject", columns="parameter", values="mean")


def reference_errors(case, model):
    frame = pd.DataFrame({name: case[name] for name in ("confidence", "rt")})
    trials = read(frame, subject=None, standardize=False)
    found = fp.fit(model, trials, seed=1).summary().set_index("parameter")
    expected = pd.DataFrame(case["posterior"]).T
    assert list(found.index) == list(expected.index)
    gaps = (found["mean"] - expected["mean"]) / np.hypot(found["mcse"], expected["mcse"])
    return gaps.abs().max(), (found["sd"] / expected["sd"] - 1).abs().max()


@pytest.mark.parametrize("case", REFERENCE, ids=lambda case: case["name"])
def test_the_reference_posteriors_are_matched(case):
    mean_error, sd_error = reference_errors(case, fp.Confidence(rt_margin="normal"))
    assert mean_error < 4
    assert sd_error < 0.15


def test_the_wrong_link_misses_the_reference():
    assert reference_errors(REFERENCE[0], fp.Confidence(rt_margin="normal", link="probit"))[0] > 4


@pytest.mark.parametrize("rt_margin", ["lognormal", "normal"])
def test_seconds_and_milliseconds_give_one_answer(rt_margin):
    model, frame = fp.Confidence(rt_margin=rt_margin, predictors="level"), study()
    seconds, milliseconds = (
        means(fp.fit(model, read(frame.assign(rt=frame["rt"] * unit)), seed=1, draws=1000))
        for unit in (1, 1000)
    )
    if rt_margin == "lognormal":
        np.testing.assert_allclose(seconds["mu"], -0.3, atol=0.1)
        np.testing.assert_allclose(seconds["rt_slope_level"], -0.2, atol=0.1)
        seconds["mu"] += np.log(1000)
    else:
        seconds[["mu", "sigma", "rt_slope_level"]] *= 1000
    np.testing.assert_allclose(milliseconds, seconds, rtol=1e-6)


@pytest.mark.parametrize("rt_margin", ["lognormal", "normal"])
def test_reported_draws_can_be_handed_back(rt_margin):
    trials = read(study().assign(rt=lambda frame: frame["rt"] * 1000))
    fit = fp.fit(fp.Confidence(rt_margin=rt_margin), trials, seed=1, draws=1000)
    found = fit.model.log_likelihood(trials, fit.draws, pointwise=True)
    np.testing.assert_allclose(found, fit.log_likelihood(), atol=1e-9)


def test_predictors_are_scaled_once_and_stored(tmp_path):
    frame = study()
    model = fp.Confidence(predictors={"confidence": ["level", "site"]})
    fp.fit(model, read(frame), seed=1, draws=1000).save(tmp_path / "fit.nc")
    fit = fp.load(tmp_path / "fit.nc")
    _, (mean,), (sd,) = fit.model.scales["level"]
    assert (mean, sd) == pytest.approx((frame["level"].mean(), frame["level"].std(ddof=0)))
    assert {"confidence_slope_site_V1", "confidence_slope_site_sham"} < set(fit.draws)
    assert pickle.loads(pickle.dumps(fit.model)) == fit.model
    first = fit.trials.take([0]).head(20)
    params = {name: x[0, :3] for name, x in fit.draws.items()}
    found = fit.model.log_likelihood(first, params, pointwise=True)
    np.testing.assert_allclose(found, fit.log_likelihood()[:3, :20], atol=1e-10)
    again = fp.simulate(fit.model, n=8, seed=1).table
    assert again["level"].mean() == pytest.approx(mean, abs=1)
    assert again["site"].value_counts(normalize=True).between(0.3, 0.37).all()


@pytest.mark.parametrize("rt_margin", ["lognormal", "normal"])
def test_a_populations_rows_are_all_in_the_units_of_the_times(rt_margin):
    def rows(unit):
        trials = read(study().assign(rt=lambda frame: frame["rt"] * unit))
        model = fp.Confidence(rt_margin=rt_margin, predictors=["level", "site"]).resolve(trials)
        population = Population(model, trials, Structure("partial", ("subject",)))
        return pd.Series(population.report(np.linspace(-1, 1, population.size)), dtype=float)

    ratio = (rows(1000) / rows(1)).drop("pop_mu_mean")
    timed = ratio.index.str.contains("_mu_|_rt_slope_|pop_sigma_mean") & (rt_margin == "normal")
    np.testing.assert_allclose(ratio, np.where(timed, 1000, 1))


def test_no_group_of_a_predictor_is_a_baseline():
    """Renamed, respelt or numbered, the groups give one posterior density at the same shifts."""
    frame, shifts = study(), np.array([0.5, -0.1, -0.4])
    params = PARAMS | {"confidence_slope": [0.8], "rt_slope": [-0.2]}

    def log_density(name, cells, groups, shifts=shifts):
        trials = read(frame.assign(Site=np.resize(cells, 400)).drop(columns="site"))
        model = fp.Confidence(predictors=[name, "level"]).resolve(trials)
        each = dict(zip(groups, shifts, strict=True))
        given = {f"{m}_slope_site_{g}": x for m in ("confidence", "rt") for g, x in each.items()}
        values, _ = model.read_params(trials, params | given)
        space = model.space(trials.layout)
        theta = space.unconstrain(values)
        return model.bind(trials).likelihood(theta) + space.log_prior(theta)

    expected = log_density("site", ["a", "b", "c"], "abc")
    np.testing.assert_allclose(log_density("site", ["z", "b", "c"], "zbc"), expected)
    np.testing.assert_allclose(log_density("site", [*"abcABC"], "ABC"), expected)
    np.testing.assert_allclose(log_density("site:group", [3, 1, 2], "312"), expected)
    assert not np.allclose(log_density("site", ["a", "b", "c"], "bac"), expected)


def test_group_shifts_are_recovered_in_the_units_of_the_times():
    frame, shifts = study(), {"V1": 300, "PFC": -100, "sham": -200}
    frame["rt"] = np.random.default_rng(1).normal(1000, 50, 400) + frame["site"].map(shifts)
    model = fp.Confidence(rt_margin="normal", predictors={"rt": ["site", "level"]})
    found = means(fp.fit(model, read(frame), seed=1, draws=1000))
    for group, shift in shifts.items():
        np.testing.assert_allclose(found[f"rt_slope_site_{group}"], shift, atol=20)
    np.testing.assert_allclose(found[["mu", "rt_slope_level"]], [[1000, 0]] * 2, atol=15)


def test_unused_levels_and_missing_values_still_fit():
    frame = study().astype({"confidence": float})
    first = frame["subject"] == 1
    frame.loc[first, "confidence"] = frame.loc[first, "confidence"].clip(2, 3)
    frame.loc[::5, "confidence"], frame.loc[::4, "rt"] = np.nan, 0
    fit = fp.fit(fp.Confidence(), read(frame), seed=1)
    assert fit.converged
    assert means(fit)["cutpoint_1"].iloc[0] < -3.5
    assert np.array_equal(np.flatnonzero(~fit.model.bind(fit.trials).scored), np.arange(0, 400, 20))


def test_the_margins_follow_the_trials():
    trials = fp.simulate(fp.Confidence(binary="choice"), seed=1)
    model = fp.Confidence(binary="choice")
    assert model.resolve(trials) == model
    assert model.resolve(replace(trials, rt=None)).margins == ("confidence", "binary")
    joint = fp.Confidence(learner=fp.Prototype())
    unrated = replace(fp.simulate(joint, seed=1), confidence=None)
    names = set(fp.fit(joint, unrated, seed=1, draws=1000).draws)
    assert names == {"log_r", "log_q", "r", "q", "mu", "sigma", "rt_p_slope"}


def test_a_learner_keeps_its_priors_and_fixed_values():
    learner = fp.Prototype(priors={"log_r": fp.Normal(3, 0.01)}, fixed={"q": 0})
    model = fp.Confidence(learner=learner, fixed={"rho": 0})
    fit = fp.fit(model, fp.simulate(model, seed=1), seed=1, draws=1000)
    assert not {"log_q", "q", "rho"} & set(fit.draws)
    assert fit.draws["log_r"].mean() == pytest.approx(3, abs=0.02)
    assert model_from_spec(json.loads(json.dumps(model_spec(model)))) == model


def test_three_correlations_have_an_lkj_prior():
    model = fp.Confidence(binary="choice")
    truth = fp.simulate(model, fp.Task.without_stimuli(trials=1), n=20_000, seed=1).truth
    for name in ("rho", "rho_binary_rt", "rho_confidence_binary"):
        assert stats.kstest(truth[name], stats.beta(2.5, 2.5, -1, 2).cdf).pvalue > 0.001
    assert stats.kstest(truth["rho_partial"], stats.beta(2.5, 2.5, -1, 2).cdf).pvalue < 0.001


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fp.Confidence(link="cauchit"), "link must be one of"),
        (lambda: fp.Confidence(levels=1), "levels must be a whole number, 2 or more"),
        (lambda: fp.Confidence(learner="prototype"), "learner must be a learner"),
        (lambda: fp.Confidence(learner=fp.Prototype(), binary="choice"), "Drop binary="),
        (lambda: fp.Confidence(predictors={"binary": "x"}), "key of predictors"),
        (lambda: fp.Confidence(predictors=["x", "x"]), "different names"),
        (lambda: fp.Confidence(predictors=["x", "X:group"]), "twice"),
        (lambda: fp.Confidence(predictors="x", scales={"x": 3}), "set by a fit"),
        (lambda: fp.Confidence().resolve(read(study(), rt=None)), "needs two of"),
        (lambda: fp.Confidence(binary="choice").resolve(read(study())), "response="),
        (lambda: fp.Confidence(levels=5).resolve(read(study())), "5 levels and the trials 4"),
        (lambda: fp.Confidence(predictors="gone").resolve(read(study())), "got 'gone'"),
        (lambda: fp.simulate(fp.Confidence(predictors="site:group")), "come from data"),
        (lambda: fp.Confidence(predictors="x").resolve(read(study().assign(x=1))), "must differ"),
        (lambda: fp.Confidence(predictors="subject").resolve(read(study())), "only between"),
        (
            lambda: fp.Confidence(predictors="x").resolve(
                read(study().assign(x=lambda frame: frame["x"].mask(frame.index == 202)))
            ),
            "trial 3 of subject 2",
        ),
        (
            lambda: fp.simulate(fp.Confidence(), fp.Task.kruschke(scenario="contingent_shift")),
            "learner=",
        ),
    ],
)
def test_mistakes_are_explained(make, message):
    with pytest.raises(fp.InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("margin", "column"),
    [
        ("confidence", "Sure"),
        ("confidence", "confidence"),
        ("confidence", "Sure:group"),
        ("confidence", "words"),
        ("rt", "rt"),
        ("rt", "ms"),
        ("binary", "correct"),
    ],
)
def test_an_outcome_may_predict_another_margin_but_not_its_own(margin, column):
    frame = study().rename(columns={"confidence": "Sure"})
    frame["words"] = frame["Sure"].map({1: "guess", 2: "low", 3: "high", 4: "certain"})
    frame.loc[::2, "words"] = frame["words"].str.title()
    frame["ms"], frame["correct"] = 1000 * frame["rt"], (frame["x"] > 0).astype(int)
    frame["shown"] = np.resize([0, 1], 400)
    frame["said"] = frame["shown"].where(frame["correct"] == 1, 1 - frame["shown"])
    frame.loc[::9, "rt"] = 0
    trials = read(frame, confidence="Sure", feedback="shown", response="said")
    with pytest.raises(fp.InputError, match=f"'{column}' repeats the {margin} outcome"):
        fp.Confidence(binary="accuracy", predictors=["level", column]).resolve(trials)
    other = "binary" if margin == "confidence" else "confidence"
    if column != "rt":  # which has gaps
        model = fp.Confidence(binary="accuracy", predictors={other: column})
        assert column in model.resolve(trials).scales


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_simulated_outcomes_have_the_likelihoods_frequencies(link):
    model = fp.Confidence(binary="choice", levels=4, link=link)
    params = PARAMS | {"binary_intercept": 0.7, "rho_binary_rt": 0.4, "rho_partial": 0.6}
    trials = fp.simulate(model, fp.Task.without_stimuli(trials=40_000), params=params, seed=1)
    rating, response = np.array(list(product(range(4), range(2)))).T
    cells = replace(trials.head(8), confidence=rating, response=response, rt=np.full(8, np.nan))
    counts = np.bincount(2 * trials.confidence + trials.response)

    def p_value(params):
        expected = np.exp(model.log_likelihood(cells, params, pointwise=True)[0])
        return stats.chisquare(counts, expected * len(trials)).pvalue

    assert p_value(params) > 0.001
    assert p_value(params | {"rho_partial": 0.5}) < 0.001


@pytest.mark.parametrize("scenario", ["static", "contingent_shift", "drift"])
@pytest.mark.parametrize("learner", [fp.Prototype(), Recency()], ids=str)
def test_the_joint_model_leaves_the_learners_choices_alone(learner, scenario):
    task = fp.Task.kruschke(scenario=scenario)
    own = {p.name: -1.0 for p in learner.declare(task.layout)}
    params = own | PARAMS | {"confidence_p_slope": 1.5, "rt_p_slope": -0.3}
    model = fp.Confidence(learner=learner, levels=4)
    joint = fp.simulate(model, task, n=30, params=params, seed=1)
    alone = fp.simulate(learner, task, n=30, params=own, seed=1)
    assert np.array_equal(joint.response, alone.response)
    assert np.array_equal(joint.feedback, alone.feedback)
    p = np.exp(learner.log_likelihood(alone, own, pointwise=True)[0])
    assert np.polyfit(5 * (p - 0.5), np.log(joint.rt), 1) == pytest.approx([-0.3, -0.3], abs=0.05)


def test_replay_keeps_what_is_missing_and_statistics_match_pandas():
    model = fp.Confidence(binary="accuracy", levels=4)
    trials = fp.simulate(model, n=2, params=PARAMS | {"binary_intercept": 1}, seed=1)
    trials = replace(
        trials,
        layout=replace(trials.layout, rt_scale=800.0),
        confidence=np.where(trials.position % 7, trials.confidence, -1),
        rt=np.where(trials.position % 5, trials.rt, np.nan),
    )
    values = model.space(trials.layout).constrain(np.zeros((2, 1, 9)))
    new = model.bind(trials).replay(values, Streams.from_seed(1, 2))
    assert np.array_equal(new.confidence < 0, trials.confidence < 0)
    assert np.array_equal(np.isnan(new.rt), np.isnan(trials.rt))
    assert np.array_equal(new.feedback, trials.feedback)
    assert np.mean(new.response == new.feedback) == pytest.approx(0.5, abs=0.06)

    found = {s.name: s for s in model.statistics(trials, trials)}
    frame = trials.to_frame().eval("correct = response == feedback")
    groups = frame.groupby(["subject", "confidence"])
    counts = groups.size().unstack()
    expected = {
        "rating frequencies": counts.div(counts.sum(axis=1), axis=0),
        "time by rating": groups["rt"].median().unstack(),
        "accuracy by rating": groups["correct"].mean().unstack(),
        "time by accuracy": frame.groupby(["subject", "correct"])["rt"].median().unstack(),
        "time distribution": [
            stats.ecdf(times.dropna()).cdf.evaluate(found["time distribution"].x)
            for _, times in frame.groupby("subject")["rt"]
        ],
    }
    assert found.keys() == expected.keys()
    for name, table in expected.items():
        np.testing.assert_allclose(found[name].values, np.array(table, float), err_msg=name)


def test_pit_steps_and_regressors_follow_the_margins():
    model = fp.Confidence(levels=4)
    trials = fp.simulate(model, params=PARAMS, seed=1)
    values, n = model.read_params(trials, PARAMS)
    steps, edges = model.bind(trials).cumulative(values, n), special.expit([-99, -1, 0, 1.5, 99])
    np.testing.assert_allclose(steps["confidence"].below[0], edges[trials.confidence], atol=1e-12)
    np.testing.assert_allclose(steps["confidence"].through[0], edges[trials.confidence + 1])
    expected = stats.lognorm(0.4, scale=np.exp(-0.3))
    np.testing.assert_allclose(steps["rt"].below[0], expected.cdf(trials.rt))
    regressors = model.bind(trials).regressors(values, n)
    np.testing.assert_allclose(regressors["median_rt"], expected.median())
    np.testing.assert_allclose(regressors["expected_level"], np.diff(edges) @ [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("model", "task"),
    [
        (fp.Confidence(), fp.Task.without_stimuli(trials=40)),
        (fp.Confidence(binary="accuracy"), fp.Task.without_stimuli(trials=16)),
        (fp.Confidence(learner=fp.Prototype()), fp.Task.kruschke(scenario="drift", blocks=4)),
        (
            fp.Confidence(rt_margin="shifted_lognormal", contaminants=True, deadline=2.5),
            fp.Task.without_stimuli(trials=40),
        ),
        (
            fp.Confidence(predictors={"confidence": "a*b"}, depends_on={"sigma": "trial"}),
            fp.Task.without_stimuli(trials=40),
        ),
    ],
    ids=["two margins", "three margins", "joint", "shift, contaminants, deadline", "effects"],
)
def test_calibration_passes_and_its_negative_control_fails(model, task):
    options = {"seed": 1, "draws": 1000, "workers": 1, "sampler": "importance"}
    assert fp.sbc(model, task, n=60, **options).calibrated
    wrong = replace(model, priors={"rho": fp.LKJ(200)})
    assert not fp.sbc(model, task, n=20, fit_model=wrong, **options).calibrated


def test_pit_steps_move_with_a_predictor_and_skip_missing_ratings():
    frame = pd.DataFrame(
        {"rating": [1, 4, None, 2, 3], "rt": [1, 2, 3, 4, 5], "x": [0, 1] * 2 + [3]}
    )
    trials = fp.read_trials(frame, confidence="rating", rt="rt")
    model = fp.Confidence(predictors={"confidence": "x"}).resolve(trials)
    step = model.bind(trials).cumulative(
        *model.read_params(trials, PARAMS | {"confidence_slope": [2]})
    )
    shift = 2 * stats.zscore(frame["x"].to_numpy())
    expected = special.expit(
        np.array([[-99, 1.5, np.nan, -1, 0], [-1, 99, np.nan, 0, 1.5]]) - shift
    )
    np.testing.assert_allclose(np.vstack(step["confidence"]), expected, atol=1e-12)
