"""How often importance sampling passes its checks on a wrong mode, with the wide search or without.

    python scripts/missed_modes.py study1.csv:20 study2.csv:8

Each file has the columns subject, series, feedback and response, and all others are features. The
number says how many subjects to take, spread evenly through the file. ALCOVE and SUSTAIN are fitted
to each, and compared with a search of ten times the effort. A fit has a wrong mode if it passes
every check with a log evidence more than 0.2 below that reference, which is a fifth of the mass.
"""

import sys
import time
from unittest.mock import patch

import numpy as np
import pandas as pd

import fastproto as fp
from fastproto.inference.samplers import importance
from fastproto.inference.samplers.search import search
from fastproto.inference.samplers.search.proposals import final
from fastproto.inference.samplers.search.sample import Sample
from fastproto.inference.samplers.target import Target
from fastproto.kernels.streams import Streams

SCALE, TOLERANCE, DRAWS = 10, 0.2, 4000
ROLES = ("subject", "series", "feedback", "response")


def read(argument: str) -> list[fp.Trials]:
    path, count = argument.rsplit(":", 1)
    table = pd.read_csv(path)
    features = [name for name in table if name not in ROLES]
    trials = fp.read_trials(table, features=features, **{role: role for role in ROLES})
    return [trials.take([j]) for j in np.arange(int(count)) * trials.n_subjects // int(count)]


def reference(model: fp.Model, trials: fp.Trials, stream: Streams) -> tuple[float, int]:
    """The log evidence after the long search, and the points that it took."""
    target = Target(model.bind(trials))
    found = search(target, stream, scale=SCALE).sample
    fresh = Sample.draw(target, final(found, stream.fork("final")), 16_000, stream.fork("fresh"))
    return fresh.log_evidence, len(found) + len(fresh)


def fitted(model: fp.Model, trials: fp.Trials, stream: Streams) -> dict[str, float]:
    start = time.process_time()
    allowed = np.ones(1, bool)  # as in a large fit; the reference is in float64
    posterior = importance.sample(model, trials, stream, DRAWS, persist=False, float32=allowed)
    return {
        "passed": posterior.converged.item(),
        "log_evidence": posterior.log_evidence.item(),
        "seconds": time.process_time() - start,
    }


def main() -> None:
    rows = []
    for argument in sys.argv[1:]:
        for trials in read(argument):
            for model in (fp.Alcove().resolve(trials), fp.Sustain().resolve(trials)):
                stream = Streams.from_seed(len(rows), 1)
                truth, points = reference(model, trials, stream.fork("reference"))
                with patch.object(importance, "is_rugged", lambda *_: np.zeros(1, bool)):
                    without = fitted(model, trials, stream)
                for wide, result in ((False, without), (True, fitted(model, trials, stream))):
                    error = result.pop("log_evidence") - truth
                    rows.append({"model": model.name, "search": wide, "error": error, **result})
                    print(argument, trials.subjects[0], points, rows[-1], flush=True)
    table = pd.DataFrame(rows).assign(fits=1)
    table["failed"] = ~table["passed"]
    table["wrong_mode"] = table["passed"] & (table["error"] < -TOLERANCE)
    print(table.groupby(["model", "search"])[["fits", "wrong_mode", "failed", "seconds"]].sum())


if __name__ == "__main__":
    main()
