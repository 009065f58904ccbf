"""`depends_on` against oracles that work out each trial's parameters by hand."""

import gc
import json
import pickle
import tracemalloc
import weakref
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, softmax
from scipy.stats import norm

import fastproto as fp
from fastproto.kernels.lanes import WIDE
from fastproto.kernels.streams import Streams
from fastproto.models.effects import conditioned
from fastproto.models.effects.conditioned import shift_table
from fastproto.models.population import Population
from fastproto.models.specs import model_from_spec, model_spec
from fastproto.models.supports import Differences
from tests.support.cases import random_trials

SHIFTED = {
    "log_r": 0.2,
    "log_q": -2.0,
    "lapse": 0.1,
    "w": [0.7, 0.3],
    "log_r_part_b_vs_a": 0.8,
    "log_r_part_c_vs_a": -0.5,
    "lapse_part_b_vs_a": 1.0,
    "lapse_part_c_vs_a": 0.3,
    "w_part": [-0.6, 0.6, 0.2, -0.2],
}
BY_PART = fp.Prototype(
    lapse=True, attention=True, depends_on={"r": "part", "lapse": "part", "w": "part"}
)


def study(*, series, counts=(30, 24, 36)):
    """Parts a, b, c and then a again, which the last subject takes in another order."""
    trials = random_trials(3, counts=counts, categories=3)
    quarter = trials.position * 4 // trials.counts[trials.owner]
    part = np.array(list("abcacba"))[quarter + 2 * (trials.owner == len(counts) - 1)]
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {
            "part": part,
            "load": rng.choice(["high", "low"], len(trials)),
            "dose": rng.gamma(2, size=len(trials)),
            "room": trials.owner % 2,
        }
    )
    restart = trials.restart | (series & (np.diff(quarter, prepend=-1) != 0))
    return replace(trials, table=table, restart=restart, rt=rng.lognormal(size=len(trials)))


def by_part(trials, name):
    """[N, ...] a parameter's shift on each row, relative to the average of the three parts."""
    pairs = SHIFTED.get(f"{name}_part") or [SHIFTED[f"{name}_part_{x}_vs_a"] for x in "bc"]
    b, c = np.reshape(pairs, (2, -1)).squeeze()
    return np.array([{"a": 0 * b, "b": b, "c": c}[x] - (b + c) / 3 for x in trials.table["part"]])


def prototype_probabilities(trials):
    r = np.exp(SHIFTED["log_r"] + by_part(trials, "log_r"))
    lapse = expit(logit(SHIFTED["lapse"]) + by_part(trials, "lapse"))
    w = 2 * softmax(np.log(SHIFTED["w"]) + by_part(trials, "w"), axis=1)
    found = []
    for t, (x, c) in enumerate(zip(trials.features, trials.feedback, strict=True)):
        if trials.restart[t]:
            mean, variance = np.full((3, 2), 2.5), np.full(3, 10.0)
        variance += np.exp(SHIFTED["log_q"])
        sd = np.sqrt(variance + r[t])[:, None]
        p = softmax(norm.logpdf(x * w[t], mean * w[t], sd).sum(axis=1))
        found.append((1 - lapse[t]) * p + lapse[t] / 3)
        if c >= 0:
            gain = variance[c] / (variance[c] + r[t])
            mean[c] += gain * (x - mean[c])
            variance[c] *= 1 - gain
    return np.array(found)


