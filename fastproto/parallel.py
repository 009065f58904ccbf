"""Spreading batches over threads, and showing progress. The kernels release the GIL."""

import logging
import sys
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastproto.errors import require_count

LOG = logging.getLogger("fastproto")  # a line for each long stage, which the commands print
THREAD_SECONDS = 2.5e-4  # with less to do between turns at the GIL, a thread only slows the others


def worker_count(workers: int | None) -> int:
    """The number of workers to use: as asked, or one per core that a container's quota allows."""
    if workers is not None:
        return require_count("workers", workers, most=4096)
    from loky import cpu_count

    return int(cpu_count())


def threads_for(step: Callable[[], object], workers: int, *, copies: int = 1) -> int:
    """Among how many threads it pays to share `copies` of a step that is taken over and over.

    The step is timed, so the answer may decide how long a job takes, but never its result.
    """
    if workers == 1:
        return 1
    seconds = min(timeit.repeat(step, number=1, repeat=3))  # the first may compile
    return max(min(workers, int(copies * seconds / THREAD_SECONDS)), 1)


def progress_bar(total: int, label: str, **options: Any) -> Any:
    """A bar that shows on a terminal or in a notebook, once the work has lasted a second."""
    from tqdm import tqdm

    hidden = False if "ipykernel" in sys.modules else None  # None: unless there is a terminal
    return tqdm(total=total, desc=label, delay=1, leave=False, disable=hidden, **options)


def thread_map[T, R](
    function: Callable[[T], R],
    items: Sequence[T],
    *,
    workers: int | None = None,
    progress: str | None = None,
) -> list[R]:
    """Apply `function` to each item, in order, under a bar labelled `progress` if given."""
    threads = min(worker_count(workers), len(items))
    pool = ThreadPoolExecutor(threads) if threads > 1 else None
    try:
        pending = pool.map(function, items) if pool else map(function, items)
        if progress is None:
            return list(pending)
        with progress_bar(len(items), progress, iterable=pending) as bar:
            return list(bar)
    finally:
        if pool:
            pool.shutdown(wait=False, cancel_futures=True)
