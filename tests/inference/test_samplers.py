"""Every sampler against the quadrature posteriors, and what `fit` does around them."""

import io
import math
import os
import pickle
import signal
import threading
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import tqdm
from scipy import optimize, stats

import fastproto as fp
from fastproto.inference import fitting
from fastproto.inference.convergence import Diagnostics, mixing
from fastproto.inference.formats import arviz_tree
from fastproto.inference.posterior import OverBudgetError
from fastproto.inference.samplers import ensemble, importance, nuts, smc
from fastproto.inference.samplers.evidence import bridge_sample
from fastproto.inference.samplers.nuts import hamiltonian
from fastproto.kernels.streams import Streams
from tests.support.cases import reference, reference_trials
from tests.support.model_table import MODELS

SAMPLERS = ["importance", "smc", "emcee", "nuts"]
CASES = reference("prototype_posterior")
CHAPTER = fp.Prototype(priors="chapter")


def agrees(fit, case):
    summary = fit.summary().set_index("parameter").loc[list(case["mean"])]
    near = (summary["mean"] - pd.Series(case["mean"])).abs() < 4 * summary["mcse"]
    return bool(near.all() and (summary["sd"] / pd.Series(case["sd"])).between(0.9, 1.1).all())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_matches_quadrature(sampler, case):
    fit = fp.fit(CHAPTER, reference_trials(case), sampler=sampler, draws=2000, seed=1)
    assert fit.converged
    assert set(fit.convergence()["sampler"]) == {sampler}
    assert agrees(fit, case)
    error = fit.log_evidence_mcse.item()
    assert abs(fit.log_evidence.item() - case["log_evidence"]) < 4 * error < 0.06


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_wrong_prior_does_not_match(sampler):
    wrong = fp.Prototype(priors={"log_q": fp.Normal(-2.3, 1)})
    fit = fp.fit(wrong, reference_trials(CASES[0]), sampler=sampler, draws=2000, seed=1)
    assert not agrees(fit, CASES[0])


def test_the_bridge_knows_its_error_also_from_sticky_chains():
    density = fp.log_posterior(CHAPTER, reference_trials(CASES[0]))
    [pool] = fp.fit(CHAPTER, density.trials, draws=40_000, seed=1).posterior.theta
    streams, rng = Streams.from_seed(1, 40), np.random.default_rng(1)
    found = [
        bridge_sample(density, np.repeat(rng.choice(pool, 400), 5, axis=0), streams[[i]])
        for i in range(40)
    ]
    value, error = np.transpose(found)
    z = (value - CASES[0]["log_evidence"]) / error
    assert abs(z.mean()) < 0.8
    assert 0.5 < z.std() < 1.6


@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_of_every_model_is_that_of_its_likelihood(name):
    model = MODELS[name]
    trials = fp.simulate(model, n=3, seed=2).head(np.array([40, 7, 25]))
    model = model.resolve(trials)
    d = model.space(trials.layout).dimension
    theta = np.random.default_rng(0).normal(0, 0.4, (3, d))
    steps = 1e-5 * np.eye(d)
    above, below = (model.bind(trials).likelihood(theta[:, None] + s) for s in (steps, -steps))
    evaluate = model.bind(trials).gradient()
    evaluate(theta + 1)  # an earlier call must leave nothing behind
    value, gradient = evaluate(theta)
    np.testing.assert_allclose(
        value, model.bind(trials).likelihood(theta[:, None])[:, 0], rtol=1e-12
    )
    np.testing.assert_allclose(gradient, (above - below) / 2e-5, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "sampler"), [*((name, "emcee") for name in MODELS), ("outside", "nuts")]
)
def test_chains_agree_with_importance_sampling_for_every_model(name, sampler):
    trials = fp.simulate(MODELS[name], seed=3).head(32)
    first, second = (
        fp.fit(MODELS[name], trials, sampler=each, draws=2000, seed=1).summary()
        for each in ("importance", sampler)
    )
    assert second["converged"].all()
    assert ((first["q50"] - second["q50"]).abs() < 0.2 * first["sd"]).all()


@pytest.mark.parametrize("sampler", ["smc", "emcee", "nuts"])
def test_a_seed_gives_one_result_for_any_workers(sampler, monkeypatch):
    monkeypatch.setattr("fastproto.parallel.THREAD_SECONDS", 1e-12)
    trials = reference_trials(CASES[0])
    one, two, other = (
        fp.fit(CHAPTER, trials, sampler=sampler, draws=2000, seed=seed, workers=workers)
        for seed, workers in [(5, 1), (5, 2), (6, 1)]
    )
    np.testing.assert_array_equal(one.posterior.theta, two.posterior.theta)
    assert not np.array_equal(one.posterior.theta, other.posterior.theta)


