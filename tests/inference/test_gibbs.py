"""The Gibbs sampler for populations, against quadrature and on hard cases."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytest
from scipy import special, stats

import fastproto as fp
from fastproto.inference import fitting
from fastproto.inference.samplers import gibbs, nuts
from fastproto.inference.samplers.gibbs import (
    rejuvenation,
    subjects,
    surrogates,
    sweeps,
    tails,
    tuning,
)
from fastproto.inference.samplers.gibbs.subjects import Proposer
from fastproto.inference.samplers.proposal import Proposal
from fastproto.kernels.sampling.transport import Noise, Normals, Surrogate, transport
from fastproto.kernels.streams import Streams
from fastproto.models.binding import BoundModel
from fastproto.models.population import Population
from fastproto.models.population.structure import Structure
from fastproto.models.supports import (
    CORRELATION,
    ORDERED,
    POSITIVE,
    SIMPLEX,
    SUM_TO_ZERO,
)
from tests.support.wrong_models import without_a_jacobian

SHAPES = {
    "normal": lambda x, y: -0.5 * ((x - y) / 0.4) ** 2,
    "two peaks": lambda x, y: np.logaddexp(*(-0.5 * ((x - y - at) / 0.1) ** 2 for at in (-1, 1))),
    "jumps": lambda x, y: -np.floor(2 * np.abs(x - y)),
    "plateau": lambda x, y: 3 * special.log_expit(4 * (y - x)),
}
OBSERVED = np.array([-0.9, -0.2, 0.1, 0.5, 0.6, 1.4])
TRUTH = {"pop_log_r_mean": 0.4, "pop_log_r_sd": 0.5, "pop_log_q_mean": -1.9, "pop_log_q_sd": 0.5}


@dataclass(frozen=True, kw_only=True)
class Measured(fp.Model):
    """One number for each subject, with a likelihood of some shape about its one observation."""

    name: ClassVar[str] = "measured"
    shape: str = "normal"

    def declare(self, layout):
        return [fp.Parameter("x", fp.Normal(0, 1))]

    def score_trials(self, trials, values, n):
        return SHAPES[self.shape](values["x"].T, trials.rt)

    def generate(self, task, values, streams):
        return task.trials(len(streams), rt=values["x"] + 0.4 * streams.normal(1))


ONE_TRIAL = fp.Task.without_stimuli(trials=1)


def measured(shape, **options):
    trials = replace(fp.simulate(Measured(), ONE_TRIAL, n=6, seed=1), rt=OBSERVED)
    return fp.fit(Measured(shape=shape), trials, pooling="partial", seed=1, **options)


def by_quadrature(shape):
    """The posterior means of the population's mean and SD, and of the first subject."""
    mean, sd = np.linspace(-5, 5, 201), (np.arange(120) + 0.5) / 30
    edges = np.linspace(-15, 15, 1501)
    x = (edges[1:] + edges[:-1]) / 2
    likelihood = np.exp(SHAPES[shape](x[:, None], OBSERVED))
    likelihood = np.column_stack([likelihood, x * likelihood[:, 0]])
    each = np.array([np.diff(special.ndtr((edges - mean[:, None]) / s)) @ likelihood for s in sd])
    others = np.outer(np.exp(-2 * sd), stats.norm.pdf(mean)) * each[..., 1:-1].prod(axis=-1)
    weight = others * each[..., 0]
    sums = [weight.sum(axis=0) @ mean, weight.sum(axis=1) @ sd, (others * each[..., -1]).sum()]
    return np.divide(sums, weight.sum())


def worst_gap(fit):
    """The error against quadrature, in Monte Carlo standard errors."""
    found = fit.summary().head(3)
    return (abs(found["mean"] - by_quadrature(fit.model.shape)) / found["mcse"]).max()


@pytest.mark.parametrize("shape", SHAPES)
def test_matches_quadrature(shape):
    fit = measured(shape)
    assert fit.converged
    assert set(fit.convergence()["sampler"]) == {"gibbs"}
    assert worst_gap(fit) < 4


