"""What Python's builtins, `math` and NumPy are called in Stan."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

from fastproto.kernels.learners.choice import LARGEST
from fastproto.models.stan import terms
from fastproto.models.stan.terms import Binding, Term, UntranslatableError, call, number

# Functions that Stan lacks. A program gets those that it calls.
HELPERS = {
    "clip": """\
// Unlike fmin and fmax, this lets a NaN through.
real clip(real x, real low, real high) {
  return x < low ? low : x > high ? high : x;
}""",
    "made_finite": f"""\
// Two infinities among the evidence would make a NaN.
vector made_finite(vector evidence) {{
  vector[rows(evidence)] finite;
  for (c in 1 : rows(evidence)) {{
    finite[c] = clip(evidence[c], {-LARGEST}, {LARGEST});
  }}
  return finite;
}}""",
    "whole_part": """\
// Rounds towards zero. Stan's to_int takes only data.
int whole_part(real x) {
  int found = 0;
  int stride = 1;
  while (2 * stride <= abs(x) && stride < 2 ^ 29) {
    stride *= 2;
  }
  while (stride > 0) {
    found += stride * (found + stride <= abs(x));
    stride = stride %/% 2;
  }
  return x < 0 ? -found : found;
}""",
    "modulo": """\
// The remainder with the sign of b, as in Python.
int modulo(int a, int b) {
  return (a % b + b) % b;
}""",
    "to_log_gaps": """\
vector to_log_gaps(vector x) {
  return append_row(x[1], log(x[2 : ] - x[ : rows(x) - 1]));
}""",
    "from_log_gaps": """\
vector from_log_gaps(vector u) {
  return cumulative_sum(append_row(u[1], exp(u[2 : ])));
}""",
    "first_largest": """\
