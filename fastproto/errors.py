"""The errors and warnings that users meet, and the argument checks that raise them."""

from collections.abc import Collection, Iterable
from numbers import Integral
from typing import Any


class InputError(ValueError):
    """A mistake in the user's data or options. The command line prints it without a traceback.

    Examples:
        >>> try:
        ...     fp.Normal(0, -1)
        ... except fp.InputError as error:
        ...     print(error)
        Normal's sd must be a positive number; got -1.
    """


class ConvergenceWarning(UserWarning):
    """A posterior failed its convergence checks. `Fit.convergence` shows which ones.

    Examples:
        >>> import warnings
        >>> warnings.simplefilter("error", fp.ConvergenceWarning)
    """


class SlowLearnerWarning(UserWarning):
    """A `StepLearner` cannot be compiled, and runs as plain Python. The message gives the line.

    Examples:
        >>> import warnings
        >>> warnings.simplefilter("error", fp.SlowLearnerWarning)
    """


def require_count(name: str, value: object, *, least: int = 1, most: int | None = None) -> int:
    """Return `value` if it is a whole number within the bounds."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        message = f"{name} must be a whole number, {least} or more; got {value!r}."
        if isinstance(value, float) and value.is_integer() and value >= least:
            message += f" Write {value:.0f} in Python, or {value:.0f}L in R."
        raise InputError(message)
    if most is not None and int(value) > most:
        raise InputError(f"{name} is limited to {most:,}; got {int(value):,}.")
    return int(value)


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse a `value` that is not among `choices`."""
    if value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def as_list(value: Any) -> list[Any]:
    """Convert an option that takes one value or several to a list. None becomes an empty list."""
    if value is None:
        return []
    return [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)


def require_distinct(name: str, given: Any, default: Any) -> list[Any]:
    """Convert an option to a list of distinct values, or to ``[default]`` if it is None."""
    if given is None:
        return [default]
    values = as_list(given)
    if not values or any(value in values[:i] for i, value in enumerate(values)):
        raise InputError(f"{name} must list one value or more, each once; got {given!r}.")
    return values
