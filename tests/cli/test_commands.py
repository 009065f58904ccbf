"""The commands, as a user runs them."""

import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import fastproto as fp
from fastproto.checks.scores.lfo import LFO
from fastproto.cli import parser
from fastproto.inference import convergence
from tests.support.commands import COLUMNS, FIT, assert_summary, run, simulated_trials, stop
from tests.support.folders import contents
from tests.support.wrong_models import NormalMean

pytestmark = pytest.mark.usefixtures("trials")
trials = pytest.fixture(simulated_trials)


def imported_by(line):
    script = (
        "import sys; from fastproto.cli import main\n"
        f"try: main({shlex.split(line)})\n"
        "finally: print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(done.stderr.split())


def test_help_imports_nothing_numerical():
    assert not imported_by("fit --help") & {"numpy", "numba", "pandas"}


def test_help_names_every_built_in_model():
    public = [getattr(fp, name) for name in fp.__all__ if name[0].isupper()]
    named = {vars(kind).get("name") for kind in public if issubclass(kind, fp.Model)} - {None}
    assert set(parser._NAMES.removesuffix(" or FILE.py").split(", ")) == named


def test_a_plain_fit_imports_nothing_heavy():
    heavy = {"arviz", "matplotlib", "xarray", "scipy.stats", "nutpie", "emcee", "cmdstanpy"}
    assert not imported_by(f"{FIT} --no-report") & heavy
    assert Path("fastproto-fit/fit.nc").exists()


def test_fit_gives_what_python_gives(trials, capsys):
    flags = "--attention chapter --lapse --fixed q=0 --priors 'log_r=Normal(0, 2),w=Dirichlet(2,3)'"
    assert run(f"{FIT} {flags} --missing -10,99 --lfo --regressors --out a") == 0
    priors = {"log_r": fp.Normal(0, 2), "w": fp.Dirichlet([2, 3])}
    model = fp.Prototype(attention="chapter", lapse=True, fixed={"q": 0}, priors=priors)
    assert fp.load("a/fit.nc").model == model
    assert_summary("a", fp.fit(model, trials, seed=1))
    assert len(pd.read_csv("a/regressors.csv")) == 192 and len(pd.read_csv("a/lfo.csv")) == 144
    assert "passed every convergence check" in Path("a/report.html").read_text("utf-8")
    assert "subjects: 3" in capsys.readouterr().out


def test_ctrl_c_while_starting_gives_no_traceback(monkeypatch):
    monkeypatch.setattr("fastproto.cli.import_module", stop)
    assert run(FIT) == 130


def test_failed_refits_show_in_the_exit_status(monkeypatch):
    monkeypatch.setattr(LFO, "problems", lambda score: ["A refit failed."])
    assert run(f"{FIT} --lfo --no-report") == 1
    assert run(f"compare trials.csv {COLUMNS} --models prototype,guessing --no-report") == 1


def test_a_subject_without_responses_is_named(capsys):
    table = pd.read_csv("trials.csv")
    table.assign(response=table["response"].mask(table["subject"] == 2)).to_csv("trials.csv")
    assert run(f"{FIT} --no-report") == 0
    assert "subjects without any response: 2\n" in capsys.readouterr().out


def test_a_failed_fit_is_kept_and_named(monkeypatch, capsys):
    monkeypatch.setitem(convergence.RULES, "pareto_k", lambda k: k > 100)
    assert run(f"{FIT} --sampler importance --no-report --out a") == 1
    assert "subjects 1, 2, 3" in capsys.readouterr().out
    assert not pd.read_csv("a/summary.csv")["converged"].any()


def test_a_study_resumes_in_its_default_folder_and_another_takes_the_next(capsys):
    design = "design --workers 1 --no-report"
    for flags in ("--n 4", "--n 4 --blocks 2,4", "--n 6 --blocks 2,4", ""):
        assert run(f"{design} {flags}") == 0
    first, second = map(fp.load_study, sorted(Path().glob("fastproto-design*")))
    assert (first.n, first.designs()["trials"].tolist()) == (4, [64, 256, 1024])
    assert (second.n, second.designs()["blocks"].tolist()) == (6, [2, 4])
    assert capsys.readouterr().err.split() == [
        word for left in (12, 8, 4) for word in ("Starting", str(left), "replications.")
    ]
    Path("s.csv").write_text("size,kind\n1,a\n2,a\n5,b\n")
    other = "--stimuli s.csv --features size --category kind --blocks 2,4"
    assert run(f"{design} {other} --out fastproto-design-2") == 2
    err = capsys.readouterr().err
    assert "its stimuli differ" in err and err.endswith("line: --out DIR; --overwrite\n")


def test_each_stage_is_announced_and_the_reports_cautions_are_printed(capsys):
    pd.read_csv("trials.csv").eval("response = trial % 2").to_csv("trials.csv", index=False)
    assert run(f"{FIT} --lfo --out a") == 0
    out, err = capsys.readouterr()
    assert [line.split()[0] for line in err.splitlines()] == ["Fitting", "Scoring", "Writing"]
    assert any(x.startswith("Caution: ") and "than guessing" in x for x in out.splitlines())
    assert "Only convergence" not in out and "population" not in err
    assert run("fit trials.csv --no-report " + COLUMNS.replace("--subject", "--series")) == 0
    assert "Only convergence was checked" in capsys.readouterr().out


def test_a_log_file_is_told_when_the_sampler_runs_longer(monkeypatch, capsys):
    monkeypatch.setattr(convergence, "MIN_ESS", 900)  # cannot converge without thinning
    run(f"{FIT} --pooling partial --sampler gibbs --draws 1000 --workers 1 --no-report")
    assert "Not converged yet. Trying a run of " in capsys.readouterr().err


def test_slow_work_on_populations_is_announced_before_it_starts(monkeypatch, capsys):
    monkeypatch.setattr(fp, "compare", stop)
    monkeypatch.setattr("fastproto.studies.running.runner.run_locally", stop)
    rivals = "--models prototype,guessing --pooling partial --fixed q=0.1"
    assert run(f"compare trials.csv {COLUMNS} {rivals} --seed 1") == 130
    assert run("design --subjects 4,8 --n 50") == 130
    err = capsys.readouterr().err
    assert "as one population" in err and "100 population fits" in err


def test_the_readers_caution_is_repeated_at_the_end(capsys):
    pd.read_csv("trials.csv").drop(columns="trial").to_csv("trials.csv", index=False)
    assert run(f"{FIT.replace('--subject subject', '')} --no-report") == 0
    *_, caution, flag = capsys.readouterr().out.splitlines()
    assert caution.startswith("Caution: ") and flag.endswith("--subject COLUMNS")


def test_a_message_keeps_the_users_text_and_is_followed_by_the_flags_to_type(capsys):
    table = pd.read_csv("trials.csv").astype({"response": str})
    table.loc[3, "response"] = "a seed=3 b"
    table.to_csv("my where=1 file.csv")
    assert run(f"fit 'my where=1 file.csv' {COLUMNS} --where trial>0 --seed 1") == 2
    message, flags = capsys.readouterr().err.splitlines()
    assert "my where=1 file.csv" in message and "'a seed=3 b'" in message
    assert flags.startswith("On the command line: --categories LABELS; ")
    assert "--other-responses error|missing" in flags


def test_the_flags_below_a_message_include_those_that_need_changing(capsys):
    frame = pd.read_csv("trials.csv")
    pd.concat([frame.assign(group=x) for x in "ab"]).to_csv("trials.csv", index=False)
    assert run(f"{FIT} --trial trial") == 2
    assert capsys.readouterr().err.splitlines()[-1] == (
        "On the command line: --subject COLUMNS; --trial COLUMN; --series COLUMNS; "
        "--block COLUMNS; --where FILTER"
    )
    assert run(f"{FIT} --where trial<0") == 2
    assert "On the command line" not in capsys.readouterr().err


def test_a_commands_folder_opens_as_its_fit():
    assert run(f"{FIT} --no-report --out a") == 0
    assert_summary("a", fp.load("a"))
    with pytest.raises(fp.InputError, match=r"without a fit\.nc"):
        fp.load(".")


def test_simulate_on_a_users_table():
    Path("s.csv").write_text("size;kind\n1;=a\n2;=a\n5;b\n")
    task = "--stimuli s.csv --features size --category kind --blocks 5 --scenario drift"
    assert run(f"simulate {task} --n 4 --params r=2,q=0.1 --seed 3 --out a") == 0
    task = fp.Task.from_table("s.csv", features="size", category="kind", blocks=5, scenario="drift")
    expected = fp.simulate(fp.Prototype(), task, n=4, params={"r": 2, "q": 0.1}, seed=3)
    assert_summary("a", expected)
    assert set(pd.read_csv("a/trials.csv")["feedback"]) == {"'=a", "b"}


def test_a_study_resumes_extends_and_guards_itself(capsys):
    study = "recover --grid r=0.5,3,q=0.1 --scenario static,drift --workers 1 --no-report --out a"
    assert run(f"{study} --n 20 --seed 1") == run(f"{study} --n 40 --seed 1") == 0
    options = {"grid": {"r": [0.5, 3], "q": [0.1]}, "scenarios": ["static", "drift"], "workers": 1}
    assert_summary("a", fp.recover(fp.Prototype(), n=40, seed=1, **options))
    before = contents("a")
    for other in (
        f"{study} --n 40 --seed 2",
        f"{study} --n 10 --seed 1",
        f"{FIT} --out a --overwrite",
    ):
        assert run(other) == 2
    assert contents("a") == before and "seed" in capsys.readouterr().err
    assert run(f"{study} --n 10 --seed 2 --overwrite") == 0
    assert (fp.load_study("a").n, fp.load_study("a").seed) == (10, 2)


@pytest.mark.parametrize(
    ("line", "column"),
    [
        ("sbc --n 100", "calibrated"),
        ("design --blocks 2,4 --n 20 --precision log_r=3", "blocks"),
        ("recover --models prototype,guessing+bias --n 20", "scenario"),
        ("recover --grid q=0 --n 20", "rmse"),
        (f"compare trials.csv {COLUMNS} --models prototype,guessing --lapse", "elpd_diff"),
    ],
)
def test_other_commands_write_a_summary_and_a_report(line, column):
    assert run(f"{line} --seed 1 --workers 1 --out a") == 0
    assert column in pd.read_csv("a/summary.csv")
    assert "--seed 1" in Path("a/report.html").read_text("utf-8")


def test_model_recovery_prints_its_confusion_matrix(capsys):
    line = "recover --models prototype,guessing --n 20 --seed 1 --workers 1 --no-report --out a"
    assert run(line) == 0
    head, *rows = (line.split() for line in capsys.readouterr().out.splitlines()[:3])
    assert head[:2] == ["scenario", "generating"] and head[2:] == [row[1] for row in rows]
    expected = fp.load_study("a").confusion().loc[head[2:], head[2:]]
    assert [float(x) for row in rows for x in row[2:]] == pytest.approx(expected.to_numpy().ravel())


def test_a_design_with_effects_prints_those_and_the_goals(capsys):
    line = "design --subjects 4 --effect log_r=1 --precision pop_log_r_sd=1 --n 1 --draws 1000"
    assert run(f"{line} --seed 1 --workers 1 --no-report --out a") == 0
    table = capsys.readouterr().out.split("\n\n")[0].splitlines()[1:]
    effects = {f"effect_log_{x}_group_B_vs_A" for x in "rq"}
    assert {row.split()[4] for row in table} == {"pop_log_r_sd", *effects}


def test_saved_fits_are_compared_by_their_folders_names():
    assert (
        run(f"{FIT} --no-report --out a") == run(f"{FIT} --model guessing --no-report --out b") == 0
    )
    assert run("compare a b/fit.nc --no-report --out c") == 0
    assert_summary("c", fp.compare({"a": fp.load("a/fit.nc"), "b": fp.load("b/fit.nc")}))
    assert pd.read_csv("c/summary.csv")["model"][0] == "a"
    before = contents("a")
    assert run("compare a b --out a --overwrite") == 2 and contents("a") == before


def test_priors_and_fixed_values_go_to_the_rivals_that_have_them():
    flags = "--models prototype,exemplar --fixed q=0 --priors log_c=Normal(1,2) --no-report"
    assert run(f"compare trials.csv {COLUMNS} {flags} --method loo --seed 1 --out a") == 0
    assert fp.load("a/prototype.nc").model == fp.Prototype(fixed={"q": 0})
    assert fp.load("a/exemplar.nc").model == fp.Exemplar(priors={"log_c": fp.Normal(1, 2)})
    assert run(f"recover {flags} --n 2 --workers 1 --out b") == 0
    models = fp.load_study("b").record["settings"]["models"]
    assert (models["prototype"]["fixed"], models["exemplar"]["fixed"]) == ({"q": 0}, {})


def test_covariates_go_to_the_rivals_with_a_parameter_to_shift():
    table = pd.read_csv("trials.csv")
    table.assign(arm=table["subject"] % 2).to_csv("trials.csv")
    flags = "--models prototype,guessing --pooling partial --covariates arm --fixed q=0.1"
    assert (
        run(f"compare trials.csv {COLUMNS} {flags} --method loo --seed 1 --no-report --out a") == 0
    )
    assert [fp.load(f"a/{x}.nc").covariates for x in ("prototype", "guessing")] == [("arm",), ()]


def test_the_commands_take_a_model_that_they_do_not_know():
    model = f"--model '{NormalMean.name}' --no-report --seed 1"
    assert run(f"simulate {model} --out a") == 0
    pd.read_csv("a/trials.csv").abs().to_csv("times.csv", index=False)
    assert run(f"fit times.csv --rt rt {model} --out b") == 0
    assert list(fp.load("b/fit.nc").draws) == ["mu"]


def test_the_joint_model_passes_flags_to_its_learner():
    model = "--model confidence --learner prototype --lapse --link probit --fixed q=0.1 --no-report"
    assert run(f"simulate {model} --levels 4 --blocks 2 --seed 1 --out a") == 0
    ratings = "--confidence confidence --rt rt --levels 1,2,3,4 --draws 1000 --seed 1"
    assert run(f"fit a/trials.csv {COLUMNS} {ratings} {model} --out b") == 0
    fitted = fp.load("b/fit.nc")
    assert fitted.model.learner.lapse and "cutpoint_3" in fitted.draws and "q" not in fitted.draws


def test_the_demo():
    assert run("demo --workers 1") == 0
    assert Path("fastproto-demo/report.html").read_text("utf-8").count("<figure") >= 3
    assert pd.read_csv("fastproto-demo/recovery.csv")["rounds"][0] == 10_000


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"fit absent.csv {COLUMNS}", "absent.csv"),
        ("fit trials.csv --features nope --feedback feedback --response response", "nope"),
        ("fit trials.csv --features height --feedback feedback --subject subject", "--response"),
        (f"{FIT} --model nope", "exemplar"),
        (f"{FIT} --link probit", "--link is not an option of prototype"),
        (f"{FIT} --fixed q", "expected the form"),
        (f"{FIT} --fixed q=0 --fixed q=1", "given twice"),
        (f"{FIT} --priors log_r=Normal(1)", "takes (mean, sd)"),
        (f"{FIT} --priors log_r=Cauchy(0,1)", "No prior is named"),
        (f"{FIT} --out trials.csv", "not a folder"),
        (f"{FIT} --where trial>3 --where trial<30", "given twice"),
        (f"{FIT} --features block", "given twice"),
        (f"{FIT} --fixed lapse=0.1", "switched on"),
        (f"{FIT} --rt trial", "only by --model confidence"),
        ("simulate --streak 3", "--scenario contingent_shift"),
        ("recover --scenario static,contingent_shift --drift-sd 1", "--scenario drift"),
        ("compare a b --method loo --min-trials 16", "--method loo"),
        ("compare trials.csv", "two or more"),
        ("simulate --n 1e12", "n is limited"),
        ("simulate --n 100000 --blocks 1000", "12,500 agents of 8,000 trials, since"),
        ("simulate --effect log_r=1", "--pooling none|partial"),
        ("design --effect log_r=1", "--subjects N"),
        ("simulate --scenario static,drift", "one value"),
        ("simulate --features x", "--stimuli"),
        ("recover --grid z=1,2", "'z'"),
        ("recover --attention --grid w=0.9,0.1", "takes no vector"),
        ("recover --models prototype", "two or more"),
        ("recover --models prototype,guessing --fixed c=1", "'c', which none of the --models"),
        (f"compare trials.csv {COLUMNS} --models guessing,prototype --fixed r=-1", "positive"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_nothing(line, message, capsys):
    assert run(line) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["trials.csv"]
