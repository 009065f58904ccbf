"""Users' names as plain text in a figure, and estimates of that text's size."""

import re
from collections.abc import Iterable
from unicodedata import east_asian_width

CHARACTER_WIDTH = 0.062  # inches, of an average character of a label at the default font size
LINE_HEIGHT = 0.115  # inches
_MAX_TICK_LENGTH = 24  # characters
# After a space or an underscore, but not within names such as log_r and phase_2_vs_0.
_BETWEEN_PHRASES = re.compile(r"(?<= )|(?<=_)(?<!_vs_)(?!(?:vs|\d+|.)(?:_|$))")
_WIDTHS = (
    dict.fromkeys("il ,.:", 0.55) | dict.fromkeys("fjrt()", 0.72) | {"_": 0.9, "m": 1.75, "w": 1.5}
)


def text(value: object, longest: int = _MAX_TICK_LENGTH) -> str:
    """Put a name on one line, with an ellipsis in the middle if it is too long."""
    line = "".join(character if character.isprintable() else " " for character in str(value))
    if len(line) > longest:
        line = f"{line[: longest // 2]}…{line[1 - (longest + 1) // 2 :]}"
    return line.replace("$", r"\$")


def wrapped(value: object, inches: float, max_lines: int = 4) -> str:
    """Wrap `text` to this length, preferring breaks between phrases to breaks between words."""
    longest = max(int(inches / CHARACTER_WIDTH), 4)
    words = re.compile(rf"[^_ ]{{1,{longest - 1}}}[_ ]?|[_ ]").findall
    phrases = [
        part
        for phrase in _BETWEEN_PHRASES.split(str(value))
        for part in ([phrase] if width_of([phrase.rstrip()]) <= inches else words(phrase))
    ]
    if len(lines := _fill_lines(phrases, inches)) > max_lines:
        lines = _fill_lines(words(str(value)), inches)
        lines[max_lines - 1 :] = filter(None, ["".join(lines[max_lines - 1 :])])
    fitting = (len(line) if width_of([line.rstrip()]) <= inches else longest for line in lines)
    return "\n".join(map(text, map(str.rstrip, lines), fitting))


def _fill_lines(words: list[str], inches: float) -> list[str]:
    lines = [""]
    for word in filter(None, words):
        if lines[-1] and width_of([lines[-1] + word.rstrip()]) > inches:
            lines.append("")
        lines[-1] += word
    return lines


def width_of(labels: Iterable[str]) -> float:
    """The width of these labels' longest line, in inches."""

    def width(character: str) -> float:
        wide = east_asian_width(character) in "WF"
        return 1.8 if wide else 1.3 if character.isupper() else _WIDTHS.get(character, 1.12)

    lines = (line for label in labels for line in label.splitlines())
    return CHARACTER_WIDTH * max((sum(map(width, line)) for line in lines), default=0)


def height_of(label: str) -> float:
    """The height of a label, in inches."""
    return LINE_HEIGHT * len(label.splitlines())
