"""A Stan program evaluated at many given points, in one run of CmdStan."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from fastproto.data.trials import Trials
from fastproto.inference.stan.cmdstan import executable, run
from fastproto.inference.stan.data import unpooled
from fastproto.models.model import Model, StanTwin
from fastproto.parallel import watching


def pointwise(model: Model, trials: Trials, theta: np.ndarray) -> np.ndarray:
    """[n, N] Stan's pointwise log-likelihood at ``theta[J, n, d]``, as in `Model.pointwise`."""
    sets, n, d = theta.shape
    names = [f"subject_raw.{j + 1}.{i + 1}" for i in range(d) for j in range(sets)]
    points = pd.DataFrame(theta.transpose(1, 2, 0).reshape(n, d * sets), columns=names)
    points.insert(0, "lp__", 0.0)
    with TemporaryDirectory() as folder:
        points.to_csv(path := Path(folder, "points.csv"), index=False, lineterminator="\n")
        method = ["generate_quantities", f"fitted_params={path}"]
        if not d:  # that method refuses a program without parameters
            method = ["sample", "algorithm=fixed_param", f"num_samples={n}"]
        table = evaluate(unpooled(model, trials, pointwise=True), method)
    return table.loc[:, table.columns.str.startswith("log_lik.")].to_numpy(float)


def evaluate(stan: StanTwin, method: list[str]) -> pd.DataFrame:
    """The output of one of CmdStan's methods, to full precision."""
    from cmdstanpy import write_stan_json

    with TemporaryDirectory() as folder:
        data, output = Path(folder, "data.json"), Path(folder, "output.csv")
        write_stan_json(str(data), stan.data)
        files = ["data", f"file={data}", "output", f"file={output}", "sig_figs=18"]
        program = executable(stan.program)
        with watching("Scoring with Stan"):
            run([program, *method, *files])
        return pd.read_csv(output, comment="#", dtype=float, encoding_errors="replace")
