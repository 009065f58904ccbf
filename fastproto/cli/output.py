"""Choosing a command's output folder, and writing its results there."""

import glob
import os
import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

import fastproto as fp
from fastproto.cli.folder import CONTENTS, FolderInUseError, locked, recorded, replacing
from fastproto.cli.inputs import given
from fastproto.data.export import write_csv
from fastproto.errors import InputError
from fastproto.files import MANIFEST, REPORT, SUMMARY
from fastproto.parallel import LOG

# In a folder without a list of its files, these could be a command's output or the user's own.
_AMBIGUOUS_OWNER = re.compile(r".*\.nc|(convergence|lfo|regressors|pointwise|recovery)\.csv")


class Output:
    """A locked output folder. It is validated before the work, and written once that succeeds.

    Args:
        names: the files that the command may write, besides the summary and the report.
    """

    def __init__(self, args: Namespace, folder: Path, *names: str) -> None:
        self.args = args
        self.folder = folder
        self.names = {SUMMARY, REPORT, *names}

    def require_free(self, *more: str) -> None:
        """Refuse to replace an input, a study or, without ``--overwrite``, any result."""
        folder, overwrite = self.folder, "overwrite" in self.args
        self.names.update(more)
        if (folder / MANIFEST).exists():
            raise InputError(f"{folder} holds a study. Choose another --out.")
        self.require_apart_from_inputs()
        for path in (folder / name for name in sorted(self.names)):
            if path.is_dir():
                raise InputError(f"{path} is a folder, where a file must go. Choose another --out.")
            if path.exists() and not overwrite:
                raise InputError(f"{path} exists. Choose another --out, or add --overwrite.")
        if (folder / SUMMARY).exists() and not (folder / CONTENTS).exists():
            for path in sorted(folder.iterdir()):
                ours = path.name in self.names or self._is_input(path)
                if not ours and _AMBIGUOUS_OWNER.fullmatch(path.name):
                    raise InputError(
                        f"{path} would be left beside a result that it does not belong to. Move it "
                        "away, or choose another --out."
                    )

    def require_apart_from_inputs(self) -> None:
        """Refuse to write over a file or saved fit that the command reads."""
        for path in (self.folder, *(self.folder / name for name in sorted(self.names))):
            if self._is_input(path):
                raise InputError(
                    f"{path} is an input, and would be replaced. Choose another --out."
                )

    def _is_input(self, path: Path) -> bool:
        inputs = [*getattr(self.args, "files", ())]
        inputs += given(self.args, "stimuli", "subject_table", "scale", "on").values()
        names = [os.path.expanduser(name) for name in inputs]
        files = (file for name in names for file in [name, *glob.glob(name)])
        return path.exists() and any(os.path.exists(x) and path.samefile(x) for x in files)

    def write(self, files: dict[str, Any], report: Any = None, **page: Any) -> None:
        """Write the tables, fits and texts in `files`, and then an HTML report of `report`."""
        earlier = recorded(self.folder)
        older = self.names | (earlier if "overwrite" in self.args else set())
        older = {name for name in older if not self._is_input(self.folder / name)}
        with replacing(self.folder, older) as staged:
            listed = "".join(f"{x}\n" for x in sorted({*files, REPORT} | (earlier - older)))
            for name, content in (files | {CONTENTS: listed}).items():
                if isinstance(content, str):
                    (staged / name).write_text(content, encoding="utf-8")
                elif isinstance(content, pd.DataFrame):
                    write_csv(content, staged / name)
                else:
                    content.save(staged / name)
        if files:
            print(f"Wrote {', '.join(files)} in {self.folder}", flush=True)
        if report is not None and "no_report" not in self.args:
            LOG.info(
                "Writing the report; --no-report skips it." if files else "Writing the report."
            )
            page = {"title": f"fastproto {self.args.command}", "command": self.args.line} | page
            page |= given(self.args, "workers", "by")
            fp.write_report(report, self.folder / REPORT, **page)
            print(f"Wrote {self.folder / REPORT}")


@contextmanager
def output_for(args: Namespace, *names: str) -> Iterator[Output]:
    """The `Output` of any command but a study. Without ``--out``, its folder is a new one."""
    new = not given(args, "out", "overwrite")
    with ExitStack() as claim:
        for folder in folders(args):
            try:
                claim.enter_context(locked(folder, new=new))
                break
            except FolderInUseError:
                if not new:
                    raise
        output = Output(args, folder, *names)
        output.require_free()
        yield output


def folders(args: Namespace) -> Iterator[Path]:
    """Candidate folders: ``--out``, or else ``fastproto-COMMAND`` with increasing numbers."""
    if "out" in args:
        yield Path(args.out)
        return
    for i in count(1):
        suffix = f"-{i}" if i > 1 else ""
        if not (path := Path(f"fastproto-{args.command}{suffix}")).is_file():
            yield path
