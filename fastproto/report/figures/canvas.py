"""The look that all figures share: colours, a grid of panels, and text that stays text.

Margins are fixed in inches, because a layout engine would draw every figure twice.
"""

import io
import warnings
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any
from unicodedata import east_asian_width

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fastproto.blocks import slices
from fastproto.errors import InputError, require_choice

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, RED, GREEN, PURPLE, ORANGE, SKY = COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
)
INK, GREY, PALE = "#222222", "#777777", "#D9D9D9"
_MARKERS, _DASHES = "os^Dv", ("-", "--", "-.", ":")
SMALL, NORMAL = 8, 9  # font sizes
LETTER = 0.072  # the inches that a small letter takes, generously
MOST_NAMED = 40  # ticks that carry a name
LINE = 0.125  # the inches that a line of small letters takes
PAGE = 7.0  # inches across a journal's page. One of its two columns is about 3.4.
_NARROWEST, _WIDEST = 3.0, 40.0
_LEAST_PANEL, _KEY = 1.0, 0.42  # inches of a panel, and of a legend's key without its name
_LONGEST = 24  # letters of a name


class QuietFigure(Figure):
    """A figure that shows in a notebook, and does not warn of each letter that its font lacks."""

    def draw(self, renderer: RendererBase) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def text(value: object, longest: int = _LONGEST) -> str:
    """A user's name as a label: on one line, cut in the middle if long, and never mathematics."""
    line = "".join(letter if letter.isprintable() else " " for letter in str(value))
    if len(line) > longest:
        line = f"{line[: longest // 2]}…{line[1 - (longest + 1) // 2 :]}"
    return line.replace("$", r"\$")


def wrapped(value: object, longest: int) -> str:
    """`text`, on two lines if one is too short, broken between words where that is possible."""
    name = str(value)
    if len(name) <= longest:
        return text(name, longest)
    cuts = [i + 1 for i, letter in enumerate(name[:longest]) if letter in "_ "]
    fitting = [cut for cut in cuts if len(name) - cut <= longest]
    cut = min(fitting, key=lambda cut: abs(2 * cut - len(name)), default=longest)
    return f"{text(name[:cut].rstrip(), longest)}\n{text(name[cut:], longest)}"


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def distinct_colours(count: int) -> list[Any]:
    """A colour each, for more things than `colour` tells apart."""
    few = [*COLOURS, "#F0E442", "#444444"]
    return few[:count] if count <= len(few) else list(colormaps["turbo"](np.linspace(0, 1, count)))


def marker(index: int) -> str:
    return _MARKERS[index % len(_MARKERS)]


def dashes(index: int) -> str:
    return _DASHES[index % len(_DASHES)]


def room_for(names: Sequence[object] | np.ndarray, longest: int = _LONGEST) -> float:
    """The inches that the longest of these tick labels takes."""

    def width(letter: str) -> float:
        return 1.6 if east_asian_width(letter) in "WF" else 1.25 if letter.isupper() else 1

    return LETTER * max((sum(map(width, text(name, longest))) for name in names), default=0)


def panels(
    count: int,
    *,
    columns: int = 3,
    height: float = 2.0,
    left: float = 0.0,
    below: float | Sequence[float] = 0.0,
    wide: int = 0,
    widest: float = 5.5,
    title: str = "",
    width: float = PAGE,
) -> tuple[Figure, list[Axes]]:
    """A grid of axes, each `height` inches high, under a line for the title and the legend.

    The figure is `width` inches wide, with fewer `columns` if they would be cramped. `left` and
    `below` are further inches for long tick labels: at the figure's left edge, and under every
    panel or under each. The last `wide` panels get a row each.
    """
    require_parameters(count)
    if not isinstance(width, Real) or not _NARROWEST <= float(width) <= _WIDEST:
        raise InputError(f"width must be from {_NARROWEST:g} to {_WIDEST:g} inches; got {width!r}.")
    top, above, beside, room = 0.3 + 0.22 * bool(title), 0.36, 0.68, width - left - 0.18
    narrow = max(count - wide, 1)
    columns = max(min(columns, int(room / (beside + _LEAST_PANEL))), 1)
    columns = -(-narrow // -(-narrow // columns))  # as even as the rows allow
    rows = slices(count - wide, columns) + [slice(i, i + 1) for i in range(count - wide, count)]
    unders = [0.56 + np.broadcast_to(below, count)[row].max() for row in rows]
    total = top + len(rows) * (above + height) + sum(unders)
    places, y = [], total - top
    for row, under in zip(rows, unders, strict=True):
        span = min(room / columns - beside, widest) if row.start < count - wide else room - beside
        y -= above + height
        places += [
            (left + beside + i * (span + beside), y, span) for i in range(row.stop - row.start)
        ]
        y -= under
    figure = QuietFigure(figsize=(width, total), facecolor="white")
    figure.set_layout_engine("none")
    if title:
        size = min(NORMAL + 1, 100 * width / len(title))
        figure.suptitle(title, x=0.01, y=1 - 0.06 / total, ha="left", size=size, weight="bold")
    found = []
    for x, y, span in places:
        axes = figure.add_axes((x / width, y / total, span / width, height / total))
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(labelsize=SMALL, color=GREY, length=3)
        axes.ticklabel_format(useOffset=False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5 if span > 1.6 else 3, steps=[1, 2, 5, 10]))
        found.append(axes)
    return figure, found


