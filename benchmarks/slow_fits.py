"""The fits that take longest on real data, on simulated look-alikes of the public files.

The populations are those that the real files give. Each fit runs on one core with default settings,
and the first run of this benchmark includes compiling the float32 kernels.
No other program finishes these in minutes, so the ratio is to the pooled prototype on the first
set of trials. The detail has the seconds, and says if a fit did not converge.
"""

import itertools
import warnings
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np
import pandas as pd
from harness import Result, cores, main, timed

import fastproto as fp

ATTENTIVE = fp.Exemplar(attention=True)
BY_SESSION = fp.Exemplar(attention=True, depends_on={"log_c": "session"})
ROBUST = fp.Confidence(rt_margin="shifted_lognormal", contaminants=True)


def population(**rows: tuple[object, float]) -> dict[str, object]:
    """The population's rows, from each parameter's mean and SD."""
    means = {f"pop_{name}_mean": mean for name, (mean, _) in rows.items()}
    return means | {f"pop_{name}_sd": sd for name, (_, sd) in rows.items()}


def people(model: fp.Model, tasks: list[fp.Task], n: int, params: dict[str, object]) -> fp.Trials:
    task = reduce(partial(fp.Task.then, restart=True), tasks)
    return fp.simulate(model, task, n=n, params=params, pooling="partial", seed=1)


def lewandowsky(n: int) -> fp.Trials:
    """The six problems of Shepard, Hovland and Jenkins, in 720 trials."""
    params = population(
        log_c=(1.55, 0.4), log_decay=(-5.4, 2.5), log_background=(-1.7, 0.8), w=([1 / 3] * 3, 0.4)
    )
    return people(ATTENTIVE, [fp.Task.shepard(k, blocks=15) for k in range(1, 7)], n, params)


def alien(n: int) -> fp.Trials:
    """Three sessions of 96 trials, with five binary features and four categories."""
    table = pd.DataFrame(itertools.product((0, 1), repeat=5), columns=list("abcde"))
    table["kind"] = 2 * table["a"] + table["b"]
    task = fp.Task.from_table(table, features=list("abcde"), category="kind", blocks=3)
    weights = [0.6, 0.2, 0.14, 0.04, 0.02]
    params = population(
        log_c=(2.5, 0.25), log_decay=(-3.6, 0.6), log_background=(-2.7, 1.0), w=(weights, 1.1)
    )
    return people(BY_SESSION, [task.replace(conditions={"session": x}) for x in "ABC"], n, params)


def bang(n: int) -> fp.Trials:
    """A hundred ratings and times, with a short shift and a few contaminants."""
    params = population(
        mu=(-1.0, 0.4), sigma=(0.64, 0.2), rt_shift=(0.04, 1.5), contaminant_share=(0.04, 1.3)
    )
    return people(ROBUST, [fp.Task.without_stimuli(trials=100)], n, params)


def continuous(n: int) -> fp.Trials:
    """400 stimuli, no two alike, in four categories."""
    centres = itertools.product((35, 65), repeat=2)
    categories = {name: (x, 100 * np.eye(2)) for name, x in zip("ABCD", centres, strict=True)}
    task = fp.Task.gaussian(categories, features=["x", "y"], trials=400)
    params = population(log_c=(1.0, 0.4), log_decay=(-4.0, 1.0), log_background=(-1.7, 0.8))
    return people(fp.Exemplar(), [task], n, params)


# The look-alike, its number of people, the model and its poolings. The first is the reference,
# and the last three take many minutes.
FITS = [
    (lewandowsky, 113, fp.Prototype(), ["partial"]),
    (lewandowsky, 113, ATTENTIVE, ["partial"]),
    (alien, 52, BY_SESSION, ["partial"]),
    (bang, 175, ROBUST, ["partial"]),
    (lewandowsky, 113, fp.Alcove(), ["none", "partial"]),
    (lewandowsky, 113, fp.Sustain(), ["none"]),
    (continuous, 24, fp.Alcove(), ["none"]),
    (continuous, 24, fp.Sustain(), ["none"]),
    (continuous, 24, fp.Alcove(), ["partial"]),
    (continuous, 24, fp.Sustain(), ["partial"]),
    (lewandowsky, 113, fp.Sustain(), ["partial"]),
]


def run(quick: bool) -> Iterator[Result]:
    warnings.simplefilter("ignore", fp.ConvergenceWarning)
    reference = None
    for look_alike, n, model, poolings in FITS[: 4 if quick else None]:
        trials = look_alike(3 if quick else n)
        fp.fit(model, trials.take([0, 1]).head(16), pooling=poolings[-1], seed=1)  # compiles
        for pooling in poolings:
            with cores(1):
                seconds, fit = timed(partial(fp.fit, model, trials, pooling=pooling, seed=1))
            reference = reference or seconds
            name = f"like {look_alike.__name__}, {model}, pooling={pooling!r} / the first"
            detail = f"{seconds:.3g} s{'' if fit.converged else ', not converged'}"
            yield Result(name, [seconds / reference], detail)


if __name__ == "__main__":
    main(run)
