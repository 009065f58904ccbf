"""The grid of panels on which every figure is drawn.

A plot function makes a canvas with `canvas_for`, asks it for `panels`, draws and labels them, and
calls `finish`. The canvas is a new figure, or the figure or axes that the user passed as ``ax``.
Lengths are in inches at the default font sizes, and grow with larger fonts.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.gridspec import GridSpecBase
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from fastproto.errors import InputError
from fastproto.report.figures import layout, style
from fastproto.report.figures.labels import (
    CHARACTER_WIDTH,
    LINE_HEIGHT,
    height_of,
    text,
    width_of,
    wrapped,
)
from fastproto.report.figures.layout import AutoFigure

# The width of a journal's page, in inches. One column is about 3.4.
PAGE_WIDTH, PAGE_HEIGHT = 7.0, 9.0
SHARED_Y_GAP = 0.2  # between panels that share the y axis of the first
COLOUR_BAR = 0.6  # the width of a colour bar with its labels
_MIN_WIDTH, _MAX_WIDTH = 3.0, 40.0  # of the argument `width`
_MIN_LAYOUT_WIDTH = 1.5
_Y_AXIS, _RIGHT_MARGIN = 0.6, 0.14  # for a y axis's ticks and label, and after the last panel
_GOOD_PANEL_WIDTH, _MIN_PANEL_WIDTH = 1.1, 0.58
_ROW_MARGINS = 0.6  # the usual space for text above and below a row
_MAX_NAMED_SUBJECTS = 40
_TICK_STEPS = [1, 2, 5, 10]
_COMPACT_LEGEND: dict[str, Any] = {"columnspacing": 1.2, "handlelength": 1.6, "handletextpad": 0.5}

type Target = Axes | Sequence[Axes] | np.ndarray | Figure | SubFigure | None
type Legend = dict[str, Any]  # artists by label. The artists of a tuple are overlaid.


class _Slot(NamedTuple):
    """The place of one panel."""

    row: int
    column: int
    is_wide: bool
    left: float
    width: float
    height: float


class Canvas(ABC):
    """Where one plot is drawn.

    Attributes:
        scale: how much larger the text is than the default, and so every length of the layout.
        width, height: the space for the plot, divided by `scale`.
    """

    figure: Figure  # set by `panels`

    def __init__(self, fonts: style.FontSizes, width: float, height: float) -> None:
        self.fonts, self.scale = fonts, min(fonts.scale, width / _MIN_LAYOUT_WIDTH)
        self.width, self.height = round(width / self.scale, 9), height / self.scale
        self._slots: dict[Axes, _Slot] = {}
        self._earlier_lines: set[Any] = set()

    def max_panels(self, *, rows: int = 6) -> int:
        """How many panels to draw by default: any number, or those of one page if it is narrow."""
        return max(int(self.width / 1.7), 2) * rows if self.width < PAGE_WIDTH else sys.maxsize

    def can_name(self, subjects: int, panels: int) -> bool:
        """Whether there is space to label each subject along the y axis of so many panels."""
        return subjects <= _MAX_NAMED_SUBJECTS and subjects * panels <= 12 * self.max_panels()

    @staticmethod
    def margin_for(tick_labels: Collection[str]) -> float:
        """The left margin that holds these tick labels and an axis label."""
        return max(_Y_AXIS, width_of(tick_labels) + 0.25)

    def panels(
        self,
        count: int,
        *,
        columns: int = 3,
        height: float | Sequence[float] = 2.0,
        widest: float = 5.5,
        wide: Collection[int] = (),
        left: float = _Y_AXIS,
        gap: float = _Y_AXIS,
        right: float = 0.0,
        places: Sequence[tuple[int, int]] = (),
    ) -> list[Axes]:
        """The axes of `count` panels, in reading order.

        Args:
            columns: the most. There are fewer if the panels would be narrow and more rows fit.
            height: of every panel or of each, unless the page is too short. A panel with a y axis
                of its own is never much higher than it is wide.
            wide: the indices of the panels that get a whole row.
            left, gap: the space before the first panel of a row, and between its panels.
            right: extra space after the last panel of a row.
            places: each panel's row and column, in reading order, in place of `columns`.
        """
        heights = np.broadcast_to(height, count)

        def panel_width(columns: int) -> float:
            return (self.width - left - _RIGHT_MARGIN - right + gap) / columns - gap

        def is_too_narrow(columns: int) -> bool:
            rows = layout.rows_of(count, columns - 1, wide)
            fits = sum(0.7 * heights[row[0]] + _ROW_MARGINS for row in rows) < self.height - 0.6
            return panel_width(columns) < (_GOOD_PANEL_WIDTH if fits else _MIN_PANEL_WIDTH)

        while columns > 1 and is_too_narrow(columns):
            columns -= 1
        rows = layout.rows_of(count, layout.even_columns(max(count - len(wide), 1), columns), wide)
        places = places or [(r, c) for r, row in enumerate(rows) for c in range(len(row))]
        usual = min(panel_width(1 + max(c for _, c in places)), widest)
        slots = []
        for i, (r, c) in enumerate(places):
            across = max(panel_width(1) if i in wide else usual, 0.1)
            up = min(heights[i], 1.25 * across) if gap > SHARED_Y_GAP else heights[i]
            slots.append(_Slot(r, c, i in wide, left + c * (across + gap), across, up))
        self._slots = self._add_axes(slots)
        for axes in self._slots:
            self._earlier_lines.update(axes.lines)
            bins = 5 if self.size(axes)[0] > 1.6 else 3
            axes.xaxis.set_major_locator(MaxNLocator(bins, steps=_TICK_STEPS))
            axes.yaxis.set_major_locator(MaxNLocator("auto", steps=_TICK_STEPS))
            axes.ticklabel_format(useOffset=False)
        return list(self._slots)

    @abstractmethod
    def _add_axes(self, slots: list[_Slot]) -> dict[Axes, _Slot]:
        """Set `figure`, and return the axes of each slot."""

    @abstractmethod
    def _arrange(self, handles: list[Any], labels: list[str], title: str) -> None:
        """Add the legend and the title, and give the panels their final places."""

    def finish(self, legend: Mapping[str, Any], title: str = "") -> Figure:
        """Add the legend and the title, and return the figure."""
        for line in {x for axes in self._slots for x in axes.lines} - self._earlier_lines:
            line.set_linewidth(line.get_linewidth() * style.line_scale())
        longest = int((self.width - layout.LEGEND_HANDLE) / CHARACTER_WIDTH)
        self._arrange(list(legend.values()), [text(label, longest) for label in legend], title)
        if rcParams["text.usetex"]:  # users' names are not TeX
            for part in self._parts():
                for each in part.findobj(Text):
                    each.set_usetex(False)
        return self.figure

    def _parts(self) -> Sequence[Any]:
        """The artists that contain everything drawn."""
        return [self.figure]

    def _rows(self) -> list[list[Axes]]:
        return [list(row) for _, row in groupby(self._slots, lambda axes: self._slots[axes].row)]

    def size(self, axes: Axes) -> np.ndarray:
        """A panel's width and height. The height is final only after `finish`."""
        return np.divide(axes.bbox.size, axes.figure.dpi * self.scale)

    def starts_row(self, axes: Axes) -> bool:
        return self._slots[axes].column == 0

    def share_y(self, axes: Axes, other: Axes) -> None:
        """Give two panels one y scale, which only the first panel of a row labels."""
        if len(axes.get_shared_y_axes().get_siblings(axes)) == 1 and axes is not other:
            axes.sharey(other)
        axes.tick_params(labelleft=self.starts_row(axes))

    def label(self, axes: Axes, x: object, y: object, *titles: str) -> None:
        """Label the axes, and title the panel with a line for each of `titles`. Long text wraps."""
        room = 0.95 * self.size(axes)[0] + _RIGHT_MARGIN + 0.04  # an estimate may be 5% short
        font: dict[str, Any] = {"fontsize": self.fonts.labels, "linespacing": 1.0}
        axes.set_xlabel(wrapped(x, room), labelpad=2, **font)
        axes.set_ylabel(str(y), labelpad=2, **font)  # `finish` wraps it, once the height is known
        self._set_title(axes, "\n".join(wrapped(line, room) for line in titles if line))

    def _set_title(self, axes: Axes, title: str) -> None:
        axes.set_title(title, linespacing=1.0)

    def name_columns(self, axes: Axes, names: Sequence[object] | np.ndarray) -> None:
        """Put as many of the names as fit along the x axis, at 0, 1, …, rotated if necessary."""
        labels, width = [text(name) for name in names], self.size(axes)[0]
        each = width_of(labels) + 0.03
        rotated = each * len(labels) > width and each > 3.5 * CHARACTER_WIDTH
        step = int(len(labels) * (0.8 * LINE_HEIGHT if rotated else each) / width) + 1
        axes.set_xticks(range(0, len(labels), step), labels[::step], rotation=90 if rotated else 0)
        axes.set_xlim(-0.6, len(labels) - 0.4)

    def name_rows(
        self,
        axes: Axes,
        labels: Sequence[str],
        *,
        shown: bool = True,
        edges: np.ndarray | None = None,
    ) -> None:
        """Label the y axis of a row's first panel, at 0, 1, … or between the `edges`."""
        edges = np.arange(len(labels) + 1) - 0.5 if edges is None else edges
        count = len(labels) if shown and self.starts_row(axes) else 0
        axes.set_yticks(((edges[1:] + edges[:-1]) / 2)[:count], labels[:count], linespacing=1.1)
        axes.tick_params(axis="y", length=0)
        axes.set_ylim(edges[-1], edges[0])

    def integer_ticks(self, axes: Axes) -> None:
        bins = 5 if self.size(axes)[0] > 1.6 else 4
        locator = MaxNLocator(bins, steps=_TICK_STEPS, integer=True, min_n_ticks=1)
        axes.xaxis.set_major_locator(locator)

    def colour_bar(self, axes: Axes, mesh: Any, label: str) -> Axes:
        """Put a colour bar in the `COLOUR_BAR` inches to the right of a panel."""
        width = self.size(axes)[0]
        bar = axes.inset_axes((1 + 0.08 / width, 0, 0.1 / width, 1))
        axes.figure.colorbar(mesh, cax=bar).set_label(label, fontsize=self.fonts.legend)
        bar.set_yscale("linear")
        bar.yaxis.set_major_locator(MaxNLocator(4, steps=_TICK_STEPS))
        bar.tick_params(labelsize=self.fonts.y_ticks)
        return bar


