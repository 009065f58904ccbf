"""The library's messages name Python options. This spells them as the flags of a command.

Messages are written once, for Python, and some are stored with a fit and shown by a later command.
So they are translated where they are printed, and nothing below the command line knows of flags.
"""

import ast
import re
import shlex
from collections.abc import Collection
from typing import Any

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_PIECE = re.compile(
    rf"""
    (?<!\w)(?:{_QUOTED})  # the user's own text, which is passed over
    | ^(?P<opening>\w+)(?=\ (?:must|names|is\ limited)\ )
    | (?<!\S)(?P<name>\w+)=
      (?P<value>{_QUOTED} | \[[^][]*\] | \{{[^{{}}]*\}} | True | False | -?\d+(?:\.\d+)?)?
      (?=[.,;:]?(?:\s|$))
    """,
    re.VERBOSE,
)


def flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"


def as_flags(message: str, options: Collection[str]) -> str:
    """Turn ``pooling='partial'`` into ``--pooling partial``, for these `options` only."""

    def spelled(piece: re.Match[str]) -> str:
        if (name := piece["opening"] or piece["name"]) not in options:
            return piece[0]
        try:
            value = ast.literal_eval(piece["value"] or "True")
        except (ValueError, SyntaxError):
            return piece[0]
        if isinstance(value, bool):
            return flag(name if value else f"no_{name}")
        text = _typed(value)
        plain = "'" in text and not re.search(r'["`$\\]', text)
        return f"{flag(name)} " + (f'"{text}"' if plain else shlex.quote(text))

    return _PIECE.sub(spelled, message)


def _typed(value: Any) -> str:
    """A Python value in the syntax of `values`."""
    if isinstance(value, dict):
        return ",".join(f"{name}={_typed(x)}" for name, x in value.items())
    if isinstance(value, list):
        return ",".join(map(_typed, value))
    return "" if value is None else str(value)
