"""Step learners: the code that they may use, how they run, and their error messages."""

import math
import pickle
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastproto as fp
from fastproto.kernels.learners.feedback import Contingencies
from fastproto.models.learners.runner import Interpreted
from tests.oracles import learners as oracle
from tests.support.cases import assert_scores, random_trials
from tests.support.step_learners import Everything, Idioms, Kalman, Reinforced, WithArrays

pytestmark = pytest.mark.filterwarnings("ignore::fastproto.SlowLearnerWarning")
seeds = st.integers(0, 2**32)


def plain_probabilities(model, trials, values, n):
    return Interpreted(model, trials.layout).trace(trials, values, n)[0]


def draw(model, trials, seed, n=3):
    space = model.space(trials.layout)
    theta = np.random.default_rng(seed).normal(size=(trials.n_subjects, n, space.dimension))
    return space.constrain(theta)


@pytest.mark.parametrize("model", [Kalman(), WithArrays()], ids=str)
@given(seeds, st.floats(-4, 4), st.floats(-4, 4))
def test_a_kalman_filter_matches_the_oracle(model, seed, log_r, log_q):
    trials = random_trials(seed, counts=(40, 3))
    expected = oracle.terms(trials, oracle.prototype(trials, np.exp(log_r), np.exp(log_q))[0])
    assert_scores(model, trials, {"log_r": log_r, "log_q": log_q}, expected)


@pytest.mark.parametrize(
    "model", [Everything(), Idioms(), Reinforced(lapse=True), fp.Sustain()], ids=str
)
@given(seeds)
def test_plain_python_one_number_and_lanes_agree(model, seed):
    trials = random_trials(seed, counts=(12, 5), categories=3)
    trials = replace(trials, stimulus=trials.stimulus % 7)
    values, runner = draw(model, trials, seed), model._runner(trials.layout)
    expected = plain_probabilities(model, trials, values, 3)
    assert_allclose(model.probabilities(trials, values, 3), expected, atol=1e-10, rtol=0)
    one = runner.run(runner.scalar, trials, values, 3, (0,), "probabilities")
    assert_allclose(one.probabilities.transpose(2, 0, 1), expected, atol=1e-10, rtol=0)


@pytest.mark.parametrize("feedback", [True, "minimal"])
@pytest.mark.parametrize("scenario", ["static", "contingent_shift"])
def test_simulation_runs_a_learner_in_the_loop(feedback, scenario):
    table = pd.DataFrame({"x0": [1, 2, 3], "x1": [1, 3, 2], "kind": [0, 1, 2]})
    task = fp.Task.from_table(table, features=["x0", "x1"], category="kind", blocks=7)
    task = task.replace(scenario=scenario, streak=2, feedback=feedback)
    model = Reinforced(lapse=True)
    trials = fp.simulate(model, task, n=3, seed=1)
    assert (trials.feedback < 0).any() == (feedback == "minimal")
    assert (trials.reward == np.where(trials.response == trials.answer_key, 1, -1)).all()
    if scenario == "contingent_shift":
        for own in map(trials.select, (1, 2, 3)):
            assert list(own.answer_key) == oracle.feedback_shown(own.stimulus, own.response, 2, 3)

    # The compiled loop matches the fixed point of repeated passes over the probabilities.
    values, chance = draw(model, trials, 1, n=1), np.random.default_rng(1).random(len(trials))
    every, streak = np.ones(len(trials), bool), np.full(len(trials), 2.0)
    minimal = every & (feedback == "minimal")
    plans = [
        Contingencies(trials.answer_key.copy(), every, minimal, streak, chance) for _ in range(2)
    ]
    compiled = model.simulate_responses(trials, values, plans[0])
    assert np.array_equal(compiled, fp.Learner.simulate_responses(model, trials, values, plans[1]))
    assert np.array_equal(plans[0].category, plans[1].category)


def test_a_learner_that_follows_its_responses_is_recovered_and_checked():
    model = Reinforced()
    trials = fp.simulate(
        model, fp.Task.kruschke(blocks=60), params={"rate": 0.1, "beta": 3}, seed=1
    )
    fit = fp.fit(model, trials, seed=1)
    assert model.reads_responses and not Kalman().reads_responses
    assert abs(np.log(np.median(fit.draws["beta"]) / 3)) < 4 * fit.draws["log_beta"].std() < 2
    table = fp.regressors(fit)
    assert {"weight_0_height", "weight_1_position_q95", "p_1"} <= set(table)


