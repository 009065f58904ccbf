"""The look that all figures share: colours, a grid of panels, and text that stays text.

Margins are fixed in inches, because a layout engine would draw every figure twice.
"""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any
from unicodedata import east_asian_width

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fastproto.errors import InputError
from fastproto.parallel import slices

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
_WIDTH = 9.0
_LONGEST = 24  # letters of a name


class Sheet(Figure):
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
) -> tuple[Figure, list[Axes]]:
    """A grid of axes, each `height` inches high, under a line for the title and the legend.

    `left` and `below` are further inches for long tick labels: at the figure's left edge, and
    under every panel or under each. The last `wide` panels get a row each.
    """
    require_parameters(count)
    narrow = max(count - wide, 1)
    columns = -(-narrow // -(-narrow // columns))  # as even as the rows allow
    rows = slices(count - wide, columns) + [slice(i, i + 1) for i in range(count - wide, count)]
    top, above, beside, room = 0.3 + 0.22 * bool(title), 0.36, 0.8, _WIDTH - left - 0.2
    unders = [0.6 + np.broadcast_to(below, count)[row].max() for row in rows]
    total = top + len(rows) * (above + height) + sum(unders)
    places, y = [], total - top
    for row, under in zip(rows, unders, strict=True):
        width = min(room / columns - beside, widest) if row.start < count - wide else room - beside
        y -= above + height
        places += [
            (left + beside + i * (width + beside), y, width) for i in range(row.stop - row.start)
        ]
        y -= under
    figure = Sheet(figsize=(_WIDTH, total), facecolor="white")
    figure.set_layout_engine("none")
    if title:
        figure.suptitle(
            title, x=0.01, y=1 - 0.06 / total, ha="left", fontsize=NORMAL + 1, fontweight="bold"
        )
    found = []
    for x, y, width in places:
        axes = figure.add_axes((x / _WIDTH, y / total, width / _WIDTH, height / total))
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(labelsize=SMALL, color=GREY, length=3)
        axes.ticklabel_format(useOffset=False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5 if width > 1.6 else 3, steps=[1, 2, 5, 10]))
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
    """One line of keys above the panels. An entry is an artist, or a tuple to overlay."""
    handles: list[Artist] = list(entries.values())
    longest = max(110 // len(entries) - 5, 6)
    fits = sum(map(len, entries)) + 5 * len(entries) < 120
    down = 0.04 + 0.22 * bool(figure.get_suptitle())
    figure.legend(
        handles,
        [text(name, 120 if fits else longest) for name in entries],
        loc="upper left",
        bbox_to_anchor=(0.005, 1 - down / figure.get_figheight()),
        borderaxespad=0,
        ncols=len(entries),
        frameon=False,
        fontsize=SMALL,
        columnspacing=1.4,
        handlelength=1.6,
        handletextpad=0.5,
    )


def name_rows(
    axes: Axes, names: Sequence[object] | np.ndarray, *, shown: bool = True, longest: int = _LONGEST
) -> None:
    """Put the names down the y axis, at 0, 1, … from the top."""
    labels = [text(name, longest) for name in names] if shown else []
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


def require_result(name: str, value: object, kind: type, source: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{name} must come from {source}; got {type(value).__name__}.")
