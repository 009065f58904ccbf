"""Finding CmdStan, and compiling each program once into the user's cache."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from fastproto.errors import InputError
from fastproto.files import atomic_path, cache_folder

_SUFFIX = ".exe" if os.name == "nt" else ""
_CONDA_COMPILERS = ("*-conda-linux-gnu-c++", "*-apple-darwin*-clang++")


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
        places = [Path(prefix, "bin", "cmdstan") for prefix in prefixes]
        places += sorted(Path.home().glob(".cmdstan/cmdstan-*"), key=_release, reverse=True)
    for place in places:
        if (place / "bin" / f"stanc{_SUFFIX}").is_file():
            return place.resolve()
    where = f"at CMDSTAN={given}" if given else "on this machine"
    raise InputError(
        f"Stan needs CmdStan, and there is none {where}. Install it with "
        "`conda install -c conda-forge cmdstan` or, without conda, with "
        "`python -m cmdstanpy.install_cmdstan`, or set CMDSTAN to its folder. "
        "The other samplers need no compiler."
    )


def executable(program: str | os.PathLike[str], *, stanc_flags: Sequence[str] = ()) -> Path:
    """The compiled program, built first if need be, which takes a minute or two.

    `program` is the name of a file in stan/, with or without ``.stan``, or a path. The cache is
    keyed by the code with its includes and without its comments, and by the CmdStan in use.
    """
    cmdstan = find_cmdstan()
    source = Path(program)
    if source.name == str(program):
        source = programs_folder() / source.with_suffix(".stan")
    if not source.is_file():
        raise InputError(f"There is no Stan program at {source}.")
    stanc = cmdstan / "bin" / f"stanc{_SUFFIX}"
    includes = f"--include-paths={source.parent},{programs_folder()}"
    code = run([stanc, includes, "--auto-format", "--canonicalize=includes,strip-comments", source])
    identity = [*code.split(), *stanc_flags, str(cmdstan), _version(stanc)]
    key = hashlib.sha256(" ".join(identity).encode()).hexdigest()[:16]
    target = cache_folder() / "stan" / f"{source.stem}-{key}{_SUFFIX}"
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if not target.exists():
                print(f"Compiling {source.name}, once: about two minutes.", file=sys.stderr)
                _build(cmdstan, code, stanc_flags, target)
    return target


def run(command: Sequence[str | Path], *, env: dict[str, str] | None = None) -> str:
    """What a command printed. If it fails, the error ends with its last words."""
    done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode:
        words = (done.stderr or done.stdout).strip()[-2000:]
        raise InputError(f"{Path(command[0]).name} failed:\n{words}")
    return done.stdout


def _release(folder: Path) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", folder.name)]


@cache
def _version(stanc: Path) -> str:
    return run([stanc, "--version"])


def _build(cmdstan: Path, code: str, stanc_flags: Sequence[str], target: Path) -> None:
    env = dict(os.environ)
    # conda-forge's build links only with the compiler beside it, activated or not.
    if compilers := [path for name in _CONDA_COMPILERS for path in cmdstan.parent.glob(name)]:
        env["CXX"] = str(compilers[0])
        env["PATH"] = os.pathsep.join([str(cmdstan.parent), env.get("PATH", "")])
    make = shutil.which(env.get("MAKE", "make"), path=env.get("PATH"))
    if make is None:
        raise InputError("Compiling a Stan program needs make and a C++ compiler. Install them.")
    # Not in the cache folder, whose path may hold a space, which make cannot take.
    with TemporaryDirectory() as folder, atomic_path(target) as scratch:
        built = Path(folder, f"program{_SUFFIX}")
        built.with_suffix(".stan").write_text(code)
        flags = [f"STANCFLAGS+={flag}" for flag in stanc_flags]
        run([make, "-C", cmdstan, *flags, built.as_posix()], env=env)
        shutil.copy(built, scratch)
