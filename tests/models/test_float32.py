"""Likelihoods in float32, and how a sampler finds out when they are not good enough."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastproto as fp
from fastproto.kernels.lanes import subnormals
from fastproto.models.binding import BoundModel
from fastproto.models.learners import step_learner
from tests.oracles import learners as oracles
from tests.support.cases import make_trials, random_trials
from tests.support.model_table import MODELS
from tests.support.step_learners import Kalman

N = 32  # values of a batch, so that all tests share one kernel of each precision


class Fragile(fp.StepLearner):
    """It is ordinary for x < 3. Each larger x brings on another weakness of float32."""

    name = "fragile"
    parameters = (fp.Parameter("pull", fp.Normal(0, 1)),)

    def weigh(self, x, evidence):
        pull = self.pull
        if x[0] == 3:  # cancellation
            pull = (pull + 1e6) - 1e6
        if x[0] == 4:  # overflow to NaN, above 1
            pull = pull * np.exp(88 * pull) / np.exp(88 * pull)
        if x[0] == 5:  # a jump above 1 that float32 cannot see
            pull = -pull if pull > 1 and pull + 1e-9 == pull else pull
        if x[0] == 6:  # a check that only rounding fails
            assert pull + 1e-9 > pull
        if x[0] == 7:  # a subnormal number
            pull = pull * 1e-30 * 1e-10 * 1e30 * 1e10
        evidence[1] = pull


def fragile_trials(*kinds):
    """A subject of each kind, with 18 responses of 20 for the second category."""
    responses = np.tile(np.arange(20) >= 2, len(kinds)).astype(int)
    features = np.repeat(kinds, 20)[:, None]
    return make_trials(features, responses, responses, counts=[20] * len(kinds))


def in_float32(model, trials):
    return model.bind(trials).with_float32(np.ones(trials.n_subjects, bool))


def both(model, trials, params, **options):
    return (
        model.log_likelihood(trials, params, dtype=x, **options) for x in ("float32", "float64")
    )


@pytest.mark.parametrize("model", [fp.Prototype(), Kalman()], ids=str)
def test_terms_match_the_oracle(model):
    trials, r = random_trials(1, counts=(37, 22)), np.geomspace(0.05, 20, N)
    terms = model.log_likelihood(trials, {"r": r, "q": 0.1}, pointwise=True, dtype=np.float32)
    for i in (0, N - 1):
        expected = oracles.terms(trials, oracles.prototype(trials, r[i], 0.1)[0])
        assert 1e-9 < abs(terms[i] - expected).max() < 1e-4
    total = model.log_likelihood(trials, {"r": r, "q": 0.1}, dtype="float32")
    assert_allclose(total, terms.sum(axis=1), atol=1e-5, rtol=0)


@pytest.mark.parametrize("model", [fp.Prototype(), Kalman()], ids=str)
def test_a_long_series_keeps_its_total_and_a_small_drift(model):
    trials = random_trials(2, counts=(50_000,), messy=False)
    single, double = both(model, trials, {"r": 1.0, "q": np.geomspace(1e-9, 1, N)})
    error = abs(single - double)
    # Totals of this size are 0.004 apart in float32. Without drift, the means keep their errors.
    assert double.max() < -34_000 and error[-8:].max() < 5e-4 and error.max() < 0.01


@pytest.mark.parametrize("model", [fp.Prototype(), Kalman()], ids=str)
def test_extreme_values_reach_the_floor_without_underflow(model):
    trials = random_trials(3, counts=(200,), messy=False)
    single, double = both(model, trials, {"r": np.geomspace(1e-3, 1e12, N), "q": 1e-4})
    assert double.min() < 50 * np.log(1e-9)
    assert_allclose(single, double, rtol=2e-4)


def test_exemplar_is_accurate_with_tied_features_however_steep_and_forgetful():
    """Forgetting stores weights of up to 1e20, and the larger c make factors of 1e19 and more."""
    trials = random_trials(2, counts=(90,), messy=False)
    trials = make_trials(trials.features.round(1), trials.feedback, trials.response)
    c = np.geomspace(1, 60, N)
    single, _ = both(fp.Exemplar(), trials, {"c": c, "decay": 1.5, "background": 1e-6})
    evidence = (oracles.summed_exemplar(trials, x, 1.5, 1e-6, 0.5) for x in c)
    assert_allclose(single, [oracles.terms(trials, x).sum() for x in evidence], rtol=1e-5)


def test_sustain_keeps_its_winners_where_features_have_very_little_attention():
    model, trials = fp.Sustain(), fp.simulate(fp.Prototype(), fp.Task.shepard(4), seed=1)
    focus = np.geomspace(2, 40, N)
    params = {"focus": focus, "competition": 5, "consistency": 3, "rate": 0.4}
    single = model.bind(trials).in_float32.score(*model.read_params(trials, params))[0]
    evidence = (oracles.sustain(trials, x, 5, 3, 0.4) for x in focus)
    error = abs(single - [oracles.terms(trials, x).sum() for x in evidence])
    assert 1e-9 < np.quantile(error, 0.9) < 1e-3


def test_sustain_keeps_its_winners_where_two_clusters_miss_equally_attended_features():
    model, trials = fp.Sustain(), fp.simulate(fp.Guessing(), fp.Task.shepard(2), n=8, seed=1)
    params = {"focus": np.geomspace(100, 400, N), "competition": 2, "consistency": 5, "rate": 0.1}
    single, double = both(model, trials, params)
    assert np.mean(abs(single - double) > 1e-3) < 0.01  # a plain sum of the features gives 0.08


def test_sustain_rounds_mirror_images_alike_so_that_their_ties_remain():
    corners = np.tile(np.arange(8)[:, None] >> np.arange(3) & 1, (8, 1))
    feedback, response = np.random.default_rng(1).integers(2, size=(2, 64))
    params = {"focus": 2, "competition": 2, "consistency": 5, "rate": np.linspace(0.05, 0.95, N)}
    images = (
        make_trials(2.5 + side * (corners - 0.5) * 5**0.5, feedback, response) for side in (1, -1)
    )
    assert_array_equal(*(next(both(fp.Sustain(), trials, params)) for trials in images))


def test_conditions_are_scored_in_float32():
    task = fp.Task.kruschke(blocks=3, conditions={"part": ["a", "b"]})
    trials = fp.simulate(fp.Prototype(), task, seed=1)
    params = {"r": np.geomspace(0.1, 5, N), "q": 0.1, "log_r_part_b_vs_a": 0.5}
    single, double = both(fp.Prototype(depends_on={"log_r": "part"}), trials, params)
    assert 0 < abs(single - double).max() < 1e-4


def test_a_model_without_a_float32_form_computes_in_float64():
    class Iterating(fp.StepLearner):
        name = "iterating"
        parameters = Fragile.parameters

        def weigh(self, x, evidence):
            root = 1.0
            while abs(root * root - 2 - abs(self.pull)) > 1e-12:
                root = (root + (2 + abs(self.pull)) / root) / 2
            evidence[0] = root

    trials, params = random_trials(4), {"pull": np.linspace(-1, 1, N), "lapse": 0.1}
    assert_array_equal(*both(MODELS["outside"], trials, params))
    for model in (MODELS["outside"], Iterating()):
        assert not model.bind(trials).for_sampling(1e30).uses_float32.any()
    with pytest.raises(fp.InputError, match="dtype"):
        MODELS["outside"].log_likelihood(trials, params, dtype="float16")


def test_subnormal_numbers_are_flushed_only_while_the_kernel_runs():
    single, double = both(Fragile(), fragile_trials(7), {"pull": np.ones(N)})
    assert double[0] > -10
    if subnormals.IS_X86:
        assert_allclose(single, 20 * np.log(0.5))
    with pytest.raises(fp.InputError, match="step failed"):
        Fragile().log_likelihood(fragile_trials(6), {"pull": np.ones(N)}, dtype="float32")
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_only_a_large_job_uses_float32_and_only_for_subjects_that_pass_the_screening():
    bound = Fragile().bind(fragile_trials(0, 3, 1))
    assert not bound.for_sampling(10_000).uses_float32.any()
    assert bound.for_sampling(1e9).uses_float32.tolist() == [True, False, True]
    # A failed check must not affect the others in a batch, whose size depends on the workers.
    bound = Fragile().bind(fragile_trials(0, 6))
    assert bound.for_sampling(1e9).uses_float32.tolist() == [True, False]


def test_a_learner_with_jumps_is_screened_strictly_and_not_left_unverified():
    class Jumping(Fragile):
        has_jumps = True

    trials = fragile_trials(0, 5)
    assert Fragile().bind(trials).for_sampling(1e9).uses_float32.tolist() == [True, True]
    assert Jumping().bind(trials).for_sampling(1e9).uses_float32.tolist() == [True, False]
    assert_array_equal(*both(Jumping(), trials, {"pull": np.linspace(-2, 2, N)}))


def test_verification_rejects_biased_draws_and_a_region_that_float32_hides():
    bound = in_float32(Fragile(), fragile_trials(0, 3, 4, 5))
    # These are draws as the last subject's would be in float32, which cuts the posterior off at 1.
    draws = np.tile(np.linspace(0.5, 0.99, 1000)[:, None], (4, 1, 1))
    assert bound.fails_in_float32(draws).tolist() == [False, True, False, True]


def test_a_subjects_likelihood_does_not_depend_on_the_others():
    bound = in_float32(Fragile(), fragile_trials(0, 4, 0, 6, 4))
    bound = pickle.loads(pickle.dumps(bound.with_float32(np.arange(5) != 2)))
    theta = np.random.default_rng(5).normal(size=(5, 2 * N, 1))
    values, exact = bound.checked_likelihood(theta), bound.likelihood(theta)
    assert_allclose(values, exact, atol=1e-4, rtol=0)
    assert (values == exact).all(axis=1).tolist() == [False, False, True, True, False]
    assert np.isnan(bound.in_float32.take([1]).likelihood(theta[[1]])).any()
    for subjects in ([0], [1], [4, 1], [2, 0]):
        assert_array_equal(
            bound.take(subjects).checked_likelihood(theta[subjects]), values[subjects]
        )


def test_a_fit_falls_back_to_float64_for_the_subject_who_needs_it(monkeypatch):
    def draws(**options):
        trials = fragile_trials(0, 5)
        return fp.fit(Fragile(), trials, draws=1000, seed=1, **options).posterior.theta[..., 0]

    exact = draws(workers=1)
    monkeypatch.setattr(step_learner, "NEW_BREAK_EVEN", 1.0)
    verified = draws(workers=1)
    assert_array_equal(verified, draws(workers=2))
    assert_array_equal(verified[1], exact[1])
    assert not np.array_equal(verified[0], exact[0])
    assert_allclose(verified[0].mean(), exact[0].mean(), atol=0.1)
    # The negative control: without verification, most of that subject's posterior is lost.
    monkeypatch.setattr(BoundModel, "fails_in_float32", lambda _, x: np.zeros(len(x), bool))
    assert np.median(exact[1]) > 1.3 and np.median(draws(workers=1)[1]) < 1
