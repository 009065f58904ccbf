"""Locking a command's output folder, and replacing its files atomically."""

import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from shutil import rmtree
from uuid import uuid4

from fastproto import locks
from fastproto.errors import InputError
from fastproto.files import PARTIAL

CONTENTS = ".fastproto-files"  # lists the files of the result, one per line
_LOCK = ".fastproto.lock"


class FolderInUseError(InputError):
    """Another command is using the folder."""


@contextmanager
def locked(folder: Path, *, new: bool) -> Iterator[None]:
    """Lock a folder against other commands. With `new`, it must not exist yet.

    The operating system releases the lock if the process dies. Any folders that were created here
    are removed on exit if they are still empty.
    """
    lineage = [folder.absolute(), *folder.absolute().parents]
    nearest = next(path for path in lineage if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that can be written. Choose another --out.")
    taken = f"Another command is writing to {folder}. Wait for it, or choose another --out."
    try:
        folder.mkdir(parents=True, exist_ok=not new)
        lock = locks.acquire(folder / _LOCK)
    except FileExistsError:
        raise FolderInUseError(taken) from None
    except locks.LockedError as advice:
        raise FolderInUseError(f"{taken} {advice}") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes it on release instead
            (folder / _LOCK).unlink()
        lock.release()
        with suppress(OSError):
            for made in lineage[: lineage.index(nearest)]:
                made.rmdir()


def recorded(folder: Path) -> set[str]:
    """The files that earlier commands wrote in a folder, and that are still there."""
    if not (folder / CONTENTS).is_file():
        return set()
    names = (folder / CONTENTS).read_text(encoding="utf-8", errors="replace").splitlines()
    return {path.name for path in folder.iterdir() if path.is_file()} & set(names)


@contextmanager
def replacing(folder: Path, older: Collection[str]) -> Iterator[Path]:
    """Yield a staging folder. If the block succeeds, its files replace the `older` ones.

    If an older file cannot be moved, as when it is open in Excel, the replacement is rolled back
    and the new files are kept in a subfolder.
    """
    staged = _scratch_folder(folder)
    try:
        yield staged
    except BaseException:
        rmtree(staged, ignore_errors=True)
        raise
    new = sorted(path.name for path in staged.iterdir())
    aside = _scratch_folder(folder)
    moves = [(folder / x, aside / x) for x in sorted({*older, *new}) if (folder / x).exists()]
    try:
        with ExitStack() as undo:
            for source, target in moves + [(staged / name, folder / name) for name in new]:
                source.replace(target)
                undo.callback(target.replace, source)
            undo.pop_all()
    except OSError as error:
        aside.rmdir()
        kept = staged.rename(folder / f"new-{staged.stem[1:]}")
        raise InputError(
            f"The result in {folder} could not be replaced ({error}), and is as it was. "
            f"The new one is in {kept}."
        ) from error
    rmtree(aside, ignore_errors=True)
    staged.rmdir()


def _scratch_folder(parent: Path) -> Path:
    """A hidden folder that inherits its permissions.

    One from `tempfile` is private to its owner. On Windows, files keep that access list when they
    are moved out, so colleagues could not open results on a shared drive.
    """
    folder = parent / f".{uuid4().hex[:8]}{PARTIAL}"
    folder.mkdir()
    return folder
