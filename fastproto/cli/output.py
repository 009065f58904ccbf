"""The folder that a command writes, and what it prints."""

import os
from argparse import Namespace
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

import fastproto as fp
from fastproto.cli.inputs import given
from fastproto.cli.spelling import as_flags
from fastproto.data.export import write_csv
from fastproto.data.trials import CAUTION
from fastproto.errors import InputError
from fastproto.files import MANIFEST, REPORT, SUMMARY, staging_folder
from fastproto.parallel import LOG

_SHOWN_ROWS = 24


class Output:
    """Checks the folder before any work is done, and writes to it once the work has succeeded.

    Args:
        names: the files that the command may write, besides the summary and the report.
        study: the folder, if it is a study's, which guards itself.
    """

    def __init__(self, args: Namespace, *names: str, study: Path | None = None) -> None:
        self.args, self.names = args, [SUMMARY, *names, REPORT]
        self.folder = study or next(x for x in folders(args) if _is_free(x, args))
        nearest = next(p for p in (self.folder, *self.folder.absolute().parents) if p.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(
                f"{nearest} is not a folder that can be written. Choose another --out."
            )
        if study:
            return
        if (self.folder / MANIFEST).exists():
            raise InputError(f"{self.folder} holds a study. Choose another --out.")
        inputs = [*getattr(args, "files", ()), *given(args, "stimuli").values()]
        for path in (self.folder, *(self.folder / name for name in self.names)):
            if path.exists() and any(os.path.exists(x) and path.samefile(x) for x in inputs):
                raise InputError(
                    f"{path} is an input, and would be replaced. Choose another --out."
                )
            if path != self.folder and path.exists() and "overwrite" not in args:
                raise InputError(f"{path} exists. Choose another --out, or add --overwrite.")

    def write(self, summary: pd.DataFrame, files: dict[str, Any], report: Any, **page: Any) -> None:
        """Write the tables and fits in `files`, and the page of any results in `report`."""
        written = {SUMMARY: summary, **files}
        with staging_folder(self.folder) as staged:  # no older file goes until all are whole
            for name, content in written.items():
                if isinstance(content, pd.DataFrame):
                    write_csv(content, staged / name)
                else:
                    content.save(staged / name)
        for name in self.names:  # nothing of an older result may pass as part of this one
            if name not in written:
                (self.folder / name).unlink(missing_ok=True)
        print(f"Wrote {', '.join(written)} in {self.folder}", flush=True)
        if report is not None and "no_report" not in self.args:
            LOG.info("Writing the report; --no-report skips it.")
            page |= {"title": f"fastproto {self.args.command}", "command": self.args.line}
            fp.write_report(report, self.folder / REPORT, **page, **given(self.args, "workers"))
            print(f"Wrote {self.folder / REPORT}")


def folders(args: Namespace) -> Iterator[Path]:
    """Those to try: ``--out`` alone, or else ``fastproto-COMMAND`` and then the same, numbered."""
    if "out" in args:
        yield Path(args.out)
        return
    for i in count(1):
        if not (path := Path(f"fastproto-{args.command}" + f"-{i}" * (i > 1))).is_file():
            yield path


def _is_free(folder: Path, args: Namespace) -> bool:
    return "out" in args or "overwrite" in args or not folder.exists()


def caution(args: Namespace, text: str) -> None:
    print(CAUTION + as_flags(text, args.flags), flush=True)


def show(table: pd.DataFrame, verdict: str = "") -> None:
    """Print the start of a table, then the verdict."""
    head = table.head(_SHOWN_ROWS).map(_cell)
    lines = [head.to_string(index=False)] if len(table) else []
    if len(table) > len(head):
        lines.append(f"... and {len(table) - len(head):,} more rows in {SUMMARY}")
    print("\n".join(lines), *[verdict] * bool(verdict), sep="\n\n", end="\n\n", flush=True)


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"
    return str(value)