@pytest.mark.parametrize("pooling", ["none", "partial"])
def test_the_size_of_a_block_changes_no_result(pooling, monkeypatch):
    def results():
        fit = fp.fit(CHAPTER, trials, pooling=pooling, draws=2000, seed=1, workers=1)
        replays = fit.to_arviz(posterior_predictive=True)["posterior_predictive"]["response"]
        return fit.posterior.theta, fit.posterior.diagnostics.ess, replays

    trials = fp.simulate(CHAPTER, n=3, seed=1)
    usual = results()
    for module in (importance, mixing, arviz_tree):
        monkeypatch.setattr(module, "CACHE_CELLS", 3000)
    for one, other in zip(usual, results(), strict=True):
        np.testing.assert_array_equal(one, other)


def test_auto_moves_on_for_the_failed_subjects_alone(monkeypatch):
    trials = fp.simulate(fp.Prototype(), n=3, seed=1)
    before = fp.fit(fp.Prototype(), trials, draws=2000, seed=1)
    sample = importance.sample

    def spoilt(model, some, streams, draws, **_):
        posterior = sample(model, some, streams, draws)
        posterior.diagnostics.pareto_k[some.subjects == 2] = 0.9
        return posterior

    monkeypatch.setattr(importance, "sample", spoilt)
    few = fp.fit(fp.Prototype(), trials, draws=2000, seed=1).posterior
    assert list(few.diagnostics.sampler) == ["importance", "emcee", "importance"]
    monkeypatch.setattr(fitting, "_MOST_FOR_EMCEE", 1)
    many = fp.fit(fp.Prototype(), trials, draws=2000, seed=1).posterior
    assert list(many.diagnostics.sampler) == ["importance", "smc", "importance"]
    monkeypatch.setattr(smc, "sample", spoilt)
    after = fp.fit(fp.Prototype(), trials, draws=2000, seed=1)
    assert after.converged
    assert list(after.posterior.diagnostics.sampler) == ["importance", "nuts", "importance"]
    np.testing.assert_array_equal(after.posterior.theta[::2], before.posterior.theta[::2])
    np.testing.assert_allclose(after.log_evidence, before.log_evidence, atol=0.06)
    assert list(np.isfinite(after.posterior.energy).all(axis=1)) == [False, True, False]
    monkeypatch.setattr(fp.Prototype, "has_jumps", True)
    jumpy = fp.fit(fp.Prototype(), trials, draws=2000, seed=1).posterior
    assert list(jumpy.diagnostics.sampler) == ["importance", "emcee", "importance"]
    with pytest.warns(fp.ConvergenceWarning, match="for subject 2[.]"):
        assert not fp.fit(fp.Prototype(), trials, sampler="importance", seed=1).converged


def test_auto_passes_over_nuts_when_it_would_take_too_long(monkeypatch):
    sample = importance.sample

    def spoilt(model, some, streams, draws, **_):
        posterior = sample(model, some, streams, draws)
        posterior.diagnostics.pareto_k[some.subjects == 2] = 0.9
        return posterior

    monkeypatch.setattr(importance, "sample", spoilt)
    monkeypatch.setattr(fitting, "_MOST_FOR_EMCEE", 1)
    monkeypatch.setattr(smc, "sample", spoilt)
    monkeypatch.setattr(nuts, "_GRADIENTS_PER_STEP", 1)
    trials = fp.simulate(fp.Prototype(), n=2, seed=1)
    fit = fp.fit(fp.Prototype(), trials, draws=2000, seed=1)
    assert list(fit.posterior.diagnostics.sampler) == ["importance", "emcee"]
    assert fp.fit(fp.Prototype(), trials.select(2), sampler="nuts", seed=1, workers=1).converged


def largest_correlation(one, other):
    """Between two fits' draws, in order, of any subject and parameter."""
    x, y = (stats.zscore(fit.posterior.theta, axis=1) for fit in (one, other))
    return np.abs((x * y).mean(axis=1)).max()


