import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import fastproto as fp
from fastproto.studies.rounds.estimation import STATISTICS, Estimation
from tests.support.model_table import MODELS
from tests.support.wrong_models import NormalMean

# RMSE and correlation under the prior, from 4,000 simulations fitted by quadrature.
QUADRATURE = {
    "static": {"log_r": (0.445, 0.897), "log_q": (0.808, 0.591)},
    "contingent_shift": {"log_r": (0.437, 0.902), "log_q": (0.774, 0.626)},
    "drift": {"log_r": (0.440, 0.896), "log_q": (0.791, 0.609)},
}


@pytest.mark.parametrize("scenario", QUADRATURE)
def test_recovery_under_the_prior_matches_quadrature(scenario):
    task = fp.Task.kruschke(scenario=scenario)
    study = fp.recover(fp.Prototype(priors="chapter"), task, n=10_000, seed=1, workers=1)
    table = study.summary().set_index("parameter")
    for name, expected in QUADRATURE[scenario].items():
        assert tuple(table.loc[name, ["rmse", "correlation"]]) == pytest.approx(expected, abs=0.04)
        assert table.loc[name, "coverage"] == pytest.approx(0.9, abs=0.012)
    assert study.rounds()["ess"].min() >= 1000
    assert study.failures().empty
    assert "log_r is recovered well" in study.verdict()
    assert "mostly prior for log_q" in study.verdict()


@pytest.fixture(scope="module")
def conjugate():
    return fp.recover(NormalMean(), n=1500, seed=1, workers=1)


def test_every_measure_and_its_error_match_the_closed_form(conjugate):
    row, n = conjugate.summary().iloc[0], 1500
    exact = {
        "bias": (0, 0.5 / n**0.5),
        "rmse": (0.5, 0.5 / (2 * n) ** 0.5),
        "correlation": (0.75**0.5, 0.25 / n**0.5),
        "coverage": (0.9, 0.3 / n**0.5),
    }
    for measure, (value, error) in exact.items():
        assert row[measure] == pytest.approx(value, abs=3.5 * error)
        assert row[f"{measure}_mcse"] == pytest.approx(error, rel=0.15)
    assert row["contraction"] == pytest.approx(0.75, abs=0.003)
    assert row["width"] == pytest.approx(norm.ppf(0.95), abs=0.01)


def test_binned_estimates_show_the_shrinkage(conjugate):
    table = conjugate.binned(bins=5)
    assert table["rounds"].tolist() == [300] * 5
    np.testing.assert_allclose(table["mean"], 0.75 * table["true"], atol=0.09)
    spread = 2 * norm.ppf(0.95) * 3**0.5 / 4  # at one true value, as in the narrow inner bins
    np.testing.assert_allclose((table["q95"] - table["q5"])[1:4], spread, atol=0.2)


def test_a_replication_is_the_agent_that_simulate_makes(conjugate):
    agents = fp.simulate(NormalMean(), n=1500, seed=1)
    rounds = conjugate.rounds()
    np.testing.assert_array_equal(rounds["true_mu"], agents.truth["mu"])
    np.testing.assert_allclose(rounds["mean_mu"], agents.rt.reshape(-1, 3).sum(1) / 4, atol=0.05)
    pd.testing.assert_frame_equal(conjugate.rounds(most=7), rounds.head(7))


def test_the_statistics_of_a_replication_match_a_sort():
    model, x = fp.Prototype(fixed={"q": 0}), np.random.default_rng(1).gamma(2, size=(5, 2000))
    condition = Estimation(
        labels={}, model=model, fit_model=model, task=fp.Task.kruschke(), sampler="auto", draws=2000
    )
    draws = {"log_r": np.log(x), "r": x}
    found = condition.compare({}, draws, condition.streams(np.arange(5)))
    for name, values in draws.items():
        expected = values.mean(1), values.std(1, ddof=1), *np.sort(values)[:, [99, 1900]].T
        np.testing.assert_allclose([found[f"{each}_{name}"] for each in STATISTICS], expected)