@pytest.mark.parametrize("series", [True, False], ids=["between series", "within a series"])
def test_the_prototype_follows_its_conditions_in_every_output(series):
    trials = study(series=series)
    model, p = BY_PART.resolve(trials), prototype_probabilities(trials)
    answered, rows = trials.response >= 0, np.arange(len(trials))
    terms = np.log(p[rows, trials.response]) * answered
    assert_allclose(BY_PART.log_likelihood(trials, SHIFTED, pointwise=True)[0], terms, atol=1e-9)
    totals = model.log_likelihood(trials, SHIFTED, by_subject=True)[0]
    assert_allclose(totals, np.bincount(trials.owner, terms), atol=1e-9)

    values, n = model.read_params(trials, SHIFTED)
    assert_allclose(model.bind(trials).probabilities(values, n)[0], p, atol=1e-9)
    assert_allclose(model.bind(trials).predictions(values, n)["p_2"][0], p[:, 2], atol=1e-9)
    assert_allclose(model.bind(trials).regressors(values, n)["p_1"][0], p[:, 1], atol=1e-9)
    assert_allclose(
        model.bind(trials).over_guessing(values, n)[0], terms + np.log(3) * answered, atol=1e-9
    )
    through = model.bind(trials).cumulative(values, n)["response"].through[0]
    assert_allclose(through[answered], p.cumsum(1)[rows, trials.response][answered])

    copies = trials.take(np.tile(np.arange(3), 1500))
    each, _ = model.read_params(copies, SHIFTED)
    again = model.bind(copies).replay(each, Streams.from_seed(1, 4500)).response.reshape(1500, -1)
    assert_array_equal(again >= 0, np.broadcast_to(answered, again.shape))
    z = ((again == 0) - p[:, 0])[:, answered] / np.sqrt(p[:, 0] * (1 - p[:, 0]))[answered]
    assert np.abs(z.mean(axis=0)).max() < 5 / 1500**0.5
    assert np.abs(np.corrcoef(z.T) - np.eye(z.shape[1])).max() < 0.2


@dataclass(frozen=True, kw_only=True)
class Times(fp.Model):
    """A model of independent trials that does not handle conditions itself."""

    name = "times by condition"
    needs = ("rt",)

    def declare(self, layout):
        return [fp.Parameter("mu", fp.Normal(0, 1)), fp.Parameter("sigma", fp.HalfNormal(1))]

    def score_trials(self, trials, values, n):
        mu, sigma = (values[name][trials.owner].T for name in ("mu", "sigma"))
        return norm.logpdf(np.log(trials.rt), mu, sigma)

    def generate(self, task, values, streams):
        return self.replay(task.draw(streams), values, streams)

    def replay(self, trials, values, streams):
        z = streams.normal(trials.counts.max())[trials.owner, trials.position]
        mu, sigma = (values[name][trials.owner, 0] for name in ("mu", "sigma"))
        return replace(trials, rt=np.exp(mu + sigma * z))


CROSSED = Times(depends_on={"mu": "load*dose", "sigma": "trial"})
SLOPES = {
    "mu": 0.1,
    "sigma": 0.8,
    "mu_load_low_vs_high": 0.5,
    "mu_dose": -0.3,
    "mu_load_low_vs_high_by_dose": 0.7,
    "sigma_trial": 0.2,
}


def standard(x):
    return (np.asarray(x) - np.mean(x)) / np.std(x)


def crossed_terms(trials):
    low, dose = (trials.table["load"] == "low") - 0.5, standard(trials.table["dose"])
    mu = 0.1 + 0.5 * low - 0.3 * dose + 0.7 * low * dose
    return norm.logpdf(np.log(trials.rt), mu, 0.8 * np.exp(0.2 * standard(trials.position)))


def test_a_model_of_independent_trials_follows_numbers_and_interactions():
    trials = study(series=False)
    model, terms = CROSSED.resolve(trials), crossed_terms(trials)
    assert_allclose(model.log_likelihood(trials, SLOPES, pointwise=True)[0], terms)
    # A subset keeps the scale of the whole.
    assert_allclose(model.log_likelihood(trials.take([1]).head(5), SLOPES), terms[30:35].sum())
    assert not np.allclose(CROSSED.log_likelihood(trials.take([1]), SLOPES), terms[30:54].sum())


def test_the_table_for_stan_gives_the_same_terms():
    trials = study(series=False)
    model = replace(CROSSED, fixed={"mu_dose": -0.3}).resolve(trials)
    space, table = model.space(trials.layout), shift_table(model, trials)
    theta = space.unconstrain({name: np.array(x) for name, x in SLOPES.items()})
    u = np.tile(theta, (len(trials), 1))
    for x, target, source, fixed in zip(table.design.T, *table[1:], strict=True):
        u[:, target] += x * (theta[source] if source >= 0 else fixed)
    assert -1 in table.source
    assert_allclose(norm.logpdf(np.log(trials.rt), u[:, 0], np.exp(u[:, 1])), crossed_terms(trials))


