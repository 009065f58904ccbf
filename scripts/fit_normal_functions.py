"""Fit the rational functions of fastproto/kernels/copula/normal.py, and print their coefficients.

Each is a least-squares fit of the relative error at Chebyshev points, linearised and reweighted by
its last denominator until it converges. It needs mpmath, and takes a few seconds.
"""

from collections.abc import Callable, Sequence
from typing import Any

import mpmath as mp

mp.mp.dps = 60


def scaled_tail(x: Any) -> Any:
    return mp.ncdf(-x) * mp.exp(x * x / 2)


def probit_over_logit(square: Any) -> Any:
    x = mp.sqrt(square)
    return mp.sqrt(2) * mp.erfinv(mp.tanh(x / 2)) / x


def nodes(count: int, knee: float, end: float) -> list[Any]:
    """Chebyshev points of x/(x + knee), for x from 0 to `end`."""
    top = 1 / (1 + knee / mp.mpf(end))
    shares = [top * mp.sin(mp.pi * (i + 0.5) / (2 * count)) ** 2 for i in range(count)]
    return [knee * share / (1 - share) for share in shares]


def fit(name: str, f: Callable[[Any], Any], xs: Sequence[Any], above: int, below: int) -> None:
    """Print polynomials of degrees `above` and `below` whose ratio is near f."""
    ys, last = [f(x) for x in xs], [(1 + x / 4) ** below for x in xs]
    for _ in range(4):
        rows = [
            [x**i / (y * w) for i in range(above + 1)] + [-(x**i) / w for i in range(1, below + 1)]
            for x, y, w in zip(xs, ys, last, strict=True)
        ]
        design = mp.matrix(rows)
        found = mp.lu_solve(design.T * design, design.T * mp.matrix([1 / w for w in last]))
        top, bottom = list(found[: above + 1]), [mp.mpf(1), *found[above + 1 :]]
        last = [mp.polyval(bottom[::-1], x) for x in xs]
    error = max(
        abs(mp.polyval(top[::-1], x) / (w * y) - 1) for x, y, w in zip(xs, ys, last, strict=True)
    )
    print(f"# relative error {mp.nstr(error, 2)}")
    print(f"_{name}_TOP = {tuple(map(float, top))}\n_{name}_BOTTOM = {tuple(map(float, bottom))}")


if __name__ == "__main__":
    fit("TAIL", scaled_tail, nodes(90, 4, mp.inf), 8, 9)
    fit("PROBIT", probit_over_logit, nodes(90, 16, 36**2), 12, 12)
