"""Studies at a fit's values, on its trials, and of effects within subjects."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.stats import binom, norm

import fastproto as fp
from fastproto.models.population.structure import INDEPENDENT
from fastproto.report.record import study_record
from fastproto.studies.rounds.fitted import pooled_like, subject_of
from tests.support.wrong_models import NormalMean

MU = np.array([-2.0, 0, 1, 3])
SHIFT = "log_r_session_B_vs_A"


@dataclass(frozen=True, kw_only=True)
class Replaying(NormalMean):
    def replay(self, trials, values, streams):
        noise = streams.normal(int(trials.counts.max()))[trials.owner, trials.position]
        return replace(trials, rt=values["mu"][trials.owner, 0] + noise)


def sessions(task):
    return task.replace(conditions={"session": "A"}).then(task.replace(conditions={"session": "B"}))


@pytest.fixture(scope="module")
def fit():
    """Subjects of 3, 8, 15 and 24 trials, whose posteriors are known."""
    trials = fp.simulate(
        NormalMean(), fp.Task.without_stimuli(trials=24), n=4, params={"mu": MU}, seed=1
    )
    return fp.fit(NormalMean(), trials.head(np.array([3, 8, 15, 24])), seed=1)


def test_each_replication_has_a_subjects_posterior_and_trials(fit):
    study = fp.recover(fit, n=1200, seed=1, workers=1)
    rounds, precision = study.rounds(), 1 + fit.trials.counts
    by_subject = rounds.groupby(subject_of(rounds["round"], 4))
    sums = np.bincount(fit.trials.owner, fit.trials.rt)
    np.testing.assert_allclose(by_subject["true_mu"].mean(), sums / precision, atol=0.14)
    np.testing.assert_allclose(by_subject["true_mu"].std(), precision**-0.5, rtol=0.2)
    np.testing.assert_allclose(by_subject["sd_mu"].mean(), precision**-0.5, rtol=0.02)
    assert study.verdict().startswith("The true values come from the posteriors of 4 subjects.")
    assert "50 of 4 subjects" in study_record(study)["own trials"]
    assert not re.search("[0-9a-f]{13}", str(study_record(study)))


def test_every_point_of_a_grid_meets_every_subject(fit):
    study = fp.recover(fit, grid={"mu": [-14, 14]}, n=16, seed=1, workers=1)
    for _, rounds in study.rounds().groupby("true_mu"):
        lengths = np.sort(rounds["sd_mu"] ** -2 - 1)
        np.testing.assert_allclose(lengths, fit.trials.counts.repeat(2), rtol=0.25)
    assert "Coverage need not be 90% here" in study.verdict()
    assert "fitted alone" not in study.verdict()


@pytest.mark.parametrize("subjects", [1, 2, 24, 600])
def test_every_subject_has_a_turn_and_a_short_study_is_spread_over_them(subjects):
    turns = subject_of(np.arange(subjects), subjects)
    assert sorted(turns) == list(range(subjects))
    assert subjects < 24 or np.mean(turns[: subjects // 3] < subjects / 2) == pytest.approx(
        0.5, abs=0.13
    )


def test_a_saved_fit_resumes_in_any_chunks_and_another_fit_is_refused(tmp_path):
    trials = fp.simulate(fp.Prototype(), sessions(fp.Task.kruschke(blocks=2)), n=3, seed=1)
    fit, out = fp.fit(fp.Prototype(), trials, seed=1), tmp_path / "study"
    fit.save(tmp_path / "fit.nc")
    fp.recover(fit, n=5, seed=1, out=out, workers=1)
    with ThreadPoolExecutor(2) as executor:
        resumed = fp.recover(
            fp.load(tmp_path / "fit.nc"), n=20, out=out, executor=executor, chunk_size=4
        )
    assert_frame_equal(resumed.rounds(), fp.recover(fit, n=20, seed=1).rounds(), check_exact=True)
    for other, message in [
        ((fp.fit(fp.Prototype(), trials, seed=2),), "another fit"),
        ((fit.model, trials), "another fit, or from none"),
        ((fit, trials.head(20)), "its trials differ"),
    ]:
        with pytest.raises(fp.InputError, match=message):
            fp.recover(*other, n=20, out=out)
    with pytest.raises(fp.InputError, match=r"sbc\(fit.model, fit.trials\)"):
        fp.sbc(fit)


def test_a_new_task_is_put_on_the_scale_that_the_fitted_values_refer_to():
    def task(spread):
        return fp.Task.gaussian({"A": ([0, 0], 1), "B": ([spread, 1], 1)}, features=["x", "y"])

    pilot = fp.fit(fp.Prototype(), fp.simulate(fp.Prototype(), task(1), seed=1), seed=1)
    layout = fp.design(pilot, task(9), n=1, seed=1).record["settings"]["task"]["layout"]
    assert tuple(layout["feature_slope"]) == task(1).layout.feature_slope


def test_a_pilot_gives_the_precision_of_longer_sequences(fit):
    longest = fp.fit(NormalMean(), fit.trials.take([3]), seed=1)
    study = fp.design(longest, trials=[8, 24, 99], precision=0.7, n=8, seed=1, workers=1)
    np.testing.assert_allclose(
        study.summary()["width"], 2 * norm.ppf(0.95) / np.array([3, 5, 10]), rtol=0.04
    )
    assert "is 1 subject with 24 trials on your own sequences" in study.verdict()


def test_a_pilots_population_keeps_its_effect_at_any_size():
    params = {"pop_mu_mean": 0.5, "pop_mu_sd": 0.1}
    task = fp.Task.without_stimuli(trials=40)
    trials = fp.simulate(
        NormalMean(), task, n=12, pooling="partial", params=params, effect={"mu": 1}, seed=1
    )
    options = {"draws": 1000, "seed": 1, "workers": 1}
    pilot = fp.fit(NormalMean(), trials, pooling="partial", covariates=["group"], seed=1)
    effect = "effect_mu_group_B_vs_A"
    study = fp.design(pilot, subjects=[6, 14], n=2, **options)
    rounds, drawn = study.rounds(), pilot.posterior.population[effect]
    assert np.abs(rounds[f"true_{effect}"].to_numpy()[:, None] - drawn).min(axis=1).max() < 1e-9
    assert study.record["goals"]["power"] == {effect: 0.8}
    assert study.summary().set_index(["subjects", "parameter"])["power"][14, effect] == 1
    assert study.verdict().startswith("The true values come from the population fitted to 12")
    assert "add pooling='partial'" in fp.recover(pilot, n=2, **options).verdict()
    assert effect in fp.recover(pilot, pooling="partial", n=1, **options).parameters
    separate = fp.fit(NormalMean(), trials, seed=1)
    unpooled = fp.recover(separate, pooling="partial", n=1, **options)
    drawn = separate.group_fit().posterior.population["pop_mu_sd"]
    assert np.abs(unpooled.rounds()["true_pop_mu_sd"][0] - drawn).min() < 1e-9
    assert np.median(drawn) == pytest.approx(0.55, abs=0.15)


def test_a_pilots_group_fit_supplies_the_population_only_if_it_converged():
    pilot = fp.fit(NormalMean(), fp.simulate(NormalMean(), n=4, seed=1), seed=1)
    group = pilot.group_fit()
    assert pooled_like(pilot, INDEPENDENT, 1) is group
    group.posterior.population_diagnostics.r_hat[:] = 2
    assert pooled_like(pilot, INDEPENDENT, 1).converged


def test_a_pilots_ordered_groups_keep_their_order():
    trials = fp.simulate(NormalMean(), n=4, seed=1)
    dose = pd.Categorical(["low", "high"] * 2, ["low", "high"], ordered=True)
    trials = replace(trials, table=pd.DataFrame({"dose": dose[trials.owner]}))
    pilot = fp.fit(NormalMean(), trials, pooling="partial", covariates=["dose"], seed=1)
    study = fp.design(pilot, subjects=6, n=1, draws=1000, seed=1, workers=1)
    assert study.record["effects"] == ["effect_mu_dose_high_vs_low"]


def test_trust_is_the_share_of_a_models_winners_that_it_made(fit):
    models = {"free": NormalMean(), "zero": NormalMean(fixed={"mu": 0})}
    study = fp.recover_models(models, n=1500, seed=1, workers=1)
    free, zero = 2 * norm.sf((4 * np.log(4)) ** 0.5, scale=np.sqrt([12, 3]))
    trust = study.summary().query("generating == chosen")["trust"]
    np.testing.assert_allclose(
        trust, [free / (free + zero), (1 - zero) / (2 - free - zero)], atol=0.04
    )
    assert f"zero ({trust.iloc[1]:.0%} right, with a Monte Carlo error of 1 " in study.verdict()
    assert "most often in place of free" in study.verdict()
    assert "If the models are equally common" in study.verdict()
    # The error of a ratio of two independent counts, by simulation.
    wins = np.random.default_rng(1).binomial(1500, [free, zero], (4000, 2))
    error = study.summary()["trust_mcse"][0]
    assert error == pytest.approx((wins[:, 0] / wins.sum(axis=1)).std(), rel=0.2)


def test_at_fitted_values_a_model_is_trusted_for_the_subjects_who_are_likely_to_follow_it(fit):
    far = fit.trials.take([3])
    fits = {
        x: fp.fit(NormalMean(fixed={"mu": mu}), far, seed=1)
        for x, mu in [("a", 3), ("b", 2.7), ("c", 0)]
    }
    study = fp.recover_models(fits, n=400, seed=1, workers=1)
    own = study.summary().query("generating == chosen").set_index("chosen")
    hit = norm.cdf(0.15 * 24**0.5)
    odds = np.exp(fits["a"].log_evidence.iloc[0] - fits["b"].log_evidence.iloc[0])
    np.testing.assert_allclose(own["share"], [hit, hit, 1], atol=0.07)
    assert own["trust"]["a"] == pytest.approx(odds * hit / (odds * hit + 1 - hit), abs=0.05)
    assert own["share"]["c"] > 0.9 and np.isnan(own["trust"]["c"])
    assert "and almost none of the others. In that mix, a classification" in study.verdict()
    assert "Too few data sets are assigned to c to" in study.verdict()
    assert "does not reliably tell c" not in study.verdict() and "turn" not in study.verdict()
    right = re.search(r"evidence is right for (\d+)%", study.verdict())
    assert int(right[1]) / 100 == pytest.approx(
        hit, abs=0.07
    )  # c, which nobody follows, adds nothing
    with pytest.raises(fp.InputError, match="same trials"):
        fp.recover_models({"a": fit, "b": fits["b"]})


def test_the_verdict_knows_blocks_from_subjects_and_says_when_some_had_no_turn():
    trials = fp.simulate(NormalMean(), fp.Task.without_stimuli(trials=12), n=2, seed=1)
    models = {"free": NormalMean(), "zero": NormalMean(fixed={"mu": 0})}
    fits = fp.classify(trials, per=4, models=models, seed=1).fits
    verdict = fp.recover_models(fits, n=4, seed=1, workers=1).verdict()
    assert "posteriors of 6 blocks" in verdict and "Only 4 of the 6 blocks were used" in verdict
    assert "subject" not in verdict


def test_the_verdict_gives_a_clear_bias_and_no_other():
    def verdict(**options):
        return fp.recover(NormalMean(), n=400, seed=1, workers=1, **options).verdict()

    # After three trials the prior takes a quarter off the estimate.
    assert re.search(r"mu are biased: (0.9\d|1|1.1) too low", verdict(grid={"mu": [4]}))
    assert "too high" in verdict(grid={"mu": [-4]})
    assert "biased" not in verdict()


def test_an_effect_of_unknown_sign_is_not_said_to_need_more_subjects():
    model, task = (
        Replaying(depends_on={"mu": "session"}),
        sessions(fp.Task.without_stimuli(trials=8)),
    )
    shift, options = "mu_session_B_vs_A", {"n": 20, "seed": 1, "workers": 1}
    trials = fp.simulate(model, task, seed=1)
    pilot = fp.fit(model, replace(trials, rt=np.zeros(16)), seed=1)
    verdict = fp.design(pilot, **options).verdict()
    assert f"The pilot leaves open the sign of {shift}." in verdict and "short of" not in verdict
    assumed = fp.design(pilot, params={shift: 0.1}, **options).verdict()
    assert "leaves open" not in assumed and "short of 80%." in assumed


def test_an_effect_within_subjects_is_recovered_and_calibrated():
    model, task = (
        fp.Prototype(depends_on={"log_r": "session"}),
        sessions(fp.Task.kruschke(blocks=12)),
    )
    study = fp.sbc(model, task, n=400, seed=1, workers=1)
    assert SHIFT in study.quantities and study.calibrated
    assert study.accuracy().set_index("parameter")["correlation"][SHIFT] > 0.4
    wrong = replace(model, priors={SHIFT: fp.Normal(0.5, 0.5)})
    table = fp.sbc(model, task, fit_model=wrong, n=100, seed=1, workers=1).summary()
    assert not table.set_index("parameter")["calibrated"][SHIFT]


def test_a_null_effect_is_flagged_at_the_nominal_rate_and_a_real_one_with_its_power():
    model = Replaying(depends_on={"mu": "session"}, priors={"effect_mu": fp.Normal(0, 5)})
    task, shift, n = sessions(fp.Task.without_stimuli(trials=8)), "mu_session_B_vs_A", 1000
    edge = norm.ppf(0.95) * (1 + 0.25 / 25) ** 0.5
    for true, exact in [(0, 2 * norm.sf(edge)), (1, norm.sf(edge - 2))]:
        study = fp.design(model, task, params={shift: true}, n=n, seed=1, workers=1)
        low, high = binom.interval(0.9999, n, exact)
        assert low <= n * study.summary().set_index("parameter")["power"][shift] <= high
        assert study.record["goals"]["power"] == ({shift: 0.8} if true else {})
        assert ("is zero, and is falsely detected in" in study.verdict()) == (not true)


def test_a_populations_mean_shift_has_a_power():
    model, name = Replaying(depends_on={"mu": "session"}), "pop_mu_session_B_vs_A_mean"
    task = sessions(fp.Task.without_stimuli(trials=30))
    params = {name: -0.8, name.replace("mean", "sd"): 0.1}
    study = fp.design(model, task, subjects=10, params=params, n=2, draws=1000, seed=1, workers=1)
    assert study.summary().set_index("parameter")["power"].dropna().to_dict() == {name: 1}
    assert "first reaching 80% with 10 subjects but within Monte Carlo error" in study.verdict()