@pytest.mark.parametrize("model", [CROSSED, BY_PART], ids=["pieces", "carried on"])
def test_blocks_of_subjects_and_values_change_nothing(model, monkeypatch):
    trials = study(series=False)
    model = model.resolve(trials)
    n = 3 * len(WIDE)
    values = model.space(trials.layout).probes(3, n)
    whole = model.bind(trials).score(values, n), model.bind(trials).score_trials(values, n)
    monkeypatch.setattr(conditioned, "BLOCK_CELLS", 100)
    assert_allclose(model.bind(trials).score(values, n), whole[0], rtol=1e-12)
    assert_allclose(model.bind(trials).score_trials(values, n), whole[1], atol=1e-12)
    assert len(model.bind(trials)._subject_blocks) == 3


def test_each_subject_alone_is_scored_by_the_same_unshifted_model(monkeypatch):
    """Each new learner reads its source again, which took most of a predictive check's time."""
    trials = study(series=True)
    model, made = BY_PART.resolve(trials), []
    monkeypatch.setattr(fp.Prototype, "__post_init__", lambda self: made.append(self))
    for j in range(3):
        one = trials.take([j])
        model.bind(one).score(*model.read_params(one, SHIFTED))
    assert len(made) == 1


def test_memory_does_not_grow_with_trials_times_values():
    trials = study(series=False, counts=(500,) * 4)
    model = CROSSED.resolve(trials)
    values = model.space(trials.layout).probes(4, 1024)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conditioned, "BLOCK_CELLS", 2**16)
        tracemalloc.start()
        model.bind(replace(trials)).score(values, 1024)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8 * len(trials) * 1024 / 2
    kept = weakref.ref(trials)
    del trials
    gc.collect()
    assert kept() is None


@dataclass(frozen=True, kw_only=True)
class Sticky(fp.Learner):
    name = "sticky by condition"

    def declare_own(self, layout):
        return [fp.Parameter("pull", fp.Normal(0, 1))]

    def evidence(self, trials, values, n):
        last = np.where(trials.restart, -1, np.roll(trials.feedback, 1))
        return values["pull"][trials.owner].T[:, :, None] * (last[:, None] == np.arange(3))


@dataclass(frozen=True, kw_only=True)
class Practice(Times):
    name = "practice by condition"

    def score_trials(self, trials, values, n):
        faster = replace(trials, rt=trials.rt * (1 + trials.position))
        return super().score_trials(faster, values, n)


def test_a_cut_that_would_change_the_likelihood_is_refused():
    model, trials = Sticky(depends_on={"pull": "part"}), study(series=True)
    params = {"pull": 1.0, "pull_part_b_vs_a": 0.0, "pull_part_c_vs_a": 0.0}
    assert_allclose(
        model.log_likelihood(trials, params), Sticky().log_likelihood(trials, {"pull": 1})
    )
    with pytest.raises(fp.InputError, match=r"cannot carry that across.*StepLearner"):
        model.resolve(study(series=False))
    with pytest.raises(fp.InputError, match="cannot carry"):
        model.resolve(trials).log_likelihood(study(series=False), params)
    with pytest.raises(fp.InputError, match="depend on earlier ones"):
        Practice(depends_on={"mu": "part"}).resolve(trials)


def test_simulated_shifts_are_recovered_and_can_be_handed_back():
    block = fp.Task.kruschke(blocks=50)
    a, b, c = (block.replace(conditions={"part": name}) for name in "abc")
    model = Times(depends_on={"mu": "part"})
    params = {"mu": 0.0, "sigma": 0.5, "mu_part_b_vs_a": 1.0, "mu_part_c_vs_a": -0.5}
    trials = fp.simulate(model, a.then(b).then(c), params=params, seed=1)
    means = pd.Series(np.log(trials.rt)).groupby(trials.table["part"]).mean()
    assert_allclose(means, np.array([0, 1, -0.5]) - 0.5 / 3, atol=0.1)

    found = fp.fit(model, trials, seed=1).summary().set_index("parameter")
    truth = pd.Series(params | {"mu_part_c_vs_b": -1.5})
    assert (abs(found["mean"] - truth) < 4 * found["sd"]).all()
    assert_allclose(found.loc[truth.index[2:], "sd"], 0.5 * (2 / 400) ** 0.5, rtol=0.15)

    assert model.log_likelihood(trials, trials.truth) == model.log_likelihood(trials, params)
    with pytest.raises(fp.InputError, match="mu_part_c_vs_b follows from"):
        model.log_likelihood(trials, params | {"mu_part_c_vs_b": 0.0})


