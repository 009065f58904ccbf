"""Stan functions for the operations that Stan lacks, or defines differently from Python."""

import re
from collections.abc import Collection, Mapping

# Each may call those before it.
HELPERS = {
    "fp_max": """\
// Python's max, which returns its first argument if either is NaN.
real fp_max(real a, real b) {
  return b > a ? b : a;
}""",
    "fp_min": """\
// Python's min, which returns its first argument if either is NaN.
real fp_min(real a, real b) {
  return b < a ? b : a;
}""",
    "fp_maximum": """\
// NumPy's maximum, which is NaN if either argument is.
real fp_maximum(real a, real b) {
  return b > a || is_nan(b) ? b : a;
}""",
    "fp_minimum": """\
// NumPy's minimum, which is NaN if either argument is.
real fp_minimum(real a, real b) {
  return b < a || is_nan(b) ? b : a;
}""",
    "fp_to_int": """\
// Rounds towards zero. Stan's to_int takes only data.
int fp_to_int(real x) {
  int found = 0;
  int stride = 1;
  while (2 * stride <= abs(x) && stride < 2 ^ 29) {
    stride *= 2;
  }
  while (stride > 0) {
    found += found + stride <= abs(x) ? stride : 0;
    stride = stride %/% 2;
  }
  return x < 0 ? -found : found;
}""",
    "fp_modulo": """\
// The remainder with the sign of b, as in Python.
int fp_modulo(int a, int b) {
  int rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}""",
    "fp_quotient": """\
// Integer division that rounds down, as in Python.
int fp_quotient(int a, int b) {
  return (a - fp_modulo(a, b)) %/% b;
}""",
    "fp_remainder": """\
// The remainder with the sign of b, as in Python.
real fp_remainder(real a, real b) {
  real rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}""",
    "fp_floor_divide": """\
// Python's a // b, which starts from the exact remainder: 0.5 // 0.1 is 4.
real fp_floor_divide(real a, real b) {
  real rest = fmod(a, b);
  real quotient = round((a - rest) / b);
  return b == 0 ? a / b : rest != 0 && (rest < 0) != (b < 0) ? quotient - 1 : quotient;
}""",
    "fp_round": """\
// Rounds a half to the even neighbour, as in Python.
real fp_round(real x) {
  return abs(x - round(x)) == 0.5 ? 2 * round(x / 2) : round(x);
}""",
    "fp_copysign": """\
real fp_copysign(real a, real b) {
  return b < 0 || (b == 0 && 1 / b < 0) ? -abs(a) : abs(a);
}""",
    "fp_bit_and": """\
// The bitwise AND of two integers in two's complement.
real fp_bit_and(real a, real b) {
  if (a == 0 || b == -1 || is_nan(a + b) || is_inf(a + b)) {
    return a;
  } else if (b == 0 || a == -1) {
    return b;
  }
  return 2 * fp_bit_and(floor(a / 2), floor(b / 2)) + abs(fmod(a, 2) * fmod(b, 2));
}""",
}


def with_helpers(
    lines: list[str], others: Collection[str] = (), helpers: Mapping[str, str] = HELPERS
) -> list[str]:
    """Some functions, after the helpers that they or the other lines call."""
    code, used = "\n".join(line.partition("//")[0] for line in [*lines, *others]), list[str]()
    for name, helper in reversed(list(helpers.items())):
        if re.search(rf"\b{name}\(", code):
            code, used = code + helper, [helper, *used]
    return [line for helper in used for line in [*helper.splitlines(), ""]] + lines
