"""The grid of panels that every figure is drawn on, and how it is made to fit a page.

A figure takes three steps. `panels` fixes where each panel lies across the figure, the caller
draws and labels, and `finish` stacks the rows with the room that their lettering needs. That room
is counted from the letters, because one of Matplotlib's layout engines would draw everything twice.
"""

import io
import sys
import warnings
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby, pairwise
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator

from fastproto.blocks import slices
from fastproto.errors import InputError
from fastproto.report.figures.lettering import (
    LARGE,
    LETTER,
    LINE,
    NORMAL,
    SMALL,
    height_of,
    text,
    width_of,
    wrapped,
)
from fastproto.report.figures.marks import GREY, INK

# All lengths are in inches.
PAGE, PAGE_HEIGHT = 7.0, 9.0  # a journal's page. One of its two columns is about 3.4 wide.
BARE = 0.2  # a gap between panels that share the y axis of the first
_NARROWEST, _WIDEST = 3.0, 40.0
_Y_AXIS, _RIGHT = 0.6, 0.14  # for a y axis's numbers and label, and beyond the last panel
_ROOMY, _LEAST_WIDTH, _LEAST_HEIGHT = 1.1, 0.58, 0.55  # of a panel
_USUAL_LETTERING = 0.6  # above and below a row
_NAMED_ROW = 0.1  # for each line of the names down a y axis
_KEY = 0.36  # for a legend's key, without its name
_MOST_NAMED = 40  # subjects
_STEPS = [1, 2, 5, 10]


class QuietFigure(Figure):
    """A figure that shows in a notebook, and does not warn of each letter that its font lacks."""

    def draw(self, renderer: RendererBase) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def require_width(width: float) -> None:
    if not isinstance(width, Real) or not _NARROWEST <= float(width) <= _WIDEST:
        raise InputError(f"width must be from {_NARROWEST:g} to {_WIDEST:g} inches; got {width!r}.")


def most_panels(width: float, *, rows: int = 6) -> int:
    """How many panels to draw unasked: those that fit on one page, if the figure is narrower."""
    require_width(width)
    return max(int(width / 1.7), 2) * rows if width < PAGE else sys.maxsize


def can_name(subjects: int, count: int, width: float) -> bool:
    """Whether so many subjects can be named down the side of `count` panels."""
    return subjects <= _MOST_NAMED and subjects * count <= 12 * most_panels(width)


def left_of(row_names: Collection[str]) -> float:
    """The margin that these tick labels need, with a label beside them."""
    return max(_Y_AXIS, width_of(row_names) + 0.25)


