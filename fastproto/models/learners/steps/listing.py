"""Generated code, line by line, with the user's line behind each."""

import ast

from fastproto.models.learners.steps.source import Routine


class Listing:
    """Functions of a generated module.

    Attributes:
        lines: the code, each line with the user's that it came from, quoted.
        sites: the user's lines at which an index may be out of range.
    """

    def __init__(self, sites: list[str] | None = None) -> None:
        self.lines: list[tuple[str, str]] = []
        self.sites = [""] if sites is None else sites

    def add(self, depth: int, code: str, routine: Routine, node: ast.AST) -> None:
        self.lines.append(("    " * depth + code, routine.quote(node)))

    def site(self, routine: Routine, node: ast.AST) -> int:
        if (line := routine.quote(node)) not in self.sites:
            self.sites.append(line)
        return self.sites.index(line)
