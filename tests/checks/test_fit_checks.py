"""Predictive checks, predictions, contraction, sensitivity and regressors."""

import subprocess
import sys
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import stats
from scipy.special import log_expit

import fastproto as fp
from fastproto.checks.trialwise import windows
from fastproto.checks.trialwise.intervals import intervals
from fastproto.kernels.streams import Streams
from tests.support.cases import random_trials, reference, reference_trials
from tests.support.model_table import MODELS
from tests.support.report_pages import report
from tests.support.wrong_models import NormalMean

MODEL = fp.Prototype(priors="chapter")
CHECKS = (fp.posterior_predictive, fp.contraction, fp.loo, fp.loo_pit, fp.lfo, fp.sensitivity)
BANDS = ["q5", "q25", "q50", "q75", "q95"]


def fitted(trials, model=MODEL, **options):
    return fp.fit(model, trials, seed=1, **options)


def agents(n=1, r=0.7, seed=3):
    return fp.simulate(MODEL, n=n, params={"r": r, "q": 0.1}, seed=seed)


@pytest.fixture(scope="module")
def own_fit():
    """Two subjects in a user's own units and labels, with a column that a regressor also has."""
    table = agents(2).to_frame()
    table = table.assign(
        height=table["height"] * 100 + 7,
        feedback=table["feedback"].map({0: "A", 1: "B"}),
        response=table["response"].map({0: "A", 1: "B"}),
        gain=np.arange(128),
    )
    roles = {name: name for name in ("feedback", "response", "subject", "trial")}
    return fitted(fp.read_trials(table, features=["height", "position"], **roles))


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_every_model_gets_every_check(model):
    fit = fitted(fp.simulate(model, n=2, seed=2).head(24), model)
    for result in (fp.prior_predictive(model, n=50, seed=1), *(check(fit) for check in CHECKS)):
        assert isinstance(result.summary(), pd.DataFrame)
        assert result.verdict().endswith(".") and " nan" not in result.verdict()


