"""Any workers give the same results, even if a worker or the study itself is killed."""

import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pandas as pd
import psutil
import pytest
from pandas.testing import assert_frame_equal

import fastproto as fp
from fastproto.studies.running import chunks, runner, workers
from fastproto.studies.running.folder import Folder
from tests.support.wrong_models import NormalMean

posix = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")

# This has no __main__ guard, and a model that no other process can import. The main process waits
# until a worker has done some work, so that both take part however slow the machine is.
SCRIPT = """
import os, pathlib, signal, sys, time
import fastproto as fp

signal.signal(signal.SIGINT, signal.default_int_handler)
here, helped = os.getpid(), pathlib.Path("helped")

class Prototype(fp.Prototype):
    def generate(self, *arguments):
        if os.getpid() != here:
            helped.write_text(os.environ["OPENBLAS_NUM_THREADS"])
        if os.getpid() == here or "--slow" in sys.argv:
            time.sleep(1 if "--slow" in sys.argv or not helped.exists() else 0)
        return super().generate(*arguments)

fp.sbc(Prototype(attention=True), scenarios=["static", "drift"], n=120, seed=1, workers=2,
       chunk_size=1, out="study")
"""


def study(**options):
    usual = {"scenarios": ["static", "drift"], "n": 120, "seed": 1}
    return fp.sbc(fp.Prototype(attention=True), **usual | options).rounds()


@pytest.fixture(scope="module")
def expected():
    return study(workers=1, chunk_size=120)


