"""Power-scaling sensitivity."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fastproto.checks.sensitivity import THRESHOLD, Sensitivity
from fastproto.report.figures import canvas, marks
from fastproto.report.figures.canvas import PAGE
from fastproto.report.figures.draws import (
    require_parameters,
    require_result,
)
from fastproto.report.figures.lettering import (
    height_of,
    wrapped,
)

_MOST_DOTS = 150  # for each parameter
_ROW = 0.27  # inches, at least


def plot_sensitivity(check: Sensitivity, *, width: float = PAGE) -> Figure:
    """How far each posterior moves with the prior, and with the likelihood: a dot a subject.

    fp.plot_sensitivity(fp.sensitivity(fit))
    """
    require_result("check", check, Sensitivity, "sensitivity")
    groups = dict(list(check.table.groupby("parameter", sort=False)))
    require_parameters(groups)
    canvas.require_width(width)
    names = [wrapped(name, 0.4 * width) for name in groups]
    edges = np.cumsum([0, *(max(height_of(name) + 0.08, _ROW) for name in names)])  # in inches
    figure, grid = canvas.panels(
        2, height=max(edges[-1], 1), left=canvas.left_of(names), gap=canvas.BARE, width=width
    )
    keys: dict[str, Any] = {}
    look: dict[str, Any] = {"markersize": 4, "alpha": 0.75}
    for row, table in enumerate(groups.values()):
        # Those kept span the whole range of sensitivities, in an order that scatters them.
        table = table.sort_values("prior").iloc[marks.spaced(len(table), _MOST_DOTS)].sort_index()
        spread = np.linspace(-0.3, 0.3, len(table)) * _ROW * (len(table) > 1)
        y = edges[row : row + 2].mean() + spread
        flagged, tail = table["flagged"].to_numpy(), table["in_tail"].to_numpy()
        for axes, column in zip(grid, ("prior", "likelihood"), strict=True):
            x = table[column].to_numpy()
            for key, at, colour, marker in (
                ("fine", ~flagged, marks.BLUE, "o"),
                ("the prior matters", flagged & ~tail, marks.GREY, "s"),
                ("matters, and in the prior's tail", tail, marks.RED, "D"),
            ):
                keys[key] = marks.dots(axes, x[at], y[at], colour, marker=marker, **look)
    for axes, column in zip(grid, ("prior", "likelihood"), strict=True):
        for row in range(1, len(names), 2):
            axes.axhspan(edges[row], edges[row + 1], color=marks.PALE, alpha=0.35, linewidth=0)
        keys[f"threshold, {THRESHOLD}"] = marks.reference_line(axes, x=THRESHOLD)
        axes.set_xlim(0, 1.08 * max(check.table[column].fillna(0).max(), THRESHOLD))
        canvas.name_rows(axes, names, edges=edges)
        canvas.label(axes, f"sensitivity to the {column}", "parameter")
    return canvas.finish(figure, keys)
