"""PSIS, LOO, LOO-PIT, LFO and comparison, against ArviZ, quadrature and brute force."""

import warnings
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats
from scipy.special import logsumexp

import fastproto as fp
from fastproto.checks.scores.psis import log_mean, smooth
from fastproto.checks.trialwise import windows
from fastproto.kernels.sampling.weights import mean_logs, scaled_exp
from tests.support.cases import make_trials, random_trials, reference, reference_trials

lfo_module = import_module("fastproto.checks.scores.lfo")

MODEL = fp.Prototype(priors="chapter")
FLAT = fp.Prototype(fixed={"r": 1e8, "q": 0.1})  # as good as guessing
CASES = reference("prototype_posterior")


def fitted(trials, model=MODEL, **options):
    return fp.fit(model, trials, seed=1, **options)


def agents(n=1, blocks=8, scenario="static", r=0.7, seed=3):
    task = fp.Task.kruschke(blocks=blocks, scenario=scenario)
    return fp.simulate(MODEL, task, n=n, params={"r": r, "q": 0.1}, seed=seed)


def on_grid(trials):
    """[G] log prior and [G, N] log-likelihoods of one subject, on a grid."""
    a, b = (x.ravel() for x in np.meshgrid(*[np.linspace(-6, 6, 121)] * 2))
    terms = MODEL.log_likelihood(trials, {"log_r": a, "log_q": b - 2}, pointwise=True)
    return -(a**2 + b**2) / 2, terms


@pytest.fixture
def refits(monkeypatch):
    """The trial counts and settings of every fit that LFO makes."""
    calls, infer = [], lfo_module.infer

    def record(model, trials, streams, **settings):
        calls.append((trials.counts.tolist(), settings))
        return infer(model, trials, streams, **settings)

    monkeypatch.setattr(lfo_module, "infer", record)
    return calls


# Smoothing.


def test_smoothing_matches_arviz_which_negates_its_input():
    rng = np.random.default_rng(0)  # 3√2500 is whole: ArviZ rounds the tail length down, and we up
    log_weights = rng.standard_t(6, (6, 2500)) * np.geomspace(0.01, 30, 6)[:, None]
    weights, k = smooth(log_weights)
    expected, expected_k = array_stats.psislw(-log_weights[:5])
    np.testing.assert_allclose(k[:5], expected_k, atol=1e-6)
    np.testing.assert_allclose(weights[:5], np.exp(expected), rtol=1e-5, atol=1e-200)
    assert k[0] < 0.7 < k[4] and k[5] > 0.7


def test_constant_weights_are_exact_where_arviz_raises():
    with pytest.raises(ValueError, match="tail values are the same"):
        array_stats.psislw(np.zeros((1, 1000)))
    weights, k = smooth(np.full((1, 1000), -700.0))
    np.testing.assert_allclose(weights, 1e-3)
    assert k[0] == -np.inf


def test_weights_with_one_survivor_or_a_nan_are_never_light_tailed():
    log_weights = np.random.default_rng(0).normal(size=(2, 1000))
    log_weights[:, 0] = 1e4, np.nan
    assert not (smooth(log_weights)[1] <= 0.7).any()


@pytest.mark.parametrize("shape", [(1, 1), (3, 37), (2, 3, 16), (0, 5)])
def test_weight_kernels_match_numpy(shape):
    x = np.random.default_rng(1).normal(0, 40, shape)
    found, largest = scaled_exp(x[..., ::-1])
    np.testing.assert_allclose(found[..., ::-1], np.exp(x - largest[..., None]), rtol=1e-12)
    even = np.full(shape[-1], 1 / shape[-1])
    np.testing.assert_allclose(log_mean(x, even), logsumexp(x, -1, b=even), rtol=1e-12)


