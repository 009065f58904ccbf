"""Running batches on threads, and showing progress. The kernels release the GIL."""

import logging
import sys
import threading
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ContextDecorator, ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from fastproto.errors import require_count

LOG = logging.getLogger("fastproto")  # logs each long stage; the commands print these messages
THREAD_SECONDS = 2.5e-4  # with less work than this per GIL release, extra threads are slower
QUIET_SECONDS = 30  # between progress messages in the log
_POLL_SECONDS = 0.5
# In a worker thread, an event for its own `thread_map` and one for each that encloses it.
_CANCELLATIONS: ContextVar[tuple[threading.Event, ...]] = ContextVar("cancellations", default=())


class _OneBlasThread(ContextDecorator):
    """Limits BLAS to one thread, and restores the user's setting when the last user exits.

    Our matrices are too small to gain from threads. Idle BLAS threads spin, which is many times
    slower when they outnumber the free cores.
    """

    def __init__(self) -> None:
        self._lock, self._depth, self._limits = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._depth:
                self._limits.enter_context(_blas_libraries().limit(limits=1))
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if not self._depth:
                self._limits.close()


one_blas_thread = _OneBlasThread()


@lru_cache(maxsize=1)
def _blas_libraries() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded first)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def worker_count(workers: int | None) -> int:
    """The number of workers to use: as asked, or one per core that a container's quota allows."""
    if workers is not None:
        return require_count("workers", workers, most=4096)
    from loky import cpu_count

    return int(cpu_count())


def threads_for(step: Callable[[], object], workers: int, *, copies: int = 1) -> int:
    """The number of threads worth using for `copies` of a step that is repeated many times.

    The answer comes from timing the step, so callers must not let it affect any result.
    """
    if workers == 1:
        return 1
    seconds = min(timeit.repeat(step, number=1, repeat=3))  # the first call may compile
    return max(min(workers, int(copies * seconds / THREAD_SECONDS)), 1)


def progress_bar(total: int, label: str, **options: Any) -> Any:
    """A bar that shows on a terminal or in a notebook, once the work has lasted a second."""
    from tqdm import tqdm

    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    hidden = False if hasattr(shell, "kernel") else None  # None shows the bar only on a terminal
    steady = {"miniters": 0, "smoothing": 0}  # so that an update by zero redraws the bar
    bar = tqdm(total=total, desc=label, delay=1, leave=False, disable=hidden, **steady | options)

    def redraw() -> None:
        """Show the bar and its running time during a long step too. Closing disables it."""
        while not bar.disable:
            bar.update(0)
            time.sleep(_POLL_SECONDS)

    if not bar.disable:
        threading.Thread(target=redraw, daemon=True).start()
    return bar


@contextmanager
def watching(label: str, total: int = 0, count: Callable[[], int] = int) -> Iterator[None]:
    """Show the progress of work that cannot report it, such as another program's.

    A thread polls `count` for a bar, which without a `total` shows the time alone. Where no bar can
    show, a line is logged every `QUIET_SECONDS`, at a level that Python prints by default.
    """
    finished = threading.Event()

    def watch() -> None:
        layout = {} if total else {"bar_format": "{desc}: {elapsed}"}
        began, lines = time.monotonic(), 0
        with progress_bar(total, label, **layout) as bar:
            while not finished.wait(_POLL_SECONDS):
                done, seconds = min(count(), total), time.monotonic() - began
                bar.update(done - bar.n)
                if bar.disable and seconds >= (lines + 1) * QUIET_SECONDS:
                    lines += 1
                    share = f"{done / total:.0%} done" if total else "still running"
                    LOG.warning(f"{label}: {share} after {seconds:.0f} seconds.")

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()


def raise_if_cancelled() -> None:
    """Stop a worker thread whose `thread_map` was interrupted or has failed.

    Only the main thread receives an interrupt, so long work in other threads must call this often.
    """
    for event in _CANCELLATIONS.get():
        if event.is_set():
            raise KeyboardInterrupt


@one_blas_thread
def thread_map[T, R](
    function: Callable[[T], R],
    items: Sequence[T],
    *,
    workers: int | None = None,
    progress: str | None = None,
) -> list[R]:
    """Apply `function` to each item, in order, under a bar labelled `progress` if given."""
    threads = min(worker_count(workers), len(items))
    cancelled, pool = threading.Event(), None
    if threads > 1:
        events = (*_CANCELLATIONS.get(), cancelled)
        pool = ThreadPoolExecutor(threads, initializer=_CANCELLATIONS.set, initargs=(events,))
    try:
        pending = pool.map(function, items) if pool else map(function, items)
        if progress is None:
            return list(pending)
        with progress_bar(len(items), progress, iterable=pending) as bar:
            return list(bar)
    finally:
        if pool:
            cancelled.set()
            pool.shutdown(wait=False, cancel_futures=True)