def test_a_shift_is_an_ordinary_parameter():
    trials = study(series=True)
    priors = {"effect_log_r": fp.Normal(0, 2), "log_r_dose": fp.Normal(1, 3)}
    model = fp.Prototype(depends_on={"log_r": ["part", "dose"]}, priors=priors).resolve(trials)
    space = model.space(trials.layout)
    assert [p.prior for p in space.parameters[2:]] == [fp.Normal(0, 2), fp.Normal(1, 3)]
    assert space.shift_rows == [
        f"log_r_{x}" for x in ("part_b_vs_a", "part_c_vs_a", "dose", "part_c_vs_b")
    ]
    stored = json.loads(json.dumps(model_spec(model, trials.layout)))
    assert model_from_spec(stored, layout=trials.layout) == model
    assert pickle.loads(pickle.dumps(model)).space(trials.layout).dimension == 5

    none = replace(model, priors={}, fixed=dict.fromkeys(space.shift_rows[:3], 0))
    params = {"r": 1.0, "q": 0.0}
    assert_allclose(
        none.log_likelihood(trials, params), fp.Prototype().log_likelihood(trials, params)
    )


def pooled_density(order, cells, sd):
    """Of three subjects, whose shifts are `cells[J, part, load, feature]` about half of those."""
    trials = study(series=False)
    table = trials.table.assign(
        part=pd.Categorical(trials.table["part"], list(order), ordered=True)
    )
    trials = replace(trials, table=table)
    model = fp.Prototype(attention=True, depends_on={"w": "part*load"}).resolve(trials)
    population = Population(model, trials)
    cells = cells[:, ["abc".index(x) for x in order]]
    by_part = cells[:, 1:] - cells[:, :1]
    values = {"log_r": np.zeros(3), "log_q": np.zeros(3), "w": np.full((3, 2), 0.5)}
    values["w_part"] = by_part.mean(axis=2).reshape(3, -1)
    values["w_load_low_vs_high"] = np.diff(cells, axis=2).mean(axis=(1, 2))
    values["w_part_by_load"] = np.diff(by_part, axis=2).reshape(3, -1)
    theta = population.space.unconstrain(values)
    covariance, mean = population.covariance, theta[:1] / 2
    spherical = covariance.unconstrain(np.full(len(covariance.sd_names), sd), np.empty(0))
    total = population.log_prior(population.join(mean, spherical))
    total += norm.logpdf(theta, mean, sd).sum()
    return total + model.bind(trials).likelihood(theta[:, None]).sum(), covariance.sd_names


def test_no_density_depends_on_which_group_comes_first(monkeypatch):
    cells = np.random.default_rng(1).normal(size=(3, 3, 2, 1)) * [1, -1]
    (first, names), *others = (pooled_density(x, cells, 0.7) for x in ("abc", "bca", "cba"))
    assert_allclose([density for density, _ in others], first)
    assert names[3:] == [f"w_{x}" for x in ("part", "load_low_vs_high", "part_by_load")]

    monkeypatch.setattr(Differences, "mixing", np.eye(2))  # independent shifts from the first
    assert abs(pooled_density("abc", cells, 0.7)[0] - pooled_density("bca", cells, 0.7)[0]) > 1


def test_every_pair_of_groups_has_the_effect_prior():
    trials = study(series=False)
    model = fp.Prototype(depends_on={"log_r": "part*load"}).resolve(trials)
    space = model.space(trials.layout)
    rows = space.flatten(space.constrain(space.prior_points))
    assert len(space.shift_rows) == 7
    assert_allclose([rows[name].std() for name in space.shift_rows], 0.5, rtol=0.01)
    with pytest.raises(fp.InputError, match="mean must be 0"):
        replace(model, priors={"log_r_part": fp.Normal(1, 1)}).resolve(trials)


