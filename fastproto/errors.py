"""The errors and warnings that users meet, and the argument checks that raise them."""

from collections.abc import Collection
from numbers import Integral


class InputError(ValueError):
    """A mistake in the user's data or options. The command line prints it without a traceback."""


class ConvergenceWarning(UserWarning):
    """A posterior failed its convergence checks."""


class SlowLearnerWarning(UserWarning):
    """A `StepLearner` cannot run on lanes. The message gives the line that keeps it from them."""


def require_count(name: str, value: object, *, least: int = 1, most: int | None = None) -> int:
    """Return `value` if it is a whole number within the bounds."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more; got {value!r}.")
    if most is not None and int(value) > most:
        raise InputError(f"{name} is limited to {most:,}; got {int(value):,}.")
    return int(value)


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse a `value` that is not among `choices`."""
    if value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
