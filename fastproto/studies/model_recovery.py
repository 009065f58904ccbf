"""Model recovery: how often does the generating model have the highest marginal likelihood?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy.special import softmax

from fastproto.checks.wording import count
from fastproto.data.tasks.task import Task
from fastproto.data.trials import Trials
from fastproto.errors import InputError, require_choice
from fastproto.inference.fitting import SAMPLERS, require_draws
from fastproto.inference.result import Fit
from fastproto.models.model import Model
from fastproto.models.parameters import Values
from fastproto.models.simulation import draw_values
from fastproto.studies.estimates import mean_and_error
from fastproto.studies.plans import in_scenario, scenario_label, variants
from fastproto.studies.rounds import Condition, ReplicationColumns, true_columns
from fastproto.studies.rounds.fitted import FittedSubjects, fit_record, model_and_task, subject_of
from fastproto.studies.rounds.records import model_record, task_record
from fastproto.studies.running.runner import Plan, Running, run
from fastproto.studies.simulation import simulate
from fastproto.studies.study import Cell, Study

_RELIABLE_RATE = 0.8  # the minimum acceptable sensitivity and precision of each model
_DECISIVE = 0.9  # a winner with this posterior probability is clear
# A model's precision is reported only if it wins this many weighted replications, and this share.
_LEAST_ROUNDS, _LEAST_SHARE = 5, 0.01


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
    """Run a model recovery study, which gives the confusion matrix of model selection.

    Each model generates n data sets. Every model is fitted to each of them, and the one with the
    highest marginal likelihood (evidence) is selected. A data set is one subject's trials or, for
    the fits of ``classify``, one block.

    Args:
        models: two or more models or fits, by name. A model generates from its prior, and a fit
            from its posteriors.
        task: a task, or trials whose sequences are reused. By default the fits' trials, or the
            first model's own task.
        n: the number of data sets from each model in each scenario.
        seed: the random seed. By default a new one, which the result records.
        scenarios: the scenarios to simulate. By default the task's own.
        sampler: the sampler of each fit, as in ``fit``.
        draws: the number of posterior draws in each fit.
        **running: ``workers``, ``out`` and the other options for running a study, as in
            ``recover``.

    Returns:
        A ``ModelRecovery``.

    Examples:
        >>> models = {"prototype": fp.Prototype(), "guessing": fp.Guessing()}
        >>> fp.recover_models(models, task, n=20, seed=1, workers=1).confusion()

    References:
        Wilson, R. C., & Collins, A. G. E. (2019). Ten simple rules for the computational modeling
        of behavioral data. eLife, 8, e49547.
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
    candidates = {name: model_and_task(source, task)[0] for name, source in models.items()}
    outcomes = {name: _modelled_columns(model, task) for name, model in candidates.items()}
    if len(set(outcomes.values())) > 1:
        raise InputError(
            "models must explain the same columns, or their evidence is not comparable; got "
            f"{'; '.join(f'{name}: {columns}' for name, columns in outcomes.items())}."
        )
    tasks = variants(task, "scenario", "scenarios", scenarios)
    draws = require_draws(draws)
    conditions = [
        Classification(
            labels={"scenario": scenario_label(each), "generating": name},
            model=model,
            fitted=FittedSubjects.of(fits.get(name)),
            task=each,
            sampler=sampler,
            draws=draws,
            candidates=candidates,
        )
        for each in tasks
        for name, model in candidates.items()
    ]
    settings = {
        "names": list(models),
        "models": {name: model_record(x, x.task_layout(task)) for name, x in candidates.items()},
        "task": task_record(tasks),
        "fit": fit_record(*fits.values()),
        "sampler": sampler,
        "draws": draws,
    }
    in_use = {f"model {name!r}": model for name, model in candidates.items()}
    metadata = {"weights": _probabilities(list(fits.values()))} if len(fits) == len(models) else {}
    plan = Plan("recover_models", conditions, settings, in_use, metadata)
    return ModelRecovery(*run(plan, n, seed, running))


def _probabilities(fits: Sequence[Fit]) -> list[list[float]] | None:
    """[M][J] each subject's probability of each model, if every fit has their evidence."""
    evidence = np.array([fit.posterior.log_evidence for fit in fits])
    return softmax(evidence, axis=0).tolist() if np.isfinite(evidence).all() else None