def test_state_is_reported_as_it_stands_at_the_response():
    trials = random_trials(3)
    table = Kalman().trajectory(trials, {"r": 2, "q": 0.3})
    _, means, covariances = oracle.prototype(trials, 2, 0.3)
    assert_allclose(table[["mean_1_x0", "mean_1_x1"]], means[:, 1])
    assert_allclose(table["variance_0"], covariances[:, 0, 0, 0])


def test_regressors_of_one_name_are_refused():
    trials = random_trials(1)
    layout = replace(trials.layout, categories=("A", "A_x"), features=("x_y", "y"))
    with pytest.raises(fp.InputError, match="mean_A_x_y"):
        Kalman().trajectory(replace(trials, layout=layout), {"r": 1, "q": 1})


class OneWeight(fp.StepLearner):
    name = "one weight"
    parameters = (fp.Parameter("pull", fp.Normal(0, 1)),)
    state = {"count": ("category",), "seen": ("stimulus",)}


class Branching(OneWeight):
    def weigh(self, x, evidence):
        if self.pull > 0:
            evidence[0] = self.pull


class Choosing(OneWeight):
    def weigh(self, x, evidence):
        evidence[0] = fp.where(self.pull > 0, self.pull, 0)


def test_a_branch_on_a_parameter_and_array_code_run_on_lanes():
    trials, params = random_trials(1), {"pull": [-1, 0.5, 2]}
    assert_allclose(*(kind().log_likelihood(trials, params) for kind in (Branching, Choosing)))
    assert all("on lanes" in kind().explain(trials) for kind in (Branching, WithArrays))


def test_what_the_compiler_lacks_runs_as_plain_python_and_says_where():
    class Unusual(OneWeight):
        def weigh(self, x, evidence):
            evidence[0] = np.nextafter(max(self.pull, 0), 0)

    trials, params = random_trials(1), {"pull": [-1, 0.5, 2]}
    with pytest.warns(fp.SlowLearnerWarning, match=r"(?s)np\.nextafter.*line \d+:\s+evidence"):
        slow = Unusual().log_likelihood(trials, params)
    assert_allclose(Choosing().log_likelihood(trials, params), slow)


class WritesThroughAList(Choosing):
    def learn(self, x, category):
        for part in [self.count[k : k + 1] for k in range(2)]:
            part += category


class ReadsAListLate(Choosing):
    def learn(self, x, category):
        views = []
        views.append(self.count)
        self.count[category] += 1
        self.count[0] = views[0][1] / 2


@pytest.mark.parametrize("kind", [WritesThroughAList, ReadsAListLate])
def test_a_list_of_views_of_the_state_is_not_compiled_as_copies(kind):
    assert "plain Python" in kind()._runner(random_trials(1).layout).explain()


class Undeclared(OneWeight):
    def weigh(self, x, evidence):
        self.total = self.pull


class Misspelt(OneWeight):
    def weigh(self, x, evidence):
        evidence[0] = self.pul


class Foreign(OneWeight):
    def weigh(self, x, evidence):
        evidence[0] = scipy.special.zeta(x[0])


class Random(OneWeight):
    def weigh(self, x, evidence):
        evidence[0] = np.random.default_rng().normal()


class Dictionary(OneWeight):
    def weigh(self, x, evidence):
        evidence[0] = {0: 1.0}[0]


class OffByOne(OneWeight):
    def weigh(self, x, evidence):
        evidence[self.n_categories] = self.pull


class Peeking(OneWeight):
    def weigh(self, x, evidence):
        evidence[0] = self.seen[self.n_stimuli]


