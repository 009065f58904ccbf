"""Python's names and a user's labels as identifiers that Stan accepts."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import count

_RESERVED = """
array auto break cholesky_factor_corr cholesky_factor_cov column_stochastic_matrix complex
complex_matrix complex_row_vector complex_vector continue corr_matrix cov_matrix data else export
extern false fatal_error for functions generated if in int jacobian lower matrix model multiplier
offset ordered parameters positive_ordered print profile quantities real reject repeat return
row_stochastic_matrix row_vector simplex static struct sum_to_zero_matrix sum_to_zero_vector target
then transformed true tuple typedef unit_vector until upper var vector void while
"""
_KEYWORDS = frozenset(_RESERVED.split())
_SPECIAL_FUNCTION = re.compile(r"_(lp|rng|jacobian|lu?p[dm]f|l?c?cdf)$")


def identifier(name: str) -> str:
    """The name itself if Stan allows it, and otherwise the nearest that it does."""
    text = "".join(map(_in_ascii, unicodedata.normalize("NFKD", name)))
    text = re.sub(r"__+$", "_", re.sub(r"\W+", "_", text).lstrip("_"))
    if not text[:1].isalpha():
        text = f"x{text}" if text else "unused"
    return f"{text}_" if text in _KEYWORDS or text.endswith(("_lupdf", "_lupmf")) else text


def _in_ascii(letter: str) -> str:
    if letter.isascii():
        return letter
    words = unicodedata.name(letter, "").lower().replace("lamda", "lambda").split()
    return "" if unicodedata.combining(letter) or not words else words[-1]


class Identifiers:
    """The identifiers that are in use in one scope. Each new one begins with the prefix."""

    def __init__(self, taken: Iterable[str] = (), prefix: str = "") -> None:
        self.taken, self.prefix = set(taken), prefix

    def inner(self) -> "Identifiers":
        """A nested scope. Stan does not let it shadow a name."""
        return Identifiers(self.taken, self.prefix)

    def new(self, name: str) -> str:
        """An unused identifier that is as close to this name as possible."""
        stem = identifier(self.prefix + name)
        names = (stem if i == 1 else f"{stem.rstrip('_')}_{i}" for i in count(1))
        self.taken.add(found := next(x for x in names if x not in self.taken))
        return found

    def new_function(self, name: str) -> str:
        """The same for a function. Stan gives a special meaning to some suffixes of those."""
        return self.new(f"{name}_of" if _SPECIAL_FUNCTION.search(identifier(name)) else name)