@pytest.mark.parametrize(
    "options", [{}, {"sampler": "emcee"}, {"pooling": "partial"}], ids=lambda x: str(x)
)
def test_fits_with_one_seed_are_independent_unless_they_are_the_same_fit(options, monkeypatch):
    before = fp.simulate(CHAPTER, n=2, params={"r": 2, "q": 0.1}, seed=1)
    after = before.with_responses(np.append(before.response[:-1], 1 - before.response[-1]))
    nearly = fp.Prototype(priors={"log_q": fp.Normal(-2.001, 1)})

    def fitted(model, trials):
        return fp.fit(model, trials, draws=2000, seed=1, **options)

    first = fitted(CHAPTER, before)
    assert largest_correlation(first, fitted(CHAPTER, after)) < 0.15
    assert largest_correlation(first, fitted(nearly, before)) < 0.15
    monkeypatch.setattr(fitting, "_identity", lambda *_: "the same for all")
    # Chains on one stream part as soon as their tuning differs, so this control is nearer still.
    barely = fp.Prototype(priors={"log_q": fp.Normal(-2.001 - 1e-10, 1)})
    assert largest_correlation(fitted(nearly, before), fitted(barely, before)) > 0.15


def test_an_option_alone_sets_two_fits_apart():
    trials = fp.simulate(CHAPTER, seed=1)
    one, other = (fp.fit(fp.Prototype(start_covariance=x), trials, seed=1) for x in (10, 10.01))
    assert largest_correlation(one, other) < 0.1


def test_the_same_trials_in_other_units_give_the_same_draws():
    table = fp.simulate(CHAPTER, n=2, seed=1).to_frame()
    columns = {name: name for name in ("feedback", "response", "subject")}
    one, other = (
        fp.fit(CHAPTER, fp.read_trials(x, features=["height", "position"], **columns), seed=1)
        for x in (table, table.assign(height=table["height"] * 25.4 + 0.3))
    )
    np.testing.assert_allclose(one.posterior.theta, other.posterior.theta, atol=1e-6)


@dataclass(frozen=True, kw_only=True)
class Undefined(fp.Model):
    """A normal likelihood that is `value` above a `limit`."""

    name: ClassVar[str] = "undefined"
    limit: float
    value: float = np.nan

    def declare(self, layout):
        return [fp.Parameter("x", fp.Normal(0, 1))]

    def score_trials(self, trials, values, n):
        x = values["x"][trials.owner].T
        return np.where(x > self.limit, self.value, -(x**2) / 2)

    def generate(self, task, values, streams):
        return task.trials(len(streams))


@pytest.mark.parametrize(
    "options",
    [
        *({"sampler": sampler} for sampler in ("auto", "emcee", "nuts")),
        *({"sampler": sampler, "pooling": "partial"} for sampler in ("auto", "nuts")),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        (1.2, np.nan, r"is nan for subject \d at x = 1\.[2-9]"),
        (-np.inf, np.nan, "is nan for subject 1 at x = "),
        (1, np.inf, r"is inf for subject \d at x = 1"),
        (-np.inf, -np.inf, "is -inf at all the values tried"),
    ],
)
def test_an_undefined_likelihood_stops_the_fit_and_names_the_values(
    options, limit, value, message, capfd
):
    model = Undefined(limit=limit, value=value)
    trials = fp.simulate(model, fp.Task.without_stimuli(trials=1), n=2, seed=1)
    with pytest.raises(fp.InputError, match=message):
        fp.fit(model, trials, seed=1, **options)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("options", [{}, {"sampler": "emcee"}, {"pooling": "partial"}], ids=str)
def test_an_undefined_likelihood_beyond_the_posterior_counts_as_zero(options):
    model = Undefined(limit=2)
    trials = fp.simulate(model, fp.Task.without_stimuli(trials=30), n=2, seed=1)
    fit = fp.fit(model, trials, seed=1, **options)
    assert fit.converged
    if "pooling" not in options:
        np.testing.assert_allclose(fit.log_evidence, -np.log(31) / 2, atol=0.05)


@dataclass(frozen=True, kw_only=True)
class TextbookChoice(fp.StepLearner):
    """Its choice rule is 0/0 once every similarity underflows."""

    name: ClassVar[str] = "textbook choice"
    parameters: ClassVar = (fp.Parameter("log_c", fp.Normal(0, 1.5)),)
    state: ClassVar = {"mean": ("category", "feature"), "similarity": ("category",)}

    def weigh(self, x, evidence):
        total = 0.0
        for k in range(self.n_categories):
            squared = sum((x[f] - self.mean[k, f]) ** 2 for f in range(self.n_features))
            self.similarity[k] = math.exp(-self.c * squared)
            total += self.similarity[k]
        for k in range(self.n_categories):
            evidence[k] = math.log(self.similarity[k] / total)

    def learn(self, x, category):
        for f in range(self.n_features):
            self.mean[category, f] += 0.3 * (x[f] - self.mean[category, f])


