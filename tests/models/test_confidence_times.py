"""Times as labs record them: shifted, with contaminants, and cut off by a deadline."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import fastproto as fp
from fastproto.kernels.streams import Streams
from tests.models.test_confidence_likelihood import links, rows, terms
from tests.oracles import copula as oracle

ROBUST = {"rt_margin": "shifted_lognormal", "contaminants": True}
PLAIN = {"cutpoint": [-1, 0, 1.5], "mu": -0.5, "sigma": 0.5, "rho": -0.7}
PARAMS = PLAIN | {"rt_shift": 0.3, "contaminant_share": 0.1}
THIRD = {"binary_intercept": 0.7, "rho_binary_rt": 0.4, "rho_partial": 0.6}


def bare(trials):
    return fp.Task.without_stimuli(trials=trials)


@settings(max_examples=20)
@given(
    st.integers(0, 3) | st.none(),
    st.integers(0, 1) | st.none(),
    st.sampled_from([0.01, 0.29, 0.31, 0.9, 4.0, 100.0, None]),
    st.sampled_from([1e-12, 0.02, 0.6]),
    st.sampled_from([0.6, -0.995]),
    links,
)
def test_a_shift_and_contaminants_match_high_precision(rating, binary, time, share, partial, link):
    params = PARAMS | THIRD | {"contaminant_share": share, "rho_partial": partial}
    outcomes = {"rating": rating, "binary": binary, "time": time}
    expected = oracle.robust_log_likelihood(params, **outcomes, link=link)
    found = terms(params, [(rating, binary, time)], link, **ROBUST)[0]
    assert found == pytest.approx(expected, abs=1e-8)


def test_a_time_below_the_shift_is_all_but_impossible():
    params = PLAIN | {"rt_shift": 0.3}
    found = terms(params, [(1, 0, 0.5), (1, 0, 0.299)], binary=None, rt_margin="shifted_lognormal")
    assert found[0] == pytest.approx(oracle.robust_log_likelihood(params, rating=1, time=0.5))
    assert -np.inf < found[1] < -500


@pytest.mark.parametrize("deadline", [0.2, 1.1, 1e4])
@pytest.mark.parametrize(("options", "params"), [({}, PLAIN), (ROBUST, PARAMS)], ids=["", "robust"])
def test_a_trial_that_timed_out_has_the_probability_of_so_long_a_time(deadline, options, params):
    trials = rows([(None, None, None), (2, None, None), (None, None, None)])
    layout = replace(trials.layout, deadline=deadline)
    trials = replace(trials, layout=layout, timed_out=np.array([True, True, False]))
    model = fp.Confidence(**options)
    found = model.log_likelihood(trials, params, pointwise=True)[0]
    expected = float(oracle.mp.log(oracle.survival(params, deadline)))
    np.testing.assert_allclose(found, [expected, expected, 0], rtol=1e-10, atol=1e-12)
    assert model.log_likelihood(trials, params) == pytest.approx(2 * expected)
    assert model.bind(trials).scored.tolist() == [True, True, False]


def test_the_joint_models_outcomes_sum_to_one_under_a_deadline():
    """After the same history: either response at every time in the limit, or none."""
    model, own = fp.Confidence(learner=fp.Prototype(), margins=["rt"], **ROBUST), {"r": 1, "q": 0.1}
    params = own | {k: PARAMS[k] for k in ("mu", "sigma", "rt_shift", "contaminant_share")}
    params["rt_p_slope"] = -0.4
    past = fp.simulate(replace(model, deadline=1.2), params=params, seed=1).head(12)
    grid = np.exp(np.linspace(-16, np.log(1.2), 6001))
    response, rt = np.array([*product([0, 1], grid), (-1, np.nan)]).T
    each = past.take([0] * len(rt))
    last = each.position == 11
    each.response[last], each.rt[last], each.timed_out[last] = response, rt, np.isnan(rt)
    found = np.exp(model.log_likelihood(each, params, pointwise=True)[0, last])
    answered = np.trapezoid(found[:-1].reshape(2, -1) * grid, np.log(grid))
    assert answered.min() > 0.01
    assert answered.sum() + found[-1] == pytest.approx(1, abs=1e-5)


def test_simulated_outcomes_have_the_likelihoods_frequencies():
    model, params = fp.Confidence(binary="choice", levels=4, deadline=1.5, **ROBUST), PARAMS | THIRD
    trials = fp.simulate(model, bare(60_000), params=params, seed=1)
    assert np.array_equal(trials.timed_out, np.isnan(trials.rt))
    assert np.array_equal(trials.timed_out, trials.confidence < 0)
    assert np.array_equal(trials.timed_out, trials.response < 0)
    edges = np.array([1e-7, 0.3, 0.8, 1.5])
    grid = np.geomspace(edges[:-1], edges[1:], 400).T
    cells = rows([*product(range(4), range(2), grid.ravel()), (None, None, None)])
    cells = replace(cells, layout=trials.layout, timed_out=np.isnan(cells.rt))
    kind = (2 * trials.confidence + trials.response) * 3 + edges.searchsorted(trials.rt) - 1
    counts = np.bincount(np.where(trials.timed_out, 24, kind))

    def p_value(params):
        density = np.exp(model.log_likelihood(cells, params, pointwise=True)[0])
        masses = np.trapezoid(density[:-1].reshape(8, 3, -1) * grid, np.log(grid))
        expected = np.append(masses, density[-1])
        assert expected.sum() == pytest.approx(1, abs=1e-4)
        return stats.chisquare(counts, expected / expected.sum() * len(trials)).pvalue

    assert p_value(params) > 0.001
    assert p_value(params | {"contaminant_share": 0.085}) < 0.001


def means(model, trials):
    fit = fp.fit(model, trials, seed=1, draws=1000, workers=1)
    return fit.summary().set_index("parameter")["mean"]


def test_a_deadline_no_longer_biases_the_times():
    truth = PLAIN | {"mu": 7.0}
    frame = fp.simulate(fp.Confidence(levels=4), bare(2000), params=truth, seed=1).to_frame()
    frame.loc[frame["rt"] > 1800, ["rt", "confidence"]] = np.nan
    trials = fp.read_trials(frame, confidence="confidence", rt="rt", deadline=1800)
    found = means(fp.Confidence(), trials)
    np.testing.assert_allclose(found[["mu", "sigma", "rho"]], [7, 0.5, -0.7], atol=0.04)
    assert found["cutpoint_1"] == pytest.approx(-1, abs=0.2)
    ignored = means(fp.Confidence(), replace(trials, timed_out=None))
    assert ignored["mu"] < 6.9
    assert ignored["sigma"] < 0.45


def test_fast_guesses_no_longer_inflate_sigma():
    truth = PLAIN | {"sigma": 0.25}
    trials = fp.simulate(fp.Confidence(levels=4), bare(1000), params=truth, seed=1)
    trials = replace(trials, rt=np.where(trials.position % 50, trials.rt, 0.02))
    assert means(fp.Confidence(), trials)["sigma"] > 0.5
    model = fp.Confidence(contaminants=True)
    found = means(model, trials)
    assert found["sigma"] == pytest.approx(0.25, abs=0.025)
    assert 0.01 < found["contaminant_share"] < 0.05
    suspect = model.bind(trials).regressors(*model.read_params(trials, dict(found)))[
        "p_contaminant"
    ][0]
    assert suspect[::50].min() > 0.999 > 0.02 > np.median(suspect)


def test_the_proposals_coordinates_keep_volumes_and_lead_back_to_theta():
    model = fp.Confidence(**ROBUST)
    layout = model.task_layout(bare(1))
    there, back = model.proposal_coordinates(layout)
    theta = np.random.default_rng(1).normal(0, 3, (20, 1, model.space(layout).dimension))
    np.testing.assert_allclose(back(there(theta)), theta, atol=1e-12)
    steps = 1e-5 * np.eye(theta.shape[-1])
    jacobian = (there(theta + steps) - there(theta - steps)) / 2e-5
    np.testing.assert_allclose(np.linalg.det(jacobian), 1, rtol=1e-7)
    fixed = replace(model, fixed={"sigma": 1}).proposal_coordinates(layout)
    assert fixed.from_theta(theta) is theta is not there(theta)


def test_times_that_are_hardly_skewed_need_no_more_than_importance_sampling():
    trials = fp.simulate(fp.Confidence(levels=4), bare(500), params=PLAIN | {"sigma": 0.02}, seed=1)
    fit = fp.fit(fp.Confidence(**ROBUST), trials, sampler="importance", seed=1, workers=1)
    assert fit.converged
    rest = np.exp(fit.draws["mu"])
    assert np.mean(fit.draws["rt_shift"] + rest) == pytest.approx(np.exp(-0.5), abs=0.003)
    assert np.mean(fit.draws["sigma"] * rest) == pytest.approx(0.02 * np.exp(-0.5), rel=0.15)


def test_the_shift_is_reported_in_the_users_units():
    model = fp.Confidence(levels=4, **ROBUST)
    frame = fp.simulate(model, bare(1500), params=PARAMS, seed=1).to_frame()
    frame["rt"] *= 1000
    trials = fp.read_trials(frame, confidence="confidence", rt="rt")
    fit = fp.fit(model, trials, seed=1, draws=1000, workers=1)
    assert fit.draws["rt_shift"].mean() == pytest.approx(300, abs=150)
    assert np.median(fit.draws["rt_shift"] + np.exp(fit.draws["mu"])) == pytest.approx(906, abs=40)
    found = model.log_likelihood(trials, fit.draws, pointwise=True)
    np.testing.assert_allclose(found, fit.log_likelihood(), atol=1e-9)


@pytest.mark.parametrize("learner", [None, fp.Prototype(fixed={"r": 1, "q": 0.1})], ids=str)
def test_pit_values_are_uniform_under_a_deadline(learner):
    model = fp.Confidence(learner=learner, levels=4, deadline=1.1, **ROBUST)
    params = PARAMS | ({"confidence_p_slope": 1, "rt_p_slope": -0.1} if learner else {})
    trials = fp.simulate(model, fp.Task.kruschke(blocks=1000), params=params, seed=1)
    chance = np.random.default_rng(1).random(len(trials))

    def p_value(trials, margin):
        below, through = model.bind(trials).cumulative(*model.read_params(trials, params))[margin]
        pit = (below + chance * (through - below))[0]
        return stats.kstest(pit[~np.isnan(pit)], "uniform").pvalue

    unaware = replace(trials, layout=replace(trials.layout, deadline=None), timed_out=None)
    for margin in ("confidence", "rt"):
        assert p_value(trials, margin) > 0.001 > p_value(unaware, margin)


def test_a_replay_decides_afresh_which_trials_time_out():
    model = fp.Confidence(levels=4, deadline=0.7)
    trials = fp.simulate(model, bare(2000), params=PLAIN, seed=1)
    gaps = (trials.position % 10 == 0) & ~trials.timed_out
    trials = replace(trials, rt=np.where(gaps, np.nan, trials.rt))
    new = model.bind(trials).replay(model.read_params(trials, PLAIN)[0], Streams.from_seed(2, 1))
    assert np.array_equal(np.isnan(new.rt), gaps | new.timed_out)
    assert np.array_equal(new.confidence < 0, new.timed_out)
    expected = float(oracle.survival(PLAIN, 0.7))
    assert new.timed_out[trials.timed_out].mean() == pytest.approx(expected, abs=0.07)
    found = {s.name: s.values for s in model.statistics(new, trials)}
    assert found["timed out"] == pytest.approx(new.timed_out[~gaps].mean())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fp.Confidence(deadline=0), "positive time"),
        (lambda: fp.Confidence(deadline="2"), "positive time"),
        (lambda: fp.Confidence(contaminants=0.05), "contaminants must be one of"),
        (lambda: fp.Confidence(contaminants=True, rt_margin="normal"), "needs lognormal"),
        (
            lambda: fp.Confidence(binary="choice", margins=["confidence", "binary"], **ROBUST),
            "has none",
        ),
        (lambda: fp.Confidence(deadline=2).resolve(rows([(0, 0, 1)])), r"read_trials\(deadline="),
        (
            lambda: fp.simulate(
                fp.Confidence(learner=fp.Prototype(), deadline=2),
                fp.Task.kruschke(scenario="contingent_shift"),
            ),
            "no deadline",
        ),
    ],
)
def test_mistakes_are_explained(make, message):
    with pytest.raises(fp.InputError, match=message):
        make()
