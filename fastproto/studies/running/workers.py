"""Running the chunks: in this process and local workers, or on any executor, Dask's included.

Results come back to the calling process, which alone writes, so workers need no shared disk.
"""

import os
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

import cloudpickle

from fastproto.errors import InputError
from fastproto.parallel import LOG, one_blas_thread
from fastproto.studies.running import lifeline
from fastproto.studies.running.chunks import Backlog, Finished, run_chunk

_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
_WARM_UP_SECONDS = 0.05  # of work, before its measured speed is used
_START_SECONDS = 1.0  # about a worker's start-up time; shorter studies start none
_FEW_WORKERS = 4
_MOST_WORKERS = 512  # the default number of workers of an executor
_CONNECT_SECONDS = 10

type Results = Generator[Finished]


class _InFlight:
    """The chunks submitted to an executor, which are yielded in order of completion."""

    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.futures: set[Future[Finished]] = set()
        self.finished: SimpleQueue[Future[Finished]] = SimpleQueue()

    def fill(self, backlog: Backlog, most: int, workers: int) -> None:
        while backlog.left and len(self.futures) < most:
            chunk = backlog.take(workers)
            with _executor_errors():
                future = self.executor.submit(run_chunk, chunk)
            self.futures.add(future)
            future.add_done_callback(self.finished.put)

    def next(self) -> Finished:
        future = self.finished.get()
        self.futures.remove(future)
        with _executor_errors():
            return future.result()


class _PickledFirst(Executor):
    """An executor whose tasks are serialised with cloudpickle, by the thread that submits them.

    The standard pickle sends a class by name, which a worker cannot import from a notebook. A pool
    also pickles later, in a thread of its own. That fails at random if this process meanwhile runs
    a replication with the same objects, whose cached properties change their dicts.
    """

    def __init__(self, pool: Executor) -> None:
        self.pool = pool

    def submit[T](self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        try:
            task = cloudpickle.dumps((function, args, kwargs))
        except Exception as error:
            refused: Future[T] = Future()
            refused.set_exception(error)
            return refused
        return self.pool.submit(_run_pickled, task)


def _run_pickled(task: bytes) -> Any:
    function, args, kwargs = cloudpickle.loads(task)
    return function(*args, **kwargs)


@contextmanager
def _executor_errors() -> Iterator[None]:
    """A replication's own error is stored in its row, so what arrives here is the executor's."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0].removesuffix(": ")
        raise ChildProcessError(
            f"A worker or its scheduler was lost, or could not take the work ({cause}). A study "
            "with a folder has kept its finished replications: run it again to resume, with fewer "
            "workers if memory ran out."
        ) from error


def run_locally(backlog: Backlog, workers: int) -> Results:
    """Run chunks in this process, and in worker processes as soon as they have started.

    Workers are fresh interpreters that receive the model by value. A model may therefore be defined
    in a notebook, and a script needs no ``__main__`` guard.
    """
    with one_blas_thread:
        # The first chunk fills the cache of compiled code, from which the others then load.
        began = time.perf_counter()
        while backlog.left:
            yield run_chunk(backlog.take(workers))
            is_long = backlog.seconds_left > _START_SECONDS
            if workers > 1 and is_long and time.perf_counter() > began + _WARM_UP_SECONDS:
                yield from _run_with_pool(backlog, workers)


def _run_with_pool(backlog: Backlog, workers: int) -> Results:
    import loky

    # With many workers this process only hands out work, which its own chunks would delay.
    runs_chunks_too = workers <= _FEW_WORKERS
    pool_size = min(workers - runs_chunks_too, backlog.left)
    pool = loky.ProcessPoolExecutor(
        pool_size, env=_ONE_THREAD, initializer=lifeline.attach, initargs=(os.getpid(),)
    )
    in_flight = _InFlight(_PickledFirst(pool))
    try:
        # Unpickling the conditions makes a worker import what it will need.
        started = in_flight.executor.submit(len, backlog.conditions)
        while backlog.left and not started.done():
            yield run_chunk(backlog.take(workers))
        if backlog.left and started.exception():
            warnings.warn(
                f"The model cannot be sent to other processes ({started.exception()}), so this "
                "study runs on one core.",
                RuntimeWarning,
                stacklevel=1,
            )
            pool_size, runs_chunks_too = 0, True
        while backlog.left or in_flight.futures:
            queued = 2 if backlog.left > 3 * pool_size else 1
            in_flight.fill(backlog, queued * pool_size, workers)
            if runs_chunks_too and backlog.left and in_flight.finished.empty():
                yield run_chunk(backlog.take(workers))
            else:
                yield in_flight.next()
    finally:
        pool.shutdown(kill_workers=True)


def run_on(executor: Executor, backlog: Backlog, workers: int | None) -> Results:
    """Keep two chunks in flight per worker. The executor is left open, with an empty queue."""
    shares_memory = isinstance(executor, ThreadPoolExecutor)
    in_flight = _InFlight(executor if shares_memory else _PickledFirst(executor))
    most, allowed = 2 * (workers or _MOST_WORKERS), 4
    try:
        while backlog.left or in_flight.futures:
            in_flight.fill(backlog, min(allowed, most), workers or 2)
            yield in_flight.next()
            allowed += 2  # start slowly, until the first chunks have been timed
    finally:
        for future in in_flight.futures:
            future.cancel()


def run_on_dask(address: str, backlog: Backlog, workers: int | None) -> Results:
    """Run on a Dask scheduler, which reassigns the chunks of a worker that dies."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("scheduler needs Dask. Install fastproto with its [dask] extra.") from None
    try:
        client: Any = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"scheduler must be the address of a running Dask scheduler, such as tcp://HOST:8786; "
            f"{address!r} did not answer ({error})."
        ) from error
    with client:
        if not client.nthreads():
            LOG.warning("Waiting for workers to join %s.", address)
        yield from run_on(client.get_executor(pure=False), backlog, workers)
