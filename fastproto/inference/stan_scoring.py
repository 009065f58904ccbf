"""A Stan program evaluated at many given points, in one run of CmdStan."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from fastproto.data.trials import Trials
from fastproto.inference.cmdstan import executable, run
from fastproto.inference.stan_data import unpooled
from fastproto.models.model import Model, StanTwin


def pointwise(model: Model, trials: Trials, theta: np.ndarray) -> np.ndarray:
    """[n, N] Stan's answer to ``model.pointwise(trials, theta)``, for ``theta[J, n, d]``."""
    sets, n, d = theta.shape
    names = [f"subject_raw.{j + 1}.{i + 1}" for i in range(d) for j in range(sets)]
    points = pd.DataFrame(theta.transpose(1, 2, 0).reshape(n, d * sets), columns=names)
    points.insert(0, "lp__", 0.0)
    twin = unpooled(model, trials, pointwise=True)
    table = _evaluate(twin, "generate_quantities", "fitted_params", "points.csv", points)
    return table.filter(like="log_lik.").to_numpy(float)


def log_density(twin: StanTwin, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The normalised log density [n] and its gradient [n, size] at ``points[n, size]``.

    A point is the parameters of stan/include/space_parameters.stan, in order. Without pooling,
    that is each subject's theta in turn.
    """
    table = _evaluate(twin, "log_prob", "unconstrained_params", "points.json", points)
    numbers = table.to_numpy(float)
    return numbers[:, 0], numbers[:, 1:]


def _evaluate(
    twin: StanTwin, method: str, argument: str, file: str, points: pd.DataFrame | np.ndarray
) -> pd.DataFrame:
    from cmdstanpy import write_stan_json

    program = executable(twin.program)
    with TemporaryDirectory() as folder:
        data, given, output = (Path(folder, name) for name in ("data.json", file, "output.csv"))
        write_stan_json(str(data), twin.data)
        if isinstance(points, pd.DataFrame):
            points.to_csv(given, index=False)
        else:
            write_stan_json(str(given), {"params_r": points})
        files = ["data", f"file={data}", "output", f"file={output}", "sig_figs=18"]
        run([program, method, f"{argument}={given}", *files])
        return pd.read_csv(output, comment="#", float_precision="round_trip")
