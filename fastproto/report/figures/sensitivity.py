"""Power-scaling sensitivity."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fastproto.checks.sensitivity import THRESHOLD, Sensitivity
from fastproto.report.figures import marks, style
from fastproto.report.figures.canvas import SHARED_Y_GAP, Legend, Target, canvas_for
from fastproto.report.figures.labels import height_of, wrapped
from fastproto.report.figures.selection import require_parameters, require_result

_MAX_DOTS = 150  # for each parameter
_ROW = 0.27  # inches, at least


def plot_sensitivity(
    check: Sensitivity, *, width: float | None = None, ax: Target = None
) -> Figure:
    """Draw each posterior's power-scaling sensitivity to the prior and to the likelihood.

    Without pooling, each subject has a point.

    Args:
        check: the result of `sensitivity`.
        width: of a new figure, in inches; by default 7, a journal's page. A column is about 3.4.
        ax: where to draw instead: axes (one, or one per panel), a figure or a subfigure.

    Returns:
        The Matplotlib figure.

    Examples:
        >>> fp.plot_sensitivity(fp.sensitivity(fit))
    """
    canvas = canvas_for(ax, width)
    require_result("check", check, Sensitivity, "sensitivity")
    groups = dict(list(check.table.groupby("parameter", sort=False)))
    require_parameters(groups)
    names = [wrapped(name, 0.4 * canvas.width) for name in groups]
    edges = np.cumsum([0, *(max(height_of(name) + 0.08, _ROW) for name in names)])  # in inches
    grid = canvas.panels(
        2, height=max(edges[-1], 1), left=canvas.margin_for(names), gap=SHARED_Y_GAP
    )
    legend: Legend = {}
    props: dict[str, Any] = {"markersize": 4, "alpha": 0.75}
    for row, table in enumerate(groups.values()):
        # Keep points from the whole range of sensitivities, and jitter them in their own order.
        table = table.sort_values("prior").iloc[marks.spaced(len(table), _MAX_DOTS)].sort_index()
        spread = np.linspace(-0.3, 0.3, len(table)) * (_ROW if len(table) > 1 else 0)
        y = edges[row : row + 2].mean() + spread
        flagged, tail = table["flagged"].to_numpy(), table["in_tail"].to_numpy()
        for axes, column in zip(grid, ("prior", "likelihood"), strict=True):
            x = table[column].to_numpy()
            for key, at, colour, marker in (
                ("fine", ~flagged, style.colour(0), "o"),
                ("the prior matters", flagged & ~tail, style.muted(), "s"),
                ("matters, and in the prior's tail", tail, style.colour(1), "D"),
            ):
                legend[key] = marks.dots(axes, x[at], y[at], colour, marker=marker, **props)
    for axes, column in zip(grid, ("prior", "likelihood"), strict=True):
        for row in range(1, len(names), 2):
            axes.axhspan(edges[row], edges[row + 1], color=style.faint(), alpha=0.35, linewidth=0)
        legend[f"threshold, {THRESHOLD}"] = marks.reference_line(axes, x=THRESHOLD)
        axes.set_xlim(0, 1.08 * max(check.table[column].fillna(0).max(), THRESHOLD))
        canvas.name_rows(axes, names, edges=edges)
        canvas.label(axes, f"sensitivity to the {column}", "parameter")
    return canvas.finish(legend)
