"""The wide search for modes: when it runs, what it finds, and how it checks other samplers."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from scipy.spatial.distance import cdist

import fastproto as fp
from fastproto.inference.convergence.distance import largest_distance
from fastproto.inference.samplers import gibbs, importance, search
from fastproto.inference.samplers.proposal import Proposal
from fastproto.inference.samplers.search import checking
from fastproto.inference.samplers.search.ruggedness import is_rugged
from fastproto.inference.samplers.search.sample import Sample
from fastproto.inference.samplers.target import Target
from fastproto.kernels.sampling.neighbours import Neighbours
from fastproto.kernels.streams import Streams
from fastproto.models.binding import BoundModel
from tests.support.model_table import MODELS

# Two simulated subjects, with a digit for each trial: height, position, feedback and response.
NARROW_PEAKS = {
    "alcove": (
        "23411432121243433424112314324312121344232134142312341423221434132234431143421213"
        "23123441214134232131432443422113312143242431124341334122121332442312434123342114",
        "11223344243124314342321122413134213423411343224134122314413243211412343234242131"
        "11244323422313144342311224314231134224131243243123143214243141231434213214134232",
        "11100100000110110101001101011100010011011001010100110110010101011011100010100101"
        "11000110001011100000111110110001100010111100001110101010000101111000111010110001",
        "01100110000011111101000101101100000111010011010100110101000111010011110011100001"
        "01001110001011010010110111100001100011010110001110111000000110110100111001110001",
    ),
    "sustain": (
        "13312424344312212131424331224143312231443224431111223344234141324341212332243141"
        "12343142441231321232344112241343242341312234314114321432143134222431314212231443",
        "34124213432121434342312142413321424113234412313232411432142233142132134414124233"
        "21421334322143143441132234132421134122431443122332412314331242144313422121443231",
        "00100111011101000000111100011011000110110011110000011011101010101110100010110010"
        "01011010110100100001111000110011110110001001101001010110011001100110001101000111",
        "01100101111100000010101110001011100010111001110000001111011010101110000110011010"
        "00111010110010100010111000010111010110100011101001100110011011000110101000010111",
    ),
}


def narrow_peak(name):
    columns = ("height", "position", "feedback", "response")
    table = pd.DataFrame([list(map(int, x)) for x in NARROW_PEAKS[name]], index=columns).T
    return fp.read_trials(table, features=columns[:2], feedback="feedback", response="response")


@pytest.mark.filterwarnings("ignore::fastproto.ConvergenceWarning")
@pytest.mark.parametrize(("model", "log_evidence"), [(fp.Alcove(), -76.6), (fp.Sustain(), -74.3)])
def test_a_learners_narrow_peak_is_found(model, log_evidence, monkeypatch):
    def errors(seeds):
        fits = (fp.fit(model, trials, sampler="importance", draws=2000, seed=x) for x in seeds)
        return (fit.log_evidence.item() - log_evidence for fit in fits if fit.converged)

    trials = narrow_peak(model.name)
    assert abs(next(errors(range(3)))) < 0.15
    monkeypatch.setattr(importance, "is_rugged", lambda *_: np.zeros(1, bool))
    assert any(error < -4 for error in errors(range(20)))


@dataclass(frozen=True, kw_only=True)
class Slab(fp.Model):
    """A normal likelihood, which is `height` times as high where a lies in a thin interval.

    Steps in the tails of a make it visibly rugged, and hold next to none of the posterior.
    """

    name: ClassVar[str] = "slab"
    edges: tuple[float, float] = (1.5, 1.6)
    height: float = 3e13

    def declare(self, layout):
        return [fp.Parameter("a", fp.Normal(0, 1)), fp.Parameter("b", fp.Normal(0, 1))]

    def score_trials(self, trials, values, n):
        a, b = (values[name][trials.owner].T for name in "ab")
        inside = (self.edges[0] < a) & (a < self.edges[1])
        steps = np.floor(3 * np.abs(a)) * (np.abs(a) > 1.6)
        return -12 * (a**2 + b**2) + np.log(self.height) * inside - steps

    def generate(self, task, values, streams):
        return task.trials(len(streams))


SLAB = Slab()
SLAB_ODDS = SLAB.height * -np.diff(stats.norm.sf(SLAB.edges, 0, 0.2)).item()


def slab_trials(n=1):
    return fp.simulate(SLAB, fp.Task.without_stimuli(trials=1), n=n, seed=1)


@pytest.mark.parametrize("sampler", ["auto", "emcee"])
def test_a_users_model_gets_the_exact_shares_and_evidence(sampler):
    fit = fp.fit(SLAB, slab_trials(), sampler=sampler, seed=1)
    assert fit.converged
    assert (fit.convergence()["search_gap"] < 0.1).all()
    share, error = SLAB_ODDS / (1 + SLAB_ODDS), 0.5 / fit.posterior.least_ess**0.5
    assert (fit.draws["a"] > 1.5).mean() == pytest.approx(share, abs=4 * error)
    assert fit.log_evidence.item() == pytest.approx(np.log((1 + SLAB_ODDS) / 25), abs=0.1)


@pytest.mark.parametrize("options", [{"sampler": "emcee"}, {"sampler": "gibbs"}], ids=str)
def test_chains_that_all_miss_a_mode_fail(options, monkeypatch, tmp_path):
    def rough_draws(*given, **_):
        return np.random.default_rng(1).normal(0, 0.1, (4, 256, 2))[: len(given[-1])]

    model = Slab(edges=(1.3, 1.32), height=1e30)
    monkeypatch.setattr(importance, "rough_draws", rough_draws)
    # Gibbs would come upon the slab by itself, so its chains are given a likelihood without it.
    blind = replace(model, height=1.0)
    monkeypatch.setattr(gibbs, "_threaded", lambda *x: blind.bind(x[-1].trials).checked_likelihood)
    pooling = "partial" if options["sampler"] == "gibbs" else "none"
    with pytest.warns(fp.ConvergenceWarning):
        fit = fp.fit(
            model, slab_trials(1 + (pooling == "partial")), pooling=pooling, seed=1, **options
        )
    fit.save(tmp_path / "fit.nc")
    table = fp.load(tmp_path / "fit.nc").convergence().dropna(subset="subject")
    assert (table["r_hat"] < 1.01).all()
    assert (table["search_gap"] > 0.1).any()


@pytest.mark.parametrize("is_rounding", [False, True])
def test_a_mode_found_in_float32_counts_unless_rounding_made_it(is_rounding, monkeypatch):
    model, trials = Slab(edges=(1.3, 1.4), height=1e30), slab_trials()
    blind = replace(model, height=1.0)
    chains = fp.fit(blind, trials, seed=1).posterior

    def only_in_float32(target, stream):
        sees_it = target.bound.uses_float32[0]
        return search.search(target if sees_it else Target(blind.bind(trials)), stream)

    def fails(bound, theta):
        return is_rounding & (theta[..., 0].mean(axis=1) > 1)

    monkeypatch.setattr(checking, "search", only_in_float32)
    monkeypatch.setattr(BoundModel, "for_sampling", lambda x, _: x.with_float32(np.ones(1, bool)))
    monkeypatch.setattr(BoundModel, "float32_error", fails)
    checked = checking.with_search_gaps(chains, model, trials, Streams.from_seed(1, 1))
    assert checked.converged[0] == is_rounding


def test_pooled_chains_that_miss_nothing_pass():
    fit = fp.fit(Slab(height=1.0), slab_trials(4), pooling="partial", sampler="gibbs", seed=1)
    assert fit.converged
    assert fit.convergence().dropna(subset="subject")["search_gap"].notna().all()


@pytest.mark.parametrize("is_covered", [True, False])
def test_pooled_chains_jump_to_a_mode_that_only_their_search_found(is_covered, monkeypatch):
    def misses_the_slab(*given, **_):
        return np.random.default_rng(1).normal(0, 0.1, (len(given[-1]), 256, 2))

    def finds_the_slab(target, stream):
        found = search.search(target, stream).sample
        slab = Proposal.of_components(np.array([[0.3, 0]]), np.diag([1e-14, 0.04])[None])
        return search.Found(found + Sample.draw(target, slab, 2000, stream), 0.0)

    monkeypatch.setattr(importance, "rough_draws", misses_the_slab)
    monkeypatch.setattr(checking, "search", finds_the_slab)
    if not is_covered:
        monkeypatch.setattr(gibbs.Chains, "cover", lambda *_: None)
    model = Slab(edges=(0.3 - 1e-7, 0.3 + 1e-7), height=1e7)
    with nullcontext() if is_covered else pytest.warns(fp.ConvergenceWarning, match="search_gap"):
        fit = fp.fit(model, slab_trials(3), pooling="partial", sampler="gibbs", seed=1)
    assert ((abs(fit.draws["a"] - 0.3) < 1e-7).mean() > 0.1) == is_covered


@pytest.mark.parametrize(("shift", "searches"), [(0, 2), (1, 4)])
def test_a_search_is_repeated_only_if_the_population_has_moved(shift, searches, monkeypatch):
    def elsewhere(population, draws, *rest):
        return first(population, draws._replace(hyper=draws.hyper + shift * np.eye(4)[0]), *rest)

    calls, first = [], gibbs._search
    monkeypatch.setattr(gibbs, "_search", elsewhere)
    monkeypatch.setattr(checking, "search", lambda *x: calls.append(1) or search.search(*x))
    fit = fp.fit(Slab(height=1.0), slab_trials(2), pooling="partial", sampler="gibbs", seed=1)
    assert fit.converged and len(calls) == searches


def test_a_search_under_a_population_finds_a_mode_that_only_the_population_favours():
    bound = Slab(edges=(7.0, 7.05), height=np.exp(640)).bind(slab_trials())

    def share_in_the_slab(normal):
        sample, _ = search.search(Target(bound, normal), Streams.from_seed(1, 1))
        return sample.weights @ (sample.points[0] > 6)

    assert share_in_the_slab((np.array([3.0, 0.0]), np.diag([9.0, 1.0]))) > 0.99
    assert share_in_the_slab((np.zeros(2), np.diag([0.25, 1.0]))) < 0.01


def test_a_search_whose_last_run_still_finds_more_fails(monkeypatch):
    monkeypatch.setattr(search, "_EFFORTS", (4,))
    monkeypatch.setattr(search, "_FIRST_POINTS", 16)
    with pytest.warns(fp.ConvergenceWarning):
        fit = fp.fit(
            Slab(edges=(1.5, 1.505), height=1e16), slab_trials(), sampler="importance", seed=1
        )
    assert (fit.convergence()["search_gap"] > 0.5).all()


def test_the_search_gives_one_result_for_any_workers():
    one, two = (fp.fit(SLAB, slab_trials(3), seed=1, workers=n).posterior for n in (1, 2))
    assert_array_equal(one.theta, two.theta)


def test_only_rugged_likelihoods_are_searched(monkeypatch):
    def share(model, source=None):
        trials = fp.simulate(source or model, n=20, seed=1)
        return is_rugged(model.resolve(trials), trials).mean()

    monkeypatch.setattr(fp.Prototype, "_is_smooth", False)  # so that this claim is tested
    smooth = [fp.Prototype(), fp.Prototype(attention=True, bias=True), fp.Exemplar(), fp.Bound()]
    assert not any(share(model, fp.Prototype()) for model in smooth)
    assert not share(MODELS["confidence with predictors"])
    assert min(share(fp.Alcove()), share(fp.Sustain())) > 0.8


def test_the_distance_is_that_of_kolmogorov_and_smirnov():
    rng = np.random.default_rng(1)
    x, y, counts = (
        rng.normal(size=(3, 40)).round(1),
        rng.normal(size=(3, 50)).round(1),
        rng.integers(4, size=40),
    )
    expected = stats.ks_2samp(x.repeat(counts, axis=1), y, axis=1).statistic.max()
    assert largest_distance(x, counts / counts.sum(), y, np.full(50, 0.02)) == pytest.approx(
        expected
    )


def test_the_neighbour_kernels_match_scipy():
    rng = np.random.default_rng(1)
    points, height, some = rng.normal(size=(3, 700)), rng.normal(size=700), np.arange(60)
    whiteners = np.tril(rng.normal(size=(60, 3, 3)))
    index, centres = Neighbours(points, height), points.T[some]
    for i, found in enumerate(index.nearest(centres, whiteners, 9)):
        white = (whiteners[i] @ points).T
        assert_array_equal(found, cdist(white[[i]], white)[0].argsort()[:9])

    apart = np.where(height > height[some, None], cdist(points.T[some], points.T), np.inf)
    least = apart.min(axis=1)
    expected = np.where((least > 0.3) & (least < np.inf), apart.argmin(axis=1), -1)
    given = centres, np.eye(3), height[some], np.full(60, 0.3)
    assert_array_equal(index.nearest_higher(*given, 60), expected)
    first_five = expected[: np.flatnonzero(expected >= 0)[4] + 1]
    assert_array_equal(index.nearest_higher(*given, 5), first_five)
