"""Choosing whose draws, and of which parameters, a figure shows."""

from collections.abc import Sequence

from fastproto.checks.contraction import declared_draws
from fastproto.checks.draws import require_fit
from fastproto.inference.result import Fit
from fastproto.models.parameters import Values
from fastproto.report.figures.canvas import require_names, require_parameters, text

type Names = str | Sequence[str] | None


def choose(offered: Values, usual: Values, parameters: Names, most: int) -> Values:
    """The named `parameters` among those offered, or else the first `most` of the usual ones."""
    require_parameters(len(offered))
    if parameters is None:
        return dict(list(usual.items())[:most])
    return {name: offered[name] for name in require_names("parameters", parameters, offered)}


def every_subject(fit: Fit, parameters: Names, most: int) -> Values:
    """[J, S] of each parameter."""
    require_fit(fit)
    return choose(fit.draws, declared_draws(fit)[1], parameters, most)


def one_posterior(fit: Fit, subject: object, parameters: Names, most: int) -> tuple[str, Values]:
    """A title, and [S] of each parameter: a subject's, or the population's, or the first's."""
    require_fit(fit)
    shared = fit.posterior.population
    if subject is None and shared:
        return "Population", choose(shared, shared, parameters, most)
    j = 0 if subject is None else fit.trials.index(subject)
    each = every_subject(fit, parameters, most)
    return subject_title(fit.trials.subjects[j]), {name: x[j] for name, x in each.items()}


def subject_title(subject: object) -> str:
    return f"Subject {text(subject, 60)}"
