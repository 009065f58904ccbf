"""Random-effects Bayesian model selection (Stephan et al. 2009; Rigoux et al. 2014).

Each subject is assumed to follow one of the models, drawn from frequencies with a uniform Dirichlet
prior. Each block and each group of subjects has its own frequencies.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from fastproto import limits
from fastproto.checks.predictive.subsets import Columns, read_subsets
from fastproto.checks.scores.frequencies import RandomEffects, random_effects
from fastproto.checks.scores.rivals import Rivals
from fastproto.checks.wording import count, name_subjects
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.inference.group_table import subjects_with_outcomes
from fastproto.inference.result import Fit
from fastproto.kernels.streams import Streams, resolve_seed
from fastproto.parallel import thread_map

CLEAR = 0.95  # a probability above this is reported as clear
_MOST_ERROR = 0.5  # the largest acceptable Monte Carlo error of a log evidence
_MOST_SAMPLING_ERROR = 0.01  # the same for a probability or a frequency
_SOME_EVIDENCE = 3.0  # a Bayes factor below this, and above its inverse, favours neither side


class Sample(NamedTuple):
    """The subjects who share one set of frequencies, and their posterior.

    Attributes:
        where: the sample's `block` and `group`, where those exist.
        rows: its rows in `Selection.labels`.
    """

    where: dict[str, str]
    rows: np.ndarray
    posterior: RandomEffects


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Selection(Rivals):
    """The result of `classify`, or of `compare` by evidence. The most frequent model is first.

    Attributes:
        labels: a row for each subject of the fits who has a scored trial. The columns are
            `subject`, `block` for a result of `classify`, and `group` if there was a `by`.
        kept: the indices of those rows among the fits' subjects.
        samples: the posterior of the frequencies in each block and group.
        ungrouped: with groups, the posterior in each block if all groups share their frequencies.
    """

    labels: pd.DataFrame
    kept: np.ndarray
    samples: list[Sample]
    ungrouped: list[Sample]

    @classmethod
    def of(
        cls,
        fits: dict[str, Fit],
        labels: pd.DataFrame | None = None,
        *,
        by: Columns | None = None,
        seed: int | None = None,
        workers: int | None = None,
    ) -> Self:
        """The selection among these fits. `seed` is by default the first one's."""
        for name, fit in fits.items():
            _require_evidence(name, fit)
        first = next(iter(fits.values()))
        labels = subject_labels(first.trials, by) if labels is None else labels
        if not len(kept := subjects_with_outcomes(first)):
            raise InputError("No trial is scored, so there is no evidence to compare.")
        labels = labels.take(kept).reset_index(drop=True)
        for name in labels.columns.intersection(["block", "group"]):
            labels[name] = labels[name].cat.remove_unused_categories()
        evidence = np.column_stack([fit.posterior.log_evidence[kept] for fit in fits.values()])
        own = _group_rows(labels, ["block", "group"])
        parts = own + (_group_rows(labels, ["block"]) if "group" in labels else [])
        streams = Streams.from_seed(resolve_seed(first.seed if seed is None else seed), len(parts))

        def sample(i: int) -> RandomEffects:
            return random_effects(evidence[parts[i][1]], streams[[i]].fork("frequencies"))

        posteriors = thread_map(sample, range(len(parts)), workers=workers)
        shares = np.sum([x.probability.sum(axis=0) for x in posteriors[: len(own)]], axis=0)
        names, order = list(fits), np.argsort(-shares, kind="stable")
        found = [
            Sample(*part, x.in_order(order)) for part, x in zip(parts, posteriors, strict=True)
        ]
        return cls(
            fits={names[m]: fits[names[m]] for m in order},
            labels=labels,
            kept=kept,
            samples=found[: len(own)],
            ungrouped=found[len(own) :],
        )

    @cached_property
    def log_evidence(self) -> np.ndarray:
        """[subjects, models] the log marginal likelihoods."""
        return np.column_stack([x.posterior.log_evidence[self.kept] for x in self.fits.values()])

    @property
    def blocks(self) -> list[str]:
        """The blocks' labels, in order. Empty unless the result is from `classify`."""
        return list(self.labels["block"].cat.categories) if "block" in self.labels else []

    @property
    def groups(self) -> list[str]:
        """The groups' labels, in order. Empty unless there was a `by`."""
        return list(self.labels["group"].cat.categories) if "group" in self.labels else []

    @cached_property
    def probability(self) -> np.ndarray:
        """[subjects, models] the posterior probability that each subject follows each model."""
        found = np.empty(self.log_evidence.shape)
        for _, rows, posterior in self.samples:
            found[rows] = posterior.probability
        return found

    @property
    def decisive(self) -> bool:
        """Whether the best model is clearly the most frequent, in every block and group."""
        return all(x.posterior.protected_exceedance[0] > CLEAR for x in self.samples)

    def overall(self) -> pd.DataFrame:
        """A row for each model, in each block and group.

        `frequency` is the proportion of the population that follows the model, with the 90%
        interval `frequency_q5` to `frequency_q95`. `exceedance` is the probability that it is the
        most frequent model. `protected_exceedance` corrects that for the possibility that all are
        equally frequent, and is clear above 0.95. `subjects_best` counts the subjects whom
        `assignments` gives to the model. `log_evidence` is the sum over subjects, with the Monte
        Carlo error `mcse`.
        """
        errors, tables = self._errors, []
        for where, rows, posterior in self.samples:
            assigned = posterior.probability.argmax(axis=1)
            table = {
                "model": list(self.fits),
                "frequency": posterior.frequency,
                "frequency_q5": posterior.interval[0],
                "frequency_q95": posterior.interval[1],
                "protected_exceedance": posterior.protected_exceedance,
                "exceedance": posterior.exceedance,
                "subjects_best": np.bincount(assigned, minlength=len(self.fits)),
                "log_evidence": self.log_evidence[rows].sum(axis=0),
                "mcse": np.linalg.norm(errors[rows], axis=0),
            }
            tables.append(pd.DataFrame(where | table))
        return pd.concat(tables, ignore_index=True)

    def group_differences(self) -> pd.DataFrame:
        """Whether the groups differ in their frequencies: one row, or one for each block.

        `bayes_factor` compares separate frequencies for each group with one set for all. `p_differ`
        is the posterior probability of a difference, from even prior odds. `mcse` is the error that
        sampling the frequencies adds to `log_bayes_factor`.
        """
        if not self.groups:
            raise InputError("There are no groups to compare. Name their column with by=.")
        rows = []
        for where, _, joint in self.ungrouped:
            separate = [x.posterior for x in self.samples if where.items() <= x.where.items()]
            # Each factor is against equal frequencies, whose evidence cancels.
            log_factor = sum(x.log_bayes_factor for x in separate) - joint.log_bayes_factor
            errors = [x.log_bayes_factor_mcse for x in (*separate, joint)]
            mcse = np.linalg.norm(errors)
            rows.append(where | {"log_bayes_factor": log_factor, "mcse": mcse})
        table = pd.DataFrame(rows)
        with np.errstate(over="ignore"):
            factor = np.exp(table["log_bayes_factor"])
        return table.assign(bayes_factor=factor, p_differ=special.expit(table["log_bayes_factor"]))

    def by_subject(self) -> pd.DataFrame:
        """A row for each subject and model, or for each subject, block and model.

        `probability` is the posterior probability of the model given the group's frequencies.
        `probability_alone` assumes equal prior probabilities instead. `mcse` is the Monte Carlo
        error of `log_evidence`.
        """
        rows = np.repeat(np.arange(len(self.labels)), len(self.fits))
        return (
            self.labels.take(rows)
            .reset_index(drop=True)
            .assign(
                model=list(self.fits) * len(self.labels),
                probability=self.probability.ravel(),
                probability_alone=special.softmax(self.log_evidence, axis=1).ravel(),
                log_evidence=self.log_evidence.ravel(),
                mcse=self._errors.ravel(),
            )
        )

    def assignments(self) -> pd.DataFrame:
        """The row of `by_subject` with each subject's, or each block's, most probable model."""
        chosen = np.arange(len(self.labels)) * len(self.fits) + self.probability.argmax(axis=1)
        return self.by_subject().take(chosen).reset_index(drop=True)

    def to_frame(self) -> pd.DataFrame:
        """The same as `by_subject`, since the evidence has no term for each trial."""
        return self.by_subject()

    @property
    def _errors(self) -> np.ndarray:
        errors = [x.posterior.log_evidence_mcse[self.kept] for x in self.fits.values()]
        return np.column_stack(errors)

    def problems(self) -> list[str]:
        found = []
        for name, fit in self.fits.items():
            poor = ~fit.posterior.converged | (fit.posterior.log_evidence_mcse > _MOST_ERROR)
            if poor[self.kept].any():
                whom = name_subjects(self.labels["subject"][poor[self.kept]].unique())
                found.append(
                    f"The evidence for {name} cannot be trusted for {whom}: the fit failed its "
                    f"convergence checks, or has a Monte Carlo error above {_MOST_ERROR}."
                )
        if (error := max(x.posterior.mcse for x in self.samples)) > _MOST_SAMPLING_ERROR:
            found.append(
                f"The models' frequencies and exceedance probabilities have a Monte Carlo error of "
                f"up to {error:.2f}. Compare fewer models."
            )
        return found

    def verdict(self) -> str:
        """Say which model is the most frequent, and whether the groups differ."""
        names, units = list(self.fits), "block" if self.blocks else "subject"
        if len(self.labels) == 1:
            alone = special.softmax(self.log_evidence[0])[0]
            found = [f"By the evidence, {self.best} is the most probable model, at {alone:.2f}."]
            return " ".join(found + self.problems())
        ends = [{"block": x} for x in dict.fromkeys(self.blocks[:1] + self.blocks[-1:])] or [{}]
        found = []
        for end in ends:
            found += [
                self._most_frequent(x) for x in self.samples if end.items() <= x.where.items()
            ]
            if self.groups:
                found.append(self._difference(end))
        wins = np.bincount(self.probability.argmax(axis=1), minlength=len(names))
        shares = ", ".join(f"{name} for {n:,}" for name, n in zip(names, wins, strict=True) if n)
        clear = int(np.sum(self.probability.max(axis=1) > CLEAR))
        found.append(
            f"Of {count(len(self.labels), units)}, the most probable model is {shares}. "
            f"That probability is above {CLEAR} for {clear:,}."
        )
        return " ".join(found + self.problems())

    def _most_frequent(self, sample: Sample) -> str:
        where, _, posterior = sample
        top = int(posterior.frequency.argmax())
        exceedance = posterior.protected_exceedance[top]
        lead = "a clear lead" if exceedance > CLEAR else "no clear lead"
        place = " and ".join(f"{name} {label}" for name, label in where.items())
        return (
            f"{f'In {place}' if place else 'By the evidence'}, {list(self.fits)[top]} is the most "
            f"frequent model, at {posterior.frequency[top]:.0%}: "
            f"{lead} (protected exceedance {exceedance:.2f})."
        )

    def _difference(self, where: dict[str, str]) -> str:
        row = [x.where for x in self.ungrouped].index(where)
        factor = self.group_differences()["bayes_factor"].iloc[row]
        if factor > _SOME_EVIDENCE:
            finding = "favours different frequencies in the groups"
        elif factor < 1 / _SOME_EVIDENCE:
            finding = "favours the same frequencies in all groups"
        else:
            finding = "does not tell whether the groups differ"
        opening = f"In block {where['block']}, the" if where else "The"
        return f"{opening} evidence {finding} (Bayes factor {factor:.3g} for a difference)."


