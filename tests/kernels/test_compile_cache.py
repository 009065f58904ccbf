"""The cache of compiled kernels gives correct results even if it is damaged or stale."""

import errno
import functools
import gc
import importlib.util
import os
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import numba
import pytest

from fastproto.kernels import jit

SOURCE = """
from fastproto.kernels.jit import kernel, inlined

@inlined
def scaled(x):
    return {factor} * x

@kernel
def entry(x):
    return scaled(x) + 1

@kernel
def first(pair):
    return pair.a

@inlined
def twice(function, x):
    return function(function(x))

@kernel
def other(x):
    return twice(scaled, x)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTPROTO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return tmp_path / "cache" / "numba"


@pytest.fixture
def fresh(tmp_path, monkeypatch, cache):
    """Imports `SOURCE` again, as a new process would."""

    def imported(factor=2, package=""):
        path = tmp_path / f"times_{factor}.py"
        path.write_text(SOURCE.format(factor=factor))
        spec = importlib.util.spec_from_file_location(package + path.stem, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, spec.name, module)
        spec.loader.exec_module(module)
        return module

    return imported


def answer_and_hits(module):
    return module.entry(3.0), sum(module.entry.stats.cache_hits.values())


def test_a_kernel_is_compiled_once_for_each_source(fresh):
    assert [answer_and_hits(fresh(x)) for x in (2, 2, 3)] == [(7, 0), (7, 1), (10, 0)]


@pytest.mark.parametrize(
    "damage",
    [lambda x: b"", lambda x: x[: len(x) // 2], lambda x: x[:900] + bytes(512) + x[1412:]],
    ids=["emptied", "cut short", "zeroed"],
)
def test_a_damaged_entry_is_compiled_again_and_mended(fresh, cache, damage):
    fresh().entry(3.0)
    (entry,) = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [answer_and_hits(fresh()) for _ in range(2)] == [(7, 0), (7, 1)]


def test_a_new_kernel_reuses_the_stored_pieces_of_this_package(fresh, cache):
    fresh(2, "fastproto.").entry(3.0)
    same, changed = fresh(2, "fastproto."), fresh(3, "fastproto.")
    found = [(x.other(3.0), sum(x.scaled.stats.cache_hits.values())) for x in (same, changed)]
    assert found == [(12, 1), (27, 0)]
    assert not list(cache.glob("twice-*"))  # which takes a function


@pytest.mark.parametrize("collecting", [True, False])
def test_a_failed_compilation_leaves_the_garbage_collector_as_it_was(fresh, collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        with pytest.raises(numba.TypingError):
            fresh().first(1.0)
        assert gc.isenabled() == collecting
    finally:
        gc.enable()


def test_a_full_disk_costs_only_the_cache(fresh, cache, monkeypatch):
    def full(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert answer_and_hits(fresh()) == (7, 0)
    assert not list(cache.iterdir())


def test_processors_that_share_a_cache_keep_their_code_apart(fresh, cache, tmp_path):
    fresh().entry(3.0)
    (ours,) = cache.iterdir()
    before = ours.read_bytes()
    other = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, "-c", "import times_2; assert times_2.entry(3.0) == 7"]
    subprocess.run(command, env=os.environ | other, cwd=tmp_path, check=True)
    assert len(list(cache.iterdir())) == 2
    assert ours.read_bytes() == before


def test_named_tuples_of_one_name_keep_their_own_fields(fresh):
    assert fresh().first(namedtuple("Pair", "a b")(1.0, 2.0)) == 1
    assert fresh().first(namedtuple("Pair", "b a")(1.0, 2.0)) == 2


def test_closures_and_functions_without_a_file_run_uncached(cache):
    def adding(amount):
        return jit.kernel(lambda x: x + amount)

    assert [adding(1)(1), adding(2)(1), jit.kernel(eval("lambda x: 4 * x"))(1)] == [2, 3, 4]
    assert not cache.exists()


@pytest.mark.parametrize(
    "line",
    [
        "from fastproto.kernels.group.inner import x",
        "from fastproto.kernels.group import (\n    Other,\n    inner,\n)",
        "import fastproto.kernels.group.inner",
        "from fastproto.kernels import between",
        "from fastproto.sizes import x",
        "from fastproto import sizes",
    ],
)
def test_a_change_in_an_imported_file_changes_the_key(tmp_path, monkeypatch, line):
    monkeypatch.setattr(jit, "_PACKAGE", tmp_path)
    monkeypatch.setattr(jit, "_read", functools.cache(jit._read.__wrapped__))
    (tmp_path / "kernels" / "group").mkdir(parents=True)
    (tmp_path / "kernels" / "between.py").write_text("from fastproto.kernels.group.inner import x")
    (tmp_path / "kernels" / "group" / "inner.py").write_text("from fastproto.sizes import x")
    (constants := tmp_path / "sizes.py").write_text("x = 1")
    first, later = tmp_path / "first.py", tmp_path / "later.py"
    first.write_text(line)
    later.write_text(line)
    before = jit._fingerprint(first)
    constants.write_text("x = 2")
    assert jit._fingerprint(later) == before  # this process still holds x = 1
    jit._read.cache_clear()
    assert jit._fingerprint(later) != before
