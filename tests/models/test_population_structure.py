"""Correlated and shared parameters, complete pooling, and covariates for chosen parameters."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastproto as fp
from fastproto.kernels.streams import Streams
from fastproto.models.population.covariance import Covariance
from tests.oracles.population import differences

NAMES = ("a", "b", "c")
NOISE = 0.5


@dataclass(frozen=True, kw_only=True)
class Measurements(fp.Model):
    """Trial t measures parameter t, with normal noise."""

    name: ClassVar[str] = "measurements"

    def declare(self, layout):
        return [fp.Parameter(name, fp.Normal(0, 1)) for name in NAMES]

    def default_task(self):
        return fp.Task.without_stimuli(trials=3)

    def score_trials(self, trials, values, n):
        each = np.stack([values[name] for name in NAMES], axis=-1)
        means = each[trials.owner, :, np.arange(len(trials)) % 3].T
        return -0.5 * ((trials.rt - means) / NOISE) ** 2

    def generate(self, task, values, streams):
        means = np.hstack([values[name] for name in NAMES])
        return task.trials(len(streams), rt=means + NOISE * streams.normal(3))


MODEL = Measurements()
TRUTH = {f"pop_{x}_{y}": z for x in NAMES for y, z in (("mean", 0.3), ("sd", 0.8))}
TRIALS = fp.simulate(
    MODEL,
    n=12,
    pooling="partial",
    correlated=True,
    params=TRUTH | {"correlation_b_with_a": 0.8},
    effect={"c": 1},
    seed=1,
)


def lkj_draws(n, rng):
    """[n, 3] correlations ab, ac and bc, by rejection from the cube."""
    r = rng.uniform(-1, 1, (6 * n, 3))
    determinant = 1 + 2 * r.prod(axis=1) - np.square(r).sum(axis=1)
    return r[rng.random(6 * n) < determinant][:n]


def exact_means(correlated=False, shared=(), covariates=()):
    """Posterior means and their errors, from weighted prior draws of the covariance.

    The coefficients and the subjects integrate out exactly.
    """
    rng, n = np.random.default_rng(0), 20_000
    sd = rng.exponential(0.5, (n, 3)) * [name not in shared for name in NAMES]
    r = lkj_draws(n, rng) * correlated
    omega = np.tile(np.eye(3), (n, 1, 1))
    omega[:, [1, 2, 2], [0, 0, 1]] = omega[:, [0, 0, 1], [1, 2, 2]] = r
    precision = np.linalg.inv(sd[:, :, None] * omega * sd[:, None] + NOISE**2 * np.eye(3))
    y, side = TRIALS.rt.reshape(12, 3), np.tile([-0.5, 0.5], 6)
    effects = np.eye(3)[:, [NAMES.index(name) for name in covariates]]
    x = np.array([np.hstack([np.eye(3), each * effects]) for each in side])
    total = np.einsum("jak,nab,jbl->nkl", x, precision, x, optimize=True)
    total += np.diag([1, 1, 1] + [4] * len(covariates))
    information = np.einsum("jak,nab,jb->nk", x, precision, y, optimize=True)
    means = np.linalg.solve(total, information[..., None])[..., 0]
    log_weights = 12 * np.linalg.slogdet(precision)[1] - np.linalg.slogdet(total)[1]
    log_weights += np.vecdot(means, information) - np.einsum("nab,ab->n", precision, y.T @ y)
    weights = np.exp((log_weights - log_weights.max()) / 2)
    weights /= weights.sum()
    names = [f"pop_{x}_mean" for x in NAMES] + [f"effect_{x}_group_B_vs_A" for x in covariates]
    names += [f"pop_{x}_sd" for x in NAMES] + [f"correlation_{x}_with_{y}" for x, y in PAIRS]
    each = pd.DataFrame(np.hstack([means, sd, r]), columns=names)
    return weights @ each, np.sqrt(weights**2 @ (each - weights @ each) ** 2)


PAIRS = ("ab", "ac", "bc")
CASES = {
    "correlated": ({"correlated": True}, {"correlated": True}),
    "shared": ({"shared": "b"}, {"shared": "b"}),
    "chosen": ({"covariates": {"c": "group"}}, {"covariates": "c"}),
    "all at once": (
        {"correlated": True, "covariates": {"a": ["group"], "c": "group"}},
        {"correlated": True, "covariates": "ac"},
    ),
    "shared beside a covariate": (
        {"shared": ["a"], "covariates": "group"},
        {"shared": "a", "covariates": "bc"},
    ),
    "complete": ({"pooling": "complete"}, {"shared": NAMES}),
    "all shared": ({"shared": NAMES}, {"shared": NAMES}),
}


def fitted(**options):
    return fp.fit(MODEL, TRIALS, **{"pooling": "partial", "seed": 1, "workers": 1} | options)


def worst_gap(fit, **oracle):
    table = fit.summary().query("subject.isna()").set_index("parameter")
    mean, error = (x[table.index] for x in exact_means(**oracle))
    return ((table["mean"] - mean).abs() / np.hypot(table["mcse"], error)).max()


@pytest.mark.parametrize("case", CASES)
def test_the_posterior_is_exact_and_survives_saving(case, tmp_path):
    options, oracle = CASES[case]
    fit = fitted(**options)
    assert fit.converged and worst_gap(fit, **oracle) < 4
    for name in fit.population.shared:
        spread = fit.posterior.population[f"pop_{name}_mean"].std()
        assert spread == pytest.approx((1 + 12 / NOISE**2) ** -0.5, rel=0.15)
    if "correlated" in options:
        assert worst_gap(fit, covariates=oracle.get("covariates", ())) > 6
    fit.save(tmp_path / "fit.nc")
    loaded = fp.load(tmp_path / "fit.nc")
    assert loaded.structure == fit.structure and loaded.group_summary().equals(fit.group_summary())


def test_complete_pooling_counts_each_subjects_trials_from_their_own_first():
    model = fp.RescorlaWagner(depends_on={"log_beta": "trial"})
    truth = {"rate": 0.3, "log_beta": 1, "log_beta_trial": 0.6}
    trials = fp.simulate(model, n=8, params=truth, seed=1)
    draws = fp.fit(model, trials, pooling="complete", seed=1, workers=1).draws["log_beta_trial"]
    assert abs(draws.mean() - 0.6) < 4 * draws.std() < 0.6


def test_complete_pooling_refuses_a_model_whose_likelihood_it_would_change():
    class Practising(Measurements):
        def score_trials(self, trials, values, n):
            return super().score_trials(trials, values, n) / (1 + trials.position)

    with pytest.raises(fp.InputError, match="changes the likelihood"):
        fp.fit(Practising(), TRIALS, pooling="complete", seed=1, workers=1)


def test_tables_list_only_what_was_fitted():
    fit = fitted(shared=["b"], correlated=True, covariates={"c": "group"})
    assert fit.group_summary()[["parameter", "quantity"]].agg(" ".join, axis=1).tolist() == [
        *("a mean", "a sd", "a correlation_with_c", "b shared", "c mean", "c sd", "c group_B_vs_A")
    ]
    assert np.ptp(fit.draws["b"], axis=0).max() == 0
    (found,) = fit.correlations().itertuples()
    draws = fit.posterior.population["correlation_a_with_c"]
    assert (found.parameter, found.other, found.p_positive) == ("a", "c", np.mean(draws > 0))
    assert_allclose([found.estimate, found.q5, found.q95], np.quantile(draws, [0.5, 0.05, 0.95]))
    with pytest.raises(fp.InputError, match="correlated=True"):
        fitted().correlations()


def test_the_prior_of_the_correlations_is_lkj():
    covariance = Covariance(MODEL.space(TRIALS.layout), (), NAMES)
    u = covariance.draw(Streams.from_seed(1, 1), 4000)[0]
    r, expected = covariance.correlations(u), lkj_draws(4000, np.random.default_rng(1))
    assert stats.ks_2samp(r, expected).pvalue.min() > 1e-4
    assert stats.ks_2samp(r.prod(axis=1), expected.prod(axis=1)).pvalue > 1e-4
    assert_allclose(covariance.unconstrain(covariance.sd(u), r), u, atol=1e-7)
    for point, (ab, ac, bc) in zip(u[:3], r, strict=False):
        density = np.log((1 + 2 * ab * ac * bc - ab**2 - ac**2 - bc**2) / (3 * np.pi**2 / 16))
        density += stats.expon.logpdf(covariance.sd(point), scale=0.5).sum()
        slopes = differences(
            lambda x: np.append(covariance.sd(x), covariance.correlations(x)), point
        )
        assert_allclose(covariance.log_prior(point, jacobian=False), density)
        volume = np.linalg.slogdet(slopes)[1]
        assert_allclose(covariance.log_prior(point, jacobian=True), density + volume, atol=1e-7)


@pytest.mark.parametrize("check", [fp.contraction, fp.sensitivity])
def test_checks_list_a_shared_parameter_once(check):
    rows = check(fitted(shared="b")).summary()
    assert set(rows.dropna(subset="subject")["parameter"]) == {"a", "c"}
    assert rows["parameter"].tolist().count("pop_b_mean") == 1
    rows = check(fitted(pooling="complete")).summary()
    assert rows["parameter"].tolist() == [f"pop_{name}_mean" for name in NAMES]


def test_simulated_subjects_have_the_given_correlations_and_shared_values():
    params = {"pop_a_sd": 1, "pop_c_sd": 0.3, "correlation_a_with_c": -0.6, "pop_b_mean": 2}
    options = {"pooling": "partial", "correlated": True, "shared": "b", "seed": 1}
    truth = fp.simulate(MODEL, n=4000, params=params, **options).truth
    assert np.corrcoef(truth["a"], truth["c"])[0, 1] == pytest.approx(-0.6, abs=0.05)
    assert truth["c"].std() == pytest.approx(0.3, abs=0.02) and (truth["b"] == 2).all()
    impossible = {f"correlation_{x}_with_{y}": -0.9 for x, y in PAIRS}
    with pytest.raises(fp.InputError, match="positive definite"):
        fp.simulate(MODEL, n=2, pooling="partial", correlated=True, params=impossible)


@pytest.mark.parametrize("options", [{"correlated": True, "shared": "b"}, {"pooling": "complete"}])
def test_a_left_out_subject_scores_as_under_a_fit_of_the_others(options):
    fit = fitted(**options)
    found = fp.compare({"it": fit, "again": fit}, workers=1).scores["it"].pointwise[0]
    others = fp.fit(MODEL, TRIALS.take(slice(1, None)), **fit.structure.options(), seed=1)
    mean, factor = others.population.subject_prior(others.posterior.hyper, np.ones(1))
    covariance = factor @ factor.mT / NOISE**2 + np.eye(3)
    offset = (TRIALS.rt[:3] - mean) / NOISE
    terms = np.vecdot(offset, np.matvec(np.linalg.inv(covariance), offset))
    expected = np.log(np.mean(np.exp(-terms / 2) / np.sqrt(np.linalg.det(covariance))))
    assert found == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pooling": "none", "correlated": True}, "Add pooling='partial'"),
        ({"pooling": "none", "shared": "a"}, "Add pooling='partial'"),
        ({"pooling": "complete", "covariates": "group"}, "Leave it out, or use"),
        ({"correlated": ["a"]}, "two or more scalar parameters"),
        ({"correlated": ["a", "b"], "shared": "a"}, "a, which is shared"),
        ({"correlated": 1}, "list of parameter names"),
        ({"shared": "d"}, "shared names 'd'; this model has: a, b, c"),
        ({"covariates": {"d": "group"}}, "covariates names 'd'"),
        ({"covariates": {"a": "group"}, "shared": "a"}, "can have no covariate"),
        ({"covariates": "group", "shared": NAMES}, "nothing to shift"),
        ({"correlated": True, "sampler": "nuts"}, "sampler must be one of"),
    ],
)
def test_combinations_that_make_no_sense_are_refused(options, message):
    with pytest.raises(fp.InputError, match=message):
        fitted(**options)


def test_a_vector_or_a_fixed_parameter_cannot_be_correlated():
    model = fp.Prototype(attention=True, lapse=True, fixed={"q": 0})
    for names, message in ((["r", "w"], "is a vector"), (["r", "q"], "holds fixed")):
        with pytest.raises(fp.InputError, match=message):
            fp.simulate(model, n=2, pooling="partial", correlated=names)
    trials = fp.simulate(replace(model, fixed={}), n=2, pooling="partial", correlated=True, seed=1)
    assert sum(name.startswith("correlation") for name in trials.population_truth) == 3
