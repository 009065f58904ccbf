"""A study on disk, as a manifest and Parquet chunks. See ``docs/reference/formats.md``."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastproto import locks
from fastproto.errors import InputError
from fastproto.files import MANIFEST, PARTIAL, REPORT, SUMMARY, atomic_path
from fastproto.models.fingerprints import same_fingerprint
from fastproto.models.specs import CLASS, IN_FORCE, NAME
from fastproto.studies.rounds import ReplicationColumns
from fastproto.studies.rounds.records import LAYOUT
from fastproto.studies.running.table import ReplicationTable

FORMAT_KEY, FORMAT_VERSION = "fastproto_study_format", 3

_ROUNDS, _LOCK = "rounds", ".study.lock"
_KEYS = ("kind", "n", "seed", "settings", "conditions", "columns", "versions")
_DISPLAY_NAMES = {NAME: "name", CLASS: "class", IN_FORCE: "priors"}  # in messages
_SUMMARISED = {  # settings that are too long to quote, by a pattern for their dotted names
    r"task\.own": "its trials differ",
    r"task\.(layout|phases\.\d+\.(stimuli|labels|covariances))": "its stimuli differ",
    r"task\.phases$": "its phases differ",
    r"fit\b": "its true values come from another fit, or from none",
    r"grid": "its true values differ",
}


class OccupiedError(InputError):
    """The folder holds something other than the requested study."""


class Folder:
    """The folder of a study. Constructing this object does not touch the disk."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"A study's folder must be a path; got {path!r}.")
        self.path = Path(path)

    def manifest(self) -> dict[str, Any] | None:
        """The stored record, or None if there is none."""
        file = self.path / MANIFEST
        if not file.exists():
            return None
        try:
            record: dict[str, Any] = json.loads(file.read_bytes())
            version = int(record[FORMAT_KEY])
        except (ValueError, KeyError, TypeError, IsADirectoryError):
            raise InputError(
                f"{file} is not the manifest of a fastproto study. Choose another folder."
            ) from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format {version}, and this fastproto reads up to "
                f"{FORMAT_VERSION}. Upgrade fastproto."
            )
        if missing := [key for key in _KEYS if key not in record]:
            raise InputError(f"{file} is damaged: it lacks {missing[0]}. Choose another folder.")
        return record

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Lock the folder against other writers."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"out must be a folder, and {self.path} is a file.")
        foreign = [name for name in (_ROUNDS, SUMMARY, REPORT) if (self.path / name).exists()]
        if self.manifest() is None and foreign:
            raise OccupiedError(
                f"{self.path} holds {foreign[0]}, which belongs to no study. Choose another folder."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = locks.acquire(self.path / _LOCK)
        except locks.LockedError as advice:
            raise OccupiedError(
                f"Another run is writing to {self.path}. Wait for it, or choose another folder. "
                f"{advice}"
            ) from None
        try:
            for abandoned in (self.path / _ROUNDS).glob(f".*{PARTIAL}"):
                abandoned.unlink()
            yield
        finally:
            lock.release()

    def discard(self) -> None:
        """Remove the study's replications, summary and report."""
        for path in [*self.chunks(), self.path / SUMMARY, self.path / REPORT]:
            path.unlink(missing_ok=True)

    def write_manifest(self, record: dict[str, Any]) -> None:
        with atomic_path(self.path / MANIFEST) as scratch:
            scratch.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")

    def write(self, condition: int, start: int, columns: ReplicationColumns) -> None:
        count = len(columns["error"])
        table = {"condition": np.full(count, condition), "round": np.arange(start, start + count)}
        table |= {name: x.astype(float) for name, x in columns.items() if name != "error"}
        table["error"] = pa.array(columns["error"], pa.string())
        with atomic_path(self.path / _ROUNDS / f"{condition:04}-{start:09}.parquet") as scratch:
            pq.write_table(
                pa.table(table), scratch, use_dictionary=["condition"], write_page_checksum=True
            )

    def chunks(self) -> list[Path]:
        return sorted((self.path / _ROUNDS).glob("[0-9]*-[0-9]*.parquet"))

    def stored_n(self) -> int:
        """The smallest n that includes every stored replication."""
        last = {file.name.partition("-")[0]: file for file in self.chunks()}
        ends = [0]
        for file in last.values():
            with _reading(file) as columns:
                ends.append(int(columns["round"][-1]) + 1)
        return max(ends)

    def read_into(self, table: ReplicationTable) -> None:
        for file in self.chunks():
            with _reading(file) as columns:
                table.put(int(columns["condition"][0]), int(columns["round"][0]), columns)

    def require_same(self, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
        """Raise an error that lists the differences if the stored settings or code differ."""
        parts = ["kind"] if stored["kind"] != wanted["kind"] else ["seed", "settings"]
        found = [x for key in parts for x in _differences(key, stored[key], wanted[key])]
        if not found and set(stored["columns"]) != set(wanted["columns"]):
            found = ["it stores other columns"]
        found = found or [
            f"the code of its {name} has changed, and now computes something else"
            for name, probed in stored.get("fingerprints", {}).items()
            if not same_fingerprint(probed, wanted["fingerprints"][name])
        ]
        if found:
            self.refuse("; ".join(list(dict.fromkeys(found))[:6]))

    def refuse(self, reason: str) -> NoReturn:
        raise OccupiedError(
            f"{self.path} holds a different study: {reason}. Name another folder with out=, or "
            "replace it with overwrite=True."
        )


@contextmanager
def _reading(file: Path) -> Iterator[ReplicationColumns]:
    """Read a chunk's columns. A missing column is reported as damage too."""
    try:
        with pq.ParquetFile(file, page_checksum_verification=True) as parquet:
            rows = parquet.read(use_threads=False)
        yield {name: rows[name].to_numpy() for name in rows.column_names}
    except (OSError, ValueError, LookupError) as error:
        raise InputError(
            f"{file} is damaged ({error}). Delete it and run the study again, which redoes only "
            "those replications."
        ) from error


def _differences(name: str, stored: Any, wanted: Any) -> Iterator[str]:
    if name == "task.phases" and stored and wanted and len(stored) == len(wanted):
        stored, wanted = dict(enumerate(stored, 1)), dict(enumerate(wanted, 1))
    if isinstance(stored, dict) and isinstance(wanted, dict):
        for key in wanted | stored:
            if NAME not in wanted or key not in ("priors", LAYOUT):  # other keys cover these
                inner = f"{name}.{_DISPLAY_NAMES.get(key, key)}".removeprefix("settings.")
                yield from _differences(inner, stored.get(key), wanted.get(key))
    elif stored != wanted:
        quoted = f"{name} is {stored!r:.120} there and {wanted!r:.120} here"
        yield next(
            (words for pattern, words in _SUMMARISED.items() if re.match(pattern, name)), quoted
        )
