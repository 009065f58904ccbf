"""The page: its order, its record, its safety and its size."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib import import_module
from typing import ClassVar

import matplotlib
import numpy as np
import pandas as pd
import pytest

import fastproto as fp
from fastproto.inference.samplers.chains import population_posterior
from fastproto.models.population import Population
from fastproto.models.population.structure import Structure
from fastproto.report import page as pages
from tests.support.cases import random_trials
from tests.support.report_pages import report

SHORT = fp.Task.kruschke(blocks=4)
QUICK = {"seed": 1, "draws": 1000, "workers": 1}


@pytest.fixture(scope="module")
def fit():
    priors = {"log_r": fp.Normal(0.25, 1.5), "log_q": fp.Normal(-2, 1)}
    model = fp.Prototype(priors=priors, lapse=True, fixed={"lapse": 0.02})
    trials = fp.simulate(model, n=2, params={"r": 0.4, "q": 0.05}, seed=1)
    return fp.fit(model, trials, seed=987654, draws=2000)


def test_a_fit_gets_a_verdict_its_checks_and_a_record(fit, tmp_path):
    page = report(fit, tmp_path, title="Pilot", command="fastproto fit pilot.csv")
    assert list(page.sections)[:2] == ["opening", "verdict"] and list(page.sections)[-1] == "repeat"
    checks = (fp.contraction, fp.posterior_predictive, fp.loo, fp.loo_pit, fp.sensitivity)
    for result in (fit, *(check(fit) for check in checks)):
        assert result.verdict() in page.text("verdict")
    assert page.status("Fit") == "pass"
    assert "leave-future-out" not in page.text().lower()
    assert f"{fit.summary()['mean'][0]:.3f}" in page.sections["part-1"]
    for fact in (
        "log_r ~ Normal(mean=0.25, sd=1.5)",
        "log_q ~ Normal(mean=-2.0, sd=1.0)",
        "lapse = 0.02",
        "trials: 128",
        "987654",
        f"numpy {np.__version__}",
        "fastproto fit pilot.csv",
    ):
        assert fact in page.text("repeat")
    assert len(page.figures) >= 8
    assert not page.tags & {"script", "link", "iframe", "object"}
    for link in page.links:
        assert link.startswith("data:image/svg+xml;base64,") or link[1:] in page.sections


def test_a_check_that_is_passed_in_is_not_run_again(fit, tmp_path):
    future = fp.lfo(fit, min_trials=56)
    page = report([fit, fp.posterior_predictive(fit, n=37), future], tmp_path)
    assert page.sections["verdict"].count("Posterior predictive check.") == 1
    assert page.status("Posterior predictive check") == "caution"
    assert "37 simulations are too few" in page.text() and future.verdict() in page.text("verdict")


def test_a_failed_fit_is_named_first(fit, tmp_path):
    ess = fit.posterior.diagnostics.ess.copy()
    ess[1] = 12
    posterior = replace(fit.posterior, diagnostics=replace(fit.posterior.diagnostics, ess=ess))
    page = report(replace(fit, posterior=posterior), tmp_path)
    assert page.statuses[0] == "fail" and "pass" not in page.statuses
    assert "subject 2" in page.text("verdict") and "Checks that failed" in page.text()


@dataclass(frozen=True, kw_only=True)
class Bare(fp.Model):
    """A model that defines only its likelihood."""

    name: ClassVar[str] = "bare"

    def declare(self, layout):
        return [fp.Parameter("centre", fp.Normal(0, 1))]

    def score_trials(self, trials, values, n):
        return -0.5 * (values["centre"][trials.owner].T - trials.response) ** 2

    def generate(self, task, values, streams):
        raise NotImplementedError


def test_a_check_that_does_not_apply_is_stated(fit, tmp_path):
    page = report(fp.fit(Bare(), fit.trials, seed=1), tmp_path)
    assert page.text("verdict").count("This check does not apply. The bare model") == 2
    assert "keeps no prototypes" in page.text() and "leave-one-out score is" in page.text()


def test_a_model_without_parameters_and_a_comparison(fit, tmp_path):
    guess = fp.fit(fp.Guessing(), fit.trials, seed=1)
    comparison = fp.compare({"learning": fit, "guessing": guess}, method="loo")
    page = report([comparison, guess], tmp_path)
    assert comparison.verdict() in page.text("verdict")
    assert "No parameter was fitted" in page.text("verdict")
    assert "guessing − learning" in page.figures[0]


def test_ratings_and_times(tmp_path):
    model = fp.Confidence()
    trials = fp.simulate(model, n=1, seed=1)
    drawn = report([trials, fp.fit(model, trials, seed=1, draws=2000)], tmp_path).figures
    wanted = {"rating frequencies", "time distribution", "time by rating"}
    assert sum(wanted <= set(texts) for texts in drawn) == 2


def test_names_stay_text(tmp_path):
    subjects = ["<script>x</script>", r"$\frac{$", "=1+1", "被试", "a\x01b"]
    features = ["$h_{$", "<img src=x>"]
    frame = fp.simulate(fp.Prototype(), SHORT, n=5, seed=1).to_frame()
    frame = frame.rename(columns=dict(zip(["height", "position"], features, strict=True)))
    frame["subject"] = np.array(subjects)[frame["subject"] - 1]
    for column in ("feedback", "response"):
        frame[column] = frame[column].map({0: "_$a$", 1: "猫"})
    columns = {name: name for name in ("feedback", "response", "subject")}
    trials = fp.read_trials(frame, features=features, **columns)
    result = fp.fit(fp.Prototype(attention=True), trials, seed=1, draws=2000)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        page = report(result, tmp_path, title="<script>", command="<script>\udcff", checks=False)
        fp.plot_subjects(result).savefig(tmp_path / "subjects.png", bbox_inches="tight")
    assert "script" not in page.tags and "x" not in page.links
    assert set(subjects) <= set(page.sections["part-1"])
    drawn = {text for texts in page.figures for text in texts}
    assert {*subjects[:4], "a b", *features, "w_$h_{$", "category _$a$", "category 猫"} <= drawn


def test_the_page_ignores_and_keeps_the_users_style(fit, tmp_path):
    plain = fp.write_report(fit.trials, tmp_path / "plain.html").read_bytes()
    with matplotlib.rc_context({"text.usetex": True, "lines.marker": "x"}):
        before = dict(matplotlib.rcParams)
        assert fp.write_report(fit.trials, tmp_path / "styled.html").read_bytes() == plain
        assert dict(matplotlib.rcParams) == before


def test_settings_record_a_simulation(tmp_path):
    model, task = fp.Prototype(fixed={"r": 1}), fp.Task.kruschke(scenario="drift", drift_sd=0.125)
    trials = fp.simulate(model, task, n=3, seed=5150)
    page = report(trials, tmp_path, settings={"model": model, "task": task, "seed": 5150})
    for fact in ("log_q ~ Normal", "log_r = 0.0", "drift_sd 0.125", "seed 5150", "(4, 3) → 1"):
        assert fact in page.text("repeat")


def test_an_existing_page_is_kept(fit, tmp_path, monkeypatch):
    path = tmp_path / "report.html"
    path.write_text("mine")
    with pytest.raises(fp.InputError, match="overwrite=True"):
        fp.write_report(fit.trials, path)

    def breaking(*arguments):
        yield "<html>"
        raise OSError("The disk is full.")

    monkeypatch.setattr("fastproto.report.writing.render", breaking)
    with pytest.raises(OSError, match="full"):
        fp.write_report(fit.trials, path, overwrite=True)
    assert path.read_text() == "mine" and list(tmp_path.iterdir()) == [path]


def test_mistakes_are_explained(fit, tmp_path):
    for results, words in (([], "an empty list"), ([fit, fit.model], "got Prototype")):
        with pytest.raises(fp.InputError, match=words):
            fp.write_report(results, tmp_path / "report.html")
    with pytest.raises(fp.InputError, match="is a folder"):
        fp.write_report(fit, tmp_path, overwrite=True)
    assert not list(tmp_path.iterdir())


def test_a_report_of_300_subjects_opens_with_their_population(tmp_path):
    truth = {"pop_log_r_mean": 0.5, "pop_log_r_sd": 0.5}
    model = fp.Prototype(fixed={"q": 0.05})
    trials = fp.simulate(model, SHORT, n=300, pooling="partial", params=truth, seed=1)
    page = report(fp.fit(model, trials, **QUICK), tmp_path, checks=False, workers=1)
    assert list(page.sections)[:2] == ["opening", "verdict"]
    cells = page.sections["opening"]
    estimate, low, high = map(float, cells[cells.index("mean") + 1 :][:3])
    assert low < estimate < high and estimate == pytest.approx(0.5, abs=0.2)
    assert len(page.text("opening") + page.text("verdict")) < 1500


def test_300_subjects_with_many_parameters_stay_under_10_mb(tmp_path):
    """The draws are made up, because the size of the page depends only on their shape."""
    features = [f"f{i}" for i in range(20)]
    frame = fp.simulate(fp.Prototype(), fp.Task.kruschke(blocks=1), n=300, seed=1).to_frame()
    frame[features] = np.random.default_rng(1).normal(size=(len(frame), 20))
    columns = {name: name for name in ("feedback", "response", "subject")}
    trials = fp.read_trials(frame, features=features, **columns)
    model = fp.Prototype(attention=True, lapse=True, temperature=True)
    structure, rng = Structure("partial"), np.random.default_rng(2)
    population = Population(model, trials, structure)
    hyper = rng.normal(size=(4, 250, population.size))
    theta = rng.normal(size=(4, 250, 300, population.space.dimension))
    posterior = population_posterior("gibbs", population, hyper, theta)
    result = fp.Fit(
        model=model,
        trials=trials,
        posterior=posterior,
        seed=1,
        sampler="gibbs",
        structure=structure,
    )
    page = report(result, tmp_path)
    assert page.size < 10e6
    assert f"the first {pages.MAX_ROWS:,} of {len(result.convergence()):,} rows" in page.text()


def test_every_study_has_its_verdict_and_record(tmp_path):
    model, wrong = fp.Prototype(), fp.Prototype(priors={"log_r": fp.Normal(2, 0.2)})
    studies = [
        fp.recover(model, SHORT, n=12, grid={"r": [0.5, 2], "q": [0, 0.1]}, **QUICK),
        fp.sbc(model, SHORT, n=60, fit_model=wrong, **QUICK),
        fp.design(model, blocks=[1, 3], precision={"log_r": 9}, n=10, **QUICK),
        fp.recover_models({"$a$": model, "<b>": fp.Guessing()}, SHORT, n=10, **QUICK),
    ]
    page = report(studies, tmp_path)
    assert all(study.verdict() in page.text("verdict") for study in studies)
    assert page.status("Simulation-based calibration") == "fail"
    for fact in ("priors (fitted) log_r ~ Normal(mean=2.0, sd=0.2)", "blocks 1, 3", "Guessing()"):
        assert fact in page.text("repeat")
    assert {"$a$", "<b>"} <= set(page.figures[-1])


@pytest.mark.parametrize("run", [fp.recover, fp.sbc, fp.design])
def test_a_study_with_no_replication_yet(run, tmp_path):
    run(fp.Prototype(), SHORT, n=2, out=tmp_path / "study", **QUICK)
    for chunk in (tmp_path / "study").rglob("*.parquet"):
        chunk.unlink()
    page = report(fp.load_study(tmp_path / "study"), tmp_path)
    assert page.statuses == ["caution"] and "unfinished" in page.text("verdict")
    assert not page.figures


def test_a_report_smooths_each_trials_weights_once(fit, tmp_path, monkeypatch):
    module, rows = import_module("fastproto.checks.scores.loo"), []
    smooth = module.smooth
    monkeypatch.setattr(module, "smooth", lambda x: rows.append(len(x)) or smooth(x))
    report(fit, tmp_path)
    assert sum(rows) == len(fit.trials)


def test_a_large_fit_is_checked_with_fewer_draws_and_says_so(fit, tmp_path, monkeypatch):
    monkeypatch.setattr("fastproto.report.standard_checks._MAX_WORK", 1000)
    page = report(fit, tmp_path)
    half = replace(fit, posterior=replace(fit.posterior, theta=fit.posterior.theta[:, ::2]))
    assert fp.loo(half).verdict() in page.text("verdict")
    assert "LOO, PIT" in page.text("repeat") and "200 simulations from" in page.text()


@pytest.mark.parametrize(("missed", "status"), [(0, "pass"), (2, "pass"), (7, "caution")])
def test_the_predictive_mark_counts_the_subjects_missed(missed, status, tmp_path):
    trials = fp.simulate(fp.Prototype(), SHORT, n=24, seed=1)
    check = fp.posterior_predictive(fp.fit(fp.Prototype(), trials, seed=1, draws=1000), n=200)
    bands = check.curves["cumulative accuracy"].subjects
    bands[:missed] = [x._replace(p_value=0.002) for x in bands[:missed]]
    page = report(check, tmp_path)
    assert page.status("Posterior predictive check") == status
    assert ("more than chance explains" in page.text("verdict")) == (status == "caution")


@pytest.mark.parametrize(
    ("prior", "status"), [((0, 10), "pass"), ((-0.9, 0.1), "note"), ((2, 0.3), "caution")]
)
def test_only_a_posterior_in_the_priors_tail_draws_a_caution(fit, prior, status, tmp_path):
    model = fp.Prototype(priors={"log_r": fp.Normal(*prior)}, fixed={"q": 0.05})
    check = fp.sensitivity(fp.fit(model, fit.trials, seed=1))
    assert report(check, tmp_path).status("Prior sensitivity") == status


def test_a_long_name_in_a_table_may_wrap_and_stays_text(fit, tmp_path):
    check = fp.contraction(fit)
    check.table["parameter"] = "effect_<script>_of_a_very_long_name"
    page = report(check, tmp_path)
    assert "wbr" in page.tags and "script" not in page.tags and "<script>_" in page.text("part-1")


def test_many_exemplars_count_as_a_large_fit(tmp_path, monkeypatch):
    table = pd.DataFrame({"x": np.arange(200), "kind": np.arange(200) // 100})
    task = fp.Task.from_table(table, features=["x"], category="kind", blocks=1)
    trials = fp.simulate(fp.Exemplar(), task, seed=1)
    monkeypatch.setattr("fastproto.report.standard_checks._MAX_WORK", 200 * 2000)
    for model, thinned in ((fp.Prototype(), False), (fp.Exemplar(), True)):
        page = report(fp.fit(model, trials, seed=1, draws=2000), tmp_path)
        assert ("LOO, PIT and sensitivity 1000" in page.text("repeat")) == thinned


def test_reports_from_several_threads_are_those_from_one(fit, tmp_path):
    def write(j, folder):
        return fp.write_report(
            fit.trials.take([j % 2]), tmp_path / f"{folder}{j}.html"
        ).read_bytes()

    before, alone = dict(matplotlib.rcParams), [write(j, "alone") for j in range(2)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write, range(6), ["together"] * 6)) == alone * 3
    assert dict(matplotlib.rcParams) == before


def test_the_page_opens_with_the_group_and_shows_no_mean_of_a_heavy_tail(fit, tmp_path):
    page = report(fit, tmp_path, checks=False)
    opening, rows = page.sections["opening"], fit.summary().set_index("parameter")
    assert f"{fit.group_summary()['estimate'][0]:.3f}" in opening and "q" not in opening
    assert "log_r and log_q are relative to these stimuli" in page.text("opening")
    assert {"noise_sd", "drift_sd"} <= set(opening)
    cells = page.sections["part-1"]
    assert cells[cells.index("q") + 1] == f"{rows.loc['q', 'q5'].iloc[0]:.3f}"


def test_what_is_usual_in_a_sound_fit_is_a_note(fit, tmp_path):
    brief = fp.contraction(fp.fit(fit.model, fit.trials.head(32), **QUICK))
    assert "mostly prior" in brief.verdict()
    assert report(brief, tmp_path).status("Posterior contraction") == "note"
    coin = np.random.default_rng(0).integers(2, size=128)
    brief.guessing[["gain", "no_better"]] = [(1.5, True)] * 2  # together they beat guessing
    assert report(brief, tmp_path).status("Posterior contraction") == "note"
    guessers = fp.fit(fit.model, replace(fit.trials, response=coin), **QUICK)
    assert report(fp.contraction(guessers), tmp_path).status("Posterior contraction") == "caution"


@dataclass(frozen=True, kw_only=True)
class Repeats(Bare):
    name: ClassVar[str] = "repeats"
    reads_responses = True


@pytest.mark.parametrize("cause", ["its own responses", "right or wrong"])
def test_loo_gives_way_to_lfo_where_it_is_unsound(fit, cause, tmp_path):
    if cause == "right or wrong":
        trials = random_trials(1, counts=(40,), categories=3)
        trials = replace(trials, category=trials.feedback, minimal=trials.feedback >= 0)
        result = fp.fit(fp.Prototype(), trials.with_responses(trials.response), **QUICK)
    else:
        result = fp.fit(Repeats(), fit.trials, **QUICK)
    with pytest.raises(fp.InputError, match=f"{cause}.* leave-future-out"):
        fp.loo(result)
    page = report(result, tmp_path)
    assert fp.lfo(result).verdict() in page.text("verdict") and cause in page.text()
    assert "leave-one-out" not in page.text("verdict").lower()


def test_right_or_wrong_of_two_categories_leaves_loo_sound(fit):
    told = replace(fit.trials, category=fit.trials.feedback, minimal=np.ones(128, bool))
    assert fp.loo(replace(fit, trials=told)).elpd == fp.loo(fit).elpd
