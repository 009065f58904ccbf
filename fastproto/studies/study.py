"""The base class of study results: their replications, metadata and failures."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fastproto.checks.wording import count
from fastproto.display import HtmlView, View
from fastproto.errors import require_count
from fastproto.studies.running.table import ReplicationTable

STATUSES = ("ok", "unconverged", "failed")


@dataclass(frozen=True)
class Cell:
    """The n replications of one condition. Indexing gives a column of those that were fitted.

    Attributes:
        labels: the values that define the condition, such as ``{"scenario": "drift"}``.
        numbers: an [n] array for each column.
        done: [n] whether each replication has been run.
        fitted: [n] whether it has been run and raised no error.
    """

    labels: dict[str, Any]
    numbers: dict[str, np.ndarray]
    done: np.ndarray
    fitted: np.ndarray

    def __getitem__(self, column: str) -> np.ndarray:
        return self.numbers[column][self.fitted]

    @cached_property
    def counts(self) -> dict[str, int]:
        rounds = int(self.done.sum())
        return {
            "rounds": rounds,
            "failed": rounds - int(self.fitted.sum()),
            "unconverged": int((self["converged"] == 0).sum()),
        }


class Study(HtmlView, ABC):
    """The result of a simulation study. Every table starts with the columns of the condition.

    Tables call a replication a ``round``. One that raised an error has *failed*: it has true
    parameters and no estimates. An *unconverged* one failed the convergence checks. It is included
    in the statistics, because dropping the hard cases would make the results look too good.

    Examples:
        >>> study.verdict(), study.summary(), study.failures()
    """

    def __init__(self, record: dict[str, Any], table: ReplicationTable) -> None:
        self._record, self._table = record, table

    @abstractmethod
    def summary(self) -> pd.DataFrame:
        """The main table."""

    @abstractmethod
    def findings(self) -> list[str]:
        """The sentences of the verdict, for a study with at least one fitted replication."""

    @property
    def record(self) -> dict[str, Any]:
        """The kind, n, seed, settings and versions, which suffice to repeat the study."""
        return copy.deepcopy(self._record)

    @property
    def kind(self) -> str:
        return str(self._record["kind"])

    @property
    def n(self) -> int:
        """The number of replications requested in each condition."""
        return int(self._record["n"])

    @property
    def seed(self) -> int:
        return int(self._record["seed"])

    @property
    def complete(self) -> bool:
        """Whether all replications have run. False if the study was stopped or is still running."""
        return bool(self._table.done.all())

    @property
    def has_fits(self) -> bool:
        """Whether every condition has at least one fitted replication."""
        return all(cell.fitted.any() for cell in self.cells)

    @cached_property
    def cells(self) -> list[Cell]:
        table = self._table
        fitted = table.done & pd.isna(table.errors)
        return [
            Cell(
                labels, {name: x[i] for name, x in table.numbers.items()}, table.done[i], fitted[i]
            )
            for i, labels in enumerate(self._record["conditions"])
        ]

    def verdict(self) -> str:
        """The findings in plain words, with the numbers of failed and unconverged fits."""
        counts = pd.DataFrame([cell.counts for cell in self.cells]).sum()
        rounds = counts["rounds"]
        failed = counts["failed"]
        unconverged = counts["unconverged"]
        sentences = self.findings() if rounds > failed else ["No replication could be fitted."]
        if rounds > failed and (fit := self._record["settings"].get("fit")) is not None:
            sentences.insert(0, self._truth_source(fit))
        if not self.complete:
            planned = self._table.done.size
            sentences.insert(0, f"The study is unfinished: {rounds:,} of {planned:,} replications.")
        if failed:
            first = next(text for text in self._table.errors.flat if isinstance(text, str))
            sentences.append(
                f"{failed:,} of {rounds:,} replications failed and have no estimates, which may "
                f"bias these results (the first with {first})."
            )
        if unconverged:
            sentences.append(
                f"{unconverged:,} of {rounds:,} fits failed their convergence checks, and are "
                "included."
            )
        if rounds and not failed and not unconverged:
            sentences.append(f"All {rounds:,} fits passed their convergence checks.")
        return " ".join(sentences)

    @property
    def _is_pooled(self) -> bool:
        """Whether each replication is a whole population."""
        return bool(self._record["settings"].get("pooling", "none") != "none")

    @property
    def _unit(self) -> str:
        """The unit of analysis of the fit that supplied the true values: a subject or a block."""
        return str((self._record["settings"].get("fit") or {}).get("unit", "subject"))

    def _truth_source(self, fit: dict[str, Any]) -> str:
        """A sentence on the fit that supplied the true values, given its stored record."""
        caveat = "" if fit["converged"] else ", which did not all pass their convergence checks"
        if self._is_pooled:
            source = f"the population fitted to {count(fit['subjects'], 'subject')}"
        else:
            source = f"the posteriors of {count(fit['subjects'], self._unit)}"
        return f"The true values come from {source}{caveat}."

    def rounds(self, *, most: int | None = None) -> pd.DataFrame:
        """A row for each replication, or for the first `most` of each condition.

        The columns are the condition, ``round``, ``status`` (ok, unconverged or failed),
        ``true_<parameter>``, the study's measures, the smallest ``ess`` and ``error``.
        """
        return self._rows(self._table.done, most)

    def failures(self, *, most: int | None = None) -> pd.DataFrame:
        """The rows of `rounds` that failed or did not converge: all, or `most` per condition."""
        return self._rows(self._table.done & (self._table.numbers["converged"] != 1), most)

    def _rows(self, chosen: np.ndarray, most: int | None) -> pd.DataFrame:
        if most is not None:
            chosen = chosen & (chosen.cumsum(axis=1) <= require_count("most", most))
        condition, number = np.nonzero(chosen)
        labels = pd.DataFrame(self._record["conditions"]).take(condition)
        numbers = {name: x[chosen] for name, x in self._table.numbers.items()}
        errors = pd.array(self._table.errors[chosen], dtype="str")
        codes = np.where(errors.isna(), numbers.pop("converged") != 1, 2)
        columns = {name: labels[name].array for name in labels}
        columns |= {"round": number, "status": pd.Categorical.from_codes(codes, STATUSES)}
        return pd.DataFrame(columns | numbers | {"error": errors}, copy=False)

    def _tabulate(self, rows: Callable[[Cell], Iterable[dict[str, Any]]]) -> pd.DataFrame:
        """Build a table from the rows that a function yields for each cell."""
        return pd.DataFrame([cell.labels | row for cell in self.cells for row in rows(cell)])

    def _stack(self, blocks: Callable[[Cell], Iterator[dict[str, Any]]]) -> pd.DataFrame:
        """Build a table from the blocks of columns that a function yields for each cell."""
        parts = [pd.DataFrame(cell.labels | block) for cell in self.cells for block in blocks(cell)]
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()

    def _view(self) -> View:
        title = f"{type(self).__name__} study, seed {self.seed}"
        table = self.summary()
        errors = [name for name in table if name.endswith("_mcse")]
        return View(title, self.verdict(), table.drop(columns=errors), "summary()")

    def __repr__(self) -> str:
        return f"{type(self).__name__} study, seed {self.seed}. {self.verdict()}"
