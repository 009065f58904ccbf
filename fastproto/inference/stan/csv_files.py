"""Reading the CSV files of Stan's NUTS, as CmdStan, cmdstanr, cmdstanpy and rstan write them."""

import glob
import io
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fastproto.data.cells import listing
from fastproto.errors import InputError
from fastproto.inference.posterior import CHAINS

type Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_LEAST_DRAWS = 100
_USUAL_FIGURES = 6  # the default, if a file does not state it
_REFERENCE = re.compile(r"(\w+)(?:\[([\d:, ]*)\]|((?:\.\d+)+))?")


@dataclass(frozen=True, eq=False)
class StanOutput:
    """The S draws after the warm-up, one chain after another.

    Attributes:
        variables: [S, ...] of each, with the shape that it has in Stan.
        energy: [CHAINS, S / CHAINS], however many chains there were.
        figures: the significant figures to which numbers were written.
        seconds: the time of all chains together, NaN if a file does not say.
    """

    variables: dict[str, np.ndarray]
    energy: np.ndarray
    divergences: int
    figures: int
    seconds: float

    def get(self, reference: str) -> np.ndarray:
        """The draws [S, ...] of a variable, or of a part such as ``theta.2`` or ``theta[:,2]``."""
        found = _REFERENCE.fullmatch(str(reference).strip())
        if found is None or found[1] not in self.variables:
            raise InputError(f"The Stan output has no {reference!r}. It has: {self.names}.")
        name, bracketed, dotted = found.groups()
        places = bracketed.split(",") if bracketed else (dotted or "").split(".")[1:]
        x = self.variables[name]
        try:
            index = [slice(None) if at.strip() in ("", ":") else int(at) - 1 for at in places]
            if -1 not in index:
                return x[:, *index]
        except (IndexError, ValueError):
            pass
        raise InputError(
            f"The Stan output has no {reference!r}: {name} has the sizes {list(x.shape[1:])}, and "
            "an index is a number from 1, or a colon."
        )

    @property
    def names(self) -> str:
        return listing([name for name in self.variables if not name.endswith("__")], 40)


def read_output(files: Files) -> StanOutput:
    """Read one file for each chain: a pattern, a folder, a file, or a list of those."""
    paths = _paths(files)
    tables, comments = zip(*map(_read_chain, paths), strict=True)
    for path, table in zip(paths, tables, strict=True):
        if not table.columns.equals(tables[0].columns):
            raise InputError(
                f"{paths[0]} and {path} hold different variables, so they are not chains of one "
                "fit. Give the files of one fit as stan_output."
            )
        if len(table) != len(tables[0]):
            raise InputError(
                f"{paths[0]} has {len(tables[0]):,} draws and {path} has {len(table):,}. Give "
                "stan_output the finished chains of one fit."
            )
    # Drop the last few draws, so that the rest divide evenly into CHAINS chains.
    steps = len(tables[0]) - len(tables[0]) % CHAINS
    if steps * len(tables) < _LEAST_DRAWS:
        raise InputError(
            f"stan_output needs {_LEAST_DRAWS} draws or more after the warm-up; got "
            f"{len(tables[0]) * len(tables)}."
        )
    variables = _variables(pd.concat(table.tail(steps) for table in tables))
    return StanOutput(
        variables=variables,
        energy=variables["energy__"].reshape(CHAINS, -1),
        divergences=int(sum(table["divergent__"].sum() for table in tables)),
        figures=int(min(_number(r"sig_figs\s*=\s*(\d+)", x, _USUAL_FIGURES) for x in comments)),
        seconds=sum(_number(r"([\d.e+-]+) seconds \(Total\)", x, math.nan) for x in comments),
    )


def _paths(files: Files) -> list[Path]:
    names: Any = files if isinstance(files, list | tuple) else [files]
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise InputError(
            "stan_output must name CmdStan's CSV files, as a pattern, a folder or a list; got "
            f"{type(files).__name__}. From cmdstanpy, give fit.csv_files."
        )
    paths: list[Path] = []
    for name in names:
        path = Path(name).expanduser()
        found = (
            [path] if path.is_file() else [*path.glob("*.csv"), *map(Path, glob.glob(str(path)))]
        )
        if not (found := sorted(x for x in found if x.is_file())):
            raise InputError(f"stan_output matches no CSV file: {name}.")
        paths += found
    return list({path.resolve(): path for path in paths}.values())


def _read_chain(path: Path) -> tuple[pd.DataFrame, str]:
    """The draws after the warm-up, and the comments."""
    lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    comments = "\n".join(line for line in lines if line.startswith("#"))
    header, *rows = [line for line in lines if line and not line.startswith("#")] or [""]
    if not {"energy__", "divergent__"} <= set(header.replace('"', "").split(",")):
        raise InputError(
            f"{path} is not the output of Stan's NUTS sampler, which has the columns energy__ and "
            "divergent__. Give stan_output the CSV files of `sample`, and no others."
        )
    if re.search(r"save_warmup\s*=\s*(1|true)", comments):
        warmup = _number(r"\b(?:num_)?warmup\s*=\s*(\d+)", comments, 0)
        rows = rows[math.ceil(warmup / _number(r"\bthin\s*=\s*(\d+)", comments, 1)) :]
    if any(row.count(",") != header.count(",") for row in rows):
        raise InputError(f"{path} has a row that is cut short. Did that chain finish?")
    try:
        return pd.read_csv(io.StringIO("\n".join([header, *rows])), dtype=float), comments
    except ValueError as error:
        raise InputError(f"{path} holds something other than numbers: {error}.") from None


def _number(pattern: str, text: str, otherwise: float) -> float:
    return float(found[1]) if (found := re.search(pattern, text)) else otherwise


def _variables(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Gather columns such as ``w.3.1`` into arrays, omitting tuples and complex numbers."""
    places: dict[str, dict[int, list[int]]] = {}
    for column, label in enumerate(table.columns):
        if re.fullmatch(r"\w+(\.[1-9]\d*)*", label):
            name, *index = label.split(".")
            places.setdefault(name, {})[column] = [int(i) - 1 for i in index]
    numbers, variables = table.to_numpy(), {}
    for name, own in places.items():
        indices = np.array(list(own.values()), int)
        x = variables[name] = np.full((len(table), *indices.max(axis=0) + 1), np.nan)
        x[:, *indices.T] = numbers[:, list(own)] if indices.size else numbers[:, min(own)]
    return variables
