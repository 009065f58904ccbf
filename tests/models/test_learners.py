"""Every learner's kernels against the reference numbers, the oracle, and their own symmetries."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastproto as fp
from fastproto.kernels.streams import Streams
from tests.oracles import learners as oracle
from tests.support.cases import (
    assert_scores,
    make_trials,
    random_trials,
    reference,
    reference_trials,
)

seeds = st.integers(0, 2**32)
logs = st.floats(-5, 5)
finite = st.floats(allow_nan=False, allow_infinity=False)
switches = st.fixed_dictionaries(dict.fromkeys(("lapse", "temperature", "bias"), st.booleans()))
ALL, NONE = (dict.fromkeys(("lapse", "temperature", "bias"), on) for on in (True, False))
SHAPES = {
    "noise_shape": [[1, 0.6], [0.6, 2]],
    "drift_shape": [[0.5, -0.3], [-0.3, 1]],
    "start_covariance": [[10, 2], [2, 4]],
}
LEARNERS = [fp.Prototype(), fp.Prototype(**SHAPES), fp.Exemplar(similarity="mean")]


def option_values(on, categories, rng):
    bias = rng.normal(size=categories)
    values = {"lapse": rng.random(), "temperature": rng.lognormal(), "bias": bias - bias.mean()}
    return {name: value for name, value in values.items() if on[name]}


def own_values(model, first, second):
    names = ("log_c", "log_decay") if model.name == "exemplar" else ("log_r", "log_q")
    return dict(zip(names, (first, second), strict=True))


@pytest.mark.parametrize("case", reference("prototype_likelihood"), ids=lambda case: case["name"])
def test_reference_likelihoods(case):
    trials = reference_trials(case)
    params = {name: case[name] for name in ("log_r", "log_q", "w") if case[name] is not None}
    for form in ["auto", "2x2"] if trials.features.shape[1] == 2 else ["auto"]:
        model = fp.Prototype(filter=form, attention="chapter" if case["w"] else False)
        assert_allclose(model.trajectory(trials, params)["p_1"], case["p_category_1"], 0, 1e-10)
        tolerance = 1e-5 if "bounds" in case["name"] else 1e-9
        assert_allclose(model.log_likelihood(trials, params), case["log_likelihood"], 0, tolerance)


@given(seeds, logs, logs, st.integers(1, 10), st.sampled_from([2, 2, 3, 5]), switches, st.data())
def test_one_variance_matches_the_oracle(seed, log_r, log_q, features, categories, on, data):
    rng = np.random.default_rng(seed)
    trials = random_trials(seed, counts=(37, 5), features=features, categories=categories)
    attention = features > 1 and data.draw(st.sampled_from([False, True, "chapter"]))
    w, options = rng.dirichlet(np.ones(features)), option_values(on, categories, rng)
    settings = {"start_mean": rng.normal(2.5, 1, (categories, features)), "start_covariance": 3.0}
    settings |= {"noise_shape": 2.0, "drift_shape": 0.5}
    weights = {False: 1.0, True: features * w, "chapter": w}[attention]
    evidence, _, _ = oracle.prototype(trials, np.exp(log_r), np.exp(log_q), weights, **settings)
    params = {"log_r": log_r, "log_q": log_q} | options | ({"w": w} if attention else {})
    model = fp.Prototype(attention=attention, **on, **settings)
    assert_scores(model, trials, params, oracle.terms(trials, evidence, **options))


@given(seeds, logs, logs, logs)
def test_the_prototypes_steps_match_the_oracle_and_the_shortcut(seed, log_r, log_q, log_start):
    trials, rng = random_trials(seed, features=3, categories=3), np.random.default_rng(seed)
    w, options = rng.dirichlet(np.ones(3)), option_values(ALL, 3, rng)
    r, q, start = np.exp([log_r, log_q, log_start])
    evidence, _, _ = oracle.prototype(trials, r, q, 3 * w, start_covariance=start)
    model = fp.Prototype(attention=True, start_covariance="fit", **ALL)
    params = {"r": r, "q": q, "log_start": log_start, "w": w} | options
    assert_scores(model, trials, params, oracle.terms(trials, evidence, **options))
    p = model.bind(trials).probabilities(*model.read_params(trials, params))[0]
    assert_allclose(p, oracle.probabilities(evidence, **options), atol=1e-10, rtol=0)


@given(seeds, logs, logs, st.sampled_from([(2, NONE), (3, ALL)]))
def test_full_covariance_matches_the_oracle(seed, log_r, log_q, shape):
    rng, (categories, on) = np.random.default_rng(seed), shape
    trials = random_trials(seed, categories=categories)
    w, options = rng.dirichlet([2, 2]), option_values(on, categories, rng)
    evidence, _, _ = oracle.prototype(trials, np.exp(log_r), np.exp(log_q), 2 * w, **SHAPES)
    params = {"log_r": log_r, "log_q": log_q, "w": w} | options
    model = fp.Prototype(attention=True, **on, **SHAPES)
    assert_scores(model, trials, params, oracle.terms(trials, evidence, **options))


@given(seeds, st.floats(-4, 7), logs, st.sampled_from([(2, 2, NONE, False), (3, 4, ALL, True)]))
def test_mean_similarity_matches_the_oracle(seed, log_c, log_decay, shape):
    rng, (features, categories, on, attention) = np.random.default_rng(seed), shape
    trials = random_trials(seed, counts=(50, 6), features=features, categories=categories)
    if seed % 2:
        trials = replace(trials, stimulus=trials.stimulus % 4)
    w = rng.dirichlet(np.ones(features)) if attention else 1 / features
    options = option_values(on, categories, rng)
    evidence = oracle.exemplar(trials, np.exp(log_c), np.exp(log_decay), w)
    params = {"log_c": log_c, "log_decay": log_decay} | options | ({"w": w} if attention else {})
    model = fp.Exemplar(similarity="mean", attention=attention, **on)
    assert_scores(model, trials, params, oracle.terms(trials, evidence, **options))


def test_an_exemplar_that_is_never_taught_keeps_its_bias():
    trials = random_trials(1, counts=(20,))
    trials, bias = replace(trials, feedback=np.full(20, -1)), np.array([1.0, -1.0])
    expected = oracle.terms(trials, np.zeros((20, 2)), bias=bias)
    params = {"log_c": 0, "log_decay": -3, "bias": bias}
    assert_scores(fp.Exemplar(similarity="mean", bias=True), trials, params, expected)


@pytest.mark.parametrize("log_decay", [-3, 3, 7])
def test_mean_similarity_holds_where_every_similarity_underflows(log_decay):
    trials, log_c = random_trials(5, counts=(80,)), np.linspace(2.5, 7, 32)
    trials = replace(trials, stimulus=trials.stimulus % 25)
    model = fp.Exemplar(
        similarity="mean", temperature=True, fixed={"temperature": 100, "log_decay": log_decay}
    )
    terms = model.log_likelihood(trials, {"log_c": log_c}, pointwise=True)
    for found, one in zip(terms, log_c, strict=True):
        evidence = oracle.exemplar(trials, np.exp(one), np.exp(log_decay), 0.5)
        assert_allclose(found, oracle.terms(trials, evidence, temperature=100), atol=1e-10, rtol=0)
        assert (found == model.log_likelihood(trials, {"log_c": one}, pointwise=True)).all()


@given(seeds, switches)
def test_guessing_matches_the_oracle(seed, on):
    on |= {"lapse": True, "temperature": True}
    trials = random_trials(seed, counts=(9, 20), categories=3)
    options = option_values(on, 3, np.random.default_rng(seed))
    expected = oracle.terms(trials, np.zeros((29, 3)), **options)
    assert_scores(fp.Guessing(**on), trials, options, expected)


def test_a_guessers_bias_follows_its_conditions():
    trials, late = random_trials(1, messy=False), np.arange(40) >= 25
    trials = replace(trials, table=pd.DataFrame({"part": np.where(late, "B", "A")}))
    params = {"bias": [0, 0], "bias_part_B_vs_A": [1, -1]}
    found = fp.Guessing(bias=True, depends_on={"bias": "part"}).log_likelihood(trials, params)
    assert_allclose(found, oracle.terms(trials, np.outer(late - 0.5, [1, -1])).sum())


def test_the_oracle_notices_a_wrong_parameter():
    trials = random_trials(1)
    expected = oracle.terms(trials, oracle.prototype(trials, 1.0, 0.1)[0])
    assert_scores(fp.Prototype(), trials, {"r": 1.0, "q": 0.1}, expected)
    with pytest.raises(AssertionError):
        assert_scores(fp.Prototype(), trials, {"r": 1.0, "q": 0.100001}, expected)


@pytest.mark.parametrize("shapes", [{}, SHAPES])
@pytest.mark.parametrize("q", [0.0, 0.3])
def test_the_trajectory_is_the_oracles_in_the_users_units(shapes, q):
    trials = random_trials(3)
    slope, shift, w = np.array([0.1, 4.0]), np.array([1.0, -2.0]), np.array([0.7, 0.3])
    layout = replace(trials.layout, feature_slope=tuple(slope), feature_shift=tuple(shift))
    model = fp.Prototype(attention="chapter", **shapes)
    table = model.trajectory(replace(trials, layout=layout), {"r": 2, "q": q, "w": w})
    _, means, covariances = oracle.prototype(trials, 2, q, w, **shapes)
    assert_allclose(table[["mean_1_x0", "mean_1_x1"]], (means[:, 1] / w - shift) / slope)
    assert_allclose(table["var_0_x1"], covariances[:, 0, 1, 1] / (w * slope)[1] ** 2)
    taught = np.flatnonzero(trials.feedback >= 0)
    s, m = covariances[taught, trials.feedback[taught]], means[taught, trials.feedback[taught]]
    gain = s @ np.linalg.inv(s + 2 * oracle.as_matrix(shapes.get("noise_shape", 1), 2))
    error = trials.features[taught] * w - m
    assert_allclose(table["gain"][taught], np.trace(gain, axis1=1, axis2=2) / 2)
    assert_allclose(table["error_x0"][taught], error[:, 0] / w[0] / slope[0])
    assert_allclose(table["prediction_error"][taught], np.linalg.norm(error, axis=1))
    assert table["gain"].isna().tolist() == (trials.feedback < 0).tolist()
    if shapes:
        assert_allclose(table["gain_x0_x1"][taught], gain[:, 0, 1])
        assert_allclose(table["cov_0"], covariances[:, 0, 0, 1] / np.prod(w * slope))


@given(seeds, st.floats(-60, 60), st.floats(-60, 60))
def test_covariances_stay_positive_definite(seed, log_r, log_q):
    """The kernel keeps three numbers of each covariance, so it cannot lose its symmetry."""
    trials = random_trials(seed, counts=(3000,), messy=False)
    table = fp.Prototype(**SHAPES).trajectory(trials, {"log_r": log_r, "log_q": log_q})
    for c in "01":
        xx, xy, yy = (table[name] for name in (f"var_{c}_x0", f"cov_{c}", f"var_{c}_x1"))
        assert ((xx > 0) & (xx * yy > xy**2)).all()


@given(seeds, st.floats(-12, 12), st.floats(-12, 12))
def test_the_two_forms_agree(seed, log_r, log_q):
    trials, params = random_trials(seed, counts=(300,)), {"log_r": log_r, "log_q": log_q}
    full = fp.Prototype(filter="2x2").log_likelihood(trials, params)
    assert_allclose(fp.Prototype().log_likelihood(trials, params), full, rtol=1e-10)


class Stubborn(fp.Prototype):
    def learn(self, x, category):
        if category == 0:
            super().learn(x, category)


def test_the_shortcuts_are_taken_whenever_they_are_exact(monkeypatch):
    def refuse(*_):
        raise LookupError("the general loops")

    monkeypatch.setattr(fp.StepLearner, "_runner", refuse)
    for exact in [{}, {"noise_shape": 2 * np.eye(2)}, {"start_covariance": "fit"}, ALL]:
        model = fp.Prototype(attention=True, **exact)
        trials = fp.simulate(model, seed=1)
        params = trials.params.drop(columns="subject")
        terms = model.log_likelihood(trials, params, pointwise=True)
        assert_allclose(model.log_likelihood(trials, params), terms.sum())
    for model in [fp.Prototype(drift_shape=np.diag([1, 2])), Stubborn()]:
        with pytest.raises(LookupError):
            model.log_likelihood(trials, {"r": 1, "q": 1})
        with pytest.raises(LookupError):
            fp.simulate(model)


def test_a_subclass_changes_the_prototypes_steps():
    trials = random_trials(1)
    taught_once = replace(trials, feedback=np.where(trials.feedback == 0, 0, -1))
    expected = oracle.terms(trials, oracle.prototype(taught_once, 1.0, 0.1)[0])
    assert_scores(Stubborn(), trials, {"r": 1, "q": 0.1}, expected)


@pytest.mark.parametrize("categories", [2, 3])
@pytest.mark.parametrize("scenario", ["static", "contingent_shift"])
def test_the_tuned_simulation_is_that_of_the_steps(categories, scenario):
    table = {"x0": np.arange(6), "x1": np.arange(6) % 2, "kind": np.arange(6) * categories // 6}
    task = fp.Task.from_table(
        pd.DataFrame(table), features=["x0", "x1"], category="kind", scenario=scenario, streak=3
    )
    model, streams = fp.Prototype(lapse=True), Streams.from_seed(1, 21)
    values = model.space(task.layout).constrain(model.space(task.layout).draw(streams))
    tuned, general = (
        model.generate(task, values, streams),
        fp.Learner.generate(model, task, values, streams),
    )
    assert (tuned.response == general.response).all()
    assert (tuned.feedback == general.feedback).all()


def test_noise_and_drift_are_given_in_the_users_units():
    layout = replace(random_trials(1).layout, feature_slope=(0.1, 4.0))
    values = {"log_r": np.log([4.0]), "log_q": np.log([0.25])}
    rows = fp.Prototype(noise_shape=np.diag([1, 9])).derived(layout, values)
    assert list(rows) == ["noise_sd_x0", "noise_sd_x1", "drift_sd_x0", "drift_sd_x1"]
    assert_allclose(np.ravel(list(rows.values())), [20, 1.5, 5, 0.125])


def test_equal_attention_is_the_plain_model():
    trials, params = random_trials(1, features=4), {"r": 1.5, "q": 0.2}
    equal = fp.Prototype(attention=True).log_likelihood(trials, params | {"w": [0.25] * 4})
    assert_allclose(equal, fp.Prototype().log_likelihood(trials, params))


@given(st.sampled_from(LEARNERS), seeds, logs, logs)
def test_swapping_labels_mirrors_the_probabilities(model, seed, first, second):
    trials = random_trials(seed)
    swapped = replace(trials, feedback=np.where(trials.feedback < 0, -1, 1 - trials.feedback))
    values, n = model.read_params(trials, own_values(model, first, second))
    mirrored = model.bind(swapped).probabilities(values, n)[..., ::-1]
    assert_allclose(model.bind(trials).probabilities(values, n), mirrored, rtol=1e-12)


@given(st.sampled_from(LEARNERS), seeds, logs, logs, st.integers(1, 39))
def test_later_trials_cannot_change_earlier_ones(model, seed, first, second, cut):
    trials, params = random_trials(seed), own_values(model, first, second)
    whole = model.log_likelihood(trials, params, pointwise=True)[:, :cut]
    assert (model.log_likelihood(trials.head(cut), params, pointwise=True) == whole).all()
    other = replace(trials, stimulus=np.where(trials.position < cut, trials.stimulus, 0))
    assert (model.log_likelihood(other, params, pointwise=True)[:, :cut] == whole).all()


@given(st.sampled_from(LEARNERS), finite, finite, finite, finite, st.floats(0, 1), switches, seeds)
def test_no_finite_parameter_gives_nan(model, first, second, heat, bias, share, on, seed):
    features, on = (2 + seed % 9, on) if model is LEARNERS[0] else (2, ALL)
    trials = random_trials(seed, features=features)
    options = {"lapse": ("lapse", share), "temperature": ("log_temperature", heat)}
    options["bias"] = ("bias", [bias, -bias])
    params = own_values(model, first, second) | dict(options[name] for name in on if on[name])
    params["w"] = [share, 1 - share] + [0] * (features - 2)
    model = replace(model, attention=True, **on)
    for pointwise in (False, True):
        scores = model.log_likelihood(trials, params, pointwise=pointwise)
        assert ((scores <= 0) & (scores >= 40 * np.log(1e-9) - 1e-9)).all()


@pytest.mark.parametrize("model", [*LEARNERS[:2], fp.Prototype(lapse=True, fixed={"lapse": 0.1})])
def test_the_size_of_a_batch_changes_no_bit(model):
    trials, values = random_trials(4, counts=(70, 1, 2)), np.linspace(-2, 2, 33)
    whole = model.log_likelihood(trials, own_values(model, values, -values), by_subject=True)
    for n in range(1, 19):
        some = own_values(model, values[:n], -values[:n])
        assert (model.log_likelihood(trials, some, by_subject=True) == whole[:n]).all()
    # A total often rounds a difference away, so compare single trials too.
    many, few = (
        model.log_likelihood(trials, own_values(model, x, -x), pointwise=True)
        for x in (values, values[:4])
    )
    assert (few == many[:4]).all()


def test_a_long_run_at_the_bound_does_not_overflow():
    side = np.arange(5000) % 2
    trials = make_trials(np.c_[side, side] * 50, side, 1 - side)
    total = fp.Prototype().log_likelihood(trials, {"r": 0.01, "q": 0.01})
    assert_allclose(total, 4998 * np.log(1e-9), rtol=1e-3)


def test_batches_subjects_and_threads_change_nothing():
    trials, rng = random_trials(2, counts=(700, 1, 64)), np.random.default_rng(0)
    model, params = fp.Prototype(), {"log_r": rng.normal(size=(3, 3001)), "q": rng.random(3001)}
    each = model.log_likelihood(trials, params, by_subject=True, workers=3)
    assert (each == model.log_likelihood(trials, params, by_subject=True, workers=1)).all()
    for j, i in [(0, 0), (1, 17), (2, 3000)]:
        one = {"log_r": params["log_r"][j, i], "q": params["q"][i]}
        assert_allclose(each[i, j], model.log_likelihood(trials.take([j]), one))


@pytest.mark.parametrize(
    ("options", "params", "message"),
    [
        ({}, {"r": 1}, "lacks log_q"),
        ({}, {"r": 1, "q": 1, "lapse": 0.1}, "names 'lapse'"),
        ({}, {"r": 0, "q": 1}, "r must be finite and positive"),
        ({}, {"r": 1, "q": -1}, "q must be finite and 0 or more"),
        ({}, {"log_r": np.nan, "q": 1}, "log_r must be finite"),
        ({}, {"r": [1, 2], "q": [1, 2, 3]}, "needs one value"),
        ({}, {"r": 1, "log_r": 1, "q": 1}, "both log_r and r"),
        ({"fixed": {"q": 0}}, {"r": 1, "q": 1}, "holds fixed"),
        ({"attention": True}, {"r": 1, "q": 1, "w": [0.5, 0.6]}, "sum to one"),
        ({"priors": {"s": fp.Normal()}}, {}, "this model has: log_r, log_q"),
        ({"priors": {"r": fp.Normal()}}, {}, "all its mass between 0 and inf"),
        ({"priors": {"log_r": fp.Beta()}}, {}, "must allow negative values"),
        ({"noise_shape": [[1, 2], [2, 1]]}, {}, "positive-definite"),
        ({"start_mean": {"z": 1}}, {}, "start_mean"),
        ({"lapse": 0.1}, {}, "lapse must be one of"),
    ],
)
def test_mistakes_are_named(options, params, message):
    with pytest.raises(fp.InputError, match=message):
        fp.Prototype(**options).log_likelihood(random_trials(0), params)


@pytest.mark.parametrize(("distinct", "noun"), [(100, "region"), (40, "stimulus")])
def test_stimuli_that_are_seldom_repeated_are_checked_by_region(distinct, noun):
    trials = random_trials(1, counts=(100,), messy=False)
    trials = replace(trials, stimulus=np.arange(100) % distinct)
    assert fp.Prototype().statistics(trials, trials)[-1].name == f"share of 0 by {noun}"
