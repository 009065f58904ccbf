"""The compiler computes what plain Python does, in every back end."""

import linecache
import math
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastproto as fp
from fastproto.compiler import ir
from fastproto.compiler.backends.stan.helpers import HELPERS
from fastproto.compiler.frontend import source
from fastproto.compiler.operations import EACH_LANE, OPERATIONS, form_for
from fastproto.compiler.passes.similarity import Stimuli
from fastproto.compiler.verify import verify
from fastproto.inference.stan.cmdstan import programs_folder
from fastproto.models.learners import agreement
from fastproto.models.learners.runner import Compiled, Interpreted
from fastproto.models.stan.translation import response_rule_include
from tests.support import random_learners as fuzz
from tests.support.cases import make_trials, random_trials
from tests.support.step_learners import Semantics

pytestmark = pytest.mark.filterwarnings("error::fastproto.SlowLearnerWarning")
EXEMPLARS = fuzz.exemplar_learners(1, 30)
IN_NUMBA = [*fuzz.COMPILED, EXEMPLARS[1]]


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_has_a_form_in_every_back_end(name):
    op = OPERATIONS[name]
    operands = [f"<{i}>" for i in range(op.signature.index(">"))]
    forms = [form_for(x, kind) for x in (op.scalar, op.simd, op.stan) for kind in ir.Type]
    for form in set(forms) - {EACH_LANE}:
        assert all(x in form.format(*operands) for x in operands)
        assert not form.startswith("fp_") or form.partition("(")[0] in HELPERS


def expected(model):
    trials, theta = fuzz.case(model, 1)
    p = fuzz.in_python(model, trials, theta)
    assert p.count() > p.size / 2
    return trials, theta, p


def test_the_random_learners_use_every_operation():
    programs = [Compiled(x, expected(x)[0].layout).simd.program for x in IN_NUMBA]
    assert set().union(*map(fuzz.operations_in, programs)) == OPERATIONS.keys()


@pytest.mark.parametrize("backend", ["simd", "scalar"])
@pytest.mark.parametrize("model", IN_NUMBA, ids=lambda x: x.name)
def test_numba_agrees_with_python_on_random_learners(model, backend):
    trials, theta, p = expected(model)
    assert fuzz.largest_difference(p, fuzz.in_numba(model, trials, theta, backend)) < 1e-8


def interpreted_differences(models):
    for model in models:
        trials, theta = fuzz.case(model, 2, n=1)
        p = fuzz.in_python(model, trials, theta)
        yield fuzz.largest_difference(p, fuzz.in_ir(model, trials, theta))


def test_the_front_end_and_the_passes_agree_with_python_on_more_of_them():
    assert max(interpreted_differences(fuzz.random_learners(2, 25, 2))) < 1e-8


def test_every_library_function_and_statement_agrees_with_python():
    assert max(interpreted_differences(fuzz.Dealer(3).every_template("all"))) < 1e-8


def test_the_passes_over_stored_stimuli_agree_with_python():
    assert max(interpreted_differences(EXEMPLARS)) < 1e-8


def test_those_learners_exercise_every_pass():
    layout = fuzz.case(EXEMPLARS[0], 1)[0].layout
    programs = [Compiled(x, layout).simd.program for x in EXEMPLARS]
    made = {x.name for program in programs for x in program.symbols}
    assert {"scale", "sums", "table", "factors", "weighted", "products"} <= made
    assert "hoisted" in {x.name for program in programs for x in program.buffers(ir.Role.CACHE)}


def test_factors_that_overflow_do_not_spoil_a_finite_similarity():
    class Opposed(fp.StepLearner):
        name, state = "opposed", {"slope": ("feature",)}
        parameters = (fp.Parameter("a", fp.Normal(0, 1)),)

        def weigh(self, x, evidence):
            self.slope[:] = self.a * np.array([1.0, -1.001, -0.001])
            for e in range(self.n_stimuli):
                evidence[0] += min(math.exp(self.slope @ abs(self.stimuli[e] - x)), 2.0) / 8

    corners = np.arange(8)[:, None] >> np.arange(3) & 1
    trials = make_trials(corners, np.full(8, -1), np.arange(8) % 3, categories=3)
    found = fuzz.in_ir(Opposed(), trials, np.array([[[900.0]]]))
    exponents = abs(corners[-1] - corners) @ [900, -900.9, -0.9]
    odds = np.exp(np.exp(np.minimum(exponents, np.log(2))).sum() / 8)
    assert_allclose(found[0, -1, 0], odds / (odds + 2), rtol=1e-9)