@contextmanager
def script(folder, *arguments):
    (folder / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", *arguments]
    options = {"cwd": folder, "start_new_session": True, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            if os.name == "posix":
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and (os.name == "nt" or process.status() != "zombie")
    return False


def wait_until_helped(process, folder):
    while not (folder / "helped").exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


@pytest.mark.parametrize("chunk_size", [None, 1, 37])
def test_chunk_size_and_threads_change_nothing(expected, chunk_size):
    with ThreadPoolExecutor(3) as executor:
        found = study(executor=executor, chunk_size=chunk_size)
        assert executor.submit(abs, -1).result() == 1  # still open
    assert_frame_equal(found, expected, check_exact=True)


def test_a_script_runs_its_own_model_in_two_processes(expected, tmp_path):
    with script(tmp_path) as process:
        assert process.communicate() == (None, "")
    assert (tmp_path / "helped").read_text() == "1"
    assert_frame_equal(fp.load_study(tmp_path / "study").rounds(), expected, check_exact=True)


@pytest.mark.parametrize("stop", [pytest.param("ctrl-c", marks=posix), "kill"])
def test_a_stopped_study_keeps_its_replications_and_resumes(expected, tmp_path, stop):
    with script(tmp_path, "--slow") as process:
        wait_until_helped(process, tmp_path)
        with pytest.raises(fp.InputError, match="Another run is writing"):
            study(out=tmp_path / "study")
        if stop == "kill":
            helpers = psutil.Process(process.pid).children()
            process.kill()
            process.communicate(timeout=120)
            deadline = time.monotonic() + 120
            while any(map(is_alive, helpers)) and time.monotonic() < deadline:
                time.sleep(0.05)
            assert helpers and not any(map(is_alive, helpers))
        else:
            os.killpg(process.pid, signal.SIGINT)
            _, errors = process.communicate(timeout=120)
            assert errors.count("KeyboardInterrupt") == 1
        assert 0 < len(fp.load_study(tmp_path / "study").rounds()) < len(expected)
    with script(tmp_path) as process:
        assert process.communicate() == (None, "")
    assert_frame_equal(fp.load_study(tmp_path / "study").rounds(), expected, check_exact=True)


def test_a_standard_process_pool_runs_a_class_that_it_cannot_import():
    class Local(NormalMean):
        pass

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = fp.recover(Local(), n=4, seed=1, executor=pool).rounds()
    assert_frame_equal(found, fp.recover(Local(), n=4, seed=1, workers=1).rounds())


def test_a_model_that_cannot_be_sent_runs_here_with_a_warning():
    lock = threading.Lock()

    class Locked(NormalMean):
        def generate(self, *arguments):
            with lock:
                time.sleep(0.06)
                return super().generate(*arguments)

    with pytest.warns(RuntimeWarning, match="runs on one core"):
        assert fp.recover(Locked(), n=30, chunk_size=1, workers=2, seed=1).failures().empty


def test_a_model_is_never_pickled_while_a_replication_here_fills_its_caches(tmp_path):
    here, helped = os.getpid(), tmp_path / "helped"

    class Slow:
        """Another thread that pickles this waits, halfway through the model, for its next round."""

        def __init__(self, cache):
            self.cache = cache

        def __reduce__(self):
            size, end = len(self.cache), time.monotonic() + 5
            aside = threading.current_thread() is not threading.main_thread()
            while aside and len(self.cache) == size and time.monotonic() < end:
                time.sleep(0.01)
            return int, ()

    class Caching(NormalMean):
        def generate(self, *arguments):
            if os.getpid() != here:
                helped.touch()
            elif not helped.exists():
                vars(self).setdefault("slow", Slow(vars(self)))
                vars(self)[f"cached {len(vars(self))}"] = None  # as a cached_property does
                time.sleep(0.2)
            return super().generate(*arguments)

    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        study = fp.recover(Caching(), n=300, chunk_size=1, workers=2, seed=1)
    assert helped.exists() and study.complete and study.failures().empty


def test_a_log_without_a_bar_is_told_the_replications_done_and_the_time_left(monkeypatch, caplog):
    clock = itertools.count(0, 20)  # a replication takes 20 s
    monkeypatch.setattr(runner, "monotonic", lambda: next(clock))
    with caplog.at_level("INFO", "fastproto"):
        fp.recover(NormalMean(), n=8, chunk_size=1, workers=1, seed=1)
    assert caplog.messages == [
        "Starting 8 replications.",
        "2 of 8 replications are done, and about 2 minutes are left.",
        "4 of 8 replications are done, and about 80 seconds are left.",
        "6 of 8 replications are done, and about 40 seconds are left.",
    ]


def test_work_in_flight_is_bounded_and_cancelled_on_a_stop(tmp_path, monkeypatch):
    class Counting(ThreadPoolExecutor):
        def submit(self, *arguments):
            futures.append(super().submit(*arguments))
            return futures[-1]

    def write(*arguments):
        ahead.append(len(futures) - len(ahead))
        if len(ahead) == 20:
            raise KeyboardInterrupt

    futures, ahead = [], []
    monkeypatch.setattr(Folder, "write", write)
    with Counting(1) as executor, pytest.raises(KeyboardInterrupt):
        study(executor=executor, workers=3, chunk_size=1, out=tmp_path)
    assert max(ahead) == 6
    assert len(futures) == 25


def test_chunks_grow_to_half_a_second_and_cover_every_replication():
    backlog, sizes = chunks.Backlog([None], [(0, 0, 100_000)], None), []
    while backlog.left:
        chunk = backlog.take(2)
        assert chunk.start == sum(sizes)
        sizes.append(chunk.stop - chunk.start)
        backlog.record_time(
            chunks.Finished(0, chunk.start, {"error": [None] * sizes[-1]}, sizes[-1] / 2048)
        )
    assert sum(sizes) == 100_000
    assert sizes[:6] == [1, 8, 64, 512, 1024, 1024]
    assert len(sizes) < 130


def test_a_worker_with_another_version_is_refused():
    with pytest.raises(fp.InputError, match="same version"):
        chunks.run_chunk(chunks.Chunk(None, 0, 0, 1, version="0.0.0"))


def test_a_malformed_scheduler_address_is_a_plain_error():
    with pytest.raises(fp.InputError, match="address of a running Dask scheduler"):
        study(scheduler="nonsense://")


@posix
def test_dask_gives_the_same_replications_even_if_a_worker_is_killed(
    expected, tmp_path, monkeypatch
):
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "worker_dashboard_address": "127.0.0.1:0"}
    loopback["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, local_directory=tmp_path, **loopback
    ) as cluster:
        with Client(cluster) as client:
            client.wait_for_workers(2)
            found = study(executor=client.get_executor(pure=False))
        assert_frame_equal(found, expected, check_exact=True)

        victim, write, written = cluster.workers[0].pid, Folder.write, []

        def write_then_kill(*arguments):
            written.append(write(*arguments))
            if len(written) == 5:
                os.kill(victim, signal.SIGKILL)

        monkeypatch.setattr(Folder, "write", write_then_kill)
        found = study(scheduler=cluster.scheduler_address, chunk_size=4, out=tmp_path / "study")
        assert cluster.workers[0].pid != victim
    assert len(written) == 60
    assert_frame_equal(found, expected, check_exact=True)


def test_a_lost_worker_is_a_plain_error_and_the_study_resumes(expected, tmp_path, monkeypatch):
    import loky

    write = Folder.write
    with loky.ProcessPoolExecutor(1) as pool, monkeypatch.context() as patch:
        worker = pool.submit(os.getpid).result()

        def write_then_kill(*arguments):
            write(*arguments)
            with suppress(psutil.NoSuchProcess):
                psutil.Process(worker).kill()

        patch.setattr(Folder, "write", write_then_kill)
        with pytest.raises(ChildProcessError, match="run it again to resume"):
            study(executor=pool, chunk_size=4, out=tmp_path)
    assert_frame_equal(study(out=tmp_path, workers=1), expected, check_exact=True)


def test_a_scheduler_without_workers_says_what_it_waits_for(monkeypatch, caplog):
    from distributed import LocalCluster

    monkeypatch.setattr(workers, "run_on", lambda *_: [])
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, host="127.0.0.1", scheduler_kwargs=quiet) as cluster:
        list(workers.run_on_dask(cluster.scheduler_address, None, None))
    assert "Waiting for workers" in caplog.text


