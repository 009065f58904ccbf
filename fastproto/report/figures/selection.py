"""Selecting the subjects and parameters that a figure shows."""

from collections.abc import Collection, Sequence

from fastproto.checks.draws import require_fit
from fastproto.errors import InputError, as_list, require_choice
from fastproto.inference.contents import without_exponentials
from fastproto.inference.result import Fit
from fastproto.models.parameters import Values

type Names = str | Sequence[str] | None


def require_result(name: str, value: object, kind: type, source: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{name} must come from {source}; got {type(value).__name__}.")


def require_parameters(offered: Collection[str]) -> None:
    if not offered:
        raise InputError("There is nothing to draw: no parameter was fitted.")


def require_names(option: str, given: str | Sequence[str], offered: Collection[str]) -> list[str]:
    names = as_list(given)
    for name in names or [""]:
        require_choice(f"Each of {option}", name, offered)
    return names


def choose(offered: Collection[str], usual: Collection[str], parameters: Names) -> list[str]:
    """Validate the `parameters` that the user named, or else return the `usual` ones."""
    require_parameters(offered)
    return list(usual) if parameters is None else require_names("parameters", parameters, offered)


def at_most(most: int, names: Collection[str], parameters: Names) -> list[str]:
    """At most `most` of the names, unless the user chose them. SDs are dropped first."""
    if parameters is not None:
        return list(names)
    kept = sorted(names, key=lambda name: name.endswith("_sd"))[: max(most, 1)]
    return [name for name in names if name in kept]


def with_count(title: str, shown: Collection[object], every: Collection[object], noun: str) -> str:
    """Append a count such as "3 of 5 parameters" to the title, if some are left out."""
    some = f"{len(shown)} of {len(every)} {noun}" if len(shown) < len(every) else ""
    return ", ".join(filter(None, [title, some]))


def subject_axis_label(subjects: int, are_named: bool) -> str:
    """The label of an axis of subjects, who are sorted if there is no room to name them."""
    return "subject" if are_named else f"{subjects:,} subjects, sorted"


def every_subject(fit: Fit, parameters: Names) -> Values:
    """The draws [J, S] of each selected parameter."""
    require_fit(fit)
    return {x: fit.draws[x] for x in choose(fit.draws, without_exponentials(fit), parameters)}


def one_posterior(fit: Fit, subject: object, parameters: Names) -> tuple[str, Values]:
    """A title and the draws [S] of a subject. The default is the population or first subject."""
    require_fit(fit)
    shared = fit.posterior.population
    if subject is None and shared:
        return "Population", {x: shared[x] for x in choose(shared, shared, parameters)}
    j = 0 if subject is None else fit.trials.index(subject)
    each = every_subject(fit, parameters)
    return f"Subject {fit.trials.subjects[j]}", {name: x[j] for name, x in each.items()}