@pytest.mark.parametrize("features", [2, 5])
def test_weighted_factors_that_overflow_do_not_spoil_a_finite_sum(features):
    class Heavy(fp.StepLearner):
        name, state = "heavy", {"strength": ("stimulus", "category")}
        parameters = (fp.Parameter("a", fp.Normal(0, 1)),)

        def weigh(self, x, evidence):
            total = np.zeros(3)
            for e in range(self.n_stimuli):
                total += math.exp(-self.a * np.sum(abs(self.stimuli[e] - x))) * self.strength[e]
            evidence[:] = np.tanh(1e-280 * total)

        def learn(self, x, category):
            self.strength[self.stimulus, category] += 1e280

    rng = np.random.default_rng(1)
    stimuli = rng.integers(4, size=(20, features)) / 50  # with ties in every feature
    stimuli[:, 0] += 2 + np.arange(20) % 10 / 50
    stimuli[0, 0] = 0  # the factors are relative to this stimulus, and reach 1e40
    trials = make_trials(stimuli, *rng.integers(3, size=(2, 20)), categories=3)
    theta = np.array([[[1.0], [45.0]]])
    expected = fuzz.in_python(Heavy(), trials, theta)
    assert expected.count() == expected.size
    assert_allclose(fuzz.in_ir(Heavy(), trials, theta), expected, rtol=1e-9)


def test_lanes_share_their_index_in_a_backward_loop_of_their_own_length():
    class Backward(fp.StepLearner):
        name, state = "backward", {"trace": ("trial",)}
        parameters = (fp.Parameter("a", fp.Normal(0, 1)),)

        def learn(self, x, category):
            self.trace[self.trial] = self.a * x[0]

        def weigh(self, x, evidence):
            span = min(int(abs(3 * self.a)), self.trial)
            for t in reversed(range(span)):
                evidence[0] = evidence[0] / 2 + math.tanh(self.trace[t])
            for t in range(span, 0, -1):
                evidence[1] = evidence[1] / 3 + math.tanh(self.trace[t])

    assert max(interpreted_differences([Backward()])) < 1e-8
    layout = fuzz.case(Backward(), 1)[0].layout
    assert "gather" not in Compiled(Backward(), layout).simd.source.text


def test_they_reveal_a_table_that_takes_every_similarity_for_symmetric(monkeypatch):
    monkeypatch.setattr(Stimuli, "reads_only_differences", lambda *_: True)
    assert any(x > 1e-4 for x in interpreted_differences(EXEMPLARS))


def test_a_planted_miscompilation_is_found(monkeypatch):
    def weigh(self, x, evidence):
        evidence[0] = self.b % 0.7

    model = type("Remainder", (type(fuzz.COMPILED[0]),), {"weigh": weigh})()
    trials, theta = fuzz.case(model, 1)
    monkeypatch.setitem(OPERATIONS, "mod", OPERATIONS["mod"]._replace(scalar="np.fmod({}, {})"))
    found = fuzz.in_numba(model, trials, theta, "scalar")
    assert fuzz.largest_difference(fuzz.in_python(model, trials, theta), found) > 0.01


def test_the_random_learners_reveal_a_pass_that_forgets_its_masks(monkeypatch):
    monkeypatch.setattr(
        "fastproto.compiler.passes.predication.scope_depths",
        lambda block: dict.fromkeys(ir.scope_depths(block), 99),
    )
    assert any(x > 1e-4 for x in interpreted_differences(fuzz.random_learners(2, 25, 2)))


@pytest.mark.parametrize("backend", ["simd", "scalar"])
def test_python_semantics_hold_cell_by_cell(backend):
    model, trials = Semantics(), random_trials(1, counts=(14,), categories=3, messy=False)
    values, runner = {"rate": np.array([[0.2, 0.7]])}, Compiled(model, trials.layout)
    code = getattr(runner, backend)
    out = runner.run(
        code, trials, values, 2, (0,) * (4 if backend == "simd" else 1), "probabilities", "state"
    )
    found = code.state(out.own, out.shared)["found"]
    assert_allclose(
        found, Interpreted(model, trials.layout).trace(trials, values, 2)[1]["found"], 1e-12
    )
    assert (found[..., [1, 2, 6, 7]] == [1.75, 1, 8, 0]).all()