# A learner that exists only in this script. The work goes to a helper process, then to Dask.
LEARNER = """
import math, pickle
import loky
from distributed import LocalCluster
import fastproto as fp

def closeness(distance):
    return math.exp(-distance)

class Last(fp.StepLearner):
    name = "last"
    parameters = (fp.Parameter("log_gain", fp.Normal(0, 1)),)
    state = {"seen": ("category",)}

    def weigh(self, x, evidence):
        for c in range(self.n_categories):
            evidence[c] = self.gain * closeness(abs(x[0] - self.seen[c]))

    def learn(self, x, category):
        self.seen[category] = x[0]

fit = fp.fit(Last(), fp.simulate(Last(), n=3, seed=1), seed=1, workers=1)
found = [fp.recover(fit, n=12, seed=1, workers=1).rounds()]
with loky.ProcessPoolExecutor(1) as pool:
    found.append(fp.recover(fit, n=12, seed=1, executor=pool).rounds())
quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=quiet,
                  worker_dashboard_address="127.0.0.1:0", local_directory=".") as cluster:
    found.append(fp.recover(fit, n=12, seed=1, scheduler=cluster.scheduler_address).rounds())
with open("found", "wb") as file:
    pickle.dump(found, file)
"""
# As a notebook runs a cell: the source is known to linecache alone, and no file holds it.
NOTEBOOK = f"""
import linecache
cell = {LEARNER!r}
linecache.cache["<cell 1>"] = (len(cell), None, cell.splitlines(True), "<cell 1>")
exec(compile(cell, "<cell 1>", "exec"))
"""


def test_a_notebooks_step_learner_is_studied_at_its_fit_by_other_processes_and_on_dask(tmp_path):
    subprocess.run([sys.executable, "-c", NOTEBOOK], cwd=tmp_path, check=True)
    here, *elsewhere = pd.read_pickle(tmp_path / "found")
    assert set(here["status"]) == {"ok"} and len(elsewhere) == 2
    for found in elsewhere:
        assert_frame_equal(found, here, check_exact=True)
