"""The analysis of Fusaroli's chapter "Categorization Models: Prototypes", at its own sizes.

    python scripts/chapter.py results/chapter [--no-population-sbc]

Each part prints its table and writes it as CSV, and three reports hold the figures. The same
command resumes the studies after a stop. The exit status is 1 if a fit or a calibration fails.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import fastproto as fp
from fastproto.data.export import write_csv

SEED = 1
SCENARIOS = ["static", "contingent_shift", "drift"]
PLAIN = fp.Prototype(priors="chapter")
ATTENTIVE = fp.Prototype(priors="chapter", attention="chapter")
GRID = {"r": [0.5, 1.5, 3], "q": [0.02, 0.15, 0.6]}
POPULATION = {
    "pop_log_r_mean": np.log(1.5),
    "pop_log_r_sd": 0.5,
    "pop_log_q_mean": np.log(0.15),
    "pop_log_q_sd": 0.5,
}
# The worked agents: each one's model, scenario and true parameters.
AGENTS = {
    "plain": (PLAIN, "static", {"r": 2, "q": 0.1}),
    "attention": (ATTENTIVE, "static", {"r": 2, "q": 0.1, "w": [0.9, 0.1]}),
    **{scenario: (PLAIN, scenario, {"r": 1.5, "q": 0.15}) for scenario in SCENARIOS},
}


def worked_agents() -> tuple[list, dict[str, pd.DataFrame]]:
    """The prior check, then each agent's fit, LFO and sensitivity. The report adds PPC and PIT."""
    results, tables = [fp.prior_predictive(PLAIN, n=500, seed=SEED)], {}
    for name, (model, scenario, params) in AGENTS.items():
        trials = fp.simulate(model, fp.Task.kruschke(scenario=scenario), params=params, seed=SEED)
        fit = fp.fit(model, trials, seed=SEED)
        score, sensitivity = fp.lfo(fit), fp.sensitivity(fit)
        results += [fit, score]
        table = fit.summary(derived=False)[["parameter", "mean", "q5", "q95", "converged"]]
        table.insert(1, "truth", [trials.truth[x][0] for x in table["parameter"]])
        table = table.merge(sensitivity.summary().drop(columns="subject"), how="left")
        tables[name] = table.assign(elpd_lfo=score.elpd, refits=score.refit.sum())
    return results, tables


def populations() -> tuple[list, dict[str, pd.DataFrame]]:
    """Ten subjects in each scenario, fitted together."""
    results, tables = [], {}
    for scenario in SCENARIOS:
        task = fp.Task.kruschke(scenario=scenario)
        trials = fp.simulate(PLAIN, task, n=10, pooling="partial", params=POPULATION, seed=SEED)
        results.append(fit := fp.fit(PLAIN, trials, pooling="partial", seed=SEED))
        table = fit.summary().set_index("parameter").loc[list(POPULATION)]
        table.insert(0, "truth", POPULATION)
        tables[scenario] = table[["truth", "mean", "q5", "q95", "converged"]].reset_index()
    return results, tables


def studies(out: Path, *, population_sbc: bool) -> tuple[list, dict[str, pd.DataFrame]]:
    each = {"scenarios": SCENARIOS}
    plans = {
        "grid recovery": (fp.recover, PLAIN, {"n": 45, "grid": GRID, **each}),
        "prior recovery": (fp.recover, PLAIN, {"n": 200, **each}),
        "plain sbc": (fp.sbc, PLAIN, {"n": 500}),
        "attention sbc": (fp.sbc, ATTENTIVE, {"n": 500}),
        "scenario sbc": (fp.sbc, PLAIN, {"n": 200, **each}),
    }
    if population_sbc:
        pooled = {"n": 200, "pooling": "partial", "subjects": 10, **each}
        plans["population sbc"] = (fp.sbc, PLAIN, pooled)
    results = {
        name: study(model, seed=SEED, out=out / name.replace(" ", "-"), **options)
        for name, (study, model, options) in plans.items()
    }
    columns = ["scenario", "parameter", "rmse", "correlation", "coverage", "calibrated"]
    columns += ["contraction", "failed", "unconverged"]
    return list(results.values()), {
        name: x.summary().filter(columns) for name, x in results.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="the folder for the tables, reports and studies")
    parser.add_argument("--no-population-sbc", action="store_true", help="skip the one long part")
    args = parser.parse_args()
    parts = {
        "agents": worked_agents,
        "populations": populations,
        "studies": lambda: studies(args.out, population_sbc=not args.no_population_sbc),
    }
    passed, began = True, time.perf_counter()
    for part, run in parts.items():
        results, tables = run()
        table = pd.concat(tables, names=["case"]).reset_index("case")
        passed &= bool(table.filter(["converged", "calibrated"]).all(axis=None))
        write_csv(table, args.out / f"{part}.csv")
        fp.write_report(results, args.out / f"{part}.html", title=part.title(), overwrite=True)
        print(table.to_string(index=False, float_format="{:.3f}".format, na_rep=""))
        print(f"{part}: done after {time.perf_counter() - began:,.0f} s\n", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
