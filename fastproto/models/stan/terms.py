"""A piece of a Stan expression, with its type, and the arithmetic on such pieces.

Python counts from 0 and Stan from 1. So a whole number carries an `offset`, by which its Stan text
exceeds its Python value. A loop over categories then reads ``for (c in 1 : n_categories)``, and a
``- 1`` appears only where the code does arithmetic with c.
"""

from dataclasses import dataclass, replace
from enum import IntEnum

from fastproto.models.stan.text import filled, real


class UntranslatableError(Exception):
    """Something has no counterpart in Stan. Whoever knows the line adds it."""


class Binding(IntEnum):
    """How tightly the outermost operator of a term holds."""

    CHOICE, OR, AND, COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM = range(9)


@dataclass(frozen=True)
class Term:
    """An expression.

    Attributes:
        kind: "bool" or "int", which are both ``int`` in Stan, or "real".
        shape: the Stan text of each size. Reals are a vector, a matrix or an array of matrices.
        known: the Python value of a whole number that is written out.
        fixed: whether it may not be assigned to.
    """

    text: str
    kind: str = "real"
    shape: tuple[str, ...] = ()
    binding: Binding = Binding.ATOM
    offset: int = 0
    known: int | None = None
    fixed: bool = False

    @property
    def is_whole(self) -> bool:
        return self.kind != "real" and not self.shape

    def within(self, binding: int) -> str:
        """The text, in brackets unless it holds at least so tightly."""
        return self.text if self.binding >= binding else f"({self.text})"

    def at(self, offset: int) -> "Term":
        """The same value, written with this offset."""
        if offset == self.offset:
            return self
        if self.known is not None:
            return replace(number(self.known + offset), offset=offset, known=self.known)
        change = offset - self.offset
        text = f"{self.within(Binding.SUM)} {'+' if change > 0 else '-'} {abs(change)}"
        return Term(text, "int", (), Binding.SUM, offset)

    @property
    def plain(self) -> "Term":
        """Written as its Python value, for arithmetic."""
        if self.shape and self.kind != "real":
            return Term(f"to_vector({self.text})", shape=self.shape)
        return self.at(0)

    @property
    def truth(self) -> "Term":
        if self.shape:
            raise UntranslatableError("a condition on a whole array")
        return self if self.kind == "bool" else compare("!=", self, number(0))


def number(x: float) -> Term:
    binding = Binding.SIGN if x < 0 else Binding.ATOM
    if isinstance(x, int) and abs(x) < 2**31:
        return Term(
            str(int(x)), "bool" if isinstance(x, bool) else "int", (), binding, known=int(x)
        )
    return Term(real(x), binding=binding)


def call(name: str, *arguments: Term, kind: str = "real", shape: tuple[str, ...] = ()) -> Term:
    return Term(f"{name}({', '.join(x.plain.text for x in arguments)})", kind, shape)


def infix(a: Term, sign: str, b: Term, binding: Binding, kind: str = "real") -> Term:
    shape = max(a.shape, b.shape, key=len)
    return Term(f"{a.within(binding)} {sign} {b.within(binding + 1)}", kind, shape, binding)


def transposed(x: Term) -> Term:
    return Term(f"{x.within(Binding.ATOM)}'", shape=x.shape[::-1])


def spread(x: Term, shape: tuple[str, ...]) -> Term:
    """The term broadcast to a shape, as NumPy does it."""
    x = x.plain
    if len(x.shape) == len(shape):
        return x
    if not x.shape:
        return Term(filled(x.text, shape), shape=shape)
    if (len(x.shape), len(shape)) == (1, 2):
        return Term(f"rep_matrix({transposed(x).text}, {shape[0]})", shape=shape)
    raise UntranslatableError(f"an array with {len(x.shape)} axes where {len(shape)} are wanted")


def matched(a: Term, b: Term) -> tuple[Term, Term]:
    """Two operands as numbers, or as arrays with equally many axes."""
    shape = max(a.shape, b.shape, key=len)
    if len(shape) > 2:
        raise UntranslatableError("arithmetic on a whole array with more than two axes")
    a, b = (spread(x, shape) if x.shape else x.plain for x in (a, b))
    return a, b


def add(a: Term, sign: str, b: Term) -> Term:
    if not (a.is_whole and b.is_whole):
        a, b = matched(a, b)
        return infix(a, sign, b, Binding.SUM)
    direction = 1 if sign == "+" else -1
    if a.known is not None and b.known is not None:
        return number(a.known + direction * b.known)
    if b.known is not None:
        return replace(a, kind="int", offset=a.offset - direction * b.known)
    return replace(infix(a, sign, b, Binding.SUM, "int"), offset=a.offset + direction * b.offset)


def multiply(a: Term, b: Term) -> Term:
    a, b = matched(a, b)
    kind = "int" if a.is_whole and b.is_whole else "real"
    return infix(a, ".*" if a.shape and b.shape else "*", b, Binding.PRODUCT, kind)


def divide(a: Term, b: Term) -> Term:
    a, b = matched(a, b)
    if a.is_whole and b.is_whole:  # which Stan would round
        a = multiply(number(1.0), a) if a.known is None else number(float(a.known))
    return infix(a, "./" if b.shape else "/", b, Binding.PRODUCT)


def power(a: Term, b: Term) -> Term:
    a, b = matched(a, b)
    if b.known == 2:
        return call("square", a, shape=a.shape)
    sign = ".^" if a.shape or b.shape else "^"
    text = f"{a.within(Binding.ATOM)} {sign} {b.within(Binding.ATOM)}"
    return Term(text, shape=a.shape or b.shape, binding=Binding.POWER)


def matrix_product(a: Term, b: Term) -> Term:
    a, b = a.plain, b.plain
    match len(a.shape), len(b.shape):
        case 1, 1:
            return call("dot_product", a, b)
        case 1, 2:
            return matrix_product(transposed(b), a)
        case 2, 1 | 2:
            return replace(infix(a, "*", b, Binding.PRODUCT), shape=(a.shape[0], *b.shape[1:]))
    raise UntranslatableError("a matrix product of anything but vectors and matrices")


def compare(sign: str, a: Term, b: Term) -> Term:
    if a.shape or b.shape:
        raise UntranslatableError("a comparison of whole arrays")
    offset = (a if a.known is None else b).offset if a.is_whole and b.is_whole else 0
    left, right = (x.at(offset).within(Binding.SUM) for x in (a, b))
    return Term(f"{left} {sign} {right}", "bool", binding=Binding.COMPARISON)


def choose(condition: Term, yes: Term, no: Term) -> Term:
    shape = max(yes.shape, no.shape, key=len)
    kind = common_kind(yes, no)
    offset = (yes if yes.known is None else no).offset if kind == "int" else 0
    parts = [condition.truth, *(spread(x, shape) if shape else x.at(offset) for x in (yes, no))]
    text = "{} ? {} : {}".format(*(x.within(Binding.OR) for x in parts))
    return Term(text, kind, shape, Binding.CHOICE, offset)


def common_kind(*terms: Term) -> str:
    if not all(x.is_whole for x in terms):
        return "real"
    return "bool" if all(x.kind == "bool" for x in terms) else "int"
