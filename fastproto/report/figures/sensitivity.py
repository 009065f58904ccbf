"""Power-scaling sensitivity."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fastproto.checks.sensitivity import THRESHOLD, Sensitivity
from fastproto.report.figures import canvas, marks

_MOST_DOTS = 150  # for each parameter
_LONGEST = 48  # letters of a name on one line, enough for an effect's


def plot_sensitivity(check: Sensitivity, *, width: float = canvas.PAGE) -> Figure:
    """How far each posterior moves with the prior, and with the likelihood: a dot a subject.

    fp.plot_sensitivity(fp.sensitivity(fit))
    """
    canvas.require_result("check", check, Sensitivity, "sensitivity")
    groups = dict(list(check.table.groupby("parameter", sort=False)))
    canvas.require_parameters(len(groups))
    names = list(groups)
    longest = min(_LONGEST, int((width - 1.8) / canvas.LETTER))
    left = max(canvas.room_for(names, longest) - 0.3, 0)
    figure, grid = canvas.panels(2, height=0.5 + 0.3 * len(names), left=left, width=width)
    keys: dict[str, Any] = {}
    look: dict[str, Any] = {"markersize": 4, "alpha": 0.75}
    for row, table in enumerate(groups.values()):
        # Those kept span the whole range of sensitivities, in an order that scatters them.
        table = table.sort_values("prior").iloc[canvas.spaced(len(table), _MOST_DOTS)].sort_index()
        y = row + (np.linspace(-0.28, 0.28, len(table)) if len(table) > 1 else np.zeros(1))
        flagged, tail = table["flagged"].to_numpy(), table["in_tail"].to_numpy()
        for axes, column in zip(grid, ("prior", "likelihood"), strict=True):
            x = table[column].to_numpy()
            for key, at, colour, marker in (
                ("fine", ~flagged, canvas.BLUE, "o"),
                ("the prior matters", flagged & ~tail, canvas.GREY, "s"),
                ("matters, and in the prior's tail", tail, canvas.RED, "D"),
            ):
                keys[key] = marks.dots(axes, x[at], y[at], colour, marker=marker, **look)
    for axes, column in zip(grid, ("prior", "likelihood"), strict=True):
        for row in range(1, len(names), 2):
            axes.axhspan(row - 0.5, row + 0.5, color=canvas.PALE, alpha=0.35, linewidth=0)
        keys[f"threshold, {THRESHOLD}"] = marks.rule(axes, x=THRESHOLD)
        axes.set_xlim(0, 1.08 * max(check.table[column].fillna(0).max(), THRESHOLD))
        first = canvas.starts_row(axes, grid)
        canvas.name_rows(axes, names, shown=first, longest=longest, wrap=True)
        canvas.label(axes, f"sensitivity to the {column}", "parameter" * first)
    canvas.legend(figure, keys)
    return figure
