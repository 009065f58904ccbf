"""The summary of a fit, and the table for a paper."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastproto as fp


@pytest.fixture(scope="module")
def fit():
    trials = fp.simulate(fp.Prototype(), n=6, params={"q": 0.1}, seed=1)
    silent = np.where(trials.owner == 5, -1, trials.response)
    return fp.fit(fp.Prototype(lapse=True), replace(trials, response=silent), seed=1, workers=1)


def row(table, parameter, quantity):
    (found,) = table.query("parameter == @parameter and quantity == @quantity").itertuples()
    return [found.estimate, found.q5, found.q95], found.p_positive


def test_without_pooling_the_group_has_t_intervals_over_those_who_answered(fit):
    table, means = fit.group_summary(), fit.draws["log_r"][:5].mean(axis=1)
    interval = stats.ttest_1samp(means, 0).confidence_interval(0.9)
    assert_allclose(row(table, "log_r", "mean")[0], [means.mean(), *interval])
    assert row(table, "log_r", "sd")[0][0] == pytest.approx(means.std(ddof=1))
    assert min(row(table, "lapse", "mean")[0]) > 0 and "q" not in set(table["parameter"])
    assert "5 subjects" in fit.group_note()


def test_one_subjects_table_is_their_posterior(fit):
    alone = fp.fit(fp.Prototype(), fit.trials.take([0]), seed=1, workers=1)
    expected = np.quantile(alone.draws["log_r"], [0.5, 0.05, 0.95])
    assert_allclose(row(alone.group_summary(), "log_r", "value")[0], expected)


def test_a_pooled_table_holds_the_populations_posterior_and_its_effects():
    pooled = fp.load(Path(__file__).with_name("stored") / "pooled_format_1.nc")
    table, draws = pooled.group_summary(), pooled.posterior.population
    assert list(table["quantity"][:3]) == ["mean", "sd", "group_B_vs_A"]
    effect = draws["effect_log_q_group_B_vs_A"]
    found, positive = row(table, "log_q", "group_B_vs_A")
    assert_allclose(
        [*found, positive], [*np.quantile(effect, [0.5, 0.05, 0.95]), np.mean(effect > 0)]
    )
    assert row(table, "log_r", "sd")[0][0] == pytest.approx(np.median(draws["pop_log_r_sd"]))


def test_derived_rows_follow_each_subjects_parameters(fit, monkeypatch):
    monkeypatch.setattr(fp.Prototype, "derived", lambda _, __, x: {"size": np.exp(x["log_r"] / 2)})
    again = replace(fit)
    table, sizes = again.summary(), np.sqrt(fit.draws["r"])
    assert list(table["parameter"][: len(fit.draws) + 1]) == [*fit.draws, "size"]
    assert_allclose(table.query("parameter == 'size'")["mean"], sizes.mean(axis=1))
    assert list(again.summary(derived=False)["ess"]) == list(fit.convergence()["ess"])
    medians = np.median(sizes[:5], axis=1)
    interval = stats.quantile_test(medians).confidence_interval(0.9)
    assert_allclose(
        row(again.group_summary(), "size", "median")[0], [np.median(medians), *interval]
    )