@pytest.mark.parametrize(("shifts", "null"), [([1, 0], "c_vs_a"), ([0.3, 0.3], "c_vs_b")])
def test_a_population_with_no_difference_has_exactly_none_and_can_be_handed_back(shifts, null):
    task = fp.Task.kruschke(blocks=3, conditions={"part": list("abc")})
    model, options = Times(depends_on={"mu": "part"}), {"n": 3, "pooling": "partial", "seed": 1}
    truth = fp.simulate(
        model, task, params={"pop_mu_part_mean": shifts}, **options
    ).population_truth
    assert [name for name, x in truth.items() if x == 0] == [f"pop_mu_part_{null}_mean"]
    again = fp.simulate(model, task, params=truth, **options | {"seed": 2}).population_truth
    assert again == pytest.approx(truth)


def test_the_first_cutpoint_shifts_on_its_own_scale_in_every_pair():
    task = fp.Task.without_stimuli(trials=30, conditions={"part": list("abc")})
    model = fp.Confidence(levels=3, depends_on={"cutpoint": "part"})
    table = fp.fit(model, fp.simulate(model, task, seed=1), seed=1).group_summary()
    shifts = table[table["parameter"].str.contains("_vs_")]
    assert shifts["scale"].tolist() == ["", "log gap"] * 3


def test_an_ordered_categorical_of_numbers_is_groups():
    trials = study(series=False)
    number = trials.table["part"].map({"a": 1, "b": 2, "c": 3})
    table = trials.table.assign(part=pd.Categorical(number, [2, 1, 3], ordered=True))
    model = Times(depends_on={"mu": "part"}).resolve(replace(trials, table=table))
    assert model.space(trials.layout).shift_rows[:2] == ["mu_part_1_vs_2", "mu_part_3_vs_2"]


def test_an_ordered_categorical_says_which_group_comes_first():
    frame = study(series=False).to_frame()
    names = np.where(frame["trial"] > 10, "post", "pre")
    columns = {"features": ["x0", "x1"], "subject": "subject", "rt": "rt"}
    for when, shift in [
        (names, "mu_when_pre_vs_post"),
        (pd.Categorical(names, ["pre", "mid", "post"], ordered=True), "mu_when_post_vs_pre"),
    ]:
        trials = fp.read_trials(frame[["x0", "x1", "subject", "rt"]].assign(when=when), **columns)
        model = Times(depends_on={"mu": "when"}).resolve(trials)
        assert model.space(trials.layout).shift_rows == [shift]
        sign = 1 if shift.endswith("pre") else -1
        terms = model.log_likelihood(trials, {"mu": 0, "sigma": 1, shift: sign}, pointwise=True)
        assert_allclose(terms[0], norm.logpdf(np.log(trials.rt), (names == "post") - 0.5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depends_on": 3}, "a column or a list of them"),
        ({"depends_on": {"log_r": 3}}, "a column or a list"),
        ({"depends_on": {"log_s": "part"}}, "names 'log_s'; this model has: log_r, log_q"),
        ({"depends_on": {"log_r": "part", "r": "load"}}, "both log_r and r"),
        ({"depends_on": {"log_r": "gone"}}, "got 'gone'. Choose from: part"),
        ({"depends_on": {"log_r": "part*"}}, "joined by"),
        ({"depends_on": {"log_r": "room"}}, "only between subjects.*covariates="),
        ({"depends_on": {"log_r": "correct"}}, "own accuracy"),
        ({"depends_on": {"log_r": "key"}}, "own response"),
        ({"depends_on": {"log_r": ["part", "stage"]}}, "'stage' of log_r is confounded"),
        ({"depends_on": {"log_r": "gap"}}, "trial 3 of subject 2"),
        ({"depends_on": {"log_r": "trial:group*part"}}, "limited to 64 effects"),
        (
            {"depends_on": {"r": "part"}, "fixed": {"log_r_part_b_vs_a": 0}},
            "only part of the vector log_r_part. Give log_r_part_c_vs_a as well",
        ),
        ({"depends_on": {"q": "part"}, "fixed": {"q": 0}}, "both fixed and in depends_on"),
    ],
)
def test_mistakes_are_explained(options, message):
    trials = study(series=True)
    table = trials.table.assign(
        key=np.array(list("fgh-"))[trials.response],
        stage=trials.table["part"] == "b",
        gap=trials.table["dose"].mask(np.arange(len(trials)) == 32),
    )
    with pytest.raises(fp.InputError, match=message):
        fp.Prototype(**options).resolve(replace(trials, table=table))
