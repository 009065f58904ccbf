"""The table of operations: each one's type rule, its value, and its form in every back end.

Real arithmetic is IEEE 754, as in NumPy, so it gives infinity or NaN rather than an error.
"""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fastproto.compiler import ir
from fastproto.compiler.ir import Apply, Const, Expr, Load, Type, const

EACH_LANE = "each lane"  # as a SIMD form: the scalar form is applied to one lane after another
_TYPES = {"b": Type.BOOL, "i": Type.INT, "r": Type.REAL}


class Operation(NamedTuple):
    """One row of the table. The forms are templates for `str.format`.

    Attributes:
        signature: the operands' types, then the result's: boolean, integer or real, or ``n`` for
            the common numeric type of the operands that are so marked.
        value: the operation on Python's numbers and on NumPy's arrays.
        simd: on lanes, where integers are held as reals and booleans as masks.
        scalar, stan: one form, or a pair for an integer and for a real result.
        costly: whether it takes many instructions, so that its result is worth keeping.
        jumps: whether its result is discontinuous in a real operand.
    """

    signature: str
    value: Callable[..., Any]
    scalar: str | tuple[str, str]
    simd: str
    stan: str | tuple[str, str]
    costly: bool = False
    jumps: bool = False


def form_for(forms: str | tuple[str, str], result: Type) -> str:
    return forms if isinstance(forms, str) else forms[result == Type.REAL]


def _infix(signature: str, name: str, sign: str, **traits: bool) -> Operation:
    form = f"{{}} {sign} {{}}"
    return Operation(signature, getattr(operator, name), form, form, form, **traits)


def _function(name: str, value: Any, simd: str = EACH_LANE, stan: str = "") -> Operation:
    """A smooth function that `math` has under this name."""
    call = f"({', '.join(['{}'] * value.nin)})"
    signature = "r" * value.nin + ">r"
    return Operation(signature, value, f"math.{name}{call}", simd, (stan or name) + call, True)


def _rounding(name: str, stan: str) -> Operation:
    forms = f"np.{name}({{}})", f"divergent.{name}({{}})", f"{stan}({{}})"
    return Operation("r>r", getattr(np, name), *forms, jumps=True)


def _select(test: Any, yes: Any, no: Any) -> Any:
    return np.where(test, yes, no) if np.ndim(test) else yes if test else no


def _cast(kind: type) -> Callable[[Any], Any]:
    return lambda x: np.trunc(x * 1.0) if np.ndim(x) else kind(x)


_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}
_PLAIN_FUNCTIONS = "log1p expm1 log2 log10 sin cos tan sinh cosh tanh asin acos atan atan2"