def test_tail_products_stay_in_range():
    x = np.random.default_rng(1).random((2, 3000))
    rates = np.array([[-3.0, 0.0, 0.999], [-1e70, -1e30, 0.5]])
    expected = np.log1p(-rates[:, :, None] * x[:, None]).mean(-1)
    np.testing.assert_allclose(mean_logs(rates, x), expected, rtol=1e-12)


# LOO and PIT.


def test_loo_matches_quadrature_and_arviz():
    trials = reference_trials(CASES[0])
    fit = fitted(trials, draws=3600)
    found = fp.loo(fit)
    prior, terms = on_grid(trials)
    joint = prior + terms.sum(1)
    exact = logsumexp(joint) - logsumexp(joint[:, None] - terms, axis=0)
    np.testing.assert_allclose(found.pointwise, exact, atol=0.02)
    assert found.elpd == pytest.approx(exact.sum(), abs=0.1)
    assert abs(found.fitted.sum() - exact.sum()) > 0.5  # negative control: nothing left out
    drawn = fit.log_likelihood().T[1:]
    log_weights, k = array_stats.psislw(drawn)
    np.testing.assert_allclose(found.pointwise[1:], logsumexp(log_weights + drawn, 1), atol=1e-7)
    np.testing.assert_allclose(found.pareto_k[1:], k, atol=1e-4)
    assert found.pareto_k[0] == -np.inf and found.reliable


def test_loo_says_when_it_is_invalid():
    shifted = fp.loo(fitted(agents(scenario="contingent_shift")))
    assert not shifted.reliable and "invalid" in shifted.verdict()
    sharp = reference_trials(CASES[1])
    surest = fp.loo(fitted(sharp)).pointwise.argmax()
    slip = replace(sharp, response=np.where(sharp.position == surest, 1, 0) ^ sharp.response)
    found = fp.loo(fitted(slip))
    assert found.pareto_k[surest] > 0.7 and "Pareto k above 0.7, on" in found.verdict()
    assert found.reliable == (len(slip) >= 100)
    assert found.summary()["high_k"].item() >= 1
    marked = fp.plot_loo(found).axes[1].lines[-1].get_xdata()
    assert surest + 1 in marked and len(marked) == found.doubtful.sum()


def test_pit_lies_on_the_step_of_the_exact_leave_one_out_distribution():
    trials = random_trials(2, counts=(60,), categories=3)
    fit = fitted(trials)
    found = fp.loo_pit(fit)
    assert np.array_equal(found.loo.rows, np.flatnonzero(trials.response >= 0))
    assert found.loo.summary().equals(fp.loo(fit).summary())
    prior, terms = on_grid(trials)
    for row, pit in list(zip(found.loo.rows, found.values["response"], strict=True))[::4]:
        rest = prior + terms.sum(1) - terms[:, row]
        edges = [0.0]
        for c in range(trials.response[row] + 1):
            other = replace(trials, response=np.full(60, c)).head(row + 1)
            edges.append(np.exp(logsumexp(rest + on_grid(other)[1][:, -1]) - logsumexp(rest)))
        assert sum(edges[:-1]) - 0.01 <= pit <= sum(edges) + 0.01
    same, other = (fp.loo_pit(fit, seed=seed).values["response"] for seed in (1, 2))
    assert np.array_equal(same, found.values["response"]) and not np.array_equal(same, other)


def test_pit_passes_the_true_model_and_fails_an_overconfident_one():
    trials = agents(12, r=2)
    right = fp.loo_pit(fitted(trials, draws=1000))
    oracle = stats.kstest(right.values["response"], "uniform")
    assert right.calibrated
    assert right.summary()["distance"].item() == pytest.approx(oracle.statistic)
    assert right.summary()["p_value"].item() == pytest.approx(oracle.pvalue, abs=0.01)
    wrong = fp.loo_pit(fitted(trials, fp.Prototype(fixed={"r": 0.05, "q": 0.01})))
    assert not wrong.calibrated and "miscalibrated" in wrong.verdict()


