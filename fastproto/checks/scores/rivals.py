"""The base class of model comparisons, and the check that fits are of the same data."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fastproto.checks.draws import first_draw, require_fit
from fastproto.checks.predictive import Predictive, posterior_predictive
from fastproto.checks.predictive.subsets import Columns
from fastproto.checks.tables import rename_clashes
from fastproto.data.trials import ABSENT, Trials
from fastproto.display import HtmlView, View
from fastproto.errors import InputError, require_choice
from fastproto.inference.result import Fit
from fastproto.models.model import OUTCOMES

_REPLAYS = 200
_ROUNDING = 1e-2  # the tolerance, in SDs of a feature, for rounding after a change of units


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rivals(HtmlView, ABC):
    """Fits of the same trials, ranked.

    Attributes:
        fits: by the user's names, the best first.
    """

    fits: dict[str, Fit]
    _checks: dict[tuple[str, str], Predictive] = field(default_factory=dict, init=False)

    @property
    def best(self) -> str:
        """The name of the model that ranks first. `decisive` says if its lead is clear."""
        return next(iter(self.fits))

    @property
    def reliable(self) -> bool:
        """Whether `problems` is empty."""
        return not self.problems()

    @abstractmethod
    def problems(self) -> list[str]:
        """A sentence for each reason to doubt the ranking."""

    @property
    @abstractmethod
    def decisive(self) -> bool:
        """Whether the best model clearly leads every other."""

    @abstractmethod
    def overall(self) -> pd.DataFrame:
        """A row for each model."""

    @abstractmethod
    def by_subject(self) -> pd.DataFrame:
        """A row for each subject and model."""

    def summary(self) -> pd.DataFrame:
        """`overall`, whose rows have no subject, and then `by_subject`."""
        overall = self.overall()
        each = self.by_subject().astype({"subject": object})
        overall.insert(0, "subject", None)
        return pd.concat([overall, each], ignore_index=True).astype({"subjects_best": "Int64"})

    @abstractmethod
    def verdict(self) -> str:
        """Which model leads, and how clearly."""

    def predictive(
        self, model: str | None = None, *, by: Columns | None = None, workers: int | None = None
    ) -> Predictive:
        """One model's posterior predictive check, by default the best's. The result is cached."""
        name = self.best if model is None else model
        require_choice("model", name, self.fits)
        if (key := (name, repr(by))) not in self._checks:
            fit = self.fits[name]
            self._checks[key] = posterior_predictive(fit, by=by, n=_REPLAYS, workers=workers)
        return self._checks[key]

    def goodness_of_fit(
        self, *, by: Columns | None = None, workers: int | None = None
    ) -> pd.DataFrame:
        """Check each model's absolute fit, since the best model may still fit badly.

        There is a row for each model, and each subset `by` these columns. `rmsd` is the root mean
        square deviation from the group's learning curve, and `consistent` is the outcome of a
        posterior predictive check with 200 replications. A model without such a check is omitted.
        """
        checks = self.predictive_checks(by=by, workers=workers)
        subsets, rows = [], []
        for name, check in checks.items():
            for subset, part in check.split():
                subsets.append(subset)
                rows.append((name, part.rmsd, part.consistent or check.consistent))
        table = pd.DataFrame(rows, columns=["model", "rmsd", "consistent"])
        return rename_clashes(pd.DataFrame(subsets), table).join(table)

    def predictive_checks(
        self, *, by: Columns | None = None, workers: int | None = None
    ) -> dict[str, Predictive]:
        """`predictive` of every model that has statistics to check."""
        return {
            name: self.predictive(name, by=by, workers=workers)
            for name, fit in self.fits.items()
            if fit.bound.take([0]).statistics()
        }

    def _view(self) -> View:
        return View("Model comparison", self.verdict(), self.overall(), "overall()")

    def __repr__(self) -> str:
        return self.verdict()


def require_rivals(fits: Mapping[str, Fit]) -> dict[str, Fit]:
    """Validate that there are two or more fits of the same trials and outcomes."""
    if not isinstance(fits, Mapping) or len({str(name) for name in fits}) < max(len(fits), 2):
        raise InputError(
            'fits must be a dict of two or more fits by name, such as {"prototype": fit, '
            '"exemplar": other}.'
        )
    for name, fit in fits.items():
        require_fit(fit, f"fits[{name!r}]")
    (first_name, first), *others = fits.items()
    for name, fit in others:
        if difference := _difference(first, fit):
            raise InputError(
                f"{first_name!r} and {name!r} are fits of different data: their {difference} "
                "differ. Fit every model to the same trials."
            )
    return {str(name): fit for name, fit in fits.items()}


def _difference(one: Fit, other: Fit) -> str | None:
    """Name the part of the data in which two fits differ, ignoring units and labels."""
    a, b = one.trials, other.trials
    if not np.array_equal(a.subjects.astype(str), b.subjects.astype(str)):
        return "subjects"
    if not np.array_equal(a.offsets, b.offsets):
        return "numbers of trials"
    if (outcomes := _outcomes(one)) != _outcomes(other):
        return "modelled outcomes"
    columns = {name if name in OUTCOMES else "response" for name in outcomes}
    if unmatched := _unmatched_categories(a, b, [*columns & {"response"}, "feedback"]):
        return f"{unmatched} columns"
    if "confidence" in columns and not np.array_equal(
        a.column("confidence"), b.column("confidence")
    ):
        return "confidence columns"
    if "rt" in columns and not np.allclose(a.column("rt"), b.column("rt"), 1e-6, 0, equal_nan=True):
        return "rt columns, as scaled by the reader,"
    if not np.array_equal(one.model.bind(a).scored, other.model.bind(b).scored):
        return "scored trials"
    return None if a.stimuli is None or b.stimuli is None or _same_stimuli(a, b) else "stimuli"


def _unmatched_categories(a: Trials, b: Trials, names: list[str]) -> str | None:
    """The first column at which no single relabelling of a's categories gives b's."""
    pairs = {(ABSENT, ABSENT)}
    for name in names:
        if (x := getattr(a, name)) is not None and (y := getattr(b, name)) is not None:
            codes = np.unique((x.astype(np.int32) + 1 << 16) + y + 1).tolist()
            pairs |= {((code >> 16) - 1, (code & 0xFFFF) - 1) for code in codes}
            if any(len(set(side)) < len(pairs) for side in zip(*pairs, strict=True)):
                return name
    return None


def _same_stimuli(a: Trials, b: Trials) -> bool:
    """Whether each feature that both were given is the same, up to its units and origin."""
    for name in set(a.layout.features) & set(b.layout.features):
        x, y = (
            t.column("stimuli")[t.column("stimulus"), t.layout.features.index(name)] for t in (a, b)
        )
        x, y = ((z - z.mean()) / (z.std() or 1) for z in (x, y))
        if min(np.abs(x - y).max(), np.abs(x + y).max()) > _ROUNDING:
            return False
    return True


def _outcomes(fit: Fit) -> list[str]:
    """The names of the outcomes whose probability the model's likelihood gives."""
    bound, values, n = first_draw(fit)
    names = bound.cumulative(values, n).keys() or set(fit.model.needs) & set(OUTCOMES)
    is_pair = len(fit.trials.layout.categories) == 2  # a binary margin is then the response itself
    return sorted("response" if name == "binary" and is_pair else name for name in names)
