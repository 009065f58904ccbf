"""The studies that plan an experiment: design, and model recovery."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fastproto.report.figures import canvas, marks
from fastproto.report.figures.canvas import INK, PAGE
from fastproto.report.figures.draws import Names
from fastproto.report.figures.estimates import quantity_names, require_rounds
from fastproto.studies.design import Design
from fastproto.studies.model_recovery import ModelRecovery

_MEASURES = {
    "width": "width of the 90% interval",
    "correlation": "correlation with the truth",
    "power": "chance of detection",
}
_MOST_TICKS = 8
_MOST_PANELS = 9  # unless the parameters are named
_MARGINS = 0.86  # inches beside a lone panel


def plot_design(study: Design, *, parameters: Names = None, width: float = PAGE) -> Figure:
    """Interval width, recovery and power by the size of the design, ± 2 Monte Carlo errors.

        fp.plot_design(fp.design(model, blocks=[4, 8, 16]), width=3.4)

    Dotted lines are the goals, and a ring marks the smallest design that meets them. Where
    there would be over nine panels, only the goals are drawn unless `parameters` names others.
    """
    require_rounds(study, Design, "design")
    table, goals, best = study.summary(), study.record["goals"], study.smallest()
    table["trials"] //= table["subjects"]
    length, best = study.length, best and best | {"trials": best["trials"] // best["subjects"]}
    wanted = [*goals["width"], *goals["power"]]
    names = quantity_names(sorted(study.parameters, key=lambda x: x not in wanted), parameters)
    names += [name for name in wanted if parameters is None and name not in names]
    by_name = dict(list(table.groupby("parameter")))
    shown = [(x, m) for m in _MEASURES for x in names if by_name[x][m].notna().any()]
    shown.sort(key=lambda panel: panel[0] not in goals.get(panel[1], ()))
    if parameters is None and len(shown) > _MOST_PANELS:
        aims = [(x, m) for x, m in shown if x in goals.get(m, ())]
        shown = (aims or sorted(shown, key=lambda panel: panel[1] != "power"))[:_MOST_PANELS]
    across = "subjects" if table["subjects"].nunique() > table[length].nunique() else length
    other = length if across == "subjects" else "subjects"
    sizes, scenarios = sorted(set(table[other])), list(dict.fromkeys(table["scenario"]))
    ticks = np.unique(table[across])

    def look(scenario: str, size: int) -> dict[str, Any]:
        s = scenarios.index(scenario)
        shade = canvas.colour(sizes.index(size) if len(sizes) > 1 else s)
        return {"color": shade, "ls": canvas.dashes(s), "marker": canvas.marker(s), "ms": 4}

    keys = {name: Line2D([], [], **look(name, sizes[0])) for name in scenarios}
    if len(sizes) > 1:
        for line in keys.values():
            line.set_color(canvas.GREY)
        keys |= {f"{x} {other}": Line2D([], [], c=canvas.colour(i)) for i, x in enumerate(sizes)}
    columns = 3 if len(shown) != 4 else 2
    figure, grid = canvas.panels(len(shown), columns=columns, height=1.7, width=width)
    for axes, (name, measure) in zip(grid, shown, strict=True):
        for (scenario, size), rows in by_name[name].groupby(["scenario", other]):
            x, y, error = rows.sort_values(across)[[across, measure, f"{measure}_mcse"]].values.T
            style = look(scenario, size)
            axes.plot(x, y, linewidth=1.2, **style)
            axes.vlines(x, y - 2 * error, y + 2 * error, color=style["color"], linewidth=1)
            if best and (scenario, size) == (best["scenario"], best[other]):
                ring = {"markersize": 11, "mfc": "none", "markeredgewidth": 1.2}
                at = x == best[across]
                keys["smallest"] = marks.dots(axes, x[at], y[at], INK, **ring)
        if (goal := goals.get(measure, {}).get(name)) is not None:
            keys["goal"] = marks.rule(axes, y=goal, color=INK, linestyle=":", linewidth=1.2)
        if measure == "power":
            axes.set_ylim(-0.05, 1.05)
        axes.set_xticks(ticks[canvas.spaced(len(ticks), _MOST_TICKS)])
        axes.margins(0.08)
        canvas.label(axes, across, _MEASURES[measure], name)
    canvas.legend(figure, keys)
    return figure


def plot_confusion(study: ModelRecovery, *, width: float = PAGE) -> Figure:
    """For each scenario, how often each model wins on the trials that each model made.

    fp.plot_confusion(fp.recover_models(fits), width=3.4)
    """
    require_rounds(study, ModelRecovery, "recover_models")
    names, scenarios = study.models, list(dict.fromkeys(study.summary()["scenario"]))
    room = canvas.room_for(names)
    side = min(1 + 0.45 * len(names), 5, width - max(room - 0.3, 0) - _MARGINS)
    columns = int(np.clip((width - 0.2 - room) // (side + 0.5), 1, 3))
    size = min(canvas.NORMAL, 27 * side / len(names))  # so that 100% fits its cell
    upright = room > 0.9 * side / len(names)
    figure, grid = canvas.panels(
        len(scenarios),
        columns=columns,
        height=side,
        widest=side,
        width=width,
        left=max(room - 0.3, 0),
        below=max(room - 0.15, 0) * upright,
    )
    edges = np.arange(len(names) + 1) - 0.5
    for axes, scenario in zip(grid, scenarios, strict=True):
        shares = study.confusion(scenario).to_numpy()
        axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1, edgecolor="white")
        for (row, column), share in np.ndenumerate(shares):
            words, shade = "none" if np.isnan(share) else f"{share:.0%}", INK
            shade = "white" if share > 0.6 else shade
            axes.text(column, row, words, ha="center", va="center", c=shade, size=size)
        first = canvas.starts_row(axes, grid)
        canvas.name_rows(axes, names, shown=first)
        axes.set_xticks(range(len(names)), map(canvas.text, names), rotation=90 * upright)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        axes.set_ylim(edges[-1], edges[0])
        canvas.label(axes, "model with the most evidence", "generating model" * first, scenario)
    return figure
