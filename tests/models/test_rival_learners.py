"""The field's other learners, against published programs' numbers and their own equations."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import norm

import fastproto as fp
from fastproto.models.learners import runner, step_learner
from tests.oracles import learners as oracle
from tests.support.cases import assert_scores, make_trials, random_trials, reference

seeds = st.integers(0, 2**32)
logs = st.floats(-3, 2)
RIVALS = [fp.Exemplar(), fp.Delta(), fp.Alcove(), fp.Sustain(), fp.Bound()]


def some_repeated(seed, **shape):
    """Odd seeds repeat a few stimuli, and even ones show more than a table of pairs holds."""
    trials = random_trials(seed, counts=(70, 6), **shape)
    return replace(trials, stimulus=trials.stimulus % 5) if seed % 2 else trials


@pytest.mark.parametrize("case", reference("learners")["cases"], ids=lambda case: case["name"])
def test_reference_probabilities(case):
    feedback = [-1 if x is None else x for x in case["feedback"]]
    trials = make_trials(case["features"], feedback, feedback, categories=case["categories"])
    table = getattr(fp, case["model"])(**case["options"]).trajectory(trials, case["params"])
    found = table[[f"p_{k}" for k in range(case["categories"])]].to_numpy()
    expected = np.array(case["p"], float)
    compared = (expected > 0).all(axis=1)
    assert compared.sum() > 35
    assert_allclose(found[compared], expected[compared].clip(1e-9, 1 - 1e-9), atol=1e-9, rtol=0)


@given(seeds, logs, logs, logs, st.booleans())
def test_exemplar_matches_the_oracle(seed, log_c, log_decay, log_background, elaborate):
    trials, values = some_repeated(seed), np.exp([log_c, log_decay, log_background])
    params = dict(zip(("c", "decay", "background"), values, strict=True))
    if elaborate:
        options = {"lapse": 0.1, "bias": np.array([0.3, -0.3])}
        model = fp.Exemplar(attention=True, metric="euclidean", lapse=True, bias=True)
        evidence = oracle.summed_exemplar(trials, *values, np.array([0.8, 0.2]), euclidean=True)
        params |= {"w": [0.8, 0.2]} | options
    else:
        model, options, evidence = fp.Exemplar(), {}, oracle.summed_exemplar(trials, *values, 0.5)
    assert_scores(model, trials, params, oracle.terms(trials, evidence, **options))


def test_exemplar_is_exact_however_steep_and_forgetful():
    """Factors overflow at the larger c, and the larger decays fade the strengths many times."""
    trials = random_trials(2, counts=(90,), messy=False)
    trials = replace(trials, stimuli=2.5 + (trials.stimuli - 2.5) * [1, 0.02] + [3, 0])
    c, decay = np.array([[1, 100, 400, 3000, 1], [0, 0.1, 3, 0.01, 60]])
    params = {"c": c, "decay": decay, "background": 1e-60, "w": [0.01, 0.99]}
    model = fp.Exemplar(attention=True)
    found = model.log_likelihood(trials, params, pointwise=True)
    for terms, own in zip(found, zip(c, decay, strict=True), strict=True):
        evidence = oracle.summed_exemplar(trials, *own, 1e-60, np.array(params["w"]))
        assert_allclose(terms, oracle.terms(trials, evidence), atol=1e-9, rtol=0)
    alone = model.log_likelihood(trials, params | {"c": 1, "decay": 0}, pointwise=True)
    assert (alone == found[0]).all()


def test_exemplar_follows_a_change_of_c_among_many_stimuli():
    trials, late = random_trials(2, counts=(90,), messy=False), np.arange(90) >= 60
    trials = replace(trials, table=pd.DataFrame({"part": np.where(late, "B", "A")}))
    params = {"log_c": 0, "log_c_part_B_vs_A": 1, "decay": 0.1, "background": 1}
    model = fp.Exemplar(depends_on={"c": "part"})
    first, second = (oracle.summed_exemplar(trials, c, 0.1, 1, 0.5) for c in np.exp([-0.5, 0.5]))
    expected = oracle.terms(trials, np.where(late[:, None], second, first))
    assert_allclose(model.log_likelihood(trials, params), expected.sum())


def test_a_large_bias_can_outweigh_an_exemplars_evidence():
    trials, bias = random_trials(1), np.array([30.0, -30.0])
    evidence = oracle.summed_exemplar(trials, 60, 0.1, 1e-40, 0.5)
    params = {"c": 60, "decay": 0.1, "background": 1e-40, "bias": bias}
    assert_scores(fp.Exemplar(bias=True), trials, params, oracle.terms(trials, evidence, bias=bias))


def test_the_exemplars_similarities_are_kept_in_a_table():
    program = fp.Exemplar(attention=True)._runner(random_trials(1).layout).simd.program
    assert {"table", "factors"} <= {x.name for x in program.symbols}


def test_summed_similarity_follows_base_rates_and_the_mean_ignores_them():
    feedback = np.arange(400) % 4 == 0
    trials = make_trials(np.full((400, 2), 2.5), feedback, feedback)
    params = {"c": 1, "decay": 0}
    summed = fp.Exemplar().trajectory(trials, params | {"background": 0.1})
    mean = fp.Exemplar(similarity="mean").trajectory(trials, params)
    assert_allclose([summed["p_0"].iloc[-1], mean["p_0"].iloc[-1]], [0.75, 0.5], atol=0.005)


@given(seeds, logs, st.floats(-6, -2))
def test_delta_matches_the_oracle(seed, log_phi, log_rate):
    trials, (phi, rate) = random_trials(seed, categories=3), np.exp([log_phi, log_rate])
    expected = oracle.terms(trials, oracle.delta(trials, phi, rate))
    assert_scores(fp.Delta(), trials, {"phi": phi, "rate": rate}, expected)


@given(seeds, logs, logs, st.floats(-5, -2), st.floats(-6, -2))
def test_alcove_matches_the_oracle(seed, log_c, log_phi, log_rate, log_attention_rate):
    trials, values = some_repeated(seed), np.exp([log_c, log_phi, log_rate, log_attention_rate])
    params = dict(zip(("c", "phi", "rate", "attention_rate"), values, strict=True))
    assert_scores(fp.Alcove(), trials, params, oracle.terms(trials, oracle.alcove(trials, *values)))


@given(seeds)
def test_sustain_matches_the_oracle_while_its_lanes_recruit_apart(seed):
    trials, rng = some_repeated(seed), np.random.default_rng(seed)
    values = np.array([*rng.lognormal(1, 0.7, (3, 4)), rng.uniform(0.02, 0.9, 4)])
    params = dict(zip(("focus", "competition", "consistency", "rate"), values, strict=True))
    expected = [oracle.terms(trials, oracle.sustain(trials, *each)) for each in values.T]
    found = fp.Sustain().log_likelihood(trials, params, pointwise=True)
    assert_allclose(found, expected, atol=1e-9, rtol=0)


def test_a_subclass_of_alcove_may_replace_its_constants():
    class Own(fp.Alcove):
        def constants(self, layout):
            return {"unused": 1.0}

    assert Own().explain() == fp.Alcove().explain()


def test_a_subclass_of_sustain_may_replace_a_parameter_by_a_constant(monkeypatch):
    class Own(fp.Sustain):
        focus = 2.0

        def declare_own(self, layout):
            return fp.Sustain.parameters[1:]

    trials, params = some_repeated(1), {"competition": 2, "consistency": 3, "rate": 0.1}
    expected = fp.Sustain().log_likelihood(trials, params | {"focus": 2})
    monkeypatch.setattr(step_learner, "runner_for", runner.Interpreted)  # to save compiling it
    assert_allclose(Own().log_likelihood(trials, params), expected)


def test_equal_stimuli_share_a_node_wherever_they_are_listed():
    trials, params = some_repeated(1), {"c": 1, "phi": 2, "rate": 0.2, "attention_rate": 0.1}
    apart = replace(trials, stimuli=trials.features, stimulus=np.arange(len(trials)))
    assert fp.Alcove().log_likelihood(apart, params) == fp.Alcove().log_likelihood(trials, params)


def test_sustain_orders_the_six_types_as_people_do():
    params = {"focus": 9.01245, "competition": 1.252233, "consistency": 16.924073, "rate": 0.092327}
    tasks = [fp.Task.shepard(kind, blocks=32) for kind in range(1, 7)]
    agents = [fp.simulate(fp.Sustain(), task, n=200, params=params, seed=1) for task in tasks]
    first, second, *middle, last = (np.mean(x.response != x.feedback) for x in agents)
    assert first < second < min(middle) <= max(middle) < last


@given(seeds, st.lists(st.floats(-9, 9), min_size=4, max_size=4))
def test_bounds_are_normal_distribution_functions(seed, numbers):
    trials, (slope, intercept) = random_trials(seed), np.reshape(numbers, (2, 2))
    x = trials.features - 2.5
    cases = [
        (fp.Bound(), slope, intercept[0], norm.cdf(x @ slope + intercept[0])),
        (
            fp.Bound(features="X1"),
            slope[:1],
            intercept[0],
            norm.cdf(x[:, 1] * slope[0] + intercept[0]),
        ),
        (fp.Bound(conjunctive=0), slope, intercept, 1 - norm.cdf(x * slope + intercept).prod(1)),
    ]
    for model, own_slope, own_intercept, second in cases:
        table = model.trajectory(trials, {"slope": own_slope, "intercept": own_intercept})
        assert_allclose(table["p_1"], second.clip(1e-9, 1 - 1e-9), atol=1e-12, rtol=1e-9)


def test_a_bound_is_reported_in_the_users_units():
    layout = replace(random_trials(1).layout, feature_slope=(1, 0.05), feature_shift=(0, 0.5))
    values = {"slope": np.array([[-2.0]]), "intercept": np.array([1.0])}
    rows = fp.Bound(features=["x1"]).derived(layout, values)
    assert rows == pytest.approx({"criterion_x1": 50, "noise_sd_x1": 10})


@pytest.mark.parametrize("model", RIVALS, ids=str)
@given(seeds, st.lists(st.floats(-1e6, 1e6) | st.floats(-30, 30), min_size=4, max_size=4))
def test_no_finite_parameter_gives_nan(model, seed, theta):
    trials = some_repeated(seed)
    theta = np.array(theta)[None, None, : model.space(trials.layout).dimension].repeat(2, axis=0)
    assert (model.bind(trials).likelihood(theta) <= 0).all()


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        (fp.Bound(), {"categories": 3}, "two categories"),
        (fp.Bound(features=["size"]), {}, "some of x0"),
        (fp.Bound(conjunctive="C"), {}, "conjunctive must be one of"),
        (fp.Bound(conjunctive="1"), {"features": 3}, "two features"),
    ],
)
def test_mistakes_are_named(model, shape, message):
    with pytest.raises(fp.InputError, match=message):
        model.resolve(random_trials(0, **shape))


def test_too_many_stimuli_are_refused():
    trials = random_trials(1, counts=(20_001,), messy=False)
    with pytest.raises(fp.InputError, match="20,000 distinct stimuli"):
        fp.Exemplar().log_likelihood(trials, {"c": 1, "decay": 0, "background": 1})
