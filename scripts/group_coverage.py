"""How often the group table of an unpooled fit covers the true mean and shift.

    scripts/run python scripts/group_coverage.py [RUNS]

Each run draws a population from the prior, and simulates 30 people in two sessions of 64 trials.
A third of them do not return for the second session. Beside the table's intervals stand t intervals
over the subjects' posterior means, which a paper should not use.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

import fastproto as fp

MODEL = fp.Prototype(depends_on={"log_r": "session"})
SESSION = fp.Task.kruschke()
TASK = SESSION.replace(conditions={"session": "A"}).then(
    SESSION.replace(conditions={"session": "B"})
)


def run(seed: int) -> list[dict[str, object]]:
    trials = fp.simulate(MODEL, TASK, n=30, pooling="partial", seed=seed)
    fit = fp.fit(MODEL, trials.head(np.tile([128, 128, 64], 10)), seed=seed, workers=1)
    rows = []
    for row in fit.group_summary(workers=1).query("quantity == 'mean'").itertuples():
        truth = trials.population_truth[f"pop_{row.parameter}_mean"]
        averaged = stats.ttest_1samp(fit.draws[row.parameter].mean(axis=1), 0)
        low, high = averaged.confidence_interval(0.9)
        rows.append(
            {
                "parameter": row.parameter,
                "has an interval": np.isfinite(row.q5),
                "table covers": row.q5 < truth < row.q95,
                "t interval covers": low < truth < high,
            }
        )
    return rows


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    found = pd.DataFrame(row for seed in range(runs) for row in run(seed))
    print(found.groupby("parameter").mean())
    print(f"At 90%, the standard error of a coverage is {(0.09 / runs) ** 0.5:.3f}.")
