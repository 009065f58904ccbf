"""Finding CmdStan, and compiling each program once into the user's cache."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from fastproto import locks
from fastproto.errors import InputError
from fastproto.files import atomic_path, cache_folder
from fastproto.models.stan.programs import Variant
from fastproto.parallel import watching

OLDEST_CMDSTAN = (2, 37)
_SUFFIX = ".exe" if os.name == "nt" else ""
_MAKES = ["mingw32-make", "make"] if os.name == "nt" else ["make"]
_CONDA_FOLDERS = ("bin/cmdstan", "Library/bin/cmdstan")  # the second is used on Windows
_CONDA_COMPILERS = ("*-conda-linux-gnu-c++", "*-apple-darwin*-clang++")
_BUILD_SECONDS = 600  # the longest wait for another process that compiles the same program
_MAKE_TARGET = re.compile(r"(\w:)?[\w/.~+@-]+")  # a path that make and its shell take unquoted
_INSTALL = (
    "Install it with `conda install -c conda-forge cmdstan` or, without conda, with "
    "`python -m cmdstanpy.install_cmdstan`, or set CMDSTAN to its folder. "
    "The other samplers need no compiler."
)

type StanProgram = str | os.PathLike[str] | Variant


def programs_folder() -> Path:
    """The Stan sources: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[2]
    return package / "stan" if (package / "stan").is_dir() else package.parent / "stan"


def find_cmdstan() -> Path:
    """``$CMDSTAN`` if set, or else the conda environment's, or else the newest in ~/.cmdstan."""
    if given := os.environ.get("CMDSTAN"):
        places = [Path(given)]
    else:
        prefixes = filter(None, [os.environ.get("CONDA_PREFIX"), sys.prefix])
        places = [Path(prefix, folder) for prefix in prefixes for folder in _CONDA_FOLDERS]
        installed = Path.home().glob(".cmdstan/cmdstan-*/makefile")
        places += sorted((x.parent for x in installed), key=_version, reverse=True)
    needed = ("makefile", f"bin/stanc{_SUFFIX}")
    found = [place for place in places if all((place / name).is_file() for name in needed)]
    for place in found:
        if _version(place) >= OLDEST_CMDSTAN:
            return place.resolve()
    if found:
        oldest, version = (".".join(map(str, x)) for x in (OLDEST_CMDSTAN, _version(found[0])))
        raise InputError(
            f"Stan needs CmdStan {oldest} or newer, and the one at {found[0]} is "
            f"{version or 'of no known version'}. {_INSTALL}"
        )
    where = f"at CMDSTAN={given}" if given else "on this machine"
    raise InputError(f"Stan needs CmdStan, and there is none {where}. {_INSTALL}")


def source_file(program: StanProgram) -> Path:
    """The path of a program, given as a path or as a name in stan/ with an optional suffix."""
    name = program.name if isinstance(program, Variant) else program
    source = Path(name)
    if source.name == str(name):
        source = programs_folder() / source.with_suffix(".stan")
    if not source.is_file():
        raise InputError(f"There is no Stan program at {source}.")
    return source


