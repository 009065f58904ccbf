"""The analysis of Fusaroli's chapter "Categorization Models: Prototypes", at its own sizes.

    python scripts/chapter.py results/chapter [--no-population-sbc]

Each part prints its verdicts and writes a report with its tables and figures. The same command
resumes the studies after a stop. The exit status is 1 if a fit or a calibration fails.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import fastproto as fp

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


def priors() -> dict:
    return {
        "priors": fp.prior_predictive({"chapter": PLAIN, "default": fp.Prototype()}, seed=SEED),
        "grid": fp.prior_predictive(PLAIN, grid=GRID, scenarios=SCENARIOS, seed=SEED),
    }


def agents() -> dict:
    """Each agent's truth, fit and LFO. The report adds predictive checks, PIT and sensitivity."""
    results = {}
    for name, (model, scenario, params) in AGENTS.items():
        trials = fp.simulate(model, fp.Task.kruschke(scenario=scenario), params=params, seed=SEED)
        fit = fp.fit(model, trials, seed=SEED)
        results |= {f"Truth ({name})": trials.params, name: fit, f"{name} agent": fp.lfo(fit)}
    return results


def populations() -> dict:
    """Ten subjects in each scenario, fitted together."""
    results = {}
    for scenario in SCENARIOS:
        task = fp.Task.kruschke(scenario=scenario)
        trials = fp.simulate(PLAIN, task, n=10, pooling="partial", params=POPULATION, seed=SEED)
        fit = fp.fit(PLAIN, trials, pooling="partial", seed=SEED)
        results |= {f"{scenario} population": trials, scenario: fit}
    return results


def studies(out: Path, *, population_sbc: bool) -> dict:
    def run(name, study, model=PLAIN, **options):
        return {name: study(model, seed=SEED, out=out / name.replace(" ", "-"), **options)}

    results = run("grid recovery", fp.recover, grid=GRID, repeats=5, scenarios=SCENARIOS)
    results |= run("prior recovery", fp.recover, n=200, scenarios=SCENARIOS)
    results["Recovery of r and q"] = fp.plot_recovery(results["prior recovery"], natural_scale=True)
    results |= run("plain sbc", fp.sbc, n=500)
    results |= run("attention sbc", fp.sbc, ATTENTIVE, n=500)
    results |= run("scenario sbc", fp.sbc, n=200, scenarios=SCENARIOS)
    if population_sbc:
        pooled = {"pooling": "partial", "subjects": 10}
        results |= run("population sbc", fp.sbc, n=200, scenarios=SCENARIOS, **pooled)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="the folder for the reports and studies")
    parser.add_argument("--no-population-sbc", action="store_true", help="skip the one long part")
    args = parser.parse_args()
    parts = {
        "priors": priors,
        "agents": agents,
        "populations": populations,
        "studies": lambda: studies(args.out, population_sbc=not args.no_population_sbc),
    }
    passed = True
    for part, run in parts.items():
        results = run()
        for label, result in results.items():
            if isinstance(result, fp.Fit):
                passed &= result.converged
            elif isinstance(result, fp.Calibration):
                passed &= result.calibrated
            if callable(getattr(result, "verdict", None)):  # in `Trials` it is a column
                print(f"{label}: {result.verdict()}\n")
        page = args.out / f"{part}.html"
        fp.write_report(results, page, title=part.title(), overwrite=True)
        print(f"Wrote {page}\n", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
