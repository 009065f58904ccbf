"""Plain Python, scalar code, SIMD code and Stan compute the same from a learner's source."""

import re
from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fastproto as fp
from fastproto.compiler.backends.stan.names import Identifiers
from fastproto.inference.stan import cmdstan
from fastproto.inference.stan import data as stan_data
from fastproto.inference.stan import scoring as stan_scoring
from fastproto.models.learners.runner import Compiled, Interpreted
from tests.models.test_stan_parity import stan_density
from tests.support import random_learners
from tests.support.cases import make_trials, random_trials
from tests.support.stan_learners import LEARNERS, RANDOM, Kalman, one_binary, with_conditions

pytestmark = pytest.mark.filterwarnings("ignore::fastproto.SlowLearnerWarning")
CLOSE = {"rtol": 1e-9, "atol": 1e-9}
EXAMPLES = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
TWO_BY_TWO = ("prototype 2x2", "bound", "bound, conjunctive")


@pytest.fixture
def one_build():
    with one_binary():
        yield


@st.composite
def any_trials(draw, categories, features):
    """With repeated stimuli, missed responses, missing and minimal feedback, and several series."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    counts = [draw(st.integers(8, 25)), *draw(st.lists(st.integers(1, 12), max_size=2))]
    rows = sum(counts)
    stimuli = rng.normal(2.5, 1.1, (draw(st.integers(2, 30)), features))
    key, response = rng.integers(-1, categories, size=(2, rows))
    trials = make_trials(
        stimuli[rng.integers(len(stimuli), size=rows)],
        key,
        response,
        counts=counts,
        restart=draw(st.lists(st.integers(0, rows - 1), max_size=2)),
        categories=categories,
    )
    minimal = (key >= 0) & (rng.random(rows) < 0.3)
    return with_conditions(replace(trials, category=key, minimal=minimal).with_responses(response))


def readings(model, trials, theta):
    """Each trial's log-likelihood as plain Python, in scalar code, and in SIMD code."""
    values, n = model.space(trials.layout).constrain(theta), theta.shape[1]
    compiled = Compiled(model, trials.layout)
    scores = [
        x.score(trials, values, n, "pointwise")
        for x in (Interpreted(model, trials.layout), compiled)
    ]
    scores.append(compiled.run(compiled.scalar, trials, values, n, (0,), "pointwise"))
    return [x.pointwise.T for x in scores]


@pytest.mark.parametrize("name", ["kalman", "reinforced", "awkward"])
@settings(EXAMPLES, max_examples=10)
@given(trials=any_trials(3, 3), seed=st.integers(0, 2**32))
def test_all_four_readings_agree(one_build, name, trials, seed):
    model = LEARNERS[name].resolve(trials)
    shape = (trials.n_subjects, 4, model.space(trials.layout).dimension)
    theta = np.random.default_rng(seed).normal(size=shape)
    theirs = stan_scoring.pointwise(model, trials, theta)
    for ours in readings(model, trials, theta):
        np.testing.assert_allclose(ours, theirs, **CLOSE)


@pytest.mark.parametrize("name", LEARNERS)
@settings(EXAMPLES, max_examples=5)
@given(data=st.data(), seed=st.integers(0, 2**32))
def test_one_build_agrees_with_plain_python_for_any_sizes_and_options(one_build, name, data, seed):
    sizes = (2, 2) if name in TWO_BY_TWO else data.draw(st.tuples(*[st.integers(2, 4)] * 2))
    trials = data.draw(any_trials(*sizes))
    options = {option: data.draw(st.booleans()) for option in ("lapse", "temperature", "bias")}
    model = replace(LEARNERS[name], **options).resolve(trials)
    space = model.space(trials.layout)
    theta = np.random.default_rng(seed).normal(-0.5, 0.7, (trials.n_subjects, 3, space.dimension))
    ours = Interpreted(model, trials.layout).score(trials, space.constrain(theta), 3, "pointwise")
    np.testing.assert_allclose(
        ours.pointwise.T, stan_scoring.pointwise(model, trials, theta), **CLOSE
    )


@pytest.mark.parametrize("model", RANDOM, ids=lambda x: x.name)
def test_stan_agrees_with_python_on_random_learners_and_on_its_semantics(one_build, model):
    trials, theta = random_learners.case(model, 1)
    p = random_learners.in_python(model, trials, theta)[:, np.arange(len(trials)), trials.response]
    theirs = stan_scoring.pointwise(model, trials, theta)
    assert abs(np.ma.log(p) - theirs)[:, trials.response >= 0].max() < 1e-8
    assert np.isfinite(theirs).all()


