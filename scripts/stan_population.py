"""Crosscheck the reference population of 10 × 64 trials: the Stan run that is too long for CI.

It takes some minutes, prints the population rows beside the reference values, and exits with
status 1 unless Stan agrees with fastproto and with them.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import fastproto as fp

REFERENCE = Path(__file__).parents[1] / "tests" / "reference" / "population_posterior.json"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="two subjects, and no reference")
    quick = parser.parse_args().quick
    case = json.loads(REFERENCE.read_text())
    frame = pd.DataFrame(case["features"], columns=["x", "y"]).assign(
        **{name: case[name] for name in ("subject", "feedback", "response")}
    )
    trials = fp.read_trials(
        frame,
        features=["x", "y"],
        feedback="feedback",
        response="response",
        subject="subject",
        standardize=False,
    )
    if quick:
        trials = trials.take([0, 1]).head(8)
    check = fp.crosscheck(fp.Prototype(priors="chapter"), trials, pooling="partial", seed=1)
    print(check.verdict())
    if quick:
        return check.agrees
    wanted = pd.DataFrame(case["posterior"]).T
    found = check.stan_fit.summary().set_index("parameter").loc[wanted.index]
    print(found[["mean", "sd", "mcse", "ess"]].join(wanted.add_suffix("_reference")).round(3))
    means = (found["mean"] - wanted["mean"]).abs() < 4 * np.hypot(found["mcse"], wanted["mcse"])
    sds = (found["sd"] / wanted["sd"] - 1).abs() < 0.15
    return check.agrees and bool((means & sds).all())


if __name__ == "__main__":
    sys.exit(not main())
