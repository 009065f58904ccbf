"""Who uses which model: random-effects selection (Stephan et al. 2009; Rigoux et al. 2014).

Each subject is taken to follow one of the models, drawn from frequencies with a uniform Dirichlet
prior. The posterior is the variational one, from each subject's log evidence for each model.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from fastproto.checks.scores.rivals import Rivals
from fastproto.checks.wording import count, name_subjects
from fastproto.errors import InputError
from fastproto.inference.result import Fit

CLEAR = 0.95  # a probability that settles a question
_MOST_ERROR = 0.5  # of a log evidence, which then moves no odds by much
_MOST_STEPS, _SETTLED = 100_000, 1e-10
_NODES = 4001


class RandomEffects(NamedTuple):
    """The posterior over M models, for n subjects.

    Attributes:
        probability: [n, M] that each subject follows each model.
        concentration: [M] of the frequencies' Dirichlet distribution.
        exceedance: [M] the probability that each model is the most frequent.
        risk: the probability that all are equally frequent (the Bayesian omnibus risk).
    """

    probability: np.ndarray
    concentration: np.ndarray
    exceedance: np.ndarray
    risk: float

    @property
    def frequency(self) -> np.ndarray:
        return self.concentration / self.concentration.sum()

    def frequency_quantile(self, level: float) -> np.ndarray:
        alpha = self.concentration
        return special.betaincinv(alpha, alpha.sum() - alpha, level)

    @property
    def protected_exceedance(self) -> np.ndarray:
        return (1 - self.risk) * self.exceedance + self.risk / len(self.exceedance)


def random_effects(log_evidence: np.ndarray) -> RandomEffects:
    """From ``log_evidence[n, M]``."""
    relative = np.maximum(log_evidence - log_evidence.max(axis=1, keepdims=True), -1e6)
    models, alpha = relative.shape[1], np.ones(relative.shape[1])
    for _ in range(_MOST_STEPS):
        g = special.softmax(relative + special.digamma(alpha), axis=1)
        before, alpha = alpha, 1 + g.sum(axis=0)
        if np.abs(alpha - before).max() < _SETTLED:
            break
    log_beta = special.gammaln(alpha).sum() - special.gammaln(alpha.sum())
    varied = (g * relative + special.entr(g)).sum() + log_beta + special.gammaln(models)
    equal = (special.logsumexp(relative, axis=1) - np.log(models)).sum()
    return RandomEffects(g, alpha, _exceedance(alpha), float(special.expit(equal - varied)))


def _exceedance(alpha: np.ndarray) -> np.ndarray:
    """The chance that each of independent Gamma(alpha) is the largest, by quadrature in log t."""
    low, high = special.gammaincinv(alpha.max(), 1e-14), special.gammainccinv(alpha.max(), 1e-14)
    log_t = np.linspace(np.log(low), np.log(high), _NODES)[:, None]
    density = np.exp(alpha * log_t - np.exp(log_t) - special.gammaln(alpha))
    below = special.gammainc(alpha, np.exp(log_t))
    found = (density / below * below.prod(axis=1, keepdims=True)).sum(axis=0)
    return found / found.sum()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Selection(Rivals):
    """Which model describes whom. The models are in order of frequency.

        fp.compare(fits, method="evidence").assignments()

    Attributes:
        labels: a row for each subject of the fits, with its `subject` and, from `classify`, its
            `block`. The group is then judged block by block.
    """

    labels: pd.DataFrame

    @classmethod
    def of(cls, fits: dict[str, Fit], labels: pd.DataFrame | None = None) -> Self:
        for name, fit in fits.items():
            _require_evidence(name, fit)
        if labels is None:
            labels = pd.DataFrame({"subject": next(iter(fits.values())).trials.subjects})
        names, shares = list(fits), cls(fits=fits, labels=labels).probability.sum(axis=0)
        order = np.argsort(-shares, kind="stable")
        return cls(fits={names[m]: fits[names[m]] for m in order}, labels=labels)

    @cached_property
    def log_evidence(self) -> np.ndarray:
        """[subjects, models]."""
        return np.column_stack([fit.posterior.log_evidence for fit in self.fits.values()])

    @property
    def blocks(self) -> list[str]:
        """The blocks' labels, in order. Empty unless the result is from `classify`."""
        return list(self.labels["block"].cat.categories) if "block" in self.labels else []

    @cached_property
    def _groups(self) -> list[tuple[np.ndarray, RandomEffects]]:
        """The rows of each block, and their posterior."""
        codes = self.labels["block"].cat.codes if self.blocks else np.zeros(len(self.labels))
        each = [np.flatnonzero(codes == code) for code in range(max(len(self.blocks), 1))]
        return [(rows, random_effects(self.log_evidence[rows])) for rows in each]

    @cached_property
    def probability(self) -> np.ndarray:
        """[subjects, models] that each follows each, given the group's frequencies too."""
        found = np.empty(self.log_evidence.shape)
        for rows, posterior in self._groups:
            found[rows] = posterior.probability
        return found

    @property
    def decisive(self) -> bool:
        """Whether the best model is clearly the most frequent, in every block."""
        return all(posterior.protected_exceedance[0] > CLEAR for _, posterior in self._groups)

    def overall(self) -> pd.DataFrame:
        """A row for each model, or for each block and model.

        `frequency` is the share of the population that follows it, with its 90% interval.
        `protected_exceedance` is the probability that no other is more frequent, allowing that all
        may be equally so.
        `subjects_best` counts those whom `assignments` gives to it, and `log_evidence` is the sum
        over subjects, with the Monte Carlo error `mcse`.
        """
        errors, tables = self._errors, []
        for rows, posterior in self._groups:
            assigned = posterior.probability.argmax(axis=1)
            table = {
                "model": list(self.fits),
                "frequency": posterior.frequency,
                "frequency_q5": posterior.frequency_quantile(0.05),
                "frequency_q95": posterior.frequency_quantile(0.95),
                "protected_exceedance": posterior.protected_exceedance,
                "exceedance": posterior.exceedance,
                "subjects_best": np.bincount(assigned, minlength=len(self.fits)),
                "log_evidence": self.log_evidence[rows].sum(axis=0),
                "mcse": np.linalg.norm(errors[rows], axis=0),
            }
            block = {"block": self.labels["block"].iloc[rows[0]]} if self.blocks else {}
            tables.append(pd.DataFrame(block | table))
        return pd.concat(tables, ignore_index=True)

    def by_subject(self) -> pd.DataFrame:
        """A row for each subject and model, or for each subject, block and model.

        `probability` allows for how frequent the models are in the group. `probability_alone`
        takes them as equally likely beforehand.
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
        """`by_subject`, since evidence has no term for each trial."""
        return self.by_subject()

    @property
    def _errors(self) -> np.ndarray:
        return np.column_stack([fit.posterior.log_evidence_mcse for fit in self.fits.values()])

    def problems(self) -> list[str]:
        found = []
        for name, fit in self.fits.items():
            poor = ~fit.posterior.converged | (fit.posterior.log_evidence_mcse > _MOST_ERROR)
            if poor.any():
                whom = name_subjects(self.labels["subject"][poor].unique())
                found.append(
                    f"The evidence for {name} cannot be trusted for {whom}: the fit failed its "
                    f"convergence checks, or has a Monte Carlo error above {_MOST_ERROR}."
                )
        return found

    def verdict(self) -> str:
        names, units = list(self.fits), "block" if self.blocks else "subject"
        if len(self.labels) == 1:
            alone = special.softmax(self.log_evidence[0])[0]
            found = [f"By the evidence, {self.best} is the most probable model, at {alone:.2f}."]
            return " ".join(found + self.problems())
        ends = sorted({0, len(self._groups) - 1})
        found = [self._most_frequent(group) for group in ends]
        wins = np.bincount(self.probability.argmax(axis=1), minlength=len(names))
        shares = ", ".join(f"{name} for {n:,}" for name, n in zip(names, wins, strict=True) if n)
        sure = int(np.sum(self.probability.max(axis=1) > CLEAR))
        found.append(
            f"Of {count(len(self.labels), units)}, the most probable model is {shares}. "
            f"That probability is above {CLEAR} for {sure:,}."
        )
        return " ".join(found + self.problems())

    def _most_frequent(self, group: int) -> str:
        posterior = self._groups[group][1]
        top = int(posterior.frequency.argmax())
        chance = posterior.protected_exceedance[top]
        opening = f"In block {self.blocks[group]}" if self.blocks else "By the evidence"
        return (
            f"{opening}, {list(self.fits)[top]} is the most frequent model, at "
            f"{posterior.frequency[top]:.0%}: {'a' if chance > CLEAR else 'no'} clear lead "
            f"(protected exceedance {chance:.2f})."
        )


def _require_evidence(name: str, fit: Fit) -> None:
    if fit.population is not None:
        raise InputError(
            f'method="evidence" needs each subject\'s own evidence, and {name!r} is pooled. Fit '
            'it with pooling="none", or compare by method="lfo".'
        )
    if len(lacking := fit.trials.subjects[np.isnan(fit.posterior.log_evidence)]):
        raise InputError(
            f"{name!r} has no log evidence for {name_subjects(lacking)}. Fit it again."
        )
