"""The exemplar likelihood beside a plain Numba loop over every stored trial."""

import math
from collections.abc import Iterator
from functools import partial

import numba
import numpy as np
from harness import Result, cores, main, race, ratios
from likelihood import FLOOR, versus

import fastproto as fp


@numba.njit(error_model="numpy")
def every_pair(x, feedback, response, log_c, log_decay):
    out, weight, similar, mass = np.zeros(len(log_c)), np.empty(len(x)), np.empty(2), np.empty(2)
    for i in range(len(log_c)):
        c, kept = math.exp(log_c[i]), math.exp(-math.exp(log_decay[i]))
        for t in range(len(x)):
            similar[:], mass[:] = 0.0, 0.0
            for e in range(t):
                distance = 0.5 * (abs(x[t, 0] - x[e, 0]) + abs(x[t, 1] - x[e, 1]))
                similar[feedback[e]] += weight[e] * math.exp(-c * distance)
                mass[feedback[e]] += weight[e]
                weight[e] *= kept
            weight[t], p = 1.0, 0.5
            if mass[0] > 0 and mass[1] > 0:
                mean = similar[0] / mass[0], similar[1] / mass[1]
                p = mean[response[t]] / (mean[0] + mean[1])
            out[i] += math.log(min(max(p, FLOOR), 1 - FLOOR))
    return out


def run(quick: bool) -> Iterator[Result]:
    n, model, rng = 256 if quick else 4096, fp.Exemplar(), np.random.default_rng(1)
    params = {"log_c": rng.normal(0, 1, n), "log_decay": rng.normal(-3, 1.5, n)}
    short, long = (fp.simulate(model, fp.Task.kruschke(blocks=b), seed=1) for b in (8, 80))
    ours, longer = (partial(model.log_likelihood, x, params, workers=1) for x in (short, long))
    peer = partial(every_pair, short.features, short.feedback, short.response, *params.values())
    with cores(1):
        yield versus("exemplar likelihood / plain Numba", ours, peer, n * 64)
        small, large = race(ours, longer)
    yield Result("exemplar cost at 10 times the trials", ratios(large, small), "about 10")


if __name__ == "__main__":
    main(run)