def label(axes: Axes, x: object = "", y: object = "", title: object = "") -> None:
    """Name the axes and the panel, in as many letters as fit on two lines."""
    width, height = np.divide(axes.bbox.size, axes.figure.dpi)
    look: dict[str, Any] = {"fontsize": NORMAL, "color": INK, "linespacing": 1.0}
    axes.set_xlabel(wrapped(x, int((width + 0.4) / LETTER)), **look)
    axes.set_ylabel(wrapped(y, int((height + 0.7) / LETTER)), **look)
    axes.set_title(wrapped(title, int((width + 0.2) / LETTER)), loc="left", y=1, pad=5, **look)


def legend(figure: Figure, entries: Mapping[str, Any]) -> None:
    """The keys above the panels, on as many lines as they need. A tuple of artists overlays."""
    handles: list[Artist] = list(entries.values())
    longest = int((figure.get_figwidth() - _KEY) / LETTER)
    spans = [0.9 * room_for([name], longest) + _KEY for name in entries]

    def needed(columns: int) -> float:
        return sum(column.max() for column in np.array_split(spans, columns))

    fitting = (n for n in range(len(spans), 0, -1) if needed(n) < figure.get_figwidth())
    columns = next(fitting, 1)
    _heighten(figure, 1.4 * LINE * (-(-len(spans) // columns) - 1))
    down = 0.04 + 0.22 * bool(figure.get_suptitle())
    figure.legend(
        handles,
        [text(name, longest) for name in entries],
        loc="upper left",
        bbox_to_anchor=(0.005, 1 - down / figure.get_figheight()),
        borderaxespad=0,
        ncols=columns,
        frameon=False,
        fontsize=SMALL,
        columnspacing=1.4,
        handlelength=1.6,
        handletextpad=0.5,
    )


def _heighten(figure: Figure, inches: float) -> None:
    """Add room between the title and the panels."""
    before = figure.get_figheight()
    figure.set_figheight(after := before + inches)
    for axes in figure.axes:
        x, y, width, height = axes.get_position().bounds
        axes.set_position((x, y * before / after, width, height * before / after))
    for title in figure.texts:
        title.set_y(1 - 0.06 / after)


def name_columns(axes: Axes, names: Sequence[object] | np.ndarray, *, upright: bool) -> None:
    """Put the names along the x axis, at 0, 1, …, or as many of them as fit."""
    each = 0.85 * LINE if upright else room_for(names) + 0.02
    fit = max(int(axes.bbox.width / axes.figure.dpi / each), 1)
    ticks = range(0, len(names), max(-(-len(names) // fit), 1))
    axes.set_xticks(ticks, [text(names[i]) for i in ticks], rotation=90 * upright)
    axes.set_xlim(-0.6, len(names) - 0.4)


def name_rows(
    axes: Axes,
    names: Sequence[object] | np.ndarray,
    *,
    shown: bool = True,
    longest: int = _LONGEST,
    wrap: bool = False,
) -> None:
    """Put the names down the y axis, at 0, 1, … from the top."""
    labels = [(wrapped if wrap else text)(name, longest) for name in names] if shown else []
    axes.set_yticks(range(len(labels)), labels)
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(len(names) - 0.4, -0.6)


def starts_row(axes: Axes, grid: Sequence[Axes]) -> bool:
    return bool(axes.get_position().x0 == grid[0].get_position().x0)


def whole_ticks(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def spaced(length: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced indices, the first and the last among them."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(int)


def require_parameters(count: int) -> None:
    if not count:
        raise InputError("There is nothing to draw: no parameter was fitted.")


def require_names(option: str, given: str | Sequence[str], offered: Collection[str]) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    for name in names or [""]:
        require_choice(f"Each of {option}", name, offered)
    return names


def require_result(name: str, value: object, kind: type, source: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{name} must come from {source}; got {type(value).__name__}.")
