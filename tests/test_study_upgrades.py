"""A stored study keeps its meaning when defaults change, and is refused when its code does."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
from folders import contents
from model_table import Recency
from pandas.testing import assert_frame_equal
from wrong_models import NormalMean

import fastproto as fp
from fastproto.report.record import study_record

# Each was written by version 0.1.0, with the call below, and its summary.csv too.
RELEASED = Path(__file__).with_name("stored") / "studies_format_1"
CALLS = {
    "sbc_prototype": lambda **more: fp.sbc(fp.Prototype(), **more),
    "sbc_confidence": lambda **more: fp.sbc(
        fp.Confidence(learner=fp.Prototype()), draws=1000, **more
    ),
    "recover_exemplar": lambda **more: fp.recover(
        fp.Exemplar(), scenarios=["static", "drift"], **more
    ),
    "recover_models": lambda **more: fp.recover_models(
        {"prototype": fp.Prototype(), "exemplar": fp.Exemplar()}, **more
    ),
    "design_pooled": lambda **more: fp.design(
        fp.Prototype(), blocks=[4], subjects=[4], effect={"log_r": 1}, draws=1000, **more
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_released_folder_opens_with_the_figures_that_it_had(name):
    study, released = fp.load_study(RELEASED / name), pd.read_csv(RELEASED / name / "summary.csv")
    assert study.complete and "passed their convergence checks" in study.verdict()
    assert_frame_equal(study.summary()[list(released)], released, check_dtype=False)
    record = "\n".join(study_record(study).values())
    assert (f"log_q ~ {fp.Normal(-2, 1)}" in record) == (name != "recover_exemplar")


@pytest.mark.parametrize("name", CALLS)
def test_the_call_that_made_a_released_folder_resumes_it_under_the_old_defaults(name, tmp_path):
    out, stored = shutil.copytree(RELEASED / name, tmp_path / name), fp.load_study(RELEASED / name)
    for chunk in (out / "rounds").iterdir():  # make round 1 the first, so that round 0 is redone
        rows = pd.read_parquet(chunk)
        chunk.unlink()
        rows["round"] += 1
        start = f"{rows['condition'][0]:04}-{rows['round'][0]:09}"
        rows.to_parquet(chunk.with_name(f"{start}.parquet"))
    for _ in range(2):
        with pytest.warns(UserWarning, match="earlier defaults"):
            resumed = CALLS[name](n=stored.n + 1, out=out, workers=1)
    new, old = resumed.rounds(most=1), stored.rounds(most=1)
    assert_frame_equal(new.filter(like="true_"), old.filter(like="true_"), check_like=True)
    assert_frame_equal(new.filter(like="log_ev"), old.filter(like="log_ev"), atol=0.2)
    for mean in old.filter(regex="^mean_").columns if name != "sbc_confidence" else []:
        assert (abs(new[mean] - old[mean]) < 0.5 * old[mean.replace("mean_", "sd_", 1)]).all()
    assert resumed.record["settings"] == stored.record["settings"]


def test_the_old_priors_may_be_named_and_others_are_refused(tmp_path, recwarn):
    out = shutil.copytree(RELEASED / "sbc_prototype", tmp_path / "copy")
    assert fp.sbc(fp.Prototype(priors="chapter"), n=9, out=out).complete
    with pytest.raises(fp.InputError, match=r"model\.priors\.log_q"):
        fp.sbc(fp.Prototype(priors={"log_q": fp.Normal(-5, 3)}), n=10, out=out)
    assert not recwarn


def edited(model, **members):
    """The model as it would be after an edit to its class."""
    kind = type(type(model).__name__, (type(model),), members)
    return dataclass(frozen=True, kw_only=True)(kind)()


def test_a_new_folder_keeps_its_priors_in_a_later_version(tmp_path):
    expected = fp.recover(NormalMean(), n=4, seed=1)
    fp.recover(NormalMean(), n=2, seed=1, out=tmp_path)
    later = edited(NormalMean(), declare=lambda *_: [fp.Parameter("mu", fp.Normal(3, 1))])
    with pytest.raises(fp.InputError, match=r"model\.priors\.mu"):  # the user's edit, in this one
        fp.recover(later, n=4, out=tmp_path)
    record = json.loads((tmp_path / "study.json").read_text())
    record["versions"][0]["fastproto"] = "0.0.1"
    (tmp_path / "study.json").write_text(json.dumps(record))
    with pytest.warns(UserWarning, match="earlier defaults"):
        assert_frame_equal(fp.recover(later, n=4, out=tmp_path).rounds(), expected.rounds())


@pytest.mark.parametrize("released", [False, True])
def test_a_model_that_now_computes_something_else_is_refused(tmp_path, released):
    if released:
        shutil.copytree(RELEASED / "recover_own_learner", tmp_path, dirs_exist_ok=True)
    assert fp.recover(edited(Recency()), n=4, seed=1, out=tmp_path).complete
    before = contents(tmp_path)
    contrary = edited(Recency(), evidence=lambda *given: 0.2 * Recency.evidence(*given))
    for n in (4, 5):
        with pytest.raises(fp.InputError, match="now computes something else"):
            fp.recover(contrary, n=n, out=tmp_path)
    assert contents(tmp_path) == before


def test_an_edit_that_shows_only_late_in_a_long_task_is_noticed(tmp_path):
    def tiring(model, trials, values, n):
        return Recency.evidence(model, trials, values, n) * (trials.position < 300)[:, None]

    task = fp.Task.kruschke(blocks=40)
    fp.recover(Recency(), task, n=1, out=tmp_path)
    with pytest.raises(fp.InputError, match="has changed"):
        fp.recover(edited(Recency(), evidence=tiring), task, n=2, out=tmp_path)


def test_an_edit_to_a_rival_or_to_the_fitted_model_is_noticed_too(tmp_path):
    flat = edited(Recency(), evidence=lambda *given: 0 * Recency.evidence(*given))
    for name, study in {
        "fit_model": lambda x, out: fp.recover(Recency(lapse=True), fit_model=x, n=1, out=out),
        "'b'": lambda x, out: fp.recover_models({"a": fp.Guessing(), "b": x}, n=1, out=out),
    }.items():
        study(Recency(), out := tmp_path / name.strip("'"))
        with pytest.raises(fp.InputError, match=f"{name} has changed"):
            study(flat, out)
