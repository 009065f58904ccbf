"""The library's messages name Python options. This spells them as the flags of a command."""

import re
import shlex
from collections.abc import Collection

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_PIECE = re.compile(
    rf"""
    (?<!\w)(?:{_QUOTED})  # the user's own text, which is passed over
    | ^(?P<opening>\w+)(?=\ (?:must|names|is\ limited)\ )
    | (?<!\S)(?P<name>\w+)=
      (?P<value>{_QUOTED} | \[[\d, ]+\] | \{{'\w+':\ [\d.]+\}} | True | \d+(?:\.\d+)?)?
      (?=[.,;:]?(?:\s|$))
    """,
    re.VERBOSE,
)


def as_flags(message: str, options: Collection[str]) -> str:
    """Turn ``pooling='partial'`` into ``--pooling partial``, for these `options` only."""

    def spelled(piece: re.Match[str]) -> str:
        name, value = piece["opening"] or piece["name"], piece["value"]
        if name not in options:
            return piece[0]
        flag = f"--{name.replace('_', '-')}"
        return flag if value in (None, "True") else f"{flag} {_typed(value)}"

    return _PIECE.sub(spelled, message)


def _typed(value: str) -> str:
    """A Python value as it is typed in a shell."""
    if value[0] not in "'\"":
        return re.sub(r"[\[\]{}' ]", "", value).replace(":", "=")
    text = value[1:-1]
    return value if "'" in text and not re.search("[`$]", text) else shlex.quote(text)
