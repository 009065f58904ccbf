"""Importance sampling on posteriors whose answers are known, easy and hard."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastproto as fp
from fastproto.inference.samplers import importance, proposal
from fastproto.inference.samplers.coordinates import SamplingCoordinates
from fastproto.inference.samplers.weighting import weigh
from fastproto.kernels.sampling import mixture
from fastproto.kernels.streams import Streams
from fastproto.models.binding import BoundModel
from tests.support.cases import random_trials, reference, reference_trials
from tests.support.known_posteriors import Counts, Surface


def sample(model, sets=1):
    trials = random_trials(0, counts=(1,) * sets)
    return importance.sample(model, trials, Streams.from_seed(1, sets), 4000)


@pytest.mark.parametrize("case", reference("prototype_posterior"), ids=lambda case: case["name"])
def test_log_evidence_matches_quadrature(case):
    def error(model):
        fit = fp.fit(model, reference_trials(case), sampler="importance", seed=1)
        return abs(fit.log_evidence.iloc[0] - case["log_evidence"])

    assert error(fp.Prototype(priors="chapter")) < 0.02
    assert error(fp.Prototype(priors={"log_q": fp.Normal(-2, 1.5)})) > 0.02


@pytest.mark.parametrize(
    ("size", "centre", "sd"), [(1, 8.0, 1e-4), (3, -3.0, 0.01), (12, 1.0, 0.05)]
)
def test_a_narrow_posterior_far_from_the_prior(size, centre, sd):
    posterior = sample(
        Surface(size=size, function=lambda x: stats.norm.logpdf(x, centre, sd).sum(-1))
    )
    spread = sd / np.hypot(1, sd)
    assert posterior.converged.all()
    assert_allclose(posterior.theta.mean(axis=1), centre / (1 + sd**2), atol=0.1 * spread)
    assert_allclose(posterior.theta.std(axis=1), spread, rtol=0.08)
    exact = size * stats.norm.logpdf(centre, 0, np.hypot(1, sd))
    assert_allclose(posterior.log_evidence, exact, atol=0.05)


def test_two_modes_get_their_shares():
    def two_modes(x):
        left, right = (stats.norm.logpdf(x, at, 0.1).sum(-1) for at in (-1, 1))
        return np.logaddexp(left + np.log(0.2), right + np.log(0.8))

    posterior = sample(Surface(function=two_modes), sets=10)
    assert posterior.converged.all()
    assert_allclose((posterior.theta[..., 0] > 0).mean(axis=1), 0.8, atol=0.03)


def random_mixture(d):
    """Points, and the shares, centres and roots of two components."""
    rng = np.random.default_rng(d)
    root = np.tril(rng.normal(size=(2, d, d)), -1) / d + np.diag(rng.uniform(0.5, 2, d))
    return rng.normal(size=(d, 50)), np.array([0.3, 0.7]), rng.normal(size=(2, d)), root


@pytest.mark.parametrize(("d", "df"), [(1, 5), (2, 6), (3, 5), (31, 31)])
def test_a_proposals_density_matches_scipy(d, df):
    points, share, centre, root = random_mixture(d)
    shapes = zip(centre, root @ root.mT, strict=True)
    components = [stats.multivariate_t(*shape, df=df) for shape in shapes]
    both = proposal.Proposal(share[None], centre[None], root[None])
    expected = np.log(share @ [x.pdf(points.T) for x in components])
    assert_allclose(both.log_density(points[None])[0], expected)

    first = proposal.Proposal(np.ones((1, 1)), centre[None, :1], root[None, :1])
    for one, shares in ((both, share), (first, [1, 0])):
        [drawn], [log_density] = one.draw(50, Streams.from_seed(1, 1))
        assert_allclose(log_density, np.log(np.dot(shares, [x.pdf(drawn.T) for x in components])))


@pytest.mark.parametrize("jumps", [False, True])
def test_a_crank_nicolson_step_leaves_the_mixture_invariant(jumps):
    def p_value(kernel):
        moved, log_ratio = kernel.crank_nicolson(before, 0.6 * ones, jumps & (ones > 0), rng)
        assert_allclose(log_ratio, kernel.log_density(before) - kernel.log_density(moved))
        return stats.ks_2samp(moved[0], both.draw_independently(8000, rng)[0], axis=1).pvalue.min()

    (_, share, centre, root), rng = random_mixture(3), np.random.default_rng(1)
    both, ones = proposal.Proposal(share[None], centre[None], root[None]), np.ones((1, 1, 8000))
    before = both.draw_independently(8000, rng)
    assert p_value(both) > 1e-4
    assert p_value(proposal.Proposal(both.share, both.centre, 2 * both.root)) < 1e-4


def test_expectation_maximisation_matches_the_textbook():
    points, share, centre, root = random_mixture(3)
    weights, prior, covariance = np.arange(50) / 1225, np.diag([1.0, 2, 3]), root @ root.mT
    given = points[None], weights[None], (share[None], centre[None], root[None])
    for step in range(1, 4):
        shapes = zip(centre, covariance, strict=True)
        joint = share[:, None] * [stats.multivariate_normal(*x).pdf(points.T) for x in shapes]
        mass = weights * joint / joint.sum(axis=0)
        share = mass.sum(axis=1)
        centre = mass @ points.T / share[:, None]
        scatter = np.array([x.sum() * np.cov(points, aweights=x, bias=True) for x in mass])
        covariance = (scatter + 0.1 * prior) / (share[:, None, None] + 0.1)
        found = mixture.expectation_maximisation(*given, step, (prior[None], np.array([0.1])))
        for [one], other in zip(
            found, (share, centre, np.linalg.cholesky(covariance)), strict=True
        ):
            assert_allclose(one, other, rtol=1e-6)
        if step == 1:
            [shares], [centres], _ = mixture.expectation_maximisation(*given, 1)
            assert_allclose(shares, share)
            assert_array_equal(centres, given[2][1][0])


def test_tempering_takes_the_highest_power_that_leaves_the_ess():
    def ess(log_weights):
        return 1 / np.square(special.softmax(log_weights, axis=1)).sum(axis=1)

    base, log_weights = np.random.default_rng(1).normal(0, 0.3, size=(2, 3, 101))
    log_weights *= np.array([[1], [30], [1e6]])
    found = weigh(log_weights, 20, base)
    total = base + found.power[:, None] * log_weights
    assert_allclose(found.normalised, special.softmax(total, axis=1), atol=1e-100)
    assert_allclose(found.log_mean, special.logsumexp(total, axis=1) - np.log(101))
    assert_allclose(found.ess, ess(total))
    assert found.power[0] == 1
    assert (found.ess >= 20).all()
    assert (ess(base + 1.14 * found.power[:, None] * log_weights)[1:] < 20).all()


@pytest.mark.parametrize(
    ("counts", "concentration"), [((900, 0), 1), ((5, 0, 2), 0.2), ((9, 3, 1) + (0,) * 17, 1)]
)
def test_weights_on_a_simplex_get_their_exact_posterior(counts, concentration, monkeypatch):
    def errors():
        posterior = sample(model)
        [weights] = model.space(random_trials(0).layout).constrain(posterior.theta)["w"]
        shift = (weights.mean(axis=0) - model.posterior.mean()) / model.posterior.var() ** 0.5
        assert posterior.converged.all()
        return np.abs(shift).max(), abs(posterior.log_evidence.item() - model.log_evidence)

    model, theta = Counts(counts=counts, concentration=concentration), SamplingCoordinates.theta
    assert np.less(errors(), [0.1, 0.05]).all()
    monkeypatch.setattr(SamplingCoordinates, "theta", lambda *x: (theta(*x)[0], theta(*x)[1] / 2))
    assert errors()[1] > 0.1


def test_a_curved_ridge():
    def ridge(x):
        return stats.norm.logpdf(x[..., 1], x[..., 0] ** 2 - 1, 0.1)

    posterior, x = sample(Surface(function=ridge), sets=5), np.linspace(-5, 5, 4001)
    mass = stats.norm.pdf(x) * stats.norm.pdf(x**2 - 1, 0, np.hypot(1, 0.1))
    assert posterior.converged.all()
    assert_allclose(
        (posterior.theta[..., 0] ** 2).mean(axis=1), mass @ x**2 / mass.sum(), atol=0.05
    )


@pytest.fixture
def never_rugged(monkeypatch):
    monkeypatch.setattr(importance, "is_rugged", lambda _, x: np.zeros(x.n_subjects, bool))


def thin_ring(x):
    return -0.5 * ((np.square(x).sum(-1) - 2) / 1e-5) ** 2


def test_a_poor_result_is_never_called_good(never_rugged):
    assert not sample(Surface(function=thin_ring)).converged.any()
    with pytest.warns(fp.ConvergenceWarning, match="subject 1"):
        fp.fit(Surface(function=thin_ring), random_trials(0), sampler="importance", draws=1000)


def test_a_run_that_need_not_persist_gives_up_sooner(never_rugged):
    def evaluations(persist):
        sizes = []
        model = Surface(function=lambda x: sizes.append(x.shape[1]) or thin_ring(x))
        streams = Streams.from_seed(1, 1)
        posterior = importance.sample(model, random_trials(0), streams, 4000, persist=persist)
        assert not posterior.converged.any()
        return sum(sizes)

    assert evaluations(False) < evaluations(True) / 3


def test_a_subject_who_only_needs_more_points_is_not_given_up(never_rugged, monkeypatch):
    def converged():
        trials, streams = random_trials(0, counts=(1,) * 3), Streams.from_seed(1, 3)
        return importance.sample(model, trials, streams, 1000, persist=False).converged

    model = Surface(function=lambda x: -30.0 * (x.sum(-1) % 0.01 > 0.0004))  # 4% of any proposal
    assert converged().all()
    monkeypatch.setattr(importance, "_LEAST_EFFICIENCY", 0.1)
    assert not converged().any()


def test_rough_draws_keep_a_shape_where_the_weights_collapse(never_rugged, monkeypatch):
    def distinct():
        [theta] = importance.rough_draws(Surface(function=thin_ring), random_trials(0), streams)
        return len(np.unique(theta, axis=0))

    streams = Streams.from_seed(1, 1)
    monkeypatch.setattr(importance, "_MOST_STAGES", 0)
    assert distinct() > 50
    tempered = importance.tempered
    monkeypatch.setattr(importance, "tempered", lambda x, least: tempered(x, least * (least < 64)))
    assert distinct() < 5


def test_fits_do_not_all_lean_one_way(monkeypatch):
    def worst_lean():
        """In standard errors: of the share of draws below each quantile, over many fits."""
        theta = importance.sample(model, trials, Streams.from_seed(1, 400), 1000).theta
        levels = np.linspace(0.05, 0.95, 10)
        shares = (theta[..., None] < stats.norm.ppf(levels, 0, 0.5**0.5)).mean(axis=1) - levels
        return np.abs(shares.mean(axis=0) / stats.sem(shares)).max()

    model = Surface(function=lambda x: -np.square(x).sum(-1) / 2)
    trials = random_trials(0, counts=(1,) * 400)
    monkeypatch.setattr(proposal, "_BANK", 1024)  # a small bank is more uneven
    assert worst_lean() < 4.5
    monkeypatch.setattr(proposal, "_rotations", lambda x, d: np.tile(np.eye(d), (len(x), 1, 1)))
    assert worst_lean() > 4.5


def test_the_wide_drift_prior_passes_the_checks_without_drift_too():
    task = fp.Task.kruschke(blocks=38)
    for params in ({}, {"q": 0}):
        trials = fp.simulate(fp.Prototype(), task, n=100, params=params, seed=1)
        assert fp.fit(fp.Prototype(), trials, sampler="importance", seed=1).converged


def test_a_subjects_draws_do_not_depend_on_its_company():
    model = fp.Prototype(attention=True, lapse=True)
    trials, streams = fp.simulate(model, n=12, seed=1), Streams.from_seed(2, 12)
    together = importance.sample(model, trials, streams, 2000)
    for j in (0, 11):
        alone = importance.sample(model, trials.take([j]), streams[[j]], 2000)
        assert_array_equal(alone.theta[0], together.theta[j])
    assert (together.diagnostics.ess >= 1000).all()


def test_names_order_and_units_change_no_posterior():
    model = fp.Prototype(attention=True, bias=True)
    table = fp.simulate(model, n=2, params={"r": 1, "w": [0.8, 0.2]}, seed=3).to_frame()
    other = table.assign(
        subject=table["subject"].map({1: "z", 2: "a"}),
        feedback=table["feedback"].map({0: "y", 1: "x"}),
        response=table["response"].map({0: "y", 1: "x"}),
        height=1000 * table["height"] + 7,
    ).sample(frac=1, random_state=0)

    def fitted(frame, features, **options):
        columns = {name: name for name in ("feedback", "response", "subject", "trial")}
        trials = fp.read_trials(frame, features=features, **columns, **options)
        names = {"z": "1", "a": "2", "bias_y": "bias_0", "bias_x": "bias_1"}
        summary = fp.fit(model, trials, seed=1).summary()
        return summary.replace(names).set_index(["subject", "parameter"]).sort_index()

    def gap(one, two):
        return ((one["mean"] - two["mean"]).abs() / np.hypot(one["mcse"], two["mcse"])).max()

    first = fitted(table, ["height", "position"])
    assert gap(first, fitted(other, ["position", "height"])) < 4
    assert gap(first, fitted(other, ["position", "height"], standardize=False)) > 4


def test_float32_is_used_where_allowed_and_verified(monkeypatch):
    def theta(*allowed):
        return importance.sample(model, trials, streams, 2000, float32=np.array(allowed)).theta

    def biased(self, theta):
        # Subject 3 alone is affected, and only near the posterior, so the prior cannot show it.
        near = np.abs(theta[..., 0] - np.median(exact[2, :, 0])) < 0.1
        return single_precision(self, theta) + near * (self.trials.subjects == 3)[:, None]

    model, streams = fp.Prototype(), Streams.from_seed(1, 3)
    trials, single_precision = fp.simulate(model, n=3, seed=1), BoundModel._single_precision
    exact, mixed = theta(False, False, False), theta(False, True, True)
    assert list((mixed == exact).all(axis=(1, 2))) == [True, False, False]
    assert_allclose(mixed.mean(axis=1), exact.mean(axis=1), atol=0.1)
    monkeypatch.setattr(BoundModel, "_single_precision", biased)
    assert_array_equal(theta(False, True, True), [*mixed[:2], exact[2]])


def test_a_study_switches_to_float32_at_the_same_replication_for_any_chunks(monkeypatch):
    def ess(**options):
        study = fp.recover(fp.Prototype(), seed=1, workers=1, **options)
        return study.rounds()["ess"].to_numpy()

    exact = ess(n=8)
    monkeypatch.setattr(fp.Prototype, "_float32_break_even", lambda *_: 4 * 64 * 2 * 2000)
    mixed = ess(n=8, chunk_size=8)
    assert_array_equal(ess(n=6, chunk_size=3), mixed[:6])
    assert list(mixed == exact) == [True] * 4 + [False] * 4