def executable(program: StanProgram, *, stanc_flags: Sequence[str] = ()) -> Path:
    """The compiled program, built first if it is missing or damaged, which takes a minute or two.

    The cache is keyed by the code with its includes and without its comments, and by the CmdStan
    in use.
    """
    cmdstan, source = find_cmdstan(), source_file(program)
    with TemporaryDirectory() as folder:
        Path(folder, "include").mkdir()
        for name, text in program.includes.items() if isinstance(program, Variant) else ():
            Path(folder, "include", name).write_text(text, "utf-8")
        includes = f"--include-paths={folder},{source.parent},{programs_folder()}"
        plain = ["--auto-format", "--canonicalize=includes,strip-comments"]
        code = run([cmdstan / "bin" / f"stanc{_SUFFIX}", includes, *plain, source])
    identity = [code.split(), *stanc_flags, cmdstan, _version(cmdstan)]
    key = hashlib.sha256(" ".join(map(str, identity)).encode()).hexdigest()[:16]
    target = cache_folder() / "stan" / f"{source.stem}-{key}{_SUFFIX}"
    if not _is_intact(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with watching(f"Compiling {source.name}"), ExitStack() as stack:
            with suppress(locks.LockedError):  # the lock only saves work, as a build is atomic
                stack.callback(
                    locks.acquire(Path(f"{target}.lock"), timeout=_BUILD_SECONDS).release
                )
            if not _is_intact(target):
                print(f"Compiling {source.name}, once: about two minutes.", file=sys.stderr)
                _build(cmdstan, code, stanc_flags, target)
                Path(f"{target}.sha256").write_bytes(_digest(target))
    return target


def _is_intact(binary: Path) -> bool:
    """Whether the file exists, and matches any checksum beside it."""
    checksum = Path(f"{binary}.sha256")
    return binary.exists() and (not checksum.exists() or checksum.read_bytes() == _digest(binary))


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def run(command: Sequence[str | Path]) -> str:
    """What a command printed. If it fails, the error quotes the end of its output."""
    done = subprocess.run(
        command, env=_environment(), capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode:
        output = (done.stderr or done.stdout).strip()[-2000:]
        raise InputError(f"{Path(command[0]).name} failed:\n{output}")
    return done.stdout


def _version(cmdstan: Path) -> tuple[int, ...]:
    text = (cmdstan / "makefile").read_text("utf-8", errors="replace")
    found = re.search(r"^CMDSTAN_VERSION := (\d+)\.(\d+)\.(\d+)", text, re.MULTILINE)
    return tuple(map(int, found.groups())) if found else ()


def _environment() -> dict[str, str]:
    """The environment variables for building and running Stan programs."""
    cmdstan, env = find_cmdstan(), dict(os.environ)
    folders = [cmdstan / "stan/lib/stan_math/lib/tbb"]  # Windows looks for tbb.dll on the PATH
    # conda-forge's CmdStan needs its own compiler, even if its environment is not activated.
    if compilers := [path for name in _CONDA_COMPILERS for path in cmdstan.parent.glob(name)]:
        env["CXX"] = str(compilers[0])
        folders.append(cmdstan.parent)
    return env | {"PATH": os.pathsep.join([*map(str, folders), env.get("PATH", "")])}


def _build(cmdstan: Path, code: str, stanc_flags: Sequence[str], target: Path) -> None:
    names = [os.environ["MAKE"]] if os.environ.get("MAKE") else _MAKES
    found = (shutil.which(name, path=_environment()["PATH"]) for name in names)
    if (make := next(filter(None, found), None)) is None:
        raise InputError(
            f"Compiling a Stan program needs {names[-1]} and a C++ compiler on the PATH. Install "
            "them: on Windows, with RTools."
        )
    with TemporaryDirectory(dir=_build_folder(cmdstan)) as folder, atomic_path(target) as scratch:
        built = Path(folder, f"program{_SUFFIX}")
        built.with_suffix(".stan").write_text(code, "utf-8")
        flags = [f"STANCFLAGS+={flag}" for flag in stanc_flags]
        run([make, "-C", cmdstan.as_posix(), *flags, built.as_posix()])
        shutil.copy(built, scratch)


def _build_folder(cmdstan: Path) -> Path:
    """A writable folder whose path has no spaces or other characters that are special to make."""
    from cmdstanpy.utils import windows_short_path

    for candidate in (gettempdir(), cache_folder(), cmdstan):
        if os.access(candidate, os.W_OK):
            folder = Path(windows_short_path(os.path.abspath(candidate)))
            if _MAKE_TARGET.fullmatch(folder.as_posix()):
                return folder
    raise InputError(
        f"Stan cannot compile in {gettempdir()}, because make does not accept spaces or "
        "punctuation in a path. Set the environment variable TMPDIR to a folder without them."
    )
