"""Reading a report back, as a browser would."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import fastproto as fp


class Page(HTMLParser):
    """A report's tags, its text by section, its verdict, and the text of each figure."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.sections, self.figures, self.statuses = set(), [], {}, [], []
        self.size, self._open = path.stat().st_size, []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.tags.add(tag)
        self.links += [attrs[name] for name in ("src", "href") if name in attrs]
        if tag == "section":
            self._open = self.sections[attrs["id"]] = []
        if attrs.get("class", "").startswith("status "):
            self.statuses.append(attrs["class"].split()[1])
        if tag == "img":
            image = ElementTree.fromstring(base64.b64decode(attrs["src"].split(",")[1]))
            self.figures.append([node.text for node in image.findall(".//{*}text")])

    def handle_data(self, data):
        if data.strip():
            self._open.append(data.strip())

    def text(self, section=None):
        parts = self.sections.values() if section is None else [self.sections[section]]
        return " ".join(piece for part in parts for piece in part)

    def status(self, topic):
        pieces = self.sections["verdict"]
        return pieces[pieces.index(f"{topic}.") - 1]


def report(results, folder, **options):
    return Page(fp.write_report(results, folder / "report.html", overwrite=True, **options))
