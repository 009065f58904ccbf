"""Model recovery: can these trials tell the models apart, and who was described by which?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy.special import softmax

from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice
from fastproto.inference.fitting import SAMPLERS, infer, require_draws
from fastproto.inference.result import Fit
from fastproto.models.model import Model
from fastproto.models.parameters import Values
from fastproto.models.simulation import draw_values, simulate
from fastproto.studies.estimates import mean_and_error
from fastproto.studies.rounds import RoundColumns, Setup, true_columns
from fastproto.studies.rounds.fitted import FittedSubjects, fit_record, model_and_task, subject_of
from fastproto.studies.rounds.plans import in_scenario, scenario_label, variants
from fastproto.studies.rounds.records import Earlier, fingerprint, model_record, task_record
from fastproto.studies.running.runner import Plan, Running, run
from fastproto.studies.study import Cell, Study

_TOLD_APART = 0.8  # the share of its own rounds that every model must win, and the least trust
_CLEAR = 0.9  # the probability of a winner that counts as clear


def recover_models(
    models: Mapping[str, Model | Fit],
    task: Task | Trials | None = None,
    *,
    n: int = 1000,
    seed: int | None = None,
    scenarios: str | Sequence[str] | None = None,
    sampler: str = "auto",
    draws: int = 2000,
    **running: Unpack[Running],
) -> "ModelRecovery":
    """Simulate n data sets from each model, and see which model has the most evidence for each.

        fp.recover_models({"prototype": fp.Prototype(), "exemplar": fp.Exemplar()}, n=200)
        fp.recover_models({"prototype": fit_a, "exemplar": fit_b}, n=200)
        fp.recover_models(fp.classify(trials).fits, n=200)

    A data set is one subject's trials or, for the fits of `classify`, one block. A model generates
    from its prior, and a fit from its posteriors. `task` is by default the fits' trials, or the
    first model's own. The other arguments are those of `recover`.
    """
    named = isinstance(models, Mapping) and all(isinstance(name, str) for name in models)
    if not named or len(models) < 2:
        raise InputError(
            "models must be a dict of two or more models or fits by name, such as "
            f"{{'prototype': Prototype(), 'exemplar': Exemplar()}}; got {models!r}."
        )
    require_choice("sampler", sampler, SAMPLERS)
    fits = {name: x for name, x in models.items() if isinstance(x, Fit)}
    if len({fit.trials.digest() for fit in fits.values()}) > 1:
        raise InputError(
            f"The fits {', '.join(fits)} must be of the same trials, read with the same features "
            "and categories. To leave features out of a model, use its own option."
        )
    _, task = model_and_task(next(iter((fits or models).values())), task)
    earlier = Earlier(running.get("out"), running.get("overwrite"))
    rivals = {
        name: earlier.model(model_and_task(source, task)[0], task, "models", name)
        for name, source in models.items()
    }
    outcomes = {name: _outcomes(model, task) for name, model in rivals.items()}
    if len(set(outcomes.values())) > 1:
        raise InputError(
            "models must explain the same columns, or their evidence cannot compare; got "
            f"{'; '.join(f'{name}: {columns}' for name, columns in outcomes.items())}."
        )
    tasks, draws = variants(task, "scenario", "scenarios", scenarios), require_draws(draws)
    if sampler == "auto" and earlier.format == 1:
        sampler = earlier.settings["sampler"]
    setups = [
        Classification(
            labels={"scenario": scenario_label(each), "generating": name},
            model=model,
            fitted=FittedSubjects.of(fits.get(name)),
            task=each,
            sampler=sampler,
            draws=draws,
            rivals=rivals,
        )
        for each in tasks
        for name, model in rivals.items()
    ]
    settings = {
        "names": list(models),
        "models": {name: model_record(x, x.task_layout(task)) for name, x in rivals.items()},
        "task": task_record(tasks),
        "fit": fit_record(*fits.values()),
        "sampler": sampler,
        "draws": draws,
    }
    probed = {f"model {name!r}": fingerprint(model, tasks[0]) for name, model in rivals.items()}
    reading = {"weights": _probabilities(list(fits.values()))} if len(fits) == len(models) else {}
    plan = Plan("recover_models", setups, settings, probed, earlier, reading)
    return ModelRecovery(*run(plan, n, seed, running))


def _probabilities(fits: Sequence[Fit]) -> list[list[float]] | None:
    """[M][J] each subject's probability of each model, if every fit has their evidence."""
    evidence = np.array([fit.posterior.log_evidence for fit in fits])
    return softmax(evidence, axis=0).tolist() if np.isfinite(evidence).all() else None


def _outcomes(model: Model, task: Task) -> str:
    """What a model's evidence is a probability of. Its options may decide that, so it is tried."""
    trials = simulate(model, task, seed=0)
    return ", ".join(x for x in ("response", "confidence", "rt") if getattr(trials, x) is not None)