# fmt: off
OPERATIONS: dict[str, Operation] = {
    "add": _infix("nn>n", "add", "+"),
    "sub": _infix("nn>n", "sub", "-"),
    "mul": _infix("nn>n", "mul", "*"),
    "div": Operation("rr>r", np.divide, "{} / {}", "{} / {}", "{} / {}", costly=True),
    "neg": Operation("n>n", operator.neg, "-{}", "-{}", "-{}"),
    "abs": Operation("n>n", abs, "abs({})", "abs({})", "abs({})"),
    "floordiv": Operation("nn>n", np.floor_divide, "{} // {}", EACH_LANE,
                          ("fp_quotient({}, {})", "fp_floor_divide({}, {})"), jumps=True),
    "mod": Operation("nn>n", np.mod, "{} % {}", EACH_LANE,
                     ("fp_modulo({}, {})", "fp_remainder({}, {})"), jumps=True),
    "pow": Operation("rr>r", np.power, "{} ** {}", "functions.power({}, {}, own)",
                     "pow({}, {})", costly=True),
    "powi": Operation("ri>r", np.power, "{} ** {}", "lanes.whole_power({}, {})", "{} ^ {}"),
    "bit_and": Operation("nn>n", lambda a, b: np.int64(a) & np.int64(b),
                         ("{} & {}", "float(np.int64({}) & np.int64({}))"), EACH_LANE,
                         ("fp_to_int(fp_bit_and({}, {}))", "fp_bit_and({}, {})")),
    # Python's min and max return the first operand if either is NaN. NumPy's return the NaN.
    "max": Operation("nn>n", lambda a, b: _select(b > a, b, a), "functions.larger({}, {})",
                     "lanes.at_least({}, {})", ("max({}, {})", "fp_max({}, {})")),
    "min": Operation("nn>n", lambda a, b: _select(b < a, b, a), "functions.smaller({}, {})",
                     "lanes.at_most({}, {})", ("min({}, {})", "fp_min({}, {})")),
    "maximum": Operation("rr>r", np.maximum, "np.maximum({}, {})", "functions.maximum({}, {})",
                         "fp_maximum({}, {})"),
    "minimum": Operation("rr>r", np.minimum, "np.minimum({}, {})", "functions.minimum({}, {})",
                         "fp_minimum({}, {})"),

    **{name: _infix("nn>b", name, sign, jumps=True) for name, sign in _COMPARISONS.items()},
    "isnan": Operation("r>b", np.isnan, "math.isnan({})", "functions.isnan({})", "is_nan({})"),
    "and": Operation("bb>b", np.logical_and, "{} & {}", "{} & {}", "{} && {}"),
    "or": Operation("bb>b", np.logical_or, "{} | {}", "{} | {}", "{} || {}"),
    "not": Operation("b>b", np.logical_not, "not {}", "~{}", "!{}"),
    "select": Operation("bnn>n", _select, "{1} if {0} else {2}", "lanes.where({}, {}, {})",
                        "{} ? {} : {}"),

    "indicator": Operation("b>i", _cast(int), "np.int64({})", "lanes.where({}, 1.0, 0.0)",
                           "{} ? 1 : 0"),
    "to_real": Operation("i>r", _cast(float), "float({})", "{}", "1.0 * {}"),
    "to_int": Operation("r>i", _cast(int), "np.int64({})", "divergent.trunc({})", "fp_to_int({})",
                        jumps=True),
    "floor": _rounding("floor", "floor"),
    "trunc": _rounding("trunc", "trunc"),
    "rint": _rounding("rint", "fp_round"),
    "copysign": _function("copysign", np.copysign, stan="fp_copysign")._replace(jumps=True),
    "fmod": Operation("rr>r", np.fmod, "np.fmod({}, {})", EACH_LANE, "fmod({}, {})", jumps=True),

    "exp": _function("exp", np.exp, "functions.exp({})"),
    "log": _function("log", np.log, "functions.log({})"),
    "sqrt": _function("sqrt", np.sqrt, "lanes.sqrt({})"),
    "erfc": _function("erfc", special.erfc, "functions.erfc({})"),
    "erf": _function("erf", special.erf),
    "lgamma": _function("lgamma", special.gammaln),
    "gamma": _function("gamma", special.gamma, stan="tgamma"),
    "expit": Operation("r>r", special.expit, "1.0 / (1.0 + math.exp(-{}))",
                       "1.0 / (1.0 + functions.exp(-{}))", "inv_logit({})", costly=True),
    **{name: _function(name, getattr(np, name)) for name in _PLAIN_FUNCTIONS.split()},

    # Only passes introduce these. With one parameter value at a time, each is the identity.
    "lanes_any": Operation("b>b", lambda x: x, "{}", "lanes.any_lane({})", "{}"),
    "lanes_max": Operation("i>i", lambda x: x, "{}", "np.int64(divergent.largest({}))", "{}"),
    # A count or a position that a pass has stored in a buffer, so its range is known.
    "to_index": Operation("r>i", _cast(int), "np.int64({})", "{}", "fp_to_int({})"),
}
# fmt: on


def operand_types(op: str, args: tuple[Expr, ...]) -> tuple[list[Type], Type]:
    """The type rule: the types to which the operands must be converted, and that of the result."""
    operands, result = OPERATIONS[op].signature.split(">")
    marked = (x.type for x, letter in zip(args, operands, strict=True) if letter == "n")
    types = _TYPES | {"n": max([Type.INT, *marked])}
    return [types[letter] for letter in operands], types[result]


def convert(x: Expr, to: Type) -> Expr:
    """As Python's `bool`, `int` and `float` do."""
    if x.type == to:
        return x
    if to == Type.BOOL:
        return apply("not", apply("eq", x, 0))
    if x.type == Type.BOOL:
        return convert(apply("indicator", x), to)
    return apply("to_real" if to == Type.REAL else "to_int", x)


def apply(op: str, *operands: Expr | float) -> Expr:
    """An operation on operands of any type, with conversions added and literals folded."""
    args = tuple(x if isinstance(x, ir.SCALARS) else const(x) for x in operands)
    if len(args) != OPERATIONS[op].signature.index(">"):
        raise TypeError(f"{op} does not take {len(args)} operands.")
    if op == "select" and args[1].type == args[2].type == Type.BOOL:
        test, yes, no = args
        otherwise = no if yes == ir.TRUE else apply("and", apply("not", test), no)
        return apply("or", apply("and", test, yes), otherwise)
    types, result = operand_types(op, args)
    node = Apply(op, tuple(map(convert, args, types)), result)
    if all(map(is_literal, node.args)) and (value := known(node)) is not None:
        return const(value)
    return _simplified(node)