# LFO.


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_lfo_matches_the_reference(case):
    fit = fitted(reference_trials(case))
    found = fp.lfo(fit)
    assert found.elpd == pytest.approx(case["elpd_lfo_after_16"], abs=0.15)
    assert found.reliable and found.rows[0] == 16
    peeking = fp.loo(fit).fitted[16:].sum()  # negative control: it has seen the future
    assert abs(peeking - case["elpd_lfo_after_16"]) > 0.5


@pytest.mark.parametrize("exact", [False, True])
def test_lfo_matches_quadrature_on_every_answered_trial(exact, refits):
    trials = random_trials(5, counts=(45,))
    found = fp.lfo(fitted(trials), min_trials=10, exact=exact)
    rows = np.flatnonzero(trials.response >= 0)[10:]
    prior, terms = on_grid(trials)
    evidence = logsumexp(prior[:, None] + terms.cumsum(1), axis=0)
    assert np.array_equal(found.rows, rows)
    np.testing.assert_allclose(found.pointwise, evidence[rows] - evidence[rows - 1], atol=0.03)
    assert [counts[0] for counts, _ in refits] == [rows[0], *rows[found.refit]]
    assert found.refits == found.refit.sum() and (found.refits == len(rows) - 1) == exact


def test_lfo_refits_where_k_is_high_and_goes_wrong_without(monkeypatch):
    sharp = agents(blocks=30, r=0.05)
    noise = np.random.default_rng(0).integers(2, size=240)
    trials = replace(sharp, response=np.where(sharp.position < 60, sharp.response, noise))
    prior, terms = on_grid(trials)
    exact = logsumexp(prior + terms.sum(1)) - logsumexp(prior + terms[:, :48].sum(1))
    fit = fitted(trials)
    found = fp.lfo(fit, min_trials=48)
    assert found.refits > 0 and np.array_equal(found.refit, found.pareto_k > 0.7)
    assert found.elpd == pytest.approx(exact, abs=1.5)
    monkeypatch.setattr(lfo_module, "MAX_PARETO_K", np.inf)
    assert abs(fp.lfo(fit, min_trials=48).elpd - exact) > 5


def test_constant_weights_cause_no_warning_and_no_refit():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        found = fp.lfo(fitted(agents(), FLAT))
        first_trial = fp.lfo(fitted(agents()), min_trials=1)
    assert found.refits == 0 and (found.pareto_k == -np.inf).all()
    assert found.elpd == pytest.approx(48 * np.log(0.5), abs=1e-3)
    assert not first_trial.refit[0]


def test_a_failed_refit_is_reported(monkeypatch):
    fit, infer = fitted(agents(2)), lfo_module.infer

    def fail_the_second(model, trials, streams, **settings):
        posterior = infer(model, trials, streams, **settings)
        if trials.subjects[0] == 2:
            posterior.diagnostics.ess[:] = 10
        return posterior

    monkeypatch.setattr(lfo_module, "infer", fail_the_second)
    found = fp.lfo(fit)
    assert found.summary()["converged"].tolist() == [True, False]
    assert not found.reliable and "cannot be trusted for subject 2." in found.verdict()
    assert "For a: " in fp.compare({"a": fit, "b": fit}).verdict()


def test_results_do_not_depend_on_workers_or_windows(monkeypatch):
    fit = fitted(random_trials(1, counts=(70, 5, 33)), draws=1000)
    checks = (fp.lfo, fp.loo, fp.loo_pit)
    before = [check(fit, workers=1).to_frame() for check in checks]
    for check, expected in zip(checks, before, strict=True):
        assert check(fit, workers=3).to_frame().equals(expected)
    monkeypatch.setattr(windows, "THREAD_CELLS", 7000)
    monkeypatch.setattr(windows, "CACHE_CELLS", 5000)
    for check, expected in zip(checks, before, strict=True):
        np.testing.assert_allclose(check(fit).to_frame().astype(float), expected.astype(float))
    found = fp.lfo(fit)
    assert "too few trials to score subject 2" in found.verdict()
    assert found.summary()["elpd"].sum() == pytest.approx(found.elpd)