def test_checks_start_without_arviz():
    script = """
import sys, fastproto as fp
fit = fp.fit(fp.Prototype(), fp.simulate(fp.Prototype(), seed=1), seed=1)
for name in "posterior_predictive contraction loo loo_pit lfo sensitivity regressors".split():
    str(getattr(fp, name)(fit))
sys.exit(any(name.startswith(("arviz", "scipy.stats")) for name in sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("check", [*CHECKS, fp.regressors])
def test_a_check_needs_a_fit(check):
    with pytest.raises(fp.InputError, match="fit must come from fit"):
        check(agents())


@pytest.mark.parametrize("check", [check for check in CHECKS if check is not fp.lfo])
def test_a_check_of_a_failed_fit_says_so(check):
    fit = fitted(agents())
    assert "cannot be trusted" not in check(fit).verdict()
    fit.posterior.diagnostics.ess[:] = 10
    assert "cannot be trusted" in check(fit).verdict()


# Predictive checks.


def test_prior_bands_are_quantiles_of_simulated_agents():
    task = fp.Task.kruschke(scenario="drift", blocks=3)
    table = fp.prior_predictive(MODEL, task, n=200, seed=4).summary()
    frame = fp.simulate(MODEL, task, n=200, seed=4).to_frame()
    correct = (frame["response"] == frame["feedback"]).to_numpy().reshape(200, 24)
    expected = {
        "cumulative accuracy": correct.cumsum(1) / np.arange(1, 25),
        "accuracy by block": correct.reshape(200, 3, 8).mean(-1),
    }
    for name, values in expected.items():
        bands = np.quantile(values, [0.05, 0.25, 0.5, 0.75, 0.95], axis=0).T
        np.testing.assert_allclose(table.loc[table["statistic"] == name, BANDS], bands)


def test_posterior_bands_match_the_exact_distribution_of_a_known_learner():
    trials, model = agents(3), fp.Prototype(fixed={"r": 0.7, "q": 0.1})
    curve = fp.posterior_predictive(fitted(trials, model), n=4000).curves["cumulative accuracy"]
    p = np.exp(model.log_likelihood(replace(trials, response=trials.feedback), {}, pointwise=True))
    correct = trials.response == trials.feedback
    for bands, rows in ((curve.group, slice(192)), (curve.subjects[1], slice(64, 128))):
        chances = p[0, rows]
        mass = [1.0]
        for chance in chances:
            mass = np.convolve(mass, [1 - chance, chance])
        exact = np.cumsum(mass).searchsorted([0.05, 0.25, 0.5, 0.75, 0.95])
        np.testing.assert_allclose(bands.quantiles[:, -1] * len(chances), exact, atol=1.01)
        assert bands.observed[-1] == pytest.approx(correct[rows].mean())


def test_predictive_check_passes_the_true_model_and_fails_a_wrong_one():
    trials = agents(8)
    assert "are consistent" in fp.posterior_predictive(fitted(trials)).verdict()
    stubborn = np.where((trials.owner == 2) & (trials.stimulus < 2), 1, trials.response)
    odd = fp.posterior_predictive(fitted(replace(trials, response=stubborn)))
    assert "the check fails for 1 of 8 subjects (3)" in odd.verdict()
    blunt = fp.Prototype(fixed={"r": 20, "q": 0.1})
    assert "check fails for the group's" in fp.posterior_predictive(fitted(trials, blunt)).verdict()
    assert "prior predictive check fails" in fp.prior_predictive(blunt, trials, seed=1).verdict()


def test_predictive_check_of_ragged_trials_is_the_same_for_any_workers():
    fit = fitted(random_trials(1, counts=(40, 3, 17)))
    one, three = (fp.posterior_predictive(fit, n=50, workers=w).by_subject() for w in (1, 3))
    assert one.equals(three) and not one[[*BANDS, "observed"]].isna().any(axis=None)
    curves = one[one["statistic"] == "cumulative accuracy"]
    assert curves.groupby("subject").size().between([35, 1, 12], [40, 3, 17]).all()
    assert not one.equals(fp.posterior_predictive(fit, n=50, seed=2).by_subject())


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_copies_of_a_subject_are_replayed_as_strangers_would_be(model):
    trials = fp.simulate(model, n=1, seed=2).head(24)
    model, copies, streams = model.resolve(trials), trials.take([0] * 19), Streams.from_seed(1, 19)
    space = model.space(trials.layout)
    values = space.constrain(space.draw(streams))
    together, apart = (
        model.bind(x).replay(values, streams).to_frame().drop(columns="subject")
        for x in (copies, replace(copies, subjects=np.arange(19)))
    )
    pd.testing.assert_frame_equal(together, apart)


def test_a_predictive_check_runs_a_learner_once_for_many_draws(monkeypatch):
    fit, calls, real = fitted(agents(2)), [], fp.Prototype.probabilities

    def spy(self, trials, values, n):
        calls.append((len(trials), n))
        return real(self, trials, values, n)

    monkeypatch.setattr(fp.Prototype, "probabilities", spy)
    fp.posterior_predictive(fit, n=100)
    assert calls == [(64, 100)] * 2


def test_runs_of_trials_are_not_called_blocks():
    trials = replace(agents().head(61), block=None)
    curves = fp.posterior_predictive(fitted(trials), n=20).curves
    assert not any("block" in name for name in curves)
    curve, correct = curves["accuracy per 8 trials"], trials.response == trials.feedback
    assert list(curve.x) == [8, 16, 24, 32, 40, 48, 56, 61]
    np.testing.assert_allclose(
        curve.group.observed[[0, -1]], [correct[:8].mean(), correct[56:].mean()]
    )


# Predictions and regressors.


@pytest.mark.parametrize(
    "check", [fp.regressors, lambda fit: fp.predict(fit, np.zeros((9, 8))), fp.plot_prototypes]
)
def test_memory_is_bounded_however_many_the_quantities(check, monkeypatch):
    fit = fitted(random_trials(1, counts=(64,), features=8, categories=8), draws=1000)
    monkeypatch.setattr("fastproto.checks.trialwise.prediction.THREAD_CELLS", 2**17)
    whole = check(fit)
    monkeypatch.setattr(windows, "THREAD_CELLS", 2**16)
    sizes = []
    for method in (fp.Prototype.regressors, fp.Prototype.predictions):

        def spy(self, trials, values, n, real=method):
            found = real(self, trials, values, n)
            sizes.append(sum(x.size for x in found.values()))
            return found

        monkeypatch.setattr(fp.Prototype, method.__name__, spy)
    found = check(fit)
    assert 2**14 < max(sizes) <= 2**16
    if isinstance(found, pd.DataFrame):
        pd.testing.assert_frame_equal(found, whole)


@pytest.mark.parametrize("subject", ["subject", "person", ["group", "subject"]])
def test_regressors_merge_with_the_summary(subject):
    table = agents(2).to_frame().assign(person=lambda t: t["subject"] + 6, group="a")
    roles = {"feedback": "feedback", "response": "response", "subject": subject}
    fit = fitted(fp.read_trials(table, features=["height", "position"], **roles))
    found, summary = fp.regressors(fit, draws=20), fit.summary()
    assert found["subject"].dtype == summary["subject"].dtype
    assert len(found.merge(summary.query("parameter == 'r'"), on="subject")) == 128
    assert ("subject_input" in found) == (subject != "subject")


def test_a_prediction_is_the_probability_of_the_next_trial(own_fit):
    table = own_fit.trials.table
    stimuli = table.iloc[[40, 3, 104]][["position", "height"]].assign(name=list("abc"))
    found = fp.predict(own_fit, stimuli, after=40, draws=4000)
    assert found["name"].tolist() == list("abcabc")
    chances = np.exp(own_fit.log_likelihood())
    for at, row in ((0, 40), (5, 104)):
        column = f"p_{table['response'][row]}"
        assert found[column][at] == pytest.approx(chances[:, row].mean())
        assert found[f"{column}_q95"][at] == pytest.approx(np.quantile(chances[:, row], 0.95))
    as_array = fp.predict(own_fit, stimuli[["height", "position"]].to_numpy(), after=40, draws=4000)
    assert as_array.equals(found[as_array.columns])


def test_an_early_prediction_knows_which_categories_are_still_to_come():
    found = fp.predict(fitted(agents(), fp.Exemplar(similarity="mean")), [[1, 2], [4, 3]], after=1)
    np.testing.assert_allclose(found["p_0"], 0.5)


@pytest.mark.parametrize(
    "stimuli", [[], [[1, 2, 3]], [[1, np.nan]], {"height": [1]}, "tall", None, [[1], [1, 2]]]
)
def test_bad_stimuli_are_refused(own_fit, stimuli):
    with pytest.raises(fp.InputError, match=r"stimuli must be .* height, position"):
        fp.predict(own_fit, stimuli)


def test_regressors_summarise_trajectories_beside_the_users_rows(own_fit):
    found = fp.regressors(own_fit, draws=20)
    assert found["gain_input"].tolist() == list(range(128))
    draws = [{k: own_fit.draws[k][:, s] for k in ("r", "q")} for s in range(0, 4000, 200)]
    paths = [MODEL.trajectory(own_fit.trials, params) for params in draws]
    for name in ("mean_A_height", "uncertainty", "gain", "prediction_error"):
        x = np.array([path[name] for path in paths])
        expected = [x.mean(0), x.std(0, ddof=1), *np.quantile(x, [0.05, 0.95], axis=0)]
        columns = [name + suffix for suffix in ("", "_sd", "_q5", "_q95")]
        np.testing.assert_allclose(found[columns].T, expected, atol=1e-9)


@dataclass(frozen=True, kw_only=True)
class Coin(fp.Model):
    """A model that defines only its likelihood."""

    name: ClassVar[str] = "bare coin"
    needs: ClassVar[tuple[str, ...]] = ("response",)

    def declare(self, layout):
        return [fp.Parameter("lean", fp.Normal(0, 1))]

    def score_trials(self, trials, values, n):
        return log_expit(values["lean"][trials.owner].T * (2 * trials.response - 1))

    def generate(self, task, values, streams):
        raise NotImplementedError


def test_a_bare_model_is_scored_and_told_what_else_it_lacks():
    trials = agents()
    fit = fitted(trials, Coin())
    assert fp.compare({"coin": fit, "prototype": fitted(trials)}).best == "prototype"
    assert fp.contraction(fit).guessing.empty and "guessing" not in fp.contraction(fit).verdict()
    for check in (fp.regressors, fp.loo_pit, fp.posterior_predictive, lambda f: fp.predict(f, [])):
        with pytest.raises(fp.InputError, match="The bare coin model"):
            check(fit)


# Contraction and sensitivity.


@pytest.mark.parametrize("case", reference("prototype_posterior"), ids=lambda case: case["name"])
def test_contraction_matches_quadrature(case):
    found = fp.contraction(fitted(reference_trials(case)))
    table = found.summary().set_index("parameter")
    for name, centre in (("log_r", 0), ("log_q", -2)):
        assert table["contraction"][name] == pytest.approx(1 - case["sd"][name] ** 2, abs=0.05)
        assert table["shift"][name] == pytest.approx(case["mean"][name] - centre, abs=0.05)
    assert ("mostly prior for log_q" in found.verdict()) == (case["name"] == "64 trials")


def test_only_the_guesser_is_no_better_than_guessing():
    trials = agents(3)
    coin = np.random.default_rng(0).integers(2, size=192)
    fit = fitted(replace(trials, response=np.where(trials.owner == 1, coin, trials.response)))
    found = fp.contraction(fit)
    assert "fits 1 of 3 subjects (2) no better than guessing" in found.verdict()
    gains = fp.loo(fit).summary()["elpd"] - 64 * np.log(0.5)
    np.testing.assert_allclose(found.guessing["gain"], gains, atol=0.4)


def arviz_sensitivity(draws, log_density):
    weights = [np.exp(array_stats.power_scale_lw(log_density[None], a)) for a in (0.99, 1.01)]
    return array_stats.power_scale_sense(draws[None], *weights, 0.99, 1.01).item()


def test_a_likelihood_that_is_not_a_number_is_not_called_fine():
    model = NormalMean(fault="nan")
    trials = fp.simulate(model, n=2, params={"mu": [0, 2]}, seed=1)
    found = fp.sensitivity(replace(fitted(trials, NormalMean()), model=model))
    assert (found.summary()["diagnosis"] == "not computable").tolist() == [False, True]
    assert "sensitivity of mu (1 of 2 subjects) cannot be computed" in found.verdict()


def test_sensitivity_matches_arviz():
    fit = fitted(agents(), fp.Prototype(lapse=True, priors="chapter"))
    x = {name: draws[0] for name, draws in fit.draws.items()}
    prior = stats.beta.logpdf(x["lapse"], 1, 9) - (x["log_r"] ** 2 + (x["log_q"] + 2) ** 2) / 2
    table = fp.sensitivity(fit).summary()
    assert table["parameter"].tolist() == ["log_r", "log_q", "lapse"]
    for column, density in (("prior", prior), ("likelihood", fit.log_likelihood().sum(1))):
        expected = [arviz_sensitivity(x[name], density) for name in table["parameter"]]
        np.testing.assert_allclose(table[column], expected, rtol=0.05, atol=0.004)


def test_sensitivity_tells_conflict_from_a_strong_prior_and_from_neither():
    trials = reference_trials(reference("prototype_posterior")[2])

    def diagnosis(prior):
        model = fp.Prototype(priors={"log_r": prior}, fixed={"q": 0.2})
        return fp.sensitivity(fitted(trials, model)).summary()["diagnosis"].item()

    assert diagnosis(fp.Normal(0, 1)) == "fine"
    assert diagnosis(fp.Normal(1, 0.1)) == "prior-data conflict"
    assert diagnosis(fp.Normal(-0.6, 0.005)) == "strong prior, weak likelihood"


def test_a_right_prior_is_seldom_said_to_conflict_and_a_wrong_one_is(tmp_path):
    task = fp.Task.kruschke(blocks=38)
    trials = fp.simulate(MODEL, task, n=60, seed=1)
    right = [
        fp.sensitivity(fitted(trials.take(slice(j, j + 6)), draws=1000)) for j in range(0, 60, 6)
    ]
    assert sum(x.table["diagnosis"].eq("prior-data conflict").any() for x in right) >= 8
    assert sum(bool(x.conflicts) for x in right) <= 1
    assert "no clear sign of conflict" in right[0].verdict()
    page = report(right[0], tmp_path).text()
    assert "prior and data both matter" in page and "prior-data conflict" not in page
    steady = fp.simulate(MODEL, task, n=6, params={"r": 1, "q": 0.002}, seed=1)
    wrong = fp.sensitivity(fitted(steady, draws=1000))
    assert wrong.conflicts == ["log_q"] and "conflict with the prior of log_q" in wrong.verdict()
    assert "prior-data conflict" in report(wrong, tmp_path).text()


def test_the_long_tail_of_a_skewed_prior_is_no_conflict():
    trials = reference_trials(reference("prototype_posterior")[2])
    coin, lapsing = np.random.default_rng(0).random((2, len(trials)))
    trials = replace(trials, response=np.where(lapsing < 0.4, coin < 0.5, trials.response))
    fit = fitted(trials, fp.Prototype(lapse=True, fixed={"r": 0.3, "q": 0.05}))
    scores = stats.norm.ppf(stats.beta(1, 9).cdf(fit.draws["lapse"]))
    z = fp.sensitivity(fit).table["z"].item()
    assert z == pytest.approx(scores.mean() / (1 - scores.var()) ** 0.5, abs=0.05)
    assert z < fp.contraction(fit).table["shift"].item() - 0.5


def test_a_priors_moments_show_no_noise():
    table = fp.contraction(fitted(agents())).summary()
    assert table[["prior_mean", "prior_sd"]].to_numpy().tolist() == [[0, 1], [-2, 1]]


def test_a_flat_prior_has_no_sensitivity():
    model = fp.Prototype(attention=True, fixed={"r": 1, "q": 0.1})
    np.testing.assert_allclose(fp.sensitivity(fitted(agents(), model)).table["prior"], 0, atol=1e-4)


def test_a_population_is_checked_against_its_own_priors():
    fit = fitted(agents(4).head(32), pooling="partial")
    table = fp.contraction(fit).summary()
    assert table["subject"].isna().tolist() == [True] * 4 + [False] * 8
    np.testing.assert_allclose(table["prior_sd"], [1, 0.5] * 2 + [1.5**0.5] * 8, rtol=0.05)
    assert table["prior_mean"][:4].tolist() == [0, 0.5, -2, 0.5]
    assert len(fp.regressors(fit, draws=20).merge(fit.summary(), on="subject")) == 128 * 8
    x = fit.posterior.population
    prior = -(x["pop_log_r_mean"] ** 2 + (x["pop_log_q_mean"] + 2) ** 2) / 2
    prior -= 2 * (x["pop_log_r_sd"] + x["pop_log_q_sd"])
    found = fp.sensitivity(fit).summary()
    for column, density in (("prior", prior), ("likelihood", fit.log_likelihood().sum(1))):
        expected = [arviz_sensitivity(d, density) for d in (*x.values(), fit.draws["log_r"][0])]
        np.testing.assert_allclose(found[column][:5], expected, rtol=0.05, atol=0.004)


@pytest.mark.parametrize("draws", [2, 20, 21, 101, 400])
@pytest.mark.parametrize("batch", [1, 7, 500])
def test_intervals_from_batches_are_those_of_all_the_draws(draws, batch):
    x = np.random.default_rng(draws).normal(1e6, 1, (5, draws))
    x[0] = np.nan
    found = intervals(({"x": x[:, i : i + batch]} for i in range(0, draws, batch)), draws)
    expected = [x.mean(1), x.std(1, ddof=1), *np.quantile(x, [0.05, 0.95], axis=1)]
    np.testing.assert_allclose(list(found.values()), expected, rtol=0, atol=1e-8)


def test_regressors_run_each_trial_once_for_each_draw(monkeypatch):
    fit, cells, real = fitted(agents()), [], fp.Prototype.regressors

    def spy(self, trials, values, n):
        cells.append(len(trials) * n)
        return real(self, trials, values, n)

    monkeypatch.setattr(windows, "THREAD_CELLS", 2**15)
    monkeypatch.setattr(fp.Prototype, "regressors", spy)
    fp.regressors(fit, draws=400)
    assert sum(cells) == 64 * (400 + 1)


def test_no_column_replaces_another(own_fit):
    table = own_fit.trials.table.replace({"B": "A_sd"}).assign(gain_input=-1)
    roles = {name: name for name in ("feedback", "response", "subject")}
    fit = fitted(fp.read_trials(table, features=["height", "position"], **roles))
    for found in (fp.predict(fit, [[107, 2]]), fp.regressors(fit)):
        np.testing.assert_allclose(found["p_A"] + found["p_A_sd"], 1)
        np.testing.assert_allclose(found["p_A__sd"], found["p_A_sd__sd"], atol=1e-9)
    assert found["gain_input_input"].tolist() == list(range(128)) and found.columns.is_unique


def test_a_prediction_takes_its_condition_from_the_stimuli_or_else_the_last_trial():
    frame = agents(2).to_frame().assign(part=lambda t: np.where(t["trial"] > 32, "b", "a"))
    roles = {name: name for name in ("feedback", "response", "subject")}
    trials = fp.read_trials(frame, features=["height", "position"], series="part", **roles)
    fit = fitted(trials, fp.Prototype(depends_on={"log_r": "part"}), draws=1000)
    row, chance = frame.iloc[[50]], np.exp(fit.log_likelihood()[:, 50]).mean()
    for stimuli in (row, row[["height", "position"]]):
        found = fp.predict(fit, stimuli, after=50, draws=1000)
        assert found[f"p_{row['response'].item()}"][0] == pytest.approx(chance)
    other = fp.predict(fit, row.assign(part="a"), after=50, draws=1000)
    assert other["p_0"][0] != pytest.approx(found["p_0"][0], abs=1e-4)


@pytest.mark.filterwarnings("ignore::fastproto.ConvergenceWarning", "error::RuntimeWarning")
def test_no_two_cutpoints_of_a_prior_draw_are_equal():
    model, task = fp.Confidence(), fp.Task.without_stimuli(trials=20)
    trials = fp.simulate(model, task, n=4, pooling="partial", effect={}, seed=1)
    fit = fitted(trials, model, pooling="partial", covariates=["group"], draws=1000, workers=1)
    assert np.isfinite(fp.contraction(fit).summary()["contraction"]).all()
