"""Test-retest reliability: the correlation, over people, of a parameter between sessions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fastproto.checks.wording import caveat, count
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.inference.fitting import fit as fit_model
from fastproto.inference.result import Fit
from fastproto.models.model import Model
from fastproto.models.population.structure import Covariates, Names

_WIDEST_INFORMATIVE = 1.0  # of a 90% interval. With two sessions, the prior's is 1.46 wide.
_MOST_NAMED = 8


@dataclass(frozen=True, eq=False, repr=False)
class Reliability:
    """The result of `reliability`.

    Attributes:
        fit: the pooled fit behind it, to check, draw or save.
    """

    fit: Fit

    def summary(self) -> pd.DataFrame:
        """The posterior median and 90% interval of each parameter's reliability.

        With more than two sessions there is a row for each pair, named in ``sessions``.
        """
        return self.fit.reliability()

    def verdict(self) -> str:
        """Each reliability, who attended, and which ones the trials leave undetermined."""
        table = self.summary()
        if table["q5"].isna().any():
            return self.fit.verdict()
        names = table["parameter"] + (" in " + table["sessions"] if "sessions" in table else "")
        each = [
            f"{name} {row.estimate:z.2f} [{row.q5:z.2f}, {row.q95:z.2f}]"
            for name, row in zip(names[:_MOST_NAMED], table.itertuples(), strict=False)
        ]
        if len(table) > _MOST_NAMED:
            each.append(f"and {len(table) - _MOST_NAMED} more")
        sentences = [f"The reliabilities, with 90% intervals, are: {'; '.join(each)}."]
        sentences.append(self._attendance())
        if (is_vague := table["q95"] - table["q5"] > _WIDEST_INFORMATIVE).any():
            vague = ", ".join(table["parameter"][is_vague].unique())
            sentences.append(
                f"The trials say little about that of {vague}. The prior pulls such an estimate "
                "towards zero, so it does not show a low reliability."
            )
        return " ".join(sentences + caveat(self.fit.converged))

    def _attendance(self) -> str:
        trials, population = self.fit.trials, self.fit.population
        assert population is not None
        rows = population.covariance.sessions.coding.read_trials("column", trials, True)
        attended = np.zeros((trials.n_subjects, rows.shape[1]), bool)
        attended[trials.owner, rows.argmax(axis=1)] = True
        once = int((attended.sum(axis=1) == 1).sum())
        whom = f", of whom {once:,} came only once" if once else ""
        return f"They rest on {count(trials.n_subjects, 'subject')}{whom}."

    def __repr__(self) -> str:
        return self.verdict()


def reliability(
    model: Model,
    trials: Trials,
    *,
    by: str = "session",
    covariates: Covariates = (),
    correlated: bool | Names = False,
    shared: Names = (),
    sampler: str = "auto",
    draws: int = 4000,
    seed: int | None = None,
    workers: int | None = None,
) -> Reliability:
    """How stable each parameter is from one session to another, free of estimation error.

        fp.reliability(fp.Prototype(), trials, by="session", seed=1).summary()

    This is `fit` with ``pooling="partial"`` and ``reliability=by``, and takes its other options.
    Each session has its own mean and SD, and people who came only once still count.

    Args:
        by: the column of sessions. Every parameter that is not `shared` may change with it,
            unless the model's `depends_on` already gives that column to some.
    """
    if by is None:
        raise InputError("by must name the column of sessions, such as 'session'; got None.")
    return Reliability(
        fit_model(
            model,
            trials,
            pooling="partial",
            covariates=covariates,
            correlated=correlated,
            shared=shared,
            reliability=by,
            sampler=sampler,
            draws=draws,
            seed=seed,
            workers=workers,
        )
    )
