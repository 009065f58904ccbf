"""Laying out Stan code."""

import math
import re
import textwrap
from collections.abc import Iterable
from functools import partial

import numpy as np

_WIDTH = 100


def block(head: str, body: Iterable[str], remark: str = "") -> list[str]:
    return [remarked(f"{head} {{".lstrip(), remark), *(f"  {x}".rstrip() for x in body), "}"]


def remarked(code: str, remark: str) -> str:
    return f"{code}  // {one_line(remark)}" if remark else code


def one_line(text: str) -> str:
    """Text that cannot end the comment in which it stands."""
    return "".join(x if x.isprintable() else " " for x in text)


def comment(text: str) -> list[str]:
    return [f"// {one_line(line)}".rstrip() for line in text.splitlines()]


def laid_out(lines: Iterable[str]) -> str:
    """The lines as one text, with long ones broken."""
    out: list[str] = []
    for line in lines:
        margin = " " * (len(line) - len(line.lstrip()))
        code, marker, remark = line.partition("//")
        if len(line) <= _WIDTH or '"' in code:
            out.append(line)
            continue
        wrap = partial(textwrap.wrap, width=_WIDTH, break_long_words=False, break_on_hyphens=False)
        if marker:
            lead = f"{margin}// "
            out += wrap(remark.strip(), initial_indent=lead, subsequent_indent=lead)
        # An operator stays with what follows it, and a type with its name.
        tied = re.sub(r"(?<=[^,=]) (?![-+*/?:|&.][*/|&]? )", "\0", code.strip())
        parts = wrap(tied, initial_indent=margin, subsequent_indent=margin + "    ")
        out += [part.replace("\0", " ") for part in parts]
    return "\n".join(out) + "\n"


def real(x: float) -> str:
    """A number that Stan reads back exactly."""
    if math.isnan(x):
        return "not_a_number()"
    special = {math.inf: "positive_infinity()", -math.inf: "negative_infinity()", math.pi: "pi()"}
    return special.get(x, repr(float(x)))


def literal(x: np.ndarray) -> str:
    """A number, a vector, a matrix or an array of matrices."""
    if x.ndim == 0:
        return real(float(x))
    if x.ndim > 2:
        return f"{{{', '.join(map(literal, x))}}}"
    rows = ["[" + ", ".join(map(real, row)) + "]" for row in np.atleast_2d(x).tolist()]
    return f"{rows[0]}'" if x.ndim == 1 else f"[{', '.join(rows)}]"


def real_type(shape: tuple[str, ...], *, sized: bool = True) -> str:
    """How Stan declares real numbers of this shape: as a variable, or else as an argument."""
    outer, inner = shape[:-2], shape[-2:]
    base = ("real", "vector", "matrix")[len(inner)]
    base += f"[{', '.join(inner)}]" if sized and inner else ""
    sizes = ", ".join(outer) if sized else "," * (len(outer) - 1)
    return f"array[{sizes}] {base}" if outer else base


def filled(number: str, shape: tuple[str, ...]) -> str:
    """Something of this shape, with the same number throughout."""
    outer, inner = shape[:-2], shape[-2:]
    if inner:
        number = f"rep_{'vector' if len(inner) == 1 else 'matrix'}({number}, {', '.join(inner)})"
    for size in reversed(outer):
        number = f"rep_array({number}, {size})"
    return number
