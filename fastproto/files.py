"""The names of result files, the location of the cache, and atomic writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import platformdirs

SUMMARY, REPORT, FIT, MANIFEST = "summary.csv", "report.html", "fit.nc", "study.json"
PARTIAL = ".partial"  # the suffix of a temporary file or folder that is still being written


def cache_folder() -> Path:
    """Where compiled code is kept: ``$FASTPROTO_CACHE``, or the platform's cache folder."""
    return Path(os.environ.get("FASTPROTO_CACHE") or platformdirs.user_cache_dir("fastproto"))


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces it only if the block succeeds."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid4().hex}{PARTIAL}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