def test_the_textbook_choice_rule_fits():
    model = TextbookChoice()
    trials = fp.simulate(model, n=10, params={"c": 0.5}, seed=1)
    assert np.isnan(model.log_likelihood(trials, {"log_c": 8.0})).all()
    fit = fp.fit(model, trials, seed=1)
    assert fit.converged
    assert fit.draws["log_c"].mean() == pytest.approx(np.log(0.5), abs=0.3)


def test_a_verdict_stays_short_however_many_subjects_fail():
    fit = fp.fit(fp.Prototype(), fp.simulate(fp.Prototype(), n=60, seed=1), draws=1000, seed=1)
    fit.posterior.diagnostics.ess[:] = 0
    assert "49, 50 and 10 more." in fit.verdict()


@dataclass(frozen=True, kw_only=True)
class TwoPeaks(fp.Model):
    """Two narrow modes, at ±2, that no chain crosses."""

    name: ClassVar[str] = "two peaks"

    def declare(self, layout):
        return [fp.Parameter("x", fp.Normal(0, 2))]

    def score_trials(self, trials, values, n):
        return -200 * (np.abs(values["x"][trials.owner].T) - 2) ** 2

    def generate(self, task, values, streams):
        return task.trials(len(streams))


def test_ensembles_in_different_modes_fail_the_checks(monkeypatch):
    sides = np.array([1, 1, -1, -1])[:, None, None]
    one_mode_each = sides * np.random.default_rng(1).normal(2, 0.05, (4, 128, 1))
    monkeypatch.setattr(importance, "rough_draws", lambda *_, **__: one_mode_each)
    monkeypatch.setattr(ensemble, "MOST_THINNING", 4)
    monkeypatch.setattr(ensemble, "is_rugged", lambda *_: [False])
    trials = fp.simulate(TwoPeaks(), fp.Task.without_stimuli(trials=1), seed=1)
    with pytest.warns(fp.ConvergenceWarning, match="subject 1"):
        fit = fp.fit(TwoPeaks(), trials, sampler="emcee", seed=1)
    assert fit.summary()["r_hat"].item() > 1.5


@pytest.mark.parametrize("draws", [1000, 4000])
def test_walkers_that_never_move_fail_the_checks(draws, monkeypatch):
    monkeypatch.setattr(ensemble._Ensemble, "advance", lambda self, steps: self.state.coords)
    with pytest.warns(fp.ConvergenceWarning):
        fit = fp.fit(
            fp.Prototype(), reference_trials(CASES[0]), sampler="emcee", draws=draws, seed=1
        )
    assert fit.summary()["ess"].min() < 400


GOOD = dict(ess=900, ess_tail=900, r_hat=1.0, mcse_ratio=0.03, divergences=0, ebfmi=0.9)
BAD = dict(ess=400, ess_tail=400, r_hat=1.01, mcse_ratio=0.05, divergences=1, ebfmi=0.2)


@pytest.mark.parametrize("check", GOOD)
def test_each_check_can_fail_alone_and_nan_fails(check):
    assert Diagnostics.of("nuts", (1, 1), **GOOD).passed.all()
    for value in (BAD[check], np.nan):
        assert not Diagnostics.of("nuts", (1, 1), **GOOD | {check: value}).passed.any()


@pytest.mark.parametrize("pooling", ["none", "partial"])
@pytest.mark.parametrize("sampler", ["auto", "nuts"])
def test_a_model_without_free_parameters(sampler, pooling, tmp_path):
    trials = fp.simulate(fp.Prototype(), n=2, seed=1)
    fp.fit(fp.Guessing(), trials, sampler=sampler, pooling=pooling).save(tmp_path / "fit.nc")
    fit = fp.load(tmp_path / "fit.nc")
    assert fit.converged
    assert fit.summary().empty
    np.testing.assert_allclose(fit.log_evidence, 64 * np.log(0.5))