int first_largest(vector x) {
  int best = 1;
  for (i in 2 : rows(x)) {
    best = x[i] > x[best] ? i : best;
  }
  return best;
}""",
}

_SAME = (
    "exp expm1 exp2 log1p log2 log10 sqrt cbrt square sin cos tan sinh cosh tanh erf erfc lgamma"
)
_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_ELEMENTWISE = {
    **{name: name for name in _SAME.split()},
    **{prefix + name: f"a{name}" for name in _INVERSES for prefix in ("a", "arc")},
    **{"gamma": "tgamma", "fabs": "abs", "absolute": "abs"},
}


def remainder(a: Term, b: Term) -> Term:
    if a.is_whole and b.is_whole:
        return call("modulo", a, b, kind="int")
    return terms.add(a, "-", terms.multiply(b, floor_divide(a, b)))


def floor_divide(a: Term, b: Term) -> Term:
    floored = _each("floor", terms.divide(a, b))
    return _whole(floored) if a.is_whole and b.is_whole else floored


def negative(x: Term) -> Term:
    if x.known is not None:
        return number(-x.known)
    kind = "int" if x.is_whole else "real"
    return Term(f"-{x.plain.within(Binding.POWER)}", kind, x.shape, Binding.SIGN)


def negation(x: Term) -> Term:
    return Term(f"!{x.truth.within(Binding.ATOM)}", "bool", binding=Binding.SIGN)


def _each(name: str, x: Term) -> Term:
    return call(name, x, shape=x.shape)


def _pairwise(name: str, a: Term, b: Term) -> Term:
    a, b = terms.matched(a, b)
    return call(name, a, b, shape=a.shape or b.shape)


def _single(x: Term) -> Term:
    if x.shape:
        raise UntranslatableError("this function of a whole array")
    return x


def _array(x: Term, *axes: int) -> Term:
    if len(x.shape) not in (axes or (1, 2)):
        raise UntranslatableError(f"this function of something with {len(x.shape)} axes")
    return x.plain


def _whole(x: Term) -> Term:
    return replace(x, kind="int") if _single(x).is_whole else call("whole_part", x, kind="int")


def _real(x: Term) -> Term:
    return terms.multiply(number(1.0), x) if _single(x).is_whole else x


def _absolute(x: Term) -> Term:
    return call("abs", x, kind="int") if x.is_whole else _each("abs", x)


def _log(x: Term, base: Term | None = None) -> Term:
    return _each("log", x) if base is None else terms.divide(_log(x), _log(base))


def _extreme_of_two(name: str, a: Term, b: Term) -> Term:
    return (
        call(name, a, b, kind="int") if a.is_whole and b.is_whole else _pairwise(f"f{name}", a, b)
    )


def _extreme(name: str, first: Term, *rest: Term) -> Term:
    if not rest:
        return call(name, _array(first, 1))
    return reduce(partial(_extreme_of_two, name), map(_single, rest), _single(first))


def _clip(x: Term, low: Term, high: Term) -> Term:
    if x.shape or x.is_whole:
        return _extreme_of_two("min", _extreme_of_two("max", x, low), high)
    return call("clip", x, _single(low), _single(high))


def _sum(a: Term, axis: Term | None = None) -> Term:
    if axis is None or len(a.shape) == 1:
        return call("sum", _array(a))
    if axis.known is None:
        raise UntranslatableError("an axis that is not written as a number")
    along = _array(a, 2) if axis.known % 2 else terms.transposed(_array(a, 2))
    return terms.matrix_product(along, terms.spread(number(1), along.shape[1:]))


def _mean(a: Term, axis: Term | None = None) -> Term:
    if axis is None:
        return call("mean", _array(a))
    return terms.divide(
        _sum(a, axis), Term(f"({a.shape[(axis.known or 0) % len(a.shape)]})", "int")
    )


def _outer(a: Term, b: Term) -> Term:
    product = terms.infix(_array(a, 1), "*", terms.transposed(_array(b, 1)), Binding.PRODUCT)
    return replace(product, shape=a.shape + b.shape)


def _solve(a: Term, b: Term) -> Term:
    return call("mdivide_left", _array(a, 2), _array(b), shape=b.shape)


def _diagonal(x: Term) -> Term:
    if len(_array(x).shape) == 1:
        return call("diag_matrix", x, shape=x.shape * 2)
    return call("diagonal", x, shape=x.shape[:1])


def _sign(x: Term) -> Term:
    above, below = (terms.compare(sign, x, number(0)) for sign in "><")
    return terms.add(above, "-", below)


def _place_of_largest(x: Term) -> Term:
    return replace(call("first_largest", _array(x, 1), kind="int"), offset=1)


_SHARED: dict[str, Callable[..., Term]] = {
    **{name: partial(_each, stan) for name, stan in _ELEMENTWISE.items()},
    "log": _log,
    "pow": terms.power,
    "hypot": partial(_pairwise, "hypot"),
    "atan2": partial(_pairwise, "atan2"),
    "isnan": lambda x: call("is_nan", _single(x), kind="bool"),
    "isinf": lambda x: call("is_inf", _single(x), kind="bool"),
    "isfinite": lambda x: terms.compare("<", _absolute(x), number(float("inf"))),
}
_NUMPY: dict[str, Callable[..., Term]] = {
    **{name: partial(_each, name) for name in ("floor", "ceil", "trunc")},
    **{
        name: partial(lambda name, a: call(name, _array(a)), name)
        for name in ("max", "min", "prod")
    },
    "abs": _absolute,
    "power": terms.power,
    "arctan2": partial(_pairwise, "atan2"),
    "logaddexp": lambda a, b: call("log_sum_exp", _single(a), _single(b)),
    "maximum": partial(_extreme_of_two, "max"),
    "minimum": partial(_extreme_of_two, "min"),
    "clip": _clip,
    "sign": _sign,
    "where": terms.choose,
    "sum": _sum,
    "mean": _mean,
    "argmax": _place_of_largest,
    "argmin": lambda x: _place_of_largest(negative(x)),
    "cumsum": lambda x: _each("cumulative_sum", _array(x, 1)),
    "dot": terms.matrix_product,
    "outer": _outer,
    "diag": _diagonal,
    "trace": lambda x: call("trace", _array(x, 2)),
    "eye": lambda n: call("identity_matrix", n, shape=(n.plain.text,) * 2),
    "array": lambda x: x.plain,
    "copy": lambda x: x,
    "zeros_like": lambda x: terms.spread(number(0.0), x.shape),
    "empty_like": lambda x: terms.spread(number(0.0), x.shape),
    "ones_like": lambda x: terms.spread(number(1.0), x.shape),
    "linalg.norm": lambda x: call("norm2", _array(x, 1)),
    "linalg.inv": lambda x: _each("inverse", _array(x, 2)),
    "linalg.det": lambda x: call("determinant", _array(x, 2)),
    "linalg.solve": _solve,
}
FUNCTIONS: dict[str, Callable[..., Term]] = {
    **{f"{module}.{name}": rule for module in ("math", "np") for name, rule in _SHARED.items()},
    **{f"np.{name}": rule for name, rule in _NUMPY.items()},
    "math.floor": lambda x: _whole(_each("floor", x)),
    "math.ceil": lambda x: _whole(_each("ceil", x)),
    "math.trunc": _whole,
    "fp.where": terms.choose,
    "fp.largest": _real,
    "abs": _absolute,
    "bool": lambda x: x.truth,
    "float": _real,
    "int": _whole,
    "max": partial(_extreme, "max"),
    "min": partial(_extreme, "min"),
    "pow": terms.power,
    "sum": lambda x: _sum(_array(x, 1)),
}
FILLS = {"np.zeros": 0.0, "np.empty": 0.0, "np.ones": 1.0, "np.full": None}
