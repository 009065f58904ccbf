"""Model recovery: can this design tell the models apart?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd

from fastproto.data.tasks.task import Task
from fastproto.errors import InputError, require_choice
from fastproto.inference.fitting import infer, require_draws
from fastproto.models.model import Model
from fastproto.models.parameters import Values
from fastproto.models.simulation import draw_values, simulate, simulate_agents, task_for
from fastproto.studies.estimates import mean_and_error
from fastproto.studies.plans import at_default, model_record, scenario_tasks, task_record
from fastproto.studies.rounds import Columns, Condition, true_columns
from fastproto.studies.running.runner import Plan, Running, run
from fastproto.studies.study import Cell, Study

_TOLD_APART = 0.8  # the share of its own rounds that every model must win


def recover_models(
    models: Mapping[str, Model],
    task: Task | None = None,
    *,
    n: int = 1000,
    seed: int | None = None,
    scenarios: str | Sequence[str] | None = None,
    draws: int = 2000,
    **running: Unpack[Running],
) -> "ModelRecovery":
    """Simulate n subjects from each model's prior, and see which model has the most evidence.

    The evidence comes from importance sampling. `task` is by default the first model's, and the
    other arguments are those of `recover`.
    """
    named = isinstance(models, Mapping) and all(isinstance(name, str) for name in models)
    if not named or len(models) < 2:
        raise InputError(
            "models must be a dict of two or more by name, such as "
            f"{{'prototype': Prototype(), 'exemplar': Exemplar()}}; got {models!r}."
        )
    task, *_ = (task_for(model, task) for model in models.values())
    outcomes = {name: _outcomes(model, task) for name, model in models.items()}
    if len(set(outcomes.values())) > 1:
        raise InputError(
            "models must explain the same columns, or their evidence cannot compare; got "
            f"{'; '.join(f'{name}: {columns}' for name, columns in outcomes.items())}."
        )
    tasks = scenario_tasks(task, scenarios)
    draws = require_draws(draws)
    conditions = [
        Contest(
            labels={"scenario": each.scenario, "generating": name},
            model=model,
            task=each,
            draws=draws,
            rivals=dict(models),
        )
        for each in tasks
        for name, model in models.items()
    ]
    settings = {
        "names": list(models),
        "models": {name: model_record(model) for name, model in models.items()},
        "task": task_record(tasks),
        "draws": draws,
    }
    defaults = at_default({f"models.{name}": x for name, x in models.items()} | {"task": task})
    plan = Plan("recover_models", conditions, settings, defaults, {})
    return ModelRecovery(*run(plan, n, seed, running))


def _outcomes(model: Model, task: Task) -> str:
    """What a model's evidence is a probability of. Its options may decide that, so it is tried."""
    trials = simulate(model, task, seed=0)
    return ", ".join(x for x in ("response", "confidence", "rt") if getattr(trials, x) is not None)


@dataclass(frozen=True, kw_only=True, eq=False)
class Contest(Condition):
    """Rounds in which one model generates and all the `rivals`, itself included, are fitted."""

    rivals: Mapping[str, Model]

    def measures(self) -> list[str]:
        return [*(f"log_evidence_{name}" for name in self.rivals), "ess", "converged"]

    def truths(self, rounds: np.ndarray) -> Values:
        """Every rival's parameters, NaN for those that the generating model lacks."""

        def drawn(model: Model, rounds: np.ndarray) -> Values:
            values = draw_values(model, self.task, self.streams(rounds), {})
            return model.report(model.task_layout(self.task), values)

        names = [name for model in self.rivals.values() for name in drawn(model, rounds[:1])]
        return dict.fromkeys(names, np.full(len(rounds), np.nan)) | drawn(self.model, rounds)

    def measure(self, rounds: np.ndarray) -> Columns:
        streams = self.streams(rounds)
        values = draw_values(self.model, self.task, streams, {})
        trials = simulate_agents(self.model, self.task, values, streams)
        columns = true_columns(self.truths(rounds))
        ess, converged = np.full(len(rounds), np.nan), np.ones(len(rounds), bool)
        for name, model in self.rivals.items():
            fitted = model.settle(trials)
            posterior = infer(
                fitted, trials, streams.fork("fit"), sampler="importance", draws=self.draws
            )
            if np.isnan(posterior.log_evidence).any():
                raise FloatingPointError(f"the evidence of {name} is not a number")
            columns[f"log_evidence_{name}"] = posterior.log_evidence
            ess = np.fmin(ess, np.fmin.reduce(posterior.diagnostics.ess, axis=1, initial=np.nan))
            converged &= posterior.converged
        return columns | {"ess": ess, "converged": converged}


class ModelRecovery(Study):
    """The result of `recover_models`."""

    @property
    def models(self) -> list[str]:
        return list(self._record["settings"]["names"])

    def summary(self) -> pd.DataFrame:
        """A row for each scenario, ``generating`` model and ``chosen`` model.

        ``share`` is how often that model had the most evidence, with a tie split evenly.
        ``log_bayes_factor`` is its mean log evidence minus the generating model's.
        """
        return self._tabulate(self._choices)

    def confusion(self, scenario: str | None = None) -> pd.DataFrame:
        """The shares as a matrix, a row for each generating model: of one scenario, or of all."""
        table = self.summary()
        if scenario is not None:
            require_choice("scenario", scenario, table["scenario"].unique().tolist())
            table = table[table["scenario"] == scenario]
        matrix = table.groupby(["generating", "chosen"])["share"].mean().unstack()
        return matrix.loc[self.models, self.models]

    def findings(self) -> list[str]:
        sentences = []
        for scenario, rows in self.summary().groupby("scenario", sort=False):
            own = rows[rows["generating"] == rows["chosen"]].set_index("chosen")["share"]
            tells = "tells" if (own >= _TOLD_APART).all() else "does not reliably tell"
            shares = ", ".join(f"{share:.0%} for {name}" for name, share in own.items())
            sentences.append(
                f"In the {scenario} scenario this design {tells} the models apart. The share of "
                f"subjects for whom the true model wins is {shares}."
            )
        return sentences

    def _choices(self, cell: Cell) -> Iterator[dict[str, Any]]:
        evidence = np.array([cell[f"log_evidence_{name}"] for name in self.models])
        best = evidence == evidence.max(axis=0)
        wins, own = best / best.sum(axis=0), cell[f"log_evidence_{cell.labels['generating']}"]
        for name, won, its in zip(self.models, wins, evidence, strict=True):
            share, error = mean_and_error(won)
            yield {
                **{"chosen": name, "share": share, "share_mcse": error},
                "log_bayes_factor": mean_and_error(its - own)[0],
                **cell.counts,
            }
