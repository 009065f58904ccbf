"""Reading a million rows, and a wide file for each subject, beside `pandas.read_csv`."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from harness import Result, compared, cores, main, race
from pyarrow import csv

import fastproto as fp

TRIALS = 250  # of each subject

read = partial(
    fp.read_trials,
    features=["x", "y"],
    feedback="cat",
    response="resp",
    subject="subject",
    trial="trial",
    confidence="confidence",
    rt="rt",
)


def study(rows: int) -> pd.DataFrame:
    """The costly case: every stimulus and time is distinct, and some responses are missed."""
    rng = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "subject": np.arange(rows) // TRIALS,
            "trial": np.arange(rows) % TRIALS,
            "x": rng.normal(50, 10, rows),
            "y": rng.normal(50, 10, rows),
            "cat": rng.choice(["A", "B"], rows),
            "resp": rng.choice(["A", "B", "NA"], rows, p=[0.49, 0.49, 0.02]),
            "confidence": rng.integers(1, 5, rows),
            "rt": rng.lognormal(size=rows),
        }
    )


def saved(frame: pd.DataFrame, path: Path) -> Path:
    csv.write_csv(
        pa.table(frame.reset_index(drop=True)), path, csv.WriteOptions(quoting_style="none")
    )
    return path


def wide_files(folder: str, count: int) -> list[Path]:
    """A file for each subject, as PsychoPy writes them: many unused columns, and quoted commas."""
    rng, paths = np.random.default_rng(1), []
    for subject, own in study(count * TRIALS).groupby("subject"):
        unused = {f"routine{i}.started": rng.random(TRIALS) for i in range(40)}
        unused |= {f"routine{i}.stopped": "None" for i in range(10)}
        paths.append(Path(folder, f"{subject}.csv"))
        own.assign(**unused, prompt="A, or B?", position="[0, 0.5]").to_csv(paths[-1], index=False)
    return paths


def run(quick: bool) -> Iterator[Result]:
    rows, repeats = (20_000, 1) if quick else (1_000_000, 5)
    frame = study(rows)
    with tempfile.TemporaryDirectory() as folder, cores(1):
        plain = saved(frame, Path(folder, "plain.csv"))
        shuffled = saved(frame.sample(frac=1, random_state=1), Path(folder, "shuffled.csv"))
        tenth = saved(frame.head(rows // 10), Path(folder, "tenth.csv"))
        peer, ours, unsorted, small = race(
            partial(pd.read_csv, plain),
            *(partial(read, path) for path in (plain, shuffled, tenth)),
            repeats=repeats,
        )
        paths = wide_files(folder, 3 if quick else 60)
        joined, wide = race(
            lambda: pd.concat(map(pd.read_csv, paths)), partial(read, paths), repeats=repeats
        )
    yield compared(f"read_trials / read_csv, {rows:,} rows", ours, peer)
    yield compared("the same, shuffled", unsorted, peer)
    yield compared("read_trials, ten times the rows", ours, small)
    yield compared(f"read_trials / read_csv, {len(paths)} files of 60 columns", wide, joined)


if __name__ == "__main__":
    main(run)
