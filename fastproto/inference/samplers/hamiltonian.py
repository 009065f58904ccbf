"""Running nutpie's NUTS on a Python log density."""

import ctypes
import itertools
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np
import nutpie
import pyarrow as pa
from nutpie.compiled_pyfunc import from_pyfunc

from fastproto.inference.posterior import CHAINS
from fastproto.kernels.streams import Streams
from fastproto.models.population import Density
from fastproto.parallel import progress_bar

_POLL_SECONDS = 0.1


class Effort(NamedTuple):
    """How hard one run tries."""

    warm_up: int
    target_accept: float
    thinning: int = 1


class Run(NamedTuple):
    positions: np.ndarray  # [chains, kept, size]
    divergences: int  # after the warm-up, kept or not
    energy: np.ndarray  # [chains, kept × thinning]


def run_nuts(
    new_density: Callable[[], Density],
    size: int,
    stream: Streams,
    effort: Effort,
    kept: int,
    *,
    chains: int = CHAINS,
    workers: int = 1,
    progress: str | None = None,
) -> Run:
    """Chains from standard normal starts, each with its own density. `workers` changes no draw."""
    raised: list[Exception] = []
    finished = [0]

    def new_guarded() -> Density:
        density = new_density()

        @np.errstate(all="ignore")  # early steps may go anywhere
        def guarded(x: np.ndarray) -> tuple[float, np.ndarray]:
            try:
                return density(x)
            except Exception as error:  # nutpie would panic, so the waiting thread raises it
                raised.append(error)
                return np.nan, np.zeros(size)

        return guarded

    def note(states: list[Any]) -> None:
        finished[0] = sum(state.finished_draws for state in states)

    steps = kept * effort.thinning
    target = from_pyfunc(
        size,
        new_guarded,
        lambda *_: _recorder(effort.warm_up + steps),
        [np.dtype(float)],
        [(size,)],
        ["x"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).standard_normal(size),
    )
    running = nutpie.sample(
        target,
        draws=steps,
        tune=effort.warm_up,
        chains=chains,
        cores=min(workers, chains),
        seed=int(stream.keys[0]),
        target_accept=effort.target_accept,
        progress_bar=False,
        progress_callback=note if progress else None,
        return_raw_trace=True,
        blocking=False,  # a blocking run swallows Ctrl-C and returns the draws so far
    )
    total = chains * (effort.warm_up + steps)
    with progress_bar(total, progress) if progress else nullcontext() as bar:
        trace = None
        try:
            while trace is None:
                with suppress(TimeoutError):
                    trace = running.wait(timeout=_POLL_SECONDS)
                if raised:
                    raise raised[0]
                if bar is not None:
                    bar.update(finished[0] - bar.n)
        except BaseException:
            with suppress(Exception):
                running.cancel()
            if raised:
                raise raised[0] from None
            raise
    positions, statistics = trace.get_arrow_trace()
    x = np.array([pa.array(chain["x"]).flatten().to_numpy() for chain in positions])
    x = x.reshape(chains, -1, size)[:, -steps:]
    diverging, energy = (
        np.array([np.asarray(pa.array(chain[name]))[-steps:] for chain in statistics])
        for name in ("diverging", "energy")
    )
    return Run(x[:, effort.thinning - 1 :: effort.thinning], int(diverging.sum()), energy)


def _recorder(draws: int) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    """What nutpie calls with each of one chain's draws, on that chain's thread.

    Python builds a thread state for every call from such a thread, and maps and unmaps a stack for
    it, which can cost as much as a gradient. So one is held from the first draw to the last.
    """
    count, held = itertools.count(1), []

    def record(x: np.ndarray) -> dict[str, np.ndarray]:
        number = next(count)
        if number == 1:
            held.append(ctypes.pythonapi.PyGILState_Ensure())
        if number == draws:
            ctypes.pythonapi.PyGILState_Release(held.pop())
        return {"x": x.copy()}

    return record