def test_the_log_posterior_serves_scipy_and_integrates_to_the_evidence():
    case = CASES[0]
    density = pickle.loads(pickle.dumps(fp.log_posterior(CHAPTER, reference_trials(case))))
    axis = np.linspace(-8, 6, 141)
    grid = density(np.stack(np.meshgrid(axis, axis), axis=-1))
    assert np.log(np.exp(grid).sum() * 0.01) == pytest.approx(case["log_evidence"], abs=1e-3)
    best = optimize.minimize(lambda theta: -density(theta), density.draw_prior(1, seed=1)[0])
    assert grid.max() <= -best.fun < grid.max() + 0.02
    assert density.parameters(best.x)["r"] == pytest.approx(np.exp(best.x[0]))
    assert density([np.nan, 0]) == -np.inf
    with pytest.raises(fp.InputError, match="2 numbers"):
        density([0, 0, 0])
    with pytest.raises(fp.InputError, match="select"):
        fp.log_posterior(fp.Prototype(), fp.simulate(fp.Prototype(), n=2, seed=1))


def run_nuts(density, kept, **options):
    effort, stream = hamiltonian.Effort(100, 0.8), Streams.from_seed(1, 1)
    return hamiltonian.run_nuts(lambda: density, 1, stream, effort, kept, **options)


def test_a_budget_is_spent_alike_for_any_workers():
    def normal(x):
        return -(x @ x) / 2, -x

    run_nuts(normal, 50, budget=(ample := hamiltonian.Budget(10**6)))
    needed = 10**6 - ample.left
    run_nuts(normal, 50, budget=(twice := hamiltonian.Budget(2 * needed)), workers=3)
    assert twice.left == needed
    with pytest.raises(OverBudgetError):
        run_nuts(normal, 50, budget=hamiltonian.Budget(needed - 1), workers=3)
    with pytest.raises(OverBudgetError):  # at the last run's pace, so before any gradient
        run_nuts(None, 10**6, budget=ample)


def test_nutpie_counts_a_nan_as_a_divergence_and_keeps_no_warm_up():
    run = run_nuts(lambda x: (-(x @ x) / 2 if x[0] > -1 else np.nan, -x), 500)
    assert run.positions.shape == (4, 500, 1)
    assert run.divergences > 0
    assert run.positions.mean() == pytest.approx(stats.truncnorm(-1, np.inf).mean(), abs=0.15)


@pytest.mark.parametrize("sound_calls", [0, 300])
def test_a_models_own_error_comes_through_nutpie(sound_calls, capfd):
    divisors = iter([2] * sound_calls)
    with pytest.raises(ZeroDivisionError):
        run_nuts(lambda x: (-float(x @ x) / next(divisors, 0), -x), 100_000)
    assert not capfd.readouterr().err


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_stops_nuts_and_returns_no_draws():
    calls = []

    def density(x):
        calls.append(None)
        if len(calls) == 500:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return -(x @ x) / 2, -x

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_nuts(density, 200_000)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(calls) < 400_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "slice"}, "sampler must be one of"),
        ({"sampler": "emcee", "pooling": "partial"}, "'auto', 'gibbs', 'nuts', 'stan'"),
        ({"sampler": "gibbs"}, "With pooling='none', sampler must be one of"),
        ({"covariates": ["age"]}, "Add pooling='partial'"),
        ({"covariates": [1], "pooling": "partial"}, "list of column names"),
        ({"draws": 1001}, "multiple of 4"),
        ({"draws": 1_000_000}, "Lower draws"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(fp.InputError, match=message):
        fp.fit(fp.Prototype(), fp.simulate(fp.Prototype(), n=600, seed=1), **options)


@pytest.mark.parametrize("sampler", ["importance", "emcee", "nuts", "gibbs"])
def test_every_sampler_counts_its_work_on_a_bar(sampler, monkeypatch):
    counts = []

    class Shown(tqdm.tqdm):
        def __init__(self, **options):
            super().__init__(**options | {"disable": False, "file": io.StringIO()})

        def __exit__(self, *error):
            counts.append(self.n)
            return super().__exit__(*error)

    monkeypatch.setattr(tqdm, "tqdm", Shown)
    trials, pooled = fp.simulate(CHAPTER, n=2, seed=1), sampler == "gibbs"
    options = {"pooling": "partial" if pooled else "none", "seed": 1, "workers": 1}
    fp.fit(CHAPTER, trials if pooled else trials.select(1), sampler=sampler, **options)
    assert max(counts) >= (1 if sampler == "importance" else 6)