@dataclass(frozen=True, kw_only=True)
class Late(fp.StepLearner):
    """Each fault is on one late trial. The option is real, so all share one compiled kernel."""

    name = "late"
    parameters = (fp.Parameter("pull", fp.Normal(0, 1)),)
    fault: float = 0.0

    def weigh(self, x, evidence):
        if self.fault != 1 or self.trial != 150:
            gain = self.pull
        evidence[0] = gain + (7 // (self.trial - 150) if self.fault == 2 else 0)
        if self.fault == 3 and self.pull > 5:
            evidence[1] = x[int(self.pull)]
        if self.fault == 4 and x[0] == 99:
            above, below = x[0] > 0, x[1] < 99
            evidence[1] = above + below


@pytest.mark.parametrize(
    ("fault", "words"),
    [(1, "gain is read before it is set"), (2, "divided by zero"), (3, "out of range")],
)
def test_what_fails_in_python_fails_in_compiled_code(fault, words):
    trials, model = random_trials(1, counts=(200,), messy=False), Late(fault=float(fault))
    runner = Compiled(model, trials.layout)
    runner.run(runner.simd, trials.head(150), {"pull": np.array([[0.0, 4.0]])}, 2, (0,) * 4)
    with pytest.raises(fp.InputError, match=rf"(?s){words}.*test_compiler.py, line"):
        runner.run(runner.simd, trials, {"pull": np.array([[0.0, 6.0]])}, 2, (0,) * 4)


def test_the_comparison_with_python_reaches_the_last_trial_of_the_last_subject():
    trials = random_trials(2, counts=(300,) * 20, messy=False)
    trials.stimuli[trials.stimulus[-1], 0] = 99
    with pytest.raises(fp.InputError, match=r"differs .* trial 300 of subject 20"):
        Late(fault=4.0).log_likelihood(trials, {"pull": 1})


def test_trials_are_compared_only_once(monkeypatch):
    trials, model = random_trials(3, counts=(90, 80, 70)), Late()
    model.log_likelihood(trials, {"pull": 1})
    monkeypatch.setattr(agreement, "_compare", lambda *_: pytest.fail("compared again"))
    for same in (trials, trials.select(2), trials.head(30)):
        Late().log_likelihood(same, {"pull": 1})


def test_chaos_is_not_taken_for_a_miscompilation():
    class Logistic(fp.StepLearner):
        name, state, parameters = "logistic", {"level": ()}, (fp.Parameter("a", fp.Beta(9, 9)),)

        def weigh(self, x, evidence):
            level = self.level if self.trial else self.a
            self.level = evidence[0] = math.exp(math.log(3.99 * level * (1 - level)))

    trials, values = random_trials(1, counts=(200,), messy=False), {"a": np.array([[0.3]])}
    found = Logistic().probabilities(trials, values, 1)
    assert (
        abs(found - Interpreted(Logistic(), trials.layout).trace(trials, values, 1)[0]).max() > 0.01
    )


def test_the_verifier_refuses_an_ill_formed_program():
    real, line = ir.Var("y", ir.Type.REAL, 1), ir.Line()
    for value in (ir.ONE, real, ir.Apply("exp", (ir.ONE,), ir.Type.REAL)):
        with pytest.raises(AssertionError, match="The compiler made"):
            verify(ir.Program({"weigh": (ir.Assign(real, value, line),)}))
    verify(ir.Program({"weigh": (ir.Assign(real, ir.const(1.0), line),)}))


def test_source_is_found_where_only_the_function_leads_to_it(monkeypatch):
    """As in the REPL of Python 3.13."""
    lookup = source.inspect.getsourcelines

    def getsourcelines(x):
        if not callable(x):
            raise OSError
        return lookup(x)

    monkeypatch.setattr(source.inspect, "getsourcelines", getsourcelines)
    monkeypatch.setitem(linecache.cache, "<repl>", (0, None, ["def f(): pass\n"], "<repl>"))
    exec(compile("def f(): pass", "<repl>", "exec"), names := {"__name__": __name__})
    assert source.parse(names["f"]).tree.name == "f"


def test_stan_includes_the_present_response_rule():
    """If this fails, run scripts/write_response_rule.py."""
    path = programs_folder() / "include" / "response_rule.stan"
    assert path.read_text("utf-8") == response_rule_include()


@dataclass(frozen=True, kw_only=True)
class Threshold(fp.StepLearner):
    """The rate falls by `drop` when the error is small, and by `bend` for each unit below that."""

    name = "threshold"
    parameters = (fp.Parameter("rate", fp.Beta(2, 4)), fp.Parameter("limit", fp.Beta(4, 2)))
    state = {"mean": ("category", "feature")}
    drop: float = 0.0
    bend: float = 0.0

    def weigh(self, x, evidence):
        evidence[:] = -((x - 2.5 - self.mean) ** 2).sum(axis=1) / 4

    def learn(self, x, category):
        error, rate = x - 2.5 - self.mean[category], self.rate
        if abs(error[0]) < self.limit:
            rate *= 1 - self.drop - self.bend * (self.limit - abs(error[0]))
        self.mean[category] += rate * error


@pytest.mark.parametrize(
    ("options", "jumps"), [({"drop": 0.5}, True), ({"drop": 0.01}, True), ({"bend": 0.9}, False)]
)
def test_a_branch_is_a_jump_only_if_the_likelihood_jumps_there(options, jumps):
    trials, model = random_trials(1, counts=(130,)), Threshold(**options)
    assert "if abs(error[0]) < self.limit" in model.explain(trials)
    assert model.bind(trials).has_jumps == jumps


def test_a_jump_that_was_found_keeps_stan_from_sampling():
    with pytest.raises(fp.InputError, match="likelihood jumps"):
        fp.fit(Threshold(drop=0.5), random_trials(1, counts=(130,)), sampler="stan")


def test_a_declaration_overrides_the_search_and_smooth_code_needs_none():
    trials, declared = random_trials(1), type("Smooth", (Threshold,), {"has_jumps": False})
    assert not declared(drop=0.5).bind(trials).has_jumps
    assert not type("Own", (fp.Alcove,), {})().possible_jumps(trials.layout)


def test_a_class_method_does_not_make_the_program_look_stale():
    class Scaled(Late):
        @classmethod
        def scale(cls, value):
            return 2 * value

        def weigh(self, x, evidence):
            evidence[0] = self.scale(self.pull)

    model, layout = Scaled(), random_trials(1).layout
    assert model._runner(layout) is model._runner(layout)
