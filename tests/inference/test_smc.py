"""Sequential Monte Carlo, on posteriors with many parameters whose answers are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastproto as fp
from fastproto.inference.samplers import smc
from fastproto.kernels.streams import Streams
from tests.support.cases import random_trials
from tests.support.known_posteriors import Counts, Surface


def test_thirty_weights_get_their_exact_posterior_and_evidence():
    model = Counts(counts=(200, 40, 9, 3) + (0,) * 26)
    fit = fp.fit(model, random_trials(0), seed=1, workers=1)
    summary, sd = fit.summary(), model.posterior.var() ** 0.5
    assert fit.converged
    assert set(fit.convergence()["sampler"]) == {"smc"}
    assert (np.abs(summary["mean"] - model.posterior.mean()) < 4.5 * summary["mcse"]).all()
    assert_allclose(summary["sd"], sd, rtol=0.2)
    error = fit.log_evidence_mcse.item()
    assert abs(fit.log_evidence.item() - model.log_evidence) < 4 * error < 0.3


def test_a_narrow_posterior_far_from_the_prior():
    model = Surface(size=10, function=lambda x: -np.square((x - 4) / 0.01).sum(-1) / 2)
    fit = fp.fit(model, random_trials(0), sampler="smc", seed=1, workers=1)
    assert fit.converged
    assert_allclose(fit.posterior.theta.mean(axis=1), 4 / 1.0001, atol=0.0015)
    assert_allclose(fit.posterior.theta.std(axis=1), 0.01, rtol=0.1)


def test_particles_jump_between_modes_of_unequal_width(monkeypatch):
    def two_modes(x):
        narrow, wide = (stats.norm.logpdf(x, *shape).sum(-1) for shape in ((0.5, 0.2), (-0.5, 0.5)))
        return np.logaddexp(narrow, wide)

    def error():
        posterior = smc.sample(model, random_trials(0), Streams.from_seed(1, 1), 4000)
        share = (posterior.theta.sum(axis=2) > 1).mean()
        return abs(share - expected) if posterior.converged.all() else np.inf

    model, variance = Surface(size=6, function=two_modes), np.array([0.2, 0.5]) ** 2
    mass, shrunk = stats.norm.pdf(0.5, 0, np.sqrt(1 + variance)) ** 6, 6 / (1 + variance)
    expected = mass @ stats.norm.sf(1, [0.5, -0.5] * shrunk, np.sqrt(variance * shrunk)) / sum(mass)
    monkeypatch.setattr(smc, "MOST_THINNING", 12)
    assert error() < 0.05
    monkeypatch.setattr(smc, "_JUMPS", 0)
    assert error() > 0.05


def test_a_drift_that_all_groups_share_fails_the_checks(monkeypatch):
    def converged():
        return smc.sample(model, random_trials(0), Streams.from_seed(1, 1), 4000).converged.all()

    def drifting(self, *given, **options):
        centre[:] += 0.5
        fit_kernel(self, *given, **options)
        self.state = self.evaluate(self.state[:, 2:] + 0.5)

    centre, fit_kernel = np.zeros(2), smc._Particles.fit_kernel
    model = Surface(function=lambda x: stats.norm.logpdf(x, centre, 0.3).sum(-1))
    monkeypatch.setattr(smc, "MOST_THINNING", 20)
    monkeypatch.setattr(smc, "_MOST_WINDOWS", 6)
    monkeypatch.setattr(smc, "_AUTOCORRELATION_TIME", 50)
    assert converged()
    monkeypatch.setattr(smc._Particles, "fit_kernel", drifting)
    assert not converged()
    monkeypatch.setattr(smc, "_r_hat_between", lambda *_: 1.0)
    assert converged()


def test_groups_in_different_modes_fail_the_checks(monkeypatch):
    def two_modes(x):
        return np.logaddexp(*(stats.norm.logpdf(x, at, 0.01).sum(-1) for at in (-1, 1)))

    def one_mode_each(self):
        centres = np.array([-1, -1, 1, 1])[:, None, None]
        self.state = self.evaluate(centres + 0.01 * self.state[:, 2:])
        self.power = 1.0

    monkeypatch.setattr(smc, "MOST_THINNING", 1)
    monkeypatch.setattr(smc._Particles, "anneal", one_mode_each)
    with pytest.warns(fp.ConvergenceWarning):
        fp.fit(Surface(function=two_modes), random_trials(0), sampler="smc", seed=1, workers=1)
