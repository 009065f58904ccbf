"""Running a compiled Stan program: Pathfinder for initial values, and then NUTS."""

import logging
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fastproto.errors import InputError
from fastproto.inference.posterior import CHAINS
from fastproto.parallel import watching

_ROUTINE_OUTPUT = re.compile(r"\s*(\w*$|\w+ = |(Chain \S+ )?Iteration:|.* seconds\b|Adjust your)")

type Starts = list[dict[str, np.ndarray]]


def run_chains(
    program: Path,
    data: Mapping[str, Any],
    rng: np.random.Generator,
    draws: int,
    *,
    workers: int = 1,
    warmup: int = 500,
    acceptance: float = 0.8,
    thin: int = 1,
    origins: Starts | None = None,
    label: str = "Sampling with Stan",
) -> dict[str, np.ndarray]:
    """Sample ``[CHAINS, draws / CHAINS, ...]`` of each variable, thinned by `thin`.

    ``divergences``, a count, and ``energy[CHAINS, steps]`` cover every step after the warm-up.
    `workers` chains run at a time, which does not change the draws. Each path of Pathfinder sets
    out from one of the `origins`, or else from Stan's random values. `label` names the progress.
    """
    from cmdstanpy import CmdStanModel, write_stan_json

    seed = int(rng.integers(1, 2**31))
    total = CHAINS * warmup + draws * thin
    with (
        _quiet(),
        TemporaryDirectory() as folder,
        watching(label, total, _StepCounter(chains := Path(folder, "chains"))),
    ):
        path = str(Path(folder, "data.json"))
        write_stan_json(path, data)
        model = CmdStanModel(exe_file=program)
        try:
            result = model.sample(
                path,
                chains=CHAINS,
                parallel_chains=min(workers, CHAINS),
                seed=seed,
                inits=_starts(model, path, seed, folder, origins) or origins,
                iter_warmup=warmup,
                iter_sampling=draws // CHAINS * thin,
                adapt_delta=acceptance,
                sig_figs=12,
                save_warmup=True,  # so that its steps can be counted
                output_dir=chains,
                show_progress=False,
            )
        except RuntimeError as error:
            output = _console_errors(chains) or str(error)[:600]
            raise InputError(f"Stan could not sample this model. It said:\n{output}") from error
        # Unlike the model's variables, these include the warm-up.
        steps = {name: x[warmup:] for name, x in result.method_variables().items()}
        found = {
            name: flat.reshape(CHAINS, draws // CHAINS * thin, *flat.shape[1:])[:, ::thin]
            for name, flat in result.stan_variables().items()
        }
        return found | {"divergences": steps["divergent__"].sum(), "energy": steps["energy__"].T}


def _console_errors(folder: Path) -> str:
    """The last distinct lines of the chains' consoles, without their settings and progress.

    cmdstanpy reports only lines that begin with "Error" or "Exception". That leaves out the usual
    causes, such as a gradient that is not finite.
    """
    lines = [
        line.strip()
        for path in sorted(folder.glob("*.txt"))
        for line in path.read_text("utf-8", errors="replace").splitlines()
        if not _ROUTINE_OUTPUT.match(line)
    ]
    return "\n".join(list(dict.fromkeys(lines))[-12:])


class _StepCounter:
    """Counts the rows that the chains have written to a folder, reading each byte once."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.steps = folder, 0
        self.offsets: dict[Path, int] = {}

    def __call__(self) -> int:
        for path in self.folder.glob("*.csv"):
            with path.open("rb") as file:
                file.seek(self.offsets.setdefault(path, 0))
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    self.offsets[path] += len(line)
                    self.steps += not line.startswith((b"#", b"lp__"))
        return self.steps


def _starts(model: Any, data: str, seed: int, folder: str, origins: Starts | None) -> Starts | None:
    """One draw from each of `CHAINS` paths, or None if a path fails.

    Pathfinder's resampling could start every chain in one mode, and R-hat would then miss the
    others.
    """
    try:
        paths = model.pathfinder(
            data,
            seed=seed,
            inits=origins,
            num_paths=CHAINS,
            num_single_draws=1,
            num_elbo_draws=5,
            max_lbfgs_iters=100,
            psis_resample=False,
            output_dir=folder,
        )
    except RuntimeError:
        return None
    return paths.create_inits(seed, CHAINS) if len(paths.draws()) >= CHAINS else None


@contextmanager
def _quiet() -> Iterator[None]:
    """Drop what cmdstanpy logs from this thread, and from the threads that run its chains.

    The convergence table and our own errors report the same problems.
    """
    thread = threading.get_ident()

    def from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != thread and record.funcName != "_run_cmdstan"

    logger = logging.getLogger("cmdstanpy")
    logger.addFilter(from_elsewhere)
    try:
        yield
    finally:
        logger.removeFilter(from_elsewhere)
