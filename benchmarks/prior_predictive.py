"""Prior predictive bands beside NumPy, which also reduces each batch of agents to histograms."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from harness import Result, compared, cores, main, race
from simulation import numpy_peer

import fastproto as fp

BATCH = 4096
LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]


def numpy_bands(task, n):
    """[5, points] cumulative accuracy, accuracy by block and by stimulus, and response shares.

    Every statistic is a count over a known number of trials, so histograms give exact quantiles.
    """
    trials, blocks, labels = task.n_trials, task.blocks, np.array(task.labels)[:, None]
    size = len(labels)
    totals = np.r_[1 : trials + 1, [size] * blocks, [blocks] * 2 * size]
    offsets = np.arange(len(totals))[:, None] * (trials + 1)
    histograms = np.zeros(len(totals) * (trials + 1), int)
    for start in range(0, n, BATCH):
        agents = min(BATCH, n - start)
        order, feedback, response = numpy_peer(task, agents, start)
        correct = feedback == response
        cells = (order * agents + np.arange(agents)).ravel()
        by_stimulus = np.bincount(cells, correct.ravel()).reshape(size, agents).astype(np.int16)
        counts = [
            correct.cumsum(axis=0, dtype=np.int16),
            correct.reshape(blocks, size, agents).sum(axis=1, dtype=np.int16),
            by_stimulus,
            np.where(labels == 0, by_stimulus, blocks - by_stimulus),
        ]
        histograms += np.bincount((np.vstack(counts) + offsets).ravel(), minlength=len(histograms))
    below = histograms.reshape(len(totals), -1).cumsum(axis=1)
    return np.array([(below < level * n).sum(axis=1) for level in LEVELS]) / totals


def peak_megabytes(work: Callable[[], object]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def run(quick: bool) -> Iterator[Result]:
    task, model = fp.Task.kruschke(), fp.Prototype(priors="chapter")
    ours = partial(fp.prior_predictive, model, task, seed=1, workers=1)
    bands = ours(n=20_000).curves["cumulative accuracy"].group.quantiles
    np.testing.assert_allclose(bands[:, -1], numpy_bands(task, 20_000)[:, 63], atol=0.02)
    sizes = (10_000, 20_000) if quick else (10_000, 1_000_000)
    for n in sizes:
        with cores(1):
            times = race(partial(numpy_bands, task, n), partial(ours, n=n), repeats=3)
        yield compared(f"prior predictive bands of {n:,} agents / NumPy", *times)
    few, many = (peak_megabytes(partial(ours, n=n)) for n in sizes)
    peer = peak_megabytes(partial(numpy_bands, task, sizes[1]))
    detail = f"{peer:.0f} MB against {many:.0f} MB, and {few:.0f} MB for {sizes[0]:,} agents"
    yield Result(f"memory allocated for {sizes[1]:,} agents / NumPy", [peer / many], detail)


if __name__ == "__main__":
    main(run)
