"""Running nutpie's NUTS on a Python log density."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import nutpie
import pyarrow as pa
from nutpie.compiled_pyfunc import from_pyfunc

from fastproto.inference.posterior import CHAINS, OverBudgetError
from fastproto.kernels.streams import Streams
from fastproto.parallel import progress_bar

type Density = Callable[[np.ndarray], tuple[float, np.ndarray]]  # the logarithm, and its gradient

_POLL_SECONDS = 0.1


class Effort(NamedTuple):
    """The settings of one run."""

    warm_up: int
    target_accept: float
    thinning: int = 1


class Trace(NamedTuple):
    positions: np.ndarray  # [chains, kept, size]
    divergences: int  # after the warm-up, kept or not
    energy: np.ndarray  # [chains, kept × thinning]


@dataclass
class Budget:
    """A budget of gradient evaluations. Unlike a time limit, it is the same on every machine."""

    left: float = math.inf
    most_per_step: float = math.inf  # on average over a run
    per_step: float = 0.0  # in the last run, after its warm-up

    def allowance(self, steps: int) -> float:
        """The gradients that a run may use. Raises if the last run's cost per step is too high."""
        if steps * self.per_step > self.left:
            raise OverBudgetError
        return min(self.left, steps * self.most_per_step)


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
    budget: Budget | None = None,
) -> Trace:
    """Chains from standard normal starts, each with its own density. `workers` changes no draw."""
    raised: list[Exception] = []
    counters: list[Iterator[int]] = []
    finished, budget = [0], budget or Budget()
    steps = kept * effort.thinning
    total = chains * (effort.warm_up + steps)
    allowed = budget.allowance(total) / chains  # so a run ends with the first chain that is slow

    def new_guarded() -> Density:
        density = new_density()
        counters.append(gradients := itertools.count())

        @np.errstate(all="ignore")  # early steps may overflow
        def guarded(x: np.ndarray) -> tuple[float, np.ndarray]:
            try:
                if next(gradients) >= allowed:
                    raise OverBudgetError
                return density(x)
            except Exception as error:  # nutpie would panic, so the waiting thread raises it
                raised.append(error)
                return np.nan, np.zeros(size)

        return guarded

    def note(states: list[Any]) -> None:
        finished[0] = sum(state.finished_draws for state in states)

    target = from_pyfunc(
        size,
        new_guarded,
        lambda *_: lambda x: {"x": x.copy()},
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
    diverging, energy, leapfrogs = (
        np.array([np.asarray(pa.array(chain[name]))[-steps:] for chain in statistics])
        for name in ("diverging", "energy", "n_steps")
    )
    budget.left -= sum(map(next, counters))
    budget.per_step = float(leapfrogs.mean())
    return Trace(x[:, effort.thinning - 1 :: effort.thinning], int(diverging.sum()), energy)
