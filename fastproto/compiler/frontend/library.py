"""What the functions of Python, NumPy and SciPy mean in the IR.

`FUNCTIONS` maps each function to a rule, which takes the builder and the call's arguments.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, no_type_check

import numpy as np
from scipy import special

from fastproto.compiler import ir
from fastproto.compiler.frontend import arrays, prelude
from fastproto.compiler.frontend.arrays import Array, as_array, elementwise
from fastproto.compiler.frontend.builder import Builder
from fastproto.compiler.ir import ONE, ZERO, Expr, Type, const
from fastproto.compiler.operations import OPERATIONS, apply, convert, known
from fastproto.kernels import lanes

type Rule = Callable[..., Any]
_MOST_FACTORS = 8  # of an integer power that is multiplied out


def where(condition: Any, yes: Any, no: Any) -> Any:
    """Select between two values without branching, in a learner's steps. Both are computed.

    Args:
        condition: a truth value, or an array of them.
        yes: the result where the condition holds.
        no: the result elsewhere.

    Returns:
        A number or an array, as `numpy.where` gives.

    Examples:
        >>> gain_rate, loss_rate, error = 0.4, 0.1, -1.0
        >>> float(fp.where(error > 0, gain_rate, loss_rate))
        0.1
    """
    return np.where(condition, yes, no)[()]


@dataclass(frozen=True)
class Items:
    """An iterable of known length, whose items are ``item(i)`` for i from `start` below `stop`."""

    start: Expr
    stop: Expr
    item: Callable[[Expr], Any]

    @property
    def length(self) -> Expr:
        return self.stop if self.start == ZERO else arrays.range_length(self.start, self.stop, ONE)

    def at(self, i: Expr) -> Any:
        return self.item(apply("add", self.start, i))


def items_of(b: Builder, x: Any) -> Items:
    if isinstance(x, Items):
        return x
    if not (array := arrays.freeze(b, x) if isinstance(x, Array) else as_array(b, x)).shape:
        raise b.error("A number cannot be iterated over, and has no length.")
    return Items(ZERO, array.shape[0], lambda i: arrays.unwrap(arrays.row(array, i)))


def _range(b: Builder, *bounds: Any) -> Items:
    given = [b.freeze(b.integer(x), "bound") for x in bounds]
    start, stop, step = [ZERO, *given, ONE] if len(given) == 1 else [*given, ONE][:3]
    if step == ONE:
        return Items(start, stop, lambda i: i)
    b.check(convert(step, Type.BOOL), "The step of a range is zero")
    if known(step) == -1:
        return _reversed(b, Items(apply("add", stop, 1), apply("add", start, 1), lambda i: i))
    length = b.freeze(arrays.range_length(start, stop, step), "length")
    return Items(ZERO, length, lambda i: apply("add", start, apply("mul", i, step)))


def _length(b: Builder, x: Any) -> Expr:
    if isinstance(x, Array):
        return x.shape[0]
    if isinstance(x, tuple):
        return const(len(x))
    length = items_of(b, x).length
    return length if b.interval(length)[0] >= 0 else apply("max", length, 0)


def _zip(b: Builder, *iterables: Any, strict: Expr = ir.FALSE) -> Items:
    each = [items_of(b, x) for x in iterables]
    shorter: Rule = partial(arrays.common_length, b) if known(strict) else partial(apply, "min")
    length = reduce(shorter, dict.fromkeys(x.length for x in each))
    return Items(ZERO, length, lambda i: tuple(x.at(i) for x in each))


def _enumerate(b: Builder, iterable: Any, start: Expr = ZERO) -> Items:
    x, first = items_of(b, iterable), b.freeze(start)
    return Items(ZERO, x.length, lambda i: (apply("add", i, first), x.at(i)))


def _reversed(b: Builder, iterable: Any) -> Items:
    """The counter is minus the index, so SIMD lanes share an index even if their lengths differ."""
    x = items_of(b, iterable)
    start, stop = apply("sub", 1, x.stop), apply("sub", 1, x.start)
    return Items(start, stop, lambda i: x.item(apply("neg", i)))


# Arithmetic.


def _each(rule: Rule | str) -> Rule:
    """An operation, or a rule on scalars, for each element."""
    rule = partial(apply, rule) if isinstance(rule, str) else rule

    def each(b: Builder, *values: Any) -> Any:
        try:
            return elementwise(b, rule, *values)
        except TypeError:  # such as a ufunc's third argument, which is its output
            raise b.unsupported("this number of arguments") from None

    return each


def _inlined(function: Rule) -> Rule:
    return lambda b, *args, **keywords: b.call(function, *args, **keywords)


def _require(b: Builder, is_supported: Expr) -> None:
    if not known(is_supported):
        raise b.unsupported("this function with these arguments")


def _inlined_each(function: Rule) -> Rule:
    def rule(b: Builder, *values: Any) -> Any:
        shape, each = arrays.broadcast(b, values)
        return arrays.tabulate(b, shape, lambda at: b.call(function, *(x.at(at) for x in each)))

    return rule


def _kind(b: Builder, *values: Any) -> Type:
    return max(as_array(b, x).type for x in values)


def _add(b: Builder, x: Any, y: Any) -> Any:
    if _kind(b, x, y) == Type.BOOL:
        parts = ir.nodes(as_array(b, x).sample, as_array(b, y).sample)
        if any(part.type == Type.REAL for part in parts):
            raise b.error("Adding NumPy booleans is a logical OR. Put int() around each.")
    return elementwise(b, partial(apply, "add"), x, y)


def _division(op: str, b: Builder, x: Any, y: Any) -> Any:
    if _kind(b, x, y) == Type.REAL:
        return elementwise(b, partial(apply, op), x, y)
    divisor = as_array(b, y)
    with b.loops(*divisor.shape) as index:
        if b.interval(divisor.at(index))[0] <= 0:
            b.check(convert(divisor.at(index), Type.BOOL), "An integer is divided by zero")
    return elementwise(b, partial(apply, op), x, y)


def _power(b: Builder, base: Any, exponent: Any) -> Any:
    """An integer to an integer power is an integer only if the exponent cannot be negative."""
    n = known(exponent) if isinstance(exponent, ir.SCALARS) else None
    whole = _kind(b, base, exponent) < Type.REAL
    if n == 0.5:
        return elementwise(b, partial(apply, "sqrt"), base)
    if whole and n == 2:
        return elementwise(b, lambda x: apply("mul", x, x), arrays.freeze(b, base))
    factors = int(n) if n and n in range(1, _MOST_FACTORS + 1) and not exponent.args else None
    rule: Rule = (lambda x, _: apply("powi", x, factors)) if factors else partial(apply, "pow")
    found = elementwise(b, rule, base, exponent)
    if whole and (isinstance(exponent, Array) or b.interval(exponent)[0] >= 0):
        return elementwise(b, lambda x: convert(apply("rint", x), Type.INT), found)
    return found


def _bitwise(on_booleans: Rule, on_integers: Rule, b: Builder, *values: Any) -> Any:
    if (kind := _kind(b, *values)) == Type.REAL:
        raise b.error("&, |, ^ and ~ need booleans or integers. Put each comparison in brackets.")
    return (on_booleans if kind == Type.BOOL else on_integers)(b, *values)


def _cast(kind: Type, b: Builder, x: Any, rounding: Rule = lambda x: x) -> Expr:
    if not isinstance(x, ir.SCALARS):
        raise b.unsupported("converting an array to a number")
    if kind == Type.INT and x.type == Type.REAL:
        x = b.freeze(x)
        b.check(_is_finite(x), "NaN or infinity is converted to an integer")
        return convert(rounding(x), kind)
    return convert(x, kind)


def _is_finite(x: Expr) -> Expr:
    return apply("lt", apply("abs", x), math.inf)


def _ceil(x: Expr) -> Expr:
    return apply("neg", apply("floor", apply("neg", x)))


def _rounded(b: Builder, x: Any, decimals: Expr = ZERO) -> Any:
    if _kind(b, x) < Type.REAL and b.interval(decimals)[0] >= 0:
        return x
    scale = apply("pow", 10, decimals)
    return elementwise(b, lambda y: apply("div", apply("rint", apply("mul", y, scale)), scale), x)


def _round(b: Builder, x: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _cast(Type.INT, b, x, partial(apply, "rint"))
    return _rounded(b, x, ndigits)


def _bound(name: str, x: Expr, y: Expr) -> Expr:
    """NumPy's `maximum` or `minimum`, which is Python's if the second operand cannot be NaN."""
    if (y.type < Type.REAL) or known(apply("isnan", y)) is False:
        return apply(name[:3], x, y)
    return apply(name, x, y)


def _clip(b: Builder, x: Any, a_min: Any = None, a_max: Any = None, **named: Any) -> Any:
    for name, limit in (("maximum", named.pop("min", a_min)), ("minimum", named.pop("max", a_max))):
        x = x if limit is None else elementwise(b, partial(_bound, name), x, limit)
    if named:
        raise b.unsupported(f"the argument {min(named)} of clip")
    return x


def _extreme(builtin: Any, b: Builder, first: Any, *rest: Any, default: Any = None) -> Any:
    if not rest:
        return b.call(prelude.extreme, builtin, first, default)
    if not all(isinstance(x, ir.SCALARS) for x in (first, *rest)):
        raise b.unsupported("min or max of tuples or arrays. NumPy has minimum and maximum")
    return reduce(partial(apply, builtin.__name__), rest, first)


def _log(b: Builder, x: Expr, base: Expr | None = None) -> Expr:
    found = elementwise(b, partial(apply, "log"), x)
    return found if base is None else apply("div", found, apply("log", base))


# Arrays.


def _reduction(op: str, first: Expr) -> Rule:
    def rule(b: Builder, a: Any, axis: Any = None, *, keepdims: Any = None) -> Any:
        return arrays.along(
            b, as_array(b, a), axis, keepdims, lambda x: arrays.fold(b, x, op, first)
        )

    return rule


def _array_extreme(name: str, b: Builder, a: Any, axis: Any = None, *, keepdims: Any = None) -> Any:
    def compute(x: Array) -> Expr:
        b.check(apply("gt", arrays.size(x.shape), 0), "An empty array has no minimum or maximum")
        op = name if x.type == Type.REAL else name[:3]
        return arrays.fold(
            b, x, op, convert(x.at((ZERO,) * len(x.shape)), max(x.type, Type.INT)), "best"
        )

    return arrays.along(b, as_array(b, a), axis, keepdims, compute)


def _ravel(b: Builder, a: Any) -> Array:
    x = as_array(b, a)
    return x if len(x.shape) == 1 else arrays.reshaped(x, (arrays.size(x.shape),))


def _along(function: Rule, default_axis: Expr | None = None) -> Rule:
    def rule(
        b: Builder, a: Any, axis: Any = default_axis, *, keepdims: Any = None, **rest: Any
    ) -> Any:
        x = replace(as_array(b, a), is_list=False)
        found = arrays.along(b, x, axis, keepdims, lambda y: b.call(function, _ravel(b, y), **rest))
        keeps_shape = axis is None and function in (prelude.softmax, prelude.log_softmax)
        return arrays.reshaped(found, x.shape) if keeps_shape else found

    return rule


def _quantile(whole: int, b: Builder, a: Any, q: Any, axis: Any = None) -> Any:
    if not isinstance(q, ir.SCALARS):
        raise b.unsupported("several quantiles at once")
    return _along(prelude.quantile)(b, a, axis, q=apply("div", q, whole))


def _norm(b: Builder, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = None) -> Any:
    if ord is not None and ((axis is None and len(as_array(b, x).shape) > 1) or known(ord) == 0):
        raise b.unsupported("this norm")
    return _along(prelude.norm)(b, x, axis, keepdims=keepdims, ord=ord)


def _matmul(b: Builder, left: Any, right: Any) -> Any:
    x, y = as_array(b, left), as_array(b, right)
    if not (x.shape and y.shape):
        return elementwise(b, partial(apply, "mul"), x, y)
    if not {len(x.shape), len(y.shape)} <= {1, 2}:
        raise b.unsupported("a product of anything but vectors and matrices")
    arrays.common_length(b, x.shape[-1], y.shape[0])
    if len(y.shape) == 2:
        x = arrays.subscript(b, x, (..., None))
    terms = elementwise(b, partial(apply, "mul"), x, y)
    return _reduction("add", ZERO)(b, terms, const(-len(y.shape)))


def _shape(b: Builder, shape: Any) -> arrays.Index:
    return tuple(b.freeze(b.integer(n)) for n in (shape if isinstance(shape, tuple) else [shape]))


def _dtype(b: Builder, dtype: Any, default: Type) -> Type:
    kinds = {"b1": Type.BOOL, "i8": Type.INT, "f8": Type.REAL}
    if dtype is not None and np.dtype(dtype).str[1:] not in kinds:
        raise b.unsupported("types other than bool, int64 and float64")
    return default if dtype is None else kinds[np.dtype(dtype).str[1:]]


def _full(b: Builder, shape: Any, fill_value: Any, dtype: Any = None) -> Array:
    new = arrays.allocate(b, _shape(b, shape), _dtype(b, dtype, _kind(b, fill_value)))
    arrays.store(b, new, fill_value)
    return new


def _filled(value: float) -> Rule:
    return lambda b, shape, dtype=None: _full(b, shape, const(value), dtype)


def _full_like(b: Builder, a: Any, fill_value: Any, dtype: Any = None) -> Array:
    x = as_array(b, a)
    return _full(b, x.shape, fill_value, dtype or (bool, int, float)[x.type])


def _filled_like(value: float) -> Rule:
    return lambda b, a, dtype=None: _full_like(b, a, const(value), dtype)


def _array(b: Builder, a: Any, dtype: Any = None) -> Any:
    """A copy, which stays lazy until it is used."""
    x = Array((_length(b, a),), Type.INT, lambda at: a.at(*at)) if isinstance(a, Items) else a
    kind = _dtype(b, dtype, _kind(b, x))
    return elementwise(b, lambda y: convert(y, kind), x)


def _asarray(b: Builder, a: Any, dtype: Any = None) -> Any:
    same = isinstance(a, Array) and not a.is_list and _dtype(b, dtype, a.type) == a.type
    return a if same else _array(b, a, dtype)


def _arange(b: Builder, *bounds: Expr, dtype: Any = None) -> Array:
    if _kind(b, *bounds) == Type.REAL:
        raise b.unsupported("np.arange of real numbers")
    return _array(b, _range(b, *bounds), dtype)


def _reshape(b: Builder, a: Any, *lengths: Any) -> Array:
    x, shape = as_array(b, a), _shape(b, lengths[0] if len(lengths) == 1 else lengths)
    rest = apply("floordiv", arrays.size(x.shape), apply("neg", arrays.size(shape)))
    shape = tuple(rest if known(n) == -1 else n for n in shape)
    arrays.common_length(b, arrays.size(shape), arrays.size(x.shape))
    return arrays.reshaped(x, shape)


def _transpose(b: Builder, a: Any) -> Array:
    x = as_array(b, a)
    return arrays.transposed(x, range(len(x.shape))[::-1])


def _parts(b: Builder, parts: Any) -> list[Array]:
    if not (isinstance(parts, tuple) and parts):
        raise b.unsupported("joining anything but a tuple of arrays")
    return [as_array(b, x) for x in parts]


def _with_axes(x: Array, rank: int) -> Array:
    """An array with axes of length 1 put in front, until it has this many."""
    added = max(rank - len(x.shape), 0)
    return replace(x, shape=(ONE,) * added + x.shape, cell=lambda at: x.cell(at[added:]))


def _vstack(b: Builder, parts: Any) -> Array:
    if isinstance(parts, Array) and len(parts.shape) == 2:  # a list of rows
        return _array(b, parts)  # type: ignore[no-any-return]
    return _concatenate(b, tuple(_with_axes(x, 2) for x in _parts(b, parts)))


def _hstack(b: Builder, parts: Any) -> Array:
    each = tuple(_with_axes(x, 1) for x in _parts(b, parts))
    return _concatenate(b, each, const(int(len(each[0].shape) > 1)))


def _column_stack(b: Builder, parts: Any) -> Array:
    return _transpose(b, _vstack(b, tuple(_transpose(b, x) for x in _parts(b, parts))))


def _stack(b: Builder, parts: Any, axis: Expr = ZERO) -> Any:
    x = _array(b, parts)
    order = list(range(1, len(x.shape)))
    order.insert(arrays.constant_axis(b, axis, len(x.shape)), 0)
    return arrays.transposed(x, order)


def _expand_dims(b: Builder, a: Any, axis: Any) -> Array:
    x = as_array(b, a)
    before = (slice(None),) * arrays.constant_axis(b, axis, len(x.shape) + 1)
    return arrays.subscript(b, x, (*before, None))


def _concatenate(b: Builder, parts: Any, axis: Expr = ZERO) -> Array:
    each = _parts(b, parts)
    order = list(range(len(each[0].shape)))
    if place := arrays.constant_axis(b, axis, len(order)):
        order[0], order[place] = place, 0
        swapped = tuple(arrays.transposed(x, order) for x in each)
        return arrays.transposed(_concatenate(b, swapped), order)
    ends = [
        reduce(partial(apply, "add"), [x.shape[0] for x in each[:i]], ZERO)
        for i in range(len(each) + 1)
    ]
    new = arrays.allocate(b, (ends[-1], *each[0].shape[1:]), _kind(b, *each))
    for x, start in zip(each, ends, strict=False):
        with b.loops(x.shape[0]) as (i,):
            arrays.store(b, arrays.row(new, apply("add", start, i)), arrays.row(x, i))
    return new


def _where(b: Builder, condition: Any, yes: Any = None, no: Any = None) -> Any:
    if yes is not None:
        return elementwise(b, partial(apply, "select"), condition, yes, no)
    if len((mask := as_array(b, condition)).shape) != 1:
        raise b.unsupported("the positions in anything but a vector")
    return (arrays.nonzero(b, mask),)


def _is_different(x: Expr, y: Expr) -> Expr:
    return apply("not", apply("eq", x, y))


def _table() -> dict[Any, Rule]:
    """The rule for every supported function of the libraries."""
    # Elementwise: a primitive's name or a rule on IR scalars, and the functions that it stands for.
    each: dict[Rule | str, tuple[Any, ...]] = {
        "sub": (operator.sub, np.subtract),
        "mul": (operator.mul, np.multiply),
        "div": (operator.truediv, np.divide),
        "neg": (operator.neg, np.negative),
        "abs": (abs, np.abs),
        "lt": (operator.lt, np.less),
        "le": (operator.le, np.less_equal),
        "gt": (operator.gt, np.greater),
        "ge": (operator.ge, np.greater_equal),
        "eq": (operator.eq, np.equal),
        _is_different: (operator.ne, np.not_equal),
        "and": (np.logical_and,),
        "or": (np.logical_or,),
        "not": (np.logical_not,),
        lambda x, floor: apply("max", x, floor): (lanes.at_least,),
        lambda x, ceiling: apply("min", x, ceiling): (lanes.at_most,),
        "select": (where,),
        "pow": (math.pow, np.float_power),
        _ceil: (np.ceil,),
        _is_finite: (math.isfinite, np.isfinite),
        partial(_bound, "maximum"): (np.maximum,),
        partial(_bound, "minimum"): (np.minimum,),
        partial(apply, "pow", 2): (math.exp2, np.exp2),
        partial(apply, "add", 0): (operator.pos,),
        partial(apply, "mul", math.pi / 180): (math.radians, np.radians, np.deg2rad),
        partial(apply, "mul", 180 / math.pi): (math.degrees, np.degrees, np.rad2deg),
        lambda x, y: _is_different(convert(x, Type.BOOL), convert(y, Type.BOOL)): (np.logical_xor,),
        partial(apply, "eq", math.inf): (np.isposinf,),
        partial(apply, "eq", -math.inf): (np.isneginf,),
        lambda x: apply("abs", convert(x, Type.REAL)): (math.fabs, np.fabs),
        lambda x: apply("eq", apply("abs", x), math.inf): (math.isinf, np.isinf),
        lambda x: convert(x, Type.REAL): (np.float64,),
    }
    # Elementwise: a function of scalars in the prelude, and the functions that it stands for.
    inlined_each: dict[Rule, tuple[Any, ...]] = {
        prelude.sign: (np.sign,),
        prelude.logaddexp: (np.logaddexp,),
        prelude.hypot: (math.hypot, np.hypot),
        prelude.logit: (special.logit,),
        prelude.arcsinh: (math.asinh, np.arcsinh),
        prelude.arccosh: (math.acosh, np.arccosh),
        prelude.arctanh: (math.atanh, np.arctanh),
        prelude.fmax: (np.fmax,),
        prelude.fmin: (np.fmin,),
        prelude.sinc: (np.sinc,),
        prelude.cbrt: (math.cbrt, np.cbrt),
        prelude.normal_cdf: (special.ndtr,),
        prelude.shift_left: (operator.lshift,),
        prelude.shift_right: (operator.rshift,),
    }
    table: dict[Any, Rule] = {}
    for name, op in OPERATIONS.items():  # a real function is known by the name of its operation
        if op.signature in ("r>r", "rr>r", "r>b") and name != "powi":
            table |= dict.fromkeys((op.value, getattr(math, name, op.value)), _each(name))
    table |= {f: _each(rule) for rule, functions in each.items() for f in functions}
    table |= {f: _inlined_each(x) for x, functions in inlined_each.items() for f in functions}
    # Functions of whole arrays, which the prelude defines under the library's own names.
    for module, names in {
        np: "outer eye diag trace diff roll average linspace searchsorted interp nan_to_num "
        "isclose heaviside allclose array_equal convolve corrcoef cov cross delete digitize "
        "fill_diagonal flip fliplr flipud isin logspace repeat take tile tril triu unique vdot",
        np.linalg: "solve inv det slogdet cholesky matrix_power",
    }.items():
        table |= {getattr(module, x): _inlined(getattr(prelude, x)) for x in names.split()}
    # Likewise, but the prelude defines them for one vector, and `_along` adds the argument `axis`.
    for module, names in {
        np: "argmax argmin mean median cumsum cumprod ptp nansum nanmean nanmax nanmin",
        special: "logsumexp softmax log_softmax",
    }.items():
        table |= {getattr(module, x): _along(getattr(prelude, x)) for x in names.split()}
    return table | {f: rule for functions, rule in _special_rules().items() for f in functions}


@no_type_check  # mypy takes minutes to infer the type of this literal
def _special_rules() -> dict[tuple[Any, ...], Rule]:
    """The functions that need a rule of their own, with their synonyms."""
    return {
        (operator.add, np.add): _add,
        (operator.floordiv, np.floor_divide): partial(_division, "floordiv"),
        (operator.mod, np.mod): partial(_division, "mod"),
        (operator.pow, pow, np.power): _power,
        (operator.matmul, np.matmul, np.dot): _matmul,
        (operator.and_,): partial(_bitwise, _each("and"), _each("bit_and")),
        (operator.or_,): partial(_bitwise, _each("or"), _inlined_each(prelude.bit_or)),
        (operator.xor,): partial(_bitwise, _each(_is_different), _inlined_each(prelude.bit_xor)),
        (operator.invert,): partial(_bitwise, _each("not"), _each(partial(apply, "sub", -1))),
        (np.square,): lambda b, x: _power(b, x, const(2)),
        (divmod,): lambda b, x, y: tuple(_division(op, b, x, y) for op in ("floordiv", "mod")),
        (bool,): partial(_cast, Type.BOOL),
        (int, math.trunc, np.int64): partial(_cast, Type.INT),
        (float,): partial(_cast, Type.REAL),
        (math.floor,): partial(_cast, Type.INT, rounding=partial(apply, "floor")),
        (math.ceil,): partial(_cast, Type.INT, rounding=_ceil),
        (round,): _round,
        (np.round, np.around): _rounded,
        (math.log,): _log,
        (np.clip,): _clip,
        (np.where, np.nonzero): _where,
        (min,): partial(_extreme, min),
        (max,): partial(_extreme, max),
        (sum, math.fsum): _inlined(prelude.total),
        (math.prod,): _inlined(prelude.product),
        (any,): _inlined(prelude.any_true),
        (all,): _inlined(prelude.all_true),
        (math.dist,): _inlined(prelude.distance),
        (np.identity,): _inlined(prelude.eye),
        (prelude.supports,): _require,
        (len,): _length,
        (range,): _range,
        (zip,): _zip,
        (enumerate,): _enumerate,
        (reversed,): _reversed,
        (np.sum,): _reduction("add", ZERO),
        (np.prod,): _reduction("mul", ONE),
        (np.any,): _reduction("or", ir.FALSE),
        (np.all,): _reduction("and", ir.TRUE),
        (np.count_nonzero,): lambda b, a: _reduction("add", ZERO)(b, _array(b, a, bool)),
        (np.max, np.amax): partial(_array_extreme, "maximum"),
        (np.min, np.amin): partial(_array_extreme, "minimum"),
        (np.var,): _along(prelude.variance),
        (np.std,): _along(prelude.deviation),
        (np.quantile,): partial(_quantile, 1),
        (np.percentile,): partial(_quantile, 100),
        (np.sort,): _along(prelude.sort, const(-1)),
        (np.argsort,): _along(prelude.argsort, const(-1)),
        (np.linalg.norm,): _norm,
        (np.zeros, np.empty): _filled(0.0),
        (np.ones,): _filled(1.0),
        (np.full,): _full,
        (np.zeros_like, np.empty_like): _filled_like(0.0),
        (np.ones_like,): _filled_like(1.0),
        (np.full_like,): _full_like,
        (np.array, np.copy, np.astype): _array,
        (np.stack,): _stack,
        (np.vstack,): _vstack,
        (np.hstack,): _hstack,
        (np.column_stack,): _column_stack,
        (np.expand_dims,): _expand_dims,
        (np.atleast_1d,): lambda b, a: _with_axes(as_array(b, a), 1),
        (np.atleast_2d,): lambda b, a: _with_axes(as_array(b, a), 2),
        (np.asarray, np.ascontiguousarray): _asarray,
        (np.arange,): _arange,
        (np.ravel,): _ravel,
        (np.reshape,): _reshape,
        (np.transpose,): _transpose,
        (np.concatenate,): _concatenate,
        (np.append,): lambda b, arr, values: _concatenate(b, (_ravel(b, arr), _ravel(b, values))),
        (np.flatnonzero,): lambda b, a: arrays.nonzero(b, _ravel(b, a)),
        (np.shape,): lambda b, a: as_array(b, a).shape,
        (np.size,): lambda b, a: arrays.size(as_array(b, a).shape),
        (np.ndim,): lambda b, a: const(len(as_array(b, a).shape)),
    }


FUNCTIONS = _table()
# An array's attributes, and those of its methods that are not NumPy's function of the same name.
ATTRIBUTES = {"T": np.transpose, "shape": np.shape, "size": np.size, "ndim": np.ndim}
METHODS: dict[str, Rule | None] = {
    "flatten": lambda b, a: _array(b, _ravel(b, a)),
    "fill": arrays.store,
    "item": lambda b, x: _cast(_kind(b, x), b, x),
    "sort": lambda b, a: arrays.store(b, a, FUNCTIONS[np.sort](b, a)),
    "append": None,  # which is not np.append
}
