import itertools

import numpy as np
import pytest

import fastproto as fp
from fastproto.kernels.streams import Streams
from fastproto.studies.bands import exit_probability, simultaneous_band
from fastproto.studies.rounds.estimation import rank, thin
from fastproto.studies.running.table import ReplicationTable
from tests.support.wrong_models import IgnoresTrials, LearnsFromSchedule, NormalMean

SCENARIOS = ["static", "contingent_shift", "drift"]


def miscalibrated(study):
    assert study.verdict().startswith("Calibrated" if study.calibrated else "Not calibrated")
    table = study.summary()
    assert table["calibrated"].equals(table["band_ratio"] < 1)
    return set(table.query("not calibrated")["parameter"])


def test_the_prototype_model_is_calibrated_in_every_scenario():
    study = fp.sbc(fp.Prototype(), n=600, scenarios=SCENARIOS, seed=1, workers=1)
    assert study.summary()["parameter"].tolist() == ["log_r", "log_q", "log_likelihood"] * 3
    assert not miscalibrated(study)


def test_attention_is_calibrated():
    assert not miscalibrated(fp.sbc(fp.Prototype(attention=True), n=500, seed=1, workers=1))


def test_a_wrong_prior_fails():
    wrong = fp.Prototype(priors={"log_q": fp.Normal(-1.3, 1)})
    study = fp.sbc(fp.Prototype(), fit_model=wrong, n=300, seed=1, workers=1)
    assert "log_q" in miscalibrated(study)
    row = study.summary().set_index("parameter").loc["log_q"]
    assert row["ecdf_difference"] > 0 and row["band_ratio"] > 1
    bars = study.histogram(bins=5).query("parameter == 'log_q'")
    assert bars["count"].sum() == 300
    assert bars["count"].iloc[0] > bars["upper"].iloc[0]


def test_ignoring_the_trials_fails_by_the_log_likelihood_alone():
    study = fp.sbc(fp.Prototype(), fit_model=IgnoresTrials(), n=300, seed=1, workers=1)
    assert miscalibrated(study) == {"log_likelihood"}
    assert study.summary()["contraction"].abs().max() < 0.02


def test_scheduled_labels_fail_wherever_they_are_not_the_feedback_shown():
    study = fp.sbc(
        fp.Prototype(),
        fit_model=LearnsFromSchedule(),
        scenarios=SCENARIOS,
        n=400,
        seed=1,
        workers=1,
    )
    passed = study.summary().groupby("scenario")["calibrated"].all()
    assert passed.to_dict() == {"static": True, "contingent_shift": False, "drift": False}


def test_a_likelihood_that_is_flat_is_calibrated_through_its_ties():
    assert not miscalibrated(fp.sbc(IgnoresTrials(), n=200, seed=1, workers=1))


def test_ties_are_spread_evenly_over_their_ranks():
    draws = np.tile([0.0, 1, 1, 1, 2], (8000, 1))
    ranks = rank(np.ones(8000), draws, Streams.from_seed(1, 8000)).astype(int)
    np.testing.assert_allclose(np.bincount(ranks) / 8000, [0, 0.25, 0.25, 0.25, 0.25], atol=0.02)


def test_the_ranked_draws_span_the_chains():
    (kept,) = thin(np.arange(2000)[None])
    assert len(kept) == 99
    assert np.diff(kept).min() >= 20


def test_a_population_is_calibrated_and_its_negative_control_is_not():
    options = {"pooling": "partial", "subjects": 3, "draws": 1000, "seed": 1, "workers": 1}
    study = fp.sbc(fp.Prototype(), n=4, **options)
    shared = [f"pop_log_{x}_{part}" for x in "rq" for part in ("mean", "sd")]
    assert study.quantities == [*shared, "log_r", "log_q", "log_likelihood"]
    assert not miscalibrated(study)
    wrong = fp.Prototype(priors={"log_q": fp.Normal(2, 0.1)})
    assert "pop_log_q_mean" in miscalibrated(
        fp.sbc(fp.Prototype(), fit_model=wrong, n=2, **options)
    )


def test_the_effects_between_two_groups_come_from_their_prior_and_are_ranked():
    study = fp.sbc(NormalMean(), n=2, pooling="partial", groups=True, draws=1000, seed=1, workers=1)
    assert "effect_mu_group_B_vs_A" in study.quantities
    assert study.rounds()["true_effect_mu_group_B_vs_A"].nunique() == 2
    with pytest.raises(fp.InputError, match="pooling='partial'"):
        fp.sbc(NormalMean(), groups=True)


def test_the_chance_of_leaving_a_band_matches_enumeration():
    lower, upper = np.array([0, 2, 3, 6]), np.array([3, 4, 6, 6])
    every = np.array(list(itertools.product(range(4), repeat=6)))
    counts = (every[:, :, None] <= np.arange(4)).sum(axis=1)
    left = ((counts < lower) | (counts > upper)).any(axis=1).mean()
    assert exit_probability(6, lower, upper) == pytest.approx(left)


@pytest.mark.parametrize("n", [200, 1_000_000])
def test_uniform_ranks_leave_the_band_at_its_level(n):
    counts = np.random.default_rng(1).multinomial(n, [0.01] * 100, 30_000).cumsum(axis=1)
    lower, upper = simultaneous_band(n, 100, 0.01)
    assert ((counts < lower) | (counts > upper)).any(axis=1).mean() == pytest.approx(
        0.01, abs=0.002
    )


def test_the_verdict_holds_its_level_over_all_quantities_together():
    # With 2 quantities in each of 5 conditions, bands at 1% each would fail 10% of studies.
    record = fp.sbc(NormalMean(), n=1, seed=1).record
    record["conditions"] = [{"scenario": name} for name in "abcde"]
    table = ReplicationTable(record["columns"], 5, 500)
    table.done[:] = True
    random, alarms = np.random.default_rng(1), 0
    for _ in range(1500):
        for name in ("rank_mu", "rank_log_likelihood"):
            table.numbers[name][:] = random.integers(100, size=(5, 500))
        alarms += not fp.Calibration(record, table).calibrated
    assert 4 <= alarms <= 28  # 15 expected
