"""The final sample of a rugged likelihood: its precision, and giving up on a chaotic one."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import fastproto as fp
from fastproto.inference import fitting
from fastproto.inference.samplers import ensemble
from fastproto.inference.samplers.proposal import Proposal
from fastproto.inference.samplers.search import fresh
from fastproto.inference.samplers.search.sample import Sample
from fastproto.inference.samplers.target import Target
from fastproto.kernels.streams import Streams
from fastproto.models.binding import BoundModel


@dataclass(frozen=True, kw_only=True)
class Noisy(fp.Model):
    """A normal likelihood times lognormal noise of mean 1, so that the evidence is 1 / 25."""

    name: ClassVar[str] = "noisy"
    sd: float

    def declare(self, layout):
        return [fp.Parameter("a", fp.Normal(0, 1)), fp.Parameter("b", fp.Normal(0, 1))]

    def score_trials(self, trials, values, n):
        a, b = (values[name][trials.owner].T for name in "ab")
        noise = special.ndtri((1e9 * (a + np.pi * b) % 1).clip(1e-9, 1 - 1e-9))
        return -12 * (a**2 + b**2) + self.sd * noise - self.sd**2 / 2

    def generate(self, task, values, streams):
        return task.trials(len(streams))


TRIALS = fp.simulate(Noisy(sd=0), fp.Task.without_stimuli(trials=1), seed=1)
STREAM = Streams.from_seed(1, 1)


def test_mild_noise_converges_to_the_exact_evidence():
    fit = fp.fit(Noisy(sd=1), TRIALS, seed=1)
    assert fit.converged
    assert fit.posterior.diagnostics.search_gap.max() < 0.1
    assert fit.log_evidence.item() == pytest.approx(-np.log(25), abs=0.1)


def test_chaos_fails_early_with_its_cause_and_without_emcee(monkeypatch):
    attempts, extend = [], fresh.extended
    monkeypatch.setattr(fresh, "extended", lambda *x: attempts.append(1) or extend(*x))
    monkeypatch.setattr(ensemble, "sample", lambda *_, **__: pytest.fail("emcee was tried"))
    with pytest.warns(fp.ConvergenceWarning, match="chaotic.*upper bound"):
        fit = fp.fit(Noisy(sd=3.2), TRIALS, seed=1)
    assert (fit.convergence()["search_gap"] > 0.1).all()
    assert len(attempts) < fresh._ATTEMPTS - 1


@pytest.mark.parametrize(
    ("pooling", "expected"), [("none", ["importance", "smc"]), ("partial", ["gibbs"])]
)
def test_no_sampler_starts_from_a_search_once_peaks_were_missed(pooling, expected, monkeypatch):
    """The first sampler misses peaks, and any later one fails another check."""

    def run(sampler, *_, **__):
        posterior = deepcopy(fit.posterior)
        posterior.diagnostics.search_gap[:] = np.nan if tried else 0.3
        posterior.diagnostics.ess[:] = 10 if tried else 1000
        tried.append(sampler.module.removeprefix("samplers."))
        return posterior

    trials = fp.simulate(Noisy(sd=0), fp.Task.without_stimuli(trials=1), n=2, seed=1)
    trials = trials.take([0]) if pooling == "none" else trials
    fit, tried = fp.fit(Noisy(sd=0), trials, pooling=pooling, seed=1), []
    monkeypatch.setattr(fitting, "_MOST_FOR_EMCEE", 1)
    monkeypatch.setattr(fitting.Sampler, "run", run)
    with pytest.warns(fp.ConvergenceWarning):
        fp.fit(Noisy(sd=0), trials, pooling=pooling, seed=1)
    assert tried == expected


@pytest.mark.parametrize("sampler", ["auto", "smc"])
def test_a_chosen_sampler_that_misses_peaks_is_not_blamed_on_chaos(sampler):
    fit = replace(fp.fit(Noisy(sd=0), TRIALS, seed=1), sampler=sampler)
    fit.posterior.diagnostics.search_gap[:] = 0.3
    verdict = replace(fit).verdict()
    assert ("chaotic" in verdict) != ('sampler="auto"' in verdict) == (sampler != "auto")


@pytest.mark.parametrize(
    ("error", "searches"), [(1e-5, [True]), (0.03, [True]), (2, [True, False])]
)
def test_float64_is_used_as_far_as_the_error_of_float32_demands(error, searches, monkeypatch):
    def search(target, stream, real=fresh.search):
        in_float32.append(target.bound.uses_float32[0])
        return real(target, stream)

    in_float32, bound = [], Noisy(sd=0.5).bind(TRIALS)
    monkeypatch.setattr(fresh, "search", search)
    monkeypatch.setattr(BoundModel, "_single_precision", lambda x, at: x.likelihood(at) + error)
    target = Target(bound.with_float32(np.ones(1, bool)))
    sample, gap = fresh.sample_rugged(target, 1000, STREAM)
    assert in_float32 == searches and gap < 0.1
    [exact] = bound.likelihood(target.theta(sample.points[None]))
    assert_allclose(sample.log_likelihood - exact, error if error < 1e-3 else 0, atol=1e-9)


@pytest.mark.parametrize(("sd", "repaid"), [(0, False), (1, True)])
def test_a_search_counts_towards_compiling_a_float32_kernel(sd, repaid, monkeypatch):
    monkeypatch.setattr(Noisy, "_float32_break_even", lambda *_: 20_000)
    assert fitting._repays_float32(Noisy(sd=sd), TRIALS, 4000, None) == repaid


def test_held_out_weights_omit_each_points_own_components():
    target = Target(Noisy(sd=1).bind(TRIALS))
    first = Sample.draw(target, target.prior, 60, STREAM)
    owners, variances = [3, 3, 7], np.array([0.1, 0.01, 0.05])
    local = Proposal.of_components(first.points.T[owners], variances[:, None, None] * np.eye(2))
    sample = first + Sample.draw(target, local, 30, STREAM.fork("local"))
    mixture, points = sample.proposal, sample.points.T
    parts = zip(mixture.share[0], mixture.centre[0], mixture.root[0], strict=True)
    terms = np.array([p * stats.multivariate_t(m, r @ r.T, df=6).pdf(points) for p, m, r in parts])
    terms[[1, 2, 3], owners] = 0
    assert_allclose(sample.held_out_log_weights, sample.log_posterior - np.log(terms.sum(axis=0)))
