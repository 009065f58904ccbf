"""Whole commands, start to exit, beside importing the libraries that any fit needs."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import Result, main, race, ratios, timed

COLUMNS = "--features height,position --feedback feedback --response response --subject subject"


def run(quick: bool) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}

        def python(*words: str, **settings: str) -> None:
            options = {"cwd": folder, "env": environment | settings, "stdout": subprocess.DEVNULL}
            subprocess.run([sys.executable, *words], check=True, **options)

        def fastproto(line: str, **settings: str) -> None:
            python("-m", "fastproto", *line.split(), **settings)

        fastproto("simulate --seed 1 --no-report --out one")
        fastproto("simulate --n 24 --blocks 38 --seed 1 --no-report --out many")
        imports = partial(python, "-c", "import numba, pandas, scipy.special")
        for name, line, target in [
            ("--help", "--help", "under 0.3 s"),
            (
                "fit of one subject, no report",
                f"fit one/trials.csv {COLUMNS} --no-report",
                "under 2 s",
            ),
            ("fit of 24 x 304 trials, with report", f"fit many/trials.csv {COLUMNS}", "under 10 s"),
        ]:
            ours, peer = race(partial(fastproto, line), imports, repeats=1 if quick else 5)
            yield Result(
                f"{name}: time / imports", ratios(ours, peer), target, f"{np.median(ours):.2f} s"
            )
        if not quick:
            empty = {"FASTPROTO_CACHE": os.path.join(folder, "cache"), "NUMBA_CACHE_DIR": ""}
            cold, warm = (timed(partial(fastproto, "demo", **empty))[0] for _ in range(2))
            detail = f"{cold:.1f} s against {warm:.1f} s"
            yield Result("demo, empty cache / compiled", [cold / warm], "under 60 s", detail)


if __name__ == "__main__":
    main(run)
