"""Whole commands, start to exit, beside importing the libraries that any fit needs."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

from harness import Result, compared, main, race, timed

COLUMNS = "--features height,position --feedback feedback --response response --subject subject"


def run(quick: bool) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}

        def python(*words: str, **settings: str) -> None:
            options = {"cwd": folder, "env": environment | settings, "capture_output": True}
            subprocess.run([sys.executable, *words], check=True, **options)

        def fastproto(line: str, **settings: str) -> None:
            python("-m", "fastproto", *line.split(), **settings)

        fastproto("simulate --seed 1 --no-report --out one")
        fastproto("simulate --n 24 --blocks 38 --seed 1 --no-report --out many")
        imports = partial(python, "-c", "import numba, pandas, scipy.special")
        for name, line in {
            "--help": "--help",
            "fit of one subject, no report": f"fit one/trials.csv {COLUMNS} --no-report",
            "fit of 24 x 304 trials, with report": f"fit many/trials.csv {COLUMNS}",
        }.items():
            ours, peer = race(partial(fastproto, line), imports, repeats=1 if quick else 5)
            yield compared(f"{name} / imports", ours, peer)
        cold, warm = [], []
        for repeat in range(1 if quick else 3):
            empty = {"FASTPROTO_CACHE": os.path.join(folder, str(repeat)), "NUMBA_CACHE_DIR": ""}
            for seconds in (cold, warm):
                seconds.append(timed(partial(fastproto, "demo", **empty))[0])
        yield compared("demo, empty cache / compiled", cold, warm)


if __name__ == "__main__":
    main(run)
