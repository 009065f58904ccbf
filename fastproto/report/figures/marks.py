"""The marks that several figures share: bands, intervals and densities."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from fastproto.checks.predictive.curves import QUANTILES
from fastproto.report.figures import style

LEVELS = tuple(QUANTILES.values())
MAX_POINTS = 400  # the most points drawn for one curve
RADIUS_90 = np.sqrt(-2 * np.log(0.1))  # of the circle with 90% of a bivariate standard normal
_BINS = 128


def spaced(length: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced indices, the first and the last among them."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(int)


def with_gaps(x: Any, rows: np.ndarray, series: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """A curve's ``x[G]`` and ``rows[R, G]``, thinned, and with a gap between its series."""
    kept = spaced(len(x), MAX_POINTS)
    gaps = np.flatnonzero(np.diff(kept * 0 if series is None else series[kept])) + 1
    if 2 * len(gaps) >= len(kept):  # most points would be isolated, and so invisible
        gaps = gaps[:0]
    both = np.insert(np.vstack([x, rows]).astype(float)[:, kept], gaps, np.nan, axis=1)
    return both[0], both[1:]


def boxes(
    axes: Axes, x: np.ndarray, quantiles: np.ndarray, colour: str, half: float
) -> dict[str, Any]:
    """Draw `bands` for separate points, as boxes that extend `half` to each side."""
    edges = (x[:, None] + np.array([-half, half, np.nan])).ravel()
    return bands(axes, edges, np.repeat(quantiles, 3, axis=1), colour)


def bands(axes: Axes, x: np.ndarray, quantiles: np.ndarray, colour: str) -> dict[str, Any]:
    """The 90% and 50% bands and the median of ``quantiles[5, G]``, and their legend entries."""
    x, (q5, q25, q50, q75, q95) = _widen_lone_points(x, quantiles)
    outer = axes.fill_between(x, q5, q95, color=colour, alpha=0.18, linewidth=0)
    inner = axes.fill_between(x, q25, q75, color=colour, alpha=0.3, linewidth=0)
    (median,) = axes.plot(x, q50, color=colour, linewidth=1.4, solid_capstyle="butt")
    return {"median": median, "50%": (outer, inner), "90%": outer}


def _widen_lone_points(x: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn each point between two gaps into a short segment, since a band cannot show a point."""
    present = np.pad(np.isfinite(x + rows[0]), 1)
    lone = np.flatnonzero(present[1:-1] & ~present[:-2] & ~present[2:])
    if not len(lone):
        return x, rows
    half, wide = 0.01 * (np.nanmax(x) - np.nanmin(x)), x.astype(float)
    wide[lone] += half
    return np.insert(wide, lone, x[lone] - half), np.insert(rows, lone, rows[:, lone], axis=1)


def intervals(axes: Axes, y: np.ndarray, low: np.ndarray, high: np.ndarray, **options: Any) -> Any:
    """A horizontal line at each y, all as one artist."""
    x = np.column_stack([low, high, np.full(len(y), np.nan)]).ravel()
    return axes.plot(x, np.repeat(y, 3), solid_capstyle="butt", **options)[0]


def curves(axes: Axes, points: np.ndarray, **options: Any) -> Any:
    """The curves ``points[curves, 2, G]``, all as one artist."""
    separated = np.pad(points, [(0, 0), (0, 0), (0, 1)], constant_values=np.nan)
    return axes.plot(*np.hstack(list(separated)), **options)[0]


def dots(axes: Axes, x: Any, y: Any, colour: str, **options: Any) -> Any:
    """Draw points, which are smaller and fainter the more there are."""
    magnitude = np.log10(max(len(x), 1))
    props: dict[str, Any] = {
        "marker": "o",
        "markersize": np.interp(magnitude, [1, 3], [5, 2.5]),
        "alpha": np.interp(magnitude, [1, 3], [1, 0.35]),
        "markeredgewidth": 0,
    }
    return axes.plot(x, y, linestyle="none", color=colour, **props | options)[0]


def reference_line(axes: Axes, *, x: float | None = None, y: float = 0.0, **options: Any) -> Any:
    """A dashed reference line: vertical at x if that is given, and otherwise horizontal at y."""
    props: dict[str, Any] = {"color": style.muted(), "linewidth": 0.8, "linestyle": "--"} | options
    return axes.axhline(y, **props) if x is None else axes.axvline(x, **props)


def density(draws: np.ndarray, *, log: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """A Gaussian kernel estimate on a grid, reflected at the ends so that bounds stay sharp.

    With `log`, it is the density of the logarithm, to be drawn on a logarithmic axis.
    """
    if log:
        x, y = density(np.log(draws.clip(1e-300)))
        return np.exp(x), y
    low, q25, q75, high = np.quantile(draws, [0.001, 0.25, 0.75, 0.999])
    if not high - low > 1e-12 * max(abs(low), abs(high)):
        return np.array([low, low]), np.array([0.0, 1.0])
    counts, edges = np.histogram(draws, _BINS, (low, high))
    step = edges[1] - edges[0]
    width = np.clip((q75 - q25) / 1.349 * len(draws) ** -0.2 / step, 1, _BINS / 8)
    radius = int(4 * width)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / width) ** 2)
    smooth = np.convolve(np.pad(counts, radius, "symmetric"), kernel / kernel.sum(), "valid")
    return edges[:-1] + step / 2, smooth / (len(draws) * step)


def filled_density(
    axes: Axes, draws: np.ndarray, colour: str, *, alpha: float = 0.25, log: bool = False
) -> Any:
    x, y = density(draws, log=log)
    (line,) = axes.plot(x, y, color=colour, linewidth=1.4)
    return axes.fill_between(x, y, color=to_rgba(colour, alpha), linewidth=0), line