class _NewFigure(Canvas):
    """A figure of a given width, which is as high as its panels need."""

    def __init__(self, width: float | None, figure: AutoFigure | None) -> None:
        fonts, height = style.font_sizes(), PAGE_HEIGHT
        if width is None and style.is_customised("figure.figsize"):
            width = max(rcParams["figure.figsize"][0], _MIN_WIDTH)
        elif width is None:
            width, height = (max(fonts.scale, 1) * x for x in (PAGE_WIDTH, PAGE_HEIGHT))
        elif not isinstance(width, Real) or not _MIN_WIDTH <= width <= _MAX_WIDTH:
            raise InputError(
                f"width must be from {_MIN_WIDTH:g} to {_MAX_WIDTH:g} inches; got {width!r}."
            )
        super().__init__(fonts, width, height)
        self._given, self._inches = figure, width

    def _add_axes(self, slots: list[_Slot]) -> dict[Axes, _Slot]:
        if self._given is None:
            from matplotlib import pyplot  # on first use, so that reports never select a backend

            self.figure = pyplot.figure(FigureClass=AutoFigure)
        else:
            self.figure = self._given
        self.figure.set_layout_engine("none")
        self.figure.set_size_inches(self._inches, self.scale)  # y is in inches until `finish`
        found = {}
        for slot in slots:
            box = slot.left / self.width, -slot.row, slot.width / self.width, slot.height
            found[axes := self.figure.add_axes(box)] = slot
            style.apply_frame(axes, self.fonts)
        return found

    def _set_title(self, axes: Axes, title: str) -> None:
        side: Any = None if style.is_customised("axes.titlelocation") else "left"
        axes.set_title(title, loc=side, y=1, pad=4, size=self.fonts.panel_title, linespacing=1.0)

    def _arrange(self, handles: list[Any], labels: list[str], title: str) -> None:
        heading = wrapped(title, 0.73 * self.width, 3)  # its font is larger, and bold
        below_heading = 0.05 + 1.35 * height_of(heading)
        columns = layout.legend_columns(labels, self.width)
        top = below_heading + 1.35 * LINE_HEIGHT * -(-len(labels) // columns)
        rows = self._rows()
        heights = np.array([self._slots[row[0]].height for row in rows])
        total = layout.stack(rows, heights, top, self.height)
        self.figure.set_figheight(total * self.scale)
        if heading:
            font: dict[str, Any] = {"size": self.fonts.figure_title, "weight": "bold"}
            self.figure.suptitle(
                heading, x=0.05 / self.width, y=1 - 0.05 / total, ha="left", **font
            )
        if labels:
            self.figure.legend(
                handles,
                labels,
                loc="upper left",
                bbox_to_anchor=(0.02 / self.width, 1 - below_heading / total),
                borderaxespad=0,
                ncols=columns,
                frameon=False,
                fontsize=self.fonts.legend,
                **_COMPACT_LEGEND,
            )


class _UserCanvas(Canvas):
    """Part of the user's figure. Matplotlib lays it out, with the fonts of the user's panels."""

    def __init__(self, part: Axes | Figure | SubFigure) -> None:
        width, height = np.divide(part.bbox.size, part.figure.dpi)
        super().__init__(style.matplotlib_font_sizes(), width, height)
        self.figure = part.get_figure(root=True)  # type: ignore[assignment]

    def _fill(self, make_grid: Any, parent: Any, slots: list[_Slot]) -> dict[Axes, _Slot]:
        """Add each slot's axes to `parent`, on a grid made by `make_grid`."""
        heights = list({slot.row: slot.height for slot in slots}.values())
        columns = 1 + max(slot.column for slot in slots)
        spacing = {} if self.figure.get_layout_engine() else {"wspace": 0.4, "hspace": 0.7}
        grid: GridSpecBase = make_grid(len(heights), columns, height_ratios=heights, **spacing)
        return {
            parent.add_subplot(grid[slot.row, slice(None) if slot.is_wide else slot.column]): slot
            for slot in slots
        }

    def _wrap_y_labels(self) -> None:
        for row in self._rows():
            layout.set_y_labels(row, self.size(row[0])[1])


class _UserFigure(_UserCanvas):
    """An empty figure or subfigure, which the panels fill."""

    def __init__(self, target: Figure | SubFigure) -> None:
        if target.axes:
            raise InputError(
                "The figure given as ax already has axes. Pass some of those, an empty figure, or "
                "one of figure.subfigures()."
            )
        super().__init__(target)
        self._target = target

    def _add_axes(self, slots: list[_Slot]) -> dict[Axes, _Slot]:
        if self.figure.get_layout_engine() is None:
            self.figure.set_layout_engine("constrained")  # the legend's place needs it
        return self._fill(self._target.add_gridspec, self._target, slots)

    def _parts(self) -> Sequence[Any]:
        return [self._target]

    def _arrange(self, handles: list[Any], labels: list[str], title: str) -> None:
        self._wrap_y_labels()
        if title:
            self._target.suptitle(wrapped(title, self.width, 3))
        if labels:
            columns = layout.legend_columns(labels, self.width)
            place: dict[str, Any] = {"loc": "outside lower center", "ncols": columns}
            self._target.legend(handles, labels, frameon=False, **place, **_COMPACT_LEGEND)


class _UserAxes(_UserCanvas):
    """One axes for each panel, or a single axes whose place is divided among the panels."""

    def __init__(self, given: list[Axes]) -> None:
        super().__init__(given[0])
        self._given = given
        if len(given) > 1:  # the user has arranged them, so they have no bearing on what is drawn
            self.width, self.height = PAGE_WIDTH, PAGE_HEIGHT

    def _add_axes(self, slots: list[_Slot]) -> dict[Axes, _Slot]:
        first = self._given[0]
        if len(self._given) >= len(slots):
            return {
                axes: slot._replace(row=i, column=0)
                for i, (axes, slot) in enumerate(zip(self._given, slots, strict=False))
            }
        if len(self._given) > 1 or first.has_data() or (place := first.get_subplotspec()) is None:
            raise InputError(
                f"This plot has {len(slots)} panels, and ax has {len(self._given)}. Pass as many "
                "axes as panels, one empty subplot or a subfigure, or select fewer panels."
            )
        found = self._fill(place.subgridspec, first.figure, slots)
        replaced, *rest = found  # the user's axes stays in use, as the first panel
        first.set_subplotspec(replaced.get_subplotspec())  # type: ignore[arg-type]
        replaced.remove()
        return dict(zip([first, *rest], slots, strict=True))

    def _parts(self) -> Sequence[Any]:
        return list(self._slots)

    def _arrange(self, handles: list[Any], labels: list[str], title: str) -> None:
        self._wrap_y_labels()
        first = next(iter(self._slots))
        if title:
            own = first.get_title(rcParams["axes.titlelocation"])
            heading = wrapped(title, self.size(first)[0] + _Y_AXIS, 3)
            self._set_title(first, f"{heading}\n{own}".rstrip())
        if labels:
            legend = first.legend(handles, labels, fontsize="x-small", **_COMPACT_LEGEND)
            legend.set_in_layout(False)  # or a large one would squeeze the panels


def canvas_for(ax: Target, width: float | None) -> Canvas:
    """The canvas that a plot function's arguments `ax` and `width` ask for."""
    if ax is None or (isinstance(ax, AutoFigure) and not ax.axes):
        return _NewFigure(width, ax)
    if width is not None:
        raise InputError("width is the width of a new figure. Leave it out when you pass ax.")
    if isinstance(ax, Figure | SubFigure):
        return _UserFigure(ax)
    given = list(np.ravel(np.array(ax, object)))
    if not given or not all(isinstance(axes, Axes) for axes in given):
        raise InputError(
            "ax must be Matplotlib axes, a list of them, a figure or a subfigure; "
            f"got {type(ax).__name__}."
        )
    return _UserAxes(given)