def _modelled_columns(model: Model, task: Task) -> str:
    """The outcomes that a model explains. They depend on its options, so this simulates it."""
    trials = simulate(model, task, seed=0)
    return ", ".join(x for x in ("response", "confidence", "rt") if getattr(trials, x) is not None)


@dataclass(frozen=True, kw_only=True, eq=False)
class Classification(Condition):
    """Replications in which one model generates the data and all the `candidates` are fitted."""

    candidates: Mapping[str, Model]

    def measures(self) -> list[str]:
        return [*(f"log_evidence_{name}" for name in self.candidates), "ess", "converged"]

    def truths(self, rounds: np.ndarray) -> Values:
        """Every candidate's parameters, NaN for those that the generating model lacks."""

        def declared(model: Model) -> Values:
            values = draw_values(model, self.task, self.streams(rounds[:1]), {})
            return model.report(model.task_layout(self.task), values)

        names = [name for model in self.candidates.values() for name in declared(model)]
        own = self.model.report(self.layout, self.values(rounds, {}))
        return dict.fromkeys(names, np.full(len(rounds), np.nan)) | own

    def measure(self, rounds: np.ndarray) -> ReplicationColumns:
        trials = self.simulate(rounds, self.values(rounds, {}))
        columns = true_columns(self.truths(rounds))
        ess, converged = np.full(len(rounds), np.nan), np.ones(len(rounds), bool)
        for name, model in self.candidates.items():
            posterior = self.fit(model.resolve(trials), trials, rounds)
            columns[f"log_evidence_{name}"] = posterior.log_evidence
            ess = np.fmin(ess, np.fmin.reduce(posterior.diagnostics.ess, axis=1, initial=np.nan))
            converged &= posterior.converged
        return columns | {"ess": ess, "converged": converged}