def test_a_grid_is_crossed_and_repeated_in_every_scenario():
    grid = {"r": [0.5, 1.5, 3], "q": [0.02, 0.15, 0.6]}
    study = fp.recover(fp.Prototype(), n=45, grid=grid, scenarios=QUADRATURE, seed=1, workers=1)
    counts = study.rounds().round(9).value_counts(["scenario", "true_r", "true_q"])
    assert set(counts.index) == {
        (s, r, q) for s in QUADRATURE for r in grid["r"] for q in grid["q"]
    }
    assert set(counts) == {5}
    assert study.binned()["rounds"].tolist() == [15] * 27
    assert study.trouble()["rounds"].tolist() == [5] * 27


def test_a_true_value_of_zero_is_left_out_of_its_logarithms_figures():
    study = fp.recover(fp.Prototype(), n=30, grid={"q": [0, 0.1, 0.6]}, seed=1, workers=1)
    rest, table = study.rounds().query("true_q > 0"), study.summary().set_index("parameter")
    assert table["bias"]["log_q"] == pytest.approx((rest["mean_log_q"] - rest["true_log_q"]).mean())
    assert np.isfinite(table[["rmse", "correlation"]]).all(axis=None)
    assert study.binned().query("parameter == 'log_q'")["rounds"].tolist() == [10, 10]
    assert "Where q is 0, in 10 replications" in study.verdict()
    never = fp.recover(fp.Prototype(), n=5, grid={"q": [0]}, seed=1, workers=1).verdict()
    assert "Where q is 0, in 5 replications" in never and "RMSE nan" not in never


def test_a_plain_scale_is_listed_after_the_logarithms_unless_its_tail_is_heavy():
    wide, narrow = (fp.recover(fp.Prototype(priors=x), n=200, seed=1) for x in ({}, "chapter"))
    assert wide.summary()["parameter"].tolist() == ["log_r", "log_q", "r"]
    assert narrow.summary()["parameter"].tolist() == ["log_r", "log_q", "r", "q"]
    assert wide.summary()["contraction"].between(0, 1).all() and "mean_q" in wide.rounds()


def test_a_grid_lists_whole_vectors():
    model, weights = fp.Prototype(attention=True), [[0.9, 0.1], [0.5, 0.5]]
    study = fp.recover(model, n=2, grid={"w": weights}, seed=1, workers=1)
    np.testing.assert_allclose(study.rounds()[["true_w_height", "true_w_position"]], weights)
    with pytest.raises(fp.InputError, match="list whole vectors"):
        fp.recover(model, grid={"pop_w_mean": weights[0]}, pooling="partial")


def test_a_table_gives_the_points_and_the_rest_comes_from_the_prior():
    points = pd.DataFrame({"r": [1.0, 2.0], "lapse": [0.1, 0.3]})
    rounds = fp.recover(fp.Prototype(lapse=True), n=4, grid=points, seed=1, workers=1).rounds()
    np.testing.assert_allclose(rounds[["true_r", "true_lapse"]], pd.concat([points] * 2))
    assert rounds["true_q"].nunique() == 4


@pytest.mark.parametrize("name", MODELS)
def test_every_model_can_be_studied(name):
    study = fp.sbc(MODELS[name], n=1, draws=1000, seed=1, workers=1)
    assert "failed" not in set(study.rounds()["status"]), study.verdict()
    assert study.rounds().filter(like="rank_").stack().between(0, 99).all()


@pytest.mark.parametrize("fault", ["generate", "score", "refuse", "nan"])
def test_a_failed_replication_is_recorded_and_spoils_no_other(fault, conjugate):
    study = fp.recover(NormalMean(fault=fault), n=40, seed=1, workers=1, sampler="importance")
    rounds, sound = study.rounds(), conjugate.rounds(most=40)
    high = sound["true_mu"] > 1
    assert high.any()
    assert (rounds["status"] == "failed").equals(high)
    assert rounds["true_mu"].equals(sound["true_mu"])
    assert rounds["mean_mu"].equals(sound["mean_mu"].mask(high))
    assert study.summary()[["rounds", "failed"]].values.tolist() == [[40, high.sum()]]
    assert f"{high.sum()} of 40 replications failed" in study.verdict()
    assert study.failures()["error"].iloc[0] in study.verdict()
    tiles = study.trouble()
    assert tiles["failed"].sum() == high.sum()
    assert (tiles.query("x_low > 1")["share"] == 1).all()
    assert (tiles.query("x_high < 1")["share"] == 0).all()


