"""The standalone Stan program that `stan_program` and `stan_data` export."""

import json
import re
from dataclasses import dataclass, replace

import numpy as np
import pytest

import fastproto as fp
from fastproto.inference.stan import cmdstan
from fastproto.inference.stan import scoring as stan_scoring
from fastproto.models import supports
from fastproto.models.model import StanTwin
from tests.support.cases import random_trials
from tests.support.stan_learners import LEARNERS, Kalman, build_cheaply, with_conditions

TRIALS = with_conditions(random_trials(1, counts=(9, 6, 8, 7)))


def check_syntax(text, folder):
    (path := folder / "model.stan").write_text(text, "utf-8")
    cmdstan.run([cmdstan.find_cmdstan() / "bin" / "stanc", path])


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("options", [{}, {"pooling": "partial", "covariates": ["arm", "age"]}])
def test_every_program_is_valid_and_declares_just_its_data(tmp_path, name, options):
    model = replace(LEARNERS[name], lapse=True, temperature=True, bias=True)
    text = model.stan_program(TRIALS, **options)
    check_syntax(text, tmp_path)
    declared = re.findall(r"(\w+);", re.sub("//.*", "", re.search(r"(?s)\ndata {.*?\n}", text)[0]))
    assert sorted(declared) == sorted(json.loads(json.dumps(model.stan_data(TRIALS, **options))))
    assert max(map(len, text.splitlines())) <= 100
    assert "#include" not in text


def test_it_has_the_users_names_comments_and_priors():
    text = Kalman(priors={"log_r": fp.Normal(0.5, 2)}).stan_program()
    for line in (
        "// One variance for each category.",
        "variance[c] = FIRST_VARIANCE;",
        "variance[c] += q;  // beliefs drift",
        "// The density, with its determinant.",
        "// start: Know next to nothing.",
        "mean[category, f] += gain * (x[f] - mean[category, f]);",
        "log_r ~ normal(0.5, 2);",
        "int<lower=1> n_features;",
    ):
        assert line in map(str.strip, text.splitlines())


@pytest.mark.parametrize("pooling", ["none", "partial"])
@pytest.mark.parametrize(
    ("priors", "statement"),
    [
        ({"r": fp.Uniform(0, 20)}, "~ uniform(0, 20);"),
        ({"r": fp.Gamma(2, 1)}, "~ gamma(2, 1);"),
        ({"r": fp.LogNormal(0, 1)}, "~ lognormal(0, 1);"),
        ({"r": fp.Normal(0.3, 0.05, lower=0.1)}, "<lower=log(0.1)>"),
        ({"log_r": fp.StudentT(3, 0, 1, upper=-1)}, "<upper=-1.0>"),
        ({"log_r": fp.Uniform(-3, 3)}, "<lower=-3.0, upper=3.0>"),
    ],
)
def test_every_prior_has_a_valid_spelling(tmp_path, priors, statement, pooling):
    text = Kalman(priors=priors, depends_on={"r": "load"}).stan_program(TRIALS, pooling=pooling)
    check_syntax(text, tmp_path)
    assert statement in text


def test_a_program_whose_priors_follow_the_features_takes_no_other_number_of_them():
    assert "int<lower=2, upper=2> n_features;" in fp.Delta().stan_program()
    wider = fp.Delta().stan_program(random_trials(1, features=5))
    assert "int<lower=5, upper=5> n_features;" in wider


def test_a_label_stays_inside_its_comment(tmp_path):
    layout = replace(
        TRIALS.layout, features=("a\nb", "größe }"), categories=("*/", "x\r#include y")
    )
    check_syntax(fp.Delta(bias=True).stan_program(replace(TRIALS, layout=layout)), tmp_path)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Kalman(), {"pooling": "full"}, "pooling must be"),
        (Kalman(), {"covariates": ["age"]}, "Add pooling='partial'"),
        (Kalman(), {"pooling": "partial", "covariates": ["age"]}, "Give the trials"),
        (Kalman(depends_on={"log_r": "load"}), {}, "Give the trials"),
    ],
)
def test_bad_options_are_refused(model, options, message):
    with pytest.raises(fp.InputError, match=message):
        model.stan_program(**options)


@dataclass(frozen=True, kw_only=True)
class EveryKind(type(LEARNERS["reinforced"])):
    def declare_own(self, layout):
        return [
            *super().declare_own(layout),
            fp.Parameter("rho", fp.LKJ(3)),
            fp.Parameter("lean", fp.Normal(0, 1)),
            fp.Parameter("log_wait", fp.Normal(0, 0.5)),
            fp.Parameter("cuts", fp.Normal(0.5, 1), supports.ORDERED, ("a", "b")),
        ]


def test_a_population_sampled_by_hand_is_the_same_model(tmp_path, monkeypatch):
    """One build, with every support, a fixed value, shifts, covariates and unscored trials."""
    from cmdstanpy import CmdStanModel

    trials = replace(TRIALS, scored=TRIALS.position % 3 > 0)
    shifts = {"gain": "load", "w": "session", "lapse": "session", "bias": "load"}
    fixed = {"loss": 0.3, "gain_load": 0.2}
    shifts["temperature"] = "load"
    priors = {
        "temperature": fp.Uniform(0.2, 5),
        "lapse": fp.StudentT(3, 0, 0.1, lower=0, upper=0.5),
        "wait": fp.Normal(1, 1, lower=0.1),
        "lean": fp.Normal(0, 1, upper=-0.5),
    }
    switches = {"lapse": True, "temperature": True, "bias": True}
    model = EveryKind(**switches, fixed=fixed, depends_on=shifts, priors=priors, sphericity=True)
    options = {"pooling": "partial", "covariates": ["arm"]}
    (path := tmp_path / "model.stan").write_text(model.stan_program(trials, **options), "utf-8")
    data = model.stan_data(trials, **options)
    sampled = CmdStanModel(exe_file=build_cheaply(path)).sample(
        data, chains=1, iter_warmup=200, iter_sampling=600, seed=1, sig_figs=15, show_progress=False
    )
    (output,) = sampled.csv_files
    # Only Stan's draws are examined, so our own fit is not extended until it converges.
    monkeypatch.setattr("fastproto.inference.samplers.gibbs.MOST_SWEEPS", 1)
    options |= {"sampler": "gibbs", "draws": 1000, "seed": 1}
    check = fp.crosscheck(model, trials, stan_output=output, **options)
    assert check.likelihood_difference < 1e-10

    # The whole density, priors included, differs by a constant.
    fit = check.stan_fit
    population, hyper, theta = fit.population, fit.posterior.hyper, fit.posterior.theta
    coefficients, log_sd = population.split(hyper)
    sd = np.exp(log_sd)[:, None, population.covariance.sd_of]
    z = (theta.swapaxes(0, 1) - population.design @ coefficients) / sd
    ours = population.log_prior(hyper, jacobian=False) - 0.5 * np.square(z).sum(axis=(1, 2))
    ours += fit.model.bind(trials).likelihood(theta).sum(axis=0)
    # Ours keeps the Jacobians of bounded priors, and Stan's is the density of each logarithm.
    for p, at in population.space.free:
        if p.prior.is_truncated:
            u = coefficients[:, 0, at]
            ours -= p.support.log_jacobian(u, p.support.constrain(u))
            ours += p.support.constrain(u)[:, 0] if p.has_prior_on_plain_scale else 0
    method = ["log_prob", f"constrained_params={output}", "jacobian=0"]
    theirs = stan_scoring.evaluate(StanTwin(str(path), data), method)["lp__"]
    assert np.ptp(ours - theirs) < 1e-8
