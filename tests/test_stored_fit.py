"""A fit stored in format 1 must open in every later version. Never write that file again."""

from pathlib import Path

import numpy as np
import pytest

import fastproto as fp

# Four simulated subjects in two groups, with eight trials each, thinned to eight draws.
STORED = Path(__file__).with_name("stored") / "fit_format_1.nc"


def test_a_pooled_fit_of_format_1_opens_whole():
    fit = fp.load(STORED)
    assert fit.model == fp.Prototype(priors={"log_r": fp.Normal(0, 2)}, fixed={"q": 0.1})
    assert (fit.pooling, fit.covariates, fit.seed) == ("partial", ("group",), 1)
    assert fit.converged
    assert list(fit.trials.subjects) == ["1", "2", "3", "4"]
    assert list(fit.trials.table["group"][::8]) == ["A", "B", "A", "B"]
    means = fit.summary().groupby("parameter")["mean"].mean()
    assert means["log_r"] == pytest.approx(3.29285652)
    assert means["effect_log_r_group_B_vs_A"] == pytest.approx(0.09693681)
    assert fit.log_likelihood().sum() == pytest.approx(-183.263232)
    rebuilt = fit.population.report(fit.posterior.hyper)
    assert list(rebuilt) == list(fit.posterior.population)
    for name, draws in fit.posterior.population.items():
        np.testing.assert_allclose(rebuilt[name], draws)