def panels(
    count: int,
    *,
    width: float,
    columns: int = 3,
    height: float | Sequence[float] = 2.0,
    widest: float = 5.5,
    wide: Collection[int] = (),
    left: float = _Y_AXIS,
    gap: float = _Y_AXIS,
    right: float = 0.0,
    places: Sequence[tuple[int, int]] = (),
) -> tuple[Figure, list[Axes]]:
    """A figure `width` inches wide and its axes, to be drawn on and then passed to `finish`.

    Args:
        columns: the most. There are fewer if the panels would be cramped and the page has room.
        height: of every panel or of each, unless the page is too short. A panel with a y axis of
            its own is never much higher than it is wide.
        wide: the indices of the panels that get a whole row.
        left, gap: before the first panel of a row, and between its panels.
        right: extra room after the last panel of a row.
        places: each panel's row and column, in reading order, in place of `columns`.
    """
    require_width(width)
    heights = np.broadcast_to(height, count)

    def span(columns: int) -> float:
        return (width - left - _RIGHT - right + gap) / columns - gap

    def cramped(columns: int) -> bool:
        fewer = [
            0.7 * heights[row[0]] + _USUAL_LETTERING for row in _rows(count, columns - 1, wide)
        ]
        return span(columns) < (_ROOMY if sum(fewer) < PAGE_HEIGHT - 0.6 else _LEAST_WIDTH)

    while columns > 1 and cramped(columns):
        columns -= 1
    narrow = max(count - len(wide), 1)
    columns = -(-narrow // -(-narrow // columns))  # as even as the rows allow
    figure = QuietFigure(figsize=(width, 1), facecolor="white")  # so y is in inches until `finish`
    figure.set_layout_engine("none")
    rows = _rows(count, columns, wide)
    places = places or [(r, c) for r, row in enumerate(rows) for c in range(len(row))]
    columns = 1 + max(c for _, c in places)
    for i, (r, c) in enumerate(places):
        own = span(1) if i in wide else min(span(columns), widest)
        tall = min(heights[i], 1.25 * own) if gap > BARE else heights[i]
        axes = figure.add_axes(((left + c * (own + gap)) / width, -r, own / width, tall))
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(labelsize=SMALL, color=GREY, length=2.5, pad=2)
        axes.ticklabel_format(useOffset=False)
        axes.xaxis.set_major_locator(MaxNLocator(5 if own > 1.6 else 3, steps=_STEPS))
        axes.yaxis.set_major_locator(MaxNLocator("auto", steps=_STEPS))
    return figure, figure.axes


def _rows(count: int, columns: int, wide: Collection[int]) -> list[list[int]]:
    """The indices of each row's panels."""
    rows = []
    for alone, same in groupby(range(count), lambda i: i in wide):
        run = list(same)
        rows += [run[part] for part in slices(len(run), 1 if alone else columns)]
    return rows


def inches(axes: Axes) -> np.ndarray:
    """A panel's width and height. Its height is final only after `finish`."""
    return np.divide(axes.bbox.size, axes.figure.dpi)


def label(axes: Axes, x: object, y: object, *titles: str) -> None:
    """Name the axes and the panel, with each of the `titles` on a new line. Long names wrap."""
    room = 0.95 * inches(axes)[0] + _RIGHT + 0.04  # the estimate of a long line may be 5% short
    look: dict[str, Any] = {"fontsize": NORMAL, "color": INK, "linespacing": 1.0}
    axes.set_xlabel(wrapped(x, room), labelpad=2, **look)
    axes.set_ylabel(str(y), labelpad=2, **look)  # wrapped by `finish`, which knows the height
    title = "\n".join(wrapped(line, room) for line in titles if line)
    axes.set_title(title, loc="left", y=1, pad=4, **look)


def name_columns(axes: Axes, names: Sequence[object] | np.ndarray) -> None:
    """Put the names along the x axis, at 0, 1, …: on end if need be, and as many as fit."""
    labels, width = [text(name) for name in names], inches(axes)[0]
    level = width_of(labels) + 0.03
    upright = level * len(labels) > width and level > 3.5 * LETTER
    step = int(len(labels) * (0.8 * LINE if upright else level) / width) + 1
    axes.set_xticks(range(0, len(labels), step), labels[::step], rotation=90 * upright)
    axes.set_xlim(-0.6, len(labels) - 0.4)


def name_rows(
    axes: Axes, labels: Sequence[str], *, shown: bool = True, edges: np.ndarray | None = None
) -> None:
    """Put the labels down the y axis of a row's first panel: at 0, 1, …, or between `edges`."""
    edges = np.arange(len(labels) + 1) - 0.5 if edges is None else edges
    first = axes.get_position().x0 == axes.figure.axes[0].get_position().x0
    written = len(labels) if shown and first else 0
    axes.set_yticks(((edges[1:] + edges[:-1]) / 2)[:written], labels[:written], linespacing=1.1)
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(edges[-1], edges[0])


def whole_ticks(axes: Axes) -> None:
    bins = 5 if inches(axes)[0] > 1.6 else 4
    axes.xaxis.set_major_locator(MaxNLocator(bins, steps=_STEPS, integer=True, min_n_ticks=1))


def finish(figure: Figure, keys: Mapping[str, Any], title: str = "") -> Figure:
    """Add the title and the legend, and stack the rows below them, on one page if they can be.

    `keys` has the legend's artists by name, and a tuple of artists overlays. To fit the page, a
    label that the panel below repeats is left out, and then the panels are made lower.
    """
    width = figure.get_figwidth()
    heading = wrapped(title, 0.73 * width, 3)  # its letters are larger, and bold
    below_title = 0.05 + 1.35 * height_of(heading)
    names = [text(name, int((width - _KEY) / LETTER)) for name in keys]
    columns = _legend_columns(names, width)
    top = below_title + 1.35 * LINE * -(-len(names) // columns)

    rows = [list(row) for _, row in groupby(figure.axes, lambda axes: axes.get_position().y0)]
    wanted = np.array([inches(row[0])[1] for row in rows])
    if top + _lettering(rows).sum() + wanted.sum() > PAGE_HEIGHT:
        _share_x_labels(rows)
    lettering = _lettering(rows)
    heights = _squeezed(rows, wanted, PAGE_HEIGHT - top - lettering.sum())
    figure.set_figheight(total := round(top + lettering.sum() + heights.sum(), 2))
    y = total - top
    for row, height, (above, below) in zip(rows, heights, lettering, strict=True):
        y -= above + height
        _place(row, y / total, height / total)
        y -= below

    if heading:
        look: dict[str, Any] = {"ha": "left", "size": LARGE, "weight": "bold"}
        figure.suptitle(heading, x=0.05 / width, y=1 - 0.05 / total, **look)
    if keys:
        figure.legend(
            list(keys.values()),
            names,
            loc="upper left",
            bbox_to_anchor=(0.02 / width, 1 - below_title / total),
            borderaxespad=0,
            ncols=columns,
            frameon=False,
            fontsize=SMALL,
            columnspacing=1.2,
            handlelength=1.6,
            handletextpad=0.5,
        )
    return figure


def _legend_columns(names: list[str], width: float) -> int:
    spans = [SMALL / NORMAL * width_of([name]) + _KEY for name in names]
    for columns in range(len(names), 1, -1):
        if sum(column.max() for column in np.array_split(spans, columns)) < width:
            return columns
    return 1


def _tick_names(axis: Any) -> list[str] | None:
    """The labels that were set on an axis, or None if it finds its own numbers when it is drawn."""
    named = isinstance(axis.get_major_locator(), FixedLocator)
    return [tick.get_text() for tick in axis.get_ticklabels()] if named else None


def _lettering(rows: list[list[Axes]]) -> np.ndarray:
    """[rows, 2] the room that each row needs above it and below it."""

    def room(axes: Axes) -> tuple[float, float]:
        names = _tick_names(axes.xaxis)
        upright = names and axes.get_xticklabels()[0].get_rotation()
        ticks = width_of(names) if names and upright else LINE * (names != [])
        ticks += 0.05 * (axes.get_xscale() == "log")  # for the exponents
        above, below = height_of(axes.get_title("left")), height_of(axes.get_xlabel())
        return above + 0.12, ticks + below + (0.12 if below else 0.06)

    return np.array([np.max([room(axes) for axes in row], axis=0) for row in rows])


def _share_x_labels(rows: list[list[Axes]]) -> None:
    for upper, lower in pairwise(rows):
        for axes, below in zip(upper, lower, strict=False):
            if axes.get_xlabel() == below.get_xlabel():
                axes.set_xlabel("")
                if (names := _tick_names(axes.xaxis)) and names == _tick_names(below.xaxis):
                    axes.set_xticks([])


def _squeezed(rows: list[list[Axes]], wanted: np.ndarray, room: float) -> np.ndarray:
    """The rows' heights within `room`, or as wanted if they would not be legible there."""
    names = [_tick_names(row[0].yaxis) or [] for row in rows]
    named = [_NAMED_ROW * len(x) * max(map(height_of, x), default=0) / LINE for x in names]
    least = np.minimum(np.maximum(named, _LEAST_HEIGHT), wanted)
    if not least.sum() <= room < wanted.sum():
        return wanted
    return least + (wanted - least) * (room - least.sum()) / (wanted - least).sum()


def _place(row: list[Axes], y: float, height: float) -> None:
    """Move a row to these shares of the figure's height, and settle its y labels."""
    labels = [axes.get_ylabel() for axes in row]
    for axes, name, before in zip(row, labels, ["", *labels], strict=False):
        box = axes.get_position()
        axes.set_position((box.x0, y, box.width, height))
        axes.yaxis.label.set_text("" if name == before else wrapped(name, inches(axes)[1] + 0.3))