def is_literal(x: Expr) -> bool:
    return isinstance(x, Const) and not x.name


def _simplified(x: Apply) -> Expr:
    match x.op, x.args:
        case "select", (Const(value, name=""), yes, no):
            return yes if value else no
        case ("and" | "or", (Const(value), other) | (other, Const(value))):
            return other if value == (x.op == "and") else const(value)
        case "not", (Apply("not", (inner,)),):
            return inner
        case ("mul", (Const(1, name=""), a)) | ("mul" | "div", (a, Const(1, name=""))):
            return a
        case "to_int", (Apply("trunc", (inner,)),):
            return apply("to_int", inner)
        case "add" | "sub", (a, b) if x.type == Type.INT:
            (left, i), (right, j) = split_offset(a), split_offset(b)
            if left == right and x.op == "sub":
                return const(i - j)
            if left == ir.ZERO and x.op == "sub":
                return Apply("sub", (const(i - j), right), Type.INT)
            base = right if left == ir.ZERO else left
            if ir.ZERO not in (left, right):
                base = Apply(x.op, (left, right), Type.INT)
            offset = i + j if x.op == "add" else i - j
            sign = "add" if offset > 0 else "sub"
            return Apply(sign, (base, const(abs(offset))), Type.INT) if offset else base
        case _, (a, b) if x.op in _COMPARISONS and a.type == Type.INT:
            left, offset = split_offset(a)
            if offset and left != ir.ZERO:
                return apply(x.op, left, apply("sub", b, offset))
    return x


def split_offset(x: Expr) -> tuple[Expr, int]:
    """An integer as the sum of an expression and a literal."""
    match x:
        case Const(value, name=""):
            return ir.ZERO, value
        case Apply("add" | "sub" as op, (base, Const(value, name=""))):
            return base, value if op == "add" else -value
    return x, 0


def evaluate(x: Expr, values: Mapping[Any, Any]) -> Any:
    """An expression's value, given those of its variables and buffers. They may be arrays."""
    if isinstance(x, Const):
        return x.value
    args = [evaluate(arg, values) for arg in x.args]
    if isinstance(x, Apply):
        return OPERATIONS[x.op].value(*args)
    return values[x.buffer][(..., *args)] if isinstance(x, Load) else values[x]


def known(x: Expr) -> Any:
    """The value of an expression of constants alone, and otherwise None."""
    if ir.symbols(x):
        return None
    try:
        with np.errstate(all="ignore"):
            return const(evaluate(x, {})).value
    except (OverflowError, ValueError, TypeError):  # such as int(nan), which a check guards
        return None


def is_costly(x: Expr) -> bool:
    """Whether an expression has a costly operation, or the ``sum`` of a closed form."""
    names = (y.op for y in ir.nodes(x) if isinstance(y, Apply))
    return any(name == "sum" or OPERATIONS[name].costly for name in names)


type Interval = tuple[float, float]
UNBOUNDED: Interval = (-math.inf, math.inf)


def interval(x: Expr, variables: Mapping[Any, Interval], limit: float = math.inf) -> Interval:
    """Bounds on an integer, which is unbounded if any integer in it may pass ±`limit`."""
    if x.type == Type.REAL:
        return UNBOUNDED
    if isinstance(x, Apply) and x.op == "to_index":
        return 0, ir.FOREVER.value
    if not isinstance(x, Apply) or x.type == Type.BOOL:
        default = (0, 1) if x.type == Type.BOOL else UNBOUNDED
        found = variables.get(x, (x.value, x.value) if isinstance(x, Const) else default)
        return found if max(map(abs, found)) <= limit else UNBOUNDED
    bounds = [interval(arg, variables, limit) for arg in x.args]
    (a, b), (c, d) = bounds[-2:] if len(bounds) > 1 else bounds * 2
    most = max(map(abs, (a, b, c, d)))
    products = [p * q if p and q else 0 for p in (a, b) for q in (c, d)]
    low, high = {
        "add": (a + c, b + d),
        "sub": (a - d, b - c),
        "mul": (min(products), max(products)),
        "neg": (-b, -a),
        "abs": (0, most),
        "max": (max(a, c), max(b, d)),
        "min": (min(a, c), min(b, d)),
        "select": (min(a, c), max(b, d)),
        "indicator": (0, 1),
        "mod": (0, d - 1) if c > 0 else (-most, most),
        "floordiv": (0, b) if min(a, c) >= 0 else (-most, most),
        "bit_and": (0 if min(a, c) >= 0 else -2 * most, most),
    }.get(x.op, UNBOUNDED)
    return (low, high) if max(most, -low, high) <= limit else UNBOUNDED