def test_the_norm_of_a_zero_vector_has_a_gradient(one_build):
    trials = random_trials(1, counts=(9,), features=3, categories=3)
    _, gradient = stan_density(stan_data.unpooled(RANDOM[-1], trials), np.array([[0.3]]))
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("name", ["prototype", "prototype 2x2"])
def test_the_translated_prototype_is_the_hand_written_one(one_build, name):
    trials = with_conditions(random_trials(2, counts=(30, 9)))
    translated = replace(LEARNERS[name], lapse=True, bias=True, fixed={"q": 0}).resolve(trials)
    by_hand = fp.Prototype(
        **{x.name: getattr(translated, x.name) for x in fields(translated) if x.init}
    )
    assert by_hand.stan_twin(trials).program == "prototype" != translated.stan_twin(trials).program
    theta = np.random.default_rng(2).normal(size=(2, 8, by_hand.space(trials.layout).dimension))
    both = [stan_scoring.pointwise(model, trials, theta) for model in (translated, by_hand)]
    np.testing.assert_allclose(*both, **CLOSE)


def test_a_learner_of_ones_own_passes_the_crosscheck(one_build):
    model = replace(LEARNERS["reinforced"], fixed={"w": [0.5, 0.5], "stay": [0.3, 0.0]})
    check = fp.crosscheck(model, fp.simulate(model, seed=1).head(24), seed=1)
    assert check.agrees, check.verdict()


def test_a_likelihood_that_jumps_is_compared_and_not_sampled(one_build):
    trials = random_trials(1, counts=(20,))
    check = fp.crosscheck(fp.Sustain(), trials, seed=1)
    assert check.agrees
    assert check.stan_fit is None
    assert "did not sample" in check.verdict()
    assert not replace(check, likelihood_difference=1e-6).agrees
    with pytest.raises(fp.InputError, match="likelihood jumps"):
        fp.fit(fp.Sustain(), trials, sampler="stan")


@pytest.mark.parametrize("learner", [fp.Alcove(), LEARNERS["reinforced"]], ids=str)
def test_the_joint_confidence_model_takes_a_translated_learner(monkeypatch, tmp_path, learner):
    monkeypatch.setenv("FASTPROTO_CACHE", str(tmp_path))
    monkeypatch.setattr(cmdstan, "_build", lambda _, code, flags, target: target.write_text(code))
    model = fp.Confidence(learner=learner)
    trials = fp.simulate(fp.Confidence(learner=fp.Prototype()), seed=1)
    code = cmdstan.executable(model.resolve(trials).stan_twin(trials).program).read_text()
    assert f"{learner.name}_evidence(" in code
    assert "prototype" not in code


def test_names_become_distinct_identifiers():
    names = Identifiers()
    given = ["λ", "lambda", "real", "_x", "x__", "2nd", "é b", "_"]
    wanted = ["lambda", "lambda_2", "real_", "x", "x_", "x2nd", "e_b", "unused"]
    assert [names.new(name) for name in given] == wanted
    assert names.new_function("my_lpdf") == "my_lpdf_of"


def test_a_parameter_may_have_any_name(monkeypatch, tmp_path):
    monkeypatch.setenv("FASTPROTO_CACHE", str(tmp_path))
    monkeypatch.setattr(cmdstan, "_build", lambda _, code, flags, target: target.write_text(code))

    def weigh(self, x, evidence):
        evidence[0] = max(self.clip, self.made_finite) + self.a_lupdf + self.constrained

    names = ("clip", "made_finite", "a_lupdf", "b_lupmf", "constrained", "fp_max", "odd_evidence")
    members = {"name": "odd", "parameters": [fp.Parameter(x, fp.Normal()) for x in names]}
    model = type("Odd", (fp.StepLearner,), members | {"weigh": weigh})()
    twin = cmdstan.executable(model.stan_twin(random_trials(1)).program)
    programs = [model.stan_program(), twin.read_text()]
    assert "vector[n_subjects] clip;" in programs[0]
    for program in programs:
        (path := tmp_path / "model.stan").write_text(program, "utf-8")
        cmdstan.run([cmdstan.find_cmdstan() / "bin" / "stanc", path])


# What cannot be translated. The faulty line of each is marked.


def contracts(self, x, evidence):
    evidence[0] = np.einsum("i,i", x, x)  # here


def writes_through_a_rebound_view(self, x, evidence):
    row = self.mean[0]
    if x[0] > 2:
        row = self.mean[1]
    row[0] += 1  # here


@pytest.mark.parametrize("weigh", [contracts, writes_through_a_rebound_view])
def test_what_stan_lacks_is_refused_by_line(weigh):
    model = type("Faulty", (Kalman,), {"weigh": weigh})()
    for use in (model.stan_program, lambda: fp.crosscheck(model, random_trials(1))):
        with pytest.raises(fp.InputError, match="cannot be translated to Stan") as refusal:
            use()
        assert re.search(r"test_stan_translation.py, line \d+:\n.*# here$", str(refusal.value))