@pytest.mark.parametrize(
    "options", [{"min_trials": 0}, {"min_trials": 64}, {"exact": "yes"}, {"seed": -1}]
)
def test_lfo_names_a_bad_option(options):
    with pytest.raises(fp.InputError, match=next(iter(options))):
        fp.lfo(fitted(agents()), **options)


# Comparison.


@pytest.mark.parametrize("method", ["lfo", "loo"])
def test_comparison_gives_paired_differences(method):
    trials = agents(4)
    fits = {"flat": fitted(trials, FLAT), "learner": fitted(trials, draws=1000)}
    found = fp.compare(fits, method=method)
    flat, learner = (getattr(fp, method)(fit).pointwise.reshape(4, -1) for fit in fits.values())
    gap, row = flat - learner, found.summary().iloc[1]
    assert found.best == "learner" and found.decisive and "a clear difference" in found.verdict()
    assert row["subject"] is None and row["model"] == "flat" and row["subjects_best"] == 0
    assert row["elpd_diff"] == pytest.approx(gap.sum())
    assert row["se_diff"] == pytest.approx(stats.sem(gap, axis=None) * gap.size)
    assert row["se_diff_subjects"] == pytest.approx(stats.sem(gap.sum(1)) * 4)
    each = found.by_subject().query("model == 'flat'")
    np.testing.assert_allclose(each["elpd_diff"], gap.sum(1))
    np.testing.assert_allclose(each["se_diff"], stats.sem(gap, axis=1) * gap.shape[1])


@pytest.mark.parametrize("true", ["prototype", "exemplar"])
def test_comparison_favours_the_model_that_made_the_trials(true):
    models = {"prototype": MODEL, "exemplar": fp.Exemplar(), "guessing": fp.Guessing()}
    trials = fp.simulate(models[true], n=12, seed=1)
    found = fp.compare({name: fitted(trials, m, draws=1000) for name, m in models.items()})
    assert found.best == true
    assert found.scores["guessing"].elpd == pytest.approx(12 * 48 * np.log(0.5))


def test_comparison_finds_no_difference_between_two_fits_of_one_model():
    trials = agents(2)
    found = fp.compare({"a": fitted(trials), "b": fp.fit(MODEL, trials, seed=2)})
    assert not found.decisive and "too little to tell" in found.verdict()


def test_comparison_refuses_different_data():
    trials = agents(2)
    fit = fitted(trials, FLAT)
    others = {
        "subjects": trials.take([1, 0]),
        "numbers of trials": trials.head(60),
        "response columns": replace(trials, response=np.append(trials.response[:-1], -1)),
        "feedback columns": replace(trials, feedback=1 - trials.feedback),
        "stimuli": replace(trials, stimuli=trials.stimuli**2),
    }
    for what, other in others.items():
        with pytest.raises(fp.InputError, match=f"different data: their {what} differ"):
            fp.compare({"a": fit, "b": fitted(other, FLAT)})
    for fits in ([fit, fit], {"a": fit}, {"a": fit, "b": trials}):
        with pytest.raises(fp.InputError, match="fits"):
            fp.compare(fits)


def test_comparison_refuses_models_of_different_outcomes():
    joint = fp.Confidence(learner=MODEL)
    trials = fp.simulate(joint, seed=1)
    with pytest.raises(fp.InputError, match="modelled outcomes"):
        fp.compare({"choices": fitted(trials), "joint": fitted(trials, joint)})


def test_loo_refuses_trials_without_a_response():
    with pytest.raises(fp.InputError, match="No trial has an outcome"):
        fp.loo(fitted(make_trials([[1.0], [2.0]], [0, 1], [-1, -1])))