class LateOverrun(OneWeight):
    def weigh(self, x, evidence):
        self.count[self.trial // 45] += self.pull


class LateOverrunOfAnArray(OneWeight):
    def weigh(self, x, evidence):
        self.count[self.trial // 45] += self.pull * np.sum(x)


class WritesTheStimulus(OneWeight):
    def weigh(self, x, evidence):
        x[0] = 0.0


class WrongSignature(OneWeight):
    def weigh(self, x):
        pass


class Rebinding(OneWeight):
    def weigh(self, x, evidence):
        evidence = self.pull * x  # noqa: F841


class Returning(OneWeight):
    def weigh(self, x, evidence):
        return self.pull * x


class StartsTooEarly(Choosing):
    def start(self):
        for s in range(self.n_stimuli):
            self.seen[s] = self.pull


class Aliasing(Choosing):
    def learn(self, x, category):
        old = self.count
        self.count = old + (self.count - old)


class AliasingAcrossMethods(Choosing):
    def fade(self):
        self.count = self.count / 2

    def learn(self, x, category):
        old = self.count[:]
        self.fade()
        self.count[category] += old[category]


class UsesTheSwitch(OneWeight):
    def weigh(self, x, evidence):
        evidence[0] = self.pull * (1 - self.lapse)


class Misnamed(Choosing):
    def update(self, x, category):
        self.count[category] += 1


class Updating:
    def update(self, x, category):
        self.count[category] += 1


class MisnamedInAParent(Updating, Choosing):
    pass


class Exchanged(Choosing):
    def after_response(self, x, reward, response):
        self.count[response] += reward


class AddsTruths(OneWeight):
    def weigh(self, x, evidence):
        evidence[0] = (x[0] > 2) + (x[1] > 2)


class RealIndex(OneWeight):
    def weigh(self, x, evidence):
        evidence[self.count[0]] = self.pull


class LateAssertion(OneWeight):
    def weigh(self, x, evidence):
        assert self.trial < 90


class LateOverrunOfATable(OneWeight):
    def alike(self, i, j):
        return self.pull * abs(self.stimuli[i, 0] - self.stimuli[j, 0])

    def weigh(self, x, evidence):
        evidence[0] = self.alike(self.stimulus, 20 if self.trial > 90 else 0)


@pytest.mark.parametrize(
    ("kind", "words", "line"),
    [
        (Rebinding, "leaves the evidence at 0", "evidence = "),
        (Returning, "returns is not used", "return self.pull"),
        (StartsTooEarly, "no trial yet", "self.n_stimuli"),
        (Aliasing, ".copy()", "old = self.count"),
        (AliasingAcrossMethods, ".copy()", "old = self.count[:]"),
        (UsesTheSwitch, "response option", "self.lapse"),
        (Misnamed, "No step calls update", "def update"),
        (MisnamedInAParent, "No step calls update", "def update"),
        (Exchanged, "(self, x, response, reward)", "reward, response"),
        (AddsTruths, "int()", "(x[0] > 2) + "),
        (RealIndex, "int(...)", "evidence[self.count[0]]"),
        (LateAssertion, "AssertionError", "assert self.trial"),
        (LateOverrunOfATable, "out of range", "self.stimuli[j, 0]"),
        (Undeclared, "not declared in state", "self.total = "),
        (Misspelt, "has no 'pul'", "self.pul"),
        (Foreign, "cannot be compiled", "zeta"),
        (Random, "cannot be compiled", "default_rng"),
        (Dictionary, "cannot be compiled", "{0: 1.0}"),
        (OffByOne, "IndexError", "evidence[self.n_categories]"),
        (Peeking, "IndexError", "self.seen[self.n_stimuli]"),
        (LateOverrun, "out of range", "self.trial // 45"),
        (LateOverrunOfAnArray, "out of range", "self.trial // 45"),
        (WritesTheStimulus, "read-only", "x[0] = 0.0"),
        (WrongSignature, "weigh(self, x, evidence)", "def weigh(self, x):"),
    ],
)
def test_a_mistake_gets_one_short_message_with_its_line(kind, words, line):
    trials = random_trials(1, counts=(99,), messy=False)
    with pytest.raises(fp.InputError) as caught:
        kind().log_likelihood(replace(trials, stimulus=trials.stimulus % 8), {"pull": 1})
    said, place, quoted = str(caught.value).splitlines()
    assert words in said and "test_step_learners.py, line" in place and line in quoted


class Unassigned(Choosing):
    def after_response(self, x, response, reward):
        if reward != 0:
            change = 1.0
        self.count[response] += change


def test_each_new_kind_of_trial_is_checked_however_late_it_comes():
    trials = random_trials(1, counts=(200,), messy=False)
    Unassigned().log_likelihood(trials, {"pull": 1})
    tested = replace(trials, feedback=np.where(trials.position < 150, trials.feedback, -1))
    with pytest.raises(fp.InputError, match="change is read before it is set"):
        Unassigned().log_likelihood(tested, {"pull": 1})


class Undefined(OneWeight):
    def weigh(self, x, evidence):
        evidence[0] = self.pull * self.count[0] / self.count[1]


def test_undefined_evidence_is_not_simulated():
    with pytest.raises(fp.InputError, match=r"NaN on trial 1 .* pull = 2"):
        fp.simulate(Undefined(), params={"pull": 2})


def test_a_class_cannot_change_a_model_behind_its_options():
    with pytest.raises(fp.InputError, match="sets the option metric, but that is ignored"):
        type("Round", (fp.Exemplar,), {"metric": "euclidean"})()
    with pytest.raises(fp.InputError, match=r"q is ignored.*fixed="):
        fp.simulate(type("Steady", (fp.Prototype,), {"q": 0.0})())
    with pytest.raises(fp.InputError, match=r"count is ignored.*in start"):
        fp.simulate(type("Primed", (Choosing,), {"count": 1.0})())
    with pytest.raises(fp.InputError, match="no __init__"):
        type("Eager", (Choosing,), {"__init__": lambda self: None})
    with pytest.raises(AttributeError, match="cannot be changed"):
        Choosing().decay = 0.1


def test_a_subclass_adds_parameters_and_state():
    class Perseverating(fp.Delta):
        parameters = (fp.Parameter("log_phi", fp.Normal(1, 2)), fp.Parameter("pull", fp.Normal()))
        state = {"chosen": ("category",)}

        def weigh(self, x, evidence):
            super().weigh(x, evidence)
            for k in range(self.n_categories):
                evidence[k] += self.pull * self.chosen[k]

        def after_response(self, x, response, reward):
            for k in range(self.n_categories):
                self.chosen[k] = k == response

    trials, model = random_trials(1, messy=False), Perseverating()
    assert model.space(trials.layout).priors["log_phi"] == fp.Normal(1, 2)
    evidence = oracle.delta(trials, 2, 0.05)
    evidence[np.arange(1, 40), trials.response[:-1]] += 0.7
    assert_scores(
        model, trials, {"phi": 2, "rate": 0.05, "pull": 0.7}, oracle.terms(trials, evidence)
    )


def test_parameters_add_up_over_every_parent():
    def child(parent, name):
        return type("Child", (parent,), {"parameters": (fp.Parameter(name, fp.Normal()),)})

    layout = random_trials(1).layout
    for parent in (fp.Alcove, fp.Delta):
        names = child(child(parent, "a"), "b")().space(layout).priors
        assert {*parent().space(layout).priors, "a", "b"} <= names.keys()


def test_a_power_of_whole_numbers_does_not_overflow_after_the_first_trials():
    class Doubling(OneWeight):
        def weigh(self, x, evidence):
            weight = 2 ** (self.trial // 2)
            evidence[0] = self.pull * weight / (weight + 1)

    table = Doubling().trajectory(random_trials(1, counts=(200,), messy=False), {"pull": 1})
    assert_allclose(table["p_0"][100:], scipy.special.expit(1))


GAIN, TABLE = 1.0, np.ones(2)


def boost(value):
    return GAIN * value


class Boosted(OneWeight):
    def constants(self, layout):
        return {"offset": GAIN // 5}

    def weigh(self, x, evidence):
        evidence[0] = boost(self.pull) * TABLE[1] + self.offset


def test_an_edit_never_leaves_a_stale_kernel(monkeypatch):
    def doubled(value):
        return 2 * GAIN * value

    def flat(self, x, evidence):
        pass

    def log_odds():
        p = model.trajectory(trials, {"pull": 1})["p_0"][0]
        return round(math.log(p / (1 - p)), 9)

    model, trials, module = Boosted(), random_trials(1), sys.modules[__name__]
    monkeypatch.setattr(module, "TABLE", np.ones(2))
    assert log_odds() == 1
    module.TABLE[1] = 0.5
    assert log_odds() == 0.5
    monkeypatch.setattr(module, "GAIN", 3.0)
    assert log_odds() == 1.5
    monkeypatch.setattr(module, "boost", doubled)
    assert log_odds() == 3
    monkeypatch.setattr(module, "boost", math.fabs)
    assert log_odds() == 0.5
    monkeypatch.setattr(module, "GAIN", 10.0)
    assert log_odds() == 2.5
    monkeypatch.setattr(Boosted, "weigh", flat)
    assert log_odds() == 0


def test_compiled_code_that_differs_from_plain_python_is_refused(monkeypatch):
    class Edited(OneWeight):
        def weigh(self, x, evidence):
            evidence[0] = 7 * self.pull

    code, lines = Edited.weigh._source_lines
    Edited.weigh._source_lines = code, [line.replace("7", "8") for line in lines]
    with pytest.raises(fp.InputError, match="differs from the same steps in plain Python"):
        Edited().log_likelihood(random_trials(1), {"pull": 1})


def test_a_learner_without_source_runs_as_plain_python():
    namespace, trials = {"OneWeight": OneWeight}, random_trials(1)
    exec("class Typed(OneWeight):\n def weigh(s, x, e): e[0] = max(s.pull, 0)", namespace)
    with pytest.warns(fp.SlowLearnerWarning, match="file or a notebook"):
        found = namespace["Typed"]().log_likelihood(trials, {"pull": [-1, 2]})
    assert_allclose(found, Choosing().log_likelihood(trials, {"pull": [-1, 2]}))


def test_a_notebooks_learner_reaches_a_worker_that_lacks_its_source(monkeypatch):
    import linecache

    import cloudpickle

    cell = (
        "import fastproto as fp\n"
        "def squash(v): return v / (1 + abs(v))\n"
        "class Cell(fp.StepLearner):\n"
        "    name, parameters = 'cell', (fp.Parameter('pull', fp.Normal(0, 1)),)\n"
        "    def weigh(self, x, evidence): evidence[0] = squash(self.pull)\n"
    )
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, cell.splitlines(True), "<cell>"))
    exec(compile(cell, "<cell>", "exec"), namespace := {"__name__": "__main__"})
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).explain())"
    sent = cloudpickle.dumps(namespace["Cell"]())
    done = subprocess.run(
        [sys.executable, "-c", script], input=sent, capture_output=True, check=True
    )
    assert b"on lanes" in done.stdout


