"""Parameters that are indistinguishable from zero, and how the checks report them."""

import numpy as np
import pytest

import fastproto as fp

MODEL, LONG = fp.Prototype(), fp.Task.kruschke(blocks=40)


def fitted(q, n, model=MODEL, **options):
    trials = fp.simulate(MODEL, LONG, n=n, params={"r": 0.5, "q": q}, seed=1)
    return fp.fit(model, trials, seed=1, workers=1, **options)


def test_the_bayes_factor_is_the_ratio_of_the_two_evidences():
    fit = fitted([0, 0, 0.003, 0.01], 4)
    static = fp.fit(fp.Prototype(fixed={"q": 0}), fit.trials, seed=1)
    table = fit.against_zero()
    np.testing.assert_allclose(
        table["log_bayes_factor"], fit.log_evidence - static.log_evidence, atol=0.3, rtol=0.25
    )
    np.testing.assert_allclose(
        table["upper_bound"], np.quantile(fit.draws["q"], 0.95, axis=1), rtol=0.01
    )


def test_no_drift_is_said_to_be_no_different_from_zero_and_real_drift_is_not():
    still = fitted(0, 1)
    bound = np.quantile(still.draws["q"], 0.95)
    assert f"cannot tell q from zero: its 95% upper bound is {bound:.2g}." in still.verdict()
    assert "zero" not in fitted(1, 1).verdict()
    assert "cannot tell q from zero for 3 of 5 subjects" in fitted([0, 0, 0, 1, 1], 5).verdict()
    assert fitted(0, 1, fp.Prototype(fixed={"q": 0})).against_zero().empty


@pytest.mark.filterwarnings("ignore::fastproto.ConvergenceWarning")
@pytest.mark.parametrize(("q", "told"), [(0, False), (0.3, True)])
def test_a_population_is_judged_whole(q, told):
    fit = fitted(q, 5, pooling="partial", draws=1000)
    assert fit.against_zero()["told_from_zero"].tolist() == [told]
    assert ("a typical subject's 95% upper bound" in fit.verdict()) != told


def test_no_drift_conflicts_only_with_a_prior_that_rules_it_out(monkeypatch):
    assert "log_q" in fp.sensitivity(fitted(0, 8, fp.Prototype(priors="chapter"))).conflicts
    monkeypatch.setattr("fastproto.checks.sensitivity._TAIL", 0.5)
    wide = fp.sensitivity(fitted(0, 8))
    assert (wide.table.query("parameter == 'log_q'")["z"] < -0.5).sum() > 4
    assert "log_q" not in wide.conflicts


def test_a_flat_likelihood_is_no_conflict_however_far_in_the_tail():
    trials = fp.simulate(
        MODEL, fp.Task.kruschke(blocks=200), n=12, params={"r": 0.3, "q": 0}, seed=1
    )
    fit = fp.fit(fp.Prototype(priors={"log_q": fp.Normal(0, 4)}), trials, seed=1, workers=1)
    assert (fit.against_zero()["log_bayes_factor"] < -np.log(10)).sum() > 5
    check = fp.sensitivity(fit, workers=1)
    assert (check.table.query("parameter == 'log_q'")["z"] < -2).sum() > 5
    assert "log_q" not in check.conflicts