@pytest.mark.parametrize("shape", ["two peaks", "plateau"])
def test_matches_quadrature_when_subjects_stay_in_their_components(shape, monkeypatch):
    tune = sweeps.Chains.tune

    def always_refine(chains, draws, **options):
        chains.refining = True
        tune(chains, draws, **options)
        chains.unperturbed.stay[:] = True

    monkeypatch.setattr(sweeps.Chains, "tune", always_refine)
    monkeypatch.setattr(surrogates, "_ACCURATE_TOGETHER", 0)
    assert worst_gap(measured(shape, sampler="gibbs")) < 4


@pytest.mark.parametrize("is_weighted", [True, False])
def test_further_jumps_of_slow_subjects_keep_the_posterior(is_weighted, monkeypatch):
    """The control chooses among the jumps as if all were equally likely."""
    run, choose, jump = sweeps.Chains.run, Proposer.choose, Proposer.jump

    def with_slow_subjects(chains, *arguments, **options):
        chains.slow = np.array([0, 5])
        return run(chains, *arguments, **options)

    def unweighted(proposer, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(Proposer, "jump", lambda *x: ((new := jump(*x))[0], 0 * new[1]))
            return choose(proposer, *arguments)

    monkeypatch.setattr(sweeps.Chains, "run", with_slow_subjects)
    if not is_weighted:
        monkeypatch.setattr(Proposer, "choose", unweighted)
    assert (worst_gap(measured("normal", sampler="gibbs")) < 4) == is_weighted


def test_a_sampler_without_a_jacobian_does_not_match():
    with without_a_jacobian():
        assert worst_gap(measured("plateau", sampler="gibbs")) > 4


def test_every_support_keeps_its_prior_without_data():
    @dataclass(frozen=True, kw_only=True)
    class Everything(Measured):
        def declare(self, layout):
            return [
                fp.Parameter("x", fp.HalfNormal(1), POSITIVE),
                fp.Parameter("rho", fp.LKJ(2), CORRELATION),
                fp.Parameter("w", fp.Dirichlet([1, 2, 3]), SIMPLEX, tuple("abc")),
                fp.Parameter("b", fp.Normal(0, 1), SUM_TO_ZERO, tuple("ab")),
                fp.Parameter("cut", fp.Normal(0, 2), ORDERED, tuple("ab")),
            ]

        def score_trials(self, trials, values, n):
            return np.zeros((n, len(trials)))

    trials = fp.simulate(Everything(), ONE_TRIAL, n=4, pooling="partial", effect={}, seed=1)
    fit = fp.fit(Everything(), trials, pooling="partial", covariates=["group"], seed=1)
    assert fit.converged
    for name, draws in fit.posterior.population.items():
        assert stats.ks_2samp(draws, fit.population.prior_rows[name]).statistic < 0.07, name


@pytest.mark.parametrize("is_conditional", [True, False])
def test_blocks_that_carry_only_their_own_coordinates_keep_the_posterior(
    is_conditional, monkeypatch
):
    """No trial tells of y or the correlation. The control leaves out the others' density."""

    @dataclass(frozen=True, kw_only=True)
    class Pair(Measured):
        has_jumps: ClassVar[bool] = True

        def declare(self, layout):
            return [*super().declare(layout), fp.Parameter("y", fp.Normal(0, 1))]

    def record(prior, theta, varying, own):
        carried.add(tuple(own))
        normals, others = conditional(prior, theta, varying, own)
        return normals, others if is_conditional else 0 * others

    def crossed(population, hyper, blocks):  # any coordinates are valid, and these test more
        narrow(population, hyper, blocks)
        blocks[0].own = np.array([1])

    carried, conditional, narrow = set(), subjects.given_others, tuning.narrow_slow_blocks
    monkeypatch.setattr(subjects, "given_others", record)
    monkeypatch.setattr(tuning, "narrow_slow_blocks", crossed)
    monkeypatch.setattr(tuning, "_STALLED", 0)
    monkeypatch.setattr(tuning, "_USEFUL_STEP", 2.01)
    monkeypatch.setattr(gibbs, "MOST_SWEEPS", 1000)
    monkeypatch.setattr(fitting.Fit, "converged", True)
    trials = replace(fp.simulate(Pair(), ONE_TRIAL, n=6, seed=1), rt=OBSERVED)
    fit = fp.fit(Pair(), trials, pooling="partial", correlated=True, seed=1)
    assert carried == {(0,), (1,)}
    found = fit.summary().set_index("parameter").loc[["pop_x_mean", "pop_x_sd"]]
    errors = abs(found["mean"] - by_quadrature("normal")[:2]) / found["mcse"]
    drawn, prior = fit.posterior.population, fit.population.prior_rows
    distances = [stats.ks_2samp(drawn[x], prior[x]).statistic for x in drawn if "y" in x]
    assert (errors.max() < 4 and max(distances) < 0.07) == is_conditional


def hard_case(name):
    changes = {
        "no drift": {"pop_log_q_mean": -30},
        "an SD near zero": {"pop_log_r_sd": 0.01, "pop_log_q_sd": 0.01},
    }
    params, task = TRUTH | changes.get(name, {}), fp.Task.kruschke(blocks=38)
    trials = fp.simulate(fp.Prototype(), task, n=15, pooling="partial", params=params, seed=1)
    if name == "guessers":
        guesses = np.random.default_rng(1).integers(2, size=len(trials))
        return trials.with_responses(np.where(trials.owner < 3, guesses, trials.response))
    return trials.head(np.geomspace(5, 304, 15).astype(int)) if name == "unequal" else trials


@pytest.mark.parametrize("name", ["no drift", "guessers", "an SD near zero", "unequal"])
def test_the_hard_cases_converge(name):
    fit = fp.fit(fp.Prototype(), hard_case(name), pooling="partial", sampler="gibbs", seed=1)
    assert fit.converged


def test_chains_start_so_far_apart_that_standing_still_fails_the_checks(monkeypatch):
    monkeypatch.setattr(sweeps.Chains, "_sweep", lambda *_: None)
    monkeypatch.setattr(sweeps.Chains, "tune", lambda *_, **__: None)
    with pytest.warns(fp.ConvergenceWarning, match="the population"):
        fit = measured("normal", sampler="gibbs")
    assert fit.summary()["r_hat"].head(2).min() > 1.1 and not fit.summary()["converged"].any()


@pytest.mark.parametrize(("ess", "carried"), [(350, 125), (200, 125), (50, 0)])
def test_a_slow_run_is_extended_and_a_poor_one_is_replaced(ess, carried, monkeypatch):
    summarise, seen = gibbs.population_posterior, []

    def slow_at_first(*arguments):
        seen.append(summarise(*arguments))
        if len(seen) == 1:
            seen[0].population_diagnostics.ess[:] = ess
        return seen[-1]

    monkeypatch.setattr(gibbs, "population_posterior", slow_at_first)
    monkeypatch.setattr(tuning, "chain_count", lambda _: 16)
    assert measured("normal").converged
    first, second = (posterior.hyper.reshape(16, 250, 2) for posterior in seen)
    np.testing.assert_array_equal(second[:, :carried], first[:, 1::2][:, :carried])
    assert not np.isin(second[:, carried + 5 :], first).any()


def with_a_stuck_subject(monkeypatch, chains):
    """A fit in whose first run some chains hold the first subject in a tail. Also every run."""
    summarise, runs = gibbs._posterior, []

    def stuck_at_first(population, kept, draws):
        if not runs:
            kept.theta[:, 0, 0, :chains] = 0.7
            kept.hyper[:, :chains, 0] += 0.2  # as the subject would have pulled it
            kept.log_likelihood[:, 0, :chains] = SHAPES["normal"](0.7, OBSERVED[0])
        runs.append(summarise(population, kept, draws))
        return runs[-1]

    monkeypatch.setattr(gibbs, "_posterior", stuck_at_first)
    monkeypatch.setattr(tuning, "chain_count", lambda _: 32)
    return measured("normal", sampler="gibbs"), runs


def test_a_stuck_subject_is_freed_without_running_the_population_again(monkeypatch):
    fit, runs = with_a_stuck_subject(monkeypatch, chains=1)
    assert not runs[0].converged[0] and fit.converged
    np.testing.assert_array_equal(fit.posterior.theta[1:], runs[0].theta[1:])
    assert worst_gap(fit) < 4


def test_the_chains_run_again_if_freeing_a_subject_shifts_the_population(monkeypatch):
    fit, runs = with_a_stuck_subject(monkeypatch, chains=24)
    assert fit.converged
    assert (fit.posterior.theta[1:] != runs[0].theta[1:]).mean() > 0.9
    assert worst_gap(fit) < 4


@pytest.mark.parametrize("mismatched", [False, True])
def test_rejuvenated_draws_keep_the_joint_posterior(mismatched, monkeypatch):
    """The control moves each subject under the population of another draw."""
    priors, before = rejuvenation.subject_priors, []

    def move_everyone(chains, kept, posterior):
        before.append(posterior)
        for _ in range(3):
            rejuvenation.rejuvenate(chains, kept, np.arange(len(OBSERVED)))
        return True

    monkeypatch.setattr(gibbs, "_is_held_back_by_subjects", lambda *_, **__: True)
    monkeypatch.setattr(gibbs, "_settle_failing", move_everyone)
    if mismatched:
        monkeypatch.setattr(rejuvenation, "subject_priors", lambda p, h, j: priors(p, h[::-1], j))
    fit = measured("two peaks", sampler="gibbs")
    assert np.mean(fit.posterior.theta != before[-1].theta) > 0.9
    together = [
        np.corrcoef(x.hyper[:, 0], x.theta.mean(axis=0)[:, 0])[0, 1]
        for x in (before[-1], fit.posterior)
    ]
    assert (abs(together[1] - together[0]) < 0.1 and worst_gap(fit) < 4) != mismatched


@pytest.mark.parametrize("verified", [True, False])
def test_a_population_that_float32_biases_is_sampled_again_in_float64(verified, monkeypatch):
    def wrong_in_a_small_region(bound, theta):
        return bound.likelihood(theta) + 3 * (abs(theta[..., 0] + 1.1) < 0.2)

    monkeypatch.setattr(Measured, "_float32_break_even", lambda *_: 0)
    monkeypatch.setattr(BoundModel, "_single_precision", wrong_in_a_small_region)
    if not verified:
        monkeypatch.setattr(sweeps, "TOLERANCE", np.inf)
    assert (worst_gap(measured("normal", sampler="gibbs")) < 4) == verified


@pytest.mark.parametrize(("width", "is_corrected"), [(0.0005, True), (0.1, False)])
def test_rare_errors_of_float32_are_corrected_without_a_new_run(width, is_corrected, monkeypatch):
    def found_late(chains, draws):
        if not chains.bound.uses_float32[0] or draws.hyper[..., 0].size < 4000:
            return np.empty(0, int)
        chains.use_float64([0])
        runs.append((chains, draws.theta[:, 1:].copy(), draws))
        return np.array([0])

    runs = []
    wrong_for_the_first_subject(monkeypatch, lambda x: 1.5 * (abs(x + 0.6) < width))
    monkeypatch.setattr(sweeps.Chains, "verify_precision", found_late)
    fit = measured("normal", sampler="gibbs")
    [(chains, others, draws)] = runs
    assert fit.converged and worst_gap(fit) < 4
    assert chains.bound.uses_float32.tolist() == [False, *[is_corrected] * 5]
    assert np.isin(fit.posterior.theta[1:], others).all() == is_corrected
    exact = SHAPES["normal"](draws.theta[:, 0, 0], OBSERVED[0])
    assert np.allclose(draws.log_likelihood[:, 0], exact) == is_corrected


def wrong_for_the_first_subject(monkeypatch, error):
    """Have float32 add ``error(x)`` to their log-likelihood. Returns the chains, once they run."""

    def single_precision(bound, theta):
        is_first = (bound.trials.rt == OBSERVED[0])[:, None]
        return bound.likelihood(theta) + error(theta[..., 0]) * is_first

    def record(chains, *arguments, run=gibbs._until_converged, **options):
        made.append(chains)
        return run(chains, *arguments, **options)

    made = []
    monkeypatch.setattr(Measured, "_float32_break_even", lambda *_: 0)
    monkeypatch.setattr(BoundModel, "_single_precision", single_precision)
    monkeypatch.setattr(gibbs, "_until_converged", record)
    return made


def test_a_region_that_float32_hides_is_not_taken_for_a_rare_error(monkeypatch):
    made = wrong_for_the_first_subject(monkeypatch, lambda x: -50 * (abs(x + 0.8) < 0.2))
    assert worst_gap(measured("normal", sampler="gibbs")) < 4
    assert not made[0].bound.uses_float32.any()


def test_rejuvenated_draws_are_verified_too(monkeypatch):
    """The moves find a false peak, which the chains had not met."""
    moving, move = [], rejuvenation.rejuvenate
    made = wrong_for_the_first_subject(monkeypatch, lambda x: any(moving) * 0.5 * (x < -1.2))
    monkeypatch.setattr(rejuvenation, "rejuvenate", lambda *x: moving.append(True) or move(*x))
    fit, _ = with_a_stuck_subject(monkeypatch, chains=1)
    assert not made[0].bound.uses_float32[0]
    assert fit.converged and worst_gap(fit) < 4


@pytest.mark.parametrize(("share", "settles"), [(0.1, False), (0.9, True)])
def test_a_subject_whose_bias_decays_slowly_has_not_settled(share, settles, monkeypatch):
    """Half of the chains begin in a negligible mode. Each pass redraws a share of the draws."""

    def redraw(chains, draws, subjects):
        chosen = rng.random(draws.theta.shape) < share
        draws.theta[chosen] = rng.normal(size=chosen.sum())

    rng = np.random.default_rng(1)
    theta = rng.normal(size=(250, 1, 1, 16)) + 4 * (np.arange(16) < 8)
    draws = tuning.Draws(rng.normal(size=(250, 16, 2)), theta, np.zeros((250, 1, 16)))
    monkeypatch.setattr(rejuvenation, "rejuvenate", redraw)
    assert rejuvenation.settle(None, draws, np.array([0]), lambda _: False) == settles
    assert (abs(theta.mean()) < 0.12) == settles


@pytest.mark.parametrize(("gap", "restarted"), [(500, [3]), (5, [])])
def test_only_a_chain_on_a_negligible_peak_is_restarted(gap, restarted):
    rng = np.random.default_rng(1)
    values = np.zeros((40, 6, 16))
    values[:, 0, 3] = -gap
    draws = tuning.Draws(np.zeros((40, 16, 2)), rng.normal(size=(40, 6, 1, 16)), values)
    source = tuning.restarts(measured("normal").population, draws)
    assert list(np.flatnonzero(source != np.arange(16))) == restarted


def correlated_chains():
    model = fp.Prototype(priors="chapter")
    trials = fp.simulate(model, n=8, pooling="partial", seed=1)
    population = Population(model.resolve(trials), trials, Structure("partial", correlated=True))
    unpooled = fp.fit(model, trials, draws=1000, seed=1).posterior.theta
    return sweeps.Chains(
        population, lambda bound: bound.checked_likelihood, unpooled, Streams.from_seed(1, 1)
    )


def test_the_first_proposals_of_a_correlated_population_have_a_sensible_scale():
    chains = correlated_chains()
    hyper = chains.population.update(chains.hyper, chains.state.theta.T, chains.random)
    position = tuning.to_position(chains.population, hyper)
    chains.blocks[0].step_size = 0.5
    assert np.median(abs(chains.blocks[0].propose(position, chains.random)[0] - position)) < 1


@pytest.mark.parametrize("guarded", [True, False])
def test_rounding_never_accepts_an_absurd_population(guarded, monkeypatch):
    if not guarded:
        monkeypatch.setattr(subjects, "_LARGEST_TERM", np.inf)
    chains = correlated_chains()
    before, absurd = chains.hyper.copy(), replace(chains.blocks[0])
    surrogate, direction = chains.proposer.surrogate, np.array([3.1, 0.97])
    surrogate.curvature[:, 0] = np.outer(direction, direction)  # singular, as on a ridge
    absurd.root = 1e8 * absurd.root
    absurd.root[:, -1] = 0  # the correlation stays
    with np.errstate(all="ignore"):
        for _ in range(300):
            chains._move_jointly(absurd, 0)
    assert np.array_equal(chains.hyper, before) == guarded


def test_a_quadratic_is_fitted_exactly_and_never_curves_upwards():
    theta = np.random.default_rng(1).normal([3, -40], [0.01, 2], (2, 200, 2))
    curvature, slope = np.array([[900, 2], [2, 0.3]]), np.array([2620, -6])
    values = theta @ slope - ((theta @ curvature) * theta).sum(axis=-1) / 2
    found = surrogates.fit_quadratics(theta, values * [[1], [-1]])
    np.testing.assert_allclose(found.curvature[:, 0], [curvature, 0 * curvature], 1e-3, 1e-6)
    np.testing.assert_allclose(found.slope[0, 0], slope, rtol=1e-3)


def test_a_sum_of_terms_follows_a_plateau_that_one_quadratic_cannot():
    def scored(x):
        return x, SHAPES["plateau"](x[..., 0], 0.0)

    x = np.random.default_rng(1).normal(-2, 3, (60, 4000, 1))
    draws = scored(np.array([own[own[:, 0] < 0][:600] for own in x]))
    single = surrogates.fit_quadratics(*draws)
    summed = surrogates.refine(single, (draws, draws, draws, scored(x)), Streams.from_seed(1, 60))
    grid, exact = scored(np.tile(np.linspace(-7, 0.1, 50)[:, None], (60, 1, 1)))
    errors = [np.std(surrogate_log_value(x, grid) - exact) for x in (single, summed)]
    assert errors[1] < 0.4 * errors[0]


def test_exploring_the_tails_covers_a_plateau_that_the_draws_never_reached():
    def likelihood(theta):
        """It is normal in exp(x), which shifts y, so it levels off 4.5 below its peak."""
        rate = np.exp(theta[..., 0])
        return -0.5 * (((rate - 1) * 3) ** 2 + ((theta[..., 1] - rate) / 0.15) ** 2)

    random, streams, subjects = np.random.default_rng(1), Streams.from_seed(1, 20), 20
    rate = random.normal(1, 1 / 3, (subjects, 500)).clip(0.4)
    draws = np.stack([np.log(rate), random.normal(rate, 0.15)], axis=-1)
    fitted = Proposal.fit_draws(draws, 3, streams)
    prior = Normals(np.tile([[-2.0], [0.5]], (subjects, 1, 1)), np.diag([0.25, 1])[..., None])
    proposer = Proposer(np.arange(2), likelihood, None, fitted)
    found = tails.explore(proposer, fitted, prior, streams, random)

    def share_on_the_plateau(mixture):
        x, y = mixture.draw_independently(4000, random).swapaxes(0, 1)
        return np.mean((x < -3) & (np.abs(y) < 0.3), axis=1)

    assert share_on_the_plateau(found.mixture).min() > 0.05
    assert share_on_the_plateau(fitted).max() < 0.005
    for theta, values in (found.draws, found.proposed):
        np.testing.assert_allclose(values, likelihood(theta))


def surrogate_log_value(surrogate, theta):
    """[J, n] at ``theta[J, n, d]``."""
    quadratic = np.einsum("jna,jcab,jnb->jcn", theta, surrogate.curvature, theta)
    linear = np.einsum("jca,jna->jcn", surrogate.slope, theta)
    return special.logsumexp(surrogate.height[..., None] + linear - quadratic / 2, axis=1)


def transported(stay):
    """One coordinate varies and one is shared, so that quadrature is the oracle.

    Returns the new values of the first, the log ratios under an exact surrogate, the grid, and the
    posterior mass on it before and after.
    """
    rng, varying = np.random.default_rng(1), np.array([1])
    roots = np.tile(rng.normal(size=(3, 2, 2)), (400, 1, 1, 1))
    parts = np.tile(rng.normal(size=3), (400, 1)), np.tile(rng.normal(size=(3, 2)), (400, 1, 1))
    surrogate, grid = Surrogate(*parts, roots @ roots.mT), np.linspace(-12, 12, 6001)

    def prior_and_posterior(shared, mean, sd):
        points = np.stack(np.broadcast_arrays(shared, grid), axis=-1)[None]
        values = surrogate_log_value(Surrogate(*(x[:1] for x in surrogate)), points)[0]
        mass = np.exp(values - 0.5 * ((grid - mean) / sd) ** 2)
        means = np.tile(np.array([shared, mean])[:, None], (400, 1, 16))
        return Normals(means, np.full((1, 1, 16), sd**-2.0)), mass

    (old, before), (new, after) = prior_and_posterior(0.3, -1, 2), prior_and_posterior(-0.4, 1, 0.7)
    theta = old.mean.copy()
    theta[:, 1] = rng.choice(grid, (400, 16), p=before / before.sum())
    random = rng.normal(size=(400, 1, 16)), rng.random((400, 2, 16))
    noise = Noise(np.full((400, 16), 0.8), *random, np.full(400, stay))
    moved, log_ratio = transport(surrogate, varying, old, new, theta, noise)
    values = [surrogate_log_value(surrogate, x.mT) for x in (theta, moved)]
    assert (moved[:, 0] == -0.4).all()
    return moved[:, 1].ravel(), (log_ratio + values[1] - values[0]).ravel(), grid, before, after


def test_a_subject_that_stays_in_its_component_is_weighted_by_the_change_in_its_share():
    moved, log_ratio, grid, before, after = transported(stay=True)
    weights = np.exp(log_ratio) * before.sum() / after.sum()
    offsets = moved - grid @ after / after.sum()
    for terms, unbiased in ((weights - 1, True), (weights * offsets, True), (offsets, False)):
        assert (abs(terms.mean()) < 4 * stats.sem(terms)) == unbiased


def test_transport_keeps_a_subjects_quantile_and_gives_the_ratio_of_its_integrals():
    moved, log_ratio, grid, before, after = transported(stay=False)
    np.testing.assert_allclose(log_ratio, np.log(after.sum() / before.sum()), atol=1e-6)
    for mass, fits in ((after, True), (before, False)):
        quantiles = np.interp(moved, grid, mass.cumsum() / mass.sum())
        assert (stats.kstest(quantiles, "uniform").pvalue > 1e-4) == fits


def test_auto_moves_on_to_nuts_unless_the_likelihood_jumps(monkeypatch):
    sample = gibbs.sample_population

    def spoilt(*arguments, **options):
        posterior = sample(*arguments, **options)
        posterior.diagnostics.r_hat[0] = 1.2
        return posterior

    monkeypatch.setattr(gibbs, "sample_population", spoilt)
    fit = measured("normal", draws=2000)
    assert fit.converged
    assert set(fit.convergence()["sampler"]) == {"nuts"}
    assert worst_gap(fit) < 4
    monkeypatch.setattr(Measured, "has_jumps", True)
    monkeypatch.setattr(fitting, "_MOST_FOR_GIBBS", 0)
    monkeypatch.delattr(nuts, "sample_population")
    with pytest.warns(fp.ConvergenceWarning, match="subject 1"):
        assert set(measured("normal").convergence()["sampler"]) == {"gibbs"}


@pytest.mark.parametrize("bound", ["_GRADIENTS_PER_DRAW", "_GRADIENTS_PER_STEP"])
def test_auto_keeps_the_failed_fit_when_nuts_would_take_too_long(bound, monkeypatch):
    sample = gibbs.sample_population

    def spoilt(*arguments, **options):
        posterior = sample(*arguments, **options)
        posterior.diagnostics.r_hat[0] = 1.2
        return posterior

    monkeypatch.setattr(gibbs, "sample_population", spoilt)
    monkeypatch.setattr(nuts, bound, 1)
    with pytest.warns(fp.ConvergenceWarning, match="subject 1"):
        assert set(measured("normal", draws=2000).convergence()["sampler"]) == {"gibbs"}
