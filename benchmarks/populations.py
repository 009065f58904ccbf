"""Pooled fits of hard cases and of many subjects: time to pass the gate on one core.

The priors are the default ones, whose wide drift is the harder to sample.
"""

import multiprocessing
from collections.abc import Iterator
from functools import partial
from multiprocessing.synchronize import Event

import numpy as np
from harness import Result, cores, main, ratios, timed
from look_alikes import alien, crossley, kruschke, seconds_to_pass, with_guessers

import fastproto as fp

PLAIN, ATTENTION = fp.Prototype(), fp.Prototype(attention=True)


def times(model: fp.Model, trials: fp.Trials, repeats: int, **options: str) -> list[float]:
    return [seconds_to_pass(model, trials, seed, **options) for seed in range(repeats)]


def hard_cases(subjects: int, repeats: int) -> Iterator[Result]:
    lengths = np.geomspace(10, 304, subjects).astype(int)
    cases = {
        "no drift": (PLAIN, kruschke(subjects, pop_log_q_mean=-30)),
        "a fifth guessing": (PLAIN, with_guessers(kruschke(subjects))),
        "SDs near zero": (PLAIN, kruschke(subjects, pop_log_r_sd=0.01, pop_log_q_sd=0.01)),
        "unequal lengths": (PLAIN, kruschke(subjects).head(lengths)),
        "like crossley": (PLAIN, crossley().take(slice(subjects))),
        "like alien, with attention": (ATTENTION, alien(subjects)),
    }
    for name, (model, trials) in cases.items():
        for pooling in ("none", "partial"):  # compiles
            seconds_to_pass(model, trials.take([0, 1]).head(8), 0, pooling=pooling)
        apart, pooled = (times(model, trials, repeats, pooling=x) for x in ("none", "partial"))
        detail = f"{np.median(pooled):.2f} s against {np.median(apart):.3f} s"
        yield Result(f"{name}: pooled / unpooled", ratios(pooled, apart), "<= 60", detail)


def _fit_by_nuts(subjects: int, ready: Event) -> None:
    trials, tiny = alien(subjects), alien(2).head(2)
    ATTENTION.gradient(tiny)(np.zeros((2, ATTENTION.space(tiny.layout).dimension)))  # compiles
    fp.fit(PLAIN, kruschke(2).head(8), pooling="partial", sampler="nuts", seed=1, workers=1)
    ready.set()
    times(ATTENTION, trials, 1, pooling="partial", sampler="nuts")


def attention_beside_nuts(subjects: int) -> Result:
    """NUTS takes many minutes here, so it is stopped at five times our time."""
    (ours,) = times(ATTENTION, alien(subjects), 1, pooling="partial")
    context = multiprocessing.get_context("spawn")
    peer = context.Process(target=_fit_by_nuts, args=(subjects, ready := context.Event()))
    peer.start()
    if not ready.wait(300):
        raise RuntimeError("NUTS did not start.")
    nuts, _ = timed(partial(peer.join, 5 * ours))
    name = f"like alien, {subjects} subjects / NUTS" + ", at least" * peer.is_alive()
    peer.kill()
    return Result(name, [nuts / ours], ">= 1", f"{ours:.1f} s against {nuts:.1f} s")


def growth(few: int, many: int) -> Result:
    small, [large] = (
        times(PLAIN, kruschke(n), repeats, pooling="partial")
        for n, repeats in ((few, 3), (many, 1))
    )
    each = [large / many / (seconds / few) for seconds in small]
    detail = f"{large:.1f} s against {np.median(small):.2f} s"
    return Result(f"time for each of {many} subjects / of {few}", each, "about 1", detail)


def run(quick: bool) -> Iterator[Result]:
    with cores(1):
        yield from hard_cases(*((5, 1) if quick else (40, 3)))
        yield attention_beside_nuts(2 if quick else 40)
        yield growth(*((3, 6) if quick else (40, 600)))


if __name__ == "__main__":
    main(run)
