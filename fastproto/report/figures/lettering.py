"""Users' names as a figure's text: never markup or mathematics, and of a known size."""

import re
from collections.abc import Iterable
from unicodedata import east_asian_width

SMALL, NORMAL, LARGE = 7, 8, 9  # font sizes: of ticks and legends, of labels, and of the title
LETTER = 0.062  # the inches that a letter takes, generously
LINE = 0.115  # the inches that a line of letters takes
LONGEST = 24  # letters of a tick's name


def text(value: object, longest: int = LONGEST) -> str:
    """A name on one line, cut in the middle if it is long."""
    line = "".join(letter if letter.isprintable() else " " for letter in str(value))
    if len(line) > longest:
        line = f"{line[: longest // 2]}…{line[1 - (longest + 1) // 2 :]}"
    return line.replace("$", r"\$")


def wrapped(value: object, inches: float, most_lines: int = 4) -> str:
    """`text` on lines of this length, broken after spaces and underscores where possible."""
    longest, lines = max(int(inches / LETTER), 4), [""]
    for word in re.findall(rf"[^_ ]{{1,{longest}}}[_ ]?|[_ ]", str(value)):
        if lines[-1] and len(lines) < most_lines and len(lines[-1] + word.rstrip()) > longest:
            lines.append("")
        lines[-1] += word
    return "\n".join(text(line.rstrip(), longest + 1) for line in lines)


def width_of(labels: Iterable[str]) -> float:
    """The inches that the longest line of these labels takes."""

    def width(letter: str) -> float:
        return 1.6 if east_asian_width(letter) in "WF" else 1.25 if letter.isupper() else 1

    lines = (line for label in labels for line in label.splitlines())
    return LETTER * max((sum(map(width, line)) for line in lines), default=0)


def height_of(label: str) -> float:
    """The inches that a label's lines take."""
    return LINE * len(label.splitlines())