def test_a_used_learner_pickles_and_its_fit_is_saved(tmp_path):
    model, trials = Everything(sharpness=2.0), random_trials(1, categories=3)
    values = draw(model, trials, 1)
    expected = model.score(trials, values, 3)
    assert (pickle.loads(pickle.dumps(model)).score(trials, values, 3) == expected).all()
    assert (Everything().score(trials, values, 3) != expected).all()
    fit = fp.fit(Kalman(), fp.simulate(Kalman(), seed=1), seed=1)
    fit.save(tmp_path / "fit.nc")
    assert fp.load(tmp_path / "fit.nc").model == Kalman()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"state": {"a": ("categories",)}}, "Each axis of the state 'a'"),
        ({"state": {"pull": ()}}, "'pull' is taken"),
        ({"parameters": fp.Parameter("pull", fp.Normal())}, "tuple of fp.Parameter"),
    ],
)
def test_wrong_declarations_are_named(members, message):
    with pytest.raises(fp.InputError, match=message):
        fp.simulate(type("Wrong", (Choosing,), members)())


@dataclass(frozen=True, kw_only=True)
class WholeArray(fp.Learner):
    name = "whole array"

    column: str = "feedback"
    lag: int = 1
    flat: bool = False

    def declare_own(self, layout):
        return [fp.Parameter("pull", fp.Normal(0, 1))]

    def evidence(self, trials, values, n):
        last = np.where(
            trials.position < self.lag, -1, np.roll(trials.column(self.column), self.lag)
        )
        found = values["pull"][trials.owner].T[:, :, None] * (last[:, None] == np.arange(2))
        return found[0] if self.flat else found


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lag": 0}, "had not yet seen"),
        ({"lag": -3}, "had not yet seen"),
        ({"column": "response"}, "reads the responses"),
        ({"flat": True}, r"shape \[n, N, K\]"),
    ],
)
def test_a_whole_array_learner_may_not_look_ahead(options, message):
    trials = fp.simulate(WholeArray(), n=2, seed=1)
    with pytest.raises(fp.InputError, match=message):
        fp.fit(WholeArray(**options), trials)
    with pytest.raises(fp.InputError, match=message):
        fp.simulate(WholeArray(**options))


def test_a_whole_array_learners_own_bias_is_not_taken_for_the_option():
    class Biased(WholeArray):
        def declare_own(self, layout):
            return [*super().declare_own(layout), fp.Parameter("bias", fp.Normal(0, 1))]

    assert WholeArray(bias=True, depends_on={"bias": "part"}).follows_conditions
    assert not Biased(depends_on={"bias": "part"}).follows_conditions