def test_a_study_in_which_every_replication_fails_says_so():
    study = fp.recover(NormalMean(fault="score"), n=3, grid={"mu": [2]}, seed=1)
    assert study.verdict().startswith("No replication could be fitted. 3 of 3 replications failed")
    assert study.summary()["rmse"].isna().all()
    assert study.binned().empty


def test_an_unconverged_fit_is_counted_and_kept(monkeypatch):
    monkeypatch.setitem(fp.inference.convergence.RULES, "ess", lambda ess: ess > 1e9)
    study = fp.recover(NormalMean(), n=5, seed=1, workers=1, sampler="importance")
    assert study.summary().loc[0, "unconverged"] == 5
    assert study.summary().loc[0, "rmse"] > 0
    assert study.trouble()["unconverged"].sum() == len(study.failures()) == 5
    assert "5 of 5 fits failed their convergence checks" in study.verdict()


def test_models_are_told_apart_and_identical_ones_are_not():
    models = {"free": NormalMean(), "zero": NormalMean(fixed={"mu": 0})}
    study = fp.recover_models(models, n=600, seed=1, workers=1)
    # The free model wins when the sum of the three times, squared, is above 4 log 4.
    edge = (4 * np.log(4)) ** 0.5
    matrix = study.confusion()
    assert matrix.loc["free", "free"] == pytest.approx(2 * norm.sf(edge, scale=12**0.5), abs=0.06)
    assert matrix.loc["zero", "free"] == pytest.approx(2 * norm.sf(edge, scale=3**0.5), abs=0.05)
    np.testing.assert_allclose(matrix.sum(axis=1), 1)

    far = {name: NormalMean(fixed={"mu": mu}) for name, mu in [("low", -3), ("high", 3)]}
    assert "design tells the models apart" in fp.recover_models(far, n=20, seed=1).verdict()
    twins = fp.recover_models({"a": far["low"], "b": far["low"]}, n=20, seed=1)
    assert (twins.confusion("static") == 0.5).all(axis=None)
    assert "does not reliably tell" in twins.verdict()


def test_rivals_must_explain_the_same_outcomes():
    both, times = (fp.Confidence(learner=fp.Prototype(), margins=x) for x in (None, ["rt"]))
    with pytest.raises(fp.InputError, match="both: response, confidence, rt; times: response, rt"):
        fp.recover_models({"both": both, "times": times}, n=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "n must be a whole number"),
        ({"n": 10**12}, "n is limited"),
        ({"seed": -1}, "seed must be"),
        ({"scenarios": ["static", "static"]}, "each once"),
        ({"scenarios": "shift"}, "scenario must be one of"),
        ({"grid": {"r": []}}, "grid must list numbers"),
        ({"grid": {"r": [1, 2, -3]}}, "r must be finite and positive"),
        ({"grid": {"s": [1]}}, "names 's'"),
        ({"grid": {"r": [1, 2, 3]}, "n": 2}, "n=15"),
        ({"subjects": 10}, "pooling='partial'"),
        ({"pooling": "partial", "subjects": 1}, "subjects must be"),
        ({"pooling": "partial", "sampler": "importance"}, "sampler must be one of"),
        ({"draws": 1001}, "draws must be a multiple"),
        ({"fit_model": fp.Prototype(fixed={"r": 1, "q": 1})}, "nothing to estimate"),
        ({"task": fp.Task.without_stimuli()}, "two categories"),
        ({"workers": 0}, "workers must be"),
        ({"executor": 4}, "executor must be"),
    ],
)
def test_a_mistaken_option_is_an_error_and_not_a_failed_replication(options, message):
    with pytest.raises(fp.InputError, match=message):
        fp.recover(fp.Prototype(), **{"n": 10} | options)


def test_an_unknown_keyword_is_refused():
    with pytest.raises(TypeError, match="'worker'"):
        fp.recover(fp.Prototype(), worker=2)