class ModelRecovery(Study):
    """The result of ``recover_models``: every model's evidence for every simulated data set.

    Examples:
        >>> models = {"prototype": fp.Prototype(), "guessing": fp.Guessing()}
        >>> fp.recover_models(models, n=20, seed=1, workers=1).summary()
    """

    @property
    def models(self) -> list[str]:
        return list(self._record["settings"]["names"])

    def summary(self) -> pd.DataFrame:
        """A row for each scenario, ``generating`` model and ``chosen`` model.

        ``share`` is how often that model had the most evidence, with a tie split evenly.
        ``log_bayes_factor`` is its mean log evidence minus the generating model's. ``trust`` is
        the inverse probability (the inversion matrix): among the data sets for which ``chosen`` is
        selected, the proportion that ``generating`` produced.

        ``trust`` assumes that the models are equally common. With unpooled fits, replications are
        instead weighted by the posterior probability that the subject uses the generating model.
        It is NaN where ``chosen`` wins fewer than five weighted replications, or under 1% of all.
        """
        table = self._tabulate(self._confusion_rows)
        scenario, pair = table["scenario"], [table["scenario"], table["chosen"]]
        won, variance = table.pop("won"), table.pop("won_error") ** 2
        all_won, all_variance = (x.groupby(pair).transform("sum") for x in (won, variance))
        rounds = (won * (table["rounds"] - table["failed"])).groupby(pair).transform("sum")
        share = all_won / won.groupby(scenario).transform("sum")
        trust = (won / all_won).where((rounds >= _LEAST_ROUNDS - 1e-9) & (share >= _LEAST_SHARE))
        error = ((1 - trust) ** 2 * variance + trust**2 * (all_variance - variance)) ** 0.5
        table["trust"], table["trust_mcse"] = trust, error / all_won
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
            own = rows[rows["generating"] == rows["chosen"]].set_index("chosen")["share"]
            tells = "tells the models apart"
            if weak := [str(name) for name, share in own.items() if not share >= _RELIABLE_RATE]:
                tells = f"does not reliably tell {', '.join(weak)} from the other models"
            shares = ", ".join(f"{share:.0%} for {name}" for name, share in own.items())
            opening = in_scenario(scenario)
            sentences.append(
                f"{opening[0].upper()}{opening[1:]} this design {tells}. The share of its own "
                f"simulated data sets that a model wins is {shares}."
            )
            if self.has_fits:
                sentences += self._classification_findings(scenario) + self._trust_findings(rows)
        fit = self._record["settings"].get("fit")
        if fit and self.n < fit["subjects"]:
            sentences.append(
                f"Only {self.n:,} of the {count(fit['subjects'], self._unit)} were used; "
                f"n={fit['subjects']} or more uses them all."
            )
        return sentences

    def _classification_findings(self, scenario: str) -> list[str]:
        """The model frequencies that the weights imply, and the classification accuracy."""
        totals = {}
        for cell in (cell for cell in self.cells if cell.labels["scenario"] == scenario):
            name, evidence = cell.labels["generating"], self._evidence(cell)
            weight = self._weights(cell)
            right = _wins(evidence)[self.models.index(name)]
            clear = softmax(evidence, axis=0).max(axis=0) >= _DECISIVE
            totals[name] = np.array([(weight * x).mean() for x in (1, right, clear, clear * right)])
        total, right, clear, clearly_right = np.sum(list(totals.values()), axis=0)
        sentences, basis = [], "If the models are equally common"
        if self._record.get("weights") is not None:
            mix = {name: totals[name][0] / total for name in totals}
            common = sorted((x for x in mix if mix[x] >= _LEAST_SHARE), key=lambda x: -mix[x])
            rest = " and almost none of the others" if len(common) < len(mix) else ""
            sentences.append(
                f"Those shares include models fitted to {self._unit}s that they do not describe. "
                "The following figures weight each data set by the posterior probability that its "
                f"real {self._unit} uses the generating model, which gives a mix of "
                f"{', '.join(f'{mix[x]:.0%} {x}' for x in common)}{rest}."
            )
            basis = "In that mix"
        sentences.append(
            f"{basis}, a classification by evidence is right for {right / total:.0%} of data sets."
        )
        if clear:
            sentences.append(
                f"The winner has a probability of {_DECISIVE} or more for {clear / total:.0%} of "
                f"them, and is then right for {clearly_right / clear:.0%}."
            )
        return sentences

    def _trust_findings(self, rows: pd.DataFrame) -> list[str]:
        """The models whose wins are often wrong, and those that win too rarely to judge."""
        doubtful, rare = [], []
        for name, given in rows.set_index("generating").groupby("chosen", sort=False):
            trust, error = given["trust"], given["trust_mcse"][name]
            if np.isnan(trust[name]):
                rare.append(str(name))
            elif trust[name] < _RELIABLE_RATE:
                doubtful.append(
                    f"{name} ({trust[name]:.0%} right, with a Monte Carlo error of "
                    f"{100 * error:.0f} points; most often in place of {trust.drop(name).idxmax()})"
                )
        sentences = []
        if doubtful:
            sentences.append(f"Put less trust in a win by {', '.join(doubtful)}.")
        if rare:
            sentences.append(
                f"Too few data sets are assigned to {', '.join(rare)} to say how far to trust "
                "such a win."
            )
        return sentences

    def _evidence(self, cell: Cell) -> np.ndarray:
        return np.array([cell[f"log_evidence_{name}"] for name in self.models])

    def _weights(self, cell: Cell) -> np.ndarray:
        """The weight of each fitted replication in ``trust``."""
        rounds = np.flatnonzero(cell.fitted)
        if (weights := self._record.get("weights")) is None:
            return np.ones(len(rounds))
        by_subject = np.array(weights[self.models.index(cell.labels["generating"])])
        return by_subject[subject_of(rounds, len(by_subject))]

    def _confusion_rows(self, cell: Cell) -> Iterator[dict[str, Any]]:
        evidence, weight = self._evidence(cell), self._weights(cell)
        own = cell[f"log_evidence_{cell.labels['generating']}"]
        for name, won, other in zip(self.models, _wins(evidence), evidence, strict=True):
            share, error = mean_and_error(won)
            weighted_share, weighted_error = mean_and_error(won * weight)
            yield {
                "chosen": name,
                "share": share,
                "share_mcse": error,
                "trust": np.nan,  # `summary` computes both from "won" and "won_error"
                "trust_mcse": np.nan,
                "won": weighted_share,
                "won_error": weighted_error,
                "log_bayes_factor": mean_and_error(other - own)[0],
                **cell.counts,
            }


def _wins(evidence: np.ndarray) -> np.ndarray:
    """[M, replications] each model's share of first place."""
    best = evidence == evidence.max(axis=0)
    return np.asarray(best / best.sum(axis=0))
