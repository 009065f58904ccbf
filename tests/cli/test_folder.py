"""A command loses no result: neither its own, nor an older one, nor another command's."""

import io
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import fastproto as fp
from fastproto.cli.folder import CONTENTS, replacing
from tests.support.commands import COLUMNS, FIT, run, simulated_trials, stop
from tests.support.folders import contents

pytestmark = pytest.mark.usefixtures("trials")
trials = pytest.fixture(simulated_trials)
COMPARE = f"compare trials.csv {COLUMNS} --method loo --seed 1 --no-report --out a --models"


def shown(folder):
    return set(os.listdir(folder)) - {CONTENTS}


def test_a_result_is_replaced_only_when_asked(capsys):
    assert run(f"{FIT} --lfo --no-report --out a") == 0
    before = contents("a")
    assert run(f"{FIT} --lapse --no-report --out a") == 2
    assert "--overwrite" in capsys.readouterr().err
    assert run(f"{FIT} --where nonsense --out a --overwrite") == 2
    assert contents("a") == before
    assert run(f"{FIT} --lapse --no-report --out a --overwrite") == 0
    assert fp.load("a/fit.nc").model.lapse and not Path("a/lfo.csv").exists()


@pytest.mark.skipif(os.name != "posix", reason="limits the size of files with setrlimit")
def test_a_full_disk_gives_a_message_and_keeps_the_older_result_whole():
    assert run(f"{FIT} --no-report --out a") == 0
    before = contents("a")
    script = (  # the tables fit within the limit, but the fit does not
        "import resource, sys; from fastproto.cli import main\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))\n"
        f"sys.exit(main({shlex.split(f'{FIT} --where trial>9 --out a --overwrite')}))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "too large" in done.stderr and contents("a") == before


def test_each_file_is_synced_once_and_before_any_is_put_in_place(monkeypatch):
    in_place = []
    monkeypatch.setattr(os, "fsync", lambda file: in_place.append(list(Path("a").glob("[a-z]*"))))
    assert run(f"{FIT} --no-report --out a") == 0
    assert in_place == [[]] * 4
    assert shown("a") == {"convergence.csv", "fit.nc", "group.csv", "summary.csv"}


def test_results_are_staged_in_a_folder_that_is_not_private(monkeypatch, tmp_path):
    """On Windows, mode 0o700 sets an owner-only access list, which files keep when moved out."""
    modes, mkdir = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode: (modes.append(mode), mkdir(path, mode)))
    with replacing(tmp_path, []) as staged:
        (staged / "summary.csv").touch()
    assert set(modes) == {0o777}


def test_ctrl_c_in_a_check_keeps_the_fit_and_starts_no_report(monkeypatch):
    monkeypatch.setattr(fp, "lfo", stop)
    assert run(f"{FIT} --lfo --out a") == 130
    assert fp.load("a/fit.nc").converged and not Path("a/report.html").exists()


def test_the_default_folder_is_always_a_new_one():
    assert run("simulate --no-report") == run("simulate --no-report") == 0
    assert contents("fastproto-simulate") and contents("fastproto-simulate-2")


@pytest.mark.parametrize(
    ("out", "status", "folders"),
    [("", 0, ["fastproto-fit", "fastproto-fit-2"]), ("--out a --overwrite", 2, ["a"])],
)
def test_a_command_started_during_another_leaves_its_folder_alone(
    monkeypatch, out, status, folders
):
    fit, second = fp.fit, []

    def meanwhile(*arguments, **options):
        monkeypatch.setattr(fp, "fit", fit)
        second.append(run(f"{FIT} --lapse --no-report {out}"))
        return fit(*arguments, **options)

    monkeypatch.setattr(fp, "fit", meanwhile)
    assert (run(f"{FIT} --no-report {out}"), second) == (0, [status])
    assert [fp.load(folder).model.lapse for folder in folders] == [False, True][: len(folders)]


def test_a_killed_command_leaves_no_claim():
    script = (
        "import os, pathlib; from fastproto.cli.folder import locked\n"
        "with locked(pathlib.Path('a'), new=True): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert os.listdir("a") and run(f"{FIT} --no-report --out a") == 0


def test_overwrite_removes_the_older_result_and_nothing_of_the_users():
    assert run(f"{COMPARE} prototype,guessing") == 0
    for name in ("mine.nc", "trials.csv"):
        Path("a", name).write_text("mine")
    assert run(f"{FIT} --no-report --out a --overwrite") == 0
    ours = {"convergence.csv", "fit.nc", "group.csv", "summary.csv"}
    assert shown("a") == ours | {"mine.nc", "trials.csv"}


@pytest.mark.parametrize("source", ["a/trials.csv", "a/tri*.csv"])
def test_overwrite_keeps_an_older_file_that_is_its_input(source):
    assert run("simulate --no-report --out a") == 0
    assert run(f"fit {source} {COLUMNS} --no-report --out a --overwrite") == 0
    assert "trials.csv" in shown("a")


def test_files_of_unknown_origin_are_neither_removed_nor_mixed_in(capsys):
    assert run(f"{COMPARE} prototype,guessing") == 0
    Path("a", CONTENTS).unlink()
    before = contents("a")
    assert run(f"{FIT} --no-report --out a --overwrite") == 2
    assert "guessing.nc would be left" in capsys.readouterr().err and contents("a") == before
    assert run(f"{COMPARE} prototype,guessing --overwrite") == 0


def test_a_file_that_cannot_be_replaced_costs_neither_result(monkeypatch, capsys):
    assert run(f"{FIT} --no-report --out a") == 0
    before, move = contents("a"), Path.replace

    def held_open(source, target):
        if Path("a/summary.csv") in (source, target):
            raise PermissionError("The file is being used by another process")
        return move(source, target)

    monkeypatch.setattr(Path, "replace", held_open)
    assert run(f"{FIT} --lapse --no-report --out a --overwrite") == 2
    (kept,) = Path("a").glob("new-*")
    assert str(kept) in capsys.readouterr().err and fp.load(kept).model.lapse
    assert {path: x for path, x in contents("a").items() if path.parent != kept} == before


def test_ctrl_c_while_scoring_keeps_the_fits_and_any_older_result(monkeypatch, capsys):
    with monkeypatch.context() as patched:
        patched.setattr(fp, "compare", stop)
        assert run(f"{COMPARE} prototype,guessing") == 130
    assert capsys.readouterr().out.endswith("fastproto compare a\n")
    assert run("recover a --n 2 --out a --overwrite") == 2
    assert run("compare a --method loo --no-report --out b") == 0
    assert set(pd.read_csv("b/overall.csv")["model"]) == {"prototype", "guessing"}
    before = contents("b")
    monkeypatch.setattr(fp, "compare", stop)
    assert run(f"{COMPARE.replace('out a', 'out b')} prototype,guessing --overwrite") == 130
    assert before.items() < contents("b").items()
    assert shown("b/unfinished") == {"prototype.nc", "guessing.nc"}


def test_a_name_that_the_console_cannot_encode_is_escaped(monkeypatch):
    pd.read_csv("trials.csv").query("subject == 1").assign(subject="Łucja").to_csv("trials.csv")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(screen := io.BytesIO(), "cp1252"))
    assert run(f"{FIT} --no-report --out a") == 0
    assert rb"\u0141ucja" in screen.getvalue()
    assert list(fp.load("a").trials.subjects) == ["Łucja"]
