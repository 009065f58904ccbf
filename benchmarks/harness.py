"""Timing beside a peer in the same run, and the one table in which results are printed.

A benchmark is a module with ``run(quick)``, which yields `Result` rows. With `quick` it uses small
sizes, only to show that it works.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from threadpoolctl import threadpool_limits


class Result(NamedTuple):
    name: str
    ratios: list[float]  # one for each repeat
    detail: str = ""  # the absolute figures

    def __str__(self) -> str:
        middle, low, high = statistics.median(self.ratios), min(self.ratios), max(self.ratios)
        extremes = f"{_short(low)} to {_short(high)}" if len(self.ratios) > 1 else "one run"
        return f"| {self.name} | {_short(middle)} | {extremes} | {self.detail} |"


HEADER = "| benchmark | ratio | range | detail |\n|---|---|---|---|"


def _short(ratio: float) -> str:
    return f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.3g}"


def timed[T](work: Callable[[], T]) -> tuple[float, T]:
    """Wall seconds, and the result."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def race(*entrants: Callable[[], object], repeats: int = 7, calls: int = 1) -> list[list[float]]:
    """Each function's seconds per call. They alternate in runs of `calls`, after a warm-up call."""

    def turn(work: Callable[[], object]) -> float:
        return sum(timed(work)[0] for _ in range(calls)) / calls

    for work in entrants:
        work()
    timings = [[turn(work) for work in entrants] for _ in range(repeats)]
    return [list(times) for times in zip(*timings, strict=True)]


def ratios(above: list[float], below: list[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]


def compared(name: str, above: list[float], below: list[float]) -> Result:
    """The ratios of two lists of seconds, with their medians as the detail."""
    detail = f"{statistics.median(above):.3g} s against {statistics.median(below):.3g} s"
    return Result(name, ratios(above, below), detail)


@contextmanager
def cores(count: int) -> Iterator[None]:
    """Keep every thread, and any new child process, on `count` cores, where the system can."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return

    def pin(chosen: Iterable[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            try:
                os.sched_setaffinity(int(thread), chosen)
            except ProcessLookupError:
                continue

    allowed = os.sched_getaffinity(0)
    pin(sorted(allowed)[:count])
    try:
        with threadpool_limits(count):  # more BLAS threads than cores would spin against each other
            yield
    finally:
        pin(allowed)


def main(run: Callable[[bool], Iterable[Result]]) -> None:
    """Run one benchmark as a script."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it works")
    quick = parser.parse_args().quick
    print(HEADER)
    for result in run(quick):
        print(result, flush=True)
