"""`Fit`: what `fit` returns, and what `load` opens."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from fastproto.data.cells import listing
from fastproto.inference import tables, vanishing
from fastproto.inference.contents import FitContents
from fastproto.inference.formats import arviz_tree, netcdf

if TYPE_CHECKING:
    import xarray as xr

_MOST_NAMED = 50  # subjects in a verdict


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(FitContents):
    """A fitted model, the same from every sampler.

    ::

        result = fp.fit(fp.Prototype(), trials, seed=1)
        print(result.verdict(), result.group_summary())
        result.save("fit.nc")
    """

    @property
    def log_evidence(self) -> pd.Series:
        """Each subject's log marginal likelihood. NaN under partial pooling."""
        return self._by_subject("log_evidence")

    @property
    def log_evidence_mcse(self) -> pd.Series:
        """The Monte Carlo error of `log_evidence`. NaN where the fit did not record it."""
        return self._by_subject("log_evidence_mcse")

    def _by_subject(self, name: str) -> pd.Series:
        index = pd.Index(self.trials.subjects, name="subject")
        return pd.Series(getattr(self.posterior, name), index, name=name)

    @property
    def converged(self) -> bool:
        """Whether every subject, and any population, passed every convergence check."""
        return bool(self.posterior.converged.all())

    def summary(self, *, derived: bool = True) -> pd.DataFrame:
        """A row for each subject and parameter. Population rows come first, with no subject.

        ``p_positive`` is the probability that an effect, between or within subjects, is above zero.

        Args:
            derived: add the model's quantities in your own units, such as ``noise_sd_<feature>``.
        """
        return tables.summary_table(self, derived=derived)

    def group_summary(self) -> pd.DataFrame:
        """The table for a paper: each parameter's mean, SD and effects, with 90% intervals.

        A pooled fit gives the population's posterior, and an unpooled one t intervals over its
        subjects' estimates. `group_note` says which, for the caption. ``converged`` is false on
        every row if the fit failed its checks.
        """
        return tables.group_table(self)[0]

    def group_note(self) -> str:
        """How `group_summary` was made, in a sentence or two."""
        return tables.group_table(self)[1]

    def convergence(self) -> pd.DataFrame:
        """The checks, row for row with ``summary(derived=False)``. NaN where a sampler has none."""
        return tables.convergence_table(self)

    def against_zero(self) -> pd.DataFrame:
        """Whether each parameter that may vanish can be told from zero, with its upper bound."""
        return vanishing.against_zero(self.model, self.trials, self.posterior)

    def verdict(self) -> str:
        """Whether the fit can be trusted, who failed, and what cannot be told from zero."""
        return f"{self._convergence_verdict()} {self._vanishing_verdict}".strip()

    @cached_property
    def _vanishing_verdict(self) -> str:
        return vanishing.vanishing_verdict(self.model, self.trials, self.posterior)

    def _convergence_verdict(self) -> str:
        if self.converged:
            return "The fit passed every convergence check."
        failed = self.trials.subjects[~self.posterior.diagnostics.passed.all(axis=1)]
        named = f"subject{'s' * (len(failed) > 1)} {listing(failed, _MOST_NAMED)}"
        who = [named] if len(failed) else []
        shared = self.posterior.population_diagnostics
        if shared is not None and not shared.passed.all():
            who.insert(0, "the population")
        return (
            f"The fit failed its convergence checks for {' and '.join(who)}. Do not report those "
            "estimates; the convergence table says which checks failed."
        )

    def to_arviz(
        self, *, log_likelihood: bool = False, posterior_predictive: bool = False
    ) -> "xr.DataTree":
        """An ArviZ tree with labelled subjects, the log prior and any Hamiltonian energy.

        ::

            az.loo(result.to_arviz(log_likelihood=True))

        Importance draws are resampled, so take their ESS from `convergence` and not from ArviZ.

        Args:
            log_likelihood: add each trial's term, for ``loo``, ``compare`` and ``psense_summary``.
            posterior_predictive: add outcomes drawn anew under each draw, for the predictive plots.
        """
        return arviz_tree.to_tree(
            self, log_likelihood=log_likelihood, predictive=posterior_predictive
        )

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one netCDF file, from which `fastproto.load` rebuilds the fit.

        An existing file is an error, unless you pass ``overwrite=True``.
        """
        netcdf.write(self, path, overwrite=overwrite)

    def __repr__(self) -> str:
        return f"Fit of {self.model} to {self.trials.n_subjects} subject(s). {self.verdict()}"


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a fit written by `Fit.save`, or a command's folder: ``fp.load("fastproto-fit")``.

    A damaged file is refused, and nothing in any is run as code. If the model's class now computes
    something else than when the fit was saved, a warning says so.
    """
    return netcdf.read(path, Fit)
