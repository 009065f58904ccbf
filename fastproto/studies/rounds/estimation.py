"""Replications for recovery, calibration and design: simulate, fit, and compare with the truth."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from fastproto.blocks import CACHE_CELLS, blocks
from fastproto.data.trials import Trials
from fastproto.errors import InputError
from fastproto.inference.posterior import Posterior, reported
from fastproto.kernels.streams import Streams
from fastproto.models.grid import Grid
from fastproto.models.model import Model
from fastproto.models.parameters import Values
from fastproto.models.simulation import read_given
from fastproto.studies.rounds import Condition, ReplicationColumns, join, true_columns

RANKED_DRAWS = 99
LOG_LIKELIHOOD = "log_likelihood"
STATISTICS = ("mean", "sd", "q5", "q95")


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimation(Condition):
    """Replications of one subject each.

    Attributes:
        fit_model: the model fitted, while `model` generates.
        grid: true values, in place of draws from the prior.
        ranked: also rank each true value, and the log-likelihood, among the posterior draws.
    """

    fit_model: Model
    grid: Grid | None = None
    ranked: bool = False

    @cached_property
    def prior_sd(self) -> dict[str, float]:
        """The prior SD of each parameter that has both a true value and an estimate."""
        true = self.truths(np.arange(1))
        space = self.fit_model.space(self.layout)
        repeats = {p.plain_name for p, _ in space.free if not self.lists_plain_scale}
        sds = {
            name: float(x.std())
            for name, x in self.prior_draws().items()
            if name in true and name not in repeats
        }
        if not sds:
            raise InputError(
                f"{self.fit_model} has no free parameter in common with the simulated trials, so "
                "there is nothing to estimate. recover_models compares such models."
            )
        return sds

    @property
    def lists_plain_scale(self) -> bool:
        """Whether r is listed beside log r. Their ranks would be the same."""
        return not self.ranked

    def prior_draws(self) -> Values:
        return reported(self.fit_model, self.layout, self.fit_model.space(self.layout).prior_points)

    def measures(self) -> list[str]:
        estimates = [f"{statistic}_{name}" for name in self.prior_sd for statistic in STATISTICS]
        ranks = [f"rank_{name}" for name in (*self.prior_sd, LOG_LIKELIHOOD) if self.ranked]
        return [*estimates, *ranks, "ess", "converged"]

    def source_subjects(self, rounds: np.ndarray, subjects: int) -> np.ndarray:
        """Each point of a grid goes through all the subjects, from a start of its own."""
        points = 1 if self.grid is None else self.grid.size
        repeat, point = np.divmod(rounds, points)
        return super().source_subjects(repeat + point * max(subjects // points, 1), subjects)

    def truths(self, rounds: np.ndarray) -> Values:
        return self.model.report(self.layout, self._values(rounds))

    def _values(self, rounds: np.ndarray) -> Values:
        given: Values = {}
        if (grid := self.grid) is not None:
            given = read_given(self.model, self.layout, grid[rounds], argument=grid.argument)
        return self.values(rounds, given)

    def measure(self, rounds: np.ndarray) -> ReplicationColumns:
        streams, values = self.streams(rounds), self._values(rounds)
        trials = self.simulate(rounds, values)
        fitted = self.fit_model.resolve(trials)
        posterior = self.fit(fitted, trials, rounds)
        ess = posterior.diagnostics.ess.min(axis=1)

        def compared(part: slice) -> ReplicationColumns:
            true = {name: x[part] for name, x in (trials.truth or {}).items()}
            draws = reported(fitted, trials.layout, posterior.theta[part])
            return self.compare(true, draws, streams[part])

        columns = join([compared(x) for x in blocks(len(rounds), self.draws, CACHE_CELLS // 2)])
        if self.ranked:
            scores = self.scores(trials, values, fitted, posterior)
            columns[f"rank_{LOG_LIKELIHOOD}"] = rank(scores[:, 0], scores[:, 1:], streams)
        return columns | {"ess": ess, "converged": posterior.converged}

    def compare(self, true: Values, draws: Values, streams: Streams) -> ReplicationColumns:
        """The columns of each parameter, from ``true[J]`` and ``draws[J, S]``."""
        columns, free = true_columns(true), self.fit_model.space(self.layout).free
        logarithms = {p.plain_name: p.name for p, _ in free}
        interval = cache(lambda name: _interval(draws[name]))
        for name in self.prior_sd:
            ends = np.exp(interval(logarithms[name])) if name in logarithms else interval(name)
            summary = zip(STATISTICS, (*_mean_and_sd(draws[name]), *ends), strict=True)
            columns |= {f"{statistic}_{name}": value for statistic, value in summary}
            if self.ranked:
                columns[f"rank_{name}"] = rank(true[name], thin(draws[name]), streams.fork(name))
        return columns

    def scores(
        self, trials: Trials, true: Values, fitted: Model, posterior: Posterior
    ) -> np.ndarray:
        """[J, 100] the generating model's log-likelihood at ``true[J]``, then at the ranked draws.

        A parameter that the fitted model lacks stays at its true value.
        """
        drawn = fitted.space(trials.layout).constrain(thin(posterior.theta))
        values = {}
        for name, value in true.items():
            values[name] = np.repeat(value[:, None], RANKED_DRAWS + 1, axis=1)
            values[name][:, 1:] = drawn.get(name, value[:, None])
        return self.model.resolve(trials).bind(trials).score(values, RANKED_DRAWS + 1)


def _mean_and_sd(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[J] each, from ``draws[J, S]``."""
    x = np.ascontiguousarray(draws)  # so that the order of the sums does not depend on J
    x = x - (mean := x.mean(axis=1))[:, None]
    return mean, np.sqrt(np.vecdot(x, x) / (x.shape[1] - 1))


def _interval(draws: np.ndarray) -> np.ndarray:
    """[2, J] two order statistics of ``draws[J, S]``, which cover another draw 90% of the time."""
    x, outside = np.array(draws, order="C"), round(0.05 * (draws.shape[1] + 1))
    x.partition(outside - 1)
    x[:, outside:].partition(-outside)
    return x[:, [outside - 1, -outside]].T


def thin(draws: np.ndarray) -> np.ndarray:
    """The draws to rank among: evenly spaced along axis 1, so as far apart as chains allow."""
    return draws[:, (np.arange(RANKED_DRAWS) * 2 + 1) * draws.shape[1] // (2 * RANKED_DRAWS)]


def rank(true: np.ndarray, draws: np.ndarray, streams: Streams) -> np.ndarray:
    """[J] how many of ``draws[J, S]`` lie below ``true[J]``, with ties broken at random."""
    below = (draws < true[:, None]).sum(axis=1)
    tied = (draws == true[:, None]).sum(axis=1)
    return below + np.floor(streams.fork("ties").uniform(1)[:, 0] * (tied + 1))
