"""Parsers for the values of flags: lists, numbers, and ``name=value`` pairs."""

import argparse
import re
from typing import Any

type PriorCall = tuple[str, list[Any], dict[str, Any]]  # a family, its arguments and its keywords

CHAPTER = "chapter"
EVERY_PARAMETER = "*"  # as in `depends_on`
_ASSIGNMENT = re.compile(r"(?:^|[,;\s])\s*([^\s,;=()\[\]]+)\s*=(?![^(]*\))")  # not inside brackets


def names(text: str) -> list[str]:
    """Parse ``a,b,c``."""
    return [name.strip() for name in text.split(",") if name.strip()]


def parts(text: str, separator: str = ",") -> list[str]:
    """Split at separators outside brackets, so that ``a,b(c,d)`` has two parts."""
    found, depth = [""], 0
    for letter in text:
        depth += (letter in "([") - (letter in ")]")
        if letter == separator and not depth:
            found.append("")
        else:
            found[-1] += letter
    return [part.strip() for part in found if part.strip()]


def count(text: str) -> int:
    """Parse ``10000``, ``10_000`` or ``1e4``."""
    try:
        if (number := float(text)).is_integer():
            return int(number)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a whole number; got {text!r}")


def counts(text: str) -> list[int]:
    return [count(item) for item in names(text)]


def count_or_names(text: str) -> int | list[str]:
    """Parse ``100`` or ``session,block``."""
    return int(text) if text.isdecimal() else names(text)


def all_or_names(text: str) -> bool | list[str]:
    """Parse ``all``, which is True, or ``a,b``."""
    return text == "all" or names(text)


def number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def numbers(text: str) -> float | list[float]:
    """Parse ``2.5`` or ``1,2,3``."""
    try:
        found = [float(item) for item in text.strip("[]() ").split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers, such as 0.5,2; got {text!r}") from None
    return found[0] if len(found) == 1 else found


def matrix(text: str) -> float | list[list[float]]:
    """Parse one number, or four for a 2×2 matrix in row-major order."""
    found = numbers(text)
    if isinstance(found, float):
        return found
    if len(found) != 4:
        raise argparse.ArgumentTypeError(f"expected one number or four; got {text!r}")
    return [found[:2], found[2:]]


def matrix_or_fit(text: str) -> float | list[list[float]] | str:
    return text if text == "fit" else matrix(text)


def _pairs(text: str, example: str) -> list[tuple[str, str]]:
    before, *parts = _ASSIGNMENT.split(text)
    if before.strip() or not parts:
        raise argparse.ArgumentTypeError(f"expected the form {example}; got {text!r}")
    return list(zip(parts[::2], parts[1::2], strict=True))


def assignments(text: str) -> list[tuple[str, Any]]:
    """Parse ``r=2,w=0.9,0.1``."""
    return [(name, numbers(value)) for name, value in _pairs(text, "r=2,q=0.1")]


def dependencies(text: str) -> list[tuple[str, list[str]]]:
    """Parse ``log_r=session*load,trial,log_q=session``, or bare columns for all parameters."""
    if "=" not in text:
        return [(EVERY_PARAMETER, names(text))]
    return [(name, names(value)) for name, value in _pairs(text, "log_r=session")]


def names_or_lists(text: str) -> list[str] | dict[str, list[str]]:
    """Parse ``a,b`` or ``x=a,b,y=c``."""
    return dict(dependencies(text)) if _ASSIGNMENT.match(text) else names(text)


def names_or_pairs(text: str) -> list[str] | dict[str, str]:
    """Parse ``a,b`` or ``x=a,y=b``."""
    return dict(_pairs(text, "x=a,y=b")) if _ASSIGNMENT.match(text) else names(text)


def name_or_names(text: str) -> str | dict[str, str]:
    """Parse ``a`` or ``x=a,y=b``."""
    if "=" not in text:
        return text
    return {name: value.strip() for name, value in _pairs(text, "rt=entropy")}


def renamings(text: str) -> list[tuple[str, str | None]]:
    """Parse ``r=noise,q=theta[:,2]``. An empty value becomes None."""
    return [(name, value.strip() or None) for name, value in _pairs(text, "r=noise")]


def expressions(text: str) -> list[tuple[str, str]]:
    """Parse ``phase=trial // 300,easy=level in [1, 2]``. Expressions may contain ``=``."""
    found = [re.fullmatch(r"([^=<>!]+?)\s*=(?!=)(.+)", part) for part in parts(text)]
    if not found or not all(found):
        raise argparse.ArgumentTypeError(f"expected the form 'phase=trial//300'; got {text!r}")
    return [(pair[1], pair[2]) for pair in found if pair]


def goals(text: str) -> float | dict[str, Any]:
    """Parse ``0.5`` or ``log_r=0.5``."""
    return dict(assignments(text)) if "=" in text else float(text)


def priors(text: str) -> list[tuple[str, PriorCall | None]]:
    """Parse ``log_r=Normal(0,2),q=Normal(0.3,0.05,lower=0)``, or `CHAPTER`."""
    if text == CHAPTER:
        return [(CHAPTER, None)]
    return [(name, _prior_call(value)) for name, value in _pairs(text, "'log_r=Normal(0,2)'")]


def _prior_call(text: str) -> PriorCall:
    if not (call := re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", text)):
        raise argparse.ArgumentTypeError(f"expected a prior, such as Normal(0,2); got {text!r}")
    given = [part.rpartition("=") for part in parts(call[2])]
    keywords = {name.strip(): numbers(x) for name, _, x in given if name}
    return call[1], [numbers(x) for name, _, x in given if not name], keywords


MERGED = (assignments, dependencies, expressions, priors, renamings)  # their flags may be repeated


class Once(argparse.Action):
    """Refuses a repeated flag, of which argparse would silently keep only the last."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        if hasattr(namespace, self.dest):
            raise argparse.ArgumentError(
                self, "is given twice. Join a list with commas, and filters with 'and'"
            )
        setattr(namespace, self.dest, values)


class Merge(argparse.Action):
    """Gathers the pairs of a flag that may be repeated into one dict."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        merged = getattr(namespace, self.dest, None) or {}
        for name, value in values:
            if name in merged:
                raise argparse.ArgumentError(self, f"{name} is given twice")
            merged[name] = value
        setattr(namespace, self.dest, merged)