def divides_subjects(trials: Trials, column: str) -> bool:
    """Whether a column has one value for each subject, and more than one in all."""
    member, _ = read_subsets(trials, column, "by")
    return bool(member.any() and (member == member[trials.offsets[trials.owner]]).all())


def subject_labels(trials: Trials, by: Columns | None) -> pd.DataFrame:
    """A row for each subject, with its `group` if there are columns to divide them `by`."""
    labels = pd.DataFrame({"subject": trials.subjects})
    if by is None:
        return labels
    member, table = read_subsets(trials, by, "by")
    own, columns = member[trials.offsets[:-1]], ", ".join(table)
    if len(mixed := np.unique(trials.owner[member != own[trials.owner]])):
        raise InputError(
            f"by must put each subject in one group, and {columns} changes within "
            f"{name_subjects(trials.subjects[mixed])}. To compare parts of each subject's trials, "
            "use classify with per=."
        )
    if not 2 <= len(table) <= limits.GROUPS:
        raise InputError(
            f"by must divide the subjects into 2 to {limits.GROUPS} groups; {columns} gives "
            f"{len(table):,}."
        )
    names = [", ".join(row) for row in table.to_numpy()]
    return labels.assign(group=pd.Categorical.from_codes(own, names))


def _group_rows(
    labels: pd.DataFrame, columns: list[str]
) -> list[tuple[dict[str, str], np.ndarray]]:
    """The values and the rows of each combination of those `columns` that the labels have."""
    if not (present := [name for name in columns if name in labels]):
        return [({}, np.arange(len(labels)))]
    return [
        (dict(zip(present, values, strict=True)), rows.index.to_numpy())
        for values, rows in labels.groupby(present, observed=True)
    ]


def _require_evidence(name: str, fit: Fit) -> None:
    if fit.population is not None:
        raise InputError(
            f'method="evidence" needs each subject\'s own evidence, and {name!r} is pooled. Fit '
            'it with pooling="none", or compare by method="subjects".'
        )
    if len(lacking := fit.trials.subjects[np.isnan(fit.posterior.log_evidence)]):
        raise InputError(
            f"{name!r} has no log evidence for {name_subjects(lacking)}. Fit it again."
        )
