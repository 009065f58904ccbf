"""`Fit`, the result of `fit` and `load`."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from fastproto.data.cells import listing
from fastproto.display import HtmlView, View
from fastproto.inference import group_table, tables, vanishing
from fastproto.inference.contents import FitContents
from fastproto.inference.density import require_defined
from fastproto.inference.formats import arviz_tree, netcdf
from fastproto.kernels.streams import Streams
from fastproto.models.population import Population
from fastproto.models.population.structure import INDEPENDENT
from fastproto.parallel import one_blas_thread, worker_count

if TYPE_CHECKING:
    import xarray as xr

_MOST_NAMED = 50  # the most subjects that a verdict lists
_GROUP_DRAWS = 4000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(HtmlView, FitContents):
    """A model's posterior, with the model, the trials and the options that produced it.

    `fit` and `load` return it. It has the same interface whichever sampler was used.

    Attributes:
        model: the fitted model.
        trials: the trials that it was fitted to.
        posterior: the unconstrained draws, their diagnostics, and any population's draws.
        seed: the seed that reproduces the fit.
        sampler: the sampler that was requested. `convergence` shows which one each subject used.
        structure: the pooling options.
        versions: the versions of fastproto and its numerical libraries.

    Examples:
        >>> fit.summary()
        >>> pooled.group_summary()
        >>> fit.save("fit.nc")
    """

    _group_fit: list["Fit"] = field(default_factory=list, init=False)  # filled on first use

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

        The columns are the posterior `mean`, `sd` and quantiles `q5`, `q50` and `q95`, the Monte
        Carlo standard error of the mean (`mcse`), `ess`, `r_hat` and `converged`. If there are
        effects, between or within subjects, `p_positive` is the probability that each is above
        zero.

        Args:
            derived: add the model's quantities in your own units, such as ``noise_sd_<feature>``.
        """
        return tables.summary_table(self, derived=derived)

    @one_blas_thread
    def group_fit(self, *, workers: int | None = None) -> "Fit":
        """The hierarchical fit on which all group-level results are based.

        Separate estimates are all shrunk towards the prior, so their average is biased. The
        subjects of an unpooled fit are therefore refitted as one population, on first use, starting
        from their own draws. That run stops as soon as the population's parameters converge. A
        pooled fit, or a fit of one subject, is its own group fit.
        """
        answered = group_table.subjects_with_outcomes(self)
        if self.population is not None or len(answered) < 2 or not self.draws:
            return self
        if not self._group_fit:
            from fastproto.inference.samplers import gibbs  # on first use, to keep start-up quick

            posterior = gibbs.sample_population(
                Population(self.model, self.trials),
                Streams.from_seed(self.seed, 1).fork(f"group {self.model} {self.trials.digest()}"),
                _GROUP_DRAWS,
                workers=worker_count(workers),
                progress="fitting the group",
                separate_draws=self.posterior.theta,
            )
            require_defined(self.model, self.trials, posterior.theta)
            pooled = replace(self, posterior=posterior, structure=INDEPENDENT, sampler="gibbs")
            self._group_fit.append(pooled)
        return self._group_fit[0]

    def group_summary(self, *, workers: int | None = None) -> pd.DataFrame:
        """The table for a paper: the population's means, SDs and effects, with 90% intervals.

        It comes from a population model, even for an unpooled fit (see `group_fit`). If that
        model's parameters did not converge there are no intervals, and `group_note` says why.

        Returns:
            A DataFrame. `quantity` is ``mean``, ``sd`` (between subjects), a covariate's effect, or
            ``typical`` for a mean that was transformed back to the parameter's scale. `estimate` is
            the posterior median, with the interval `q5` to `q95`. `scale` names the scale of an SD
            or effect, such as logit, and `p_positive` is the probability that an effect is above
            zero; both appear only when they apply. `converged` is false on every row if any check
            failed.
        """
        return group_table.table_and_note(self, self.group_fit(workers=workers))[0]

    def group_note(self) -> str:
        """How `group_summary` was made, in a sentence or two, for its caption."""
        return group_table.table_and_note(self, self.group_fit())[1]

    def correlations(self) -> pd.DataFrame:
        """The correlations between parameters over the population, with 90% intervals.

        They are on the unconstrained scale, and need a fit with ``correlated=``.
        """
        return group_table.correlations(self)

    def reliability(self) -> pd.DataFrame:
        """Each parameter's correlation between sessions, for a fit with ``reliability=``."""
        return group_table.reliabilities(self)

    def convergence(self) -> pd.DataFrame:
        """The convergence diagnostics, with the same rows as ``summary(derived=False)``.

        A row has `converged` if `ess` and `ess_tail` are above 400, `r_hat` is below 1.01,
        `mcse_ratio` below 0.05, `pareto_k` below 0.7, `divergences` zero, `ebfmi` above 0.2 and
        `search_gap` below 0.1. A diagnostic that does not apply to the row's `sampler` is NaN.

        References:
            Vehtari, A., Gelman, A., Simpson, D., Carpenter, B., & Bürkner, P.-C. (2021).
            Rank-normalization, folding, and localization: An improved R-hat for assessing
            convergence of MCMC. Bayesian Analysis, 16, 667–718.
        """
        return tables.convergence_table(self)

    def against_zero(self) -> pd.DataFrame:
        """Test each parameter that may be zero, such as q, against zero by a Bayes factor.

        There is a row for each such parameter and subject or, in a pooled fit, for the population,
        where zero means zero for everyone. `log_bayes_factor` is the evidence against zero, and is
        imprecise where it is large. `told_from_zero` marks a Bayes factor of 10 or more.
        `upper_bound` is the parameter's 95% quantile.
        """
        return vanishing.against_zero(self.model, self.trials, self.posterior)

    def verdict(self) -> str:
        """Say whether the fit converged, and which parameters are indistinguishable from zero."""
        return f"{self._convergence_verdict()} {self._vanishing_verdict}".strip()

    @cached_property
    def _vanishing_verdict(self) -> str:
        return vanishing.vanishing_verdict(self.model, self.trials, self.posterior)

    def _convergence_verdict(self) -> str:
        if self.converged:
            return "The fit passed every convergence check."
        failed = self.trials.subjects[~self.posterior.diagnostics.passed.all(axis=1)]
        noun = "subjects" if len(failed) > 1 else "subject"
        named = f"{noun} {listing(failed, _MOST_NAMED)}"
        who = [named] if len(failed) else []
        shared = self.posterior.population_diagnostics
        if shared is not None and not shared.passed.all():
            who.insert(0, "the population")
        verdict = (
            f"The fit failed its convergence checks for {' and '.join(who)}. Do not report those "
            "estimates; the convergence table says which checks failed."
        )
        if not self.posterior.diagnostics.missed_peaks.any():
            return verdict
        verdict += " Where search_gap fails, the sampler missed narrow peaks of the likelihood."
        if self.sampler != "auto":
            return f'{verdict} Try sampler="auto".'
        return (
            f"{verdict} The usual cause is learning that turns chaotic at high rates. More draws "
            "do not help then, so give the learning rates priors with a low upper bound."
        )

    def to_frame(self, *, derived: bool = True) -> pd.DataFrame:
        """The posterior draws, a row for each, in the format of the R package posterior.

        Importance draws are resampled, so take their effective sample size from `convergence`.

        Args:
            derived: add the model's quantities in your own units, as `summary` does.

        Returns:
            The columns ``.chain``, ``.iteration`` and ``.draw``, which count from 1, then any
            population parameters, and then each subject's, named as in ``log_r[s01]``.

        Examples:
            >>> fit.to_frame()["log_r[1]"].quantile([0.05, 0.95])
        """
        return tables.draws_table(self, derived=derived)

    def to_arviz(
        self, *, log_likelihood: bool = False, posterior_predictive: bool = False
    ) -> "xr.DataTree":
        """An ArviZ tree with labelled subjects, the log prior and any Hamiltonian energy.

        Importance draws are resampled, so take their ESS from `convergence` and not from ArviZ.

        Args:
            log_likelihood: add each trial's term, for ``loo``, ``compare`` and ``psense_summary``.
            posterior_predictive: add replicated outcomes for each draw, for the predictive plots.
        """
        return arviz_tree.to_tree(
            self, log_likelihood=log_likelihood, predictive=posterior_predictive
        )

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one netCDF file, from which `fastproto.load` rebuilds the fit.

        An existing file is an error, unless you pass ``overwrite=True``.
        """
        netcdf.write(self, path, overwrite=overwrite)

    def _view(self) -> View:
        subjects = self.trials.n_subjects
        title = f"Fit of {self.model} to {subjects:,} {'subject' if subjects == 1 else 'subjects'}"
        if self.population is None:  # whose group_summary would take a further fit
            return View(title, self.verdict(), self.summary(derived=False), "summary()")
        return View(title, self.verdict(), self.group_summary(), "group_summary()")

    def __repr__(self) -> str:
        return f"Fit of {self.model} to {self.trials.n_subjects} subject(s). {self.verdict()}"


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a saved fit.

    A damaged file is refused, and nothing in a file is run as code. If the model's class now
    computes a different likelihood than when the fit was saved, a warning says so. Import a model
    of your own before loading its fit.

    Args:
        path: a file written by `Fit.save`, or the output folder of ``fastproto fit``.

    Returns:
        The `Fit`.

    Examples:
        >>> fit.save("fit.nc")
        >>> fp.load("fit.nc").summary()
    """
    return netcdf.read(path, Fit)