@dataclass(frozen=True, kw_only=True, eq=False)
class Classification(Setup):
    """Rounds in which one model generates and all the `rivals`, itself included, are fitted."""

    rivals: Mapping[str, Model]

    def measures(self) -> list[str]:
        return [*(f"log_evidence_{name}" for name in self.rivals), "ess", "converged"]

    def truths(self, rounds: np.ndarray) -> Values:
        """Every rival's parameters, NaN for those that the generating model lacks."""

        def declared(model: Model) -> Values:
            values = draw_values(model, self.task, self.streams(rounds[:1]), {})
            return model.report(model.task_layout(self.task), values)

        names = [name for model in self.rivals.values() for name in declared(model)]
        own = self.model.report(self.layout, self.values(rounds, {}))
        return dict.fromkeys(names, np.full(len(rounds), np.nan)) | own

    def measure(self, rounds: np.ndarray) -> RoundColumns:
        streams, trials = self.streams(rounds), self.simulate(rounds, self.values(rounds, {}))
        columns = true_columns(self.truths(rounds))
        ess, converged = np.full(len(rounds), np.nan), np.ones(len(rounds), bool)
        for name, model in self.rivals.items():
            fitted = model.settle(trials)
            posterior = infer(
                fitted, trials, streams.fork("fit"), sampler=self.sampler, draws=self.draws
            )
            columns[f"log_evidence_{name}"] = posterior.log_evidence
            ess = np.fmin(ess, np.fmin.reduce(posterior.diagnostics.ess, axis=1, initial=np.nan))
            converged &= posterior.converged
        return columns | {"ess": ess, "converged": converged}


class ModelRecovery(Study):
    """The result of `recover_models`.

    fp.recover_models(fits).confusion()
    """

    @property
    def models(self) -> list[str]:
        return list(self._record["settings"]["names"])

    def summary(self) -> pd.DataFrame:
        """A row for each scenario, ``generating`` model and ``chosen`` model.

        ``share`` is how often that model had the most evidence, with a tie split evenly.
        ``log_bayes_factor`` is its mean log evidence minus the generating model's. ``trust`` turns
        the question round: of those who go to ``chosen``, the share that ``generating`` made.

        For ``trust`` the models are equally common. With unpooled fits, a round counts instead as
        much as its real subject is likely to follow the model that generated it.
        """
        table = self._tabulate(self._choices)
        table["trust"] /= table.groupby(["scenario", "chosen"])["trust"].transform("sum")
        return table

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
            own = rows[rows["generating"] == rows["chosen"]].set_index("chosen")
            tells = "tells" if (own["share"] >= _TOLD_APART).all() else "does not reliably tell"
            shares = ", ".join(f"{share:.0%} for {name}" for name, share in own["share"].items())
            opening = in_scenario(scenario)
            sentences.append(
                f"{opening[0].upper()}{opening[1:]} this design {tells} the models apart. The "
                f"share of data sets in which the true model wins is {shares}."
            )
            if self.has_fits:
                sentences += self._trust(scenario, rows)
        return sentences

    def _trust(self, scenario: str, rows: pd.DataFrame) -> list[str]:
        """How often a classification by evidence is right: in all, when clear, and by model."""
        totals = np.zeros(4)
        for cell in (cell for cell in self.cells if cell.labels["scenario"] == scenario):
            evidence, weight = self._evidence(cell), self._weights(cell)
            right = _wins(evidence)[self.models.index(cell.labels["generating"])]
            clear = softmax(evidence, axis=0).max(axis=0) >= _CLEAR
            totals += [(weight * x).mean() for x in (1, right, clear, clear * right)]
        _, right, clear, clearly_right = totals / totals[0]
        sentences = [f"A classification by evidence is right for {right:.0%} of data sets."]
        if clear:
            sentences.append(
                f"The winner has a probability of {_CLEAR} or more for {clear:.0%} of them, and is "
                f"then right for {clearly_right / clear:.0%}."
            )
        doubtful = []
        for name, given in rows.dropna(subset="trust").groupby("chosen", sort=False):
            trust = given.set_index("generating")["trust"]
            if trust[name] < _TOLD_APART:
                rival = trust.drop(name).idxmax()
                doubtful.append(f"{name} ({trust[name]:.0%} right, most often in place of {rival})")
        return sentences + [f"Put less trust in a win by {', '.join(doubtful)}."] * bool(doubtful)

    def _evidence(self, cell: Cell) -> np.ndarray:
        return np.array([cell[f"log_evidence_{name}"] for name in self.models])

    def _weights(self, cell: Cell) -> np.ndarray:
        """How much each fitted round counts towards ``trust``."""
        rounds = np.flatnonzero(cell.fitted)
        if (weights := self._record.get("weights")) is None:
            return np.ones(len(rounds))
        by_subject = np.array(weights[self.models.index(cell.labels["generating"])])
        return by_subject[subject_of(rounds, len(by_subject))]

    def _choices(self, cell: Cell) -> Iterator[dict[str, Any]]:
        evidence, weight = self._evidence(cell), self._weights(cell)
        own = cell[f"log_evidence_{cell.labels['generating']}"]
        for name, won, its in zip(self.models, _wins(evidence), evidence, strict=True):
            share, error = mean_and_error(won)
            yield {
                **{"chosen": name, "share": share, "share_mcse": error},
                "trust": mean_and_error(won * weight)[0],
                "log_bayes_factor": mean_and_error(its - own)[0],
                **cell.counts,
            }


def _wins(evidence: np.ndarray) -> np.ndarray:
    """[M, rounds] each model's share of first place."""
    best = evidence == evidence.max(axis=0)
    return np.asarray(best / best.sum(axis=0))
