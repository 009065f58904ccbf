"""Locks on file systems that have none, as on some clusters."""

import errno
import os
import re
from pathlib import Path

import pytest

import fastproto as fp
from fastproto import locks
from fastproto.cli.folder import locked
from fastproto.inference.stan import cmdstan
from fastproto.studies.running.folder import Folder

fcntl = pytest.importorskip("fcntl")
pytestmark = pytest.mark.filterwarnings("ignore:flock not supported")


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK], ids=["Lustre", "NFS"], autouse=True)
def without_flock(request, monkeypatch):
    def flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize(
    "writing",
    [lambda path: Folder(path).writing(), lambda path: locked(path, new=False)],
    ids=["study", "command"],
)
def test_a_second_writer_is_refused_until_the_named_marker_is_deleted(tmp_path, writing):
    with writing(tmp_path):
        pass  # a writer that finishes leaves no marker
    with writing(tmp_path):
        with pytest.raises(fp.InputError, match="is writing to") as error, writing(tmp_path):
            pass
        Path(re.search(r"delete (.*)\.$", str(error.value))[1]).unlink()
        with writing(tmp_path):
            pass


def test_a_stale_marker_does_not_block_compiling_for_ever(monkeypatch, tmp_path):
    monkeypatch.setenv("FASTPROTO_CACHE", str(tmp_path))
    monkeypatch.setattr(cmdstan, "_build", lambda _, code, flags, target: target.write_text(code))
    monkeypatch.setattr(cmdstan, "_BUILD_SECONDS", 0)
    (program := tmp_path / "own.stan").write_text("parameters { real x; }")
    (binary := cmdstan.executable(program)).unlink()
    with locks.acquire(Path(f"{binary}.lock")):
        assert "real x" in cmdstan.executable(program).read_text()
