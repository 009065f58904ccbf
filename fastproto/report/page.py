"""The parts of a report, and their rendering as one page."""

import base64
import io
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, Literal, NamedTuple

import jinja2
import matplotlib
import pandas as pd
from matplotlib.figure import Figure

import fastproto
from fastproto.display import format_cell, with_subjects_as_text
from fastproto.errors import InputError
from fastproto.report.figures.layout import AutoFigure
from fastproto.report.references import cited_in

MAX_ROWS = 3000  # the most rows shown in one table
CHECKS = "Model checks"  # the topic of the methods to which every check adds a sentence
_MAX_OPEN_ROWS = 16  # a longer table starts collapsed
_DRAWING = threading.Lock()  # Matplotlib's settings belong to the whole process

type Status = Literal["pass", "caution", "fail", "note"]


class Finding(NamedTuple):
    topic: str
    status: Status
    text: str


class FigureBlock(NamedTuple):
    caption: str
    source: str  # a data URL


class TableBlock(NamedTuple):
    caption: str
    columns: list[tuple[str, bool]]  # each name, and whether it holds numbers
    rows: list[tuple[str, ...]]
    total: int
    open: bool


type Block = TableBlock | FigureBlock | str


@dataclass
class Section:
    """One topic of a report.

    Attributes:
        findings: its lines of the verdict.
        blocks: its tables, figures and notes.
        methods: its text for the methods, by topic.
        record: the settings that reproduce it.
    """

    title: str
    findings: list[Finding] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    methods: dict[str, str] = field(default_factory=dict)
    record: dict[str, str] = field(default_factory=dict)

    def add_finding(self, status: Status, text: str, *, topic: str | None = None) -> None:
        self.findings.append(Finding(topic or self.title, status, text))

    def add_label(self, label: str) -> None:
        """Append a label, if there is one, that tells this section from others of its kind."""
        if not label:
            return
        self.title += f" ({label})"
        self.findings = [x._replace(topic=f"{x.topic} ({label})") for x in self.findings]
        self.methods = {
            topic if topic == CHECKS else f"{topic} ({label})": text
            for topic, text in self.methods.items()
        }

    def add_table(
        self, caption: str, frame: pd.DataFrame, *, collapsed: bool | None = None
    ) -> None:
        """Add a table, without its empty columns. By default a long one starts collapsed."""
        if not len(frame):
            return
        shown = with_subjects_as_text(frame.dropna(axis=1, how="all").head(MAX_ROWS))
        columns = [(str(name), kind.kind in "iuf") for name, kind in shown.dtypes.items()]
        cells = [map(format_cell, values.tolist()) for _, values in shown.items()]
        rows = list(zip(*cells, strict=True))
        collapsed = len(frame) > _MAX_OPEN_ROWS if collapsed is None else collapsed
        self.blocks.append(TableBlock(caption, columns, rows, len(frame), not collapsed))

    def add_figure(
        self, caption: str, plot: Callable[..., Figure], result: Any, **options: Any
    ) -> None:
        """Add a figure, or the reason why it does not apply to this result."""
        # The browser renders the text, since its fonts have characters that Matplotlib's lack.
        settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "fastproto"}
        defaults = {k: v for k, v in matplotlib.rcParamsDefault.items() if k != "backend"}
        with _DRAWING, matplotlib.rc_context(defaults | settings):
            try:
                figure = plot(result, ax=AutoFigure(), **options)
            except InputError as reason:
                self.blocks.append(str(reason))
                return
            figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
        encoded = base64.b64encode(image.getvalue()).decode()
        self.blocks.append(FigureBlock(caption, f"data:image/svg+xml;base64,{encoded}"))


def render(
    title: str, opening: Section | None, sections: Sequence[Section], record: dict[str, str]
) -> Iterator[str]:
    """Render the page as a stream of text.

    `opening` is shown above the verdict, and `record` ends the section on reproducibility.
    """
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.tests["table"] = lambda block: isinstance(block, TableBlock)
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    methods = _methods([*sections, opening] if opening else sections)
    return environment.from_string(template).generate(
        title=title,
        opening=opening,
        sections=sections,
        methods=methods,
        references=cited_in(" ".join(methods.values())),
        record=record,
        version=fastproto.__version__,
    )


def _methods(sections: Sequence[Section]) -> dict[str, str]:
    """One paragraph for each topic, with the checks last. A topic does not repeat a text."""
    paragraphs: dict[str, list[str]] = {}
    entries = dict.fromkeys(entry for section in sections for entry in section.methods.items())
    for topic, text in sorted(entries, key=lambda entry: entry[0] == CHECKS):
        paragraphs.setdefault(topic, []).append(text)
    return {topic: " ".join(texts) for topic, texts in paragraphs.items()}
