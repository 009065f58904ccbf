"""The manual's examples run, and its links and names exist."""

import re
import shlex
from pathlib import Path

import pytest

import fastproto as fp
from fastproto.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name(page):
    return page.name


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for i, (language, code) in enumerate(BLOCK.findall(page.read_text())):
        if language == "python":  # from a file, where a step learner's source can be read
            (script := tmp_path / f"example_{i}.py").write_text(code, encoding="utf-8")
            exec(compile(code, script, "exec"), namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("fastproto "):
                assert main(shlex.split(line, comments=True)[1:]) == 0, line


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_public_name_is_documented():
    text = (ROOT / "docs" / "api.md").read_text() + (ROOT / "docs" / "reports.md").read_text()
    assert [name for name in fp.__all__ if not re.search(rf"`(fp\.)?{name}\b", text)] == []


def test_every_public_docstring_shows_a_call():
    members = {name: getattr(fp, name) for name in fp.__all__}
    lacking = [name for name, x in members.items() if not re.search(r"fp\.\w+", x.__doc__)]
    assert lacking == ["ConvergenceWarning", "InputError", "SlowLearnerWarning"]
