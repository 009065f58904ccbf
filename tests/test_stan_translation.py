"""Plain Python, one number, lanes and Stan read a learner's source alike."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
from cases import make_trials, random_trials
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from stan_learners import LEARNERS, Kalman, one_binary, with_conditions

import fastproto as fp
from fastproto.inference.stan import cmdstan
from fastproto.inference.stan import scoring as stan_scoring
from fastproto.models.learners.steps.runner import Compiled, Interpreted
from fastproto.models.specs import model_from_spec, model_spec
from fastproto.models.stan.names import Identifiers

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
    """Each trial's log-likelihood as plain Python, on one number, and on lanes if they run it."""
    values, n = model.space(trials.layout).constrain(theta), theta.shape[1]
    single = Compiled(model, trials.layout)
    single.kernels = single._on_one_number
    runners = [Interpreted(model, trials.layout), single, Compiled(model, trials.layout)]
    return [x.score(trials, values, n, "pointwise").pointwise.T for x in runners]


@pytest.mark.parametrize("name", ["kalman", "reinforced", "awkward"])
@settings(EXAMPLES, max_examples=10)
@given(trials=any_trials(3, 3), seed=st.integers(0, 2**32))
def test_all_four_readings_agree(one_build, name, trials, seed):
    model = LEARNERS[name].settle(trials)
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
    model = replace(LEARNERS[name], **options).settle(trials)
    space = model.space(trials.layout)
    theta = np.random.default_rng(seed).normal(-0.5, 0.7, (trials.n_subjects, 3, space.dimension))
    ours = Interpreted(model, trials.layout).score(trials, space.constrain(theta), 3, "pointwise")
    np.testing.assert_allclose(
        ours.pointwise.T, stan_scoring.pointwise(model, trials, theta), **CLOSE
    )


@pytest.mark.parametrize("name", ["prototype", "prototype 2x2"])
def test_the_translated_prototype_is_the_hand_written_one(one_build, name):
    trials = with_conditions(random_trials(2, counts=(30, 9)))
    translated = replace(LEARNERS[name], lapse=True, bias=True, fixed={"q": 0}).settle(trials)
    by_hand = model_from_spec(model_spec(translated))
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
    code = cmdstan.executable(model.settle(trials).stan_twin(trials).program).read_text()
    assert f"{learner.name}_evidence(" in code
    assert "prototype" not in code


def test_names_become_distinct_identifiers():
    names = Identifiers()
    given = ["λ", "lambda", "real", "_x", "x__", "2nd", "é b", "_"]
    wanted = ["lambda", "lambda_2", "real_", "x", "x_", "x2nd", "e_b", "unused"]
    assert [names.new(name) for name in given] == wanted
    assert names.new_function("my_lpdf") == "my_lpdf_of"


# What cannot be translated. The faulty line of each is marked.


def sorts(self, x, evidence):
    evidence[0] = np.sort(x)[0]  # here


def rounds(self, x, evidence):
    evidence[0] = round(x[0])  # here


def masks(self, x, evidence):
    evidence[0] = x[x > 2].sum()  # here


def shifts_bits(self, x, evidence):
    for c in range(self.n_categories):
        evidence[c] = 1 << c  # here


def takes_the_first_that_is_true(self, x, evidence):
    evidence[0] = x[0] or x[1]  # here


def rebinds_a_view(self, x, evidence):
    row = self.mean[0]  # here
    if x[0] > 2:
        row = self.mean[1]
    row[0] += 1


def hides_a_change(self, x, evidence):
    evidence[0] = self.variance[0] + self.bump()  # here


def bump(self):
    self.variance[0] += 1
    return 1.0


def repeats_a_list(self, x, evidence):
    counts = [0.0] * self.n_categories  # here
    evidence[0] = counts[1]


def strides(self, x, evidence):
    evidence[0] = math.exp(x[::2].sum())  # here


@pytest.mark.parametrize(
    "weigh",
    [
        *(sorts, rounds, masks, shifts_bits, takes_the_first_that_is_true, rebinds_a_view),
        *(hides_a_change, repeats_a_list, strides),
    ],
)
def test_what_stan_lacks_is_refused_by_line(weigh):
    model = type("Faulty", (Kalman,), {"weigh": weigh, "bump": bump})()
    for use in (model.stan_program, lambda: fp.crosscheck(model, random_trials(1))):
        with pytest.raises(fp.InputError, match="cannot be translated to Stan") as refusal:
            use()
        assert re.search(r"test_stan_translation.py, line \d+:\n.*# here$", str(refusal.value))
